"""Decide whether the tests will run on a GPU, from the job's GPUs and what the easyconfig says."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from eb_testdeps.model.findings import ERROR, WARNING, Code, Finding
from eb_testdeps.model.profile import Profile
from eb_testdeps.model.settings import Settings
from eb_testdeps.run.machine.gpus import CUDA_VARIABLE, ROCR_VARIABLE, Gpus, find_gpus, valid_tokens
from eb_testdeps.shell.command import Command
from eb_testdeps.shell.mentions import assigned_variables
from eb_testdeps.shell.syntax import UNKNOWN

_VARIABLES_BY_PLATFORM = {
    'cuda': (CUDA_VARIABLE,),
    'rocm': (ROCR_VARIABLE,),
    None: (CUDA_VARIABLE, ROCR_VARIABLE),
}


@dataclass(frozen=True)
class Hardware:
    """The job's GPUs, and what the tests are to do with them."""

    gpus: Gpus = Gpus()
    #: The job has a GPU, and the easyconfig does not send the first pytest call to the CPU.
    on_gpu: bool = False
    #: The job is sure to have a GPU, or is required to. So it is an error if a process falls back to the CPU.
    expects_gpu: bool = False
    #: A GPU is expected, and the first pytest call has to use it.
    must_use_gpu: bool = False
    #: The settings, as NAME=value, that send a process to the CPU. One that only the user's shell has is left out.
    cpu_settings: tuple[str, ...] = ()
    #: The easyconfig leaves the choice of GPUs to us.
    assigns_gpus: bool = False
    findings: tuple[Finding, ...] = ()

    def is_on_gpu(self, env: Mapping[str, str]) -> bool:
        """Whether tests with these variables are meant to use a GPU."""
        if not self.gpus.devices:
            return False
        return not any(f'{name}={value}' in self.cpu_settings for name, value in env.items())


def plan_hardware(settings: Settings, profile: Profile, command: Command, env: Mapping[str, str]) -> Hardware:
    """Look for GPUs, if this is a GPU build or the easyconfig requires one."""
    if settings.gpu == 'off':
        return Hardware(Gpus(reason="test_gpu is 'off'"))
    is_required = settings.gpu == 'require'
    if not profile.platform and not is_required:
        return Hardware()

    gpus = find_gpus(env, _VARIABLES_BY_PLATFORM[profile.platform])
    first_call_env = dict(settings.env)
    if command.calls:
        first_call_env.update(command.calls[0].env)
    set_for_all_tests = {*settings.env, *assigned_variables(settings.shell_string or settings.pretestopts)}
    set_anywhere = set(set_for_all_tests)
    for group in settings.groups:
        set_anywhere.update(group.env)

    on_gpu = bool(gpus.devices)
    cpu_settings = []
    for name, value in _ways_to_ask_for_cpu(gpus, profile):
        if first_call_env.get(name) == value:
            on_gpu = False
        if name in set_anywhere or env.get(name) != value:
            cpu_settings.append(f'{name}={value}')

    call_envs = [call.env for call in command.calls]
    findings = (
        *_foreign_gpu_warnings([first_call_env, *call_envs], gpus, env),
        *_missing_gpu_findings(gpus, is_required),
    )
    expects_gpu = bool(gpus.devices) and (is_required or gpus.confirmed)
    return Hardware(
        gpus=gpus,
        on_gpu=on_gpu,
        expects_gpu=expects_gpu,
        must_use_gpu=expects_gpu and (is_required or on_gpu),
        cpu_settings=tuple(cpu_settings),
        assigns_gpus=bool(gpus.devices or gpus.exposed) and set_for_all_tests.isdisjoint(gpus.variables),
        findings=findings,
    )


def _ways_to_ask_for_cpu(gpus: Gpus, profile: Profile) -> Iterator[tuple[str, str]]:
    """Each variable with a value that keeps a process off the GPUs."""
    for name in gpus.variables:
        yield name, ''
        yield name, '-1'
    yield from profile.cpu_only.items()
    yield from profile.cpu_synonyms.items()


def _foreign_gpu_warnings(
    easyconfig_envs: Sequence[Mapping[str, str | None]], gpus: Gpus, env: Mapping[str, str]
) -> Iterator[Finding]:
    """A warning for each value in the easyconfig that names a GPU outside the job."""
    variable = gpus.variable
    if variable not in env and not gpus.exposed and not gpus.devices:
        return
    values = [variables.get(variable) or '' for variables in easyconfig_envs]
    for value in dict.fromkeys(values):
        if _names_foreign_gpu(value, gpus):
            tokens = ', '.join(gpu.token for gpu in gpus.devices) or 'none'
            message = f'{variable}={value} in the easyconfig names a GPU outside this job, whose GPUs are: {tokens}'
            yield Finding(Code.FOREIGN_GPU, WARNING, message, fix=f"drop {variable}, so that the job's own holds")


def _names_foreign_gpu(value: str, gpus: Gpus) -> bool:
    if UNKNOWN in value:
        return False
    for token in valid_tokens(value):
        is_in_job = any(gpu.is_named_by(token) for gpu in gpus.devices)
        if not is_in_job:
            return True
    return False


def _missing_gpu_findings(gpus: Gpus, is_required: bool) -> Iterator[Finding]:
    if is_required and not gpus.devices:
        message = f"test_gpu is 'require', but this job has no GPU: {gpus.reason}"
        yield Finding(Code.GPU_MISSING, ERROR, message, fix="build in a job with a GPU, or set test_gpu = 'auto'")
    elif not gpus.confirmed and (gpus.devices or not gpus.tool_missing):
        message = f"the job's GPUs could not be confirmed, so the tests may run on the CPU: {gpus.reason}"
        yield Finding(Code.GPU_UNCONFIRMED, WARNING, message)
