"""The base class of our two test steps. It makes the job, stores the records, and saves a build whose tests fail."""

from __future__ import annotations

import abc
import glob
import importlib.metadata
import os
import shlex
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from easybuild.tools.build_log import EasyBuildError, print_warning
from easybuild.tools.config import build_option

from eb_testdeps import __version__
from eb_testdeps.check.supply.model import Package
from eb_testdeps.check.versions import version_findings
from eb_testdeps.eb.build.console import encodable, say
from eb_testdeps.eb.build.failed.built_source import BuiltSource
from eb_testdeps.eb.build.failed.checkpoints import Checkpoints
from eb_testdeps.eb.build.failed.configuration import Configuration
from eb_testdeps.eb.build.failed.ingredients import Ingredients
from eb_testdeps.eb.build.failed.listing import list_files
from eb_testdeps.eb.build.failed.store import store_failed_build
from eb_testdeps.eb.build.jobs import make_job
from eb_testdeps.eb.build.parts import master_of, parts_of
from eb_testdeps.eb.build.records import (
    announce_record,
    first_record,
    install_record,
    log_folder,
    package_of_installed_record,
    save_record,
)
from eb_testdeps.eb.build.test_reports import report_record
from eb_testdeps.eb.easyconfig.easyblocks import inherits, kind_of_test_step, profile_of
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.model.findings import NOTE, Code, Finding, errors, ranked
from eb_testdeps.model.names import canonical
from eb_testdeps.model.settings import OFF, OURS, OWN, Settings, site_mode
from eb_testdeps.record.model import FAILURES, FILE_NAME, UNTESTED, Record
from eb_testdeps.record.store import qualified_file_name
from eb_testdeps.report.text import record_text
from eb_testdeps.run.job import Job
from eb_testdeps.support.errors import InputError


def current_mode() -> str:
    """The mode that EB_TESTDEPS_MODE names. Raises EasyBuildError for an unknown mode."""
    try:
        return site_mode()
    except InputError as error:
        raise EasyBuildError('%s', error) from error


