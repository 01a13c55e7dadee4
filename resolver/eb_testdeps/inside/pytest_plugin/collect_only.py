"""A pytest plugin for the check: collect as the real call would, but only until the suspects are decided."""

from __future__ import annotations

import json
import os
from typing import Any, Generator

import pytest

from ..protocol import TRIAL_VARIABLE, Build, CollectRequest, FileResult
from ..reports import collection_error
from .build import BuildImports

#: Options that would write reports or start workers, with the values that turn them off.
_TURNED_OFF: dict[str, Any] = {
    **dict.fromkeys(['xmlpath', 'htmlpath', 'report_log', 'json_report', 'allure_report_dir', 'basetemp']),
    'log_file': os.devnull,
    'numprocesses': 0,
    'dist': 'no',
    'tx': [],
    'maxfail': 0,
}


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: Any) -> Generator[None, Any, None]:
    """Set up the trial, unless this is a pytest that a test file has started."""
    if TRIAL_VARIABLE in os.environ:
        with open(os.environ[TRIAL_VARIABLE]) as file:
            trial = CollectRequest(**json.load(file))
        early_config.known_args_namespace.cov_source = []  # pytest-cov starts this early, and writes its data
        build = BuildImports(trial.root, Build(trial.built), early_config) if trial.built else None
        early_config.pluginmanager.register(_Hearing(trial, build))
    yield


class _Hearing:
    """Writes down how each file's collection goes."""

    def __init__(self, trial: CollectRequest, build: BuildImports | None) -> None:
        self._answers, self._build = trial.answers, build
        #: For each suspect that is still open, the files that have yet to be heard.
        self._open = [set(files) for files in trial.witnesses or ()]
        self._collects_all = trial.witnesses is None

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, None]:
        """Start no worker, and write no report."""
        options = vars(config.option)
        options.update({name: value for name, value in _TURNED_OFF.items() if name in options})
        yield

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self) -> None:
        """Until now, a conftest may have started pytest anew to take our place."""
        os.environ.pop(TRIAL_VARIABLE, None)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        """Hear one file, or a folder whose conftest fails."""
        path = os.path.realpath(collector.path)
        if self._build:
            self._build.before_collecting(collector)
        outcome = yield
        report = None if outcome.excinfo else outcome.get_result()
        if report is None or report.passed and not isinstance(collector, pytest.File):
            return
        with open(self._answers, 'a') as file:
            print(json.dumps(FileResult(path, report.outcome, collection_error(report))), file=file)
        if report.failed:
            self._open = [files for files in self._open if path not in files]
        self._open = [files - {path} for files in self._open if files != {path}]
        if not self._open and not self._collects_all:
            collector.session.shouldstop = 'the check has heard enough'
