"""Count the tests of commands that someone else starts, as an easyblock with a test step of its own does."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from eb_testdeps.check.checks import Checked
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
from eb_testdeps.shell.mentions import has_parallel_launcher
from eb_testdeps.shell.reader import as_written
from eb_testdeps.support.errors import InputError

#: The number in the ledger of whatever starts without our being told.
_UNTOLD = 1


@dataclass
class _Commands:
    """Commands that run at the same time. They have one environment, and so are one run in the ledger."""

    watch: Watch
    running: int = 0
    status: int = 0
    outputs: list[str] = field(default_factory=list)


class ExternalCommands:
    """Is told before and after each command, which gets this process's environment or a copy of that.

    `begin` gets the unfinished record, in front of the first command. No fault of ours leaves `before` or `after`:
    `record` raises it.
    """

    def __init__(self, job: Job, begin: Callable[[Record], None]) -> None:
        self._job, self._begin = job, begin
        self._ledger = Ledger(Path(job.record.ledger))
        self._variables = protocol.Variables('|'.join(environment.RECORDED), job.runtime.secrets)
        self._supply: Supply | None = None
        with contextlib.suppress(InputError):  # the plugin needs what the probe needs: Python 3.8
            self._supply = probe_packages(job.runtime.python, job.runtime.env, ())
        hardware = plan_hardware(job.settings, job.software.profile, as_written(''), job.runtime.env)
        self._first = record_at_start(
            job, hardware, Checked((), supply=self._supply), self._variables.pick(job.runtime.env)
        )
        self._plugin: Plugin | None = None
        self._began = time.monotonic()
        self._untold = self._start_watch(_UNTOLD, '')
        self._latest = _Commands(self._untold)
        self._lock = threading.Lock()
        self._fault: Exception | None = None

    @property
    def has_seen_something(self) -> bool:
        """Whether a command, or any test, has started."""
        self._ledger.refresh(_UNTOLD)
        return self._latest.watch is not self._untold or bool(self._untold.processes)

    @contextlib.contextmanager
    def present(self) -> Iterator[None]:
        """Have the environment lead to us for a time. A step that runs nothing leaves nothing."""
        with installed_plugin(self._ledger.folder, self._job.software.profile.backend) as plugin:
            self._plugin = plugin
            try:
                self._lead_to(_UNTOLD, '', self._job.root)
                yield
            finally:
                _set_variables(plugin.without_us(os.environ))
        if not self.has_seen_something:
            self._ledger.remove()

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except Exception as error:
                self._fault = self._fault or error

    def before(self, command: str, cwd: str) -> None:
        """Prepare the environment for a command that is about to start."""
        with self._guarded():
            if not self._latest.running:
                number = self._latest.watch.number + 1
                self._latest = _Commands(self._start_watch(number, command))
                if number == _UNTOLD + 1:
                    self._begin(self._first)
                self._lead_to(number, command, cwd)
            self._latest.running += 1

    def after(self, status: int, output: str) -> None:
        """Write down how a command has ended."""
        with self._guarded():
            latest = self._latest
            latest.running, latest.status = latest.running - 1, latest.status or status
            latest.outputs.append(output)
            if not latest.running:
                self._ledger.output_file(latest.watch.number).write_text(''.join(latest.outputs), 'utf-8', 'replace')
                _note_end(latest.watch, latest.status)
                self._lead_to(_UNTOLD, '', self._job.root)

    def _start_watch(self, number: int, command: str) -> Watch:
        hints = [vars(hint) for hint in self._job.software.profile.hints]
        started = protocol.RunStarted(number, '', command, Purpose.SHELL.value, hints, has_own_backend=False)
        return Watch(self._ledger, started)

    def _lead_to(self, number: int, command: str, cwd: str) -> None:
        """The plan is always in the same place, so that an earlier copy of the environment leads to it too."""
        job, plugin = self._job, self._plugin
        if plugin is None or self._supply is None:
            return
        plan = protocol.Plan(
            os.path.realpath(job.root),
            job.software.import_name,
            self._variables,
            has_observer=job.software.profile.backend is not None,
            ranks=has_parallel_launcher(command),
            compares_files=True,
            run=number,
            ledger=str(self._ledger.folder),
        )
        env = plugin.for_shell_string(plugin.without_us(os.environ), command, cwd, self._supply)
        _set_variables({**env, protocol.PLAN_VARIABLE: self._ledger.write_plan(plan, 'latest')})

    def record(self, objection: Finding | None) -> Record:
        """The judged record. `objection` says why the step has failed in the eyes of whoever ran it."""
        if self._fault:
            raise self._fault
        if self._latest.running:  # eb has been interrupted
            self._latest.watch.ask_for_stacks()
        _note_end(self._untold, 0)
        self._ledger.refresh()
        runs = self._ledger.runs()
        fix_for = ErrorFixes(self._job.runtime.catalogue, self._supply).for_error
        stop = objection if objection and objection.code == Code.CANCELLED else None
        # If no test was seen, the last command is the likeliest to have run some.
        record = account(self._first, list(filter(_is_of_tests, runs)) or runs[-1:], stop, fix_for)
        record = with_verdict(replace(record, finished=True, seconds=round(time.monotonic() - self._began, 1)), fix_for)
        # A command's failure says nothing new if its tests account for it.
        if objection is None or objection.code != Code.EASYBLOCK_FAILED and errors(record.findings):
            return record
        return with_verdict(replace(record, findings=(*record.findings, objection)), fix_for)


def _note_end(watch: Watch, status: int) -> None:
    watch.read()
    watch.note_deaths(command_has_ended=True)
    watch.note_end(status)


def _set_variables(env: Mapping[str, str]) -> None:
    """Give this process those of `env` that may lead to us."""
    for name in protocol.LEADING_VARIABLES:
        if name in env:
            os.environ[name] = env[name]
        else:
            os.environ.pop(name, None)


def _is_of_tests(run: Run) -> bool:
    """An easyblock also configures, installs, probes and measures in its test step."""
    written = as_written(run.command)
    calls = [call for call in written.calls if not call.arguments.only_lists]
    return bool(pytest_calls(run) or run.scripts or calls or written.unittest_steps)
