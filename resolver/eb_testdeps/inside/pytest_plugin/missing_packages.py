"""Start no test once collection has confirmed that a package is missing.

pytest stops by itself after an error in collection, but not with xdist, nor when we have asked it to go on.
"""

from __future__ import annotations

import os
import re
from typing import Any

import pytest

from ..protocol import MISSING_PACKAGE_FILE, Plan
from .reports import collection_error


class MissingPackagePlugin:
    """Runs in each process of a call. A marker file in the ledger tells the other processes, and later calls."""

    def __init__(self, plan: Plan, *, is_worker: bool) -> None:
        self._error_patterns = [re.compile(pattern) for pattern in plan.missing_package_errors]
        self._marker_path = os.path.join(plan.ledger, MISSING_PACKAGE_FILE)
        self._is_worker = is_worker

    def check_failed_report(self, report: pytest.CollectReport) -> None:
        """Create the marker file if a missing package has caused this error in collection."""
        text = collection_error(report)
        if any(pattern.search(text) for pattern in self._error_patterns):
            open(self._marker_path, 'w').close()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        """Without xdist, the tests would start in this hook."""
        if not self._is_worker and not session.config.pluginmanager.has_plugin('dsession'):
            self._stop_if_package_is_missing()

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, node: Any, ids: Any) -> None:
        """xdist hands out the tests right after this hook."""
        self._stop_if_package_is_missing()

    def _stop_if_package_is_missing(self) -> None:
        if os.path.exists(self._marker_path):
            raise pytest.Session.Interrupted('a package that the tests import is missing')
