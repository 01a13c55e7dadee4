"""The pytest hooks that write the ledger. The body of each runs under a `Guard`, so that none can fail the tests."""

from __future__ import annotations

import os
import re
import sys
from typing import Any, Generator, NamedTuple

import pytest

from .. import environment, process, protocol, scripts
from ..changed_files import FileWatch
from ..crash_capture import CrashCapture
from ..observation import Observer
from ..protocol import PARENT_VARIABLE, PLAN_VARIABLE, PYTEST, Plan
from ..results import Result, shortened
from ..writer import Clock, Guard, Writer
from .build import BuildImports
from .exit_status import ExitStatusWatch, with_final_status
from .missing_packages import MissingPackagePlugin
from .reports import RERUN_OUTCOMES, result_of, updated_result, was_raised_in
from .selection import Selector
from .workers import WORKER_VARIABLE, SlotAllocator, worker_down_event

HookWrapper = Generator[None, Any, None]

#: With one of these options, pytest runs no test.
_LISTING_OPTIONS = (
    'collectonly',
    'help',
    'markers',
    'setuponly',
    'setupplan',
    'showfixtures',
    'show_fixtures_per_test',
    'version',
    'cacheshow',
)
#: The values of xdist's and pytest's options with which one process runs all tests.
_SINGLE_PROCESS_OPTIONS = {'numprocesses': 0, 'dist': 'no', 'distload': False, 'tx': [], 'maxfail': 0}
#: The suffix of an empty file that says that a process has begun its session.
_BEGUN_FILE = '.begun'

#: The recorder of the pytest call that is running in this process.
_active_recorder: Recorder | None = None


def start_recording(config: pytest.Config) -> Recorder | None:
    """Record this pytest call, unless a test or a hook of another call has started it."""
    global _active_recorder
    plan = Plan.load(os.environ[PLAN_VARIABLE])
    if _active_recorder:
        return None
    parent = os.environ.get(PARENT_VARIABLE)
    is_worker = bool(parent) and WORKER_VARIABLE in os.environ
    if parent and not is_worker and os.path.exists(os.path.join(plan.ledger, parent + _BEGUN_FILE)):
        return None
    if process.is_started_by_a_test(plan):
        return None
    _active_recorder = Recorder(plan, config, parent=parent, is_worker=is_worker)
    return _active_recorder


class _PartialResult(NamedTuple):
    """What the reports so far say about a test that a plugin runs in its own way."""

    result: Result | None = None
    seconds: float = 0.0


