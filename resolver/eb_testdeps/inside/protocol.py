"""What the product and its pytest plugin tell each other: a plan for each command, and the events of the ledger.

An event is one line of JSON, `[kind, {field: value}]`. Ledgers of earlier releases must stay readable, so a kind or a
field is never renamed, and a new field has a default.
"""

from __future__ import annotations

import hashlib
import json
import re
import signal
import zlib
from dataclasses import dataclass, field, fields
from typing import Any, Mapping, NamedTuple, Sequence

#: The name of this package in the tests' Python, and of the plugin in it.
PACKAGE = 'eb_testdeps_inside'
PLUGIN = f'{PACKAGE}.pytest_plugin.entry'
#: The module that a profile's `Backend.observer` becomes.
OBSERVER = 'profile_observer'
#: Holds the path of the plan. Without it the plugin does nothing.
PLAN_VARIABLE = 'EB_TESTDEPS_PLAN'
#: Holds the name of the pytest process that has started this one.
PARENT_VARIABLE = 'EB_TESTDEPS_PARENT'
#: Holds the path of a `CollectRequest`.
TRIAL_VARIABLE = 'EB_TESTDEPS_TRIAL'
#: Makes a process write its stack. The supervisor sends this before it ends a test.
STACK_SIGNAL = signal.SIGRTMAX - 1

#: What may run the tests. absltest and most projects' own runners are built on unittest.
PYTEST, UNITTEST = 'pytest', 'unittest'

#: An empty file in the ledger's folder, as old as the test step by the file system's clock.
START_FILE = 'start'
#: An empty file that says that collection has shown one of a plan's `symptoms`.
CONVICTED_FILE = 'convicted'
# The files of one process. Each is named after it, with one of these endings.
EVENTS_FILE = '.jsonl'
#: The new name of the events' file, once no more could be written to it.
CUT_FILE = '.cut'
#: The Python stack at a fatal error, at `os._exit`, or at a timeout.
STACK_FILE = '.stack'
#: The Python stack at SIGTERM.
SIGTERM_FILE = '.term'
#: What pytest has captured of the running test's standard error.
STDERR_FILE = '.stderr'
#: The events of a test script; and its exit status as one byte, if it has started no test.
SCRIPT_FILE, STATUS_FILE = '.script', '.status'


#: The variables that lead a process to this package.
LEADING_VARIABLES = (PLAN_VARIABLE, 'PYTHONPATH', 'EBPYTHONPREFIXES', 'PYTEST_PLUGINS')


def without_our_entries(env: Mapping[str, str], folder: str) -> dict[str, str | None]:
    """Each variable that leads to this package in that folder, with the rest of its value; None if it has no rest."""
    rests: dict[str, str | None] = {PLAN_VARIABLE: None} if PLAN_VARIABLE in env else {}
    for name, separator, ours in (
        ('PYTHONPATH', ':', folder),
        ('EBPYTHONPREFIXES', ':', folder),
        ('PYTEST_PLUGINS', ',', PLUGIN),
    ):
        parts = env.get(name, '').split(separator)
        if ours in parts:
            rests[name] = None if parts == [ours] else separator.join(part for part in parts if part != ours)
    return rests


def digest_of(value: object) -> str:
    """A short stand-in for a value that is only ever compared."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def bucket_of(test: str, buckets: int) -> int:
    """Which of that many buckets a test's id falls into, on any machine."""
    return zlib.crc32(test.encode(errors='replace')) % buckets


@dataclass(frozen=True)
class Secrets:
    """Which environment variables must never be written down."""

    #: Patterns to search for in a name.
    names: Sequence[str] = ()
    #: Patterns to match at the start of a value.
    values: Sequence[str] = ()

    def hide(self, name: str, value: str) -> bool:
        """Whether that variable is a secret."""
        if any(re.search(pattern, name) for pattern in self.names):
            return True
        return any(re.match(pattern, value) for pattern in self.values)


