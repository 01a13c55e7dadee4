"""From the pytest calls to exactly one outcome for each test.

What a call leaves failed or unrun stays open. Only a retry of that call closes it: a pass anywhere else does not.

Tests that were skipped because another had failed, as under pytest-dependency or pytest's `incremental` recipe.

If a retry undoes that failure, they are still to run. All that shows this is the failed test's name in their reason.
"""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from eb_testdeps.inside import protocol
from eb_testdeps.ledger.calls import PytestCall
from eb_testdeps.ledger.deaths import Blame
from eb_testdeps.ledger.model import Attempt, Purpose
from eb_testdeps.record.model import FAILURES, TestResult
from eb_testdeps.support.text import count, one_line


def function_of(test: str) -> str:
    """The name of a test's function."""
    return test.partition('[')[0].rpartition('::')[2]


def blocker_of(test: str, outcome: str, reason: str, failed: Mapping[str, str]) -> str | None:
    """The failed test that has kept this one from running, or None. `failed` has their ids by their functions."""
    if not failed or outcome not in ('skipped', 'xfailed'):
        return None
    named = (word for word in re.findall(r'\w+', reason) if word != function_of(test))
    return next((failed[word] for word in named if word in failed), None)


def why_blocked(blocker: str) -> str:
    """The reason why such a test counts as not run."""
    return f'they were skipped only because {blocker} had failed at first'


_PASSES = ('passed', 'flaky', 'xpassed')
#: Across ranks, the first of these that any rank has.
_WORST_FIRST = ('not-run', 'flaky', 'skipped', 'xfailed', 'xpassed', 'passed', 'deselected')
_NO_CALL_RAN_THEM = 'they were collected, but no call ran them'


@dataclass
class Outcomes:
    """What has become of the tests of some calls."""

    tests: list[TestResult] = field(default_factory=list)
    #: Files that could not be collected at first, but were in a retry.
    recovered: list[Attempt] = field(default_factory=list)
    #: Tests that have failed, and then passed in a call that was no retry of that failure.
    passed_elsewhere: list[str] = field(default_factory=list)


def outcomes_of(calls: Sequence[PytestCall]) -> Outcomes:
    """Each group's tests are its own, even where they have the ids of another's."""
    outcomes = Outcomes()
    for group in dict.fromkeys(call.run.group for call in calls):
        ranks: dict[int, _RankOutcomes] = {}
        blames: dict[str, Blame] = {}
        for call in (call for call in calls if call.run.group == group):
            ranks.setdefault(call.session.rank, _RankOutcomes(group)).enter(call)
            if call.blame:
                blames.setdefault(call.blame.test, call.blame)
        outcomes.recovered += (attempt for rank in ranks.values() for attempt in rank.recovered)
        outcomes.passed_elsewhere += (test for rank in ranks.values() for test in rank.passed_elsewhere)
        if len(ranks) > 1:
            outcomes.tests += _across_ranks(dict(sorted(ranks.items())), blames)
        else:
            outcomes.tests += (test for rank in ranks.values() for test in rank.results())
    return outcomes


@dataclass(frozen=True)
class _Debt:
    """A test or file that a call has left failed or unrun."""

    call: PytestCall
    #: Its first failure and its latest; None if it has not run.
    first: Attempt | None = None
    latest: Attempt | None = None


