"""Choose the installed modules that a found suite gets, in place of the build dependencies that its recipe lacks."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from eb_testdeps.check.fixes import closeness, satisfies
from eb_testdeps.check.supply.site import SiteModule
from eb_testdeps.check.worth_loading import Wanted
from eb_testdeps.eb.easyconfig.site import Provider, Site
from eb_testdeps.model.findings import NOTE, Code, Finding
from eb_testdeps.model.names import version_numbers, without_version
from eb_testdeps.support.text import some


@dataclass
class TestDependency:
    """A module that is loaded only for the tests."""

    provider: Provider
    #: The packages that it is loaded for.
    packages: list[str]

    @property
    def finding(self) -> Finding:
        """The note that says so. `update` makes a build dependency of it."""
        message = f'loaded {self.provider.module.chain[-1]} for {some(self.packages, 6)}'
        entry = self.provider.recipe.entry
        return Finding(Code.HELPER, NOTE, message, self.packages[0], entry=entry, parameter='builddependencies')


def choose_helpers(
    wanted: Iterable[Wanted], site: Site, tested: SiteModule, loaded: Sequence[str], swaps: Collection[str]
) -> list[TestDependency]:
    """A module for each package that one of the same generation brings. `loaded` is what the tests have anyway."""
    generation = Generation(site, tested, loaded, swaps)
    helpers: list[TestDependency] = []
    for each in wanted:
        helper = next((one for one in helpers if any(map(each.is_met_by, one.provider.recipe.packages))), None)
        if helper is None and (provider := _best_for(each, site, generation)):
            generation.add(provider.module)
            helpers.append(helper := TestDependency(provider, []))
        if helper and each.name not in helper.packages:
            helper.packages.append(each.name)
    return helpers


def _best_for(wanted: Wanted, site: Site, generation: Generation) -> Provider | None:
    """A version outside the declared range is better than none. An application that merely holds it will not do."""

    def preference(provider: Provider) -> tuple[object, ...]:
        _, recipe, package = provider
        plain = -len(recipe.suffix), -len(recipe.name)
        is_in_range = satisfies(package.version, wanted.specifier)
        return is_in_range, closeness(recipe, package), plain, version_numbers(package.version)

    providers = site.providers(wanted.name) or site.providers(wanted.module or wanted.name)
    related = (each for each in providers if closeness(each.recipe, each.package))
    return max((each for each in related if generation.has_room_for(each.module)), key=preference, default=None)


class Generation:
    """The modules of one test run. Another belongs to them if it is for their Python, and would replace none."""

    def __init__(self, site: Site, tested: SiteModule, loaded: Sequence[str], swaps: Collection[str] = ()) -> None:
        self._graph, self._parents = site.graph, set(tested.chain[:-1])
        self._loaded = {without_version(name): name for name in loaded}
        self._pythons = {name for name in loaded if 'Python' in name.split('/')}
        #: These are loaded last, and so win anyway.
        self._swapped = set(map(without_version, swaps))

    def add(self, module: SiteModule) -> None:
        """Count it as loaded."""
        self._loaded = {**{without_version(name): name for name in self._names_of(module)}, **self._loaded}

    def has_room_for(self, module: SiteModule) -> bool:
        """Whether loading it would add something, and change nothing."""
        names = self._names_of(module)
        if without_version(module.chain[-1]) in self._loaded or self._pythons.isdisjoint(names):
            return False
        is_on_our_branch = set(module.chain[:-1]) <= set(self._loaded.values()) or self._parents <= names
        kept = (name for name in names if without_version(name) not in self._swapped)
        return is_on_our_branch and all(self._loaded.get(without_version(name), name) == name for name in kept)

    def _names_of(self, module: SiteModule) -> set[str]:
        return {each.chain[-1] for each in self._graph.loaded_with(module)}
