"""Find what went wrong with a pytest call itself, apart from the outcomes of its tests."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Optional

from eb_testdeps.inside import protocol
from eb_testdeps.ledger.calls import PytestCall
from eb_testdeps.ledger.deaths import Death
from eb_testdeps.ledger.model import Purpose, Run
from eb_testdeps.model.findings import ERROR, WARNING, Code, Finding
from eb_testdeps.model.hints import cause_in, hints_for
from eb_testdeps.shell.flow import what_discards_status
from eb_testdeps.shell.pytest_args import opposite_of, parse_arguments, requoted_expression
from eb_testdeps.shell.reader import as_written
from eb_testdeps.support.processes import describe_status
from eb_testdeps.support.text import one_line, uncoloured

# pytest's exit statuses.
EXIT_TESTS_FAILED = 1
EXIT_INTERRUPTED = 2
EXIT_NO_TESTS = 5

_EVIDENCE_LINES = 3

#: Gives the fix for an error's message, if the message tells what is missing.
FixFinder = Callable[[str], Optional[str]]


@dataclass(frozen=True)
class StepContext:
    """The facts about the whole test step that are needed to judge one call or command."""

    #: The step runs only a part of the suite, such as a shard, so a call may well have no tests.
    is_partial: bool
    any_test_passed: bool
    #: The version of pytest that the check has found.
    pytest_version: str | None
    fix_for: FixFinder


def call_faults(
    call: PytestCall, earlier: Sequence[PytestCall], later: Sequence[PytestCall], context: StepContext
) -> Iterator[Finding]:
    """The findings about one call. `earlier` and `later` are the other calls of the test step."""
    if uncounted := _counting_fault(call):
        yield uncounted
        return
    for death in call.deaths:
        is_worker = death.process is not call.session.main
        if is_worker and not death.attempt.id:  # only a warning, as xdist gives its tests to other workers
            yield _crash_outside_tests(call.run, death, WARNING)

    finding = _start_fault(call, context) or _collection_fault(call, earlier, context) or _exit_status_fault(call)
    if finding is None or (finding.code == Code.NO_TESTS and _is_empty_part_of_split(call, [*earlier, *later])):
        return
    # A command that we compose goes on where another has ended. That completes a collection, but repeats nothing.
    retry_can_undo = call.run.is_shell or finding.code == Code.NOT_COLLECTED
    was_undone = retry_can_undo and any(later_call.repeats(call) for later_call in later)
    if not was_undone:
        yield finding
    elif finding.code != Code.NOT_COLLECTED:
        yield as_undone_by_retry(finding)


def calls_without_tests(calls: Sequence[PytestCall]) -> Iterator[str]:
    """Name the calls that had no test, and that would fail the test step by pytest's exit status for that."""
    for call in calls:
        collected = call.session.collected
        if not collected.complete or collected.tests or collected.set_aside or call.uncollected():
            continue
        if call.run.purpose is Purpose.MAIN:
            yield f'the group {call.run.group}' if call.run.group else 'pytest'
        elif call.run.is_shell and _status_matters_to_shell(call) and not _continues_earlier_call(call):
            yield call.label


def tests_explain_status(call: PytestCall, status: int) -> bool:
    """Whether a call's failed and unrun tests, which are reported as tests, are the whole cause of an exit status."""
    finished = call.finished
    if finished and status != finished.status:
        return False
    if call.session.first(protocol.Abandoned):
        return True
    is_due_to_failures = status in (EXIT_TESTS_FAILED, EXIT_INTERRUPTED) and call.has_failures
    if finished is None:
        death = call.main_death
        died_in_test = death is not None and bool(death.attempt.id)
        return is_due_to_failures or died_in_test or call.first_failure is not None
    if finished.other_cause:
        return False
    return is_due_to_failures or bool(call.deaths)


def internal_error_finding(error: str) -> Finding:
    """The warning for an exception in our own code, which costs our count and never the tests' result."""
    message = f'eb-testdeps has failed ({one_line(error)}), so the tests are not counted and their exit status decides'
    return Finding(Code.UNCOUNTED, WARNING, message, fix='report this to the makers of eb-testdeps, with the log')


