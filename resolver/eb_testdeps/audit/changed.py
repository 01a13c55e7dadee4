"""The files that have changed since a revision of git."""

from __future__ import annotations

import os

from eb_testdeps.support.errors import InputError
from eb_testdeps.support.processes import run_briefly

_GIT_TIMEOUT = 300


def changed_since(revision: str, path: str) -> set[str]:
    """The absolute paths of the changed and the new files in a folder, or in that of a file."""
    folder = os.path.abspath(path if os.path.isdir(path) else os.path.dirname(path))
    files: set[str] = set()
    for arguments in (
        ['diff', '--name-only', '--relative', '-z', '--end-of-options', revision, '--'],
        ['ls-files', '--others', '--exclude-standard', '-z'],
    ):
        finished = run_briefly(['git', '-C', folder, *arguments], os.environ, _GIT_TIMEOUT)
        if finished.status != 0:
            reason = finished.errors.partition('\n')[0]
            raise InputError(f'{path}: git cannot compare it with {revision}: {reason}')
        files.update(os.path.join(folder, name) for name in finished.output.split('\0') if name)
    return files
