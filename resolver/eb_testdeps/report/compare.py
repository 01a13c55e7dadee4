"""A comparison of runs as text, Markdown or JSON."""

from __future__ import annotations

from typing import Any

from eb_testdeps.record.comparison import Column, Comparison
from eb_testdeps.record.model import CANCELLED, OUTCOMES, TestResult
from eb_testdeps.report import markup
from eb_testdeps.words import joined, one_line

_TESTS_SHOWN = 10
#: In Markdown, further rows of the table are folded away.
_ROWS_SHOWN = 12
_PREFIXES = {'settings': '', 'modules': 'module ', 'packages': 'package ', 'variables': '$'}


def comparison_text(comparison: Comparison) -> str:
    """The runs, a table of what differs, and the tests that have changed in each."""
    numbered = list(enumerate(comparison.columns, 1))
    lines = [one_line(joined(': ', f'[{number}] {column.label}', _cause(column))) for number, column in numbered]
    titles: list[str | int] = ['', *(f'[{number}]' for number, _ in numbered)]
    lines += ['', *_aligned([titles, *_table(comparison)])]
    for number, column in numbered[1:]:
        lines += ['', *_change_lines(number, column)]
    return '\n'.join(lines)


def comparison_markdown(comparison: Comparison) -> str:
    """The same as the text, within the size of a GitHub comment."""
    numbered = list(enumerate(comparison.columns, 1))
    lines = [f'{number}. {markup.code(column.label)} {markup.code(_cause(column))}' for number, column in numbered]
    titles = ['', *(f'run {number}' for number, _ in numbered)]
    rows = _table(comparison)
    top = '\n'.join([*lines, '', markup.table(titles, rows[:_ROWS_SHOWN]), '', ''])
    sections = [markup.table_section('More differences', titles, rows[_ROWS_SHOWN:])]
    for number, column in numbered:
        for kind, tests in column.changes.items():
            entries = [f'- {markup.code(_described(test, kind))}' for test in tests]
            sections.append(markup.Section(f'Run {number}: {kind} ({len(tests):,})', entries))
    return top + markup.folded(sections, markup.COMMENT_LIMIT - len(top.encode()))


def comparison_json(comparison: Comparison) -> dict[str, Any]:
    """Everything, with no test left out."""
    runs = [
        {
            'run': column.label,
            'verdict': column.record.verdict,
            'failed_first': column.failed_first,
            'cause': _cause(column),
            'counts': column.record.counts,
            'changes': {kind: [test.label for test in tests] for kind, tests in column.changes.items()},
        }
        for column in comparison.columns
    ]
    return {'runs': runs, 'differences': comparison.differences}


def _cause(column: Column) -> str:
    error = column.record.main_error
    return error.message if error else ''


def _table(comparison: Comparison) -> list[list[str | int]]:
    """A row for the verdicts, one for each outcome that occurs, and one for each fact that differs."""
    rows: list[list[str | int]] = [['verdict', *map(_verdict, comparison.columns)]]
    counts = [column.record.counts for column in comparison.columns]
    for outcome in OUTCOMES:
        numbers = [each[outcome] for each in counts]
        if any(numbers):
            rows.append([outcome, *numbers])
    for topic, differing in comparison.differences.items():
        for name, values in differing.items():
            rows.append([_PREFIXES[topic] + name, *map(_shown_value, values)])
    return rows


def _verdict(column: Column) -> str:
    return 'failed first' if column.failed_first else column.record.verdict


def _shown_value(value: str | None) -> str:
    if value is None:
        return '-'
    return value or "''"


def _aligned(table: list[list[str | int]]) -> list[str]:
    rows = [[f'{cell:,}' if isinstance(cell, int) else one_line(cell, 50) for cell in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ['  '.join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _change_lines(number: int, column: Column) -> list[str]:
    title = f'[{number}] against [1]'
    if column.record.verdict == CANCELLED:
        title += ', as far as it got before it was cancelled'
    lines = [f'{title}:']
    if not column.changes:
        lines.append('  no test differs')
    for kind, tests in column.changes.items():
        lines.append(f'  {kind}: {len(tests):,}')
        lines += [f'    {one_line(_described(test, kind))}' for test in tests[:_TESTS_SHOWN]]
        if len(tests) > _TESTS_SHOWN:
            lines.append(f'    and {len(tests) - _TESTS_SHOWN:,} more, in --format json')
    return lines


def _described(test: TestResult, kind: str) -> str:
    if kind in ('vanished', 'new'):
        return test.label
    return joined(': ', test.label, test.message or test.rule)
