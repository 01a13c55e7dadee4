"""One run of unittest, or of a runner that is built on it, as a session in the ledger."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import unittest
from dataclasses import replace
from pathlib import Path
from typing import Any, Iterator, Mapping, Sequence

from .. import process, protocol, scripts
from ..changed_files import FileWatch
from ..choice import SAMPLE_RULE
from ..crash_capture import CrashCapture
from ..protocol import PLAN_VARIABLE, UNITTEST, Plan
from ..writer import Clock, Guard, Writer
from .cases import Cases
from .results import Listener, failure, passed_over

#: From Python 3.12 on, unittest ends with this status if no test has run.
_NO_TESTS = 5


def start_recording() -> UnittestRecorder | None:
    """Record this run, unless a test of another one has started it."""
    plan = Plan.load(os.environ[PLAN_VARIABLE])
    return None if process.is_started_by_a_test(plan) else UnittestRecorder(plan)


class UnittestRecorder:
    """Lasts from the outermost call of a program, a runner or a suite to its end."""

    def __init__(self, plan: Plan) -> None:
        name = process.new_name(plan)
        stem = os.path.join(plan.ledger, name)
        clock, self._writer = Clock(), Writer(stem)
        self._write, self._guard = self._writer.write, Guard(self._writer)
        self._cases, self._observer = Cases(plan), process.Observer(plan)
        self._listener = Listener(self._cases, self._writer, self._guard, clock)
        self._thread = threading.get_ident()
        self._is_in_suite = self._has_seen_suite = self._has_problem = False
        #: How many tests the runner itself has counted; None until one has come to its end.
        self._runners_count: int | None = None
        self._stopped = ''
        self._mark = Path(process.testing_mark(plan, os.getpid()))
        started = replace(process.started(plan, name, clock.now(), list(map(str, sys.argv))), runner=UNITTEST)
        self._write(started)
        self._write(protocol.Began(targets=[], narrowed=False))
        scripts.note_tests(plan)
        process.unset_variables(plan)
        self._files = FileWatch(plan, started, is_worker=False) if plan.compares_files else None
        self._last_words = CrashCapture(plan, stem)
        self._hidden = process.hide_variables()

    def around(self, entered: Any, arguments: Sequence[Any]) -> contextlib.AbstractContextManager[None]:
        """What is to stand around a call of one of unittest's entrances. A test may use those for its own ends."""
        if self._is_in_suite or threading.get_ident() != self._thread:
            return contextlib.nullcontext()
        if isinstance(entered, unittest.TestSuite):
            return self._around_suite(entered, arguments[0])
        if isinstance(entered, unittest.TextTestRunner):
            return self._around_runner(entered)
        return self._around_program(entered)

    @contextlib.contextmanager
    def _around_program(self, program: Any) -> Iterator[None]:
        """It loads the tests, gives them to a runner, and exits."""
        try:
            yield
        except BaseException as error:
            with self._guard:
                if not hasattr(program, 'test'):
                    self._has_problem = True
                    has_shown_help = isinstance(error, SystemExit) and not {'-h', '--help'}.isdisjoint(sys.argv)
                    problem = protocol.Problem(*failure('error', sys.exc_info())[1:])
                    self._write(protocol.Listing() if has_shown_help else problem)
            if isinstance(error, SystemExit) and error.code == _NO_TESTS and self._cases.part.leaves_out_tests:
                error.code = 0  # a shard may get nothing of one call, and must go on
            raise

    @contextlib.contextmanager
    def _around_runner(self, runner: Any) -> Iterator[None]:
        """A runner may have other processes run the tests. Only its own count then tells of them."""
        results, make = [], runner._makeResult

        def make_and_keep() -> Any:
            results.append(make())
            return results[-1]

        runner._makeResult = make_and_keep
        try:
            yield
        finally:
            del runner._makeResult
            with self._guard:
                self._runners_count = (self._runners_count or 0) + sum(result.testsRun for result in results)

    @contextlib.contextmanager
    def _around_suite(self, suite: Any, result: Any) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            self._is_in_suite = self._has_seen_suite = True
            with self._guard:
                self._cases.take(suite)
                self._write_collected(self._cases.due)
                self._observe()
                stack.enter_context(self._listener.listening_to(result))
                self._mark.touch()
            try:
                yield
            except BaseException as error:
                self._stopped = type(error).__name__
                raise
            finally:
                self._is_in_suite = False
                with self._guard:
                    self._mark.unlink(missing_ok=True)
                if getattr(result, 'shouldStop', False):
                    self._stopped = 'at the first failure' if getattr(result, 'failfast', False) else 'as it was asked'

    def report_unloaded(self, traces: Mapping[str, str]) -> None:
        """Write down the test modules that a runner has passed over, because they could not be loaded."""
        with self._guard:
            self._has_seen_suite = True
            for module, trace in traces.items():
                file = self._cases.file_of(module)
                if self._cases.part.has_file(file):
                    result = passed_over(trace)
                    self._listener.has_failures |= result.outcome == 'error'
                    self._write(protocol.Uncollected(file, *result))
            self._write_collected([])

    def _observe(self) -> None:
        if seen := self._observer.news():
            self._write(seen)

    def close(self) -> None:
        """Write down the end, and leave the process as we found it: a script may run further suites."""
        with self._guard:
            self._observe()
            if self._has_eluded():
                self._write(protocol.Eluded())
            elif not self._has_seen_suite and not self._has_problem:
                self._write(protocol.Collected(complete=True))
            elif not self._stopped:
                self._note_what_was_left_out()
            has_failed = self._listener.has_failures or self._has_problem
            if self._files:
                for changed in self._files.changed_inputs():
                    self._write(changed)
                self._files.end_call(has_failed)
            self._write(protocol.Finished(int(has_failed), self._stopped))
            self._write(protocol.Closed())
        with self._guard:
            os.environ.update(self._hidden)
            self._last_words.close()
            self._writer.close()

    def _note_what_was_left_out(self) -> None:
        """Nothing has stopped the suite, so it has chosen not to start these, or has run others in their place."""
        if left_out := [test for test in self._cases.due if test not in self._listener.reached]:
            self._write_collected([test for test in self._cases.due if test in self._listener.reached], left_out)

    def _write_collected(self, tests: Sequence[str], left_out: Sequence[str] = ()) -> None:
        deselected = {SAMPLE_RULE: self._cases.unsampled, 'code in the suite': left_out}
        self._write(protocol.Collected(complete=True, tests=tests, deselected=deselected))

    def _has_eluded(self) -> bool:
        if self._runners_count is None:
            return not self._has_seen_suite and not self._has_problem
        return self._runners_count > self._listener.started
