"""Guesses at known causes. They stand beside the original error, and never in its place."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

_KNOWN = (
    (
        r'libdevice not found|find libdevice',
        'XLA cannot find libdevice; set XLA_FLAGS=--xla_gpu_cuda_data_dir=$EBROOTCUDA',
    ),
    (
        r'RESOURCE_EXHAUSTED: .*[Oo]ut of memory|CUDA_ERROR_OUT_OF_MEMORY',
        'XLA reports that it is out of memory; use fewer test_workers, and XLA_PYTHON_CLIENT_ALLOCATOR=platform',
    ),
    (
        r"pthread_create\(?\)? failed|[Tt]hread creation .*failed|can't start new thread",
        'XLA starts threads by CPU affinity; use fewer test_workers or cores, or raise ulimit -u',
    ),
    (
        r"KeyError: '(SLURM|OMPI)_|Failed to connect to .*coordinat|Kubernetes environment",
        "jax.distributed took a scheduler's variables for a cluster; unset them in test_env",
    ),
    (r'Unable to initialize backend', 'jax could not start that backend; check the driver, and JAX_PLATFORMS'),
    (r'No space left on device|Disk quota exceeded', 'a disk is full; check the build path and $TMPDIR'),
    (r'SIGILL', 'a library was built for a newer processor than this one'),
    (r'\d\.dev\d{8}', 'the tests imported the source tree and not the build; test_paths makes them import the build'),
    (
        r'\A\w*(Deprecation|Future|User|Runtime)Warning',
        'the suite turns warnings into errors; a dependency or plugin may be too new',
    ),
    (r'unrecognized arguments: .*(-n|--dist|--max-worker)', 'that option comes from pytest-xdist, which is missing'),
)
_TOLERANCE = re.compile(r'Not equal to tolerance|Arrays are not almost equal')
_NO_MODULE = re.compile(r"No module named '?([A-Za-z_]\w*)(?![\w.])")


def hints_for(text: str, variables: Mapping[str, str] | None = None, on_nvidia: bool = False) -> Iterator[str]:
    """`text` starts with the error's own line."""
    for pattern, hint in _KNOWN:
        if re.search(pattern, text):
            yield hint
    if on_nvidia and (variables or {}).get('NVIDIA_TF32_OVERRIDE') != '0' and _TOLERANCE.search(text):
        yield 'from Ampere on, matrix products use TF32; set NVIDIA_TF32_OVERRIDE=0'


def missing_module(message: str) -> str | None:
    match = _NO_MODULE.search(message)
    return match[1] if match else None
