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
#: The limit for all requirements that a project declares, and for each list in a packaging file.
MAX_REQUIREMENTS = 5000


@dataclass(frozen=True)
class DeclaredRequirement:
    """A requirement that the project declares."""

    requirement: Requirement
    #: The file and the line number.
    where: str
    comment: str = ''
    #: The requirement is from a constraints file: it limits the version, but does not ask for the package.
    constraint: bool = False
    #: The project itself needs the package, and not only its tests.
    runtime: bool = False

    @property
    def cited(self) -> str:
        """Where the requirement stands, with its author's comment, as evidence for a finding."""
        return joined(': ', f'declared in {self.where}', one_line(self.comment))


@dataclass(frozen=True)
class Need:
    """A top-level name that the tests, or pytest itself, import from outside the project."""

    name: str
    #: Collection, or pytest's start, fails without the name.
    required: bool
    #: Where the name is first used: a file and line, or an option or setting of pytest's.
    first: str
    #: How that import is made, in the words of `imports.scan`; empty if pytest itself makes it.
    how: str = ''
    #: The dotted modules that must import.
    modules: tuple[str, ...] = ()
    #: The test files that depend on the name.
    files: frozenset[str] = frozenset()
    #: The distribution that provides the name, for pytest and its plugins.
    distribution: str | None = None
    #: The reason why the name may not be required after all.
    doubt: str | None = None
    #: No code that could supply the name, or skip, runs before the import.
    plain: bool = True
    #: For a plugin, a regular expression for pytest's error without it.
    symptom: str | None = None

    @property
    def first_file(self) -> str:
        """The file in which the name is first used. This means nothing if pytest itself imports the name."""
        return self.first.rpartition(':')[0]

    @property
    def strength(self) -> tuple[bool, bool]:
        """A sort key that is higher for a need that is required, and then for one that is beyond doubt."""
        return self.required, not self.doubt


@dataclass(frozen=True, eq=False)
class CallNeeds:
    """What one pytest call requires, in the form in which pytest can be asked to confirm it."""

    call: Call
    #: For each required name, the paths of the test files that would fail without it.
    importing_files: Mapping[str, Sequence[str]]
    #: The reasons why the call cannot be repeated apart from its command.
    doubts: Sequence[str]
    #: The call has --continue-on-collection-errors.
    goes_on_after_errors: bool = False


@dataclass(frozen=True)
class Needs:
    """What a whole test command needs."""

    imports: tuple[Need, ...] = ()
    declared: tuple[DeclaredRequirement, ...] = ()
    test_files: tuple[str, ...] = ()
    #: Whether we could see what pytest collects. If not, no requirement can be called unused.
    complete: bool = True
    #: The canonical names of the project itself.
    own: frozenset[str] = frozenset()
    #: The folders that the run adds to the import path.
    paths: tuple[str, ...] = ()
    calls: tuple[CallNeeds, ...] = ()
    findings: tuple[Finding, ...] = ()


def parse_requirement(text: str, where: str) -> Requirement:
    """Parse a requirement. Raises InputError with a message that starts with `where`."""
    if len(text) > MAX_REQUIREMENT_CHARS:
        raise InputError(f'{where}: a requirement is longer than {MAX_REQUIREMENT_CHARS:,} characters')
    try:
        return Requirement(text.strip())
    except (InvalidRequirement, RecursionError, SyntaxError) as error:
        reason = one_line(str(error).partition('\n')[0], 90)
        raise InputError(f'{where}: {one_line(text, 60)!r} is not a requirement: {reason}') from error


def allowed_versions(entries: Iterable[DeclaredRequirement]) -> SpecifierSet:
    """The versions that all these requirements allow."""
    return SpecifierSet(','.join(str(entry.requirement.specifier) for entry in entries))
