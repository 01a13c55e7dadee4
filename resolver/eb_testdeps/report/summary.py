"""The sentences about a record that all output formats share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from eb_testdeps.model.findings import SEVERITIES, Code, Finding, Trait
from eb_testdeps.model.settings import SANITY_CHECK
from eb_testdeps.record.causes import by_cause
from eb_testdeps.record.model import CANCELLED, FAILED, INCOMPLETE, PASSED, UNTESTED, Record, RuleResult, TestResult
from eb_testdeps.record.parts import described_gpus
from eb_testdeps.support.text import count, duration, joined, one_line

#: The words between "NAME tests" and the colon in a verdict's line. `explain` finds our lines in a log by them.
VERDICT_PHRASES = {PASSED: 'passed', FAILED: 'FAILED', INCOMPLETE: 'are incomplete', CANCELLED: 'were cancelled'}
CANNOT_RUN = 'cannot run'
_GPU_PLATFORM_NAMES = {'cuda': 'CUDA', 'rocm': 'ROCm'}


class RuleRow(NamedTuple):
    """A row in the table of the rules and options that have left tests out, or have run them separately."""

    #: As in '3 tests' or 'no match'.
    effect: str
    rule: str
    reason: str


def verdict_line(record: Record) -> str:
    """A record's verdict in one line. If the verdict is red, the line has the cause."""
    if record.verdict == UNTESTED:
        return f'{record.name}: no tests ran, because {_why_untested(record)}'
    line = f'{record.name} tests {_verdict_with_cause(record)}'
    if record.lacked_gpu and record.has_reached_tests:
        line += f' ({_missing_gpu_remark(record)})'
    if remarks := _remarks(record):
        line += f' [{remarks}]'
    return line


def outcome_word(outcome: str) -> str:
    """The words that a report uses for an outcome. A pass on retry does not show that a test fails by chance."""
    return 'passed on retry' if outcome == 'flaky' else outcome


def nonzero_counts(record: Record) -> dict[str, int]:
    """How many tests have each outcome that occurs."""
    return {outcome: number for outcome, number in record.counts.items() if number}


def counts_text(record: Record) -> str:
    """A text such as '120 passed, 2 skipped'."""
    return ', '.join(f'{number:,} {outcome_word(outcome)}' for outcome, number in nonzero_counts(record).items())


def severity_counts(findings: Sequence[Finding]) -> str:
    """A text such as '1 error, 2 warnings, 0 notes'."""
    counts = Counter(finding.severity for finding in findings)
    return ', '.join(count(counts[severity], severity) for severity in SEVERITIES)


def environment_lines(record: Record) -> list[str]:
    """What the tests imported, and what they ran on. Empty if they never started."""
    if not record.has_reached_tests:
        return []
    lines = []
    imported = record.environment.get('imported')
    if imported and imported.get('path'):  # a namespace package has no path
        lines.append(joined(' ', 'imported', record.name, imported.get('version'), f'from {imported["path"]}'))
    lines.append(_machine_line(record))
    if usage := device_usage(record):
        lines.append(usage)
    if record.resumed:
        outcomes = count(record.resumed.get('kept', 0), 'outcome')
        lines.append(f'resumed, with {outcomes} taken over')
    return lines


def found_suite_lines(record: Record) -> list[str]:
    """For a package without a test command: where its tests were found, and which modules were loaded for them."""
    lines = _messages(record, Code.SUITE_FOUND)
    lines.append('; '.join(_messages(record, Code.HELPER)))
    return [line for line in lines if line]


def device_usage(record: Record) -> str:
    """How many tests ran on the CPU, and on how many GPUs. Empty if all had all of the job's GPUs, or it had none."""
    gpu_count = len(record.environment.get('gpus', ()))
    if not gpu_count:
        return ''
    tests_by_device: Counter[str] = Counter()
    for process in record.environment.get('processes', ()):
        if process['backend'] == 'cpu':
            device = 'the CPU'
        elif process.get('devices'):
            device = count(len(process['devices']), 'GPU')
        else:  # an easyblock's observer need not list the devices
            device = 'a GPU'
        tests_by_device[device] += process['tests']
    used_devices = [device for device, tests in tests_by_device.items() if tests]
    if used_devices == [count(gpu_count, 'GPU')]:
        return ''
    return ', '.join(f'{count(tests_by_device[device], "test")} ran on {device}' for device in used_devices)


