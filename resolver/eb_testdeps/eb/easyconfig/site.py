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
    """An installed module, with one of its packages."""

    module: SiteModule
    recipe: Recipe
    package: Package


@dataclass(frozen=True)
class Site:
    """The modules that a user can load. EasyBuild must have been set up."""

    #: The user's environment, from before that.
    env: Mapping[str, str]

    @cached_property
    def modules(self) -> list[SiteModule]:
        """Those of EasyBuild's own folder, and then those of the module path."""
        return site_modules(module_folders(self.env), self.env)

    @cached_property
    def easyconfigs(self) -> dict[SiteModule, Easyconfig]:
        """The copy in each installation, if there is one that can be read."""
        found = {}
        for module in self.modules:
            with contextlib.suppress(InputError):
                if path := module.easyconfig:
                    found[module] = Easyconfig.read(path)
        return found

    @property
    def recipes(self) -> list[tuple[str, Recipe]]:
        """Each module as `module load` calls it, with its recipe."""
        return [(module.chain[-1], easyconfig.recipe) for module, easyconfig in self.easyconfigs.items()]

    @cached_property
    def graph(self) -> ModuleGraph:
        """Which of them load which."""
        return ModuleGraph(self.modules)

    @cached_property
    def _index(self) -> Index:
        return Index.of(easyconfig.recipe for easyconfig in self.easyconfigs.values())

    @cached_property
    def _by_easyconfig(self) -> dict[str, SiteModule]:
        return {easyconfig.path: module for module, easyconfig in reversed(self.easyconfigs.items())}

    def providers(self, name: str) -> list[Provider]:
        """The modules that bring a distribution or an import name."""
        found = self._index.providers(name)
        return [Provider(self._by_easyconfig[recipe.path], recipe, package) for recipe, package in found]

    def read_ahead(self) -> None:
        """Read all that is kept, so that forked processes share it."""
        for name in ('graph', '_index', '_by_easyconfig'):
            getattr(self, name)
        search_toolchain('')  # the first search imports all toolchains

    def called(self, name: str) -> list[SiteModule]:
        """The modules with that full name; failing that, those that go by it."""
        exact = [module for module in self.modules if module.name == name]
        return exact or [module for module in self.modules if module.is_called(name)]
