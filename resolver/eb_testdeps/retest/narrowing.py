"""Choose what `eb-testdeps test` runs: a shard, what an earlier run has left, or the deselected tests."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from eb_testdeps.errors import InputError
from eb_testdeps.inside.protocol import Choice
from eb_testdeps.needs.gather import Suite, gather_needs
from eb_testdeps.record.model import Record, TestResult
from eb_testdeps.record.parts import Scope
from eb_testdeps.retest.shards import split_suite
from eb_testdeps.run.as_command import command_of
from eb_testdeps.run.job import Job


def narrowed(
    job: Job,
    shard: tuple[int, int] | None,
    durations: Sequence[TestResult],
    earlier: Record | None,
) -> Job:
    """The job for one shard, for what an `earlier` run has left, or for the deselected tests."""
    choice = Choice()
    scope = Scope()
    tests = earlier.tests if earlier else ()
    if shard:
        suite = Suite(job.record.name, job.root, command_of(job.settings, job.root, job.env), job.env)
        paths = {file: Path(job.root, file) for file in gather_needs(suite).test_files if not os.path.isabs(file)}
        sizes = {file: path.stat().st_size for file, path in paths.items() if path.is_file()}
        split = split_suite(sizes, shard[1], durations)
        choice, scope = split.choice(shard[0]), Scope(shard=shard[0], of=shard[1], split=split.digest)
        tests = tuple(test for test in tests if shard[0] in split.shards_of(test))
    if earlier and earlier.tests and earlier.scope not in ({}, scope):
        raise InputError(f'that run was split in another way ({earlier.part}); pass the same --durations')
    return replace(
        job,
        record=replace(job.record, scope=scope),
        choice=replace(choice, select_ruled=bool(job.record.only_deselected)),
        earlier=earlier and replace(earlier, tests=tests),
    )
