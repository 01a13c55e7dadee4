"""GPUs, workers and memory. The vendors' tools are stand-ins that print their documented formats."""

import io
import json

import pytest

from eb_testdeps.model.profile import Export, Profile
from eb_testdeps.report.text import record_text
from eb_testdeps.run.environment import with_exports
from eb_testdeps.run.machine import gpus as gpus_module
from eb_testdeps.run.machine.gpus import Gpu, find_gpus
from eb_testdeps.run.machine.limits import Machine
from eb_testdeps.run.machine.workers import Resources, size_workers
from eb_testdeps.run.progress import Progress
from eb_testdeps.support.files import GIB
from support import codes, write

NVIDIA_SMI = """#!/bin/sh
[ "$1" = -L ] || exec printf 'GPU-aaaa-1, 40960\\nGPU-bbbb-2, [N/A]\\nGPU-cccc-3, 81920\\n'
echo 'GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-aaaa-1)'
echo 'GPU 1: NVIDIA GB10 (UUID: GPU-bbbb-2)'
echo 'GPU 2: NVIDIA H100 80GB HBM3 (UUID: GPU-cccc-3)'
echo '  MIG 3g.40gb     Device  0: (UUID: MIG-dddd)'
echo '  MIG 1g.10gb     Device  1: (UUID: MIG-eeee)'
"""
AGENT = """*******
Agent {}
*******
  Name:                    {}
  Uuid:                    {}
  Marketing Name:          {}
  Device Type:             {}
  Cache Info:
    L1:                      16(0x10) KB
  Pool Info:
    Pool 1
      Size:                    67092480(0x3ffc000) KB
"""
ROCMINFO = '#!/bin/sh\ncat <<END\n{}END\n'.format(
    AGENT.format(1, 'EPYC', 'CPU-XX', 'EPYC', 'CPU')
    + AGENT.format(2, 'gfx90a', 'GPU-0123abcd', 'AMD Instinct MI250X', 'GPU')
    + AGENT.format(3, 'gfx90a', 'GPU-XX', '', 'GPU')
)
EXPORTS = (
    Export('TF32', '0'),
    Export('ALLOCATOR', 'platform', rivals=('PREALLOCATE',)),
    Export('XLA_FLAGS', '--data_dir=/cuda', is_flag=True),
)
CUDA = Profile('cuda', EXPORTS, verify_jax_backend=True, cpu_only={'JAX_PLATFORMS': 'cpu'})


def found(tmp_path, tools, **env):
    write(tmp_path, {f'bin/{name}': script for name, script in tools.items()})
    return find_gpus({'PATH': f'{tmp_path}/bin:/bin', **env})


@pytest.mark.parametrize(
    ('env', 'tokens'),
    [
        ({}, ['GPU-aaaa-1', 'GPU-bbbb-2', 'MIG-dddd', 'MIG-eeee']),
        ({'CUDA_VISIBLE_DEVICES': '1, 0'}, ['1', '0']),
        ({'CUDA_VISIBLE_DEVICES': 'GPU-bbbb,MIG-eeee'}, ['GPU-bbbb', 'MIG-eeee']),
        ({'CUDA_VISIBLE_DEVICES': '0,-1,1'}, ['0']),
        ({'CUDA_VISIBLE_DEVICES': '0,7,1'}, ['0']),
        ({'CUDA_VISIBLE_DEVICES': ''}, []),
        ({'CUDA_VISIBLE_DEVICES': 'NoDevFiles'}, []),
        ({'SLURM_JOB_ID': '1', 'SLURM_JOB_NODELIST': 'n1'}, []),
        ({'SLURM_JOB_ID': '1'}, ['GPU-aaaa-1', 'GPU-bbbb-2', 'MIG-dddd', 'MIG-eeee']),
        ({'SLURM_JOB_ID': '1', 'SLURM_JOB_GPUS': '1'}, ['GPU-bbbb-2']),
    ],
)
def test_nvidia(tmp_path, env, tokens):
    assert [gpu.token for gpu in found(tmp_path, {'nvidia-smi': NVIDIA_SMI}, **env).devices] == tokens


