"""What the tests need, as plain data."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from eb_testdeps.model.findings import Finding
from eb_testdeps.shell.command import Call
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.text import joined, one_line

MAX_REQUIREMENT_CHARS = 4096
#: For all that a project's tests declare, and for one list in a packaging file.
MAX_REQUIREMENTS = 5000


@dataclass(frozen=True)
class Declared:
    """A requirement that the project states."""

    requirement: Requirement
    #: File and line.
    where: str
    comment: str = ''
    #: From a constraints file: it limits the version, but does not ask for the package.
    constraint: bool = False
    #: The project itself needs it, and not only its tests.
    runtime: bool = False

    @property
    def cited(self) -> str:
        """Where it stands, with its author's comment, as a finding's evidence."""
        return joined(': ', f'declared in {self.where}', one_line(self.comment))


def range_of(entries: Iterable[Declared]) -> SpecifierSet:
    """The versions that all of them allow."""
    return SpecifierSet(','.join(str(entry.requirement.specifier) for entry in entries))


def parse_requirement(text: str, where: str) -> Requirement:
    """A requirement from its text. Errors start with `where`."""
    if len(text) > MAX_REQUIREMENT_CHARS:
        raise InputError(f'{where}: a requirement is longer than {MAX_REQUIREMENT_CHARS:,} characters')
    try:
        return Requirement(text.strip())
    except (InvalidRequirement, RecursionError, SyntaxError) as error:
        reason = one_line(str(error).partition('\n')[0], 90)
        raise InputError(f'{where}: {one_line(text, 60)!r} is not a requirement: {reason}') from error


@dataclass(frozen=True)
class Need:
    """A top-level name that the tests import from outside the project."""

    name: str
    #: Collection, or pytest's start, fails without it.
    required: bool
    #: Where it is first used: a file and line, or an option of pytest's.
    first: str
    #: How that use is made, in the words of `needs.imports`; empty if pytest itself asks for it.
    how: str = ''
    #: The dotted modules that must import.
    modules: tuple[str, ...] = ()
    #: The test files that depend on it.
    files: frozenset[str] = frozenset()
    distribution: str | None = None
    #: Why it may not be required after all.
    doubt: str | None = None
    #: No code that runs before its import could supply or skip it.
    plain: bool = True
    #: For a plugin, a pattern for what pytest says without it.
    symptom: str | None = None

    @property
    def first_file(self) -> str:
        """The file in which it is first used. Means nothing if pytest itself asks for it."""
        return self.first.rpartition(':')[0]

    @property
    def strength(self) -> tuple[bool, bool]:
        """Compares higher for a need that is required, and then for one that is beyond doubt."""
        return self.required, not self.doubt


@dataclass(frozen=True, eq=False)
class CallNeeds:
    """What one pytest call requires, for asking pytest whether that is so."""

    call: Call
    #: For each required name, the paths of the test files that would fail without it.
    witnesses: Mapping[str, Sequence[str]]
    #: What the command does, or leaves open, that cannot be repeated.
    doubts: Sequence[str]
    #: It has --continue-on-collection-errors.
    goes_on_after_errors: bool = False


@dataclass(frozen=True)
class Needs:
    """What a whole test command needs."""

    imports: tuple[Need, ...] = ()
    declared: tuple[Declared, ...] = ()
    test_files: tuple[str, ...] = ()
    #: Whether we could see what pytest collects. If not, nothing can be called unused.
    complete: bool = True
    #: The project's own top-level names.
    own: frozenset[str] = frozenset()
    #: The folders that the run adds to the import path.
    paths: tuple[str, ...] = ()
    calls: tuple[CallNeeds, ...] = ()
    findings: tuple[Finding, ...] = ()
