"""What eb-testdeps and the test processes tell each other.

A `Plan` goes into the processes of each command. Each process answers with events, which it appends to its own file in
a folder called the ledger. An event is one line of JSON, `[kind, {field: value}]`. Ledgers of earlier releases must
stay readable, so a kind or a field is never renamed, and a new field has a default.
"""

from __future__ import annotations

import hashlib
import json
import re
import signal
import zlib
from dataclasses import dataclass, field, fields
from typing import Any, Mapping, NamedTuple, Sequence

#: The import name of this package in the tests' Python.
PACKAGE = 'eb_testdeps_inside'
#: The import name of the pytest plugin there.
PLUGIN = f'{PACKAGE}.pytest_plugin.entry'
#: The name under which a profile's `Backend.observer` is copied into this package.
OBSERVER = 'profile_observer'

#: Holds the path of the plan. Without this variable, the plugin does nothing.
PLAN_VARIABLE = 'EB_TESTDEPS_PLAN'
#: Holds the name of the pytest process that started this process.
PARENT_VARIABLE = 'EB_TESTDEPS_PARENT'
#: Holds the path of a `CollectRequest`.
COLLECT_REQUEST_VARIABLE = 'EB_TESTDEPS_TRIAL'
#: Holds the names of variables to remove from the tests' environment, although the command sets them.
UNSET_VARIABLE = 'EB_TESTDEPS_UNSET'

#: Makes a process write its stack. The supervisor sends this signal before it kills a test.
STACK_SIGNAL = signal.SIGRTMAX - 1

# The test runners. absltest and most projects' own runners are built on unittest.
PYTEST = 'pytest'
UNITTEST = 'unittest'

# Empty files in the ledger's folder.

#: Created when the test step starts, so that its age gives that time by the file system's clock.
START_FILE = 'start'
#: Created when an error in collection matches one of `Plan.missing_package_errors`.
MISSING_PACKAGE_FILE = 'missing-package'

# The suffixes of one process's files, which are all named after the process.

EVENTS_FILE = '.jsonl'
#: The events' file is renamed to this when a write to it fails.
CUT_FILE = '.cut'
#: The Python stack at a fatal error, at `os._exit`, or at a timeout.
STACK_FILE = '.stack'
#: The Python stack at SIGTERM.
SIGTERM_FILE = '.term'
#: What pytest has captured of the running test's standard error.
STDERR_FILE = '.stderr'
#: The events of a test script.
SCRIPT_FILE = '.script'
#: The exit status, as one byte, of a test script that started no test.
STATUS_FILE = '.status'


def without_our_entries(env: Mapping[str, str], folder: str) -> dict[str, str | None]:
    """The new values of the variables in `env` that load the copy of this package in `folder`, without that entry.

    A variable in which nothing else is left maps to None.
    """
    new_values: dict[str, str | None] = {}
    if PLAN_VARIABLE in env:
        new_values[PLAN_VARIABLE] = None
    for name, separator, our_entry in (
        ('PYTHONPATH', ':', folder),
        ('EBPYTHONPREFIXES', ':', folder),
        ('PYTEST_PLUGINS', ',', PLUGIN),
    ):
        entries = env.get(name, '').split(separator)
        if entries == [our_entry]:
            new_values[name] = None
        elif our_entry in entries:
            new_values[name] = separator.join(entry for entry in entries if entry != our_entry)
    return new_values


def digest_of(value: object) -> str:
    """A short hash of a value's `repr`, for a value that is only ever compared."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def bucket_of(test: str, buckets: int) -> int:
    """The bucket that a test id falls into, which is the same on every machine."""
    return zlib.crc32(test.encode(errors='replace')) % buckets


# What goes into a test process.


@dataclass(frozen=True)
class Secrets:
    """The environment variables that must never be written to a file."""

    #: Patterns to search for in a variable's name.
    names: Sequence[str] = ()
    #: Patterns to match at the start of a variable's value.
    values: Sequence[str] = ()

    def is_secret(self, name: str, value: str) -> bool:
        if any(re.search(pattern, name) for pattern in self.names):
            return True
        return any(re.match(pattern, value) for pattern in self.values)


@dataclass(frozen=True)
class Variables:
    """The environment variables that a record keeps."""

    #: A pattern that must match a variable's whole name.
    names: str = ''
    secrets: Secrets = Secrets()

    def pick(self, env: Mapping[str, str]) -> dict[str, str]:
        """The variables of `env` that match `names` and are not secret."""
        picked = {}
        for name, value in env.items():
            if re.fullmatch(self.names, name) and not self.secrets.is_secret(name, value):
                picked[name] = value
        return picked


class Share(NamedTuple):
    """One shard's part of a file: the tests in the buckets from `start` up to, but not including, `stop`."""

    start: int
    stop: int
    buckets: int


