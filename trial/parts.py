"""The parts of the trial. Each holds what eb-testdeps did against what the CUDA driver and the tests saw.

A part returns a sentence on what it saw, or raises Failed or LeftOut.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from functools import cached_property
from typing import Any

from sandbox import MODULE, Build, Completed, Sandbox

GIB = 2**30
#: The error of the trial's matrix product is near 1e-6 in float32, and near 3e-4 in TF32.
_FLOAT32_ERROR = 2e-5


class Failed(Exception):
    """A part has not seen what it should."""


class LeftOut(Exception):
    """This node cannot run a part."""


def expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise Failed(otherwise)


class Trial:
    """The runs that the parts look at. Each is made once, and kept in `seen`."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.seen: dict[str, Any] = {}

    @cached_property
    def _driver(self) -> Completed:
        return self.sandbox.run_python('-m', 'gpu_trial.driver')

    @property
    def gpus(self) -> list[dict[str, Any]]:
        """The job's GPUs, as the CUDA driver lists them."""
        expect(self._driver.status == 0, f'asking the CUDA driver {self._driver.ending}')
        self.seen['driver'] = json.loads(self._driver.stdout)
        return self.seen['driver']['gpus']

    @property
    def parallel(self) -> int:
        """Enough for two workers to share each GPU."""
        return 2 * max(1, len(self.gpus))

    def require_gpu(self) -> None:
        if not self.gpus:
            raise LeftOut('needs a GPU')

    def build(self, name: str, parameters: Mapping[str, Any], env: Mapping[str, str] | None = None) -> Build:
        build = self.sandbox.build(name, parameters, self.parallel, env or {})
        self.seen[name] = asdict(build)
        return build

    @cached_property
    def _green_build(self) -> Build:
        parameters: dict[str, Any] = {'test_paths': ['tests/test_workers.py']}
        if self.gpus:
            parameters['test_paths'].append('tests/test_exports.py')
            # Other workers would change how much memory is free.
            parameters['isolated_tests'] = ['tests/test_exports.py']
        if len(self.gpus) > 1:
            parameters['test_paths'].append('tests/test_all_gpus.py')
        return self.build('green', parameters)

    @property
    def green_build(self) -> Build:
        """The build whose tests all pass."""
        build = self._green_build
        expect(build.eb.status == 0, f'eb {build.eb.ending}')
        expect(build.record.get('verdict') == 'passed', 'eb has passed, but with no record of passed tests')
        return build

    @property
    def workers(self) -> list[dict[str, Any]]:
        """What each worker of the green build wrote down."""
        notes = [note for name, note in self.green_build.notes.items() if name.startswith('worker-')]
        expect(notes, 'no worker has run a test')
        return notes

    @cached_property
    def without_exports(self) -> dict[str, Any]:
        """The measurements of a process outside eb; empty if it fails, as it does where only we find libdevice."""
        completed = self.sandbox.run_python('-m', 'gpu_trial.measure')
        if completed.status != 0:
            return {}
        self.seen['without_exports'] = json.loads(completed.stdout.splitlines()[-1])
        return self.seen['without_exports']


def detection(trial: Trial) -> str:
    build = trial.green_build
    environment = build.record['environment']
    found = environment.get('gpus', [])
    expect(len(found) == len(trial.gpus), f'eb-testdeps finds {found}, and the driver {trial.gpus}')
    versions = f'jax {trial.workers[0]["jax"]} under Python {environment["python"]}'
    if not trial.gpus:
        expect('tested without a GPU' in build.eb.stdout, 'the verdict does not say that there was no GPU')
        return f'no GPU ({trial.seen["driver"]["reason"]}), and the verdict says so; {versions}'

    expect(environment.get('on_gpu'), f'the record has the backend {environment.get("backend")}')
    found_memory = sorted(gpu['memory'] or 0 for gpu in found)
    real_memory = sorted(gpu['memory'] for gpu in trial.gpus)
    for ours, real in zip(found_memory, real_memory):
        # nvidia-smi also counts what the driver keeps for itself.
        expect(abs(ours - real) < 0.15 * real, f'eb-testdeps finds {ours} bytes in a GPU, and the driver {real}')
    names = ', '.join(f'{gpu["name"]} ({gpu["memory"] / GIB:.0f} GiB)' for gpu in found)
    return f'{names}; the driver agrees in number and size; {versions}'


