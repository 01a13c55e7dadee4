"""Choose how to give a build a package, in a way that upstream would merge.

That is a dependency from the build's toolchain generation, or else an entry of `exts_list`. It is never a second
version of a package that the generation has.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from eb_testdeps.check.porting import SYSTEM, best_to_port, port_command
from eb_testdeps.check.supply.index import Index
from eb_testdeps.check.supply.model import Package
from eb_testdeps.check.supply.recipe import Recipe
from eb_testdeps.model.findings import Finding
from eb_testdeps.model.hints import ONE_VERSION_RULE
from eb_testdeps.model.names import canonical, version_numbers, without_version
from eb_testdeps.support.text import some

#: An easyconfig, and the package in it that was searched for.
_Provider = tuple[Recipe, Package]


class _DependencyList(NamedTuple):
    parameter: str
    #: How the text of a fix refers to it.
    phrase: str


_FOR_BUILDING = _DependencyList('builddependencies', 'builddependencies')
_FOR_RUNNING = _DependencyList('dependencies', 'dependencies (not builddependencies: the package itself needs it)')
_FOR_SANITY_CHECK = _DependencyList('dependencies', 'dependencies (the sanity check loads no builddependencies)')
EXTENSIONS = 'exts_list'
_GCC_TOOLCHAINS = ('GCC', 'gfbf', 'gompi', 'foss')
_BUNDLE_NAME = re.compile(r'(^|[-_])bundle([-_]|$)', re.IGNORECASE)

# How well an easyconfig suits as the dependency for a package that it installs, from worst to best.
_APPLICATION = 0
_GENERAL_BUNDLE = 1
_DEDICATED_EASYCONFIG = 2
_TEST_BUNDLE = 3


@dataclass(frozen=True)
class Fix:
    """What to do about a package that is missing, or has the wrong version."""

    #: None if nothing is known to help.
    text: str | None
    #: The dependency to add, as Python source.
    entry: str | None = None
    #: The easyconfig parameter to add `entry` to. For `exts_list` there is no `entry`, which would need a checksum.
    parameter: str | None = None
    #: Two modules, in the order in which to load them.
    order: tuple[str, ...] = ()

    def apply_to(self, finding: Finding) -> Finding:
        """Return a copy of a finding that carries this fix."""
        return replace(finding, fix=self.text, entry=self.entry, parameter=self.parameter, order=self.order)


NO_FIX = Fix(None)


@dataclass(frozen=True)
class Catalogue:
    """The easyconfigs that a build could depend on.

    The index and the toolchains are slow to get, so they are given as functions and called on first use.
    """

    load: Callable[[], Index] = Index
    #: Returns the build's toolchain and its subtoolchains. If there are none, all easyconfigs for `python` count.
    toolchains: Callable[[], Sequence[tuple[str, str]]] = tuple
    #: The version of the build's Python.
    python: str | None = None
    is_installed: Callable[[Recipe], bool] = lambda _: False
    #: The name of the software being built, which cannot depend on itself.
    building: str = ''
    #: The version of each dependency that the build already has, by name.
    present: dict[str, str] = field(default_factory=dict)
    #: Whether the test run loads any installed module that it needs. A fix is then to install one, not to add it.
    loads_by_itself: bool = False
    #: Whether the fixes are for the sanity check, which does not load the build dependencies.
    is_for_sanity_check: bool = False

    @cached_property
    def _index(self) -> Index:
        return self.load()

    @cached_property
    def _toolchains(self) -> Sequence[tuple[str, str]]:
        return self.toolchains()

    @property
    def _is_generation_known(self) -> bool:
        return bool(self._toolchains or self.python)

    def modules_of(self, distribution: str) -> set[str]:
        """The import names that the easyconfigs give a distribution."""
        modules: set[str] = set()
        for _, package in self._index.providers(distribution):
            if canonical(package.name) == canonical(distribution):
                modules.update(package.modules)
        return modules

    def distribution_of(self, module: str) -> str | None:
        """The distribution that provides an import name; None if the easyconfigs disagree, or the names are equal."""
        names = {canonical(package.name): package.name for _, package in self._index.providers(module)}
        if len(names) != 1 or canonical(module) in names:
            return None
        [name] = names.values()
        return name

    def recipes_named(self, name: str) -> list[Recipe]:
        """The easyconfigs of one piece of software that the build could depend on."""
        return [recipe for recipe in self._index.recipes_named(name) if self.could_load(recipe)]

    def knows(self, module: str) -> bool:
        """Whether an easyconfig of the build's generation provides an import name.

        Other generations do not count, since the name may be part of another package there.
        """
        if not self._is_generation_known:
            return bool(self._index.providers(module))
        return any(self.is_usable(recipe) for recipe, _ in self._index.providers(module))

    def is_usable(self, recipe: Recipe) -> bool:
        """Whether the build could depend on an easyconfig, and keep the dependencies that it has."""
        return self.could_load(recipe) and self.present.get(recipe.name, recipe.version) == recipe.version

    def could_load(self, recipe: Recipe) -> bool:
        """Whether the build could depend on an easyconfig, judging by the toolchain and the version of Python."""
        if canonical(recipe.name) == canonical(self.building):
            return False
        if recipe.name == 'Python' and self.python:  # the build has its Python already
            return False
        if not self._toolchains:
            return self.python is not None and recipe.python == self.python
        # The system toolchain is below every other, but its Python packages are for another Python.
        if recipe.toolchain == SYSTEM and (len(self._toolchains) > 1 or recipe.python != self.python):
            return False
        if recipe.toolchain not in self._toolchains:
            return False
        return not self.python or recipe.python in (self.python, None)

    def other_version(self, name: str, version: str) -> str | None:
        """The version that a dependency on this one would replace, or the generation's newer one; None if neither."""
        present = self.present.get(name, version)
        if present != version:
            return present
        for recipe, package in self._index.providers(name):
            is_newer = version_numbers(package.version) > version_numbers(version)
            if is_newer and self.could_load(recipe) and closeness(recipe, package) > _APPLICATION:
                return package.version
        return None

    def fix(
        self, name: str, module: str | None, specifier: SpecifierSet, runtime: bool = False, is_declared: bool = False
    ) -> Fix:
        """The best way to give the build a package that it lacks.

        :param name: The name of the distribution, or the import name if no other is known.
        :param module: An import name to search by, if no easyconfig has `name`.
        :param runtime: Whether the software itself needs the package, and not only its build or its tests.
        :param is_declared: Whether `name` is known to be the name of a distribution.
        """
        is_enough_to_install = self.loads_by_itself and not runtime
        if is_enough_to_install:
            advice = f'install a module that provides {name}{specifier}'
        else:
            advice = f'add a module that provides {name}{specifier} to {self._list_for(runtime).phrase}'
        if not self._index:
            return Fix(advice)
        if not self._is_generation_known:
            return Fix(f'{advice}; `eb-testdeps provides {name}` lists the easyconfigs that do')

        providers = self._index.providers(name)
        if module and not providers:
            providers = self._index.providers(module)
        usable = self._usable(providers)

        # A module that is only loaded beside the installed software may well depend on that.
        candidates = usable if is_enough_to_install else self._without_cycles(usable)
        best = self._best_provider(candidates, specifier) or self._best_provider(candidates, SpecifierSet())
        if best and is_enough_to_install:
            return self._install_fix(best[0])
        if best:
            return self._add_dependency_fix(*best, self._list_for(runtime), specifier)

        if not self.loads_by_itself:
            extension = self._extension_of_same_software(providers, specifier)
            if extension:
                return Fix(_extension_advice(extension.name, extension.version), parameter=EXTENSIONS)

        for recipe, package in self._in_higher_toolchains(providers):
            if satisfies(package.version, specifier):
                if is_enough_to_install:
                    return self._install_fix(recipe)
                filename = os.path.basename(recipe.path)
                toolchain = '/'.join(recipe.toolchain)
                text = f'{advice}; {filename} provides it, but needs the toolchain {toolchain}'
                if not self.is_only_in_higher_bundle(package.name):
                    return Fix(text)
                text += f'; or, if it is pure Python, {_extension_advice(package.name, package.version)}'
                return Fix(text, parameter=EXTENSIONS)

        reason = self._why_none_fits(providers, usable)
        toolchain_versions = dict(self._toolchains)
        to_port = best_to_port(_dedicated_easyconfigs(providers, specifier), self.python or '', toolchain_versions)
        if to_port and not usable:
            text = f'{reason}; port an older one with `{port_command(to_port, toolchain_versions)}`'
            return Fix(f'{text}, or add it to exts_list', parameter=EXTENSIONS)
        if is_enough_to_install:
            return Fix(f'{reason}; add it to exts_list, or {advice}')
        if not providers and not is_declared:  # the name may be one of the project's own modules
            return Fix(f'{reason}; if it is a package on PyPI, add it to exts_list')
        version = _version_for_extension(usable or providers, specifier)
        return Fix(f'{reason}; {_extension_advice(name, version)}', parameter=EXTENSIONS)

    def fix_for_version(self, package: Package, specifier: SpecifierSet, runtime: bool = False) -> Fix:
        """What to do about a package that the build has, but in a version outside a range."""
        owner = without_version(package.owner or '')
        if owner and canonical(owner) == canonical(self.building):
            return Fix(f'give {package.name} a version in the range {specifier}, in exts_list', parameter=EXTENSIONS)

        best = self._best_provider(self._without_cycles(self._overriding_providers(package)), specifier)
        if best:
            return self._add_dependency_fix(*best, self._list_for(runtime), specifier)

        pin = f'the pin {package.name}{specifier}'
        if runtime:
            return Fix(f'loosen {pin} with a patch, since {ONE_VERSION_RULE}')
        return Fix(f'deselect or patch any tests that fail because of {pin}, since {ONE_VERSION_RULE}')

    def versions_to_depend_on(self, name: str, present: Package | None) -> list[str | None]:
        """The versions that a dependency from the generation would bring. `present` is what the build has already."""
        if present:
            providers = self._overriding_providers(present)
        else:
            all_providers = self._index.providers(name)
            providers = self._usable(all_providers) + self._in_higher_toolchains(all_providers)
        return [package.version for _, package in self._without_cycles(providers)]

    def is_only_in_higher_bundle(self, name: str) -> bool:
        """Whether only a bundle for a fuller toolchain has a package. Upstream repeats a pure one as an extension."""
        providers = self._index.providers(name)
        kinds = {closeness(*provider) for provider in self._in_higher_toolchains(providers)}
        return kinds == {_GENERAL_BUNDLE} and not self._without_cycles(self._usable(providers))

    def versions_in_applications(self, name: str) -> set[str | None]:
        """The versions in which the generation has a package at all, be it only as part of other software."""
        return {package.version for recipe, package in self._index.providers(name) if recipe.python == self.python}

    def _overriding_providers(self, package: Package) -> list[_Provider]:
        """Upstream does let the easyconfig of a package override an older copy in Python or in a bundle."""
        owner = without_version(package.owner or '')
        newer = []
        for recipe, candidate in self._index.providers(package.name):
            is_newer = version_numbers(candidate.version) > version_numbers(package.version)
            if is_newer and recipe.name != owner and recipe.name not in self.present and self.is_usable(recipe):
                newer.append((recipe, candidate))
        return newer

    def _usable(self, providers: Sequence[_Provider]) -> list[_Provider]:
        return [(recipe, package) for recipe, package in providers if self.is_usable(recipe)]

    def _in_higher_toolchains(self, providers: Sequence[_Provider]) -> list[_Provider]:
        """The providers that a build with a fuller toolchain could depend on. Those built with GCC come first."""
        higher = []
        for recipe, package in providers:
            if self._needs_higher_toolchain(recipe) and closeness(recipe, package) > _APPLICATION:
                higher.append((recipe, package))
        return sorted(higher, key=lambda provider: provider[0].toolchain[0] not in _GCC_TOOLCHAINS)

    def _extension_of_same_software(self, providers: Sequence[_Provider], specifier: SpecifierSet) -> Package | None:
        """The package, if an easyconfig of the software being built has it as an extension. The nearest one counts."""
        for recipe, package in sorted(providers, key=self._generation_distance):
            is_same_software = canonical(recipe.name) == canonical(self.building)
            if not is_same_software or recipe.is_about(package.name):
                continue
            if package.version and satisfies(package.version, specifier):
                return package
        return None

    def _best_provider(self, usable: Sequence[_Provider], specifier: SpecifierSet) -> _Provider | None:
        fitting = []
        for recipe, package in usable:
            if self._is_worth_depending_on(recipe, package) and satisfies(package.version, specifier):
                fitting.append((recipe, package))
        return max(fitting, key=self._preference, default=None)

    def _is_worth_depending_on(self, recipe: Recipe, package: Package) -> bool:
        return self._closeness(recipe, package) > _APPLICATION

    def _without_cycles(self, providers: Sequence[_Provider]) -> list[_Provider]:
        """The providers that are worth depending on, and that do not depend on the software being built."""
        worthwhile = [provider for provider in providers if self._is_worth_depending_on(*provider)]
        return [(recipe, package) for recipe, package in worthwhile if not self._would_make_a_cycle(recipe)]

    def _would_make_a_cycle(self, recipe: Recipe) -> bool:
        """Whether an easyconfig depends on the software being built, as Python-bundle-PyPI does on poetry."""
        names = set(recipe.dependencies)
        pending = list(names)
        while pending and self.building not in names:
            for dependency in self.recipes_named(pending.pop()):
                pending += set(dependency.dependencies) - names
                names.update(dependency.dependencies)
        return self.building in names

    def _preference(self, provider: _Provider) -> tuple[object, ...]:
        """A sort key that is highest for the provider to recommend."""
        recipe, package = provider
        return (
            self.is_installed(recipe),
            self._closeness(recipe, package),
            -len(recipe.suffix),
            -len(recipe.name),  # Pillow before Pillow-SIMD
            version_numbers(package.version),
            recipe.version,
        )

    def _closeness(self, recipe: Recipe, package: Package) -> int:
        """Like `closeness`, but highest for a bundle made for the tests of this software, such as astropy-testing."""
        test_bundle_name = rf'{re.escape(canonical(self.building))}-test[\w-]*'
        if re.fullmatch(test_bundle_name, canonical(recipe.name)):
            return _TEST_BUNDLE
        return closeness(recipe, package)

    def _generation_distance(self, provider: _Provider) -> list[int]:
        """A sort key that is lowest for the generation nearest to the build's, judging by the version of Python."""
        recipe, _ = provider
        pairs = zip(version_numbers(recipe.python), version_numbers(self.python))
        differences = [abs(theirs - ours) for theirs, ours in pairs]
        return differences or [sys.maxsize]

    def _needs_higher_toolchain(self, recipe: Recipe) -> bool:
        """Whether an easyconfig is for the build's Python, but for a toolchain above the build's (foss above gfbf)."""
        if not self._toolchains or self.python is None:
            return False
        toolchain_name = recipe.toolchain[0]
        return recipe.python == self.python and toolchain_name not in dict(self._toolchains)

    def _why_none_fits(self, providers: Sequence[_Provider], usable: Sequence[_Provider]) -> str:
        """Say why no provider can be recommended. `usable` are the providers that the build could use."""
        if usable:
            applications = sorted({recipe.name for recipe, _ in usable})
            return f'in this toolchain generation it only comes as part of {some(applications)}'
        if providers:
            return 'no easyconfig of this toolchain generation provides it'
        return 'no easyconfig provides it'

    def _install_fix(self, recipe: Recipe) -> Fix:
        if self.is_installed(recipe):
            text = f'pass --with {recipe.module}'
        else:
            text = f'install {recipe.entry}, from {os.path.basename(recipe.path)}'
        return Fix(text, entry=recipe.entry, parameter='builddependencies')

    def _list_for(self, is_runtime: bool) -> _DependencyList:
        if is_runtime:
            return _FOR_RUNNING
        return _FOR_SANITY_CHECK if self.is_for_sanity_check else _FOR_BUILDING

    def _add_dependency_fix(
        self, recipe: Recipe, package: Package, dependency_list: _DependencyList, specifier: SpecifierSet
    ) -> Fix:
        if recipe.name in self.present:
            return Fix(f'{recipe.entry} is a dependency and should bring it: check that module, and the import path')
        text = f'add {recipe.entry} to {dependency_list.phrase}'
        if not recipe.is_about(package.name):
            text += f' (it brings {package.name} {package.version})'
        if not satisfies(package.version, specifier):
            text += f'; that is outside the pin {package.name}{specifier}, but {ONE_VERSION_RULE}'
        return Fix(text, entry=recipe.entry, parameter=dependency_list.parameter)


