"""The absent packages that are worth loading a module for, where no easyconfig says what the tests need."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet

from eb_testdeps.check.needs.model import Need, Needs, range_of
from eb_testdeps.check.supply.model import Package, Supply
from eb_testdeps.check.supply.stdlib import was_ever_standard
from eb_testdeps.check.transitive import applies
from eb_testdeps.model.names import canonical, may_import_as


@dataclass(frozen=True)
class Wanted:
    """One such package."""

    #: The distribution's name if that is known, else the import name.
    name: str
    #: None for a plugin that nothing imports.
    module: str | None
    specifier: SpecifierSet

    def is_met_by(self, package: Package) -> bool:
        """Whether that is it, in whatever version."""
        return canonical(package.name) == canonical(self.name) or package.brings(self.module or '')


def wanted_by(needs: Needs, supply: Supply) -> Iterator[Wanted]:
    """What pytest or the tests themselves ask for, and the plugins and optional imports that the project declares.

    What the package itself requires is not among them: a module that lacks that is broken, and its tests must show it.
    """
    declared = [entry for entry in needs.declared if applies(entry.requirement, supply.markers)]
    for need in sorted(needs.imports, key=lambda need: not need.required):
        own = [entry for entry in declared if may_import_as(entry.requirement.name, need.name)]
        if supply.meets(need) or was_ever_standard(need.name) or any(entry.runtime for entry in own):
            continue
        if need.required or own or _is_of_tests(need, needs):
            name = need.distribution or next((entry.requirement.name for entry in own), need.name)
            yield Wanted(name, need.name, range_of(own))
    for entry in declared:
        name = entry.requirement.name
        if canonical(name).startswith('pytest-') and not (entry.runtime or entry.constraint or supply.named(name)):
            yield Wanted(name, None, entry.requirement.specifier)


def _is_of_tests(need: Need, needs: Needs) -> bool:
    """And not of a part of the package that they may never reach."""
    return not need.how or need.first_file in needs.test_files or need.first_file.endswith('conftest.py')
