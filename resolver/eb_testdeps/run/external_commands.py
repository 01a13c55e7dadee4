"""Count the tests of commands that we do not start, such as those of an easyblock's own test step."""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from eb_testdeps.check.checks import CheckResult
from eb_testdeps.check.error_fixes import ErrorFixes
from eb_testdeps.check.supply.live import probe_packages
from eb_testdeps.check.supply.model import Supply
from eb_testdeps.inside import protocol
from eb_testdeps.ledger.account import account
from eb_testdeps.ledger.calls import pytest_calls
from eb_testdeps.ledger.model import Purpose, Run
from eb_testdeps.ledger.reading import Ledger
from eb_testdeps.ledger.verdict import with_verdict
from eb_testdeps.model.findings import Code, Finding, errors
from eb_testdeps.record.model import Record
from eb_testdeps.run import environment
from eb_testdeps.run.first_record import record_at_start
from eb_testdeps.run.job import Job
from eb_testdeps.run.machine.hardware import plan_hardware
from eb_testdeps.run.plugin import Plugin, installed_plugin
from eb_testdeps.run.watch import Watch
from eb_testdeps.shell.mentions import has_parallel_launcher, may_start_bazel, may_start_python_tests
from eb_testdeps.shell.reader import as_written
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.replacing import choosing_environments

#: The ledger's run for all tests that start without a call of `before`, as through `subprocess`.
_UNANNOUNCED_RUN = 1


@dataclass
class _ConcurrentCommands:
    """Commands that run at the same time. They have one environment, and so are one run in the ledger."""

    watch: Watch
    #: How many of the commands have not ended yet.
    running: int = 0
    #: The first exit status that is not 0.
    status: int = 0
    outputs: list[str] = field(default_factory=list)


