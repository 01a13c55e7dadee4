"""What a ledger holds: commands, their pytest sessions, and the processes of each."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple, TypeVar

from eb_testdeps.inside import protocol
from eb_testdeps.inside.protocol import Event, TestEnded, TestStarted
from eb_testdeps.model.hints import Hint
from eb_testdeps.support.text import one_line

E = TypeVar('E', bound=Event)
#: The names by which this release and earlier ones have passed the plugin to pytest.
_PLUGIN_NAMES = (protocol.PLUGIN, 'eb_testdeps_inside.plugin', 'eb_testdeps_plugin')


class Purpose(str, Enum):
    """Why a command was started."""

    #: The easyconfig's own `runtest`. We compose the commands of all other purposes ourselves.
    SHELL = 'shell'
    #: The commands of `pretestopts`.
    SETUP = 'setup'
    #: The first pytest call of a group.
    MAIN = 'main'
    #: The tests that a crash or `-x` has left unrun.
    RESUME = 'resume'
    #: A test of `isolated_tests`, in a process of its own.
    ISOLATED = 'isolated'
    #: Failed tests, for `test_retries`.
    RETRY = 'retry'
    #: The tests that need several GPUs.
    ALL_GPUS = 'all-gpus'

    @property
    def is_follow_up(self) -> bool:
        """Whether such a command runs only tests that an earlier call has failed or set aside."""
        return self in (Purpose.ISOLATED, Purpose.RETRY, Purpose.ALL_GPUS)


class Attempt(NamedTuple):
    """One try at running a test, or at collecting a file."""

    id: str
    outcome: str
    seconds: float = 0.0
    message: str = ''
    detail: str = ''
    #: When the attempt ended, unless it passed.
    time: float = 0.0
    #: The failure may be that of a fixture that only other tests use, so running this test alone proves nothing.
    shared: bool = False
    # The remaining fields describe a crash or a timeout.
    signal: str = ''
    stack: str = ''
    stderr: str = ''


@dataclass(frozen=True)
class CrashOutput:
    """The Python stacks and the standard error that a process has left in the ledger's folder."""

    #: The stack at a fatal error, at `os._exit` or at a timeout.
    stack: str = ''
    stack_at_sigterm: str = ''
    stderr: str = ''
    #: When `stack` was written.
    time: float = 0.0


@dataclass(eq=False)
class Process:
    """One pytest process: a whole call, or the controller or a worker of one."""

    name: str
    started: protocol.Started
    attempts: list[Attempt] = field(default_factory=list)
    #: Files or classes that gave no tests, because they failed or skipped.
    uncollected: list[Attempt] = field(default_factory=list)
    #: The test that has started and not ended.
    running: str | None = None
    #: The test in which an exception, such as that of `pytest.exit`, has ended the session.
    abandoned_test: str | None = None
    #: The process could not write the rest of its events.
    is_truncated: bool = False
    crash_output: CrashOutput = CrashOutput()
    _events: dict[type, list[Event]] = field(default_factory=dict)

    def add_event(self, event: Event | TestStarted | TestEnded) -> None:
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
                self.abandoned_test = self.running
                self.running = None
            self._events.setdefault(type(event), []).append(event)

    def all(self, kind: type[E]) -> list[E]:
        """The process's events of one kind."""
        return [event for event in self._events.get(kind, ()) if isinstance(event, kind)]

    def last(self, kind: type[E]) -> E | None:
        """The process's latest event of one kind, or None."""
        events = self._events.get(kind)
        if events and isinstance(events[-1], kind):
            return events[-1]
        return None

    @property
    def pid(self) -> int:
        return self.started.pid

    @property
    def ended_in_order(self) -> bool:
        """Whether pytest has come to the end of its session."""
        return protocol.Closed in self._events or protocol.Finished in self._events

    @property
    def busy_with(self) -> str | None:
        """The test that the process is running, or the file that it is collecting."""
        if self.running:
            return self.running
        collecting = self.last(protocol.Collecting)
        return collecting.file if collecting else None

    @property
    def activity(self) -> str | None:
        """The current test or file; or the command of a unittest process between tests, as in `setUpClass`."""
        if self.busy_with or self.started.runner != protocol.UNITTEST:
            return self.busy_with
        return f'`{" ".join(self.started.args)}`'


