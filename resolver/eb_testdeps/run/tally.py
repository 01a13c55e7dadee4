"""Count the tests while they run, for the progress bar and to tell when it makes no sense to go on.

That is so when nearly all tests crash, or fail with the same error. Hours are then not spent on showing it again.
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


class _Threshold(NamedTuple):
    """How far one error must have spread for the run to stop."""

    #: The share of the tests that have run and not skipped.
    share: float
    #: The number of test files. Fewer may just be one broken corner of the suite.
    files: int


_NEARLY_ALL = 0.9

#: A run stops once this many tests have crashed or hung, if they are nearly all so far.
CRASHES_AT_START = 10
#: A run also stops once this many tests in a row have crashed or hung.
CRASHES_IN_A_ROW = 50

#: An error stops no run before this many tests have failed with it.
MIN_FAILURES = 50
_EARLY_THRESHOLD = _Threshold(share=_NEARLY_ALL, files=5)
#: Less will do once an error has cost much time. With a broken compiler, a quarter of jax's first tests still pass.
_LATE_THRESHOLD = _Threshold(share=2 / 3, files=3)
_LATE_AFTER_SECONDS = 120
#: In a suite with fewer files than the threshold, this share of all tests must have failed.
_MIN_SHARE_OF_SMALL_SUITE = 0.2
#: If the remaining tests take less time than this, their results are worth the wait.
_MIN_SECONDS_SAVED = 10


class Tally:
    """A rough count of the tests so far. The record's counts come from the ledger.

    Without a `common_cause`, only crashes can be a reason to give up.
    """

    def __init__(self, common_cause: CommonCause | None = None) -> None:
        self.failures = 0
        #: Why it makes no sense to go on; empty while it does.
        self.reason_to_give_up = ''
        #: The message that nearly all tests have failed with, if that is the reason.
        self.common_error = ''
        #: Some tests were collected after others had run, so there may be yet more.
        self.has_grown = False
        self._common_cause = common_cause
        # A test is known by its group and its id.
        self._collected: set[tuple[str, str]] = set()
        self._has_failed: dict[tuple[str, str], bool] = {}
        self._tests_by_file: Counter[str] = Counter()
        self._first_tries = 0
        self._crashes = 0
        #: Whether each of the latest first tries has crashed.
        self._latest_crashed: deque[bool] = deque(maxlen=CRASHES_IN_A_ROW)

    @property
    def total(self) -> int:
        """How many tests have been collected."""
        return len(self._collected)

    @property
    def done(self) -> int:
        """How many tests have an outcome."""
        return len(self._has_failed)

    def expect(self, group: str, tests: Iterable[str]) -> None:
        """Add the tests that a call has collected."""
        new_tests = {(group, test) for test in tests} - self._collected
        if new_tests and self.done:
            self.has_grown = True
        self._collected |= new_tests
        self._tests_by_file.update(test.partition('::')[0] for _, test in new_tests)

    def count(self, group: str, test: str, outcome: str) -> None:
        """Add a test's outcome, which replaces any earlier one of that test."""
        key = (group, test)
        had_failed = self._has_failed.get(key)
        has_failed = outcome in FAILURES
        self._has_failed[key] = has_failed
        if had_failed:
            self.failures -= 1
        if has_failed:
            self.failures += 1
        if had_failed is None and outcome != 'skipped':
            self._count_first_try(has_crashed=outcome in ('crashed', 'timeout'))

    def look_for_common_cause(self, first_tries: Iterable[Attempt]) -> None:
        """Give up if nearly all tests fail with the same error. The attempts must have been counted already."""
        if self._common_cause is None or self.reason_to_give_up:
            return
        for attempt in first_tries:
            self._common_cause.add(attempt)
        reason = self._common_cause.reason_to_stop(self._tests_by_file, tests_left=self.total - self.done)
        if reason:
            self.reason_to_give_up = reason
            self.common_error = self._common_cause.message

    def _count_first_try(self, has_crashed: bool) -> None:
        self._first_tries += 1
        self._latest_crashed.append(has_crashed)
        if not has_crashed:
            return
        self._crashes += 1
        if self._crashes < CRASHES_AT_START:
            return
        if self._crashes >= _NEARLY_ALL * self._first_tries:
            self.reason_to_give_up = f'{self._crashes} of the first {self._first_tries} tests crashed or hung'
        elif self._latest_crashed.count(True) == CRASHES_IN_A_ROW:
            self.reason_to_give_up = f'{CRASHES_IN_A_ROW} tests in a row crashed or hung'


@dataclass
class _Cause:
    """The failures that have the same error."""

    #: The message of the first failure.
    message: str = ''
    files: set[str] = field(default_factory=set)
    failures: int = 0
    seconds: float = 0.0


class CommonCause:
    """Notices that nearly all tests fail with the same error.

    A run may still end green with `tolerated` failures, and with any failures whose message `is_excused`.
    """

    def __init__(self, tolerated: int, is_excused: Callable[[str], bool]) -> None:
        self._min_failures = max(MIN_FAILURES, tolerated + 1)
        self._is_excused = is_excused
        self._causes: dict[str, _Cause] = defaultdict(_Cause)
        self._commonest = _Cause()
        self._tests = 0
        self._seconds = 0.0

    @property
    def message(self) -> str:
        """The message of the commonest error so far."""
        return self._commonest.message

    def add(self, attempt: Attempt) -> None:
        """Count a test's first try."""
        if attempt.outcome in ('skipped', 'xfailed'):
            return
        has_failed = attempt.outcome in ('failed', 'error')
        if has_failed and self._is_excused(attempt.message):
            return
        self._tests += 1
        self._seconds += attempt.seconds
        if not has_failed:
            return

        cause = self._causes[cause_key(attempt.message)]
        cause.message = cause.message or attempt.message
        cause.failures += 1
        cause.seconds += attempt.seconds
        cause.files.add(attempt.id.partition('::')[0])
        if cause.failures > self._commonest.failures:
            self._commonest = cause

    def reason_to_stop(self, tests_by_file: Mapping[str, int], tests_left: int) -> str:
        """Why the run should stop, in words for the user; empty if it should go on."""
        cause = self._commonest
        threshold = _EARLY_THRESHOLD if cause.seconds < _LATE_AFTER_SECONDS else _LATE_THRESHOLD
        if cause.failures < max(self._min_failures, threshold.share * self._tests):
            return ''
        seconds_left = tests_left * self._seconds / self._tests
        if seconds_left < _MIN_SECONDS_SAVED or not _is_widespread(cause, threshold.files, tests_by_file):
            return ''
        failures = f'{cause.failures:,} of the first {self._tests:,} tests, in {count(len(cause.files), "file")}'
        return f'{failures}, failed with: {one_line(cause.message)}'


def _is_widespread(cause: _Cause, min_files: int, tests_by_file: Mapping[str, int]) -> bool:
    """Whether the failures speak for the whole suite, and not just for the files or the folder that came first."""
    total = sum(tests_by_file.values())
    if len(cause.files) < min_files:
        tests_in_files = sum(tests_by_file.get(file, 0) for file in cause.files)
        return tests_in_files >= _NEARLY_ALL * total and cause.failures >= _MIN_SHARE_OF_SMALL_SUITE * total
    folder = os.path.join(os.path.commonpath(list(cause.files)), '')
    tests_in_folder = sum(tests for file, tests in tests_by_file.items() if file.startswith(folder))
    return tests_in_folder >= _NEARLY_ALL * total
