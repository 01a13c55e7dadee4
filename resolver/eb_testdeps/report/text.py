"""A record or findings as plain text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from eb_testdeps.findings import ERROR, Finding, Trait
from eb_testdeps.record.causes import Cause, by_cause
from eb_testdeps.record.model import FAILURES, Record
from eb_testdeps.report.summary import counts_text, main_error, rule_rows, setting_lines, verdict_line
from eb_testdeps.words import count, one_line, some

MAX_LINES = 40
_WIDTH = 400
Entry = list[str]


def finding_lines(finding: Finding, first: str | None = None) -> Entry:
    """`first` takes the place of the usual first line."""
    where = f'{finding.easyconfig}: ' if finding.easyconfig else ''
    lines = [first or f'{where}{finding.severity}: {finding.message} [{finding.code}]']
    evidence = [f'  {line}' for line in finding.evidence]
    fix = [f'  fix: {finding.fix}'] if finding.fix else []
    # Where a package was declared and used leads up to its fix. Other evidence is detail, and follows it.
    lines += evidence[:1] + fix + evidence[1:] if finding.package else fix + evidence
    return [_clean(line) for line in lines]


def findings_text(findings: Iterable[Finding]) -> str:
    return '\n'.join(line for finding in findings for line in finding_lines(finding))


def headline(record: Record) -> Entry:
    """The verdict; for a red build with its cause, and the fix."""
    error = main_error(record)
    return finding_lines(error, verdict_line(record)) if error else [_clean(verdict_line(record))]


def record_text(record: Record, location: str = '') -> str:
    head = headline(record)
    if record.tests and not record.is_green:
        head.append(f'  {count(len(record.tests), "test")}: {counts_text(record)}')
    head += [f'  {line}' for line in setting_lines(record)]
    others = [
        finding
        for finding in record.findings
        if finding is not main_error(record) and not finding.code.has(Trait.IN_VERDICT)
    ]
    if not record.runs:  # the check has stopped the step: what stops nothing can wait
        others = [finding for finding in others if finding.severity == ERROR or record.is_green]
    sections = {
        'also:': [finding_lines(finding)[:3] for finding in others if finding.severity == ERROR],
        'failures, by cause:': [_failure(cause) for cause in by_cause(record.having(*FAILURES))],
        'flaky, with their first failure:': [[f'{test.label}: {test.message}'] for test in record.having('flaky')],
        'left out or set aside:': [[f'{n}: {rule}{" - " * bool(why)}{why}'] for n, rule, why in rule_rows(record)],
        'skipped, by reason:': [[f'{len(c.tests):,} x {c.message}'] for c in by_cause(record.having('skipped'))],
        'findings:': [_brief(finding) for finding in others if finding.severity != ERROR],
    }
    foot = [f'record: {location}'] if location else []
    return '\n'.join(map(_clean, [*head, *_fitted(sections, MAX_LINES - len(head) - len(foot)), *foot]))


def _clean(line: str) -> str:
    return line[: len(line) - len(line.lstrip(' '))] + one_line(line, _WIDTH)


def _brief(finding: Finding) -> Entry:
    if finding.code.has(Trait.SHOWS_FIX) or finding.entry:
        return [f'{finding.severity}: {finding.message}; fix: {finding.fix}']
    return [f'{finding.severity}: {finding.message}']


def _failure(cause: Cause) -> Entry:
    first = cause.tests[0]
    lines = [f'{len(cause.tests):,} x {cause.outcome}: {cause.message}', f'  {some((t.label for t in cause.tests), 2)}']
    frames = re.findall(r'File "(.*?)", line (\d+) in (.*)', first.stack.partition('Current thread')[2] or first.stack)
    lines += [f'  at {path}:{line} in {function}' for path, line, function in frames[:1]]
    lines += [f'  last stderr: {line}' for line in first.stderr.splitlines()[-1:]]
    return lines + [f'  hint (a guess): {hint}' for hint in cause.hints[:2]]


def _fitted(sections: dict[str, list[Entry]], budget: int) -> Iterator[str]:
    """Give each section one more entry in turn, for as long as there is room."""
    filled = {title: entries for title, entries in sections.items() if entries}
    shown = dict.fromkeys(filled, 0)
    budget -= 2 * len(filled)  # a title, and a line that counts the rest
    growing: Sequence[str] = list(filled)
    while growing:
        grown = []
        for title in growing:
            is_last = shown[title] + 1 == len(filled[title])
            cost = len(filled[title][shown[title]]) - is_last
            if cost <= budget:
                budget, shown[title] = budget - cost, shown[title] + 1
                grown += [] if is_last else [title]
        growing = grown
    for title, entries in filled.items():
        yield title
        yield from (f'  {line}' for entry in entries[: shown[title]] for line in entry)
        if shown[title] < len(entries):
            yield f'  and {len(entries) - shown[title]:,} more, in the record'