class Hand(NamedTuple):
    """One shard's position among the shards that tests are spread over by their ids, such as 2 of 8."""

    #: Counted from 1.
    shard: int
    of: int


@dataclass(frozen=True)
class Choice:
    """The part of a suite to run. Files and ids are named as in the record."""

    #: The ids of the tests, files or folders to run; None for all.
    select: Sequence[str] | None = None
    #: The files or folders to collect; None for all.
    only_files: Sequence[str] | None = None
    skip_files: Sequence[str] = ()
    #: The ids of tests that have already run.
    exclude: Sequence[str] = ()
    #: The arguments of each pytest call that `exclude` applies to; None for all calls.
    exclude_in: Sequence[Sequence[str]] | None = None
    #: This shard's part of each file that is split by buckets.
    shares: Mapping[str, Share] = field(default_factory=dict)
    #: This shard's part of the tests in all other files.
    hand: Hand = Hand(1, 1)
    #: Run about this fraction of each file's tests.
    sample: float = 1.0
    #: The files that run whole even in a sample.
    whole_files: Sequence[str] = ()
    #: Run only the tests that `deselected_tests` leaves out.
    select_ruled: bool = False
    #: Run the tests in the order of `select`, in one process, and go on after failures.
    in_order: bool = False
    #: Also run up to this many tests before each test of `select`, from the same file.
    lead_in: int = 0
    #: The tests that the user has asked for, written like the rules of `deselected_tests`; empty for all.
    named: Sequence[str] = ()


class Slot(NamedTuple):
    """The environment variables and the cores of one xdist worker. A worker without cores is not pinned."""

    env: Mapping[str, str]
    cpus: Sequence[int]


@dataclass(frozen=True)
class Build:
    """What the tests must import from the installation, and not from the source tree."""

    #: Top-level import names.
    packages: Sequence[str]
    #: Modules that may come from the source tree all the same, with their submodules.
    source_only: Sequence[str] = ()


@dataclass(frozen=True)
class Plan:
    """What the pytest plugin and the unittest hook are to do in the processes of one command."""

    #: The source folder, with symbolic links resolved.
    root: str
    #: The import name of the software under test.
    package: str
    variables: Variables = Variables()
    choice: Choice = Choice()
    #: The rules of `deselected_tests`.
    deselect: Sequence[str] = ()
    #: The rules of `isolated_tests`.
    isolate: Sequence[str] = ()
    #: Tests with one of these marks are left to a later call that has all GPUs.
    multi_gpu_marks: Sequence[str] = ()
    #: Tests that skip with a reason that matches this pattern are left to that call too.
    multi_gpu_skips: str | None = None
    #: Whether the profile's observer has been copied into this package, as `OBSERVER`.
    has_observer: bool = False
    #: None leaves the tests' imports alone.
    build: Build | None = None
    slots: Sequence[Slot] = ()
    #: The cores of a pytest process that has no workers.
    cpus: Sequence[int] = ()
    #: Patterns for the errors that missing packages would cause. If collection shows such an error, no test starts.
    missing_package_errors: Sequence[str] = ()
    #: Go on after a file has failed to collect.
    keep_going: bool = False
    #: Whether a launcher such as mpirun may start pytest several times at once.
    ranks: bool = False
    #: Whether only a part of the suite is to run, so that a call without tests is no error.
    partial: bool = False
    #: Turn off the coverage threshold, because an earlier call has run the whole suite or the user wants only a part.
    is_repeat: bool = False
    #: Watch for changed files. In a command that we did not compose, two calls may look alike and read different files.
    compares_files: bool = False
    #: Save the stack at `os._exit`, and at a crash after pytest has ended.
    stack_at_exit: bool = False
    #: The number of the command, which the supervisor fills in.
    run: int = 0
    #: The ledger's folder, which the supervisor fills in.
    ledger: str = ''

    def dumps(self) -> str:
        """The plan as JSON."""
        return json.dumps(self, default=vars)

    @classmethod
    def load(cls, path: str) -> Plan:
        """Read a plan from a file that holds the output of `dumps`."""
        with open(path) as file:
            data = json.load(file)

        variables = data['variables']
        data['variables'] = Variables(variables['names'], Secrets(**variables['secrets']))

        choice = data['choice']
        choice['shares'] = {name: Share(*share) for name, share in choice['shares'].items()}
        choice['hand'] = Hand(*choice['hand'])
        data['choice'] = Choice(**choice)

        if data['build']:
            data['build'] = Build(**data['build'])
        data['slots'] = [Slot(*slot) for slot in data['slots']]
        return cls(**data)


