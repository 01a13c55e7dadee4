"""Runs side by side: what differs in each from the first."""

from __future__ import annotations

import datetime
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Optional

from eb_testdeps.record.model import CANCELLED, FAILED, FAILURES, OUTCOMES, Record, TestResult

#: The kinds of change in a test, in the order in which they are shown.
KINDS = (
    'newly failing',
    'newly flaky',
    'newly skipped',
    'newly deselected',
    'newly not run',
    'vanished',
    'fixed',
    'no longer failing',
    'new',
)
_NEWLY = {
    'flaky': 'newly flaky',
    'skipped': 'newly skipped',
    'deselected': 'newly deselected',
    'not-run': 'newly not run',
}
#: What stands for a test of which a log does not tell whether it has failed.
UNKNOWN = '?'
#: Names whose value is not the same in all runs, each with its value in every run.
Differences = Mapping[str, list[Optional[str]]]


@dataclass(frozen=True)
class LoggedRun(Record):
    """What a log shows of a run. Its `tests` are only the failures, and may be whole suites."""

    #: The numbers in the runner's own summary.
    told_counts: Mapping[str, int] = field(default_factory=dict)
    #: It shows that no other test than these has failed.
    names_all_failures: bool = False

    @property
    def counts(self) -> dict[str, int]:
        """Those of the summary; none if the log lacks that."""
        return {outcome: self.told_counts.get(outcome, 0) for outcome in OUTCOMES if self.told_counts}


@dataclass(frozen=True)
class Column:
    """One of the runs that are compared."""

    label: str
    record: Record
    #: The tests of each kind of change; empty for the first run.
    changes: Mapping[str, list[TestResult]]
    #: Of several runs that failed or were cancelled, this one failed first, and may have brought the others down.
    failed_first: bool = False
    #: How many of the first run's tests it has too; None for the first run.
    shared: int | None = None


@dataclass(frozen=True)
class Comparison:
    """The runs, and how what they ran on differs."""

    columns: Sequence[Column]
    #: For each of 'settings', 'modules', 'packages' and 'variables'.
    differences: Mapping[str, Differences]
    #: If one of the runs is a log: each test or suite that has failed anywhere, with its outcome in every run.
    failures: Differences = field(default_factory=dict)
    #: The labels of the first run's tests, apart from those outside its sample; None if one of the runs is a log.
    first_tests: Collection[str] | None = None


def compare(named: Sequence[tuple[str, Record]]) -> Comparison:
    """Compare runs, each given with its label, with the first of them."""
    records = [record for _, record in named]
    if any(isinstance(record, LoggedRun) for record in records):
        return _by_failures(named)
    first_to_fail, first_tests = _first_to_fail(records), _labels(records[0])
    columns: list[Column] = []
    for label, record in named:
        column = Column(label, record, {}, failed_first=record is first_to_fail)
        if columns:
            shared = first_tests & _labels(record)
            column = replace(column, changes=_changes(records[0], record), shared=len(shared))
        columns.append(column)
    facts = [_facts(record) for record in records]
    differences = {topic: _differences([each[topic] for each in facts]) for topic in facts[0]}
    return Comparison(columns, differences, first_tests=first_tests)


def _labels(record: Record) -> set[str]:
    return {test.label for test in record.tests if not test.is_outside_sample}


def _by_failures(named: Sequence[tuple[str, Record]]) -> Comparison:
    """A log names no test that has passed, and does not say what it ran on."""
    failed = _under_common_names([record.having(*FAILURES) for _, record in named])
    absent = [None if _knows_all_failures(record) else UNKNOWN for _, record in named]
    columns = [Column(*named[0], changes={})]
    for (label, record), own, unknown in zip(named[1:], failed[1:], absent[1:]):
        changes = {
            'newly failing': [test for name, test in own.items() if name not in failed[0] and not absent[0]],
            'no longer failing': [test for name, test in failed[0].items() if name not in own and not unknown],
        }
        columns.append(Column(label, record, {kind: tests for kind, tests in changes.items() if tests}))
    names = dict.fromkeys(name for own in failed for name in own)
    rows = {name: [own[name].outcome if name in own else other for own, other in zip(failed, absent)] for name in names}
    commonest_first = dict(sorted(rows.items(), key=lambda row: -sum(outcome in FAILURES for outcome in row[1])))
    return Comparison(columns, differences={}, failures=commonest_first)


