"""The types of a record's nested objects. They stay dictionaries, so that keys of later releases are kept."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Optional, TypedDict


class Scope(TypedDict, total=False):
    """Which part of the suite a shard has. Empty for a whole run."""

    #: Counted from 1.
    shard: int
    of: int
    #: The same for shards that divide a suite in the same way. A shard that never started does not know it.
    split: str


class Selection(TypedDict, total=False):
    """The options of `eb-testdeps test` that have changed what runs."""

    source: str
    extension: str
    paths: Sequence[str]
    testopts: str
    #: Ids of tests, files or folders.
    only: Sequence[str]
    only_deselected: bool
    #: The fraction of the tests that has run.
    sample: float
    #: Those of --with.
    modules: Sequence[str]


class Resumed(TypedDict, total=False):
    """The run that this one resumes. Empty if it takes nothing over."""

    started: str
    host: str
    #: How many outcomes were taken over.
    kept: int
    #: A failure that passes now is cleared: the tests before it run too, or the recipe retries failures itself.
    clears_failures: bool


class GpuFacts(TypedDict, total=False):
    """One GPU of the job."""

    id: str
    name: str
    #: In bytes.
    memory: Optional[int]


class _RequiredProcessFacts(TypedDict):
    #: How many tests it was the first of its kind to run.
    tests: int
    backend: str


class ProcessFacts(_RequiredProcessFacts, total=False):
    """Where one pytest process has computed."""

    #: The number of its command in the record's `runs`.
    run: int
    devices: Sequence[str]
    #: Why other backends have not started.
    errors: Mapping[str, str]
    #: It is on the CPU because the recipe says so.
    on_purpose: bool


class Environment(TypedDict, total=False):
    """What the tests ran on. What is not known is left out."""

    host: str
    arch: str
    #: The microarchitecture, such as zen2.
    cpu: str
    python: str
    pytest: str
    modules: Sequence[str]
    #: For each of those, what tells its build from any other.
    builds: Mapping[str, str]
    #: Of the installed packages, the recipe's commands, the variables and the GPUs. A pass holds only while they stay.
    digests: Mapping[str, str]
    #: 'cuda' or 'rocm'.
    gpu_build: str
    on_gpu: bool
    gpus: Sequence[GpuFacts]
    #: The version of the GPU's kernel module.
    driver: str
    #: Why there are no GPUs.
    gpu_note: str
    #: How many workers a composed run had: as a sentence with the reason, and as a number.
    workers: str
    worker_count: int
    #: As the first process saw them; and all the values of those that differed between processes.
    variables: Mapping[str, str]
    varying_variables: Mapping[str, Sequence[Optional[str]]]
    #: The version and path of the software under test, as the tests imported it.
    imported: Mapping[str, Optional[str]]
    #: Where the tests computed, if the profile has a backend and a test started it.
    backend: str
    devices: Sequence[str]
    backend_errors: Mapping[str, str]
    #: The same for each process. The three above are those of one that has fallen back to the CPU, if any has.
    processes: Sequence[ProcessFacts]


class FoundPackage(TypedDict, total=False):
    """A requirement that was there."""

    name: str
    version: Optional[str]
    #: The module that brings it.
    module: Optional[str]
    location: Optional[str]


class CommandResult(TypedDict, total=False):
    """A command that the test step has started."""

    number: int
    group: str
    command: str
    #: `shell`, `setup`, `main`, `resume`, `isolated`, `retry` or `all-gpus`.
    purpose: str
    #: Negative for a signal, and None if nobody saw it end.
    status: Optional[int]
    seconds: float
    #: Why we have ended it.
    stopped: str
    #: In a merged record.
    shard: int


def fallen_back(processes: Sequence[ProcessFacts]) -> list[ProcessFacts]:
    """Those that have run tests on the CPU, although the recipe did not ask for that."""
    return [each for each in processes if each['backend'] == 'cpu' and each['tests'] and not each.get('on_purpose')]


def backend_facts(processes: Sequence[ProcessFacts]) -> Environment:
    """Entries for a record's `environment`. A run is a GPU run only if no process has fallen back to the CPU."""
    on_gpu = [each for each in processes if each['backend'] != 'cpu']
    speaker = (fallen_back(processes) or on_gpu or processes)[0]
    facts = Environment(backend=speaker['backend'], devices=speaker.get('devices', ()), processes=processes)
    if 'errors' in speaker:
        facts['backend_errors'] = speaker['errors']
    return facts


def described_gpus(environment: Environment) -> str:
    """The job's GPUs, as in '2 x NVIDIA A100'; empty if it had none."""
    names = Counter(str(gpu.get('name')) for gpu in environment.get('gpus', ()))
    return ', '.join(f'{number} x {name}' for name, number in sorted(names.items()))
