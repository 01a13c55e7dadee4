"""What is wrong with a whole command: calls that left no ledger, and an exit status that no call accounts for."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from eb_testdeps.check.supply.stdlib import version_tuple
from eb_testdeps.inside.protocol import PYTEST, Listing
from eb_testdeps.ledger.calls import PytestCall
from eb_testdeps.ledger.faults import NO_TESTS, SEE_OUTPUT, Context, could_not_start, explains, last_lines
from eb_testdeps.ledger.model import Purpose, Run
from eb_testdeps.ledger.scripts import script_faults, scripts_without_tests, shown
from eb_testdeps.ledger.unseen_calls import retry_may_jump_over, unseen_calls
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


def command_faults(run: Run, calls: Sequence[PytestCall], known: Sequence[Finding], context: Context) -> list[Finding]:
    """`known` are the faults of its calls."""
    found = list(_missing_ranks(calls))
    if run.stalled and not any(call.deaths for call in calls):
        found.append(Finding(Code.STALLED, ERROR, run.stopped, evidence=last_lines(run), fix=SEE_OUTPUT))
    if run.was_cut_off:
        return found
    found += script_faults(run, context)
    found += _of_unseen_calls(run, calls, context)
    if not errors([*known, *found]):
        found += _of_status(run, calls, context)
    return found


def _missing_ranks(calls: Sequence[PytestCall]) -> Iterator[Finding]:
    size = max((call.session.main.started.size for call in calls), default=0)
    missing = sorted(set(range(size)) - {call.session.rank for call in calls})
    if missing:
        message = f'of {size} ranks, these left no ledger: {", ".join(map(str, missing))}'
        fix = "check that they started, and that every node sees the folder of EasyBuild's log (--tmp-logdir)"
        yield Finding(Code.RANK_MISSING, ERROR, message, fix=fix)


def _of_unseen_calls(run: Run, calls: Sequence[PytestCall], context: Context) -> Iterator[Finding]:
    unseen = unseen_calls(run, [call.session for call in calls]) if run.is_shell else []
    unseen = [written for written in unseen if not any(call.stands_in_for(written) for call in calls)]
    # pytest loads the installed plugins before ours, so one that breaks it leaves no ledger.
    if (unseen or not run.sessions) and (error := plugin_error_in(run.output.tail)):
        yield could_not_start(_named(unseen), error, context)
    elif unseen and any(call.status != 0 for call in calls):
        message = f'{_named(unseen)} never started, because an earlier call failed'
        fix = 'use test_paths and isolated_tests, which run everything whatever fails'
        yield Finding(Code.CALL_NOT_RUN, ERROR, message, fix=fix, stock_fix='mend that failure, and test again')
    elif run.status != 0 or not run.is_shell:
        return
    elif unseen:
        yield _left_no_ledger(unseen, is_supported=bool(calls) or version_tuple(context.pytest or '0') >= (7,))
    elif not run.sessions:
        written = as_written(run.command)
        message = 'neither pytest nor unittest was seen to run, so the command is judged by its exit status alone'
        yield Finding(Code.UNCOUNTED, WARNING if written.calls or written.unittest_steps else NOTE, message)
    elif steps := [shown(script) for script in scripts_without_tests(run)] or _uncounted_steps(run):
        message = f'{" or ".join(steps[:5])} ran no test that could be counted'
        yield Finding(Code.UNCOUNTED, WARNING, message, fix='see in the log whether it has run any')


def _uncounted_steps(run: Run) -> list[str]:
    """All steps that seem to run tests beside the pytest calls, if they are more than the processes that have."""
    written = as_written(run.command)
    steps = [f'`{one_line(step.text, 60)}`' for step in written.other_test_steps]
    processes = {(session.runner, session.main.started.pid) for session in run.sessions}
    of_pytest = sum(runner == PYTEST for runner, _ in processes)
    return steps if len(steps) > len(processes) - min(of_pytest, len(written.calls)) else []


def _named(calls: Sequence[Call]) -> str:
    if not calls:
        return 'pytest'
    first = one_line(f'`pytest {" ".join(calls[0].args)}'.replace(UNKNOWN, '...').strip(), 120) + '`'
    return f'{first} and {len(calls) - 1} more pytest calls' if calls[1:] else first


def _left_no_ledger(unseen: Sequence[Call], is_supported: bool) -> Finding:
    """For calls that we have not seen, although the command has succeeded."""
    could_hide = any(
        call.doubts or call.conditional or call.launcher or _HIDES_PLUGIN.search(' '.join([*call.args, *call.env]))
        for call in unseen
    )
    if could_hide or not is_supported:
        fix = 'use pytest 7 or newer on Python 3.8 or newer'
        if is_supported:
            fix = 'let pytest load its plugins, and do not clear its environment'
        return Finding(
            Code.UNCOUNTED, WARNING, f'{_named(unseen)} left no ledger, so its tests are not counted', fix=fix
        )
    message = f'{_named(unseen)} never started, although the command ended with exit status 0'
    fix = 'see in the log what failed before it, and join the commands with &&'
    return Finding(Code.CALL_NOT_RUN, ERROR, message, fix=fix)


def _of_status(run: Run, calls: Sequence[PytestCall], context: Context) -> Iterator[Finding]:
    """A failing status stands, unless it is that of the last call, whose tests account for it."""
    status = run.status or 0
    if status == 0:
        if not calls and (run.sessions or run.purpose not in (Purpose.SHELL, Purpose.SETUP)):
            message = 'pytest ran no test: it was only asked for a listing'
            yield Finding(Code.NO_TESTS, ERROR, message, fix='drop that option')
        elif run.is_shell and any(_has_jumped(run, call, calls[-1]) for call in calls[:-1]):
            message = 'a pytest call failed, and what was to follow it may not have run before the retry took over'
            fix = 'use test_paths and test_retries, or retry each call itself'
            yield Finding(Code.UNCLEAR_END, ERROR, message, fix=fix, stock_fix='retry each call itself')
        return
    last = [call for call in calls if call.session.is_ranked] or calls[-1:]
    if not run.is_shell and status == NO_TESTS and any(call.status == NO_TESTS for call in last):
        return
    if any(call.is_counted and explains(call, status) for call in last):
        if run.is_shell and not ends_in_tests(as_written(run.command)):
            how = describe_status(status)
            message = f'the command failed ({how}), and what follows the failing tests may not have run'
            fix = 'use test_paths and test_groups, or end the command with pytest'
            yield Finding(Code.UNCLEAR_END, ERROR, message, fix=fix, stock_fix='end the command with its tests')
        return
    what = 'pretestopts' if run.purpose is Purpose.SETUP else 'the test command'
    message = f'{what} failed: {describe_status(status)}'
    if last and last[-1].session.main.ended_in_order and last[-1].status != status:
        message += f', after {last[-1].session.runner} had finished its tests'
    if cause := _cause_of_status(run):
        message += f': {one_line(cause)}'
    fix = context.fix_for(cause or '') or 'read its output in the log'
    yield Finding(Code.EXIT_STATUS, ERROR, message, evidence=last_lines(run), fix=fix)


def _has_jumped(run: Run, failed: PytestCall, last: PytestCall) -> bool:
    return failed.status != 0 and last.retries(failed) and retry_may_jump_over(run, failed.session, last.session)


def _cause_of_status(run: Run) -> str | None:
    """What bash or a script has said last, or a pytest that was only to list the tests."""
    said = run.output.tail.strip().rpartition('\n')[2]
    if by_shell := re.match(r'\S*bash: (?:-c: )?line \d+: ([^\s\d].*)', said):
        return by_shell[1].strip()
    if not run.sessions and (by_script := cause_in(said)):
        return by_script
    listing = run.sessions[-1:] if run.sessions and run.sessions[-1].main.last(Listing) else []
    failed = (attempt for session in listing for attempt in session.uncollected() if attempt.outcome == 'error')
    return next((f'{attempt.id} cannot be collected: {attempt.message}' for attempt in failed), None)
