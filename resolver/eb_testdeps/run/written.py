"""The pytest calls that a shell string has, set against those that the ledger has."""

from __future__ import annotations

import re
from collections.abc import Sequence

from eb_testdeps.needs.command import Call, Command, read_command
from eb_testdeps.needs.pytest_args import parse_arguments
from eb_testdeps.needs.shell import UNKNOWN
from eb_testdeps.run.ledger import Run, Session


def _as_written(run: Run) -> Command:
    return read_command(run.command, '/', {}, unset=UNKNOWN)


def real_sessions(run: Run) -> list[Session]:
    """Without those that only list tests, or print a version."""
    informational = (parse_arguments(session.args).informational for session in run.sessions)
    return [s for s, skip in zip(run.sessions, informational) if not skip and 'listing' not in s.main.events]


def _matches(call: Call, session: Session) -> bool:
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
    for call in _as_written(run).calls:
        arguments = parse_arguments(call.args)
        match = next((session for session in unmatched if _matches(call, session)), None)
        if match:
            unmatched.remove(match)
            reached.add(call.chain)  # so a condition in front of it has held
        elif not (
            call.fallback
            or (call.conditional and call.chain not in reached)
            or arguments.informational
            or arguments.has('--collect-only', '--last-failed')
        ):
            unseen.append(call)
    # A session that we cannot place is most likely one of these calls, written in a way that we misread.
    return unseen[len([s for s in unmatched if not parse_arguments(s.args).has('--last-failed')]) :]


def is_retry(run: Run, session: Session) -> bool:
    """Whether a call is meant to try failures again. In another setting, a pass says nothing about them."""
    if run.purpose != 'shell' or parse_arguments(session.args).has('--last-failed'):
        return True
    earlier = run.sessions[: run.sessions.index(session)]
    if any(
        (s.args, s.main.get('start', 'setting')) == (session.args, session.main.get('start', 'setting'))
        for s in earlier
    ):
        return True
    calls = _as_written(run).calls if earlier and '||' in run.command else ()
    return any(call.fallback and _matches(call, session) for call in calls)


def ends_in_pytest(run: Run) -> bool:
    """Whether a failing pytest call can have kept nothing from running but other calls, which we would miss."""
    command = _as_written(run)
    last = command.calls[-1] if command.calls else None
    return bool(last and last.step == len(command.steps) - 1 and not last.conditional)
