"""A record or findings as Markdown for GitHub. Whatever came from a test stands in code, where it is only text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from eb_testdeps.findings import Finding
from eb_testdeps.record.causes import Cause, by_cause
from eb_testdeps.record.model import FAILURES, Record
from eb_testdeps.report.summary import main_error, rule_rows, setting_lines, verdict_line
from eb_testdeps.words import one_line, printable

#: GitHub refuses a comment of more than 65,536 characters.
COMMENT_LIMIT = 65_000
_TESTS_PER_CAUSE = 20


def code(text: object, width: int = 500) -> str:
    """A code span, in which neither markup nor a mention has any effect."""
    line = one_line(str(text), width)
    if not line:
        return ''
    fence = '`' * (max(map(len, re.findall('`+', line)), default=0) + 1)
    return f'{fence} {line} {fence}' if '`' in line else f'`{line}`'


def block(text: str) -> str:
    fence = '`' * max(3, max(map(len, re.findall('`+', text)), default=0) + 1)
    return f'{fence}text\n{printable(text)}\n{fence}'


def row(cells: Iterable[object]) -> str:
    """A bar ends a cell even inside a code span, unless it is escaped."""
    shown = (f'{cell:,}' if isinstance(cell, int) else re.sub(r'(\\*)\|', r'\1\1\\|', code(cell)) for cell in cells)
    return f'| {" | ".join(shown)} |'


def header(titles: Sequence[str]) -> str:
    return f'| {" | ".join(titles)} |\n|{"---|" * len(titles)}'


def table(titles: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    return '\n'.join([header(titles), *map(row, rows)])


def finding_item(finding: Finding) -> str:
    where = f'{code(finding.easyconfig)}: ' if finding.easyconfig else ''
    lines = [f'- **{finding.severity}** {where}{code(finding.message)} ({code(finding.code)})']
    lines += [f'  - {code(line)}' for line in finding.evidence]
    return '\n'.join(lines + ([f'  - fix: {code(finding.fix)}'] if finding.fix else []))


def findings_markdown(findings: Iterable[Finding]) -> str:
    return '\n'.join(map(finding_item, findings))


def folded(sections: Sequence[tuple[str, str, Sequence[str]]], limit: int) -> str:
    """Sections of title, opening and entries, within `limit` bytes. Each gets an equal share of what others leave."""
    filled = [section for section in sections if section[2]]
    room = limit - sum(len(title) + len(opening) + 150 for title, opening, _ in filled)
    kept: dict[str, list[str]] = {}
    by_size = sorted(filled, key=lambda section: sum(map(len, section[2])))
    for position, (title, _, entries) in enumerate(by_size):
        share, kept[title] = room // (len(by_size) - position), []
        for entry in entries:
            size = len(entry.encode()) + 1
            if size > share:
                break
            share, room = share - size, room - size
            kept[title].append(entry)
    parts = []
    for title, opening, entries in filled:
        cut = len(entries) - len(kept[title])
        note = f'\n\n_{cut:,} more cut to fit a GitHub comment; the JSON has them all._' if cut else ''
        body = '\n'.join(filter(None, [opening, *kept[title]]))
        parts.append(f'<details><summary>{title}</summary>\n\n{body}{note}\n\n</details>\n')
    return '\n'.join(parts)


def _failure(cause: Cause) -> str:
    first, rest = cause.tests[0], len(cause.tests) - _TESTS_PER_CAUSE
    lines = [f'**{len(cause.tests):,} x {cause.outcome}:** {code(cause.message)}', '']
    lines += [f'- {code(test.label, 300)}' for test in cause.tests[:_TESTS_PER_CAUSE]]
    lines += [f'- and {rest:,} more, cut here'] if rest > 0 else []
    lines += [f'- hint (a guess): {code(hint)}' for hint in cause.hints[:3]]
    detail = '\n'.join(filter(None, [first.detail[-1500:], first.stack[:1000], first.stderr[-500:]]))
    return '\n'.join([*lines, '', *([block(detail), ''] if detail else [])])


def record_markdown(record: Record, limit: int = COMMENT_LIMIT) -> str:
    error, counts = main_error(record), {outcome: number for outcome, number in record.counts.items() if number}
    ignored = (
        ' (ignored: the build went on)'
        if not record.is_green and (record.failure_ignored or record.mode == 'report')
        else ''
    )
    lines = [
        f'**{record.verdict.upper()}**{ignored} {code(record.easyconfig or record.module)}',
        '',
        code(verdict_line(record)),
        '',
    ]
    lines += [f'- fix: {code(error.fix)}'] if error and error.fix else []
    lines += [f'- {code(line)}' for line in (*(error.evidence[:4] if error else ()), *setting_lines(record))]
    lines += ['', table(list(counts), [counts.values()]), ''] if counts else ['']
    failed, flaky, unrun = record.having(*FAILURES), record.having('flaky'), record.having('not-run')
    others = [finding for finding in record.findings if finding is not error]
    skips, variables = by_cause(record.having('skipped')), record.variables
    rules, deselected = rule_rows(record), record.having('deselected')
    reasons = {rule.rule: rule.reason for rule in record.rules}
    packages = [row(package.get(key) or '' for key in ('name', 'version', 'module')) for package in record.packages]
    sections = [
        (f'Failing tests ({len(failed):,})', '', [_failure(cause) for cause in by_cause(failed)]),
        (
            f'Flaky tests ({len(flaky):,})',
            header(['test', 'first failure']),
            [row([t.label, t.message]) for t in flaky],
        ),
        (f'Tests that never ran ({len(unrun):,})', '', [f'- {code(test.label)}' for test in unrun]),
        (f'Rules ({len(rules):,})', header(['matched', 'rule', 'reason']), [row(cells) for cells in rules]),
        (
            f'Deselected tests ({len(deselected):,})',
            header(['test', 'reason']),
            [row([t.label, reasons.get(t.rule) or t.rule]) for t in deselected],
        ),
        (
            f'Skips ({counts.get("skipped", 0):,})',
            header(['tests', 'reason']),
            [row([len(c.tests), c.message]) for c in skips],
        ),
        (f'Findings ({len(others):,})', '', [finding_item(finding) for finding in others]),
        ('Requirements', header(['package', 'version', 'module']), packages),
        ('Variables', header(['name', 'value']), [row(pair) for pair in sorted(variables.items())]),
    ]
    top = '\n'.join(lines) + '\n'
    return top + folded(sections, limit - len(top.encode()))
