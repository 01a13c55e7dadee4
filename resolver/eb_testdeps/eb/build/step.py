"""The test step inside `eb`: turn an easyblock's state into a job, and the job's record into EasyBuild's terms.

PythonPackage's temporary installation, from which the tests import the build.
"""

from __future__ import annotations
import os
import signal
import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from easybuild.tools.build_log import EasyBuildError, print_warning
from eb_testdeps.eb.build.console import console_of, encodable, say
from eb_testdeps.eb.easyconfig.parameters import values_of
from eb_testdeps.eb.build.base_step import ReportingStep
from eb_testdeps.model.parameters import PARAMETERS, read_settings, refuse_misspelt
from eb_testdeps.model.settings import ENFORCE, OURS, REPORT, Settings
from eb_testdeps.record.model import Record
from eb_testdeps.report.text import headline
from eb_testdeps.run.as_command import command_of
from eb_testdeps.run.job import HookError
from eb_testdeps.run.step import run_job
from eb_testdeps.support.errors import InputError
import shlex
import tempfile
from pathlib import Path
from eb_testdeps.support.files import read_environment

def install_for_tests(block: Any, stock_step: Callable[[], Any]) -> dict[str, str]:
    """Let the stock test step install the package, and return the environment that it would give the tests.

    It has no way to do only that, so it gets a test command that writes down its environment.
    """
    with tempfile.TemporaryDirectory() as folder:
        dump = Path(folder, 'environment')
        temporary = {'runtest': True, 'pretestopts': '', 'testopts': ''}
        values = {name: block.cfg.get_ref(name) for name in temporary}
        attributes = block.testcmd, block.testinstall
        try:
            block.testcmd, block.testinstall = f'env -0 >{shlex.quote(str(dump))}'.replace('%', '%%'), True
            for name, value in temporary.items():
                block.cfg[name] = value
            stock_step()
        finally:
            block.testcmd, block.testinstall = attributes
            for name, value in values.items():
                block.cfg[name] = value
        return read_environment(dump) if dump.exists() else dict(os.environ)


class TestStep(ReportingStep):
    """The whole test step: for our easyblocks, and for those that have PythonPackage's."""

    __test__ = False

    def __init__(self, block: Any, bundle: Any = None) -> None:
        super().__init__(block, bundle)
        #: The exit status of each test command that has run.
        self._statuses: list[int | None] = []

    @property
    def is_due(self) -> bool:
        cfg = self._block.cfg
        if self._kind == OURS and (self._is_main or 'test_paths' in self._block.options):
            return True
        return isinstance(cfg.get_ref('runtest'), (str, tuple)) and bool(cfg.get_ref('runtest'))

    def settings(self) -> Settings:
        """How the easyconfig wants these tests to run. Raises InputError for a parameter that is wrong."""
        block = self._block
        values = self._our_values() if self._kind == OURS else values_of(block.cfg, own_options={})
        if values['runtest'] is True and block.testcmd:  # a subclass has its own command
            values['runtest'] = block.testcmd
        return read_settings(values, block.python_cmd or 'python')

    def _our_values(self) -> dict[str, Any]:
        block, cfg = self._block, self._block.cfg
        unknown = [key for key in block.options if key not in cfg] if block.is_extension else []
        top_level = self._owner.cfg.unknown_keys if self._is_main else []
        refuse_misspelt([*unknown, *top_level])
        for name in set(top_level) & set(PARAMETERS):
            raise InputError(f"{name} has no effect at the top level of this bundle; use easyblock = 'PytestBundle'")
        return values_of(cfg, None if self._is_main else block.options)

    def run(self, stock_step: Callable[[], Any]) -> None:
        """Check, run and report; and raise EasyBuildError if the build is to fail.

        `stock_step` is PythonPackage's own test step.
        """
        block = self._block
        try:
            settings = self.settings() if self._mode == ENFORCE else _as_stock(self.settings())
        except InputError as error:
            if self._mode == ENFORCE:
                raise EasyBuildError('%s', error) from error
            print_warning('eb-testdeps would stop here: %s', error, log=block.log)
            stock_step()
            return
        if not settings.has_tests and not self.is_due or block.cfg.get('dummy_package'):
            block.log.info('eb-testdeps: no tests ran for %s, because it has no test command', block.name)
            return
        self._announce()
        env = self._tests_environment(settings, stock_step)
        if block.dry_run:
            block.dry_run_msg('  checking the requirements of, and running: %s', command_of(settings, '.', env).text)
            return
        self._statuses = []
        try:
            job = self._job(settings, env, settings.has_tests)
            record, received = run_job(job, console_of(block, self._save, self._statuses.append))
            record, text = self._text_of(record, env, ends_build=not record.is_green and self._mode == ENFORCE)
        except HookError as error:
            raise error.__cause__ or error from None
        except Exception as error:
            block.log.info('%s', traceback.format_exc())
            self._after_own_fault(error, settings, stock_step)
            return
        self._tell(record, text)
        if received:
            signal.raise_signal(received)  # EasyBuild removes its locks, and ends
        self._pass_or_fail(record)

    def _after_own_fault(self, error: Exception, settings: Settings, stock_step: Callable[[], Any]) -> None:
        """A fault in our code costs our count, aloud, and never the result of a runtest. No suite runs twice."""
        reason, log = encodable(repr(error)), self._block.log
        if settings.composed and self._mode == ENFORCE:
            raise EasyBuildError('eb-testdeps cannot run the tests: %s', reason) from error
        if not self._statuses:
            print_warning('eb-testdeps cannot run the tests, so EasyBuild does: %s', reason, log=log)
            stock_step()
            return
        print_warning('eb-testdeps cannot count the tests, so their exit status decides: %s', reason, log=log)
        if settings.shell_string and self._statuses[0] != 0:
            raise EasyBuildError('the test command failed with exit code %s', self._statuses[0]) from error

    def _pass_or_fail(self, record: Record) -> None:
        cause = encodable('\n'.join(headline(record)))
        if self._mode == ENFORCE and not record.is_green:
            raise EasyBuildError('%s', cause)
        status = record.shell_run and record.shell_run['status']
        if status and self._mode == REPORT:
            raise EasyBuildError('the test command failed with exit code %s\n%s', status, cause)
        if not record.is_green:
            say(self._block, 'EB_TESTDEPS_MODE is report, so the build goes on as it would without eb-testdeps')

    def _tests_environment(self, settings: Settings, stock_step: Callable[[], Any]) -> dict[str, str]:
        if not settings.has_tests or not (self._block.testinstall or settings.paths):
            return dict(os.environ)
        env = install_for_tests(self._block, stock_step)
        if settings.paths and 'PYTHONPATH' in env:  # an empty entry would put the source tree on the path
            env['PYTHONPATH'] = ':'.join(filter(None, env['PYTHONPATH'].split(':')))
        return env


def _as_stock(settings: Settings) -> Settings:
    """In report mode, what stock EasyBuild would run goes first; and what it would skip is only warned about."""
    if settings.runtest_was_tuple:
        return replace(settings, runtest=None)
    return replace(settings, paths=(), groups=()) if settings.runtest else settings
