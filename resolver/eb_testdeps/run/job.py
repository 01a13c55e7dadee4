"""One test step from start to end: check, run, account. The easyblocks and `eb-testdeps test` both call this."""

from __future__ import annotations

import datetime
import os
import platform
import re
import shlex
import socket
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet

from eb_testdeps.errors import InputError
from eb_testdeps.findings import ERROR, NOTE, WARNING, Finding, errors, ranked, undecided
from eb_testdeps.needs.gather import Suite
from eb_testdeps.needs.pytest_args import parse_arguments
from eb_testdeps.processes import signal_name
from eb_testdeps.report.record import FAILED, UNTESTED, Record, RuleResult
from eb_testdeps.run import backend, environment
from eb_testdeps.run.composed import GroupRunner, pytest_arguments, run_prelude, split_prelude
from eb_testdeps.run.conclusion import conclude, judged
from eb_testdeps.run.hardware import plan_hardware
from eb_testdeps.run.ledger import Ledger
from eb_testdeps.run.machine import Machine
from eb_testdeps.run.plan import Choice, Plan, install_plugin, with_plugin
from eb_testdeps.run.profile import Profile
from eb_testdeps.run.progress import Progress
from eb_testdeps.run.supervisor import DEFAULT_STARTUP_TIMEOUT, Launch, Supervisor
from eb_testdeps.run.workers import Resources, Workers, size_workers
from eb_testdeps.run.whole_command import command_of, idle_settings
from eb_testdeps.settings import DEFAULT_TEST_TIMEOUT, REPORT, Group, Settings
from eb_testdeps.supply.model import Package
from eb_testdeps.supply.modules import LoadedModules
from eb_testdeps.verdict.check import Checked, check_live
from eb_testdeps.verdict.fixes import Catalogue


@dataclass(frozen=True)
class Job:
    #: What is known before the run: the names, the mode, and the folder for the ledger.
    record: Record
    settings: Settings
    python: str
    #: The source folder, where the tests start.
    root: str
    env: Mapping[str, str]
    #: The software's import name.
    package: str
    parallel: int = 1
    profile: Profile = Profile()
    catalogue: Catalogue = field(default_factory=Catalogue)
    listed: Sequence[Package] = ()
    choice: Choice = Choice()
    is_secret: Callable[[str, str], bool] = lambda name, value: False


@dataclass(frozen=True)
class Console:
    say: Callable[[str], None]
    progress: Progress
    #: Stores the record: once when the tests start, and again at the end.
    save: Callable[[Record], None]
    #: Gets each command before it starts, and may change it.
    before: Callable[[str], str] = str
    #: Gets each command when it has ended, with its exit status and the files that hold its output.
    after: Callable[[str, int | None, list[Path]], None] = lambda command, status, output: None


def run_job(job: Job, console: Console) -> tuple[Record, int | None]:
    """The finished record; and the signal that cancelled the run, which the caller must pass on."""
    if not job.settings.has_tests:
        record = replace(job.record, verdict=UNTESTED, finished=True, ledger='', findings=tuple(idle_settings(job.settings)))
        console.save(record)
        return record, None
    return _Step(job, console).run()


