"""The tests of a run that resumes another."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from eb_testdeps.findings import NOTE, Code, Finding
from eb_testdeps.ledger.calls import covers
from eb_testdeps.record.model import FAILURES, UNSETTLED, TestResult
from eb_testdeps.words import some


def continued(earlier: Sequence[TestResult], new: Sequence[TestResult]) -> list[TestResult]:
    """The earlier tests with their new outcomes, and the tests that are new."""
    if not earlier:
        return list(new)
    ran = {(test.group, test.id) for test in new}
    files = {(test.group, test.file) for test in new}
    tests = {(test.group, test.id): test for test in earlier if not _is_gone(test, ran, files)}
    #: The files of which only a part has run again.
    parts = {(test.group, test.file) for key, test in tests.items() if key not in ran and test.outcome != 'deselected'}
    for test in new:
        old = tests.get((test.group, test.id))
        if old and old.outcome in FAILURES and not old.uncollected:
            test = _after_failure(old, test, alone=(test.group, test.file) in parts)
        tests[test.group, test.id] = test
    return list(tests.values())


def passed_alone(earlier: Sequence[TestResult], new: Sequence[TestResult]) -> Iterator[Finding]:
    """A note on failures that have passed without the tests that ran before them, and that may have caused them."""
    ran = {(test.group, test.id): test.outcome for test in new}
    failed = (test for test in earlier if test.outcome in FAILURES)
    passed = [test.id for test in failed if ran.get((test.group, test.id)) in ('passed', 'flaky')]
    if passed and any(test.outcome == 'passed' and (test.group, test.id) not in ran for test in earlier):
        message = f'{some(passed, 2)} failed at first, and passed without the tests that had passed before'
        fix = 'if one of those may have caused the failure, test again without --resume'
        yield Finding(Code.PASSED_ALONE, NOTE, message, fix=fix)


def _is_gone(test: TestResult, ran: set[tuple[str, str]], files: set[tuple[str, str]]) -> bool:
    """Whether an entry that was due has given way to others: a file to its tests, or a test to one of a new id."""
    if (test.group, test.id) in ran:
        return False
    if test.uncollected and any(group == test.group and covers(test.id, file) for group, file in files):
        return True
    return test.outcome in UNSETTLED and (test.group, test.file) in files


def _after_failure(old: TestResult, new: TestResult, alone: bool) -> TestResult:
    if new.outcome in ('passed', 'flaky'):
        return replace(old, outcome='flaky', seconds=new.seconds)
    if new.outcome == 'not-run':
        return old
    if new.outcome in ('skipped', 'xfailed') and alone:  # as a test does that depends on another
        why = f'it failed, and was {new.outcome} without the rest of its file: {new.message}'
        return TestResult(new.id, 'not-run', new.group, message=why, shared=True)
    return new
