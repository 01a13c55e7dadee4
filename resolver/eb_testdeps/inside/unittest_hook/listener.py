"""Follow what unittest tells its `TestResult`, and write one outcome for each test to the ledger."""

from __future__ import annotations

import contextlib
import unittest
from dataclasses import dataclass
from threading import RLock, get_ident
from typing import Any, Callable, Iterator

from .. import protocol
from ..environment import VariableWatch
from ..results import PASSED, Result, shortened
from ..writer import Clock, Guard, Writer
from .cases import CaseRegistry, is_module_stand_in
from .tracebacks import result_of_exception

#: The methods of `TestResult` that `Listener` has too.
_RESULT_METHODS = (
    'startTest',
    'stopTest',
    'addSuccess',
    'addFailure',
    'addError',
    'addSkip',
    'addExpectedFailure',
    'addUnexpectedSuccess',
    'addSubTest',
)
_FAILURES = ('failed', 'error')


@dataclass
class _RunningTest:
    case: Any
    id: str
    began: float
    result: Result | None = None


class Listener:
    """Receives a copy of each call to the runner's own `TestResult`, through methods of the same names."""

    def __init__(self, cases: CaseRegistry, writer: Writer, guard: Guard, clock: Clock) -> None:
        self._cases = cases
        self._write = writer.write
        self._guard = guard
        self._clock = clock
        self._variable_watch = VariableWatch()

        self.started_count = 0
        #: The ids of the tests that have started, or have got an outcome without starting.
        self.reached: set[str] = set()
        self.has_failures = False

        self._running_by_thread: dict[int, _RunningTest] = {}
        #: The ledger has one running test at a time, so only this thread's tests can be blamed for a crash.
        self._main_thread = get_ident()
        self._lock = RLock()

    @contextlib.contextmanager
    def listening_to(self, test_result: Any) -> Iterator[None]:
        """Wrap the methods of a `TestResult` while the block runs."""
        attributes = vars(test_result)
        wrappers = {}
        for name in _RESULT_METHODS:
            if hasattr(test_result, name):
                wrappers[name] = self._wrap(getattr(test_result, name), getattr(self, name))
        replaced = {name: attributes[name] for name in wrappers if name in attributes}
        attributes.update(wrappers)
        try:
            yield
        finally:
            for name in wrappers:
                vars(test_result).pop(name, None)
            vars(test_result).update(replaced)

    def _wrap(self, original: Callable[..., Any], listener_method: Callable[..., None]) -> Callable[..., Any]:
        def call_both(*args: Any, **kwargs: Any) -> Any:
            # The original comes first: testtools tries each method with `details`, and again without if that raises.
            return_value = original(*args, **kwargs)
            with self._guard, self._lock:
                keyword_values = [value for name, value in kwargs.items() if name != 'details']
                listener_method(*args, *keyword_values)
            return return_value

        return call_both

    def startTest(self, case: Any) -> None:
        """Record a test's start, so that a crash from here on is known to be that test's."""
        self.started_count += 1
        thread = get_ident()
        if thread in self._running_by_thread:  # the running test runs another one, with the same `TestResult`
            return
        running = _RunningTest(case, id=self._cases.take_id(case), began=self._clock.perf_counter())
        self._running_by_thread[thread] = running
        self.reached.add(running.id)
        if self._has_start_event(case):
            self._write(protocol.TestStarted(running.id))
        self._variable_watch.take_changes()  # earlier changes are not this test's

    def stopTest(self, case: Any) -> None:
        """Record a test's outcome. A test that Ctrl-C has ended has none."""
        thread = get_ident()
        running = self._running_by_thread.get(thread)
        if running is None or running.case is not case:
            return
        del self._running_by_thread[thread]

        result = running.result
        seconds = round(self._clock.perf_counter() - running.began, 4)
        if not self._has_start_event(case):
            if result:
                self._write_without_start(case, running.id, result, seconds)
        elif result:
            self._write(protocol.TestEnded(result.outcome, seconds, result.message, result.detail, self._clock.now()))
        else:
            self._write(protocol.Deferred())

        changed_variables = self._variable_watch.take_changes()
        if changed_variables:
            self._write(protocol.LeftBehind(running.id, changed_variables))

    def addSuccess(self, case: Any) -> None:
        self._add_result(case, PASSED)

    def addFailure(self, case: Any, exc_info: Any = None) -> None:
        self._add_result(case, result_of_exception('failed', exc_info))

    def addError(self, case: Any, exc_info: Any = None) -> None:
        self._add_result(case, result_of_exception('error', exc_info))

    def addSkip(self, case: Any, reason: Any = '') -> None:
        self._add_result(case, Result('skipped', shortened(str(reason))))

    def addExpectedFailure(self, case: Any, exc_info: Any = None) -> None:
        self._add_result(case, Result('xfailed'))

    def addUnexpectedSuccess(self, case: Any) -> None:
        """Count the test as failed, as unittest does."""
        self._add_result(case, Result('failed', 'it is marked as an expected failure, but has passed'))

    def addSubTest(self, case: Any, subtest: Any, exc_info: Any) -> None:
        """Give a test the result of a subtest. The first subtest that fails decides."""
        if exc_info is None:
            self._add_result(case, PASSED)
            return
        outcome = 'failed' if issubclass(exc_info[0], case.failureException) else 'error'
        result = result_of_exception(outcome, exc_info)
        self._add_result(case, result._replace(detail=f'{subtest}\n{result.detail}'))

    def _has_start_event(self, case: Any) -> bool:
        """Whether a test of the current thread is recorded as a `TestStarted` and a `TestEnded`."""
        return not is_module_stand_in(case) and get_ident() == self._main_thread

    def _add_result(self, case: Any, result: Result) -> None:
        """Take in a result for `case`, which is a test, a subtest or the stand-in for a fixture."""
        if result.outcome in _FAILURES:
            self.has_failures = True
        running = self._running_by_thread.get(get_ident())
        if running is None:
            self._add_result_outside_test(case, result)
            return
        if running.result is not None:
            is_skipped_subtest = result.outcome == 'skipped' and case is not running.case
            if running.result.outcome in _FAILURES or is_skipped_subtest:
                return
        running.result = result

    def _add_result_outside_test(self, case: Any, result: Result) -> None:
        if isinstance(case, unittest.TestCase):  # Python 3.12.1 does not start a test that skips
            tests = [self._cases.take_id(case)]
        else:
            # A fixture's result goes to each test that it keeps from running, or else to the fixture itself.
            fixture = self._cases.fixture_of(case)
            tests = [test for test in fixture.dependent_tests if test not in self.reached]
            if not tests:
                tests = [fixture.id]
        for test in tests:
            self._write_without_start(case, test, result, seconds=0.0)
        self.reached.update(tests)

    def _write_without_start(self, case: Any, test: str, result: Result, seconds: float) -> None:
        if is_module_stand_in(case):
            self._write(protocol.Uncollected(test, result.outcome, result.message, result.detail))
        else:
            self._write(protocol.Reported(test, result.outcome, seconds, result.message, result.detail))
