"""The tests that were running when a run was ended from outside. If one of them hangs, that is how it gets a name."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from eb_testdeps.ledger.calls import PytestCall
from eb_testdeps.ledger.deaths import without_pytest
from eb_testdeps.ledger.model import Run
from eb_testdeps.ledger.scripts import shown
from eb_testdeps.model.findings import Code, Finding
from eb_testdeps.record.causes import frames_of
from eb_testdeps.record.model import TestResult
from eb_testdeps.support.text import joined, some

_TESTS_SHOWN = 4
_FRAMES_SHOWN = 3


def running_tests(runs: Sequence[Run], calls: Sequence[PytestCall]) -> dict[str, str]:
    """The stack of each, by its id; or that of a file that was being collected. A script that is starting has none."""
    stacks = {}
    for run in runs:
        if run.was_cut_off:
            starting = (script for script in run.scripts if not script.has_reached_tests and not script.ended)
            stacks.update(dict.fromkeys(map(shown, starting), ''))
    for call in calls:
        if not call.run.was_cut_off:
            continue
        dead = {death.process for death in call.deaths}
        for process in call.session.processes:
            if process.activity and not process.ended_in_order and process not in dead:
                words = process.last_words
                stacks[process.activity] = without_pytest(words.stack or words.stack_at_sigterm)
    return stacks


def with_stacks(tests: Iterable[TestResult], stacks: Mapping[str, str]) -> Iterator[TestResult]:
    """The tests, each running one with its stack."""
    for test in tests:
        if test.outcome == 'not-run' and test.id in stacks:
            test = replace(test, stack=stacks[test.id])
        yield test


def naming_running_tests(stop: Finding, stacks: Mapping[str, str]) -> Finding:
    """The finding that says why the run has ended, with where each process was by then."""
    if not stacks:
        return stop
    evidence = []
    for test, stack in list(stacks.items())[:_TESTS_SHOWN]:
        frames = ', called from '.join(frames_of(stack)[:_FRAMES_SHOWN])
        evidence.append(joined(', at ', f'running: {test}', frames))
    if stop.code != Code.CANCELLED:
        return replace(stop, evidence=(*stop.evidence, *evidence))
    fix = 'if that hangs, leave it out; or else allow more time, and run the tests again'
    return replace(stop, message=f'{stop.message} during {some(stacks, 2)}', evidence=tuple(evidence), fix=fix)
