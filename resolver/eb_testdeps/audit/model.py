"""What to audit, and the result of an audit, as plain data."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum

from eb_testdeps.model.findings import Finding


class State(Enum):
    """How an easyconfig or a module is tested."""

    def __init__(self, word: str, phrase: str) -> None:
        #: The state's name in JSON output.
        self.word = word
        #: The text that follows a count in the summary.
        self.phrase = phrase

    @property
    def rank(self) -> int:
        """The position of the state in its enumeration."""
        return list(type(self)).index(self)


class EasyconfigState(State):
    """How an easyconfig is tested, from best to worst. A bundle gets the best state among its extensions."""

    PYTEST = 'pytest', 'tested with pytest'
    ANOTHER_COMMAND = 'another command', 'with another command'
    ITS_EASYBLOCK = 'its easyblock', 'by their easyblock'
    ONLY_SEEMINGLY = 'only seemingly', 'only seemingly tested'
    UNTESTED = 'untested', 'Python but untested'
    NOT_PYTHON = 'not Python', 'not Python'
    UNREADABLE = 'unreadable', 'unreadable'


class ModuleState(State):
    """How an installed module was tested, from worst to best. A bundle gets the worst state among its records."""

    FAILED_LATER = 'failed', 'failed when tested later'
    FAILURES_IGNORED = 'failures ignored', 'failures ignored'
    SKIPPED = 'skipped', 'skipped'
    INCOMPLETE = 'incomplete', 'tested in part'
    CPU_ONLY = 'CPU only', 'CPU only'
    PASSED = 'passed', 'passed'
    UNKNOWN = 'unknown', 'unknown'


@dataclass(frozen=True)
class Filter:
    """Selects software by shell-style patterns, ignoring case. An empty list of patterns selects everything."""

    names: Sequence[str] = ()
    toolchains: Sequence[str] = ()

    def wants(self, name: str, toolchain: tuple[str, str] | None) -> bool:
        """Whether the filter selects a piece of software. `toolchain` is a name and a version, or None if unknown."""
        toolchain_spellings = ['']
        if toolchain:
            toolchain_spellings = ['/'.join(toolchain), '-'.join(toolchain), toolchain[0]]
        return _matches(self.names, [name]) and _matches(self.toolchains, toolchain_spellings)


@dataclass
class Audit:
    """The result of an audit."""

    #: What was audited: 'easyconfig' or 'module'.
    unit: str
    #: How each easyconfig or module is tested, by name.
    tested: dict[str, State] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)


def _matches(patterns: Sequence[str], spellings: Iterable[str]) -> bool:
    if not patterns:
        return True
    for spelling in spellings:
        for pattern in patterns:
            if fnmatch.fnmatch(spelling.lower(), pattern.lower()):
                return True
    return False
