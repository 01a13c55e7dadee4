"""The sentences that every drawing of a record shares."""

from __future__ import annotations

from collections import Counter

from eb_testdeps.findings import Code, Finding, Trait, errors
from eb_testdeps.record.model import CANCELLED, INCOMPLETE, PASSED, UNTESTED, Record, RuleResult
from eb_testdeps.words import count, duration, some

_PLATFORMS = {'cuda': 'CUDA', 'rocm': 'ROCm'}


def main_error(record: Record) -> Finding | None:
    return next(iter(errors(record.findings)), None)


def counts_text(record: Record) -> str:
    return ', '.join(f'{number:,} {outcome}' for outcome, number in record.counts.items() if number)


def verdict_line(record: Record) -> str:
    error, facts = main_error(record), record.environment
    if record.verdict == UNTESTED:
        skipped = (finding.message for finding in record.findings if finding.code == Code.SKIPPED)
        return f'{record.name}: no tests ran, because {next(skipped, "the easyconfig has no test command")}'
    if record.verdict == PASSED:
        tolerated = [finding.message for finding in record.findings if finding.code == Code.TOLERATED]
        how = (
            counts_text(record) or 'none were selected'
            if record.counted
            else 'by exit status alone; they are not counted'
        )
        line = f'{record.name} tests passed: {"; ".join([how, *tolerated])}'
    elif error and error.code.has(Trait.BLOCKS_START):
        line = f'{record.name} tests cannot run: {error.message}'
    else:
        word = {CANCELLED: 'were cancelled', INCOMPLETE: 'are incomplete'}.get(record.verdict, 'FAILED')
        line = f'{record.name} tests {word}: {error.message if error else "the run did not end"}'
    if facts.get('gpu_build') and not facts.get('on_gpu') and record.runs:
        line += f' ({_PLATFORMS.get(facts["gpu_build"], "GPU")} build, tested without a GPU)'
    return f'{line} [{record.part}]' if record.part else line


def setting_lines(record: Record) -> list[str]:
    """What was tested, and on what."""
    facts, lines = record.environment, []
    if imported := facts.get('imported'):
        lines.append(
            f'imported {record.name} {imported.get("version") or ""} from {imported.get("path")}'.replace('  ', ' ')
        )
    gpus = Counter(str(gpu.get('name')) for gpu in facts.get('gpus', ()))
    parts = [
        facts.get('backend') and f'backend {facts["backend"]}',
        some(f'{number} x {name}' for name, number in gpus.items()),
        facts.get('gpu_build') and facts.get('gpu_note'),
        facts.get('python') and f'Python {facts["python"]}',
        facts.get('pytest') and f'pytest {facts["pytest"]}',
        str(facts.get('workers', '')).partition(' with ')[0],
        duration(record.seconds),
    ]
    return [*lines, ', '.join(str(part) for part in parts if part)] if record.runs else []


def rule_rows(record: Record) -> list[tuple[str, str, str]]:
    """Count, rule and reason of everything that has left tests out or set them aside."""
    dropped = Counter(test.rule for test in record.having('deselected'))

    def row(rule: RuleResult) -> tuple[str, str, str]:
        own = rule.source.endswith('_tests')
        name = rule.rule if own else f'{rule.source} {rule.rule}'
        left_out = dropped.pop(name, 0) if rule.source != 'isolated_tests' else 0
        if rule.matches is None:
            return 'not applied', name, rule.reason
        if rule.source == '--ignore':
            return 'not collected' if rule.matches else 'no match', name, rule.reason
        if rule.source == 'isolated_tests' or rule.matches and not left_out and not own:
            return f'{count(rule.matches, "test")} run {"alone" if own else "in another call"}', name, rule.reason
        return count(max(left_out, rule.matches if own else 0), 'test'), name, rule.reason

    rows = [row(rule) for rule in record.rules] if record.runs else []
    return rows + [(count(number, 'test'), rule, '') for rule, number in dropped.items()]
