"""What is wrong with a test command, judging by its text alone."""

from __future__ import annotations

from collections.abc import Iterator

from eb_testdeps.findings import WARNING, Finding
from eb_testdeps.needs.command import Call, Command
from eb_testdeps.needs.pytest_args import parse_arguments

_CONVERT = 'use test_paths and test_retries; `eb-testdeps convert` writes them'


def command_defects(command: Command) -> Iterator[Finding]:
    calls = [call for call in command.calls if not parse_arguments(call.args).informational]
    for earlier, call in zip(calls, calls[1:]):
        between = [step.before for step in command.steps[earlier.step + 1 : call.step + 1]]
        retries = parse_arguments(call.args).has('--last-failed')
        if retries and '&&' not in between[:1]:
            message = (
                'the retry with --last-failed can pass although tests never ran, as after a crash or a collection error'
            )
            yield Finding('unsafe-retry', WARNING, message, fix=_CONVERT)
        # With no failure on record, --last-failed runs everything.
        runs_all = not retries or 'none' not in (*call.args, *(arg.partition('=')[2] for arg in call.args))
        if not call.fallback and runs_all and _is_repeat(earlier, call, retries):
            why = (
                '&& and || bind alike, so the second call does not wait for a failure'
                if '||' in between
                else 'two calls are alike'
            )
            yield Finding('runs-twice', WARNING, f'a suite that passes runs twice: {why}', fix=_CONVERT)
    for call in calls:
        if how := _discarded(command, call):
            message = f"pytest's exit status is thrown away ({how}), so stock EasyBuild passes failing tests"
            yield Finding('status-ignored', WARNING, message, fix='join the commands with &&, or use max_failed_tests')


def _is_repeat(earlier: Call, call: Call, retries: bool) -> bool:
    plain = [arg for arg in call.args if arg not in ('--last-failed', '--lf')]
    alike = plain == list(earlier.args) or retries and not parse_arguments(call.args).targets
    return bool(alike) and (call.cwd, call.env, call.launcher) == (earlier.cwd, earlier.env, earlier.launcher)


def _discarded(command: Command, call: Call) -> str | None:
    steps, pytests = command.steps, {other.step for other in command.calls}
    options = ' '.join(' '.join(step.words[1:]) for step in steps[: call.step] if step.words[:1] == ('set',))
    for number in range(call.step + 1, len(steps)):
        step = steps[number]
        if '$?' in ' '.join(step.words) or 'PIPESTATUS' in command.text:
            return None
        if step.before == '|' and number == call.step + 1 and 'pipefail' not in options:
            return 'by a pipe'
        if step.before == '||':
            rest = [
                s
                for n, s in enumerate(steps[number:], number)
                if n in pytests or s.words[:1] in (('exit',), ('false',))
            ]
            return None if any(s.words != ('exit', '0') for s in rest) else f'by || {" ".join(step.words[:1])}'
        if step.before in (';', '&') and step.words not in (('fi',), ('done',), ('}',)):
            stops_on_error = any(word.startswith('-') and 'e' in word for word in options.split())
            is_retry = number in pytests and '--last-failed' in step.words
            return None if stops_on_error or is_retry else f'by {step.before}'
    return None
