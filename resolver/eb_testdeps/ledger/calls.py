"""Each pytest call by itself, and when a later one is a retry of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

from eb_testdeps.inside import protocol
from eb_testdeps.ledger.deaths import Blame, Death, blame, deaths, exit_status
from eb_testdeps.ledger.model import Attempt, Run, Session
from eb_testdeps.ledger.unseen_calls import fallbacks_of
from eb_testdeps.record.model import FAILURES
from eb_testdeps.shell.command import Call
from eb_testdeps.shell.pytest_args import STEPWISE_OPTIONS, Arguments, parse_arguments


@dataclass(frozen=True, eq=False)
class PytestCall:
    """One call of pytest or unittest on one rank, with how its processes have ended."""

    run: Run
    session: Session
    deaths: Sequence[Death]
    #: With a launcher, the rank that failed first in this run.
    blame: Blame | None

    @cached_property
    def began(self) -> protocol.Began | None:
        """None if pytest could not start."""
        return self.session.main.last(protocol.Began)

    @property
    def finished(self) -> protocol.Finished | None:
        """None if its session never came to an end."""
        return self.session.main.last(protocol.Finished)

    @property
    def status(self) -> int | None:
        """Its own exit status, if that is known."""
        return exit_status(self.run, self.session, self.session.main)

    @property
    def is_counted(self) -> bool:
        """False after a fault in our plugin, or if its runner has kept tests from our sight."""
        return not self.session.first(protocol.Fault) and not self.session.first(protocol.Eluded)

    @property
    def is_narrowed(self) -> bool:
        """Whether it set out to run only what had failed, or was set aside, before."""
        is_stepwise = parse_arguments(self.session.args).has(*STEPWISE_OPTIONS)
        return self.run.purpose.is_follow_up or is_stepwise or bool(self.began and self.began.narrowed)

    def attempts(self) -> Iterator[Attempt]:
        """Its tries at tests, with those that have killed their process and were not tried again."""
        yield from self.session.attempts()
        redone = {attempt.id for attempt in self.redone}
        yield from (d.attempt for d in self.deaths if d.process.running and not (d.requeued and d.attempt.id in redone))

    @cached_property
    def redone(self) -> list[Attempt]:
        """The crashes after which a plugin has run the test again, to its end."""
        requeued = [death.attempt for death in self.deaths if death.requeued and death.process.running]
        ended = {attempt.id for attempt in self.session.attempts()} if requeued else set()
        return [attempt for attempt in requeued if attempt.id in ended]

    def uncollected(self) -> list[Attempt]:
        """The files and classes that gave no tests, each once."""
        fatal = (death.attempt for death in self.deaths if death.attempt.id and not death.process.running)
        return list({attempt.id: attempt for attempt in (*fatal, *self.session.uncollected())}.values())

    @cached_property
    def unfinished(self) -> list[str]:
        """The tests that it was to run, and that have no outcome in it."""
        if not self.is_counted:
            return []
        due = Counter(self.session.collected.tests)
        due.subtract(attempt.id for attempt in self.attempts())
        return [test for test, missing in due.items() if missing > 0]

    @cached_property
    def tests_before(self) -> dict[str, int]:
        """For each test, how many its process had run before it."""
        counts = {}
        for process in self.session.processes:
            ids = [*(attempt.id for attempt in process.attempts), *filter(None, [process.running])]
            counts.update({test: place for place, test in enumerate(ids)})
        return counts

    @cached_property
    def has_failures(self) -> bool:
        """Whether a test or a file of it has failed."""
        return any(attempt.outcome in FAILURES for attempt in (*self.attempts(), *self.uncollected()))

    def retries(self, earlier: PytestCall) -> bool:
        """Whether this call tries that very call again: with the same options, variables, packages and files."""
        if (self.run.group, self.session.rank) != (earlier.run.group, earlier.session.rank):
            return False
        if not self.run.is_shell:  # we have composed both in the same way
            return True
        own, other = _arguments(self, earlier)
        if not _has_same_process(self.session, earlier.session) or self.files_changed_since(earlier):
            return False
        # An option that pytest has refused has had no effect, so a retry may do without it.
        was_refused = _was_refused(earlier)
        if own.setting != other.setting and not (was_refused and own.setting <= other.setting):
            return False
        if own.goes_on or fallbacks_of(self.run, self.session):
            return True
        is_same = (own.targets, own.filters, own.distribution) == (other.targets, other.filters, other.distribution)
        # Between its calls, a driver script may have changed anything in its process.
        is_new_process = self.session.origin.pid != earlier.session.origin.pid and not self.session.origin.is_forked
        return is_same and is_new_process and not _may_read_other_input(self.session, earlier.session)

    def files_changed_since(self, earlier: PytestCall) -> list[str]:
        """The names of files that this call has read, and that were changed after that one had ended."""
        events = (event for process in self.session.processes for event in process.all(protocol.ChangedFiles))
        return [name for event in events if event.since == earlier.session.main.name for name in event.files]

    def repeats(self, earlier: PytestCall) -> bool:
        """Whether this is a retry that has collected all that the earlier call set out to."""
        if not self.began or not self.session.collected.complete or self.is_narrowed or not self.retries(earlier):
            return False
        own, other = _arguments(self, earlier)
        if not own.filters <= other.filters:
            return False
        if earlier.began:
            return _covers_all(self.began.targets, earlier.began.targets)
        return own.targets in ((), other.targets)

    def stands_in_for(self, unseen: Call) -> bool:
        """Whether this is a retry that has collected all of a call which never started, as that one is written."""
        if not self.session.collected.complete or self.is_narrowed:
            return False
        other = parse_arguments(unseen.args)
        for written in fallbacks_of(self.run, self.session):
            own = parse_arguments(written.args)
            is_alike = (written.cwd, written.env, written.launcher) == (unseen.cwd, unseen.env, unseen.launcher)
            has_all = _covers_all(own.targets, other.targets or ['.'])
            if is_alike and own.setting == other.setting and own.filters <= other.filters and has_all:
                return True
        return False


def covers(wide: str, target: str) -> bool:
    """Whether collecting one path or id collects another."""
    return wide in ('.', target) or target.startswith((wide.rstrip('/') + '/', wide + '::', wide + '['))


def _covers_all(own: Sequence[str], targets: Sequence[str]) -> bool:
    return all(any(covers(wide, target) for wide in own) for target in targets)


def _arguments(later: PytestCall, earlier: PytestCall) -> tuple[Arguments, Arguments]:
    """Only pytest knows whether the word after a conftest's option is a path or that option's value."""
    known = [call.began.positional for call in (later, earlier) if call.began and call.began.positional is not None]

    def is_target(word: str) -> bool:
        return not known or any(word in positional for positional in known)

    return parse_arguments(later.session.args, is_target), parse_arguments(earlier.session.args, is_target)


def _was_refused(call: PytestCall) -> bool:
    problem = call.session.first(protocol.Problem)
    return bool(problem and problem.message.startswith('unrecognized arguments'))


def _has_same_process(later: Session, earlier: Session) -> bool:
    """The same script, variables, packages and folder, and the software under test from the same place."""
    own, other = later.origin, earlier.origin
    traits = attrgetter('driver', 'setting', 'packages', 'folder')
    if traits(own) != traits(other):
        return False
    seen = (event for session in (later, earlier) for p in session.processes for event in p.all(protocol.Seen))
    return len({event.imported.get('path') for event in seen if event.imported}) <= 1


def _may_read_other_input(later: Session, earlier: Session) -> bool:
    """While pytest captures output, it also keeps the tests from reading standard input."""
    arguments = parse_arguments(later.args)
    can_read = later.runner == protocol.UNITTEST or arguments.has('-s') or 'no' in arguments.values('--capture')
    return can_read and later.origin.stdin != earlier.origin.stdin


def pytest_calls(run: Run) -> list[PytestCall]:
    """The calls of a command that were to run tests, in the order of their start."""
    sessions = [session for session in _own_sessions(run) if not _only_lists(session)]
    culprit, counted = blame(run, [death for session in sessions for death in deaths(run, session)])
    return [
        PytestCall(run, session, [death for death in counted if death.session is session], culprit)
        for session in sessions
    ]


def _only_lists(session: Session) -> bool:
    if session.main.last(protocol.Listing):
        return True
    return session.runner != protocol.UNITTEST and parse_arguments(session.args).informational


def _own_sessions(run: Run) -> list[Session]:
    """A conftest may start pytest anew, which is then the call. If it goes on itself, that pytest was its helper."""
    began = {session.main.name for session in run.sessions if session.main.last(protocol.Began)}
    parents = {session.main.started.parent for session in run.sessions}
    replaced = parents - began
    return [s for s in run.sessions if s.main.name not in replaced and s.main.started.parent not in began]
