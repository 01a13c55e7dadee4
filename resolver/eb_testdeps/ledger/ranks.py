"""In a run on several ranks, tell the one that failed first from those that it took along."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from eb_testdeps.ledger.deaths import Death
from eb_testdeps.ledger.model import Run
from eb_testdeps.record.model import FAILURES
from eb_testdeps.support.text import some


@dataclass(frozen=True)
class Blame:
    """The rank that failed first, and in which test."""

    rank: int
    test: str
    #: What became of the other ranks that did not finish their test: 'stopped' or 'left waiting'.
    others: dict[int, str]

    def __str__(self) -> str:
        fates = [f'rank {rank} was {fate}' for rank, fate in sorted(self.others.items())]
        return '; '.join(filter(None, [f'rank {self.rank} failed first', some(fates, 4)]))


class _Sign(IntEnum):
    """What points at a rank, from the surest sign to the one that a launcher is most likely to have caused."""

    FAULT_ON_RECORD = 0
    DEATH = 1
    HANG = 2
    SIGTERM = 3


class _Suspect(NamedTuple):
    sign: _Sign
    #: Among equal signs: the time, or for a hang how many tests the rank had done.
    order: float
    rank: int
    test: str
    death: Death | None = None


def _suspect(death: Death) -> _Suspect:
    attempt, rank = death.attempt, death.session.rank
    if death.own_fault:
        return _Suspect(_Sign.FAULT_ON_RECORD, attempt.time, rank, attempt.id, death)
    if attempt.signal == 'SIGTERM':
        return _Suspect(_Sign.SIGTERM, attempt.time, rank, attempt.id, death)
    if attempt.outcome == 'timeout':
        return _Suspect(_Sign.HANG, len(death.process.attempts), rank, attempt.id, death)
    return _Suspect(_Sign.DEATH, attempt.time, rank, attempt.id, death)


def blame(run: Run, found: Sequence[Death]) -> tuple[Blame | None, list[Death]]:
    """Also returns the deaths that count. The others followed from them, and their tests are yet to run."""
    sessions = [session for session in run.sessions if session.is_ranked]
    ranked = [death for death in found if death.session.is_ranked and death.attempt.id]
    if not ranked:
        return None, list(found)
    unfinished = {session.rank: p.running for session in sessions for p in session.processes if p.running}
    suspects = [_suspect(death) for death in ranked]
    for session in sessions:
        for attempt in session.attempts():
            if attempt.outcome in FAILURES and attempt.id in unfinished.values():
                suspects.append(_Suspect(_Sign.FAULT_ON_RECORD, attempt.time, session.rank, attempt.id))
    first = min(suspects, key=lambda suspect: (suspect.sign, suspect.order, suspect.rank))
    counted = [death for death in found if not death.session.is_ranked or death is first.death or death.own_fault]
    faulty = {first.rank, *(death.session.rank for death in counted)}
    waited = run.stopped or any(death.attempt.outcome == 'timeout' for death in ranked)
    others = {rank: 'left waiting' if waited else 'stopped' for rank in unfinished if rank not in faulty}
    return Blame(first.rank, first.test, others), counted
