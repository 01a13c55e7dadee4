"""Test an installed package whose easyconfig has no test command, by looking for its suite."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from eb_testdeps.check.checks import survey
from eb_testdeps.check.supply import live, modules
from eb_testdeps.check.supply.model import Supply
from eb_testdeps.check.supply.modules import LoadedModules
from eb_testdeps.check.worth_loading import wanted_packages
from eb_testdeps.eb.easyconfig.sources import is_wheel, source_name
from eb_testdeps.eb.installed.package import InstalledPackage
from eb_testdeps.eb.installed.test_dependencies import TestDependency, choose_test_dependencies
from eb_testdeps.model.findings import NOTE, Code, Finding
from eb_testdeps.model.settings import Settings
from eb_testdeps.record.model import Record
from eb_testdeps.retest.found_suite import FoundSuite, find_suite
from eb_testdeps.run.job import Job
from eb_testdeps.support.errors import InputError, errors_prefixed_with


@dataclass(frozen=True)
class PackageWithoutCommand(InstalledPackage):
    """A package whose job runs the suite that we find, with the installed modules that this suite needs."""

    #: The paths, options and workers that the user has named. They affect which packages the suite needs.
    user_settings: Settings = field(default_factory=Settings)

    def _make_job(self, record: Record, root: str, scratch: str) -> Job:
        job = self._job_from_easyconfig(record, root, scratch)
        with errors_prefixed_with(self.module.name):
            supply = live.probe_packages(job.runtime.python, job.runtime.env, ())
            suite = self._find_suite(job, supply)
        if suite is None:
            return replace(job, record=_with_findings(record, [self._why_untested()]))

        dependencies = self._choose_dependencies(suite.applied_to(job), supply)
        if dependencies:
            job = self._job_with_dependencies(dependencies, record, root, scratch)
        return suite.applied_to(job)

    def _find_suite(self, job: Job, supply: Supply) -> FoundSuite | None:
        if self.user_settings.paths:
            return FoundSuite(self.user_settings.paths, is_named=True)
        return find_suite(job, supply)

    def _choose_dependencies(self, job: Job, supply: Supply) -> list[TestDependency]:
        """Choose the installed modules that provide what the job's suite lacks."""
        settings = replace(
            job.settings,
            testopts=f'{job.settings.testopts} {self.user_settings.testopts}',
            workers=self.user_settings.workers or job.settings.workers,
        )
        suite = replace(job, settings=settings).suite
        needs, surveyed_supply = survey(suite, supply)
        return choose_test_dependencies(
            wanted_packages(needs, surveyed_supply),
            self.site,
            tested_module=self.module,
            loaded_modules=LoadedModules(job.runtime.env).names,
            swapped_modules=self.swapped_modules,
        )

    def _job_with_dependencies(
        self, dependencies: list[TestDependency], record: Record, root: str, scratch: str
    ) -> Job:
        """Make the job anew with these modules loaded, and with a note for each that did load."""
        names: list[str] = []
        for dependency in dependencies:
            names += dependency.provider.module.chain
        package = replace(self, test_dependencies=tuple(names))
        job = package._job_from_easyconfig(record, root, scratch)

        notes = []
        for dependency in dependencies:
            if modules.is_loaded(dependency.module_name, job.runtime.env):
                notes.append(dependency.finding)
        return replace(job, record=_with_findings(job.record, notes))

    def _why_untested(self) -> Finding:
        """The note that the package has no tests. Raises InputError if they may be in a source that is missing."""
        file_name = source_name(self.target)
        if self.source:
            reason = 'neither its source nor the installed package has any'
        elif file_name is None:
            reason = 'it has no source, and the installed package has none'
        elif is_wheel(file_name):
            reason = 'it is installed from a wheel, which has none'
        else:
            raise InputError(
                f'{file_name}: the source is not found, and the installed package has no tests; pass --fetch'
            )
        return Finding(Code.UNTESTED, NOTE, reason)


def _with_findings(record: Record, findings: Iterable[Finding]) -> Record:
    return replace(record, findings=(*record.findings, *findings))
