"""Put what a ledger holds into a record. The verdict is left to `verdict.with_verdict`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from eb_testdeps.inside.ids import group_by_file
from eb_testdeps.inside.protocol import PYTEST
from eb_testdeps.ledger.calls import PytestCall, covers, pytest_calls
from eb_testdeps.ledger.command_faults import command_faults
from eb_testdeps.ledger.faults import FixFinder, StepContext, call_faults, calls_without_tests
from eb_testdeps.ledger.interrupted import stacks_of_running_tests, with_running_tests, with_stacks
from eb_testdeps.ledger.model import Run
from eb_testdeps.ledger.observed import (
    observed_environment,
    observed_worker_count,
    observer_findings,
    source_tree_findings,
    with_leaked_variables,
)
from eb_testdeps.ledger.outcomes import Outcomes, outcomes_of
from eb_testdeps.ledger.resumed import merge_with_earlier
from eb_testdeps.ledger.rules import imprecise_rules, matches_over_calls, with_match_counts
from eb_testdeps.ledger.written_calls import unseen_calls
from eb_testdeps.ledger.wrong_versions import VersionMismatches
from eb_testdeps.model.findings import NOTE, WARNING, Code, Finding, Trait, errors, with_trait
from eb_testdeps.model.hints import Hint, hints_for
from eb_testdeps.record.causes import cause_key
from eb_testdeps.record.model import FAILURES, Record, TestResult, label_for
from eb_testdeps.record.parts import CommandResult, Environment
from eb_testdeps.shell.mentions import has_pytest
from eb_testdeps.support.text import some

#: Of the tests that share a cause, this many keep their traceback.
DETAILS_PER_CAUSE = 20


def account(
    base: Record, runs: Sequence[Run], stop: Finding | None = None, fix_for: FixFinder = lambda _: None
) -> Record:
    """Add the outcomes and the findings of some commands to a record.

    `base` is the record from before the tests; in a resumed run, it has the earlier outcomes. `stop` says why the
    tests were cut short, if they were. `fix_for` gives the fix for an error's message, if it knows one.
    """
    calls: list[PytestCall] = []
    for run in runs:
        calls += pytest_calls(run)
    outcomes = outcomes_of(calls)
    environment = _environment_after(base, calls)

    profile_hints = runs[0].hints if runs else ()
    mismatches = VersionMismatches(base.findings, outcomes.tests)
    new_tests = _with_unstarted_calls_not_run(outcomes.tests, runs, calls)
    new_tests = _with_hints(new_tests, profile_hints, mismatches, environment)
    new_tests = with_leaked_variables(new_tests, calls)
    findings = []
    if stop:
        stacks = stacks_of_running_tests(runs, calls)
        new_tests = with_stacks(new_tests, stacks)
        if stop.code != Code.GAVE_UP:  # then the failures are the cause, and not what was running
            stop = with_running_tests(stop, stacks)
        findings.append(stop)
    tests = merge_with_earlier(base.tests, list(new_tests), clears_failures=base.resumed.get('clears_failures', True))

    context = StepContext(
        is_partial=bool(base.scope) or _leaves_tests_out(base),
        any_test_passed=any(test.outcome in ('passed', 'flaky') for test in tests),
        pytest_version=environment.get('pytest'),
        fix_for=fix_for,
    )
    faults = _faults(runs, calls, context)
    rule_matches = matches_over_calls(calls)
    findings += base.findings
    findings += faults
    findings += source_tree_findings(calls)
    findings += observer_findings(calls)
    findings += imprecise_rules(rule_matches)
    findings += _findings_about_retries(outcomes)

    if runs and not base.tests and not any(_may_have_run_pytest(run) for run in runs):
        environment.pop('pytest', None)
    has_ledger = any(run.sessions or not run.is_shell for run in runs)
    # A run that was stopped may have groups, or later calls, that it never came to.
    knows_all_tests = not stop and _has_collected_each_group(runs, calls) and not _may_hide_tests(faults)
    return replace(
        base,
        counted=(has_ledger or base.counted) and all(call.is_counted for call in calls),
        collected=base.collected or knows_all_tests,
        collected_calls=_collected_calls(calls) or base.collected_calls,
        file_digests={**_file_digests(calls), **base.file_digests},
        pytest_paths={**base.pytest_paths, **_pytest_paths(calls)},
        empty_calls=_empty_calls(base, calls),
        environment=environment,
        runs=tuple(_command_result(run) for run in runs),
        rules=tuple(with_match_counts(base.rules, rule_matches)),
        findings=tuple(findings),
        tests=tuple(tests),
    )


def _environment_after(base: Record, calls: Sequence[PytestCall]) -> Environment:
    """The record's environment, with what the test processes have seen."""
    environment: Environment = {**base.environment, **observed_environment(calls)}
    worker_count = observed_worker_count(calls)
    if worker_count and 'worker_count' in environment:
        environment['worker_count'] = worker_count
    return environment


def _leaves_tests_out(base: Record) -> bool:
    """Whether the run is resumed, or has --only or --only-deselected."""
    return bool(base.tests) or base.only_deselected or 'only' in base.selection


