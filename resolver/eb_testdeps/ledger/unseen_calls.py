"""The pytest calls that a shell string has, set against those that the ledger has."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Sequence

from eb_testdeps.ledger.model import Run, Session
from eb_testdeps.shell.command import Call, Command, read_command
from eb_testdeps.shell.pytest_args import parse_arguments
from eb_testdeps.shell.syntax import UNKNOWN, Step
from eb_testdeps.shell.view import FILE_COMMANDS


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


def _has_word(command: Command, *words: str) -> bool:
    return any(word in step.words for step in command.steps for word in words)


def may_change_its_setting(run: Run) -> bool:
    """Whether a command writes files before a call that it repeats, and does so whatever the result."""
    command = as_written(run.command)
    repeats_until_green = _has_word(command, 'break', 'until', 'while')
    first, *later = command.calls or [Call((), '/')]
    changes_files = any(call.view != first.view for call in later) or first.conditional and bool(first.view.changes)
    return changes_files and not repeats_until_green


def ends_in_pytest(run: Run) -> bool:
    """Whether a failing pytest call can have kept nothing from running but other calls, which we would miss."""
    command = as_written(run.command)
    if not command.calls or command.calls[-1].conditional:
        return False
    return all(map(_only_passes_status_on, command.steps[command.calls[-1].step + 1 :]))


def _only_passes_status_on(step: Step) -> bool:
    """As the steps after pytest in `pytest | tee log`, `pytest || exit 1` and `pytest; rc=$?; rm x; exit $rc` do."""
    program = step.words[0] if step.words else ''
    if program == 'exit':
        return step.before == '||' or '$' in ''.join(step.words)
    return step.before == '|' or step.before == ';' and (program in FILE_COMMANDS or program.endswith('=$?'))


def retry_may_jump_over(run: Run, failed: Session, retry: Session) -> bool:
    """Whether the way from a failed call to its retry may lead past something that we cannot see is missing."""
    command = as_written(run.command)
    landing = next((call for call in reversed(command.calls) if _matches(call, retry)), None)
    if landing is None or landing.conditional:
        return False
    start = next((call for call in command.calls if call.step < landing.step and _matches(call, failed)), None)
    if start is None:  # a script has started it, and may have had more to do
        return bool(command.opaque)
    if start.conditional and _has_word(command, 'for') and _has_word(command, 'exit', 'break', 'set'):
        return True
    pytests = {call.step for call in command.calls}
    between = range(start.step + 1, landing.step)
    chained = itertools.takewhile(lambda number: command.steps[number].before in ('&&', '|'), between)
    skipped = (command.steps[number] for number in chained if number not in pytests)
    return bool(command.opaque) and any(step.before == '&&' for step in skipped)
