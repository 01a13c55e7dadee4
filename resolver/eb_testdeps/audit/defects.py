"""Find flaws in a test command from its text alone."""

from __future__ import annotations

from collections.abc import Iterator

from eb_testdeps.model.findings import WARNING, Code, Finding
from eb_testdeps.shell.command import Call, Command
from eb_testdeps.shell.flow import operators_between, what_discards_status


def command_defects(command: Command) -> Iterator[Finding]:
    """Yield a warning for each way in which a command can succeed without its tests passing, or runs them twice."""
    calls = [call for call in command.calls if not call.arguments.informational]
    if command.calls and all(call.arguments.only_lists for call in calls):
        message = 'pytest only lists its tests, or prints its version'
        yield Finding(Code.NO_TEST_COMMAND, WARNING, message)

    for first, second in zip(calls, calls[1:]):
        yield from _retry_defects(first, second, operators_between(command, first, second))

    for call in calls:
        construct = what_discards_status(command, call)
        if construct:
            message = f"pytest's exit status is thrown away (by {construct}), so stock EasyBuild passes failing tests"
            fix = 'join the commands with &&, and deselect the tests that may fail'
            yield Finding(Code.STATUS_IGNORED, WARNING, message, fix=fix)


def _retry_defects(first: Call, second: Call, operators: list[str]) -> Iterator[Finding]:
    """The flaws of two consecutive pytest calls. `operators` are the shell operators between them."""
    if second.arguments.has('--last-failed') and operators[0] != '&&':
        message = (
            'the retry with --last-failed can pass although tests never ran, as after a crash or a collection error'
        )
        yield Finding(Code.UNSAFE_RETRY, WARNING, message, fix='drop --last-failed, so that the retry runs all tests')

    if not second.fallback and _repeats_passing_tests(first, second):
        if '||' in operators:
            reason = '&& and || have equal precedence, so the second call does not wait for a failure'
            fix = 'put all that follows || into brackets'
        else:
            reason = 'two pytest calls run the same tests'
            fix = 'remove one of them'
        yield Finding(Code.RUNS_TWICE, WARNING, f'a suite that passes runs twice: {reason}', fix=fix)


def _repeats_passing_tests(first: Call, second: Call) -> bool:
    """Whether the second call runs the tests of the first again, if they have all passed."""
    if second.cwd != first.cwd or second.env != first.env or second.launcher != first.launcher:
        return False
    arguments = second.arguments
    if not arguments.has('--last-failed'):
        return second.args == first.args

    # With no failure on record, --last-failed runs everything, unless it is told to run nothing.
    if arguments.last('--last-failed-no-failures') == 'none':
        return False
    if not arguments.targets:
        return True
    without_last_failed = tuple(word for word in second.args if word not in ('--last-failed', '--lf'))
    return without_last_failed == first.args
