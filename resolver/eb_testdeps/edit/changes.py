"""The changes that `eb-testdeps update` can make to an easyconfig. `str()` of a change describes it to the user."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from typing import Union

from eb_testdeps.model.settings import Rule
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.text import joined, one_line, some

DESELECTED_TESTS = 'deselected_tests'
ISOLATED_TESTS = 'isolated_tests'
BUILD_DEPENDENCIES = 'builddependencies'
RUNTIME_DEPENDENCIES = 'dependencies'
#: In the order in which EasyBuild loads them.
DEPENDENCY_LISTS = (BUILD_DEPENDENCIES, RUNTIME_DEPENDENCIES)


@dataclass(frozen=True)
class AddTests:
    """Give tests to a package whose easyconfig has none."""

    paths: tuple[str, ...]
    testopts: str = ''
    workers: int | None = None

    def __str__(self) -> str:
        return f'run the tests in {some(self.paths, 6)}'


@dataclass(frozen=True)
class SetRule:
    """Have some tests left out, or run in a process of their own, as `deselected_tests` and `isolated_tests` do."""

    parameter: str
    rule: Rule

    @property
    def machines(self) -> str:
        """The machines that the rule is limited to, in words; empty if it is for all."""
        device = f'on the {self.rule.device.upper()}' if self.rule.device else ''
        return joined(', ', device, *self.rule.arch)

    def __str__(self) -> str:
        if self.parameter == ISOLATED_TESTS:
            return f'run {self.rule.id} in a call of its own'
        return f'leave out {self.rule.id}'


@dataclass(frozen=True)
class FixStaleRule:
    """Remove a rule that matches no test, or give it the `new_id` that its test has now."""

    parameter: str
    id: str
    new_id: str = ''

    def __str__(self) -> str:
        if self.new_id:
            return f'rename {self.id} in {self.parameter} to {self.new_id}, since its file has moved'
        return f'remove {self.id} from {self.parameter}, since it matches no test'


@dataclass(frozen=True)
class SetRetries:
    """Have a flaky test tried again, this many times."""

    count: int
    reason: str
    test_id: str

    def __str__(self) -> str:
        return f'retry {self.test_id}'


@dataclass(frozen=True)
class SetDependency:
    """Add a dependency to the list `parameter`, or replace the dependency that has the same name."""

    #: The dependency's tuple as Python source.
    entry: str
    parameter: str
    reason: str

    def as_tuple(self) -> tuple[str, ...]:
        """The name, the version and perhaps a version suffix.

        Raises InputError for any other `entry`. That comes from a record, which may hold anything.
        """
        try:
            value = ast.literal_eval(self.entry)
        except (SyntaxError, ValueError, TypeError):
            value = None
        if not isinstance(value, tuple) or len(value) < 2 or not all(isinstance(part, str) for part in value):
            raise InputError(f'a run names {one_line(self.entry, 80)}, which is no dependency')
        return value

    @property
    def name(self) -> str:
        return self.as_tuple()[0]

    @property
    def version(self) -> str:
        return self.as_tuple()[1]

    def __str__(self) -> str:
        return f'depend on {self.entry}'


@dataclass(frozen=True)
class LoadLater:
    """Move a dependency to the end of its list, so that its packages win over those of the others."""

    name: str
    #: The module that it must follow is a runtime dependency, so it has to move to the end of `dependencies`.
    follows_runtime_dependency: bool
    reason: str

    def __str__(self) -> str:
        return f'load {self.name} later'


TestsChange = Union[SetRule, FixStaleRule, SetRetries]
Change = Union[AddTests, TestsChange, SetDependency, LoadLater]