def test_memory_of_whole_gpus_and_of_mig_instances(tmp_path):
    assert [gpu.memory for gpu in found(tmp_path, {'nvidia-smi': NVIDIA_SMI}).devices] == [
        40 * GIB,
        None,
        40 * GIB,
        10 * GIB,
    ]


@pytest.mark.parametrize(
    ('env', 'tokens'),
    [
        ({}, ['0', '1']),
        ({'ROCR_VISIBLE_DEVICES': '1', 'CUDA_VISIBLE_DEVICES': '1'}, ['1']),
        ({'ROCR_VISIBLE_DEVICES': '1,GPU-0123abcd', 'HIP_VISIBLE_DEVICES': '1'}, ['GPU-0123abcd']),
        ({'CUDA_VISIBLE_DEVICES': '1'}, ['1']),
        ({'CUDA_VISIBLE_DEVICES': '1', 'HIP_VISIBLE_DEVICES': '0'}, ['0']),
        ({'ROCR_VISIBLE_DEVICES': '1,0', 'CUDA_VISIBLE_DEVICES': '1'}, ['0']),
    ],
)
def test_amd(tmp_path, env, tokens):
    gpus = found(tmp_path, {'rocminfo': ROCMINFO}, **env)
    assert [gpu.token for gpu in gpus.devices] == tokens and gpus.variable == 'ROCR_VISIBLE_DEVICES'
    assert gpus.devices[0].memory == 67092480 * 1024


@pytest.mark.parametrize(
    ('tools', 'reason'),
    [
        ({}, 'nvidia-smi is not installed'),
        ({'nvidia-smi': '#!/bin/sh\necho Driver/library version mismatch; exit 18'}, 'exit status 18: Driver/library'),
        ({'nvidia-smi': '#!/bin/sh\nsleep 500'}, 'gave no answer'),
    ],
)
def test_a_tool_that_is_missing_fails_or_hangs(tmp_path, monkeypatch, tools, reason):
    monkeypatch.setattr(gpus_module, 'TOOL_TIMEOUT', 1)
    assert reason in found(tmp_path, tools).reason
    trusted = found(tmp_path, tools, CUDA_VISIBLE_DEVICES='3')
    assert [gpu.token for gpu in trusted.devices] == ['3'] and not trusted.confirmed


@pytest.mark.parametrize(
    ('env', 'own', 'text', 'expected'),
    [
        ({}, {}, '', {'TF32': '0', 'ALLOCATOR': 'platform', 'XLA_FLAGS': '--data_dir=/cuda'}),
        (
            {'XLA_FLAGS': '--x'},
            {'TF32': '1'},
            'export PREALLOCATE=false;',
            {'TF32': '1', 'XLA_FLAGS': '--x --data_dir=/cuda'},
        ),
        ({}, {'TF32': None, 'PREALLOCATE': 'no', 'XLA_FLAGS': None}, '', {'PREALLOCATE': 'no'}),
        ({}, {'XLA_FLAGS': '--data_dir=/own'}, 'unset TF32 ALLOCATOR; pytest', {'XLA_FLAGS': '--data_dir=/own'}),
    ],
)
def test_the_easyconfigs_own_settings_win(env, own, text, expected):
    assert with_exports(env, EXPORTS, own, text) == expected


SPY = """
import os, time, pytest
@pytest.mark.parametrize('n', range(8))
def test_a(n):
    open('seen', 'a').write(os.environ.get('CUDA_VISIBLE_DEVICES', 'unset') + '\\n')
    if n == 0 and os.getenv('CRASH'): os.abort()
"""
#: Stands in for a jax that has a GPU, and finds libdevice only through the flag.
GPU_JAX = """
import os, types
def default_backend(): return 'gpu'
local_devices = list
def sin(x):
    if 'data_dir' not in os.getenv('XLA_FLAGS', ''): raise RuntimeError('libdevice not found at ./libdevice.10.bc')
    return types.SimpleNamespace(block_until_ready=list)
numpy = types.SimpleNamespace(sin=sin, ones=int)
"""


