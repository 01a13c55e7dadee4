"""A node with two GPUs, for the GPU trial: stand-ins for the CUDA driver, nvidia-smi and a CUDA build of jax."""

import shutil

import pytest

from samples import TWO_GPUS
from support import succeed, write

DRIVER = r"""
#include <stdlib.h>
#include <string.h>
#define MEMORY (40300L << 20)
static int visible[2], count = -1;
static long used;
int cuInit(unsigned flags) {
    if (count < 0) {
        char *value = getenv("CUDA_VISIBLE_DEVICES");
        count = 0;
        for (char *gpu = strtok(strdup(value ? value : "0,1"), ","); gpu; gpu = strtok(NULL, ",")) {
            if (!strcmp(gpu, "0") || !strcmp(gpu, "GPU-aaaa")) visible[count++] = 0;
            else if (!strcmp(gpu, "1") || !strcmp(gpu, "GPU-bbbb")) visible[count++] = 1;
            else break;
        }
    }
    return count ? 0 : 100;
}
int cuDeviceGetCount(int *result) { *result = count; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return ordinal < count ? 0 : 101; }
int cuDeviceGetUuid_v2(char *uuid, int device) { memset(uuid, visible[device] ? 0xbb : 0xaa, 16); return 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = MEMORY; return 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { *context = &used; return 0; }
int cuCtxPushCurrent_v2(void *context) { return context == &used ? 0 : 201; }
int cuCtxPopCurrent_v2(void **context) { return 0; }
int cuMemGetInfo_v2(size_t *free, size_t *total) { *free = MEMORY - used; *total = MEMORY; return 0; }
int take(long bytes) { if (used + bytes > MEMORY) return 2; used += bytes; return 0; }
"""
JAX = """
import ctypes, functools, os, sys, types
import numpy as np
__version__ = '99'
driver = ctypes.CDLL('libcuda.so.1')
bridge = sys.modules['jax._src.xla_bridge'] = types.SimpleNamespace(_default_backend=None)
takes_on_demand = os.getenv('XLA_PYTHON_CLIENT_ALLOCATOR') == 'platform'

@functools.cache
def local_devices():
    count = ctypes.c_int()
    if os.getenv('JAX_PLATFORMS') != 'cpu' and driver.cuInit(0) == 0:
        driver.cuDeviceGetCount(ctypes.byref(count))
        driver.take(ctypes.c_long(0 if takes_on_demand else 30 << 30))
    platform = 'gpu' if count.value else 'cpu'
    bridge._default_backend = types.SimpleNamespace(platform=platform, local_devices=local_devices)
    return [types.SimpleNamespace(platform=platform, device_kind='A100')] * max(1, count.value)

def default_backend(): return local_devices()[0].platform
def devices(platform): raise RuntimeError('Unknown backend gpu')
def device_put(array, device): return array

class Array(np.ndarray):
    def block_until_ready(self): return self
    def delete(self): driver.take(ctypes.c_long(-self.nbytes if takes_on_demand else 0))

def ones(shape, dtype=np.float32):
    local_devices()
    array = np.broadcast_to(dtype(1), shape).view(Array)
    if driver.take(ctypes.c_long(array.nbytes)):
        raise RuntimeError(f'RESOURCE_EXHAUSTED: Failed to allocate request for {array.nbytes}B on device ordinal 0')
    return array

def compile_matmul(compiler_options=None):
    if compiler_options and os.getenv('NVIDIA_TF32_OVERRIDE') == '0':
        return np.matmul
    return lambda a, b: a.astype(np.float16).astype(np.float32) @ b

def jit(function): return types.SimpleNamespace(lower=lambda *arrays: types.SimpleNamespace(compile=compile_matmul))
numpy = sys.modules['jax.numpy'] = types.SimpleNamespace(ones=ones, sin=np.sin, matmul=None)
"""


def node_with_two_gpus(folder, numpy_path):
    """Write the stand-ins, and return the variables that lead to them. $PATH has no module tool."""
    if not shutil.which('cc'):
        pytest.skip('needs a C compiler')
    files = {
        'driver.c': DRIVER,
        'bin/nvidia-smi': TWO_GPUS,
        'site/jax/__init__.py': JAX,
        'cuda/nvvm/libdevice/libdevice.10.bc': '',
    }
    write(folder, files)
    succeed('cc', '-shared', '-fPIC', '-o', folder / 'libcuda.so.1', folder / 'driver.c')
    return {
        'PATH': f'{folder}/bin:/usr/bin:/bin',
        'LD_LIBRARY_PATH': folder,
        'PYTHONPATH': f'{folder}/site:{numpy_path}',
        'CUDA_HOME': folder / 'cuda',
    }
