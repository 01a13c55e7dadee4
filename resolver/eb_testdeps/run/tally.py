"""Count the tests while they run: for the progress line, and to give up when nearly all of them crash or fail.

Notice that nearly all tests fail for one cause, so that hours are not spent on showing it again.
"""

from __future__ import annotations

import os
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from eb_testdeps.ledger.model import Attempt
from eb_testdeps.record.causes import cause_key
from eb_testdeps.record.model import FAILURES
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


#: A run stops once this many tests have crashed or hung and they are nine in ten, or after the second number in a row.
CRASHES_AT_START, CRASHES_IN_A_ROW = 10, 50


class Tally:
    """A rough count. The record's counts come from the ledger."""

    def __init__(self, common_cause: CommonCause | None = None) -> None:
        self.failures = 0
        self._common_cause = common_cause
        #: Why it makes no sense to go on; empty while it does.
        self.hopeless = ''
        #: The message that nearly all tests have failed with, if that is why.
        self.cause = ''
        #: Tests have come to be known after others had run, so there may be yet more.
        self.has_grown = False
        self._expected: set[tuple[str, str]] = set()
        self._by_file: Counter[str] = Counter()
        self._has_failed: dict[tuple[str, str], bool] = {}
        self._crashes = self._tried = 0
        self._recent: deque[bool] = deque(maxlen=CRASHES_IN_A_ROW)

    @property
    def total(self) -> int:
        """How many tests are known."""
        return len(self._expected)

    @property
    def done(self) -> int:
        """How many have an outcome."""
        return len(self._has_failed)

    def expect(self, group: str, tests: Iterable[str]) -> None:
        """Add collected tests."""
        new = {(group, test) for test in tests} - self._expected
        self.has_grown |= bool(new and self.done)
        self._expected |= new
        self._by_file.update(test.partition('::')[0] for _, test in new)

    def weigh_causes(self, attempts: Iterable[Attempt]) -> None:
        """Give up if these first tries, which are counted already, show that nearly all fail alike."""
        if self._common_cause is None or self.hopeless:
            return
        for attempt in attempts:
            self._common_cause.add(attempt)
        if reason := self._common_cause.reason_to_stop(self._by_file, left=self.total - self.done):
            self.hopeless, self.cause = reason, self._common_cause.message

    def count(self, group: str, test: str, outcome: str) -> None:
        """Add an outcome."""
        failed = outcome in FAILURES
        is_first = (group, test) not in self._has_failed
        self.failures += failed - self._has_failed.get((group, test), False)
        self._has_failed[group, test] = failed
        if is_first and outcome != 'skipped':
            self._count_first_try(crashed=outcome in ('crashed', 'timeout'))

    def _count_first_try(self, crashed: bool) -> None:
        self._tried += 1
        self._crashes += crashed
        self._recent.append(crashed)
        if not crashed or self._crashes < CRASHES_AT_START:
            return
        if self._crashes >= 0.9 * self._tried:
            self.hopeless = f'{self._crashes} of the first {self._tried} tests crashed or hung'
        elif sum(self._recent) == CRASHES_IN_A_ROW:
            self.hopeless = f'{CRASHES_IN_A_ROW} tests in a row crashed or hung'
