"""Run the commands of `pretestopts` once, in front of all composed runs."""

from __future__ import annotations

import shlex
from dataclasses import replace
from pathlib import Path

from eb_testdeps.inside.protocol import PLAN_VARIABLE
from eb_testdeps.ledger.model import Purpose
from eb_testdeps.run.job import Launch
from eb_testdeps.run.reaper import MARK
from eb_testdeps.run.supervisor import Supervisor
from eb_testdeps.shell.prelude import Prelude
from eb_testdeps.support.files import read_environment


def run_prelude(supervisor: Supervisor, prelude: Prelude, launch: Launch, scratch: Path) -> Launch | None:
    """The launch, with the folder and variables that the prelude's commands leave. None if they fail."""
    dump = scratch / 'environment'
    command = f'set -a; {prelude.commands} env -0 >{shlex.quote(str(dump))}'
    supervisor.run(replace(launch, command=command, purpose=Purpose.SETUP))
    if not dump.exists():
        return None
    env = read_environment(dump)
    own = {name: value for name, value in env.items() if name not in (MARK, PLAN_VARIABLE)}
    return replace(launch, cwd=env.get('PWD', launch.cwd), env=own)
