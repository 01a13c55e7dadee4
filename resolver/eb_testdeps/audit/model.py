"""What an audit looks at, and what it gives."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum

from eb_testdeps.model.findings import Finding


class State(Enum):
    """How something is tested. Each value is the word in the JSON, and the phrase in a summary."""

    def __init__(self, word: str, phrase: str) -> None:
        self.word, self.phrase = word, phrase

    @property
    def rank(self) -> int:
        """Its place among the states of its kind."""
        return list(type(self)).index(self)


class EasyconfigState(State):
    """From the best. A bundle has the best of its extensions."""

    PYTEST = 'pytest', 'tested with pytest'
    ANOTHER_COMMAND = 'another command', 'with another command'
    ITS_EASYBLOCK = 'its easyblock', 'by their easyblock'
    ONLY_SEEMINGLY = 'only seemingly', 'only seem to be tested'
    UNTESTED = 'untested', 'Python but untested'
    NOT_PYTHON = 'not Python', 'not Python'
    UNREADABLE = 'unreadable', 'unreadable'


class ModuleState(State):
    """From the worst. A bundle has the worst of its records."""

    FAILED_LATER = 'failed', 'failed when tested later'
    FAILURES_IGNORED = 'failures ignored', 'failures ignored'
    SKIPPED = 'skipped', 'skipped'
    INCOMPLETE = 'incomplete', 'tested in part'
    CPU_ONLY = 'CPU only', 'CPU only'
    PASSED = 'passed', 'passed'
    UNKNOWN = 'unknown', 'unknown'


@dataclass(frozen=True)
class Filter:
    """Which software to audit, by patterns in any case. Without patterns, all is wanted."""

    names: Sequence[str] = ()
    toolchains: Sequence[str] = ()

    def wants(self, name: str, toolchain: tuple[str, str] | None) -> bool:
        """`toolchain` is None if it is not known."""
        spellings = ['/'.join(toolchain), '-'.join(toolchain), toolchain[0]] if toolchain else ['']
        return _matches(self.names, [name]) and _matches(self.toolchains, spellings)


@dataclass
class Audit:
    """The result of an audit."""

    #: What was audited: 'easyconfig' or 'module'.
    unit: str
    #: How each of those is tested, by its name.
    tested: dict[str, State] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)


def _matches(patterns: Sequence[str], texts: Iterable[str]) -> bool:
    return not patterns or any(fnmatch.fnmatch(text.lower(), pattern.lower()) for text in texts for pattern in patterns)
