"""The changes that runs can ask of an easyconfig. Each reads as what it does."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from typing import Union

from eb_testdeps.model.settings import Rule
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.text import joined, one_line, some

DESELECTED, ISOLATED = 'deselected_tests', 'isolated_tests'
#: In the order in which EasyBuild loads them.
BUILD, RUNTIME = LISTS = ('builddependencies', 'dependencies')


@dataclass(frozen=True)
class SetRule:
    """Add a rule, or put it in place of the one for that id."""

    parameter: str
    rule: Rule

    def __str__(self) -> str:
        machines = joined(', ', self.rule.device and f'on the {self.rule.device.upper()}', *self.rule.arch)
        return joined(' ', f'put {self.rule.id} into {self.parameter}', machines and f'(only {machines})')


@dataclass(frozen=True)
class StaleRule:
    """Remove a rule that matches no test, or give it the id that its test has now."""

    parameter: str
    id: str
    new_id: str = ''

    def __str__(self) -> str:
        if self.new_id:
            return f'rename {self.id} in {self.parameter} to {self.new_id}, since its file has moved'
        return f'remove {self.id} from {self.parameter}, since it matches no test'


@dataclass(frozen=True)
class Retries:
    """Raise `test_retries`."""

    count: int
    reason: str

    def __str__(self) -> str:
        return f'set test_retries to {self.count}'


@dataclass(frozen=True)
class Dependency:
    """Add a dependency to a list, or put it in place of the one of that name."""

    #: As Python source.
    entry: str
    parameter: str
    reason: str

    @property
    def value(self) -> tuple[str, ...]:
        """The name, the version and perhaps a suffix. Raises InputError, since a record may hold anything."""
        try:
            value = ast.literal_eval(self.entry)
        except (SyntaxError, ValueError, TypeError):
            value = None
        if not isinstance(value, tuple) or len(value) < 2 or not all(isinstance(part, str) for part in value):
            raise InputError(f'a run names {one_line(self.entry, 80)}, which is no dependency')
        return value

    def __str__(self) -> str:
        return f'depend on {self.entry}'


@dataclass(frozen=True)
class LoadLater:
    """Move a dependency to the end of its list; or of `dependencies`, if what it has to follow is there."""

    name: str
    is_runtime: bool
    reason: str

    def __str__(self) -> str:
        return f'load {self.name} later'


@dataclass(frozen=True)
class AddTests:
    """Give tests to a package whose easyconfig has none."""

    paths: tuple[str, ...]
    testopts: str = ''
    workers: int | None = None

    def __str__(self) -> str:
        return f'set test_paths to {some(self.paths, 6)}'


Change = Union[AddTests, SetRule, StaleRule, Retries, Dependency, LoadLater]
