"""Give each test exactly one outcome, from all the pytest calls that have collected or run it.

A test that a call has failed, or has collected and not run, keeps that outcome unless a retry of that call runs it.
A pass in any other call changes nothing.
"""

from __future__ import annotations

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from eb_testdeps.inside import protocol
from eb_testdeps.ledger.calls import PytestCall
from eb_testdeps.ledger.model import Attempt, Purpose
from eb_testdeps.ledger.ranks import FirstFailure
from eb_testdeps.record.model import FAILURES, TestResult
from eb_testdeps.support.text import count, one_line

_PASSES = ('passed', 'flaky', 'xpassed')
#: A test that has failed on no rank gets the first of these outcomes that it has on any rank.
_WORST_FIRST = ('not-run', 'flaky', 'skipped', 'xfailed', 'xpassed', 'passed', 'deselected')
_NO_CALL_RAN_THEM = 'they were collected, but no call ran them'
#: Tells whether the call that is being added is a retry of an earlier call.
_IsRetryOf = Callable[[PytestCall], bool]


@dataclass
class Outcomes:
    """What has become of the tests of some calls."""

    tests: list[TestResult] = field(default_factory=list)
    #: The collection errors of files that a retry has then collected.
    recovered_files: list[Attempt] = field(default_factory=list)
    #: The tests that have failed, and then passed in a call that was no retry of that failure.
    passed_elsewhere: list[str] = field(default_factory=list)


def outcomes_of(calls: Sequence[PytestCall]) -> Outcomes:
    """The outcomes of the calls' tests. A test that runs in several groups has an outcome in each."""
    calls_by_group = defaultdict(list)
    for call in calls:
        calls_by_group[call.run.group].append(call)
    outcomes = Outcomes()
    for group, group_calls in calls_by_group.items():
        _add_group(outcomes, group, group_calls)
    return outcomes


def function_of(test: str) -> str:
    """The name of the function in a test's id."""
    return _without_parameters(test).rpartition('::')[2]


def blocker_of(test: str, outcome: str, reason: str, failed: Mapping[str, str]) -> str | None:
    """The failed test because of which a test was skipped, or None. `failed` maps function names to failed tests.

    pytest-dependency and pytest's `incremental` recipe skip tests in this way. If a retry undoes the failure, those
    tests are still to run. All that shows it is the name of the failed test in their reason.
    """
    if not failed or outcome not in ('skipped', 'xfailed'):
        return None
    own_function = function_of(test)
    for word in re.findall(r'\w+', reason):
        if word in failed and word != own_function:
            return failed[word]
    return None


def blocked_message(blocker: str) -> str:
    """The message for a test that counts as not run, because it was only skipped after another's failure."""
    return f'they were skipped only because {blocker} had failed at first'


def _add_group(outcomes: Outcomes, group: str, calls: Sequence[PytestCall]) -> None:
    ranks: dict[int, _RankOutcomes] = defaultdict(lambda: _RankOutcomes(group))
    first_failures: dict[str, FirstFailure] = {}
    for call in calls:
        ranks[call.session.rank].add_call(call)
        if call.first_failure:
            first_failures.setdefault(call.first_failure.test, call.first_failure)

    for rank in ranks.values():
        outcomes.recovered_files += rank.recovered_files
        outcomes.passed_elsewhere += rank.passed_elsewhere
    if len(ranks) > 1:
        outcomes.tests += _merge_ranks(ranks, first_failures)
    else:
        (only_rank,) = ranks.values()
        outcomes.tests += only_rank.results()


@dataclass(frozen=True)
class _Unresolved:
    """A test or file that a call has failed or left unrun, and that only a retry of that call can resolve."""

    call: PytestCall
    #: The first and the latest failure, over the call and those that it retries. None if the test has not run.
    first_failure: Attempt | None = None
    latest_failure: Attempt | None = None


