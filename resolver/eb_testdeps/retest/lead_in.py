"""Clear the failures that a sample, a shard or a resumed run has only because it leaves out tests of the same file."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from eb_testdeps.inside.protocol import Choice
from eb_testdeps.ledger.resumed import awaiting_earlier_tests
from eb_testdeps.ledger.verdict import with_verdict
from eb_testdeps.model.findings import Code
from eb_testdeps.record.causes import cause_key
from eb_testdeps.record.model import CANCELLED, FAILURES, Record, TestResult

#: How many tests before a failing one are tried with it. A file of jax's has thousands.
LEAD_IN = 100
_WHY = 'it needs an earlier test of its file, which this run had left out'

#: Runs the chosen tests of each group, in a fresh source.
Runner = Callable[[Mapping[str, Choice]], Record]


def suspects(record: Record, earlier: Record | None) -> list[TestResult]:
    """The failures that the whole suite may not have. `earlier` is the run that this one resumes."""
    is_part = record.is_sample or record.scope or record.resumed
    if record.verdict == CANCELLED or not is_part or record.noted(Code.GAVE_UP):
        return []
    then = {test.label: test for test in earlier.tests} if earlier else {}
    failed = (test for test in record.having('failed', 'error') if not test.uncollected)
    return [test for test in failed if not _is_known(test, then.get(test.label))]


def _is_known(failure: TestResult, earlier: TestResult | None) -> bool:
    """Whether it has failed like this before, or has now failed behind all the tests before it."""
    if earlier is None:
        return False
    is_same = earlier.outcome in FAILURES and cause_key(earlier.message) == cause_key(failure.message)
    return is_same or bool(earlier.first_failure)


def with_needs_met(record: Record, failed: list[TestResult], earlier: Record | None, run: Runner) -> Record:
    """The record without the failures of tests that pass behind those tests, and fail again without them.

    `failed` are its `suspects`. Passing once proves nothing: a test that another file's test breaks would do that too.
    """
    behind = run(_choices(failed, LEAD_IN))
    if behind.verdict == CANCELLED:
        return _cancelled_like(record, behind)
    passing = _among(failed, behind.having('passed'))
    if not passing:
        return record
    alone = run(_choices(passing, 0))
    if alone.verdict == CANCELLED:
        return _cancelled_like(record, alone)
    needy = _among(passing, alone.having(*FAILURES))
    old_failures = {test.label: test for test in earlier.having(*FAILURES)} if earlier else {}
    tests = []
    for test in record.tests:
        if test in needy and test.label in old_failures:
            test = awaiting_earlier_tests(old_failures[test.label])
        elif test in needy:
            test = replace(test, outcome='flaky', retry=_WHY)
        tests.append(test)
    return with_verdict(replace(record, tests=tuple(tests))) if needy else record


def _cancelled_like(record: Record, cancelled_try: Record) -> Record:
    findings = (*cancelled_try.noted(Code.CANCELLED), *record.findings)
    return with_verdict(replace(record, findings=findings))


def _choices(tests: list[TestResult], lead_in: int) -> dict[str, Choice]:
    choices = {}
    for group in {test.group for test in tests}:
        ids = [test.id for test in tests if test.group == group]
        files = sorted({test.file for test in tests if test.group == group})
        choices[group] = Choice(select=ids, only_files=files, in_order=True, lead_in=lead_in)
    return choices


def _among(tests: list[TestResult], others: list[TestResult]) -> list[TestResult]:
    labels = {other.label for other in others}
    return [test for test in tests if test.label in labels]
