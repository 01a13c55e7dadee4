"""Runs side by side: what differs in each from the first."""

from __future__ import annotations

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from eb_testdeps.record.model import CANCELLED, FAILED, FAILURES, OUTCOMES, Record, TestResult
from eb_testdeps.report import markdown
from eb_testdeps.report.summary import main_error
from eb_testdeps.words import one_line

KINDS = (
    'newly failing',
    'newly flaky',
    'newly skipped',
    'newly deselected',
    'newly not run',
    'vanished',
    'fixed',
    'new',
)
_NEWLY = {
    'flaky': 'newly flaky',
    'skipped': 'newly skipped',
    'deselected': 'newly deselected',
    'not-run': 'newly not run',
}
_SHOWN = 10


@dataclass(frozen=True)
class Column:
    label: str
    record: Record
    #: The tests of each kind of change; empty for the first run.
    changes: Mapping[str, list[TestResult]]
    failed_first: bool = False

    @property
    def verdict(self) -> str:
        return self.record.verdict + (' first' if self.failed_first else '')

    @property
    def cause(self) -> str:
        error = main_error(self.record)
        return error.message if error else ''


@dataclass(frozen=True)
class Comparison:
    columns: Sequence[Column]
    #: For 'settings', 'modules', 'packages' and 'variables': each name whose value differs, with its value in each run.
    differences: Mapping[str, Mapping[str, list[Any]]]


def compare(named: Sequence[tuple[str, Record]]) -> Comparison:
    records = [record for _, record in named]
    failed = sorted((record for record in records if record.verdict == FAILED), key=_end)
    contested = len(failed) + sum(record.verdict == CANCELLED for record in records) > 1
    columns = [
        Column(
            label,
            record,
            _changes(records[0], record) if number else {},
            contested and any(record is f for f in failed[:1]),
        )
        for number, (label, record) in enumerate(named)
    ]
    facts = [_facts(record) for record in records]
    differences = {}
    for topic in facts[0]:
        names = sorted({name for each in facts for name in each[topic]})
        values = {name: [each[topic].get(name) for each in facts] for name in names}
        differences[topic] = {name: row for name, row in values.items() if any(value != row[0] for value in row)}
    return Comparison(columns, differences)


def _end(record: Record) -> float:
    try:
        return datetime.datetime.fromisoformat(record.started).timestamp() + record.seconds
    except ValueError:
        return 0.0


def _was_cut_short(record: Record) -> bool:
    return record.verdict == CANCELLED or not record.finished or not record.tests or bool(record.part)


def _changes(base: Record, other: Record) -> dict[str, list[TestResult]]:
    """What a run did not get to says nothing about a test."""
    before = {test.label: test for test in base.tests}
    changes: dict[str, list[TestResult]] = {kind: [] for kind in KINDS}
    for test in other.tests:
        old = before.pop(test.label, None)
        was_failing = bool(old and old.outcome in FAILURES)
        if test.outcome in FAILURES:
            kind = None if was_failing else 'newly failing'
        elif old is None:
            kind = None if _was_cut_short(base) else 'new'
        elif old.outcome in (test.outcome, 'not-run') or test.outcome == 'not-run' and _was_cut_short(other):
            kind = None
        else:
            kind = _NEWLY.get(test.outcome, 'fixed' if was_failing else None)
        if kind:
            changes[kind].append(test)
    changes['vanished'] = [] if _was_cut_short(other) else list(before.values())
    return {kind: tests for kind, tests in changes.items() if tests}


def _facts(record: Record) -> dict[str, dict[str, Any]]:
    facts = record.environment
    settings = {key: facts.get(key) for key in ('host', 'arch', 'python', 'pytest', 'backend', 'driver')}
    settings.update(
        version=record.software_version, gpus=', '.join(str(gpu.get('name')) for gpu in facts.get('gpus', ()))
    )
    modules = (name.rpartition('/') for name in facts.get('modules', ()))
    return {
        'settings': settings,
        'modules': {name or version: version for name, _, version in modules},
        'packages': {str(package.get('name')): package.get('version') for package in record.packages},
        'variables': dict(record.variables),
    }


def _table(comparison: Comparison) -> list[list[Any]]:
    columns = comparison.columns
    counts = [column.record.counts for column in columns]
    rows: list[list[Any]] = [['verdict', *(column.verdict for column in columns)]]
    rows += [[outcome, *(each[outcome] for each in counts)] for outcome in OUTCOMES if any(c[outcome] for c in counts)]
    for topic, differing in comparison.differences.items():
        prefix = {'settings': '', 'variables': '$'}.get(topic, f'{topic[:-1]} ')
        rows += [
            [prefix + name, *('-' if v is None else str(v) or "''" for v in values)]
            for name, values in differing.items()
        ]
    return rows


def _described(test: TestResult, kind: str) -> str:
    why = '' if kind in ('vanished', 'new') else test.message or test.rule
    return f'{test.label}: {why}' if why else test.label


def comparison_text(comparison: Comparison) -> str:
    columns = comparison.columns
    lines = [
        f'[{number}] {column.label}{": " * bool(column.cause)}{column.cause}'
        for number, column in enumerate(columns, 1)
    ]
    cells = [['', *(f'[{number}]' for number in range(1, len(columns) + 1))], *_table(comparison)]
    rows = [[f'{cell:,}' if isinstance(cell, int) else one_line(cell, 50) for cell in row] for row in cells]
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = [*map(one_line, lines), '', *('  '.join(map(str.ljust, row, widths)).rstrip() for row in rows)]
    for number, column in enumerate(columns[1:], 2):
        cut = column.record.verdict == CANCELLED
        lines += ['', f'[{number}] against [1]{", as far as it got before it was cancelled" * cut}:']
        lines += [] if column.changes else ['  no test differs']
        for kind, tests in column.changes.items():
            lines += [
                f'  {kind}: {len(tests):,}',
                *(f'    {one_line(_described(test, kind))}' for test in tests[:_SHOWN]),
            ]
            lines += [f'    and {len(tests) - _SHOWN:,} more, in --format json'] if tests[_SHOWN:] else []
    return '\n'.join(lines)


def comparison_markdown(comparison: Comparison) -> str:
    columns = comparison.columns
    lines = [
        f'{number}. {markdown.code(column.label)} {markdown.code(column.cause)}'
        for number, column in enumerate(columns, 1)
    ]
    titles = ['', *(f'run {number}' for number in range(1, len(columns) + 1))]
    rows = _table(comparison)
    top = '\n'.join([*lines, '', markdown.table(titles, rows[:12]), '', ''])
    sections = [('More differences', markdown.header(titles), [markdown.row(row) for row in rows[12:]])]
    for number, column in enumerate(columns, 1):
        for kind, tests in column.changes.items():
            entries = [f'- {markdown.code(_described(test, kind))}' for test in tests]
            sections.append((f'Run {number}: {kind} ({len(tests):,})', '', entries))
    return top + markdown.folded(sections, markdown.COMMENT_LIMIT - len(top.encode()))


def comparison_json(comparison: Comparison) -> dict[str, Any]:
    runs = [
        {
            'run': column.label,
            'verdict': column.record.verdict,
            'failed_first': column.failed_first,
            'cause': column.cause,
            'counts': column.record.counts,
            'changes': {kind: [test.label for test in tests] for kind, tests in column.changes.items()},
        }
        for column in comparison.columns
    ]
    return {'runs': runs, 'differences': comparison.differences}
