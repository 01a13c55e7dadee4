"""Format a green record for the console of a build: its verdict, what was left out, and what calls for action."""

from __future__ import annotations

from collections.abc import Iterator

from eb_testdeps.model.findings import WARNING, Trait
from eb_testdeps.record.model import FAILURES, Record
from eb_testdeps.record.skips import SkipCategory, sorted_skips
from eb_testdeps.report.summary import RuleRow, environment_lines, rule_rows, verdict_line
from eb_testdeps.report.text import clip_line, indented, rule_line, warning_line
from eb_testdeps.support.text import count, one_line, some

#: A build prints one more, to say where the record is.
MAX_LINES = 9
_MAX_WARNINGS = 3
_MAX_PACKAGES = 8
_REASON_WIDTH = 60
#: The effects of rules whose tests have run all the same.
_RUN_ELSEWHERE = ('run alone', 'run in another call')


def brief_text(record: Record, location: str = '') -> str:
    """A summary in at most `MAX_LINES` lines, and one more with the `location` of the record, if that is given."""
    facts = [*environment_lines(record), *_failure_lines(record), *_skip_lines(record)]
    free_lines = MAX_LINES - 1 - len(facts)
    rules = [rule for rule in rule_rows(record) if not rule.effect.endswith(_RUN_ELSEWHERE)]
    warnings = _warning_lines(record, max_lines=min(_MAX_WARNINGS, free_lines - min(len(rules), 1)))
    details = [*facts, *_rule_lines(rules, max_lines=free_lines - len(warnings)), *warnings]
    if location:
        details.append(f'record: {location}')
    return '\n'.join(map(clip_line, [verdict_line(record), *indented(details)]))


def _failure_lines(record: Record) -> Iterator[str]:
    """One line for the tests that have failed, although the run is green."""
    parts = []
    if retried := record.having('flaky'):
        parts.append(f'passed on retry: {some([test.label for test in retried], 2)}')
    if tolerated := record.having(*FAILURES):
        parts.append(f'failed: {some([test.label for test in tolerated], 2)}')
    if parts:
        yield '; '.join(parts)


def _skip_lines(record: Record) -> Iterator[str]:
    """One line for all skipped tests, by what they lack."""
    packages = []
    parts = []
    for skips in sorted_skips(record):
        if skips.package:
            packages.append(f'{skips.package} ({skips.count:,})')
        elif skips.category is SkipCategory.UNKNOWN:
            parts.append(f'{skips.count:,} with reasons such as "{one_line(skips.causes[0].message, _REASON_WIDTH)}"')
        else:
            parts.append(f'{skips.count:,} for want of {skips.category.value}')
    if packages:
        parts.insert(0, f'for want of {some(packages, _MAX_PACKAGES)}')
    if parts:
        yield f'skipped: {"; ".join(parts)}'


def _rule_lines(rules: list[RuleRow], max_lines: int) -> list[str]:
    if len(rules) <= max_lines:
        return [f'left out: {rule_line(rule)}' for rule in rules]
    names = [one_line(rule.rule, 100) for rule in rules]
    return [f'left out by {count(len(rules), "rule")}: {some(names, 2)}']


def _warning_lines(record: Record, max_lines: int) -> list[str]:
    """The warnings that call for action. Those that only foretold a failure have proved harmless."""
    lines = []
    for finding in record.findings:
        has_proved_harmless = finding.code.has(Trait.FOREBODES) and record.counted
        if finding.severity == WARNING and not has_proved_harmless:
            lines.append(warning_line(finding))
    if len(lines) <= max_lines:
        return lines
    shown = lines[: max_lines - 1]
    return [*shown, f'{count(len(lines) - len(shown), "more warning is", "more warnings are")} in the record']
