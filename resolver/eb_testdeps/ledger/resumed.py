"""Merge the outcomes of a run with those of the earlier run that it resumes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from eb_testdeps.ledger.calls import covers
from eb_testdeps.record.model import FAILURES, UNSETTLED, TestResult

#: A group's name, and a test's id or a file's path.
_Key = tuple[str, str]


def merge_with_earlier(
    earlier: Sequence[TestResult], new: Sequence[TestResult], clears_failures: bool
) -> list[TestResult]:
    """The earlier tests with their new outcomes, followed by the new tests. `Resumed` explains `clears_failures`."""
    if not earlier:
        return list(new)
    new_tests = {(test.group, test.id) for test in new}
    new_files = {(test.group, test.file) for test in new}

    merged: dict[_Key, TestResult] = {}
    for test in earlier:
        key = (test.group, test.id)
        if key in new_tests or not _is_superseded(test, new_files):
            merged[key] = test
    partly_rerun_files = set()
    for key, test in merged.items():
        if key not in new_tests and test.outcome != 'deselected':
            partly_rerun_files.add((test.group, test.file))

    for test in new:
        key = (test.group, test.id)
        old = merged.get(key)
        if old and _has_unresolved_failure(old):
            ran_alone = (test.group, test.file) in partly_rerun_files
            merged[key] = _result_after_failure(old, test, clears_failures=clears_failures, ran_alone=ran_alone)
        else:
            merged[key] = test
    return list(merged.values())


def awaiting_earlier_tests(failed: TestResult) -> TestResult:
    """Mark a failed test that has since passed alone as not run: it still has to pass after the tests before it."""
    return replace(
        failed,
        outcome='not-run',
        message='it failed, and has passed since, but not yet behind the tests that ran before it',
        first_failure=failed.first_failure or failed.message,
        shared=True,
    )


def _is_superseded(test: TestResult, new_files: set[_Key]) -> bool:
    """Whether an entry that has not run again has given way: a file to its tests, or a test to one with a new id."""
    if test.uncollected and any(group == test.group and covers(test.id, file) for group, file in new_files):
        return True
    return test.outcome in UNSETTLED and (test.group, test.file) in new_files


def _has_unresolved_failure(test: TestResult) -> bool:
    if test.uncollected:
        return False
    return test.outcome in FAILURES or bool(test.first_failure)


def _result_after_failure(old: TestResult, new: TestResult, *, clears_failures: bool, ran_alone: bool) -> TestResult:
    """The result of a test that had failed in the earlier run. `ran_alone` is true if not all its file ran again."""
    if new.outcome == 'not-run':
        return old
    if new.outcome in ('passed', 'flaky', 'xpassed') and not clears_failures:
        return awaiting_earlier_tests(old)
    if new.outcome in ('passed', 'flaky'):
        return replace(
            old,
            outcome='flaky',
            seconds=new.seconds,
            message=old.first_failure or old.message,
            retry=new.retry or 'it failed in an earlier run',
            first_failure='',
            shared=False,
            leaves=new.leaves,
        )
    if new.outcome in ('skipped', 'xfailed') and ran_alone:  # a test may skip only because another has not run
        message = f'it failed, and was {new.outcome} without the tests before it: {new.message}'
        return TestResult(new.id, 'not-run', new.group, message=message, shared=True)
    return new
