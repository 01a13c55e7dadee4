"""One test step from start to end: check, run, account."""

from __future__ import annotations

import datetime
import os
import platform
import re
import socket
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet

from eb_testdeps.errors import InputError
from eb_testdeps.findings import ERROR, NOTE, Finding, errors, ranked, undecided
from eb_testdeps.needs.gather import Suite
from eb_testdeps.processes import signal_name
from eb_testdeps.record.model import FAILED, UNTESTED, Record, RuleResult
from eb_testdeps.run import backend, environment
from eb_testdeps.run.calls import uncounted
from eb_testdeps.run.conclusion import conclude, judged
from eb_testdeps.run.gpus import driver_version
from eb_testdeps.run.groups import Groups
from eb_testdeps.run.hardware import plan_hardware
from eb_testdeps.run.job import Console, Job
from eb_testdeps.run.ledger import Ledger
from eb_testdeps.run.plan import Choice, Plan, install_plugin, with_plugin
from eb_testdeps.run.supervisor import DEFAULT_STARTUP_TIMEOUT, Launch, Supervisor
from eb_testdeps.run.whole_command import command_of, idle_settings
from eb_testdeps.settings import DEFAULT_TEST_TIMEOUT, Group
from eb_testdeps.supply.modules import LoadedModules
from eb_testdeps.verdict.check import Checked, check_live


def run_job(job: Job, console: Console) -> tuple[Record, int | None]:
    """The finished record; and the signal that cancelled the run, which the caller must pass on."""
    if not job.settings.has_tests:
        record = replace(job.record, verdict=UNTESTED, finished=True, findings=tuple(idle_settings(job.settings)))
        console.save(record)
        return record, None
    return _Step(job, console).run()


