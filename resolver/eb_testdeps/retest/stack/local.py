"""Test a stack's packages on this machine, several at a time, each in a process of its own under a time limit.

The processes are forked, so they share EasyBuild's set-up and what is known of the site. The tests themselves start
from a freshly loaded environment. Whatever goes wrong with a package ends up in its record.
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
from eb_testdeps.retest.request import Request, SubjectFinder, prepare_retest
from eb_testdeps.retest.runs import open_record
from eb_testdeps.retest.stack.plan import PlannedPackage, is_complete, read_earlier_record, remove_earlier_record
from eb_testdeps.run import reaper
from eb_testdeps.run.machine.gpus import driver_version
from eb_testdeps.run.machine.limits import Machine
from eb_testdeps.support.errors import InputError, LoadError, internal_error_message
from eb_testdeps.support.processes import describe_status
from eb_testdeps.support.text import duration, one_line

#: This file beside a package's record holds what its process has printed.
_LOG_FILE = 'test.log'
#: A package's process exits with this status if nothing had changed, so that the earlier record stands.
_EXIT_UNCHANGED = 3
#: How long a process has to write its record after SIGTERM.
_GRACE_SECONDS = 10
_POLL_SECONDS = 1
_BYTES_PER_JOB = 4 << 30


@dataclass(frozen=True)
class PackageTester:
    """Tests single packages of a stack, with the options that all of them share."""

    #: The stack's output folder.
    output: Path
    find: SubjectFinder
    workers: int | None = None

    def test(self, package: PlannedPackage, scratch: str) -> int:
        """Test a package and store its record. Returns the exit status for the package's process."""
        folder = package.folder_in(self.output)
        earlier = read_earlier_record(folder)
        request = Request(
            package.module, package.selection, output=folder, workers=self.workers, iteration=package.iteration
        )
        try:
            retest = prepare_retest(request, self.find)
            if earlier and earlier.findings_with(Code.GAVE_UP):
                retest = replace(retest, tmpdir=scratch, runs_all=True)
            else:
                retest = replace(retest, tmpdir=scratch, reusable_record=earlier)
            record = run_here(retest, functools.partial(print, flush=True))
        except Exception as error:
            traceback.print_exc()
            package.record_without_tests(_error_finding(error, package)).save(folder / FILE_NAME)
            return 1
        if is_complete(record):
            _remove_earlier_runs(folder, record)
        return _EXIT_UNCHANGED if record is earlier else 0

    def final_record(self, package: PlannedPackage, early_exit: Finding | None) -> Record:
        """The record that a package's process has left.

        `early_exit` says why the process may have ended early. If the tests were indeed cut short, it is stored as the
        cause.
        """
        file = package.folder_in(self.output) / FILE_NAME
        record = open_record(file)
        cut_short = with_trait(record.findings, Trait.CUT_SHORT)
        if early_exit and cut_short:
            cause = replace(early_exit, evidence=cut_short[0].evidence)  # the evidence names the running tests
            remaining = [finding for finding in record.findings if finding not in cut_short]
            record = with_verdict(replace(record, finished=True, stamp='', findings=(cause, *remaining)))
            record.save(file)
        return record