class CatalogueWithoutIndex(Catalogue):
    """For finding out whether anything is wrong at all, before the index is made, which takes seconds.

    It knows every name, so a check with it has at least the errors of a check with the index.
    """

    def knows(self, module: str) -> bool:
        return True


def satisfies(version: str | None, specifier: SpecifierSet) -> bool:
    """Whether a version is in a range. A version that is unknown, or not valid by PEP 440, is assumed to be."""
    if version is None:
        return True
    try:
        return specifier.contains(Version(version), prereleases=True)
    except InvalidVersion:
        return True


def closeness(recipe: Recipe, package: Package) -> int:
    """How well an easyconfig suits as the dependency for one of its packages.

    The result is 2 for an easyconfig of the package itself, 1 for a general bundle, and 0 for an application that
    happens to include the package.
    """
    if any(recipe.is_about(name) for name in (package.name, *package.modules)):
        return _DEDICATED_EASYCONFIG
    if (
        _is_same_family(canonical(recipe.name), canonical(package.name))
        or _BUNDLE_NAME.search(recipe.name)
        or recipe.name == 'Python'
    ):
        return _GENERAL_BUNDLE
    return _APPLICATION


def _is_same_family(software: str, package: str) -> bool:
    """pytest-mock is in the easyconfig pytest, hatch-vcs in hatchling, and jupyter-core in jupyter-server."""
    first_word, _, rest = package.partition('-')
    is_telling = len(first_word) > 3 and first_word != 'python'
    return package.startswith(f'{software}-') or (bool(rest) and is_telling and software.startswith(first_word))


def _dedicated_easyconfigs(providers: Sequence[_Provider], specifier: SpecifierSet) -> list[Recipe]:
    """The easyconfigs, of any generation, that are named after the package and have a version in the range."""
    recipes = []
    for recipe, package in providers:
        if recipe.is_about(package.name) and satisfies(package.version, specifier):
            recipes.append(recipe)
    return recipes


def _version_for_extension(providers: Sequence[_Provider], specifier: SpecifierSet) -> str | None:
    """The latest version in the range that one of these easyconfigs has, or else the only one that the range allows."""
    versions = [package.version for _, package in providers if package.version]
    versions += [clause.version for clause in specifier if clause.operator == '==' and '*' not in clause.version]
    fitting = [version for version in versions if satisfies(version, specifier)]
    return max(fitting, key=version_numbers, default=None)


def _extension_advice(name: str, version: str | None) -> str:
    entry = repr((name, version)) if version else name
    return f'add {entry} to exts_list, before the package that needs it'
