"""What a command does when one of its pytest calls fails."""

from __future__ import annotations

from eb_testdeps.shell.command import Call, Command
from eb_testdeps.shell.mentions import identifiers_in
from eb_testdeps.shell.programs import EDITORS, FILE_MAKERS
from eb_testdeps.shell.syntax import Step


def ends_in_tests(command: Command) -> bool:
    """Whether the tests are the last real work of a command.

    Failing tests can then have kept nothing from running but further pytest calls, whose absence we would notice.
    """
    if command.calls:
        last_call = command.calls[-1]
        if last_call.conditional:
            return False
        last_test_step = last_call.step
    else:
        unittest_steps = command.unittest_steps
        if len(unittest_steps) != 1:
            return False
        last_test_step = unittest_steps[0]
    return all(map(_only_passes_status_on, command.steps[last_test_step + 1 :]))


def may_skip_steps(command: Command, failed: Call, retry: Call) -> bool:
    """Whether the way from a failed call to its retry may skip work whose absence we would not notice."""
    if failed.conditional and _has_word(command, 'for') and _has_word(command, 'exit', 'break', 'set'):
        return True  # the loop may end early
    if not command.opaque:
        return False
    pytest_steps = command.pytest_steps
    for index in range(failed.step + 1, retry.step):
        operator = command.steps[index].before
        if operator not in ('&&', '|'):
            break
        if operator == '&&' and index not in pytest_steps:
            return True
    return False


def has_distinct_calls(command: Command) -> bool:
    """Whether a command is a fixed sequence of pytest calls that can be told apart by their arguments."""
    calls = [call for call in command.calls if not call.fallback and not call.arguments.informational]
    if not calls or command.opaque:
        return False
    if any(call.conditional for call in calls):
        return False
    return len({call.args for call in calls}) == len(calls)


def operators_between(command: Command, first: Call, second: Call) -> list[str]:
    """The operators on the way from one call to a later one."""
    return [step.before for step in command.steps[first.step + 1 : second.step + 1]]


def prints_directly(command: Command, call: Call) -> bool:
    """Whether a call's output is sure to be the command's, since no pipe or redirection follows."""
    if any(step.before in ('|', '||') for step in command.steps_after(call)):
        return False
    return not any(step.redirects for step in command.steps[call.step :])


def what_discards_status(command: Command, call: Call) -> str | None:
    """What keeps the failure of a call from the command's exit status, for a message; None if nothing does."""
    later_steps = command.steps_after(call)
    shell_options = _shell_options_before(command, call)
    if later_steps and later_steps[0].before == '|':
        sees_into_pipes = 'pipefail' in shell_options or 'PIPESTATUS' in identifiers_in(command.text)
        if not sees_into_pipes:
            return 'a pipe'

    pytest_steps = command.pytest_steps
    stops_on_error = any(option.startswith('-') and 'e' in option for option in shell_options)
    # With `exit $status`, or an `if` around the call, the command does its own bookkeeping.
    sets_exit_status = any(map(_may_exit_with_failure, later_steps))
    for index, step in enumerate(later_steps, call.step + 1):
        if step.before == '||':
            pytest_follows = max(pytest_steps) >= index
            if sets_exit_status or pytest_follows:
                return None
            return f'|| {step.program}'
        if step.before in (';', '&') and step.text not in ('fi', '}'):
            is_retry = index in pytest_steps and '--last-failed' in step.words
            if stops_on_error or sets_exit_status or is_retry:
                return None
            if step.text == 'done':
                return 'the next turn of the loop'
            return step.before
    if command.ends_in_background:
        return '&'
    return None


def _only_passes_status_on(step: Step) -> bool:
    """Whether a step after the tests only logs, tidies up or hands on their exit status.

    Examples are the steps after pytest in `pytest | tee log`, `pytest || exit 1` and `pytest; rc=$?; rm x; exit $rc`.
    """
    if step.program == 'exit':
        return step.before == '||' or '$' in step.text
    if step.before == ';':
        return step.program in EDITORS | FILE_MAKERS or step.program.endswith('=$?')
    return step.before == '|'


def _shell_options_before(command: Command, call: Call) -> list[str]:
    """The arguments of all `set` commands in front of a call."""
    options: list[str] = []
    for step in command.steps[: call.step]:
        if step.program == 'set':
            options += step.words[1:]
    return options


def _may_exit_with_failure(step: Step) -> bool:
    first_words = step.words[:2]  # a keyword such as `then` may come first
    if 'exit' not in first_words and 'false' not in first_words:
        return False
    return step.words[-1] != '0'


def _has_word(command: Command, *words: str) -> bool:
    return any(word in step.words for step in command.steps for word in words)
