"""Format a record or findings as plain text."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence

from eb_testdeps.model.findings import ERROR, WARNING, Code, Finding, Trait, errors, with_trait
from eb_testdeps.record.causes import Cause, by_cause, frames_of
from eb_testdeps.record.diagnosis import Diagnosis
from eb_testdeps.record.model import FAILURES, Record, TestResult
from eb_testdeps.record.skips import Skips, sorted_skips
from eb_testdeps.report.summary import (
    RuleRow,
    counts_text,
    environment_lines,
    found_suite_lines,
    rule_rows,
    severity_counts,
    verdict_line,
)
from eb_testdeps.support.text import count, joined, one_line, printable, some

MAX_LINES = 40
_LINE_WIDTH = 400
_MAX_SKIP_REASONS = 3
_MAX_CHECK_WARNINGS = 4
#: Findings with these codes are shown in the header or in a section of their own.
_SHOWN_ELSEWHERE = (Code.SUITE_FOUND, Code.HELPER, Code.LACKING)

#: Lines that are shown together or not at all.
Entry = list[str]


def finding_lines(finding: Finding, first: str | None = None) -> Entry:
    """A finding with its fix and evidence. `first` takes the place of the usual first line."""
    if not first:
        first = joined(': ', finding.easyconfig, finding.severity, f'{finding.message} [{finding.code}]')
    details = list(finding.evidence)
    if finding.fix:
        # Where a package was declared and used leads up to its fix. Other evidence is detail, and follows the fix.
        position = 1 if finding.package else 0
        details.insert(position, f'fix: {finding.fix}')
    return [clip_line(line) for line in [first, *indented(details)]]


def findings_text(findings: Iterable[Finding]) -> str:
    """Findings, one below the other."""
    lines = []
    for finding in findings:
        lines += finding_lines(finding)
    return '\n'.join(lines)


def check_text(findings: Sequence[Finding]) -> str:
    """The errors in full, a line for each of the first few warnings, and the counts.

    A sound easyconfig so takes at most five lines.
    """
    warnings = [finding for finding in findings if finding.severity == WARNING]
    lines = [findings_text(errors(findings))]
    for finding in warnings[:_MAX_CHECK_WARNINGS]:
        lines.append(clip_line(joined('; fix: ', finding_lines(finding)[0], finding.fix)))
    counts = severity_counts(findings)
    if len(errors(findings)) + len(warnings[:_MAX_CHECK_WARNINGS]) < len(findings):
        counts += '; --format json or markdown has them all'
    return joined('\n', *lines, counts)


def headline(record: Record) -> Entry:
    """The verdict's line, and for a red run the fix and evidence of its cause."""
    error = record.main_error
    if error:
        return finding_lines(error, first=verdict_line(record))
    return [clip_line(verdict_line(record))]


def record_text(record: Record, location: str = '', commands: Mapping[str, str] | None = None) -> str:
    """A summary of a record, in at most `MAX_LINES` lines.

    `location` is where the whole record lies. `commands` are the commands to suggest, keyed by their purpose.
    """
    header = headline(record)
    if record.tests and not record.is_green:
        header.append(f'  {count(len(record.tests), "test")}: {counts_text(record)}')
    header += indented(environment_lines(record))
    header += indented(found_suite_lines(record))

    footer = []
    if location:
        footer.append(clip_line(f'record: {location}'))
    for purpose, command in (commands or {}).items():
        footer.append(printable(f'{purpose}: {command}'))  # not clipped, since a command must stay whole to be copied

    body = _section_lines(_sections(record), max_lines=MAX_LINES - len(header) - len(footer))
    lines = [clip_line(line) for line in [*header, *body]]
    return '\n'.join(lines + footer)


def indented(lines: Iterable[str]) -> list[str]:
    return [f'  {line}' for line in lines]


def clip_line(line: str, width: int = _LINE_WIDTH) -> str:
    """Make a line printable and cut it to a width, but keep its indentation."""
    indentation = len(line) - len(line.lstrip(' '))
    return ' ' * indentation + one_line(line, width)


def _sections(record: Record) -> dict[str, list[Entry]]:
    """The entries of the summary's body, by the titles of their sections."""
    skip_groups = sorted_skips(record)
    findings = _findings_to_list(record, skip_groups)
    non_errors = [finding for finding in findings if finding.severity != ERROR]
    return {
        'also:': [finding_lines(finding)[:3] for finding in errors(findings)],
        'failures, by cause:': [_failure_entry(cause) for cause in by_cause(record.having(*FAILURES))],
        'triage has found:': [_diagnosis_entry(diagnosis) for diagnosis in record.triage],
        'passed on retry, after this failure:': [_flaky_entry(test) for test in record.having('flaky')],
        'not run, for want of:': [
            _missing_package_entry(finding, record) for finding in record.findings_with(Code.LACKING)
        ],
        'left out or set aside:': [[rule_line(row)] for row in rule_rows(record)],
        'skipped, for want of:': [_skip_entry(skips) for skips in skip_groups],
        'findings:': _warning_entries(non_errors, record),
    }


