"""In a run on several ranks, tell the rank that failed first from those that it took down with it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from eb_testdeps.ledger.deaths import Death
from eb_testdeps.ledger.model import Run, Session
from eb_testdeps.record.model import FAILURES
from eb_testdeps.support.text import joined, some


@dataclass(frozen=True)
class FirstFailure:
    """The rank that failed first, and in which test."""

    rank: int
    test: str
    #: What became of each other rank that did not finish its test: 'stopped' or 'left waiting'.
    others: Mapping[int, str] = field(default_factory=dict)
    #: The deaths that only followed from this failure. They count as no failures, and their tests are yet to run.
    consequences: Sequence[Death] = ()

    def __str__(self) -> str:
        fates = [f'rank {rank} was {fate}' for rank, fate in sorted(self.others.items())]
        return joined('; ', f'rank {self.rank} failed first', some(fates, 4))


class _Evidence(IntEnum):
    """What points at a rank, from the surest sign to the one that a launcher is most likely to have caused."""

    #: The rank has reported a failed test, or has died by its own fault.
    OWN_FAULT = 0
    DEATH = 1
    HANG = 2
    SIGTERM = 3


class _Candidate(NamedTuple):
    """A failure that may have been the first."""

    evidence: _Evidence
    #: Decides between equal evidence: the time of the failure, or for a hang how many tests the rank had finished.
    order: float
    rank: int
    test: str
    death: Death | None = None


def find_first_failure(run: Run, deaths: Sequence[Death]) -> FirstFailure | None:
    """The failure that has brought a run on several ranks down; None if no rank has died in a test or a file."""
    deaths_in_tests = [death for death in deaths if death.session.is_ranked and death.attempt.id]
    if not deaths_in_tests:
        return None
    sessions = [session for session in run.sessions if session.is_ranked]
    running_tests = _running_test_by_rank(sessions)

    candidates = [_candidate_for(death) for death in deaths_in_tests]
    for session in sessions:
        for attempt in session.attempts():
            # A rank that fails a test without dying leaves the others waiting in that test.
            if attempt.outcome in FAILURES and attempt.id in running_tests.values():
                candidates.append(_Candidate(_Evidence.OWN_FAULT, attempt.time, session.rank, attempt.id))
    first = min(candidates, key=lambda candidate: (candidate.evidence, candidate.order, candidate.rank))

    failed_ranks = {first.rank}
    consequences = []
    for death in deaths:
        if death is first.death or death.own_fault or not death.session.is_ranked:
            failed_ranks.add(death.session.rank)
        else:
            consequences.append(death)

    have_waited = run.stopped or any(death.attempt.outcome == 'timeout' for death in deaths_in_tests)
    fate = 'left waiting' if have_waited else 'stopped'
    others = {rank: fate for rank in running_tests if rank not in failed_ranks}
    return FirstFailure(first.rank, first.test, others, consequences)


def _running_test_by_rank(sessions: Sequence[Session]) -> dict[int, str]:
    running_tests = {}
    for session in sessions:
        for process in session.processes:
            if process.running:
                running_tests[session.rank] = process.running
    return running_tests


def _candidate_for(death: Death) -> _Candidate:
    attempt = death.attempt
    order = attempt.time
    if death.own_fault:
        evidence = _Evidence.OWN_FAULT
    elif attempt.signal == 'SIGTERM':
        evidence = _Evidence.SIGTERM
    elif attempt.outcome == 'timeout':
        evidence = _Evidence.HANG
        order = len(death.process.attempts)
    else:
        evidence = _Evidence.DEATH
    return _Candidate(evidence, order, death.session.rank, attempt.id, death)
