"""Facts about jax's errors, variables and wheel."""

from __future__ import annotations

from eb_testdeps.model.hints import NO_MORE_GPU_MEMORY, NO_MORE_THREADS, Hint

#: Patterns for the environment variables that the record keeps.
RECORDED_VARIABLES = (r'(JAX|XLA|PJRT|TF_(CPP|GPU|FORCE|XLA))_\w+',)

#: The older way to ask for the CPU, which jax still obeys.
CPU_SYNONYMS = {'JAX_PLATFORM_NAME': 'cpu'}
#: jax's own CI runs the tests with this mark separately, with all GPUs.
MULTI_GPU_MARKS = ('multiaccelerator',)
#: From a git tag, jax installs as X.Y.Z.devDATE, and `pip check` then fails for every package that requires it.
VERSION_FIX = "add 'export JAX_RELEASE=1 && ' to preinstallopts, and build it again"

#: Modules that jax's tests import and that its wheel leaves out.
SOURCE_ONLY_MODULES = (
    'jax._src.hypothesis_test_util',
    'jax._src.pallas.pallas_test_util',
    'jax._src.pallas.pipelining',
    'jax.experimental.mosaic.gpu.examples',
    'jax.experimental.mosaic.gpu.test_util',
    'jax.experimental.pallas.ops.gpu',  # in 0.4.25, the folder lacks an `__init__.py`
    'jax_plugins',  # jax looks for plugins on the whole import path, and so finds their sources
)

_OUT_OF_MEMORY = 'XLA reports that it is out of memory; use fewer workers, and XLA_PYTHON_CLIENT_ALLOCATOR=platform'

#: Hints for errors that can only come from jax. These apply to any project's tests.
UNAMBIGUOUS_HINTS = (
    Hint(
        r'libdevice not found at|find libdevice directory',
        'XLA cannot find libdevice; set XLA_FLAGS=--xla_gpu_cuda_data_dir=$EBROOTCUDA',
    ),
    # The second wording is that of the platform allocator.
    Hint(r'RESOURCE_EXHAUSTED: .*([Oo]ut of memory|Failed to allocate request).*', _OUT_OF_MEMORY, out_of_memory=True),
    Hint(r'Unable to initialize backend', 'jax could not start that backend; check the driver, and JAX_PLATFORMS'),
    Hint(
        r'Not equal to tolerance|Arrays are not almost equal',
        'from Ampere on, matrix products use TF32; set NVIDIA_TF32_OVERRIDE=0',
        platform='cuda',
        unless='NVIDIA_TF32_OVERRIDE=0',
    ),
)

#: Hints for jax's own tests, where even an error that any software could raise most likely comes from jax.
ALL_HINTS = (
    *UNAMBIGUOUS_HINTS,
    Hint(NO_MORE_GPU_MEMORY, _OUT_OF_MEMORY, out_of_memory=True),
    Hint(NO_MORE_THREADS, 'XLA starts threads by CPU affinity; use fewer test_workers or cores, or raise ulimit -u'),
    Hint(
        r"KeyError: '(SLURM|OMPI)_|Failed to connect to .*coordinat|Kubernetes environment",
        "jax.distributed took a scheduler's variables for a cluster; unset them in test_env",
    ),
    Hint(
        r'\d\.dev\d{8}', 'the tests imported the source tree and not the build; test_paths makes them import the build'
    ),
)
