"""Count the tests of an easyblock that has its own test step. That step runs its commands and gives the verdict."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from types import FrameType
from typing import Any

from easybuild.tools.build_log import EasyBuildError, print_warning
from easybuild.tools.run import RunShellCmdError

from eb_testdeps.check.supply.model import TEST_INSTALLATION
from eb_testdeps.eb.build.base_step import BaseStep
from eb_testdeps.eb.build.console import encodable
from eb_testdeps.eb.build.site_hooks import ShellCommand, watch_shell_commands
from eb_testdeps.eb.build.test_reports import report_problem
from eb_testdeps.eb.easyconfig.easyblocks import has_own_tests
from eb_testdeps.model.findings import ERROR, Code, Finding
from eb_testdeps.model.settings import REPORT, Settings
from eb_testdeps.record.model import FAILURES, Record
from eb_testdeps.run.external_commands import ExternalCommands
from eb_testdeps.support.replacing import replaced_attribute
from eb_testdeps.support.text import count, joined, one_line

_PATH_IN_SITE_PACKAGES = re.compile(r'(?P<site_packages>(?P<prefix>.+)/lib\w*/python[\d.]+/site-packages)/.*')


class OwnStep(BaseStep):
    """A wrapper around an easyblock's own test step. It changes neither what that step runs, nor how it ends."""

    def __init__(self, easyblock: Any, bundle: Any = None) -> None:
        super().__init__(easyblock, bundle)
        self._mode = REPORT
        #: The exception or message with which the easyblock has failed its step; None if it has not.
        self._failure: object = None
        self._has_reported = False

    @property
    def expects_tests(self) -> bool:
        runtest = self._easyblock.cfg.get_ref('runtest')
        if has_own_tests(self._easyblock.__class__):
            return runtest is not False
        return bool(runtest) and runtest is not True

    def run(self, test_step: Callable[[], Any]) -> Any:
        """Call the easyblock's `test_step`, and report on whatever tests it has started."""
        with contextlib.ExitStack() as stack:
            try:
                commands = self._start_watching(stack)
            except Exception as error:
                self._warn_of_internal_error(error)
            else:
                stack.callback(self._report_on, commands)
            try:
                return test_step()
            except BaseException as error:
                self._failure = error
                raise

    def _start_watching(self, stack: contextlib.ExitStack) -> ExternalCommands:
        """Watch the commands that the easyblock runs, and how its step ends, until `stack` is closed."""
        job = self._make_job(Settings(), dict(os.environ), has_tests=True)
        commands = ExternalCommands(job, self._on_tests_start)

        def before_command(command: ShellCommand) -> None:
            commands.before(command.text)

        stack.enter_context(commands.plugin_on_path())
        stack.enter_context(watch_shell_commands(before=before_command, after=commands.after))
        stack.enter_context(self._noting_reported_failures())
        stack.enter_context(self._reporting_on_sigterm(commands))
        return commands

    def _on_tests_start(self, record: Record) -> None:
        self._announce()
        self._save_record(record)

    @contextlib.contextmanager
    def _noting_reported_failures(self) -> Iterator[None]:
        """Note each call of `report_test_failure`, which raises no exception under --ignore-test-failure."""
        self._failure = None
        stock_report_test_failure = self._easyblock.report_test_failure

        def report_test_failure(failure: object) -> None:
            self._failure = failure
            stock_report_test_failure(failure)

        with replaced_attribute(self._easyblock, 'report_test_failure', report_test_failure):
            yield

    @contextlib.contextmanager
    def _reporting_on_sigterm(self, commands: ExternalCommands) -> Iterator[None]:
        """Report as soon as SIGTERM arrives.

        On its way out, EasyBuild waits for the running command. If that hangs, a later report would never come.
        """
        self._has_reported = False
        stock_handler = signal.getsignal(signal.SIGTERM)

        def report_and_pass_on(signal_number: int, frame: FrameType | None) -> None:
            signal.signal(signal_number, stock_handler)
            self._failure = SystemExit(signal_number)
            self._report_on(commands)
            signal.raise_signal(signal_number)

        if stock_handler != signal.SIG_IGN:
            signal.signal(signal.SIGTERM, report_and_pass_on)
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, stock_handler)

    def _warn_of_internal_error(self, error: Exception) -> None:
        log = self._easyblock.log
        name = type(self._easyblock).__name__
        log.info('%s', traceback.format_exc())
        report_problem(self._master, f'eb-testdeps has failed, so the tests of {self._easyblock.name} are not counted')
        print_warning('eb-testdeps cannot count the tests that %s runs: %s', name, encodable(repr(error)), log=log)

    def _report_on(self, commands: ExternalCommands) -> None:
        """Save and print the record of the tests that these commands have run, at most once."""
        try:
            if self._has_reported or not commands.has_started:
                return
            self._has_reported = True
            record = commands.record(self._failure_as_finding())
            record = replace(record, accepted=self._failure is None and not record.is_green)
            self._save_record(record)
            ends_build = isinstance(self._failure, Exception)
            final_record, summary = self._conclude(record, _environment_of_tests(record), ends_build)
            self._report(final_record, summary)
        except Exception as error:
            self._warn_of_internal_error(error)
            return
        if record.accepted:
            message = f'{record.easyblock} has accepted the tests of {record.name}, although {_why_not_green(record)}'
            print_warning('%s', encodable(message), log=self._easyblock.log)

    def _failure_as_finding(self) -> Finding | None:
        """The easyblock's reason for failing its step; None if the step has passed."""
        failure = self._failure
        if failure is None:
            return None
        if isinstance(failure, (KeyboardInterrupt, SystemExit)):
            return Finding(Code.CANCELLED, ERROR, 'eb was interrupted', fix='run the tests again')
        if isinstance(failure, RunShellCmdError):
            message = f'`{one_line(failure.cmd, 120)}` failed with exit status {failure.exit_code}'
            return Finding(Code.EXIT_STATUS, ERROR, message)
        reason = failure.msg if isinstance(failure, EasyBuildError) else failure
        message = f'{type(self._easyblock).__name__} has failed the step: {one_line(str(reason), 300)}'
        return Finding(Code.EASYBLOCK_FAILED, ERROR, message)


def _environment_of_tests(record: Record) -> dict[str, str]:
    """The current environment, plus the temporary installation from which the tests have imported the package.

    Each easyblock makes such an installation in its own way, so only the record tells where it is.
    """
    env = dict(os.environ)
    env.pop(TEST_INSTALLATION, None)
    imported_path = record.environment.get('imported', {}).get('path') or ''
    match = _PATH_IN_SITE_PACKAGES.fullmatch(imported_path)
    if match:
        prefix = match['prefix']
        env[TEST_INSTALLATION] = prefix
        env['PYTHONPATH'] = joined(':', match['site_packages'], env.get('PYTHONPATH'))
        env['PATH'] = joined(':', f'{prefix}/bin', env.get('PATH'))
    return env


def _why_not_green(record: Record) -> str:
    reasons = []
    if failed := record.having(*FAILURES):
        reasons.append(f'{count(len(failed), "test")} failed')
    if not_run := record.having('not-run'):
        reasons.append(f'{count(len(not_run), "test")} never ran')
    if not reasons and record.main_error:
        return record.main_error.message
    return ' and '.join(reasons)
