"""A record as one self-contained page. The data travels as JSON, and the page's script puts it in as text only."""

from __future__ import annotations

import html
import json
from pathlib import Path

from eb_testdeps.record.causes import by_cause
from eb_testdeps.record.model import FAILURES, Record
from eb_testdeps.report.summary import main_error, rule_rows, setting_lines, verdict_line
from eb_testdeps.words import printable


def record_html(record: Record) -> str:
    error, reasons = main_error(record), {rule.rule: rule.reason for rule in record.rules}
    position = {id(test): number for number, test in enumerate(record.tests)}
    tests = [
        [
            printable(test.label),
            test.outcome,
            test.seconds,
            printable(': '.join(filter(None, [test.rule, reasons.get(test.rule)])) or test.message),
            printable('\n\n'.join(filter(None, [test.detail, test.stack, test.stderr]))),
        ]
        for test in record.tests
    ]
    causes = [
        {
            'outcome': c.outcome,
            'message': c.message,
            'hints': c.hints,
            'tests': [position[id(test)] for test in c.tests],
        }
        for c in by_cause(record.having(*FAILURES, 'flaky', 'not-run'))
    ]
    data = {
        'verdict': record.verdict,
        'title': record.module or record.name,
        'line': verdict_line(record),
        'fix': error and error.fix,
        'facts': [*(error.evidence if error else ()), *setting_lines(record), record.started],
        'counts': record.counts,
        'causes': causes,
        'findings': [finding.to_json() for finding in record.findings if finding is not error],
        'rules': rule_rows(record),
        'packages': [[package.get(key) for key in ('name', 'version', 'module')] for package in record.packages],
        'variables': sorted(record.variables.items()),
        'tests': tests,
    }
    # Inside a script element, only < can start anything.
    payload = json.dumps(data, separators=(',', ':')).replace('<', '\\u003c')
    summary = html.escape(printable(verdict_line(record))).encode('ascii', 'xmlcharrefreplace').decode()
    head, middle, foot = Path(__file__).with_name('page.html').read_text().split('@@')
    return f'{head}{summary}{middle}{payload}{foot}'
