"""What a ledger holds: commands, their pytest sessions, and the processes of each."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple, TypeVar

from eb_testdeps.inside import protocol
from eb_testdeps.inside.protocol import Event, TestEnded, TestStarted
from eb_testdeps.model.hints import Hint

E = TypeVar('E', bound=Event)
#: The names by which this release and earlier ones have passed the plugin to pytest.
_PLUGIN_NAMES = (protocol.PLUGIN, 'eb_testdeps_inside.plugin', 'eb_testdeps_plugin')


class Purpose(str, Enum):
    """Why a command was started."""

    #: The easyconfig's own `runtest`. All others are composed by us.
    SHELL = 'shell'
    #: The commands of `pretestopts`.
    SETUP = 'setup'
    MAIN = 'main'
    #: What a crash or `-x` has left.
    RESUME = 'resume'
    ISOLATED = 'isolated'
    RETRY = 'retry'
    #: The tests that need several GPUs.
    ALL_GPUS = 'all-gpus'

    @property
    def is_follow_up(self) -> bool:
        """Whether it runs only what an earlier call has failed, or has set aside."""
        return self in (Purpose.ISOLATED, Purpose.RETRY, Purpose.ALL_GPUS)


class Attempt(NamedTuple):
    """One try at running a test, or at collecting a file."""

    id: str
    outcome: str
    seconds: float = 0.0
    message: str = ''
    detail: str = ''
    #: When it ended, unless it passed.
    time: float = 0.0
    #: It may have failed by a fixture that only other tests use, so running it alone shows nothing.
    shared: bool = False
    #: What is known of a crash.
    signal: str = ''
    stack: str = ''
    stderr: str = ''


@dataclass(frozen=True)
class CrashOutput:
    """What a process has left in its files besides events."""

    stack: str = ''
    stack_at_sigterm: str = ''
    stderr: str = ''
    #: When the stack was written.
    time: float = 0.0


@dataclass(eq=False)
class Process:
    """One pytest process: a whole call, or the controller or a worker of one."""

    name: str
    started: protocol.Started
    attempts: list[Attempt] = field(default_factory=list)
    #: Files or classes that gave no tests, because they failed or skipped.
    uncollected: list[Attempt] = field(default_factory=list)
    #: The test that has started and not ended, and the one that an exception has ended.
    running: str | None = None
    abandoned: str | None = None
    #: It could not write the rest of its events.
    cut: bool = False
    last_words: CrashOutput = CrashOutput()
    _events: dict[type, list[Event]] = field(default_factory=dict)

    def take(self, event: Event | TestStarted | TestEnded) -> None:
        """Add the next event."""
        if isinstance(event, TestStarted):
            self.running = event.id
        elif isinstance(event, TestEnded):
            if self.running is not None:
                self.attempts.append(Attempt(self.running, *event))
            self.running = None
        elif isinstance(event, protocol.Reported):
            self.attempts.append(Attempt(**vars(event)))
        elif isinstance(event, protocol.Uncollected):
            self.uncollected.append(Attempt(**vars(event)))
        elif isinstance(event, protocol.Deferred):
            self.running = None
        else:
            if isinstance(event, protocol.Abandoned):
                self.abandoned, self.running = self.running, None
            self._events.setdefault(type(event), []).append(event)

    def all(self, kind: type[E]) -> list[E]:
        """Its events of one kind."""
        return [event for event in self._events.get(kind, ()) if isinstance(event, kind)]

    def last(self, kind: type[E]) -> E | None:
        """Its latest event of one kind, or None."""
        events = self._events.get(kind)
        return events[-1] if events and isinstance(events[-1], kind) else None

    @property
    def ended_in_order(self) -> bool:
        """Whether pytest has come to its end."""
        return protocol.Closed in self._events or protocol.Finished in self._events

    @property
    def busy_with(self) -> str | None:
        """The test that it runs, or the file that it collects."""
        collecting = self.last(protocol.Collecting)
        return self.running or (collecting.file if collecting else None)

    @property
    def activity(self) -> str | None:
        """The same; or the command of a unittest process that is between tests, as in `setUpClass`."""
        if self.busy_with or self.started.runner != protocol.UNITTEST:
            return self.busy_with
        return f'`{" ".join(self.started.args)}`'


@dataclass(eq=False)
class Session:
    """The processes of one call of pytest or unittest, on one rank."""

    main: Process
    #: The main one, and its workers.
    processes: list[Process]
    #: How the command has started this call. A conftest may then have started it anew, in another way.
    origin: protocol.Started

    def first(self, kind: type[E]) -> E | None:
        """The event of that kind, of the first process that has one."""
        return next(filter(None, (process.last(kind) for process in self.processes)), None)

    @property
    def collected(self) -> protocol.Collected:
        """What it has collected; nothing, and not complete, if it never got that far."""
        return self.first(protocol.Collected) or protocol.Collected()

    @property
    def runner(self) -> str:
        """'pytest' or 'unittest'."""
        return self.main.started.runner

    @property
    def words(self) -> list[str]:
        """How it was called, for a reader."""
        return ['pytest', *self.args] if self.runner == protocol.PYTEST else self.args

    @property
    def rank(self) -> int:
        """0 without a launcher."""
        return self.main.started.rank or 0

    @property
    def is_ranked(self) -> bool:
        """Whether a launcher has started it beside others."""
        return self.main.started.rank is not None

    @property
    def args(self) -> list[str]:
        """pytest's arguments, without ours."""
        args = list(self.origin.args)
        while args[:1] == ['-p'] and args[1:] and args[1] in _PLUGIN_NAMES:
            del args[:2]
        return args

    def attempts(self) -> Iterator[Attempt]:
        """Those that came to an end, in all its processes."""
        return (attempt for process in self.processes for attempt in process.attempts)

    def uncollected(self) -> Iterator[Attempt]:
        """Each worker reports the same ones."""
        return (attempt for process in self.processes for attempt in process.uncollected)


