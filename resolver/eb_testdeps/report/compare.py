"""A comparison of runs as text, Markdown or JSON."""

from __future__ import annotations

from typing import Any

from eb_testdeps.record.comparison import UNKNOWN, Column, Comparison
from eb_testdeps.record.model import CANCELLED, OUTCOMES, TestResult
from eb_testdeps.report import markup
from eb_testdeps.report.summary import outcome_word
from eb_testdeps.support.text import count, joined, one_line

_TESTS_SHOWN = 10
_FAILURES_SHOWN = 50
_NAME_WIDTH = 120
#: In Markdown, further rows of the table are folded away.
_ROWS_SHOWN = 12
_PREFIXES = {'settings': '', 'modules': 'module ', 'packages': 'package ', 'variables': '$'}


def comparison_text(comparison: Comparison) -> str:
    """The runs, a table of what differs, and the tests that have changed in each."""
    numbered = list(enumerate(comparison.columns, 1))
    lines = [one_line(joined(': ', f'[{number}] {column.label}', _cause(column))) for number, column in numbered]
    titles: list[str | int] = ['', *(f'[{number}]' for number, _ in numbered)]
    lines += ['', *_aligned([titles, *_table(comparison)])]
    if failures := _failure_rows(comparison):
        lines += ['', *_aligned([['failed anywhere', *titles[1:]], *failures[:_FAILURES_SHOWN]], _NAME_WIDTH)]
    if len(failures) > _FAILURES_SHOWN:
        lines.append(f'and {len(failures) - _FAILURES_SHOWN:,} more, in --format json')
    for number, column in numbered[1:]:
        lines += ['', *_change_lines(number, column, comparison)]
    return '\n'.join(lines)


def comparison_markdown(comparison: Comparison) -> str:
    """The same as the text, within the size of a GitHub comment."""
    numbered = list(enumerate(comparison.columns, 1))
    lines = []
    for number, column in numbered:
        remarks = joined('; ', markup.prose(_cause(column)), _overlap(column, comparison))
        lines.append(joined(': ', f'{number}. {markup.code(column.label)}', remarks))
    titles = ['', *(f'run {number}' for number, _ in numbered)]
    rows = _table(comparison)
    top = '\n'.join([*lines, '', markup.table(titles, rows[:_ROWS_SHOWN]), '', ''])
    sections = [
        markup.table_section('More differences', titles, rows[_ROWS_SHOWN:]),
        markup.table_section('Failed anywhere', titles, _failure_rows(comparison)),
    ]
    for number, column in numbered:
        for kind, tests in column.changes.items():
            entries = [f'- {markup.code(_described(test, kind, comparison))}' for test in tests]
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
            'shared_tests': column.shared,
            'counts': column.record.counts,
            'changes': {kind: [test.label for test in tests] for kind, tests in column.changes.items()},
        }
        for column in comparison.columns
    ]
    return {'runs': runs, 'differences': comparison.differences, 'failures': comparison.failures}


def _cause(column: Column) -> str:
    error = column.record.main_error
    return error.message if error else ''


def _overlap(column: Column, comparison: Comparison) -> str:
    """What a reader must know before the changes mean anything; nothing if the run has all tests of the first."""
    total = len(comparison.first_tests or ())
    if column.shared == 0:
        return 'it shares no test with the first run, so no outcome can be compared'
    if column.shared is not None and column.shared < total:
        return f"it has {column.shared:,} of the first run's {count(total, 'test')}"
    return ''


def _table(comparison: Comparison) -> list[list[str | int]]:
    """A row for the verdicts, one for each outcome that occurs, and one for each fact that differs."""
    rows: list[list[str | int]] = [['verdict', *map(_verdict, comparison.columns)]]
    counts = [column.record.counts for column in comparison.columns]
    for outcome in OUTCOMES:
        if any(each.get(outcome) for each in counts):
            rows.append([outcome_word(outcome), *(each.get(outcome, UNKNOWN) for each in counts)])
    for topic, differing in comparison.differences.items():
        for name, values in differing.items():
            rows.append([_PREFIXES[topic] + name, *map(_shown_value, values)])
    return rows


def _failure_rows(comparison: Comparison) -> list[list[str | int]]:
    return [[name, *map(_shown_value, outcomes)] for name, outcomes in comparison.failures.items()]


def _verdict(column: Column) -> str:
    return 'failed first' if column.failed_first else column.record.verdict


def _shown_value(value: str | None) -> str:
    if value is None:
        return '-'
    return value or "''"


def _aligned(table: list[list[str | int]], width: int = 50) -> list[str]:
    rows = [[f'{cell:,}' if isinstance(cell, int) else one_line(cell, width) for cell in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ['  '.join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _change_lines(number: int, column: Column, comparison: Comparison) -> list[str]:
    title = f'[{number}] against [1]'
    if column.record.verdict == CANCELLED:
        title += ', as far as it got before it was cancelled'
    lines = [f'{title}:']
    if overlap := _overlap(column, comparison):
        lines.append(f'  {overlap}')
    if column.shared is None and not column.changes:
        lines.append('  no failure is known to differ')
    if column.shared and not column.changes:
        lines.append('  no test differs')
    for kind, tests in column.changes.items():
        lines.append(f'  {kind}: {len(tests):,}')
        lines += [f'    {one_line(_described(test, kind, comparison))}' for test in tests[:_TESTS_SHOWN]]
        if len(tests) > _TESTS_SHOWN:
            lines.append(f'    and {len(tests) - _TESTS_SHOWN:,} more, in --format json')
    return lines


def _described(test: TestResult, kind: str, comparison: Comparison) -> str:
    if kind in ('vanished', 'new', 'no longer failing'):
        return test.label
    is_unknown = comparison.first_tests is not None and test.label not in comparison.first_tests
    name = f'{test.label} (the first run lacks it)' if is_unknown else test.label
    return joined(': ', name, test.message or test.rule)
