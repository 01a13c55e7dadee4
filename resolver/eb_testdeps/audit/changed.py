"""Ask git which files have changed since a revision."""

from __future__ import annotations

import os

from eb_testdeps.support.errors import InputError
from eb_testdeps.support.processes import run_briefly

#: In seconds.
_GIT_TIMEOUT = 300


def changed_since(revision: str, path: str) -> set[str]:
    """The absolute paths of the changed and the untracked files in a folder. For a file, its folder is searched."""
    folder = path if os.path.isdir(path) else os.path.dirname(path)
    folder = os.path.abspath(folder)
    list_changed = ['diff', '--name-only', '--relative', '-z', '--end-of-options', revision, '--']
    list_untracked = ['ls-files', '--others', '--exclude-standard', '-z']

    files = set()
    for arguments in (list_changed, list_untracked):
        process = run_briefly(['git', '-C', folder, *arguments], os.environ, _GIT_TIMEOUT)
        if process.status != 0:
            reason = process.errors.partition('\n')[0]
            raise InputError(f'{path}: git cannot compare it with {revision}: {reason}')
        for name in process.output.split('\0'):
            if name:
                files.add(os.path.join(folder, name))
    return files
