"""What this job may use of the node: cores and memory."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ''


@dataclass(frozen=True)
class Machine:
    """This node, as the files below `root` describe it."""

    root: Path = Path('/')

    def _cgroups(self, controller: str) -> Iterator[Path]:
        """Our control group and those above it, whose limits hold for us too. Both versions of the hierarchy."""
        for line in _read(self.root / 'proc/self/cgroup').splitlines():
            _, controllers, path = line.split(':', 2)
            if not controllers or controller in controllers.split(','):
                own = Path(path.lstrip('/'))
                yield from (self.root / 'sys/fs/cgroup' / controllers / part for part in (own, *own.parents))

    def cpus(self) -> list[int]:
        """The cores that this process may run on."""
        return sorted(os.sched_getaffinity(0))

    def cpu_quota(self) -> int | None:
        """How many cores' worth of time the control groups allow; None if there is no limit."""
        quotas = []
        for folder in self._cgroups('cpu'):
            text = _read(folder / 'cpu.max') or _read(folder / 'cpu.cfs_quota_us') + _read(folder / 'cpu.cfs_period_us')
            if match := re.match(r'(\d+)\s+([1-9]\d*)', text):
                quotas.append(max(1, int(match[1]) // int(match[2])))
        return min(quotas, default=None)

    def memory(self, env: Mapping[str, str]) -> tuple[int, str]:
        """The bytes that the job may use, and who says so."""
        total = re.search(r'MemTotal:\s*(\d+)', _read(self.root / 'proc/meminfo'))
        limits = [(int(total[1]) * 1024 if total else 1 << 62, 'the node')]
        for folder in self._cgroups('memory'):
            values = (_read(folder / name).strip() for name in ('memory.max', 'memory.limit_in_bytes'))
            limits += [(int(value), 'the cgroup') for value in values if value.isdigit()]
        per_node, per_cpu, cpus = (
            env.get(f'SLURM_{name}', '') for name in ('MEM_PER_NODE', 'MEM_PER_CPU', 'CPUS_ON_NODE')
        )
        if per_node.isdigit():
            limits.append((int(per_node) << 20, 'Slurm'))
        elif per_cpu.isdigit() and cpus.isdigit():
            limits.append((int(per_cpu) * int(cpus) << 20, 'Slurm'))
        return min(limit for limit in limits if limit[0])  # --mem=0 asks Slurm for all of it

    def oom_kills(self) -> int:
        """How many processes of our control group the kernel has killed for want of memory."""
        for folder in self._cgroups('memory'):
            text = _read(folder / 'memory.events') or _read(folder / 'memory.oom_control')
            if match := re.search(r'^oom_kill (\d+)', text, re.M):
                return int(match[1])
        return 0
