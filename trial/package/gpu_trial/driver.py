"""Ask the CUDA driver about the GPUs of this process. eb-testdeps asks nvidia-smi, so this is a second opinion."""

import ctypes
import functools
import json
import uuid


class DriverError(Exception):
    """The driver is not installed, or one of its functions has failed."""


@functools.cache
def _library():
    try:
        return ctypes.CDLL('libcuda.so.1')
    except OSError as error:
        raise DriverError('libcuda.so.1 cannot be loaded') from error


def _call(function, *arguments):
    status = getattr(_library(), function)(*arguments)
    if status != 0:
        raise DriverError(f'{function} gives the CUDA error {status}')


def _device(ordinal):
    device = ctypes.c_int()
    _call('cuDeviceGet', ctypes.byref(device), ordinal)
    return device


def _describe(device):
    identifier = ctypes.create_string_buffer(16)
    _call('cuDeviceGetUuid_v2', identifier, device)
    memory = ctypes.c_size_t()
    _call('cuDeviceTotalMem_v2', ctypes.byref(memory), device)
    return {'uuid': str(uuid.UUID(bytes=identifier.raw)), 'memory': memory.value}


def visible_gpus():
    """The GPUs that this process can use, and the reason if the driver does not start."""
    try:
        _call('cuInit', 0)
    except DriverError as error:
        return {'gpus': [], 'reason': str(error)}
    count = ctypes.c_int()
    _call('cuDeviceGetCount', ctypes.byref(count))
    return {'gpus': [_describe(_device(ordinal)) for ordinal in range(count.value)], 'reason': ''}


def free_memory():
    """The free bytes of the first GPU. This takes the primary context, which XLA shares, and keeps it."""
    _call('cuInit', 0)
    context = ctypes.c_void_p()
    _call('cuDevicePrimaryCtxRetain', ctypes.byref(context), _device(0))
    _call('cuCtxPushCurrent_v2', context)
    free = ctypes.c_size_t()
    total = ctypes.c_size_t()
    _call('cuMemGetInfo_v2', ctypes.byref(free), ctypes.byref(total))
    _call('cuCtxPopCurrent_v2', ctypes.byref(context))
    return free.value


if __name__ == '__main__':
    print(json.dumps(visible_gpus()))
