"""`pretestopts` in front of composed runs."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from eb_testdeps.errors import InputError
from eb_testdeps.files import read_environment
from eb_testdeps.inside.protocol import PLAN_VARIABLE
from eb_testdeps.ledger.model import Purpose
from eb_testdeps.run.job import Launch
from eb_testdeps.run.reaper import MARK
from eb_testdeps.run.supervisor import Supervisor
from eb_testdeps.shell import syntax


@dataclass(frozen=True)
class Prelude:
    """`pretestopts`, split so that its commands run once although pytest starts several times."""

    #: Up to the last && or semicolon.
    commands: str = ''
    #: What stands right in front of pytest: variables, or a launcher.
    prefix: str = ''
    #: The limits that the commands set, which every new shell has to set again.
    limits: str = ''


def split_prelude(text: str, has_run: bool = False) -> Prelude:
    """If it `has_run` in front of a shell string, only the commands that set up a shell are repeated."""
    try:
        *before, last = syntax.split(f'{text} pytest')
    except InputError:
        return Prelude(prefix=text)
    limits = ''.join(f'{" ".join(step.words)}; ' for step in before if step.words[:1] in (('ulimit',), ('umask',)))
    if last.depth or last.before == '|':
        return Prelude(prefix=text)
    steps = (' '.join(step.words) for step in before)
    repeated = ''.join(f'{step}; ' for step in steps if re.match(r'(export|unset|cd|source|\.|module) |\w+=\S*$', step))
    return Prelude(repeated if has_run else text[: last.start].strip(), text[last.start :].strip(), limits)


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
