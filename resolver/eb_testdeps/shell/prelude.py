"""Split `pretestopts`, so that its commands run once although pytest starts several times."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from eb_testdeps.shell import syntax
from eb_testdeps.shell.syntax import ASSIGNMENT, Step
from eb_testdeps.support.errors import InputError


@dataclass(frozen=True)
class Prelude:
    """The parts of `pretestopts`."""

    #: The text up to the last && or semicolon.
    commands: str = ''
    #: The text right in front of pytest: variables, or a launcher.
    prefix: str = ''
    #: The `ulimit` and `umask` commands, which every new shell has to repeat.
    limits: str = ''


def split_prelude(text: str, has_run: bool = False) -> Prelude:
    """Split `pretestopts` into its parts.

    `has_run` says that it has already run in front of a shell string. Then only the commands that set up the shell
    are kept.
    """
    try:
        steps = syntax.split(f'{text} pytest')
    except InputError:
        return Prelude(prefix=text)
    if not steps:  # the text is a comment, which takes in pytest too
        return Prelude(prefix=text)
    *setup_steps, pytest_step = steps
    if pytest_step.depth or pytest_step.before == '|':
        return Prelude(prefix=text)

    commands = text[: pytest_step.start].strip()
    if has_run:
        commands = _as_script(filter(_sets_up_shell, setup_steps))
    return Prelude(
        commands=commands,
        prefix=text[pytest_step.start :].strip(),
        limits=_as_script(step for step in setup_steps if step.program in ('ulimit', 'umask')),
    )


def _as_script(steps: Iterable[Step]) -> str:
    return ''.join(f'{step.text}; ' for step in steps)


def _sets_up_shell(step: Step) -> bool:
    if step.program in ('export', 'unset', 'cd', 'source', '.', 'module'):
        return True
    return bool(step.words) and all(map(ASSIGNMENT.match, step.words))
