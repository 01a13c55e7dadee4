"""The suite of a package whose easyconfig has no test command: in its source, or else in its installation."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace

from eb_testdeps.check.needs.search import files_with_load_tests, packages_with_tests, tests_in_source, tests_left_out
from eb_testdeps.check.supply.model import Supply
from eb_testdeps.model.findings import NOTE, Code, Finding
from eb_testdeps.run.job import Job
from eb_testdeps.support.text import some


@dataclass(frozen=True)
class FoundSuite:
    """Where such tests lie."""

    #: In the source; or else the names of installed packages.
    paths: tuple[str, ...]
    #: The folder that holds those packages.
    site_packages: str | None = None
    #: The user has named them, and they were not looked for.
    is_named: bool = False
    #: Further files of the source that seem to hold tests.
    left_out: tuple[str, ...] = ()
    with_load_tests: tuple[str, ...] = ()

    @property
    def _note(self) -> Finding:
        where = 'the installed package' if self.site_packages else 'the source, in'
        message = f'the easyconfig has no test command; tests were found in {where} {some(self.paths, 6)}'
        if self.left_out:
            message += f'; not run, unless --paths names them: {some(self.left_out, 4)}'
        if self.with_load_tests:
            message += f'; pytest does not run what load_tests adds in {some(self.with_load_tests, 4)}'
        return Finding(Code.SUITE_FOUND, NOTE, message)

    def applied_to(self, job: Job) -> Job:
        """The job that runs them. Nothing says that found tests can run side by side, so they get one worker."""
        settings = replace(job.settings, paths=self.paths)
        runtime = replace(job.runtime, catalogue=replace(job.runtime.catalogue, loads_by_itself=True))
        job = replace(job, settings=settings, runtime=runtime, runs_what_it_can=True)
        if self.is_named:
            return job
        record = replace(job.record, findings=(self._note, *job.record.findings))
        # Options without a command are a bundle's, and meant for another of its packages.
        settings = replace(settings, pretestopts='', testopts='')
        if settings.workers is None:
            settings = settings.with_workers(1, 'a found suite gets more only by --workers')
        job = replace(job, record=record, settings=settings)
        return _in_installation(job, self.site_packages) if self.site_packages else job


def _in_installation(job: Job, site_packages: str) -> Job:
    """It starts in an empty folder, since pytest would take one of the package's name for the package."""
    empty = os.path.join(job.root, '.empty')
    os.makedirs(empty, exist_ok=True)
    settings = replace(job.settings, testopts='--pyargs')
    record = replace(job.record, source='')
    return replace(job, record=record, settings=settings, root=empty, site_packages=site_packages)


def find_suite(job: Job, supply: Supply) -> FoundSuite | None:
    """None if neither the job's folder nor the installed package has tests."""
    packages = supply.built(job.record.name, job.software.import_name, job.runtime.env)
    if paths := tests_in_source(job.root, packages):
        left_out = tuple(tests_left_out(job.root, paths))
        return FoundSuite(
            tuple(paths), left_out=left_out, with_load_tests=tuple(files_with_load_tests(job.root, paths))
        )
    installed = supply.named(job.record.name) or supply.provider(job.software.import_name)
    if installed and installed.location and (names := packages_with_tests(installed.location, packages)):
        return FoundSuite(
            tuple(names), installed.location, with_load_tests=tuple(files_with_load_tests(installed.location, names))
        )
    return None
