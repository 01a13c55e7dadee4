"""Set up each composed group: its environment, its command and its workers.

Run the commands of `pretestopts` once, in front of all composed runs.
"""

from __future__ import annotations

import shlex
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from eb_testdeps.check.needs.discovery import all_arguments
from eb_testdeps.check.supply.model import Supply
from eb_testdeps.inside.protocol import PLAN_VARIABLE, Build, Choice
from eb_testdeps.ledger.model import Purpose
from eb_testdeps.model.settings import Group
from eb_testdeps.run.as_command import pytest_arguments
from eb_testdeps.run.environment import changed
from eb_testdeps.run.group_runner import GroupRunner
from eb_testdeps.run.job import Job, Launch
from eb_testdeps.run.machine.hardware import Hardware
from eb_testdeps.run.machine.limits import Machine
from eb_testdeps.run.machine.workers import Resources, Workers, size_workers
from eb_testdeps.run.plugin import Plugin, ignores_entry_points
from eb_testdeps.run.reaper import MARK
from eb_testdeps.run.supervisor import Supervisor
from eb_testdeps.shell.command import Call
from eb_testdeps.shell.prelude import Prelude, split_prelude
from eb_testdeps.shell.pytest_args import Arguments
from eb_testdeps.shell.reader import read_command
from eb_testdeps.support.files import read_environment


def run_prelude(supervisor: Supervisor, prelude: Prelude, launch: Launch, scratch: Path) -> Launch | None:
    """The launch, with the folder and variables that the prelude's commands leave. None if they fail."""
    dump = scratch / 'environment'
    command = f'set -a; {prelude.commands} env -0 >{shlex.quote(str(dump))}'
    supervisor.run(replace(launch, command=command, purpose=Purpose.SETUP))
    if not dump.exists():
        return None
    env = read_environment(dump)
    own = {name: value for name, value in env.items() if name not in (MARK, PLAN_VARIABLE)}
    return replace(launch, cwd=env.get('PWD', launch.cwd), env=own)


