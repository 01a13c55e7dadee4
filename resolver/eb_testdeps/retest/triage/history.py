"""What had happened in a test's process when it failed, and what the other workers were doing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from eb_testdeps.inside.protocol import LeftBehind
from eb_testdeps.ledger.model import Attempt, Process, Run, Session
from eb_testdeps.record.model import FAILURES, Record, TestResult

#: The ledger has durations, and no times. So tests that ran within this many seconds count as running at once.
_AT_ONCE_SECONDS = 1.0
#: Such a test would end the process, or hold it up, before the one that we want to see.
_FATAL = ('crashed', 'timeout')


@dataclass(frozen=True)
class History:
    """The circumstances of one failure."""

    #: The files that its process had imported.
    files: tuple[str, ...]
    #: The tests that this had run before it, in their order; and those of them that had skipped.
    earlier: tuple[str, ...]
    skipped: frozenset[str]
    #: How many processes its call had for the tests.
    workers: int
    #: The tests that the other workers ran at about the same time.
    beside: tuple[str, ...] = ()
    #: The variables that each earlier test had left changed.
    left_behind: Mapping[str, Sequence[str]] = field(default_factory=dict)


def history_of(test: TestResult, record: Record, runs: Sequence[Run]) -> History:
    """From the ledger's `runs`. If they lack the failure, the order of collection stands in."""
    files = tuple(dict.fromkeys(each.file for each in record.tests if each.group == test.group))
    for session in (session for run in runs if run.group == test.group for session in run.sessions):
        for process in session.processes:
            before = _before_failure(process, test.id)
            if before is not None:
                return _from_ledger(session, process, before, files)
    ran = collected_before(test, record)
    skipped = frozenset(each.id for each in ran if each.outcome == 'skipped')
    return History(files, tuple(each.id for each in ran), skipped, record.worker_count or 1)


def runnable(tests: Iterable[TestResult], group: str) -> list[TestResult]:
    """Those of a group that have run, and have left their process alive."""
    own = (test for test in tests if test.group == group and not test.uncollected)
    return [test for test in own if test.outcome not in ('deselected', 'not-run', *_FATAL)]


def collected_before(test: TestResult, record: Record) -> list[TestResult]:
    """What would run before it in a single process. A file is collected before anything runs."""
    return [] if test.uncollected else runnable(record.tests[: record.tests.index(test)], test.group)


def _before_failure(process: Process, test: str) -> list[Attempt] | None:
    """A process's attempts before the test has failed there; None if it has not."""
    for place, attempt in enumerate(process.attempts):
        if attempt.id == test and attempt.outcome in (*FAILURES, 'flaky'):
            return process.attempts[:place]
    return process.attempts if process.running == test else None


def _from_ledger(session: Session, process: Process, before: Sequence[Attempt], files: tuple[str, ...]) -> History:
    earlier = dict.fromkeys(attempt.id for attempt in before if attempt.outcome not in _FATAL)
    start = sum(attempt.seconds for attempt in before)
    end = sum(attempt.seconds for attempt in process.attempts[: len(before) + 1])
    others = [other for other in session.processes if other is not process]
    return History(
        files=files,
        earlier=tuple(earlier),
        skipped=frozenset(attempt.id for attempt in before if attempt.outcome == 'skipped'),
        workers=max(1, len(others)),  # one of the others is the controller
        beside=tuple(test for other in others for test in _between(other, start, end)),
        left_behind={event.id: event.variables for event in process.all(LeftBehind) if event.id in earlier},
    )


def _between(process: Process, start: float, end: float) -> Iterator[str]:
    """The tests that a worker ran in that span, counted in seconds from its first test."""
    now = 0.0
    for attempt in process.attempts:
        began, now = now, now + attempt.seconds
        if began <= end + _AT_ONCE_SECONDS and now >= start - _AT_ONCE_SECONDS and attempt.outcome not in _FATAL:
            yield attempt.id
