"""The tries of one failure so far, so that none is made twice by accident."""

from __future__ import annotations

from enum import Enum, auto

from eb_testdeps.record.model import FAILURES, TestResult
from eb_testdeps.retest.triage.lab import Lab, Setup


class Result(Enum):
    """What a try says about the failure."""

    PASSES = auto()
    #: With the same type of error as in the run.
    FAILS = auto()
    SKIPS = auto()
    #: It has failed in another way, or has not run.
    OTHER = auto()


class Tries:
    """Asks the lab, and keeps the answers."""

    def __init__(self, test: TestResult, lab: Lab) -> None:
        #: The test as the latest try has left it.
        self.latest = test
        self._test, self._lab = test, lab
        self._results: dict[Setup, list[Result]] = {}

    @property
    def made(self) -> int:
        """How many have come to an end."""
        return sum(map(len, self._results.values()))

    @property
    def failures(self) -> int:
        """How many of those have shown the failure."""
        return sum(results.count(Result.FAILS) for results in self._results.values())

    @property
    def has_gone_both_ways(self) -> bool:
        """Whether it has both passed and failed in tries that were alike, each in a fresh source."""
        return any({Result.PASSES, Result.FAILS} <= set(results) for results in self._results.values())

    def first(self, setup: Setup) -> Result:
        """How the first try with that setup goes."""
        return self.repeat(setup, 1)[0]

    def always(self, result: Result, setup: Setup, times: int) -> bool:
        """Whether that many tries all go one way. It stops at the first that does not."""
        return all(set(self.repeat(setup, number)) == {result} for number in range(1, times + 1))

    def repeat(self, setup: Setup, times: int) -> list[Result]:
        """The results of at least that many tries."""
        results = self._results.setdefault(setup, [])
        while len(results) < times:
            self.latest = self._lab.outcome(self._test, setup)
            results.append(_judged(self.latest, self._test))
        return results

    def in_used_source(self) -> Result:
        """How it goes alone, in a new process, but in the source as the latest try has left it."""
        return _judged(self._lab.outcome(self._test, Setup(), is_retry=True), self._test)


def _judged(now: TestResult, then: TestResult) -> Result:
    """A test that a plugin or the command has retried keeps its first failure, and that is what counts."""
    if now.outcome in (*FAILURES, 'flaky'):
        return Result.FAILS if _error_type(now) == _error_type(then) else Result.OTHER
    if now.outcome in ('passed', 'xpassed'):
        return Result.PASSES
    return Result.SKIPS if now.outcome in ('skipped', 'xfailed') else Result.OTHER


def _error_type(test: TestResult) -> str:
    """The exception's name; nothing for a crash or a hang. The rest of a message may hold paths or random values."""
    if test.message.startswith('assert '):
        return 'AssertionError'
    name = test.message.partition(':')[0]
    return name if name.replace('.', '_').isidentifier() else ''