# What the check and the `collect_only` plugin tell each other.


@dataclass(frozen=True)
class CollectRequest:
    """Asks pytest whether it really fails to collect the files that import packages which seem to be missing."""

    #: The source folder, with symbolic links resolved.
    root: str
    #: For each such package, the files that import it; None to collect everything.
    #: Collection stops once, for every package, one of its files has failed or all of them have been collected.
    importing_files: Sequence[Sequence[str]] | None
    #: The top-level packages to import from the installation.
    built: Sequence[str]
    #: The path of the file to write the results to, one `FileResult` a line.
    answers: str


class FileResult(NamedTuple):
    """How the collection of one file or folder went, in answer to a `CollectRequest`."""

    path: str
    #: 'passed', 'skipped' or 'failed'.
    outcome: str
    error: str


class Event:
    """A line of the ledger."""


# The events that a test process writes, in the order in which they come.


@dataclass(frozen=True)
class Started(Event):
    """pytest has loaded the plugin, or a unittest run has begun."""

    #: The number of the command.
    run: int
    #: The name of the call's main process, which for an xdist worker is the controller.
    session: str
    pid: int
    host: str
    time: float
    #: pytest's arguments; for unittest, all of `sys.argv`.
    args: Sequence[str]
    #: A digest of the environment variables.
    setting: str
    #: A digest of the Python and the packages that are installed in it.
    packages: str = ''
    #: The working directory.
    folder: str = ''
    #: The name of the pytest process that started this one before beginning a session of its own.
    parent: str | None = None
    #: The process's rank, if a launcher has started several; `size` is their number.
    rank: int | None = None
    size: int = 0
    runner: str = PYTEST
    #: A digest of how the runner was called: by which script with which further arguments, and under which limits.
    driver: str = ''
    #: Whether the process is a fork of a driver script, which may have changed anything in it.
    is_forked: bool = False
    #: The file or pipe that is the process's standard input.
    stdin: str = ''


@dataclass(frozen=True)
class Listing(Event):
    """The call only lists tests, fixtures or the like."""


@dataclass(frozen=True)
class Began(Event):
    """pytest has read its options and first conftests, and begins its session."""

    #: What pytest is to collect, named as in the record.
    targets: Sequence[str]
    #: Whether `--last-failed` has found failures in the cache, and so leaves out the other tests.
    narrowed: bool
    #: The arguments that pytest took for paths or ids.
    positional: Sequence[str] | None = None
    #: How many processes are to run the tests at once.
    workers: int | None = None


@dataclass(frozen=True)
class Collecting(Event):
    """pytest starts to collect a file."""

    #: None at the end of collection.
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
    """What one rule of the easyconfig, or one selecting option of pytest, has matched in one call."""

    #: The parameter or option that the rule comes from, such as 'deselected_tests' or '-k'.
    source: str
    rule: str
    matches: int
    #: How many of the matches are accidental: tests that the rule does not name.
    extra: int = 0
    #: The ids of the first few accidental matches.
    examples: Sequence[str] = ()
    #: The terms of a `-k` or `-m` expression that match nothing.
    unused: Sequence[str] = ()
    #: For a rule without a match: whether its file exists, but gave this call no test.
    outside: bool = False
    #: For a rule whose file has moved: the rule with the new path.
    rewritten: str = ''


