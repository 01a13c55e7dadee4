"""Split a suite over shards without collecting it, and in the same way on every node.

Where durations are known, each file's tests fall into buckets by a hash of their id. The buckets of those files are
laid end to end and cut into stretches of equal duration, so that N shards share at most N - 1 files. The tests of any
other file are spread over all shards by their hash, since nothing but a run tells which files are slow.

A shard's record holds the digest of its split, and is merged or resumed only with an equal one. So the arithmetic here
must not change, down to the order in which the durations are added.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from eb_testdeps.inside.choice import is_step, shard_of
from eb_testdeps.inside.protocol import Choice, Hand, Share, bucket_of
from eb_testdeps.record.model import TestResult

_BUCKETS_PER_FILE = 1024
#: What pytest itself spends on a test, which the record's durations leave out.
_OVERHEAD_SECONDS = 0.001


@dataclass(frozen=True)
class Split:
    """Which shard runs which tests."""

    #: For each file that is split by its buckets: the shard of each bucket, counted from 1.
    bucket_shards: Mapping[str, list[int]]
    #: The tests of all other files are spread over this many shards.
    spread_over: int = 1

    @property
    def digest(self) -> str:
        """A string that is equal for shards that split a suite in the same way."""
        if self.spread_over == 1:
            text = json.dumps(self.bucket_shards)
        else:
            text = json.dumps([self.bucket_shards, self.spread_over])
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    def shards_of(self, test: TestResult) -> set[int]:
        """The shards that report a test. A file that gives no tests is reported by all shards that collect it."""
        shards = self.bucket_shards.get(test.file)
        if shards:
            if test.uncollected:
                return set(shards)
            return {shards[bucket_of(test.id, _BUCKETS_PER_FILE)]}
        if test.uncollected:
            return set(range(1, self.spread_over + 1))
        return {shard_of(test.id, self.spread_over)}

    def choice(self, shard: int) -> Choice:
        """The tests that one shard is to run."""
        shares = {}
        files_of_other_shards = []
        for file, shards in self.bucket_shards.items():
            if shard in shards:
                start = shards.index(shard)
                shares[file] = Share(start, start + shards.count(shard), _BUCKETS_PER_FILE)
            else:
                files_of_other_shards.append(file)
        if shard > self.spread_over:
            return Choice(only_files=list(shares), shares=shares)
        return Choice(skip_files=files_of_other_shards, shares=shares, hand=Hand(shard, self.spread_over))


def even_split(
    sizes: Mapping[str, int], shards: int, earlier: Sequence[TestResult] = (), unsplittable: Collection[str] = ()
) -> Split:
    """Balance the files that the `earlier` run has finished by their durations, and spread the tests of the rest.

    Each of the `unsplittable` files goes to one shard. Its size in bytes stands in for an unknown duration.
    """
    unfinished_files = {test.file for test in earlier if test.outcome == 'not-run' or test.uncollected}
    timed_tests = [test for test in earlier if test.file not in unfinished_files]
    whole_files = set(unsplittable) | {test.file for test in timed_tests if is_step(test.id)}
    balanced_files = whole_files | {test.file for test in timed_tests}
    balanced_sizes = {file: size for file, size in sizes.items() if file in balanced_files}

    durations = _bucket_durations(balanced_sizes, timed_tests)
    for file in whole_files:
        # A shard never begins at an empty bucket, so all buckets stay with the first.
        durations[file] = [sum(durations[file])] + [0.0] * (_BUCKETS_PER_FILE - 1)
    return Split(_assign_buckets(durations, shards), spread_over=shards)


def split_by_file_size(sizes: Mapping[str, int], shards: int, earlier: Iterable[TestResult] = ()) -> Split:
    """The split of earlier releases, for resuming their shards. It balances all files, by their sizes if need be."""
    return Split(_assign_buckets(_bucket_durations(sizes, earlier), shards))


def _bucket_durations(sizes: Mapping[str, int], earlier: Iterable[TestResult]) -> dict[str, list[float]]:
    """The seconds of each bucket of each file: as measured in the earlier run, or else guessed from the file's size."""
    measured: dict[str, list[float]] = {}
    for test in earlier:
        if test.outcome == 'not-run':
            continue
        if test.file not in measured:
            measured[test.file] = [0.0] * _BUCKETS_PER_FILE
        measured[test.file][bucket_of(test.id, _BUCKETS_PER_FILE)] += test.seconds + _OVERHEAD_SECONDS

    seconds_per_byte = _seconds_per_byte(sizes, measured)
    guessed = {}
    for file, size in sizes.items():
        seconds = max(size, 1) * seconds_per_byte
        guessed[file] = [seconds / _BUCKETS_PER_FILE] * _BUCKETS_PER_FILE
    return {**guessed, **measured}


def _seconds_per_byte(sizes: Mapping[str, int], measured: Mapping[str, list[float]]) -> float:
    """The average over the files of which both the size and the duration are known; 1 if there are none."""
    files = sorted(sizes.keys() & measured.keys())
    total_seconds = sum(sum(measured[file]) for file in files)
    total_bytes = sum(sizes[file] for file in files) or 1
    return (total_seconds / total_bytes) or 1.0


def _assign_buckets(durations: Mapping[str, list[float]], shards: int) -> dict[str, list[int]]:
    """Go through the buckets of all files in order, and move on to the next shard whenever one is full."""
    files = sorted(durations)
    shard = 1
    shard_seconds = 0.0
    remaining_seconds = sum(sum(durations[file]) for file in files)  # for this shard and the later ones
    bucket_shards: dict[str, list[int]] = {}
    for file in files:
        bucket_shards[file] = []
        for seconds in durations[file]:
            if shard < shards and shard_seconds and seconds:
                # Each shard aims at an equal share of what remains, so that one slow test does not starve the next.
                target = remaining_seconds / (shards - shard + 1)
                if shard_seconds + seconds / 2 > target:
                    shard += 1
                    remaining_seconds -= shard_seconds
                    shard_seconds = 0.0
            shard_seconds += seconds
            bucket_shards[file].append(shard)
    return bucket_shards
