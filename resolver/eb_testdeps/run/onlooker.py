"""Count the tests of commands that someone else starts, as an easyblock with a test step of its own does."""

from __future__ import annotations

import contextlib
import os
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from eb_testdeps.errors import InputError
from eb_testdeps.findings import NOTE, Code, Finding, errors
from eb_testdeps.inside import protocol
from eb_testdeps.ledger.account import account
from eb_testdeps.ledger.files import Ledger
from eb_testdeps.ledger.model import Purpose, Run
from eb_testdeps.ledger.verdict import judge
from eb_testdeps.record.model import Record
from eb_testdeps.run import environment, reaper
from eb_testdeps.run.circumstances import record_at_start
from eb_testdeps.run.job import Job
from eb_testdeps.run.machine.hardware import plan_hardware
from eb_testdeps.run.plugin import Plugin, installed_plugin
from eb_testdeps.shell.mentions import has_parallel_launcher
from eb_testdeps.shell.reader import as_written
from eb_testdeps.supply.live import probe_packages
from eb_testdeps.supply.model import Supply
from eb_testdeps.verdict.check import Checked
from eb_testdeps.verdict.remedies import Remedies


class Onlooker:
    """Is told before and after each command, which inherits this process's environment.

    `begin` gets the unfinished record, in front of the first command. No fault of ours leaves `before` or `after`:
    `record` raises it.
    """

    def __init__(self, job: Job, begin: Callable[[Record], None]) -> None:
        self._job, self._begin = job, begin
        self._ledger = Ledger(Path(job.record.ledger))
        self._variables = protocol.Variables('|'.join(environment.RECORDED), job.secrets)
        self._first = job.record
        self._supply: Supply | None = None
        self._plugin: Plugin | None = None
        self._began = self._command_began = time.monotonic()
        self._commands = 0
        #: The variables that we have changed for the running command, as they were.
        self._displaced: dict[str, str | None] = {}
        self._fault: Exception | None = None

    @property
    def has_seen_commands(self) -> bool:
        """Whether any has started."""
        return self._commands > 0

    @contextlib.contextmanager
    def present(self) -> Iterator[None]:
        """Have the plugin laid out. A step that runs nothing leaves nothing."""
        try:
            with installed_plugin(self._ledger.folder, self._job.profile.backend) as self._plugin:
                yield
        finally:
            self._restore_variables()
            if not self.has_seen_commands:
                self._ledger.remove()

    def before(self, command: str, cwd: str) -> str:
        """Prepare the environment, and return the text that bash is to get."""
        self._commands += 1
        self._restore_variables()
        try:
            if self._commands == 1:
                self._look_around()
            return self._start(command, cwd)
        except Exception as error:
            self._fault = self._fault or error
            return command

    def _look_around(self) -> None:
        job = self._job
        with contextlib.suppress(InputError):  # the plugin needs what the probe needs: Python 3.8
            self._supply = probe_packages(job.python, job.env, ())
        hardware = plan_hardware(job.settings, job.profile, as_written(''), job.env)
        checked = Checked((), supply=self._supply)
        self._first = record_at_start(job, hardware, checked, self._variables.pick(job.env))
        self._begin(self._first)

    def _start(self, command: str, cwd: str) -> str:
        job, number, folder = self._job, self._commands, self._ledger.folder
        self._command_began = time.monotonic()
        hints = [vars(hint) for hint in job.profile.hints]
        self._ledger.note(protocol.RunStarted(number, '', command, Purpose.SHELL.value, hints, has_own_backend=False))
        if self._plugin is None or self._supply is None:
            return command
        plan = protocol.Plan(
            os.path.realpath(job.root),
            job.package,
            self._variables,
            has_observer=job.profile.backend is not None,
            ranks=has_parallel_launcher(command),
            run=number,
            ledger=str(folder),
        )
        env = self._plugin.for_shell_string(os.environ, command, cwd, self._supply)
        self._change_variables({**env, protocol.PLAN_VARIABLE: self._ledger.write_plan(plan)})
        return self._plugin.with_ways_in(command)

    def _change_variables(self, env: Mapping[str, str]) -> None:
        changed = {name: value for name, value in env.items() if os.environ.get(name) != value}
        self._displaced = {name: os.environ.get(name) for name in changed}
        os.environ.update(changed)

    def _restore_variables(self) -> None:
        for name, value in self._displaced.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        self._displaced = {}

    def after(self, status: int, output: str) -> None:
        """Write down how the command has ended."""
        self._restore_variables()
        try:
            number, ledger = self._commands, self._ledger
            ledger.output_file(number).write_text(output, 'utf-8', 'replace')
            ledger.refresh(number)
            for process in ledger.processes_of(number):
                is_alive = process.started.host == socket.gethostname() and reaper.is_alive(process.started.pid)
                if not process.ended_in_order and not process.cut and not is_alive:
                    ledger.note(protocol.Died(process.name, time.time(), out_of_memory=False))
            ledger.note(protocol.RunEnded(number, status, time.monotonic() - self._command_began, stopped=''))
        except Exception as error:
            self._fault = self._fault or error

    def record(self, objection: Finding | None) -> Record:
        """The judged record. `objection` says why the step has failed in the eyes of whoever ran it."""
        if self._fault:
            raise self._fault
        self._ledger.refresh()
        runs = list(filter(_is_of_tests, self._ledger.runs()))
        fix_for = Remedies(self._job.catalogue, self._supply).for_error
        is_cancelled = objection is not None and objection.code == Code.CANCELLED
        record = account(self._first, runs, objection if is_cancelled else None, fix_for)
        if not runs:
            note = Finding(Code.UNCOUNTED, NOTE, 'neither pytest nor unittest was seen to run')
            record = replace(record, findings=(*record.findings, note))
        record = judge(replace(record, finished=True, seconds=round(time.monotonic() - self._began, 1)), fix_for)
        # A command's failure says nothing new if its tests account for it.
        if objection is None or objection.code != Code.EASYBLOCK_FAILED and errors(record.findings):
            return record
        return judge(replace(record, findings=(*record.findings, objection)), fix_for)


def _is_of_tests(run: Run) -> bool:
    """An easyblock also configures, installs and measures in its test step."""
    written = as_written(run.command)
    return bool(run.sessions or written.calls or written.unittest_steps)
