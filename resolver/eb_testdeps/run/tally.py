"""Count the tests while they run: for the progress line, and to give up when nearly all of them crash or fail."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable

from eb_testdeps.ledger.model import Attempt
from eb_testdeps.record.model import FAILURES
from eb_testdeps.run.common_cause import CommonCause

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
