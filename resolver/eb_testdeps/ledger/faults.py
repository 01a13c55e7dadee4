"""What is wrong with a pytest call itself, beyond the outcomes of its tests."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from eb_testdeps.inside import protocol
from eb_testdeps.ledger.calls import PytestCall
from eb_testdeps.ledger.deaths import Death
from eb_testdeps.ledger.model import Purpose, Run
from eb_testdeps.model.findings import ERROR, WARNING, Code, Finding
from eb_testdeps.model.hints import cause_in, hints_for
from eb_testdeps.shell.flow import what_discards_status
from eb_testdeps.shell.pytest_args import parse_arguments, with_its_quotes
from eb_testdeps.shell.reader import as_written
from eb_testdeps.support.processes import describe_status
from eb_testdeps.support.text import one_line, uncoloured

SEE_OUTPUT = "read the tests' output in the log"
#: pytest's exit statuses.
TESTS_FAILED, INTERRUPTED, NO_TESTS = 1, 2, 5


@dataclass(frozen=True)
class Context:
    """What a call's faults depend on, from outside the call."""

    #: The step runs a part of the suite, such as a shard, so a call may well have no tests.
    partial: bool
    #: Some test of the step has passed.
    any_passed: bool
    #: The version of pytest that the check has found.
    pytest: str | None
    #: The fix for an error's message, if it tells what is missing.
    fix_for: Callable[[str], str | None]


def faults_of(
    call: PytestCall, earlier: Sequence[PytestCall], later: Sequence[PytestCall], context: Context
) -> Iterator[Finding]:
    """`earlier` and `later` are the step's other calls."""
    session = call.session
    if any(process.cut for process in session.processes):
        message = 'the ledger could not be written to its end, so the tests after that are not counted'
        yield Finding(Code.LEDGER_LOST, ERROR, message, fix="make room on the disk that holds EasyBuild's log")
        return
    if fault := session.first(protocol.Fault):
        yield own_fault(fault.message)
        return
    if session.first(protocol.Eluded):
        message = f'{_shown(call)} has a runner of its own, which ran tests where they cannot be counted'
        yield Finding(Code.UNCOUNTED, WARNING, message, fix='let it run them in one process, or through pytest')
        return
    for death in call.deaths:
        if not death.attempt.id and death.process is not session.main:  # xdist gives its tests to other workers
            yield _died_outside_tests(call.run, death, WARNING)
    finding = _of_start(call, context) or _of_collection(call, earlier, context) or _of_end(call)
    if finding is None:
        return
    # A composed run goes on where another has ended. That completes a collection, but repeats nothing.
    can_be_made_up = call.run.is_shell or finding.code == Code.NOT_COLLECTED
    if not can_be_made_up or not any(other.repeats(call) for other in later):
        yield finding
    elif finding.code != Code.NOT_COLLECTED:
        yield replace(finding, severity=WARNING, message=f'{finding.message}; a retry made up for it', fix=None)


def own_fault(error: str) -> Finding:
    """A fault in our code costs our count, and never the tests' result."""
    message = f'eb-testdeps has failed ({one_line(error)}), so the tests are not counted and their exit status decides'
    return Finding(Code.UNCOUNTED, WARNING, message, fix='report this to the makers of eb-testdeps, with the log')


def explains(call: PytestCall, status: int) -> bool:
    """Whether the call's failed and unrun tests, which are judged as tests, are the whole cause of an exit status."""
    finished = call.finished
    if finished and status != finished.status:
        return False
    if call.session.first(protocol.Abandoned):
        return True
    by_failures = status in (TESTS_FAILED, INTERRUPTED) and call.has_failures
    if finished is None:
        death = _main_death(call)
        return by_failures or bool(death and death.attempt.id) or call.blame is not None
    return not finished.other_cause and (by_failures or bool(call.deaths))


def last_lines(run: Run) -> tuple[str, ...]:
    """The end of a command's output, as evidence."""
    return tuple(f'| {one_line(line)}' for line in uncoloured(run.output.tail).splitlines() if line.strip())[-3:]


def could_not_start(what: str, reason: str, context: Context, verb: str = 'could not start') -> Finding:
    """For a pytest that has stopped with an error of its own."""
    guesses = (f'{hint} (a guess)' for hint in hints_for(reason))
    fix = context.fix_for(reason) or next(guesses, SEE_OUTPUT)
    return Finding(Code.PYTEST_FAILED, ERROR, f'{what} {verb}: {one_line(reason, 300)}', fix=fix)


def _shown(call: PytestCall) -> str:
    return f'`{one_line(" ".join(call.session.words), 89)}`'


def _main_death(call: PytestCall) -> Death | None:
    return next((death for death in call.deaths if death.process is call.session.main), None)


def _was_cut_off(call: PytestCall) -> bool:
    """Whether we, a signal or the failure of another rank has ended it."""
    from_outside = call.run.was_cut_off or call.blame is not None
    return from_outside and not call.session.main.ended_in_order or bool(call.run.stopped) and not call.run.is_shell


