"""A site's installed modules with their easyconfigs. Each is read once, however many modules are tested."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from easybuild.tools.toolchain.utilities import search_toolchain

from eb_testdeps.check.supply.index import Index
from eb_testdeps.check.supply.model import Package
from eb_testdeps.check.supply.recipe import Recipe
from eb_testdeps.check.supply.site import ModuleGraph, SiteModule, site_modules
from eb_testdeps.eb.config import module_folders
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.support.errors import InputError


class Provider(NamedTuple):
    """An installed module, with one of the Python packages that it provides."""

    module: SiteModule
    recipe: Recipe
    package: Package


@dataclass(frozen=True)
class Site:
    """The modules that a user can load. EasyBuild must have been configured."""

    #: The user's environment, from before EasyBuild was configured.
    env: Mapping[str, str]

    @cached_property
    def modules(self) -> list[SiteModule]:
        """The modules in EasyBuild's install path, and then those on MODULEPATH."""
        return site_modules(module_folders(self.env), self.env)

    @cached_property
    def easyconfigs(self) -> dict[SiteModule, Easyconfig]:
        """The easyconfig that EasyBuild has copied into each installation, where there is a readable one."""
        easyconfigs = {}
        for module in self.modules:
            with contextlib.suppress(InputError):
                path = module.easyconfig
                if path:
                    easyconfigs[module] = Easyconfig.read(path)
        return easyconfigs

    @property
    def recipes(self) -> list[tuple[str, Recipe]]:
        """Each module's name for `module load`, with its recipe."""
        return [(module.chain[-1], easyconfig.recipe) for module, easyconfig in self.easyconfigs.items()]

    @cached_property
    def graph(self) -> ModuleGraph:
        """Which modules load which."""
        return ModuleGraph(self.modules)

    def modules_named(self, name: str) -> list[SiteModule]:
        """The modules with this full name, or else those that `module load` knows by this name."""
        exact_matches = [module for module in self.modules if module.name == name]
        if exact_matches:
            return exact_matches
        return [module for module in self.modules if module.is_called(name)]

    def providers(self, name: str) -> list[Provider]:
        """The modules that provide a distribution or an import name."""
        providers = []
        for recipe, package in self._index.providers(name):
            providers.append(Provider(self._module_by_easyconfig[recipe.path], recipe, package))
        return providers

    def preload(self) -> None:
        """Fill all caches now, so that processes which are forked later share them."""
        for cached in ('graph', '_index', '_module_by_easyconfig'):
            getattr(self, cached)
        search_toolchain('')  # the first search imports all toolchains

    @cached_property
    def _index(self) -> Index:
        return Index.of(easyconfig.recipe for easyconfig in self.easyconfigs.values())

    @cached_property
    def _module_by_easyconfig(self) -> dict[str, SiteModule]:
        modules: dict[str, SiteModule] = {}
        for module, easyconfig in self.easyconfigs.items():
            modules.setdefault(easyconfig.path, module)
        return modules
