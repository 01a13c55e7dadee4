"""What the tests need, as plain data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from packaging.requirements import InvalidRequirement, Requirement

from eb_testdeps.errors import InputError
from eb_testdeps.findings import Finding
from eb_testdeps.words import one_line

MAX_REQUIREMENT_CHARS = 4096


@dataclass(frozen=True)
class Declared:
    requirement: Requirement
    #: File and line.
    where: str
    comment: str = ''
    #: From a constraints file: it limits the version, but does not ask for the package.
    constraint: bool = False
    #: The project itself needs it, and not only its tests.
    runtime: bool = False


def parse_requirement(text: str, where: str) -> Requirement:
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
    #: Why an import that fails in our probe may work in the run.
    probe_doubt: str | None = None


@dataclass(frozen=True)
class Needs:
    imports: tuple[Need, ...] = ()
    declared: tuple[Declared, ...] = ()
    test_files: tuple[str, ...] = ()
    #: Whether we could see what pytest collects. If not, nothing can be called unused.
    complete: bool = True
    #: The project's own top-level names.
    own: frozenset[str] = frozenset()
    #: The folders that the run adds to the import path, and the variables that it changes.
    paths: tuple[str, ...] = ()
    env: Mapping[str, str | None] = field(default_factory=dict)
    #: Variables that the project's code sets, perhaps for the sake of an import.
    code_env: Mapping[str, str] = field(default_factory=dict)
    #: pytest's settings came from a file that pytest reads only from version 9.
    pytest_9_only: bool = False
    #: Where the first call starts.
    cwd: str | None = None
    findings: tuple[Finding, ...] = ()
