"""`pretestopts`, split so that its commands run once although pytest starts several times."""

from __future__ import annotations

from dataclasses import dataclass

from eb_testdeps.shell import syntax
from eb_testdeps.shell.syntax import ASSIGNMENT, Step
from eb_testdeps.support.errors import InputError


@dataclass(frozen=True)
class Prelude:
    """The parts of `pretestopts`."""

    #: Up to the last && or semicolon.
    commands: str = ''
    #: What stands right in front of pytest: variables, or a launcher.
    prefix: str = ''
    #: The limits that the commands set, which every new shell has to set again.
    limits: str = ''


def split_prelude(text: str, has_run: bool = False) -> Prelude:
    """Split `pretestopts`. If it `has_run` in front of a shell string, only what sets up a shell is repeated."""
    try:
        *before, last = syntax.split(f'{text} pytest')
    except InputError:
        return Prelude(prefix=text)
    if last.depth or last.before == '|':
        return Prelude(prefix=text)
    commands = text[: last.start].strip()
    if has_run:
        commands = ''.join(f'{step.text}; ' for step in before if _sets_up_shell(step))
    limits = ''.join(f'{step.text}; ' for step in before if step.program in ('ulimit', 'umask'))
    return Prelude(commands, text[last.start :].strip(), limits)


def _sets_up_shell(step: Step) -> bool:
    if step.program in ('export', 'unset', 'cd', 'source', '.', 'module'):
        return True
    return bool(step.words) and all(map(ASSIGNMENT.match, step.words))
