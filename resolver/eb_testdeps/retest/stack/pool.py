"""Test a stack's packages on this machine, several at a time, each in a process of its own under a time limit.

The processes are forked, so they share EasyBuild's set-up and what is known of the site. The tests themselves start
from a freshly loaded environment.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence

from eb_testdeps.model.findings import ERROR, Code, Finding
from eb_testdeps.report.summary import verdict_line
from eb_testdeps.retest.stack.one import UNCHANGED, Tester
from eb_testdeps.retest.stack.plan import Entry
from eb_testdeps.run import reaper
from eb_testdeps.run.machine.gpus import driver_version
from eb_testdeps.run.machine.limits import Machine
from eb_testdeps.support.processes import describe_status
from eb_testdeps.support.text import duration, one_line

#: What a process has printed, beside its record.
LOG_NAME = 'test.log'
#: For a process to write its record once it is told to end.
_GRACE_SECONDS = 10
_BYTES_PER_JOB = 4 << 30
_POLL_SECONDS = 1


def default_jobs(cores: int, env: Mapping[str, str]) -> int:
    """One for each core, as far as the memory goes. Tests that share a GPU would fail for want of its memory."""
    if driver_version():
        return 1
    memory, _ = Machine().memory(env)
    return max(1, min(cores, memory // _BYTES_PER_JOB))


def run_pool(entries: Sequence[Entry], tester: Tester, jobs: int, seconds: float, say: Callable[[str], None]) -> None:
    """Returns when each has its record. A signal ends them all, and then raises KeyboardInterrupt."""
    waiting, free = deque(entries), _shares_of_cores(min(jobs, len(entries)))
    running: list[_Task] = []
    with _ending_on_signals(running):
        while waiting or running:
            while waiting and free:
                running.append(_Task(waiting.popleft(), tester, free.pop(), seconds))
            multiprocessing.connection.wait([task.sentinel for task in running], _POLL_SECONDS)
            for task in [task for task in running if task.has_ended()]:
                running.remove(task)
                free.append(task.cores)
                say(f'[{len(entries) - len(waiting) - len(running):,}/{len(entries):,}] {task.finish()}')


def _shares_of_cores(jobs: int) -> list[set[int]]:
    """Each job's tests size their workers and threads by the cores that they may use."""
    cores = sorted(os.sched_getaffinity(0))
    bounds = [len(cores) * number // jobs for number in range(jobs + 1)] if jobs else []
    return [set(cores[start : max(stop, start + 1)]) for start, stop in zip(bounds, bounds[1:])]


@contextlib.contextmanager
def _ending_on_signals(running: Sequence[_Task]) -> Iterator[None]:
    handled = [number for number in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, signal.default_int_handler) for number in handled}
    try:
        yield
    finally:
        for task in running:
            task.ask_to_end()
        for task in running:
            task.clean_up()
        for number, handler in previous.items():
            signal.signal(number, handler)


class _Task:
    """The process of one package."""

    def __init__(self, entry: Entry, tester: Tester, cores: set[int], seconds: float) -> None:
        self._entry, self._tester, self._seconds, self.cores = entry, tester, seconds, cores
        self._deadline = time.monotonic() + seconds
        self._is_late = False
        #: What descended from it when it was asked to end.
        self._members: set[int] = set()
        self._resources = contextlib.ExitStack()
        self._scratch = self._resources.enter_context(tempfile.TemporaryDirectory())
        self._process = multiprocessing.get_context('fork').Process(target=self._run)
        self._process.start()
        self._pid, self.sentinel = self._process.pid or 0, self._process.sentinel
        self._resources.enter_context(reaper.watchdog(self._pid, None))

    def _run(self) -> None:
        os.sched_setaffinity(0, self.cores)
        tempfile.tempdir = self._scratch
        with open(self._entry.place_in(self._tester.output) / LOG_NAME, 'w') as log:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(log.fileno(), stream.fileno())
        sys.exit(self._tester.test(self._entry, self._scratch))

    def has_ended(self) -> bool:
        """Or has had its chance to. One that is past its limit is asked to end."""
        if not self._is_late and time.monotonic() > self._deadline:
            self._is_late = True
            self.ask_to_end()
        return not self._process.is_alive() or self._is_late and time.monotonic() > self._deadline

    def ask_to_end(self) -> None:
        """It then finishes its record, with the rest of its tests as not run."""
        if self._process.is_alive():
            self._members = reaper.members({self._pid})
            self._process.terminate()
        self._deadline = time.monotonic() + _GRACE_SECONDS

    def clean_up(self) -> None:
        """Leave no process and no scratch space behind."""
        self._process.join(max(0, self._deadline - time.monotonic()))
        if self._members:
            reaper.end_all(self._members, None)
        with contextlib.suppress(OSError):
            self._resources.close()

    def finish(self) -> str:
        """Clean up, and return a line on its result."""
        self.clean_up()
        line = f'{self._entry.module}: {verdict_line(self._tester.record_of(self._entry, self._stop()))}'
        return one_line(line) + (' (unchanged)' if self._process.exitcode == UNCHANGED else '')

    def _stop(self) -> Finding | None:
        if self._is_late:
            message = f'they did not end within the time limit of {duration(self._seconds)}'
            return Finding(Code.TIME_LIMIT, ERROR, message, fix='see in its record what has run, or raise --time-limit')
        if status := self._process.exitcode:
            return Finding(Code.NOT_TESTED, ERROR, f'its process has ended early ({describe_status(status)})')
        return None
