"""The line to add to an easyconfig, from the easyconfigs of the same toolchain generation."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from eb_testdeps.check.new_easyconfig import SYSTEM, draft, nearest_to_port, port_command, version_for
from eb_testdeps.check.supply.index import Index
from eb_testdeps.check.supply.model import Package
from eb_testdeps.check.supply.recipe import Recipe
from eb_testdeps.model.findings import Finding
from eb_testdeps.model.names import canonical, version_numbers
from eb_testdeps.support.text import some

_Providers = Sequence[tuple[Recipe, Package]]
#: How a fix names each parameter.
_PLACES = {
    'builddependencies': 'builddependencies',
    'dependencies': 'dependencies (not builddependencies: the package itself needs it)',
}


def satisfies(version: str | None, specifier: SpecifierSet) -> bool:
    """Whether a version is in a range.

    A version that is unknown, or not in Python's form, is given the benefit of the doubt.
    """
    try:
        return version is None or specifier.contains(Version(version), prereleases=True)
    except InvalidVersion:
        return True


def is_older(version: str | None, other: str | None) -> bool:
    """Whether both versions are known, and the first is the lower."""
    return bool(version and other) and version_numbers(version) < version_numbers(other)


@dataclass(frozen=True)
class Fix:
    """What to do about a package that is missing, or has the wrong version."""

    text: str
    #: The dependency to add, as Python source, and the easyconfig parameter to add it to.
    entry: str | None = None
    parameter: str | None = None
    #: The text of a new easyconfig, if none will do.
    draft: str | None = None
    #: Two modules, in the order in which to load them.
    order: tuple[str, ...] = ()

    def on(self, finding: Finding) -> Finding:
        """The finding with this fix."""
        return replace(
            finding, fix=self.text, entry=self.entry, parameter=self.parameter, draft=self.draft, order=self.order
        )


@dataclass(frozen=True)
class Catalogue:
    """The easyconfigs that a build could depend on. The index is loaded only once a question needs it."""

    load: Callable[[], Index] = Index
    #: The build's toolchain and those below it. If unknown, easyconfigs for the same Python count.
    toolchains: Callable[[], Sequence[tuple[str, str]]] = tuple
    python: str | None = None
    is_installed: Callable[[Recipe], bool] = lambda _: False
    #: The software being built, which cannot depend on itself.
    building: str = ''
    #: The versions of the dependencies that it has already.
    present: dict[str, str] = field(default_factory=dict)
    #: The tests get any installed module that they need, so a fix is to install one, and not to edit the easyconfig.
    loads_by_itself: bool = False

    @cached_property
    def _index(self) -> Index:
        return self.load()

    @cached_property
    def _toolchains(self) -> Sequence[tuple[str, str]]:
        return self.toolchains()

    def modules_of(self, distribution: str) -> set[str]:
        """The import names that the easyconfigs give a distribution."""
        packages = (package for _, package in self._index.providers(distribution))
        return {module for p in packages if canonical(p.name) == canonical(distribution) for module in p.modules}

    def knows(self, module: str) -> bool:
        """Whether an easyconfig brings that name. In another generation, it may have been part of another package."""
        is_placed = bool(self._toolchains or self.python)
        return any(not is_placed or self.is_usable(recipe) for recipe, _ in self._index.providers(module))

    def distribution_of(self, module: str) -> str | None:
        """The name under which the easyconfigs bring an import name, if they agree."""
        names = {canonical(package.name): package.name for _, package in self._index.providers(module)}
        return next(iter(names.values())) if len(names) == 1 and canonical(module) not in names else None

    def fix(
        self, name: str, module: str | None, specifier: SpecifierSet, runtime: bool = False, is_declared: bool = False
    ) -> Fix:
        """How to get a distribution, or else an import name.

        `runtime` says that the software itself needs it, and `is_declared` that the name is a distribution's.
        """
        parameter = 'dependencies' if runtime else 'builddependencies'
        general = f'add a module that provides {name}{specifier} to {_PLACES[parameter]}'
        is_enough_to_install = self.loads_by_itself and not runtime
        if is_enough_to_install:
            general = f'install a module that provides {name}{specifier}'
        if not self._index:
            return Fix(general)
        if not self._toolchains and not self.python:
            return Fix(f'{general}; `eb-testdeps provides {name}` lists the easyconfigs that do')
        providers = self._index.providers(name)
        if module and not providers:
            providers = self._index.providers(module)
        usable = [(recipe, package) for recipe, package in providers if self.is_usable(recipe)]
        if not usable and not self.loads_by_itself and (extension := self._as_own_extension(providers, specifier)):
            return Fix(f'add {extension} to exts_list, before the package that needs it')
        related = [(recipe, package) for recipe, package in usable if self._closeness(recipe, package)]
        fitting = [(recipe, package) for recipe, package in related if satisfies(package.version, specifier)]
        if fitting:
            recipe, package = max(fitting, key=lambda pair: self._preference(*pair))
            return self._by_installing(recipe) if is_enough_to_install else self._by_adding(recipe, package, parameter)
        own = [r for r, package in providers if r.is_about(package.name) and satisfies(package.version, specifier)]
        if higher := [recipe for recipe in own if self._needs_higher_toolchain(recipe)]:
            if is_enough_to_install:
                return self._by_installing(higher[0])
            file, toolchain = os.path.basename(higher[0].path), '/'.join(higher[0].toolchain)
            return Fix(f'{general}; {file} does, but for that this easyconfig needs the toolchain {toolchain}')
        dead_end = (
            f'{general}; no easyconfig of this toolchain generation does{self._why_not(providers, usable, related)}'
        )
        toolchains = dict(self._toolchains)
        if port := nearest_to_port(own, self.python or '', toolchains):
            return Fix(f'{dead_end}. Port one with `{port_command(port, toolchains)}`')
        python = self._python_recipe()
        if python is None or not (providers or is_declared):  # any other name may be the project's own
            return Fix(dead_end)
        version = version_for(specifier, (package.version for _, package in providers if package.version))
        return Fix(f'{dead_end}. `eb-testdeps check` drafts one', draft=draft(name, version, module, python))

    def _as_own_extension(self, providers: _Providers, specifier: SpecifierSet) -> tuple[str, str] | None:
        """The name and version, if an easyconfig of the software being built has the package as an extension."""
        for recipe, package in sorted(providers, key=lambda pair: self._distance(pair[0])):
            is_own = canonical(recipe.name) == canonical(self.building) and not recipe.is_about(package.name)
            if is_own and package.version and satisfies(package.version, specifier):
                return package.name, package.version
        return None

    def _why_not(self, providers: _Providers, usable: _Providers, related: _Providers) -> str:
        """What is wrong with the likeliest provider, as a sentence's end. Each list is a part of the one before."""
        if versions := {str(package.version) for _, package in related}:
            return f', they have {some(sorted(versions, key=version_numbers))}'
        if usable:
            return f', but for {some(sorted({recipe.name for recipe, _ in usable}))}, which would bring much else'
        if not providers:
            return ', nor any other'
        recipe, _ = min(providers, key=lambda pair: (-closeness(*pair), self._distance(pair[0])))
        what = 'Python' if recipe.python != self.python else 'toolchain'
        return f'; {os.path.basename(recipe.path)} is for another {what}'

    def _distance(self, recipe: Recipe) -> list[int]:
        """Compares lower for a generation that is nearer to ours, going by the versions of Python."""
        pairs = zip(version_numbers(recipe.python), version_numbers(self.python))
        return [abs(its - ours) for its, ours in pairs] or [sys.maxsize]

    def _needs_higher_toolchain(self, recipe: Recipe) -> bool:
        """Whether it is for our very Python, but with a kind of toolchain that ours does not include."""
        is_other_kind = bool(self._toolchains) and recipe.toolchain[0] not in dict(self._toolchains)
        return is_other_kind and self.python is not None and recipe.python == self.python

    def _python_recipe(self) -> Recipe | None:
        """The easyconfig of the build's own Python."""
        same = [recipe for recipe in self._index.recipes_named('Python') if recipe.version == self.python]
        usable = [recipe for recipe in same if not self._toolchains or recipe.toolchain in self._toolchains]
        return min(usable, key=lambda recipe: len(recipe.suffix), default=None)

    def _by_installing(self, recipe: Recipe) -> Fix:
        if self.is_installed(recipe):
            return Fix(f'pass --with {recipe.module}', recipe.entry, 'builddependencies')
        return Fix(f'install {recipe.entry}, from {os.path.basename(recipe.path)}', recipe.entry, 'builddependencies')

    def _by_adding(self, recipe: Recipe, package: Package, parameter: str) -> Fix:
        if self.present.get(recipe.name) == recipe.version:
            return Fix(f'{recipe.entry} is a dependency and should bring it: check that module, and the import path')
        text, notes = f'add {recipe.entry} to {_PLACES[parameter]}', []
        if not recipe.is_about(package.name):
            notes.append(f'it brings {package.name} {package.version}')
        if recipe.name in self.present:
            notes.append(f'in place of {recipe.name} {self.present[recipe.name]}')
        if notes:
            text += f' ({"; ".join(notes)})'
        return Fix(text) if recipe.name in self.present else Fix(text, recipe.entry, parameter)

    def is_usable(self, recipe: Recipe) -> bool:
        """Whether the build could depend on it, going by its toolchain and its Python."""
        if canonical(recipe.name) == canonical(self.building) or recipe.name == 'Python' and self.python:
            return False
        if not self._toolchains:
            return self.python is not None and recipe.python == self.python
        # The system toolchain is below every other, but its Python packages are for another Python.
        if recipe.toolchain == SYSTEM and (len(self._toolchains) > 1 or recipe.python != self.python):
            return False
        return recipe.toolchain in self._toolchains and (recipe.python in (self.python, None) or not self.python)

    def _closeness(self, recipe: Recipe, package: Package) -> int:
        """A bundle that was made for the tests of this very software, such as astropy-testing, comes first."""
        is_companion = re.fullmatch(rf'{re.escape(canonical(self.building))}-test[\w-]*', canonical(recipe.name))
        return 3 if is_companion else closeness(recipe, package)

    def _preference(self, recipe: Recipe, package: Package) -> tuple[object, ...]:
        plain = -len(recipe.suffix), -len(recipe.name)  # Pillow before Pillow-SIMD
        newest = version_numbers(package.version), recipe.version
        return self.is_installed(recipe), self._closeness(recipe, package), plain, newest


def closeness(recipe: Recipe, package: Package) -> int:
    """2 for an easyconfig of the package itself, 1 for a general bundle, 0 for an application that holds it."""
    if recipe.is_about(package.name) or any(map(recipe.is_about, package.modules)):
        return 2
    family = canonical(package.name).startswith(canonical(recipe.name) + '-')  # pytest-mock in pytest
    return 1 if family or re.search(r'(?i)(^|[-_])bundle([-_]|$)', recipe.name) or recipe.name == 'Python' else 0
