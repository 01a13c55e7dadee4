"""`eb-testdeps check SOURCE`: check a folder or an archive against the modules that are loaded now."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from eb_testdeps.check.checks import check_before_build, check_live
from eb_testdeps.check.fixes import Catalogue
from eb_testdeps.check.missing_paths import missing_path_findings
from eb_testdeps.check.needs.archive import unpack
from eb_testdeps.check.needs.gather import Suite, default_command
from eb_testdeps.model.findings import Finding, ranked
from eb_testdeps.shell.reader import read_command
from eb_testdeps.support.errors import InputError


@dataclass(frozen=True)
class SourceCheck:
    """The options of `eb-testdeps check SOURCE`. A value that is None is found by convention."""

    #: A folder or an archive.
    path: str
    #: The test command, as a shell string.
    command: str | None = None
    #: The files, extras or dependency groups that hold the test requirements.
    requirements: Sequence[str] | None = None
    python: str | None = None
    #: If true, no code of the project or of any package runs.
    static: bool = False


def check_source(request: SourceCheck, catalogue: Catalogue, env: Mapping[str, str]) -> Sequence[Finding]:
    """Check whether the tests of a source can run in an environment."""
    python = _named_python(request.python) if request.python else _loaded_python(env)
    env = _without_easybuild(env)
    with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as scratch:
        root = _source_folder(request.path, scratch)
        command = read_command(request.command or default_command(root), root, env)
        suite = Suite(name='', root=root, command=command, env=env, requirements=request.requirements)
        if request.static:
            checked = check_before_build(suite, python, catalogue, waivers={}, try_imports=False)
        else:
            checked = check_live(suite, python, catalogue, waivers={}, is_built=False)
        return ranked([*checked.findings, *missing_path_findings(suite)])


def _source_folder(path: str, scratch: str) -> str:
    if os.path.isdir(path):
        return os.path.abspath(path)
    return unpack(path, scratch)


def _named_python(name: str) -> str:
    python = shutil.which(name)
    if not python:
        raise InputError(f'{name}: no such program')
    return os.path.abspath(python)


def _loaded_python(env: Mapping[str, str]) -> str:
    """The interpreter of the loaded Python module, or else the one on PATH."""
    root = env.get('EBROOTPYTHON')
    python = None
    if root is None:
        python = shutil.which('python')
    elif root:
        python = shutil.which('python', path=f'{root}/bin')
    if python is None:
        python = shutil.which('python3')

    if python is None:
        raise InputError('there is no Python on PATH; load a Python module')
    if not root and os.path.dirname(python) == os.path.dirname(sys.executable):
        reason = "no Python module is loaded, and EasyBuild's own Python is not the tests'"
        raise InputError(f'{reason}; load one, or pass --python')
    return os.path.abspath(python)


def _without_easybuild(env: Mapping[str, str]) -> dict[str, str]:
    """Take EasyBuild off PYTHONPATH. It may be a loaded module itself, but its packages are not for the tests."""
    folders = []
    for folder in env.get('PYTHONPATH', '').split(':'):
        if folder and not _holds_easybuild(folder):
            folders.append(os.path.abspath(folder))
    return {**env, 'PYTHONPATH': ':'.join(folders)}


def _holds_easybuild(folder: str) -> bool:
    return os.path.isdir(f'{folder}/easybuild/framework') or os.path.isdir(f'{folder}/eb_testdeps')
