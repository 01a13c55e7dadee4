"""The test step inside `eb`: turn an easyblock's state into a job, and the job's record into EasyBuild's terms."""

from __future__ import annotations

import contextlib
import locale
import os
import shlex
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from easybuild.tools.build_log import EasyBuildError, print_msg, print_warning
from easybuild.tools.config import build_option
from easybuild.tools.output import PROGRESS_BAR_EASYCONFIG, show_progress_bars, update_progress_bar

from eb_testdeps import __version__
from eb_testdeps.eb.catalogue import catalogue_for
from eb_testdeps.eb.closure import recipe_of
from eb_testdeps.eb.parameters import values_of
from eb_testdeps.eb.records import first_record, install_record, log_folder, publish, save_record
from eb_testdeps.eb.secrets import site_secrets
from eb_testdeps.eb.shell_hooks import ShellHooks
from eb_testdeps.errors import InputError
from eb_testdeps.files import MIB, read_environment, tail
from eb_testdeps.findings import NOTE, Code, Finding
from eb_testdeps.names import canonical, import_name
from eb_testdeps.parameters import PARAMETERS, read_settings, refuse_misspelt
from eb_testdeps.profiles import profile_of
from eb_testdeps.record.model import FILE_NAME, UNTESTED, Record
from eb_testdeps.record.store import qualified
from eb_testdeps.report.text import headline, record_text
from eb_testdeps.run.as_command import command_of
from eb_testdeps.run.job import CallersError, Console, Job
from eb_testdeps.run.progress import Progress
from eb_testdeps.run.step import run_job
from eb_testdeps.settings import ENFORCE, OFF, REPORT, Settings, site_mode
from eb_testdeps.supply.model import Package

#: More of a command's output than this stays in the ledger's folder alone.
MAX_LOGGED_BYTES = 64 * MIB


@contextlib.contextmanager
def as_easybuild_error() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise EasyBuildError('%s', error) from error


def mode() -> str:
    with as_easybuild_error():
        return site_mode()


def say(block: Any, text: str) -> None:
    """Not through `print_msg`, which lets rich wrap long lines: a path or an id must stay whole to be copied."""
    text = encodable(text)
    block.log.info('%s', text)
    if not build_option('silent'):
        sys.stdout.write(f'== {text}\n')
        sys.stdout.flush()


def encodable(text: str) -> str:
    """Text that EasyBuild can print and write, with escapes for what the console or the locale has no room for."""
    for encoding in (getattr(sys.stdout, 'encoding', None) or 'ascii', locale.getpreferredencoding(False)):
        text = text.encode(encoding, 'backslashreplace').decode(encoding)
    return text


