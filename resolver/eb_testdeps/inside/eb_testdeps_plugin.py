"""The pytest plugin that writes the ledger: one file a process, one JSON array a line, unbuffered.

It does nothing unless $EB_TESTDEPS_PLAN names a plan. It must raise no warning, because jax turns them into errors.
"""

from __future__ import annotations

import json
import os
import re
import socket
import sys

# These are bound now, because a test may mock them while we write.
from json import dumps
from json.encoder import encode_basestring_ascii
from os import getpid, write
from time import perf_counter, time, time_ns
from typing import TYPE_CHECKING, Any, Generator

import pytest

if TYPE_CHECKING:
    from eb_testdeps.inside import eb_testdeps_process as process
    from eb_testdeps.inside import eb_testdeps_selection as selection
else:
    import eb_testdeps_process as process
    import eb_testdeps_selection as selection

MAX_DETAIL_CHARS = 4000
Wrapper = Generator[None, Any, None]
_outermost: Recorder | None = None


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Wrapper:
    """The first hook there is, so that a pytest which fails to start is in the ledger too."""
    global _outermost
    recorder = None
    if _outermost is None and process.PLAN in os.environ and int(pytest.__version__.partition('.')[0]) >= 7:
        try:
            recorder = _outermost = Recorder(early_config)
        except OSError as error:  # on another node, say, which does not see our folder
            print(f'eb-testdeps cannot count these tests: {error}', file=sys.stderr)
    outcome = yield
    if recorder and outcome.excinfo:
        cause = outcome.excinfo[1].__cause__ or outcome.excinfo[1]
        recorder.write('problem', message=f'{type(cause).__name__}: {cause}')
        recorder.close()


