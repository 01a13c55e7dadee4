"""Work out what `eb-testdeps test` is to run for a package whose easyblock has its own test step.

The easyblock's test step runs as under `eb -x`, and we note the commands that it would start.
"""

from __future__ import annotations

import contextlib
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from easybuild.easyblocks.generic.pythonpackage import PythonPackage
from easybuild.framework.easyblock import get_easyblock_instance
from easybuild.tools.config import build_option, update_build_option

from eb_testdeps.eb.build.site_hooks import ShellCommand, watch_shell_commands
from eb_testdeps.eb.easyconfig.easyblocks import inherits
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.eb.easyconfig.targets import Target
from eb_testdeps.model.settings import Settings
from eb_testdeps.shell.mentions import starts_python
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.replacing import replaced_attribute, replaced_items
from eb_testdeps.support.text import joined, one_line

#: These easyblocks test through tools that need the build folder. The same tests are installed in the named package.
_PACKAGES_WITH_INSTALLED_TESTS = {'EB_numpy': 'numpy', 'EB_scipy': 'scipy'}
_DRY_RUN_OPTIONS = ('extended_dry_run', 'silent')


class _ReachedStockTestStep(BaseException):
    """Ends an easyblock's test step where it calls PythonPackage's. An `except Exception` there must not catch it."""


def package_with_installed_tests(target: Target) -> str | None:
    """The installed package that holds a target's tests, so that they need no source; None if they do need one."""
    if isinstance(target.options.get('runtest'), str):
        return None
    for easyblock_name, package in _PACKAGES_WITH_INSTALLED_TESTS.items():
        if inherits(target.easyblock, easyblock_name):
            return package
    return None


def settings_of_own_test_step(
    easyconfig: Easyconfig, target: Target, python: str, root: str, env: Mapping[str, str]
) -> Settings:
    """How to run a target's tests outside a build, with its source in `root`. Raises InputError if there is no way."""
    package = package_with_installed_tests(target)
    if package:
        return _settings_for_installed_tests(package, target)

    try:
        with _dry_run(root, env), _easyblock_for(easyconfig, target, python, root) as easyblock:
            env_before = dict(os.environ)
            settings = _observe_test_step(easyblock)
            exports = _exports_since(env_before)
    except Exception as error:
        easyconfig_settings = target.settings(root)
        if easyconfig_settings.has_tests:  # the easyblock would most likely run the easyconfig's `runtest`
            return easyconfig_settings
        reason = f'{target.easyblock_name} cannot test outside a build: {one_line(str(error))}'
        raise InputError(f'{reason}; name the tests with --paths') from error
    return replace(settings, pretestopts=joined(' ', *exports, settings.pretestopts))


def _settings_for_installed_tests(package: str, target: Target) -> Settings:
    testopts = '--pyargs'
    if not target.options.get('enable_slow_tests'):
        testopts += ' -m "not slow"'
    # With a toolchain's LDFLAGS, the tests that compile something fail.
    return Settings(paths=(package,), testopts=testopts, env={'LDFLAGS': None})


@contextlib.contextmanager
def _dry_run(root: str, env: Mapping[str, str]) -> Iterator[None]:
    """Run the block in `root` and `env` as under `eb -x`, where EasyBuild changes no file and runs no command."""
    original_options = {name: build_option(name) for name in _DRY_RUN_OPTIONS}
    original_workdir = os.getcwd()
    try:
        for name in _DRY_RUN_OPTIONS:
            update_build_option(name, True)
        os.chdir(root)
        with replaced_items(os.environ, env):
            yield
    finally:
        os.chdir(original_workdir)
        for name, value in original_options.items():
            update_build_option(name, value)


@contextlib.contextmanager
def _easyblock_for(easyconfig: Easyconfig, target: Target, python: str, root: str) -> Iterator[Any]:
    """Make a target's easyblock, in the state in which the earlier steps of a build leave any easyblock."""
    master = get_easyblock_instance({'ec': easyconfig.parsed.copy()})
    try:
        master.silent = True
        master.set_parallel()
        if target.index is None:
            easyblock = master
        else:
            exts = master.collect_exts_file_info(fetch_files=False, verify_checksums=False)
            master.exts = [exts[target.index]]
            master.init_ext_instances()
            (easyblock,) = master.ext_instances
        easyblock.python_cmd = python
        easyblock.builddir = os.path.dirname(root)
        easyblock.cfg['start_dir'] = root
        easyblock.cfg.generate_template_values()
        easyblock.cfg.template_values.update({**target.templates, 'start_dir': root})
        yield easyblock
    finally:
        master.close_log()


def _observe_test_step(easyblock: Any) -> Settings:
    """Call an easyblock's test step in a dry run, and return how it would have run the tests.

    That is the command that it hands to PythonPackage's test step, or else the commands by which it starts Python.
    """
    python_commands: list[ShellCommand] = []

    def before_command(command: ShellCommand) -> None:
        if starts_python(command.text):
            python_commands.append(command)

    def after_command(status: int, output: str) -> None:
        pass

    def stock_test_step(*args: Any, **kwargs: Any) -> None:
        raise _ReachedStockTestStep

    stopping_at_stock_step = replaced_attribute(PythonPackage, 'test_step', stock_test_step)
    try:
        with stopping_at_stock_step, watch_shell_commands(before=before_command, after=after_command):
            easyblock.test_step()
    except _ReachedStockTestStep:
        cfg = easyblock.cfg
        command = cfg['runtest'] if isinstance(cfg['runtest'], str) else easyblock.testcmd
        if command:
            runtest = command % {'python': easyblock.python_cmd}
            return Settings(runtest=runtest, pretestopts=cfg['pretestopts'], testopts=cfg['testopts'])
    except Exception:  # the easyblock may well stumble over the output that a dry run lacks
        if not python_commands:
            raise
    if not python_commands:
        raise InputError('it starts no Python')
    return Settings(runtest=_join_commands(python_commands))


def _join_commands(commands: Sequence[ShellCommand]) -> str:
    """Join commands into one shell string. The last one's exit status counts, even if the easyblock lets it fail."""
    subshells = []
    for position, command in enumerate(commands, start=1):
        subshell = f'(cd {shlex.quote(command.folder)} && {command.text.strip()})'
        if command.may_fail and position < len(commands):
            subshell = f'({subshell} || true)'
        subshells.append(subshell)
    return ' && '.join(subshells)


def _exports_since(env_before: Mapping[str, str]) -> list[str]:
    """An `export NAME=VALUE &&` for each variable that has been set or changed in this process."""
    exports = []
    for name, value in os.environ.items():
        if env_before.get(name) != value:
            exports.append(f'export {name}={shlex.quote(value)} &&')
    return exports