class TestStep:
    """`block` is the easyblock. It has PythonPackage's attributes, and a `test_profile` method."""

    __test__ = False

    def __init__(self, block: Any) -> None:
        self._block = block
        self._owner = block.master if block.is_extension else block
        self._is_main = canonical(block.name) == canonical(self._owner.name)
        self._mode = mode()
        self._stored: dict[str, Record] = {}
        self._location: Path | None = None
        #: The exit status of each test command that has run.
        self._statuses: list[int | None] = []

    def settings(self) -> Settings:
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
        block = self._block
        if self._mode == ENFORCE:
            with as_easybuild_error():
                settings = self.settings()
        else:
            try:
                settings = self.settings()
            except InputError as error:
                print_warning('eb-testdeps would stop here: %s', error, log=block.log)
                stock_step()
                return
            settings = _as_stock(settings)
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
            record, received = run_job(self._job(settings, env), self._console())
            text = encodable(record_text(record, str(self._location or '')))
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
        """Let PythonPackage make its test installation, with a test command that only writes down its environment."""
        block = self._block
        if not settings.has_tests or not (block.testinstall or settings.paths):
            return dict(os.environ)
        with tempfile.TemporaryDirectory() as folder:
            dump = Path(folder, 'environment')
            temporary = {'runtest': True, 'pretestopts': '', 'testopts': ''}
            before = {name: block.cfg.get_ref(name) for name in temporary}, block.testcmd, block.testinstall
            block.testcmd, block.testinstall = f'env -0 >{shlex.quote(str(dump))}'.replace('%', '%%'), True
            try:
                for name, value in temporary.items():
                    block.cfg[name] = value
                stock_step()
            finally:
                values, block.testcmd, block.testinstall = before
                for name, value in values.items():
                    block.cfg[name] = value
            env = read_environment(dump) if dump.exists() else dict(os.environ)
        if settings.paths and 'PYTHONPATH' in env:  # an empty entry would put the source tree on the path
            env['PYTHONPATH'] = ':'.join(filter(None, env['PYTHONPATH'].split(':')))
        return env

    def _job(self, settings: Settings, env: dict[str, str]) -> Job:
        block, owner = self._block, self._owner
        record = first_record(owner, block.name, block.version, self._mode)
        if settings.has_tests:
            record = replace(
                record, ledger=tempfile.mkdtemp(prefix=f'testdeps-{canonical(block.name)}-', dir=log_folder(owner))
            )
        package = import_name(block.name, block.options.get('modulename'))
        listed = self._listed()
        profile = profile_of(block, env, [package.name for package in listed])
        catalogue = catalogue_for(owner.cfg, env.get('EBVERSIONPYTHON'))
        python, parallel = block.python_cmd or 'python', block.cfg.parallel or 1
        return Job(
            record,
            settings,
            python,
            os.getcwd(),
            env,
            package,
            parallel,
            profile,
            catalogue,
            listed,
            secrets=site_secrets(),
        )

    def _listed(self) -> list[Package]:
        """What the easyconfig says is there by now: its components, earlier extensions and dependencies."""
        cfg = self._owner.cfg
        dependencies = [
            Package(d['name'], d['version'], owner='the easyconfig, as a dependency')
            for d in cfg.dependencies()
            if d['name']
        ]
        if not self._block.is_extension:
            return dependencies
        packages = recipe_of(cfg).packages
        names = [canonical(package.name) for package in packages]
        earlier = packages[: names.index(canonical(self._block.name))] if canonical(self._block.name) in names else []
        return [*(replace(package, owner='the easyconfig itself') for package in earlier), *dependencies]

    def _console(self) -> Console:
        block, hooks = self._block, ShellHooks()

        def before(command: str) -> str:
            command = hooks.before(command)
            block.log.info('Running the test command in %s:\n\t%s', os.getcwd(), encodable(command))
            if build_option('trace'):
                print_msg('  >> running %s', encodable(command), prefix=False, silent=build_option('silent'))
            return command

        def after(command: str, status: int | None, files: list[Path]) -> None:
            self._statuses.append(status)
            output = ''.join(f'\n--- {path}\n{tail(path, MAX_LOGGED_BYTES)}' for path in files)
            block.log.info('The test command ended with exit code %s. Its output:%s', status, encodable(output))
            hooks.after(command, status, output)

        def label(text: str) -> None:
            update_progress_bar(PROGRESS_BAR_EASYCONFIG, label=f'Testing {block.name}: {text}', progress_size=0)

        def tell(text: str) -> None:
            say(block, text)

        return Console(
            tell, Progress(sys.stdout, tell, label if show_progress_bars() else None), self._save, before, after
        )

    def _file_name(self) -> str:
        """The plain name is for the extension that has the bundle's name; failing that, for the first one tested."""
        owner = self._owner
        others = [
            step for ext in getattr(owner, 'ext_instances', ()) if (step := getattr(ext, 'testdeps', self)) is not self
        ]
        taken = any(step._is_main or step._stored for step in others)
        return qualified(
            FILE_NAME, '' if self._is_main or not taken else self._block.name, str(getattr(owner, 'iter_idx', 0) or '')
        )

    def _save(self, record: Record) -> None:
        name = self._file_name()
        self._stored[name] = record
        self._location = save_record(self._owner, record, name)

    def install_records(self) -> None:
        block = self._block
        skipped = build_option('skip_test_step') or 'test' in block.cfg['skipsteps']
        if skipped and self._is_main and self._mode != OFF and not block.dry_run:
            record = first_record(self._owner, block.name, block.version, self._mode)
            note = Finding(Code.SKIPPED, NOTE, 'the test step was skipped')
            install_record(self._owner, replace(record, verdict=UNTESTED, finished=True, findings=(note,)), FILE_NAME)
        for name, record in self._stored.items():
            say(self._block, f'the record of the tests is kept in {install_record(self._owner, record, name)}')


def _as_stock(settings: Settings) -> Settings:
    """In report mode, what stock EasyBuild would run goes first; and what it would skip is only warned about."""
    if settings.runtest_was_tuple:
        return replace(settings, runtest=None)
    return replace(settings, paths=(), groups=()) if settings.runtest else settings
