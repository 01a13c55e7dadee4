"""The pytest hooks that write the ledger. The body of each stands under a guard, so that none can fail the tests."""

from __future__ import annotations

import os
import re
import sys
from dataclasses import replace
from typing import Any, Generator

import pytest

from .. import process, protocol, scripts
from ..changed_files import FileWatch
from ..crash_capture import CrashCapture
from ..protocol import PARENT_VARIABLE, PLAN_VARIABLE, Plan
from ..reports import RERUN_OUTCOMES, Result, after_report, explain, shortened, was_raised_in
from ..writer import Clock, Guard, Writer
from . import workers
from .build import BuildImports
from .exit_status import OtherCauses, after_cleanup
from .missing_packages import Conviction
from .selection import Selector

Wrapper = Generator[None, Any, None]
#: With one of these options, pytest runs no test.
_LISTINGS = 'collectonly help markers setuponly setupplan showfixtures show_fixtures_per_test version cacheshow'.split()
#: These values of xdist's and pytest's options let one process run all its tests.
_IN_ONE_PROCESS = {'numprocesses': 0, 'dist': 'no', 'distload': False, 'tx': [], 'maxfail': 0}
#: The ending of a file that says that a process has begun its session.
_BEGUN_FILE = '.begun'
_outermost: Recorder | None = None


def start_recording(config: pytest.Config) -> Recorder | None:
    """Record this pytest call, unless a test or a hook of another one has started it."""
    global _outermost
    plan = Plan.load(os.environ[PLAN_VARIABLE])
    parent = os.environ.get(PARENT_VARIABLE)
    is_worker = bool(parent) and workers.WORKER_VARIABLE in os.environ
    is_nested = parent and not is_worker and os.path.exists(os.path.join(plan.ledger, parent + _BEGUN_FILE))
    if _outermost or is_nested or process.is_started_by_a_test(plan):
        return None
    _outermost = Recorder(plan, config, parent, is_worker)
    return _outermost


