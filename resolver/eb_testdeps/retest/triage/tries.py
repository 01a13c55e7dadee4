"""Count and remember the tries of one failed test, so that none is made twice by accident."""

from __future__ import annotations

from enum import Enum, auto

from eb_testdeps.record.model import FAILURES, TestResult
from eb_testdeps.retest.triage.runner import Conditions, TryRunner

#: The test by itself, in a process without xdist workers.
ALONE = Conditions()


class Result(Enum):
    """What a try says about the failure."""

    PASSES = auto()
    #: The test has failed with the same type of error as in the run.
    FAILS = auto()
    SKIPS = auto()
    #: The test has failed in another way, or has not run.
    OTHER = auto()


class Tries:
    """The tries of one failed test. A method runs a new try only if those already made do not answer it."""

    def __init__(self, test: TestResult, runner: TryRunner) -> None:
        #: The test's outcome and message in the latest try.
        self.latest = test
        self._test = test
        self._runner = runner
        self._results: dict[Conditions, list[Result]] = {}

    @property
    def total(self) -> int:
        """How many tries have come to an end."""
        return sum(len(results) for results in self._results.values())

    @property
    def failures(self) -> int:
        """How many tries have shown the failure."""
        return sum(results.count(Result.FAILS) for results in self._results.values())

    @property
    def is_flaky(self) -> bool:
        """Whether the test has both passed and failed under the same conditions, each time in a fresh source."""
        return any(Result.PASSES in results and Result.FAILS in results for results in self._results.values())

    def first(self, conditions: Conditions) -> Result:
        """The result of the first try under these conditions."""
        return self.repeat(conditions, 1)[0]

    def always(self, expected: Result, conditions: Conditions, times: int) -> bool:
        """Whether that many tries all have the expected result. No further try is made after one that has not."""
        for number in range(1, times + 1):
            results = self.repeat(conditions, number)
            if set(results) != {expected}:
                return False
        return True

    def repeat(self, conditions: Conditions, times: int) -> list[Result]:
        """The results of at least that many tries under these conditions."""
        results = self._results.setdefault(conditions, [])
        while len(results) < times:
            self.latest = self._runner.run_test(self._test, conditions)
            results.append(_classify(self.latest, self._test))
        return results

    def alone_in_used_source(self) -> Result:
        """Run the test alone in a new process, but in the source as the latest try has left it. This is not counted."""
        outcome = self._runner.run_test(self._test, ALONE, reuse_source=True)
        return _classify(outcome, self._test)


def _classify(tried: TestResult, original: TestResult) -> Result:
    # A test that a plugin or the command has retried keeps its first failure, and that is what counts.
    if tried.outcome in FAILURES or tried.outcome == 'flaky':
        if _error_type(tried) == _error_type(original):
            return Result.FAILS
        return Result.OTHER
    if tried.outcome in ('passed', 'xpassed'):
        return Result.PASSES
    if tried.outcome in ('skipped', 'xfailed'):
        return Result.SKIPS
    return Result.OTHER


def _error_type(test: TestResult) -> str:
    """The exception's name; empty for a crash or a hang. The rest of a message may hold paths or random values."""
    if test.message.startswith('assert '):
        return 'AssertionError'
    name = test.message.partition(':')[0]
    is_dotted_name = name.replace('.', '_').isidentifier()
    return name if is_dotted_name else ''