def default_jobs(cores: int, env: Mapping[str, str]) -> int:
    """How many packages to test at a time: one for each core, as far as the memory goes."""
    if driver_version():
        return 1  # suites that share a GPU would run out of its memory
    memory, _ = Machine().memory(env)
    return max(1, min(cores, memory // _BYTES_PER_JOB))


def run_pool(
    entries: Sequence[PlannedPackage], tester: PackageTester, jobs: int, seconds: float, say: Callable[[str], None]
) -> None:
    """Test the packages, `jobs` at a time and each for at most `seconds`, and print a line for each result.

    A signal ends all their processes, and then raises KeyboardInterrupt.
    """
    waiting = deque(entries)
    running: list[_PackageProcess] = []
    free_core_sets = _divide_cores(min(jobs, len(entries)))
    finished = 0
    with _terminating_on_exit(running):
        while waiting or running:
            while waiting and free_core_sets:
                running.append(_PackageProcess(waiting.popleft(), tester, free_core_sets.pop(), seconds))
            multiprocessing.connection.wait([process.sentinel for process in running], _POLL_SECONDS)
            ended = [process for process in running if process.poll()]
            for process in ended:
                running.remove(process)
                free_core_sets.append(process.cores)
                process.clean_up()
                finished += 1
                say(f'[{finished:,}/{len(entries):,}] {process.result_line()}')


class _PackageProcess:
    """The forked process that tests one package. It starts when the object is made."""

    def __init__(self, package: PlannedPackage, tester: PackageTester, cores: set[int], time_limit: float) -> None:
        self.cores = cores
        self._package = package
        self._tester = tester
        self._time_limit = time_limit
        #: The end of the time limit; or, after `terminate`, of the grace period.
        self._deadline = time.monotonic() + time_limit
        self._has_timed_out = False
        #: The ids of the process and its descendants at the time of `terminate`.
        self._process_tree: set[int] = set()
        self._resources = contextlib.ExitStack()
        self._scratch = self._resources.enter_context(tempfile.TemporaryDirectory())
        self._process = multiprocessing.get_context('fork').Process(target=self._run_in_child)
        self._process.start()
        self._pid = self._process.pid or 0
        self.sentinel = self._process.sentinel
        self._resources.enter_context(reaper.watchdog(self._pid, None))

    def _run_in_child(self) -> None:
        os.sched_setaffinity(0, self.cores)
        tempfile.tempdir = self._scratch
        with open(self._package.folder_in(self._tester.output) / _LOG_FILE, 'w') as log:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(log.fileno(), stream.fileno())
        sys.exit(self._tester.test(self._package, self._scratch))

    def poll(self) -> bool:
        """Terminate the process if it is past its limit. Returns whether it has ended, or its grace period has."""
        if not self._has_timed_out and time.monotonic() > self._deadline:
            self._has_timed_out = True
            self.terminate()
        if not self._process.is_alive():
            return True
        return self._has_timed_out and time.monotonic() > self._deadline

    def terminate(self) -> None:
        """Send SIGTERM, on which the process finishes its record, with the rest of its tests as not run."""
        if self._process.is_alive():
            self._process_tree = reaper.find_processes({self._pid})
            self._process.terminate()
        self._deadline = time.monotonic() + _GRACE_SECONDS

    def clean_up(self) -> None:
        """Wait for the process until its deadline, and then leave no process and no scratch folder behind."""
        self._process.join(max(0, self._deadline - time.monotonic()))
        if self._process_tree:
            reaper.end_all(self._process_tree, None)
        with contextlib.suppress(OSError):
            self._resources.close()

    def result_line(self) -> str:
        """Complete the package's record, and return its verdict as one line."""
        record = self._tester.final_record(self._package, self._early_exit_finding())
        line = one_line(f'{self._package.module}: {verdict_line(record)}')
        if self._process.exitcode == _EXIT_UNCHANGED:
            line += ' (unchanged)'
        return line

    def _early_exit_finding(self) -> Finding | None:
        if self._has_timed_out:
            message = f'they did not end within the time limit of {duration(self._time_limit)}'
            return Finding(Code.TIME_LIMIT, ERROR, message, fix='see in its record what has run, or raise --time-limit')
        status = self._process.exitcode
        if status:
            return Finding(Code.NOT_TESTED, ERROR, f'its process has ended early ({describe_status(status)})')
        return None


@contextlib.contextmanager
def _terminating_on_exit(running: Sequence[_PackageProcess]) -> Iterator[None]:
    """Treat SIGTERM and SIGHUP like Ctrl-C, and end the processes that are `running` when the block is left."""
    previous_handlers = {}
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            previous_handlers[number] = signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for process in running:
            process.terminate()
        for process in running:
            process.clean_up()
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def _divide_cores(jobs: int) -> list[set[int]]:
    """Give each job its share of our cores, and at least one. Tests size their workers and threads by that share."""
    cores = sorted(os.sched_getaffinity(0))
    core_sets = []
    for job in range(jobs):
        start = len(cores) * job // jobs
        stop = len(cores) * (job + 1) // jobs
        core_sets.append(set(cores[start : max(stop, start + 1)]))
    return core_sets


def _error_finding(error: Exception, package: PlannedPackage) -> Finding:
    """The finding for an exception that has kept a package from being tested."""
    if not isinstance(error, (InputError, OSError)):
        return Finding(Code.NOT_TESTED, ERROR, internal_error_message(error))
    message = str(error).removeprefix(f'{package.module}: ')
    if isinstance(error, LoadError):
        fix = 'try another module with --with' if package.swaps else None
        return Finding(Code.LOAD_FAILED, ERROR, message, fix=fix)
    return Finding(Code.NOT_TESTED, ERROR, message)


def _remove_earlier_runs(folder: Path, record: Record) -> None:
    """Keep only this record and its ledger, so that a folder that is used night after night does not grow."""
    remove_earlier_record(folder)
    for ledger in folder.glob('ledger-*'):
        if ledger.name != Path(record.ledger).name:
            shutil.rmtree(ledger, ignore_errors=True)
