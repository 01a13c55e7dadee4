"""One test step from start to end: check, run, account, judge."""

from __future__ import annotations

import os
import time
from dataclasses import replace
from pathlib import Path

from eb_testdeps.check.checks import Checked, after_real_collection, check_live, own_import_findings
from eb_testdeps.check.confirm import symptoms
from eb_testdeps.check.error_fixes import ErrorFixes
from eb_testdeps.inside.protocol import Build, Choice, Plan
from eb_testdeps.ledger.account import account
from eb_testdeps.ledger.faults import own_fault
from eb_testdeps.ledger.model import Purpose
from eb_testdeps.ledger.reading import Ledger
from eb_testdeps.ledger.verdict import with_verdict
from eb_testdeps.model.findings import ERROR, Code, Finding, errors, ranked, undecided
from eb_testdeps.model.hints import missing_module
from eb_testdeps.model.settings import DEFAULT_TEST_TIMEOUT, Group
from eb_testdeps.record.model import UNTESTED, Record
from eb_testdeps.record.parts import CommandResult, Environment
from eb_testdeps.run.as_command import idle_settings
from eb_testdeps.run.backend import backend_findings, verify_backend
from eb_testdeps.run.first_record import record_at_start, recorded_variables
from eb_testdeps.run.groups import Groups
from eb_testdeps.run.job import Console, HookError, Job, Launch, Resumption, RunOptions
from eb_testdeps.run.machine.hardware import plan_hardware
from eb_testdeps.run.missing_packages import MissingPackages
from eb_testdeps.run.plugin import Plugin, installed_plugin
from eb_testdeps.run.supervisor import Supervisor
from eb_testdeps.run.tally import CommonCause, Tally
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.processes import describe_status, signal_name

#: For pytest's start, for collecting one file, and for its exit.
DEFAULT_STARTUP_TIMEOUT = 1800


def run_job(job: Job, console: Console, options: RunOptions | None = None) -> tuple[Record, int | None]:
    """Run a test step. Returns its record; and the signal that cancelled it, which the caller must pass on."""
    if not job.settings.has_tests:
        findings = (*job.record.findings, *idle_settings(job.settings))
        record = replace(job.record, verdict=UNTESTED, finished=True, findings=findings)
        console.save(record)
        return record, None
    console.progress.begin_run()
    return _Step(job, console, options or RunOptions()).run()


def check_job(job: Job) -> Checked:
    """What a job's tests need, against what its Python has."""
    settings, suite = job.settings, job.suite
    imports_build = job.software.is_installed or not settings.shell_string
    pinned = job.software.import_name if imports_build and not job.site_packages else None
    try_imports = not job.runs_what_it_can  # there, a broken package must not stop the files that do without it
    try:
        checked = check_live(
            suite,
            job.runtime.python,
            job.runtime.catalogue,
            settings.waivers,
            job.runtime.listed,
            pinned=pinned,
            try_imports=try_imports,
        )
        if job.software.must_import and (job.runs_what_it_can or not errors(checked.findings)):
            broken = own_import_findings(job.software.import_name, suite, checked, job.runtime.catalogue)
            checked = replace(checked, findings=(*broken, *checked.findings))
        return checked
    except Exception as error:  # the check never stops tests that could have run, not even by a fault of its own
        reason = str(error) if isinstance(error, InputError) else repr(error)
        return Checked((undecided(f'the requirements could not be checked, so the run decides: {reason}'),))


def _may_fail_early(job: Job, options: RunOptions) -> bool:
    """Not where the user has asked for all results, or for tests that are known to fail."""
    wants_all = options.runs_all or job.report_only or job.record.failure_ignored
    return not wants_all and not options.expects_failures


