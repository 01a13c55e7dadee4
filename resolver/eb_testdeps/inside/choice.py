"""What files are called in the ids of tests, and which tests a plan's choice leaves to this process.

Spread tests over shards, and draw samples. Both go by ids alone, so that all processes and all runs agree.
"""

from __future__ import annotations

import hashlib
import os
import re
import sys
from typing import AbstractSet, Collection, Iterable, Sequence

from .protocol import Choice, bucket_of
from .rule_paths import matcher

#: The rule of the tests that a sample leaves out.
SAMPLE_RULE = '--sample'
#: An id that ends in a number, as those of most generated tests do.
_NUMBERED = re.compile(r'(.*\D)(\d{1,9})\]?', re.S)
#: A name such as test_02_reads_it_back tells of steps that build on one another.
_STEP = re.compile(r'([^[]*::)test_?\d+_?[A-Za-z]')


def is_step(test: str) -> bool:
    """Whether its name says that it builds on the tests before it."""
    return bool(_STEP.match(test))


def _unit_of(test: str) -> str:
    """The same for tests that must stay together."""
    step = _STEP.match(test)
    return step[1] if step else test


def _lot(text: str) -> int:
    """A number below 2**64 that looks random, and is the same on any machine."""
    return int.from_bytes(hashlib.sha256(text.encode(errors='replace')).digest()[:8], 'big')


def shard_of(test: str, shards: int) -> int:
    """Counted from 1. Tests with consecutive numbers tend to take equally long, so they are dealt out in turn."""
    unit = _unit_of(test)
    numbered = _NUMBERED.fullmatch(unit)
    if numbered is None:
        return _lot(unit) % shards + 1
    # Each round starts at another shard, or sizes such as 16, 32 and 64 would all go to one.
    round_number, turn = divmod(int(numbered[2]), shards)
    return (_lot(f'{numbered[1]} {round_number}') + turn) % shards + 1


def sample_of(tests: Collection[str], fraction: float) -> list[str]:
    """About that fraction of a file's tests, and at least one. A larger sample holds every smaller one."""
    lots = {test: _lot(f'sample {_unit_of(test)}') for test in tests}
    limit = max(fraction * 2**64, min(lots.values(), default=0))
    return [test for test, lot in lots.items() if lot <= limit]


def name_of_file(path: str, root: str, other_base: str) -> str:
    """A path from the source's `root` or from its site-packages, whichever is nearer; or else from `other_base`."""
    real = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    folders = (os.path.realpath(folder) for folder in sys.path if folder)
    bases = sorted([root, *(folder for folder in folders if folder.endswith('-packages'))], key=len, reverse=True)
    inside = (base for base in bases if (real + '/').startswith(base + '/'))
    return os.path.relpath(real, next(inside, os.path.realpath(other_base)))


def by_file(tests: Iterable[str]) -> dict[str, list[str]]:
    """The ids of each file."""
    files: dict[str, list[str]] = {}
    for test in tests:
        files.setdefault(test.partition('::')[0], []).append(test)
    return files


def _is_among(file: str, paths: AbstractSet[str]) -> bool:
    """Whether a file is one of these paths, or lies below one."""
    while file and file not in paths:
        file = file.rpartition('/')[0]
    return bool(file)


class Part:
    """The part of the suite that a call with these arguments is to run."""

    def __init__(self, choice: Choice, arguments: Sequence[str]) -> None:
        self._choice = choice
        self._select = None if choice.select is None else set(choice.select)
        self._named = [matcher(rule) for rule in choice.named]
        self._only = None if choice.only_files is None else set(choice.only_files)
        self._skip = set(choice.skip_files)
        self._exclude = set(choice.exclude if choice.exclude_in is None or arguments in choice.exclude_in else ())

    @property
    def leaves_out_files(self) -> bool:
        """Whether some files need not even be imported."""
        return bool(self._skip) or self._only is not None

    @property
    def is_shard(self) -> bool:
        """Whether other shards may have tests of its files."""
        return bool(self._choice.shares) or self._choice.hand.of > 1

    @property
    def leaves_out_tests(self) -> bool:
        """Whether the call is to run less than it would by itself."""
        chooses = self._select is not None or bool(self._named) or self.leaves_out_files
        return chooses or self.is_shard or bool(self._exclude or self._choice.select_ruled)

    def has_file(self, name: str) -> bool:
        """Whether it may have tests of that file."""
        return name not in self._skip and (self._only is None or _is_among(name, self._only))

    def has_test(self, test: str) -> bool:
        """Whether it has the test with that id."""
        file = test.partition('::')[0]
        if test in self._exclude or not self.has_file(file) or not self._is_selected(test):
            return False
        if share := self._choice.shares.get(file):
            return share.start <= bucket_of(test, share.buckets) < share.stop
        shard, total = self._choice.hand
        return total == 1 or shard_of(test, total) == shard

    def _is_selected(self, test: str) -> bool:
        if self._named and not any(matches(test) for matches in self._named):
            return False
        return self._select is None or test in self._select or _is_among(test.partition('::')[0], self._select)

    def lead_in(self, tests: Sequence[str]) -> set[str]:
        """Of all collected tests, in their order, those that are to run because a selected one may need them."""
        leading: set[str] = set()
        for in_file in by_file(tests).values() if self._choice.lead_in else ():
            for place, test in enumerate(in_file):
                if self._is_selected(test):
                    leading.update(in_file[max(0, place - self._choice.lead_in) : place])
        return leading

    def outside_sample(self, tests: Iterable[str]) -> set[str]:
        """Those that the sample leaves out. `tests` must include those of other shards, and those that are done."""
        fraction, outside = self._choice.sample, set()
        for file, own in by_file(filter(self._is_selected, tests)).items() if fraction < 1 else ():
            if file not in self._choice.whole_files:
                outside |= set(own).difference(sample_of(own, fraction))
        return outside
