"""A record or findings as plain text."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Mapping

from eb_testdeps.model.findings import ERROR, Code, Finding, Trait, errors, with_trait
from eb_testdeps.record.causes import Cause, by_cause, frames_of
from eb_testdeps.record.model import FAILURES, Record, TestResult
from eb_testdeps.record.skips import Skips, sorted_skips
from eb_testdeps.report.summary import counts_text, how_found, rule_rows, setting_lines, verdict_line
from eb_testdeps.support.text import count, joined, one_line, printable, some

MAX_LINES = 40
_WIDTH = 400
_REASONS_SHOWN = 3
#: These findings have lines of their own.
_APART = (Code.SUITE_FOUND, Code.HELPER, Code.LACKING)
#: Lines that are shown together or not at all.
Entry = list[str]


def finding_lines(finding: Finding, first: str | None = None) -> Entry:
    """A finding with its fix and evidence. `first` takes the place of the usual first line."""
    first = first or joined(': ', finding.easyconfig, finding.severity, f'{finding.message} [{finding.code}]')
    details = list(finding.evidence)
    if finding.fix:
        # Where a package was declared and used leads up to its fix. Other evidence is detail, and follows it.
        details.insert(1 if finding.package else 0, f'fix: {finding.fix}')
    return [_clean(first), *(_clean(f'  {line}') for line in details)]


def findings_text(findings: Iterable[Finding]) -> str:
    """Findings, one below the other; and then the easyconfigs that they have drafted."""
    listed = list(findings)
    entries = '\n'.join(line for finding in listed for line in finding_lines(finding))
    drafts = dict.fromkeys(printable(finding.draft) for finding in listed if finding.draft)
    return '\n\n'.join([entries, *drafts]) + ('\n' if drafts else '')


def headline(record: Record) -> Entry:
    """The verdict; for a red build with its cause, and the fix."""
    error = record.main_error
    return finding_lines(error, verdict_line(record)) if error else [_clean(verdict_line(record))]


def record_text(record: Record, location: str = '', commands: Mapping[str, str] | None = None) -> str:
    """A summary of at most `MAX_LINES` lines.

    `location` is where the whole record lies, and `commands` are those to type next, each by what it is for.
    """
    head = headline(record)
    if record.tests and not record.is_green:
        head.append(f'  {count(len(record.tests), "test")}: {counts_text(record)}')
    head += [f'  {line}' for line in (*setting_lines(record), *how_found(record))]
    foot = [f'record: {location}'] if location else []
    # A command must stay whole to be copied.
    last = [printable(f'{purpose}: {command}') for purpose, command in (commands or {}).items()]
    body = _fitted(_sections(record), MAX_LINES - len(head) - len(foot) - len(last))
    return '\n'.join([*map(_clean, [*head, *body, *foot]), *last])


def _sections(record: Record) -> dict[str, list[Entry]]:
    others = [each for each in record.other_findings if not each.code.has(Trait.IN_VERDICT) and each.code not in _APART]
    if not record.runs and not record.is_green:  # the check has stopped the step: what stops nothing can wait
        others = [*errors(others), *(finding for finding in others if finding.code == Code.NOT_LOADED)]
    if record.noted(Code.GAVE_UP):  # the counts and the failures say the same, and its fix is the one that holds
        others = [finding for finding in others if not finding.code.has(Trait.SUMS_UP_TESTS)]
    skips = sorted_skips(record)
    others = [finding for finding in others if finding not in (each.finding for each in skips)]
    return {
        'also:': [finding_lines(finding)[:3] for finding in errors(others)],
        'failures, by cause:': [_failure(cause) for cause in by_cause(record.having(*FAILURES))],
        'triage has found:': [[f'{each.kind}: {each.id}', f'  {each.evidence}'] for each in record.triage],
        'passed on retry, after this failure:': [_retried(test) for test in record.having('flaky')],
        'not run, for want of:': [_lack(finding, record) for finding in record.noted(Code.LACKING)],
        'left out or set aside:': [
            [joined(' - ', f'{row.effect}: {row.rule}', row.reason)] for row in rule_rows(record)
        ],
        'skipped, for want of:': [[_skip_line(each)] for each in skips],
        'findings:': _lesser_findings([finding for finding in others if finding.severity != ERROR], record),
    }


def _retried(test: TestResult) -> Entry:
    first = f'{test.label}: {test.message}'
    return [first, f'  {test.retry}'] if test.retry else [first]


def _lack(finding: Finding, record: Record) -> Entry:
    tests = [test.label for test in record.having('not-run') if finding.package in test.lacks]
    lines = [f'{finding.package}: {some(tests)}']
    return lines if finding is record.main_error else [*lines, f'  fix: {finding.fix}']


def _skip_line(skips: Skips) -> str:
    if skips.package:
        fix = skips.finding.fix if skips.finding else None
        return joined('; fix: ', f'{skips.count:,} x the package {skips.package}', fix)
    reasons = some((f'"{one_line(cause.message, 80)}"' for cause in skips.causes), _REASONS_SHOWN)
    return f'{skips.count:,} x {skips.want.value}: {reasons}'


def _lesser_findings(findings: list[Finding], record: Record) -> list[Entry]:
    """One line each; but in a clean run, those are summed up that warned of a failure which did not come."""
    is_clean = record.is_green and record.counted and not record.having(*FAILURES)
    moot = with_trait(findings, Trait.FOREBODES) if is_clean else []
    entries = [_brief(finding) for finding in findings if finding not in moot]
    # A conftest may leave out whole files for want of a package, and nothing would count those.
    if missing := [finding.package or '' for finding in moot if _may_hide_tests(finding)]:
        entries.append([f'warning: missing, so tests may have been left out unseen: {some(missing, 12)}'])
    if moot := [finding for finding in moot if not _may_hide_tests(finding)]:
        packages = some(dict.fromkeys(finding.package for finding in moot if finding.package), 6)
        what = joined(' ', f'{len(moot):,} about requirements', packages and f'({packages})')
        entries.append([f'{what} that no failure or skip points to, in the record'])
    return entries


def _may_hide_tests(finding: Finding) -> bool:
    """Whether a missing package is one that tests import. A plugin such as pytest-cov only changes how they run."""
    return finding.code == Code.MISSING_OPTIONAL and not (finding.package or '').startswith('pytest-')


def _clean(line: str) -> str:
    """A line made printable and cut to the width, with its indent kept."""
    return line[: len(line) - len(line.lstrip(' '))] + one_line(line, _WIDTH)


def _brief(finding: Finding) -> Entry:
    if finding.code.has(Trait.SHOWS_FIX) or finding.entry:
        return [f'{finding.severity}: {finding.message}; fix: {finding.fix}']
    return [f'{finding.severity}: {finding.message}']


def _failure(cause: Cause) -> Entry:
    first = cause.tests[0]
    lines = [f'{len(cause.tests):,} x {cause.outcome}: {cause.message}', f'  {some((t.label for t in cause.tests), 2)}']
    lines += [f'  at {frame}' for frame in frames_of(first.stack)[:1]]
    lines += [f'  last stderr: {line}' for line in first.stderr.splitlines()[-1:]]
    return lines + [f'  hint (a guess): {hint}' for hint in cause.hints[:2]]


def _fitted(sections: dict[str, list[Entry]], budget: int) -> Iterator[str]:
    """The lines of the sections that have entries, cut to `budget` lines in all."""
    filled = {title: entries for title, entries in sections.items() if entries}
    shown = _shares(filled, budget - 2 * len(filled))  # each has a title, and a line that counts the rest
    for title, entries in filled.items():
        yield title
        for entry in entries[: shown[title]]:
            yield from (f'  {line}' for line in entry)
        if shown[title] < len(entries):
            yield f'  and {len(entries) - shown[title]:,} more, in the record'


def _shares(sections: dict[str, list[Entry]], budget: int) -> dict[str, int]:
    """How many entries of each section fit. Each gets one more in turn, for as long as there is room."""
    shown = dict.fromkeys(sections, 0)
    waiting = deque(sections)
    while waiting:
        title = waiting.popleft()
        is_last = shown[title] + 1 == len(sections[title])
        cost = len(sections[title][shown[title]])
        if is_last:
            cost -= 1  # no rest has to be counted
        if cost <= budget:
            budget -= cost
            shown[title] += 1
            if not is_last:
                waiting.append(title)
    return shown