def _died_outside_tests(run: Run, death: Death, severity: str) -> Finding:
    message = f'a {death.session.runner} process ended outside any test: {death.attempt.message}'
    evidence = tuple(map(one_line, death.attempt.stack.splitlines()[:3])) or last_lines(run)
    return Finding(Code.CRASH_OUTSIDE_TESTS, severity, message, evidence=evidence, fix=SEE_OUTPUT)


def _of_start(call: PytestCall, context: Context) -> Finding | None:
    """It died before its tests, could not start, or broke down."""
    complete, death = call.session.collected.complete, _main_death(call)
    if death and not death.attempt.id and not complete:
        return _died_outside_tests(call.run, death, ERROR)
    if _was_cut_off(call) or call.deaths or call.session.first(protocol.Abandoned):  # any other error follows from that
        return None
    problem = call.session.first(protocol.Problem)
    if problem:
        finding = could_not_start(_shown(call), problem.message, context, 'failed' if complete else 'could not start')
        quoted = with_its_quotes(call.session.args)
        return replace(finding, fix=f'quote the expression: {quoted}') if quoted else finding
    if not call.began:
        return could_not_start(_shown(call), cause_in(call.run.output.tail) or 'it gives no reason', context)
    return None


def _of_collection(call: PytestCall, earlier: Sequence[PytestCall], context: Context) -> Finding | None:
    """It has not come to know all its tests, or has none."""
    collected = call.session.collected
    if _was_cut_off(call):
        return None
    if not collected.complete:
        finished = call.finished
        why = f' ({one_line(finished.other_cause)})' if finished and finished.other_cause else ''
        message = f'{_shown(call)} stopped while it collected{why}, and no later call made up for it'
        fix = SEE_OUTPUT
        if call.run.is_shell and not why:
            fix = 'use test_paths, which collects on after an error or a crash'
        return Finding(Code.NOT_COLLECTED, ERROR, message, fix=fix, stock_fix=SEE_OUTPUT)
    if context.partial:
        return None
    if call.began and call.began.narrowed and not any(other.session.rank == call.session.rank for other in earlier):
        message = f'{_shown(call)} ran only the failures in a cache from before this build'
        return Finding(Code.NOT_COLLECTED, ERROR, message, fix='drop --last-failed from the first call')
    return _of_empty_call(call, context)


def _of_empty_call(call: PytestCall, context: Context) -> Finding | None:
    collected, run, skipped = call.session.collected, call.run, call.uncollected()
    is_retry = parse_arguments(call.session.args).goes_on
    if collected.tests or collected.set_aside or call.has_failures or is_retry:
        return None
    if call.session.runner == protocol.UNITTEST and _shares_its_process(call):  # a runner that takes module by module
        return None
    is_last = call.session is run.sessions[-1] or call.session.is_ranked
    is_allowed = run.status == 0 or not is_last
    # Files that skip are counted, so they matter only where the command takes pytest's status 5 for a failure.
    if run.purpose not in (Purpose.SHELL, Purpose.MAIN) or skipped and (is_allowed or not run.is_shell):
        return None
    if skipped:
        why = f'{skipped[0].id} is skipped ({one_line(skipped[0].message)})'
        fix = 'supply what it lacks, or drop that call'
    else:
        why = 'all its tests are deselected' if any(collected.deselected.values()) else 'it found none'
        fix = 'check its paths, and what it deselects'
    severity = WARNING if is_allowed and context.any_passed else ERROR
    return Finding(Code.NO_TESTS, severity, f'{_shown(call)} ran no test: {why}', fix=fix)


def calls_that_need_a_test(calls: Sequence[PytestCall]) -> Iterator[str]:
    """Those that had none, and would end the command with pytest's status for that."""
    for call in calls:
        collected, run = call.session.collected, call.run
        if not collected.complete or collected.tests or collected.set_aside or call.uncollected():
            continue
        command = as_written(run.command)
        written = [each for each in command.calls if list(each.args) == call.session.args and not each.fallback]
        counts_in_shell = run.is_shell and written and not what_discards_status(command, written[0])
        if run.purpose is Purpose.MAIN:
            yield f'the group {run.group}' if run.group else 'pytest'
        elif counts_in_shell and not parse_arguments(call.session.args).goes_on:
            yield _shown(call)


def _shares_its_process(call: PytestCall) -> bool:
    pids = [session.main.started.pid for session in call.run.sessions]
    return pids.count(call.session.main.started.pid) > 1


def _of_end(call: PytestCall) -> Finding | None:
    """It has a failing exit status that its tests do not account for."""
    status, death = call.status, _main_death(call)
    if status is None or status in (0, NO_TESTS) or explains(call, status):
        return None
    if death:
        return _died_outside_tests(call.run, death, ERROR)
    finished = call.finished
    if finished is None or _was_cut_off(call) or call.run.stopped and status == INTERRUPTED:
        return None
    if status != finished.status:
        message = f'{_shown(call)} failed after {call.session.runner} had finished its tests: {describe_status(status)}'
    elif finished.other_cause:
        message = f'{_shown(call)} ended with exit status {status}, not by a test: {one_line(finished.other_cause)}'
    else:
        message = f'{_shown(call)} ended with exit status {status}, although none of its tests failed'
    return Finding(Code.EXIT_STATUS, ERROR, message, evidence=last_lines(call.run), fix=SEE_OUTPUT)
