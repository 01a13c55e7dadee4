"""The pytest calls that a shell string has, set against those that the ledger has."""

from __future__ import annotations

import re
from collections.abc import Sequence

from eb_testdeps.inside.protocol import PYTEST
from eb_testdeps.ledger.model import Run, Session
from eb_testdeps.shell.command import Call
from eb_testdeps.shell.flow import may_skip_steps
from eb_testdeps.shell.pytest_args import parse_arguments
from eb_testdeps.shell.reader import as_written
from eb_testdeps.shell.syntax import UNKNOWN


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
    unmatched = [session for session in sessions if session.rank == 0 and session.runner == PYTEST]
    unseen, reached = [], set()
    for call in as_written(run.command).calls:
        arguments = call.arguments
        if arguments.only_lists:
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


def retry_may_jump_over(run: Run, failed: Session, retry: Session) -> bool:
    """Whether the way from a failed call to its retry may lead past something that we cannot see is missing."""
    command = as_written(run.command)
    landing = next((call for call in reversed(command.calls) if _matches(call, retry)), None)
    if landing is None or landing.conditional:
        return False
    start = next((call for call in command.calls if call.step < landing.step and _matches(call, failed)), None)
    if start is None:  # a script has started it, and may have had more to do
        return bool(command.opaque)
    return may_skip_steps(command, start, landing)
