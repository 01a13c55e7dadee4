"""Whether the tests will run on a GPU, from the job's GPUs and what the easyconfig says."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from eb_testdeps.model.findings import ERROR, Code, Finding, undecided
from eb_testdeps.model.profile import Profile
from eb_testdeps.model.settings import Settings
from eb_testdeps.run.environment import foreign_gpus
from eb_testdeps.run.machine.gpus import AMD, NVIDIA, Gpus, find_gpus
from eb_testdeps.shell.command import Command
from eb_testdeps.shell.mentions import assigned_variables

_VARIABLES = {'cuda': (NVIDIA,), 'rocm': (AMD,), None: (NVIDIA, AMD)}


@dataclass(frozen=True)
class Hardware:
    """The GPUs, and what the tests are to do with them."""

    gpus: Gpus = Gpus()
    on_gpu: bool = False
    #: The job is sure to have a GPU, or is required to. So it is a fault if a process falls back to the CPU.
    expects_gpu: bool = False
    #: The same holds for the first pytest call, which the recipe does not send to the CPU.
    must_use_gpu: bool = False
    #: The settings, as NAME=value, that send a process to the CPU; without those that only the user's shell has.
    cpu_settings: tuple[str, ...] = ()
    #: The easyconfig leaves the choice of GPUs to us.
    assigns_gpus: bool = False
    findings: tuple[Finding, ...] = ()

    def is_on_gpu(self, env: Mapping[str, str]) -> bool:
        """Whether tests with these variables are meant to use a GPU. `on_gpu` says that of the first call."""
        return bool(self.gpus.devices) and not any(f'{name}={env[name]}' in self.cpu_settings for name in env)


def plan_hardware(settings: Settings, profile: Profile, command: Command, env: Mapping[str, str]) -> Hardware:
    """Look for GPUs, if this is a GPU build or the easyconfig requires one."""
    required = settings.gpu == 'require'
    if settings.gpu == 'off':
        return Hardware(Gpus(reason="test_gpu is 'off'"))
    if not profile.platform and not required:
        return Hardware()
    gpus = find_gpus(env, _VARIABLES[profile.platform])
    main = {**settings.env, **(command.calls[0].env if command.calls else {})}
    to_cpu = [*itertools.product(gpus.variables, ('', '-1')), *profile.cpu_only.items(), *profile.cpu_synonyms.items()]
    on_gpu = bool(gpus.devices) and not any(main.get(name) == value for name, value in to_cpu)
    expects_gpu = bool(gpus.devices) and (required or gpus.confirmed)
    chosen = {*settings.env, *assigned_variables(settings.shell_string or settings.pretestopts)}
    named = chosen.union(*(group.env for group in settings.groups))
    findings = [*foreign_gpus([main, *(call.env for call in command.calls)], gpus, env), *_doubts(gpus, required)]
    return Hardware(
        gpus=gpus,
        on_gpu=on_gpu,
        expects_gpu=expects_gpu,
        must_use_gpu=expects_gpu and (required or on_gpu),
        cpu_settings=tuple(f'{name}={value}' for name, value in to_cpu if name in named or env.get(name) != value),
        assigns_gpus=bool(gpus.devices or gpus.exposed) and chosen.isdisjoint(gpus.variables),
        findings=tuple(findings),
    )


def _doubts(gpus: Gpus, required: bool) -> Iterator[Finding]:
    if required and not gpus.devices:
        message = f"test_gpu is 'require', but this job has no GPU: {gpus.reason}"
        yield Finding(Code.GPU_MISSING, ERROR, message, fix="build in a job with a GPU, or set test_gpu = 'auto'")
    elif not gpus.confirmed and (gpus.devices or not gpus.tool_missing):
        yield undecided(f"the job's GPUs could not be confirmed, so the run decides: {gpus.reason}")
