"""What a run may take over from the one that it resumes. It must never be greener than a fresh run would be."""

from __future__ import annotations

import datetime
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import cast

from eb_testdeps.check.supply.modules import LoadedModules, first_changed_since, installed_at
from eb_testdeps.inside.protocol import Choice
from eb_testdeps.ledger.outcomes import blocker_of, function_of, why_blocked
from eb_testdeps.model.findings import NOTE, Code, Finding, Trait, errors, with_trait
from eb_testdeps.model.settings import Settings
from eb_testdeps.record.model import FAILURES, UNSETTLED, Record, RuleResult, TestResult
from eb_testdeps.record.parts import Environment, Resumed, described_gpus
from eb_testdeps.retest.lead_in import LEAD_IN
from eb_testdeps.run.job import Job, Resumption
from eb_testdeps.shell.flow import has_distinct_calls
from eb_testdeps.shell.reader import as_written
from eb_testdeps.support.text import some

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
    """Whether a resumed run has left tests that must run again, with their whole files and all before them."""
    return any(test.shared for test in record.having('not-run'))


def for_second_round(record: Record, earlier: Record | None) -> Record:
    """The record in which the tests that have just run for the first time are due again, behind the others."""
    fresh = {test.label for test in earlier.having('not-run') if not test.uncollected} if earlier else set()
    tests = []
    for test in record.tests:
        if test.label in fresh and test.outcome == 'passed':
            test = replace(test, outcome='not-run', message='it has not run behind the tests before it', shared=True)
        tests.append(test)
    return replace(record, tests=tuple(tests))


def resumed(earlier: Record, first: Record, job: Job, within: Mapping[str, Choice]) -> Resumption:
    """What a run takes over from an `earlier` one. With that bound, this is `RunOptions.resume`.

    `first` is this run's record before its tests, and `within` the part of each group that it is to cover.
    """
    settings = job.settings
    reason = next(_reasons_to_start_anew(first, earlier, settings, job.runtime.env), None)
    if reason or not earlier.tests and not earlier.collected:
        notes = [Finding(Code.NOT_RESUMED, NOTE, f'all tests run again, because {reason}')] if reason else []
        return Resumption(replace(first, findings=(*notes, *first.findings)), dict(within))
    rules = {rule.id for rule in settings.deselected}
    dropped = {rule.rule for rule in earlier.rules if rule.source == 'deselected_tests'} - rules
    tests = [_unrun(test) if test.rule in dropped and test.outcome == 'deselected' else test for test in earlier.tests]
    tests = list(_with_blocked_due(tests))
    again = _to_run_again(tests, earlier)
    kept = [test for test in tests if (test.group, test.id) not in again]
    is_whole = any(test.shared for test in tests) or all(test.outcome == 'deselected' for test in kept)
    facts = Resumed(started=earlier.started, host=earlier.environment.get('host', ''), kept=len(kept))
    facts['clears_failures'] = is_whole or _retries_failures(settings)
    record = replace(
        first,
        environment=_with_observed(first.environment, earlier.environment),
        resumed=facts,
        tests=tuple(tests),
        rules=_with_matches(first, earlier),
        counted=True,
        collected=earlier.collected,
        collected_calls=earlier.collected_calls,
        file_digests=earlier.file_digests,
        empty_calls=earlier.empty_calls,
        findings=(*first.findings, *with_trait(earlier.findings, Trait.ABOUT_PASSES)),
    )
    choices = {}
    for group, choice in within.items():
        if not group and settings.shell_string:
            choice = replace(choice, exclude_in=None if earlier.collected else earlier.collected_calls)
        done = [test for test in kept if test.group == group]
        files = {test.file for test in tests if test.group == group and (group, test.id) in again}
        # Importing a file may be what breaks a test, so all are collected when the tests before it run again.
        collects_all = (is_whole and files) or _may_lack_run_with_all_gpus(earlier)
        choices[group] = _remaining(done, None if collects_all else files, earlier.collected, choice)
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
    """A test that was skipped because of a failure runs again when that does."""
    failed = {function_of(test.id): test.id for test in tests if test.outcome in FAILURES and not test.uncollected}
    for test in tests:
        blocker = blocker_of(test.id, test.outcome, test.message, failed)
        yield replace(test, outcome='not-run', message=why_blocked(blocker), shared=True) if blocker else test


def _retries_failures(settings: Settings) -> bool:
    """Whether a fresh run would also let a failed test pass by itself."""
    if settings.shell_string:
        calls = as_written(settings.shell_string).calls
        return any(call.fallback and call.arguments.has('--last-failed') for call in calls)
    return settings.retries > 0


def _to_run_again(tests: Sequence[TestResult], earlier: Record) -> set[tuple[str, str]]:
    """The groups and ids of what has failed or never ran, and of the tests that may decide how those go."""
    unsettled = [place for place, test in enumerate(tests) if test.outcome in UNSETTLED]
    before = tests[: max(unsettled, default=0)]
    again = [tests[place] for place in unsettled]
    again += [test for test in before if test.leaves]
    again += _lead_in_of_unrun(tests)
    if whole_files := {test.file for test in tests if test.shared}:
        last_due = max(place for place in unsettled if tests[place].shared or tests[place].outcome in FAILURES)
        again += [test for test in tests[:last_due] if test.outcome != 'deselected']
        again += [test for test in tests if test.file in whole_files]
    if _may_lack_run_with_all_gpus(earlier):
        again += [test for test in tests if test.uncollected]
    return {(test.group, test.id) for test in again}


def _lead_in_of_unrun(tests: Sequence[TestResult]) -> Iterator[TestResult]:
    """The last tests that have run in each file that was cut off. Its next test may need them, or be broken by them."""
    cut_off = {(test.group, test.file) for test in tests if test.outcome == 'not-run'}
    done: dict[tuple[str, str], list[TestResult]] = {}
    for test in tests:
        if (test.group, test.file) in cut_off and test.outcome not in ('not-run', 'deselected'):
            done.setdefault((test.group, test.file), []).append(test)
    for in_file in done.values():
        yield from in_file[-LEAD_IN:]


def _may_lack_run_with_all_gpus(earlier: Record) -> bool:
    """Then any file may have tests that are not known yet."""
    return len(earlier.environment.get('gpus', ())) > 1 and not _has_run_all(earlier)


def _remaining(done: Sequence[TestResult], files: set[str] | None, collected: bool, within: Choice) -> Choice | None:
    """The rest of these files, or of all if there is None. Unless all was `collected`, that includes unknown tests."""
    if not collected:  # a call that never started may be there to run what another deselects
        return replace(within, exclude=[test.id for test in done if test.outcome != 'deselected'])
    if files is None:
        return replace(within, exclude=[test.id for test in done])
    exclude = [test.id for test in done if test.file in files]
    return replace(within, exclude=exclude, only_files=sorted(files)) if files else None


def _reasons_to_start_anew(first: Record, earlier: Record, settings: Settings, env: Mapping[str, str]) -> Iterator[str]:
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
    if path := changed_file(earlier, env):
        yield f'{path} has changed since'


def changed_file(earlier: Record, env: Mapping[str, str]) -> str | None:
    """A file of a loaded module that is newer than the run, as after an edit by hand; None if there is none."""
    try:
        started = datetime.datetime.fromisoformat(earlier.started).timestamp()
    except ValueError:
        return None
    for module, root in LoadedModules(env).roots().items():
        # A build's tests run before their own module is installed.
        is_built_later = earlier.is_own_module(module) and not earlier.stamp
        since = max(started, installed_at(root)) if is_built_later else started
        if root and (path := first_changed_since(root, since)):
            return path
    return None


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
