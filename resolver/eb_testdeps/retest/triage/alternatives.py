"""Find the installed modules that might fix a failure: with another version of a package, or with a missing one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from eb_testdeps.check.checks import CheckResult
from eb_testdeps.check.fixes import closeness, satisfies
from eb_testdeps.check.supply.model import Package
from eb_testdeps.check.supply.recipe import Recipe
from eb_testdeps.model.hints import missing_module
from eb_testdeps.model.names import canonical, version_numbers, without_version
from eb_testdeps.record.model import TestResult
from eb_testdeps.support.text import some


@dataclass(frozen=True)
class VersionChange:
    """A package that a module would bring, and the package of that name that the tests have now, if any."""

    new: Package
    old: Package | None

    @property
    def is_downgrade(self) -> bool:
        return self.old is not None and version_numbers(self.new.version) < version_numbers(self.old.version)

    def __str__(self) -> str:
        text = f'{self.new.name} {self.new.version}'
        if self.old:
            text += f' in place of {self.old.version}'
        return text


@dataclass(frozen=True)
class Alternative:
    """A module to add, to swap in, or to load last so that its packages are no longer hidden."""

    module: str
    recipe: Recipe
    #: What the module would change among the packages that the tests are known to use.
    changes: tuple[VersionChange, ...]
    #: The module brings a package into the version range that the project declares.
    is_declared: bool
    #: The module takes the place of another version of itself, or hides a newer version of one of its packages.
    is_second_version: bool

    def __str__(self) -> str:
        if not self.changes:
            return self.module
        return f'{self.module} ({some(map(str, self.changes))})'


def find_alternatives(
    test: TestResult, checked: CheckResult, installed: Iterable[tuple[str, Recipe]], loaded: Sequence[str]
) -> list[Alternative]:
    """The modules to try for a failed test, the likeliest first.

    `installed` has the modules that the build could depend on, each with its recipe.
    """
    loaded_software = {without_version(module) for module in loaded}
    missing_import = missing_module(test.message)
    alternatives = {}
    for module, recipe in installed:
        is_software_loaded = without_version(module) in loaded_software
        changes = _version_changes(recipe, checked, missing_import)
        if not is_software_loaded:
            # An unrelated application that merely holds a package does not count.
            changes = [change for change in changes if closeness(recipe, change.new)]
        is_swap = is_software_loaded and module not in loaded
        if not changes and not is_swap:
            continue
        if any(_breaks_runtime_requirement(change, checked) for change in changes):
            continue
        is_declared = any(_enters_declared_range(change, checked) for change in changes)
        is_second_version = is_swap or any(change.is_downgrade for change in changes)
        alternatives[module] = Alternative(module, recipe, tuple(changes), is_declared, is_second_version)

    failure_text = '\n'.join([test.message, test.detail, test.stack])

    def likelihood(alternative: Alternative) -> tuple[bool, ...]:
        return alternative.is_declared, _is_mentioned(alternative, failure_text), bool(alternative.changes)

    return sorted(alternatives.values(), key=likelihood, reverse=True)


def _version_changes(recipe: Recipe, checked: CheckResult, missing_import: str | None) -> list[VersionChange]:
    """The recipe's packages that the tests use in another version, or that provide the missing import."""
    used = {canonical(package.name): package for package in checked.packages}
    changes = []
    for package in recipe.packages:
        old = used.get(canonical(package.name))
        if old:
            if old.version != package.version:
                changes.append(VersionChange(package, old))
        elif missing_import and package.brings(missing_import):
            changes.append(VersionChange(package, old=None))
    return changes


def _breaks_runtime_requirement(change: VersionChange, checked: CheckResult) -> bool:
    """Whether the project requires the old version and forbids the new one, so that `pip check` would end the build."""
    if change.old is None:
        return False
    for declared in checked.needs.declared:
        requirement = declared.requirement
        if not declared.runtime or canonical(requirement.name) != canonical(change.new.name):
            continue
        specifier = requirement.specifier
        if satisfies(change.old.version, specifier) and not satisfies(change.new.version, specifier):
            return True
    return False


def _enters_declared_range(change: VersionChange, checked: CheckResult) -> bool:
    """Whether the old version is outside the range that the project declares, and the new one inside it."""
    if change.old is None:
        return False
    specifiers = []
    for declared in checked.needs.declared:
        if canonical(declared.requirement.name) == canonical(change.new.name):
            specifiers.append(declared.requirement.specifier)
    if all(satisfies(change.old.version, specifier) for specifier in specifiers):
        return False
    return all(satisfies(change.new.version, specifier) for specifier in specifiers)


def _is_mentioned(alternative: Alternative, text: str) -> bool:
    """Whether the text has an import name of one of the packages that the module would change."""
    import_names: list[str] = []
    for change in alternative.changes:
        import_names.extend(change.new.modules)
    return any(name in text for name in import_names)