class BaseStep(abc.ABC):
    """The test step of one easyblock, which holds it in its `testdeps` attribute.

    If the easyblock is that of a component, `bundle` must be the bundle's.
    """

    def __init__(self, easyblock: Any, bundle: Any = None) -> None:
        self._easyblock = easyblock
        self._master = bundle or master_of(easyblock)
        self._is_component = bundle is not None
        #: Whether this tests the software itself, or the extension that has the software's name.
        self._is_main = not self._is_component and canonical(easyblock.name) == canonical(self._master.name)
        self._kind = kind_of_test_step(type(easyblock))
        self._mode = current_mode()
        #: The latest record of each iteration, by file name.
        self._records: dict[str, Record] = {}
        #: Where the latest record was saved.
        self._record_path: Path | None = None
        self._built_source: BuiltSource | None = None
        if easyblock.is_extension and self._mode != OFF:
            Checkpoints.enable(self._master)

    @property
    def records(self) -> list[Record]:
        """A record for each iteration whose tests have started in this process."""
        return list(self._records.values())

    @property
    @abc.abstractmethod
    def expects_tests(self) -> bool:
        """Whether the package is meant to have tests. If so, it gets a record even when they are skipped."""

    def install_records(self) -> None:
        """Put the records into the installation, and say where. If the tests were skipped, a record says so."""
        easyblock = self._easyblock
        is_skipped = build_option('skip_test_step') or 'test' in easyblock.cfg['skipsteps']
        if is_skipped and self.expects_tests and self._mode != OFF and not easyblock.dry_run:
            note = Finding(Code.SKIPPED, NOTE, 'the test step was skipped')
            record = replace(self._first_record(), verdict=UNTESTED, finished=True, findings=(note,))
            install_record(self._master, record, self._record_file_name())
            report_record(self._master, record)

        version_warnings = self._check_installed_version()
        for finding in version_warnings:
            print_warning('%s\n  fix: %s', finding.message, finding.fix, log=easyblock.log)
        for file_name, record in self._records.items():
            findings = ranked([*record.findings, *version_warnings])
            path = install_record(self._master, replace(record, findings=tuple(findings)), file_name)
            say(easyblock, f'the record of the tests is kept in {path}')

    def install_records_early(self) -> None:
        """Put the records into the installation without a message, ahead of `install_records`."""
        for file_name, record in self._records.items():
            install_record(self._master, record, file_name)

    def _announce(self) -> None:
        easyblock = self._easyblock
        role = 'whose verdict stands' if self._kind == OWN else f'mode {self._mode}'
        kind = type(easyblock).__name__
        easyblock.log.info('eb-testdeps %s is active for %s (%s, %s)', __version__, easyblock.name, kind, role)

    def _first_record(self) -> Record:
        return first_record(
            self._master,
            name=self._easyblock.name,
            version=self._easyblock.version,
            mode=self._mode,
            easyblock_name=type(self._easyblock).__name__,
            step=self._kind,
        )

    def _make_job(self, settings: Settings, env: dict[str, str], has_tests: bool) -> Job:
        """Make the job for tests that start in the current folder, and note which files that folder has."""
        easyblock = self._easyblock
        easyconfig = Easyconfig.of_build(self._master.cfg)
        record = self._first_record()
        if has_tests:
            ledger = tempfile.mkdtemp(prefix=f'testdeps-{canonical(easyblock.name)}-', dir=log_folder(self._master))
            record = replace(record, ledger=ledger, source=os.path.basename(self._source_archive() or ''))
            self._built_source = BuiltSource(root=os.getcwd(), files=list_files(os.getcwd()))
        return make_job(
            record,
            settings,
            easyconfig=easyconfig,
            easyblock_class=type(easyblock),
            modulename=getattr(easyblock, 'options', {}).get('modulename'),
            listed_packages=self._listed_packages(easyconfig),
            python=getattr(easyblock, 'python_cmd', None) or 'python',
            root=os.getcwd(),
            env=env,
            parallel=easyblock.cfg.parallel or 1,
            has_test_installation=bool(getattr(easyblock, 'testinstall', False)),
        )

    def _source_archive(self) -> str | None:
        source = self._easyblock.src
        # An extension's `src` is a path. That of other software is a list, with a dictionary for each source.
        if source and isinstance(source, list):
            source = source[0]['path']
        if not source:
            return None
        return str(os.path.join(self._master.orig_workdir, source))

    def _listed_packages(self, easyconfig: Easyconfig) -> list[Package]:
        """The packages that the easyconfig says are there by now: components, earlier extensions and dependencies."""
        packages = []
        if self._easyblock.is_extension:
            for package in _packages_before(self._easyblock.name, easyconfig):
                packages.append(replace(package, owner='the easyconfig itself'))
        for name, version in easyconfig.dependency_versions.items():
            packages.append(Package(name, version, owner='the easyconfig, as a dependency'))
        return packages

    def _conclude(self, record: Record, env: dict[str, str], ends_build: bool) -> tuple[Record, str]:
        """Return the final record and its summary. If the tests end the build, first save that with their `env`."""
        commands: dict[str, str] = {}
        if ends_build and not record.failure_ignored and not self._is_component:
            record, commands = self._save_failed_build(record, env)

        # A build that goes on removes the record beside the log, and later says where the installed record is.
        build_goes_on = record.is_green or record.accepted or record.failure_ignored
        location = ''
        if self._record_path and not build_goes_on:
            location = str(self._record_path)
        return record, encodable(record_text(record, location, commands))

    def _report(self, record: Record, summary: str) -> None:
        announce_record(self._master, record, summary)

    def _save_failed_build(self, record: Record, env: dict[str, str]) -> tuple[Record, dict[str, str]]:
        """Save what `test`, `triage` and `finish` need to go on with this build.

        Returns the record, which now names the failed build, and the commands to suggest.
        """
        easyblock = self._easyblock
        try:
            failed_build = store_failed_build(easyblock, self._master, source=self._source_archive(), env=env)
            linked_record = replace(record, build=failed_build.id, failed_build=failed_build.build_folder)
            linked_record.save(failed_build.folder / FILE_NAME)
            if self._built_source:
                self._built_source.save(failed_build.folder)
            if easyblock.is_extension:
                Ingredients.of_build(self._master, failed_ext=easyblock, env=env).save(failed_build.folder)
            Configuration.of_build(self._master).save(failed_build.folder)
        except Exception as error:  # the verdict must not depend on this
            easyblock.log.warning('eb-testdeps cannot keep this build for further tests: %r', error)
            return record, {}
        self._save_record(linked_record)
        if not inherits(type(easyblock), 'PythonPackage'):  # `test` and `triage` take only Python packages
            return linked_record, {}
        commands = _next_commands(linked_record, record_path=str(self._record_path), easyconfig=failed_build.origin)
        return linked_record, commands

    def _save_record(self, record: Record) -> None:
        file_name = self._record_file_name()
        self._records[file_name] = record
        self._record_path = save_record(self._master, record, file_name)

    def _record_file_name(self) -> str:
        """The name of the record's file. For all but one package of a build, it includes the package's name."""
        iteration = str(getattr(self._master, 'iter_idx', 0) or '')
        plain_name = qualified_file_name(FILE_NAME, iteration)
        if self._may_use_plain_name(plain_name):
            return plain_name
        return qualified_file_name(FILE_NAME, self._easyblock.name, iteration)

    def _may_use_plain_name(self, plain_name: str) -> bool:
        """The plain name is for the package that has the software's name; failing that, for the first one tested."""
        if self._is_component:
            return False
        other_steps = self._other_steps()
        if any(plain_name in step._records for step in other_steps):
            return False
        if self._is_main:
            return True
        if any(step._is_main and step.expects_tests for step in other_steps):
            return False
        return package_of_installed_record(self._master, plain_name) in (None, self._easyblock.name)

    def _other_steps(self) -> list[BaseStep]:
        """The test steps of the other parts of this build."""
        steps = []
        for part in parts_of(self._master):
            if hasattr(part, 'testdeps') and part.testdeps is not self:
                steps.append(part.testdeps)
        return steps

    def _check_installed_version(self) -> list[Finding]:
        """Compare the version in the installed metadata with the easyconfig's."""
        easyblock = self._easyblock
        # Only our easyblocks have a profile, which is what asks for this check.
        if self._mode == OFF or easyblock.dry_run or self._kind != OURS:
            return []
        installed_version = _installed_version(easyblock.name, easyblock.installdir)
        fix = profile_of(type(easyblock), os.environ, ()).version_fix
        return version_findings(easyblock.name, easyblock.version, installed_version, fix)


