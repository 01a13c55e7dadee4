"""What `eb-testdeps test` runs for a package whose easyblock has a test step of its own."""

from __future__ import annotations

import contextlib
import os
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from easybuild.easyblocks.generic.pythonpackage import PythonPackage
from easybuild.framework.easyblock import get_easyblock_instance
from easybuild.tools.config import build_option, update_build_option

from eb_testdeps.eb.build.site_hooks import ShellCommand, around_commands
from eb_testdeps.eb.easyconfig.easyblocks import inherits
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.eb.easyconfig.targets import Target
from eb_testdeps.model.settings import Settings
from eb_testdeps.shell.mentions import starts_python
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.replacing import replaced_attribute, replaced_items
from eb_testdeps.support.text import joined, one_line

#: These easyblocks test through tools that need the build's folder. The same tests are installed with the package.
_SUITES_IN_PACKAGES = {'EB_numpy': 'numpy', 'EB_scipy': 'scipy'}


class _Answered(BaseException):
    """Ends an easyblock's test step at the point where PythonPackage would start the tests."""


def installed_suite(target: Target) -> str | None:
    """The package that holds a target's tests, so that they need no source; or None."""
    if isinstance(target.options.get('runtest'), str):
        return None
    return next((package for name, package in _SUITES_IN_PACKAGES.items() if inherits(target.easyblock, name)), None)


def own_settings(easyconfig: Easyconfig, target: Target, python: str, root: str, env: Mapping[str, str]) -> Settings:
    """How to run those tests outside a build, with the source in `root`. Raises InputError if there is no way."""
    if package := installed_suite(target):
        marks = '' if target.options.get('enable_slow_tests') else '-m "not slow"'
        # With a toolchain's LDFLAGS, the tests that compile something fail.
        return Settings(paths=(package,), testopts=joined(' ', '--pyargs', marks), env={'LDFLAGS': None})
    try:
        with _dry_run(root, env), _easyblock_for(easyconfig, target, python, root) as block:
            before = dict(os.environ)
            settings = _asked(block)
            changed = {name: value for name, value in os.environ.items() if before.get(name) != value}
    except Exception as error:
        if (written := target.settings(root)).has_tests:  # the easyblock would most likely run that
            return written
        reason = f'{target.easyblock_name} cannot test outside a build: {one_line(str(error))}'
        raise InputError(f'{reason}; name the tests with --paths') from error
    exports = (f'export {name}={shlex.quote(value)} &&' for name, value in changed.items())
    return replace(settings, pretestopts=joined(' ', *exports, settings.pretestopts))


@contextlib.contextmanager
def _dry_run(root: str, env: Mapping[str, str]) -> Iterator[None]:
    """As under `eb -x`, EasyBuild's functions then change no file and run no command."""
    options, folder = {name: build_option(name) for name in ('extended_dry_run', 'silent')}, os.getcwd()
    try:
        for name in options:
            update_build_option(name, True)
        os.chdir(root)
        with replaced_items(os.environ, env):
            yield
    finally:
        os.chdir(folder)
        for name, value in options.items():
            update_build_option(name, value)


@contextlib.contextmanager
def _easyblock_for(easyconfig: Easyconfig, target: Target, python: str, root: str) -> Iterator[Any]:
    """It knows what the earlier steps of a build would have told it, as far as that holds for any easyblock."""
    block = owner = get_easyblock_instance({'ec': easyconfig.parsed.copy()})
    try:
        owner.silent = True
        owner.set_parallel()
        if target.index is not None:
            owner.exts = [owner.collect_exts_file_info(fetch_files=False, verify_checksums=False)[target.index]]
            owner.init_ext_instances()
            (block,) = owner.ext_instances
        block.python_cmd, block.builddir, block.cfg['start_dir'] = python, os.path.dirname(root), root
        block.cfg.generate_template_values()
        block.cfg.template_values.update({**target.templates, 'start_dir': root})
        yield block
    finally:
        owner.close_log()


def _asked(block: Any) -> Settings:
    """What its test step would give to PythonPackage's; or else the commands by which it would start Python itself."""
    commands: list[ShellCommand] = []

    def note(command: ShellCommand) -> None:
        if starts_python(command.text):
            commands.append(command)

    def end_step(*arguments: Any, **keywords: Any) -> None:
        raise _Answered

    try:
        with (
            replaced_attribute(PythonPackage, 'test_step', end_step),
            around_commands(note, lambda *_: None),
        ):
            block.test_step()
    except _Answered:
        cfg = block.cfg
        command = cfg['runtest'] if isinstance(cfg['runtest'], str) else block.testcmd
        if command:
            return Settings(command % {'python': block.python_cmd}, cfg['pretestopts'], cfg['testopts'])
    except Exception:  # it may well stumble over the output that a dry run lacks
        if not commands:
            raise
    if not commands:
        raise InputError('it starts no Python')
    steps = [f'(cd {shlex.quote(command.folder)} && {command.text.strip()})' for command in commands]
    earlier = [f'({step} || true)' if command.may_fail else step for command, step in zip(commands, steps[:-1])]
    return Settings(' && '.join([*earlier, steps[-1]]))
