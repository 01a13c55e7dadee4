"""Notice that nearly all tests fail for one cause, so that hours are not spent on showing it again."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from eb_testdeps.ledger.model import Attempt
from eb_testdeps.record.causes import cause_key
from eb_testdeps.support.text import count, one_line

MIN_FAILURES = 50
_NEARLY_ALL = 0.9
#: In a suite of fewer files, this share of all tests must have failed.
_MIN_SHARE = 0.2
#: A rest that takes less is worth seeing.
_MIN_SECONDS_SAVED = 10


class _Evidence(NamedTuple):
    """What it takes for a cause to be the common one."""

    #: Of the tests that have run and not skipped.
    share: float
    #: Fewer may just be one broken corner of the suite.
    files: int


_AT_FIRST = _Evidence(_NEARLY_ALL, 5)
#: Less will do once a cause has cost this long. With a broken compiler, a quarter of jax's first tests still pass.
_PATIENCE_SECONDS, _LATER = 120, _Evidence(2 / 3, 3)


@dataclass
class _Cause:
    message: str = ''
    files: set[str] = field(default_factory=set)
    failures: int = 0
    seconds: float = 0.0


class CommonCause:
    """`tolerated` failures may still end green, and so may those whose message `is_excused`."""

    def __init__(self, tolerated: int, is_excused: Callable[[str], bool]) -> None:
        self._min_failures, self._is_excused = max(MIN_FAILURES, tolerated + 1), is_excused
        self._causes: dict[str, _Cause] = defaultdict(_Cause)
        self._commonest = _Cause()
        self._tried, self._seconds = 0, 0.0

    @property
    def message(self) -> str:
        """That of the commonest cause so far."""
        return self._commonest.message

    def add(self, attempt: Attempt) -> None:
        """Take in a test's first try."""
        has_failed = attempt.outcome in ('failed', 'error')
        if attempt.outcome in ('skipped', 'xfailed') or has_failed and self._is_excused(attempt.message):
            return
        self._tried += 1
        self._seconds += attempt.seconds
        if has_failed:
            cause = self._causes[cause_key(attempt.message)]
            cause.message, cause.failures = cause.message or attempt.message, cause.failures + 1
            cause.seconds += attempt.seconds
            cause.files.add(attempt.id.partition('::')[0])
            self._commonest = max(self._commonest, cause, key=lambda each: each.failures)

    def reason_to_stop(self, tests_by_file: Mapping[str, int], left: int) -> str:
        """Empty if there is none. `left` of the tests have no outcome yet."""
        cause = self._commonest
        needed = _AT_FIRST if cause.seconds < _PATIENCE_SECONDS else _LATER
        if cause.failures < max(self._min_failures, needed.share * self._tried):
            return ''
        is_rest_short = left * self._seconds / self._tried < _MIN_SECONDS_SAVED
        if is_rest_short or not _is_widespread(cause, needed.files, tests_by_file):
            return ''
        what = f'{cause.failures:,} of the first {self._tried:,} tests, in {count(len(cause.files), "file")}'
        return f'{what}, failed with: {one_line(cause.message)}'


def _is_widespread(cause: _Cause, min_files: int, tests_by_file: Mapping[str, int]) -> bool:
    """Whether its failures speak for the whole suite, and not just for the files or the folder that came first."""
    total = sum(tests_by_file.values())
    if len(cause.files) < min_files:
        in_its_files = sum(tests_by_file.get(file, 0) for file in cause.files)
        return in_its_files >= _NEARLY_ALL * total and cause.failures >= _MIN_SHARE * total
    folder = os.path.join(os.path.commonpath(list(cause.files)), '')
    return sum(tests for file, tests in tests_by_file.items() if file.startswith(folder)) >= _NEARLY_ALL * total
