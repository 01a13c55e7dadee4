"""Choose the missing packages that are worth loading a module for, when no easyconfig lists the test dependencies."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet

from eb_testdeps.check.needs.model import DeclaredRequirement, Need, Needs, allowed_versions
from eb_testdeps.check.supply.model import Package, Supply
from eb_testdeps.check.supply.stdlib import is_standard_in_some_versions
from eb_testdeps.check.transitive import applies
from eb_testdeps.model.names import canonical, may_import_as


@dataclass(frozen=True)
class WantedPackage:
    """A missing package that the tests would use."""

    #: The distribution's name if that is known, else the import name.
    name: str
    #: The import name; None for a pytest plugin that nothing imports.
    module: str | None
    specifier: SpecifierSet

    def is_met_by(self, package: Package) -> bool:
        """Whether `package` is the wanted one, in any version."""
        return canonical(package.name) == canonical(self.name) or package.brings(self.module or '')


def wanted_packages(needs: Needs, supply: Supply) -> Iterator[WantedPackage]:
    """The missing packages that pytest or the tests ask for, and the declared plugins and optional imports.

    The project's runtime requirements are left out: a module that lacks one is broken, and its tests must show that.
    """
    declarations = [declaration for declaration in needs.declared if applies(declaration.requirement, supply.markers)]
    yield from _wanted_imports(needs, declarations, supply)
    yield from _wanted_plugins(declarations, supply)


def _wanted_imports(
    needs: Needs, declarations: Sequence[DeclaredRequirement], supply: Supply
) -> Iterator[WantedPackage]:
    required_first = sorted(needs.imports, key=lambda need: not need.required)
    for need in required_first:
        if supply.meets(need) or is_standard_in_some_versions(need.name):
            continue
        matching = [declared for declared in declarations if may_import_as(declared.requirement.name, need.name)]
        if any(declared.runtime for declared in matching):
            continue
        if matching:
            yield WantedPackage(
                need.distribution or matching[0].requirement.name, need.name, allowed_versions(matching)
            )
        elif need.required or _is_used_by_tests(need, needs):
            yield WantedPackage(need.distribution or need.name, need.name, SpecifierSet())


def _wanted_plugins(declarations: Sequence[DeclaredRequirement], supply: Supply) -> Iterator[WantedPackage]:
    for declaration in declarations:
        if declaration.runtime or declaration.constraint:
            continue
        requirement = declaration.requirement
        if canonical(requirement.name).startswith('pytest-') and supply.named(requirement.name) is None:
            yield WantedPackage(requirement.name, module=None, specifier=requirement.specifier)


def _is_used_by_tests(need: Need, needs: Needs) -> bool:
    """Whether pytest or a test file asks for a package, as opposed to project code that the tests may never reach."""
    if not need.how:  # one of pytest's options or settings asks for it
        return True
    return need.first_file in needs.test_files or need.first_file.endswith('conftest.py')
