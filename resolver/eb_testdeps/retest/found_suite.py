"""Find the tests of a package whose easyconfig has no test command: in its source, or else in its installation."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace

from eb_testdeps.check.needs.search import files_with_load_tests, packages_with_tests, tests_in_source, tests_left_out
from eb_testdeps.check.supply.model import Supply
from eb_testdeps.model.findings import NOTE, Code, Finding
from eb_testdeps.model.settings import Settings
from eb_testdeps.run.job import Job
from eb_testdeps.support.text import some


@dataclass(frozen=True)
class FoundSuite:
    """Where the tests of a package without a test command lie."""

    #: Paths in the source; or, with `site_packages`, the names of installed packages.
    paths: tuple[str, ...]
    #: The folder that holds the installed packages; None if the tests are in the source.
    site_packages: str | None = None
    #: The user has given the paths with --paths, so there was no search.
    is_named: bool = False
    #: Further files of the source that seem to hold tests, and are not run.
    left_out: tuple[str, ...] = ()
    #: The files that use unittest's `load_tests`, which pytest ignores.
    with_load_tests: tuple[str, ...] = ()

    def applied_to(self, job: Job) -> Job:
        """A copy of the job that runs this suite."""
        record = job.record
        root = job.root
        site_packages = job.site_packages
        if not self.is_named:
            record = replace(record, findings=(self._finding(), *record.findings))
            if self.site_packages:
                site_packages = self.site_packages
                record = replace(record, source='')
                # pytest starts in an empty folder, since it would take a folder of the package's name for the package.
                root = os.path.join(job.root, '.empty')
                os.makedirs(root, exist_ok=True)
        catalogue = replace(job.runtime.catalogue, loads_by_itself=True)
        return replace(
            job,
            record=record,
            settings=self._adapt_settings(job.settings),
            runtime=replace(job.runtime, catalogue=catalogue),
            root=root,
            site_packages=site_packages,
            runs_what_it_can=True,
        )

    def _adapt_settings(self, settings: Settings) -> Settings:
        if self.is_named:
            return replace(settings, paths=self.paths)
        # Options without a test command come from a bundle, and are meant for another of its packages.
        testopts = '--pyargs' if self.site_packages else ''
        settings = replace(settings, paths=self.paths, pretestopts='', testopts=testopts)
        if settings.workers is None:  # nothing says that these tests can run side by side
            settings = settings.with_workers(1, 'a found suite gets more only by --workers')
        return settings

    def _finding(self) -> Finding:
        """The note that tells the user which tests were found, and which will not run."""
        where = 'the installed package' if self.site_packages else 'the source, in'
        message = f'the easyconfig has no test command; tests were found in {where} {some(self.paths, 6)}'
        if self.left_out:
            message += f'; not run, unless --paths names them: {some(self.left_out, 4)}'
        if self.with_load_tests:
            message += f'; pytest does not run what load_tests adds in {some(self.with_load_tests, 4)}'
        return Finding(Code.SUITE_FOUND, NOTE, message)


def find_suite(job: Job, supply: Supply) -> FoundSuite | None:
    """Look for tests in the job's source folder, and then in the installed package. None if neither has any."""
    packages = supply.built_import_names(job.record.name, job.software.import_name, job.runtime.env)
    paths = tests_in_source(job.root, packages)
    if paths:
        return FoundSuite(
            tuple(paths),
            left_out=tuple(tests_left_out(job.root, paths)),
            with_load_tests=tuple(files_with_load_tests(job.root, paths)),
        )

    installed = supply.named(job.record.name) or supply.provider(job.software.import_name)
    if not installed or not installed.location:
        return None
    names = packages_with_tests(installed.location, packages)
    if not names:
        return None
    return FoundSuite(
        tuple(names),
        site_packages=installed.location,
        with_load_tests=tuple(files_with_load_tests(installed.location, names)),
    )
