"""Run one try: a failed test again, under conditions that differ from its run in a known way."""

from __future__ import annotations

import math
import os
import re
import shutil
import tempfile
import time
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from eb_testdeps.check.checks import CheckResult
from eb_testdeps.check.supply.modules import LoadedModules
from eb_testdeps.check.supply.recipe import Recipe
from eb_testdeps.inside.protocol import Choice
from eb_testdeps.model.findings import ERROR, Code
from eb_testdeps.record.model import Record, TestResult
from eb_testdeps.retest.local import silent_console
from eb_testdeps.retest.narrowing import requested_job
from eb_testdeps.retest.request import Retest
from eb_testdeps.retest.triage import variables
from eb_testdeps.retest.triage.alternatives import Alternative, find_alternatives
from eb_testdeps.run.job import Job, RunOptions
from eb_testdeps.run.progress import Progress
from eb_testdeps.run.step import check_job, run_job

#: Bytecode, and pytest's cache apart from what a test stores there.
_LEFT_BY_ANY_RUN = re.compile(r'/__pycache__|/\.pytest_cache(/[^/]+|/v/cache(/.*)?)?$')


@dataclass(frozen=True)
class Conditions:
    """How a try differs from running the test alone, in a process without xdist workers."""

    #: The ids of the tests to run first, and the paths of further files to import.
    preceded_by: tuple[str, ...] = ()
    #: Use as many workers as the run had. They share all the tests, in their own order.
    is_parallel: bool = False
    without_variables: tuple[str, ...] = ()
    #: A module to add, or to swap in.
    module: str | None = None


class OutOfTime(Exception):
    """The runner's deadline has passed."""


class TryRunner:
    """Runs the tries for the failures of one run. Each try leaves its ledger and pytest's output in a folder try-*."""

    def __init__(self, retest: Retest, run: Record, scratch: str, progress: Progress) -> None:
        #: When to stop trying, by `time.monotonic`.
        self.deadline = math.inf
        self._retest = retest
        self._run = run
        self._progress = progress
        self._source_folder = os.path.join(scratch, 'source')
        self._try_count = 0
        #: The result of the requirements check, by the module that was added or swapped in.
        self._checks: dict[str | None, CheckResult] = {}

        job = self._unpack_source(module=None)
        #: The job and the module for which the source folder was last unpacked.
        self._current_job = job
        self._current_module: str | None = None
        self._fresh_source: set[tuple[str, int]] = set()
        #: The changes that give the tries the variables of the run. None unsets a variable.
        self.variable_changes = variables.changes_to_match_run(job, run)
        self._base_job = job.with_variables(self.variable_changes)
        #: The record of the latest try.
        self.latest_record = job.record

    def run_test(self, test: TestResult, conditions: Conditions, reuse_source: bool = False) -> TestResult:
        """Run a test in a fresh copy of the source; or, with `reuse_source`, in what the latest try has left.

        Raises OutOfTime, KeyboardInterrupt for any signal that ends us, and InputError if a module cannot be loaded.
        """
        self._check_deadline()
        if not reuse_source:
            self._current_job = self._unpack_source(conditions.module)
            self._current_module = conditions.module
            self._fresh_source = _contents_of(self._source_folder)
        choice = _choice_for(test, conditions)
        options = RunOptions(
            choice=choice,
            rerun={test.group: choice},
            checked=self._checks[self._current_module],
            deadline=self.deadline,
        )
        self.latest_record, signal = run_job(self._next_job(conditions), silent_console(self._progress), options)
        if signal:
            raise KeyboardInterrupt
        result = _result_in(self.latest_record, test)
        if result.outcome == 'not-run':
            self._check_deadline()
        return result

    def has_changed_source(self) -> bool:
        """Whether the latest try has added, changed or removed anything in the source."""
        return _contents_of(self._source_folder) != self._fresh_source

    def suspect_variables(self, test: TestResult) -> list[tuple[str, ...]]:
        """The sets of variables that are worth unsetting for a test."""
        return variables.suspect_sets(self._base_job, test.group)

    def is_set_by_command(self, name: str) -> bool:
        """Whether the easyconfig's test command sets a variable."""
        return name in variables.set_by_command(self._base_job)

    def alternatives(self, test: TestResult) -> list[Alternative]:
        """The installed modules that are worth loading for a test."""
        return find_alternatives(
            test,
            checked=self._checks[None],
            installed=self._usable_modules,
            loaded=LoadedModules(self._base_job.runtime.env).names,
        )

    def parameter_for(self, alternative: Alternative) -> str:
        """The easyconfig parameter in which the module must stand for its packages to win over the present ones."""
        replaced_modules = {change.old.owner for change in alternative.changes if change.old}
        if replaced_modules.isdisjoint(self._retest.subject.runtime_modules()):
            return 'builddependencies'
        return 'dependencies'  # EasyBuild loads these last

    @cached_property
    def _usable_modules(self) -> list[tuple[str, Recipe]]:
        installed = self._retest.subject.other_modules()
        catalogue = self._base_job.runtime.catalogue
        return [(module, recipe) for module, recipe in installed if catalogue.could_load(recipe)]

    def _check_deadline(self) -> None:
        if time.monotonic() > self.deadline:
            raise OutOfTime

    def _unpack_source(self, module: str | None) -> Job:
        """Unpack the source anew, always into the same folder. The requirements are checked once for each module."""
        shutil.rmtree(self._source_folder, ignore_errors=True)
        os.makedirs(self._source_folder, exist_ok=True)
        subject = self._retest.subject
        if module:
            subject = subject.with_module(module)
        job = requested_job(subject.job(self._retest.first_record, self._source_folder), self._retest.request)
        if module not in self._checks:
            self._checks[module] = _check_without_errors(job)
        return job

    def _next_job(self, conditions: Conditions) -> Job:
        """The job for the next try, with a new ledger, and without the easyconfig's rules and retries."""
        job = self._current_job.with_variables(self.variable_changes)
        self._try_count += 1
        ledger = tempfile.mkdtemp(prefix=f'try-{self._try_count:03}-', dir=self._retest.output)
        workers = self._run.worker_count or job.settings.workers
        job = replace(
            job,
            record=replace(job.record, ledger=ledger),
            settings=replace(job.settings, deselected=(), isolated=(), retries=0, workers=workers),
        )
        return variables.without(job, conditions.without_variables)


