"""`provides`: the easyconfigs on the robot path that bring a package."""

from __future__ import annotations

from packaging.requirements import Requirement

from eb_testdeps.check.fixes import closeness, satisfies
from eb_testdeps.check.supply.index import Index
from eb_testdeps.check.supply.model import Package
from eb_testdeps.check.supply.recipe import Recipe
from eb_testdeps.eb.easyconfig.catalogue import toolchains_below


def providers_of(wanted: Requirement, index: Index, toolchain: tuple[str, str] | None) -> list[tuple[Recipe, Package]]:
    """Each with its package, the likeliest first. With a `toolchain`, only what a build with that can use."""
    found = index.providers(wanted.name) or index.providers(wanted.name.partition('.')[0])
    found = [(recipe, package) for recipe, package in found if satisfies(package.version, wanted.specifier)]
    if toolchain:
        found = [(recipe, package) for recipe, package in found if recipe.toolchain in toolchains_below(*toolchain)]
    return sorted(found, key=lambda pair: (-closeness(*pair), pair[0].module))