class _Step:
    def __init__(self, job: Job, console: Console) -> None:
        self._job, self._console, self._settings = job, console, job.settings
        self._began = time.monotonic()
        self._hands_off = job.record.mode == REPORT
        self._ledger = Ledger(Path(job.record.ledger))
        self._supervisor = Supervisor(self._ledger, console.progress, self._hands_off and not job.settings.composed)
        self._supervisor.before, self._supervisor.after = console.before, console.after
        self._command = command_of(job.settings, job.root, job.env)
        self._hardware = plan_hardware(job.settings, job.profile, self._command, job.env)
        self._env = self._environment(job.profile)
        self._workers = ''

    def _environment(self, profile: Profile, group: Group | None = None) -> dict[str, str]:
        job, settings = self._job, self._settings
        if self._hands_off and not settings.paths and group is None:
            return dict(job.env)
        text = settings.shell_string if group is None and settings.shell_string else settings.pretestopts
        used = f'{text} {settings.testopts}' + (f' {group.launcher} {group.opts}' if group else '')
        hidden_script = group is None and self._command.opaque and not self._command.calls
        env = job.env if hidden_script or group and group.launcher else environment.without_scheduler(job.env, used)
        env = {**env, **(environment.hiding_gpus(profile) if settings.gpu == 'off' else {})}
        own = {**settings.env, **(group.env if group else {})}
        return environment.with_exports(env, () if self._hands_off else profile.exports, own, text)

    def run(self) -> tuple[Record, int | None]:
        checked = self._check()
        findings = [*self._hardware.findings, *checked.findings, *idle_settings(self._settings)]
        go_on = self._hands_off or self._job.record.failure_ignored
        if go_on or not errors(findings):
            findings += self._verify_backend(checked)
        record = self._first_record(checked, ranked(findings))
        if errors(findings) and not go_on:
            record = replace(record, verdict=FAILED, finished=True, ledger='', seconds=self._seconds())
            self._console.save(record)
            return record, None
        self._ledger.folder.mkdir(parents=True, exist_ok=True)
        self._console.save(record)
        with self._supervisor.in_charge():
            self._run_tests(checked, keep_going=bool(errors(checked.findings)) and not self._hands_off)
            record = self._finished(record)
            self._console.save(record)
        return record, self._supervisor.signal

    def _seconds(self) -> float:
        return round(time.monotonic() - self._began, 1)

    def _check(self) -> Checked:
        job, settings = self._job, self._settings
        suite = Suite(job.record.name, job.root, self._command, self._env, settings.requirements)
        try:
            return check_live(suite, job.python, job.catalogue, settings.waivers, job.listed)
        except Exception as error:  # the check never stops tests that could have run, not even by a fault of its own
            reason = str(error) if isinstance(error, InputError) else repr(error)
            return Checked((undecided(f'the requirements could not be checked, so the run decides: {reason}'),))

    def _verify_backend(self, checked: Checked) -> list[Finding]:
        job, calls = self._job, self._command.calls
        can_reproduce = calls and not calls[0].doubts and not calls[0].parallel and calls[0].env == checked.needs.env
        if not (job.profile.verify_jax_backend and self._hardware.must_use_gpu and can_reproduce) or self._hands_off:
            return []
        first = environment.selecting(self._hardware.gpus, *self._hardware.gpus.devices[:1])
        env = environment.changed({**self._env, **(first if self._hardware.hands_out else {})}, calls[0].env)
        plain = environment.changed(env, {e.name: job.env.get(e.name) for e in job.profile.exports if e.is_flag})
        return backend.verify_backend(job.python, env, plain, [job.root])

    def _first_record(self, checked: Checked, findings: list[Finding]) -> Record:
        job, settings, gpus = self._job, self._settings, self._hardware.gpus
        supply = checked.supply
        pytest = supply.named('pytest') if supply else None
        facts = {
            'host': socket.gethostname(),
            'arch': platform.machine(),
            'python': supply.markers['python_full_version'] if supply else None,
            'pytest': pytest.version if pytest else None,
            'modules': LoadedModules(job.env).names,
            'gpu_build': job.profile.platform,
            'on_gpu': self._hardware.on_gpu,
            'gpus': [{'id': gpu.token, 'name': gpu.name, 'memory': gpu.memory} for gpu in gpus.devices],
            'gpu_note': gpus.reason,
            'variables': {name: value for name, value in self._env.items() if re.fullmatch(self._recorded(), name)},
        }
        sources = {'deselected_tests': settings.deselected, 'isolated_tests': settings.isolated}
        return replace(
            job.record,
            started=datetime.datetime.now(datetime.timezone.utc).isoformat(timespec='seconds'),
            max_failed_tests=settings.max_failed,
            min_passed_tests=settings.min_passed,
            environment=self._without_secrets({key: value for key, value in facts.items() if value is not None}),
            packages=tuple({'name': p.name, 'version': p.version, 'module': p.owner, 'location': p.location} for p in checked.packages),
            rules=tuple(RuleResult(source, rule.id, rule.reason) for source, rules in sources.items() for rule in rules),
            findings=tuple(findings),
        )

    def _recorded(self) -> str:
        groups = (name for group in self._settings.groups for name in group.env)
        own = {*self._settings.env, *groups, *environment.assigned_in(self._command.text)} - {'PATH', 'PYTHONPATH'}
        return '|'.join([environment.RECORDED, *sorted(own)])

    def _without_secrets(self, facts: dict[str, Any]) -> dict[str, Any]:
        kept = dict(facts)
        for key in facts.keys() & {'variables', 'varying_variables'}:
            values = {name: value if isinstance(value, list) else [value] for name, value in facts[key].items()}
            secret = {name for name in values if any(self._job.is_secret(name, value or '') for value in values[name])}
            kept[key] = {name: value for name, value in facts[key].items() if name not in secret}
        return kept

    def _run_tests(self, checked: Checked, keep_going: bool) -> None:
        job, settings, folder = self._job, self._settings, self._ledger.folder
        script = install_plugin(folder)
        plan = Plan(os.path.realpath(job.root), job.package, self._recorded(), job.choice, keep_going=keep_going)
        limit = os.environ.get('EB_TESTDEPS_STARTUP_TIMEOUT', '')
        startup = float(limit) if re.fullmatch(r'\d+(\.\d+)?', limit) else max(DEFAULT_STARTUP_TIMEOUT, settings.timeout or 0)
        if settings.shell_string:
            calls, timeout = self._command.calls, None if self._hands_off else settings.timeout
            # The plugin needs what the probe needs: Python 3.8.
            env = with_plugin(self._env, folder, calls) if checked.supply else self._env
            ranks = bool(self._command.opaque) or any(call.parallel for call in calls)
            launch = Launch(settings.shell_string, job.root, env, replace(plan, ranks=ranks), 'shell', '', timeout, timeout and startup)
            self._supervisor.run(launch)
        if settings.composed:
            arch, on_gpu = platform.machine(), self._hardware.on_gpu
            plan = replace(
                plan,
                deselect=[rule.id for rule in settings.deselected if rule.applies(arch, on_gpu)],
                isolate=[rule.id for rule in settings.isolated if rule.applies(arch, on_gpu)],
                pin=[job.package] if job.package not in checked.needs.tested_in_place else [],
                keep_going=True,
            )
            timeout = DEFAULT_TEST_TIMEOUT if settings.timeout is None else settings.timeout
            env = self._environment(job.profile, Group('', ()))
            self._run_groups(Launch('', job.root, env, plan, 'main', '', timeout, startup), script, checked)

    def _run_groups(self, launch: Launch, script: Path, checked: Checked) -> None:
        job, settings = self._job, self._settings
        prelude = split_prelude(settings.pretestopts)
        prepared: Launch | None = launch
        if prelude.commands:
            with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as scratch:
                prepared = run_prelude(self._supervisor, prelude, launch, Path(scratch))
        if prepared is None:
            return
        made = {name: prepared.env.get(name) for name in {*prepared.env, *launch.env} if prepared.env.get(name) != launch.env.get(name)}
        has_xdist = bool(checked.supply and checked.supply.named('pytest-xdist'))
        for group in settings.composed:
            env = environment.changed(self._environment(job.profile, group), {**made, **group.env})
            arguments = pytest_arguments(group, settings.testopts, prepared.cwd)
            options = parse_arguments(arguments.split())
            can_share = has_xdist and 'no:xdist' not in options.values('-p') and not env.get('PYTEST_DISABLE_PLUGIN_AUTOLOAD')
            workers = self._size_workers(group, options.last('-n'), can_share)
            self._workers = self._workers or workers.reasoning
            self._console.say(f'{group.name}: {workers.reasoning}' if group.name else workers.reasoning)
            hands_out = self._hardware.hands_out and not self._hands_off and self._hardware.gpus.variable not in group.env
            if hands_out and not self._hardware.gpus.devices:
                env[self._hardware.gpus.variable] = ''
            start = ' '.join(filter(None, [prelude.limits + prelude.prefix, group.launcher, shlex.join([job.python, str(script)])]))
            ranks = bool(group.launcher) or any(call.parallel for call in self._command.calls)
            base = replace(prepared, env=env, group=group.name, plan=replace(launch.plan, ranks=ranks))
            gpus = self._hardware.gpus if hands_out and not ranks else None
            runner = GroupRunner(self._supervisor, group, base, start, arguments, workers, gpus, can_share, options.has('-n'), not self._hands_off)
            runner.run(settings.retries)

    def _size_workers(self, group: Group, own: str | None, can_share: bool) -> Workers:
        job, machine = self._job, Machine()
        gpus = self._hardware.gpus.devices if self._hardware.on_gpu else ()
        resources = Resources(job.parallel, machine.cpus(), *machine.memory(job.env), machine.cpu_quota(), gpus)
        wanted = self._settings.workers if group.workers is None else group.workers
        if own is not None:
            return size_workers(resources, job.profile, int(own) if own.isdigit() else resources.cores, 'as testopts says')
        if not can_share:
            return size_workers(resources, job.profile, 1, 'pytest-xdist is not available')
        if group.launcher and group.workers is None:
            return size_workers(resources, job.profile, 1, 'on each rank of the launcher')
        return size_workers(resources, job.profile, wanted, 'as test_workers says')

    def _finished(self, first: Record) -> Record:
        supervisor, job = self._supervisor, self._job
        stop = None
        if supervisor.signal:
            stop = Finding('cancelled', ERROR, f'received {signal_name(supervisor.signal)}', fix='run the tests again')
        elif supervisor.gave_up:
            message = f'stopped early, because {supervisor.gave_up}'
            stop = Finding('gave-up', ERROR, message, fix='mend the cause below; it is unlikely to lie in single tests')

        def fix_for(module: str) -> str | None:
            if module == job.package:
                return 'set testinstall = True, or use test_paths, so that the tests find the package'
            return job.catalogue.fix(job.catalogue.distribution_of(module) or module, module, SpecifierSet()).text

        record = conclude(first, self._ledger, stop, fix_for)
        facts = self._without_secrets({**record.environment, **({'workers': self._workers} if self._workers else {})})
        if 'backend' in facts:
            facts['on_gpu'] = facts['backend'] != 'cpu'
        record = replace(record, environment=facts, finished=True, seconds=self._seconds())
        return judged(replace(record, findings=tuple(self._after_the_run(record))), fix_for)

    def _after_the_run(self, record: Record) -> Iterator[Finding]:
        facts, codes = record.environment, {finding.code for finding in record.findings}
        if self._job.profile.verify_jax_backend and self._hardware.must_use_gpu:
            if facts.get('backend') == 'cpu' and 'gpu-unused' not in codes:
                reasons = [text for name, text in facts.get('backend_errors', {}).items() if name != 'tpu']
                yield backend.on_cpu(reasons, facts.get('variables', {}))
        yield from record.findings
        if not record.counted and self._command.calls and not errors(record.findings):
            message = 'pytest did not load our plugin, so the tests are not counted'
            yield Finding('uncounted', WARNING, message, fix='use pytest 7 or newer, and add to PYTHONPATH without replacing it')
        elif not record.counted:
            yield Finding('uncounted', NOTE, 'no pytest ran, so the command is judged by its exit status alone')
