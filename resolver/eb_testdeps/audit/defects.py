"""What is wrong with a test command, judging by its text alone."""

from __future__ import annotations

from collections.abc import Iterator

from eb_testdeps.findings import WARNING, Code, Finding
from eb_testdeps.shell.command import Call, Command
from eb_testdeps.shell.pytest_args import parse_arguments

_CONVERT = 'use test_paths and test_retries; `eb-testdeps convert` writes them'


def command_defects(command: Command) -> Iterator[Finding]:
    calls = [call for call in command.calls if not parse_arguments(call.args).informational]
    if command.calls and all(parse_arguments(call.args).has('--collect-only') for call in calls):
        yield Finding(
            Code.NO_TEST_COMMAND, WARNING, 'pytest only lists its tests, or prints its version', fix='let it run them'
        )
    for earlier, call in zip(calls, calls[1:]):
        between = [step.before for step in command.steps[earlier.step + 1 : call.step + 1]]
        retries = parse_arguments(call.args).has('--last-failed')
        if retries and '&&' not in between[:1]:
            message = (
                'the retry with --last-failed can pass although tests never ran, as after a crash or a collection error'
            )
            yield Finding(Code.UNSAFE_RETRY, WARNING, message, fix=_CONVERT)
        # With no failure on record, --last-failed runs everything.
        runs_all = not retries or 'none' not in (*call.args, *(arg.partition('=')[2] for arg in call.args))
        if not call.fallback and runs_all and _is_repeat(earlier, call, retries):
            why = (
                '&& and || bind alike, so the second call does not wait for a failure'
                if '||' in between
                else 'two calls are alike'
            )
            yield Finding(Code.RUNS_TWICE, WARNING, f'a suite that passes runs twice: {why}', fix=_CONVERT)
    for call in calls:
        if how := _discarded(command, call):
            message = f"pytest's exit status is thrown away ({how}), so stock EasyBuild passes failing tests"
            yield Finding(
                Code.STATUS_IGNORED, WARNING, message, fix='join the commands with &&, or use max_failed_tests'
            )


def _is_repeat(earlier: Call, call: Call, retries: bool) -> bool:
    plain = [arg for arg in call.args if arg not in ('--last-failed', '--lf')]
    alike = plain == list(earlier.args) or retries and not parse_arguments(call.args).targets
    return bool(alike) and (call.cwd, call.env, call.launcher) == (earlier.cwd, earlier.env, earlier.launcher)


def _discarded(command: Command, call: Call) -> str | None:
    """What keeps a failure of that call from the command's exit status."""
    steps, pytests = command.steps, {other.step for other in command.calls}
    options = ' '.join(' '.join(step.words[1:]) for step in steps[: call.step] if step.words[:1] == ('set',))
    stops_on_error = any(word.startswith('-') and 'e' in word for word in options.split())
    later = steps[call.step + 1 :]
    # `exit $status`, or an `if` around the call: the command does its own bookkeeping.
    exits = any({'exit', 'false'} & set(step.words[:2]) and step.words[-1] != '0' for step in later)
    for number, step in enumerate(later, call.step + 1):
        if step.before == '|' and step is later[0] and 'pipefail' not in options and 'PIPESTATUS' not in command.text:
            return 'by a pipe'
        if step.before == '||':
            return None if exits or max(pytests) >= number else f'by || {" ".join(step.words[:1])}'
        if step.before in (';', '&') and step.words not in (('fi',), ('}',)):
            is_retry = number in pytests and '--last-failed' in step.words
            how = 'by the next turn of the loop' if step.words == ('done',) else f'by {step.before}'
            return None if stops_on_error or exits or is_retry else how
    return 'by &' if command.text.rstrip().endswith('&') else None
