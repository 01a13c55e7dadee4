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
_DEFAULT_SHARE = 0.75


@dataclass
class JaxBackend(Backend):
    """Where jax computes."""

    is_own: bool = True
    observer = Path(__file__).with_name('observer.py')

    def insists_on_gpu(self, profile: Profile) -> bool:
        """As the profile says, so that a site's easyblock can turn this off."""
        return profile.verify_jax_backend

    def gpu_share(self, env: Mapping[str, str]) -> float:
        """Unless it is told otherwise, jax takes three quarters of the GPU."""
        is_on_demand = env.get('XLA_PYTHON_CLIENT_ALLOCATOR', '').lower() == 'platform'
        if not self.is_own or is_on_demand or env.get('XLA_PYTHON_CLIENT_PREALLOCATE') in ('false', 'False', '0'):
            return 0.0
        try:
            return float(
                env.get('XLA_CLIENT_MEM_FRACTION') or env.get('XLA_PYTHON_CLIENT_MEM_FRACTION') or _DEFAULT_SHARE
            )
        except ValueError:  # jax will say so
            return _DEFAULT_SHARE

    def probe(self, python: str, env: Mapping[str, str], root: str) -> Probed:
        """Let jax compute something. `root` comes last on the path, for a jax that is not installed yet."""
        search = joined(':', *env.get('PYTHONPATH', '').split(':'), root)
        with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as folder:
            script = shutil.copy(Path(__file__).with_name('probe.py'), folder)
            finished = run_briefly([python, script], {**env, 'PYTHONPATH': search}, PROBE_TIMEOUT, folder)
        try:
            return Probed(**json.loads(finished.output.strip().rpartition('\n')[2]))
        except (ValueError, TypeError):
            return Probed(errors=[finished.failure(PROBE_TIMEOUT)])

    def verify(self, python: str, env: Mapping[str, str], users_env: Mapping[str, str], root: str) -> list[Finding]:
        """Probe jax first as the module's users will have it, and if that fails as the tests will."""
        for_tests = for_users = self.probe(python, users_env, root)
        if for_users.errors and users_env != env:
            for_tests = self.probe(python, env, root)
        if for_tests.platform == 'cpu' or any('Unable to initialize backend' in error for error in for_tests.errors):
            return [_gpu_unused(for_tests.errors, env)]
        if for_tests.errors:
            reason = one_line(for_tests.errors[-1])
            return [undecided(f'a first computation on the GPU failed, so the run decides: {reason}')]
        if any('libdevice' in error for error in for_users.errors):
            message = "jax finds libdevice only through the XLA_FLAGS of the tests; the module's users will not find it"
            fix = f"add modextravars = {{'XLA_FLAGS': {env.get('XLA_FLAGS', '')!r}}} to the easyconfig"
            return [Finding(Code.LIBDEVICE, WARNING, message, evidence=(one_line(for_users.errors[-1]),), fix=fix)]
        return []

    def on_cpu(self, errors: Mapping[str, str], variables: Mapping[str, str]) -> Finding:
        """With jax's own reason. That it has found no TPU is none."""
        return _gpu_unused([text for platform, text in errors.items() if platform != 'tpu'], variables)


def _gpu_unused(reasons: Sequence[str], env: Mapping[str, str]) -> Finding:
    told = [f'{name}={env[name]}' for name in ('JAX_PLATFORMS', 'JAX_PLATFORM_NAME') if env.get(name)]
    first, *others = [one_line(reason, 400) for reason in reasons] or ['it gives no reason']
    remedy = 'repair the driver or the GPU libraries'
    if setting := next((text for text in told if text.endswith('=cpu')), None):
        remedy = f'find what sets {setting}, in your shell, a module or a conftest'
    fix = f"{remedy}; to test on the CPU on purpose, set test_gpu = 'off'"
    message = f'the job has a GPU, but this GPU build of jax runs on the CPU; jax says: {first}'
    return Finding(Code.GPU_UNUSED, ERROR, message, evidence=(*others[:3], *told), fix=fix)
