"""Find out what, apart from failed tests, has made a pytest call fail.

Exit status 1 may stand for a failed test and for too little coverage at once. A retry or a tolerance makes up only for
the failed test, so any other cause has to be seen while it happens.
"""

from __future__ import annotations

import linecache
import os
import sys
from dataclasses import replace
from types import FrameType
from typing import Any

import pytest

from ..protocol import Finished


class ExitStatusWatch:
    """Watches the three ways to fail a session: raising its count of failures, setting its status, and an exception."""

    def __init__(self) -> None:
        #: The first cause of failure that is not a failed test; empty if there is none.
        self.other_cause = ''
        self._failed_reports = 0

    def count_report(self, report: Any) -> None:
        """Count failures in the way that pytest's session does."""
        if report.failed and not hasattr(report, 'wasxfail'):
            self._failed_reports += 1

    def note_exception(self, error: BaseException) -> None:
        """Note an exception that ends the session. pytest's own `Interrupted` only follows from failures."""
        if not self.other_cause and type(error).__name__ != 'Interrupted':
            self.other_cause = f'{type(error).__name__}: {error}'

    def before_sessionfinish(self, session: pytest.Session) -> None:
        """Start to watch `session.exitstatus`. Call this before the other `pytest_sessionfinish` hooks."""
        # As a descriptor on the class, this object sees each assignment. Without `__get__`, reading stays as it is.
        type(session).exitstatus = self  # type: ignore[assignment]

    def __set__(self, session: pytest.Session, status: Any) -> None:
        old_status = vars(session).get('exitstatus')
        vars(session)['exitstatus'] = status
        if self.other_cause or not status:
            return
        caller = sys._getframe(1)
        if status == old_status and _assigns_from_status(caller):
            return
        self.other_cause = f'code in {os.path.basename(caller.f_code.co_filename)} has set the exit status'

    def after_sessionfinish(self, session: pytest.Session) -> None:
        """Stop watching, and look for the remaining causes. Call this after the other `pytest_sessionfinish` hooks."""
        del type(session).exitstatus
        if self.other_cause:
            return
        if session.testsfailed > self._failed_reports:
            self.other_cause = 'a plugin, such as pytest-cov with --cov-fail-under, has failed the session'
        elif _has_too_many_warnings(session.config):
            self.other_cause = 'there are more warnings than --max-warnings allows'


def with_final_status(finished: Finished, outcome: Any) -> Finished:
    """How a session has really ended, given the outcome of the hook `pytest_cmdline_main`."""
    if not outcome.excinfo:
        return replace(finished, status=int(outcome.get_result() or 0))
    error = outcome.excinfo[1]
    if isinstance(error, pytest.UsageError):
        return finished
    if isinstance(error, SystemExit):  # a conftest may pass the status on with `sys.exit`
        code = error.code or 0
        if isinstance(code, int):
            return replace(finished, status=int(code))
    return replace(finished, status=1, other_cause=f'{type(error).__name__}: {error}')


def _assigns_from_status(frame: FrameType) -> bool:
    """Whether a frame's line passes a status on, like `session.exitstatus = 0 if exitstatus == 5 else exitstatus`."""
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
    assigned_value = line.partition('=')[2]
    return 'status' in assigned_value


def _has_too_many_warnings(config: pytest.Config) -> bool:
    """Whether `--max-warnings` is exceeded. pytest's exit status says so only if no test has failed."""
    limit = config.getoption('max_warnings', None)
    terminal = config.pluginmanager.getplugin('terminalreporter')
    if limit is None or not terminal:
        return False
    return bool(len(terminal.stats.get('warnings', ())) > limit)
