"""Whether the tests will run on a GPU, from the job's GPUs and what the easyconfig says."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from eb_testdeps.findings import ERROR, Code, Finding, undecided
from eb_testdeps.run.environment import foreign_gpus
from eb_testdeps.run.machine.gpus import AMD, NVIDIA, Gpus, find_gpus
from eb_testdeps.run.profile import Profile
from eb_testdeps.settings import Settings
from eb_testdeps.shell.command import Command
from eb_testdeps.shell.mentions import assigned_variables

_VARIABLES = {'cuda': (NVIDIA,), 'rocm': (AMD,), None: (NVIDIA, AMD)}


@dataclass(frozen=True)
class Hardware:
    gpus: Gpus = Gpus()
    on_gpu: bool = False
    #: Running on the CPU would be a fault.
    must_use_gpu: bool = False
    #: The easyconfig leaves the choice of GPUs to us.
    hands_out: bool = False
    findings: tuple[Finding, ...] = ()


def plan_hardware(settings: Settings, profile: Profile, command: Command, env: Mapping[str, str]) -> Hardware:
    required = settings.gpu == 'require'
    if settings.gpu == 'off':
        return Hardware(Gpus(reason="test_gpu is 'off'"))
    if not profile.platform and not required:
        return Hardware()
    gpus = find_gpus(env, _VARIABLES[profile.platform])
    main = {**settings.env, **(command.calls[0].env if command.calls else {})}
    own = [main, *(call.env for call in command.calls)]
    findings = list(foreign_gpus(own, gpus, env))
    wants_cpu = main.get(gpus.variable) in ('', '-1') or any(main.get(k) == v for k, v in profile.cpu_only.items())
    on_gpu = bool(gpus.devices) and not wants_cpu
    if required and not gpus.devices:
        message = f"test_gpu is 'require', but this job has no GPU: {gpus.reason}"
        findings.append(
            Finding(Code.GPU_MISSING, ERROR, message, fix="build in a job with a GPU, or set test_gpu = 'auto'")
        )
    elif not gpus.confirmed and 'is not installed' not in gpus.reason or gpus.devices and not gpus.confirmed:
        findings.append(undecided(f"the job's GPUs could not be confirmed, so the run decides: {gpus.reason}"))
    chosen = gpus.variable in {*settings.env, *assigned_variables(settings.shell_string or settings.pretestopts)}
    hands_out = not chosen and bool(gpus.devices or gpus.exposed)
    return Hardware(
        gpus, on_gpu, required and bool(gpus.devices) or on_gpu and gpus.confirmed, hands_out, tuple(findings)
    )
