"""One test step from start to end: check the requirements, run the tests, and make a record with a verdict."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from eb_testdeps.check.checks import (
    CheckResult,
    after_real_collection,
    check_live,
    software_import_findings,
    with_fixes_from,
)
from eb_testdeps.check.confirm import fatal_error_patterns
from eb_testdeps.check.error_fixes import ErrorFixes
from eb_testdeps.check.fixes import CatalogueWithoutIndex
from eb_testdeps.inside.protocol import Build, Choice, Plan
from eb_testdeps.ledger.account import account
from eb_testdeps.ledger.faults import internal_error_finding
from eb_testdeps.ledger.model import Purpose
from eb_testdeps.ledger.reading import Ledger
from eb_testdeps.ledger.verdict import with_verdict
from eb_testdeps.model.findings import ERROR, Code, Finding, errors, ranked, undecided
from eb_testdeps.model.hints import missing_module
from eb_testdeps.model.settings import Settings
from eb_testdeps.record.model import FAILURES, UNTESTED, Record
from eb_testdeps.record.parts import CommandResult, Environment
from eb_testdeps.record.skips import sorted_skips
from eb_testdeps.run.as_command import unused_parameter_findings
from eb_testdeps.run.backend import backend_findings, verify_backend
from eb_testdeps.run.first_record import record_at_start, recorded_variables
from eb_testdeps.run.groups import run_groups
from eb_testdeps.run.job import Console, HookError, Job, Resumption, RunOptions
from eb_testdeps.run.launch import Launch, StepSetup
from eb_testdeps.run.machine.hardware import plan_hardware
from eb_testdeps.run.missing_packages import MissingPackages
from eb_testdeps.run.plugin import Plugin, installed_plugin
from eb_testdeps.run.supervisor import Supervisor
from eb_testdeps.run.tally import CommonCause, Tally
from eb_testdeps.run.testinstall import unused_installation_findings
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.processes import describe_status, signal_name

#: The seconds that pytest may take to start, to collect one file, and to exit.
DEFAULT_STARTUP_TIMEOUT = 1800


def run_job(job: Job, console: Console, options: RunOptions | None = None) -> tuple[Record, int | None]:
    """Run a test step. Returns its record, and any signal that has cancelled it, which the caller must pass on."""
    if not job.settings.has_tests:
        findings = (*job.record.findings, *unused_parameter_findings(job.settings))
        record = replace(job.record, verdict=UNTESTED, finished=True, findings=findings)
        console.save(record)
        return record, None
    console.progress.begin_run()
    return _Step(job, console, options or RunOptions()).run()


def check_job(job: Job) -> CheckResult:
    """Check what a job's tests need against what its Python has. Without an error, the fixes are only general."""
    software = job.software
    runtime = job.runtime
    suite = job.suite
    imports_build = software.is_installed or not job.settings.shell_string
    pinned = None
    if imports_build and not job.site_packages:
        pinned = software.import_name

    try:
        checked = check_live(
            suite,
            runtime.python,
            CatalogueWithoutIndex(),
            job.settings.waivers,
            runtime.listed,
            pinned=pinned,
            # Where tests may be left out, a broken package must not stop the files that do without it.
            try_imports=not job.runs_what_it_can,
        )
        if errors(checked.findings):
            checked = with_fixes_from(runtime.catalogue, checked, job.settings.waivers)
        if software.must_import and (job.runs_what_it_can or not errors(checked.findings)):
            import_errors = software_import_findings(software.import_name, suite, checked, runtime.catalogue)
            checked = replace(checked, findings=(*import_errors, *checked.findings))
    except Exception as error:  # the check never stops tests that could have run, not even by a bug of its own
        reason = str(error) if isinstance(error, InputError) else repr(error)
        warning = undecided(f'the requirements could not be checked, so the run decides: {reason}')
        return CheckResult(findings=(warning,))
    return checked


