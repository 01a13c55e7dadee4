"""What a log shows: its commands, the output of their pytest calls, and what EasyBuild or a scheduler has said."""

from __future__ import annotations

from collections import Counter, deque
from dataclasses import dataclass, field
from enum import Enum, auto

from eb_testdeps.explain.build_errors import BuildError
from eb_testdeps.explain.crash import Crash
from eb_testdeps.explain.suites import Suites
from eb_testdeps.record.causes import cause_key
from eb_testdeps.shell.mentions import has_pytest, operators_in, words_in

MAX_CAUSES = 1000
MAX_COMMANDS = 50
MAX_FAILED_TESTS = 2000
_LAST_LINES = 30
_MAX_MESSAGE_CHARS = 300


class Mark(Enum):
    """Something that only EasyBuild, a scheduler or the kernel says."""

    TIME_LIMIT = auto()
    CANCELLED = auto()
    OUT_OF_MEMORY = auto()
    SIGNAL = auto()
    SUCCESS = auto()
    FAILURE_IGNORED = auto()
    TESTS_SKIPPED = auto()
    RUNTEST_IS_TUPLE = auto()
    TEST_STEP_FAILED = auto()


@dataclass
class RunnerOutput:
    """One call of pytest or unittest, as its output shows it."""

    runner: str = 'pytest'
    #: How many tests it was to run; None if it has not said.
    selected: int | None = None
    skipped_files: int = 0
    #: The numbers in its summary, by outcome in the singular. None if it printed no summary.
    counts: dict[str, int] | None = None
    only_last_failed: bool = False
    #: Errors during collection have ended it.
    interrupted: bool = False
    #: The count and an example of each cause, from tracebacks and from the short summary.
    causes: Counter[str] = field(default_factory=Counter)
    short_causes: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)
    #: Each with its message, if the log has one.
    failed_tests: dict[str, str] = field(default_factory=dict)
    #: Of the first few tracebacks.
    headings: list[str] = field(default_factory=list)
    collection_errors: int = 0
    #: The tests in which a worker has crashed.
    crashes: list[str] = field(default_factory=list)
    #: The first fatal error.
    crash: Crash | None = None
    timed_out: bool = False
    stopped_early: bool = False
    in_conftest: bool = False
    usage_error: str = ''

    def count(self, *outcomes: str) -> int:
        """How many tests its summary has with these outcomes."""
        return sum((self.counts or {}).get(outcome, 0) for outcome in outcomes)

    @property
    def failures(self) -> int:
        """How many failures and errors its summary has."""
        return self.count('failed', 'error')

    @property
    def has_failures(self) -> bool:
        """Whether its summary has any; or, if the log lacks that, whether it shows any."""
        return bool(self.failures if self.counts is not None else self.failed_tests or self.causes)

    @property
    def has_died(self) -> bool:
        """Whether a fatal error has ended it before its summary."""
        return self.crash is not None and self.counts is None

    def note_failure(self, test: str, message: str) -> None:
        """Add a test that has failed. The folder of a temporary installation is no part of its name."""
        if len(self.failed_tests) < MAX_FAILED_TESTS:
            self.failed_tests[test.rpartition('site-packages/')[2][:_MAX_MESSAGE_CHARS]] = message[:_MAX_MESSAGE_CHARS]

    def note(self, causes: Counter[str], message: str) -> None:
        """Count a message among `causes` or `short_causes`."""
        if len(message) > _MAX_MESSAGE_CHARS:
            message = f'{message[:_MAX_MESSAGE_CHARS]}...'
        key = cause_key(message)
        if key in self.examples or len(self.examples) < MAX_CAUSES:
            self.examples.setdefault(key, message)
            causes[key] += 1


@dataclass
class LoggedCommand:
    """A shell command that EasyBuild has run. Its text is empty if the log starts after that."""

    text: str = ''
    status: int | None = None
    outputs: deque[RunnerOutput] = field(default_factory=lambda: deque(maxlen=MAX_COMMANDS))

    @property
    def is_test(self) -> bool:
        """Whether it runs pytest or unittest."""
        return bool(self.outputs) or has_pytest(self.text)

    @property
    def retries_failures(self) -> bool:
        """Whether one of its calls is to run only what has failed."""
        return bool({'--last-failed', '--lf'} & words_in(self.text))

    @property
    def may_retry(self) -> bool:
        """Whether a later call may make up for an earlier one."""
        return '||' in operators_in(self.text) or self.retries_failures

    @property
    def is_red(self) -> bool:
        """Whether it has failed, or has tests that failed and that no later call can have made up for."""
        if self.status:
            return True
        if self.outputs and (self.outputs[-1].has_failures or self.outputs[-1].has_died):
            return True
        return any(output.failures for output in self.outputs) and not self.may_retry


@dataclass
class OwnVerdict:
    """What our own easyblock has written into the log."""

    line: str
    is_green: bool
    fix: str | None = None


@dataclass
class LogFacts:
    """All that is kept of a log."""

    easyconfig: str = ''
    #: Those that run pytest, and the last one.
    commands: deque[LoggedCommand] = field(default_factory=lambda: deque(maxlen=MAX_COMMANDS))
    #: Each with the words in which it was said first.
    marks: dict[Mark, str] = field(default_factory=dict)
    ours: OwnVerdict | None = None
    is_easybuild: bool = False
    #: What has ended the build, or was ignored as a failure of its tests.
    error: BuildError | None = None
    suites: Suites = field(default_factory=Suites)
    last_lines: deque[str] = field(default_factory=lambda: deque(maxlen=_LAST_LINES))
