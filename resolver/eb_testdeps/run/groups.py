"""Set up `test_paths` and each of `test_groups`: the environment, the pytest command and the workers."""

from __future__ import annotations

import shlex
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from eb_testdeps.check.needs.discovery import all_arguments
from eb_testdeps.check.supply.model import Supply
from eb_testdeps.inside.protocol import PLAN_VARIABLE, Choice
from eb_testdeps.ledger.model import Purpose
from eb_testdeps.model.settings import Group
from eb_testdeps.run.as_command import pytest_arguments
from eb_testdeps.run.environment import with_changes
from eb_testdeps.run.group_runner import GroupRunner, GroupSetup
from eb_testdeps.run.job import MAIN_GROUP, Job
from eb_testdeps.run.launch import Launch, StepSetup
from eb_testdeps.run.machine.hardware import Hardware
from eb_testdeps.run.machine.limits import Machine
from eb_testdeps.run.machine.workers import Resources, Workers, size_workers
from eb_testdeps.run.plugin import ignores_entry_points
from eb_testdeps.run.reaper import MARK_VARIABLE
from eb_testdeps.run.supervisor import Supervisor
from eb_testdeps.shell.command import Call
from eb_testdeps.shell.prelude import Prelude, split_prelude
from eb_testdeps.shell.pytest_args import Arguments
from eb_testdeps.shell.reader import read_command
from eb_testdeps.support.files import read_environment
from eb_testdeps.support.text import joined


class _PreludeResult(NamedTuple):
    """The state in which the commands of `pretestopts` have left their shell."""

    cwd: str
    #: The variables that they have changed; None for one that they have unset.
    changes: Mapping[str, str | None]


def run_groups(
    step: StepSetup, supervisor: Supervisor, choices: Mapping[str, Choice | None], say: Callable[[str], None]
) -> Workers | None:
    """Run `pretestopts` once, and then the chosen part of each group. Returns the workers of the first that has run."""
    settings = step.job.settings
    prelude = split_prelude(settings.pretestopts, has_run=bool(settings.shell_string))
    after_prelude = _run_prelude(step, supervisor, prelude)
    if after_prelude is None:
        return None

    first_workers = None
    for group in settings.composed:
        choice = choices[group.name]
        if choice is None or supervisor.stopping:
            continue
        setup = _set_up_group(step, group, prelude, after_prelude)
        if first_workers is None:
            first_workers = setup.workers
        say(joined(': ', group.name, setup.workers.reasoning))
        GroupRunner(supervisor, step, setup, choice).run()
    return first_workers


def worker_resources(job: Job, hardware: Hardware, env: Mapping[str, str]) -> Resources:
    """The resources that the job's workers share, if they get that environment."""
    runtime = job.runtime
    backend = job.profile.backend
    machine = Machine()
    memory = machine.memory(runtime.env)
    return Resources(
        parallel=runtime.parallel,
        cpus=machine.cpus(),
        memory=memory.size,
        memory_source=memory.source,
        cpu_quota=machine.cpu_quota(),
        gpus=hardware.gpus.devices if hardware.is_on_gpu(env) else (),
        gpu_share=backend.gpu_share(env) if backend else 0.0,
    )


def _run_prelude(step: StepSetup, supervisor: Supervisor, prelude: Prelude) -> _PreludeResult | None:
    """Run the commands of `pretestopts`. Returns None if they fail."""
    job = step.job
    if not prelude.commands:
        return _PreludeResult(job.root, changes={})

    env_before = job.environment(MAIN_GROUP)
    with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as scratch:
        env_file = Path(scratch, 'environment')
        launch = Launch(
            command=f'set -a; {prelude.commands} env -0 >{shlex.quote(str(env_file))}',
            cwd=job.root,
            env=env_before,
            purpose=Purpose.SETUP,
            plan=None,
            timeout=step.group_timeout,
            startup_timeout=step.startup_timeout,
            cpu_settings=step.hardware.cpu_settings,
        )
        supervisor.run(launch)
        if not env_file.exists():
            return None
        env_after = with_changes(read_environment(env_file), {MARK_VARIABLE: None, PLAN_VARIABLE: None})

    changes = {}
    for name in {*env_after, *env_before}:
        if env_after.get(name) != env_before.get(name):
            changes[name] = env_after.get(name)
    return _PreludeResult(env_after.get('PWD', job.root), changes)