class _Step:
    """One run of a job. The constructor checks the requirements, and `run` does the rest."""

    def __init__(self, job: Job, console: Console, options: RunOptions) -> None:
        self._console = console
        self._options = options
        self._started_at = time.monotonic()
        self._ledger = Ledger(Path(job.record.ledger))

        common_cause = None
        if _may_give_up(job, options):
            common_cause = CommonCause(job.settings.max_failed, self._is_excused)
        self._tally = Tally(common_cause)
        self._supervisor = Supervisor(
            self._ledger,
            console,
            job.profile,
            self._tally,
            report_only=job.report_only and not job.settings.composed,
            deadline=options.deadline,
        )

        self._env = dict(job.suite.env)
        self._hardware = plan_hardware(job.settings, job.profile, job.suite.command, job.runtime.env)
        self._variables = recorded_variables(job)

        checked = options.checked or check_job(job)
        self._has_general_fixes = options.checked is None and not errors(checked.findings)
        self._fixes = ErrorFixes(job.runtime.catalogue, checked.supply, checked.needs.declared)
        self._missing_packages: MissingPackages | None = None
        if job.runs_what_it_can:
            self._missing_packages = MissingPackages(job, checked, options.choice)
            job = self._missing_packages.job
            checked = self._missing_packages.checked
        self._job = job
        self._checked = checked

    def run(self) -> tuple[Record, int | None]:
        job = self._job
        command = job.suite.command
        ignores_errors = job.report_only or job.record.failure_ignored

        findings = [*self._hardware.findings, *self._checked.findings, *unused_parameter_findings(job.settings)]
        if ignores_errors or not errors(findings):
            findings += verify_backend(job, self._hardware, command, self._env)
        record = record_at_start(job, self._hardware, self._checked, self._variables.pick(self._env))
        record = replace(record, paths=command.paths, findings=tuple(ranked([*findings, *job.record.findings])))
        if errors(findings) and not ignores_errors:
            return self._finish(replace(record, ledger='')), None

        start = self._starting_point(record)
        with self._supervisor.deferring_signals(), installed_plugin(self._ledger.folder, job.profile.backend) as plugin:
            self._console.save(start.record)
            try:
                record = self._run_tests(start, plugin)
                record = self._with_results(record)
                if self._has_general_fixes and _may_need_fixes(record):
                    record = self._with_specific_fixes(record)
                record = self._with_confirmed_missing_packages(record)
                record = self._finish(record)
            except Exception as error:
                # A bug of ours must not cost `runtest` its result.
                status = self._supervisor.shell_status
                if status is None or job.settings.composed or isinstance(error, HookError):
                    raise
                record = self._finish(self._with_exit_status_only(start.record, status, error))
        return record, self._supervisor.signal

    # Running the tests

    def _starting_point(self, record: Record) -> Resumption:
        options = self._options
        settings = self._job.settings
        groups = [group.name for group in settings.composed]
        if settings.shell_string:
            groups.insert(0, '')
        if options.rerun is not None:
            return Resumption(record, {**dict.fromkeys(groups), **options.rerun}, is_repeat=True)
        choices = dict.fromkeys(groups, options.choice)
        if options.resume:
            return options.resume(record, self._job, choices)
        return Resumption(record, choices)

    def _run_tests(self, start: Resumption, plugin: Plugin) -> Record:
        """Run `runtest` and the groups. Returns the starting record, with the number of workers if a group has run."""
        settings = self._job.settings
        setup = self._set_up(start, plugin)
        if settings.shell_string:
            choice = start.choices['']
            if choice is not None:
                self._supervisor.run(_shell_string_launch(setup, settings.shell_string, self._env, choice))
        if not settings.composed:
            return start.record

        workers = run_groups(setup, self._supervisor, start.choices, self._console.say)
        if workers is None:
            return start.record
        environment: Environment = {
            **start.record.environment,
            'workers': workers.reasoning,
            'worker_count': workers.count,
        }
        return replace(start.record, environment=environment)

    def _set_up(self, start: Resumption, plugin: Plugin) -> StepSetup:
        job = self._job
        record = start.record
        return StepSetup(
            job=job,
            hardware=self._hardware,
            checked=self._checked,
            plugin=plugin,
            startup_timeout=_startup_timeout(job.settings),
            root=os.path.realpath(job.root),
            variables=self._variables,
            build=_build_under_test(job, self._checked),
            missing_package_errors=_errors_that_end_the_step(job, self._checked),
            partial=bool(record.scope or record.tests) or self._options.choice != Choice(),
            is_repeat=start.is_repeat or record.is_sample or self._options.picks_tests,
        )

    def _is_excused(self, message: str) -> bool:
        return self._missing_packages is not None and self._missing_packages.excuses(message)

    # Making the record

    def _with_results(self, record: Record) -> Record:
        """The record with the outcomes and findings that the ledger gives."""
        record = account(record, self._ledger.runs(), self._stop_finding(), self._fix_for)
        record = self._job.software.with_stated_reasons(record)
        gpu_errors = backend_findings(self._job.profile, self._hardware, record)
        import_warnings = unused_installation_findings(self._job, record)
        return replace(record, findings=(*gpu_errors, *import_warnings, *record.findings))

    def _with_specific_fixes(self, record: Record) -> Record:
        """The record with the check's warnings as they are with the index of easyconfigs."""
        job = self._job
        other_findings = [finding for finding in record.findings if finding not in self._checked.findings]
        with contextlib.suppress(Exception):  # a verdict must not depend on whether the easyconfigs can be read
            self._checked = with_fixes_from(job.runtime.catalogue, self._checked, job.settings.waivers)
        return replace(record, findings=(*self._checked.findings, *other_findings))

    def _with_confirmed_missing_packages(self, record: Record) -> Record:
        """The record with an error for each package that the real command's collection has shown to be missing."""
        job = self._job
        if self._missing_packages:
            return record
        if not job.suite.command.calls and not self._ledger.has_missing_package:
            return record

        errors_by_file = {}
        for test in record.having('error'):
            if test.uncollected:
                errors_by_file[test.file] = f'{test.message}\n{test.detail}'
        startup_errors = errors(record.findings_with(Code.PYTEST_FAILED))
        errors_by_file[''] = '\n'.join(finding.message for finding in startup_errors)

        rechecked = after_real_collection(self._checked, errors_by_file, job.runtime.catalogue, job.settings.waivers)
        if not errors(rechecked.findings):
            return record
        other_findings = [finding for finding in record.findings if finding not in self._checked.findings]
        return replace(record, findings=(*rechecked.findings, *other_findings))

    def _with_exit_status_only(self, record: Record, status: int, bug: Exception) -> Record:
        """The record of a `runtest` that has run to its end, but whose tests a bug of ours has left uncounted."""
        findings = [*record.findings, internal_error_finding(repr(bug))]
        stop = self._stop_finding()
        if stop:
            findings.insert(0, stop)
        if status:
            message = f'the test command failed: {describe_status(status)}'
            findings.append(Finding(Code.EXIT_STATUS, ERROR, message))
        command = self._job.settings.shell_string or ''
        run = CommandResult(number=1, group='', command=command, purpose='shell', status=status)
        return replace(record, counted=False, tests=(), runs=(run,), findings=tuple(findings))

    def _finish(self, record: Record) -> Record:
        """Give the record its verdict, and save it."""
        if self._missing_packages:
            record = self._missing_packages.mark_as_not_run(record)
        seconds = round(time.monotonic() - self._started_at, 1)
        record = with_verdict(replace(record, finished=True, seconds=seconds), self._fix_for)
        self._console.save(record)
        return record

    def _stop_finding(self) -> Finding | None:
        """The error that says why we have stopped the tests before their end, if we have."""
        supervisor = self._supervisor
        if supervisor.signal:
            message = f'received {signal_name(supervisor.signal)}'
            return Finding(Code.CANCELLED, ERROR, message, fix='run the tests again')
        reason = supervisor.reason_to_give_up
        if not reason:
            return None
        cause = self._tally.common_error
        fix = self._fix_for(cause) if cause else None
        return Finding(Code.GAVE_UP, ERROR, f'stopped early, because {reason}', fix=fix)

    def _fix_for(self, error: str) -> str | None:
        """The fix for an error with this message; None if the message does not tell."""
        if missing_module(error) == self._job.software.import_name:
            if self._job.record.has_our_parameters:
                return 'set testinstall = True, or use test_paths, so that the tests find the package; then build again'
            return 'set testinstall = True so that the tests find the package; then build again'
        try:
            return self._fixes.for_error(error)
        except Exception:  # a verdict must not depend on whether the easyconfigs can be read
            return None