class _RankOutcomes:
    """Follows the tests of one group on one rank through all calls. Every dictionary is keyed by pytest's ids."""

    def __init__(self, group: str) -> None:
        self._group = group
        #: Every test, in the order of collection, with its latest attempt that did not fail.
        self._tests: dict[str, Attempt | None] = {}
        #: A test has several entries here if calls that are no retries of each other have failed it or left it unrun.
        self._unresolved: dict[str, list[_Unresolved]] = {}
        #: The first failure of each test that has passed on retry.
        self._resolved_failures: dict[str, Attempt] = {}
        #: For those tests, how the retry differed from the attempt that failed.
        self._retry_differences: dict[str, str] = {}
        #: How often a test has run after its first time.
        self._reruns: Counter[str] = Counter()
        #: The rule that has deselected a test in some call; empty if the test was only left to a later call.
        self._deselected_by: dict[str, str] = {}
        #: The rule of each deselected test that runs all the same, as with --only-deselected.
        self._ignored_rules: dict[str, str] = {}
        #: The tests that were set aside for a call with all GPUs.
        self._multi_gpu_tests: set[str] = set()
        #: For a test whose latest attempt was skipped because of another test's failure, that other test.
        self._blockers: dict[str, str | None] = {}
        self._failed_files: dict[str, list[_Unresolved]] = {}
        self._skipped_files: dict[str, Attempt] = {}
        self.recovered_files: list[Attempt] = []
        self.passed_elsewhere: list[str] = []

    def add_call(self, call: PytestCall) -> None:
        """Take in the next call."""

        @functools.cache
        def is_retry_of(earlier: PytestCall) -> bool:
            return earlier is not call and call.retries(earlier)

        collected = call.session.collected
        if call.is_counted:
            self._add_collected_tests(collected)
        if call.run.purpose is Purpose.ALL_GPUS and collected.complete:
            self._forget_renamed_tests(collected)
        self._add_uncollected_files(call, is_retry_of)

        for crash in call.rerun_crashes:
            self._resolved_failures.setdefault(crash.id, crash)
            self._reruns[crash.id] += 1
        failed = {function_of(attempt.id): attempt.id for attempt in call.attempts() if attempt.outcome in FAILURES}
        for attempt in call.attempts():
            self._add_attempt(call, attempt, is_retry_of)
            if failed or self._blockers:
                self._blockers[attempt.id] = blocker_of(attempt.id, attempt.outcome, attempt.message, failed)
        for test in (*call.unfinished, *collected.set_aside):
            self._add_unrun_test(call, test, is_retry_of)

    def results(self) -> Iterator[TestResult]:
        """A result for each test, and for each file or class that gave no tests."""
        why_not_run = functools.cache(_why_not_run)
        for test in self._tests:
            result = self._result_of(test, why_not_run)
            if test in self._ignored_rules:
                result = replace(result, rule=self._ignored_rules[test])
            yield result
        for attempt in self._uncollected_files():
            yield self._result_from(attempt, uncollected=True)

    def first_failure_time(self, test: str) -> float:
        """When a test first failed; 0 if that is not known."""
        times = [entry.first_failure.time for entry in self._unresolved.get(test, ()) if entry.first_failure]
        return min(times, default=0.0)

    def _add_collected_tests(self, collected: protocol.Collected) -> None:
        for test in (*collected.tests, *collected.set_aside):
            self._tests.setdefault(test, None)
        self._add_deselected_tests(collected.postponed, rule='')
        for rule, tests in collected.deselected.items():
            self._add_deselected_tests(tests, rule)
        self._ignored_rules.update(collected.tried)
        self._multi_gpu_tests.update(collected.multi_gpu)

    def _add_deselected_tests(self, tests: Iterable[str], rule: str) -> None:
        for test in tests:
            self._tests.setdefault(test, None)
            self._deselected_by.setdefault(test, rule)

    def _forget_renamed_tests(self, collected: protocol.Collected) -> None:
        """A test that was set aside for all GPUs may have other parameters with them, and so other ids."""
        tests = set(_all_tests(collected))
        functions = {_without_parameters(test) for test in tests}
        for test in self._multi_gpu_tests - tests:
            if _without_parameters(test) in functions:
                del self._tests[test]
                del self._unresolved[test]
        self._multi_gpu_tests.clear()

    def _add_uncollected_files(self, call: PytestCall, is_retry_of: _IsRetryOf) -> None:
        uncollected = {attempt.id: attempt for attempt in call.uncollected()}
        if self._failed_files:
            for name in _containers(_all_tests(call.session.collected)):
                if name in self._failed_files and name not in uncollected:
                    self._resolve_file(name, is_retry_of)
        for name, attempt in uncollected.items():
            if attempt.outcome == 'skipped':
                self._skipped_files[name] = attempt
            else:
                entry = _Unresolved(call, first_failure=attempt, latest_failure=attempt)
                self._failed_files.setdefault(name, []).append(entry)

    def _resolve_file(self, name: str, is_retry_of: _IsRetryOf) -> None:
        """The current call has collected a file, which undoes the errors of the calls that it retries."""
        remaining = []
        for entry in self._failed_files[name]:
            if not is_retry_of(entry.call):
                remaining.append(entry)
            elif entry.first_failure:
                self.recovered_files.append(entry.first_failure)
        self._failed_files[name] = remaining

    def _add_attempt(self, call: PytestCall, attempt: Attempt, is_retry_of: _IsRetryOf) -> None:
        test = attempt.id
        earlier_attempt = self._tests.setdefault(test, None)
        unresolved = self._unresolved.get(test, ())
        if earlier_attempt or _first_failure_in(unresolved):
            self._reruns[test] += 1
        has_failed = attempt.outcome in FAILURES
        is_later_skip = earlier_attempt is not None and attempt.outcome == 'skipped'
        if not has_failed and not is_later_skip:
            self._tests[test] = attempt
        if attempt.outcome == 'flaky':
            self._resolved_failures.setdefault(test, attempt)
        if has_failed or unresolved:
            self._update_unresolved(call, attempt, is_retry_of)

    def _update_unresolved(self, call: PytestCall, attempt: Attempt, is_retry_of: _IsRetryOf) -> None:
        """Let an attempt take the place of what the calls that it retries have left of its test."""
        test = attempt.id
        has_failed = attempt.outcome in FAILURES
        retried = []
        remaining = []
        for entry in self._unresolved.get(test, ()):
            # A failure that may be due to other tests is undone only by a retry that runs those tests too.
            depends_on_others = entry.latest_failure is not None and entry.latest_failure.shared
            needs_whole_retry = depends_on_others and not has_failed
            if is_retry_of(entry.call) and (not needs_whole_retry or call.repeats(entry.call)):
                retried.append(entry)
            else:
                remaining.append(entry)

        first_failure = _first_failure_in(retried)
        if has_failed:
            remaining.append(_Unresolved(call, first_failure=first_failure or attempt, latest_failure=attempt))
        elif attempt.outcome in _PASSES:
            if _first_failure_in(remaining):
                self.passed_elsewhere.append(test)
            if first_failure:
                self._resolved_failures.setdefault(test, first_failure)
                self._retry_differences[test] = _retry_difference(test, failed=retried[-1].call, passed=call)
        else:  # a skip shows that the test was reached, but not that its failure is gone
            remaining += [entry for entry in retried if entry.first_failure]
        self._unresolved[test] = remaining

    def _add_unrun_test(self, call: PytestCall, test: str, is_retry_of: _IsRetryOf) -> None:
        """Of a call and its retries, the last to leave a test unrun gives the reason. A failure of the test stands."""
        entries = self._unresolved.get(test, [])
        entries = [entry for entry in entries if entry.first_failure or not is_retry_of(entry.call)]
        was_to_retry_failure = any(is_retry_of(entry.call) for entry in entries)
        if not was_to_retry_failure:
            entries.append(_Unresolved(call))
        self._unresolved[test] = entries

    def _uncollected_files(self) -> list[Attempt]:
        """The files and classes that are still failing, and the skipped ones from which no call has got a test."""
        by_name = {}
        if self._skipped_files:
            with_tests = set(_containers(self._tests))
            by_name = {name: attempt for name, attempt in self._skipped_files.items() if name not in with_tests}
        for name, entries in self._failed_files.items():
            if entries and entries[-1].latest_failure:
                by_name[name] = entries[-1].latest_failure
        return list(by_name.values())

    def _result_of(self, test: str, why_not_run: Callable[[PytestCall], str]) -> TestResult:
        if unresolved := self._unresolved.get(test):
            for entry in unresolved:
                if entry.latest_failure:
                    return self._result_from(entry.latest_failure)
            return TestResult(test, 'not-run', self._group, message=why_not_run(unresolved[0].call))

        attempt = self._tests[test]
        if attempt is None:
            if rule := self._deselected_by.get(test):
                return TestResult(test, 'deselected', self._group, rule=rule)
            return TestResult(test, 'not-run', self._group, message=_NO_CALL_RAN_THEM)

        if attempt.outcome not in _PASSES:
            blocker = self._blockers.get(test)
            if blocker and not self._unresolved.get(blocker):
                return TestResult(test, 'not-run', self._group, message=blocked_message(blocker), shared=True)
        elif test in self._resolved_failures:
            flaky = self._resolved_failures[test]._replace(outcome='flaky', seconds=attempt.seconds)
            return self._result_from(flaky, retry=self._retry_differences.get(test, ''))
        return self._result_from(attempt)

    def _result_from(self, attempt: Attempt, *, uncollected: bool = False, retry: str = '') -> TestResult:
        reruns = self._reruns.get(attempt.id, 0)
        return TestResult(
            attempt.id,
            attempt.outcome,
            self._group,
            seconds=attempt.seconds,
            message=attempt.message,
            detail=attempt.detail,
            signal=attempt.signal,
            stack=attempt.stack,
            stderr=attempt.stderr,
            attempts=reruns + 1 if reruns else 0,
            uncollected=uncollected,
            shared=attempt.shared and attempt.outcome in FAILURES,
            retry=retry,
        )