@dataclass(frozen=True)
class Variables:
    """Which environment variables a record keeps."""

    #: A pattern for their whole names.
    names: str = ''
    secrets: Secrets = Secrets()

    def pick(self, env: Mapping[str, str]) -> dict[str, str]:
        """Those of `env` that may be written down."""
        wanted = {name: value for name, value in env.items() if re.fullmatch(self.names, name)}
        return {name: value for name, value in wanted.items() if not self.secrets.hide(name, value)}


class Share(NamedTuple):
    """One shard's part of a file: the tests in the buckets from `start` up to `stop`."""

    start: int
    stop: int
    buckets: int


class Hand(NamedTuple):
    """One shard's part of the tests that are dealt out over several."""

    #: Counted from 1.
    shard: int
    of: int


@dataclass(frozen=True)
class Choice:
    """The part of a suite to run. Files and ids are named as in the record."""

    #: Ids of tests, files or folders; None for all.
    select: Sequence[str] | None = None
    #: The files or folders to collect; None for all.
    only_files: Sequence[str] | None = None
    skip_files: Sequence[str] = ()
    #: Ids of tests that are done.
    exclude: Sequence[str] = ()
    #: The arguments of the pytest calls in which they are done; None for all calls.
    exclude_in: Sequence[Sequence[str]] | None = None
    #: Our share of some files, and our hand of the tests in all others.
    shares: Mapping[str, Share] = field(default_factory=dict)
    hand: Hand = Hand(1, 1)
    #: Run about this fraction of each file, but all of those in `whole_files`.
    sample: float = 1.0
    whole_files: Sequence[str] = ()
    #: Run just what `deselected_tests` leaves out.
    select_ruled: bool = False
    #: Run the tests in the order of `select`, in one process, and go on after failures.
    in_order: bool = False
    #: Also run up to this many tests before each one of `select`, from its own file.
    lead_in: int = 0
    #: What the user has named, in the form of rules; none for all.
    named: Sequence[str] = ()
    #: Variables that the tests are to go without, although the command sets them.
    unset: Sequence[str] = ()


class Slot(NamedTuple):
    """The variables and the cores of one xdist worker. Without cores it stays free."""

    env: Mapping[str, str]
    cpus: Sequence[int]


@dataclass(frozen=True)
class Build:
    """What the tests must import from the installation, and not from the source tree."""

    #: Top-level import names.
    packages: Sequence[str]
    #: Modules that may come from the source tree all the same, with all below them.
    source_only: Sequence[str] = ()


@dataclass(frozen=True)
class Plan:
    """What the plugin is to do in the pytest calls of one command."""

    #: The source folder, without links in its path.
    root: str
    #: The import name of the software under test.
    package: str
    variables: Variables = Variables()
    choice: Choice = Choice()
    deselect: Sequence[str] = ()
    isolate: Sequence[str] = ()
    #: Leave to a call that has all GPUs the tests with one of these marks, and those whose skip matches the pattern.
    multi_gpu_marks: Sequence[str] = ()
    multi_gpu_skips: str | None = None
    #: The profile's observer has been put into this package, as `OBSERVER`.
    has_observer: bool = False
    #: None leaves the imports alone.
    build: Build | None = None
    slots: Sequence[Slot] = ()
    #: The cores of a process without workers.
    cpus: Sequence[int] = ()
    #: Patterns for the errors that missing packages would cause. If collection shows one, no test is to start.
    symptoms: Sequence[str] = ()
    #: Collect the other files after one has failed.
    keep_going: bool = False
    #: A launcher may start pytest several times at once.
    ranks: bool = False
    #: It is a part of the suite, so a call without tests is no fault.
    partial: bool = False
    #: It need not reach a threshold of coverage: an earlier call has had the whole suite, or the user wants a part.
    is_repeat: bool = False
    #: The command is not ours, so a call may look like an earlier one and yet read other files.
    compares_files: bool = False
    #: Write down the stack at `os._exit`, and at a crash after pytest's end.
    stack_at_exit: bool = False
    #: The number of the command, and the ledger's folder. The supervisor fills these in.
    run: int = 0
    ledger: str = ''

    def dumps(self) -> str:
        """The plan as JSON."""
        return json.dumps(self, default=vars)

    @classmethod
    def load(cls, path: str) -> Plan:
        """Read what `dumps` has given."""
        with open(path) as file:
            data = json.load(file)
        shares = {name: Share(*share) for name, share in data['choice']['shares'].items()}
        data.update(
            variables=Variables(data['variables']['names'], Secrets(**data['variables']['secrets'])),
            choice=Choice(**{**data['choice'], 'shares': shares, 'hand': Hand(*data['choice']['hand'])}),
            build=data['build'] and Build(**data['build']),
            slots=[Slot(*slot) for slot in data['slots']],
        )
        return cls(**data)


