"""Name the tests that were running when a run was stopped. Without a time limit, only this shows which test hangs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from eb_testdeps.ledger.calls import PytestCall
from eb_testdeps.ledger.deaths import without_pytest_frames
from eb_testdeps.ledger.model import Run
from eb_testdeps.model.findings import Code, Finding
from eb_testdeps.record.causes import frames_of
from eb_testdeps.record.model import TestResult
from eb_testdeps.support.text import joined, some

_TESTS_SHOWN = 4
_FRAMES_SHOWN = 3


def stacks_of_running_tests(runs: Sequence[Run], calls: Sequence[PytestCall]) -> dict[str, str]:
    """The Python stack of each test that was running, and of each file that was being collected, by its id.

    A test script that had not reached its tests is listed by its command, with an empty stack.
    """
    stacks = {}
    for run in runs:
        if not run.was_cut_off:
            continue
        for script in run.scripts:
            if not script.has_reached_tests and not script.ended:
                stacks[script.label] = ''
    for call in calls:
        if not call.run.was_cut_off:
            continue
        dead_processes = {death.process for death in call.deaths}
        for process in call.session.processes:
            if process.activity and not process.ended_in_order and process not in dead_processes:
                stack = process.crash_output.stack or process.crash_output.stack_at_sigterm
                stacks[process.activity] = without_pytest_frames(stack)
    return stacks


def with_stacks(tests: Iterable[TestResult], stacks: Mapping[str, str]) -> Iterator[TestResult]:
    """Give each test that was running its stack."""
    for test in tests:
        if test.outcome == 'not-run' and test.id in stacks:
            test = replace(test, stack=stacks[test.id])
        yield test


def with_running_tests(stop: Finding, stacks: Mapping[str, str]) -> Finding:
    """Add the running tests and their innermost frames to the finding that says why the run was stopped."""
    if not stacks:
        return stop
    evidence = []
    for test in list(stacks)[:_TESTS_SHOWN]:
        frames = frames_of(stacks[test])[:_FRAMES_SHOWN]
        location = ', called from '.join(frames)
        evidence.append(joined(', at ', f'running: {test}', location))
    if stop.code != Code.CANCELLED:
        return replace(stop, evidence=(*stop.evidence, *evidence))
    return replace(
        stop,
        message=f'{stop.message} during {some(stacks, 2)}',
        evidence=tuple(evidence),
        fix='if that hangs, leave it out; or else allow more time, and run the tests again',
    )
