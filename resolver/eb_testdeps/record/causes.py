"""Tests grouped by their cause, so that each cause is printed once."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from eb_testdeps.record.model import TestResult

_VARYING = re.compile(r'0x[0-9a-f]+|(?<![A-Za-z_\d])\d+(?:\.\d+)?(?:e[-+]?\d+)?')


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
        """The guesses at the cause, each once."""
        return list(dict.fromkeys(hint for test in self.tests for hint in test.hints))


def cause_key(message: str) -> str:
    """A message without its numbers and addresses, which differ between tests of one cause."""
    return _VARYING.sub('#', message)


def by_cause(tests: Iterable[TestResult]) -> list[Cause]:
    """The tests' causes, the commonest first."""
    groups: dict[tuple[str, str], list[TestResult]] = {}
    for test in tests:
        groups.setdefault((test.outcome, cause_key(test.message)), []).append(test)
    causes = [Cause(outcome, tuple(members)) for (outcome, _), members in groups.items()]
    return sorted(causes, key=lambda cause: -len(cause.tests))


def frames_of(stack: str) -> list[str]:
    """The places in a stack of faulthandler's, from the innermost. Of several threads, the current one counts."""
    own = stack.partition('Current thread')[2] or stack
    return [f'{path}:{line} in {name}' for path, line, name in re.findall(r'File "(.*?)", line (\d+) in (.*)', own)]