def _with_unstarted_calls_not_run(
    tests: Iterable[TestResult], runs: Sequence[Run], calls: Sequence[PytestCall]
) -> Iterator[TestResult]:
    """A test that one call deselects and a later call names counts as not run, if that later call never started."""
    named_ids: list[str] = []
    for run in runs:
        if run.is_shell:
            named_ids += _ids_in_unstarted_calls(run, calls)
    for test in tests:
        if test.outcome == 'deselected' and any(covers(named_id, test.id) for named_id in named_ids):
            test = replace(test, outcome='not-run', rule='', message='its own pytest call never started')
        yield test


def _ids_in_unstarted_calls(run: Run, calls: Sequence[PytestCall]) -> Iterator[str]:
    """The test ids in those calls of a shell command that a failure has kept from starting."""
    run_calls = [call for call in calls if call.run is run]
    if all(call.status == 0 for call in run_calls):
        return
    for unseen in unseen_calls(run, [call.session for call in run_calls]):
        for argument in unseen.args:
            if '::' in argument:
                yield argument


def _with_hints(
    tests: Iterable[TestResult], profile_hints: Sequence[Hint], mismatches: VersionMismatches, environment: Environment
) -> Iterator[TestResult]:
    """Give each failure the guesses at its cause. Of many with one cause, only the first keep their traceback."""
    gpu_platform = None
    if environment.get('backend', 'cpu') != 'cpu':
        gpu_platform = environment.get('gpu_build')
    tests_per_cause: Counter[str] = Counter()
    for test in tests:
        if test.outcome in FAILURES or test.outcome == 'flaky':
            text = '\n'.join([test.message, test.detail, test.stderr])
            hints = hints_for(text, profile_hints, environment.get('variables'), gpu_platform)
            hints += mismatches.hints(test)
            cause = cause_key(test.message)
            tests_per_cause[cause] += 1
            detail = test.detail if tests_per_cause[cause] <= DETAILS_PER_CAUSE else ''
            test = replace(test, hints=tuple(hints), detail=detail)
        yield test


def _faults(runs: Sequence[Run], calls: Sequence[PytestCall], context: StepContext) -> list[Finding]:
    """For each command, the findings about its calls, and then those about the command itself."""
    findings = []
    for run in runs:
        run_calls = []
        call_findings: list[Finding] = []
        for index, call in enumerate(calls):
            if call.run is run:
                run_calls.append(call)
                call_findings += call_faults(call, earlier=calls[:index], later=calls[index + 1 :], context=context)
        findings += call_findings
        findings += command_faults(run, run_calls, call_findings, context)
    return findings


def _findings_about_retries(outcomes: Outcomes) -> Iterator[Finding]:
    for attempt in outcomes.recovered_files:
        message = f'{attempt.id} could not be collected at first: {attempt.message}'
        yield Finding(Code.FLAKY_COLLECTION, WARNING, message)
    if outcomes.passed_elsewhere:
        tests = some(dict.fromkeys(outcomes.passed_elsewhere), 2)
        how = 'with other arguments, variables, packages, files or folder, or without the tests whose fixture failed'
        yield Finding(Code.NOT_A_RETRY, NOTE, f'{tests} passed later, but that undoes nothing: it ran {how}')


def _may_have_run_pytest(run: Run) -> bool:
    if not run.is_shell or has_pytest(run.command):
        return True
    return any(session.runner == PYTEST for session in run.sessions)


def _has_collected_each_group(runs: Sequence[Run], calls: Sequence[PytestCall]) -> bool:
    collected_groups = {call.run.group for call in calls if call.session.collected.complete}
    return bool(runs) and all(run.group in collected_groups for run in runs)


def _may_hide_tests(faults: Iterable[Finding]) -> bool:
    return bool(with_trait(errors(faults), Trait.HIDES_TESTS))


def _collected_calls(calls: Sequence[PytestCall]) -> tuple[list[str], ...]:
    return tuple(call.session.args for call in calls if call.run.is_shell and call.session.collected.complete)


def _file_digests(calls: Sequence[PytestCall]) -> dict[str, str]:
    """The digest of each file's test ids. The first call to collect a file counts, as a retry may collect less."""
    digests: dict[str, str] = {}
    for call in calls:
        for file, digest in call.session.collected.digests.items():
            digests.setdefault(label_for(file, call.run.group), digest)
    return digests


def _pytest_paths(calls: Sequence[PytestCall]) -> dict[str, str]:
    """The first call to collect a file counts, since a later one that gets only that file may spell it otherwise."""
    paths: dict[str, str] = {}
    for call in calls:
        collected = call.session.collected
        for file in group_by_file(collected.tests):
            paths.setdefault(file, collected.pytest_paths.get(file, file))
    return {file: path for file, path in paths.items() if path != file}


def _empty_calls(base: Record, calls: Sequence[PytestCall]) -> tuple[str, ...]:
    """The calls that had no test in a shard. A shard that leaves tests out can learn nothing new about that."""
    if not base.scope or _leaves_tests_out(base):
        return base.empty_calls
    return tuple(calls_without_tests(calls))


def _command_result(run: Run) -> CommandResult:
    return CommandResult(
        number=run.number,
        group=run.group,
        command=run.command,
        purpose=run.purpose.value,
        status=run.status,
        seconds=run.seconds,
        stopped=run.stopped,
    )
