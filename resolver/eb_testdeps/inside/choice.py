"""Decide which tests a process is to run, from its plan's `Choice`.

Shards and samples go by test ids alone, and never by position, so that all processes and all runs agree on them.
"""

from __future__ import annotations

import hashlib
import re
from typing import AbstractSet, Collection, Iterable, Sequence

from .ids import group_by_file
from .protocol import Choice, bucket_of
from .rule_paths import matcher

#: The rule that the record gives for tests that a sample leaves out.
SAMPLE_RULE = '--sample'
#: An id that ends in a number, as those of most generated tests do.
_NUMBERED = re.compile(r'(?P<prefix>.*\D)(?P<number>\d{1,9})\]?', re.S)
#: A name such as test_02_reads_it_back suggests steps that build on one another.
_STEP = re.compile(r'(?P<parent>[^[]*::)test_?\d+_?[A-Za-z]')


class Part:
    """The part of the suite that a call with the given arguments is to run."""

    def __init__(self, choice: Choice, arguments: Sequence[str]) -> None:
        self._choice = choice
        self._selected = _optional_set(choice.select)
        self._named_matchers = [matcher(rule) for rule in choice.named]
        self._only_files = _optional_set(choice.only_files)
        self._skipped_files = set(choice.skip_files)
        self._excluded: set[str] = set()
        if choice.exclude_in is None or arguments in choice.exclude_in:
            self._excluded.update(choice.exclude)

    @property
    def leaves_out_files(self) -> bool:
        """Whether some files need not even be imported."""
        return bool(self._skipped_files) or self._only_files is not None

    @property
    def is_shard(self) -> bool:
        """Whether other shards may run tests of the same files."""
        return bool(self._choice.shares) or self._choice.hand.of > 1

    @property
    def leaves_out_tests(self) -> bool:
        """Whether the call is to run fewer tests than it would by itself."""
        return (
            self._selected is not None
            or bool(self._named_matchers)
            or self.leaves_out_files
            or self.is_shard
            or bool(self._excluded)
            or self._choice.select_ruled
        )

    def has_file(self, name: str) -> bool:
        """Whether this part may include tests of the file."""
        if name in self._skipped_files:
            return False
        return self._only_files is None or _is_within_any(name, self._only_files)

    def has_test(self, test: str) -> bool:
        file = test.partition('::')[0]
        if test in self._excluded or not self.has_file(file) or not self._is_selected(test):
            return False
        share = self._choice.shares.get(file)
        if share is not None:
            return share.start <= bucket_of(test, share.buckets) < share.stop
        shard, shards = self._choice.hand
        return shards == 1 or shard_of(test, shards) == shard

    def lead_in_tests(self, tests: Sequence[str]) -> set[str]:
        """The tests that run because they come shortly before a selected test, which may depend on them.

        `tests` are all collected tests, in their order.
        """
        count = self._choice.lead_in
        if not count:
            return set()
        lead_in: set[str] = set()
        for file_tests in group_by_file(tests).values():
            for index, test in enumerate(file_tests):
                if self._is_selected(test):
                    start = max(0, index - count)
                    lead_in.update(file_tests[start:index])
        return lead_in

    def outside_sample(self, tests: Iterable[str]) -> set[str]:
        """The tests that the sample leaves out.

        `tests` must include the tests of other shards and those that have already run, or the sample would differ.
        """
        fraction = self._choice.sample
        if fraction >= 1:
            return set()
        left_out: set[str] = set()
        selected = [test for test in tests if self._is_selected(test)]
        for file, file_tests in group_by_file(selected).items():
            if file not in self._choice.whole_files:
                left_out |= set(file_tests).difference(sample_of(file_tests, fraction))
        return left_out

    def forced_order(self) -> dict[str, int] | None:
        """The position at which each selected test must run; None if the tests keep the order of their collection."""
        if not self._choice.in_order or self._choice.lead_in:
            return None
        return {test: position for position, test in enumerate(self._choice.select or ())}

    def _is_selected(self, test: str) -> bool:
        if self._named_matchers and not any(matches(test) for matches in self._named_matchers):
            return False
        if self._selected is None or test in self._selected:
            return True
        file = test.partition('::')[0]
        return _is_within_any(file, self._selected)


def shard_of(test: str, shards: int) -> int:
    """The shard that runs a test, counted from 1."""
    key = _grouping_key(test)
    match = _NUMBERED.fullmatch(key)
    if match is None:
        return _stable_hash(key) % shards + 1
    # Tests with consecutive numbers tend to take equally long, so they go to the shards round-robin.
    # Each round starts at another shard, or sizes such as 16, 32 and 64 would all go to the same one.
    round_number, offset = divmod(int(match['number']), shards)
    round_start = _stable_hash(f'{match["prefix"]} {round_number}')
    return (round_start + offset) % shards + 1


def sample_of(tests: Collection[str], fraction: float) -> list[str]:
    """About `fraction` of one file's tests, and at least one. A larger sample contains every smaller one."""
    hashes = {test: _stable_hash(f'sample {_grouping_key(test)}') for test in tests}
    lowest = min(hashes.values(), default=0)
    limit = max(fraction * 2**64, lowest)
    return [test for test, value in hashes.items() if value <= limit]


def is_step(test: str) -> bool:
    """Whether a test's name suggests that it builds on the tests before it."""
    return bool(_STEP.match(test))


def _grouping_key(test: str) -> str:
    """The test's id; or, for a numbered step, the id of its class or file, so that the steps stay together."""
    match = _STEP.match(test)
    if match:
        return match['parent']
    return test


def _stable_hash(text: str) -> int:
    """A number below 2**64 that looks random, and is the same on every machine."""
    digest = hashlib.sha256(text.encode(errors='replace')).digest()
    return int.from_bytes(digest[:8], 'big')


def _is_within_any(file: str, paths: AbstractSet[str]) -> bool:
    """Whether a file is one of `paths`, or lies below one."""
    path = file
    while path:
        if path in paths:
            return True
        path = path.rpartition('/')[0]
    return False


def _optional_set(values: Sequence[str] | None) -> set[str] | None:
    return None if values is None else set(values)