@dataclass(frozen=True)
class Collected(Event):
    """Collection has ended. Of several xdist workers, only one writes this event."""

    complete: bool = False
    #: The ids of the tests that this call is to run.
    tests: Sequence[str] = ()
    #: Tests that are to run later, each in a process of its own.
    isolated: Sequence[str] = ()
    #: Tests that are to run later, with all GPUs.
    multi_gpu: Sequence[str] = ()
    #: Tests that `--last-failed` or `--stepwise` leaves to another call.
    postponed: Sequence[str] = ()
    #: The tests that each rule or option has left out.
    deselected: Mapping[str, Sequence[str]] = field(default_factory=dict)
    rules: Sequence[RuleMatch] = ()
    #: The rule of each deselected test that runs all the same, because of `Choice.select_ruled`.
    tried: Mapping[str, str] = field(default_factory=dict)
    #: In a shard: for each file, a digest of all its test ids, including those of other shards.
    digests: Mapping[str, str] = field(default_factory=dict)
    #: For each file to which pytest's own ids give another path than ours, that path.
    pytest_paths: Mapping[str, str] = field(default_factory=dict)

    @property
    def set_aside(self) -> tuple[str, ...]:
        """The tests that are left to later calls, alone or with all GPUs."""
        return (*self.isolated, *self.multi_gpu)


class TestStarted(NamedTuple):
    """A test starts. This event and `TestEnded` are most of a ledger, so both are written as plain lists."""

    id: str


class TestEnded(NamedTuple):
    """The running test has ended with an outcome."""

    outcome: str
    seconds: float
    message: str = ''
    detail: str = ''
    #: When the test ended. This is not stored for a test that passed.
    time: float = 0.0
    #: Whether the failure came from the teardown of a fixture that only other tests use.
    shared: bool = False


@dataclass(frozen=True)
class LeftBehind(Event):
    """A test has changed environment variables and not restored them."""

    id: str
    #: Only the names, because the values may be secret.
    variables: Sequence[str]


@dataclass(frozen=True)
class Abandoned(Event):
    """An exception, such as that of `pytest.exit`, has ended the running test and the session."""

    message: str


@dataclass(frozen=True)
class Deferred(Event):
    """The running test has ended without an outcome, as when a plugin puts it off."""


@dataclass(frozen=True)
class NeedsGpus(Event):
    """A test has skipped, perhaps for want of a second GPU. It has no outcome until it has run with all GPUs."""

    id: str


@dataclass(frozen=True)
class Reported(Event):
    """The outcome of a test that a plugin has run in its own way, beside other tests or in another process."""

    id: str
    outcome: str
    seconds: float
    message: str
    detail: str


@dataclass(frozen=True)
class Seen(Event):
    """What the tests see. Each field is written once, as soon as it is known."""

    variables: Mapping[str, str] | None = None
    #: The version and path of the software under test.
    imported: Mapping[str, Any] | None = None
    #: The platform, devices and errors of the profile's backend.
    backend: Mapping[str, Any] | None = None
    #: The exception that the profile's observer has raised.
    observer_fault: str | None = None


@dataclass(frozen=True)
class FromSource(Event):
    """Modules were imported from the source tree. Both fields map a module's name to its file."""

    #: Test code, and modules that are declared as source-only.
    allowed: Mapping[str, str]
    #: Modules that should have come from the build.
    unbuilt: Mapping[str, str]


@dataclass(frozen=True)
class ChangedFiles(Event):
    """The process has read files that were changed after an earlier call of the same kind had failed."""

    #: The session of the earlier call.
    since: str
    #: The names of the first few files.
    files: Sequence[str]
    #: All of the files were written by calls of that kind in between, and none by the command around them.
    by_calls: bool = False


@dataclass(frozen=True)
class WorkerDown(Event):
    """An xdist worker of this process has died."""

    pid: int | None = None
    status: int | None = None


@dataclass(frozen=True)
class Requeued(Event):
    """A plugin has handed the test that killed the worker `pid` to another worker."""

    pid: int