def _check_without_errors(job: Job) -> CheckResult:
    """Check a job's requirements, and drop the errors: what stops the whole suite need not stop one test."""
    checked = check_job(job)
    findings = []
    for finding in checked.findings:
        # A job that leaves out the tests that lack a package must still know which packages are missing.
        is_needed = job.runs_what_it_can and finding.code == Code.MISSING_REQUIRED
        if finding.severity != ERROR or is_needed:
            findings.append(finding)
    return replace(checked, findings=tuple(findings))


def _contents_of(source: str) -> set[tuple[str, int]]:
    """The paths below a folder, and when each file was last changed."""
    contents = set()
    for path in Path(source).rglob('*'):
        if not _LEFT_BY_ANY_RUN.search(str(path)):
            contents.add((str(path), 0 if path.is_dir() else path.lstat().st_ctime_ns))
    return contents


def _choice_for(test: TestResult, conditions: Conditions) -> Choice:
    test_ids = []
    files = {test.file}
    for node_id in conditions.preceded_by:
        files.add(node_id.partition('::')[0])
        if '::' in node_id and node_id != test.id:
            test_ids.append(node_id)
    if not test.uncollected:
        test_ids.append(test.id)
    return Choice(
        select=test_ids,
        only_files=sorted(files),
        in_order=not conditions.is_parallel,
    )


def _result_in(record: Record, test: TestResult) -> TestResult:
    """The result of a test in the record of a try."""
    for result in record.tests:
        if result.id == test.id and result.outcome != 'not-run':
            return result
    if test.uncollected and record.runs and all(command.get('status') == 0 for command in record.runs):
        return TestResult(test.id, 'passed')  # the failure was a collection error, and now there is none
    error = record.main_error
    return TestResult(test.id, 'not-run', message=error.message if error else '')