@dataclass(frozen=True)
class CollectRequest:
    """A question of the check: does pytest really fail to collect these files?"""

    root: str
    #: For each suspect, the files that may show it. Collection ends when one of each has failed, or all have not.
    #: None to collect everything.
    witnesses: Sequence[Sequence[str]] | None
    #: The top-level packages to import from the installation.
    built: Sequence[str]
    #: The file for the answers, one `FileResult` a line.
    answers: str


class FileResult(NamedTuple):
    """How the collection of one file or folder has gone in a trial."""

    path: str
    #: 'passed', 'skipped' or 'failed'.
    outcome: str
    error: str


class Event:
    """A line of the ledger."""


# The events that a test process writes, in the order in which they come.


@dataclass(frozen=True)
class Started(Event):
    """pytest has loaded the plugin, or unittest has been entered."""

    run: int
    #: The name of its call's main process.
    session: str
    pid: int
    host: str
    time: float
    #: pytest's arguments; for unittest, all of `sys.argv`.
    args: Sequence[str]
    #: Digests of its variables, and of its Python with the packages installed there.
    setting: str
    packages: str = ''
    folder: str = ''
    #: The pytest process that has started it before beginning a session of its own.
    parent: str | None = None
    rank: int | None = None
    size: int = 0
    runner: str = PYTEST
    #: A digest of how the runner was called: by which script with which further arguments, and under which limits.
    driver: str = ''
    #: A driver script has made it as a copy of itself, and may have changed anything in it.
    is_forked: bool = False
    #: Which file or pipe is its standard input.
    stdin: str = ''


@dataclass(frozen=True)
class Listing(Event):
    """The call only lists tests, fixtures or the like."""


@dataclass(frozen=True)
class Began(Event):
    """pytest has read its options and first conftests, and begins its session."""

    #: What it is to collect, named as in the record.
    targets: Sequence[str]
    #: `--last-failed` has found failures in the cache, and leaves out the rest.
    narrowed: bool
    #: The arguments that pytest took for paths or ids.
    positional: Sequence[str] | None = None
    #: How many processes are to run the tests at once.
    workers: int | None = None


@dataclass(frozen=True)
class Collecting(Event):
    """It starts to collect a file; None at the end of collection."""

    file: str | None


@dataclass(frozen=True)
class Uncollected(Event):
    """A file, folder or class gave no tests, because it failed or skipped."""

    id: str
    outcome: str
    message: str
    detail: str


@dataclass(frozen=True)
class RuleMatch:
    """What a rule of ours, or a selecting option of pytest's, has matched in one call."""

    source: str
    rule: str
    matches: int
    #: How many of those it does not name, and a few of them.
    extra: int = 0
    examples: Sequence[str] = ()
    #: The terms of an expression that match nothing.
    unused: Sequence[str] = ()
    #: Of a rule without a match: its file is there, and gave this call no test; or the rule for where its file is now.
    outside: bool = False
    rewritten: str = ''


