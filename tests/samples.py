"""Small suites that the tests of several parts use."""

from support import FIRST_TIME

NEEDS_ABSL = {
    'build/test-requirements.txt': 'absl-py\n',
    'tests/a_test.py': 'import absl\ndef test_a(): pass\n',
    'tests/b_test.py': 'def test_b(): pass\n',
}
MANY = ''.join(f'def test_{number}(): pass\n' for number in range(40))
FLAKY = FIRST_TIME + 'def test_flaky(): assert not first_time("f"), "only once"\n'
CRASHES_ONCE = FIRST_TIME + 'def test_crash():\n    if first_time("c"): os.kill(os.getpid(), signal.SIGSEGV)\n'
RETRY = ' || pytest tests --last-failed'
#: Suites with commands that end with exit status 0, although most of their tests have not run.
FALSE_PASSES = {
    'os._exit(0)': ({'tests/test_a.py': 'import os\ndef test_exit(): os._exit(0)\n' + MANY}, 'pytest tests'),
    'pytest.exit': (
        {'tests/test_a.py': 'import pytest\ndef test_exit(): pytest.exit("bye", 0)\n' + MANY},
        'pytest tests',
    ),
    '-x with a flaky test': ({'tests/test_a.py': FLAKY + MANY}, 'pytest -x tests' + RETRY),
    'a one-off collection error': (
        {'tests/test_a.py': FIRST_TIME + 'assert not first_time("i")\ndef test_x(): pass\n', 'tests/test_b.py': MANY},
        'pytest tests' + RETRY,
    ),
    'a one-off worker crash': (
        {'tests/test_a.py': CRASHES_ONCE + MANY},
        'pytest -n 1 --max-worker-restart=0 tests' + RETRY,
    ),
}
#: A node with two GPUs. The stand-in prints nvidia-smi's formats, with the compute mode in $MODE.
TWO_GPUS = """#!/bin/sh
[ "$1" = -L ] || exec printf 'GPU-aaaa, 40960, %s\\nGPU-bbbb, 40960, %s\\n' "${MODE:-Default}" "${MODE:-Default}"
echo 'GPU 0: NVIDIA A100 (UUID: GPU-aaaa)'
echo 'GPU 1: NVIDIA A100 (UUID: GPU-bbbb)'
"""
#: Stands in for a CUDA build of jax. It falls back to the CPU on the GPU that $BROKEN names.
GPU_JAX = """
import os, sys, types
visible = [gpu for gpu in os.getenv('CUDA_VISIBLE_DEVICES', 'a,b').split(',') if gpu]
is_broken = visible[:1] == [os.getenv('BROKEN')]
on_cpu = is_broken or not visible or os.getenv('JAX_PLATFORMS') == 'cpu'
def default_backend(): return 'cpu' if on_cpu else 'gpu'
kinds = ['cpu'] if on_cpu else ['A100'] * len(visible)
def local_devices(): return [types.SimpleNamespace(device_kind=kind) for kind in kinds]
def devices(platform): raise RuntimeError('Unable to initialize backend: CUDA_ERROR_DEVICE_UNAVAILABLE')
numpy = types.SimpleNamespace(sin=lambda x: types.SimpleNamespace(block_until_ready=list), ones=int)
sys.modules['jax._src.xla_bridge'] = types.SimpleNamespace(
    _default_backend=types.SimpleNamespace(platform=default_backend(), local_devices=local_devices),
    _backend_errors={'cuda': 'CUDA_ERROR_DEVICE_UNAVAILABLE'} if is_broken else {},
)
"""