class _Step:
    def __init__(self, job: Job, console: Console, options: RunOptions) -> None:
        settings = job.settings
        self._options = options
        self._job, self._console, self._settings = job, console, settings
        self._began = time.monotonic()
        self._ledger = Ledger(Path(job.record.ledger))
        is_stock = job.report_only and not settings.composed
        self._tally = Tally(
            CommonCause(settings.max_failed, self._is_excused) if _may_fail_early(job, options) else None
        )
        self._supervisor = Supervisor(
            self._ledger, console, job.software.profile, is_stock, options.deadline, self._tally
        )
        suite = job.suite
        self._command, self._env = suite.command, dict(suite.env)
        self._hardware = plan_hardware(settings, job.software.profile, self._command, job.runtime.env)
        self._variables = recorded_variables(job)
        self._remedies = ErrorFixes(job.runtime.catalogue)
        self._shortfall: MissingPackages | None = None

    def run(self) -> tuple[Record, int | None]:
        job = self._job
        checked = self._options.checked or check_job(job)
        self._remedies = ErrorFixes(job.runtime.catalogue, checked.supply, checked.needs.declared)
        if job.runs_what_it_can:
            self._shortfall = MissingPackages(job, checked, self._options.choice)
            checked, job = self._shortfall.checked, self._shortfall.job
            self._job, self._settings, self._command = job, job.settings, job.suite.command
        findings = [*self._hardware.findings, *checked.findings, *idle_settings(self._settings)]
        go_on = job.report_only or job.record.failure_ignored
        if go_on or not errors(findings):
            findings += verify_backend(job, self._hardware, self._command, self._env)
        first = record_at_start(job, self._hardware, checked, self._variables.pick(self._env))
        first = replace(first, paths=self._command.paths, findings=tuple(ranked([*findings, *job.record.findings])))
        if errors(findings) and not go_on:
            return self._finish(replace(first, ledger='')), None
        start = self._starting_point(first)
        first = start.record
        with (
            self._supervisor.in_charge(),
            installed_plugin(self._ledger.folder, job.software.profile.backend) as plugin,
        ):
            self._console.save(first)
            try:
                accounted = self._accounted(self._run_tests(start, checked, plugin))
                record = self._finish(self._with_convictions(accounted, checked))
            except Exception as error:
                if self._supervisor.shell_status is None or self._settings.composed or isinstance(error, HookError):
                    raise
                record = self._finish(self._by_exit_status(first, self._supervisor.shell_status, error))
        return record, self._supervisor.signal

    def _starting_point(self, first: Record) -> Resumption:
        options = self._options
        groups = [group.name for group in self._settings.composed]
        if self._settings.shell_string:
            groups.insert(0, '')
        if options.rerun is not None:
            return Resumption(first, {**dict.fromkeys(groups), **options.rerun}, is_repeat=True)
        choices = dict.fromkeys(groups, options.choice)
        if options.resume:
            return options.resume(first, self._job, choices)
        return Resumption(first, choices)

    def _is_excused(self, message: str) -> bool:
        return self._shortfall is not None and self._shortfall.excuses(message)

    def _finish(self, record: Record) -> Record:
        if self._shortfall:
            record = self._shortfall.accounted(record)
        seconds = round(time.monotonic() - self._began, 1)
        record = with_verdict(replace(record, finished=True, seconds=seconds), self._fix_for)
        self._console.save(record)
        return record

    def _run_tests(self, start: Resumption, checked: Checked, plugin: Plugin) -> Record:
        """Run the shell string and the groups. Returns the starting record, with how many workers a group had."""
        job, settings, first, choices = self._job, self._settings, start.record, start.choices
        built = (
            checked.supply.built(job.record.name, job.software.import_name, job.runtime.env)
            if checked.supply
            else [job.software.import_name]
        )
        plan = Plan(
            os.path.realpath(job.root),
            job.software.import_name,
            self._variables,
            has_observer=job.software.profile.backend is not None,
            build=Build(built, (*settings.source_only, *job.software.profile.source_only_modules)),
            partial=bool(first.scope or first.tests) or self._options.choice != Choice(),
            is_repeat=start.is_repeat
            or first.is_sample
            or bool(self._options.choice.named)
            or self._options.choice.select_ruled,
            stack_at_exit=not job.report_only,
            symptoms=self._symptoms(checked),
        )
        limit = os.environ.get('EB_TESTDEPS_STARTUP_TIMEOUT', '')
        startup = float(limit) if limit.isdigit() else max(DEFAULT_STARTUP_TIMEOUT, settings.timeout or 0)
        if settings.shell_string and (choice := choices['']):
            self._run_shell_string(settings.shell_string, replace(plan, choice=choice), checked, plugin, startup)
        if not settings.composed:
            return first
        launch = Launch(
            command='',
            cwd=job.root,
            env=job.environment(Group('', ())),
            plan=plan,
            purpose=Purpose.MAIN,
            timeout=DEFAULT_TEST_TIMEOUT if settings.timeout is None else settings.timeout,
            startup_timeout=startup,
            cpu_settings=self._hardware.cpu_settings,
        )
        groups = Groups(job, self._hardware, self._supervisor, plugin, checked.supply, self._console.say)
        workers = groups.run(launch, choices)
        if workers is None:
            return first
        facts: Environment = {**first.environment, 'workers': workers.reasoning, 'worker_count': workers.count}
        return replace(first, environment=facts)

    def _symptoms(self, checked: Checked) -> list[str]:
        """What the check has left undecided, the command's own collection decides."""
        job = self._job
        if checked.supply is None or job.report_only or job.record.failure_ignored or job.runs_what_it_can:
            return []
        return symptoms(checked.needs, checked.supply, self._settings.waivers)

    def _with_convictions(self, record: Record, checked: Checked) -> Record:
        """The record with an error for each package that the real command has shown to be missing."""
        if self._shortfall or not (self._command.calls or self._ledger.has_missing_package):
            return record
        files = (test for test in record.having('error') if test.uncollected)
        texts = {test.file: f'{test.message}\n{test.detail}' for test in files}
        texts[''] = '\n'.join(finding.message for finding in errors(record.noted(Code.PYTEST_FAILED)))
        judged = after_real_collection(checked, texts, self._job.runtime.catalogue, self._settings.waivers)
        if not errors(judged.findings):
            return record
        others = (finding for finding in record.findings if finding not in checked.findings)
        return replace(record, findings=(*judged.findings, *others))

    def _run_shell_string(self, text: str, plan: Plan, checked: Checked, plugin: Plugin, startup: float) -> None:
        job, command = self._job, self._command
        plan = replace(
            plan,
            build=plan.build if job.software.is_installed else None,
            compares_files=True,
            ranks=bool(command.opaque) or any(call.parallel for call in command.calls),
            keep_going=bool(errors(checked.findings)) and not job.report_only,
        )
        launch = Launch(text, job.root, self._env, plan, Purpose.SHELL, cpu_settings=self._hardware.cpu_settings)
        if checked.supply:  # the plugin needs what the probe needs: Python 3.8
            env = plugin.for_shell_string(self._env, text, job.root, checked.supply)
            launch = replace(launch, env=env)
        if self._settings.timeout and not job.report_only:
            launch = replace(launch, timeout=self._settings.timeout, startup_timeout=startup)
        self._supervisor.run(launch)

    def _fix_for(self, error: str) -> str | None:
        if missing_module(error) == self._job.software.import_name:
            if self._job.record.has_our_parameters:
                return 'set testinstall = True, or use test_paths, so that the tests find the package'
            return 'set testinstall = True so that the tests find the package'
        try:
            return self._remedies.for_error(error)
        except Exception:  # a verdict must not depend on whether the easyconfigs can be read
            return None

    def _stop(self) -> Finding | None:
        supervisor = self._supervisor
        if supervisor.signal:
            return Finding(
                Code.CANCELLED, ERROR, f'received {signal_name(supervisor.signal)}', fix='run the tests again'
            )
        if supervisor.gave_up:
            return Finding(Code.GAVE_UP, ERROR, f'stopped early, because {supervisor.gave_up}', fix=self._fix_for_all())
        return None

    def _fix_for_all(self) -> str:
        if cause := self._tally.cause:
            return self._fix_for(cause) or 'mend that cause; `eb-testdeps test --resume` runs all tests despite it'
        return 'mend the cause below; it is unlikely to lie in single tests'

    def _accounted(self, first: Record) -> Record:
        record = account(first, self._ledger.runs(), self._stop(), self._fix_for)
        return replace(record, findings=(*backend_findings(self._job, self._hardware, record), *record.findings))

    def _by_exit_status(self, first: Record, status: int, fault: Exception) -> Record:
        """The record of a shell string that has run to its end, after a fault of ours."""
        findings = [*filter(None, [self._stop()]), *first.findings, own_fault(repr(fault))]
        if status:
            message = f'the test command failed: {describe_status(status)}'
            findings.append(Finding(Code.EXIT_STATUS, ERROR, message, fix='read its output in the log'))
        run = CommandResult(
            number=1, group='', command=self._settings.shell_string or '', purpose='shell', status=status
        )
        return replace(first, counted=False, tests=(), runs=(run,), findings=tuple(findings))