def _first_failure_in(entries: Iterable[_Unresolved]) -> Attempt | None:
    for entry in entries:
        if entry.first_failure:
            return entry.first_failure
    return None


def _retry_difference(test: str, failed: PytestCall, passed: PytestCall) -> str:
    """A sentence if fewer tests ran before a test when it passed than when it failed; else empty."""
    before_failure = failed.tests_before.get(test, 0)
    before_pass = passed.tests_before.get(test, 0)
    if before_pass >= before_failure:
        return ''
    how = f'after only {before_pass:,}' if before_pass else 'alone'
    return f'it failed after {count(before_failure, "other test")} in its process, and passed {how}'


def _without_parameters(test: str) -> str:
    return test.partition('[')[0]


def _all_tests(collected: protocol.Collected) -> Iterator[str]:
    """All the tests that a call has collected, whether or not it was to run them."""
    yield from collected.tests
    yield from collected.set_aside
    yield from collected.postponed
    for tests in collected.deselected.values():
        yield from tests


def _containers(tests: Iterable[str]) -> Iterator[str]:
    """The classes, files and folders that hold these tests."""
    parents = {_without_parameters(test).rpartition('::')[0] for test in tests}
    for parent in parents:
        while parent:
            yield parent
            separator = '::' if '::' in parent else '/'
            parent = parent.rpartition(separator)[0]


