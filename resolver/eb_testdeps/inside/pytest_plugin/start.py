"""Start a pytest call that we have composed: with our plugin, and with the working directory last on `sys.path`."""

from __future__ import annotations

import os
import sys

from ..process import rank_and_size
from ..protocol import PLAN_VARIABLE, PLUGIN, Plan


def main() -> int:
    """Run pytest with this process's arguments, and return its exit status."""
    plan = Plan.load(os.environ[PLAN_VARIABLE])
    rank, _ = rank_and_size()
    if plan.ranks and rank is not None:
        _redirect_output(os.path.join(plan.ledger, f'{plan.run}-rank{rank}.output'))
    if plan.cpus:
        os.sched_setaffinity(0, plan.cpus)
    sys.path.append(os.getcwd())

    import pytest

    sys.argv[1:1] = ['-p', PLUGIN]
    return pytest.main()


def _redirect_output(path: str) -> None:
    """Append this process's stdout and stderr to a file."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
