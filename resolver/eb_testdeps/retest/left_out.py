"""Clear the failures that a sample or a shard has only because it leaves out earlier tests of the same file."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from eb_testdeps.inside.protocol import Choice
from eb_testdeps.ledger.verdict import judge
from eb_testdeps.record.model import CANCELLED, FAILED, FAILURES, Record, TestResult

#: How many tests before a failing one are tried with it. A file of jax's has thousands.
LEAD_IN = 100
_WHY = 'it needs an earlier test of its file, which this part of the suite leaves out'

#: Runs the chosen tests of each group, in a fresh source.
Runner = Callable[[Mapping[str, Choice]], Record]


def suspects(record: Record) -> list[TestResult]:
    """The failures that the whole suite may not have."""
    if record.verdict != FAILED or not (record.is_sample or record.scope):
        return []
    return [test for test in record.having('failed', 'error') if not test.uncollected]


def with_needs_met(record: Record, run: Runner) -> Record:
    """The record in which a test has passed on retry, if it passes behind those tests and fails again without them.

    Passing once proves nothing: a test that another file's test breaks would do that too.
    """
    failed = suspects(record)
    behind = run(_choices(failed, LEAD_IN))
    passing = _among(failed, behind.having('passed'))
    if not passing or behind.verdict == CANCELLED:
        return record
    needy = _among(passing, run(_choices(passing, 0)).having(*FAILURES))
    tests = [replace(test, outcome='flaky', retry=_WHY) if test in needy else test for test in record.tests]
    return judge(replace(record, tests=tuple(tests))) if needy else record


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
