"""Find the cores and the memory that this job may use, from the kernel, its control groups and Slurm."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from eb_testdeps.support.files import MIB

#: Stands for the size of the node's memory if /proc/meminfo cannot be read.
_UNLIMITED_BYTES = 1 << 62


class MemoryLimit(NamedTuple):
    #: In bytes.
    size: int
    #: Who sets the limit, in words for the user.
    source: str


@dataclass(frozen=True)
class Machine:
    """This node, as the files below `root` describe it. Both versions of cgroups are read."""

    root: Path = Path('/')

    def cpus(self) -> list[int]:
        """The cores that this process may run on."""
        return sorted(os.sched_getaffinity(0))

    def cpu_quota(self) -> int | None:
        """How many cores' worth of time the control groups allow; None if there is no limit."""
        quotas = []
        for folder in self._cgroup_folders('cpu'):
            text = _read_or_empty(folder / 'cpu.max')
            if not text:
                text = _read_or_empty(folder / 'cpu.cfs_quota_us') + _read_or_empty(folder / 'cpu.cfs_period_us')
            match = re.match(r'(?P<quota>\d+)\s+(?P<period>[1-9]\d*)', text)
            if match:
                cores = int(match['quota']) // int(match['period'])
                quotas.append(max(1, cores))
        return min(quotas, default=None)

    def memory(self, env: Mapping[str, str]) -> MemoryLimit:
        """The lowest limit on the job's memory."""
        limits = [MemoryLimit(self._node_memory(), 'the node'), MemoryLimit(_slurm_memory(env), 'Slurm')]
        for folder in self._cgroup_folders('memory'):
            for name in ('memory.max', 'memory.limit_in_bytes'):
                value = _read_or_empty(folder / name).strip()
                if value.isdigit():
                    limits.append(MemoryLimit(int(value), 'the cgroup'))
        return min(limit for limit in limits if limit.size)

    def oom_kills(self) -> int:
        """How many processes of our control group the kernel has killed for want of memory."""
        for folder in self._cgroup_folders('memory'):
            text = _read_or_empty(folder / 'memory.events') or _read_or_empty(folder / 'memory.oom_control')
            match = re.search(r'^oom_kill (\d+)', text, re.M)
            if match:
                return int(match[1])
        return 0

    def _node_memory(self) -> int:
        match = re.search(r'MemTotal:\s*(\d+)', _read_or_empty(self.root / 'proc/meminfo'))
        if match is None:
            return _UNLIMITED_BYTES
        return int(match[1]) * 1024

    def _cgroup_folders(self, controller: str) -> Iterator[Path]:
        """The folder of our control group, and those of the groups above it, whose limits hold for us too."""
        for line in _read_or_empty(self.root / 'proc/self/cgroup').splitlines():
            _, controllers, path = line.split(':', 2)
            is_version_2 = not controllers
            if is_version_2 or controller in controllers.split(','):
                hierarchy = self.root / 'sys/fs/cgroup' / controllers
                cgroup = Path(path.lstrip('/'))
                for folder in (cgroup, *cgroup.parents):
                    yield hierarchy / folder


def _slurm_memory(env: Mapping[str, str]) -> int:
    """The bytes that Slurm has granted on this node. 0 means no limit, as it does in `--mem=0`."""
    per_node = env.get('SLURM_MEM_PER_NODE', '')
    if per_node.isdigit():
        return int(per_node) * MIB
    per_cpu = env.get('SLURM_MEM_PER_CPU', '')
    cpus = env.get('SLURM_CPUS_ON_NODE', '')
    if per_cpu.isdigit() and cpus.isdigit():
        return int(per_cpu) * int(cpus) * MIB
    return 0


def _read_or_empty(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ''
