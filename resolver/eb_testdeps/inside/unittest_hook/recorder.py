"""Write one run of unittest, or of a runner that is built on it, to the ledger as a session."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import unittest
from pathlib import Path
from typing import Any, Iterator, Mapping, Sequence

from .. import environment, process, protocol, scripts
from ..changed_files import FileWatch
from ..choice import SAMPLE_RULE
from ..crash_capture import CrashCapture
from ..observation import Observer
from ..protocol import PLAN_VARIABLE, UNITTEST, Plan
from ..writer import Clock, Guard, Writer
from .cases import CaseRegistry
from .listener import Listener
from .tracebacks import result_of_exception, result_of_load_failure

#: From Python 3.12 on, unittest exits with this status if no test has run.
_NO_TESTS_STATUS = 5


def start_recording() -> UnittestRecorder | None:
    """Record this run, unless a test of another run has started it."""
    plan = Plan.load(os.environ[PLAN_VARIABLE])
    if process.is_started_by_a_test(plan):
        return None
    return UnittestRecorder(plan)


class UnittestRecorder:
    """Records the outermost call of a `TestProgram`, a `TextTestRunner` or a `TestSuite`."""

    def __init__(self, plan: Plan) -> None:
        name = process.new_name(plan)
        stem = os.path.join(plan.ledger, name)
        clock = Clock()
        self._writer = Writer(stem)
        self._write = self._writer.write
        self._guard = Guard(self._writer)
        self._cases = CaseRegistry(plan)
        self._observer = Observer(plan)
        self._listener = Listener(self._cases, self._writer, self._guard, clock)
        self._suite_marker = Path(process.suite_marker_path(plan, os.getpid()))

        self._thread = threading.get_ident()
        self._is_in_suite = False
        self._has_seen_suite = False
        #: Whether the `TestProgram` has ended before it had loaded its tests.
        self._has_failed_to_load = False
        #: How many tests the runner itself has counted; None until a runner has finished.
        self._runner_test_count: int | None = None
        #: Why the suite has stopped early; empty if it has not.
        self._stop_reason = ''

        arguments = [str(argument) for argument in sys.argv]
        started = process.started_event(plan, runner=UNITTEST, session=name, now=clock.now(), arguments=arguments)
        self._write(started)
        self._write(protocol.Began(targets=[], narrowed=False))
        scripts.mark_tests_reached(plan)
        self._file_watch: FileWatch | None = None
        if plan.compares_files:
            self._file_watch = FileWatch(plan, started, is_worker=False)
        self._crash_capture = CrashCapture(plan, stem)
        self._hidden_variables = environment.hide_our_variables()

    def around_call(self, instance: Any, arguments: Sequence[Any]) -> contextlib.AbstractContextManager[None]:
        """The context manager for a call of a wrapped method of `instance`, which is a program, a runner or a suite."""
        # An inner suite is part of the outer one, and a test may run suites for its own ends.
        if self._is_in_suite or threading.get_ident() != self._thread:
            return contextlib.nullcontext()
        if isinstance(instance, unittest.TestSuite):
            return self._around_suite(instance, result=arguments[0])
        if isinstance(instance, unittest.TextTestRunner):
            return self._around_runner(instance)
        return self._around_program(instance)

    def record_load_failures(self, tracebacks: Mapping[str, str]) -> None:
        """Record the test modules that a runner has left out because they failed to load, given their tracebacks."""
        with self._guard:
            self._has_seen_suite = True
            for module, traceback_text in tracebacks.items():
                file = self._cases.file_id_of(module)
                if not self._cases.part.has_file(file):
                    continue
                result = result_of_load_failure(traceback_text)
                if result.outcome == 'error':
                    self._listener.has_failures = True
                self._write(protocol.Uncollected(file, result.outcome, result.message, result.detail))
            self._write_collected([])

    def close(self) -> None:
        """Record the end of the run, and leave the process as we found it, because a script may run further suites."""
        with self._guard:
            self._write_observations()
            if self._has_missed_tests():
                self._write(protocol.Eluded())
            elif not self._has_seen_suite and not self._has_failed_to_load:
                self._write(protocol.Collected(complete=True))
            elif not self._stop_reason:
                self._deselect_unreached_tests()

            has_failed = self._listener.has_failures or self._has_failed_to_load
            if self._file_watch:
                for event in self._file_watch.changed_inputs():
                    self._write(event)
                self._file_watch.end_call(has_failed=has_failed)
            self._write(protocol.Finished(status=1 if has_failed else 0, stopped=self._stop_reason))
            self._write(protocol.Closed())
        with self._guard:
            os.environ.update(self._hidden_variables)
            self._crash_capture.close()
            self._writer.close()

    @contextlib.contextmanager
    def _around_program(self, program: Any) -> Iterator[None]:
        """Watch `TestProgram.__init__`, which loads the tests, gives them to a runner, and exits."""
        try:
            yield
        except BaseException as error:
            with self._guard:
                has_loaded_tests = hasattr(program, 'test')
                if not has_loaded_tests:
                    self._record_failure_to_load(error)
            if isinstance(error, SystemExit) and error.code == _NO_TESTS_STATUS and self._cases.part.leaves_out_tests:
                error.code = 0  # a shard may get no test of one call, and must go on
            raise

    def _record_failure_to_load(self, error: BaseException) -> None:
        self._has_failed_to_load = True
        has_help_option = '-h' in sys.argv or '--help' in sys.argv
        if isinstance(error, SystemExit) and has_help_option:
            self._write(protocol.Listing())
        else:
            result = result_of_exception('error', (type(error), error, error.__traceback__))
            self._write(protocol.Problem(result.message, result.detail))

    @contextlib.contextmanager
    def _around_runner(self, runner: Any) -> Iterator[None]:
        """Take the runner's own count of tests, which is the only sign of tests that it runs in other processes."""
        results = []
        make_result = runner._makeResult

        def make_and_keep_result() -> Any:
            result = make_result()
            results.append(result)
            return result

        runner._makeResult = make_and_keep_result
        try:
            yield
        finally:
            del runner._makeResult
            with self._guard:
                test_count = sum(result.testsRun for result in results)
                self._runner_test_count = (self._runner_test_count or 0) + test_count

    @contextlib.contextmanager
    def _around_suite(self, suite: Any, result: Any) -> Iterator[None]:
        """Select and list a suite's tests, and listen to the `TestResult` while they run."""
        with contextlib.ExitStack() as stack:
            self._is_in_suite = True
            self._has_seen_suite = True
            with self._guard:
                self._cases.add_suite(suite)
                self._write_collected(self._cases.due)
                self._write_observations()
                stack.enter_context(self._listener.listening_to(result))
                self._suite_marker.touch()
            try:
                yield
            except BaseException as error:
                self._stop_reason = type(error).__name__
                raise
            finally:
                self._is_in_suite = False
                with self._guard:
                    self._suite_marker.unlink(missing_ok=True)
                if getattr(result, 'shouldStop', False):
                    is_failfast = getattr(result, 'failfast', False)
                    self._stop_reason = 'at the first failure' if is_failfast else 'as it was asked'

    def _has_missed_tests(self) -> bool:
        """Whether the runner has run tests where the listener could not see them."""
        if self._runner_test_count is None:
            return not self._has_seen_suite and not self._has_failed_to_load
        return self._runner_test_count > self._listener.started_count

    def _deselect_unreached_tests(self) -> None:
        """List the tests anew, with those that never started as deselected.

        Nothing has stopped the suite, so it has chosen not to start these tests, or has run others in their place.
        """
        reached = self._listener.reached
        unreached_tests = [test for test in self._cases.due if test not in reached]
        if unreached_tests:
            reached_tests = [test for test in self._cases.due if test in reached]
            self._write_collected(reached_tests, unreached_tests)

    def _write_collected(self, tests: Sequence[str], unreached_tests: Sequence[str] = ()) -> None:
        deselected = {SAMPLE_RULE: self._cases.outside_sample, 'code in the suite': unreached_tests}
        self._write(protocol.Collected(complete=True, tests=tests, deselected=deselected))

    def _write_observations(self) -> None:
        event = self._observer.poll()
        if event:
            self._write(event)
