"""Save the stack and the standard error of a dying process in files that outlive it."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import signal
import sys
import threading
import traceback
from types import FrameType
from typing import Any, NoReturn

from .protocol import SIGTERM_FILE, STACK_FILE, STACK_SIGNAL, STDERR_FILE, Plan

_real_exit = os._exit


class CrashCapture:
    """Points faulthandler at files in the ledger. `stem` is the path of the process's files, without a suffix."""

    def __init__(self, plan: Plan, stem: str, pytest_config: Any = None) -> None:
        self._stack_path = stem + STACK_FILE
        self._sigterm_path = stem + SIGTERM_FILE
        self._captures_at_exit = plan.stack_at_exit
        self._faulthandler_was_enabled = False

        self._stack_descriptor = _open_for_appending(self._stack_path)
        # Do not turn faulthandler on: a suite that embeds a JVM, say, has turned it off for a reason.
        if faulthandler.is_enabled():
            faulthandler.enable(self._stack_descriptor)
        faulthandler.register(STACK_SIGNAL, self._stack_descriptor)

        # At a job's time limit all processes get SIGTERM at once, so there is no time to ask for the stack.
        self._sigterm_descriptor = _open_for_appending(self._sigterm_path)
        faulthandler.register(signal.SIGTERM, self._sigterm_descriptor, chain=True)

        if self._captures_at_exit:
            _wrap_os_exit(self._stack_path)
        # A forked child inherits our files, but how it ends says nothing about its parent.
        os.register_at_fork(after_in_child=_release_signals)
        if pytest_config:
            _redirect_captured_stderr(stem + STDERR_FILE, pytest_config)

    def before_cleanup(self) -> None:
        """Remember whether faulthandler is on. Call this when the tests are over, before pytest turns it off."""
        self._faulthandler_was_enabled = faulthandler.is_enabled()

    def after_cleanup(self) -> None:
        """Turn faulthandler on again. In a shell pipeline, nothing else would reveal a crash while Python exits."""
        if self._faulthandler_was_enabled and self._captures_at_exit:
            faulthandler.enable(_open_for_appending(self._stack_path))

    def close(self) -> None:
        """Release the signals and the descriptors, for a process that may go on to run thousands of further suites."""
        _release_signals()
        _close_if_ours(self._stack_descriptor, self._stack_path)
        _close_if_ours(self._sigterm_descriptor, self._sigterm_path)


def _open_for_appending(path: str) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o644)


def _close_if_ours(descriptor: int, path: str) -> None:
    """Close the descriptor of `path`, unless a test has closed it or has reused its number for another file."""
    with contextlib.suppress(OSError):
        if os.path.samestat(os.fstat(descriptor), os.stat(path)):
            os.close(descriptor)


def _release_signals() -> None:
    faulthandler.unregister(STACK_SIGNAL)
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:  # otherwise the tests have put their own handler over ours
        faulthandler.unregister(signal.SIGTERM)
    if faulthandler.is_enabled():
        faulthandler.enable(2)


def _wrap_os_exit(path: str) -> None:
    """Make `os._exit` write its status, its caller's stack and the stack of the tests' thread to `path`."""
    getpid = os.getpid  # bound now, because a test may mock it
    pid = os.getpid()
    tests_thread = threading.get_ident()

    def write_and_exit(status: int) -> NoReturn:
        with contextlib.suppress(Exception):
            if getpid() == pid:
                text = f'os._exit({int(status)}) (most recent call first):\n'
                text += _format_stack(sys._getframe(1))
                if threading.get_ident() != tests_thread:
                    text += _format_stack(sys._current_frames().get(tests_thread))
                os.write(_open_for_appending(path), text.encode(errors='replace'))
        _real_exit(status)

    # pickle finds a function by these two names.
    write_and_exit.__module__ = 'os'
    write_and_exit.__qualname__ = '_exit'
    os._exit = write_and_exit


def _format_stack(innermost: FrameType | None) -> str:
    """A stack in the format that faulthandler writes."""
    if innermost is None:
        return ''
    lines = []
    for frame, line_number in traceback.walk_stack(innermost):
        lines.append(f'  File "{frame.f_code.co_filename}", line {line_number} in {frame.f_code.co_name}\n')
    return ''.join(lines)


def _redirect_captured_stderr(path: str, pytest_config: Any) -> None:
    """Make pytest capture stderr in `path`. pytest uses a file without a name, and has no public way to change that."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o644)
    with contextlib.suppress(AttributeError, OSError, ValueError):
        capture = pytest_config.pluginmanager.getplugin('capturemanager')._global_capturing.err
        os.dup2(descriptor, capture.tmpfile.fileno(), inheritable=False)
    os.close(descriptor)
