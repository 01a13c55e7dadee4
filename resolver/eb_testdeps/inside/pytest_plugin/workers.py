"""Give each xdist worker its GPU and cores, and find out how a worker has died."""

from __future__ import annotations

import json
import os
from typing import Any

from ..protocol import PARENT_VARIABLE, PLAN_VARIABLE, Plan, Slot, WorkerDown

#: xdist gives each worker its name in this variable.
WORKER_VARIABLE = 'PYTEST_XDIST_WORKER'


class SlotAllocator:
    """Hands the plan's slots out to the workers of one controller.

    A worker gets its slot through a file, because handling an execnet message would take that worker's main thread.
    """

    def __init__(self, plan: Plan, controller: str) -> None:
        self._slots = plan.slots
        self._controller = controller
        self._index_by_worker: dict[str, int] = {}

    def assign(self, worker: str) -> None:
        """Give a new worker the least used slot. A worker that replaces a dead one thereby takes over its slot."""
        if not self._slots:
            return
        used_indexes = list(self._index_by_worker.values())
        index = min(range(len(self._slots)), key=used_indexes.count)
        self._index_by_worker[worker] = index
        with open(_slot_path(self._controller, worker), 'w') as file:
            json.dump(self._slots[index], file)

    def release(self, worker: str) -> None:
        """Free the slot of a worker that has ended."""
        self._index_by_worker.pop(worker, None)


def enter_slot() -> None:
    """In a worker, set the variables and cores that the controller has assigned."""
    controller = os.environ.get(PARENT_VARIABLE, '')
    worker = os.environ.get(WORKER_VARIABLE, '')
    path = _slot_path(controller, worker)
    if not os.path.exists(path):
        return
    with open(path) as file:
        slot = Slot(*json.load(file))
    os.environ.update(slot.env)
    if slot.cpus:
        os.sched_setaffinity(0, slot.cpus)


def worker_down_event(node: Any) -> WorkerDown:
    """The event with a dead worker's exit status, which only its parent knows. execnet has no public way to ask."""
    try:
        popen = node.gateway._io.popen
        return WorkerDown(pid=popen.pid, status=popen.wait(5))
    except Exception:
        return WorkerDown()


def _slot_path(controller: str, worker: str) -> str:
    return os.path.join(os.path.dirname(os.environ[PLAN_VARIABLE]), f'{controller}.{worker}.slot')
