"""Match the pytest calls that are written in a shell command with the sessions that have really run."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from eb_testdeps.inside.protocol import PYTEST
from eb_testdeps.ledger.model import Run, Session
from eb_testdeps.shell.command import Call
from eb_testdeps.shell.flow import may_skip_steps
from eb_testdeps.shell.pytest_args import parse_arguments
from eb_testdeps.shell.reader import as_written
from eb_testdeps.shell.syntax import UNKNOWN

#: What the shell replaces in a call's arguments: a value that we do not know, or a word with a wildcard.
_EXPANDED_BY_SHELL = re.compile(rf'\s*(?:{UNKNOWN}|(?<!\S)\S*[*?]\S*)\s*')


def unseen_calls(run: Run, sessions: Sequence[Session]) -> list[Call]:
    """The calls in a shell command that should have run, and that have left no session in the ledger."""
    unmatched = [session for session in sessions if session.rank == 0 and session.runner == PYTEST]
    unseen = []
    # Once a call has run, any condition in front of its chain of && and || is known to have held.
    reached_chains = set()
    for call in as_written(run.command).calls:
        arguments = call.arguments
        if arguments.only_lists:
            continue
        session = _first_matching_session(call, unmatched)
        if session:
            unmatched.remove(session)
            reached_chains.add(call.chain)
            continue
        is_retry = call.fallback or arguments.has('--last-failed')
        depends_on_condition = call.conditional and call.chain not in reached_chains
        if not is_retry and not depends_on_condition:
            unseen.append(call)
    # A session that matches no call is most likely one of the unseen calls, written in a way that we misread.
    misread = [session for session in unmatched if not parse_arguments(session.args).has('--last-failed')]
    return unseen[len(misread) :]


def matching_fallbacks(run: Run, session: Session) -> list[Call]:
    """The calls after `||` that may have started a session."""
    return [call for call in as_written(run.command).calls if call.fallback and _matches(call, session)]


def retry_may_skip_steps(run: Run, failed: Session, retry: Session) -> bool:
    """Whether the shell, on its way from a failed call to the retry, may have skipped a step that we cannot watch."""
    command = as_written(run.command)
    retry_call = _first_matching_call(reversed(command.calls), retry)
    if retry_call is None or retry_call.conditional:
        return False
    earlier_calls = [call for call in command.calls if call.step < retry_call.step]
    failed_call = _first_matching_call(earlier_calls, failed)
    if failed_call is None:  # a script has started the failed session, and may have had more to do
        return bool(command.opaque)
    return may_skip_steps(command, failed_call, retry_call)


def _first_matching_session(call: Call, sessions: Iterable[Session]) -> Session | None:
    for session in sessions:
        if _matches(call, session):
            return session
    return None


def _first_matching_call(calls: Iterable[Call], session: Session) -> Call | None:
    for call in calls:
        if _matches(call, session):
            return call
    return None


def _matches(call: Call, session: Session) -> bool:
    """Whether a session has the arguments of a written call, as far as those are known."""
    literal_parts = _EXPANDED_BY_SHELL.split(' '.join(call.args))
    actual = ' '.join(session.args)
    if len(literal_parts) == 1:
        return actual == literal_parts[0]
    position = 0
    for part in literal_parts:
        position = actual.find(part, position)
        if position < 0:
            return False
        position += len(part)
    return True
