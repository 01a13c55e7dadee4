"""Predict a build's Python packages from the easyconfigs of its dependencies, with nothing installed."""

from __future__ import annotations

import platform
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from eb_testdeps.check.supply.model import Package, Supply
from eb_testdeps.check.supply.recipe import Recipe
from eb_testdeps.check.supply.stdlib import markers_for, standard_library, version_tuple
from eb_testdeps.model.findings import Finding, undecided
from eb_testdeps.model.names import canonical, spellings


@dataclass
class Closure:
    """The direct and indirect dependencies of an easyconfig."""

    #: The dependencies, in the order in which their modules are loaded.
    recipes: list[Recipe] = field(default_factory=list)
    #: For each dependency that is missing from `recipes`, the reason.
    gaps: list[str] = field(default_factory=list)

    @property
    def python(self) -> str | None:
        """The version of the first Python among the dependencies."""
        return _python_version(self.recipes)

    @property
    def findings(self) -> list[Finding]:
        """A warning for each dependency that could not be read."""
        return [undecided(f'{gap}, so what it brings is not known') for gap in self.gaps]


def supply_from_easyconfigs(
    closure: Sequence[Recipe], promised: Sequence[Package] = (), gaps: Sequence[str] = ()
) -> Supply:
    """The packages that a build will have.

    :param closure: The dependencies in the order of loading. The packages of a later one hide those of an earlier one.
    :param promised: The packages that the build itself installs.
    :param gaps: The reasons why dependencies are missing from `closure`.
    """
    python = _python_version(reversed(closure))
    unknown_providers = list(gaps)
    if python is None:
        unknown_providers.append('no dependency is Python, so the tests get the packages of some other Python')
    elif version_tuple(python) < (3,):
        unknown_providers.append('the standard library of Python 2 is not known')

    packages = list(reversed(promised))
    for recipe in reversed(closure):
        packages += recipe.packages

    version = python or platform.python_version()
    return Supply(
        markers=markers_for(version),
        packages=tuple(packages),
        importable=standard_library(version),
        unknown_providers=tuple(unknown_providers),
        mentioned=_mentioned_packages(closure),
    )


def _python_version(recipes: Iterable[Recipe]) -> str | None:
    for recipe in recipes:
        if recipe.name == 'Python':
            return recipe.version
    return None


def _mentioned_packages(closure: Sequence[Recipe]) -> dict[str, str]:
    """The packages that the easyconfigs may install without listing them, each with the reason to think so."""
    reasons = {}
    for recipe in closure:
        # A C++ library such as flatbuffers has the name of its Python bindings, but is not built with Python.
        if recipe.python and not _lists_package_of_same_name(recipe):
            for name in spellings(recipe.name):
                reasons[name] = f'the dependency {recipe.module} has that name'
        if recipe.python:
            for name in recipe.components:
                reasons[canonical(name)] = f'{recipe.module} has a component of that name'
        for name in recipe.sanity_check_imports:
            reasons[canonical(name)] = f'the sanity check of {recipe.module} mentions it'
    return reasons


def _lists_package_of_same_name(recipe: Recipe) -> bool:
    return any(recipe.is_about(package.name) for package in recipe.contents)
