"""The environment that the tests get. EasyBuild's own is never changed."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from eb_testdeps.model.findings import WARNING, Code, Finding
from eb_testdeps.model.profile import Export, Profile
from eb_testdeps.run.machine.gpus import AMD, HIP, NVIDIA, Gpu, Gpus, valid_tokens
from eb_testdeps.shell.mentions import assigned_variables, has_parallel_launcher, identifiers_in
from eb_testdeps.shell.syntax import UNKNOWN

#: With these, MPI and other libraries for distributed work take a test for a member of a cluster.
_SCHEDULER = re.compile(
    r'(?:SLURMD?|PBS|LSB|SGE|FLUX|PMIX?|OMPI_COMM_WORLD|KUBERNETES_SERVICE)_\w+|OMPI_MCA_orte_hnp_uri', re.A
)
_SITE_SETTINGS = re.compile(r'SLURM_CONF\w*|PMIX_MCA_\w+')
THREAD_VARIABLES = ('OMP_NUM_THREADS', 'OPENBLAS_NUM_THREADS', 'MKL_NUM_THREADS', 'BLIS_NUM_THREADS')
#: The variables that a record keeps, besides those of the profile and those that the easyconfig sets.
RECORDED = (
    r'(NCCL|NVIDIA|HSA|OMP)_\w+',
    r'\w+_(VISIBLE_DEVICES|NUM_THREADS)',
    r'CUDA_(DEVICE_ORDER|LAUNCH_BLOCKING)',
    r'PYTEST_ADDOPTS|PYTHON(HASHSEED|WARNINGS)',
    r'OPENBLAS_CORETYPE|FLEXIBLAS|LD_PRELOAD',
)


def changed(env: Mapping[str, str], changes: Mapping[str, str | None]) -> dict[str, str]:
    """An environment with some variables set, and those that are None removed."""
    return {name: value for name, value in {**env, **changes}.items() if value is not None}


def without_scheduler(env: Mapping[str, str], command: str) -> dict[str, str]:
    """Without the scheduler's variables. Those that the command names stay, and a launcher needs all."""
    if has_parallel_launcher(command):
        return dict(env)
    hidden = {name for name in env if _SCHEDULER.fullmatch(name) and not _SITE_SETTINGS.fullmatch(name)}
    return changed(env, dict.fromkeys(hidden - identifiers_in(command)))


def with_exports(
    env: Mapping[str, str], exports: tuple[Export, ...], own: Mapping[str, str | None], text: str
) -> dict[str, str]:
    """The environment with the easyconfig's `test_env`, and the exports that nothing has decided otherwise.

    `own` is that `test_env`, and `text` the shell string or `pretestopts`.
    """
    result = changed(env, own)
    chosen = {*result, *own, *assigned_variables(text)}
    for export in exports:
        if export.is_flag:
            flags = result.get(export.name, '')
            if own.get(export.name, '') is not None and export.value.partition('=')[0] not in flags + text:
                result[export.name] = f'{flags} {export.value}'.strip()
        elif chosen.isdisjoint((export.name, *export.rivals)):
            result[export.name] = export.value
    return result


def hiding_gpus(profile: Profile) -> dict[str, str]:
    """The variables that keep the tests on the CPU."""
    return {NVIDIA: '', AMD: '', **profile.cpu_only}


def selecting(gpus: Gpus, *chosen: Gpu) -> dict[str, str]:
    """The variables that give a process these GPUs.

    HIP counts within what ROCR leaves visible, and reads CUDA's variable too.
    """
    tokens = {gpus.variable: ','.join(gpu.token for gpu in chosen)}
    within = ','.join(map(str, range(len(chosen))))
    return {**tokens, HIP: within, NVIDIA: within} if gpus.variable == AMD else tokens


def foreign_gpus(settings: list[Mapping[str, str | None]], gpus: Gpus, env: Mapping[str, str]) -> Iterator[Finding]:
    """Warn where the easyconfig names a GPU that is not the job's."""
    if gpus.variable not in env and not gpus.exposed and not gpus.devices:
        return
    for value in dict.fromkeys(variables.get(gpus.variable) or '' for variables in settings):
        tokens = [] if UNKNOWN in value else valid_tokens(value)
        foreign = [token for token in tokens if not any(gpu.is_named_by(token) for gpu in gpus.devices)]
        if foreign:
            own = ', '.join(gpu.token for gpu in gpus.devices) or 'none'
            message = f'{gpus.variable}={value} in the easyconfig names a GPU outside this job, whose GPUs are: {own}'
            yield Finding(Code.FOREIGN_GPU, WARNING, message, fix=f"drop {gpus.variable}, so that the job's own holds")
