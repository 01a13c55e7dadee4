"""The test step inside `eb`: turn an easyblock's state into a job, and the job's record into EasyBuild's terms."""

from __future__ import annotations

import glob
import importlib.metadata
import os
import shlex
import signal
import tempfile
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from easybuild.tools.build_log import EasyBuildError, print_warning
from easybuild.tools.config import build_option

from eb_testdeps import __version__
from eb_testdeps.eb.console import console_of, encodable, say
from eb_testdeps.eb.easyconfig import Easyconfig
from eb_testdeps.eb.finish.ingredients import Ingredients
from eb_testdeps.eb.jobs import make_job
from eb_testdeps.eb.kept import keep_build
from eb_testdeps.eb.parameters import values_of
from eb_testdeps.eb.records import first_record, install_record, installed_as, log_folder, publish, save_record
from eb_testdeps.eb.testinstall import install_for_tests
from eb_testdeps.errors import InputError
from eb_testdeps.findings import NOTE, Code, Finding, errors, ranked
from eb_testdeps.names import canonical
from eb_testdeps.parameters import PARAMETERS, read_settings, refuse_misspelt
from eb_testdeps.profiles import profile_of
from eb_testdeps.record.model import FAILURES, FILE_NAME, UNTESTED, Record
from eb_testdeps.record.store import qualified
from eb_testdeps.report.text import headline, record_text
from eb_testdeps.run.as_command import command_of
from eb_testdeps.run.job import CallersError, Job
from eb_testdeps.run.step import run_job
from eb_testdeps.settings import ENFORCE, OFF, REPORT, Settings, site_mode
from eb_testdeps.supply.model import Package
from eb_testdeps.verdict.version import version_findings


def mode() -> str:
    """The site's EB_TESTDEPS_MODE. A wrong one is an error in EasyBuild's terms."""
    try:
        return site_mode()
    except InputError as error:
        raise EasyBuildError('%s', error) from error