class _RankOutcomes:
    """The tests of one group on one rank, over all calls."""

    def __init__(self, group: str) -> None:
        self._group = group
        #: Every test, in the order of collection, with its latest attempt that did not fail.
        self._tests: dict[str, Attempt | None] = {}
        self._debts: dict[str, list[_Debt]] = {}
        #: The first failure of each test that has passed since.
        self._undone: dict[str, Attempt] = {}
        #: For those, what was different when they passed.
        self._retries: dict[str, str] = {}
        self._repeats: Counter[str] = Counter()
        #: The rule that has left a test out of a call; empty where it was only postponed.
        self._left_out: dict[str, str] = {}
        self._tried: dict[str, str] = {}
        self._for_all_gpus: set[str] = set()
        #: For a test whose latest attempt was a skip because of another's failure, that other test.
        self._blockers: dict[str, str | None] = {}
        self._file_debts: dict[str, list[_Debt]] = {}
        self._skipped_files: dict[str, Attempt] = {}
        self.recovered: list[Attempt] = []
        self.passed_elsewhere: list[str] = []

    def enter(self, call: PytestCall) -> None:
        """Add the next call."""
        collected = call.session.collected

        @functools.cache
        def is_retried(earlier: PytestCall) -> bool:
            return earlier is not call and call.retries(earlier)

        if call.is_counted:
            self._enter_collection(collected)
        if call.run.purpose is Purpose.ALL_GPUS and collected.complete:
            self._forget_renamed(collected)
        self._enter_files(call, is_retried)
        for crash in call.redone:
            self._undone.setdefault(crash.id, crash)
            self._repeats[crash.id] += 1
        failed = {function_of(attempt.id): attempt.id for attempt in call.attempts() if attempt.outcome in FAILURES}
        for attempt in call.attempts():
            self._enter_attempt(call, attempt, is_retried)
            if failed or self._blockers:
                self._blockers[attempt.id] = blocker_of(attempt.id, attempt.outcome, attempt.message, failed)
        for test in (*call.unfinished, *collected.set_aside):
            # The latest call to leave a test unrun has the reason. A failure that it was to retry stands.
            debts = [debt for debt in self._debts.get(test, ()) if debt.first or not is_retried(debt.call)]
            self._debts[test] = debts if any(is_retried(debt.call) for debt in debts) else [*debts, _Debt(call)]

    def _enter_collection(self, collected: protocol.Collected) -> None:
        for test in (*collected.tests, *collected.set_aside):
            self._tests.setdefault(test, None)
        for rule, tests in (('', collected.postponed), *collected.deselected.items()):
            for test in tests:
                self._tests.setdefault(test, None)
                self._left_out.setdefault(test, rule)
        self._tried.update(collected.tried)
        self._for_all_gpus.update(collected.multi_gpu)

    def _forget_renamed(self, collected: protocol.Collected) -> None:
        """A test that was set aside for all GPUs may have other parameters with them, and so other ids."""
        ids = set(_all_of(collected))
        functions = {test.partition('[')[0] for test in ids}
        for test in self._for_all_gpus - ids:
            if test.partition('[')[0] in functions:
                del self._tests[test], self._debts[test]
        self._for_all_gpus.clear()

    def _enter_files(self, call: PytestCall, is_retried: Callable[[PytestCall], bool]) -> None:
        uncollected = {attempt.id: attempt for attempt in call.uncollected()}
        for name in _containers(_all_of(call.session.collected)) if self._file_debts else ():
            if name in self._file_debts and name not in uncollected:
                debts = self._file_debts[name]
                self.recovered += (debt.first for debt in debts if debt.first and is_retried(debt.call))
                self._file_debts[name] = [debt for debt in debts if not is_retried(debt.call)]
        for name, attempt in uncollected.items():
            if attempt.outcome == 'skipped':
                self._skipped_files[name] = attempt
            else:
                self._file_debts.setdefault(name, []).append(_Debt(call, attempt, attempt))

    def _enter_attempt(self, call: PytestCall, attempt: Attempt, is_retried: Callable[[PytestCall], bool]) -> None:
        test = attempt.id
        earlier, debts = self._tests.setdefault(test, None), self._debts.get(test, ())
        if earlier or debts and any(debt.first for debt in debts):
            self._repeats[test] += 1
        if attempt.outcome not in FAILURES and not (earlier and attempt.outcome == 'skipped'):
            self._tests[test] = attempt
        if attempt.outcome == 'flaky':
            self._undone.setdefault(test, attempt)
        if not debts and attempt.outcome not in FAILURES:
            return
        retried: list[_Debt] = []
        others: list[_Debt] = []
        for debt in debts:
            needs_all_tests = debt.latest and debt.latest.shared and attempt.outcome not in FAILURES
            is_tried = is_retried(debt.call) and (not needs_all_tests or call.repeats(debt.call))
            (retried if is_tried else others).append(debt)
        if attempt.outcome in _PASSES and any(debt.first for debt in others):
            self.passed_elsewhere.append(test)
        first = next((debt.first for debt in retried if debt.first), None)
        if attempt.outcome in FAILURES:
            self._debts[test] = [*others, _Debt(call, first or attempt, attempt)]
        elif attempt.outcome in _PASSES:
            self._debts[test] = others
            if first:
                self._undone.setdefault(test, first)
                self._retries[test] = _difference(test, retried[-1].call, call)
        else:  # a skip shows that the test was reached, but not that its failure is gone
            self._debts[test] = [*others, *(debt for debt in retried if debt.first)]

    def first_failure_time(self, test: str) -> float:
        """When a test that has failed first did so."""
        return min((debt.first.time for debt in self._debts.get(test, ()) if debt.first), default=0.0)

    def results(self) -> Iterator[TestResult]:
        """One for each test, and for each file or class that gave none."""
        why_not_run = functools.cache(_why_not_run)
        for test in self._tests:
            result = self._result(test, why_not_run)
            yield replace(result, rule=self._tried[test]) if test in self._tried else result
        failed = {name: debts[-1].latest for name, debts in self._file_debts.items() if debts}
        holding_tests = set(_containers(self._tests)) if self._skipped_files else set()
        skipped = {name: attempt for name, attempt in self._skipped_files.items() if name not in holding_tests}
        for attempt in filter(None, {**skipped, **failed}.values()):
            yield replace(self._from_attempt(attempt), uncollected=True)

    def _result(self, test: str, why_not_run: Callable[[PytestCall], str]) -> TestResult:
        attempt, debts = self._tests[test], self._debts.get(test, ())
        failure = next((debt.latest for debt in debts if debt.latest), None) if debts else None
        if failure:
            return self._from_attempt(failure)
        if debts:
            return TestResult(test, 'not-run', self._group, message=why_not_run(debts[0].call))
        blocker = self._blockers.get(test)
        if blocker and not self._debts.get(blocker) and attempt and attempt.outcome not in _PASSES:
            return TestResult(test, 'not-run', self._group, message=why_blocked(blocker), shared=True)
        if attempt and attempt.outcome in _PASSES and test in self._undone:
            result = self._from_attempt(self._undone[test]._replace(outcome='flaky', seconds=attempt.seconds))
            return replace(result, retry=self._retries.get(test, ''))
        if attempt:
            return self._from_attempt(attempt)
        if rule := self._left_out.get(test):
            return TestResult(test, 'deselected', self._group, rule=rule)
        return TestResult(test, 'not-run', self._group, message=_NO_CALL_RAN_THEM)

    def _from_attempt(self, attempt: Attempt) -> TestResult:
        repeats = self._repeats.get(attempt.id, 0)
        return TestResult(
            attempt.id,
            attempt.outcome,
            self._group,
            seconds=attempt.seconds,
            message=attempt.message,
            detail=attempt.detail,
            shared=attempt.shared and attempt.outcome in FAILURES,
            signal=attempt.signal,
            stack=attempt.stack,
            stderr=attempt.stderr,
            attempts=repeats + 1 if repeats else 0,
        )