class Recorder:
    """One pytest process: a whole call, or the controller or a worker of one."""

    def __init__(self, plan: Plan, config: pytest.Config, parent: str | None, is_worker: bool) -> None:
        self._plan, self._config, self._is_worker = plan, config, is_worker
        name = process.new_name(plan)
        self._session = parent if parent and is_worker else name
        self._stem = os.path.join(plan.ledger, name)
        self._clock, writer = Clock(), Writer(self._stem)
        self._write, self._guard = writer.write, Guard(writer)
        self._selector = Selector(plan, config, self._guard)
        self._slots = workers.Slots(plan, name)
        self._observer = process.Observer(plan)
        self._other_causes = OtherCauses()
        self._variables = process.VariableWatch()
        self._hidden: dict[str, str] = {}
        self._last_words: CrashCapture | None = None
        self._build: BuildImports | None = None
        self._files: FileWatch | None = None
        self._conviction: Conviction | None = None
        self._step_began = os.stat(os.path.join(plan.ledger, protocol.START_FILE)).st_ctime
        self._is_controller = self._has_begun = self._has_problem = False
        self._finished: protocol.Finished | None = None
        self._running: pytest.Item | None = None
        self._result: Result | None = None
        #: The fixtures that end with the running test although it does not use them; and whether one has failed it.
        self._others_fixtures: list[Any] = []
        self._is_shared = False
        #: The results and seconds so far of the tests that a plugin runs in its own way.
        self._elsewhere: dict[str, tuple[Result | None, float]] = {}
        self._last_worker_down: int | None = None
        arguments = [str(arg) for arg in config.invocation_params.args]
        started = process.started(plan, self._session, self._clock.now(), arguments)
        self._write(replace(started, parent=None if is_worker else parent))
        with self._guard:
            self._take_part(name)
            scripts.note_tests(plan)
            if plan.compares_files:
                self._files = FileWatch(plan, started, is_worker)

    def _take_part(self, name: str) -> None:
        plan, config = self._plan, self._config
        config.pluginmanager.register(self, 'eb-testdeps-recorder')
        config.pluginmanager.register(self._selector, 'eb-testdeps-selector')
        config.add_cleanup(self._close)
        process.unset_variables(plan)
        if self._is_worker:
            self._hidden = process.hide_variables()
        else:
            # Until the session begins, a conftest may start pytest anew. That one is then counted in our place.
            os.environ[PARENT_VARIABLE] = name
        if plan.build:
            self._build = BuildImports(plan.root, plan.build, config)
        if plan.is_repeat:
            config.known_args_namespace.cov_fail_under = 0  # pytest-cov reads its options this early

    def _problem(self, message: str, detail: str = '') -> None:
        """Only the first counts: what follows it is its consequence."""
        if not self._has_problem:
            self._has_problem = True
            self._write(protocol.Problem(message, shortened(detail)))

    def could_not_start(self, error: BaseException) -> None:
        """Note an exception that keeps pytest from beginning its session, and close."""
        with self._guard:
            if isinstance(error, pytest.UsageError):
                said = ' '.join(map(str, error.args))
                self._problem(said.rpartition('error: ')[2].strip().partition('\n')[0])
            else:
                cause = error.__cause__ or error
                self._problem(f'{type(cause).__name__}: {cause}')
        self._close_once()

    def _close(self) -> None:
        error = sys.exc_info()[1]  # pytest cleans up while it handles a usage error
        if isinstance(error, pytest.UsageError) and _outermost is self:
            self.could_not_start(error)
        self._close_once()

    def _close_once(self) -> None:
        """Leave the process as we found it: a driver script may call pytest again."""
        global _outermost
        with self._guard:
            if _outermost is self:
                _outermost = None
                self._write(protocol.Closed())
                os.environ.pop(PARENT_VARIABLE, None)
                os.environ.update(self._hidden)
                if self._last_words:
                    self._last_words.after_cleanup()
                if self._files:
                    self._files.end_call(has_failed=self._finished is None or self._finished.status != 0)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(self) -> Wrapper:
        """Tell a listing from a run, and note how the call really ends."""
        with self._guard:
            option = self._config.option
            if any(getattr(option, name, None) for name in _LISTINGS):
                self._write(protocol.Listing())
            if self._plan.symptoms:
                self._conviction = Conviction(self._plan, self._is_worker)
                self._config.pluginmanager.register(self._conviction, 'eb-testdeps-conviction')
            if self._plan.keep_going:
                option.continue_on_collection_errors = True
            if self._plan.choice.in_order:
                vars(option).update(_IN_ONE_PROCESS)
        outcome = yield
        with self._guard:
            if self._finished and (changed := after_cleanup(self._finished, outcome)) != self._finished:
                self._write(changed)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self) -> None:
        """The conftests have had their say, so this is the process that runs the tests, or hands them out."""
        with self._guard:
            config = self._config
            self._is_controller = config.pluginmanager.has_plugin('dsession')
            self._has_begun = True
            open(self._stem + _BEGUN_FILE, 'w').close()
            narrowed = getattr(config.option, 'lf', False) and config.cache.get('cache/lastfailed', None)
            workers = len(config.option.tx) if self._is_controller else 1
            self._write(protocol.Began(self._selector.targets(), bool(narrowed), list(map(str, config.args)), workers))
            self._selector.narrow_arguments()
            if not self._is_controller and not self._is_worker:  # a controller's workers need our variables
                self._hidden = process.hide_variables()
            self._last_words = CrashCapture(self._plan, self._stem, config)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_newgateway(self, gateway: Any) -> None:
        """A worker is about to start pytest."""
        with self._guard:
            self._slots.assign(gateway.id)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        """A worker has ended."""
        with self._guard:
            self._slots.release(node.gateway.id)
            if error:
                down = workers.how_it_ended(node)
                self._last_worker_down = down.pid
                self._write(down)

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        """Note the file, in case importing it kills the process."""
        with self._guard:
            self._observe()
            if isinstance(collector, pytest.File):
                self._write(protocol.Collecting(self._selector.name(str(collector.path))))
            if self._build:
                self._build.before_collecting(collector)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Wrapper:
        """Note a file that fails or skips as a whole."""
        outcome = yield
        with self._guard:
            report = None if outcome.excinfo else outcome.get_result()
            if outcome.excinfo and isinstance(outcome.excinfo[1], SystemExit):  # pytest would end the whole session
                report = pytest.CollectReport(collector.nodeid, 'failed', f'SystemExit: {outcome.excinfo[1]}', [])
                if self._plan.keep_going:
                    outcome.force_result(report)
            if report is not None and report.failed and self._selector.excuses(collector):
                outcome.force_result(pytest.CollectReport(collector.nodeid, 'passed', None, []))
            elif report is not None and not report.passed:
                self._write(protocol.Uncollected(self._selector.id_of(collector), *explain(report, 'error')))
                if self._conviction and report.failed:
                    self._conviction.note(report)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        """xdist reports workers that disagree as a file that cannot be collected."""
        with self._guard:
            self._other_causes.note_report(report)
            if report.failed and 'Different tests were collected' in str(report.longrepr):
                self._problem('the xdist workers collected different tests', report.longreprtext)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection(self, session: pytest.Session) -> Wrapper:
        """Write down every test that is due, before any runs."""
        outcome = yield
        if self._is_controller:
            return
        with self._guard:
            self._write(protocol.Collecting(None))
            if outcome.excinfo and isinstance(outcome.excinfo[1], pytest.UsageError):
                self._problem(' '.join(map(str, outcome.excinfo[1].args)))
            if not self._is_worker or self._is_first_worker():
                self._write(self._selector.summary(session.items, complete=not outcome.excinfo))
            self._observe(after_collection=True)

    def _is_first_worker(self) -> bool:
        """All workers collect the same, so the first one speaks for them."""
        try:
            os.mkdir(os.path.join(self._plan.ledger, self._session + '.collected'))
        except FileExistsError:
            return False
        return True

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Wrapper:
        """Write down a test's start and its end, so that a death in between is known to be that test's."""
        with self._guard:
            self._running, self._result, began = item, None, self._clock.seconds()
            self._others_fixtures, self._is_shared = [], False
            self._write(protocol.TestStarted(self._selector.id_of(item)))
            self._variables.changes()  # those are not this test's
        outcome = yield
        with self._guard:
            self._running, seconds = None, round(self._clock.seconds() - began, 4)
            if outcome.excinfo:
                self._write(protocol.Abandoned(f'{type(outcome.excinfo[1]).__name__}: {outcome.excinfo[1]}'))
            elif self._result is None:
                self._write(protocol.Deferred())
            elif self._lacks_gpus(self._result):
                self._write(protocol.Deferred())
                self._write(protocol.NeedsGpus(self._selector.id_of(item)))
            else:
                kind, message, detail = self._result
                self._write(protocol.TestEnded(kind, seconds, message, detail, self._clock.now(), self._is_shared))
            if variables := self._variables.changes():
                self._write(protocol.LeftBehind(self._selector.id_of(item), variables))
            self._observe(after_collection=True)

    def _lacks_gpus(self, result: Result) -> bool:
        pattern = self._plan.multi_gpu_skips
        return pattern is not None and result.outcome == 'skipped' and bool(re.search(pattern, result.message))

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        """pytest books the tear-down of a wider fixture on the last test of its scope, whether that uses it or not."""
        with self._guard:
            if fixturedef.scope != 'function' and fixturedef.argname not in getattr(self._running, 'fixturenames', ()):
                self._others_fixtures.append(fixturedef.func)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> None:
        """Tell whose fixture has failed in a tear-down. This makes no report, so pytest goes on to make its own."""
        with self._guard:
            if call.when == 'teardown' and call.excinfo:
                self._is_shared = was_raised_in(call.excinfo.value, self._others_fixtures)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Take in the report of a test's set-up, body or tear-down."""
        with self._guard:
            self._other_causes.note_report(report)
            if self._is_controller:
                # xdist reports a worker's crash in no phase.
                if report.outcome in RERUN_OUTCOMES and str(report.when) == '???' and self._last_worker_down:
                    self._write(protocol.Requeued(self._last_worker_down))
                return
            is_own = self._running and self._running.nodeid == report.nodeid
            other = None if is_own else self._selector.id_by_nodeid(report.nodeid)
            if other is None:
                self._result = after_report(self._result, report)
                return
            result, seconds = self._elsewhere.get(other, (None, 0.0))
            self._elsewhere[other] = after_report(result, report), seconds + report.duration
            if report.when == 'teardown':
                self._report_from_elsewhere(other)

    def _report_from_elsewhere(self, test: str) -> None:
        result, seconds = self._elsewhere.pop(test)
        if result:
            self._write(protocol.Reported(test, result.outcome, round(seconds, 4), result.message, result.detail))

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        """pytest calls this for `pytest.exit` too."""
        with self._guard:
            self._other_causes.note_exception(excinfo.value)
            if not self._has_begun:
                self._problem(excinfo.exconly())

    def pytest_internalerror(self, excrepr: object, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        """A hook has raised an exception."""
        with self._guard:
            self._problem(f'internal error in pytest: {excinfo.exconly()}', str(excrepr))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Wrapper:
        """Write down the status, and whether only the tests' failures have caused it."""
        with self._guard:
            for test in list(self._elsewhere):
                self._report_from_elsewhere(test)
            if self._last_words:
                self._last_words.before_cleanup()
            for changed in self._files.changed_inputs() if self._files else ():
                self._write(changed)
            self._other_causes.before_finish(session)
        outcome = yield
        with self._guard:
            self._other_causes.after_finish(session)
            if outcome.excinfo:
                self._other_causes.note_exception(outcome.excinfo[1])
            is_partial = self._plan.partial and self._selector.part.leaves_out_tests
            if is_partial and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
                session.exitstatus = pytest.ExitCode.OK  # a shard may get nothing of one call, and must go on
            stopped = str(session.shouldfail or session.shouldstop or '')
            self._finished = protocol.Finished(int(session.exitstatus), stopped, self._other_causes.cause)
            self._write(self._finished)

    def _observe(self, after_collection: bool = False) -> None:
        """What is test code is known only after collection."""
        if seen := self._observer.news():
            self._write(seen)
        if after_collection and self._build and (from_source := self._build.news(self._step_began)):
            self._write(from_source)
