"""Judge a record: add the findings that follow from its tests' outcomes, and give it a verdict."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from eb_testdeps.ledger.faults import FixFinder
from eb_testdeps.ledger.model import Purpose
from eb_testdeps.ledger.rules import stale_rules, unknown_ids, whether_rules_are_needed
from eb_testdeps.model.findings import ERROR, NOTE, Code, Finding, Trait, errors, ranked, with_trait
from eb_testdeps.model.settings import SANITY_CHECK
from eb_testdeps.record.causes import Cause, by_cause
from eb_testdeps.record.model import CANCELLED, FAILED, FAILURES, INCOMPLETE, PASSED, UNTESTED, Record, TestResult
from eb_testdeps.shell.command import Command
from eb_testdeps.shell.flow import what_discards_status
from eb_testdeps.shell.reader import as_written
from eb_testdeps.support.text import count, one_line, some


def with_verdict(record: Record, fix_for: FixFinder = lambda _: None) -> Record:
    """Give a record its verdict; no other function does. A record may be judged again, as after a merge of shards.

    `fix_for` gives the fix for an error's message, if it knows one.
    """
    findings = _causes_first(record, fix_for)
    # An unclear end matters only if nothing else is wrong, as when max_failed_tests has tolerated the failures.
    if errors(_without(findings, Code.UNCLEAR_END)):
        findings = _without(findings, Code.UNCLEAR_END)
    if not errors(findings):
        if record.findings_with(Code.UNTESTED):
            return replace(record, findings=tuple(findings), verdict=UNTESTED)
        if too_few_passes := _too_few_passes(record):
            findings.append(too_few_passes)
        elif caveat := _caveat_on_separate_runs(record):
            findings.append(caveat)

    if record.only_deselected and not record.scope:
        findings = [*whether_rules_are_needed(record), *findings]
    elif record.collected and not record.part:
        findings += stale_rules(record)
    if record.part:  # a rule that matches nothing here may match in the rest of the suite
        findings = _without(findings, Code.STALE_DESELECT)
    if not record.has_our_parameters:
        findings = [finding.for_stock_easyconfig() for finding in findings]
    return replace(record, findings=tuple(ranked(findings)), verdict=_verdict_for(findings))


def _causes_first(record: Record, fix_for: FixFinder) -> list[Finding]:
    """The record's findings and those of its outcomes, ordered so that the first error is the likeliest cause."""
    # What an earlier verdict has derived from the outcomes is derived anew.
    existing = [finding for finding in record.findings if not finding.code.has(Trait.FROM_OUTCOMES)]
    consequences = []
    # If the set-up has ended a resumed run, its failures are all old ones, and nothing follows from them.
    if not _has_ended_in_setup(record):
        consequences = with_trait(existing, Trait.CONSEQUENCE)
    last = consequences + record.findings_with(Code.LACKING)

    findings = [finding for finding in existing if finding not in last]
    findings += _failure_findings(record, fix_for)
    if unrun := _unrun_tests(record):
        findings.append(unrun)
    findings += unknown_ids(record)
    return ranked(findings + last)


def _has_ended_in_setup(record: Record) -> bool:
    return bool(record.runs) and record.runs[-1].get('purpose') == Purpose.SETUP


def _without(findings: Iterable[Finding], code: Code) -> list[Finding]:
    return [finding for finding in findings if finding.code != code]


def _verdict_for(findings: Iterable[Finding]) -> str:
    codes = {finding.code for finding in errors(findings)}
    if not codes:
        return PASSED
    if codes & {Code.CANCELLED, Code.TIME_LIMIT}:
        return CANCELLED
    if all(code.has(Trait.INCOMPLETE) for code in codes):
        return INCOMPLETE
    return FAILED


# Tests that have failed.