def exports(trial: Trial) -> str:
    expected = {
        'XLA_PYTHON_CLIENT_ALLOCATOR': 'platform',
        'NVIDIA_TF32_OVERRIDE': '0',
        'XLA_FLAGS': f'--xla_gpu_cuda_data_dir={trial.sandbox.cuda_root}',
    }
    for worker in trial.workers:
        for name, value in expected.items():
            actual = worker['variables'].get(name)
            expect(actual == value, f'a worker has {name}={actual}, and not {value}')
    return f'each worker has {", ".join(expected)}'


def allocator(trial: Trial) -> str:
    trial.require_gpu()
    memory = trial.green_build.notes['exports']['memory']
    text = f'a first computation takes {memory["taken"] / GIB:.1f} of {memory["free"] / GIB:.1f} free GiB'
    if trial.without_exports:
        text += f' ({trial.without_exports["memory"]["taken"] / GIB:.1f} without the export)'
    expect(memory['taken'] < memory['free'] / 2, text)
    return f'{text}; deleting an array of 1 GiB frees {memory["freed"] / GIB:.1f}'


def precision(trial: Trial) -> str:
    trial.require_gpu()
    errors = trial.green_build.notes['exports']['errors']
    text = f"cuBLAS's matrix product is off by {errors['cublas']:.0e}"
    if trial.without_exports:
        text += f' ({trial.without_exports["errors"]["cublas"]:.0e} without the export)'
    expect(errors['cublas'] < _FLOAT32_ERROR, f'{text}, which is too much for float32')
    if errors['default'] >= _FLOAT32_ERROR:
        text += f"; the export does not reach the kernel of XLA's own choice, which is off by {errors['default']:.0e}"
    return text


def libdevice(trial: Trial) -> str:
    trial.require_gpu()
    if trial.sandbox.toolkit is None:
        raise LeftOut('found no CUDA toolkit with nvvm/libdevice; name one in CUDA_HOME')
    flags = trial.workers[0]['variables'].get('XLA_FLAGS', '')
    expect(str(trial.sandbox.toolkit) in flags, f'XLA_FLAGS does not name {trial.sandbox.toolkit}')
    error = trial.green_build.notes['exports']['errors']['sin']
    expect(error < _FLOAT32_ERROR, f'sin is off by {error:.0e}')
    control = 'it does without the flag too' if trial.without_exports else 'a process without our exports fails'
    return f'XLA compiles sin with {flags}; {control}'


def gpu_for_each_worker(trial: Trial) -> str:
    trial.require_gpu()
    workers_by_uuid: Counter[str] = Counter()
    for worker in trial.workers:
        expect(worker['variables'].get('CUDA_VISIBLE_DEVICES'), 'a worker was assigned no GPU')
        expect(len(worker['gpus']) == 1, f'the driver shows a worker {len(worker["gpus"])} GPUs')
        expect(worker['platforms'] == ['gpu'], f'jax gives a worker the devices {worker["platforms"]}')
        workers_by_uuid[worker['gpus'][0]['uuid']] += 1

    shares = [workers_by_uuid[gpu['uuid']] for gpu in trial.gpus]
    expect(sum(shares) == len(trial.workers), "a worker has a GPU that is not the job's")
    expect(max(shares) - min(shares) <= 1, f'the workers are spread over the GPUs as {shares}')
    return f"each worker sees one GPU; the workers on each of the job's: {shares}"


def all_gpus(trial: Trial) -> str:
    if len(trial.gpus) < 2:
        raise LeftOut('needs two GPUs')
    platforms = trial.green_build.notes['all-gpus']['platforms']
    expect(platforms == ['gpu'] * len(trial.gpus), f'a multiaccelerator test has the devices {platforms}')
    return f'a multiaccelerator test computes on all {len(platforms)}'