def runner_error(summary: str, reason: str, context: StepContext) -> Finding:
    """The error for a pytest or a test script that has stopped with an error of its own, and not of a test."""
    fix = context.fix_for(reason)
    hints = hints_for(reason)
    if hints and not fix:
        fix = f'{hints[0]} (a guess)'
    return Finding(Code.PYTEST_FAILED, ERROR, f'{summary}: {one_line(reason, 300)}', fix=fix)


def as_undone_by_retry(finding: Finding) -> Finding:
    """Turn an error into a warning, because a retry has succeeded."""
    return replace(finding, severity=WARNING, message=f'{finding.message}; a retry made up for it', fix=None)


def last_lines(run: Run) -> tuple[str, ...]:
    """The end of a command's output, as the evidence of a finding."""
    lines = [line for line in uncoloured(run.output.tail).splitlines() if line.strip()]
    return tuple(f'| {one_line(line)}' for line in lines[-_EVIDENCE_LINES:])


def _counting_fault(call: PytestCall) -> Finding | None:
    """The finding for a call whose events are incomplete, so that nothing else can be said about it."""
    session = call.session
    if any(process.is_truncated for process in session.processes):
        message = 'the ledger could not be written to its end, so the tests after that are not counted'
        return Finding(Code.LEDGER_LOST, ERROR, message, fix="make room on the disk that holds EasyBuild's log")
    if fault := session.first(protocol.Fault):
        return internal_error_finding(fault.message)
    if session.first(protocol.Eluded):
        message = f'{call.label} has a runner of its own, which ran tests where they cannot be counted'
        return Finding(Code.UNCOUNTED, WARNING, message, fix='let it run them in one process, or through pytest')
    return None


def _start_fault(call: PytestCall, context: StepContext) -> Finding | None:
    """The error for a call that died before its tests, could not start, or had an internal error."""
    has_collected = call.session.collected.complete
    death = call.main_death
    if death and not death.attempt.id and not has_collected:
        return _crash_outside_tests(call.run, death, ERROR)
    if _was_cut_off(call) or call.deaths or call.session.first(protocol.Abandoned):
        return None  # any other error only follows from that

    if problem := call.session.first(protocol.Problem):
        verb = 'failed' if has_collected else 'could not start'
        finding = runner_error(f'{call.label} {verb}', problem.message, context)
        if quoted := requoted_expression(call.session.args):
            return replace(finding, fix=f'quote the expression: {quoted}')
        return finding
    if not call.began:
        reason = cause_in(call.run.output.tail) or 'it gives no reason'
        return runner_error(f'{call.label} could not start', reason, context)
    return None


def _collection_fault(call: PytestCall, earlier: Sequence[PytestCall], context: StepContext) -> Finding | None:
    """The finding for a call that has not collected all its tests, or has none."""
    if _was_cut_off(call):
        return None
    if not call.session.collected.complete:
        return _unfinished_collection(call)
    if context.is_partial:
        return None
    is_first_on_rank = all(earlier_call.session.rank != call.session.rank for earlier_call in earlier)
    if is_first_on_rank and call.began and call.began.narrowed:
        message = f'{call.label} ran only the failures in a cache from before this build'
        return Finding(Code.NOT_COLLECTED, ERROR, message, fix='drop --last-failed from the first call')
    return _no_tests_fault(call, context)


def _unfinished_collection(call: PytestCall) -> Finding:
    finished = call.finished
    cause = ''
    fix = None
    if finished and finished.other_cause:
        cause = f' ({one_line(finished.other_cause)})'
    elif call.run.is_shell:
        fix = 'use test_paths, which collects on after an error or a crash'
    message = f'{call.label} stopped while it collected{cause}, and no later call made up for it'
    return Finding(Code.NOT_COLLECTED, ERROR, message, fix=fix, stock_fix='')


