"""Split a suite over shards without collecting it, and in the same way on every node.

Each file's tests fall into buckets by a hash of their id. The buckets of all files are laid end to end and cut into
stretches of equal weight, so that N shards share at most N - 1 files.
"""

from __future__ import annotations

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from eb_testdeps.inside.protocol import Choice, Share, bucket_of
from eb_testdeps.record.model import TestResult

BUCKETS = 1024
#: What pytest itself spends on a test, and the record's durations leave out.
_SECONDS_PER_TEST = 0.001


@dataclass(frozen=True)
class Split:
    """Which shard has which tests."""

    #: For each file, the shard of each bucket, counted from 1.
    owners: Mapping[str, list[int]]

    @property
    def digest(self) -> str:
        """The same for shards that divide a suite in the same way."""
        return hashlib.sha256(json.dumps(self.owners).encode()).hexdigest()[:12]

    def shards_of(self, test: TestResult) -> set[int]:
        """The shards that report a test.

        A file that we did not foresee, such as one that a plugin collects, belongs to the first shard.
        """
        owners = self.owners.get(test.file)
        if not owners:
            return {1}
        return set(owners) if test.uncollected else {owners[bucket_of(test.id, BUCKETS)]}

    def choice(self, shard: int) -> Choice:
        """What one shard is to run."""
        ours = {file: owners for file, owners in self.owners.items() if shard in owners}
        shares = {
            file: Share(owners.index(shard), owners.index(shard) + owners.count(shard), BUCKETS)
            for file, owners in ours.items()
            if owners[0] != owners[-1]
        }
        if shard == 1:
            return Choice(skip_files=[file for file in self.owners if file not in ours], shares=shares)
        return Choice(only_files=list(ours), shares=shares)


def split_suite(sizes: Mapping[str, int], shards: int, earlier: Iterable[TestResult] = ()) -> Split:
    """An even split. `sizes` has the bytes of each test file, which stand in for durations that `earlier` lacks."""
    weights = _weights(sizes, earlier)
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
    return Split(owners)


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
