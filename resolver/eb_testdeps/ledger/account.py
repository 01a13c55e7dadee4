"""Put what a ledger holds into a record. The verdict is left to `verdict.judge`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from eb_testdeps.inside.protocol import PYTEST
from eb_testdeps.ledger.calls import PytestCall, covers, pytest_calls
from eb_testdeps.ledger.commands import command_faults
from eb_testdeps.ledger.faults import Context, calls_that_need_a_test, faults_of
from eb_testdeps.ledger.interrupted import naming_running_tests, running_tests, with_stacks
from eb_testdeps.ledger.model import Run
from eb_testdeps.ledger.observed import observed, observer_findings, source_findings, with_variables_left, workers_seen
from eb_testdeps.ledger.outcomes import Outcomes, outcomes_of
from eb_testdeps.ledger.resumed import continued
from eb_testdeps.ledger.rules import count_rules
from eb_testdeps.ledger.unseen_calls import unseen_calls
from eb_testdeps.ledger.wrong_versions import Suspects
from eb_testdeps.model.findings import NOTE, WARNING, Code, Finding, Trait, errors, with_trait
from eb_testdeps.model.hints import Hint, hints_for
from eb_testdeps.record.causes import cause_key
from eb_testdeps.record.model import FAILURES, Record, TestResult
from eb_testdeps.record.parts import CommandResult, Environment
from eb_testdeps.shell.mentions import has_pytest
from eb_testdeps.support.text import some

#: Of the tests that share a cause, this many keep their traceback.
DETAILS_PER_CAUSE = 20


def account(
    base: Record,
    runs: Sequence[Run],
    stop: Finding | None = None,
    fix_for: Callable[[str], str | None] = lambda _: None,
) -> Record:
    """The record with the outcomes and faults of these runs.

    `base` is the record from before the tests, and `stop` says why they were cut short.

    `fix_for` gives the fix for an error's message, if it knows one.
    """
    by_run = {run: pytest_calls(run) for run in runs}
    calls = [call for own in by_run.values() for call in own]
    outcomes = outcomes_of(calls)
    environment: Environment = {**base.environment, **observed(calls)}
    if 'worker_count' in environment and (workers := workers_seen(calls)):
        environment['worker_count'] = workers
    hints = runs[0].hints if runs else ()
    suspects = Suspects(base.findings, outcomes.tests)
    new = list(_with_hints(_awaiting_their_call(outcomes.tests, by_run), hints, suspects, environment))
    new = list(with_variables_left(new, calls))
    if stop:
        stacks = running_tests(runs, calls)
        new = list(with_stacks(new, stacks))
        stop = stop if stop.code == Code.GAVE_UP else naming_running_tests(stop, stacks)
    tests = continued(base.tests, new, base.resumed.get('clears_failures', True))
    context = Context(
        partial=bool(base.scope or base.tests or base.only_deselected or 'only' in base.selection),
        any_passed=any(test.outcome in ('passed', 'flaky') for test in tests),
        pytest=environment.get('pytest'),
        fix_for=fix_for,
    )
    faults = list(_faults(by_run, calls, context))
    if runs and not base.tests and all(run.is_shell for run in runs) and not _may_have_run_pytest(runs):
        environment.pop('pytest', None)
    rules, of_rules = count_rules(base.rules, calls)
    others = [
        *source_findings(calls),
        *observer_findings(calls),
        *of_rules,
        *_of_later_tries(outcomes),
    ]
    has_ledger = any(run.sessions or not run.is_shell for run in runs)
    # A run that was stopped may have groups, or later calls, that it never came to.
    knows_all = not stop and _has_collected_each_group(runs, calls) and not _may_hide_tests(faults)
    return replace(
        base,
        counted=(has_ledger or base.counted) and all(call.is_counted for call in calls),
        collected=base.collected or knows_all,
        collected_calls=_collected_calls(calls) or base.collected_calls,
        file_digests={**_file_digests(calls), **base.file_digests},
        empty_calls=_empty_calls(base, calls),
        environment=environment,
        runs=tuple(map(_as_result, runs)),
        rules=tuple(rules),
        findings=(*filter(None, [stop]), *base.findings, *faults, *others),
        tests=tuple(tests),
    )


def _faults(by_run: dict[Run, list[PytestCall]], calls: list[PytestCall], context: Context) -> Iterator[Finding]:
    position = 0
    for run, own in by_run.items():
        found: list[Finding] = []
        for call in own:
            found += faults_of(call, calls[:position], calls[position + 1 :], context)
            position += 1
        yield from found
        yield from command_faults(run, own, found, context)


def _of_later_tries(outcomes: Outcomes) -> Iterator[Finding]:
    for attempt in outcomes.recovered:
        yield Finding(
            Code.FLAKY_COLLECTION, WARNING, f'{attempt.id} could not be collected at first: {attempt.message}'
        )
    if tests := dict.fromkeys(outcomes.passed_elsewhere):
        why = 'with other arguments, variables, packages, files or folder, or without the tests whose fixture failed'
        yield Finding(Code.NOT_A_RETRY, NOTE, f'{some(tests, 2)} passed later, but that undoes nothing: it ran {why}')


def _may_hide_tests(faults: Iterable[Finding]) -> bool:
    return bool(with_trait(errors(faults), Trait.HIDES_TESTS))


def _has_collected_each_group(runs: Sequence[Run], calls: Sequence[PytestCall]) -> bool:
    complete = {call.run.group for call in calls if call.session.collected.complete}
    return bool(runs) and all(run.group in complete for run in runs)


def _collected_calls(calls: Sequence[PytestCall]) -> tuple[list[str], ...]:
    return tuple(call.session.args for call in calls if call.run.is_shell and call.session.collected.complete)


def _may_have_run_pytest(runs: Sequence[Run]) -> bool:
    return any(has_pytest(run.command) or PYTEST in (session.runner for session in run.sessions) for run in runs)


def _empty_calls(base: Record, calls: Sequence[PytestCall]) -> tuple[str, ...]:
    """A resumed shard leaves out what is done, and so can learn nothing new about them."""
    if base.tests or not base.scope or base.only_deselected or 'only' in base.selection:
        return base.empty_calls
    return tuple(calls_that_need_a_test(calls))


def _file_digests(calls: Sequence[PytestCall]) -> dict[str, str]:
    """The first call to collect a file counts, since a retry may collect less of it."""
    digests: dict[str, str] = {}
    for call in calls:
        for file, digest in call.session.collected.digests.items():
            digests.setdefault(f'{file} ({call.run.group})' if call.run.group else file, digest)
    return digests


def _as_result(run: Run) -> CommandResult:
    return {
        'number': run.number,
        'group': run.group,
        'command': run.command,
        'purpose': run.purpose.value,
        'status': run.status,
        'seconds': run.seconds,
        'stopped': run.stopped,
    }


def _awaiting_their_call(tests: Iterable[TestResult], by_run: dict[Run, list[PytestCall]]) -> Iterator[TestResult]:
    """A test that was deselected for the sake of a later call has not run, if that call never started."""
    waiting = [
        argument
        for run, calls in by_run.items()
        if run.is_shell and any(call.status != 0 for call in calls)
        for unseen in unseen_calls(run, [call.session for call in calls])
        for argument in unseen.args
        if '::' in argument
    ]
    for test in tests:
        if test.outcome == 'deselected' and any(covers(argument, test.id) for argument in waiting):
            yield replace(test, outcome='not-run', rule='', message='its own pytest call never started')
        else:
            yield test


def _with_hints(
    tests: Iterable[TestResult], own: Sequence[Hint], suspects: Suspects, environment: Environment
) -> Iterator[TestResult]:
    """The tests, with guesses at why they failed. Of many with one cause, only the first keep their detail."""
    platform = None if environment.get('backend', 'cpu') == 'cpu' else environment.get('gpu_build')
    seen: Counter[str] = Counter()
    for test in tests:
        if test.outcome in FAILURES or test.outcome == 'flaky':
            text = '\n'.join([test.message, test.detail, test.stderr])
            hints = hints_for(text, own, environment.get('variables'), platform)
            hints += suspects.hints(test)
            key = cause_key(test.message)
            seen[key] += 1
            test = replace(test, hints=tuple(hints), detail=test.detail if seen[key] <= DETAILS_PER_CAUSE else '')
        yield test
