"""From the ledger to exactly one outcome for each test."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from eb_testdeps.record.model import TestResult
from eb_testdeps.run.deaths import Death, deaths
from eb_testdeps.run.ledger import FAILURES, Attempt, Ledger, Run, Session
from eb_testdeps.run.ranks import Blame, blame
from eb_testdeps.run.written import is_retry

_PASSES = ('passed', 'flaky', 'xpassed')
#: Across ranks, the first of these that any rank has.
_WORST_FIRST = ('not-run', 'flaky', 'skipped', 'xfailed', 'xpassed', 'passed', 'deselected')


@dataclass
class Accounts:
    runs: list[Run]
    tests: list[TestResult] = field(default_factory=list)
    #: The deaths in each run, by its number.
    deaths: dict[int, list[Death]] = field(default_factory=dict)
    #: Files that could not be collected at first, but later were.
    recovered: list[Attempt] = field(default_factory=list)


def account(ledger: Ledger, groups: Iterable[str] | None = None) -> Accounts:
    accounts = Accounts([run for run in ledger.runs() if groups is None or run.group in groups])
    for group in dict.fromkeys(run.group for run in accounts.runs):
        ranks: dict[int, _Book] = {}
        blames: dict[str, Blame] = {}
        for run in (run for run in accounts.runs if run.group == group):
            culprit, accounts.deaths[run.number] = blame(run, deaths(ledger, run))
            if culprit:
                blames.setdefault(culprit.test, culprit)
            for session in run.sessions:
                if 'listing' not in session.main.events:
                    own = [death for death in accounts.deaths[run.number] if death.session is session]
                    ranks.setdefault(session.rank, _Book(group)).enter(session, own, is_retry(run, session))
        results = {rank: book.results(accounts.recovered) for rank, book in sorted(ranks.items())}
        accounts.tests += (
            _across_ranks(results, blames, ranks) if len(results) > 1 else next(iter(results.values()), {}).values()
        )
    return accounts


class _Book:
    """The tests of one group on one rank, over all calls."""

    def __init__(self, group: str) -> None:
        self._group = group
        #: In the order of collection. None for a test that has not run, a string for the rule that deselects it.
        self._tests: dict[str, Attempt | str | None] = {}
        self.first_failures: dict[str, Attempt] = {}
        self._undoable: set[str] = set()
        self._repeats: dict[str, int] = {}
        self._uncollected: dict[str, tuple[Attempt, int]] = {}
        self._sessions: list[Session] = []

    def enter(self, session: Session, died: Sequence[Death], is_retry: bool) -> None:
        tests, collected = self._tests, session.first('collected')
        self._sessions.append(session)
        # Only a retry can undo a failure, and only one of an earlier call.
        self._undoable = set(self.first_failures) if is_retry else set()
        for test in (*collected.get('tests', ()), *collected.get('isolated', ())):
            if not isinstance(tests.get(test), Attempt):
                tests[test] = None
        for test in collected.get('postponed', ()):
            tests.setdefault(test, None)
        for rule, ids in collected.get('deselected', {}).items():
            for test in ids:
                tests.setdefault(test, rule)
        lost = [death.attempt for death in died if death.attempt.id and not death.process.running]
        for attempt in (*lost, *(attempt for process in session.processes for attempt in process.uncollected)):
            self._uncollected[attempt.id] = attempt, len(self._sessions) - 1
        for process in session.processes:
            for attempt in process.attempts:
                self._add(attempt)
            for death in died:
                if death.process is process and process.running:
                    self._add(death.attempt)

    def _add(self, attempt: Attempt) -> None:
        before = self._tests.get(attempt.id)
        if attempt.outcome in FAILURES:
            self.first_failures.setdefault(attempt.id, attempt)
            self._undoable.discard(attempt.id)
        if isinstance(before, Attempt):
            self._repeats[attempt.id] = self._repeats.get(attempt.id, 1) + 1
            undoes = attempt.id in self._undoable and attempt.outcome in _PASSES
            if (
                attempt.outcome == 'skipped'
                or before.outcome in FAILURES
                and attempt.outcome not in FAILURES
                and not undoes
            ):
                return
        self._tests[attempt.id] = attempt

    def results(self, recovered: list[Attempt]) -> dict[str, TestResult]:
        results = {test: self._result(test, state) for test, state in self._tests.items()}
        for session in self._sessions:
            tried = session.first('collected').get('tried', {})
            results.update({test: replace(results[test], rule=rule) for test, rule in tried.items() if test in results})
        containers = [set(_containers(session)) if self._uncollected else set() for session in self._sessions]
        for name, (attempt, index) in self._uncollected.items():
            if not any(name in held for held in containers[0 if attempt.outcome == 'skipped' else index :]):
                results[name] = replace(_from_attempt(attempt, self._group), uncollected=True)
            elif attempt.outcome != 'skipped':
                recovered.append(attempt)
        return results

    def _result(self, test: str, state: Attempt | str | None) -> TestResult:
        if not isinstance(state, Attempt):
            return TestResult(test, 'not-run' if state is None else 'deselected', self._group, rule=state or '')
        if test not in self._repeats:
            return _from_attempt(state, self._group)
        first = self.first_failures.get(test) if state.outcome in _PASSES else None
        result = _from_attempt(first or state, self._group)
        return replace(
            result, outcome='flaky' if first else state.outcome, seconds=state.seconds, attempts=self._repeats[test]
        )


def _from_attempt(attempt: Attempt, group: str) -> TestResult:
    evidence = attempt.evidence or {}
    signal, stack, stderr = evidence.get('signal', ''), evidence.get('stack', ''), evidence.get('stderr', '')
    return TestResult(attempt.id, attempt.outcome, group, *attempt[2:5], signal, stack, stderr)


def _containers(session: Session) -> Iterator[str]:
    """The folders, files and classes in which a call found tests, or which it skipped."""
    collected = session.first('collected')
    lists = [collected.get(key, ()) for key in ('tests', 'isolated', 'postponed')]
    parents = {
        test.partition('[')[0].rpartition('::')[0]
        for ids in (*lists, *collected.get('deselected', {}).values())
        for test in ids
    }
    for parent in parents:
        while parent:
            yield parent
            parent = parent.rpartition('::' if '::' in parent else '/')[0]


def _across_ranks(
    results: dict[int, dict[str, TestResult]], blames: dict[str, Blame], books: dict[int, _Book]
) -> Iterator[TestResult]:
    """A test passes only if it did on every rank that collected it."""
    for test in dict.fromkeys(test for tests in results.values() for test in tests):
        each = {rank: tests[test] for rank, tests in results.items() if test in tests}
        outcomes = {str(rank): result.outcome for rank, result in each.items()}
        failed = [rank for rank, result in each.items() if result.outcome in FAILURES]
        if failed:
            rank = min(failed, key=lambda r: getattr(books[r].first_failures.get(test), 'time', 0.0))
            culprit = blames.get(test) or Blame(rank, test, {})
            chosen = each[culprit.rank if culprit.rank in failed else rank]
            yield replace(chosen, message=f'{chosen.message} ({culprit})', ranks=outcomes)
        else:
            yield replace(min(each.values(), key=lambda result: _WORST_FIRST.index(result.outcome)), ranks=outcomes)
