"""Format a comparison of runs as text, Markdown or JSON."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Union

from eb_testdeps.record.comparison import UNKNOWN, Column, Comparison
from eb_testdeps.record.model import CANCELLED, OUTCOMES, TestResult
from eb_testdeps.report import markup
from eb_testdeps.report.summary import outcome_word
from eb_testdeps.support.text import count, joined, one_line

_MAX_TESTS = 10
_MAX_FAILURES = 50
_CELL_WIDTH = 50
_TEST_NAME_WIDTH = 120
#: In Markdown, further rows of the table are folded away.
_MAX_OPEN_ROWS = 12
#: What stands before a name in the table, for each topic of `Comparison.differences`.
_NAME_PREFIXES = {'settings': '', 'modules': 'module ', 'packages': 'package ', 'variables': '$'}

_Row = Sequence[Union[str, int]]


def comparison_text(comparison: Comparison) -> str:
    """A list of the runs, a table of what differs between them, and the tests that have changed in each."""
    lines = []
    run_titles = []
    for number, column in enumerate(comparison.columns, 1):
        lines.append(one_line(joined(': ', f'[{number}] {column.label}', _main_error_message(column))))
        run_titles.append(f'[{number}]')
    lines.append('')
    lines += _text_table(['', *run_titles], _overview_rows(comparison), _CELL_WIDTH)

    failures = _failure_rows(comparison)
    if failures:
        lines.append('')
        lines += _text_table(['failed anywhere', *run_titles], failures[:_MAX_FAILURES], _TEST_NAME_WIDTH)
    if len(failures) > _MAX_FAILURES:
        lines.append(f'and {len(failures) - _MAX_FAILURES:,} more, in --format json')

    for number, column in enumerate(comparison.columns[1:], 2):
        lines.append('')
        lines += _change_lines(number, column, comparison)
    return '\n'.join(lines)


def comparison_markdown(comparison: Comparison) -> str:
    """The runs and what differs between them, within the size of a GitHub comment."""
    lines = []
    titles = ['']
    for number, column in enumerate(comparison.columns, 1):
        remarks = joined('; ', markup.prose(_main_error_message(column)), _overlap_remark(column, comparison))
        lines.append(joined(': ', f'{number}. {markup.code(column.label)}', remarks))
        titles.append(f'run {number}')
    rows = _overview_rows(comparison)
    lines += ['', markup.table(titles, rows[:_MAX_OPEN_ROWS])]
    header = '\n'.join(lines) + '\n\n'

    sections = [
        markup.table_section('More differences', titles, rows[_MAX_OPEN_ROWS:]),
        markup.table_section('Failed anywhere', titles, _failure_rows(comparison)),
    ]
    for number, column in enumerate(comparison.columns, 1):
        for kind, tests in column.changes.items():
            entries = [f'- {markup.code(_describe_change(test, kind, comparison))}' for test in tests]
            sections.append(markup.Section(f'Run {number}: {kind} ({len(tests):,})', entries))
    return header + markup.folded(sections, markup.COMMENT_LIMIT - len(header.encode()))


def comparison_json(comparison: Comparison) -> dict[str, Any]:
    """The whole comparison, with no test left out."""
    return {
        'runs': [_run_json(column) for column in comparison.columns],
        'differences': comparison.differences,
        'failures': comparison.failures,
    }


def _run_json(column: Column) -> dict[str, Any]:
    changes = {}
    for kind, tests in column.changes.items():
        changes[kind] = [test.label for test in tests]
    return {
        'run': column.label,
        'verdict': column.record.verdict,
        'failed_first': column.failed_first,
        'cause': _main_error_message(column),
        'shared_tests': column.shared,
        'counts': column.record.counts,
        'changes': changes,
    }


def _main_error_message(column: Column) -> str:
    error = column.record.main_error
    return error.message if error else ''


def _overlap_remark(column: Column, comparison: Comparison) -> str:
    """A warning if a run lacks tests of the first run, without which its changes would mislead; else empty."""
    total = len(comparison.first_tests or ())
    if column.shared == 0:
        return 'it shares no test with the first run, so no outcome can be compared'
    if column.shared is not None and column.shared < total:
        return f"it has {column.shared:,} of the first run's {count(total, 'test')}"
    return ''


def _overview_rows(comparison: Comparison) -> list[_Row]:
    """A row for the verdicts, one for each outcome that occurs, and one for each setting or version that differs."""
    rows: list[_Row] = [['verdict', *map(_verdict_cell, comparison.columns)]]
    counts_per_run = [column.record.counts for column in comparison.columns]
    for outcome in OUTCOMES:
        if any(counts.get(outcome) for counts in counts_per_run):
            cells: _Row = [counts.get(outcome, UNKNOWN) for counts in counts_per_run]
            rows.append([outcome_word(outcome), *cells])
    for topic, differences in comparison.differences.items():
        for name, values in differences.items():
            rows.append([_NAME_PREFIXES[topic] + name, *map(_value_cell, values)])
    return rows


def _failure_rows(comparison: Comparison) -> list[_Row]:
    return [[name, *map(_value_cell, outcomes)] for name, outcomes in comparison.failures.items()]


def _verdict_cell(column: Column) -> str:
    return 'failed first' if column.failed_first else column.record.verdict


def _value_cell(value: str | None) -> str:
    if value is None:
        return '-'
    return value or "''"


def _text_table(titles: _Row, rows: Sequence[_Row], max_cell_width: int) -> list[str]:
    """The lines of a table whose columns are aligned with spaces."""
    text_rows = []
    for row in [titles, *rows]:
        text_rows.append([_cell_text(cell, max_cell_width) for cell in row])
    widths = [max(map(len, column)) for column in zip(*text_rows)]
    lines = []
    for cells in text_rows:
        padded = [cell.ljust(width) for cell, width in zip(cells, widths)]
        lines.append('  '.join(padded).rstrip())
    return lines


def _cell_text(cell: str | int, max_width: int) -> str:
    if isinstance(cell, int):
        return f'{cell:,}'
    return one_line(cell, max_width)


def _change_lines(number: int, column: Column, comparison: Comparison) -> list[str]:
    """The tests of one run whose outcomes differ from those in the first run."""
    title = f'[{number}] against [1]'
    if column.record.verdict == CANCELLED:
        title += ', as far as it got before it was cancelled'
    lines = [f'{title}:']
    if remark := _overlap_remark(column, comparison):
        lines.append(f'  {remark}')
    if column.shared is None and not column.changes:
        lines.append('  no failure is known to differ')
    if column.shared and not column.changes:
        lines.append('  no test differs')
    for kind, tests in column.changes.items():
        lines.append(f'  {kind}: {len(tests):,}')
        for test in tests[:_MAX_TESTS]:
            lines.append(f'    {one_line(_describe_change(test, kind, comparison))}')
        if len(tests) > _MAX_TESTS:
            lines.append(f'    and {len(tests) - _MAX_TESTS:,} more, in --format json')
    return lines


def _describe_change(test: TestResult, kind: str, comparison: Comparison) -> str:
    name = test.label
    if kind in ('vanished', 'new', 'no longer failing'):
        return name
    if comparison.first_tests is not None and test.label not in comparison.first_tests:
        name += ' (the first run lacks it)'
    return joined(': ', name, test.message or test.rule)