class Recorder:
    def __init__(self, config: pytest.Config) -> None:
        with open(os.environ[process.PLAN]) as file:
            self.plan = json.load(file)
        self.config = config
        self._pid = getpid()
        self._name = f'{self.plan["run"]}-{socket.gethostname().replace(".", "_")}-{self._pid}-{time_ns()}'
        self._stem = os.path.join(self.plan['ledger'], self._name)
        self._fd: int | None = os.open(self._stem + '.jsonl', os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
        self._is_worker = process.SESSION in os.environ
        self._session = os.environ.get(process.SESSION, self._name)
        self._hidden = process.hide_variables(self.plan)
        self._selector = selection.Selector(self.plan, config)
        self._slots: dict[str, int] = {}
        self._result: list[Any] | None = None
        self._unseen = {'variables', 'imported', 'backend'}
        self.write(
            'start',
            run=self.plan['run'],
            session=self._session,
            pid=self._pid,
            host=socket.gethostname(),
            time=time(),
            args=[str(arg) for arg in config.invocation_params.args],
            setting=process.digest_of_setting(),
            **(process.rank() if self.plan['ranks'] else {}),
        )
        process.pin_package(self.plan)
        config.pluginmanager.register(self, 'eb-testdeps-recorder')
        config.pluginmanager.register(self._selector, 'eb-testdeps-selector')
        config.add_cleanup(self.close)

    def write(self, kind: str, **data: Any) -> None:
        self._append(dumps([kind, data]) + '\n')

    def _append(self, line: str) -> None:
        if self._fd is None or getpid() != self._pid:  # a child that a test has forked
            return
        data = line.encode()
        try:
            while data:
                data = data[write(self._fd, data) :]
        except OSError as error:
            # A full disk must not stop the tests. The new name, which takes no room, says that the rest is lost.
            self._fd = None
            process.try_to(os.rename, self._stem + '.jsonl', self._stem + '.cut')
            process.try_to(write, 2, f'eb-testdeps cannot write its ledger: {error}\n'.encode())

    def close(self) -> None:
        global _outermost
        if _outermost is self:
            self.write('close')
            os.environ.update(self._hidden)
            os.environ.pop(process.SESSION, None)
            _outermost = None

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(self) -> Wrapper:
        option = self.config.option
        listing = 'collectonly help markers setuponly setupplan showfixtures show_fixtures_per_test version cacheshow'
        if any(getattr(option, name, None) for name in listing.split()):
            self.write('listing')
        option.continue_on_collection_errors |= self.plan['keep_going']
        yield

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self) -> None:
        start = str(self.config.invocation_params.dir)
        paths = (self._selector.name(os.path.join(start, arg.partition('::')[0])) for arg in self.config.args)
        targets = [path + ''.join(arg.partition('::')[1:]) for path, arg in zip(paths, self.config.args)]
        narrowed = getattr(self.config.option, 'lf', False) and self.config.cache.get('cache/lastfailed', None)
        self.write('session', targets=targets, narrowed=bool(narrowed))
        self._selector.narrow_arguments()
        process.keep_last_words(self._stem, self.config, wrap_exit=not self.plan['hands_off'])

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self) -> None:
        os.environ.update({**self._hidden, process.SESSION: self._session})  # no test runs in this process

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_newgateway(self, gateway: Any) -> None:
        """Give a worker a free slot before it imports anything; one that replaces another gets that one's."""
        slots = self.plan['slots']
        if slots:
            taken = list(self._slots.values())
            self._slots[gateway.id] = slot = min(range(len(slots)), key=taken.count)
            channel = gateway.remote_exec(process.ENTER_SLOT)
            channel.send(slots[slot])
            channel.waitclose()

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        self._slots.pop(node.gateway.id, None)
        if error:
            self.write('down', **process.worker_status(node))

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        self._observe()
        if isinstance(collector, pytest.File):
            self.write('collecting', file=self._selector.name(str(collector.path)))
            process.import_pinned(self.plan, self.config, str(collector.path))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Wrapper:
        outcome = yield
        report = None if outcome.excinfo else outcome.get_result()
        if outcome.excinfo and isinstance(outcome.excinfo[1], SystemExit):  # pytest would end the whole session
            report = pytest.CollectReport(collector.nodeid, 'failed', f'SystemExit: {outcome.excinfo[1]}', [])
            if self.plan['keep_going']:
                outcome.force_result(report)
        if report is not None and not report.passed:
            kind, message, detail = _explain(report, 'error')
            self.write('uncollected', id=self._selector.id_of(collector), outcome=kind, message=message, detail=detail)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed and 'Different tests were collected' in str(report.longrepr):
            self.write(
                'problem', message='the xdist workers collected different tests', detail=_cut(report.longreprtext)
            )

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection(self, session: pytest.Session) -> Wrapper:
        outcome = yield
        if self.config.pluginmanager.has_plugin('dsession'):
            return
        self.write('collecting', file=None)
        if outcome.excinfo and isinstance(outcome.excinfo[1], pytest.UsageError):
            self.write('problem', message=' '.join(map(str, outcome.excinfo[1].args)), detail='')
        # All workers collect the same, so the first one speaks for them.
        claim = os.path.join(self.plan['ledger'], self._session + '.collected')
        if not self._is_worker or process.try_to(os.mkdir, claim):
            self.write('collected', complete=not outcome.excinfo, **self._selector.summary(session.items))
        self._observe()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Wrapper:
        self._append(f'["S",{encode_basestring_ascii(self._selector.id_of(item))}]\n')
        self._result = result = [None, '', '']
        started = perf_counter()
        outcome = yield
        seconds, self._result = perf_counter() - started, None
        if outcome.excinfo or result[0] is None:
            error = outcome.excinfo[1] if outcome.excinfo else 'no result was reported'
            self.write('abandoned', message=f'{type(error).__name__}: {error}' if outcome.excinfo else error)
        elif result[0] == 'passed':
            self._append(f'["E","passed",{seconds:.4f}]\n')
        else:
            self._append(dumps(['E', result[0], round(seconds, 4), *result[1:], time()]) + '\n')
        if self._unseen:
            self._observe()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        result = self._result
        if result is None or result[0] in ('failed', 'error') or report.passed and report.when != 'call':
            return
        if report.failed:
            result[:] = _explain(report, 'error' if report.when in ('setup', 'teardown') else 'failed')
        elif str(report.outcome) == 'rerun':  # pytest-rerunfailures
            result[:] = result if result[0] == 'flaky' else _explain(report, 'flaky')
        elif hasattr(report, 'context') or result[0] == 'flaky' and report.passed:  # a subtest decides nothing
            pass
        elif hasattr(report, 'wasxfail'):
            result[:] = ['xfailed' if report.skipped else 'xpassed', str(report.wasxfail), '']
        else:
            result[:] = _explain(report, 'skipped') if report.skipped else ['passed', '', '']

    def pytest_internalerror(self, excrepr: object, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.write('problem', message=f'internal error in pytest: {excinfo.exconly()}', detail=_cut(str(excrepr)))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Wrapper:
        yield
        if self.plan['partial'] and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK  # a shard may get nothing of one call, and must go on to the next
        self.write(
            'finish', status=int(session.exitstatus), stopped=str(session.shouldfail or session.shouldstop or '')
        )

    def _observe(self) -> None:
        """Note what the tests see, as soon as it is there. Imports nothing, and starts no backend."""
        seen = process.observe(self.plan, self._unseen)
        if seen:
            self._unseen.difference_update(seen)
            self.write('seen', **seen)


def _cut(text: str) -> str:
    return text if len(text) <= MAX_DETAIL_CHARS else f'{text[:1000]}\n[...]\n{text[1000 - MAX_DETAIL_CHARS :]}'


def _explain(report: Any, outcome: str) -> list[str]:
    """Outcome, cause and traceback of a report that did not pass."""
    if report.skipped:
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else str(report.longrepr)
        return ['skipped', _cut(re.sub('^Skipped: ', '', reason)), '']
    text = report.longreprtext
    message = getattr(getattr(report.longrepr, 'reprcrash', None), 'message', None)
    if not message:
        marked = re.findall(r'^E +([\w.]+(?:Error|Exception|Warning)\b.*)', text, re.M) or re.findall(
            '^E +(.+)', text, re.M
        )
        doctest = re.search(r'^UNEXPECTED EXCEPTION: .*', text, re.M)
        if re.search(r'^Expected( nothing|:)$|^Differences \(', text, re.M):
            message = 'doctest: the output is not the expected one'
        else:
            message = doctest[0] if doctest else marked[-1] if marked else text.strip().rpartition('\n')[2]
    lines = [line.strip() for line in re.sub(r'\x1b\[[0-9;]*m', '', message).splitlines() if line.strip()]
    # numpy starts its message on the second line.
    return [outcome, ' '.join(lines[: 2 if lines and lines[0].endswith(':') else 1])[:500], _cut(text)]
