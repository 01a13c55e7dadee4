"""Make sure that a GPU build of jax uses the job's GPU, before its tests spend hours on the CPU."""

from __future__ import annotations

import json
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from eb_testdeps.model.findings import ERROR, WARNING, Code, Finding, undecided
from eb_testdeps.model.profile import Backend, Probed, Profile
from eb_testdeps.support.processes import run_briefly
from eb_testdeps.support.text import joined, one_line

PROBE_TIMEOUT = 300
#: The fraction of a GPU's memory that jax preallocates unless it is told otherwise.
_DEFAULT_MEMORY_FRACTION = 0.75
_PLATFORM_VARIABLES = ('JAX_PLATFORMS', 'JAX_PLATFORM_NAME')


@dataclass
class JaxBackend(Backend):
    """Finds out on which device jax computes."""

    is_own: bool = True
    observer = Path(__file__).with_name('observer.py')

    def insists_on_gpu(self, profile: Profile) -> bool:
        """Leave the decision to the profile, so that a site's easyblock can turn the check off."""
        return profile.verify_jax_backend

    def gpu_share(self, env: Mapping[str, str]) -> float:
        """The fraction of a GPU's memory that jax preallocates in the environment `env`."""
        if not self.is_own or not _preallocates(env):
            return 0.0
        fraction = env.get('XLA_CLIENT_MEM_FRACTION') or env.get('XLA_PYTHON_CLIENT_MEM_FRACTION')
        if not fraction:
            return _DEFAULT_MEMORY_FRACTION
        try:
            return float(fraction)
        except ValueError:  # jax will report the bad value itself
            return _DEFAULT_MEMORY_FRACTION

    def probe(self, python: str, env: Mapping[str, str], root: str) -> Probed:
        """Let jax compute something in a new process."""
        # The source folder comes last on the path, for a jax that is not installed yet.
        python_path = joined(':', *env.get('PYTHONPATH', '').split(':'), root)
        with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as folder:
            script = shutil.copy(Path(__file__).with_name('probe.py'), folder)
            completed = run_briefly([python, script], {**env, 'PYTHONPATH': python_path}, PROBE_TIMEOUT, folder)
        last_line = completed.output.strip().rpartition('\n')[2]
        try:
            return Probed(**json.loads(last_line))
        except (ValueError, TypeError):
            return Probed(errors=[completed.failure(PROBE_TIMEOUT)])

    def verify(self, python: str, env: Mapping[str, str], users_env: Mapping[str, str], root: str) -> list[Finding]:
        """Probe jax in the environment of the module's users, and if that fails, in the environment of the tests."""
        for_users = self.probe(python, users_env, root)
        for_tests = for_users
        if for_users.errors and users_env != env:
            for_tests = self.probe(python, env, root)

        cannot_start_backend = any('Unable to initialize backend' in error for error in for_tests.errors)
        if for_tests.platform == 'cpu' or cannot_start_backend:
            return [_gpu_unused_error(for_tests.errors, env)]
        if for_tests.errors:
            reason = one_line(for_tests.errors[-1])
            return [undecided(f'a first computation on the GPU failed, so the run decides: {reason}')]
        if any('libdevice' in error for error in for_users.errors):
            return [_libdevice_warning(for_users.errors[-1], env)]
        return []

    def on_cpu(self, errors: Mapping[str, str], variables: Mapping[str, str]) -> Finding:
        """The error for tests that have computed on the CPU, with jax's own reasons."""
        # Finding no TPU is normal, and says nothing about the GPU.
        reasons = [text for platform, text in errors.items() if platform != 'tpu']
        return _gpu_unused_error(reasons, variables)


def _preallocates(env: Mapping[str, str]) -> bool:
    if env.get('XLA_PYTHON_CLIENT_ALLOCATOR', '').lower() == 'platform':
        return False
    return env.get('XLA_PYTHON_CLIENT_PREALLOCATE') not in ('false', 'False', '0')


def _gpu_unused_error(reasons: Sequence[str], env: Mapping[str, str]) -> Finding:
    if not reasons:
        reasons = ['it gives no reason']
    first_reason, *further_reasons = [one_line(reason, 400) for reason in reasons]
    message = f'the job has a GPU, but this GPU build of jax runs on the CPU; jax says: {first_reason}'

    platform_settings = [f'{name}={env[name]}' for name in _PLATFORM_VARIABLES if env.get(name)]
    cpu_settings = [setting for setting in platform_settings if setting.endswith('=cpu')]
    if cpu_settings:
        remedy = f'find what sets {cpu_settings[0]}, in your shell, a module or a conftest'
    else:
        remedy = 'repair the driver or the GPU libraries'
    fix = f"{remedy}; to test on the CPU on purpose, set test_gpu = 'off'"
    return Finding(Code.GPU_UNUSED, ERROR, message, evidence=(*further_reasons[:3], *platform_settings), fix=fix)


def _libdevice_warning(error: str, tests_env: Mapping[str, str]) -> Finding:
    message = "jax finds libdevice only through the XLA_FLAGS of the tests; the module's users will not find it"
    flags = tests_env.get('XLA_FLAGS', '')
    fix = f"add modextravars = {{'XLA_FLAGS': {flags!r}}} to the easyconfig"
    return Finding(Code.LIBDEVICE, WARNING, message, evidence=(one_line(error),), fix=fix)
