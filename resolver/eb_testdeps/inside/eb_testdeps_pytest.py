"""Start pytest with our plugin, and with the working directory last on the import path."""

from __future__ import annotations

import json
import os
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from eb_testdeps.inside import eb_testdeps_process as process
else:
    sys.path.append(os.path.dirname(os.path.abspath(__file__)))  # $PYTHONSAFEPATH would leave it out
    import eb_testdeps_process as process

if __name__ == '__main__':
    with open(os.environ[process.PLAN]) as file:
        plan = json.load(file)
    if plan['ranks'] and process.rank():
        name = os.path.join(plan['ledger'], f'{plan["run"]}-rank{process.rank()["rank"]}.output')
        output = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
        os.dup2(output, 1)
        os.dup2(output, 2)
    if plan['cpus']:
        os.sched_setaffinity(0, plan['cpus'])

    sys.path.append(os.getcwd())

    import pytest

    sys.argv[1:1] = ['-p', 'eb_testdeps_plugin']
    sys.exit(pytest.main())
