"""Decide which outcomes a run takes over from the run that it resumes, and which tests it runs again.

A resumed run must never be greener than a fresh one would be. A test that is marked `shared` depends on other tests,
so running it again without them would show nothing.
"""

from __future__ import annotations

import datetime
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import cast

from eb_testdeps.check.supply.modules import LoadedModules, first_changed_since, installed_at
from eb_testdeps.inside.protocol import Choice
from eb_testdeps.ledger.outcomes import blocked_message, blocker_of, function_of
from eb_testdeps.model.findings import NOTE, Code, Finding, Trait, errors, with_trait
from eb_testdeps.model.settings import Settings
from eb_testdeps.record.model import FAILURES, UNSETTLED, Record, RuleResult, TestResult
from eb_testdeps.record.parts import Environment, Resumed, described_gpus
from eb_testdeps.retest.lead_in import MAX_LEAD_IN
from eb_testdeps.run.job import Job, Resumption
from eb_testdeps.shell.flow import has_distinct_calls
from eb_testdeps.shell.reader import as_written
from eb_testdeps.support.text import some

#: For each of a record's digests, the subject of the sentence "... has changed".
_DIGEST_SUBJECTS = {
    'packages': 'an installed package',
    'recipe': 'the test command, its stack limit or a test parameter',
    'variables': "one of the tests' variables",
    'gpus': 'the set of GPUs, for some shard,',
}
#: These keys of a record's environment are known only once a test has run.
_OBSERVED_KEYS = ('imported', 'backend', 'devices', 'processes', 'on_gpu')


def resume_from(earlier: Record, first_record: Record, job: Job, choices: Mapping[str, Choice]) -> Resumption:
    """Work out where a run starts that resumes `earlier`. With that argument bound, this is `RunOptions.resume`.

    `first_record` is the new run's record before its tests, and `choices` has the part of each group to cover.
    """
    settings = job.settings
    reason = _reason_to_run_all(earlier, first_record, job)
    if reason:
        note = Finding(Code.NOT_RESUMED, NOTE, f'all tests run again, because {reason}')
        return Resumption(replace(first_record, findings=(note, *first_record.findings)), dict(choices))
    if not earlier.tests and not earlier.collected:
        return Resumption(first_record, dict(choices))

    tests = _reopen_blocked_tests(_reopen_deselected_tests(earlier, settings))
    rerun_keys = _tests_to_rerun(tests, earlier)
    to_rerun = []
    taken_over = []
    for test in tests:
        if (test.group, test.id) in rerun_keys:
            to_rerun.append(test)
        else:
            taken_over.append(test)
    has_shared_tests = any(test.shared for test in tests)
    reruns_all_predecessors = has_shared_tests or all(test.outcome == 'deselected' for test in taken_over)

    record = replace(
        first_record,
        environment=_with_earlier_observations(first_record.environment, earlier.environment),
        resumed=Resumed(
            started=earlier.started,
            host=earlier.environment.get('host', ''),
            kept=len(taken_over),
            clears_failures=reruns_all_predecessors or _retries_failures(settings),
        ),
        tests=tuple(tests),
        rules=_rules_with_earlier_matches(first_record, earlier),
        counted=True,
        collected=earlier.collected,
        collected_calls=earlier.collected_calls,
        file_digests=earlier.file_digests,
        empty_calls=earlier.empty_calls,
        findings=(*first_record.findings, *with_trait(earlier.findings, Trait.ABOUT_PASSES)),
    )

    remaining = {}
    for group, choice in choices.items():
        if not group and settings.shell_string:
            finished_calls = None if earlier.collected else earlier.collected_calls
            choice = replace(choice, exclude_in=finished_calls)
        done = [test for test in taken_over if test.group == group]
        files = {test.file for test in to_rerun if test.group == group}
        # Importing a file may be what breaks a test, so all files are collected when its predecessors run again.
        collects_all = (reruns_all_predecessors and bool(files)) or _may_lack_multi_gpu_tests(earlier)
        remaining[group] = _remaining_choice(
            choice, done, files, collects_all=collects_all, knows_all_tests=earlier.collected
        )
    return Resumption(record, remaining, is_repeat=bool(tests) and _has_run_whole_suite(earlier))


def needs_second_round(record: Record) -> bool:
    """Whether a resumed run has left tests that must run again, with their whole files and all tests before them."""
    return any(test.shared for test in record.having('not-run'))


