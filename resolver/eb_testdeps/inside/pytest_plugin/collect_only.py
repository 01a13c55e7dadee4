"""A pytest plugin for the check before the tests, which answers a `CollectRequest`.

pytest collects as the real call would, but stops once it is clear which of the packages in question are missing.
"""

from __future__ import annotations

import json
import os
from typing import Any, Generator

import pytest

from ..protocol import COLLECT_REQUEST_VARIABLE, Build, CollectRequest, FileResult
from .build import BuildImports
from .reports import collection_error

#: Options that would write reports, start workers or stop early, with the values that turn them off.
_DISABLED_OPTIONS: dict[str, Any] = {
    'xmlpath': None,
    'htmlpath': None,
    'report_log': None,
    'json_report': None,
    'allure_report_dir': None,
    'basetemp': None,
    'log_file': os.devnull,
    'numprocesses': 0,
    'dist': 'no',
    'tx': [],
    'maxfail': 0,
}


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: Any) -> Generator[None, Any, None]:
    """Register the plugin, unless this is a pytest that a test file has started."""
    if COLLECT_REQUEST_VARIABLE in os.environ:
        with open(os.environ[COLLECT_REQUEST_VARIABLE]) as file:
            request = CollectRequest(**json.load(file))
        early_config.known_args_namespace.cov_source = []  # pytest-cov starts this early, and would write its data
        build_imports = None
        if request.built:
            build_imports = BuildImports(request.root, Build(request.built), early_config)
        early_config.pluginmanager.register(CollectOnlyPlugin(request, build_imports))
    yield


class CollectOnlyPlugin:
    """Writes a `FileResult` for each file that pytest collects."""

    def __init__(self, request: CollectRequest, build_imports: BuildImports | None) -> None:
        self._results_path = request.answers
        self._build_imports = build_imports
        self._collects_everything = request.importing_files is None
        #: For each package that is still in question, the files that import it and have not been collected yet.
        self._pending = [set(files) for files in request.importing_files or ()]

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, None]:
        """Keep pytest from starting workers and writing reports."""
        options = vars(config.option)
        for name, value in _DISABLED_OPTIONS.items():
            if name in options:
                options[name] = value
        yield

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self) -> None:
        """Hide the request from child processes. Until now, a conftest may have started a pytest in our place."""
        os.environ.pop(COLLECT_REQUEST_VARIABLE, None)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        """Write the result of a file, or of another collector that does not pass, such as a folder with a conftest."""
        path = os.path.realpath(collector.path)
        if self._build_imports:
            self._build_imports.before_collecting(collector)
        outcome = yield
        if outcome.excinfo:
            return
        report = outcome.get_result()
        if report is None or (report.passed and not isinstance(collector, pytest.File)):
            return

        with open(self._results_path, 'a') as file:
            result = FileResult(path=path, outcome=report.outcome, error=collection_error(report))
            print(json.dumps(result), file=file)
        self._update_pending(path, has_failed=report.failed)
        if not self._pending and not self._collects_everything:
            collector.session.shouldstop = 'eb-testdeps has collected all the files that it needs'

    def _update_pending(self, path: str, *, has_failed: bool) -> None:
        """Drop each package for which `path` has failed, or was the last file to collect."""
        still_pending = []
        for files in self._pending:
            is_settled = path in files and (has_failed or len(files) == 1)
            if not is_settled:
                still_pending.append(files - {path})
        self._pending = still_pending