def _may_need_fixes(record: Record) -> bool:
    """False if the run has shown the check's warnings to be harmless. One shard cannot show that."""
    if record.part or not record.counted or errors(record.findings) or record.having(*FAILURES, 'not-run'):
        return True
    if len(record.having('passed')) < record.min_passed_tests:
        return True
    # A skip names an import, and only the index may know which declared package has that.
    return any(skips.package for skips in sorted_skips(record))


def _may_give_up(job: Job, options: RunOptions) -> bool:
    """Whether to stop once nearly all tests fail alike: not if the user wants all results, or expects failures."""
    wants_all_results = options.runs_all or job.report_only or job.record.failure_ignored
    return not wants_all_results and not options.expects_failures


def _startup_timeout(settings: Settings) -> float:
    value = os.environ.get('EB_TESTDEPS_STARTUP_TIMEOUT', '')
    if value.isdigit():
        return float(value)
    return max(DEFAULT_STARTUP_TIMEOUT, settings.timeout or 0)


def _build_under_test(job: Job, checked: CheckResult) -> Build:
    import_name = job.software.import_name
    packages = [import_name]
    if checked.supply:
        packages = checked.supply.built_import_names(job.record.name, import_name, job.runtime.env)
    return Build(packages, source_only=(*job.settings.source_only, *job.profile.source_only_modules))


