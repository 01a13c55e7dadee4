"""Compare several runs: which tests have changed since the first run, and how the environments differ."""

from __future__ import annotations

import datetime
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Optional

from eb_testdeps.record.model import CANCELLED, FAILED, FAILURES, OUTCOMES, Record, TestResult
from eb_testdeps.record.parts import gpu_names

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
_KIND_BY_NEW_OUTCOME = {
    'flaky': 'newly flaky',
    'skipped': 'newly skipped',
    'deselected': 'newly deselected',
    'not-run': 'newly not run',
}
#: Shown in place of an outcome where a log does not tell whether the test has failed.
UNKNOWN = '?'
#: The rows of a table: for each name, its value in every run.
Differences = Mapping[str, list[Optional[str]]]


@dataclass(frozen=True)
class LoggedRun(Record):
    """What a log shows of a run. `tests` has only the failures, and an entry may be a whole suite."""

    #: The counts in the test runner's own summary.
    summary_counts: Mapping[str, int] = field(default_factory=dict)
    #: Whether the log shows that nothing has failed besides `tests`.
    names_all_failures: bool = False

    @property
    def counts(self) -> dict[str, int]:
        """The counts in the summary; empty if the log has no summary."""
        if not self.summary_counts:
            return {}
        return {outcome: self.summary_counts.get(outcome, 0) for outcome in OUTCOMES}


@dataclass(frozen=True)
class Column:
    """One of the runs that are compared."""

    label: str
    record: Record
    #: The tests of each kind of change; empty for the first run.
    changes: Mapping[str, list[TestResult]]
    #: Of several runs that failed or were cancelled, this one failed first, and may have brought the others down.
    failed_first: bool = False
    #: How many tests this run has in common with the first run; None for the first run.
    shared: int | None = None


@dataclass(frozen=True)
class Comparison:
    """The compared runs, and the differences between their environments."""

    columns: Sequence[Column]
    #: What differs between the runs in 'settings', 'modules', 'packages' and 'variables'.
    differences: Mapping[str, Differences]
    #: If one of the runs is a log: each test or suite that has failed anywhere, with its outcome in every run.
    failures: Differences = field(default_factory=dict)
    #: The labels of the first run's tests, apart from those outside its sample; None if one of the runs is a log.
    first_tests: Collection[str] | None = None


def compare(runs: Sequence[tuple[str, Record]]) -> Comparison:
    """Compare runs with the first of them. Each run is given as its label and its record."""
    records = [record for _, record in runs]
    if any(isinstance(record, LoggedRun) for record in records):
        return _compare_failures(runs)

    first_to_fail = _first_to_fail(records)
    base_label, base = runs[0]
    base_tests = _test_labels(base)
    columns = [Column(base_label, base, changes={}, failed_first=base is first_to_fail)]
    for label, record in runs[1:]:
        changes = _changed_tests(base, record)
        common_tests = base_tests & _test_labels(record)
        columns.append(Column(label, record, changes, failed_first=record is first_to_fail, shared=len(common_tests)))
    return Comparison(columns, _environment_differences(records), first_tests=base_tests)


def _test_labels(record: Record) -> set[str]:
    return {test.label for test in record.tests if not test.is_outside_sample}


def _has_whole_suite(record: Record) -> bool:
    return record.finished and record.verdict != CANCELLED and bool(record.tests) and not record.part


def _first_to_fail(records: Sequence[Record]) -> Record | None:
    """The failed run that ended first; None unless several runs have failed or were cancelled."""
    red = [record for record in records if record.verdict in (FAILED, CANCELLED)]
    if len(red) < 2:
        return None
    failed = [record for record in red if record.verdict == FAILED]
    return min(failed, key=_end_time, default=None)


def _end_time(record: Record) -> float:
    try:
        return datetime.datetime.fromisoformat(record.started).timestamp() + record.seconds
    except ValueError:
        return 0.0


def _changed_tests(base: Record, record: Record) -> dict[str, list[TestResult]]:
    """The tests that differ from `base`, by their kind of change. A test that a run did not get to has not changed."""
    base_is_whole = _has_whole_suite(base)
    record_is_whole = _has_whole_suite(record)
    unmatched = {test.label: test for test in base.tests}
    changes: dict[str, list[TestResult]] = {kind: [] for kind in KINDS}
    for test in record.tests:
        old = unmatched.pop(test.label, None)
        kind = _kind_of_change(old, test)
        if kind == 'new' and not base_is_whole:
            continue
        if kind == 'newly not run' and not record_is_whole:
            continue
        if kind:
            changes[kind].append(test)

    if record_is_whole:
        changes['vanished'] = list(unmatched.values())
    elif record.collected and not record.scope and not record.only_deselected:
        # The run was given other paths, so a test can only have vanished from a file that it has collected.
        files = {(test.group, test.file) for test in record.tests if not test.uncollected}
        changes['vanished'] = [test for test in unmatched.values() if (test.group, test.file) in files]
    return {kind: tests for kind, tests in changes.items() if tests}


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
    if new.outcome in _KIND_BY_NEW_OUTCOME:
        return _KIND_BY_NEW_OUTCOME[new.outcome]
    return 'fixed' if was_failing else None


