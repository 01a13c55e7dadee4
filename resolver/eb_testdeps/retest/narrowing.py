"""What a request asks of a job: other paths or options, a shard, a sample, or named tests."""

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
from eb_testdeps.retest.shards import Split, SuiteFiles, even_split, split_suite
from eb_testdeps.run.job import Job
from eb_testdeps.shell.syntax import UNKNOWN
from eb_testdeps.shell.translate import translate
from eb_testdeps.support.errors import InputError, about


@dataclass(frozen=True)
class RequestedPart:
    """The part of a job's tests that a request asks for."""

    choice: Choice
    #: Empty unless it is a shard.
    scope: Scope
    #: The run to resume, with only the tests of this shard.
    earlier: Record | None


def requested_job(job: Job, request: Request) -> Job:
    """The job with the paths, options and workers that a request names."""
    with about(job.record.easyconfig):
        return replace(job, settings=_requested(job, request))


def requested_part(job: Job, request: Request, earlier: Record | None) -> RequestedPart:
    """`job` is the requested job, and `earlier` the run to resume."""
    suite_files = SuiteFiles(job)
    shard = request.shard
    if shard is None:
        _refuse_other_split(earlier, Scope())
        return RequestedPart(_selected(Choice(), job, request, suite_files), Scope(), earlier)

    split = _split(suite_files, request, shard.total)
    scope = Scope(shard=shard.number, of=shard.total, split=split.digest)
    _refuse_other_split(earlier, scope)
    if earlier:
        in_shard = [test for test in earlier.tests if shard.number in split.shards_of(test)]
        earlier = replace(earlier, tests=tuple(in_shard))
    return RequestedPart(_selected(split.choice(shard.number), job, request, suite_files), scope, earlier)


def _refuse_other_split(earlier: Record | None, scope: Scope) -> None:
    if earlier and earlier.tests and earlier.scope not in ({}, scope):
        raise InputError(f'that run was split in another way ({earlier.part}); pass the same --durations')


def _selected(choice: Choice, job: Job, request: Request, suite_files: SuiteFiles) -> Choice:
    """A choice, narrowed by --only-deselected, --sample and --only."""
    choice = replace(choice, select_ruled=job.record.only_deselected)
    if fraction := request.selection.get('sample'):
        choice = replace(choice, sample=fraction, whole_files=suite_files.tied)
    if tests := request.selection.get('only'):
        choice = replace(choice, named=tests)
        if request.shard is None:
            choice = replace(choice, only_files=_files_of(tests))
    return choice


def _files_of(rules: Sequence[str]) -> list[str] | None:
    """The files and folders that hold the tests of these rules; None if any may."""
    if any(rule.startswith('glob:') for rule in rules):
        return None
    return sorted({os.path.normpath(rule.partition('::')[0]) for rule in rules})


def _requested(job: Job, request: Request) -> Settings:
    settings = job.settings
    paths, only_deselected = request.selection.get('paths'), request.selection.get('only_deselected')
    if settings.shell_string and (paths or request.workers or only_deselected):
        with about('those options need test_paths, and runtest cannot be converted'):
            settings = _composed(settings)
    if paths:  # the easyconfig's minimum was for its own tests
        settings = replace(settings, paths=tuple(paths), groups=(), min_passed=min(1, settings.min_passed))
    if 'sample' in request.selection:
        settings = replace(settings, min_passed=min(1, settings.min_passed))
    if 'only' in request.selection:  # and so was the number that may fail
        settings = replace(settings, min_passed=1, max_failed=0)
    testopts = request.selection.get('testopts', settings.testopts)
    if job.site_packages and 'testopts' in request.selection:
        testopts = f'--pyargs {testopts}'
    settings = replace(settings, testopts=testopts).with_workers(request.workers, 'as --workers says')
    if UNKNOWN in f'{settings.shell_string}{settings.pretestopts}{settings.testopts}':
        raise InputError('its test command has a template that only a build can fill in')
    if only_deselected and not settings.deselected:
        raise InputError('it has no deselected_tests')
    return settings


def _composed(settings: Settings) -> Settings:
    """The same tests as a shell string runs, as `convert` would write them."""
    runtest = (settings.runtest or '').replace('%', '%%')
    translated = read_settings(translate(runtest, settings.pretestopts, settings.testopts))
    return replace(
        settings,
        runtest=None,
        runtest_was_tuple=False,
        paths=translated.paths,
        pretestopts=translated.pretestopts,
        testopts=translated.testopts,
        workers=translated.workers,
        deselected=translated.deselected,
        isolated=translated.isolated,
        retries=translated.retries,
        env={**settings.env, **translated.env},
        groups=(*translated.groups, *settings.groups),
    )


def _split(files: SuiteFiles, request: Request, shards: int) -> Split:
    """A run that an earlier release has begun keeps that release's split."""
    durations = _durations(request)
    if request.resume and (begun := _digest_of_split(request.resume)):
        by_size = split_suite(files.sizes, shards, durations)
        if by_size.digest == begun:
            return by_size
    return even_split(files.sizes, shards, durations, whole=files.for_one_process)


def _durations(request: Request) -> Sequence[TestResult]:
    """Those of a sample do not speak for the whole suite, or the other way round."""
    if request.durations is None:
        return ()
    run = open_run([request.durations])
    return run.tests if run.selection.get('sample') == request.selection.get('sample') else ()


def _digest_of_split(run: Path) -> str | None:
    """A shard that never started does not know it, so any other is asked."""
    return next(filter(None, (read_record(file).scope.get('split') for file in records_in(run))), None)