def why_deselected(test: TestResult, reasons: Mapping[str, str]) -> str:
    """The rule that has left a test out, with its reason; empty for any other test."""
    return joined(': ', test.rule, reasons.get(test.rule))


def rule_rows(record: Record) -> list[RuleRow]:
    """A row for each rule, and then one for anything else that has deselected tests, such as a conftest."""
    deselected = record.having('deselected')
    counts_by_rule = Counter(test.rule for test in deselected)
    rows = []
    if record.runs:
        for rule in record.rules:
            left_out = 0
            if rule.source != 'isolated_tests':
                left_out = counts_by_rule.pop(rule.label, 0)
            if rule.source == '--deselect' and not left_out:  # a conftest or another option may have come first
                left_out = len([test for test in deselected if test.id.startswith(rule.rule)])
            rows.append(RuleRow(_rule_effect(rule, left_out), rule.label, rule.reason))
    for name, number in counts_by_rule.items():
        rows.append(RuleRow(count(number, 'test'), name, reason=''))
    return rows


def _why_untested(record: Record) -> str:
    for code in (Code.SKIPPED, Code.UNTESTED, Code.RUNTEST_IGNORED):
        if messages := _messages(record, code):
            return messages[0]
    return 'the easyconfig has no test command'


def _verdict_with_cause(record: Record) -> str:
    phrase = VERDICT_PHRASES[record.verdict]
    if record.verdict == PASSED:
        details = joined('; ', _how_passed(record), *_messages(record, Code.TOLERATED))
        return f'{phrase}: {details}'
    error = record.main_error
    if error is None:
        return f'{phrase}: the run did not end'
    if error.code.has(Trait.BLOCKS_START):
        phrase = CANNOT_RUN
    return f'{phrase}: {error.message}'


def _how_passed(record: Record) -> str:
    if not record.counted:
        return 'by exit status alone; they are not counted'
    text = counts_text(record) or 'none were selected'
    if record.findings_with(Code.UNCOUNTED):
        text += '; a part of the command is not counted'
    return text


def _missing_gpu_remark(record: Record) -> str:
    platform = _GPU_PLATFORM_NAMES.get(record.environment['gpu_build'], 'GPU')
    if any(process['backend'] != 'cpu' for process in record.environment.get('processes', ())):
        return f'{platform} build, partly tested without a GPU'
    return f'{platform} build, tested without a GPU'


def _remarks(record: Record) -> str:
    """What limits the meaning of a verdict, such as that only a shard has run."""
    remarks = [record.part]
    if modules := joined(', ', record.variant, *record.swapped_modules):
        remarks.append(f'with {modules}')
    if record.failed_build and record.is_green:
        remarks.append('on a failed build, which is not installed')
    if record.step == SANITY_CHECK:
        remarks.append('in the sanity check, where the exit status decides')
    elif record.accepted:
        remarks.append(f'accepted by {record.easyblock}')
    remarks.append(_remark_on_skips(record))
    return joined('; ', *remarks)


def _remark_on_skips(record: Record) -> str:
    skipped = record.having('skipped')
    # The error for a run without a pass has the reason already.
    if 2 * len(skipped) <= record.selected_count or record.findings_with(Code.TOO_FEW_PASSED):
        return ''
    commonest = by_cause(skipped)[0]
    return f'more than half skipped, {len(commonest.tests):,} of them with: {one_line(commonest.message, 100)}'


def _machine_line(record: Record) -> str:
    environment = record.environment
    parts = []
    if backend := environment.get('backend'):
        parts.append(f'backend {backend}')
    parts.append(described_gpus(environment))
    if environment.get('gpu_build'):
        parts.append(environment.get('gpu_note', ''))
    if python := environment.get('python'):
        parts.append(f'Python {python}')
    if pytest := environment.get('pytest'):
        parts.append(f'pytest {pytest}')
    if record.worker_count:
        parts.append(count(record.worker_count, 'worker'))
    parts.append(duration(record.seconds))
    return joined(', ', *parts)


def _rule_effect(rule: RuleResult, left_out: int) -> str:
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


def _messages(record: Record, code: Code) -> list[str]:
    return [finding.message for finding in record.findings_with(code)]
