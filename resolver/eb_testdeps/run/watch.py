"""Follow one command in the ledger, whether we have started it or an easyblock has."""

from __future__ import annotations

import socket
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from eb_testdeps.inside import protocol
from eb_testdeps.ledger.model import Attempt, Process
from eb_testdeps.ledger.reading import Ledger
from eb_testdeps.run import reaper
from eb_testdeps.run.machine.limits import Machine
from eb_testdeps.run.progress import Activity

POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Stop:
    """Why we have ended a command."""

    reason: str
    #: The command has made no progress outside a test.
    stalled: bool = False


class News(NamedTuple):
    """What one process has added to the ledger since that was last read."""

    process: Process
    collected: Sequence[str]
    attempts: Sequence[Attempt]


@dataclass
class _Position:
    """How far the events of one process have been read."""

    #: When the process last wrote an event, by `time.monotonic`.
    written_at: float
    bytes_read: int = 0
    attempts_read: int = 0
    has_collected: bool = False


class Watch:
    """Writes a command's start and end into the ledger, and the death of any of its test processes.

    Times are taken from our own clock, so they hold for processes on other nodes too.
    """

    def __init__(self, ledger: Ledger, started: protocol.RunStarted) -> None:
        self.ledger = ledger
        self.number = started.number
        self._started_at = time.monotonic()
        #: When any of the command's processes last wrote an event.
        self.last_event_at = self._started_at
        self._host = socket.gethostname()
        self._machine = Machine()
        self._oom_kills = self._machine.oom_kills()
        self._positions: dict[str, _Position] = {}
        #: When each process was first found gone, without having written down its end.
        self._gone_since: dict[str, float] = {}
        ledger.note(started)

    @property
    def processes(self) -> list[Process]:
        return list(self.ledger.processes_of(self.number))

    @property
    def open_processes(self) -> list[Process]:
        """The processes of which the ledger has no end yet."""
        return [process for process in self.processes if not _has_ended(process)]

    def is_local(self, process: Process) -> bool:
        return process.started.host == self._host

    def is_alive_here(self, process: Process) -> bool:
        return self.is_local(process) and reaper.is_alive(process.started.pid)

    def is_gone(self, process: Process) -> bool:
        """Whether a process of this node had vanished when the ledger was last read."""
        return process.name in self._gone_since

    def has_running_pytest(self) -> bool:
        """Whether a pytest process that we know is still at work on this node."""
        return any(self.is_alive_here(process) for process in self.open_processes)

    def has_call_ended_with_collection_errors(self) -> bool:
        """Whether a call that could not collect a file has come to its end, with all its errors written down."""
        sessions = {process.started.session for process in self.processes if process.uncollected}
        ended = {process.name for process in self.processes if process.last(protocol.Closed)}
        return bool(sessions) and sessions <= ended

    def read(self) -> list[News]:
        """Read the new events in the ledger, and return the news of each process."""
        now = time.monotonic()
        # We look for vanished processes before we read, so that their last events are never missed.
        for process in self.open_processes:
            if self.is_local(process) and not self.is_alive_here(process):
                self._gone_since.setdefault(process.name, now)
        if self.ledger.refresh(self.number):
            self.last_event_at = now
        return [self._news_of(process, now) for process in self.processes]

    def _news_of(self, process: Process, now: float) -> News:
        position = self._positions.setdefault(process.name, _Position(now))
        size = self.ledger.bytes_read(process)
        if size != position.bytes_read:
            position.bytes_read = size
            position.written_at = now

        tests: Sequence[str] = ()
        collected = process.last(protocol.Collected)
        if collected and not position.has_collected:
            position.has_collected = True
            tests = (*collected.tests, *collected.set_aside)

        attempts = process.attempts[position.attempts_read :]
        position.attempts_read += len(attempts)
        return News(process, tests, attempts)

    def silent_seconds(self, process: Process) -> float:
        """How long ago a process wrote its last event."""
        position = self._positions.get(process.name)
        if position is None or position.bytes_read != self.ledger.bytes_read(process):
            return 0.0
        return time.monotonic() - position.written_at

    def longest_activity(self) -> Activity | None:
        """Of the tests and files that the processes are busy with, the one that was begun first."""
        activities = []
        for process in self.open_processes:
            if process.busy_with:
                activities.append(Activity(process.busy_with, self.silent_seconds(process)))
        return max(activities, key=lambda activity: activity.seconds, default=None)

    def note_deaths(self, command_has_ended: bool) -> list[Process]:
        """Write down the processes that have vanished without an end of their own, and return them."""
        now = time.monotonic()
        dead = []
        for process in self.open_processes:
            gone_for = now - self._gone_since.get(process.name, now)
            # While the command runs we wait a moment, in case the signal that ended the process is on its way to us.
            is_dead = gone_for > POLL_SECONDS or (command_has_ended and not self.is_alive_here(process))
            if is_dead:
                out_of_memory = self.is_local(process) and self._has_new_oom_kill()
                self.ledger.note(protocol.Died(process.name, time.time() - gone_for, out_of_memory))
                dead.append(process)
        return dead

    def _has_new_oom_kill(self) -> bool:
        """Whether the cgroup's count of processes killed for want of memory has risen since we last asked."""
        before = self._oom_kills
        self._oom_kills = self._machine.oom_kills()
        return self._oom_kills > before

    def ask_for_stacks(self) -> None:
        """Have each process that is busy with a test on this node write down its stack."""
        self.ledger.refresh(self.number)
        pids = set()
        for process in self.processes:
            if process.ended_in_order or process.last(protocol.Died):
                continue
            if process.activity and self.is_local(process):
                pids.add(process.started.pid)
        if pids:
            reaper.send_signal(pids, protocol.STACK_SIGNAL)
            time.sleep(POLL_SECONDS)

    def note_end(self, status: int | None, stop: Stop | None = None) -> None:
        """Write down how the command has ended."""
        self.ledger.refresh(self.number)
        seconds = time.monotonic() - self._started_at
        stop = stop or Stop('')
        self.ledger.note(protocol.RunEnded(self.number, status, seconds, stop.reason, stop.stalled))


def _has_ended(process: Process) -> bool:
    return bool(process.ended_in_order or process.is_truncated or process.last(protocol.Died))