def test_each_worker_gets_one_gpu_of_the_job_and_so_does_its_replacement(run, tmp_path):
    files = {'tests/test_a.py': SPY, '../bin/nvidia-smi': NVIDIA_SMI, 'jax.py': GPU_JAX}
    env = {'CUDA_VISIBLE_DEVICES': '1,MIG-eeee', 'CRASH': '1'}
    record = run(files, env=env, profile=CUDA, test_paths=['tests'], test_workers=2, max_failed_tests=1)
    assert set((tmp_path / 'source/seen').read_text().split()) == {'1', 'MIG-eeee'}
    assert record.verdict == 'passed' and 'without a GPU' not in record_text(record)
    assert codes(record.findings, 'warning') == [('gpu-unconfirmed', None), ('libdevice', None)]  # no test uses jax


def test_gpus_of_other_jobs_are_hidden(run, tmp_path):
    files = {'tests/test_a.py': SPY, '../bin/nvidia-smi': NVIDIA_SMI}
    record = run(files, env={'SLURM_JOB_ID': '1', 'SLURM_JOB_NODELIST': 'n1'}, profile=CUDA, test_paths=['tests'])
    assert (tmp_path / 'source/seen').read_text() == '\n' * 8
    assert record_text(record).splitlines()[0] == 'toy tests passed: 8 passed (CUDA build, tested without a GPU)'


def test_a_shell_string_that_names_a_foreign_gpu_is_warned_about(run):
    files = {'tests/test_a.py': SPY, '../bin/nvidia-smi': NVIDIA_SMI}
    record = run(
        files,
        env={'CUDA_VISIBLE_DEVICES': '1'},
        profile=Profile('cuda'),
        runtest='export CUDA_VISIBLE_DEVICES=0; pytest tests',
    )
    assert codes(record.findings, 'warning') == [('foreign-gpu', None)]


def test_require_stops_and_off_hides(run, tmp_path):
    record = run(
        {'tests/test_a.py': SPY},
        env={'CUDA_VISIBLE_DEVICES': ''},
        profile=CUDA,
        test_paths=['tests'],
        test_gpu='require',
    )
    assert codes(record.findings, 'error') == [('gpu-missing', None)] and not record.runs
    record = run({'../bin/nvidia-smi': NVIDIA_SMI}, profile=CUDA, test_paths=['tests'], test_gpu='off')
    assert record.is_green and record.environment['variables']['CUDA_VISIBLE_DEVICES'] == ''


@pytest.mark.parametrize(
    ('parallel', 'cores', 'memory', 'gpus', 'expected'),
    [
        (16, 208, 500, (), (16, 1)),
        (16, 4, 500, (), (4, 1)),
        (16, 64, 20, (), (3, 5)),
        (32, 64, 500, (10, 80), (6, 5)),
        (4, 4, 2, (), (1, 4)),
    ],
)
def test_workers(parallel, cores, memory, gpus, expected):
    resources = Resources(parallel, range(cores), memory * GIB, gpus=[Gpu('0', memory=size * GIB) for size in gpus])
    workers = size_workers(resources, Profile(worker_memory=6 * GIB, worker_gpu_memory=3 * GIB))
    assert (workers.count, workers.threads) == expected and '\n' not in workers.reasoning
    assert {len(cpus) for cpus in workers.cpus} == {8 if cores > 8 else 0}
    assert cores < 8 or len({cpus[0] for cpus in workers.cpus}) == workers.count


