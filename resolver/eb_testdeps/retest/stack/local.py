"""Test a stack's packages on this machine, several at a time, each in a process of its own under a time limit.

The processes are forked, so they share EasyBuild's set-up and what is known of the site. The tests themselves start
from a freshly loaded environment.

Test one package of a stack. Whatever goes wrong, that ends up in its record.
"""

from __future__ import annotations

import contextlib
import functools
import multiprocessing
import multiprocessing.connection
import os
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from eb_testdeps.ledger.verdict import with_verdict
from eb_testdeps.model.findings import ERROR, Code, Finding, Trait, with_trait
from eb_testdeps.record.model import FILE_NAME, Record
from eb_testdeps.report.summary import verdict_line
from eb_testdeps.retest.local import run_here
from eb_testdeps.retest.request import Request, Subject, prepare
from eb_testdeps.retest.runs import open_record
from eb_testdeps.retest.stack.plan import PlannedPackage, earlier_result, forget_earlier, has_ended
from eb_testdeps.run import reaper
from eb_testdeps.run.machine.gpus import driver_version
from eb_testdeps.run.machine.limits import Machine
from eb_testdeps.support.errors import InputError, LoadError, as_own_fault
from eb_testdeps.support.processes import describe_status
from eb_testdeps.support.text import duration, one_line

#: The exit status of a package's process if nothing had changed, so that its earlier result stands.
UNCHANGED = 3


@dataclass(frozen=True)
class Tester:
    """How each package is tested."""

    output: Path
    find: Callable[[Request, Record | None], Subject]
    workers: int | None = None

    def test(self, entry: PlannedPackage, scratch: str) -> int:
        """Leave its record, and return the exit status for its process."""
        place = entry.place_in(self.output)
        earlier = earlier_result(place)
        request = Request(entry.module, entry.selection, place, self.workers, iteration=entry.iteration)
        try:
            retest = replace(prepare(request, self.find), unless_same=earlier, tmpdir=scratch)
            if earlier and earlier.noted(Code.GAVE_UP):
                retest = replace(retest, unless_same=None, runs_all=True)
            record = run_here(retest, functools.partial(print, flush=True))
        except Exception as error:
            traceback.print_exc()
            entry.record_with(_finding_for(error, entry)).save(place / FILE_NAME)
            return 1
        if has_ended(record):
            _tidy(place, record)
        return UNCHANGED if record is earlier else 0

    def record_of(self, entry: PlannedPackage, stop: Finding | None) -> Record:
        """The record that its process has left. `stop` says why that may have ended early, and is noted if it has."""
        file = entry.place_in(self.output) / FILE_NAME
        record = open_record(file)
        cut_short = with_trait(record.findings, Trait.CUT_SHORT)
        if stop and cut_short:
            others = (finding for finding in record.findings if finding not in cut_short)
            stop = replace(stop, evidence=cut_short[0].evidence)  # which names the running tests
            record = with_verdict(replace(record, finished=True, stamp='', findings=(stop, *others)))
            record.save(file)
        return record


def _finding_for(error: Exception, entry: PlannedPackage) -> Finding:
    if not isinstance(error, (InputError, OSError)):
        return Finding(Code.NOT_TESTED, ERROR, as_own_fault(error))
    message = str(error).removeprefix(f'{entry.module}: ')
    if isinstance(error, LoadError):
        fix = 'try another module with --with' if entry.swaps else 'repair or remove the module'
        return Finding(Code.LOAD_FAILED, ERROR, message, fix=fix)
    return Finding(Code.NOT_TESTED, ERROR, message)


def _tidy(place: Path, record: Record) -> None:
    """A folder that is used night after night must not grow."""
    forget_earlier(place)
    for ledger in place.glob('ledger-*'):
        if ledger.name != Path(record.ledger).name:
            shutil.rmtree(ledger, ignore_errors=True)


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


def run_pool(
    entries: Sequence[PlannedPackage], tester: Tester, jobs: int, seconds: float, say: Callable[[str], None]
) -> None:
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

    def __init__(self, entry: PlannedPackage, tester: Tester, cores: set[int], seconds: float) -> None:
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
