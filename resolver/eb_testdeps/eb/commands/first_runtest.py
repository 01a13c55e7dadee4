"""Write the plain `runtest` that repeats in a stock build what `eb-testdeps test` has run on the installed package."""

from __future__ import annotations

import os
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from eb_testdeps.check.needs.discovery import all_arguments
from eb_testdeps.check.supply.model import TEST_INSTALLATION
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.eb.easyconfig.sources import prepare_source
from eb_testdeps.eb.easyconfig.targets import Target
from eb_testdeps.edit.changes import AddTests
from eb_testdeps.record.model import Record
from eb_testdeps.run.testinstall import option_against_pythonpath
from eb_testdeps.shell.command import Call
from eb_testdeps.support.text import joined


def parameters_for_first_tests(
    change: AddTests, easyconfig: Easyconfig, target: Target, runs: Sequence[Record]
) -> dict[str, Any]:
    """`testinstall` makes an installation for the tests, and the command sees to it that they import that."""
    command = _command_for(change, easyconfig, target, _installed_package(runs))
    values: dict[str, Any] = {'testinstall': True, 'runtest': command.replace('%', '%%')}
    # An old `pretestopts` or `testopts` was never used, or is the bundle's. The run that passed did without it.
    for name in ('pretestopts', 'testopts'):
        if target.options.get(name):
            values[name] = ''
    return values


def _command_for(change: AddTests, easyconfig: Easyconfig, target: Target, package: Path | None) -> str:
    in_installation = f'cd ${TEST_INSTALLATION} && pytest'
    if '--pyargs' in change.testopts.split():
        return joined(' ', in_installation, change.testopts, shlex.join(change.paths))
    # pytest imports a test file inside the package together with the package, and so from the source tree.
    if package and all(_is_installed_with(package, path) for path in change.paths):
        modules = [path.removesuffix('.py').strip('/').replace('/', '.') for path in change.paths]
        return joined(' ', in_installation, '--pyargs', change.testopts, shlex.join(modules))

    import_option = ''
    source = easyconfig.finder.source_of(target)
    if package and source:
        with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as scratch:
            root = Path(prepare_source(target, source, easyconfig.finder, scratch).root)
            # At the top of the source, the tests may need pytest's `pythonpath` for their own modules too.
            if not (root / package.name).exists():
                import_option = option_against_pythonpath(Call(tuple(change.paths), cwd=str(root)), package.stem)
            elif _puts_root_first(root, change.paths):
                import_option = '--import-mode=append'
    return joined(' ', 'pytest', import_option, change.testopts, shlex.join(change.paths))


def _installed_package(runs: Sequence[Record]) -> Path | None:
    """The package's folder or file, from which the tests have imported it."""
    for run in runs:
        if path := run.environment.get('imported', {}).get('path'):
            return Path(path.removesuffix('/__init__.py'))
    return None


def _is_installed_with(package: Path, path: str) -> bool:
    return path.startswith(f'{package.name}/') and (package.parent / path).exists()


def _puts_root_first(root: Path, paths: Sequence[str]) -> bool:
    """Whether pytest would put the top of the source tree in front of the import path, for a conftest or for a test."""
    if all_arguments(Call(tuple(paths), cwd=str(root)), {}).has('--import-mode'):
        return False
    if (root / 'conftest.py').exists():
        return True
    for path in paths:
        top = root / os.path.normpath(path).partition('/')[0]
        if top == root or top.is_file() or (top / '__init__.py').exists():
            return True
    return False
