"""Watch the pytest processes of one command from outside, for deaths and hangs."""

from __future__ import annotations

import signal
import socket
import time
from dataclasses import dataclass

from eb_testdeps.inside import protocol
from eb_testdeps.ledger.model import Process, Purpose
from eb_testdeps.ledger.reading import Ledger
from eb_testdeps.run import reaper
from eb_testdeps.run.job import Launch
from eb_testdeps.run.machine.limits import Machine
from eb_testdeps.run.progress import Activity
from eb_testdeps.run.shell import Shell
from eb_testdeps.run.tally import Tally

POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Stop:
    """Why a command must be ended."""

    reason: str
    #: It has made no progress outside a test.
    stalled: bool = False


def ask_for_stacks(ledger: Ledger, run: int) -> None:
    """Have each process of a command that is busy with a test on this node write down its stack."""
    ledger.refresh(run)
    busy = (process for process in ledger.processes_of(run) if process.activity and not process.ended_in_order)
    local = (process for process in busy if process.started.host == socket.gethostname())
    if pids := {process.started.pid for process in local if not process.last(protocol.Died)}:
        reaper.send(pids, protocol.STACK_SIGNAL)
        time.sleep(POLL_SECONDS)


class Watch:
    """Times are taken from our own clock, so they hold for processes on other nodes too."""

    def __init__(self, ledger: Ledger, tally: Tally, launch: Launch, shell: Shell, mark: str | None) -> None:
        self._ledger, self._tally, self._launch, self._shell, self._mark = ledger, tally, launch, shell, mark
        self._number = launch.plan.run
        self._host, self._machine = socket.gethostname(), Machine()
        self._oom_kills = self._machine.oom_kills()
        self._counted: dict[str, int] = {}
        self._expected: set[str] = set()
        #: For each process, how much of its ledger was read, and since when that is so.
        self._since: dict[str, tuple[int, float]] = {}
        self._gone: set[str] = set()
        self._gone_since: dict[str, float] = {}
        self._last_news = time.monotonic()

    def _open(self) -> list[Process]:
        processes = self._ledger.processes_of(self._number)
        return [p for p in processes if not p.ended_in_order and not p.cut and not p.last(protocol.Died)]

    def _is_local(self, process: Process) -> bool:
        return process.started.host == self._host

    def _is_alive_here(self, process: Process) -> bool:
        return self._is_local(process) and reaper.is_alive(process.started.pid)

    def has_running_pytest(self) -> bool:
        """Whether a pytest process that we know is still at work on this node."""
        return any(map(self._is_alive_here, self._open()))

    def has_ended_call(self) -> bool:
        """Whether a call that could not collect a file has come to its end, with all its errors written down."""
        processes = self._ledger.processes_of(self._number)
        sessions = {process.started.session for process in processes if process.uncollected}
        ended = {process.name for process in processes if process.last(protocol.Closed)}
        return bool(sessions) and sessions <= ended

    def read(self) -> None:
        """Take in what is new in the ledger."""
        # Who is gone is settled before reading, so that a process's last lines are never missed.
        self._gone = {p.name for p in self._open() if self._is_local(p) and not self._is_alive_here(p)}
        now, group = time.monotonic(), self._launch.group
        if self._ledger.refresh(self._number):
            self._last_news = now
        for process in self._ledger.processes_of(self._number):
            collected = process.last(protocol.Collected)
            if collected and process.name not in self._expected:
                self._expected.add(process.name)
                self._tally.expect(group, (*collected.tests, *collected.set_aside))
            attempts = process.attempts[self._counted.get(process.name, 0) :]
            for attempt in attempts:
                self._tally.count(group, attempt.id, attempt.outcome)
            if self._launch.purpose in (Purpose.MAIN, Purpose.RESUME) and not process.started.rank:
                self._tally.weigh_causes(attempts)
            self._counted[process.name] = len(process.attempts)
            size = self._ledger.bytes_read(process)
            if self._since.get(process.name, (None,))[0] != size:
                self._since[process.name] = size, now

    def longest_activity(self) -> Activity | None:
        """Of the tests and files that the processes are busy with, the one that was begun first."""
        now = time.monotonic()
        seen = (process for process in self._open() if process.name in self._since)
        busy = [Activity(p.busy_with, now - self._since[p.name][1]) for p in seen if p.busy_with]
        return max(busy, key=lambda activity: activity.seconds, default=None)

    def note_deaths(self, has_ended: bool) -> None:
        """`has_ended` says that the command is over."""
        now = time.monotonic()
        for process in self._open():
            if has_ended:
                is_dead = not self._is_alive_here(process)
            elif process.name in self._gone:  # with a delay, in case the signal that ended it is on its way to us
                is_dead = now - self._gone_since.setdefault(process.name, now) > POLL_SECONDS
            else:
                is_dead = False
            if is_dead:
                when = time.time() - now + self._gone_since.get(process.name, now)
                self._ledger.note(protocol.Died(process.name, when, self._is_local(process) and self._ran_out()))
                if process.busy_with:
                    self._tally.count(self._launch.group, process.busy_with, 'crashed')

    def _ran_out(self) -> bool:
        """Whether the cgroup's count of processes killed for want of memory has risen since we last asked."""
        before, self._oom_kills = self._oom_kills, self._machine.oom_kills()
        return self._oom_kills > before

    def end_hangs(self) -> Stop | None:
        """End the processes whose test is over its time. Returns why the whole command must end, if it must."""
        launch, now = self._launch, time.monotonic()
        processes = [p for p in self._open() if not p.last(protocol.TimedOut) and p.name not in self._gone_since]
        if launch.timeout:
            hung = [p for p in processes if p.running and now - self._since[p.name][1] > launch.timeout]
            for process in hung:
                self._time_out(process, launch.timeout)
            if any(process.started.rank is not None or not self._is_local(process) for process in hung):
                return Stop('a test timed out')  # the other ranks would wait for ever
        if not launch.startup_timeout or any(process.running for process in processes):
            return None
        if now - self._last_news <= launch.startup_timeout or not self._is_in_pytest():
            return None
        for process in processes:
            if process.busy_with:
                self._time_out(process, launch.startup_timeout)
        return Stop(f'pytest made no progress outside a test for {launch.startup_timeout:g} s', stalled=True)

    def _is_in_pytest(self) -> bool:
        """Between its pytest calls, a shell string may do what it likes."""
        everyone = self._ledger.processes_of(self._number)
        if any(process.cut or process.last(protocol.Fault) for process in everyone):
            return False
        return self._launch.purpose not in (Purpose.SHELL, Purpose.SETUP) or any(map(self._is_alive_here, everyone))

    def _time_out(self, process: Process, limit: float) -> None:
        pid, size = process.started.pid, self._ledger.bytes_read(process)
        own = {pid} & reaper.members(self._shell.roots, self._mark) if self._is_local(process) else set()
        if own:
            reaper.send(own, protocol.STACK_SIGNAL)
            time.sleep(POLL_SECONDS)
            reaper.send(own, signal.SIGSTOP)
        self._ledger.refresh(self._number)
        if self._ledger.bytes_read(process) != size:  # it has finished at the last moment
            reaper.send(own, signal.SIGCONT)
            self._since[process.name] = self._ledger.bytes_read(process), time.monotonic()
            return
        self._ledger.note(protocol.TimedOut(process.name, limit, time.time()))
        self._tally.count(self._launch.group, process.busy_with or '', 'timeout')
        self._last_news = time.monotonic()
        reaper.send(reaper.members(own), signal.SIGKILL)
