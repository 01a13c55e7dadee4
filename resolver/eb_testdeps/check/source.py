"""`check SOURCE`: a folder or an archive against the modules that are loaded now."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from eb_testdeps.check.checks import check_before_build, check_live
from eb_testdeps.check.fixes import Catalogue
from eb_testdeps.check.missing_paths import gone_files
from eb_testdeps.check.needs.archive import unpack
from eb_testdeps.check.needs.gather import Suite, default_command
from eb_testdeps.model.findings import Finding, ranked
from eb_testdeps.shell.reader import read_command
from eb_testdeps.support.errors import InputError


@dataclass(frozen=True)
class SourceCheck:
    """What to check. Whatever is None is found by convention."""

    #: A folder or an archive.
    path: str
    command: str | None = None
    requirements: Sequence[str] | None = None
    python: str | None = None
    #: Execute nothing.
    static: bool = False


def check_source(request: SourceCheck, catalogue: Catalogue, env: Mapping[str, str]) -> Sequence[Finding]:
    """The findings for the source's tests, in that environment."""
    python, env = _interpreter(request.python, env), _without_easybuild(env)
    with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as scratch:
        root = os.path.abspath(request.path) if os.path.isdir(request.path) else unpack(request.path, scratch)
        command = read_command(request.command or default_command(root), root, env)
        suite = Suite('', root, command, env, request.requirements)
        if request.static:
            checked = check_before_build(suite, python, catalogue, {}, try_imports=False)
        else:
            checked = check_live(suite, python, catalogue, {}, is_built=False)
        return ranked([*checked.findings, *gone_files(suite)])


def _without_easybuild(env: Mapping[str, str]) -> dict[str, str]:
    """EasyBuild may be a loaded module itself, and its packages are not the tests'."""
    kept = [
        os.path.abspath(folder)
        for folder in env.get('PYTHONPATH', '').split(':')
        if folder and not any(os.path.isdir(f'{folder}/{ours}') for ours in ('easybuild/framework', 'eb_testdeps'))
    ]
    return {**env, 'PYTHONPATH': ':'.join(kept)}


def _interpreter(named: str | None, env: Mapping[str, str]) -> str:
    if named:
        if found := shutil.which(named):
            return os.path.abspath(found)
        raise InputError(f'{named}: no such program')
    root = env.get('EBROOTPYTHON')
    found = shutil.which('python', path=root and f'{root}/bin') or shutil.which('python3')
    if found is None:
        raise InputError('there is no Python on PATH; load a Python module')
    if not root and os.path.dirname(found) == os.path.dirname(sys.executable):
        reason = "no Python module is loaded, and EasyBuild's own Python is not the tests'"
        raise InputError(f'{reason}; load one, or pass --python')
    return os.path.abspath(found)