@dataclass
class Groups:
    """The composed groups of one test step."""

    job: Job
    hardware: Hardware
    supervisor: Supervisor
    plugin: Plugin
    #: None if Python could not be asked.
    supply: Supply | None
    say: Callable[[str], None]

    def run(self, launch: Launch, choices: Mapping[str, Choice | None]) -> Workers | None:
        """Run the chosen part of each group. Returns the workers of the first that has run."""
        settings, plan = self.job.settings, replace(launch.plan, keep_going=True)
        prelude, launch = split_prelude(settings.pretestopts, bool(settings.shell_string)), replace(launch, plan=plan)
        with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as scratch:
            prepared = run_prelude(self.supervisor, prelude, launch, Path(scratch)) if prelude.commands else launch
        if prepared is None:
            return None
        names = {*prepared.env, *launch.env}
        made = {name: prepared.env.get(name) for name in names if prepared.env.get(name) != launch.env.get(name)}
        first = None
        for group in settings.composed:
            choice = choices[group.name]
            if choice and not self.supervisor.stopping:
                env = changed(self.job.environment(group), {**made, **group.env})
                runner = self._runner(group, replace(prepared, env=env, plan=replace(plan, choice=choice)), prelude)
                first, reasoning = first or runner.workers, runner.workers.reasoning
                self.say(f'{group.name}: {reasoning}' if group.name else reasoning)
                runner.run()
        return first

    def _runner(self, group: Group, launch: Launch, prelude: Prelude) -> GroupRunner:
        job, gpus = self.job, self.hardware.gpus
        env = self.plugin.for_group(launch.env, launch.plan.root, launch.plan.build or Build(()))
        arguments = pytest_arguments(group, job.settings.testopts, launch.cwd)
        calls = read_command(f'{prelude.prefix} pytest {arguments}', launch.cwd, env).calls
        call = calls[0] if calls else Call((), launch.cwd)
        ranks = bool(group.launcher) or call.parallel
        assigns_gpus = (
            self.hardware.assigns_gpus and not job.report_only and group.env.keys().isdisjoint(gpus.variables)
        )
        if assigns_gpus and not gpus.devices:
            env[gpus.variable] = ''
        start = [
            prelude.limits + prelude.prefix,
            group.launcher,
            shlex.join([job.runtime.python, str(self.plugin.starter)]),
        ]
        command = f'{" ".join(filter(None, start))} {arguments}'
        options = all_arguments(call, env, self.supply.pytest_major if self.supply else None)
        why_no_xdist = self._why_no_xdist(call, options, env)
        resources = resources_of(job, self.hardware, changed(env, call.env))
        on_gpu, profile = bool(resources.gpus), job.software.profile
        plan = replace(
            launch.plan,
            ranks=ranks,
            deselect=[rule.id for rule in job.settings.deselected if rule.applies(on_gpu)],
            isolate=[rule.id for rule in job.settings.isolated if rule.applies(on_gpu)],
        )
        if assigns_gpus and not ranks and on_gpu and gpus.can_be_used_together:
            plan = replace(plan, multi_gpu_marks=profile.multi_gpu_marks, multi_gpu_skips=profile.multi_gpu_skips)
        return GroupRunner(
            self.supervisor,
            replace(launch, command=command, env=env, group=group.name, plan=plan),
            self._workers(group, resources, call, options, why_no_xdist, ranks),
            gpus=gpus if assigns_gpus and not ranks else None,
            has_xdist=not why_no_xdist,
            own_workers=call.arguments.has('-n'),
            bounds_threads=not job.report_only,
            retries=job.settings.retries,
        )

    def _why_no_xdist(self, call: Call, options: Arguments, env: Mapping[str, str]) -> str | None:
        """Why pytest would refuse `-n`. `options` are the call's with those of the project's settings."""
        if not self.supply or not self.supply.named('pytest-xdist'):
            return 'pytest-xdist is not available'
        named = {name.removesuffix('.plugin') for name in options.values('-p')}
        if 'no:xdist' in named or 'xdist' not in named and ignores_entry_points(call, options, env):
            return 'pytest-xdist is turned off'
        return None

    def _workers(
        self, group: Group, resources: Resources, call: Call, options: Arguments, why_no_xdist: str | None, ranks: bool
    ) -> Workers:
        job = self.job
        own = call.arguments.last('-n')
        if own is not None and own.isdigit():
            return size_workers(resources, job.software.profile, int(own), 'as testopts says')
        if own is not None:
            one_for_each_core = size_workers(resources, job.software.profile, resources.cores)
            return replace(one_for_each_core, reasoning='as many workers as testopts says, with 1 thread each')
        if why_no_xdist:
            return size_workers(resources, job.software.profile, 1, why_no_xdist)
        if ranks and group.workers is None:  # the launcher places its ranks itself
            alone = replace(resources, parallel=1, cpus=[0])
            return size_workers(alone, job.software.profile, 1, 'on each rank of the launcher')
        if group.workers is not None:
            return size_workers(resources, job.software.profile, group.workers, 'as test_groups says')
        wanted = job.settings.workers
        if wanted is None and (options.last('-n') == '0' or options.last('--dist') == 'no'):
            return size_workers(resources, job.software.profile, 1, "as the project's settings say")
        return size_workers(resources, job.software.profile, wanted, job.settings.why_workers)


def resources_of(job: Job, hardware: Hardware, env: Mapping[str, str]) -> Resources:
    """What the job's workers have to share, if they get that environment."""
    machine, backend = Machine(), job.software.profile.backend
    memory, source = machine.memory(job.runtime.env)
    return Resources(
        parallel=job.runtime.parallel,
        cpus=machine.cpus(),
        memory=memory,
        memory_source=source,
        cpu_quota=machine.cpu_quota(),
        gpus=hardware.gpus.devices if hardware.is_on_gpu(env) else (),
        gpu_share=backend.gpu_share(env) if backend else 0.0,
    )