def _knows_all_failures(record: Record) -> bool:
    return (
        record.names_all_failures
        if isinstance(record, LoggedRun)
        else _is_whole(record) and not record.having('not-run')
    )


def _under_common_names(of_each_run: Sequence[Sequence[TestResult]]) -> list[dict[str, TestResult]]:
    """The paths in a log start from pytest's folder. So a name that ends a longer one is taken for that."""
    longer: dict[str, str] = {}
    for label in sorted({test.label for tests in of_each_run for test in tests}, key=len, reverse=True):
        path, separator, rest = label.partition('::')
        parts = path.split('/')
        whole = longer.setdefault(label, label)
        for start in range(1, len(parts)) if separator else ():
            longer.setdefault('/'.join(parts[start:]) + separator + rest, whole)
    named = [{longer[test.label]: test for test in tests} for tests in of_each_run]
    return [own if len(own) == len(tests) else {t.label: t for t in tests} for own, tests in zip(named, of_each_run)]


def _first_to_fail(records: Sequence[Record]) -> Record | None:
    if sum(record.verdict in (FAILED, CANCELLED) for record in records) < 2:
        return None
    return min((record for record in records if record.verdict == FAILED), key=_end_time, default=None)


def _end_time(record: Record) -> float:
    try:
        return datetime.datetime.fromisoformat(record.started).timestamp() + record.seconds
    except ValueError:
        return 0.0


def _changes(base: Record, other: Record) -> dict[str, list[TestResult]]:
    """The tests of `other` by their kind of change. What a run did not get to says nothing about a test."""
    before = {test.label: test for test in base.tests}
    is_base_whole, is_other_whole = _is_whole(base), _is_whole(other)
    changes: dict[str, list[TestResult]] = {kind: [] for kind in KINDS}
    for test in other.tests:
        kind = _kind_of_change(before.pop(test.label, None), test)
        if kind == 'new' and not is_base_whole:
            continue
        if kind == 'newly not run' and not is_other_whole:
            continue
        if kind:
            changes[kind].append(test)
    if is_other_whole:
        changes['vanished'] = list(before.values())
    elif other.collected and not other.scope and not other.only_deselected:  # it was given other paths
        files = {(test.group, test.file) for test in other.tests if not test.uncollected}
        changes['vanished'] = [test for test in before.values() if (test.group, test.file) in files]
    return {kind: tests for kind, tests in changes.items() if tests}


def _is_whole(record: Record) -> bool:
    return record.finished and record.verdict != CANCELLED and bool(record.tests) and not record.part


def _kind_of_change(old: TestResult | None, new: TestResult) -> str | None:
    if new.is_outside_sample:
        return None
    was_failing = old is not None and old.outcome in FAILURES
    if new.outcome in FAILURES:
        return None if was_failing else 'newly failing'
    if old is None:
        return 'new'
    if old.outcome in (new.outcome, 'not-run'):
        return None
    if new.outcome in _NEWLY:
        return _NEWLY[new.outcome]
    return 'fixed' if was_failing else None


def _facts(record: Record) -> dict[str, Mapping[str, str | None]]:
    """What a run ran on, by topic."""
    environment = record.environment
    # A build has not loaded its own module, and a later run has.
    modules = (name.rpartition('/') for name in environment.get('modules', ()) if not record.is_own_module(name))
    return {
        'settings': {
            'host': environment.get('host'),
            'arch': environment.get('arch'),
            'cpu': environment.get('cpu'),
            'python': environment.get('python'),
            'pytest': environment.get('pytest'),
            'backend': environment.get('backend'),
            'driver': environment.get('driver'),
            'version': record.software_version,
            'module': record.module,
            'gpus': ', '.join(str(gpu.get('name')) for gpu in environment.get('gpus', ())),
        },
        'modules': {name or version: version for name, _, version in modules},
        'packages': {str(package.get('name')): package.get('version') for package in record.packages},
        'variables': record.variables,
    }


def _differences(of_each_run: Sequence[Mapping[str, str | None]]) -> Differences:
    names = sorted({name for facts in of_each_run for name in facts})
    rows = {name: [facts.get(name) for facts in of_each_run] for name in names}
    return {name: row for name, row in rows.items() if len(set(row)) > 1}
