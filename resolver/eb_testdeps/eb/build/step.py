"""The test step that we run ourselves: it makes a job from an easyblock, runs it, and passes or fails the build."""

from __future__ import annotations

import os
import shlex
import signal
import tempfile
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from easybuild.tools.build_log import EasyBuildError, print_warning

from eb_testdeps.eb.build.base_step import BaseStep
from eb_testdeps.eb.build.console import encodable, make_console, say
from eb_testdeps.eb.build.test_reports import report_problem
from eb_testdeps.eb.easyconfig.parameters import read_test_parameters
from eb_testdeps.model.parameters import PARAMETERS, read_settings, refuse_misspelt, refuse_unformattable
from eb_testdeps.model.settings import ENFORCE, OURS, REPORT, Settings
from eb_testdeps.record.model import Record
from eb_testdeps.report.text import headline
from eb_testdeps.run.as_command import command_of
from eb_testdeps.run.job import HookError
from eb_testdeps.run.step import run_job
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import read_environment
from eb_testdeps.support.replacing import replaced_attribute


class TestStep(BaseStep):
    """The test step of our easyblocks. Through the hooks, it also replaces that of PythonPackage."""

    __test__ = False  # despite its name, pytest must not collect this class

    def __init__(self, easyblock: Any, bundle: Any = None) -> None:
        super().__init__(easyblock, bundle)
        #: The exit status of each test command that has run.
        self._exit_statuses: list[int | None] = []

    @property
    def expects_tests(self) -> bool:
        if self._kind == OURS and (self._is_main or 'test_paths' in self._easyblock.options):
            return True
        runtest = self._easyblock.cfg.get_ref('runtest')
        if runtest is True:  # a subclass may have its own command
            return bool(self._easyblock.testcmd)
        return isinstance(runtest, (str, tuple)) and bool(runtest)

    def run(self, stock_step: Callable[[], Any]) -> None:
        """Check the tests' requirements, run the tests, and report. Raises EasyBuildError if the build is to fail.

        `stock_step` is PythonPackage's test step.
        """
        easyblock = self._easyblock
        try:
            settings = self._read_settings()
        except InputError as error:
            report_problem(self._master, str(error))
            if self._mode == ENFORCE:
                raise EasyBuildError('%s', error) from error
            print_warning('eb-testdeps would stop here: %s', error, log=easyblock.log)
            stock_step()
            return
        if self._mode != ENFORCE:
            settings = _as_stock_would_run(settings)

        has_work = settings.has_tests or self.expects_tests
        if not has_work or easyblock.cfg.get('dummy_package'):
            easyblock.log.info('eb-testdeps: no tests ran for %s, because it has no test command', easyblock.name)
            return

        self._announce()
        env = self._prepare_environment(settings, stock_step)
        if easyblock.dry_run:
            command = command_of(settings, '.', env)
            easyblock.dry_run_msg('  checking the requirements of, and running: %s', command.text)
        else:
            self._run_tests(settings, env, stock_step)

    def _read_settings(self) -> Settings:
        """Read how the easyconfig wants these tests to run. Raises InputError for a parameter that is wrong."""
        easyblock = self._easyblock
        if self._kind != OURS:  # a stock easyblock has none of our parameters
            values = read_test_parameters(easyblock.cfg, own_options={})
            refuse_unformattable(values['runtest'])
        else:
            self._refuse_unknown_parameters()
            # At the top level of a bundle, our parameters are only for the extension that has the bundle's name.
            values = read_test_parameters(easyblock.cfg, own_options=None if self._is_main else easyblock.options)
        if values['runtest'] is True and easyblock.testcmd:  # a subclass has its own command
            values['runtest'] = easyblock.testcmd
        return read_settings(values, easyblock.python_cmd or 'python')

    def _refuse_unknown_parameters(self) -> None:
        """Raise InputError for one of our parameters that is misspelt, or that is set where it has no effect."""
        easyblock = self._easyblock
        unknown_options = []
        if easyblock.is_extension:
            unknown_options = [key for key in easyblock.options if key not in easyblock.cfg]
        unknown_at_top_level = []
        if self._is_main:
            unknown_at_top_level = self._master.cfg.unknown_keys
        refuse_misspelt([*unknown_options, *unknown_at_top_level])
        for name in unknown_at_top_level:
            if name in PARAMETERS:
                raise InputError(
                    f"{name} has no effect at the top level of this bundle; use easyblock = 'PytestBundle'"
                )

    def _prepare_environment(self, settings: Settings, stock_step: Callable[[], Any]) -> dict[str, str]:
        """Return the tests' environment. If they need a temporary installation of the package, make that first."""
        needs_installation = settings.has_tests and (self._easyblock.testinstall or settings.paths)
        if not needs_installation:
            return dict(os.environ)
        env = _install_for_tests(self._easyblock, stock_step)
        if settings.paths and 'PYTHONPATH' in env:
            # An empty entry would put the source tree on the import path.
            entries = [entry for entry in env['PYTHONPATH'].split(':') if entry]
            env['PYTHONPATH'] = ':'.join(entries)
        return env

    def _run_tests(self, settings: Settings, env: dict[str, str], stock_step: Callable[[], Any]) -> None:
        self._exit_statuses = []
        try:
            job = self._make_job(settings, env, has_tests=settings.has_tests)
            console = make_console(self._easyblock, save_record=self._save_record, on_exit=self._exit_statuses.append)
            record, received_signal = run_job(job, console)
            ends_build = not record.is_green and self._mode == ENFORCE
            record, summary = self._conclude(record, env, ends_build)
        except HookError as error:
            # An exception in a site's hook ends the build as it would without us.
            original_error = error.__cause__ or error
            raise original_error from None
        except Exception as error:
            self._easyblock.log.info('%s', traceback.format_exc())
            self._handle_internal_error(error, settings, stock_step)
            return
        self._report(record, summary)
        if received_signal:
            signal.raise_signal(received_signal)  # EasyBuild's handler removes its locks, and exits
        self._pass_or_fail(record)

    def _handle_internal_error(self, error: Exception, settings: Settings, stock_step: Callable[[], Any]) -> None:
        """Warn of a fault in our code, and give `runtest` the result that it would have had without us.

        No suite runs twice. Stock EasyBuild cannot run the pytest calls that we compose, so with those the build fails.
        """
        reason = encodable(repr(error))
        log = self._easyblock.log
        report_problem(self._master, f'eb-testdeps has failed, so the tests of {self._easyblock.name} are not counted')
        if settings.composed and self._mode == ENFORCE:
            raise EasyBuildError('eb-testdeps cannot run the tests: %s', reason) from error
        if not self._exit_statuses:
            print_warning('eb-testdeps cannot run the tests, so EasyBuild does: %s', reason, log=log)
            stock_step()
            return
        print_warning('eb-testdeps cannot count the tests, so their exit status decides: %s', reason, log=log)
        status = self._exit_statuses[0]
        if settings.shell_string and status != 0:
            raise EasyBuildError('the test command failed with exit code %s', status) from error

    def _pass_or_fail(self, record: Record) -> None:
        """In enforce mode the record's verdict decides, and in report mode the exit status of `runtest`."""
        cause = encodable('\n'.join(headline(record)))
        if self._mode == ENFORCE and not record.is_green:
            raise EasyBuildError('%s', cause)
        shell_run = record.shell_run
        if self._mode == REPORT and shell_run and shell_run['status']:
            raise EasyBuildError('the test command failed with exit code %s\n%s', shell_run['status'], cause)
        if not record.is_green:
            say(self._easyblock, 'EB_TESTDEPS_MODE is report, so the build goes on as it would without eb-testdeps')


