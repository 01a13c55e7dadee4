"""What a set of easyconfigs promises, with nothing installed."""

from __future__ import annotations

import platform
from collections.abc import Sequence
from dataclasses import dataclass, field

from eb_testdeps.check.supply.model import Package, Supply
from eb_testdeps.check.supply.recipe import Recipe
from eb_testdeps.check.supply.stdlib import markers_for, standard_library, version_tuple
from eb_testdeps.model.findings import Finding, undecided
from eb_testdeps.model.names import canonical, spellings


@dataclass
class Closure:
    """An easyconfig's dependencies, and theirs."""

    #: In the order in which they are loaded.
    recipes: list[Recipe] = field(default_factory=list)
    #: Why dependencies are missing from those.
    gaps: list[str] = field(default_factory=list)

    @property
    def python(self) -> str | None:
        """The version of the Python among them."""
        return next((recipe.version for recipe in self.recipes if recipe.name == 'Python'), None)

    @property
    def findings(self) -> list[Finding]:
        """A warning for each gap."""
        return [undecided(f'{gap}, so what it brings is not known') for gap in self.gaps]


def supply_from_easyconfigs(
    closure: Sequence[Recipe], promised: Sequence[Package] = (), gaps: Sequence[str] = ()
) -> Supply:
    """The supply of a build with these dependencies.

    `closure` is in the order of loading, so that the last wins. `promised` is what the build itself adds, and `gaps`
    say why dependencies are missing from the closure.
    """
    python = next((recipe.version for recipe in reversed(closure) if recipe.name == 'Python'), None)
    if python is None:
        gaps = [*gaps, 'no dependency is Python, so the tests get the packages of some other Python']
    elif version_tuple(python) < (3,):
        gaps = [*gaps, 'the standard library of Python 2 is not known']
    version = python or platform.python_version()
    packages = (*reversed(promised), *(package for recipe in reversed(closure) for package in recipe.packages))
    return Supply(
        markers_for(version),
        packages,
        standard_library(version),
        unknown_providers=tuple(gaps),
        mentioned=_mentioned(closure),
    )


def _mentioned(closure: Sequence[Recipe]) -> dict[str, str]:
    """The names that these easyconfigs may bring without listing them, each with the reason to think so."""
    reasons = {}
    for recipe in closure:
        # A C++ library such as flatbuffers has the name of its Python bindings, but is not built with Python.
        if recipe.python and not any(recipe.is_about(name) for name, _, _ in recipe.contents):
            reasons.update(dict.fromkeys(spellings(recipe.name), f'the dependency {recipe.module} has that name'))
        for name in recipe.sanity_check_imports:
            reasons[canonical(name)] = f'the sanity check of {recipe.module} mentions it'
    return reasons
