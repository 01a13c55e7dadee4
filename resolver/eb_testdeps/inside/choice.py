"""What files are called in the ids of tests, and which tests a plan's choice leaves to this process."""

from __future__ import annotations

import os
import sys
from typing import AbstractSet, Iterable, Sequence

from .protocol import Choice, bucket_of
from .rule_paths import matcher
from .spread import sample_of, shard_of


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
