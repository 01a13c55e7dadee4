"""A record or findings as Markdown for a GitHub comment."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable

from eb_testdeps.model.findings import Finding
from eb_testdeps.model.settings import REPORT
from eb_testdeps.record.causes import Cause, by_cause
from eb_testdeps.record.model import FAILURES, Record, TestResult
from eb_testdeps.record.skips import sorted_skips
from eb_testdeps.report.markup import COMMENT_LIMIT, Section, block, code, folded, prose, table, table_section
from eb_testdeps.report.provenance import provenance
from eb_testdeps.report.summary import outcome_word, rule_rows, verdict_line
from eb_testdeps.report.triage import triage_section
from eb_testdeps.support.text import joined

_TESTS_PER_CAUSE = 20


def finding_item(finding: Finding) -> str:
    """A finding as an item of a list, with its evidence and fix below it."""
    what = joined(': ', code(finding.easyconfig or ''), prose(finding.message))
    lines = [f'- **{finding.severity}** {what} ({code(finding.code)})']
    lines += [f'  - {code(line)}' for line in finding.evidence]
    if finding.fix:
        lines.append(f'  - fix: {prose(finding.fix)}')
    if finding.draft:
        lines.append(textwrap.indent(block(finding.draft), '    '))
    return '\n'.join(lines)


def findings_markdown(findings: Iterable[Finding]) -> str:
    """Findings as a list."""
    return '\n'.join(map(finding_item, findings))


def record_markdown(record: Record, limit: int = COMMENT_LIMIT) -> str:
    """The verdict and the counts, with the details folded away, in at most `limit` bytes."""
    top = _top(record)
    return top + folded(_sections(record), limit - len(top.encode()))


def _top(record: Record) -> str:
    verdict = f'**{record.verdict.upper()}**'
    if not record.is_green and (record.failure_ignored or record.mode == REPORT):
        verdict += ' (ignored: the build went on)'
    title = joined(' ', verdict, code(record.easyconfig or record.module))
    lines = [f'{title}: {prose(verdict_line(record))}', '']
    if error := record.main_error:
        if error.fix:
            lines.append(f'- fix: {prose(error.fix)}')
        lines += [f'- {code(line)}' for line in error.evidence[:4]]
        lines.append('')
    if sentences := provenance(record):
        lines += [' '.join(sentences), '']
    if counts := {outcome: number for outcome, number in record.counts.items() if number}:
        lines += [table(list(map(outcome_word, counts)), [counts.values()]), '']
    return '\n'.join(lines) + '\n'


def _sections(record: Record) -> list[Section]:
    failed, flaky, unrun = record.having(*FAILURES), record.having('flaky'), record.having('not-run')
    deselected, skipped = record.having('deselected'), record.having('skipped')
    rules, reasons, findings = rule_rows(record), record.rule_reasons, record.other_findings
    return [
        Section(f'Failing tests ({len(failed):,})', [_failure(cause) for cause in by_cause(failed)]),
        triage_section(record),
        table_section(
            f'Passed on retry ({len(flaky):,})',
            ['test', 'first failure', 'what differed'],
            [[test.label, test.message, test.retry] for test in flaky],
        ),
        Section(f'Tests that never ran ({len(unrun):,})', [_unrun(test) for test in unrun]),
        table_section(f'Rules ({len(rules):,})', ['matched', 'rule', 'reason'], rules),
        table_section(
            f'Deselected tests ({len(deselected):,})',
            ['test', 'reason'],
            [[test.label, reasons.get(test.rule) or test.rule] for test in deselected],
        ),
        table_section(
            f'Skips ({len(skipped):,})',
            ['tests', 'for want of', 'reason'],
            [
                [len(cause.tests), skips.package or skips.want.value, cause.message]
                for skips in sorted_skips(record)
                for cause in skips.causes
            ],
        ),
        Section(f'Findings ({len(findings):,})', [finding_item(finding) for finding in findings]),
        table_section(
            'Requirements',
            ['package', 'version', 'module'],
            [[package.get(key) or '' for key in ('name', 'version', 'module')] for package in record.packages],
        ),
        table_section('Variables', ['name', 'value'], sorted(record.variables.items())),
    ]


def _unrun(test: TestResult) -> str:
    return joined(': ', f'- {code(test.label)}', prose(test.message) if test.lacks else '')


def _failure(cause: Cause) -> str:
    lines = [f'**{len(cause.tests):,} x {cause.outcome}:** {code(cause.message)}', '']
    lines += [f'- {code(test.label, 300)}' for test in cause.tests[:_TESTS_PER_CAUSE]]
    if len(cause.tests) > _TESTS_PER_CAUSE:
        lines.append(f'- and {len(cause.tests) - _TESTS_PER_CAUSE:,} more, cut here')
    lines += [*(f'- hint (a guess): {prose(hint)}' for hint in cause.hints[:3]), '']
    first = cause.tests[0]
    if detail := joined('\n', first.detail[-1500:], first.stack[:1000], first.stderr[-500:]):
        lines += [block(detail), '']
    return '\n'.join(lines)