def _is_empty_part_of_split(call: PytestCall, others: Sequence[PytestCall]) -> bool:
    """Whether the command splits tests by a mark, as into `serial` and `not serial`, and accepts an empty part."""
    mark = parse_arguments(call.session.args).last('-m')
    if mark is None or call.run.status == EXIT_NO_TESTS or call.began is None:
        return False
    for other in others:
        has_same_targets = other.began is not None and other.began.targets == call.began.targets
        other_mark = parse_arguments(other.session.args).last('-m') if has_same_targets else None
        if other_mark == opposite_of(mark):
            return True
    return False


def _no_tests_fault(call: PytestCall, context: StepContext) -> Finding | None:
    """The finding for a call that should have had tests, and has none."""
    run = call.run
    collected = call.session.collected
    if collected.tests or collected.set_aside or call.has_failures or _continues_earlier_call(call):
        return None
    if run.purpose not in (Purpose.SHELL, Purpose.MAIN):
        return None
    if call.session.runner == protocol.UNITTEST and _shares_its_process(call):
        return None  # a runner that calls unittest once for each module

    is_last = call.session is run.sessions[-1] or call.session.is_ranked
    command_tolerates_it = run.status == 0 or not is_last
    if skipped_files := call.uncollected():
        # Skipped files are counted, so they matter only where the shell takes pytest's status 5 for a failure.
        if command_tolerates_it or not run.is_shell:
            return None
        reason = f'{skipped_files[0].id} is skipped ({one_line(skipped_files[0].message)})'
        fix = 'supply what it lacks, or drop that call'
    else:
        reason = 'all its tests are deselected' if any(collected.deselected.values()) else 'it found none'
        fix = 'check its paths, and what it deselects'
    severity = WARNING if command_tolerates_it and context.any_test_passed else ERROR
    return Finding(Code.NO_TESTS, severity, f'{call.label} ran no test: {reason}', fix=fix)


def _exit_status_fault(call: PytestCall) -> Finding | None:
    """The error for a call with a failing exit status that its tests do not account for."""
    status = call.status
    if status is None or status in (0, EXIT_NO_TESTS) or tests_explain_status(call, status):
        return None
    if death := call.main_death:
        return _crash_outside_tests(call.run, death, ERROR)
    finished = call.finished
    if finished is None or _was_cut_off(call):
        return None
    if call.run.stopped and status == EXIT_INTERRUPTED:  # the supervisor has interrupted it
        return None

    if status != finished.status:
        message = f'{call.label} failed after {call.session.runner} had finished its tests: {describe_status(status)}'
    elif finished.other_cause:
        message = f'{call.label} ended with exit status {status}, not by a test: {one_line(finished.other_cause)}'
    else:
        message = f'{call.label} ended with exit status {status}, although none of its tests failed'
    return Finding(Code.EXIT_STATUS, ERROR, message, evidence=last_lines(call.run))


def _crash_outside_tests(run: Run, death: Death, severity: str) -> Finding:
    message = f'a {death.session.runner} process ended outside any test: {death.attempt.message}'
    top_of_stack = death.attempt.stack.splitlines()[:_EVIDENCE_LINES]
    evidence = tuple(one_line(line) for line in top_of_stack) or last_lines(run)
    return Finding(Code.CRASH_OUTSIDE_TESTS, severity, message, evidence=evidence)


def _was_cut_off(call: PytestCall) -> bool:
    """Whether the supervisor, a signal or the failure of another rank has ended a call."""
    if call.run.stopped and not call.run.is_shell:
        return True
    if call.session.main.ended_in_order:
        return False
    return call.run.was_cut_off or call.first_failure is not None


def _continues_earlier_call(call: PytestCall) -> bool:
    """Whether a call has --last-failed or --stepwise, and so may rightly have no tests."""
    return parse_arguments(call.session.args).continues_earlier_call


def _shares_its_process(call: PytestCall) -> bool:
    pids = [session.main.pid for session in call.run.sessions]
    return pids.count(call.session.main.pid) > 1


def _status_matters_to_shell(call: PytestCall) -> bool:
    """Whether a call is written in the shell command as it ran, and nothing there discards its exit status."""
    command = as_written(call.run.command)
    for written in command.calls:
        if list(written.args) == call.session.args and not written.fallback:
            return not what_discards_status(command, written)
    return False
