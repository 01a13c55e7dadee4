"""How many workers, and which cores and GPU each one gets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from eb_testdeps.run.machine import GIB
from eb_testdeps.run.machine.gpus import Gpu
from eb_testdeps.run.profile import Profile
from eb_testdeps.words import count

#: XLA sizes its thread pools by CPU affinity. Below this many cores that is harmless, and pinning only costs.
MIN_PINNED_CORES = 8


@dataclass(frozen=True)
class Resources:
    parallel: int
    cpus: Sequence[int]
    memory: int
    memory_source: str = 'the node'
    cpu_quota: int | None = None
    gpus: Sequence[Gpu] = ()

    @property
    def cores(self) -> int:
        return max(1, min(self.parallel, len(self.cpus), self.cpu_quota or self.parallel))


@dataclass(frozen=True)
class Workers:
    count: int
    threads: int
    #: For each worker, the cores to bind it to; empty to leave it free.
    cpus: tuple[tuple[int, ...], ...]
    reasoning: str


def size_workers(resources: Resources, profile: Profile, fixed: int | None = None, why_fixed: str = '') -> Workers:
    if fixed is None:
        limits = _limits(resources, profile)
        number = max(1, min(limit for limit, _ in limits))
        reason = 'the least of ' + ', '.join(f'{limit} ({source})' for limit, source in limits)
    else:
        number, reason = max(1, fixed), why_fixed
    threads = max(1, resources.cores // number)
    width, cpus = max(threads, MIN_PINNED_CORES), resources.cpus
    starts = (worker * len(cpus) // number for worker in range(number))
    windows = [
        tuple(cpus[(start + i) % len(cpus)] for i in range(width)) if len(cpus) > width else () for start in starts
    ]
    summary = f'{count(number, "worker")} with {count(threads, "thread")}{" each" * (number > 1)}: {reason}'
    return Workers(number, threads, tuple(windows), summary)


def _limits(resources: Resources, profile: Profile) -> list[tuple[int, str]]:
    memory = f'{resources.memory / GIB:.0f} GiB from {resources.memory_source}, {profile.worker_memory // GIB} each'
    limits = [
        (resources.parallel, 'parallel'),
        (len(resources.cpus), 'CPU affinity'),
        (resources.memory // profile.worker_memory, memory),
    ]
    if resources.cpu_quota:
        limits.append((resources.cpu_quota, 'CPU quota'))
    if resources.gpus:
        smallest = min(gpu.memory or 0 for gpu in resources.gpus)
        size = f'{smallest / GIB:.0f} GiB, {profile.worker_gpu_memory // GIB} each' if smallest else 'unknown size'
        per_gpu = max(1, smallest // profile.worker_gpu_memory)
        limits.append((len(resources.gpus) * per_gpu, f'{count(len(resources.gpus), "GPU")} of {size}'))
    return limits