def _packages_before(name: str, easyconfig: Easyconfig) -> list[Package]:
    """The packages that an easyconfig installs before the named one; none if it does not list that."""
    packages = easyconfig.recipe.packages
    for index, package in enumerate(packages):
        if canonical(package.name) == canonical(name):
            return packages[:index]
    return []


def _installed_version(name: str, installdir: str) -> str | None:
    site_packages = glob.glob(f'{glob.escape(installdir)}/lib*/python*/site-packages')
    for distribution in importlib.metadata.distributions(name=name, path=site_packages):
        return distribution.version
    return None


def _next_commands(record: Record, record_path: str, easyconfig: str) -> dict[str, str]:
    """The commands to suggest after a red run, keyed by purpose. The likeliest one comes last."""
    if record.step == OWN and not record.tests:
        # Tests that we could not count may not be Python tests at all, and may need the original build folder.
        return {}
    commands = {'to test again without building': _our_command('test', easyconfig, '--resume', record_path)}
    if record.having(*FAILURES):
        commands['to learn why they fail'] = _our_command('triage', record_path)
    elif any(finding.entry for finding in errors(record.findings)):
        commands['to fix the easyconfig'] = _our_command('update', easyconfig, record_path)
    return commands


def _our_command(*arguments: str) -> str:
    return shlex.join(['eb-testdeps', *arguments])