@dataclass(frozen=True)
class Collected(Event):
    """The end of collection. Of several workers, only one writes this."""

    complete: bool = False
    #: The ids of the tests that this call is to run.
    tests: Sequence[str] = ()
    #: Tests that are to run alone, later.
    isolated: Sequence[str] = ()
    #: Tests that are to run with all GPUs, later.
    multi_gpu: Sequence[str] = ()
    #: Tests that `--last-failed` or `--stepwise` leaves to another call.
    postponed: Sequence[str] = ()
    #: The tests that each rule or option has left out.
    deselected: Mapping[str, Sequence[str]] = field(default_factory=dict)
    rules: Sequence[RuleMatch] = ()
    #: The rule of each deselected test that runs all the same.
    tried: Mapping[str, str] = field(default_factory=dict)
    #: In a shard: for each file, a digest of all its ids, those of other shards too.
    digests: Mapping[str, str] = field(default_factory=dict)

    @property
    def set_aside(self) -> tuple[str, ...]:
        """The tests that we run later, in another way."""
        return (*self.isolated, *self.multi_gpu)


class TestStarted(NamedTuple):
    """A test starts. This and `TestEnded` are most of a ledger, and so are written as plain lists."""

    id: str


class TestEnded(NamedTuple):
    """The running test has its outcome."""

    outcome: str
    seconds: float
    message: str = ''
    detail: str = ''
    #: When, unless it passed.
    time: float = 0.0
    #: It has failed in the tear-down of a fixture that only other tests use.
    shared: bool = False


@dataclass(frozen=True)
class LeftBehind(Event):
    """A test has ended with other environment variables than it has found. Their values may be secret."""

    id: str
    variables: Sequence[str]


@dataclass(frozen=True)
class Abandoned(Event):
    """An exception, such as that of `pytest.exit`, has ended the running test and the session."""

    message: str


@dataclass(frozen=True)
class Deferred(Event):
    """A plugin has put off the running test."""


@dataclass(frozen=True)
class NeedsGpus(Event):
    """A test has skipped, perhaps for want of a second GPU. It has no outcome until it has run with all."""

    id: str


@dataclass(frozen=True)
class Reported(Event):
    """The outcome of a test that a plugin has run in its own way, beside others or in another process."""

    id: str
    outcome: str
    seconds: float
    message: str
    detail: str


@dataclass(frozen=True)
class Seen(Event):
    """What the tests see. Each field is written once, as soon as it is there."""

    variables: Mapping[str, str] | None = None
    #: The version and path of the software under test.
    imported: Mapping[str, Any] | None = None
    #: The platform, devices and errors of the profile's backend.
    backend: Mapping[str, Any] | None = None
    #: What the profile's observer has raised in place of an answer.
    observer_fault: str | None = None


@dataclass(frozen=True)
class FromSource(Event):
    """Modules that came from the source tree, each with its file."""

    #: Test code, and what is declared as source-only.
    allowed: Mapping[str, str]
    #: What should have come from the build.
    unbuilt: Mapping[str, str]


@dataclass(frozen=True)
class ChangedFiles(Event):
    """The process has read files that were changed after an earlier call of the same kind had failed."""

    #: That call's session, and the names of the first few files.
    since: str
    files: Sequence[str]


@dataclass(frozen=True)
class WorkerDown(Event):
    """A worker of this process has died."""

    pid: int | None = None
    status: int | None = None


@dataclass(frozen=True)
class Requeued(Event):
    """A plugin has given the test that killed this worker to another one."""

    pid: int


@dataclass(frozen=True)
class Problem(Event):
    """pytest could not start, or has broken down."""

    message: str
    detail: str = ''


@dataclass(frozen=True)
class Eluded(Event):
    """A runner has run tests where we could not see them, as in other processes."""


@dataclass(frozen=True)
class Finished(Event):
    """The session is over. If its status changes after that, this is written again."""

    status: int
    #: Why it stopped early, as with `-x`.
    stopped: str
    #: What has made it fail, apart from its tests' failures.
    other_cause: str = ''


@dataclass(frozen=True)
class Closed(Event):
    """pytest has cleaned up."""


