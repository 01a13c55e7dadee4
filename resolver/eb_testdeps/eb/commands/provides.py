"""`provides`: find the easyconfigs on the robot path that provide a Python package."""

from __future__ import annotations

from packaging.requirements import Requirement

from eb_testdeps.check.fixes import closeness, satisfies
from eb_testdeps.check.supply.index import Index
from eb_testdeps.check.supply.model import Package
from eb_testdeps.check.supply.recipe import Recipe
from eb_testdeps.eb.easyconfig.catalogue import toolchain_hierarchy


def providers_of(wanted: Requirement, index: Index, toolchain: tuple[str, str] | None) -> list[tuple[Recipe, Package]]:
    """The recipes that meet a requirement, each with its package.

    An easyconfig of the package itself comes before a bundle, and a bundle before an application that contains it.
    With a `toolchain`, only the recipes count that a build with that toolchain can depend on.
    """
    candidates = index.providers(wanted.name)
    if not candidates:  # the name may be that of a submodule
        candidates = index.providers(wanted.name.partition('.')[0])

    providers = []
    for recipe, package in candidates:
        if not satisfies(package.version, wanted.specifier):
            continue
        if toolchain and recipe.toolchain not in toolchain_hierarchy(*toolchain):
            continue
        providers.append((recipe, package))
    return sorted(providers, key=_sort_key)


def _sort_key(provider: tuple[Recipe, Package]) -> tuple[int, str]:
    recipe, package = provider
    return -closeness(recipe, package), recipe.module
