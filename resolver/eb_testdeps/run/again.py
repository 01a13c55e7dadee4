"""Choose what `eb-testdeps test` runs: a shard, what an earlier run has left, or the deselected tests."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from eb_testdeps.errors import InputError
from eb_testdeps.needs.gather import Suite, gather_needs
from eb_testdeps.record.model import Record, TestResult
from eb_testdeps.run.job import Job
from eb_testdeps.run.ledger import FAILURES
from eb_testdeps.run.plan import Choice
from eb_testdeps.run.shards import split_suite
from eb_testdeps.run.whole_command import command_of

UNSETTLED = (*FAILURES, 'not-run')


def narrowed(
    job: Job,
    shard: tuple[int, int] | None,
    durations: Sequence[TestResult],
    earlier: Record | None,
) -> Job:
    """The job for one shard, for what an `earlier` run has left, or for the deselected tests."""
    choice, scope, tests = Choice(), {}, earlier.tests if earlier else ()
    if shard:
        suite = Suite(job.record.name, job.root, command_of(job.settings, job.root, job.env), job.env)
        paths = {file: Path(job.root, file) for file in gather_needs(suite).test_files if not os.path.isabs(file)}
        split = split_suite(
            {file: path.stat().st_size for file, path in paths.items() if path.is_file()}, shard[1], durations
        )
        choice, scope = split.choice(shard[0]), {'shard': shard[0], 'of': shard[1], 'split': split.digest}
        tests = tuple(test for test in tests if shard[0] in split.shards_of(test))
    choice = replace(choice, select_ruled=bool(job.record.selection.get('only_deselected')))
    groups = [*([''] if job.settings.shell_string else []), *(group.name for group in job.settings.composed)]
    record = replace(job.record, scope=scope)
    if earlier is None:
        return replace(job, record=record, choices=dict.fromkeys(groups, choice) if choice != Choice() or shard else {})
    if earlier.tests and earlier.scope not in ({}, scope):
        raise InputError(f'that run was split in another way ({earlier.part}); pass the same --durations')
    rules = earlier.rules if earlier.scope == scope else ()
    record = replace(
        record, tests=tests, rules=rules, counted=bool(tests) or earlier.collected, collected=earlier.collected
    )
    return replace(job, record=record, choices=_remaining(tests, groups, earlier.collected, choice))


def _remaining(
    tests: Sequence[TestResult], groups: Iterable[str], collected: bool, within: Choice
) -> dict[str, Choice | None]:
    """For each group, what failed or never ran. Unless all was `collected`, that includes unknown tests."""
    choices: dict[str, Choice | None] = {}
    for group in groups:
        own = [test for test in tests if test.group == group]
        files = {test.file for test in own if test.outcome in UNSETTLED}
        done = [test.id for test in own if test.outcome not in UNSETTLED and (test.file in files or not collected)]
        choice = replace(within, exclude=done)
        choices[group] = choice if not collected else replace(choice, only_files=sorted(files)) if files else None
    return choices