def _as_stock_would_run(settings: Settings) -> Settings:
    """The settings for report mode, in which `runtest` wins over our parameters, and runs only if it is a string."""
    if settings.runtest_was_tuple:
        return replace(settings, runtest=None)
    if settings.runtest:
        return replace(settings, paths=(), groups=())
    return settings


def _install_for_tests(easyblock: Any, stock_step: Callable[[], Any]) -> dict[str, str]:
    """Have PythonPackage make its temporary installation, and return the environment that it would give the tests.

    PythonPackage does that only as part of its test step. So run that step, with a test command that does nothing but
    write its environment to a file.
    """
    temporary_values = {'runtest': True, 'pretestopts': '', 'testopts': ''}
    original_values = {name: easyblock.cfg.get_ref(name) for name in temporary_values}
    with tempfile.TemporaryDirectory() as folder:
        env_file = Path(folder, 'environment')
        command = f'env -0 >{shlex.quote(str(env_file))}'
        testcmd = command.replace('%', '%%')  # PythonPackage takes it for a template
        try:
            for name, value in temporary_values.items():
                easyblock.cfg[name] = value
            with replaced_attribute(easyblock, 'testcmd', testcmd), replaced_attribute(easyblock, 'testinstall', True):
                stock_step()
        finally:
            for name, value in original_values.items():
                easyblock.cfg[name] = value
        if not env_file.exists():  # as in a dry run
            return dict(os.environ)
        return read_environment(env_file)