def _why_not_run(call: PytestCall) -> str:
    """The message for the tests that a call has collected and not run."""
    run = call.run
    finished = call.finished
    runner = call.session.runner
    if run.stopped:
        return f'the run was stopped ({run.stopped})'
    if run.status is None and not finished:
        return 'the run was cut off'
    for process in call.session.processes:
        if abandoned := process.last(protocol.Abandoned):
            return f'pytest gave up in {process.abandoned_test} ({abandoned.message})'
    if finished and (finished.stopped or finished.other_cause):
        return f'{runner} stopped early ({one_line(finished.stopped or finished.other_cause)})'
    has_collection_error = any(attempt.outcome == 'error' for attempt in call.uncollected())
    if run.is_shell and has_collection_error and not any(call.attempts()):
        return 'pytest stopped after an error in collection'
    if call.deaths:
        attempt = call.deaths[0].attempt
        verb = 'hung' if attempt.outcome == 'timeout' else 'crashed'
        return f'{runner} stopped when {attempt.id or "its process"} {verb} ({attempt.message})'
    return _NO_CALL_RAN_THEM


def _merge_ranks(
    ranks: Mapping[int, _RankOutcomes], first_failures: Mapping[str, FirstFailure]
) -> Iterator[TestResult]:
    """One result for each test. A test passes only if it has passed on every rank that collected it."""
    results_by_test: dict[str, dict[int, TestResult]] = defaultdict(dict)
    for rank in sorted(ranks):
        for result in ranks[rank].results():
            results_by_test[result.id][rank] = result

    for test, results in results_by_test.items():
        rank_outcomes = {str(rank): result.outcome for rank, result in results.items()}
        failed_ranks = [rank for rank, result in results.items() if result.outcome in FAILURES]
        if not failed_ranks:
            worst = min(results.values(), key=lambda result: _WORST_FIRST.index(result.outcome))
            yield replace(worst, ranks=rank_outcomes)
            continue
        earliest_rank = min(failed_ranks, key=lambda rank: ranks[rank].first_failure_time(test))
        first_failure = first_failures.get(test) or FirstFailure(earliest_rank, test)
        shown_rank = first_failure.rank if first_failure.rank in failed_ranks else earliest_rank
        result = results[shown_rank]
        yield replace(result, message=f'{result.message} ({first_failure})', ranks=rank_outcomes)
