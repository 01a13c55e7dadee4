"""The environment variables that the tests get. Each function returns a copy, so EasyBuild's own stay as they are."""

from __future__ import annotations

import re
from collections.abc import Mapping

from eb_testdeps.model.profile import Export, Profile
from eb_testdeps.run.machine.gpus import CUDA_VARIABLE, ROCR_VARIABLE
from eb_testdeps.shell.mentions import assigned_variables, has_parallel_launcher, identifiers_in

THREAD_VARIABLES = ('OMP_NUM_THREADS', 'OPENBLAS_NUM_THREADS', 'MKL_NUM_THREADS', 'BLIS_NUM_THREADS')
#: Patterns for the variables that every record keeps, besides those of the profile and those that the easyconfig sets.
RECORDED = (
    r'(NCCL|NVIDIA|HSA|OMP)_\w+',
    r'\w+_(VISIBLE_DEVICES|NUM_THREADS)',
    r'CUDA_(DEVICE_ORDER|LAUNCH_BLOCKING)',
    r'PYTEST_ADDOPTS|PYTHON(HASHSEED|WARNINGS)',
    r'OPENBLAS_CORETYPE|FLEXIBLAS|LD_PRELOAD',
)

#: With these variables, MPI and other libraries for distributed work take a test for a member of a cluster.
_SCHEDULER_VARIABLE = re.compile(
    r'(?:SLURMD?|PBS|LSB|SGE|FLUX|PMIX?|OMPI_COMM_WORLD|KUBERNETES_SERVICE)_\w+|OMPI_MCA_orte_hnp_uri', re.A
)
#: These look like the scheduler's variables, but configure the site and not one job.
_SITE_VARIABLE = re.compile(r'SLURM_CONF\w*|PMIX_MCA_\w+')


def with_changes(env: Mapping[str, str], changes: Mapping[str, str | None]) -> dict[str, str]:
    """`env` with some variables set. A value of None unsets a variable."""
    merged = {**env, **changes}
    return {name: value for name, value in merged.items() if value is not None}


def without_scheduler(env: Mapping[str, str], command: str) -> dict[str, str]:
    """`env` without the scheduler's variables. Those that the command names stay, and a launcher keeps all."""
    result = dict(env)
    if has_parallel_launcher(command):
        return result
    named = identifiers_in(command)
    for name in env:
        if _SCHEDULER_VARIABLE.fullmatch(name) and not _SITE_VARIABLE.fullmatch(name) and name not in named:
            del result[name]
    return result


def with_exports(
    env: Mapping[str, str], exports: tuple[Export, ...], test_env: Mapping[str, str | None], shell_text: str
) -> dict[str, str]:
    """`env` with the easyconfig's `test_env`, and with the profile's exports unless something else has set them.

    `shell_text` is the easyconfig's test command or its `pretestopts`, which may set variables too.
    """
    result = with_changes(env, test_env)
    already_chosen = {*result, *test_env, *assigned_variables(shell_text)}
    for export in exports:
        if export.is_flag:
            flags = result.get(export.name, '')
            option = export.value.partition('=')[0]
            is_unset_on_purpose = export.name in test_env and test_env[export.name] is None
            if not is_unset_on_purpose and option not in flags + shell_text:
                result[export.name] = f'{flags} {export.value}'.strip()
        elif already_chosen.isdisjoint((export.name, *export.rivals)):
            result[export.name] = export.value
    return result


def without_gpus(env: Mapping[str, str], profile: Profile) -> dict[str, str]:
    """`env` with the variables that keep the tests on the CPU."""
    return {**env, CUDA_VARIABLE: '', ROCR_VARIABLE: '', **profile.cpu_only}
