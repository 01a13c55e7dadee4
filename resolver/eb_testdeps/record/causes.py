"""Group tests by the cause of their outcome, so that each cause is printed once."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from eb_testdeps.record.model import TestResult

_ADDRESS_OR_NUMBER = re.compile(r'0x[0-9a-f]+|(?<![A-Za-z_\d])\d+(?:\.\d+)?(?:e[-+]?\d+)?')
_FAULTHANDLER_FRAME = re.compile(r'File "(.*?)", line (\d+) in (.*)')


@dataclass(frozen=True)
class Cause:
    """Tests with the same outcome, whose messages differ only in numbers."""

    outcome: str
    tests: tuple[TestResult, ...]

    @property
    def message(self) -> str:
        """The message of the first test."""
        return self.tests[0].message or 'no reason given'

    @property
    def hints(self) -> list[str]:
        """The hints of all the tests, without duplicates."""
        hints: list[str] = []
        for test in self.tests:
            hints += test.hints
        return list(dict.fromkeys(hints))


def by_cause(tests: Iterable[TestResult]) -> list[Cause]:
    """Group tests by their cause, the commonest cause first."""
    groups: dict[tuple[str, str], list[TestResult]] = defaultdict(list)
    for test in tests:
        groups[test.outcome, cause_key(test.message)].append(test)
    causes = [Cause(outcome, tuple(members)) for (outcome, _), members in groups.items()]
    return sorted(causes, key=lambda cause: -len(cause.tests))


def cause_key(message: str) -> str:
    """A message without its numbers and addresses, which differ between tests of one cause."""
    return _ADDRESS_OR_NUMBER.sub('#', message)


def frames_of(stack: str) -> list[str]:
    """The frames of the current thread in a stack that faulthandler has written, the innermost first."""
    _, _, current_thread = stack.partition('Current thread')
    frames = _FAULTHANDLER_FRAME.findall(current_thread or stack)
    return [f'{path}:{line} in {function}' for path, line, function in frames]
