"""A record or a stack as one self-contained page. The data travels as JSON, and a script puts it in as text only."""

from __future__ import annotations

import html
import json
from pathlib import Path
from typing import Any

from eb_testdeps.record.causes import by_cause
from eb_testdeps.record.model import FAILURES, Record
from eb_testdeps.record.stack import Stack
from eb_testdeps.report.stack import other_changes, stack_json, tally_line
from eb_testdeps.report.summary import rule_rows, setting_lines, verdict_line, why_deselected
from eb_testdeps.support.text import joined, printable


def record_html(record: Record) -> str:
    """The page of one run."""
    return _page(verdict_line(record), _data(record), 'record.js')


def stack_html(stack: Stack) -> str:
    """The page of many modules."""
    line = tally_line(stack)
    return _page(line, {**stack_json(stack), 'line': line, 'other_changes': other_changes(stack)}, 'stack.js')


def _page(line: str, data: dict[str, Any], script: str) -> str:
    """`page.html` marks three places with @@: for a line that needs no script, for the data, and for the script."""
    # Inside a script element, only < can start anything.
    payload = json.dumps(data, separators=(',', ':')).replace('<', '\\u003c')
    summary = html.escape(printable(line)).encode('ascii', 'xmlcharrefreplace').decode()
    head, middle, helpers, foot = Path(__file__).with_name('page.html').read_text().split('@@')
    return f'{head}{summary}{middle}{payload}{helpers}{Path(__file__).with_name(script).read_text()}{foot}'


def _data(record: Record) -> dict[str, Any]:
    error = record.main_error
    return {
        'verdict': record.verdict,
        'title': record.module or record.name,
        'line': verdict_line(record),
        'fix': error and error.fix,
        'facts': [*(error.evidence if error else ()), *setting_lines(record), record.started],
        'counts': record.counts,
        'causes': _causes(record),
        'findings': [finding.to_json() for finding in record.other_findings],
        'rules': rule_rows(record),
        'packages': [[package.get(key) for key in ('name', 'version', 'module')] for package in record.packages],
        'variables': sorted(record.variables.items()),
        'tests': _tests(record),
    }


def _tests(record: Record) -> list[list[str | float]]:
    """As rows without keys, which keeps the page of a large suite small."""
    reasons = record.rule_reasons
    return [
        [
            printable(test.label),
            test.outcome,
            test.seconds,
            printable(why_deselected(test, reasons) or test.message),
            printable(joined('\n\n', test.detail, test.stack, test.stderr)),
        ]
        for test in record.tests
    ]


def _causes(record: Record) -> list[dict[str, Any]]:
    """Each names its tests by their rows."""
    position = {id(test): number for number, test in enumerate(record.tests)}
    return [
        {
            'outcome': cause.outcome,
            'message': cause.message,
            'hints': cause.hints,
            'tests': [position[id(test)] for test in cause.tests],
        }
        for cause in by_cause(record.having(*FAILURES, 'flaky', 'not-run'))
    ]
