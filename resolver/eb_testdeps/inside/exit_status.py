"""What, apart from its tests' failures, has made a pytest call fail.

Status 1 may stand for a failed test and for too little coverage at once. A retry or a tolerance makes up only for the
first, so the second has to be seen while it happens.
"""

from __future__ import annotations

import os
import sys
from typing import Any

import pytest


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
        vars(session)['exitstatus'] = status
        if status:
            caller = os.path.basename(sys._getframe(1).f_code.co_filename)
            self.cause = self.cause or f'code in {caller} has set the exit status'

    def after_finish(self, session: pytest.Session) -> None:
        """Call this after those hooks."""
        del type(session).exitstatus
        if session.testsfailed > self._failed_reports:
            self.cause = self.cause or 'a plugin, such as pytest-cov with --cov-fail-under, has failed the session'
