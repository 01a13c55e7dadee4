"""What, apart from its tests' failures, has made a pytest call fail.

Status 1 may stand for a failed test and for too little coverage at once. A retry or a tolerance makes up only for the
first, so the second has to be seen while it happens.
"""

from __future__ import annotations

import linecache
import os
import sys
from dataclasses import replace
from typing import Any

import pytest

from ..protocol import Finished


class OtherCauses:
    """Watches the three ways to fail a session: raising its count of failures, setting its status, and leaving it."""

    def __init__(self) -> None:
        #: The first such cause.
        self.cause = ''
        self._failed_reports = 0

    def note_report(self, report: Any) -> None:
        """Count the failures as pytest's session does."""
        self._failed_reports += bool(report.failed and not hasattr(report, 'wasxfail'))

    def note_exception(self, error: BaseException) -> None:
        """Note one that ends the session. pytest's own `Interrupted` only follows from failures."""
        if type(error).__name__ != 'Interrupted':
            self.cause = self.cause or f'{type(error).__name__}: {error}'

    def before_finish(self, session: pytest.Session) -> None:
        """Call this before the other `pytest_sessionfinish` hooks."""
        # An object with `__set__` on the class sees each assignment. Without `__get__`, reading stays as it is.
        type(session).exitstatus = self  # type: ignore[assignment]

    def __set__(self, session: pytest.Session, status: Any) -> None:
        before, vars(session)['exitstatus'] = vars(session).get('exitstatus'), status
        code, line = sys._getframe(1).f_code, sys._getframe(1).f_lineno
        # As in `session.exitstatus = 0 if exitstatus == 5 else exitstatus`.
        only_passes_it_on = status == before and 'status' in linecache.getline(code.co_filename, line).partition('=')[2]
        if status and not only_passes_it_on:
            self.cause = self.cause or f'code in {os.path.basename(code.co_filename)} has set the exit status'

    def after_finish(self, session: pytest.Session) -> None:
        """Call this after those hooks."""
        del type(session).exitstatus
        if session.testsfailed > self._failed_reports:
            self.cause = self.cause or 'a plugin, such as pytest-cov with --cov-fail-under, has failed the session'
        # pytest says so in its status only if no test has failed.
        limit = session.config.getoption('max_warnings', None)
        terminal = session.config.pluginmanager.getplugin('terminalreporter')
        if limit is not None and terminal and len(terminal.stats.get('warnings', ())) > limit:
            self.cause = self.cause or 'there are more warnings than --max-warnings allows'


def after_cleanup(finished: Finished, outcome: Any) -> Finished:
    """How a session has really ended, given the outcome of pytest's main hook."""
    error = outcome.excinfo[1] if outcome.excinfo else None
    if error is None:
        return replace(finished, status=int(outcome.get_result() or 0))
    if isinstance(error, pytest.UsageError):
        return finished
    if isinstance(error, SystemExit) and isinstance(error.code or 0, int):  # a conftest may pass the status on so
        return replace(finished, status=int(error.code or 0))
    return replace(finished, status=1, other_cause=f'{type(error).__name__}: {error}')
