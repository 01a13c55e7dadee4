"""Judge a record: the findings that follow from its outcomes, and its verdict."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from eb_testdeps.ledger.faults import SEE_OUTPUT
from eb_testdeps.ledger.model import Purpose
from eb_testdeps.ledger.rules import rules_that_can_go, stale_rules, unknown_ids
from eb_testdeps.model.findings import ERROR, NOTE, Code, Finding, Trait, errors, ranked, with_trait
from eb_testdeps.model.settings import OWN
from eb_testdeps.record.causes import by_cause
from eb_testdeps.record.model import CANCELLED, FAILED, FAILURES, INCOMPLETE, PASSED, UNTESTED, Record, TestResult
from eb_testdeps.shell.flow import what_discards_status
from eb_testdeps.shell.reader import as_written
from eb_testdeps.support.text import count, one_line, some


def with_verdict(record: Record, fix_for: Callable[[str], str | None] = lambda _: None) -> Record:
    """The one place that gives a verdict. `fix_for` gives the fix for an error's message, if it knows one."""
    given = [finding for finding in record.findings if not finding.code.has(Trait.FROM_OUTCOMES)]
    # If the set-up has ended a resumed run, its failures are all old ones, and nothing follows from them.
    has_ended_in_setup = bool(record.runs) and record.runs[-1].get('purpose') == Purpose.SETUP
    consequences = [] if has_ended_in_setup else with_trait(given, Trait.CONSEQUENCE)
    lacking = record.noted(Code.LACKING)
    causes = [finding for finding in given if finding not in (*consequences, *lacking)]
    of_outcomes = [*_of_failures(record, fix_for), *_of_unrun_tests(record), *unknown_ids(record)]
    findings = ranked([*causes, *of_outcomes, *consequences, *lacking])
    # An unclear end matters only if nothing else is wrong, as when max_failed_tests has tolerated the failures.
    if any(finding.code != Code.UNCLEAR_END for finding in errors(findings)):
        findings = [finding for finding in findings if finding.code != Code.UNCLEAR_END]
    if not errors(findings) and record.noted(Code.UNTESTED):
        return replace(record, findings=tuple(findings), verdict=UNTESTED)
    if not errors(findings):
        findings += _of_too_few_passes(record)
    if not errors(findings):
        findings += _of_separate_runs(record)
    if record.only_deselected and not record.scope:
        findings = [*rules_that_can_go(record), *findings]
    elif record.collected and not record.part:
        findings += stale_rules(record)
    if record.part:  # what matches nothing here may match in the rest of the suite
        findings = [finding for finding in findings if finding.code != Code.STALE_DESELECT]
    if not record.has_our_parameters:
        findings = [finding.for_stock_easyblock() for finding in findings]
    return replace(record, findings=tuple(ranked(findings)), verdict=_verdict_for(errors(findings)))


def _verdict_for(found: Iterable[Finding]) -> str:
    codes = {finding.code for finding in found}
    if not codes:
        return PASSED
    if codes & {Code.CANCELLED, Code.TIME_LIMIT}:
        return CANCELLED
    if all(code.has(Trait.INCOMPLETE) for code in codes):
        return INCOMPLETE
    return FAILED


def _total(record: Record) -> int:
    return sum(test.outcome != 'deselected' for test in record.tests)


def _of_failures(record: Record, fix_for: Callable[[str], str | None]) -> Iterator[Finding]:
    def summed_up(code: Code, what: str, tests: list[TestResult], usual_fix: str) -> Finding:
        cause, *others = by_cause(tests)
        if others:
            what += f', {len(cause.tests):,} of them with'
        elif len(tests) > 1:
            what += ', all with'
        else:
            what += ' with'
        message = one_line(cause.message)
        fixes = [
            fix_for(cause.message),
            # A shard had the easyconfigs at hand when it was judged, and whoever merges the shards may not.
            *(old.fix for old in record.findings if old.code == code and (old.cause == message or not others)),
            *(f'{hint} (a guess)' for hint in cause.hints),
        ]
        return Finding(code, ERROR, f'{what}: {message}', fix=next(filter(None, fixes), usual_fix), cause=message)

    failures = record.having(*FAILURES)
    if files := [test for test in failures if test.uncollected]:
        what = f'{count(len(files), "file")} could not be collected'
        yield summed_up(Code.COLLECTION_FAILED, what, files, SEE_OUTPUT)
    failed, limit = [test for test in failures if not test.uncollected], record.max_failed_tests
    if len(failed) > limit:
        finding = summed_up(Code.TESTS_FAILED, _what_failed(failed, record), failed, _usual_fix(failed, record))
        yield replace(finding, evidence=(*_how_hidden(record), *_if_found(record), *_if_apart(record)))
    elif failed:
        message = f'{count(len(failed), "failed test")} tolerated by max_failed_tests = {limit}'
        yield Finding(Code.TOLERATED, NOTE, message)


def _usual_fix(failed: Sequence[TestResult], record: Record) -> str:
    remedy = 'raise the time limit' if all(test.outcome == 'timeout' for test in failed) else 'mend the cause'
    if record.noted(Code.SUITE_FOUND):
        return f'{remedy}; `eb-testdeps triage` looks for it'
    if record.has_our_parameters and not record.shell_run:
        return f'{remedy}, or name the tests and a reason in deselected_tests'
    if record.step != OWN and as_written((record.shell_run or {}).get('command', 'pytest')).calls:
        return f'{remedy}, or pass pytest --deselect for the tests'
    return f'{remedy}, or skip the tests with a patch'