@dataclass(eq=False)
class Session:
    """The processes of one call of pytest or unittest, on one rank."""

    main: Process
    #: The main process and its xdist workers.
    processes: list[Process]
    #: How the command has started this call. A conftest may then have started it anew, in another way.
    origin: protocol.Started

    def first(self, kind: type[E]) -> E | None:
        """The latest event of a kind, from the first process that has one."""
        for process in self.processes:
            if event := process.last(kind):
                return event
        return None

    def all(self, kind: type[E]) -> Iterator[E]:
        """The events of a kind, from all processes."""
        for process in self.processes:
            yield from process.all(kind)

    @property
    def collected(self) -> protocol.Collected:
        """What the session has collected; empty and not complete if it never got that far."""
        return self.first(protocol.Collected) or protocol.Collected()

    @property
    def runner(self) -> str:
        """'pytest' or 'unittest'."""
        return self.main.started.runner

    @property
    def words(self) -> list[str]:
        """The command line, as a message shows it."""
        if self.runner == protocol.PYTEST:
            return ['pytest', *self.args]
        return self.args

    @property
    def rank(self) -> int:
        """The rank that a launcher such as mpirun has given the session; 0 without a launcher."""
        return self.main.started.rank or 0

    @property
    def is_ranked(self) -> bool:
        """Whether a launcher has started the session as one of several ranks."""
        return self.main.started.rank is not None

    @property
    def args(self) -> list[str]:
        """pytest's arguments, without those that load our plugin."""
        args = list(self.origin.args)
        while len(args) >= 2 and args[0] == '-p' and args[1] in _PLUGIN_NAMES:
            del args[:2]
        return args

    def attempts(self) -> Iterator[Attempt]:
        """The attempts at tests that came to an end, in all processes."""
        for process in self.processes:
            yield from process.attempts

    def uncollected(self) -> Iterator[Attempt]:
        """The files and classes that gave no tests. Each worker reports them, so there may be duplicates."""
        for process in self.processes:
            yield from process.uncollected


@dataclass(frozen=True)
class Script:
    """A Python script whose job is to run tests, such as a project's `runtests.py`."""

    started: protocol.ScriptStarted
    has_reached_tests: bool
    #: None if Python did not shut down in order.
    ended: protocol.ScriptEnded | None
    #: The exit status. It is only known if the script has ended by itself, and before its tests.
    status: int | None

    @property
    def label(self) -> str:
        """The command line, as a message shows it."""
        command = one_line(' '.join(self.started.words), 80)
        return f'`python {command}`'


@dataclass(frozen=True)
class Output:
    """What a command has printed, as far as the accounting needs it."""

    #: The end of the output. With a launcher, the end of the first rank's output follows.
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
    #: The profile's hints.
    hints: Sequence[Hint] = ()
    #: Whether the backend that the tests use is that of the software under test.
    has_own_backend: bool = True
    #: The settings, as NAME=value, by which the easyconfig may send a process to the CPU.
    cpu_settings: Sequence[str] = ()
    #: The exit status, negative for a signal. None if the command was not seen to end.
    status: int | None = None
    seconds: float = 0.0
    #: Why the supervisor has stopped the command.
    stopped: str = ''
    #: The supervisor has stopped the command because it made no progress outside a test.
    stalled: bool = False
    sessions: list[Session] = field(default_factory=list)
    scripts: list[Script] = field(default_factory=list)
    output: Output = Output()

    @property
    def is_shell(self) -> bool:
        """Whether this is the easyconfig's own `runtest` command."""
        return self.purpose is Purpose.SHELL

    @property
    def was_cut_off(self) -> bool:
        """Whether the supervisor has stopped the command, or was killed before the command ended."""
        return bool(self.stopped) or self.status is None