class TestStep:
    """The test step of one easyblock, which has PythonPackage's attributes and a `test_profile` method."""

    __test__ = False

    def __init__(self, block: Any) -> None:
        self._block = block
        #: The easyblock of the whole build.
        self._owner = block.master if block.is_extension else block
        self._is_main = canonical(block.name) == canonical(self._owner.name)
        self._mode = mode()
        #: The latest record of each iteration, by its file's name.
        self._stored: dict[str, Record] = {}
        self._location: Path | None = None
        #: The exit status of each test command that has run.
        self._statuses: list[int | None] = []

    def settings(self) -> Settings:
        """How the easyconfig wants these tests to run. Raises InputError for a parameter that is wrong."""
        block, cfg = self._block, self._block.cfg
        unknown = [key for key in block.options if key not in cfg] if block.is_extension else []
        top_level = self._owner.cfg.unknown_keys if self._is_main else []
        refuse_misspelt([*unknown, *top_level])
        for name in set(top_level) & set(PARAMETERS):
            raise InputError(f"{name} has no effect at the top level of this bundle; use easyblock = 'PytestBundle'")
        values = values_of(cfg, None if self._is_main else block.options)
        if values['runtest'] is True and block.testcmd:  # a subclass has its own command
            values['runtest'] = block.testcmd
        return read_settings(values, block.python_cmd or 'python')

    def run(self, stock_step: Callable[[], Any]) -> None:
        """Check, run and report; and raise EasyBuildError if the build is to fail.

        `stock_step` is PythonPackage's own test step.
        """
        block = self._block
        try:
            settings = self.settings() if self._mode == ENFORCE else _as_stock(self.settings())
        except InputError as error:
            if self._mode == ENFORCE:
                raise EasyBuildError('%s', error) from error
            print_warning('eb-testdeps would stop here: %s', error, log=block.log)
            stock_step()
            return
        if not settings.has_tests and not self._is_main:
            block.log.info('eb-testdeps: no tests ran for %s, because it has no test command', block.name)
            return
        say(block, f'eb-testdeps {__version__} is active for {block.name} ({type(block).__name__}, mode {self._mode})')
        env = self._tests_environment(settings, stock_step)
        if block.dry_run:
            block.dry_run_msg('  checking the requirements of, and running: %s', command_of(settings, '.', env).text)
            return
        self._statuses = []
        try:
            record, received = run_job(self._job(settings, env), console_of(block, self._save, self._statuses.append))
            record, commands = self._kept_if_failed(record, env)
            text = encodable(record_text(record, str(self._location or ''), commands))
        except CallersError as error:
            raise error.__cause__ or error from None
        except Exception as error:
            block.log.info('%s', traceback.format_exc())
            self._after_own_fault(error, settings, stock_step)
            return
        say(block, text)
        publish(self._owner, record, text)
        if received:
            signal.raise_signal(received)  # EasyBuild removes its locks, and ends
        self._pass_or_fail(record)

    def _kept_if_failed(self, record: Record, env: dict[str, str]) -> tuple[Record, dict[str, str]]:
        """If the tests end the build, make it possible to go on with that. Returns the record, and the commands."""
        if record.is_green or self._mode != ENFORCE or record.failure_ignored:
            return record, {}
        try:
            kept = keep_build(self._block, self._owner, self._source(), env)
            named = replace(record, build=kept.id, failed_build=kept.build_folder)
            named.save(kept.folder / FILE_NAME)
            self._keep_ingredients(kept.folder, env)
        except Exception as error:  # the verdict must not depend on this
            self._block.log.warning('eb-testdeps cannot keep this build for further tests: %r', error)
            return record, {}
        self._save(named)
        return named, _next_commands(named, str(self._location), kept.origin)

    def _keep_ingredients(self, folder: Path, env: dict[str, str]) -> None:
        """For `finish`. After an extension's failure it needs the record of the software's own tests, too."""
        if self._block.is_extension and (own := getattr(self._owner, 'testdeps', None)):
            own.install_records()
        Ingredients.of_build(self._owner, self._block, env).save(folder)

    def _after_own_fault(self, error: Exception, settings: Settings, stock_step: Callable[[], Any]) -> None:
        """A fault in our code costs our count, aloud, and never the result of a runtest. No suite runs twice."""
        reason, log = encodable(repr(error)), self._block.log
        if settings.composed and self._mode == ENFORCE:
            raise EasyBuildError('eb-testdeps cannot run the tests: %s', reason) from error
        if not self._statuses:
            print_warning('eb-testdeps cannot run the tests, so EasyBuild does: %s', reason, log=log)
            stock_step()
            return
        print_warning('eb-testdeps cannot count the tests, so their exit status decides: %s', reason, log=log)
        if settings.shell_string and self._statuses[0] != 0:
            raise EasyBuildError('the test command failed with exit code %s', self._statuses[0]) from error

    def _pass_or_fail(self, record: Record) -> None:
        cause = encodable('\n'.join(headline(record)))
        if self._mode == ENFORCE and not record.is_green:
            raise EasyBuildError('%s', cause)
        status = record.shell_run and record.shell_run['status']
        if status and self._mode == REPORT:
            raise EasyBuildError('the test command failed with exit code %s\n%s', status, cause)
        if not record.is_green:
            say(self._block, 'EB_TESTDEPS_MODE is report, so the build goes on as it would without eb-testdeps')

    def _tests_environment(self, settings: Settings, stock_step: Callable[[], Any]) -> dict[str, str]:
        if not settings.has_tests or not (self._block.testinstall or settings.paths):
            return dict(os.environ)
        env = install_for_tests(self._block, stock_step)
        if settings.paths and 'PYTHONPATH' in env:  # an empty entry would put the source tree on the path
            env['PYTHONPATH'] = ':'.join(filter(None, env['PYTHONPATH'].split(':')))
        return env

    def _job(self, settings: Settings, env: dict[str, str]) -> Job:
        block, easyconfig = self._block, Easyconfig.of_build(self._owner.cfg)
        record = first_record(self._owner, block.name, block.version, self._mode)
        if settings.has_tests:
            ledger = tempfile.mkdtemp(prefix=f'testdeps-{canonical(block.name)}-', dir=log_folder(self._owner))
            record = replace(record, ledger=ledger, source=os.path.basename(self._source() or ''))
        return make_job(
            record,
            settings,
            easyconfig=easyconfig,
            easyblock=block,
            modulename=block.options.get('modulename'),
            listed=self._listed(easyconfig),
            python=block.python_cmd or 'python',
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

    def _file_name(self) -> str:
        """The plain name is for the extension that has the bundle's name; failing that, for the first one tested."""
        steps = (getattr(extension, 'testdeps', self) for extension in getattr(self._owner, 'ext_instances', ()))
        iteration = str(getattr(self._owner, 'iter_idx', 0) or '')
        plain = qualified(FILE_NAME, iteration)
        is_taken = any(step._is_main or step._stored for step in steps if step is not self)
        if self._is_main or not is_taken and installed_as(self._owner, plain) in (None, self._block.name):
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
        if skipped and self._is_main and self._mode != OFF and not block.dry_run:
            record = first_record(self._owner, block.name, block.version, self._mode)
            note = Finding(Code.SKIPPED, NOTE, 'the test step was skipped')
            install_record(self._owner, replace(record, verdict=UNTESTED, finished=True, findings=(note,)), FILE_NAME)
        of_version = self._version_findings()
        for finding in of_version:
            print_warning('%s\n  fix: %s', finding.message, finding.fix, log=block.log)
        for name, record in self._stored.items():
            record = replace(record, findings=tuple(ranked([*record.findings, *of_version])))
            say(self._block, f'the record of the tests is kept in {install_record(self._owner, record, name)}')

    def _version_findings(self) -> list[Finding]:
        block = self._block
        if self._mode == OFF or block.dry_run:
            return []
        folders = glob.glob(f'{glob.escape(block.installdir)}/lib*/python*/site-packages')
        installed = next(iter(importlib.metadata.distributions(name=block.name, path=folders)), None)
        fix = profile_of(block, os.environ, ()).version_fix
        return version_findings(block.name, block.version, installed.version if installed else None, fix)


def _next_commands(record: Record, location: str, easyconfig: str) -> dict[str, str]:
    """Each by what it is for; the likeliest comes last."""
    commands = {'to test again without building': ['test', easyconfig, '--resume', location]}
    if record.having(*FAILURES):
        commands['to learn why they fail'] = ['triage', location]
    elif any(finding.entry for finding in errors(record.findings)):
        commands['to mend the easyconfig'] = ['update', easyconfig, location]
    return {purpose: shlex.join(['eb-testdeps', *words]) for purpose, words in commands.items()}


def _as_stock(settings: Settings) -> Settings:
    """In report mode, what stock EasyBuild would run goes first; and what it would skip is only warned about."""
    if settings.runtest_was_tuple:
        return replace(settings, runtest=None)
    return replace(settings, paths=(), groups=()) if settings.runtest else settings
