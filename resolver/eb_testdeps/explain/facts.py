"""What a log shows: its commands, the output of their test calls, and what EasyBuild or a scheduler has said.

A log may be of any size, so everything that is kept of it has a limit.
"""

from __future__ import annotations

from collections import Counter, deque
from dataclasses import dataclass, field
from enum import Enum, auto

from eb_testdeps.explain.build_errors import BuildError
from eb_testdeps.explain.crash import Crash
from eb_testdeps.explain.step_errors import OutputErrors
from eb_testdeps.explain.suites import Suites
from eb_testdeps.record.causes import cause_key
from eb_testdeps.shell.mentions import has_pytest, operators_in, words_in

MAX_CAUSES = 1000
MAX_COMMANDS = 50
MAX_FAILED_TESTS = 2000
_MAX_HEADINGS = 3
_MAX_MESSAGE_CHARS = 300
_MAX_WORKER_CRASHES = 100
_LAST_LINES = 30


class Notice(Enum):
    """A kind of message that only EasyBuild, a scheduler or the kernel writes."""

    TIME_LIMIT = auto()
    CANCELLED = auto()
    OUT_OF_MEMORY = auto()
    SIGNAL = auto()
    SUCCESS = auto()
    FAILURE_IGNORED = auto()
    ONLY_REPORTED = auto()
    TESTS_SKIPPED = auto()
    RUNTEST_IS_TUPLE = auto()
    TEST_STEP_FAILED = auto()


@dataclass
class RunnerOutput:
    """One call of pytest or unittest, as its output shows it."""

    runner: str = 'pytest'
    #: How many tests the call was to run; None if it has not said.
    selected: int | None = None
    skipped_files: int = 0
    #: The numbers in the summary, by outcome in the singular. None if the call printed no summary.
    counts: dict[str, int] | None = None
    #: The call is a retry with --last-failed.
    only_last_failed: bool = False
    #: Errors during collection have ended the call.
    interrupted: bool = False
    #: How often each error occurs in the tracebacks, by its `cause_key`.
    causes: Counter[str] = field(default_factory=Counter)
    #: How often each error occurs in pytest's short summary, by its `cause_key`.
    short_causes: Counter[str] = field(default_factory=Counter)
    #: The first message with each `cause_key`.
    examples: dict[str, str] = field(default_factory=dict)
    #: The message of each failed test; an empty one if the log has none.
    failed_tests: dict[str, str] = field(default_factory=dict)
    #: The headings of the first few tracebacks.
    headings: list[str] = field(default_factory=list)
    collection_errors: int = 0
    #: The tests in which a pytest-xdist worker has crashed.
    worker_crashes: list[str] = field(default_factory=list)
    #: The first fatal error.
    crash: Crash | None = None
    #: pytest-timeout has announced a timeout.
    timed_out: bool = False
    #: -x or --maxfail has ended the call.
    stopped_early: bool = False
    #: A conftest.py could not be imported.
    conftest_failed: bool = False
    #: Why pytest could not start.
    usage_error: str = ''

    def count(self, *outcomes: str) -> int:
        """How many tests the summary has with these outcomes."""
        if self.counts is None:
            return 0
        return sum(self.counts.get(outcome, 0) for outcome in outcomes)

    @property
    def failures(self) -> int:
        """How many failures and errors the summary has."""
        return self.count('failed', 'error')

    @property
    def has_failures(self) -> bool:
        """Whether the summary has failures; or, if the log lacks the summary, whether the output shows any."""
        if self.counts is not None:
            return bool(self.failures)
        return bool(self.failed_tests or self.causes)

    @property
    def has_died(self) -> bool:
        """Whether a fatal error has ended the call before its summary."""
        return self.crash is not None and self.counts is None

    def add_failed_test(self, test: str, message: str) -> None:
        if len(self.failed_tests) < MAX_FAILED_TESTS:
            # The folder of a temporary installation is no part of a test's name.
            name = test.rpartition('site-packages/')[2]
            self.failed_tests[name[:_MAX_MESSAGE_CHARS]] = message[:_MAX_MESSAGE_CHARS]

    def add_heading(self, heading: str) -> None:
        if len(self.headings) < _MAX_HEADINGS:
            self.headings.append(heading[:200])

    def add_worker_crash(self, test: str) -> None:
        if test not in self.worker_crashes and len(self.worker_crashes) < _MAX_WORKER_CRASHES:
            self.worker_crashes.append(test)

    def add_traceback_error(self, message: str) -> None:
        self._count_error(self.causes, message)

    def add_short_summary_error(self, message: str) -> None:
        self._count_error(self.short_causes, message)

    def _count_error(self, counter: Counter[str], message: str) -> None:
        if len(message) > _MAX_MESSAGE_CHARS:
            message = f'{message[:_MAX_MESSAGE_CHARS]}...'
        key = cause_key(message)
        if key in self.examples or len(self.examples) < MAX_CAUSES:
            self.examples.setdefault(key, message)
            counter[key] += 1


@dataclass
class LoggedCommand:
    """A shell command that EasyBuild has run."""

    #: Empty if the log starts after the command does.
    text: str = ''
    status: int | None = None
    outputs: deque[RunnerOutput] = field(default_factory=lambda: deque(maxlen=MAX_COMMANDS))
    #: A verdict of ours covers the command. Its output alone misleads: our plugin selects tests unseen by pytest.
    has_our_verdict: bool = False

    @property
    def is_test(self) -> bool:
        """Whether the command runs pytest or unittest."""
        return bool(self.outputs) or has_pytest(self.text)

    @property
    def retries_failures(self) -> bool:
        """Whether one of the command's calls is to run only what has failed."""
        return bool({'--last-failed', '--lf'} & words_in(self.text))

    @property
    def may_retry(self) -> bool:
        """Whether a later call may make up for an earlier one."""
        return '||' in operators_in(self.text) or self.retries_failures

    @property
    def has_failed(self) -> bool:
        """Whether the command has failed, or has failed tests that no later call can have made up for."""
        if self.status:
            return True
        if not self.outputs:
            return False
        last = self.outputs[-1]
        if last.has_failures or last.has_died:
            return True
        return any(output.failures for output in self.outputs) and not self.may_retry


@dataclass
class LoggedVerdict:
    """The verdict that one of our easyblocks has written into the log."""

    line: str
    is_green: bool
    fix: str | None = None
    #: How many tests have each outcome; empty if the log does not say.
    counts: dict[str, int] = field(default_factory=dict)


@dataclass
class LogFacts:
    """All that is kept of a log."""

    #: The name of the easyconfig's file; empty if the log does not show it.
    easyconfig: str = ''
    #: The commands that run tests, and the last command.
    commands: deque[LoggedCommand] = field(default_factory=lambda: deque(maxlen=MAX_COMMANDS))
    #: The text of the first notice of each kind; for a signal, its number.
    notices: dict[Notice, str] = field(default_factory=dict)
    verdict: LoggedVerdict | None = None
    #: Some line is sure to be EasyBuild's.
    is_easybuild: bool = False
    #: The error that has ended the build, or was ignored as a failure of its tests.
    error: BuildError | None = None
    #: The error in the output of the last command that has failed.
    failed_output: OutputErrors = field(default_factory=OutputErrors)
    suites: Suites = field(default_factory=Suites)
    last_lines: deque[str] = field(default_factory=lambda: deque(maxlen=_LAST_LINES))
