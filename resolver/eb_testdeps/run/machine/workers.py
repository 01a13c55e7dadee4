"""Decide how many pytest-xdist workers there are, and which cores each one gets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from eb_testdeps.model.profile import Profile
from eb_testdeps.run.machine.gpus import Gpu
from eb_testdeps.support.files import GIB
from eb_testdeps.support.text import count

#: Some libraries size their thread pools by CPU affinity. Below this many cores that is harmless, and pinning costs.
MIN_PINNED_CORES = 8
#: The GPU memory that the driver takes for each process, besides what the process asks for.
_CONTEXT_BYTES = GIB // 2


@dataclass(frozen=True)
class Resources:
    """The cores, memory and GPUs that the workers share."""

    #: EasyBuild's `parallel`.
    parallel: int
    cpus: Sequence[int]
    #: In bytes.
    memory: int
    memory_source: str = 'the node'
    cpu_quota: int | None = None
    gpus: Sequence[Gpu] = ()
    #: The fraction of a GPU's memory that each process takes at its start.
    gpu_share: float = 0.0

    @property
    def cores(self) -> int:
        """How many cores the tests can keep busy."""
        cores = min(self.parallel, len(self.cpus))
        if self.cpu_quota:
            cores = min(cores, self.cpu_quota)
        return max(1, cores)


@dataclass(frozen=True)
class Workers:
    """The workers of one group's pytest calls."""

    count: int
    #: How many threads each worker may use.
    threads: int
    #: For each worker, the cores to pin it to; none to leave it free.
    cpus: tuple[tuple[int, ...], ...]
    #: A line for the user, with these numbers and the reason for them.
    reasoning: str


class _Limit(NamedTuple):
    """How many workers one resource has room for."""

    workers: int
    #: A few words on that resource, for the user.
    resource: str

    def __str__(self) -> str:
        return f'{self.workers} ({self.resource})'


def size_workers(resources: Resources, profile: Profile, fixed: int | None = None, why_fixed: str = '') -> Workers:
    """As many workers as cores, memory and GPUs have room for; or a `fixed` number, for the reason given."""
    if fixed is None:
        limits = _limits(resources, profile)
        workers = max(1, min(limits).workers)
        reason = 'the least of ' + ', '.join(str(limit) for limit in limits)
    else:
        workers = max(1, fixed)
        reason = why_fixed
        if resources.gpus:
            gpu_limit = _gpu_limit(resources, profile)
            if gpu_limit.workers < workers:
                reason += f', although there is room for only {gpu_limit}'

    threads = max(1, resources.cores // workers)
    summary = f'{count(workers, "worker")} with {count(threads, "thread")}'
    if workers > 1:
        summary += ' each'
    cpus = _share_cores(resources.cpus, workers, cores_each=max(threads, MIN_PINNED_CORES))
    return Workers(count=workers, threads=threads, cpus=cpus, reasoning=f'{summary}: {reason}')


def _share_cores(cpus: Sequence[int], workers: int, cores_each: int) -> tuple[tuple[int, ...], ...]:
    """The cores to pin each worker to. The shares are spread evenly over `cpus`, and may overlap."""
    if len(cpus) <= cores_each:
        return ((),) * workers
    shares = []
    for worker in range(workers):
        start = worker * len(cpus) // workers
        rotated = (*cpus[start:], *cpus[:start])
        shares.append(rotated[:cores_each])
    return tuple(shares)


def _limits(resources: Resources, profile: Profile) -> list[_Limit]:
    memory = f'{resources.memory / GIB:.0f} GiB from {resources.memory_source}, {profile.worker_memory // GIB} each'
    limits = [
        _Limit(resources.parallel, 'parallel'),
        _Limit(len(resources.cpus), 'CPU affinity'),
        _Limit(resources.memory // profile.worker_memory, memory),
    ]
    if resources.cpu_quota:
        limits.append(_Limit(resources.cpu_quota, 'CPU quota'))
    if resources.gpus:
        limits.append(_gpu_limit(resources, profile))
    return limits


def _gpu_limit(resources: Resources, profile: Profile) -> _Limit:
    """How many workers fit onto the GPUs. They get the GPUs in turn, so the GPU with the least memory decides."""
    gpus = resources.gpus
    counted_gpus = count(len(gpus), 'GPU')
    if any(gpu.is_exclusive for gpu in gpus):
        return _Limit(len(gpus), f'{counted_gpus} in exclusive compute mode')
    memory = min(gpu.memory or 0 for gpu in gpus)
    if not memory:
        return _Limit(len(gpus), f'{counted_gpus} of unknown size')

    preallocated = resources.gpu_share * memory + _CONTEXT_BYTES
    if preallocated > profile.worker_gpu_memory:
        needed = preallocated
        explanation = f'of which each takes {resources.gpu_share:.0%} at its start'
    else:
        needed = profile.worker_gpu_memory
        explanation = f'{profile.worker_gpu_memory // GIB} each'
    workers_per_gpu = max(1, int(memory // needed))
    return _Limit(len(gpus) * workers_per_gpu, f'{counted_gpus} of {memory / GIB:.0f} GiB, {explanation}')
