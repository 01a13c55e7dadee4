"""The installed modules that might mend a failure: other versions, hidden ones, and those for a missing import."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from eb_testdeps.check.checks import Checked
from eb_testdeps.check.fixes import closeness, satisfies
from eb_testdeps.check.supply.model import Package
from eb_testdeps.check.supply.recipe import Recipe
from eb_testdeps.model.hints import missing_module
from eb_testdeps.model.names import canonical, without_version
from eb_testdeps.record.model import TestResult
from eb_testdeps.support.text import some


@dataclass(frozen=True)
class VersionChange:
    """A package that a module would bring, and the one of that name that the tests have now, if any."""

    new: Package
    old: Package | None

    def __str__(self) -> str:
        return f'{self.new.name} {self.new.version}' + (f' in place of {self.old.version}' if self.old else '')


@dataclass(frozen=True)
class Alternative:
    """A module to add, to swap in, or to load last."""

    module: str
    recipe: Recipe
    #: Only of the packages that the tests are known to use.
    changes: tuple[VersionChange, ...]
    #: It has a version that the project declares, of a package that is now outside that range.
    is_declared: bool

    def __str__(self) -> str:
        return f'{self.module} ({some(map(str, self.changes))})' if self.changes else self.module


def alternatives(
    test: TestResult, checked: Checked, installed: Iterable[tuple[str, Recipe]], loaded: Sequence[str]
) -> list[Alternative]:
    """The likeliest first. `installed` has the modules that the build could depend on, each with its recipe."""
    names, found = set(map(without_version, loaded)), {}
    for module, recipe in installed:
        is_swap = module not in loaded and without_version(module) in names
        changes = tuple(_changes(recipe, checked, missing_module(test.message), is_related=is_swap or module in loaded))
        if (changes or is_swap) and not any(_is_forbidden(each, checked) for each in changes):
            found[module] = Alternative(module, recipe, changes, any(_mends_range(each, checked) for each in changes))
    failure = '\n'.join([test.message, test.detail, test.stack])

    def likelihood(alternative: Alternative) -> tuple[bool, ...]:
        is_named = any(module in failure for change in alternative.changes for module in change.new.modules)
        return alternative.is_declared, is_named, bool(alternative.changes)

    return sorted(found.values(), key=likelihood, reverse=True)


def _changes(recipe: Recipe, checked: Checked, missing: str | None, is_related: bool) -> Iterator[VersionChange]:
    """Unless its module `is_related` to the loaded ones, an application that merely holds a package does not count."""
    used = {canonical(package.name): package for package in checked.packages}
    for package in recipe.packages:
        old = used.get(canonical(package.name))
        is_wanted = old.version != package.version if old else bool(missing and package.brings(missing))
        if is_wanted and (is_related or closeness(recipe, package)):
            yield VersionChange(package, old)


def _is_forbidden(change: VersionChange, checked: Checked) -> bool:
    """Whether the project itself requires another version, so that `pip check` would end the build."""
    requirements = (entry.requirement for entry in checked.needs.declared if entry.runtime)
    ranges = [each.specifier for each in requirements if canonical(each.name) == canonical(change.new.name)]
    held = [each for each in ranges if change.old and satisfies(change.old.version, each)]
    return not all(satisfies(change.new.version, each) for each in held)


def _mends_range(change: VersionChange, checked: Checked) -> bool:
    requirements = (entry.requirement for entry in checked.needs.declared)
    ranges = [each.specifier for each in requirements if canonical(each.name) == canonical(change.new.name)]
    was_outside = change.old is not None and not all(satisfies(change.old.version, each) for each in ranges)
    return was_outside and all(satisfies(change.new.version, each) for each in ranges)
