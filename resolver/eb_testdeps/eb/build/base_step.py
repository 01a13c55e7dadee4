"""What all kinds of test step share: their job, their records, and what a red one keeps of the build."""

from __future__ import annotations

import abc
import glob
import importlib.metadata
import os
import shlex
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from easybuild.tools.build_log import EasyBuildError, print_warning
from easybuild.tools.config import build_option

from eb_testdeps import __version__
from eb_testdeps.check.pip_check import version_findings
from eb_testdeps.check.supply.model import Package
from eb_testdeps.eb.build.failed.store import BuiltSource
from eb_testdeps.eb.build.console import encodable, say
from eb_testdeps.eb.easyconfig.easyblocks import inherits, profile_of, step_of
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.eb.build.failed.checkpoints import Checkpoints, parts_of
from eb_testdeps.eb.build.failed.configuration import Configuration
from eb_testdeps.eb.build.failed.ingredients import Ingredients
from eb_testdeps.eb.build.jobs import make_job
from eb_testdeps.eb.build.failed.store import store_failed_build
from eb_testdeps.eb.build.failed.listing import list_files
from eb_testdeps.eb.build.records import first_record, install_record, installed_as, log_folder, publish, save_record
from eb_testdeps.model.findings import NOTE, Code, Finding, errors, ranked
from eb_testdeps.model.names import canonical
from eb_testdeps.model.settings import OFF, OURS, OWN, Settings, site_mode
from eb_testdeps.record.model import FAILURES, FILE_NAME, UNTESTED, Record
from eb_testdeps.record.store import qualified
from eb_testdeps.report.text import record_text
from eb_testdeps.run.job import Job
from eb_testdeps.support.errors import InputError


def mode() -> str:
    """The site's EB_TESTDEPS_MODE. A wrong one is an error in EasyBuild's terms."""
    try:
        return site_mode()
    except InputError as error:
        raise EasyBuildError('%s', error) from error


