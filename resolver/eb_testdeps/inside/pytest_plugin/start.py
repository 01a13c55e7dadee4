"""Start a composed pytest call: with our plugin, and with the working directory last on the import path."""

from __future__ import annotations

import os
import sys

from ..process import rank_and_size
from ..protocol import PLAN_VARIABLE, PLUGIN, Plan


def main() -> int:
    """Returns pytest's exit status."""
    plan = Plan.load(os.environ[PLAN_VARIABLE])
    rank, _ = rank_and_size()
    if plan.ranks and rank is not None:
        name = os.path.join(plan.ledger, f'{plan.run}-rank{rank}.output')
        output = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
        os.dup2(output, 1)
        os.dup2(output, 2)
    if plan.cpus:
        os.sched_setaffinity(0, plan.cpus)
    sys.path.append(os.getcwd())

    import pytest

    sys.argv[1:1] = ['-p', PLUGIN]
    return pytest.main()
