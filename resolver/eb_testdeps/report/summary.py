"""The sentences that every drawing of a record shares."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from eb_testdeps.model.findings import SEVERITIES, Code, Finding, Trait
from eb_testdeps.record.model import CANCELLED, FAILED, INCOMPLETE, PASSED, UNTESTED, Record, RuleResult, TestResult
from eb_testdeps.record.parts import described_gpus
from eb_testdeps.support.text import count, duration, joined

#: What a verdict's line says of the tests, between "NAME tests" and the colon. `explain` finds our lines by these.
VERDICT_PHRASES = {PASSED: 'passed', FAILED: 'FAILED', INCOMPLETE: 'are incomplete', CANCELLED: 'were cancelled'}
CANNOT_RUN = 'cannot run'
_PLATFORMS = {'cuda': 'CUDA', 'rocm': 'ROCm'}


class RuleRow(NamedTuple):
    """Something that has left tests out, or set them aside."""

    effect: str
    rule: str
    reason: str


def outcome_word(outcome: str) -> str:
    """What a reader is told for an outcome. That a test passes on retry does not show that it fails by chance."""
    return 'passed on retry' if outcome == 'flaky' else outcome


def counts_text(record: Record) -> str:
    """As in '120 passed, 2 skipped'."""
    return ', '.join(f'{number:,} {outcome_word(outcome)}' for outcome, number in record.counts.items() if number)


def tally(findings: Sequence[Finding]) -> str:
    """As in '1 error, 2 warnings, 0 notes'."""
    counted = Counter(finding.severity for finding in findings)
    return ', '.join(count(counted[severity], severity) for severity in SEVERITIES)


def verdict_line(record: Record) -> str:
    """The verdict in one line. If it is red, the line has the cause."""
    if record.verdict == UNTESTED:
        reasons = [
            *_messages(record, Code.SKIPPED),
            *_messages(record, Code.UNTESTED),
            *_messages(record, Code.RUNTEST_IGNORED),
            'the easyconfig has no test command',
        ]
        return f'{record.name}: no tests ran, because {reasons[0]}'
    line = f'{record.name} tests {_result(record)}'
    if record.lacked_gpu and record.has_reached_tests:
        had_one = any(each['backend'] != 'cpu' for each in record.environment.get('processes', ()))
        how = 'partly tested' if had_one else 'tested'
        line += f' ({_PLATFORMS.get(record.environment["gpu_build"], "GPU")} build, {how} without a GPU)'
    modules = joined(', ', record.variant, *record.swapped_modules)
    swapped = f'with {modules}' if modules else ''
    unfinished = 'on a failed build, which is not installed' if record.failed_build and record.is_green else ''
    accepted = f'accepted by {record.easyblock}' if record.accepted else ''
    if remarks := joined('; ', record.part, swapped, unfinished, accepted):
        line += f' [{remarks}]'
    return line


def _result(record: Record) -> str:
    phrase, error = VERDICT_PHRASES[record.verdict], record.main_error
    if record.verdict == PASSED:
        return f'{phrase}: {joined("; ", _how_passed(record), *_messages(record, Code.TOLERATED))}'
    if error is None:
        return f'{phrase}: the run did not end'
    if error.code.has(Trait.BLOCKS_START):
        phrase = CANNOT_RUN
    return f'{phrase}: {error.message}'


def _how_passed(record: Record) -> str:
    if not record.counted:
        return 'by exit status alone; they are not counted'
    counts = counts_text(record) or 'none were selected'
    return f'{counts}; a part of the command is not counted' if _messages(record, Code.UNCOUNTED) else counts


def _messages(record: Record, code: Code) -> list[str]:
    return [finding.message for finding in record.noted(code)]


def setting_lines(record: Record) -> list[str]:
    """What was tested, and on what. Nothing if the tests never started."""
    if not record.has_reached_tests:
        return []
    facts, lines, parts = record.environment, [], []
    if (imported := facts.get('imported')) and imported.get('path'):  # a namespace package has none
        lines.append(joined(' ', 'imported', record.name, imported.get('version'), f'from {imported.get("path")}'))
    if facts.get('backend'):
        parts.append(f'backend {facts["backend"]}')
    parts.append(described_gpus(facts))
    if facts.get('gpu_build'):
        parts.append(facts.get('gpu_note', ''))
    if facts.get('python'):
        parts.append(f'Python {facts["python"]}')
    if facts.get('pytest'):
        parts.append(f'pytest {facts["pytest"]}')
    if record.worker_count:
        parts.append(count(record.worker_count, 'worker'))
    lines += [joined(', ', *parts, duration(record.seconds)), *what_tests_saw(record)]
    if record.resumed:
        lines.append(f'resumed, with {count(record.resumed.get("kept", 0), "outcome")} taken over')
    return lines


def how_found(record: Record) -> list[str]:
    """For a suite that no easyconfig names: where it lies, and which modules were loaded for it."""
    return list(filter(None, [*_messages(record, Code.SUITE_FOUND), '; '.join(_messages(record, Code.HELPER))]))


def what_tests_saw(record: Record) -> list[str]:
    """A line on each kind of process, unless all had all of the job's GPUs, or the job had none."""
    gpus = len(record.environment.get('gpus', ()))
    tests: Counter[str] = Counter()
    for process in record.environment.get('processes', ()):
        saw = 'the CPU' if process['backend'] == 'cpu' else count(len(process.get('devices', ())), 'GPU')
        tests[saw] += process['tests']
    seen = {saw: number for saw, number in tests.items() if number}
    if not gpus or set(seen) <= {count(gpus, 'GPU')}:
        return []
    return [', '.join(f'{count(number, "test")} ran on {saw}' for saw, number in seen.items())]


def why_deselected(test: TestResult, reasons: Mapping[str, str]) -> str:
    """The rule that has left a test out, with its reason; nothing for any other test."""
    return joined(': ', test.rule, reasons.get(test.rule))


def rule_rows(record: Record) -> list[RuleRow]:
    """The rules with their effect; and then whatever else has deselected tests, such as a conftest."""
    dropped = Counter(test.rule for test in record.having('deselected'))
    rows = []
    for rule in record.rules if record.runs else ():
        name = rule.rule if rule.is_parameter else f'{rule.source} {rule.rule}'
        left_out = 0 if rule.source == 'isolated_tests' else dropped.pop(name, 0)
        if rule.source == '--deselect' and not left_out:  # a conftest or another option may have come first
            left_out = sum(test.id.startswith(rule.rule) for test in record.having('deselected'))
        rows.append(RuleRow(_effect(rule, left_out), name, rule.reason))
    return rows + [RuleRow(count(number, 'test'), name, '') for name, number in dropped.items()]


def _effect(rule: RuleResult, left_out: int) -> str:
    if rule.matches is None:
        return 'not applied'
    if rule.outside:
        return 'outside this run'
    if rule.source == '--ignore':
        return 'not collected' if rule.matches else 'no match'
    if rule.source == 'isolated_tests':
        return f'{count(rule.matches, "test")} run alone'
    if rule.is_parameter:
        return count(max(left_out, rule.matches), 'test')
    if rule.matches and not left_out:
        return f'{count(rule.matches, "test")} run in another call'
    return count(left_out, 'test')