class ReportingStep(abc.ABC):
    """The test step of one easyblock, which has it as its `testdeps`. For a component, `bundle` is the build's."""

    def __init__(self, block: Any, bundle: Any = None) -> None:
        self._block = block
        #: The easyblock of the whole build.
        self._owner = bundle or (block.master if block.is_extension else block)
        self._is_component = bundle is not None
        self._is_main = canonical(block.name) == canonical(self._owner.name) and not self._is_component
        self._kind = step_of(type(block))
        self._mode = mode()
        #: The latest record of each iteration, by its file's name.
        self._stored: dict[str, Record] = {}
        self._location: Path | None = None
        self._built_source: BuiltSource | None = None
        if block.is_extension and self._mode != OFF:
            Checkpoints.of(self._owner)

    @property
    def records(self) -> list[Record]:
        """One for each iteration whose tests have started in this process."""
        return list(self._stored.values())

    @property
    @abc.abstractmethod
    def is_due(self) -> bool:
        """Whether it is to leave a record, even if the tests are skipped."""

    def _announce(self) -> None:
        block, how = self._block, 'whose verdict stands' if self._kind == OWN else f'mode {self._mode}'
        say(block, f'eb-testdeps {__version__} is active for {block.name} ({type(block).__name__}, {how})')

    def _first_record(self) -> Record:
        block = self._block
        record = first_record(self._owner, block.name, block.version, self._mode)
        return replace(record, easyblock=type(block).__name__, step=self._kind)

    def _job(self, settings: Settings, env: dict[str, str], has_tests: bool) -> Job:
        block, easyconfig, record = self._block, Easyconfig.of_build(self._owner.cfg), self._first_record()
        if has_tests:
            ledger = tempfile.mkdtemp(prefix=f'testdeps-{canonical(block.name)}-', dir=log_folder(self._owner))
            record = replace(record, ledger=ledger, source=os.path.basename(self._source() or ''))
            self._built_source = BuiltSource(os.getcwd(), list_files(os.getcwd()))
        return make_job(
            record,
            settings,
            easyconfig=easyconfig,
            easyblock=type(block),
            modulename=getattr(block, 'options', {}).get('modulename'),
            listed=self._listed(easyconfig),
            python=getattr(block, 'python_cmd', None) or 'python',
            root=os.getcwd(),
            env=env,
            parallel=block.cfg.parallel or 1,
        )

    def _source(self) -> str | None:
        """The archive's path. An extension has one path, and other software a list of entries."""
        source = self._block.src
        if isinstance(source, list):
            source = source[0]['path'] if source else None
        return os.path.join(self._owner.orig_workdir, source) if source else None

    def _listed(self, easyconfig: Easyconfig) -> list[Package]:
        """What the easyconfig says is there by now: its components, earlier extensions and dependencies."""
        packages = easyconfig.recipe.packages if self._block.is_extension else []
        names, own = [canonical(package.name) for package in packages], canonical(self._block.name)
        earlier = packages[: names.index(own)] if own in names else []
        dependencies = easyconfig.dependency_versions.items()
        return [
            *(replace(package, owner='the easyconfig itself') for package in earlier),
            *(Package(name, version, owner='the easyconfig, as a dependency') for name, version in dependencies),
        ]

    def _text_of(self, record: Record, env: dict[str, str], ends_build: bool) -> tuple[Record, str]:
        """The record and its summary. If it `ends_build`, that build is kept, with `env` as its tests' environment."""
        commands: dict[str, str] = {}
        if ends_build and not record.failure_ignored and not self._is_component:
            record, commands = self._kept(record, env)
        # A build that goes on removes that record, and says where the installed one is.
        goes_on = record.is_green or record.accepted or record.failure_ignored
        return record, encodable(record_text(record, '' if goes_on else str(self._location or ''), commands))

    def _tell(self, record: Record, text: str) -> None:
        say(self._block, text)
        publish(self._owner, record, text)

    def _kept(self, record: Record, env: dict[str, str]) -> tuple[Record, dict[str, str]]:
        """Make it possible to go on with this build. Returns the record, and the commands for that."""
        try:
            kept = store_failed_build(self._block, self._owner, self._source(), env)
            named = replace(record, build=kept.id, failed_build=kept.build_folder)
            named.save(kept.folder / FILE_NAME)
            if self._built_source:
                self._built_source.save(kept.folder)
            if self._block.is_extension:
                Ingredients.of_build(self._owner, self._block, env).save(kept.folder)
            Configuration.of_build(self._owner).save(kept.folder)
        except Exception as error:  # the verdict must not depend on this
            self._block.log.warning('eb-testdeps cannot keep this build for further tests: %r', error)
            return record, {}
        self._save(named)
        if not inherits(type(self._block), 'PythonPackage'):  # `test` and `triage` take only Python packages
            return named, {}
        return named, _next_commands(named, str(self._location), kept.origin)

    def _other_steps(self) -> Iterator[ReportingStep]:
        blocks = parts_of(self._owner, len(self._owner.ext_instances))
        return (step for block in blocks if (step := getattr(block, 'testdeps', self)) is not self)

    def _file_name(self) -> str:
        """The plain name is for the part that has the software's name; failing that, for the first extension tested."""
        iteration = str(getattr(self._owner, 'iter_idx', 0) or '')
        plain, others = qualified(FILE_NAME, iteration), list(self._other_steps())
        if not self._is_component and not any(plain in step._stored for step in others):
            is_reserved = any(step._is_main and step.is_due for step in others)
            if self._is_main or not is_reserved and installed_as(self._owner, plain) in (None, self._block.name):
                return plain
        return qualified(FILE_NAME, self._block.name, iteration)

    def _save(self, record: Record) -> None:
        name = self._file_name()
        self._stored[name] = record
        self._location = save_record(self._owner, record, name)

    def install_records(self) -> None:
        """Put the records into the installation; also one that says so if the tests were skipped."""
        block = self._block
        skipped = build_option('skip_test_step') or 'test' in block.cfg['skipsteps']
        if skipped and self.is_due and self._mode != OFF and not block.dry_run:
            note = Finding(Code.SKIPPED, NOTE, 'the test step was skipped')
            record = replace(self._first_record(), verdict=UNTESTED, finished=True, findings=(note,))
            install_record(self._owner, record, self._file_name())
        of_version = self._version_findings()
        for finding in of_version:
            print_warning('%s\n  fix: %s', finding.message, finding.fix, log=block.log)
        for name, record in self._stored.items():
            record = replace(record, findings=tuple(ranked([*record.findings, *of_version])))
            say(self._block, f'the record of the tests is kept in {install_record(self._owner, record, name)}')

    def store_records(self) -> None:
        """Put the records into the installation ahead of time, and say nothing."""
        for name, record in self._stored.items():
            install_record(self._owner, record, name)

    def _version_findings(self) -> list[Finding]:
        block = self._block
        if self._mode == OFF or block.dry_run or self._kind != OURS:  # only a profile asks for this
            return []
        folders = glob.glob(f'{glob.escape(block.installdir)}/lib*/python*/site-packages')
        installed = next(iter(importlib.metadata.distributions(name=block.name, path=folders)), None)
        fix = profile_of(type(block), os.environ, ()).version_fix
        return version_findings(block.name, block.version, installed.version if installed else None, fix)


def _next_commands(record: Record, location: str, easyconfig: str) -> dict[str, str]:
    """Each by what it is for; the likeliest comes last."""
    if record.step == OWN and not record.tests:  # they may be no Python's, and need the build's own folder
        return {}
    commands = {'to test again without building': ['test', easyconfig, '--resume', location]}
    if record.having(*FAILURES):
        commands['to learn why they fail'] = ['triage', location]
    elif any(finding.entry for finding in errors(record.findings)):
        commands['to mend the easyconfig'] = ['update', easyconfig, location]
    return {purpose: shlex.join(['eb-testdeps', *words]) for purpose, words in commands.items()}
