"""EasyBuild support for building, testing and installing jax, implemented as an easyblock."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence

from easybuild.easyblocks import generic
from easybuild.tools.build_log import EasyBuildError

# This lets --include-easyblocks work with this file alone.
generic.__path__.append(os.path.join(os.path.dirname(os.path.realpath(__file__)), 'generic'))

try:
    from easybuild.easyblocks.generic.pytestpackage import PytestPackage

    from eb_testdeps import GIB, Export, Profile, gpu_platform
    from eb_testdeps.eb.for_easyblocks import for_jax
except ImportError as error:
    # EasyBuild answers an ImportError by using PythonPackage without a word, which is right only if we are off.
    if os.environ.get('EB_TESTDEPS_MODE') == 'off':
        raise
    raise EasyBuildError(
        'easybuild-testdeps is broken: %r\n  fix: reinstall it, or set EB_TESTDEPS_MODE=off', error
    ) from error

ALLOCATOR_VARIABLES = (
    'XLA_PYTHON_CLIENT_PREALLOCATE',
    'XLA_PYTHON_CLIENT_MEM_FRACTION',
    'XLA_CLIENT_MEM_FRACTION',
    'TF_GPU_ALLOCATOR',
)


# EasyBuild recognises this line by a pattern, which a comment at its end would break.
class EB_jax(PytestPackage):
    """Builds and installs jax, and runs its tests in the environment that they need on a GPU."""

    @staticmethod
    def test_profile(env: Mapping[str, str], packages: Sequence[str]) -> Profile:
        """The GPU exports, and what a worker needs. JAX_ENABLE_X64 changes which tests exist, so it is not set."""
        plugins = (re.match(r'jax[-_](cuda|rocm)\d*[-_]p', name) for name in packages)
        platform = next((match[1] for match in plugins if match), None) or gpu_platform(env)
        exports = []
        if platform:
            # By default jax takes most of the GPU's memory and keeps it, which leaves none for the next worker.
            exports.append(Export('XLA_PYTHON_CLIENT_ALLOCATOR', 'platform', rivals=ALLOCATOR_VARIABLES))
        if platform == 'cuda':
            # From Ampere on, matrix products use TF32, which is less precise than the tests allow.
            exports.append(Export('NVIDIA_TF32_OVERRIDE', '0'))
            if cuda := env.get('EBROOTCUDA') or env.get('EBROOTCUDACORE') or env.get('CUDA_ROOT'):
                # XLA compiles its kernels against libdevice, and looks for it only in standard places.
                exports.append(Export('XLA_FLAGS', f'--xla_gpu_cuda_data_dir={cuda}', is_flag=True))
        profile = Profile(
            platform=platform,
            exports=tuple(exports),
            # What jax's own CI allows a worker.
            worker_memory=6 * GIB,
            worker_gpu_memory=3 * GIB,
            verify_jax_backend=bool(platform),
            cpu_only={'JAX_PLATFORMS': 'cpu'},
        )
        # That adds how to see jax's backend, the hints for its errors, and what its wheel leaves out.
        return for_jax(profile)
