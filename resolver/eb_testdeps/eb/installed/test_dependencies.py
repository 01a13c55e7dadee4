"""Choose installed modules for a suite that its easyconfig does not run, and so has no build dependencies for."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from eb_testdeps.check.fixes import closeness, satisfies
from eb_testdeps.check.supply.site import SiteModule
from eb_testdeps.check.worth_loading import WantedPackage
from eb_testdeps.eb.easyconfig.site import Provider, Site
from eb_testdeps.model.findings import NOTE, Code, Finding
from eb_testdeps.model.names import version_numbers, without_version
from eb_testdeps.support.text import some


@dataclass
class TestDependency:
    """A module that is loaded only for the tests."""

    provider: Provider
    #: The names of the packages that the module is loaded for.
    packages: list[str]

    @property
    def module_name(self) -> str:
        """The name that `module load` takes."""
        return self.provider.module.chain[-1]

    @property
    def finding(self) -> Finding:
        """The note that tells the user which module was loaded. `update` turns it into a build dependency."""
        message = f'loaded {self.module_name} for {some(self.packages, 6)}'
        entry = self.provider.recipe.entry
        return Finding(Code.HELPER, NOTE, message, self.packages[0], entry=entry, parameter='builddependencies')

    def provides(self, requirement: WantedPackage) -> bool:
        return any(requirement.is_met_by(package) for package in self.provider.recipe.packages)


class Generation:
    """The modules of one test run. A further module fits in if it is for their Python, and would replace none."""

    def __init__(
        self, site: Site, tested_module: SiteModule, loaded_modules: Sequence[str], swapped_modules: Collection[str]
    ) -> None:
        self._graph = site.graph
        #: In a hierarchy, the modules that must be loaded before the tested one.
        self._parents = set(tested_module.chain[:-1])
        self._loaded_by_software = {without_version(name): name for name in loaded_modules}
        self._pythons = {name for name in loaded_modules if 'Python' in name.split('/')}
        #: The modules of --with are loaded last, so they win over whatever another module loads.
        self._swapped_software = {without_version(name) for name in swapped_modules}

    def add(self, module: SiteModule) -> None:
        """Count a module as loaded, with those that it loads."""
        for name in self._names_loaded_by(module):
            self._loaded_by_software.setdefault(without_version(name), name)

    def fits(self, module: SiteModule) -> bool:
        """Whether loading a module would add something, and change nothing that is loaded."""
        names = self._names_loaded_by(module)
        if without_version(module.chain[-1]) in self._loaded_by_software:
            return False
        if self._pythons.isdisjoint(names):
            return False
        has_its_parents_loaded = set(module.chain[:-1]) <= set(self._loaded_by_software.values())
        shares_our_parents = self._parents <= names
        if not has_its_parents_loaded and not shares_our_parents:  # it is on another branch of the hierarchy
            return False
        return not any(self._would_replace_a_module(name) for name in names)

    def _would_replace_a_module(self, name: str) -> bool:
        software = without_version(name)
        if software in self._swapped_software:
            return False
        return self._loaded_by_software.get(software, name) != name

    def _names_loaded_by(self, module: SiteModule) -> set[str]:
        return {loaded.chain[-1] for loaded in self._graph.loaded_with(module)}


def choose_test_dependencies(
    requirements: Iterable[WantedPackage],
    site: Site,
    tested_module: SiteModule,
    loaded_modules: Sequence[str],
    swapped_modules: Collection[str],
) -> list[TestDependency]:
    """Choose a module for each requirement that an installed module of the same toolchain generation provides.

    `loaded_modules` are those that the tests have anyway.
    """
    generation = Generation(site, tested_module, loaded_modules, swapped_modules)
    chosen: list[TestDependency] = []
    for requirement in requirements:
        dependency = _first_that_provides(requirement, chosen)
        if dependency is None:
            provider = _best_provider(requirement, site, generation)
            if provider is None:
                continue
            generation.add(provider.module)
            dependency = TestDependency(provider, packages=[])
            chosen.append(dependency)
        if requirement.name not in dependency.packages:
            dependency.packages.append(requirement.name)
    return chosen


def _first_that_provides(requirement: WantedPackage, dependencies: Iterable[TestDependency]) -> TestDependency | None:
    for dependency in dependencies:
        if dependency.provides(requirement):
            return dependency
    return None


def _best_provider(requirement: WantedPackage, site: Site, generation: Generation) -> Provider | None:
    """The best installed module for a requirement. A version outside the declared range is better than none."""
    providers = site.providers(requirement.name) or site.providers(requirement.module or requirement.name)
    candidates = []
    for provider in providers:
        # An application that merely bundles the package has no closeness to it, and will not do.
        if closeness(provider.recipe, provider.package) and generation.fits(provider.module):
            candidates.append(provider)

    def preference(provider: Provider) -> tuple[object, ...]:
        recipe = provider.recipe
        package = provider.package
        is_in_range = satisfies(package.version, requirement.specifier)
        plainness = (-len(recipe.suffix), -len(recipe.name))
        return is_in_range, closeness(recipe, package), plainness, version_numbers(package.version)

    return max(candidates, key=preference, default=None)
