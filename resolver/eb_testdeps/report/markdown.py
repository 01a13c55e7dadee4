"""Format a record or findings as Markdown for a GitHub comment."""

from __future__ import annotations

from collections.abc import Iterable

from eb_testdeps.model.findings import Finding
from eb_testdeps.record.causes import Cause, by_cause
from eb_testdeps.record.model import FAILURES, Record
from eb_testdeps.record.skips import sorted_skips
from eb_testdeps.report.markup import COMMENT_LIMIT, Section, block, code, folded, prose, table, table_section
from eb_testdeps.report.provenance import provenance
from eb_testdeps.report.summary import nonzero_counts, outcome_word, rule_rows, verdict_line
from eb_testdeps.report.triage import triage_section
from eb_testdeps.support.text import joined

_MAX_TESTS_PER_CAUSE = 20


def findings_markdown(findings: Iterable[Finding]) -> str:
    """Findings as a list, each with its evidence and fix below it."""
    return '\n'.join(map(_finding_item, findings))


def record_markdown(record: Record, limit: int = COMMENT_LIMIT) -> str:
    """The verdict and the counts, with the details folded away, in at most `limit` bytes."""
    header = _header(record)
    sections = [
        _failures_section(record),
        triage_section(record),
        _flaky_section(record),
        _not_run_section(record),
        _rules_section(record),
        _deselected_section(record),
        _skips_section(record),
        _findings_section(record),
        _requirements_section(record),
        table_section('Variables', ['name', 'value'], sorted(record.variables.items())),
    ]
    return header + folded(sections, limit - len(header.encode()))


def _header(record: Record) -> str:
    """The part that is not folded away: the verdict, its cause, what was tested, and the counts."""
    verdict = f'**{record.verdict.upper()}**'
    if record.was_ignored:
        verdict += ' (ignored: the build went on)'
    title = joined(' ', verdict, code(record.easyconfig or record.module))
    lines = [f'{title}: {prose(verdict_line(record))}', '']
    if error := record.main_error:
        if error.fix:
            lines.append(f'- fix: {prose(error.fix)}')
        for evidence in error.evidence[:4]:
            lines.append(f'- {code(evidence)}')
        lines.append('')
    if sentences := provenance(record):
        lines += [' '.join(sentences), '']
    if counts := nonzero_counts(record):
        titles = [outcome_word(outcome) for outcome in counts]
        lines += [table(titles, rows=[counts.values()]), '']
    return '\n'.join(lines) + '\n'


def _failures_section(record: Record) -> Section:
    tests = record.having(*FAILURES)
    return Section(f'Failing tests ({len(tests):,})', [_cause_entry(cause) for cause in by_cause(tests)])


def _cause_entry(cause: Cause) -> str:
    """The tests that fail with one message, and the traceback of the first."""
    lines = [f'**{len(cause.tests):,} x {cause.outcome}:** {code(cause.message)}', '']
    for test in cause.tests[:_MAX_TESTS_PER_CAUSE]:
        lines.append(f'- {code(test.label, width=300)}')
    if len(cause.tests) > _MAX_TESTS_PER_CAUSE:
        lines.append(f'- and {len(cause.tests) - _MAX_TESTS_PER_CAUSE:,} more, cut here')
    for hint in cause.hints[:3]:
        lines.append(f'- hint (a guess): {prose(hint)}')
    lines.append('')

    example = cause.tests[0]
    detail = joined('\n', example.detail[-1500:], example.stack[:1000], example.stderr[-500:])
    if detail:
        lines += [block(detail), '']
    return '\n'.join(lines)


def _flaky_section(record: Record) -> Section:
    rows = [[test.label, test.message, test.retry] for test in record.having('flaky')]
    return table_section(f'Passed on retry ({len(rows):,})', ['test', 'first failure', 'what differed'], rows)


def _not_run_section(record: Record) -> Section:
    items = []
    for test in record.having('not-run'):
        item = f'- {code(test.label)}'
        if test.lacks:
            item = joined(': ', item, prose(test.message))
        items.append(item)
    return Section(f'Tests that never ran ({len(items):,})', items)


def _rules_section(record: Record) -> Section:
    rows = rule_rows(record)
    return table_section(f'Rules ({len(rows):,})', ['matched', 'rule', 'reason'], rows)


def _deselected_section(record: Record) -> Section:
    reasons = record.rule_reasons
    rows = [[test.label, reasons.get(test.rule) or test.rule] for test in record.having('deselected')]
    return table_section(f'Deselected tests ({len(rows):,})', ['test', 'reason'], rows)


def _skips_section(record: Record) -> Section:
    rows = []
    for skips in sorted_skips(record):
        for cause in skips.causes:
            rows.append([len(cause.tests), skips.package or skips.category.value, cause.message])
    total = len(record.having('skipped'))
    return table_section(f'Skips ({total:,})', ['tests', 'for want of', 'reason'], rows)


def _findings_section(record: Record) -> Section:
    items = [_finding_item(finding) for finding in record.other_findings]
    return Section(f'Findings ({len(items):,})', items)


def _finding_item(finding: Finding) -> str:
    message = joined(': ', code(finding.easyconfig or ''), prose(finding.message))
    lines = [f'- **{finding.severity}** {message} ({code(finding.code)})']
    for evidence in finding.evidence:
        lines.append(f'  - {code(evidence)}')
    if finding.fix:
        lines.append(f'  - fix: {prose(finding.fix)}')
    return '\n'.join(lines)


def _requirements_section(record: Record) -> Section:
    rows = []
    for package in record.packages:
        rows.append([package.get('name') or '', package.get('version') or '', package.get('module') or ''])
    return table_section('Requirements', ['package', 'version', 'module'], rows)
