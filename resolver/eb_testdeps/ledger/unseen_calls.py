"""The pytest calls that a shell string has, set against those that the ledger has."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence

from eb_testdeps.ledger.model import Run, Session
from eb_testdeps.needs.command import Call, Command, read_command
from eb_testdeps.needs.pytest_args import parse_arguments
from eb_testdeps.needs.shell import UNKNOWN


@functools.lru_cache(maxsize=8)
def as_written(command: str) -> Command:
    """A shell string, read without knowing its folder or its variables."""
    return read_command(command, '/', {}, unset=UNKNOWN)


def _matches(call: Call, session: Session) -> bool:
    """Whether a session has the arguments of a written call, as far as those are known."""
    parts = re.split(rf'\s*(?:{UNKNOWN}|(?<!\S)\S*[*?]\S*)\s*', ' '.join(call.args))
    text, position = ' '.join(session.args), 0
    if len(parts) == 1:
        return text == parts[0]
    for part in parts:
        position = text.find(part, position)
        if position < 0:
            return False
        position += len(part)
    return True


def unseen_calls(run: Run, sessions: Sequence[Session]) -> list[Call]:
    """The calls of a shell string that should have run, and that the ledger knows nothing of."""
    unmatched = [session for session in sessions if session.rank == 0]
    unseen, reached = [], set()
    for call in as_written(run.command).calls:
        arguments = parse_arguments(call.args)
        if arguments.informational or arguments.has('--collect-only'):
            continue
        match = next((session for session in unmatched if _matches(call, session)), None)
        is_optional = call.fallback or arguments.has('--last-failed') or call.conditional and call.chain not in reached
        if match:
            unmatched.remove(match)
            reached.add(call.chain)  # so a condition in front of it has held
        elif not is_optional:
            unseen.append(call)
    # A session that we cannot place is most likely one of these calls, written in a way that we misread.
    misread = [session for session in unmatched if not parse_arguments(session.args).has('--last-failed')]
    return unseen[len(misread) :]


def fallbacks_of(run: Run, session: Session) -> list[Call]:
    """The calls after `||` that a session may be."""
    return [call for call in as_written(run.command).calls if call.fallback and _matches(call, session)]


def ends_in_pytest(run: Run) -> bool:
    """Whether a failing pytest call can have kept nothing from running but other calls, which we would miss."""
    command = as_written(run.command)
    if not command.calls or command.calls[-1].conditional:
        return False
    return all(step.before == '|' for step in command.steps[command.calls[-1].step + 1 :])
