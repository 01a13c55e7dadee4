"""From the ledger to the finished record: outcomes, causes and the verdict."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from eb_testdeps.findings import ERROR, NOTE, WARNING, Finding, errors, ranked
from eb_testdeps.record.causes import by_cause, cause_key
from eb_testdeps.record.model import CANCELLED, FAILED, INCOMPLETE, PASSED, Record, TestResult
from eb_testdeps.run.calls import SEE_OUTPUT, UNCLEAR_END, judge_calls
from eb_testdeps.run.hints import hints_for, missing_module
from eb_testdeps.run.ledger import FAILURES, Ledger
from eb_testdeps.run.outcomes import Accounts, account
from eb_testdeps.run.rules import count_rules, rules_that_can_go, stale_rules
from eb_testdeps.run.written import real_sessions, unseen_calls
from eb_testdeps.words import count, one_line

#: Of the tests that share a cause, this many keep their traceback.
DETAILS_PER_CAUSE = 20
#: The findings that `judged` derives from the outcomes alone.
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
_INCOMPLETE_CODES = ('not-run', 'unfinished', 'shard-missing', 'shard-doubled', 'shard-foreign', 'scheduler')
#: Errors that mostly follow from another, and so come after those of the outcomes.
_LATE_CODES = ('not-collected', 'call-not-run', 'exit-status', 'no-tests')


def conclude(
    base: Record,
    ledger: Ledger,
    stop: Finding | None = None,
    fix_for: Callable[[str], str | None] = lambda _: None,
) -> Record:
    """`stop` says why the run was cut short. `fix_for` gives the fix for a module that the tests could not import."""
    accounts = account(ledger)
    environment = {**base.environment, **_observed(ledger)}
    rules, rule_findings = count_rules(base.rules, accounts.runs)
    tests = _continued(base.tests, _with_hints(_with_reasons(accounts), base.findings, environment))
    partial = bool(base.scope or base.tests or base.selection.get('only_deselected'))
    findings = [*filter(None, [stop]), *base.findings, *judge_calls(ledger, accounts, partial), *rule_findings]
    for attempt in accounts.recovered:
        message = f'{attempt.id} could not be collected at first: {attempt.message}'
        findings.append(Finding('flaky-collection', WARNING, message))
    counted = any(run.sessions for run in accounts.runs) or any(run.purpose != 'shell' for run in accounts.runs)
    runs = [{key: value for key, value in vars(run).items() if key != 'sessions'} for run in accounts.runs]
    record = replace(base, tests=tuple(tests), rules=tuple(rules), runs=tuple(runs), environment=environment)
    # A run that was stopped may have groups, or later calls, that it never came to.
    known = [
        any(s.first('collected').get('complete') for run in accounts.runs if run.group == group for s in run.sessions)
        for group in {run.group for run in accounts.runs}
    ]
    collected = (
        base.collected
        or bool(known)
        and all(known)
        and not stop
        and not {f.code for f in findings} & {*_LATE_CODES[:2]}
    )
    return judged(
        replace(record, counted=counted or base.counted, collected=collected, findings=tuple(findings)), fix_for
    )


def _continued(earlier: Sequence[TestResult], new: Iterable[TestResult]) -> list[TestResult]:
    """The tests of a run that resumes another. One that failed then and passes now is flaky."""
    tests = {(test.group, test.id): test for test in earlier}
    lost = {(test.group, test.id) for test in earlier if test.uncollected}
    for test in new:
        old = tests.get((test.group, test.id))
        if old and old.outcome in FAILURES and not old.uncollected and test.outcome not in FAILURES:
            test = replace(old, outcome='flaky', seconds=test.seconds) if test.outcome in ('passed', 'flaky') else old
        elif (test.group, test.file) in lost and not test.uncollected:
            lost.remove((test.group, test.file))
            del tests[test.group, test.file]
        tests[test.group, test.id] = test
    return list(tests.values())


def judged(record: Record, fix_for: Callable[[str], str | None] = lambda _: None) -> Record:
    """The record with the findings that follow from its outcomes, and with its verdict."""
    given = [finding for finding in record.findings if finding.code not in OUTCOME_CODES]
    early = [finding for finding in given if finding.code not in _LATE_CODES]
    findings = ranked([*early, *_of_outcomes(record, fix_for), *given])
    if any(finding.code != UNCLEAR_END for finding in errors(findings)):
        findings = [finding for finding in findings if finding.code != UNCLEAR_END]
    if not record.counted and record.runs and not errors(findings) and record.min_passed_tests > 1:
        message = f'the tests are not counted, so min_passed_tests = {record.min_passed_tests} cannot be shown to hold'
        findings.append(Finding('too-few-passed', ERROR, message, fix='let pytest load our plugin, or use test_paths'))
    passes = len(record.having('passed', 'flaky'))
    only_deselected = record.selection.get('only_deselected')
    if (
        record.counted
        and not record.scope
        and not only_deselected
        and not errors(findings)
        and passes < record.min_passed_tests
    ):
        skips = by_cause(record.having('skipped'))
        why = f'; {len(skips[0].tests):,} skipped with: {one_line(skips[0].message)}' if skips else ''
        message = f'{count(passes, "test")} passed, fewer than min_passed_tests = {record.min_passed_tests}{why}'
        findings.append(
            Finding('too-few-passed', ERROR, message, fix='supply what the tests lack, or lower that number')
        )
    if only_deselected and not record.scope:
        findings = [*rules_that_can_go(record), *findings]
    elif record.collected and not record.part:
        findings += stale_rules(record)
    codes = {finding.code for finding in errors(findings)}
    verdict = (
        CANCELLED
        if 'cancelled' in codes
        else FAILED
        if codes - {*_INCOMPLETE_CODES}
        else INCOMPLETE
        if codes
        else PASSED
    )
    return replace(record, findings=tuple(ranked(findings)), verdict=verdict)


def _of_outcomes(record: Record, fix_for: Callable[[str], str | None]) -> Iterator[Finding]:
    bad = record.having(*FAILURES)
    shell = any(run.get('purpose') == 'shell' for run in record.runs)
    total = sum(test.outcome != 'deselected' for test in record.tests)

    def finding(code: str, what: str, tests: list[TestResult], fix: str) -> Finding:
        cause, *others = by_cause(tests)
        share = f', {len(cause.tests):,} of them with' if others else ' with' if len(tests) == 1 else ', all with'
        module = missing_module(cause.message)
        known = (f.fix for f in record.findings if f.code == code and f.message.endswith(one_line(cause.message)))
        guess = f'{cause.hints[0]} (a guess)' if cause.hints else None
        advice = module and fix_for(module) or next(known, None) or guess or fix
        return Finding(code, ERROR, f'{what}{share}: {one_line(cause.message)}', fix=advice)

    if files := [test for test in bad if test.uncollected]:
        yield finding('collection-failed', f'{count(len(files), "file")} could not be collected', files, SEE_OUTPUT)
    failed = [test for test in bad if not test.uncollected]
    kinds = {test.outcome for test in failed}
    verb = 'crashed' if kinds == {'crashed'} else 'timed out' if kinds == {'timeout'} else 'failed'
    what = (
        f'{one_line(failed[0].label, 120)} {verb}' if len(failed) == 1 else f'{len(failed):,} of {total:,} tests {verb}'
    )
    if len(failed) > record.max_failed_tests:
        what += f' (max_failed_tests is {record.max_failed_tests})' if record.max_failed_tests else ''
        fix = 'raise test_timeout, or name' if kinds == {'timeout'} else 'mend the cause, or name'
        where = 'with --deselect' if shell else 'and a reason in deselected_tests'
        yield finding('tests-failed', what, failed, f'{fix} the tests {where}')
    elif failed:
        message = f'{count(len(failed), "failed test")} tolerated by max_failed_tests = {record.max_failed_tests}'
        yield Finding('tolerated', NOTE, message)
    if unrun := record.having('not-run'):
        fix = 'use test_paths, which runs the rest after a crash or a failure' if shell else 'mend that, and test again'
        why = by_cause(unrun)[0].tests[0].message
        yield Finding(
            'not-run', ERROR, f'{len(unrun):,} of {count(total, "test")} never ran{": " * bool(why)}{why}', fix=fix
        )


def _with_reasons(accounts: Accounts) -> Iterator[TestResult]:
    """Say why tests did not run, including those deselected for the sake of a call that never started."""
    reasons = {group: _why_not_run(accounts, group) for group in {run.group for run in accounts.runs}}
    waiting = {
        argument
        for run in accounts.runs
        if run.purpose == 'shell' and any(s.main.get('finish', 'status') != 0 for s in run.sessions)
        for call in unseen_calls(run, real_sessions(run))
        for argument in call.args
    }
    for test in accounts.tests:
        if test.outcome == 'deselected' and waiting and not waiting.isdisjoint((test.id, test.id.partition('[')[0])):
            yield replace(test, outcome='not-run', rule='', message='its own pytest call never started')
        else:
            yield replace(test, message=reasons[test.group]) if test.outcome == 'not-run' else test


def _why_not_run(accounts: Accounts, group: str) -> str:
    runs = [run for run in accounts.runs if run.group == group]
    if runs[-1].status is None and not runs[-1].stopped:
        return 'the run was cut off'
    if runs[-1].stopped:
        return f'the run was stopped ({runs[-1].stopped})'
    for run in runs:
        for session in run.sessions:
            if session.first('abandoned'):
                return 'pytest gave up in {id} ({message})'.format(**session.first('abandoned'))
            if session.main.get('finish', 'stopped'):
                return f'pytest stopped early ({one_line(session.main.get("finish", "stopped"))})'
        for death in accounts.deaths[run.number] if run.purpose == 'shell' else ():
            verb = 'hung' if death.attempt.outcome == 'timeout' else 'crashed'
            return f'pytest stopped when {death.attempt.id or "its process"} {verb} ({death.attempt.message})'
        if (
            any(a.outcome == 'error' for s in run.sessions for p in s.processes for a in p.uncollected)
            and run.purpose == 'shell'
        ):
            return 'pytest stopped after an error in collection'
    return 'pytest collected them, but no call ran them'


def _with_hints(
    tests: Iterable[TestResult], findings: Sequence[Finding], environment: dict[str, Any]
) -> Iterator[TestResult]:
    mismatches = [finding for finding in findings if finding.code == 'version-mismatch']
    on_nvidia = environment.get('gpu_build') == 'cuda' and environment.get('backend') not in (None, 'cpu')
    seen: Counter[str] = Counter()
    for test in tests:
        if test.outcome in FAILURES or test.outcome == 'flaky':
            text = '\n'.join([test.message, test.detail, test.stderr])
            hints = list(hints_for(text, environment.get('variables'), on_nvidia))
            hints += [f'this file uses {f.package}, and {f.message}' for f in mismatches if test.file in f.files]
            key = cause_key(test.message)
            seen[key] += 1
            test = replace(test, hints=tuple(hints), detail=test.detail if seen[key] <= DETAILS_PER_CAUSE else '')
        yield test


def _observed(ledger: Ledger) -> dict[str, Any]:
    """What the test processes saw. The main run speaks for all; what differed elsewhere is listed too."""
    seen = [p.events['seen'] for run in ledger.runs() for s in run.sessions for p in s.processes if 'seen' in p.events]
    found: dict[str, Any] = {}
    sets = [entry['variables'] for entry in seen if 'variables' in entry]
    if sets:
        found['variables'] = sets[0]
        values = {name: list(dict.fromkeys(other.get(name) for other in sets)) for each in sets for name in each}
        found['varying_variables'] = {name: several for name, several in values.items() if len(several) > 1}
    found['imported'] = next((entry['imported'] for entry in seen if 'imported' in entry), None)
    backends = [entry['backend'] for entry in seen if 'backend' in entry]
    if backends:
        backend = next((entry for entry in backends if entry['platform'] != 'cpu'), backends[0])
        found.update(backend=backend['platform'], devices=backend['devices'], backend_errors=backend['errors'])
    return {key: value for key, value in found.items() if value or key == 'variables'}
