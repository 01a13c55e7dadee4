"""Group tests by the cause of their outcome, so that each cause is printed once."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from eb_testdeps.record.model import TestResult

#: The parts of a message that differ between two runs of one test.
_INCIDENTAL_PARTS = (
    r'(?<![\w:/.])/(?:[^\s/\'"]+/)+',  # the folders of an absolute path
    r'\b(?:tmp|eb-)[a-z0-9_]{8}\b',  # the name of a temporary file
    r'\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? (?:\d+ )?[A-Z][a-z]{2}\b(?: +\d+)?',  # a date in words
    r'0x[0-9a-fA-F]+',
    r'\b[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}\b',  # a UUID
    r'(?<![A-Za-z_\d])\d+(?:[-:.T]\d+)+(?:e[-+]?\d+)?',  # a date, a time or a duration
    r'\d{4,}',  # a process id, a port or a time
    r'(?i:\b(?:pid|process)\W{1,2}\d+)',
    r'\b\d+ ?(?:[mnu]?s|secs?|seconds?)\b',
)
_INCIDENTAL = re.compile('|'.join(_INCIDENTAL_PARTS))
_NUMBER = re.compile(r'(?<![A-Za-z_\d])\d+(?:e[-+]?\d+)?')
_FAULTHANDLER_FRAME = re.compile(r'File "(.*?)", line (\d+) in (.*)')


@dataclass(frozen=True)
class Cause:
    """Tests with the same outcome, whose messages have the same `cause_key`."""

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
    """What the messages of tests have in common that fail for one cause: all but numbers and incidental parts."""
    return _NUMBER.sub('#', _INCIDENTAL.sub('#', message))


def is_same_failure(message: str, other_message: str) -> bool:
    """Whether two messages of one test differ only in times, process ids, addresses and temporary paths."""
    return _INCIDENTAL.sub('#', message) == _INCIDENTAL.sub('#', other_message)


def frames_of(stack: str) -> list[str]:
    """The frames of the current thread in a stack that faulthandler has written, the innermost first."""
    _, _, current_thread = stack.partition('Current thread')
    frames = _FAULTHANDLER_FRAME.findall(current_thread or stack)
    return [f'{path}:{line} in {function}' for path, line, function in frames]
