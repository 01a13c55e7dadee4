"""The tests of a run that resumes another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from eb_testdeps.ledger.calls import covers
from eb_testdeps.record.model import FAILURES, UNSETTLED, TestResult

_PASSED_ALONE = 'it failed, and has passed since, but not yet behind the tests that ran before it'


def continued(earlier: Sequence[TestResult], new: Sequence[TestResult], clears_failures: bool) -> list[TestResult]:
    """The earlier tests with their new outcomes, and the tests that are new. `clears_failures` is as in `Resumed`."""
    if not earlier:
        return list(new)
    ran = {(test.group, test.id) for test in new}
    files = {(test.group, test.file) for test in new}
    tests = {(test.group, test.id): test for test in earlier if not _is_gone(test, ran, files)}
    #: The files of which only a part has run again.
    parts = {(test.group, test.file) for key, test in tests.items() if key not in ran and test.outcome != 'deselected'}
    for test in new:
        old = tests.get((test.group, test.id))
        if old and not old.uncollected and (old.outcome in FAILURES or old.first_failure):
            test = _after_failure(old, test, clears_failures, alone=(test.group, test.file) in parts)
        tests[test.group, test.id] = test
    return list(tests.values())


def _is_gone(test: TestResult, ran: set[tuple[str, str]], files: set[tuple[str, str]]) -> bool:
    """Whether an entry that was due has given way to others: a file to its tests, or a test to one of a new id."""
    if (test.group, test.id) in ran:
        return False
    if test.uncollected and any(group == test.group and covers(test.id, file) for group, file in files):
        return True
    return test.outcome in UNSETTLED and (test.group, test.file) in files


def awaiting_earlier_tests(failed: TestResult) -> TestResult:
    """A failure that has passed since, and still has to do so behind all the tests that ran before it."""
    failure = failed.first_failure or failed.message
    return replace(failed, outcome='not-run', message=_PASSED_ALONE, first_failure=failure, shared=True)


def _after_failure(old: TestResult, new: TestResult, clears_failures: bool, alone: bool) -> TestResult:
    failure = old.first_failure or old.message
    if new.outcome == 'not-run':
        return old
    if new.outcome in ('passed', 'flaky', 'xpassed') and not clears_failures:
        return awaiting_earlier_tests(old)
    if new.outcome in ('passed', 'flaky'):
        retry = new.retry or 'it failed in an earlier run'
        passed = replace(old, outcome='flaky', seconds=new.seconds, message=failure, retry=retry)
        return replace(passed, first_failure='', shared=False, leaves=new.leaves)
    if new.outcome in ('skipped', 'xfailed') and alone:  # as one does that depends on another
        why = f'it failed, and was {new.outcome} without the tests before it: {new.message}'
        return TestResult(new.id, 'not-run', new.group, message=why, shared=True)
    return new
