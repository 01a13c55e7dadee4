"""Apply a request to a job: other paths or options for pytest, and a shard, a sample or named tests."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from eb_testdeps.inside.protocol import Choice
from eb_testdeps.model.parameters import read_settings
from eb_testdeps.model.settings import Settings
from eb_testdeps.record.model import Record, TestResult
from eb_testdeps.record.parts import Scope
from eb_testdeps.record.store import read_record, records_in
from eb_testdeps.retest.request import Request
from eb_testdeps.retest.runs import open_run
from eb_testdeps.retest.shards import Split, even_split, split_by_file_size
from eb_testdeps.retest.suite_files import SuiteFiles
from eb_testdeps.run.job import Job
from eb_testdeps.shell.syntax import UNKNOWN
from eb_testdeps.shell.translate import translate
from eb_testdeps.support.errors import InputError, errors_prefixed_with


@dataclass(frozen=True)
class RequestedPart:
    """The part of a job's tests that a request asks for."""

    choice: Choice
    #: Empty unless the request is for a shard.
    scope: Scope
    #: The run to resume. For a shard, it has only that shard's tests.
    earlier: Record | None


def requested_job(job: Job, request: Request) -> Job:
    """The job with the paths, options and workers that a request names."""
    with errors_prefixed_with(job.record.easyconfig):
        return replace(job, settings=_requested_settings(job, request))


def requested_part(job: Job, request: Request, earlier: Record | None) -> RequestedPart:
    """Work out which tests of a `requested_job` are to run. `earlier` is the run to resume."""
    suite_files = SuiteFiles(job)
    shard = request.shard
    if shard is None:
        scope = Scope()
        _refuse_other_split(earlier, scope)
        choice = Choice()
    else:
        split = _choose_split(suite_files, request, shard.total)
        scope = Scope(shard=shard.number, of=shard.total, split=split.digest)
        _refuse_other_split(earlier, scope)
        choice = split.choice(shard.number)
        if earlier:
            in_shard = [test for test in earlier.tests if shard.number in split.shards_of(test)]
            earlier = replace(earlier, tests=tuple(in_shard))
    return RequestedPart(_narrow_choice(choice, job, request, suite_files), scope, earlier)


def _requested_settings(job: Job, request: Request) -> Settings:
    settings = job.settings
    selection = request.selection
    paths = selection.get('paths')
    only_deselected = selection.get('only_deselected')
    if settings.shell_string and (paths or request.workers or only_deselected):
        with errors_prefixed_with('those options need test_paths, and runtest cannot be converted'):
            settings = _convert_runtest(settings)
    if paths:
        settings = replace(settings, paths=tuple(paths), groups=())

    # The easyconfig's limits on the numbers of passed and failed tests were meant for its whole suite.
    if 'only' in selection:
        settings = replace(settings, min_passed=1, max_failed=0)
    elif paths or 'sample' in selection:
        settings = replace(settings, min_passed=min(1, settings.min_passed))

    if 'testopts' in selection:
        testopts = selection['testopts']
        if job.site_packages:
            testopts = f'--pyargs {testopts}'
        settings = replace(settings, testopts=testopts)
    settings = settings.with_workers(request.workers, 'as --workers says')

    if UNKNOWN in f'{settings.shell_string}{settings.pretestopts}{settings.testopts}':
        raise InputError('its test command has a template that only a build can fill in')
    if only_deselected and not settings.deselected:
        raise InputError('it has no deselected_tests')
    return settings


def _convert_runtest(settings: Settings) -> Settings:
    """Replace a `runtest` string by the parameters that `eb-testdeps convert` would write for it."""
    runtest = (settings.runtest or '').replace('%', '%%')
    converted = read_settings(translate(runtest, settings.pretestopts, settings.testopts))
    return replace(
        settings,
        runtest=None,
        runtest_was_tuple=False,
        paths=converted.paths,
        pretestopts=converted.pretestopts,
        testopts=converted.testopts,
        workers=converted.workers,
        deselected=converted.deselected,
        isolated=converted.isolated,
        retries=converted.retries,
        env={**settings.env, **converted.env},
        groups=(*converted.groups, *settings.groups),
    )


def _narrow_choice(choice: Choice, job: Job, request: Request, suite_files: SuiteFiles) -> Choice:
    """Apply --only-deselected, --sample and --only."""
    choice = replace(choice, select_ruled=job.record.only_deselected)
    fraction = request.selection.get('sample')
    if fraction:
        choice = replace(choice, sample=fraction, whole_files=suite_files.with_dependency_marks)
    named_tests = request.selection.get('only')
    if named_tests:
        choice = replace(choice, named=named_tests)
        if request.shard is None:
            choice = replace(choice, only_files=_paths_to_collect(named_tests))
    return choice


def _paths_to_collect(named_tests: Sequence[str]) -> list[str] | None:
    """The files and folders that hold the tests of --only; None if a pattern may match tests anywhere."""
    if any(name.startswith('glob:') for name in named_tests):
        return None
    return sorted({os.path.normpath(name.partition('::')[0]) for name in named_tests})


def _choose_split(suite_files: SuiteFiles, request: Request, shards: int) -> Split:
    """The split of the suite. A run that an earlier release has begun keeps that release's split."""
    timed_tests = _tests_with_durations(request)
    if request.resume:
        earlier_digest = _split_digest_of(request.resume)
        if earlier_digest:
            old_split = split_by_file_size(suite_files.sizes, shards, timed_tests)
            if old_split.digest == earlier_digest:
                return old_split
    return even_split(suite_files.sizes, shards, timed_tests, unsplittable=suite_files.unsplittable)


def _tests_with_durations(request: Request) -> Sequence[TestResult]:
    """The tests of the run that --durations names."""
    if request.durations is None:
        return ()
    run = open_run([request.durations])
    if run.selection.get('sample') != request.selection.get('sample'):
        return ()  # the durations of a sample do not speak for the whole suite, or the other way round
    return run.tests


def _split_digest_of(run: Path) -> str | None:
    """The digest of a run's split, from the first shard that has one. A shard that never started has none."""
    for file in records_in(run):
        digest = read_record(file).scope.get('split')
        if digest:
            return digest
    return None


def _refuse_other_split(earlier: Record | None, scope: Scope) -> None:
    if earlier and earlier.tests and earlier.scope not in ({}, scope):
        raise InputError(f'that run was split in another way ({earlier.part}); pass the same --durations')
