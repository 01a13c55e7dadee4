"""An installed package whose easyconfig has no test command, as something to test all the same."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from eb_testdeps.check.checks import survey
from eb_testdeps.check.supply import live, modules
from eb_testdeps.check.supply.model import Supply
from eb_testdeps.check.supply.modules import LoadedModules
from eb_testdeps.check.worth_loading import wanted_by
from eb_testdeps.eb.easyconfig.sources import is_wheel, source_name
from eb_testdeps.eb.installed.package import InstalledPackage
from eb_testdeps.eb.installed.test_dependencies import TestDependency, choose_helpers
from eb_testdeps.model.findings import NOTE, Code, Finding
from eb_testdeps.model.settings import Settings
from eb_testdeps.record.model import Record
from eb_testdeps.retest.found_suite import FoundSuite, find_suite
from eb_testdeps.run.job import Job
from eb_testdeps.support.errors import InputError, about


@dataclass(frozen=True)
class WithoutCommand(InstalledPackage):
    """Its job has the suite that is found, and the installed modules that this needs."""

    #: The paths, options and workers that the user has named. They bear on what is needed.
    asked: Settings = field(default_factory=Settings)

    def _job(self, record: Record, root: str, scratch: str) -> Job:
        job = super()._job(record, root, scratch)
        with about(self.module.name):
            supply = live.probe_packages(job.runtime.python, job.runtime.env, ())
            suite = FoundSuite(self.asked.paths, is_named=True) if self.asked.paths else find_suite(job, supply)
        if suite is None:
            return replace(job, record=replace(record, findings=(*record.findings, self._why_untested())))
        if helpers := self._helpers_for(suite.applied_to(job), supply):
            names = tuple(name for helper in helpers for name in helper.provider.module.chain)
            job = InstalledPackage._job(replace(self, helpers=names), record, root, scratch)
        notes = [
            helper.finding for helper in helpers if modules.is_loaded(helper.provider.module.chain[-1], job.runtime.env)
        ]
        return suite.applied_to(replace(job, record=replace(job.record, findings=(*job.record.findings, *notes))))

    def _helpers_for(self, job: Job, supply: Supply) -> list[TestDependency]:
        options = f'{job.settings.testopts} {self.asked.testopts}'
        settings = replace(job.settings, testopts=options, workers=self.asked.workers or job.settings.workers)
        wanted = wanted_by(*survey(replace(job, settings=settings).suite, supply))
        return choose_helpers(wanted, self.site, self.module, LoadedModules(job.runtime.env).names, self.swaps)

    def _why_untested(self) -> Finding:
        """Raises InputError if that is not known, since the source is not at hand."""
        name = source_name(self.target)
        if self.source:
            reason = 'neither its source nor the installed package has any'
        elif name is None:
            reason = 'it has no source, and the installed package has none'
        elif is_wheel(name):
            reason = 'it is installed from a wheel, which has none'
        else:
            raise InputError(f'{name}: the source is not found, and the installed package has no tests; pass --fetch')
        return Finding(Code.UNTESTED, NOTE, reason)
