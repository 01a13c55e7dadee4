"""xdist's workers: the GPU and cores that each one gets, and how one has ended."""

from __future__ import annotations

import json
import os
from typing import Any

from ..protocol import PARENT_VARIABLE, PLAN_VARIABLE, Plan, Slot, WorkerDown

#: xdist gives each worker its name in this variable.
WORKER_VARIABLE = 'PYTEST_XDIST_WORKER'


def _slot_file(controller: str, worker: str) -> str:
    return os.path.join(os.path.dirname(os.environ[PLAN_VARIABLE]), f'{controller}.{worker}.slot')


class Slots:
    """The controller's side. It tells a worker through a file: a message would take that worker's main thread."""

    def __init__(self, plan: Plan, controller: str) -> None:
        self._slots, self._controller = plan.slots, controller
        self._taken: dict[str, int] = {}

    def assign(self, worker: str) -> None:
        """Give a new worker the least used slot. One that replaces another gets that one's."""
        if self._slots:
            taken = list(self._taken.values())
            self._taken[worker] = min(range(len(self._slots)), key=taken.count)
            with open(_slot_file(self._controller, worker), 'w') as file:
                json.dump(self._slots[self._taken[worker]], file)

    def release(self, worker: str) -> None:
        """Free the slot of a worker that has ended."""
        self._taken.pop(worker, None)


def enter_slot() -> None:
    """In a worker, take the variables and cores that the controller has assigned."""
    path = _slot_file(os.environ.get(PARENT_VARIABLE, ''), os.environ.get(WORKER_VARIABLE, ''))
    if os.path.exists(path):
        with open(path) as file:
            slot = Slot(*json.load(file))
        os.environ.update(slot.env)
        if slot.cpus:
            os.sched_setaffinity(0, slot.cpus)


def how_it_ended(node: Any) -> WorkerDown:
    """A dead worker's exit status. Only its parent can know, and execnet has no public way to ask."""
    try:
        worker = node.gateway._io.popen
        return WorkerDown(worker.pid, worker.wait(5))
    except Exception:
        return WorkerDown()