class Recorder:
    """A pytest plugin that records one process: a whole call, or the controller or a worker of an xdist call.

    `parent` is the name of the pytest process that has started this one.
    """

    def __init__(self, plan: Plan, config: pytest.Config, *, parent: str | None, is_worker: bool) -> None:
        self._plan = plan
        self._config = config
        self._is_worker = is_worker
        self._name = process.new_name(plan)
        self._session_name = parent if parent and is_worker else self._name
        self._stem = os.path.join(plan.ledger, self._name)

        self._clock = Clock()
        writer = Writer(self._stem)
        self._write = writer.write
        self._guard = Guard(writer)
        self._selector = Selector(plan, config, self._guard)
        self._slots = SlotAllocator(plan, controller=self._name)
        self._observer = Observer(plan)
        self._exit_status_watch = ExitStatusWatch()
        self._variable_watch = environment.VariableWatch()

        # These are created later, some of them only if the plan asks for them.
        self._crash_capture: CrashCapture | None = None
        self._build_imports: BuildImports | None = None
        self._file_watch: FileWatch | None = None
        self._missing_package_plugin: MissingPackagePlugin | None = None

        # The state of the session.
        self._step_began = os.stat(os.path.join(plan.ledger, protocol.START_FILE)).st_ctime
        self._hidden_variables: dict[str, str] = {}
        self._is_controller = False
        self._has_begun = False
        self._has_problem = False
        self._finished: protocol.Finished | None = None
        self._last_dead_worker_pid: int | None = None
        #: The tests that a plugin runs in its own way, without `pytest_runtest_protocol` in this process, by id.
        self._partial_results: dict[str, _PartialResult] = {}

        # The state of the running test.
        self._running_item: pytest.Item | None = None
        self._result: Result | None = None
        #: The functions of the fixtures that are torn down with the running test although it does not use them.
        self._unrelated_fixtures: list[Any] = []
        self._has_unrelated_fixture_failed = False

        started = process.started_event(
            plan,
            runner=PYTEST,
            session=self._session_name,
            now=self._clock.now(),
            arguments=[str(argument) for argument in config.invocation_params.args],
            parent=None if is_worker else parent,
        )
        self._write(started)
        with self._guard:
            self._register()
            self._prepare_process()
            scripts.mark_tests_reached(plan)
            if plan.compares_files:
                self._file_watch = FileWatch(plan, started, is_worker=is_worker)

    def _register(self) -> None:
        self._config.pluginmanager.register(self, 'eb-testdeps-recorder')
        self._config.pluginmanager.register(self._selector, 'eb-testdeps-selector')
        self._config.add_cleanup(self._on_cleanup)

    def _prepare_process(self) -> None:
        """Set up the variables and imports that the first conftest is to find."""
        if self._is_worker:
            self._hidden_variables = environment.hide_our_variables()
        else:
            # Until the session begins, a conftest may start pytest anew. That call is then counted in our place.
            os.environ[PARENT_VARIABLE] = self._name
        if self._plan.build:
            self._build_imports = BuildImports(self._plan.root, self._plan.build, self._config)
        if self._plan.is_repeat:
            self._config.known_args_namespace.cov_fail_under = 0  # pytest-cov reads its options this early

    # The start of the session.

    def record_failure_to_start(self, error: BaseException) -> None:
        """Record an exception that keeps pytest from beginning its session, and close."""
        with self._guard:
            if isinstance(error, pytest.UsageError):
                # argparse puts the usage and "pytest: error: " before its message.
                message = _usage_message(error).rpartition('error: ')[2]
                self._write_problem(message.strip().partition('\n')[0])
            else:
                cause = error.__cause__ or error
                self._write_problem(f'{type(cause).__name__}: {cause}')
        self._close()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(self) -> HookWrapper:
        """Apply the plan to pytest's options, and afterwards record the exit status if it has changed."""
        with self._guard:
            option = self._config.option
            if any(getattr(option, name, None) for name in _LISTING_OPTIONS):
                self._write(protocol.Listing())
            if self._plan.missing_package_errors:
                self._missing_package_plugin = MissingPackagePlugin(self._plan, is_worker=self._is_worker)
                self._config.pluginmanager.register(self._missing_package_plugin, 'eb-testdeps-missing-packages')
            if self._plan.keep_going:
                option.continue_on_collection_errors = True
            if self._plan.choice.in_order:
                vars(option).update(_SINGLE_PROCESS_OPTIONS)
        outcome = yield
        with self._guard:
            if self._finished:
                final = with_final_status(self._finished, outcome)
                if final != self._finished:
                    self._write(final)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self) -> None:
        """Begin the session. No conftest has replaced this process, so it runs the tests or hands them out."""
        with self._guard:
            self._is_controller = self._config.pluginmanager.has_plugin('dsession')
            self._has_begun = True
            open(self._stem + _BEGUN_FILE, 'w').close()
            self._write(self._began_event())
            self._selector.drop_ignored_arguments()
            # A worker has hidden our variables already, and a controller's workers need them.
            if not self._is_controller and not self._is_worker:
                self._hidden_variables = environment.hide_our_variables()
            self._crash_capture = CrashCapture(self._plan, self._stem, self._config)

    def _began_event(self) -> protocol.Began:
        config = self._config
        runs_only_last_failed = False
        if getattr(config.option, 'lf', False):
            runs_only_last_failed = bool(config.cache.get('cache/lastfailed', None))
        return protocol.Began(
            targets=self._selector.targets(),
            narrowed=runs_only_last_failed,
            positional=[str(argument) for argument in config.args],
            workers=len(config.option.tx) if self._is_controller else 1,
        )

    # xdist's workers, as the controller sees them.

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_newgateway(self, gateway: Any) -> None:
        """Give a slot to a worker that is about to start pytest."""
        with self._guard:
            self._slots.assign(gateway.id)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        """Free the slot of a worker that has ended, and record if it has died."""
        with self._guard:
            self._slots.release(node.gateway.id)
            if error:
                event = worker_down_event(node)
                self._last_dead_worker_pid = event.pid
                self._write(event)

    # Collection.

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        """Record each file before pytest imports it, in case the import kills the process."""
        with self._guard:
            self._write_observations()
            if isinstance(collector, pytest.File):
                self._write(protocol.Collecting(self._selector.file_id(str(collector.path))))
            if self._build_imports:
                self._build_imports.before_collecting(collector)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> HookWrapper:
        """Record a file, folder or class that fails or skips as a whole."""
        outcome = yield
        with self._guard:
            report = self._collect_report_from(outcome, collector)
            if report is None or report.passed:
                return
            if report.failed and self._selector.deselect_failed_collector(collector):
                outcome.force_result(pytest.CollectReport(collector.nodeid, 'passed', None, []))
                return
            collector_id = self._selector.id_of(collector)
            result = result_of(report, failure_outcome='error')
            self._write(protocol.Uncollected(collector_id, result.outcome, result.message, result.detail))
            if self._missing_package_plugin and report.failed:
                self._missing_package_plugin.check_failed_report(report)

    def _collect_report_from(self, outcome: Any, collector: pytest.Collector) -> pytest.CollectReport | None:
        """The report in the outcome of `pytest_make_collect_report`, or a failed report for a `SystemExit`.

        With `Plan.keep_going`, that report also replaces the exception, with which pytest would end the whole session.
        """
        if not outcome.excinfo:
            report: pytest.CollectReport | None = outcome.get_result()
            return report
        error = outcome.excinfo[1]
        if not isinstance(error, SystemExit):
            return None
        report = pytest.CollectReport(collector.nodeid, 'failed', f'SystemExit: {error}', [])
        if self._plan.keep_going:
            outcome.force_result(report)
        return report

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        """Notice xdist workers that disagree on the tests, which xdist reports as an error in collection."""
        with self._guard:
            self._exit_status_watch.count_report(report)
            if report.failed and 'Different tests were collected' in str(report.longrepr):
                self._write_problem('the xdist workers collected different tests', report.longreprtext)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection(self, session: pytest.Session) -> HookWrapper:
        """Record every test that is due, before any runs."""
        outcome = yield
        if self._is_controller:
            return
        with self._guard:
            self._write(protocol.Collecting(None))
            if outcome.excinfo and isinstance(outcome.excinfo[1], pytest.UsageError):
                self._write_problem(_usage_message(outcome.excinfo[1]))
            if not self._is_worker or self._claim_collected_event():
                self._write(self._selector.collected_event(session.items, complete=not outcome.excinfo))
            self._write_observations()
            self._write_source_imports()

    def _claim_collected_event(self) -> bool:
        """Return True in the first worker that asks. All workers collect the same tests, so only one lists them."""
        try:
            os.mkdir(os.path.join(self._plan.ledger, self._session_name + '.collected'))
        except FileExistsError:
            return False
        return True

    # Running the tests. These hooks are called for every test, so they must be cheap.

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> HookWrapper:
        """Record a test's start and its end, so that a crash in between is known to be that test's."""
        with self._guard:
            began = self._clock.perf_counter()
            self._running_item = item
            self._result = None
            self._unrelated_fixtures = []
            self._has_unrelated_fixture_failed = False
            self._write(protocol.TestStarted(self._selector.id_of(item)))
            self._variable_watch.take_changes()  # earlier changes are not this test's
        outcome = yield
        with self._guard:
            seconds = round(self._clock.perf_counter() - began, 4)
            self._running_item = None
            if outcome.excinfo:
                error = outcome.excinfo[1]
                self._write(protocol.Abandoned(f'{type(error).__name__}: {error}'))
            else:
                self._write_test_end(item, seconds)
            changed_variables = self._variable_watch.take_changes()
            if changed_variables:
                self._write(protocol.LeftBehind(self._selector.id_of(item), changed_variables))
            self._write_observations()
            self._write_source_imports()

    def _write_test_end(self, item: pytest.Item, seconds: float) -> None:
        result = self._result
        if result is None:
            self._write(protocol.Deferred())
        elif self._has_skipped_for_gpus(result):
            self._write(protocol.Deferred())
            self._write(protocol.NeedsGpus(self._selector.id_of(item)))
        else:
            ended = protocol.TestEnded(
                outcome=result.outcome,
                seconds=seconds,
                message=result.message,
                detail=result.detail,
                time=self._clock.now(),
                shared=self._has_unrelated_fixture_failed,
            )
            self._write(ended)

    def _has_skipped_for_gpus(self, result: Result) -> bool:
        pattern = self._plan.multi_gpu_skips
        if pattern is None or result.outcome != 'skipped':
            return False
        return bool(re.search(pattern, result.message))

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        """Note a fixture that the running test does not use, but whose teardown pytest counts as part of that test.

        That happens to the last test in the scope of a class, module or session fixture.
        """
        with self._guard:
            if fixturedef.scope == 'function':
                return
            if fixturedef.argname not in getattr(self._running_item, 'fixturenames', ()):
                self._unrelated_fixtures.append(fixturedef.func)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> None:
        """Find out whose fixture has failed in a teardown. This returns no report, so pytest still makes its own."""
        with self._guard:
            if call.when == 'teardown' and call.excinfo:
                self._has_unrelated_fixture_failed = was_raised_in(call.excinfo.value, self._unrelated_fixtures)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Add the report of a setup, call or teardown to its test's result."""
        with self._guard:
            self._exit_status_watch.count_report(report)
            if self._is_controller:
                self._record_rerun_after_crash(report)
                return
            is_of_running_test = self._running_item is not None and self._running_item.nodeid == report.nodeid
            other_test = None if is_of_running_test else self._selector.id_of_nodeid(report.nodeid)
            if other_test is None:
                self._result = updated_result(self._result, report)
            else:
                self._add_to_partial_result(other_test, report)

    def _record_rerun_after_crash(self, report: pytest.TestReport) -> None:
        # xdist reports a worker's crash with '???' in place of a phase.
        if report.outcome in RERUN_OUTCOMES and str(report.when) == '???' and self._last_dead_worker_pid:
            self._write(protocol.Requeued(self._last_dead_worker_pid))

    def _add_to_partial_result(self, test: str, report: pytest.TestReport) -> None:
        previous = self._partial_results.get(test, _PartialResult())
        self._partial_results[test] = _PartialResult(
            result=updated_result(previous.result, report), seconds=previous.seconds + report.duration
        )
        if report.when == 'teardown':
            self._flush_partial_result(test)

    def _flush_partial_result(self, test: str) -> None:
        result, seconds = self._partial_results.pop(test)
        if result:
            self._write(protocol.Reported(test, result.outcome, round(seconds, 4), result.message, result.detail))

    # The end of the session.

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        """Note the exception that ends the session. pytest calls this hook for `pytest.exit` too."""
        with self._guard:
            self._exit_status_watch.note_exception(excinfo.value)
            if not self._has_begun:
                self._write_problem(excinfo.exconly())

    def pytest_internalerror(self, excrepr: object, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        with self._guard:
            self._write_problem(f'internal error in pytest: {excinfo.exconly()}', str(excrepr))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> HookWrapper:
        """Record the exit status, and whether anything but failed tests has caused it."""
        with self._guard:
            for test in list(self._partial_results):
                self._flush_partial_result(test)
            if self._crash_capture:
                self._crash_capture.before_cleanup()
            if self._file_watch:
                for event in self._file_watch.changed_inputs():
                    self._write(event)
            self._exit_status_watch.before_sessionfinish(session)
        outcome = yield
        with self._guard:
            self._exit_status_watch.after_sessionfinish(session)
            if outcome.excinfo:
                self._exit_status_watch.note_exception(outcome.excinfo[1])
            is_partial = self._plan.partial and self._selector.part.leaves_out_tests
            if is_partial and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
                session.exitstatus = pytest.ExitCode.OK  # a shard may get no test of one call, and must go on
            self._finished = protocol.Finished(
                status=int(session.exitstatus),
                stopped=str(session.shouldfail or session.shouldstop or ''),
                other_cause=self._exit_status_watch.other_cause,
            )
            self._write(self._finished)

    def _on_cleanup(self) -> None:
        error = sys.exc_info()[1]  # pytest cleans up while it handles a usage error
        if isinstance(error, pytest.UsageError) and _active_recorder is self:
            self.record_failure_to_start(error)
        self._close()

    def _close(self) -> None:
        """Leave the process as we found it, once, because a driver script may call pytest again."""
        global _active_recorder
        with self._guard:
            if _active_recorder is not self:
                return
            _active_recorder = None
            self._write(protocol.Closed())
            os.environ.pop(PARENT_VARIABLE, None)
            os.environ.update(self._hidden_variables)
            if self._crash_capture:
                self._crash_capture.after_cleanup()
            if self._file_watch:
                has_passed = self._finished is not None and self._finished.status == 0
                self._file_watch.end_call(has_failed=not has_passed)

    # Events that several hooks write.

    def _write_problem(self, message: str, detail: str = '') -> None:
        """Record the first problem only, because any later one is its consequence."""
        if not self._has_problem:
            self._has_problem = True
            self._write(protocol.Problem(message, shortened(detail)))

    def _write_observations(self) -> None:
        event = self._observer.poll()
        if event:
            self._write(event)

    def _write_source_imports(self) -> None:
        """Record new imports from the source tree. Call this only after collection, which shows what is test code."""
        if self._build_imports:
            event = self._build_imports.poll(self._step_began)
            if event:
                self._write(event)


def _usage_message(error: pytest.UsageError) -> str:
    return ' '.join(map(str, error.args))
