"""Run one test again, in a way that differs from its run in a known respect.

The tries of one failure so far, so that none is made twice by accident.
"""

from __future__ import annotations

import math
import os
import shutil
import tempfile
import time
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

from eb_testdeps.check.checks import Checked
from eb_testdeps.check.supply.modules import LoadedModules
from eb_testdeps.check.supply.recipe import Recipe
from eb_testdeps.inside.protocol import Choice
from eb_testdeps.model.findings import Code, errors
from eb_testdeps.record.model import FAILURES, Record, TestResult
from eb_testdeps.retest.narrowing import requested_job
from eb_testdeps.retest.request import Retest
from eb_testdeps.retest.triage import variables
from eb_testdeps.retest.triage.alternatives import Alternative, alternatives
from eb_testdeps.run.job import Console, Job, RunOptions
from eb_testdeps.run.progress import Progress
from eb_testdeps.run.step import check_job, run_job


@dataclass(frozen=True)
class Setup:
    """How a try differs from running the test alone, in a process without workers."""

    #: The tests to run before it, and the files to import besides theirs.
    others: tuple[str, ...] = ()
    #: The run's workers share all these, in their own order.
    is_parallel: bool = False
    without_variables: tuple[str, ...] = ()
    #: To add, or to swap in.
    module: str | None = None


class OutOfTime(Exception):
    """The lab's deadline has passed."""


class Lab:
    """Makes the tries for the failures of one `run`. Each leaves its ledger and pytest's output in a folder `try-*`."""

    def __init__(self, retest: Retest, run: Record, scratch: str, progress: Progress) -> None:
        #: By `time.monotonic`.
        self.deadline = math.inf
        self._retest, self._run, self._progress = retest, run, progress
        self._source = os.path.join(scratch, 'source')
        self._count = 0
        self._checked: dict[str | None, Checked] = {}
        job = self._latest = self._unpacked(None)
        #: What the tries get that our own environment lacks; None for what they lack.
        self.replayed = variables.as_in_run(job, run)
        self._job = job.with_variables(self.replayed)
        #: The record of the latest try.
        self.latest_record = job.record

    def variable_suspects(self, test: TestResult) -> list[tuple[str, ...]]:
        """The sets of variables that are worth going without."""
        return variables.suspects(self._job, test.group)

    def alternatives(self, test: TestResult) -> list[Alternative]:
        """The installed modules that are worth a try."""
        return alternatives(test, self._checked[None], self._usable_modules, LoadedModules(self._job.runtime.env).names)

    @cached_property
    def _usable_modules(self) -> list[tuple[str, Recipe]]:
        installed = self._retest.subject.other_modules()
        return [(module, recipe) for module, recipe in installed if self._job.runtime.catalogue.is_usable(recipe)]

    def parameter_for(self, alternative: Alternative) -> str:
        """The list of dependencies in which it would win. EasyBuild loads the build dependencies first."""
        owners = {change.old.owner for change in alternative.changes if change.old}
        return 'builddependencies' if owners.isdisjoint(self._retest.subject.runtime_modules()) else 'dependencies'

    def outcome(self, test: TestResult, setup: Setup, is_retry: bool = False) -> TestResult:
        """The test's result in a fresh source; or, for a retry, in the source as the latest try has left it.

        Raises OutOfTime, KeyboardInterrupt for any signal that ends us, and InputError if a module cannot be loaded.
        """
        self._refuse_if_late()
        if not is_retry:
            self._latest = self._unpacked(setup.module)
        console = Console(lambda text: None, self._progress, lambda record: None)
        choice = _choice(test, setup)
        checked = self._checked[self._latest_module]
        options = RunOptions(choice, rerun={test.group: choice}, checked=checked, deadline=self.deadline)
        self.latest_record, signal = run_job(self._job_for(setup), console, options)
        if signal:
            raise KeyboardInterrupt
        result = _result_of(test, self.latest_record)
        if result.outcome == 'not-run':
            self._refuse_if_late()
        return result

    def _refuse_if_late(self) -> None:
        if time.monotonic() > self.deadline:
            raise OutOfTime

    def _unpacked(self, module: str | None) -> Job:
        """A job on a fresh source, which is always in the same place. Each set of modules is checked once."""
        retest = self._retest
        shutil.rmtree(self._source, ignore_errors=True)
        os.makedirs(self._source, exist_ok=True)
        subject = retest.subject.with_module(module) if module else retest.subject
        job = requested_job(subject.job(retest.first, self._source), retest.request)
        if module not in self._checked:
            self._checked[module] = _without_stops(check_job(job), job)
        self._latest_module = module
        return job

    def _job_for(self, setup: Setup) -> Job:
        job = self._latest.with_variables(self.replayed)
        workers = self._run.worker_count or job.settings.workers
        self._count += 1
        ledger = tempfile.mkdtemp(prefix=f'try-{self._count:03}-', dir=self._retest.output)
        job = replace(
            job,
            record=replace(job.record, ledger=ledger),
            settings=replace(job.settings, deselected=(), isolated=(), retries=0, workers=workers),
        )
        return variables.without(job, setup.without_variables)