def fallback_before_tests(trial: Trial) -> str:
    parameters = {'test_paths': ['tests/test_workers.py']}
    codes = ['gpu-unused']
    if trial.gpus:
        cause = 'with JAX_PLATFORMS=cpu in the shell'
        env = {'JAX_PLATFORMS': 'cpu'}
    else:
        cause = 'told to require a GPU that is not there'
        env = {'CUDA_VISIBLE_DEVICES': 'GPU-absent'}
        parameters['test_gpu'] = 'require'
        codes.append('gpu-missing')  # if nvidia-smi is there to tell
    build = trial.build('cpu-from-start', parameters, env)
    message = _cause_of_red(build, *codes)
    expect(not build.notes, 'the build is red, but only after tests have run')
    return f'{cause}, eb stops: {message}'


def fallback_in_tests(trial: Trial) -> str:
    trial.require_gpu()
    build = trial.build('cpu-in-tests', {'test_paths': ['tests/test_fallback.py'], 'test_workers': 1})
    expect('fallback' in build.notes, f'the test has not computed, and eb {build.eb.ending}')
    expect(build.notes['fallback']['platforms'] == ['cpu'], 'jax has not fallen back to the CPU')
    message = _cause_of_red(build, 'gpu-unused')
    return f'a test passes after losing its GPU, and eb fails: {message}'


def out_of_memory(trial: Trial) -> str:
    trial.require_gpu()
    build = trial.build('out-of-memory', {'test_paths': ['tests/test_memory.py'], 'test_workers': 1})
    _cause_of_red(build, 'tests-failed')
    tests = {test['id'].rpartition('::')[2]: test for test in build.record['tests']}
    greedy = tests['test_takes_too_much']
    message = greedy.get('message', '')[:200]
    expect('out of memory' in ' '.join(greedy.get('hints', ())), f'the record has no hint at memory for: {message}')
    expect(tests['test_computes_afterwards']['outcome'] == 'passed', 'the next test has not passed')
    expect(build.notes['afterwards']['platforms'] == ['gpu'], 'the next test has not had the GPU')
    return f'eb fails with a hint at memory, and the next test passes: {message}'


def doctor(trial: Trial) -> str:
    expect(trial.green_build.is_installed, f'{MODULE} is not installed')
    arguments = ('doctor', '--gpu', MODULE, '--format=json')
    completed = trial.sandbox.eb_testdeps(*arguments, build='green', parallel=trial.parallel)
    expect(completed.stdout.startswith('{'), f'it prints no findings, and {completed.ending}')
    findings = json.loads(completed.stdout)['findings']
    trial.seen['doctor'] = findings
    messages = [finding['message'] for finding in findings]
    text = '; '.join(messages)
    if not trial.gpus:
        expect(completed.status == 1 and 'this job has no GPU' in text, f'without a GPU, it says: {text}')
        return text

    expect(completed.status == 0, text)
    on_one_gpu = [message for message in messages if message.startswith('worker') and 'computes on 1 GPU' in message]
    expect(len(on_one_gpu) == len(trial.workers), f'the build had {len(trial.workers)} workers, but: {text}')
    if len(trial.gpus) > 1:
        expect(f'computes on {len(trial.gpus)} GPUs' in text, f'no process computes on all GPUs: {text}')
    return f'{messages[0]}; {on_one_gpu[-1]}'


def _cause_of_red(build: Build, *codes: str) -> str:
    """The message of the first error, which must have one of these codes and must have failed the build."""
    expect(build.eb.status not in (0, None), f'eb {build.eb.ending}')
    expect(not build.is_installed, 'eb has failed, but installed the module')
    errors = [finding for finding in build.record.get('findings', ()) if finding['severity'] == 'error']
    expect(errors and errors[0]['code'] in codes, f'the first error is not {codes[0]}; eb {build.eb.ending}')
    return errors[0]['message'][:200]


PARTS = {
    'detection': detection,
    'exports': exports,
    'XLA_PYTHON_CLIENT_ALLOCATOR': allocator,
    'NVIDIA_TF32_OVERRIDE': precision,
    'XLA_FLAGS': libdevice,
    'one GPU for each worker': gpu_for_each_worker,
    'all GPUs together': all_gpus,
    'doctor --gpu': doctor,
    'CPU before the tests': fallback_before_tests,
    'CPU in a test': fallback_in_tests,
    'out of GPU memory': out_of_memory,
}