@dataclass(frozen=True)
class Fault(Event):
    """Our plugin has raised an exception, so this process's events are not to be relied on."""

    message: str


# The events of a script that is there to run tests.


@dataclass(frozen=True)
class ScriptStarted(Event):
    """Python is about to run it."""

    run: int
    #: Its path and its arguments.
    words: Sequence[str]
    #: A digest of its variables, its Python with its packages, and the code that has changed since it last ran.
    setting: str
    folder: str
    time: float


@dataclass(frozen=True)
class ScriptReachedTests(Event):
    """It has entered pytest or unittest, or a process that it has started has."""


@dataclass(frozen=True)
class ScriptEnded(Event):
    """Its Python shuts down."""

    #: The exception that has ended it, if one has.
    error: str


# The events that the supervisor writes.


@dataclass(frozen=True)
class RunStarted(Event):
    """A command starts."""

    number: int
    group: str
    command: str
    purpose: str
    #: What the profile adds to the accounting, so that it is known for a killed run too.
    hints: Sequence[Mapping[str, Any]] = ()
    has_own_backend: bool = True
    #: The settings, as NAME=value, with which a process computes on the CPU because the recipe says so.
    cpu_settings: Sequence[str] = ()


@dataclass(frozen=True)
class RunEnded(Event):
    """A command has ended, or has been stopped."""

    number: int
    status: int | None
    seconds: float
    #: Why the supervisor has ended it.
    stopped: str
    #: That was for want of progress outside a test.
    stalled: bool = False


@dataclass(frozen=True)
class Died(Event):
    """A pytest process is gone, and has not finished."""

    process: str
    time: float
    out_of_memory: bool


@dataclass(frozen=True)
class TimedOut(Event):
    """The supervisor ends a pytest process that hangs."""

    process: str
    seconds: float
    time: float


_TYPES: dict[str, Any] = {
    'start': Started,
    'listing': Listing,
    'session': Began,
    'collecting': Collecting,
    'uncollected': Uncollected,
    'collected': Collected,
    'left-behind': LeftBehind,
    'abandoned': Abandoned,
    'deferred': Deferred,
    'needs-gpus': NeedsGpus,
    'reported': Reported,
    'seen': Seen,
    'source': FromSource,
    'changed-files': ChangedFiles,
    'down': WorkerDown,
    'requeued': Requeued,
    'problem': Problem,
    'eluded': Eluded,
    'finish': Finished,
    'close': Closed,
    'fault': Fault,
    'script': ScriptStarted,
    'script-tests': ScriptReachedTests,
    'script-end': ScriptEnded,
    'run': RunStarted,
    'exit': RunEnded,
    'dead': Died,
    'timeout': TimedOut,
}
_KINDS = {event: kind for kind, event in _TYPES.items()}
# An encoder of our own, because a test may mock `json.dumps` while we write.
_encode = json.JSONEncoder(default=vars, separators=(',', ':')).encode


def encode(event: Event | TestStarted | TestEnded) -> bytes:
    """An event as a line of the ledger."""
    if isinstance(event, TestStarted):
        line = f'["S",{_encode(event.id)}]'
    elif isinstance(event, TestEnded) and event.outcome == 'passed':
        line = f'["E","passed",{event.seconds}]'
    elif isinstance(event, TestEnded):
        line = _encode(['E', *event])
    else:
        line = _encode([_KINDS[type(event)], event])
    return f'{line}\n'.encode()


def decode(line: list[Any]) -> Event | TestStarted | TestEnded:
    """The event of a parsed line. Raises KeyError, TypeError or ValueError if it is none."""
    kind, *values = line
    if kind == 'S':
        return TestStarted(*values)
    if kind == 'E':
        return TestEnded(*values)
    (data,) = values
    if kind == 'collected':
        data = {**data, 'rules': [RuleMatch(**rule) for rule in data['rules']]}
    known = {known.name for known in fields(_TYPES[kind])}
    event: Event = _TYPES[kind](**{name: data[name] for name in known.intersection(data)})
    return event