def _findings_to_list(record: Record, skip_groups: list[Skips]) -> list[Finding]:
    """The findings that no other part of the summary tells, and that matter after this run."""
    shown_with_skips = [skips.finding for skips in skip_groups]
    has_stopped_early = bool(record.findings_with(Code.GAVE_UP))
    was_stopped_by_check = not record.runs and not record.is_green
    findings = []
    for finding in record.other_findings:
        if finding.code.has(Trait.IN_VERDICT) or finding.code in _SHOWN_ELSEWHERE or finding in shown_with_skips:
            continue
        if has_stopped_early and finding.code.has(Trait.SUMS_UP_TESTS):
            continue  # the counts and the failures say the same, and the fix for the early stop is the one that holds
        if was_stopped_by_check and finding.severity != ERROR and finding.code != Code.NOT_LOADED:
            continue  # a finding that stops nothing can wait
        findings.append(finding)
    return findings


def _failure_entry(cause: Cause) -> Entry:
    labels = [test.label for test in cause.tests]
    lines = [f'{len(cause.tests):,} x {cause.outcome}: {cause.message}', f'  {some(labels, 2)}']
    example = cause.tests[0]
    if frames := frames_of(example.stack):
        lines.append(f'  at {frames[0]}')
    if stderr_lines := example.stderr.splitlines():
        lines.append(f'  last stderr: {stderr_lines[-1]}')
    for hint in cause.hints[:2]:
        lines.append(f'  hint (a guess): {hint}')
    return lines


def _diagnosis_entry(diagnosis: Diagnosis) -> Entry:
    return [f'{diagnosis.kind}: {diagnosis.id}', f'  {diagnosis.evidence}']


def _flaky_entry(test: TestResult) -> Entry:
    lines = [f'{test.label}: {test.message}']
    if test.retry:
        lines.append(f'  {test.retry}')
    return lines


def _missing_package_entry(finding: Finding, record: Record) -> Entry:
    labels = [test.label for test in record.having('not-run') if finding.package in test.lacks]
    lines = [f'{finding.package}: {some(labels)}']
    if finding is not record.main_error:  # the headline has that one's fix
        lines.append(f'  fix: {finding.fix}')
    return lines


def rule_line(row: RuleRow) -> str:
    return joined(' - ', f'{row.effect}: {row.rule}', row.reason)


def _skip_entry(skips: Skips) -> Entry:
    if skips.package:
        line = f'{skips.count:,} x the package {skips.package}'
        if skips.finding and skips.finding.fix:
            line += f'; fix: {skips.finding.fix}'
        return [line]
    reasons = [f'"{one_line(cause.message, 80)}"' for cause in skips.causes]
    return [f'{skips.count:,} x {skips.category.value}: {some(reasons, _MAX_SKIP_REASONS)}']


def _warning_entries(findings: list[Finding], record: Record) -> list[Entry]:
    """One line for each warning or note. After a clean run, those that warned of a failure are summed up."""
    is_clean_run = record.is_green and record.counted and not record.having(*FAILURES)
    summed_up = []
    if is_clean_run:
        summed_up = with_trait(findings, Trait.FOREBODES)
    entries = [[warning_line(finding)] for finding in findings if finding not in summed_up]

    missing_packages = []
    harmless = []
    for finding in summed_up:
        if _may_hide_tests(finding):
            missing_packages.append(finding.package or '')
        else:
            harmless.append(finding)
    if missing_packages:
        entries.append([f'warning: missing, so tests may have been left out unseen: {some(missing_packages, 12)}'])
    if harmless:
        entries.append([_harmless_warnings_line(harmless)])
    return entries


def warning_line(finding: Finding) -> str:
    line = f'{finding.severity}: {finding.message}'
    if finding.fix and (finding.code.has(Trait.SHOWS_FIX) or finding.entry):
        line += f'; fix: {finding.fix}'
    return line


def _may_hide_tests(finding: Finding) -> bool:
    """Whether a finding is about a missing package that tests import.

    A conftest may leave out whole files if such a package is missing, and nothing would count their tests. A plugin
    such as pytest-cov only changes how the tests run.
    """
    is_plugin = (finding.package or '').startswith('pytest-')
    return finding.code == Code.MISSING_OPTIONAL and not is_plugin


def _harmless_warnings_line(findings: list[Finding]) -> str:
    packages = dict.fromkeys(finding.package for finding in findings if finding.package)
    line = count(len(findings), 'requirement warning looks harmless', 'requirement warnings look harmless')
    if packages:
        line += f' ({some(packages, 6)})'
    return f'{line}; see the record'


def _section_lines(sections: dict[str, list[Entry]], max_lines: int) -> Iterator[str]:
    """The lines of the sections that have entries, cut to `max_lines` in all."""
    sections = {title: entries for title, entries in sections.items() if entries}
    # Each section needs a line for its title, and one that counts the entries that are cut.
    shown = _entries_that_fit(sections, free_lines=max_lines - 2 * len(sections))
    for title, entries in sections.items():
        yield title
        for entry in entries[: shown[title]]:
            yield from indented(entry)
        if shown[title] < len(entries):
            yield f'  and {len(entries) - shown[title]:,} more, in the record'


def _entries_that_fit(sections: dict[str, list[Entry]], free_lines: int) -> dict[str, int]:
    """How many entries of each section to show. Each section gets one more in turn, for as long as there is room."""
    shown = dict.fromkeys(sections, 0)
    waiting = deque(sections)
    while waiting:
        title = waiting.popleft()
        entries = sections[title]
        needed_lines = len(entries[shown[title]])
        is_last_entry = shown[title] + 1 == len(entries)
        if is_last_entry:
            needed_lines -= 1  # the line that would count the cut entries is free then
        if needed_lines <= free_lines:
            free_lines -= needed_lines
            shown[title] += 1
            if not is_last_entry:
                waiting.append(title)
    return shown
