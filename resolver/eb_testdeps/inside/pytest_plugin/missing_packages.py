"""Start no test once collection has confirmed that a package is missing.

pytest stops by itself after an error in collection, but not with xdist, nor when we have asked it to go on.
"""

from __future__ import annotations

import os
import re
from typing import Any

import pytest

from ..protocol import CONVICTED_FILE, Plan
from ..reports import collection_error


class Conviction:
    """A plugin for each process of a call. They tell each other, and later calls, by a file."""

    def __init__(self, plan: Plan, is_worker: bool) -> None:
        self._symptoms = [re.compile(pattern) for pattern in plan.symptoms]
        self._file = os.path.join(plan.ledger, CONVICTED_FILE)
        self._is_worker = is_worker

    def note(self, report: pytest.CollectReport) -> None:
        """Take in the report of a file or folder that has failed."""
        text = collection_error(report)
        if any(symptom.search(text) for symptom in self._symptoms):
            open(self._file, 'w').close()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        """Without workers, the tests would start here."""
        if not self._is_worker and not session.config.pluginmanager.has_plugin('dsession'):
            self._stop_if_convicted()

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, node: Any, ids: Any) -> None:
        """xdist hands out the tests right after this."""
        self._stop_if_convicted()

    def _stop_if_convicted(self) -> None:
        if os.path.exists(self._file):
            raise pytest.Session.Interrupted('a package that the tests import is missing')