def _failure_findings(record: Record, fix_for: FixFinder) -> Iterator[Finding]:
    """One finding for all the files that could not be collected, and one for all the failed tests."""
    failures = record.having(*FAILURES)
    files = [test for test in failures if test.uncollected]
    tests = [test for test in failures if not test.uncollected]
    if files:
        headline = f'{count(len(files), "file")} could not be collected'
        causes = by_cause(files)
        fix = _specific_fix(Code.COLLECTION_FAILED, causes, record, fix_for)
        yield _summary(Code.COLLECTION_FAILED, headline, causes, fix)
    if len(tests) > record.max_failed_tests:
        causes = by_cause(tests)
        fix = _specific_fix(Code.TESTS_FAILED, causes, record, fix_for) or _fix_for_timeouts(tests, record)
        yield _summary(Code.TESTS_FAILED, _what_failed(tests, record), causes, fix, _remarks_on_failures(record))
    elif tests:
        message = f'{count(len(tests), "failed test")} tolerated by max_failed_tests = {record.max_failed_tests}'
        yield Finding(Code.TOLERATED, NOTE, message)


def _summary(
    code: Code, headline: str, causes: Sequence[Cause], fix: str | None, evidence: Iterable[str] = ()
) -> Finding:
    """An error that sums up some failures by the commonest of their causes."""
    commonest = causes[0]
    if len(causes) > 1:
        headline += f', {len(commonest.tests):,} of them with'
    elif len(commonest.tests) > 1:
        headline += ', all with'
    else:
        headline += ' with'
    message = one_line(commonest.message)
    return Finding(code, ERROR, f'{headline}: {message}', evidence=tuple(evidence), fix=fix, cause=message)


def _what_failed(failed: Sequence[TestResult], record: Record) -> str:
    if len(failed) == 1:
        subject = one_line(failed[0].label, 120)
    else:
        subject = f'{len(failed):,} of {record.selected_count:,} tests'
    outcomes = {test.outcome for test in failed}
    if outcomes == {'crashed'}:
        verb = 'crashed'
    elif outcomes == {'timeout'}:
        verb = 'timed out'
    else:
        verb = 'failed'
    if record.max_failed_tests:
        return f'{subject} {verb} (max_failed_tests is {record.max_failed_tests})'
    return f'{subject} {verb}'


def _specific_fix(code: Code, causes: Sequence[Cause], record: Record, fix_for: FixFinder) -> str | None:
    """The fix for the commonest cause of some failures, if one is known or can be guessed."""
    commonest = causes[0]
    if fix := fix_for(commonest.message):
        return fix
    # A shard had the easyconfigs at hand when it was judged, and whoever merges the shards may not.
    for earlier in record.findings_with(code):
        is_for_this_cause = len(causes) == 1 or earlier.cause == one_line(commonest.message)
        if earlier.fix and is_for_this_cause:
            return earlier.fix
    if hints := commonest.hints:
        return f'{hints[0]} (a guess)'
    return None


def _fix_for_timeouts(failed: Sequence[TestResult], record: Record) -> str | None:
    if record.has_our_parameters and all(test.outcome == 'timeout' for test in failed):
        return 'if they only need more time, raise test_timeout'
    return None


def _remarks_on_failures(record: Record) -> Iterator[str]:
    """What a reader should know about the way in which the failed tests were run."""
    run = record.shell_run
    # In the sanity check the exit status decides, so nothing is hidden there.
    if run is not None and run.get('status') == 0 and record.step != SANITY_CHECK:
        yield _remark_on_hidden_failures(as_written(run.get('command', '')), record)
    if record.findings_with(Code.SUITE_FOUND):
        yield 'no easyconfig says how to run these tests, so they may lack a variable, a service or their own runner'
    if record.is_sample or record.scope or _is_merged_from_shards(record):
        yield 'a test that needs one of another file, or one far before it, fails in a shard or a sample too'


def _remark_on_hidden_failures(command: Command, record: Record) -> str:
    """Explain why the tests count as failed, although their shell command has succeeded."""
    if record.has_our_parameters:
        ways = 'max_failed_tests or deselected_tests, each by processor if need be, or eb --ignore-test-failure'
    else:
        ways = '--deselect, or eb --ignore-test-failure'
    for call in command.calls:
        if construct := what_discards_status(command, call):
            return f'the command hides failures (by {construct}), which does not count; to accept some, use {ways}'
    return 'the command has ended with exit status 0, but a test that fails counts all the same'