class ExternalCommands:
    """Counts the tests of the commands that this process starts.

    Its own environment never changes, since an easyblock may hand that to a build tool. Only a command that may lead
    to Python tests gets the variables for our plugin, as it starts.

    The caller calls `before` and `after` around each command. Neither ever raises an exception, so that a bug of ours
    cannot fail the easyblock's tests; `record` raises it later.

    `on_first_command` gets the unfinished record just before the first command starts. With `only_announced`,
    commands count only between `before` and `after`.
    """

    def __init__(self, job: Job, on_first_command: Callable[[Record], None], only_announced: bool = False) -> None:
        runtime = job.runtime
        self._job = job
        self._on_first_command = on_first_command
        self._only_announced = only_announced
        self._ledger = Ledger(Path(job.record.ledger))
        self._variables = protocol.Variables('|'.join(environment.RECORDED), runtime.secrets)

        #: None if Python is too old for the probe. The plugin needs the same version, 3.8.
        self._supply: Supply | None = None
        with contextlib.suppress(InputError):
            self._supply = probe_packages(runtime.python, runtime.env, ())
        hardware = plan_hardware(job.settings, job.profile, as_written(''), runtime.env)
        checked = CheckResult(findings=(), supply=self._supply)
        self._first_record = record_at_start(job, hardware, checked, self._variables.pick(runtime.env))

        self._plugin: Plugin | None = None
        #: Each command has a file of its own, so that none reads a plan while it is being written.
        self._plan_numbers = itertools.count(1)
        self._started_at = time.monotonic()
        self._unannounced = self._start_watch(_UNANNOUNCED_RUN, command='')
        self._latest = _ConcurrentCommands(self._unannounced)
        self._lock = threading.RLock()
        self._error: Exception | None = None

    @property
    def has_started(self) -> bool:
        """Whether any command or any test has started."""
        self._ledger.refresh(_UNANNOUNCED_RUN)
        return self._latest.watch is not self._unannounced or bool(self._unannounced.processes)

    @contextlib.contextmanager
    def plugin_on_path(self) -> Iterator[None]:
        """Give our plugin to the test commands that the block starts. A block that runs nothing leaves no ledger."""
        with (
            installed_plugin(self._ledger.folder, self._job.profile.backend) as plugin,
            choosing_environments(self._environment_for),
        ):
            self._plugin = plugin
            yield
        if not self.has_started:
            self._ledger.remove()

    def before(self, command: str) -> None:
        """Write down a command that is about to start."""
        with self._lock, self._deferring_errors():
            if not self._latest.running:
                number = self._latest.watch.number + 1
                self._latest = _ConcurrentCommands(self._start_watch(number, command))
                if number == _UNANNOUNCED_RUN + 1:
                    self._on_first_command(self._first_record)
            self._latest.running += 1

    def after(self, status: int, output: str) -> None:
        """Write down how a command has ended."""
        with self._lock, self._deferring_errors():
            commands = self._latest
            commands.running -= 1
            commands.status = commands.status or status
            commands.outputs.append(output)
            if not commands.running:
                output_file = self._ledger.output_file(commands.watch.number)
                output_file.write_text(''.join(commands.outputs), encoding='utf-8', errors='replace')
                _note_end(commands.watch, commands.status)

    def record(self, step_failure: Finding | None) -> Record:
        """The finished record. `step_failure` says why the easyblock has failed the step, if it has."""
        self._plugin = None  # what we start ourselves from here on is no test
        if self._error:
            raise self._error
        if self._latest.running:  # eb has been interrupted
            self._latest.watch.ask_for_stacks()
        _note_end(self._unannounced, status=0)
        self._ledger.refresh()

        runs = self._ledger.runs()
        test_runs = [run for run in runs if _runs_tests(run)]
        if not test_runs:
            test_runs = runs[-1:]  # the last command is the likeliest to have run tests that we have not seen
        cancellation = None
        if step_failure and step_failure.code == Code.CANCELLED:
            cancellation = step_failure
        fix_for = ErrorFixes(self._job.runtime.catalogue, self._supply).for_error
        record = account(self._first_record, test_runs, cancellation, fix_for)
        record = self._job.software.with_stated_reasons(record)
        seconds = round(time.monotonic() - self._started_at, 1)
        record = with_verdict(replace(record, finished=True, seconds=seconds), fix_for)

        if step_failure is None:
            return record
        # A command's failure says nothing new if its tests account for it.
        if step_failure.code != Code.EASYBLOCK_FAILED and errors(record.findings):
            return record
        return with_verdict(replace(record, findings=(*record.findings, step_failure)), fix_for)

    @contextlib.contextmanager
    def _deferring_errors(self) -> Iterator[None]:
        """Keep the first exception for `record` to raise."""
        try:
            yield
        except Exception as error:
            if self._error is None:
                self._error = error

    def _start_watch(self, number: int, command: str) -> Watch:
        started = protocol.RunStarted(
            number=number,
            group='',
            command=command,
            purpose=Purpose.SHELL.value,
            hints=[vars(hint) for hint in self._job.profile.hints],
            has_own_backend=False,
        )
        return Watch(self._ledger, started)

    def _environment_for(self, command: str, cwd: str, env: Mapping[str, str]) -> Mapping[str, str] | None:
        """The variables with which a command's tests load our plugin; None to leave the command as it is."""
        with self._lock, self._deferring_errors():
            if self._plugin is None or self._supply is None or not may_start_python_tests(command):
                return None
            if may_start_bazel(command, is_bazel_loaded='EBROOTBAZEL' in env):
                return None
            if self._latest.running:
                plan_file = self._write_plan(self._latest.watch.number, command)
            elif self._only_announced:
                return None
            else:
                plan_file = self._write_plan(_UNANNOUNCED_RUN, command)
            changed = self._plugin.env_for_shell_string(env, command, cwd, self._supply)
            if changed != env:
                return {**changed, protocol.PLAN_VARIABLE: plan_file}
        return None

    def _write_plan(self, number: int, command: str) -> str:
        job = self._job
        plan = protocol.Plan(
            root=os.path.realpath(job.root),
            package=job.software.import_name,
            variables=self._variables,
            has_observer=job.profile.backend is not None,
            ranks=has_parallel_launcher(command),
            compares_files=True,
            run=number,
            ledger=str(self._ledger.folder),
        )
        return self._ledger.write_plan(plan, f'command-{next(self._plan_numbers)}')


def _note_end(watch: Watch, status: int) -> None:
    watch.read()
    watch.note_deaths(command_has_ended=True)
    watch.note_end(status)


def _runs_tests(run: Run) -> bool:
    """Whether a command is there to run tests. A test step may also configure, install, probe and measure."""
    return bool(pytest_calls(run) or run.scripts or as_written(run.command).runs_tests)
