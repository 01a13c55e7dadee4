"""Clear the failures that a partial run has only because it leaves out earlier tests of the same file.

A sample, a shard and a resumed run are partial. The lead-in of a test is the tests that come before it in its file.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from eb_testdeps.inside.protocol import Choice
from eb_testdeps.ledger.resumed import awaiting_earlier_tests
from eb_testdeps.ledger.verdict import with_verdict
from eb_testdeps.model.findings import Code
from eb_testdeps.record.causes import cause_key
from eb_testdeps.record.model import CANCELLED, FAILURES, Record, TestResult

#: At most this many earlier tests run with a failed one. A test file of jax has thousands.
MAX_LEAD_IN = 100
_RETRY_REASON = 'it needs an earlier test of its file, which this run had left out'

#: Runs the chosen tests of each group, in a fresh copy of the source.
Runner = Callable[[Mapping[str, Choice]], Record]


def failures_to_recheck(record: Record, earlier: Record | None) -> list[TestResult]:
    """The failures that a run of the whole suite may not have. `earlier` is the run that `record` resumes."""
    is_partial = record.is_sample or bool(record.scope) or bool(record.resumed)
    if record.verdict == CANCELLED or not is_partial or record.findings_with(Code.GAVE_UP):
        return []
    earlier_results = {}
    if earlier:
        earlier_results = {test.label: test for test in earlier.tests}
    failures = []
    for test in record.having('failed', 'error'):
        if not test.uncollected and not _is_confirmed(test, earlier_results.get(test.label)):
            failures.append(test)
    return failures


def recheck_with_lead_in(record: Record, failures: list[TestResult], earlier: Record | None, run: Runner) -> Record:
    """Clear each of the `failures` that passes after its lead-in, and fails again without it.

    The pass alone proves nothing: a test that is broken by a test of another file would pass too.
    """
    with_lead_in = run(_choices_by_group(failures, lead_in=MAX_LEAD_IN))
    if with_lead_in.verdict == CANCELLED:
        return _as_cancelled(record, with_lead_in)
    passed = _with_same_label(failures, with_lead_in.having('passed'))
    if not passed:
        return record

    without_lead_in = run(_choices_by_group(passed, lead_in=0))
    if without_lead_in.verdict == CANCELLED:
        return _as_cancelled(record, without_lead_in)
    need_lead_in = _with_same_label(passed, without_lead_in.having(*FAILURES))
    if not need_lead_in:
        return record

    earlier_failures = {}
    if earlier:
        earlier_failures = {test.label: test for test in earlier.having(*FAILURES)}
    tests = []
    for test in record.tests:
        if test not in need_lead_in:
            tests.append(test)
        elif test.label in earlier_failures:
            tests.append(awaiting_earlier_tests(earlier_failures[test.label]))
        else:
            tests.append(replace(test, outcome='flaky', retry=_RETRY_REASON))
    return with_verdict(replace(record, tests=tuple(tests)))


def _is_confirmed(failure: TestResult, earlier_result: TestResult | None) -> bool:
    """Whether the test has failed in the same way before, or has now failed after all the tests that precede it."""
    if earlier_result is None:
        return False
    if earlier_result.first_failure:
        return True
    return earlier_result.outcome in FAILURES and cause_key(earlier_result.message) == cause_key(failure.message)


def _as_cancelled(record: Record, cancelled_recheck: Record) -> Record:
    findings = (*cancelled_recheck.findings_with(Code.CANCELLED), *record.findings)
    return with_verdict(replace(record, findings=findings))


def _choices_by_group(tests: list[TestResult], lead_in: int) -> dict[str, Choice]:
    choices = {}
    for group in {test.group for test in tests}:
        in_group = [test for test in tests if test.group == group]
        ids = [test.id for test in in_group]
        files = sorted({test.file for test in in_group})
        choices[group] = Choice(select=ids, only_files=files, in_order=True, lead_in=lead_in)
    return choices


def _with_same_label(tests: list[TestResult], results: list[TestResult]) -> list[TestResult]:
    """The `tests` that also occur in the `results` of another run."""
    labels = {result.label for result in results}
    return [test for test in tests if test.label in labels]