def for_second_round(record: Record, earlier: Record | None) -> Record:
    """The record that the second round resumes.

    The tests that have just passed in their first run are due again, since they did not run after their predecessors.
    """
    first_timers = set()
    if earlier:
        first_timers = {test.label for test in earlier.having('not-run') if not test.uncollected}
    tests = []
    for test in record.tests:
        if test.label in first_timers and test.outcome == 'passed':
            test = replace(test, outcome='not-run', message='it has not run behind the tests before it', shared=True)
        tests.append(test)
    return replace(record, tests=tuple(tests))


def unresumable_error(record: Record) -> Finding | None:
    """The first error that only running all of the record's tests again can clear."""
    for finding in errors(record.findings):
        if not finding.code.has(Trait.RESUMABLE):
            return finding
    return None


def file_changed_since(earlier: Record, env: Mapping[str, str]) -> str | None:
    """A file of a loaded module that is newer than the earlier run, as after an edit by hand; None if there is none."""
    try:
        started = datetime.datetime.fromisoformat(earlier.started).timestamp()
    except ValueError:
        return None
    for module, root in LoadedModules(env).roots().items():
        since = started
        if earlier.is_own_module(module) and not earlier.stamp:
            # The earlier run was part of a build, whose tests run before their own module is installed.
            since = max(started, installed_at(root))
        if not root:
            continue
        path = first_changed_since(root, since)
        if path:
            return path
    return None


def _reason_to_run_all(earlier: Record, first_record: Record, job: Job) -> str | None:
    """Why none of the earlier run's outcomes may be taken over; None if they may."""
    if not earlier.tests:
        return None
    error = unresumable_error(earlier)
    if error:
        return f'no single test was the cause of this: {error.message}'
    for test in earlier.having(*FAILURES):
        if test.shared:
            return f'{test.id} failed in a tear-down that may belong to other tests'
    if not earlier.counted:
        return 'the earlier run was not counted'
    shell_string = job.settings.shell_string
    if shell_string and not has_distinct_calls(as_written(shell_string)):
        return 'the command is not a fixed sequence of distinct pytest calls, so a pass cannot be traced to its call'
    change = _change_in_environment(earlier, first_record)
    if change:
        return change
    path = file_changed_since(earlier, job.runtime.env)
    if path:
        return f'{path} has changed since'
    return None


def _change_in_environment(earlier: Record, first_record: Record) -> str | None:
    """The first difference between the two runs in anything that a pass depends on."""
    new_versions = {package.get('name'): package.get('version') for package in first_record.packages}
    for package in earlier.packages:
        name = package.get('name')
        old_version = package.get('version')
        new_version = new_versions.get(name)
        if new_version != old_version:
            return f'{name} was {old_version}, and is {new_version or "missing"} now'

    old = earlier.environment
    new = first_record.environment
    in_one_run_only = set(new.get('modules', ())) ^ set(old.get('modules', ()))
    # The tested module does not count, since its build did not have it loaded.
    modules = sorted(module for module in in_one_run_only if not first_record.is_own_module(module))
    if modules:
        return f'the loaded modules differ in {some(modules)}'
    if old.get('python') != new.get('python'):
        return 'the version of Python has changed'
    if old.get('arch') != new.get('arch'):
        return 'the architecture has changed'
    old_gpus = described_gpus(old)
    new_gpus = described_gpus(new)
    if old_gpus != new_gpus:
        return f'the earlier run had {old_gpus or "no GPU"}, and this one has {new_gpus or "none"}'
    for key, digest in old.get('digests', {}).items():  # a record of an earlier release has none
        if digest != new['digests'].get(key):
            return f'{_DIGEST_SUBJECTS.get(key, key)} has changed'
    return None


def _reopen_deselected_tests(earlier: Record, settings: Settings) -> list[TestResult]:
    """The earlier run's tests; those whose rule has since been removed from `deselected_tests` count as not run."""
    old_rules = {rule.rule for rule in earlier.rules if rule.source == 'deselected_tests'}
    removed_rules = old_rules - {rule.id for rule in settings.deselected}
    tests = []
    for test in earlier.tests:
        if test.outcome == 'deselected' and test.rule in removed_rules:
            test = replace(test, outcome='not-run', rule='', message='the rule that deselected them is gone')
        tests.append(test)
    return tests


