"""What is wrong with a test command, judging by its text alone."""

from __future__ import annotations

from collections.abc import Iterator

from eb_testdeps.model.findings import WARNING, Code, Finding
from eb_testdeps.shell.command import Call, Command
from eb_testdeps.shell.flow import operators_between, what_discards_status

_CONVERT = 'let `eb-testdeps convert` rewrite it, with retries that account for every test'


def command_defects(command: Command) -> Iterator[Finding]:
    """The ways in which stock EasyBuild may pass that command although its tests have not."""
    calls = [call for call in command.calls if not call.arguments.informational]
    if command.calls and all(call.arguments.only_lists for call in calls):
        message = 'pytest only lists its tests, or prints its version'
        yield Finding(Code.NO_TEST_COMMAND, WARNING, message, fix='let it run them')
    for earlier, call in zip(calls, calls[1:]):
        yield from _of_pair(earlier, call, operators_between(command, earlier, call))
    for call in calls:
        if what := what_discards_status(command, call):
            message = f"pytest's exit status is thrown away (by {what}), so stock EasyBuild passes failing tests"
            fix = 'join the commands with &&, and deselect the tests that may fail'
            yield Finding(Code.STATUS_IGNORED, WARNING, message, fix=fix)


def _of_pair(earlier: Call, call: Call, between: list[str]) -> Iterator[Finding]:
    if call.arguments.has('--last-failed') and between[0] != '&&':
        message = (
            'the retry with --last-failed can pass although tests never ran, as after a crash or a collection error'
        )
        yield Finding(Code.UNSAFE_RETRY, WARNING, message, fix=_CONVERT)
    if not call.fallback and _runs_the_same_tests(earlier, call):
        why = 'two calls are alike'
        if '||' in between:
            why = '&& and || bind alike, so the second call does not wait for a failure'
        yield Finding(Code.RUNS_TWICE, WARNING, f'a suite that passes runs twice: {why}', fix=_CONVERT)


def _runs_the_same_tests(earlier: Call, call: Call) -> bool:
    """With no failure on record, --last-failed runs everything, unless it is told to run none."""
    if (call.cwd, call.env, call.launcher) != (earlier.cwd, earlier.env, earlier.launcher):
        return False
    arguments = call.arguments
    if not arguments.has('--last-failed'):
        return call.args == earlier.args
    if arguments.last('--last-failed-no-failures') == 'none':
        return False
    return (
        not arguments.targets or tuple(arg for arg in call.args if arg not in ('--last-failed', '--lf')) == earlier.args
    )