def _how_hidden(record: Record) -> tuple[str, ...]:
    """For a shell string that was written to pass whatever its tests do."""
    run = record.shell_run
    if run is None or run.get('status') != 0:
        return ()
    command = as_written(run.get('command', ''))
    what = next(filter(None, (what_discards_status(command, call) for call in command.calls)), None)
    if what is None:
        return ('the command has ended with exit status 0, but a test that fails counts all the same',)
    ways = '--deselect, or eb --ignore-test-failure'
    if record.has_our_parameters:
        ways = 'max_failed_tests or deselected_tests, each by processor if need be, or eb --ignore-test-failure'
    return (f'the command hides failures (by {what}), which does not count; to accept some, use {ways}',)


def _if_found(record: Record) -> tuple[str, ...]:
    if not record.noted(Code.SUITE_FOUND):
        return ()
    return ('no easyconfig says how to run these tests, so they may lack a variable, a service or their own runner',)


def _if_apart(record: Record) -> tuple[str, ...]:
    if record.is_sample or record.scope or _shard_count(record) > 1:
        return ('a test that needs one of another file, or one far before it, fails in a shard or a sample too',)
    return ()


def _what_failed(failed: Sequence[TestResult], record: Record) -> str:
    kinds = {test.outcome for test in failed}
    if kinds == {'crashed'}:
        verb = 'crashed'
    elif kinds == {'timeout'}:
        verb = 'timed out'
    else:
        verb = 'failed'
    subject = one_line(failed[0].label, 120) if len(failed) == 1 else f'{len(failed):,} of {_total(record):,} tests'
    if record.max_failed_tests:
        return f'{subject} {verb} (max_failed_tests is {record.max_failed_tests})'
    return f'{subject} {verb}'


def _of_unrun_tests(record: Record) -> Iterator[Finding]:
    explained = {finding.package for finding in record.noted(Code.LACKING)}
    if unrun := [test for test in record.having('not-run') if explained.isdisjoint(test.lacks)]:
        message = f'{len(unrun):,} of {count(_total(record), "test")} never ran'
        why = by_cause(unrun)[0].tests[0].message
        fix = 'mend that, and test again'
        if record.shell_run and record.has_our_parameters and not with_trait(record.findings, Trait.CUT_SHORT):
            fix = 'use test_paths, which runs the rest after a crash or a failure'
        yield Finding(Code.NOT_RUN, ERROR, f'{message}: {why}' if why else message, fix=fix)


def _shard_count(record: Record) -> int:
    """How many shards a merged record holds."""
    return len({run['shard'] for run in record.runs if 'shard' in run})


def _of_separate_runs(record: Record) -> Iterator[Finding]:
    """A note if the tests have run apart, so that one may break another in a whole run and not here."""
    if _shard_count(record) > 1:
        message = 'a test that breaks one of another shard cannot show here'
        if leaking := [test for test in record.tests if test.leaves]:
            variables = dict.fromkeys(name for test in leaking for name in test.leaves)
            message += f'; {some((test.id for test in leaking), 2)} left {some(variables)} changed'
        yield Finding(Code.PASSED_ALONE, NOTE, message, fix='to rule that out, test without shards')
    elif record.resumed.get('kept') and record.runs:
        message = 'a test that breaks one of another file cannot show here if only one of them has run again'
        yield Finding(Code.PASSED_ALONE, NOTE, message, fix='to rule that out, test without --resume')


def _of_too_few_passes(record: Record) -> Iterator[Finding]:
    minimum, passes = record.min_passed_tests, len(record.having('passed', 'flaky'))
    if not record.counted:
        if record.runs and minimum > 1:
            message = f'the tests are not counted, so min_passed_tests = {minimum} cannot be shown to hold'
            yield Finding(Code.TOO_FEW_PASSED, ERROR, message, fix='let pytest load our plugin, or use test_paths')
    elif passes < minimum and not record.scope and not record.only_deselected:
        skips = by_cause(record.having('skipped'))
        why = f'; {len(skips[0].tests):,} skipped with: {one_line(skips[0].message)}' if skips else ''
        if record.is_sample:
            yield Finding(Code.NOT_RUN, ERROR, f'no test of the sample passed{why}', fix='take a larger sample')
        elif 'only' in record.selection and record.tests and not _total(record):
            message = f'the named tests are deselected, by {record.tests[0].rule}'
            fix = 'if that is in deselected_tests, add --only-deselected'
            yield Finding(Code.TOO_FEW_PASSED, ERROR, message, fix=fix)
        elif record.noted(Code.SUITE_FOUND):  # no easyconfig has promised that any can run here
            yield Finding(Code.NOT_RUN, ERROR, f'no test passed{why}', fix='supply what the tests lack')
        elif record.has_our_parameters:
            message = f'{count(passes, "test")} passed, fewer than min_passed_tests = {minimum}{why}'
            yield Finding(Code.TOO_FEW_PASSED, ERROR, message, fix='supply what the tests lack, or lower that number')
        else:
            yield Finding(Code.TOO_FEW_PASSED, ERROR, f'no test passed{why}', fix='supply what the tests lack')