def _reopen_blocked_tests(tests: Sequence[TestResult]) -> list[TestResult]:
    """Count a test that was skipped because another failed as not run, so that both run again."""
    failed = {function_of(test.id): test.id for test in tests if test.outcome in FAILURES and not test.uncollected}
    reopened = []
    for test in tests:
        blocker = blocker_of(test.id, test.outcome, test.message, failed)
        if blocker:
            test = replace(test, outcome='not-run', message=blocked_message(blocker), shared=True)
        reopened.append(test)
    return reopened


def _tests_to_rerun(tests: Sequence[TestResult], earlier: Record) -> set[tuple[str, str]]:
    """The group and id of each test that has failed or never ran, and of the tests that may decide how those go."""
    unsettled = {index: test for index, test in enumerate(tests) if test.outcome in UNSETTLED}
    rerun = list(unsettled.values())

    # A test that leaves a variable changed may break any later one.
    last_unsettled = max(unsettled, default=0)
    rerun.extend(test for test in tests[:last_unsettled] if test.leaves)
    rerun.extend(_lead_in_of_interrupted_files(tests))

    files_with_shared_tests = {test.file for test in tests if test.shared}
    if files_with_shared_tests:
        dependent = [index for index, test in unsettled.items() if test.shared or test.outcome in FAILURES]
        last_dependent = max(dependent, default=0)
        rerun.extend(test for test in tests[:last_dependent] if test.outcome != 'deselected')
        rerun.extend(test for test in tests if test.file in files_with_shared_tests)

    if _may_lack_multi_gpu_tests(earlier):
        rerun.extend(test for test in tests if test.uncollected)
    return {(test.group, test.id) for test in rerun}


def _lead_in_of_interrupted_files(tests: Sequence[TestResult]) -> Iterator[TestResult]:
    """The last tests that have run in each unfinished file. Its next test may need them, or be broken by them."""
    interrupted_files = {(test.group, test.file) for test in tests if test.outcome == 'not-run'}
    finished_by_file: dict[tuple[str, str], list[TestResult]] = {}
    for test in tests:
        file = (test.group, test.file)
        if file in interrupted_files and test.outcome not in ('not-run', 'deselected'):
            finished_by_file.setdefault(file, []).append(test)
    for finished in finished_by_file.values():
        yield from finished[-MAX_LEAD_IN:]


def _remaining_choice(
    choice: Choice, done: Sequence[TestResult], files: set[str], *, collects_all: bool, knows_all_tests: bool
) -> Choice | None:
    """Take the tests that are `done` out of a group's choice. None if nothing is left to run.

    `files` hold the tests that run again. They alone are collected, unless `collects_all` or some tests are unknown.
    """
    if not knows_all_tests:
        # A pytest call that never started may be there to run what another call deselects.
        return replace(choice, exclude=[test.id for test in done if test.outcome != 'deselected'])
    if collects_all:
        return replace(choice, exclude=[test.id for test in done])
    if not files:
        return None
    return replace(choice, exclude=[test.id for test in done if test.file in files], only_files=sorted(files))


def _has_run_whole_suite(record: Record) -> bool:
    if not record.finished or not record.collected or record.scope:
        return False
    return all(test.shared for test in record.having('not-run'))


def _may_lack_multi_gpu_tests(earlier: Record) -> bool:
    """Whether the run may have ended before its call with all GPUs. Any file may then have tests that are unknown."""
    return len(earlier.environment.get('gpus', ())) > 1 and not _has_run_whole_suite(earlier)


def _retries_failures(settings: Settings) -> bool:
    """Whether a fresh run would also accept a failed test that passes by itself."""
    if settings.shell_string:
        calls = as_written(settings.shell_string).calls
        return any(call.fallback and call.arguments.has('--last-failed') for call in calls)
    return settings.retries > 0


def _with_earlier_observations(new: Environment, old: Environment) -> Environment:
    """Add what the earlier run's tests have observed, in case no test is left to observe it again."""
    observed = {key: value for key, value in old.items() if key in _OBSERVED_KEYS}
    return cast(Environment, {**new, **observed})


def _rules_with_earlier_matches(first_record: Record, earlier: Record) -> tuple[RuleResult, ...]:
    """The new run's rules with their earlier matches, which may lie in files that the new run will not collect."""
    earlier_rules = {}
    if earlier.scope == first_record.scope:
        earlier_rules = {(rule.source, rule.rule): rule for rule in earlier.rules}
    rules = []
    for rule in first_record.rules:
        with_matches = earlier_rules.get((rule.source, rule.rule), rule)
        rules.append(replace(with_matches, reason=rule.reason))
    return tuple(rules)
