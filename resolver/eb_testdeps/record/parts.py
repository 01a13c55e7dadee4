"""The types of the objects inside a record. They stay dictionaries, so that the keys of later releases are kept.

The docstrings and the `#:` comments of these types become the descriptions in `schema.json`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Optional, TypedDict


class Scope(TypedDict, total=False):
    """Which shard of the suite this is. Empty if the run is not a shard."""

    #: The number of the shard, counted from 1.
    shard: int
    #: How many shards there are.
    of: int
    #: A digest of how the suite was divided, on which all shards must agree. Absent if the shard never started.
    split: str


class Selection(TypedDict, total=False):
    """The options of `eb-testdeps test` that have changed what runs."""

    #: The absolute path that --source names.
    source: str
    #: The extension of a bundle whose tests these are.
    extension: str
    #: The values of --paths.
    paths: Sequence[str]
    #: The value of --testopts.
    testopts: str
    #: The tests, files or folders that --only names.
    only: Sequence[str]
    #: True with --only-deselected.
    only_deselected: bool
    #: The fraction of the tests that --sample asks for.
    sample: float
    #: The modules that --with names.
    modules: Sequence[str]


class Resumed(TypedDict, total=False):
    """The earlier run that this run resumes. Empty if no outcomes were taken over."""

    #: When the earlier run started.
    started: str
    #: The host of the earlier run.
    host: str
    #: How many outcomes were taken over.
    kept: int
    #: True if a failed test counts as passed on retry as soon as it passes. That holds if the tests before it run
    #: again too, or if the easyconfig itself retries failures.
    clears_failures: bool


class GpuFacts(TypedDict, total=False):
    """One GPU of the job."""

    #: What selects the GPU in a variable such as CUDA_VISIBLE_DEVICES.
    id: str
    #: The model of the GPU.
    name: str
    #: The GPU's memory in bytes.
    memory: Optional[int]


class _RequiredProcessFacts(TypedDict):
    tests: int
    backend: str


class ProcessFacts(_RequiredProcessFacts, total=False):
    """On which `backend` one test process computed, and how many `tests` it ran that no process like it had run."""

    #: The number of the process's command in `runs`.
    run: int
    #: The devices of the backend.
    devices: Sequence[str]
    #: Why each of the other backends did not start.
    errors: Mapping[str, str]
    #: True if the process computed on the CPU because the easyconfig asks for that.
    on_purpose: bool


class Environment(TypedDict, total=False):
    """What the tests ran on. Whatever is not known is left out."""

    host: str
    #: The processor's architecture, such as x86_64.
    arch: str
    #: The processor's microarchitecture, such as zen2.
    cpu: str
    #: The version of Python.
    python: str
    #: The version of pytest.
    pytest: str
    #: The loaded modules.
    modules: Sequence[str]
    #: For each loaded module, a value that changes when the module is built again.
    builds: Mapping[str, str]
    #: Digests of the installed packages, the easyconfig's test settings, the variables and the GPUs. A resumed run
    #: takes over passed tests only if these have not changed.
    digests: Mapping[str, str]
    #: `cuda` or `rocm`, if the software is built for GPUs.
    gpu_build: str
    #: True if the tests ran on a GPU.
    on_gpu: bool
    #: The job's GPUs.
    gpus: Sequence[GpuFacts]
    #: The version of the GPU's kernel driver.
    driver: str
    #: Why the job has no GPUs.
    gpu_note: str
    #: The number of workers and the reason for it, as a sentence. Absent for a `runtest` string.
    workers: str
    #: The number of workers. Absent for a `runtest` string.
    worker_count: int
    #: The environment variables that matter to the tests, as the first test process saw them.
    variables: Mapping[str, str]
    #: All the values of each variable that differed between test processes. Null stands for unset.
    varying_variables: Mapping[str, Sequence[Optional[str]]]
    #: The version and the path of the tested software, as the tests imported it.
    imported: Mapping[str, Optional[str]]
    #: Where the tests computed, such as `cpu`. Only known if the easyblock's profile has a backend and a test started
    #: it. If any process fell back to the CPU, this key, `devices` and `backend_errors` describe that process.
    backend: str
    #: The devices of `backend`.
    devices: Sequence[str]
    #: Why each of the other backends did not start.
    backend_errors: Mapping[str, str]
    #: The backend of each test process.
    processes: Sequence[ProcessFacts]


class FoundPackage(TypedDict, total=False):
    """A package that the tests require and that was found."""

    name: str
    version: Optional[str]
    #: The module that provides the package.
    module: Optional[str]
    #: Where the package is installed.
    location: Optional[str]


class CommandResult(TypedDict, total=False):
    """A command that the test step has started."""

    #: The number of the command within the test step.
    number: int
    #: The entry of `test_groups` that the command belongs to.
    group: str
    command: str
    #: Why the command was started: `shell` for the easyconfig's `runtest`, `setup` for its `pretestopts`, `main` for
    #: the first pytest call of a group, `resume` for the tests that a crash left, `isolated` for `isolated_tests`,
    #: `retry` for `test_retries`, or `all-gpus` for the tests that need several GPUs.
    purpose: str
    #: The exit status. Negative for a signal, and null if the command was not seen to end.
    status: Optional[int]
    seconds: float
    #: Why eb-testdeps stopped the command; empty if it did not.
    stopped: str
    #: In a record that is merged from shards, the shard that ran the command.
    shard: int


def cpu_fallbacks(processes: Sequence[ProcessFacts]) -> list[ProcessFacts]:
    """The processes that have run tests on the CPU, although the easyconfig did not ask for that."""
    on_cpu = [process for process in processes if process['backend'] == 'cpu']
    return [process for process in on_cpu if process['tests'] and not process.get('on_purpose')]


def backend_facts(processes: Sequence[ProcessFacts]) -> Environment:
    """The entries of `environment` about the backend. A run is a GPU run only if no process fell back to the CPU."""
    on_gpu = [process for process in processes if process['backend'] != 'cpu']
    candidates = cpu_fallbacks(processes) or on_gpu or processes
    process = candidates[0]
    facts = Environment(backend=process['backend'], devices=process.get('devices', ()), processes=processes)
    if 'errors' in process:
        facts['backend_errors'] = process['errors']
    return facts


def gpu_names(environment: Environment) -> list[str]:
    return [str(gpu.get('name')) for gpu in environment.get('gpus', ())]


def described_gpus(environment: Environment) -> str:
    """The job's GPUs, as in '2 x NVIDIA A100'; empty if it had none."""
    counts = Counter(gpu_names(environment))
    return ', '.join(f'{number} x {name}' for name, number in sorted(counts.items()))
