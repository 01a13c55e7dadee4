"""EasyBuild support for building, testing and installing jax, implemented as an easyblock."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence

from easybuild.easyblocks import generic
from easybuild.tools.build_log import EasyBuildError

# Make PytestPackage importable even if --include-easyblocks names this file alone.
generic.__path__.append(os.path.join(os.path.dirname(os.path.realpath(__file__)), 'generic'))

try:
    from easybuild.easyblocks.generic.pytestpackage import PytestPackage

    from eb_testdeps import GIB, Export, Profile, gpu_platform
    from eb_testdeps.eb.for_easyblocks import for_jax
except ImportError as error:
    # After an ImportError, EasyBuild silently falls back to PythonPackage. That is right only in mode `off`.
    if os.environ.get('EB_TESTDEPS_MODE') == 'off':
        raise
    raise EasyBuildError(
        'easybuild-testdeps is broken: %r\n  fix: reinstall it, or set EB_TESTDEPS_MODE=off', error
    ) from error

#: Matches names such as jax-cuda12-plugin and jax_rocm60_pjrt.
GPU_PLUGIN = re.compile(r'jax[-_](?P<platform>cuda|rocm)\d*[-_]p')
#: A user who sets one of these has chosen how jax allocates GPU memory, and we leave that alone.
ALLOCATOR_VARIABLES = (
    'XLA_PYTHON_CLIENT_PREALLOCATE',
    'XLA_PYTHON_CLIENT_MEM_FRACTION',
    'XLA_CLIENT_MEM_FRACTION',
    'TF_GPU_ALLOCATOR',
)


# EasyBuild finds the class by matching the next line against a pattern, so that line must not end in a comment.
class EB_jax(PytestPackage):
    """Builds and installs jax, and runs its tests in the environment that they need on a GPU."""

    @staticmethod
    def test_profile(env: Mapping[str, str], packages: Sequence[str]) -> Profile:
        """Describe the variables that jax's tests need on a GPU, and the memory that each worker needs."""
        platform = _platform_of_plugin(packages) or gpu_platform(env)
        profile = Profile(
            platform=platform,
            exports=_exports_for(platform, env),
            # This is what jax's own CI allows a worker.
            worker_memory=6 * GIB,
            worker_gpu_memory=3 * GIB,
            verify_jax_backend=bool(platform),
            cpu_only={'JAX_PLATFORMS': 'cpu'},
        )
        # The library adds how to see jax's backend, hints for its errors, and the modules that its wheel leaves out.
        return for_jax(profile)


def _platform_of_plugin(packages: Sequence[str]) -> str | None:
    """Return 'cuda' or 'rocm' if one of these packages is jax's plugin for that platform."""
    for name in packages:
        match = GPU_PLUGIN.match(name)
        if match:
            return match['platform']
    return None


def _exports_for(platform: str | None, env: Mapping[str, str]) -> tuple[Export, ...]:
    """Return the variables to set for the tests. JAX_ENABLE_X64 is not among them: it changes which tests exist."""
    exports = []
    if platform:
        # By default jax takes most of the GPU's memory and keeps it, which leaves none for the next worker.
        exports.append(Export('XLA_PYTHON_CLIENT_ALLOCATOR', 'platform', rivals=ALLOCATOR_VARIABLES))
    if platform == 'cuda':
        # From Ampere on, matrix products use TF32, which is less precise than the tests allow.
        exports.append(Export('NVIDIA_TF32_OVERRIDE', '0'))
        cuda_root = env.get('EBROOTCUDA') or env.get('EBROOTCUDACORE') or env.get('CUDA_ROOT')
        if cuda_root:
            # XLA compiles its kernels against libdevice, and looks for it only in standard places.
            exports.append(Export('XLA_FLAGS', f'--xla_gpu_cuda_data_dir={cuda_root}', is_flag=True))
    return tuple(exports)
