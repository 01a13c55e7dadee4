"""From what unittest tells its result object to each test's one outcome in the ledger."""

from __future__ import annotations

import contextlib
import re
import traceback
import unittest
from typing import Any, Callable, Iterator

from . import protocol
from .process import VariableWatch
from .reports import Result, first_lines, shortened
from .unittest_cases import Cases, stands_for_module
from .writer import Clock, Guard, Writer

_PASSED = Result('passed')
#: The loader puts the real traceback into the message of an error of its own.
_LOADERS_ERROR = re.compile(r'Failed to (?:import test module|call load_tests|access attribute).*\n(?:.*\n)*?(?=\S)')


def failure(outcome: str, error: Any) -> Result:
    """The result for an exception, as `sys.exc_info` gives it."""
    kind, value, trace = error
    while trace and '__unittest' in trace.tb_frame.f_globals:
        trace = trace.tb_next
    said = str(value)
    if _LOADERS_ERROR.match(said):
        return Result(outcome, first_lines(_after_last_frame(said)), shortened(said))
    detail = ''.join(traceback.format_exception(kind, value, trace))
    return Result(outcome, first_lines(f'{kind.__name__}: {said}' if said else kind.__name__), shortened(detail))


def _after_last_frame(text: str) -> str:
    """The error at the end of a traceback."""
    lines = text.rpartition('\n  File "')[2].splitlines()[1:]
    return '\n'.join(line for line in lines if not line.startswith(' '))


class Listener:
    """Hears of each test before the runner's own result object does. Its public methods are those of `TestResult`."""

    def __init__(self, cases: Cases, writer: Writer, guard: Guard, clock: Clock) -> None:
        self._cases, self._write, self._guard, self._clock = cases, writer.write, guard, clock
        self._variables = VariableWatch()
        #: How many tests have started, and the ids of those that have an outcome.
        self.started = 0
        self._ended: set[str] = set()
        self.has_failures = False
        self._running: Any = None
        self._id, self._began = '', 0.0
        self._result: Result | None = None

    @contextlib.contextmanager
    def listening_to(self, result: Any) -> Iterator[None]:
        """Stand in front of a result object's methods for a time."""
        names = [name for name in vars(Listener) if name.startswith(('add', 'start', 'stop')) and hasattr(result, name)]
        own = {name: vars(result)[name] for name in names if name in vars(result)}
        vars(result).update({name: self._in_front_of(getattr(result, name), getattr(self, name)) for name in names})
        try:
            yield
        finally:
            for name in names:
                vars(result).pop(name, None)
            vars(result).update(own)

    def _in_front_of(self, theirs: Callable[..., Any], ours: Callable[..., None]) -> Callable[..., Any]:
        def both(*args: Any, **kwargs: Any) -> Any:
            with self._guard:
                ours(*args, *kwargs.values())
            return theirs(*args, **kwargs)

        return both

    def startTest(self, test: Any) -> None:
        """Write down a test's start, so that a death from here on is known to be that test's."""
        if self._running is not None:  # the test runs another one, with the same result object
            self.started += 1
            return
        self._running, self._id, self._result = test, self._cases.begin(test), None
        self._began = self._clock.seconds()
        self.started += 1
        if not stands_for_module(test):
            self._write(protocol.TestStarted(self._id))
        self._variables.changes()  # those are not this test's

    def stopTest(self, test: Any) -> None:
        """Write down its outcome. It has none if Ctrl-C has ended it."""
        if test is not self._running:
            return
        self._running, result = None, self._result
        if result is None:
            self._write(protocol.Deferred())
        elif stands_for_module(test):
            self._write(protocol.Uncollected(self._id, *result))
        else:
            seconds = round(self._clock.seconds() - self._began, 4)
            self._write(protocol.TestEnded(result.outcome, seconds, result.message, result.detail, self._clock.now()))
        self._ended.add(self._id)
        if variables := self._variables.changes():
            self._write(protocol.LeftBehind(self._id, variables))

    def addSuccess(self, test: Any) -> None:
        """A test has passed."""
        self._note(test, _PASSED)

    def addFailure(self, test: Any, error: Any) -> None:
        """An assertion has failed."""
        self._note(test, failure('failed', error))

    def addError(self, test: Any, error: Any) -> None:
        """A test or a fixture has raised another exception."""
        self._note(test, failure('error', error))

    def addSkip(self, test: Any, reason: Any) -> None:
        """A test, a subtest or a fixture has skipped."""
        self._note(test, Result('skipped', shortened(str(reason))))

    def addExpectedFailure(self, test: Any, error: Any) -> None:
        """A test has failed as it was marked to."""
        self._note(test, Result('xfailed'))

    def addUnexpectedSuccess(self, test: Any) -> None:
        """unittest takes this for a failure."""
        self._note(test, Result('failed', 'it is marked as an expected failure, but has passed'))

    def addSubTest(self, test: Any, subtest: Any, error: Any) -> None:
        """A test fails with the first of its subtests that does."""
        if error is None:
            self._note(test, _PASSED)
            return
        result = failure('failed' if issubclass(error[0], test.failureException) else 'error', error)
        self._note(test, result._replace(detail=f'{subtest}\n{result.detail}'))

    def _note(self, test: Any, result: Result) -> None:
        is_failure = result.outcome in ('failed', 'error')
        self.has_failures |= is_failure
        if self._running is None:
            self._outside_a_test(test, result)
        elif self._result is None or self._result.outcome not in ('failed', 'error'):
            is_skipped_subtest = result.outcome == 'skipped' and test is not self._running
            self._result = (self._result or result) if is_skipped_subtest else result

    def _outside_a_test(self, test: Any, result: Result) -> None:
        """A fixture's result goes to each test that it keeps from running. Python 3.12.1 starts no test that skips."""
        if isinstance(test, unittest.TestCase):
            tests = [self._cases.begin(test)]
        else:
            fixture, held = self._cases.of_fixture(test)
            tests = [each for each in held if each not in self._ended] or [fixture]
        for each in tests:
            if stands_for_module(test):
                self._write(protocol.Uncollected(each, *result))
            else:
                self._write(protocol.Reported(each, result.outcome, 0.0, result.message, result.detail))
        self._ended.update(tests)