@pytest.mark.parametrize(
    'files',
    [
        {
            'proc/self/cgroup': '0::/job/step\n',
            'sys/fs/cgroup/job/memory.max': str(8 * GIB),
            'sys/fs/cgroup/job/cpu.max': '300000 100000\n',
            'sys/fs/cgroup/job/step/memory.max': 'max\n',
            'sys/fs/cgroup/job/step/memory.events': 'oom 3\noom_kill 2\n',
        },
        {
            'proc/self/cgroup': '4:memory:/job\n3:cpu,cpuacct:/job\n',
            'sys/fs/cgroup/memory/job/memory.limit_in_bytes': str(8 * GIB),
            'sys/fs/cgroup/memory/job/memory.oom_control': 'oom_kill_disable 0\nunder_oom 0\noom_kill 2\n',
            'sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us': '300000\n',
            'sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us': '100000\n',
        },
    ],
)
def test_limits_come_from_the_job_and_not_the_node(tmp_path, files):
    machine = Machine(write(tmp_path, {**files, 'proc/meminfo': 'MemTotal: 500000000 kB\n'}))
    assert (machine.memory({}), machine.cpu_quota(), machine.oom_kills()) == ((8 * GIB, 'the cgroup'), 3, 2)
    assert machine.memory({'SLURM_MEM_PER_CPU': '1024', 'SLURM_CPUS_ON_NODE': '2'}) == (2 * GIB, 'Slurm')


def test_out_of_memory_is_said_when_the_counter_rises(run, tmp_path, monkeypatch):
    monkeypatch.setattr(Machine, 'oom_kills', lambda self: int((tmp_path / 'source/oom').exists()))
    record = run(
        {'tests/test_a.py': 'import os\ndef test_a(): open("oom", "w"); os.kill(os.getpid(), 9)\n'},
        test_paths=['tests'],
    )
    assert record.tests[0].message == "killed by SIGKILL, out of memory: the cgroup's oom_kill counter rose"
    assert json.loads((tmp_path / 'testdeps-report.json').read_text())['tests'][0]['signal'] == 'SIGKILL'


def test_progress_is_an_occasional_line_in_a_batch_log_and_a_bar_on_a_terminal():
    lines, now = [], [0]
    progress = Progress(io.StringIO(), lines.append, clock=lambda: now[0])
    for now[0] in range(700):
        progress.update(now[0], 1000, 2)
    assert lines == [
        '30 of 1,000 tests done, 2 failed',
        '330 of 1,000 tests done, 2 failed',
        '630 of 1,000 tests done, 2 failed, about 6 min left',
    ]
    terminal = type('Terminal', (io.StringIO,), {'isatty': lambda self: True})()
    Progress(terminal, lines.append).update(5, 10, 0)
    assert '[##########..........] 5 of 10 tests done' in terminal.getvalue()


#: Stands in for a jax that has started its backend on the CPU.
CPU_JAX = """
import sys, types
backend = types.SimpleNamespace(platform='cpu', local_devices=list)
def test_a(): sys.modules['jax._src.xla_bridge'] = types.SimpleNamespace(_default_backend=backend)
"""


def test_another_package_that_uses_jax_on_the_cpu_was_still_tested_with_its_gpu(run):
    files = {'tests/test_a.py': CPU_JAX, '../bin/nvidia-smi': NVIDIA_SMI}
    record = run(files, env={'CUDA_VISIBLE_DEVICES': '1'}, profile=Profile('cuda'), test_paths=['tests'])
    assert record_text(record).splitlines()[0] == 'toy tests passed: 1 passed'
    assert record.environment['backend'] == 'cpu'


@pytest.mark.parametrize(
    'profile, start', [(Profile(), 'no more threads'), (Profile(verify_jax_backend=True), 'XLA starts threads')]
)
def test_only_jax_gets_xlas_advice_on_threads(run, profile, start):
    files = {'tests/test_a.py': 'def test_a(): raise RuntimeError("can\'t start new thread")'}
    (hint,) = run(files, profile=profile, test_paths=['tests']).tests[0].hints
    assert hint.startswith(start)
