"""An easyblock's own test step: it runs its commands and gives the verdict, and we count their tests."""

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
from eb_testdeps.support.replacing import replaced_attribute, replaced_items

from easybuild.tools.build_log import EasyBuildError, print_warning
from easybuild.tools.run import RunShellCmdError

from eb_testdeps.check.supply.model import TEST_INSTALLATION
from eb_testdeps.eb.build.console import encodable
from eb_testdeps.eb.easyconfig.easyblocks import has_own_tests
from eb_testdeps.eb.build.base_step import ReportingStep
from eb_testdeps.eb.build.site_hooks import around_commands
from eb_testdeps.ledger.faults import SEE_OUTPUT
from eb_testdeps.model.findings import ERROR, Code, Finding
from eb_testdeps.model.settings import REPORT, Settings
from eb_testdeps.record.model import FAILURES, Record
from eb_testdeps.run.external_commands import ExternalCommands
from eb_testdeps.support.text import count, joined, one_line

_IN_INSTALLATION = re.compile(r'(?P<packages>(?P<prefix>.+)/lib\w*/python[\d.]+/site-packages)/.*')


class OwnStep(ReportingStep):
    """Changes neither what that step runs, nor how it ends."""

    def __init__(self, block: Any, bundle: Any = None) -> None:
        super().__init__(block, bundle)
        self._mode = REPORT
        #: Why the easyblock has failed its step, as an exception or in words.
        self._failure: object = None
        self._has_reported = False

    @property
    def is_due(self) -> bool:
        runtest = self._block.cfg.get_ref('runtest')
        if has_own_tests(self._block.__class__):
            return runtest is not False
        return bool(runtest) and runtest is not True

    def run(self, own_step: Callable[[], Any]) -> Any:
        """Let the easyblock's `test_step` run, and report on whatever tests it has started."""
        with contextlib.ExitStack() as stack:
            try:
                commands = ExternalCommands(self._job(Settings(), dict(os.environ), has_tests=True), self._begin)
                stack.enter_context(commands.present())
                stack.enter_context(
                    around_commands(lambda command: commands.before(command.text, command.folder), commands.after)
                )
                stack.enter_context(self._noting_failures())
                stack.enter_context(self._reporting_at_sigterm(commands))
            except Exception as error:
                self._cannot_count(error)
            else:
                stack.callback(self._report, commands)
            try:
                return own_step()
            except BaseException as error:
                self._failure = error
                raise

    def _begin(self, record: Record) -> None:
        self._announce()
        self._save(record)

    @contextlib.contextmanager
    def _noting_failures(self) -> Iterator[None]:
        """Under --ignore-test-failure, an easyblock may report a failure and go on."""
        self._failure, report = None, self._block.report_test_failure

        def note(failure: object) -> None:
            self._failure = failure
            report(failure)

        with replaced_attribute(self._block, 'report_test_failure', note):
            yield

    @contextlib.contextmanager
    def _reporting_at_sigterm(self, commands: ExternalCommands) -> Iterator[None]:
        """On its way out, EasyBuild waits for the running command. If that hangs, a later report would never come."""
        self._has_reported = False
        easybuilds_handler = signal.getsignal(signal.SIGTERM)

        def report_and_pass_on(number: int, frame: FrameType | None) -> None:
            signal.signal(number, easybuilds_handler)
            self._failure = SystemExit(number)
            self._report(commands)
            signal.raise_signal(number)

        if easybuilds_handler != signal.SIG_IGN:
            signal.signal(signal.SIGTERM, report_and_pass_on)
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, easybuilds_handler)

    def _cannot_count(self, error: Exception) -> None:
        log, name = self._block.log, type(self._block).__name__
        log.info('%s', traceback.format_exc())
        print_warning('eb-testdeps cannot count the tests that %s runs: %s', name, encodable(repr(error)), log=log)

    def _report(self, commands: ExternalCommands) -> None:
        try:
            if self._has_reported or not commands.has_seen_something:
                return
            self._has_reported = True
            record = commands.record(self._objection())
            record = replace(record, accepted=self._failure is None and not record.is_green)
            self._save(record)
            ends_build = isinstance(self._failure, Exception)
            self._tell(*self._text_of(record, self._tests_environment(record), ends_build))
        except Exception as error:
            self._cannot_count(error)
            return
        if record.accepted:
            message = f'{record.easyblock} has accepted the tests of {record.name}, although {_behind_green(record)}'
            print_warning('%s', encodable(message), log=self._block.log)

    def _objection(self) -> Finding | None:
        """Why the step has not passed, in the easyblock's words."""
        failure = self._failure
        if failure is None:
            return None
        if isinstance(failure, (KeyboardInterrupt, SystemExit)):
            return Finding(Code.CANCELLED, ERROR, 'eb was interrupted', fix='run the tests again')
        if isinstance(failure, RunShellCmdError):
            message = f'`{one_line(failure.cmd, 120)}` failed with exit status {failure.exit_code}'
            return Finding(Code.EXIT_STATUS, ERROR, message, fix=SEE_OUTPUT)
        said = failure.msg if isinstance(failure, EasyBuildError) else failure
        message = f'{type(self._block).__name__} has failed the step: {one_line(str(said), 300)}'
        return Finding(Code.EASYBLOCK_FAILED, ERROR, message, fix=SEE_OUTPUT)

    def _tests_environment(self, record: Record) -> dict[str, str]:
        """With the temporary installation. Only the tests know where an easyblock has made one in its own way."""
        env = {name: value for name, value in os.environ.items() if name != TEST_INSTALLATION}
        imported = _IN_INSTALLATION.fullmatch(record.environment.get('imported', {}).get('path') or '')
        if imported is None:
            return env
        return {
            **env,
            TEST_INSTALLATION: imported['prefix'],
            'PYTHONPATH': joined(':', imported['packages'], env.get('PYTHONPATH')),
            'PATH': joined(':', f'{imported["prefix"]}/bin', env.get('PATH')),
        }


def _behind_green(record: Record) -> str:
    failed, unrun = len(record.having(*FAILURES)), len(record.having('not-run'))
    told = [f'{count(failed, "test")} failed'] if failed else []
    if unrun:
        told.append(f'{count(unrun, "test")} never ran')
    return ' and '.join(told) or (record.main_error.message if record.main_error else '')