def _environment_differences(records: Sequence[Record]) -> dict[str, Differences]:
    return {
        'settings': _differing_rows([_settings(record) for record in records]),
        'modules': _differing_rows([_module_versions(record) for record in records]),
        'packages': _differing_rows([_package_versions(record) for record in records]),
        'variables': _differing_rows([record.variables for record in records]),
    }


def _settings(record: Record) -> dict[str, str | None]:
    environment = record.environment
    return {
        'host': environment.get('host'),
        'arch': environment.get('arch'),
        'cpu': environment.get('cpu'),
        'python': environment.get('python'),
        'pytest': environment.get('pytest'),
        'backend': environment.get('backend'),
        'driver': environment.get('driver'),
        'version': record.software_version,
        'module': record.module,
        'gpus': ', '.join(gpu_names(environment)),
    }


def _module_versions(record: Record) -> dict[str, str]:
    versions = {}
    for module in record.environment.get('modules', ()):
        if record.is_own_module(module):  # a build has not loaded its own module, and a later run has
            continue
        name, _, version = module.rpartition('/')
        versions[name or version] = version
    return versions


def _package_versions(record: Record) -> dict[str, str | None]:
    return {str(package.get('name')): package.get('version') for package in record.packages}


def _differing_rows(values_per_run: Sequence[Mapping[str, str | None]]) -> Differences:
    """The names whose value is not the same in all runs, in alphabetical order."""
    names = set(chain.from_iterable(values_per_run))
    rows = {}
    for name in sorted(names):
        row = [values.get(name) for values in values_per_run]
        if len(set(row)) > 1:
            rows[name] = row
    return rows


@dataclass(frozen=True)
class _Failures:
    """The failed tests of one run, by the names that they have in the comparison."""

    tests: Mapping[str, TestResult]
    #: Whether it is known that no other test has failed.
    is_complete: bool

    def outcome_of(self, name: str) -> str | None:
        """The outcome of a test if it has failed, None if it has not, or else `UNKNOWN`."""
        if name in self.tests:
            return self.tests[name].outcome
        return None if self.is_complete else UNKNOWN

    def absent_from(self, other: _Failures) -> list[TestResult]:
        """The tests that have failed in this run, and are known not to have failed in the other."""
        return [test for name, test in self.tests.items() if other.outcome_of(name) is None]


def _compare_failures(runs: Sequence[tuple[str, Record]]) -> Comparison:
    """Compare only the failures, because a log names no test that has passed, and does not say what it ran on."""
    failures_per_run = _failures_of([record for _, record in runs])
    base = failures_per_run[0]
    columns = []
    for (label, record), failures in zip(runs, failures_per_run):
        changes = {}
        if newly_failing := failures.absent_from(base):
            changes['newly failing'] = newly_failing
        if no_longer_failing := base.absent_from(failures):
            changes['no longer failing'] = no_longer_failing
        columns.append(Column(label, record, changes))

    failure_counts: Counter[str] = Counter()
    for failures in failures_per_run:
        failure_counts.update(failures.tests.keys())
    rows = {}
    for name, _ in failure_counts.most_common():
        rows[name] = [failures.outcome_of(name) for failures in failures_per_run]
    return Comparison(columns, differences={}, failures=rows)


def _failures_of(records: Sequence[Record]) -> list[_Failures]:
    failed_per_run = [record.having(*FAILURES) for record in records]
    full_labels = _full_labels({test.label for test in chain.from_iterable(failed_per_run)})
    failures_per_run = []
    for record, failed in zip(records, failed_per_run):
        by_name = {full_labels[test.label]: test for test in failed}
        if len(by_name) != len(failed):  # two tests of one run were taken for the same
            by_name = {test.label: test for test in failed}
        failures_per_run.append(_Failures(by_name, is_complete=_knows_all_failures(record)))
    return failures_per_run


def _full_labels(labels: Collection[str]) -> dict[str, str]:
    """Map each label to the longest one that ends in it, as the paths in a log are relative to pytest's own folder."""
    full_labels: dict[str, str] = {}
    for label in sorted(labels, key=len, reverse=True):
        full_label = full_labels.setdefault(label, label)
        path, separator, name = label.partition('::')
        if not separator:
            continue
        parts = path.split('/')
        for start in range(1, len(parts)):
            shorter_path = '/'.join(parts[start:])
            full_labels.setdefault(f'{shorter_path}::{name}', full_label)
    return full_labels


def _knows_all_failures(record: Record) -> bool:
    if isinstance(record, LoggedRun):
        return record.names_all_failures
    return _has_whole_suite(record) and not record.having('not-run')
