"""Check what installing an easyconfig's Python packages needs, against the easyconfigs of its dependencies."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from eb_testdeps.check.fixes import Catalogue
from eb_testdeps.check.installing.build_findings import build_problems
from eb_testdeps.check.installing.cpu_builds import cpu_build_findings
from eb_testdeps.check.installing.model import Installation, Problem, once_for_each_package
from eb_testdeps.check.installing.pip_check import pip_check_problems
from eb_testdeps.check.supply.easyconfigs import Closure, supply_from_easyconfigs
from eb_testdeps.check.supply.model import Supply
from eb_testdeps.eb.easyconfig.model import DependencyLookup, Easyconfig
from eb_testdeps.eb.easyconfig.own_packages import SourceReader
from eb_testdeps.eb.easyconfig.real_names import real_packages
from eb_testdeps.eb.easyconfig.targets import Target
from eb_testdeps.model.findings import NOTE, WARNING, Code, Finding
from eb_testdeps.support.text import some

FIX_FOR_MISSING_SOURCE = 'run `eb --fetch`, or `eb-testdeps check` with --source'


class InstallationCheck:
    """The check of one easyconfig. `source_of` finds a package's source, by default in the source path."""

    def __init__(
        self,
        easyconfig: Easyconfig,
        lookup: DependencyLookup,
        reader: SourceReader,
        source_of: Callable[[Target], str | None] | None = None,
    ) -> None:
        self._easyconfig = easyconfig
        self._build_closure = easyconfig.closure(lookup)
        self._runtime_closure = easyconfig.closure(lookup, with_build=False)

        for_building = _supply_of(self._build_closure)
        self._own = reader.own_packages(easyconfig, for_building.markers, source_of or easyconfig.finder.source_of)
        self.installation = self._own.installation(for_building, _supply_of(self._runtime_closure))
        self.catalogue = easyconfig.catalogue(self._build_closure.python)

    def findings(self) -> list[Finding]:
        problems = self._problems(self.installation)
        if any(problem.finding.severity != NOTE for problem in problems):
            problems = self._problems(self._with_real_names())

        findings = once_for_each_package(problem.with_fix() for problem in problems)
        findings += cpu_build_findings(self._easyconfig.runtime_dependencies, self.catalogue)
        return findings + self._own.findings

    def missing_source_findings(self) -> list[Finding]:
        if not self._own.missing_sources:
            return []
        message = f'requirements are not checked, for want of the source {some(self._own.missing_sources)}'
        return [Finding(Code.UNDECIDED, WARNING, message, fix=FIX_FOR_MISSING_SOURCE)]

    def _problems(self, installation: Installation) -> list[Problem]:
        runtime_problems = pip_check_problems(installation, self._catalogue_for(self._runtime_closure))
        return [*runtime_problems, *build_problems(installation, self._catalogue_for(self._build_closure))]

    def _catalogue_for(self, closure: Closure) -> Catalogue:
        return replace(self.catalogue, present={recipe.name: recipe.version for recipe in closure.recipes})

    def _with_real_names(self) -> Installation:
        """This looks into the dependencies' installations or sources, which is worth its time only for a suspicion."""
        packages_by_recipe = {recipe: real_packages(recipe) for recipe in self._build_closure.recipes}

        def extended(supply: Supply, closure: Closure) -> Supply:
            packages = []
            for recipe in reversed(closure.recipes):
                packages += packages_by_recipe[recipe]
            return replace(supply, packages=(*supply.packages, *packages))

        return replace(
            self.installation,
            for_building=extended(self.installation.for_building, self._build_closure),
            for_running=extended(self.installation.for_running, self._runtime_closure),
        )


def _supply_of(closure: Closure) -> Supply:
    return supply_from_easyconfigs(closure.recipes, gaps=closure.gaps)
