"""One call of pytest: what became of its tests, and whether it is a retry of an earlier call."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from eb_testdeps.inside import protocol
from eb_testdeps.ledger.deaths import Death, deaths_in, exit_status
from eb_testdeps.ledger.model import Attempt, Run, Session
from eb_testdeps.ledger.ranks import FirstFailure, find_first_failure
from eb_testdeps.ledger.written_calls import matching_fallbacks
from eb_testdeps.record.model import FAILURES
from eb_testdeps.shell.command import Call
from eb_testdeps.shell.pytest_args import STEPWISE_OPTIONS, Arguments, parse_arguments
from eb_testdeps.support.text import one_line


@dataclass(frozen=True, eq=False)
class PytestCall:
    """One call of pytest or unittest on one rank, with how its processes have ended."""

    run: Run
    session: Session
    #: The processes that have died, except those that another rank has taken down.
    deaths: Sequence[Death]
    #: Under a launcher, the rank that failed first in this run.
    first_failure: FirstFailure | None

    @property
    def label(self) -> str:
        """The command line, as a message shows it."""
        command = one_line(' '.join(self.session.words), 89)
        return f'`{command}`'

    @cached_property
    def began(self) -> protocol.Began | None:
        """The event at the start of the session; None if pytest could not start."""
        return self.session.main.last(protocol.Began)

    @property
    def finished(self) -> protocol.Finished | None:
        """The event at the end of the session; None if the session never came to an end."""
        return self.session.main.last(protocol.Finished)

    @property
    def status(self) -> int | None:
        """The exit status of the main process, if that is known."""
        return exit_status(self.run, self.session, self.session.main)

    @property
    def main_death(self) -> Death | None:
        """The death of the main process, if it has died."""
        for death in self.deaths:
            if death.process is self.session.main:
                return death
        return None

    @property
    def is_counted(self) -> bool:
        """Whether the ledger has all the tests. It has not if our plugin failed, or a runner ran tests elsewhere."""
        return not self.session.first(protocol.Fault) and not self.session.first(protocol.Eluded)

    @property
    def is_narrowed(self) -> bool:
        """Whether the call set out to run only tests that had failed before, or had been set aside."""
        if self.run.purpose.is_follow_up or parse_arguments(self.session.args).has(*STEPWISE_OPTIONS):
            return True
        return self.began is not None and self.began.narrowed

    def attempts(self) -> Iterator[Attempt]:
        """The attempts at tests, including those that have killed their process and were not run again."""
        yield from self.session.attempts()
        rerun_tests = {attempt.id for attempt in self.rerun_crashes}
        for death in self.deaths:
            was_rerun = death.requeued and death.attempt.id in rerun_tests
            if death.process.running and not was_rerun:
                yield death.attempt

    @cached_property
    def rerun_crashes(self) -> list[Attempt]:
        """The crashes after which a plugin has run the test again, to its end."""
        crashes = [death.attempt for death in self.deaths if death.requeued and death.process.running]
        if not crashes:
            return []
        ended_tests = {attempt.id for attempt in self.session.attempts()}
        return [crash for crash in crashes if crash.id in ended_tests]

    def uncollected(self) -> list[Attempt]:
        """The files and classes that gave no tests, each once."""
        by_id = {}
        for death in self.deaths:
            if death.attempt.id and not death.process.running:
                by_id[death.attempt.id] = death.attempt
        for attempt in self.session.uncollected():
            by_id[attempt.id] = attempt
        return list(by_id.values())

    @cached_property
    def unfinished(self) -> list[str]:
        """The tests that the call was to run, and that have no outcome in it."""
        if not self.is_counted:
            return []
        remaining = Counter(self.session.collected.tests)
        remaining.subtract(attempt.id for attempt in self.attempts())
        return [test for test, times in remaining.items() if times > 0]

    @cached_property
    def tests_before(self) -> dict[str, int]:
        """For each test, how many tests its process had run before it."""
        counts = {}
        for process in self.session.processes:
            for index, attempt in enumerate(process.attempts):
                counts[attempt.id] = index
            if process.running:
                counts[process.running] = len(process.attempts)
        return counts

    @cached_property
    def has_failures(self) -> bool:
        """Whether a test has failed, or a file could not be collected."""
        return any(attempt.outcome in FAILURES for attempt in chain(self.attempts(), self.uncollected()))

    def retries(self, earlier: PytestCall) -> bool:
        """Whether this call is a retry of an earlier one: with the same options, variables, packages and files."""
        if self.run.group != earlier.run.group or self.session.rank != earlier.session.rank:
            return False
        if not self.run.is_shell:  # we have composed both commands in the same way
            return True
        if not _has_same_environment(self.session, earlier.session):
            return False

        arguments, earlier_arguments = _parse_both(self, earlier)
        for change in self._files_changed_since(earlier):
            # A driver goes on in several calls, and the tests of each may write files, as they would in a single one.
            if not (change.by_calls and arguments.continues_earlier_call):
                return False
        if arguments.setting != earlier_arguments.setting:
            # An option that pytest has refused has had no effect, so a retry may do without it.
            only_drops_options = arguments.setting <= earlier_arguments.setting
            if not only_drops_options or not _had_unrecognized_arguments(earlier):
                return False
        if arguments.continues_earlier_call or matching_fallbacks(self.run, self.session):
            return True

        # Without --last-failed or ||, only the very same call is a retry.
        return (
            _runs_same_tests(arguments, earlier_arguments)
            and _is_new_process(self.session, earlier.session)
            and not _may_read_other_input(self.session, earlier.session)
        )

    def repeats(self, earlier: PytestCall) -> bool:
        """Whether this call is a retry that has collected all that the earlier call set out to collect."""
        if not self.began or not self._has_collected_in_full or not self.retries(earlier):
            return False
        arguments, earlier_arguments = _parse_both(self, earlier)
        if not arguments.filters <= earlier_arguments.filters:
            return False
        if earlier.began:
            return _covers_all(self.began.targets, earlier.began.targets)
        return arguments.targets in ((), earlier_arguments.targets)

    def stands_in_for(self, unseen: Call) -> bool:
        """Whether this call stands after `||`, and has collected all the tests of a call that never started."""
        if not self._has_collected_in_full:
            return False
        return any(_includes(fallback, unseen) for fallback in matching_fallbacks(self.run, self.session))

    @property
    def _has_collected_in_full(self) -> bool:
        return self.session.collected.complete and not self.is_narrowed

    def _files_changed_since(self, earlier: PytestCall) -> list[protocol.ChangedFiles]:
        events = self.session.all(protocol.ChangedFiles)
        return [event for event in events if event.since == earlier.session.main.name and event.files]


def pytest_calls(run: Run) -> list[PytestCall]:
    """The calls of a command that were to run tests, in the order of their start."""
    sessions = [session for session in _top_level_sessions(run) if not _only_lists(session)]
    deaths: list[Death] = []
    for session in sessions:
        deaths += deaths_in(run, session)
    first_failure = find_first_failure(run, deaths)
    if first_failure:
        deaths = [death for death in deaths if death not in first_failure.consequences]

    calls = []
    for session in sessions:
        session_deaths = [death for death in deaths if death.session is session]
        calls.append(PytestCall(run, session, session_deaths, first_failure))
    return calls


def covers(argument: str, target: str) -> bool:
    """Whether pytest, given one path or test id as its argument, collects another."""
    if argument in ('.', target):
        return True
    return target.startswith((argument.rstrip('/') + '/', argument + '::', argument + '['))


def _covers_all(arguments: Sequence[str], targets: Sequence[str]) -> bool:
    return all(any(covers(argument, target) for argument in arguments) for target in targets)


def _top_level_sessions(run: Run) -> list[Session]:
    """The sessions that count as the command's calls.

    A conftest may start another pytest. If the outer one then never begins a session, the inner one has taken its
    place. Otherwise the inner one has only done some work for the conftest.
    """
    begun = {session.main.name for session in run.sessions if session.main.last(protocol.Began)}
    parents = {session.main.started.parent for session in run.sessions}
    sessions = []
    for session in run.sessions:
        was_replaced = session.main.name in parents and session.main.name not in begun
        is_nested = session.main.started.parent in begun
        if not was_replaced and not is_nested:
            sessions.append(session)
    return sessions


def _only_lists(session: Session) -> bool:
    """Whether a session only prints something, as with --collect-only or --version."""
    if session.main.last(protocol.Listing):
        return True
    return session.runner != protocol.UNITTEST and parse_arguments(session.args).informational


def _parse_both(later: PytestCall, earlier: PytestCall) -> tuple[Arguments, Arguments]:
    """Parse the arguments of two calls in the same way.

    Only pytest knows whether the word after a conftest's option is a path or that option's value. A call that could
    not start has not told us, so each call goes by what either has said.
    """
    positionals = []
    for call in (later, earlier):
        if call.began and call.began.positional is not None:
            positionals.append(call.began.positional)

    def is_target(word: str) -> bool:
        return not positionals or any(word in positional for positional in positionals)

    return parse_arguments(later.session.args, is_target), parse_arguments(earlier.session.args, is_target)


def _had_unrecognized_arguments(call: PytestCall) -> bool:
    problem = call.session.first(protocol.Problem)
    return problem is not None and problem.message.startswith('unrecognized arguments')


def _runs_same_tests(later: Arguments, earlier: Arguments) -> bool:
    """Whether two calls select the same tests, and spread them over workers in the same way."""
    return (
        later.targets == earlier.targets
        and later.filters == earlier.filters
        and later.distribution == earlier.distribution
    )


def _has_same_environment(later: Session, earlier: Session) -> bool:
    """Whether two sessions have the same script, variables, packages and folder, and test the same installation."""
    started_alike = (
        later.origin.driver == earlier.origin.driver
        and later.origin.setting == earlier.origin.setting
        and later.origin.packages == earlier.origin.packages
        and later.origin.folder == earlier.origin.folder
    )
    if not started_alike:
        return False
    events = chain(later.all(protocol.Seen), earlier.all(protocol.Seen))
    import_paths = {event.imported.get('path') for event in events if event.imported}
    return len(import_paths) <= 1


def _is_new_process(later: Session, earlier: Session) -> bool:
    """A script that calls pytest twice may change anything in its process in between, and a fork inherits that."""
    return later.origin.pid != earlier.origin.pid and not later.origin.is_forked


def _may_read_other_input(later: Session, earlier: Session) -> bool:
    """Whether the tests can read standard input, and get another. pytest's capture keeps them from reading it."""
    arguments = parse_arguments(later.args)
    can_read = later.runner == protocol.UNITTEST or arguments.has('-s') or 'no' in arguments.values('--capture')
    return can_read and later.origin.stdin != earlier.origin.stdin


def _includes(call: Call, other: Call) -> bool:
    """Whether one written call runs all the tests of another, and in the same way."""
    if call.cwd != other.cwd or call.env != other.env or call.launcher != other.launcher:
        return False
    arguments = call.arguments
    other_arguments = other.arguments
    return (
        arguments.setting == other_arguments.setting
        and arguments.filters <= other_arguments.filters
        and _covers_all(arguments.targets, other_arguments.targets or ['.'])
    )
