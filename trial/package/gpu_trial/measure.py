"""Measure what jax gets in this process. As a script, print the measurements that the exports should change."""

import json
import os
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from gpu_trial import driver


def write_note(name, value):
    """Leave a value for the trial, which reads it when eb has ended."""
    Path(os.environ['GPU_TRIAL_NOTES'], f'{name}.json').write_text(json.dumps(value))


def process():
    """Compute on each device, and describe the devices and variables of this process."""
    for device in jax.local_devices():
        total = jax.device_put(np.arange(5), device).sum()
        np.testing.assert_equal(int(total), 10)
    prefixes = ('XLA_', 'NVIDIA_TF32', 'CUDA_VISIBLE')
    return {
        'jax': jax.__version__,
        'platforms': [device.platform for device in jax.local_devices()],
        'gpus': driver.visible_gpus()['gpus'],
        'variables': {name: value for name, value in os.environ.items() if name.startswith(prefixes)},
    }


def memory():
    """The bytes that are free at first, that jax's first computation takes, and that deleting 1 GiB frees."""
    at_first = driver.free_memory()
    jnp.ones(8).block_until_ready()
    after_computing = driver.free_memory()

    array = jnp.ones(2**28, np.float32).block_until_ready()
    with_array = driver.free_memory()
    array.delete()
    time.sleep(1)  # XLA may free it in another thread
    return {'free': at_first, 'taken': at_first - after_computing, 'freed': driver.free_memory() - with_array}


def errors():
    """The relative errors of sin, which needs libdevice, and of a float32 matrix product by two kinds of kernel."""
    a, b = np.random.default_rng(0).normal(size=(2, 1024, 1024)).astype(np.float32)
    product = a.astype(np.float64) @ b.astype(np.float64)
    lowered = jax.jit(jnp.matmul).lower(a, b)
    # Only NVIDIA's libraries read NVIDIA_TF32_OVERRIDE. By default XLA may generate a kernel with Triton instead.
    by_cublas = lowered.compile(compiler_options={'xla_gpu_enable_triton_gemm': False})
    by_default = lowered.compile()
    return {
        'sin': _relative_error(jnp.sin(a), np.sin(a.astype(np.float64))),
        'cublas': _relative_error(by_cublas(a, b), product),
        'default': _relative_error(by_default(a, b), product),
    }


def effects_of_exports():
    """This must be the first use of jax in the process."""
    return {'memory': memory(), 'errors': errors()}


def _relative_error(actual, exact):
    return float(np.linalg.norm(np.asarray(actual) - exact) / np.linalg.norm(exact))


if __name__ == '__main__':
    print('\n' + json.dumps(effects_of_exports()))