@dataclass(frozen=True)
class Script:
    """A Python script that is there to run tests."""

    started: protocol.ScriptStarted
    has_reached_tests: bool
    #: None if its Python did not shut down in order.
    ended: protocol.ScriptEnded | None
    #: Known only if it has ended by itself, and before its tests.
    status: int | None


@dataclass(frozen=True)
class Output:
    """What a command has printed, as far as the accounting needs it."""

    #: Its end; with a launcher, followed by the end of the first rank's.
    tail: str = ''
    #: What bash has said of each child that a signal has ended, by process id.
    killed: Mapping[int, str] = field(default_factory=dict)
    #: pytest-timeout or faulthandler has announced a timeout.
    announces_timeout: bool = False


@dataclass(eq=False)
class Run:
    """One command that the supervisor has started. A shell string may hold several sessions."""

    number: int
    group: str
    command: str
    purpose: Purpose
    #: The profile's hints; and whether the backend that the tests use is that of the software under test.
    hints: Sequence[Hint] = ()
    has_own_backend: bool = True
    #: The settings, as NAME=value, by which the recipe may send a process to the CPU.
    cpu_settings: Sequence[str] = ()
    #: None if nobody saw it end. Negative for a signal.
    status: int | None = None
    seconds: float = 0.0
    #: Why the supervisor has ended it.
    stopped: str = ''
    stalled: bool = False
    sessions: list[Session] = field(default_factory=list)
    scripts: list[Script] = field(default_factory=list)
    output: Output = Output()

    @property
    def is_shell(self) -> bool:
        """Whether it is the easyconfig's own command."""
        return self.purpose is Purpose.SHELL

    @property
    def was_cut_off(self) -> bool:
        """Whether it was not left to come to its own end."""
        return bool(self.stopped) or self.status is None