def _errors_that_end_the_step(job: Job, checked: CheckResult) -> list[str]:
    """Patterns for the collection errors that would prove a package missing, where the check could only suspect it."""
    if checked.supply is None or job.report_only or job.record.failure_ignored or job.runs_what_it_can:
        return []
    return fatal_error_patterns(checked.needs, checked.supply, job.settings.waivers)


def _shell_string_launch(step: StepSetup, text: str, env: Mapping[str, str], choice: Choice) -> Launch:
    """The launch of the easyconfig's own test command, which runs as it is written."""
    job = step.job
    command = job.suite.command
    plan = Plan(
        root=step.root,
        package=job.software.import_name,
        variables=step.variables,
        choice=choice,
        has_observer=job.profile.backend is not None,
        build=step.build if job.software.is_installed else None,
        missing_package_errors=step.missing_package_errors,
        keep_going=bool(errors(step.checked.findings)) and not job.report_only,
        ranks=bool(command.opaque) or any(call.parallel for call in command.calls),
        partial=step.partial,
        is_repeat=step.is_repeat,
        compares_files=True,
        stack_at_exit=not job.report_only,
    )

    supply = step.checked.supply
    if supply:  # a Python that is too old for the check's probe is too old for the plugin: both need 3.8
        env = step.plugin.env_for_shell_string(env, text, job.root, supply)
    timeout = None
    startup_timeout = None
    if job.settings.timeout and not job.report_only:
        timeout = job.settings.timeout
        startup_timeout = step.startup_timeout

    return Launch(
        command=text,
        cwd=job.root,
        env=env,
        purpose=Purpose.SHELL,
        plan=plan,
        timeout=timeout,
        startup_timeout=startup_timeout,
        cpu_settings=step.hardware.cpu_settings,
    )