def _set_up_group(step: StepSetup, group: Group, prelude: Prelude, after_prelude: _PreludeResult) -> GroupSetup:
    job = step.job
    settings = job.settings
    gpus = step.hardware.gpus
    supply = step.checked.supply
    cwd = after_prelude.cwd

    env = with_changes(job.environment(group), {**after_prelude.changes, **group.env})
    env = step.plugin.env_for_group(env, step.root, step.build)
    arguments = pytest_arguments(group, settings.testopts, cwd)
    call = _read_call(f'{prelude.prefix} pytest {arguments}', cwd, env)
    has_launcher = bool(group.launcher) or call.parallel
    assigns_gpus = step.hardware.assigns_gpus and not job.report_only and group.env.keys().isdisjoint(gpus.variables)
    if assigns_gpus and not gpus.devices:
        env[gpus.variable] = ''  # the node's GPUs belong to other jobs

    pytest_major = supply.pytest_major if supply else None
    options = all_arguments(call, env, pytest_major)
    why_no_xdist = _why_no_xdist(supply, call, options, env)
    resources = worker_resources(job, step.hardware, with_changes(env, call.env))
    workers = _size_group_workers(job, group, resources, call, options, why_no_xdist, has_launcher=has_launcher)
    on_gpu = bool(resources.gpus)
    gpus_to_assign = None
    if assigns_gpus and not has_launcher:
        gpus_to_assign = gpus

    pytest = shlex.join([job.runtime.python, str(step.plugin.starter)])
    program = joined(' ', prelude.limits + prelude.prefix, group.launcher, pytest)
    return GroupSetup(
        name=group.name,
        command=f'{program} {arguments}',
        cwd=cwd,
        env=env,
        deselect=[rule.id for rule in settings.deselected if rule.applies(on_gpu)],
        isolate=[rule.id for rule in settings.isolated if rule.applies(on_gpu)],
        workers=workers,
        has_xdist=why_no_xdist is None,
        testopts_sets_workers=call.arguments.has('-n'),
        has_launcher=has_launcher,
        gpus=gpus_to_assign,
        can_use_all_gpus=gpus_to_assign is not None and on_gpu and gpus.can_be_used_together,
    )


def _read_call(text: str, cwd: str, env: Mapping[str, str]) -> Call:
    """The pytest call in some shell text; a call without arguments if the text cannot be read."""
    calls = read_command(text, cwd, env).calls
    if not calls:
        return Call((), cwd)
    return calls[0]


def _why_no_xdist(supply: Supply | None, call: Call, options: Arguments, env: Mapping[str, str]) -> str | None:
    """Why pytest would refuse `-n`, if it would. `options` are the call's own with the project's `addopts`."""
    if not supply or not supply.named('pytest-xdist'):
        return 'pytest-xdist is not available'
    plugins = {name.removesuffix('.plugin') for name in options.values('-p')}
    if 'no:xdist' in plugins or ('xdist' not in plugins and ignores_entry_points(call, options, env)):
        return 'pytest-xdist is turned off'
    return None


def _size_group_workers(
    job: Job,
    group: Group,
    resources: Resources,
    call: Call,
    options: Arguments,
    why_no_xdist: str | None,
    has_launcher: bool,
) -> Workers:
    """A group's workers, from the first of the settings below that says how many there are."""
    profile = job.profile
    settings = job.settings

    from_testopts = call.arguments.last('-n')
    if from_testopts is not None:
        if from_testopts.isdigit():
            return size_workers(resources, profile, int(from_testopts), 'as testopts says')
        one_per_core = size_workers(resources, profile, resources.cores)
        return replace(one_per_core, reasoning='as many workers as testopts says, with 1 thread each')
    if why_no_xdist:
        return size_workers(resources, profile, 1, why_no_xdist)
    if group.workers is not None:
        return size_workers(resources, profile, group.workers, 'as test_groups says')
    if has_launcher:  # the launcher places its ranks itself
        one_core = replace(resources, parallel=1, cpus=[0])
        return size_workers(one_core, profile, 1, 'on each rank of the launcher')
    if settings.workers is None and (options.last('-n') == '0' or options.last('--dist') == 'no'):
        return size_workers(resources, profile, 1, "as the project's settings say")
    return size_workers(resources, profile, settings.workers, settings.why_workers)
