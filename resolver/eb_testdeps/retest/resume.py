"""What a run may take over from the one that it resumes. It must never be greener than a fresh run would be."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import cast

from eb_testdeps.findings import NOTE, Code, Finding, Trait, errors, with_trait
from eb_testdeps.inside.protocol import Choice
from eb_testdeps.ledger.blocked import blocker_of, function_of, why_blocked
from eb_testdeps.record.backends import described_gpus
from eb_testdeps.record.model import FAILURES, UNSETTLED, Record, RuleResult, TestResult
from eb_testdeps.record.parts import Environment, Resumed
from eb_testdeps.run.job import Resumption
from eb_testdeps.settings import Settings
from eb_testdeps.shell.flow import has_distinct_calls
from eb_testdeps.shell.reader import as_written
from eb_testdeps.words import some

_DIGESTS = {
    'packages': 'an installed package',
    'recipe': 'the test command, its stack limit or a test parameter',
    'variables': "one of the tests' variables",
    'gpus': 'the set of GPUs, for some shard,',
}
_OBSERVED = ('imported', 'backend', 'devices', 'processes', 'on_gpu')


def error_beyond_tests(record: Record) -> Finding | None:
    """An error that only running all of a record's tests again can clear."""
    return next((finding for finding in errors(record.findings) if not finding.code.has(Trait.RESUMABLE)), None)


def _has_run_all(record: Record) -> bool:
    """Whether a run has come to the end of its whole suite."""
    return record.finished and record.collected and not record.scope and all(t.shared for t in record.having('not-run'))


def needs_second_round(record: Record) -> bool:
    """Whether a resumed run has left tests that must run again, with their whole files."""
    return any(test.shared for test in record.having('not-run'))


def resumed(earlier: Record, first: Record, settings: Settings, within: Mapping[str, Choice]) -> Resumption:
    """What a run takes over from an `earlier` one. With that bound, this is a job's `resume`.

    `first` is this run's record before its tests, and `within` the part of each group that it is to cover.
    """
    reason = next(_reasons_to_start_anew(first, earlier, settings), None)
    if reason or not earlier.tests and not earlier.collected:
        notes = [Finding(Code.NOT_RESUMED, NOTE, f'all tests run again, because {reason}')] if reason else []
        return Resumption(replace(first, findings=(*notes, *first.findings)), dict(within))
    rules = {rule.id for rule in settings.deselected}
    dropped = {rule.rule for rule in earlier.rules if rule.source == 'deselected_tests'} - rules
    tests = [_unrun(test) if test.rule in dropped and test.outcome == 'deselected' else test for test in earlier.tests]
    tests = list(_with_blocked_due(tests))
    kept = [test for test in tests if test.outcome not in UNSETTLED]
    record = replace(
        first,
        environment=_with_observed(first.environment, earlier.environment),
        resumed=Resumed(started=earlier.started, host=earlier.environment.get('host', ''), kept=len(kept)),
        tests=tuple(tests),
        rules=_with_matches(first, earlier),
        counted=True,
        collected=earlier.collected,
        collected_calls=earlier.collected_calls,
        file_digests=earlier.file_digests,
        findings=(*first.findings, *with_trait(earlier.findings, Trait.ABOUT_PASSES)),
    )
    choices = {}
    for group, choice in within.items():
        if not group and settings.shell_string:
            choice = replace(choice, exclude_in=None if earlier.collected else earlier.collected_calls)
        choices[group] = _remaining([test for test in tests if test.group == group], earlier.collected, choice)
    return Resumption(record, choices, is_repeat=bool(tests) and _has_run_all(earlier))


def _with_observed(now: Environment, then: Environment) -> Environment:
    """With what the earlier tests have seen, in case no test is left to see it again."""
    observed = {key: value for key, value in then.items() if key in _OBSERVED}
    return cast(Environment, {**now, **observed})


def _with_matches(first: Record, earlier: Record) -> tuple[RuleResult, ...]:
    """The rules, with what they have matched in the files that this run will not collect."""
    known = {(rule.source, rule.rule): rule for rule in earlier.rules if earlier.scope == first.scope}
    return tuple(replace(known.get((rule.source, rule.rule), rule), reason=rule.reason) for rule in first.rules)


def _unrun(test: TestResult) -> TestResult:
    return replace(test, outcome='not-run', rule='', message='the rule that deselected them is gone')


def _with_blocked_due(tests: Sequence[TestResult]) -> Iterator[TestResult]:
    """A test that was skipped because of a failure runs again when that does, with its whole file."""
    failed = {function_of(test.id): test.id for test in tests if test.outcome in FAILURES and not test.uncollected}
    for test in tests:
        blocker = blocker_of(test.id, test.outcome, test.message, failed)
        yield replace(test, outcome='not-run', message=why_blocked(blocker), shared=True) if blocker else test


def _remaining(tests: Sequence[TestResult], collected: bool, within: Choice) -> Choice | None:
    """What failed or never ran. Unless all was `collected`, that includes unknown tests."""
    whole = {test.file for test in tests if test.shared}
    done = [test for test in tests if test.outcome not in UNSETTLED and test.file not in whole]
    if not collected:  # a call that never started may be there to run what another deselects
        return replace(within, exclude=[test.id for test in done if test.outcome != 'deselected'])
    files = {test.file for test in tests if test.outcome in UNSETTLED}
    exclude = [test.id for test in done if test.file in files]
    return replace(within, exclude=exclude, only_files=sorted(files)) if files else None


def _reasons_to_start_anew(first: Record, earlier: Record, settings: Settings) -> Iterator[str]:
    if not earlier.tests:
        return
    if error := error_beyond_tests(earlier):
        yield f'no single test was the cause of this: {error.message}'
    if shared := next((test for test in earlier.having(*FAILURES) if test.shared), None):
        yield f'{shared.id} failed in a tear-down that may belong to other tests'
    if not earlier.counted:
        yield 'the earlier run was not counted'
    if settings.shell_string and not has_distinct_calls(as_written(settings.shell_string)):
        yield 'this command is no fixed row of distinct pytest calls, so a pass cannot be traced to its call'
    yield from _changes(first, earlier)


def _changes(first: Record, earlier: Record) -> Iterator[str]:
    """What a pass depends on, and is not as it was. A record of an earlier release lacks the digests."""
    now, then = first.environment, earlier.environment
    versions = {package.get('name'): package.get('version') for package in first.packages}
    for package in earlier.packages:
        name, version = package.get('name'), package.get('version')
        if versions.get(name) != version:
            yield f'{name} was {version}, and is {versions.get(name) or "missing"} now'
    differing = set(now.get('modules', ())) ^ set(then.get('modules', ()))
    if modules := {name for name in differing if not first.is_own_module(name)}:  # a build lacks its own module
        yield f'the loaded modules differ in {some(sorted(modules))}'
    for key, what in (('python', 'the version of Python'), ('arch', 'the architecture')):
        if then.get(key) != now.get(key):
            yield f'{what} has changed'
    had, has = described_gpus(then), described_gpus(now)
    if had != has:
        yield f'the earlier run had {had or "no GPU"}, and this one has {has or "none"}'
    for key, digest in then.get('digests', {}).items():
        if digest != now['digests'].get(key):
            yield f'{_DIGESTS.get(key, key)} has changed'
