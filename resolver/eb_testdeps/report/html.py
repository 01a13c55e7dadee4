"""Format a record or a stack as one self-contained HTML page.

The page holds the data as JSON. A script builds the content from that, and inserts every string as text only.
"""

from __future__ import annotations

import html
import json
from pathlib import Path
from typing import Any

from eb_testdeps.record.causes import by_cause
from eb_testdeps.record.model import FAILURES, Record
from eb_testdeps.record.stack import Stack
from eb_testdeps.report.stack import other_changes, stack_json, totals_line
from eb_testdeps.report.summary import environment_lines, rule_rows, verdict_line, why_deselected
from eb_testdeps.support.text import joined, printable


def record_html(record: Record) -> str:
    return _fill_template(verdict_line(record), _record_data(record), script_name='record.js')


def stack_html(stack: Stack) -> str:
    line = totals_line(stack)
    data = {**stack_json(stack), 'line': line, 'other_changes': other_changes(stack)}
    return _fill_template(line, data, script_name='stack.js')


def _fill_template(line: str, data: dict[str, Any], script_name: str) -> str:
    """Fill the three places that page.html marks with @@: a line for browsers without scripts, the data, the script."""
    folder = Path(__file__).parent
    before_line, before_data, before_script, rest = (folder / 'page.html').read_text().split('@@')
    escaped_line = html.escape(printable(line)).encode('ascii', 'xmlcharrefreplace').decode()
    # Inside a script element, only < can start any markup.
    escaped_data = json.dumps(data, separators=(',', ':')).replace('<', '\\u003c')
    script = (folder / script_name).read_text()
    return ''.join([before_line, escaped_line, before_data, escaped_data, before_script, script, rest])


def _record_data(record: Record) -> dict[str, Any]:
    """The data that record.js shows."""
    fix = None
    facts = [*environment_lines(record), record.started]
    if error := record.main_error:
        fix = error.fix
        facts = [*error.evidence, *facts]
    packages = [[package.get('name'), package.get('version'), package.get('module')] for package in record.packages]
    return {
        'verdict': record.verdict,
        'title': record.module or record.name,
        'line': verdict_line(record),
        'fix': fix,
        'facts': facts,
        'counts': record.counts,
        'causes': _causes(record),
        'findings': [finding.to_json() for finding in record.other_findings],
        'rules': rule_rows(record),
        'packages': packages,
        'variables': sorted(record.variables.items()),
        'tests': _test_rows(record),
    }


def _test_rows(record: Record) -> list[list[str | float]]:
    """The tests as rows without keys, which keeps the page of a large suite small."""
    rule_reasons = record.rule_reasons
    rows: list[list[str | float]] = []
    for test in record.tests:
        message = why_deselected(test, rule_reasons) or test.message
        detail = joined('\n\n', test.detail, test.stack, test.stderr)
        rows.append([printable(test.label), test.outcome, test.seconds, printable(message), printable(detail)])
    return rows


def _causes(record: Record) -> list[dict[str, Any]]:
    """The causes of the failed, flaky and unrun tests. A cause names its tests by the numbers of their rows."""
    row_numbers = {id(test): number for number, test in enumerate(record.tests)}
    causes = []
    for cause in by_cause(record.having(*FAILURES, 'flaky', 'not-run')):
        rows = [row_numbers[id(test)] for test in cause.tests]
        causes.append({'outcome': cause.outcome, 'message': cause.message, 'hints': cause.hints, 'tests': rows})
    return causes