# Tests that have not run, or not in a way that proves enough.


def _unrun_tests(record: Record) -> Finding | None:
    """The error for tests that never ran, apart from those that a missing package already explains."""
    missing_packages = {finding.package for finding in record.findings_with(Code.LACKING)}
    unrun = [test for test in record.having('not-run') if missing_packages.isdisjoint(test.lacks)]
    if not unrun:
        return None
    message = f'{len(unrun):,} of {count(record.selected_count, "test")} never ran'
    commonest = by_cause(unrun)[0]
    if reason := commonest.tests[0].message:
        message += f': {reason}'
    was_cut_short = bool(with_trait(record.findings, Trait.CUT_SHORT))
    fix = None
    if record.shell_run and record.has_our_parameters and not was_cut_short:
        fix = 'use test_paths, which runs the rest after a crash or a failure'
    return Finding(Code.NOT_RUN, ERROR, message, fix=fix)


def _too_few_passes(record: Record) -> Finding | None:
    """The error for a run without failures in which fewer than `min_passed_tests` tests have passed."""
    minimum = record.min_passed_tests
    if not record.counted:
        if record.runs and minimum > 1:
            message = f'the tests are not counted, so min_passed_tests = {minimum} cannot be shown to hold'
            return Finding(Code.TOO_FEW_PASSED, ERROR, message, fix='let pytest load our plugin, or use test_paths')
        return None
    passes = len(record.having('passed', 'flaky'))
    if passes >= minimum or record.scope or record.only_deselected:
        return None

    skips = _commonest_skip(record)
    if record.is_sample:
        return Finding(Code.NOT_RUN, ERROR, f'no test of the sample passed{skips}', fix='take a larger sample')
    if 'only' in record.selection and record.tests and not record.selected_count:
        message = f'the named tests are deselected, by {record.tests[0].rule}'
        return Finding(Code.TOO_FEW_PASSED, ERROR, message, fix='if that is in deselected_tests, add --only-deselected')
    if record.findings_with(Code.SUITE_FOUND):  # no easyconfig has promised that any test can run here
        return Finding(Code.NOT_RUN, ERROR, f'no test passed{skips}')
    if record.has_our_parameters:
        message = f'{count(passes, "test")} passed, fewer than min_passed_tests = {minimum}{skips}'
        return Finding(Code.TOO_FEW_PASSED, ERROR, message, fix='if that is as it should be, lower that number')
    return Finding(Code.TOO_FEW_PASSED, ERROR, f'no test passed{skips}')


def _commonest_skip(record: Record) -> str:
    """A clause with the commonest reason for a skip, to end a message; empty if no test was skipped."""
    causes = by_cause(record.having('skipped'))
    if not causes:
        return ''
    return f'; {len(causes[0].tests):,} skipped with: {one_line(causes[0].message)}'


def _caveat_on_separate_runs(record: Record) -> Finding | None:
    """The note for tests that have passed in separate runs, where one test cannot break another as in a whole run."""
    if _is_merged_from_shards(record):
        message = 'a test that breaks one of another shard cannot show here'
        if leaking_tests := [test for test in record.tests if test.leaves]:
            message += f'; {_describe_leaks(leaking_tests)}'
        return Finding(Code.PASSED_ALONE, NOTE, message, fix='to rule that out, test without shards')
    if record.resumed.get('kept') and record.runs:
        message = 'a test that breaks one of another file cannot show here if only one of them has run again'
        return Finding(Code.PASSED_ALONE, NOTE, message, fix='to rule that out, test without --resume')
    return None


def _describe_leaks(tests: Sequence[TestResult]) -> str:
    ids = []
    variables: list[str] = []
    for test in tests:
        ids.append(test.id)
        variables += test.leaves
    return f'{some(ids, 2)} left {some(dict.fromkeys(variables))} changed'


def _is_merged_from_shards(record: Record) -> bool:
    shards = {run['shard'] for run in record.runs if 'shard' in run}
    return len(shards) > 1