def _without_stops(checked: Checked, job: Job) -> Checked:
    """What stops the whole suite need not stop one test. A job that runs what it can must still know what it lacks."""
    kept = [Code.MISSING_REQUIRED] if job.runs_what_it_can else []
    stops = [each for each in errors(checked.findings) if each.code not in kept]
    return replace(checked, findings=tuple(each for each in checked.findings if each not in stops))


def _choice(test: TestResult, setup: Setup) -> Choice:
    tests = [other for other in setup.others if '::' in other and other != test.id]
    if not test.uncollected:
        tests.append(test.id)
    files = sorted({test.file, *(other.partition('::')[0] for other in setup.others)})
    return Choice(select=tests, only_files=files, in_order=not setup.is_parallel, unset=setup.without_variables)


def _result_of(test: TestResult, record: Record) -> TestResult:
    """A file that is collected without an error has passed."""
    for result in record.tests:
        if result.id == test.id and result.outcome != 'not-run':
            return result
    if test.uncollected and record.runs and not any(run.get('status') != 0 for run in record.runs):
        return TestResult(test.id, 'passed')
    return TestResult(test.id, 'not-run', message=record.main_error.message if record.main_error else '')


class Result(Enum):
    """What a try says about the failure."""

    PASSES = auto()
    #: With the same type of error as in the run.
    FAILS = auto()
    SKIPS = auto()
    #: It has failed in another way, or has not run.
    OTHER = auto()


class Tries:
    """Asks the lab, and keeps the answers."""

    def __init__(self, test: TestResult, lab: Lab) -> None:
        #: The test as the latest try has left it.
        self.latest = test
        self._test, self._lab = test, lab
        self._results: dict[Setup, list[Result]] = {}

    @property
    def made(self) -> int:
        """How many have come to an end."""
        return sum(map(len, self._results.values()))

    @property
    def failures(self) -> int:
        """How many of those have shown the failure."""
        return sum(results.count(Result.FAILS) for results in self._results.values())

    @property
    def has_gone_both_ways(self) -> bool:
        """Whether it has both passed and failed in tries that were alike, each in a fresh source."""
        return any({Result.PASSES, Result.FAILS} <= set(results) for results in self._results.values())

    def first(self, setup: Setup) -> Result:
        """How the first try with that setup goes."""
        return self.repeat(setup, 1)[0]

    def always(self, result: Result, setup: Setup, times: int) -> bool:
        """Whether that many tries all go one way. It stops at the first that does not."""
        return all(set(self.repeat(setup, number)) == {result} for number in range(1, times + 1))

    def repeat(self, setup: Setup, times: int) -> list[Result]:
        """The results of at least that many tries."""
        results = self._results.setdefault(setup, [])
        while len(results) < times:
            self.latest = self._lab.outcome(self._test, setup)
            results.append(_judged(self.latest, self._test))
        return results

    def in_used_source(self) -> Result:
        """How it goes alone, in a new process, but in the source as the latest try has left it."""
        return _judged(self._lab.outcome(self._test, Setup(), is_retry=True), self._test)


def _judged(now: TestResult, then: TestResult) -> Result:
    """A test that a plugin or the command has retried keeps its first failure, and that is what counts."""
    if now.outcome in (*FAILURES, 'flaky'):
        return Result.FAILS if _error_type(now) == _error_type(then) else Result.OTHER
    if now.outcome in ('passed', 'xpassed'):
        return Result.PASSES
    return Result.SKIPS if now.outcome in ('skipped', 'xfailed') else Result.OTHER


def _error_type(test: TestResult) -> str:
    """The exception's name; nothing for a crash or a hang. The rest of a message may hold paths or random values."""
    if test.message.startswith('assert '):
        return 'AssertionError'
    name = test.message.partition(':')[0]
    return name if name.replace('.', '_').isidentifier() else ''