def _difference(test: str, failed: PytestCall, passed: PytestCall) -> str:
    then, now = failed.tests_before.get(test, 0), passed.tests_before.get(test, 0)
    if now >= then:
        return ''
    how = f'after only {now:,}' if now else 'alone'
    return f'it failed after {count(then, "other test")} in its process, and passed {how}'


def _all_of(collected: protocol.Collected) -> Iterator[str]:
    for tests in (collected.tests, collected.set_aside, collected.postponed, *collected.deselected.values()):
        yield from tests


def _containers(tests: Iterable[str]) -> Iterator[str]:
    """The folders, files and classes that hold these tests."""
    for parent in {test.partition('[')[0].rpartition('::')[0] for test in tests}:
        while parent:
            yield parent
            parent = parent.rpartition('::' if '::' in parent else '/')[0]


def _why_not_run(call: PytestCall) -> str:
    run, finished, runner = call.run, call.finished, call.session.runner
    if run.stopped:
        return f'the run was stopped ({run.stopped})'
    if run.status is None and not finished:
        return 'the run was cut off'
    for process in call.session.processes:
        if abandoned := process.last(protocol.Abandoned):
            return f'pytest gave up in {process.abandoned} ({abandoned.message})'
    if finished and (finished.stopped or finished.other_cause):
        return f'{runner} stopped early ({one_line(finished.stopped or finished.other_cause)})'
    if run.is_shell and any(attempt.outcome == 'error' for attempt in call.uncollected()) and not any(call.attempts()):
        return 'pytest stopped after an error in collection'
    for death in call.deaths:
        verb = 'hung' if death.attempt.outcome == 'timeout' else 'crashed'
        return f'{runner} stopped when {death.attempt.id or "its process"} {verb} ({death.attempt.message})'
    return _NO_CALL_RAN_THEM


def _across_ranks(ranks: dict[int, _RankOutcomes], blames: dict[str, Blame]) -> Iterator[TestResult]:
    """A test passes only if it did on every rank that collected it."""
    results = {rank: {test.id: test for test in own.results()} for rank, own in ranks.items()}
    for test in dict.fromkeys(test for tests in results.values() for test in tests):
        each = {rank: tests[test] for rank, tests in results.items() if test in tests}
        outcomes = {str(rank): result.outcome for rank, result in each.items()}
        failed = [rank for rank, result in each.items() if result.outcome in FAILURES]
        if failed:
            earliest = min(failed, key=lambda rank: ranks[rank].first_failure_time(test))
            culprit = blames.get(test) or Blame(earliest, test, {})
            chosen = each[culprit.rank if culprit.rank in failed else earliest]
            yield replace(chosen, message=f'{chosen.message} ({culprit})', ranks=outcomes)
        else:
            yield replace(min(each.values(), key=lambda result: _WORST_FIRST.index(result.outcome)), ranks=outcomes)
