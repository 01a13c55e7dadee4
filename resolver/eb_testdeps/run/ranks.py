"""In a run on several ranks, tell the one that failed first from those that it took along."""

from __future__ import annotations

from dataclasses import dataclass

from eb_testdeps.run.deaths import Death
from eb_testdeps.run.ledger import FAILURES, Attempt, Run
from eb_testdeps.words import some


@dataclass(frozen=True)
class Blame:
    rank: int
    test: str
    #: What became of the other ranks that did not finish their test: 'stopped' or 'left waiting'.
    others: dict[int, str]

    def __str__(self) -> str:
        fates = [f'rank {rank} was {fate}' for rank, fate in sorted(self.others.items())]
        return '; '.join(filter(None, [f'rank {self.rank} failed first', some(fates, 4)]))


def blame(run: Run, found: list[Death]) -> tuple[Blame | None, list[Death]]:
    """Also returns the deaths that count as their test's outcome. The tests of the others are yet to run."""
    sessions = [session for session in run.sessions if 'rank' in session.main.events['start']]
    ranked = [death for death in found if death.session in sessions and death.attempt.id]
    unfinished = {s.rank: p for s in sessions for p in s.processes if p.running}
    if not ranked:
        return None, found
    # Sort keys: a fault on record comes before a hang, and that before a death which a launcher may have caused.
    suspects: list[tuple[tuple[float, ...], int, Attempt, Death | None]] = []
    for death in ranked:
        attempt = death.attempt
        terminated = (attempt.evidence or {}).get('signal') == 'SIGTERM'
        kind = 0 if death.own_fault else 3 if terminated else 2 if attempt.outcome == 'timeout' else 1
        order = len(death.process.attempts) if kind == 2 else attempt.time
        suspects.append(((kind, order), death.session.rank, attempt, death))
    stuck = {process.running for process in unfinished.values()}
    for session in sessions:
        failed = (a for p in session.processes for a in p.attempts if a.outcome in FAILURES and a.id in stuck)
        suspects += [((0, attempt.time), session.rank, attempt, None) for attempt in failed]
    _, rank, attempt, first = min(suspects, key=lambda suspect: suspect[:2])
    waited = run.stopped or any(death.attempt.outcome == 'timeout' for death in ranked)
    counted = [death for death in found if death not in ranked or death is first or death.own_fault]
    faulty = {rank, *(death.session.rank for death in counted)}
    others = {other: 'left waiting' if waited else 'stopped' for other in unfinished if other not in faulty}
    return Blame(rank, attempt.id, others), counted
