"""Set up each composed group: its environment, its command and its workers."""

from __future__ import annotations

import platform
import shlex
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from eb_testdeps.needs.command import read_command
from eb_testdeps.needs.pytest_args import parse_arguments
from eb_testdeps.run.composed import GroupRunner
from eb_testdeps.run.environment import changed
from eb_testdeps.run.hardware import Hardware
from eb_testdeps.run.job import Job
from eb_testdeps.run.machine import Machine
from eb_testdeps.run.plan import Choice
from eb_testdeps.run.prelude import Prelude, run_prelude, split_prelude
from eb_testdeps.run.supervisor import Launch, Supervisor
from eb_testdeps.run.whole_command import pytest_arguments
from eb_testdeps.run.workers import Resources, Workers, size_workers
from eb_testdeps.settings import Group


@dataclass
class Groups:
    job: Job
    hardware: Hardware
    supervisor: Supervisor
    #: Starts pytest with our plugin.
    script: Path
    has_xdist: bool
    say: Callable[[str], None]

    def run(self, launch: Launch) -> str:
        """Returns how many workers the first group had, and why."""
        settings, arch, on_gpu = self.job.settings, platform.machine(), self.hardware.on_gpu
        plan = replace(
            launch.plan,
            deselect=[rule.id for rule in settings.deselected if rule.applies(arch, on_gpu)],
            isolate=[rule.id for rule in settings.isolated if rule.applies(arch, on_gpu)],
            pin=True,
            keep_going=True,
        )
        prelude, launch = split_prelude(settings.pretestopts, bool(settings.shell_string)), replace(launch, plan=plan)
        with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as scratch:
            prepared = run_prelude(self.supervisor, prelude, launch, Path(scratch)) if prelude.commands else launch
        if prepared is None:
            return ''
        names = {*prepared.env, *launch.env}
        made = {name: prepared.env.get(name) for name in names if prepared.env.get(name) != launch.env.get(name)}
        reasons = []
        for group in settings.composed:
            choice = self.job.choices.get(group.name, Choice())
            if choice and not self.supervisor.stopping:
                env = changed(self.job.environment(group), {**made, **group.env})
                runner = self._runner(group, replace(prepared, env=env, plan=replace(plan, choice=choice)), prelude)
                reasons.append(runner.workers.reasoning)
                self.say(f'{group.name}: {reasons[-1]}' if group.name else reasons[-1])
                runner.run(settings.retries)
        return next(iter(reasons), '')

    def _runner(self, group: Group, launch: Launch, prelude: Prelude) -> GroupRunner:
        job, gpus, env = self.job, self.hardware.gpus, dict(launch.env)
        arguments = pytest_arguments(group, job.settings.testopts, launch.cwd)
        calls = read_command(f'{prelude.prefix} pytest {arguments}', launch.cwd, env).calls
        options = parse_arguments(calls[0].args if calls else ())
        ranks = bool(group.launcher) or any(call.parallel for call in calls)
        no_plugins = 'no:xdist' in options.values('-p') or env.get('PYTEST_DISABLE_PLUGIN_AUTOLOAD')
        has_xdist = self.has_xdist and not no_plugins
        hands_out = self.hardware.hands_out and not job.hands_off and gpus.variable not in group.env
        if hands_out and not gpus.devices:
            env[gpus.variable] = ''
        start = [prelude.limits + prelude.prefix, group.launcher, shlex.join([job.python, str(self.script)])]
        return GroupRunner(
            self.supervisor,
            group,
            replace(launch, env=env, group=group.name, plan=replace(launch.plan, ranks=ranks)),
            f'{" ".join(filter(None, start))} {arguments}',
            self._workers(group, options.last('-n'), has_xdist, ranks),
            gpus if hands_out and not ranks else None,
            has_xdist,
            own_workers=options.has('-n'),
            bounds_threads=not job.hands_off,
        )

    def _workers(self, group: Group, own: str | None, has_xdist: bool, ranks: bool) -> Workers:
        job, machine = self.job, Machine()
        gpus = self.hardware.gpus.devices if self.hardware.on_gpu else ()
        resources = Resources(job.parallel, machine.cpus(), *machine.memory(job.env), machine.cpu_quota(), gpus)
        if own is not None:
            return size_workers(
                resources, job.profile, int(own) if own.isdigit() else resources.cores, 'as testopts says'
            )
        if not has_xdist:
            return size_workers(resources, job.profile, 1, 'pytest-xdist is not available')
        if ranks and group.workers is None:  # the launcher places its ranks itself
            return size_workers(
                replace(resources, parallel=1, cpus=[0]), job.profile, 1, 'on each rank of the launcher'
            )
        wanted = job.settings.workers if group.workers is None else group.workers
        return size_workers(resources, job.profile, wanted, 'as test_workers says')
