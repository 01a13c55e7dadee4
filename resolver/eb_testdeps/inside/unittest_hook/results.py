"""From what unittest tells its result object to each test's one outcome in the ledger."""

from __future__ import annotations

import contextlib
import re
import traceback
import unittest
from dataclasses import dataclass
from threading import RLock, get_ident
from typing import Any, Callable, Iterator

from .. import protocol
from ..process import VariableWatch
from ..reports import Result, first_lines, shortened
from ..writer import Clock, Guard, Writer
from .cases import Cases, stands_for_module

_PASSED = Result('passed')
_FAILURES = ('failed', 'error')
#: The loader, and testtools, put the real traceback into the message of an error of their own.
_HOLDS_TRACEBACK = re.compile(
    r'(\w+: Failed to (import test|call load_tests|access attr)|[\w.]*_StringException).*  File "', re.S
)


def failure(outcome: str, error: Any) -> Result:
    """The result for an exception, as `sys.exc_info` gives it. testtools may give none."""
    if error is None:
        return Result(outcome)
    kind, value, trace = error
    while trace and '__unittest' in trace.tb_frame.f_globals:
        trace = trace.tb_next
    said = ''.join(line for line in traceback.format_exception_only(kind, value) if not line.startswith(' '))
    if _HOLDS_TRACEBACK.match(said):
        return Result(outcome, first_lines(_after_last_frame(said)), shortened(said))
    return Result(outcome, first_lines(said), shortened(''.join(traceback.format_exception(kind, value, trace))))


def passed_over(trace: str) -> Result:
    """The result for a module that a runner has left out after this traceback.

    It has skipped if it lacks a whole package, or has given up by a `raise` statement. Anything else is an accident.
    """
    message = first_lines(_after_last_frame(trace))
    statement = ''.join(trace.rpartition('\n  File "')[2].splitlines()[1:2])
    if statement.lstrip().startswith('raise ') or re.search(r"No module named '\w+'", message):
        return Result('skipped', message)
    return Result('error', message, shortened(trace))


def _after_last_frame(text: str) -> str:
    """The error at the end of a traceback."""
    lines = text.rpartition('\n  File "')[2].splitlines()[1:]
    return '\n'.join(line for line in lines if not line.startswith(' '))


@dataclass
class _Running:
    """A test that has started."""

    case: Any
    id: str
    began: float
    result: Result | None = None


class Listener:
    """Hears what the runner's own result object does. Its public methods are those of `TestResult`."""

    def __init__(self, cases: Cases, writer: Writer, guard: Guard, clock: Clock) -> None:
        self._cases, self._write, self._guard, self._clock = cases, writer.write, guard, clock
        self._variables = VariableWatch()
        #: How many tests have started; and the ids of those, and of the ones that have an outcome without that.
        self.started = 0
        self.reached: set[str] = set()
        self.has_failures = False
        #: For each thread. A death is put down only to a test of the first one.
        self._running: dict[int, _Running] = {}
        self._first_thread, self._lock = get_ident(), RLock()

    @contextlib.contextmanager
    def listening_to(self, result: Any) -> Iterator[None]:
        """Stand behind a result object's methods for a time."""
        names = [name for name in vars(Listener) if name.startswith(('add', 'start', 'stop')) and hasattr(result, name)]
        own = {name: vars(result)[name] for name in names if name in vars(result)}
        vars(result).update({name: self._behind(getattr(result, name), getattr(self, name)) for name in names})
        try:
            yield
        finally:
            for name in names:
                vars(result).pop(name, None)
            vars(result).update(own)

    def _behind(self, theirs: Callable[..., Any], ours: Callable[..., None]) -> Callable[..., Any]:
        """testtools first tries each method with `details`, and calls it again without if it refuses those."""

        def both(*args: Any, **kwargs: Any) -> Any:
            answer = theirs(*args, **kwargs)
            with self._guard, self._lock:
                ours(*args, *(value for name, value in kwargs.items() if name != 'details'))
            return answer

        return both

    def startTest(self, test: Any) -> None:
        """Write down a test's start, so that a death from here on is known to be that test's."""
        self.started += 1
        if get_ident() in self._running:  # the test runs another one, with the same result object
            return
        running = self._running[get_ident()] = _Running(test, self._cases.begin(test), self._clock.seconds())
        self.reached.add(running.id)
        if not stands_for_module(test) and get_ident() == self._first_thread:
            self._write(protocol.TestStarted(running.id))
        self._variables.changes()  # those are not this test's

    def stopTest(self, test: Any) -> None:
        """Write down its outcome. It has none if Ctrl-C has ended it."""
        running = self._running.get(get_ident())
        if running is None or running.case is not test:
            return
        del self._running[get_ident()]
        result, seconds = running.result, round(self._clock.seconds() - running.began, 4)
        if stands_for_module(test) or get_ident() != self._first_thread:
            if result:
                self._report(test, running.id, result, seconds)
        elif result:
            self._write(protocol.TestEnded(result.outcome, seconds, result.message, result.detail, self._clock.now()))
        else:
            self._write(protocol.Deferred())
        if variables := self._variables.changes():
            self._write(protocol.LeftBehind(running.id, variables))

    def addSuccess(self, test: Any) -> None:
        """A test has passed."""
        self._note(test, _PASSED)

    def addFailure(self, test: Any, error: Any = None) -> None:
        """An assertion has failed."""
        self._note(test, failure('failed', error))

    def addError(self, test: Any, error: Any = None) -> None:
        """A test or a fixture has raised another exception."""
        self._note(test, failure('error', error))

    def addSkip(self, test: Any, reason: Any = '') -> None:
        """A test, a subtest or a fixture has skipped."""
        self._note(test, Result('skipped', shortened(str(reason))))

    def addExpectedFailure(self, test: Any, error: Any = None) -> None:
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
        self.has_failures |= result.outcome in _FAILURES
        running = self._running.get(get_ident())
        if running is None:
            self._outside_a_test(test, result)
        elif running.result is None or running.result.outcome not in _FAILURES:
            is_skipped_subtest = result.outcome == 'skipped' and test is not running.case
            running.result = (running.result or result) if is_skipped_subtest else result

    def _outside_a_test(self, test: Any, result: Result) -> None:
        """A fixture's result goes to each test that it keeps from running. Python 3.12.1 starts no test that skips."""
        if isinstance(test, unittest.TestCase):
            tests = [self._cases.begin(test)]
        else:
            fixture, held = self._cases.of_fixture(test)
            tests = [each for each in held if each not in self.reached] or [fixture]
        for each in tests:
            self._report(test, each, result, 0.0)
        self.reached.update(tests)

    def _report(self, case: Any, test: str, result: Result, seconds: float) -> None:
        if stands_for_module(case):
            self._write(protocol.Uncollected(test, *result))
        else:
            self._write(protocol.Reported(test, result.outcome, seconds, result.message, result.detail))
