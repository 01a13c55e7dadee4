"""What a command does when one of its pytest calls fails."""

from __future__ import annotations

import itertools

from eb_testdeps.shell.command import Call, Command
from eb_testdeps.shell.mentions import identifiers_in
from eb_testdeps.shell.programs import EDITORS, FILE_MAKERS
from eb_testdeps.shell.syntax import Step


def ends_in_tests(command: Command) -> bool:
    """Whether failing tests can have kept nothing from running but pytest calls, which we would miss."""
    if not command.calls:
        steps = command.unittest_steps
        return len(steps) == 1 and all(map(_only_passes_status_on, command.steps[steps[0] + 1 :]))
    return not command.calls[-1].conditional and all(
        map(_only_passes_status_on, command.steps_after(command.calls[-1]))
    )


def _only_passes_status_on(step: Step) -> bool:
    """As the steps after pytest in `pytest | tee log`, `pytest || exit 1` and `pytest; rc=$?; rm x; exit $rc` do."""
    if step.program == 'exit':
        return step.before == '||' or '$' in step.text
    if step.before == ';':
        return step.program in EDITORS | FILE_MAKERS or step.program.endswith('=$?')
    return step.before == '|'


def may_skip_steps(command: Command, failed: Call, retry: Call) -> bool:
    """Whether the way from a failed call to its retry may lead past something that we cannot see is missing."""
    if failed.conditional and _has_word(command, 'for') and _has_word(command, 'exit', 'break', 'set'):
        return True
    pytests = {call.step for call in command.calls}
    between = range(failed.step + 1, retry.step)
    chained = itertools.takewhile(lambda number: command.steps[number].before in ('&&', '|'), between)
    skipped = (command.steps[number] for number in chained if number not in pytests)
    return bool(command.opaque) and any(step.before == '&&' for step in skipped)


def has_distinct_calls(command: Command) -> bool:
    """Whether a command is a fixed row of pytest calls, each known by its arguments."""
    calls = [call for call in command.calls if not call.fallback and not call.arguments.informational]
    if not calls or command.opaque or any(call.conditional for call in calls):
        return False
    return len({call.args for call in calls}) == len(calls)


def operators_between(command: Command, first: Call, second: Call) -> list[str]:
    """The operators on the way from one call to a later one."""
    return [step.before for step in command.steps[first.step + 1 : second.step + 1]]


def prints_directly(command: Command, call: Call) -> bool:
    """Whether a call's output is sure to be the command's, since no pipe or redirection follows."""
    has_pipe = any(step.before in ('|', '||') for step in command.steps_after(call))
    return not has_pipe and not any(step.redirects for step in command.steps[call.step :])


def what_discards_status(command: Command, call: Call) -> str | None:
    """What keeps a failure of that call from the command's exit status; None if nothing does."""
    later, pytests = command.steps_after(call), {other.step for other in command.calls}
    options = [word for step in command.steps[: call.step] if step.program == 'set' for word in step.words[1:]]
    sees_into_pipes = 'pipefail' in options or 'PIPESTATUS' in identifiers_in(command.text)
    if later and later[0].before == '|' and not sees_into_pipes:
        return 'a pipe'
    stops_on_error = any(word.startswith('-') and 'e' in word for word in options)
    # `exit $status`, or an `if` around the call: the command does its own bookkeeping.
    exits = any({'exit', 'false'} & set(step.words[:2]) and step.words[-1] != '0' for step in later)
    for number, step in enumerate(later, call.step + 1):
        if step.before == '||':
            return None if exits or max(pytests) >= number else f'|| {step.program}'
        if step.before in (';', '&') and step.text not in ('fi', '}'):
            is_retry = number in pytests and '--last-failed' in step.words
            if stops_on_error or exits or is_retry:
                return None
            return 'the next turn of the loop' if step.text == 'done' else step.before
    return '&' if command.ends_in_background else None


def _has_word(command: Command, *words: str) -> bool:
    return any(word in step.words for step in command.steps for word in words)
