"""Count the tests that `sanity_check_commands` run. EasyBuild runs the commands, and their exit status decides."""

from __future__ import annotations

import contextlib
import os
import tempfile
import traceback
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from easybuild.tools.build_log import print_warning
from easybuild.tools.config import build_option

from eb_testdeps.eb.build.console import encodable
from eb_testdeps.eb.build.jobs import make_job
from eb_testdeps.eb.build.records import announce_record, first_record, install_record, log_folder, save_record
from eb_testdeps.eb.build.site_hooks import ShellCommand, watch_shell_commands
from eb_testdeps.eb.build.test_reports import report_problem
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.model.findings import ERROR, Code, Finding
from eb_testdeps.model.settings import REPORT, SANITY_CHECK, Settings
from eb_testdeps.record.model import FILE_NAME, Record
from eb_testdeps.record.store import qualified_file_name
from eb_testdeps.report.text import record_text
from eb_testdeps.run.external_commands import ExternalCommands
from eb_testdeps.run.job import Job
from eb_testdeps.shell.reader import as_written, read_command
from eb_testdeps.support.text import one_line

_FILE_NAME = qualified_file_name(FILE_NAME, SANITY_CHECK)


@contextlib.contextmanager
def counting_sanity_check_tests(master: Any) -> Iterator[None]:
    """Watch the commands of the block, and report on those that have run tests."""
    with contextlib.ExitStack() as stack:
        tests = _SanityCheckTests(master, stack)
        stack.enter_context(watch_shell_commands(before=tests.before, after=tests.after))
        try:
            yield
        except Exception:
            tests.report(build_goes_on=False)
            raise
        tests.report(build_goes_on=True)


class _SanityCheckTests:
    """Most sanity checks run no test, so nothing is set up until a command looks as if it did."""

    def __init__(self, master: Any, stack: contextlib.ExitStack) -> None:
        self._master = master
        self._stack = stack
        self._commands: ExternalCommands | None = None
        #: The test command that is running now.
        self._running: str | None = None
        #: Whether any command was sure to run tests.
        self._expects_tests = False
        self._failure: Finding | None = None

    def before(self, command: ShellCommand) -> None:
        with self._surviving_errors():
            written = as_written(command.text)
            if not written.may_run_tests:
                return
            if self._commands is None:
                commands = ExternalCommands(self._make_job(command), lambda _: None, only_announced=True)
                self._stack.enter_context(commands.plugin_on_path())
                self._commands = commands
            if written.runs_tests:
                self._expects_tests = True
            self._running = command.text
            self._commands.before(command.text)

    def after(self, status: int, output: str) -> None:
        if self._commands is None or self._running is None:
            return
        if status and self._failure is None:
            message = f'`{one_line(self._running, 120)}` failed with exit status {status}'
            self._failure = Finding(Code.EXIT_STATUS, ERROR, message)
        self._running = None
        self._commands.after(status, output)

    def report(self, build_goes_on: bool) -> None:
        if self._commands is None:
            return
        with self._surviving_errors():
            record = self._commands.record(self._failure)
            if record.tests or self._expects_tests:
                self._report(replace(record, accepted=not self._failure and not record.is_green), build_goes_on)

    def _report(self, record: Record, build_goes_on: bool) -> None:
        master = self._master
        path = save_record(master, record, _FILE_NAME)
        location = ''
        if not build_goes_on:
            location = str(path)
        elif not build_option('sanity_check_only'):  # that must not change the installation
            location = str(install_record(master, record, _FILE_NAME))
        announce_record(master, record, encodable(record_text(record, location)), location)

    def _make_job(self, command: ShellCommand) -> Job:
        master = self._master
        env = dict(os.environ)
        record = first_record(
            master,
            name=master.name,
            version=master.version,
            mode=REPORT,
            easyblock_name=type(master).__name__,
            step=SANITY_CHECK,
        )
        ledger = tempfile.mkdtemp(prefix=f'testdeps-{SANITY_CHECK}-', dir=log_folder(master))
        # The tests' ids are relative to the folder into which the command changes.
        folders = [call.cwd for call in read_command(command.text, command.folder, env).calls]
        return make_job(
            replace(record, ledger=ledger, failure_ignored=False),
            Settings(),
            easyconfig=Easyconfig.of_build(master.cfg),
            easyblock_class=type(master),
            modulename=None,
            listed_packages=(),
            python='python',
            root=next(filter(os.path.isdir, folders), command.folder),
            env=env,
            parallel=master.cfg.parallel or 1,
        )

    @contextlib.contextmanager
    def _surviving_errors(self) -> Iterator[None]:
        """A fault of ours costs the count, and never the sanity check."""
        try:
            yield
        except Exception as error:
            message = 'eb-testdeps has failed, so any tests in the sanity check are not counted'
            self._master.log.info('%s', traceback.format_exc())
            report_problem(self._master, message)
            print_warning('%s: %s', message, encodable(repr(error)), log=self._master.log)
