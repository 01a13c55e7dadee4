"""Judge a record: the findings that follow from its outcomes, and its verdict."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from eb_testdeps.findings import ERROR, NOTE, Finding, errors, ranked
from eb_testdeps.ledger.commands import UNCLEAR_END
from eb_testdeps.ledger.faults import SEE_OUTPUT
from eb_testdeps.ledger.hints import missing_module
from eb_testdeps.ledger.rules import rules_that_can_go, stale_rules
from eb_testdeps.record.causes import by_cause
from eb_testdeps.record.model import CANCELLED, FAILED, FAILURES, INCOMPLETE, PASSED, Record, TestResult
from eb_testdeps.words import count, one_line

#: The findings that `judge` derives from the outcomes alone.
OUTCOME_CODES = (
    'collection-failed',
    'tests-failed',
    'tolerated',
    'not-run',
    'too-few-passed',
    'rule-can-go',
    'rule-needed',
)
#: Errors that say what did not happen, and not what went wrong.
INCOMPLETE_CODES = ('not-run', 'unfinished', 'shard-missing', 'shard-doubled', 'shard-foreign', 'scheduler')
#: Errors that mostly follow from another, and so come after those of the outcomes.
_LATE_CODES = ('not-collected', 'call-not-run', 'exit-status', 'no-tests')


def judge(record: Record, fix_for: Callable[[str], str | None] = lambda _: None) -> Record:
    """The one place that gives a verdict. `fix_for` gives the fix for a module that the tests could not import."""
    given = [finding for finding in record.findings if finding.code not in OUTCOME_CODES]
    early = [finding for finding in given if finding.code not in _LATE_CODES]
    late = [finding for finding in given if finding.code in _LATE_CODES]
    findings = ranked([*early, *_of_failures(record, fix_for), *_of_unrun_tests(record), *late])
    if any(finding.code != UNCLEAR_END for finding in errors(findings)):
        findings = [finding for finding in findings if finding.code != UNCLEAR_END]
    if not errors(findings):
        findings += _of_too_few_passes(record)
    if record.selection.get('only_deselected') and not record.scope:
        findings = [*rules_that_can_go(record), *findings]
    elif record.collected and not record.part:
        findings += stale_rules(record)
    return replace(record, findings=tuple(ranked(findings)), verdict=_verdict_for(errors(findings)))


def _verdict_for(found: Iterable[Finding]) -> str:
    codes = {finding.code for finding in found}
    if not codes:
        return PASSED
    if 'cancelled' in codes:
        return CANCELLED
    if codes <= set(INCOMPLETE_CODES):
        return INCOMPLETE
    return FAILED


def _has_shell_string(record: Record) -> bool:
    return any(run.get('purpose') == 'shell' for run in record.runs)


def _total(record: Record) -> int:
    return sum(test.outcome != 'deselected' for test in record.tests)


def _of_failures(record: Record, fix_for: Callable[[str], str | None]) -> Iterator[Finding]:
    def finding(code: str, what: str, tests: list[TestResult], usual_fix: str) -> Finding:
        cause, *others = by_cause(tests)
        if others:
            what += f', {len(cause.tests):,} of them with'
        else:
            what += ' with' if len(tests) == 1 else ', all with'
        message, module = one_line(cause.message), missing_module(cause.message)
        # A shard had the easyconfigs at hand when it was judged, and whoever merges the shards may not.
        stored = (old.fix for old in record.findings if old.code == code and old.message.endswith(message))
        guesses = (f'{hint} (a guess)' for hint in cause.hints)
        fix = module and fix_for(module) or next(stored, None) or next(guesses, usual_fix)
        return Finding(code, ERROR, f'{what}: {message}', fix=fix)

    failures = record.having(*FAILURES)
    if files := [test for test in failures if test.uncollected]:
        yield finding('collection-failed', f'{count(len(files), "file")} could not be collected', files, SEE_OUTPUT)
    failed, limit = [test for test in failures if not test.uncollected], record.max_failed_tests
    if len(failed) > limit:
        what = _what_failed(failed, _total(record)) + (f' (max_failed_tests is {limit})' if limit else '')
        remedy = 'raise the time limit' if all(test.outcome == 'timeout' for test in failed) else 'mend the cause'
        where = 'with --deselect' if _has_shell_string(record) else 'and a reason in deselected_tests'
        yield finding('tests-failed', what, failed, f'{remedy}, or name the tests {where}')
    elif failed:
        yield Finding('tolerated', NOTE, f'{count(len(failed), "failed test")} tolerated by max_failed_tests = {limit}')


def _what_failed(failed: Sequence[TestResult], total: int) -> str:
    kinds = {test.outcome for test in failed}
    verb = {'crashed': 'crashed', 'timeout': 'timed out'}.get(failed[0].outcome) if len(kinds) == 1 else None
    subject = one_line(failed[0].label, 120) if len(failed) == 1 else f'{len(failed):,} of {total:,} tests'
    return f'{subject} {verb or "failed"}'


def _of_unrun_tests(record: Record) -> Iterator[Finding]:
    if unrun := record.having('not-run'):
        message = f'{len(unrun):,} of {count(_total(record), "test")} never ran'
        why = by_cause(unrun)[0].tests[0].message
        fix = 'mend that, and test again'
        if _has_shell_string(record):
            fix = 'use test_paths, which runs the rest after a crash or a failure'
        yield Finding('not-run', ERROR, f'{message}: {why}' if why else message, fix=fix)


def _of_too_few_passes(record: Record) -> Iterator[Finding]:
    minimum, passes = record.min_passed_tests, len(record.having('passed', 'flaky'))
    if not record.counted:
        if record.runs and minimum > 1:
            message = f'the tests are not counted, so min_passed_tests = {minimum} cannot be shown to hold'
            yield Finding('too-few-passed', ERROR, message, fix='let pytest load our plugin, or use test_paths')
    elif passes < minimum and not record.scope and not record.selection.get('only_deselected'):
        skips = by_cause(record.having('skipped'))
        why = f'; {len(skips[0].tests):,} skipped with: {one_line(skips[0].message)}' if skips else ''
        message = f'{count(passes, "test")} passed, fewer than min_passed_tests = {minimum}{why}'
        yield Finding('too-few-passed', ERROR, message, fix='supply what the tests lack, or lower that number')
