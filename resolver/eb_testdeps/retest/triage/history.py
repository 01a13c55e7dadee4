"""Tell from a run's ledger what had happened in a test's process when it failed, and what the other workers ran."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from eb_testdeps.inside.protocol import LeftBehind
from eb_testdeps.ledger.model import Attempt, Process, Run, Session
from eb_testdeps.record.model import FAILURES, Record, TestResult

#: The ledger has durations, and no start times. So tests within this many seconds of each other count as concurrent.
_CONCURRENT_SECONDS = 1.0
#: A test with such an outcome would end its process, or hold it up, before the test that we want to see.
_FATAL_OUTCOMES = ('crashed', 'timeout')


@dataclass(frozen=True)
class History:
    """The circumstances in which a test has failed. Tests are given by their ids."""

    #: The test files that the test's process had imported.
    imported_files: tuple[str, ...]
    #: The tests that the process had already run, in their order.
    earlier_tests: tuple[str, ...]
    #: The earlier tests that had skipped.
    skipped_tests: frozenset[str]
    #: How many processes ran the tests of that pytest call.
    workers: int
    #: The tests that the other workers ran at about the same time.
    concurrent_tests: tuple[str, ...] = ()
    #: For each earlier test that has left environment variables changed: their names.
    changed_variables: Mapping[str, Sequence[str]] = field(default_factory=dict)


def history_of(test: TestResult, record: Record, commands: Sequence[Run]) -> History:
    """The history of a failed test, from the ledger's commands. If they lack it, the order of collection stands in."""
    files = tuple(dict.fromkeys(result.file for result in record.tests if result.group == test.group))
    for session in _sessions_of_group(commands, test.group):
        for process in session.processes:
            earlier_attempts = _attempts_before_failure(process, test.id)
            if earlier_attempts is not None:
                return _history_from_ledger(session, process, earlier_attempts, files)

    earlier = collected_before(test, record)
    return History(
        imported_files=files,
        earlier_tests=tuple(result.id for result in earlier),
        skipped_tests=frozenset(result.id for result in earlier if result.outcome == 'skipped'),
        workers=record.worker_count or 1,
    )


def runnable_tests(tests: Iterable[TestResult], group: str) -> list[TestResult]:
    """The tests of a group that have run, and have left their process alive."""
    in_group = [test for test in tests if test.group == group and not test.uncollected]
    return [test for test in in_group if test.outcome not in ('deselected', 'not-run', *_FATAL_OUTCOMES)]


def collected_before(test: TestResult, record: Record) -> list[TestResult]:
    """The tests that would run before this one in a single process."""
    if test.uncollected:
        return []  # a file is collected before any test runs
    position = record.tests.index(test)
    return runnable_tests(record.tests[:position], test.group)


def _sessions_of_group(commands: Sequence[Run], group: str) -> Iterator[Session]:
    for command in commands:
        if command.group == group:
            yield from command.sessions


def _attempts_before_failure(process: Process, test_id: str) -> list[Attempt] | None:
    """What a process had run before the test failed there; None if the test did not fail there."""
    for position, attempt in enumerate(process.attempts):
        if attempt.id == test_id and attempt.outcome in (*FAILURES, 'flaky'):
            return process.attempts[:position]
    if process.running == test_id:  # the process has ended in the middle of the test
        return process.attempts
    return None


def _history_from_ledger(
    session: Session, process: Process, earlier_attempts: Sequence[Attempt], files: tuple[str, ...]
) -> History:
    earlier_tests = dict.fromkeys(attempt.id for attempt in earlier_attempts if attempt.outcome not in _FATAL_OUTCOMES)
    changed_variables = {}
    for event in process.all(LeftBehind):
        if event.id in earlier_tests:
            changed_variables[event.id] = event.variables

    start = _total_seconds(earlier_attempts)
    end = _total_seconds(process.attempts[: len(earlier_attempts) + 1])
    concurrent_tests: list[str] = []
    for sibling in session.processes:
        if sibling is not process:
            concurrent_tests.extend(_tests_between(sibling, start, end))

    return History(
        imported_files=files,
        earlier_tests=tuple(earlier_tests),
        skipped_tests=frozenset(attempt.id for attempt in earlier_attempts if attempt.outcome == 'skipped'),
        workers=max(1, len(session.processes) - 1),  # with xdist, one of the processes is the controller
        concurrent_tests=tuple(concurrent_tests),
        changed_variables=changed_variables,
    )


def _total_seconds(attempts: Sequence[Attempt]) -> float:
    return sum(attempt.seconds for attempt in attempts)


def _tests_between(process: Process, start: float, end: float) -> Iterator[str]:
    """The tests that a worker ran in a span of time, counted in seconds from the start of its first test."""
    test_start = 0.0
    for attempt in process.attempts:
        test_end = test_start + attempt.seconds
        overlaps = test_start <= end + _CONCURRENT_SECONDS and test_end >= start - _CONCURRENT_SECONDS
        if overlaps and attempt.outcome not in _FATAL_OUTCOMES:
            yield attempt.id
        test_start = test_end
