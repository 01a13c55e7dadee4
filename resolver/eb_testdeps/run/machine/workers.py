"""How many workers, and which cores and GPU each one gets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from eb_testdeps.model.profile import Profile
from eb_testdeps.run.machine.gpus import Gpu
from eb_testdeps.support.files import GIB
from eb_testdeps.support.text import count

#: Some libraries size their thread pools by CPU affinity. Below this many cores that is harmless, and pinning costs.
MIN_PINNED_CORES = 8
#: What the driver takes of a GPU for each process, besides what the process asks for.
_CONTEXT_BYTES = GIB // 2


@dataclass(frozen=True)
class Resources:
    """What the job may use."""

    parallel: int
    cpus: Sequence[int]
    memory: int
    memory_source: str = 'the node'
    cpu_quota: int | None = None
    gpus: Sequence[Gpu] = ()
    #: The fraction of a GPU's memory that each process takes at its start.
    gpu_share: float = 0.0

    @property
    def cores(self) -> int:
        """How many cores the tests can keep busy."""
        return max(1, min(self.parallel, len(self.cpus), self.cpu_quota or self.parallel))


@dataclass(frozen=True)
class Workers:
    """The xdist workers of a composed run."""

    count: int
    threads: int
    #: For each worker, the cores to bind it to; empty to leave it free.
    cpus: tuple[tuple[int, ...], ...]
    reasoning: str


def size_workers(resources: Resources, profile: Profile, fixed: int | None = None, why_fixed: str = '') -> Workers:
    """As many workers as cores, memory and GPUs have room for; or a `fixed` number, for the reason given."""
    if fixed is None:
        limits = _limits(resources, profile)
        number = max(1, min(limit for limit, _ in limits))
        reason = 'the least of ' + ', '.join(f'{limit} ({source})' for limit, source in limits)
    else:
        number, reason = max(1, fixed), why_fixed
        room, source = _gpu_limit(resources, profile) if resources.gpus else (number, '')
        if room < number:
            reason += f', although there is room for only {room} ({source})'
    threads = max(1, resources.cores // number)
    summary = f'{count(number, "worker")} with {count(threads, "thread")}'
    if number > 1:
        summary += ' each'
    cpus = tuple(_window(resources.cpus, worker, number, max(threads, MIN_PINNED_CORES)) for worker in range(number))
    return Workers(number, threads, cpus, f'{summary}: {reason}')


def _window(cpus: Sequence[int], worker: int, workers: int, width: int) -> tuple[int, ...]:
    """One worker's cores. The windows are spread evenly, and may overlap."""
    if len(cpus) <= width:
        return ()
    start = worker * len(cpus) // workers
    return tuple(cpus[(start + offset) % len(cpus)] for offset in range(width))


def _limits(resources: Resources, profile: Profile) -> list[tuple[int, str]]:
    """How many workers each resource has room for, with a few words on that resource."""
    memory = f'{resources.memory / GIB:.0f} GiB from {resources.memory_source}, {profile.worker_memory // GIB} each'
    limits = [
        (resources.parallel, 'parallel'),
        (len(resources.cpus), 'CPU affinity'),
        (resources.memory // profile.worker_memory, memory),
    ]
    if resources.cpu_quota:
        limits.append((resources.cpu_quota, 'CPU quota'))
    if resources.gpus:
        limits.append(_gpu_limit(resources, profile))
    return limits


def _gpu_limit(resources: Resources, profile: Profile) -> tuple[int, str]:
    """The GPUs go to the workers in turn, so the one with the least room decides."""
    gpus, share = resources.gpus, resources.gpu_share
    smallest, what = min(gpu.memory or 0 for gpu in gpus), count(len(gpus), 'GPU')
    if any(gpu.is_exclusive for gpu in gpus):
        return len(gpus), f'{what} in exclusive compute mode'
    if not smallest:
        return len(gpus), f'{what} of unknown size'
    needed, why = float(profile.worker_gpu_memory), f'{profile.worker_gpu_memory // GIB} each'
    if share * smallest + _CONTEXT_BYTES > needed:
        needed, why = share * smallest + _CONTEXT_BYTES, f'of which each takes {share:.0%} at its start'
    return len(gpus) * max(1, int(smallest // needed)), f'{what} of {smallest / GIB:.0f} GiB, {why}'
