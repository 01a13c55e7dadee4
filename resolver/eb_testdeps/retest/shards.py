"""Split a suite over shards without collecting it, and in the same way on every node.

Where durations are known, each file's tests fall into buckets by a hash of their id. The buckets of those files are
laid end to end and cut into stretches of equal weight, so that N shards share at most N - 1 of them. The tests of any
other file are dealt out over all shards, since nothing but a run tells which files are slow.

A suite's files as far as they are known without collecting it, and those whose tests depend on one another.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from eb_testdeps.check.needs.discovery import all_arguments
from eb_testdeps.check.needs.gather import gather_needs
from eb_testdeps.inside.choice import is_step, shard_of
from eb_testdeps.inside.protocol import Choice, Hand, Share, bucket_of
from eb_testdeps.record.model import TestResult
from eb_testdeps.run.job import Job

BUCKETS = 1024
#: What pytest itself spends on a test, and the record's durations leave out.
_SECONDS_PER_TEST = 0.001


@dataclass(frozen=True)
class Split:
    """Which shard has which tests."""

    #: For each file that is cut, the shard of each bucket, counted from 1.
    owners: Mapping[str, list[int]]
    #: The tests of all other files are dealt out over this many shards.
    dealt_over: int = 1

    @property
    def digest(self) -> str:
        """The same for shards that divide a suite in the same way."""
        what = self.owners if self.dealt_over == 1 else [self.owners, self.dealt_over]
        return hashlib.sha256(json.dumps(what).encode()).hexdigest()[:12]

    def shards_of(self, test: TestResult) -> set[int]:
        """The shards that report a test. A file that gives no tests is reported by all that collect it."""
        owners = self.owners.get(test.file)
        if owners:
            return set(owners) if test.uncollected else {owners[bucket_of(test.id, BUCKETS)]}
        return set(range(1, self.dealt_over + 1)) if test.uncollected else {shard_of(test.id, self.dealt_over)}

    def choice(self, shard: int) -> Choice:
        """What one shard is to run."""
        shares = {
            file: Share(owners.index(shard), owners.index(shard) + owners.count(shard), BUCKETS)
            for file, owners in self.owners.items()
            if shard in owners
        }
        if shard > self.dealt_over:
            return Choice(only_files=list(shares), shares=shares)
        others = [file for file in self.owners if file not in shares]
        return Choice(skip_files=others, shares=shares, hand=Hand(shard, self.dealt_over))


def even_split(
    sizes: Mapping[str, int], shards: int, earlier: Sequence[TestResult] = (), whole: Collection[str] = ()
) -> Split:
    """Cut the files that `earlier` has run to their end, and deal out the rest.

    Each of the files in `whole` goes to one shard. `sizes` has their bytes, which stand in for unknown durations.
    """
    unfinished = {test.file for test in earlier if test.outcome == 'not-run' or test.uncollected}
    timed = [test for test in earlier if test.file not in unfinished]
    whole = {*whole, *(test.file for test in timed if is_step(test.id))}
    cut = {*whole, *(test.file for test in timed)}
    weights = _weights({file: size for file, size in sizes.items() if file in cut}, timed)
    for file in whole:
        weights[file] = [sum(weights[file]), *[0.0] * (BUCKETS - 1)]
    return Split(_owners(weights, shards), dealt_over=shards)


def split_suite(sizes: Mapping[str, int], shards: int, earlier: Iterable[TestResult] = ()) -> Split:
    """The split of earlier releases, for going on with their shards. It cuts all files, by their sizes if need be."""
    return Split(_owners(_weights(sizes, earlier), shards))


def _owners(weights: Mapping[str, list[float]], shards: int) -> dict[str, list[int]]:
    left = sum(sum(weights[file]) for file in sorted(weights))
    shard, load = 1, 0.0
    owners: dict[str, list[int]] = {}
    for file in sorted(weights):
        owners[file] = own = []
        for weight in weights[file]:
            # Each shard aims at an equal share of what is left, so that one slow test does not starve the next.
            if shard < shards and load and weight and load + weight / 2 > left / (shards - shard + 1):
                shard, left, load = shard + 1, left - load, 0.0
            load += weight
            own.append(shard)
    return owners


def _weights(sizes: Mapping[str, int], earlier: Iterable[TestResult]) -> dict[str, list[float]]:
    """The seconds of each bucket of each file, as measured or as guessed."""
    measured: dict[str, list[float]] = defaultdict(lambda: [0.0] * BUCKETS)
    for test in earlier:
        if test.outcome != 'not-run':
            measured[test.file][bucket_of(test.id, BUCKETS)] += test.seconds + _SECONDS_PER_TEST
    seconds = sum(sum(buckets) for file, buckets in sorted(measured.items()) if file in sizes)
    per_byte = seconds / (sum(size for file, size in sizes.items() if file in measured) or 1) or 1.0
    guessed = {file: [max(size, 1) * per_byte / BUCKETS] * BUCKETS for file, size in sizes.items()}
    return {**guessed, **measured}


#: The marks of pytest-dependency, pytest-depends, pytest-order, pytest-ordering, xdist, and pytest's own recipe.
_TIES_TESTS = re.compile(rb'\bmark\.(dependency|depends|order|run|xdist_group|incremental)\b')


class SuiteFiles:
    """They are named as in the ids of tests."""

    def __init__(self, job: Job) -> None:
        self._job = replace(job, settings=replace(job.settings, deselected=()))
        self._root = job.site_packages or job.root

    @cached_property
    def _paths(self) -> dict[str, Path]:
        files = (file for file in gather_needs(self._job.suite).test_files if not os.path.isabs(file))
        return {file: path for file in files if (path := Path(self._root, file)).is_file()}

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The bytes of each."""
        return {file: path.stat().st_size for file, path in self._paths.items()}

    @cached_property
    def tied(self) -> list[str]:
        """Those with a mark that ties a test to others."""
        return [file for file, path in self._paths.items() if _TIES_TESTS.search(path.read_bytes())]

    @property
    def for_one_process(self) -> list[str]:
        """Those that are tied; or all, if the suite tells xdist to keep a file's or a class's tests together."""
        suite = self._job.suite
        modes = {all_arguments(call, suite.env).last('--dist') for call in suite.command.calls}
        return list(self._paths) if modes & {'loadfile', 'loadscope'} else self.tied
