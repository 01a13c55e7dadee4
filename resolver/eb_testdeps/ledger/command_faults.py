"""Find what went wrong with a whole command: calls that never ran, and an exit status that no call accounts for."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from eb_testdeps.check.supply.stdlib import version_tuple
from eb_testdeps.inside.protocol import PYTEST, Listing
from eb_testdeps.ledger.calls import PytestCall
from eb_testdeps.ledger.faults import (
    EXIT_NO_TESTS,
    StepContext,
    as_undone_by_retry,
    last_lines,
    runner_error,
    tests_explain_status,
)
from eb_testdeps.ledger.model import Purpose, Run, Script
from eb_testdeps.ledger.written_calls import retry_may_skip_steps, unseen_calls
from eb_testdeps.model.findings import ERROR, NOTE, WARNING, Code, Finding, errors
from eb_testdeps.model.hints import cause_in, plugin_error_in
from eb_testdeps.shell.command import Call
from eb_testdeps.shell.flow import ends_in_tests
from eb_testdeps.shell.reader import as_written
from eb_testdeps.shell.syntax import UNKNOWN
from eb_testdeps.support.processes import describe_status
from eb_testdeps.support.text import one_line

#: An option or a variable that may keep pytest from finding our plugin.
_HIDES_PLUGIN = re.compile('plugin|PYTHONPATH|PYTEST_ADDOPTS', re.I)
#: As in "bash: line 1: pytest: command not found".
_BASH_ERROR = re.compile(r'\S*bash: (?:-c: )?line \d+: ([^\s\d].*)')
_STEPS_SHOWN = 5


def command_faults(
    run: Run, calls: Sequence[PytestCall], call_findings: Sequence[Finding], context: StepContext
) -> list[Finding]:
    """The findings about a command, besides the `call_findings` that its calls already have."""
    findings = []
    if finding := _missing_ranks_fault(calls):
        findings.append(finding)
    if run.stalled and not any(call.deaths for call in calls):
        findings.append(Finding(Code.STALLED, ERROR, run.stopped, evidence=last_lines(run)))
    if run.was_cut_off:
        return findings

    findings += _script_faults(run, context)
    if finding := _unseen_tests_fault(run, calls, context):
        findings.append(finding)
    if errors(call_findings) or errors(findings):
        return findings  # those errors explain any exit status
    if finding := _exit_status_fault(run, calls, context):
        findings.append(finding)
    return findings


def _missing_ranks_fault(calls: Sequence[PytestCall]) -> Finding | None:
    size = max((call.session.main.started.size for call in calls), default=0)
    seen_ranks = {call.session.rank for call in calls}
    missing_ranks = [str(rank) for rank in range(size) if rank not in seen_ranks]
    if not missing_ranks:
        return None
    message = f'of {size} ranks, these left no ledger: {", ".join(missing_ranks)}'
    fix = "check that they started, and that every node sees the folder of EasyBuild's log (--tmp-logdir)"
    return Finding(Code.RANK_MISSING, ERROR, message, fix=fix)


# Test scripts that have ended before their first test.


def _script_faults(run: Run, context: StepContext) -> Iterator[Finding]:
    """An error for each test script that failed before its first test; a warning if a retry then got further."""
    # A script in the background, such as a server for the tests, is meant to be killed.
    has_background_step = any(step.before == '&' for step in as_written(run.command).steps)
    for index, script in enumerate(run.scripts):
        reason = _why_script_failed(script)
        if reason is None or (has_background_step and script.ended is None):
            continue
        finding = runner_error(f'{script.label} ended before its first test', reason, context)
        later_scripts = run.scripts[index + 1 :]
        if any(later.has_reached_tests and _is_same_script(later, script) for later in later_scripts):
            finding = as_undone_by_retry(finding)
        yield finding


def _why_script_failed(script: Script) -> str | None:
    if script.has_reached_tests:
        return None
    if script.ended is None:
        return 'its process crashed, or was killed'
    if script.ended.error:
        return script.ended.error
    if script.status:
        return describe_status(script.status)
    return None


def _is_same_script(script: Script, other: Script) -> bool:
    """Whether two runs of a script have the same arguments, variables, packages and code."""
    return replace(script.started, time=0) == replace(other.started, time=0)


# Tests that the command should have run, and of which the ledger knows nothing.


def _unseen_tests_fault(run: Run, calls: Sequence[PytestCall], context: StepContext) -> Finding | None:
    unseen = _calls_never_seen(run, calls)
    # pytest loads the installed plugins before ours, so a plugin that breaks pytest leaves no trace in the ledger.
    if unseen or not run.sessions:
        plugin_error = plugin_error_in(run.output.tail)
        if plugin_error:
            return runner_error(f'{_label_of(unseen)} could not start', plugin_error, context)
    if unseen and any(call.status != 0 for call in calls):
        return Finding(
            Code.CALL_NOT_RUN,
            ERROR,
            f'{_label_of(unseen)} never started, because an earlier call failed',
            fix='use test_paths and isolated_tests, which run everything whatever fails',
            stock_fix='',
        )
    if run.status != 0 or not run.is_shell:
        return None
    if unseen:
        supports_plugin = bool(calls) or version_tuple(context.pytest_version or '0') >= (7,)
        return _unseen_despite_success(unseen, supports_plugin)
    return _uncounted_steps_fault(run)


def _calls_never_seen(run: Run, calls: Sequence[PytestCall]) -> list[Call]:
    """The calls in a shell command that have left no session, and whose tests no retry has run instead."""
    if not run.is_shell:
        return []
    unseen = []
    for written in unseen_calls(run, [call.session for call in calls]):
        if not any(call.stands_in_for(written) for call in calls):
            unseen.append(written)
    return unseen


def _unseen_despite_success(unseen: Sequence[Call], supports_plugin: bool) -> Finding:
    """The finding for calls that have left no session, although the command has succeeded."""
    label = _label_of(unseen)
    if not supports_plugin:
        fix = 'use pytest 7 or newer on Python 3.8 or newer'
    elif any(_may_go_unseen(call) for call in unseen):
        fix = 'let pytest load its plugins, and do not clear its environment'
    else:
        message = f'{label} never started, although the command ended with exit status 0'
        fix = 'see in the log what failed before it, and join the commands with &&'
        return Finding(Code.CALL_NOT_RUN, ERROR, message, fix=fix)
    return Finding(Code.UNCOUNTED, WARNING, f'{label} left no ledger, so its tests are not counted', fix=fix)


def _may_go_unseen(call: Call) -> bool:
    """Whether a call may have run without our plugin, or may rightly not have run."""
    if call.doubts or call.conditional or call.launcher:
        return True
    return any(_HIDES_PLUGIN.search(word) for word in (*call.args, *call.env))


def _uncounted_steps_fault(run: Run) -> Finding | None:
    """The finding for a successful shell command that may have run tests by other means than pytest or unittest."""
    if not run.sessions:
        command = as_written(run.command)
        severity = WARNING if command.calls or command.unittest_steps else NOTE
        message = 'neither pytest nor unittest was seen to run, so the command is judged by its exit status alone'
        return Finding(Code.UNCOUNTED, severity, message)
    steps = _scripts_without_tests(run) or _steps_without_session(run)
    if not steps:
        return None
    message = f'{" or ".join(steps[:_STEPS_SHOWN])} ran no test that could be counted'
    return Finding(Code.UNCOUNTED, WARNING, message, fix='see in the log whether it has run any')


def _scripts_without_tests(run: Run) -> list[str]:
    return [script.label for script in run.scripts if script.status == 0 and not script.has_reached_tests]


def _steps_without_session(run: Run) -> list[str]:
    """The steps besides pytest calls that seem to run tests, if there are fewer test processes than such steps.

    We cannot tell which of the steps has run no test, so all of them are named.
    """
    command = as_written(run.command)
    processes = {(session.runner, session.main.pid) for session in run.sessions}
    pytest_pids = {session.main.pid for session in run.sessions if session.runner == PYTEST}
    processes_of_calls = min(len(pytest_pids), len(command.calls))
    steps = command.other_test_steps
    if len(steps) <= len(processes) - processes_of_calls:
        return []
    return [f'`{one_line(step.text, 60)}`' for step in steps]


def _label_of(calls: Sequence[Call]) -> str:
    """Name some written calls in a message."""
    if not calls:
        return 'pytest'
    arguments = ' '.join(calls[0].args).replace(UNKNOWN, '...')
    label = one_line(f'`pytest {arguments}', 120) + '`'
    if len(calls) > 1:
        label += f' and {len(calls) - 1} more pytest calls'
    return label


# The exit status.


def _exit_status_fault(run: Run, calls: Sequence[PytestCall], context: StepContext) -> Finding | None:
    if run.status:
        return _failing_status_fault(run, run.status, calls, context)
    return _false_success_fault(run, calls)


def _false_success_fault(run: Run, calls: Sequence[PytestCall]) -> Finding | None:
    """The error for a command with exit status 0 that has not run all that it should have."""
    if not calls:
        was_to_run_pytest = run.purpose not in (Purpose.SHELL, Purpose.SETUP)
        if run.sessions or was_to_run_pytest:
            message = 'pytest ran no test: it was only asked for a listing'
            return Finding(Code.NO_TESTS, ERROR, message, fix='drop that option')
    elif run.is_shell and _last_call_may_have_skipped_steps(run, calls):
        message = 'a pytest call failed, and what was to follow it may not have run before the retry took over'
        fix = 'use test_paths and test_retries, or retry each call itself'
        return Finding(Code.UNCLEAR_END, ERROR, message, fix=fix, stock_fix='retry each call itself')
    return None


def _last_call_may_have_skipped_steps(run: Run, calls: Sequence[PytestCall]) -> bool:
    """Whether the last call retries a failed one, as in `pytest && ./more_tests.sh || pytest --last-failed`."""
    *earlier_calls, last = calls
    for call in earlier_calls:
        if call.status != 0 and last.retries(call) and retry_may_skip_steps(run, call.session, last.session):
            return True
    return False


def _failing_status_fault(run: Run, status: int, calls: Sequence[PytestCall], context: StepContext) -> Finding | None:
    """The error for a failing exit status, unless it is that of the last call, and that call's tests account for it."""
    ranked_calls = [call for call in calls if call.session.is_ranked]
    last_calls = ranked_calls or calls[-1:]
    if not run.is_shell and status == EXIT_NO_TESTS and any(call.status == EXIT_NO_TESTS for call in last_calls):
        return None
    if not any(call.is_counted and tests_explain_status(call, status) for call in last_calls):
        return _unexplained_status(run, status, last_calls, context)
    if run.is_shell and not ends_in_tests(as_written(run.command)):
        message = f'the command failed ({describe_status(status)}), and what follows the failing tests may not have run'
        fix = 'use test_paths and test_groups, or end the command with pytest'
        return Finding(Code.UNCLEAR_END, ERROR, message, fix=fix, stock_fix='end the command with its tests')
    return None


def _unexplained_status(run: Run, status: int, last_calls: Sequence[PytestCall], context: StepContext) -> Finding:
    what = 'pretestopts' if run.purpose is Purpose.SETUP else 'the test command'
    message = f'{what} failed: {describe_status(status)}'
    if last_calls:
        last = last_calls[-1]
        if last.session.main.ended_in_order and last.status != status:
            message += f', after {last.session.runner} had finished its tests'
    cause = _cause_of_status(run)
    if cause:
        message += f': {one_line(cause)}'
    fix = context.fix_for(cause)
    return Finding(Code.EXIT_STATUS, ERROR, message, evidence=last_lines(run), fix=fix)


def _cause_of_status(run: Run) -> str:
    """The last error of bash, of a script, or of a pytest that was only to list the tests; empty if there is none."""
    _, _, last_line = run.output.tail.strip().rpartition('\n')
    if bash_error := _BASH_ERROR.match(last_line):
        return bash_error[1].strip()
    if not run.sessions:
        return cause_in(last_line) or ''
    last_session = run.sessions[-1]
    if last_session.main.last(Listing):
        for attempt in last_session.uncollected():
            if attempt.outcome == 'error':
                return f'{attempt.id} cannot be collected: {attempt.message}'
    return ''