@dataclass(frozen=True)
class Problem(Event):
    """The test runner could not start, or has broken down."""

    message: str
    detail: str = ''


@dataclass(frozen=True)
class Eluded(Event):
    """A unittest runner has run tests where we could not see them, as in other processes."""


@dataclass(frozen=True)
class Finished(Event):
    """The session is over. If its exit status changes afterwards, this event is written again."""

    status: int
    #: Why the session stopped early, as with `-x`.
    stopped: str
    #: What has made the session fail, apart from failed tests.
    other_cause: str = ''


@dataclass(frozen=True)
class Closed(Event):
    """The test runner has cleaned up."""


@dataclass(frozen=True)
class Fault(Event):
    """Our own code has raised an exception, so this process's events are not to be relied on."""

    message: str


# The events of a script whose purpose is to run tests.


@dataclass(frozen=True)
class ScriptStarted(Event):
    """Python is about to run a test script."""

    run: int
    #: The script's path and arguments.
    words: Sequence[str]
    #: A digest of the variables, the Python with its packages, and the code that has changed since the script last ran.
    setting: str
    folder: str
    time: float


@dataclass(frozen=True)
class ScriptReachedTests(Event):
    """The script, or a process that it started, has entered pytest or unittest."""


@dataclass(frozen=True)
class ScriptEnded(Event):
    """The script's Python shuts down."""

    #: The exception that ended the script; empty if there was none.
    error: str


# The events that the supervisor writes, which is the process that starts and watches the commands.


@dataclass(frozen=True)
class RunStarted(Event):
    """A command starts."""

    number: int
    group: str
    command: str
    purpose: str
    # The remaining fields come from the profile. They are stored so that the ledger of a killed run has them too.
    hints: Sequence[Mapping[str, Any]] = ()
    has_own_backend: bool = True
    #: The settings, as NAME=value, with which a process computes on the CPU because the easyconfig says so.
    cpu_settings: Sequence[str] = ()


@dataclass(frozen=True)
class RunEnded(Event):
    """A command has ended, or has been stopped."""

    number: int
    status: int | None
    seconds: float
    #: Why the supervisor stopped the command; empty if it did not.
    stopped: str
    #: Whether the command was stopped because it made no progress outside a test.
    stalled: bool = False


@dataclass(frozen=True)
class Died(Event):
    """A test process is gone, and has not finished its session."""

    process: str
    time: float
    out_of_memory: bool


@dataclass(frozen=True)
class TimedOut(Event):
    """The supervisor kills a test process that hangs."""

    process: str
    seconds: float
    time: float


# How events are stored.

_EVENT_TYPES: dict[str, Any] = {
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
_EVENT_KINDS = {event_type: kind for kind, event_type in _EVENT_TYPES.items()}
# An encoder of our own, because a test may mock `json.dumps` while we write.
_to_json = json.JSONEncoder(default=vars, separators=(',', ':')).encode


def encode(event: Event | TestStarted | TestEnded) -> bytes:
    """An event as a line of the ledger."""
    if isinstance(event, TestStarted):
        line = f'["S",{_to_json(event.id)}]'
    elif isinstance(event, TestEnded) and event.outcome == 'passed':
        line = f'["E","passed",{event.seconds}]'
    elif isinstance(event, TestEnded):
        line = _to_json(['E', *event])
    else:
        line = _to_json([_EVENT_KINDS[type(event)], event])
    return f'{line}\n'.encode()


def decode(line: list[Any]) -> Event | TestStarted | TestEnded:
    """The event in a parsed line of the ledger. Raises KeyError, TypeError or ValueError if the line holds no event."""
    kind, *values = line
    if kind == 'S':
        return TestStarted(*values)
    if kind == 'E':
        return TestEnded(*values)

    (data,) = values
    if kind == 'collected':
        data = {**data, 'rules': [RuleMatch(**rule) for rule in data['rules']]}
    event_type = _EVENT_TYPES[kind]
    known_names = {event_field.name for event_field in fields(event_type)}
    event: Event = event_type(**{name: data[name] for name in known_names.intersection(data)})
    return event
