"""End a test that is over its time, and a pytest that hangs outside any test."""

from __future__ import annotations

import signal
import time

from eb_testdeps.inside import protocol
from eb_testdeps.ledger.model import Process, Purpose
from eb_testdeps.run import reaper
from eb_testdeps.run.launch import Launch
from eb_testdeps.run.shell import Shell
from eb_testdeps.run.tally import Tally
from eb_testdeps.run.watch import POLL_SECONDS, Stop, Watch


class Timeouts:
    """Enforces the time limits of one launch. `mark` is what `reaper` knows the command's processes by."""

    def __init__(self, launch: Launch, watch: Watch, shell: Shell, mark: str | None, tally: Tally) -> None:
        self._launch = launch
        self._watch = watch
        self._shell = shell
        self._mark = mark
        self._tally = tally

    def enforce(self) -> Stop | None:
        """End the processes that are over their time. Returns why the whole command must end, if it must."""
        watch = self._watch
        processes = []
        for process in watch.open_processes:
            if not process.last(protocol.TimedOut) and not watch.is_gone(process):
                processes.append(process)
        return self._end_hung_tests(processes) or self._end_stalled_pytest(processes)

    def _end_hung_tests(self, processes: list[Process]) -> Stop | None:
        limit = self._launch.timeout
        if not limit:
            return None
        stop = None
        for process in processes:
            if process.running and self._watch.silent_seconds(process) > limit:
                self._time_out(process, limit)
                if process.started.rank is not None or not self._watch.is_local(process):
                    stop = Stop('a test timed out')  # the other ranks would wait for ever
        return stop

    def _end_stalled_pytest(self, processes: list[Process]) -> Stop | None:
        limit = self._launch.startup_timeout
        if not limit or any(process.running for process in processes):
            return None
        if time.monotonic() - self._watch.last_event_at <= limit or not self._is_in_pytest():
            return None
        for process in processes:
            if process.busy_with:
                self._time_out(process, limit)
        return Stop(f'pytest made no progress outside a test for {limit:g} s', stalled=True)

    def _is_in_pytest(self) -> bool:
        """Whether the time is being spent in pytest. Between its pytest calls, `runtest` may do what it likes."""
        processes = self._watch.processes
        if any(process.is_truncated or process.last(protocol.Fault) for process in processes):
            return False
        if self._launch.purpose in (Purpose.SHELL, Purpose.SETUP):
            return any(self._watch.is_alive_here(process) for process in processes)
        return True

    def _time_out(self, process: Process, limit: float) -> None:
        """Take a process's stack, and kill it with its children; unless its test ends at this very moment."""
        watch = self._watch
        ledger = watch.ledger
        bytes_before = ledger.bytes_read(process)
        pids = set()
        if watch.is_local(process):
            pids = {process.started.pid} & reaper.find_processes(self._shell.roots, self._mark)
        if pids:
            reaper.send_signal(pids, protocol.STACK_SIGNAL)
            time.sleep(POLL_SECONDS)
            reaper.send_signal(pids, signal.SIGSTOP)
        ledger.refresh(watch.number)
        if ledger.bytes_read(process) != bytes_before:
            reaper.send_signal(pids, signal.SIGCONT)
            return
        ledger.note(protocol.TimedOut(process.name, limit, time.time()))
        self._tally.count(self._launch.group, process.busy_with or '', 'timeout')
        watch.last_event_at = time.monotonic()
        reaper.send_signal(reaper.find_processes(pids), signal.SIGKILL)