class _Step:
    def __init__(self, job: Job, console: Console) -> None:
        settings = job.settings
        self._job, self._console, self._settings = job, console, settings
        self._began = time.monotonic()
        self._ledger = Ledger(Path(job.record.ledger))
        self._supervisor = Supervisor(self._ledger, console, hands_off=job.hands_off and not settings.composed)
        self._command = command_of(settings, job.root, job.env)
        self._hardware = plan_hardware(settings, job.profile, self._command, job.env)
        is_script = bool(self._command.opaque and not self._command.calls)
        self._env = job.environment(None if settings.shell_string else Group('', ()), is_script)
        own = {*settings.env, *(name for group in settings.groups for name in group.env)}
        own |= environment.assigned_in(self._command.text) - {'PATH', 'PYTHONPATH'}
        #: A pattern for the variables that the record keeps.
        self._recorded = '|'.join([environment.RECORDED, *sorted(own)])

    def run(self) -> tuple[Record, int | None]:
        checked = self._check()
        findings = [*self._hardware.findings, *checked.findings, *idle_settings(self._settings)]
        go_on = self._job.hands_off or self._job.record.failure_ignored
        if go_on or not errors(findings):
            findings += self._verify_backend(checked)
        record = self._first_record(checked, ranked([*findings, *self._job.record.findings]))
        if errors(findings) and not go_on:
            record = replace(record, verdict=FAILED, finished=True, ledger='', seconds=self._seconds())
            self._console.save(record)
            return record, None
        self._console.save(record)
        with self._supervisor.in_charge():
            workers = self._run_tests(checked)
            record = self._finished(
                replace(record, environment={**record.environment, **({'workers': workers} if workers else {})})
            )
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
        job, hardware, calls = self._job, self._hardware, self._command.calls
        can_reproduce = calls and not calls[0].doubts and not calls[0].parallel and calls[0].env == checked.needs.env
        if not (job.profile.verify_jax_backend and hardware.must_use_gpu and can_reproduce) or job.hands_off:
            return []
        first = environment.selecting(hardware.gpus, hardware.gpus.devices[0]) if hardware.hands_out else {}
        env = environment.changed({**self._env, **first}, calls[0].env)
        plain = environment.changed(env, {e.name: job.env.get(e.name) for e in job.profile.exports if e.is_flag})
        return backend.verify_backend(job.python, env, plain, [job.root])

    def _first_record(self, checked: Checked, findings: list[Finding]) -> Record:
        job, settings, gpus, supply = self._job, self._settings, self._hardware.gpus, checked.supply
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
            'driver': driver_version() if gpus.devices else None,
            'gpu_note': gpus.reason or None,
            'variables': {name: value for name, value in self._env.items() if re.fullmatch(self._recorded, name)},
        }
        sources = {'deselected_tests': settings.deselected, 'isolated_tests': settings.isolated}
        earlier = {(rule.source, rule.rule): rule.matches for rule in job.record.rules}
        return replace(
            job.record,
            started=datetime.datetime.now(datetime.timezone.utc).isoformat(timespec='seconds'),
            max_failed_tests=settings.max_failed,
            min_passed_tests=settings.min_passed,
            environment=self._without_secrets({key: value for key, value in facts.items() if value is not None}),
            packages=tuple(
                {
                    'name': package.name,
                    'version': package.version,
                    'module': package.owner,
                    'location': package.location,
                }
                for package in checked.packages
            ),
            rules=tuple(
                RuleResult(source, rule.id, rule.reason, earlier.get((source, rule.id)))
                for source, rules in sources.items()
                for rule in (rules if settings.composed else ())
            ),
            findings=tuple(findings),
        )

    def _without_secrets(self, facts: dict[str, Any]) -> dict[str, Any]:
        def is_secret(name: str, value: Any) -> bool:
            return any(
                self._job.is_secret(name, text or '') for text in (value if isinstance(value, list) else [value])
            )

        tables = facts.keys() & {'variables', 'varying_variables'}
        return {**facts, **{key: {n: v for n, v in facts[key].items() if not is_secret(n, v)} for key in tables}}

    def _run_tests(self, checked: Checked) -> str:
        """Returns how many workers a composed run had, and why."""
        job, settings, folder = self._job, self._settings, self._ledger.folder
        script = install_plugin(folder)
        plan = Plan(
            os.path.realpath(job.root), job.package, self._recorded, pin=job.installed, partial=bool(job.choices)
        )
        plan = replace(plan, hands_off=job.hands_off)
        limit = os.environ.get('EB_TESTDEPS_STARTUP_TIMEOUT', '')
        startup = float(limit) if limit.isdigit() else max(DEFAULT_STARTUP_TIMEOUT, settings.timeout or 0)
        choice = job.choices.get('', Choice())
        if settings.shell_string and choice:
            calls, timeout = self._command.calls, None if job.hands_off else settings.timeout
            # The plugin needs what the probe needs: Python 3.8.
            env = with_plugin(self._env, folder, settings.shell_string, job.root) if checked.supply else self._env
            ranks = bool(self._command.opaque) or any(call.parallel for call in calls)
            keep_going = bool(errors(checked.findings)) and not job.hands_off
            own = replace(plan, choice=choice, ranks=ranks, keep_going=keep_going)
            self._supervisor.run(
                Launch(settings.shell_string, job.root, env, own, 'shell', '', timeout, timeout and startup)
            )
        if not settings.composed:
            return ''
        has_xdist = bool(checked.supply and checked.supply.named('pytest-xdist'))
        timeout = DEFAULT_TEST_TIMEOUT if settings.timeout is None else settings.timeout
        launch = Launch('', job.root, job.environment(Group('', ())), plan, 'main', '', timeout, startup)
        return Groups(job, self._hardware, self._supervisor, script, has_xdist, self._console.say).run(launch)

    def _fix_for(self, module: str) -> str:
        catalogue = self._job.catalogue
        if module == self._job.package:
            return 'set testinstall = True, or use test_paths, so that the tests find the package'
        return catalogue.fix(catalogue.distribution_of(module) or module, module, SpecifierSet()).text

    def _finished(self, first: Record) -> Record:
        supervisor, stop = self._supervisor, None
        if supervisor.signal:
            stop = Finding('cancelled', ERROR, f'received {signal_name(supervisor.signal)}', fix='run the tests again')
        elif supervisor.gave_up:
            message = f'stopped early, because {supervisor.gave_up}'
            stop = Finding('gave-up', ERROR, message, fix='mend the cause below; it is unlikely to lie in single tests')
        record = conclude(first, self._ledger, stop, self._fix_for)
        facts = self._without_secrets(record.environment)
        if 'backend' in facts:
            facts['on_gpu'] = facts['backend'] != 'cpu'
        record = replace(record, environment=facts, finished=True, seconds=self._seconds())
        return judged(replace(record, findings=tuple(self._after_the_run(record))), self._fix_for)

    def _after_the_run(self, record: Record) -> Iterator[Finding]:
        facts, codes = record.environment, {finding.code for finding in record.findings}
        needs_gpu = self._job.profile.verify_jax_backend and self._hardware.must_use_gpu
        if needs_gpu and facts.get('backend') == 'cpu' and 'gpu-unused' not in codes:
            reasons = [text for name, text in facts.get('backend_errors', {}).items() if name != 'tpu']
            yield backend.on_cpu(reasons, facts.get('variables', {}))
        yield from record.findings
        if not record.counted and self._command.calls and not errors(record.findings):
            yield uncounted(self._command.calls, facts.get('pytest'))
        elif not record.counted and not self._command.calls:
            yield Finding('uncounted', NOTE, 'no pytest ran, so the command is judged by its exit status alone')
