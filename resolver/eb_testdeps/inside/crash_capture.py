"""Send what a dying process has to say to files that outlive it."""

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
    """`stem` is the path of the process's files, without their endings, and `config` is pytest's."""

    def __init__(self, plan: Plan, stem: str, config: Any = None) -> None:
        self._stem = stem
        self._stack_file, self._until_exit = stem + STACK_FILE, plan.stack_at_exit
        stack = self._stack = _open(self._stack_file)
        # Only where it is on already: a suite that embeds a JVM, say, has turned it off for a reason.
        if faulthandler.is_enabled():
            faulthandler.enable(stack)
        faulthandler.register(STACK_SIGNAL, stack)
        # At a job's time limit all processes get SIGTERM at once, so there is no time to ask for the stack.
        self._stack_at_sigterm = _open(stem + SIGTERM_FILE)
        faulthandler.register(signal.SIGTERM, self._stack_at_sigterm, chain=True)
        if plan.stack_at_exit:
            _wrap_exit(self._stack_file)
        # A forked child inherits our files, but how it ends says nothing about its parent.
        os.register_at_fork(after_in_child=_release_signals)
        if config:
            _name_captured_stderr(stem + STDERR_FILE, config)
        self._was_enabled = False

    def before_cleanup(self) -> None:
        """Call this when the tests are over."""
        self._was_enabled = faulthandler.is_enabled()

    def after_cleanup(self) -> None:
        """pytest has turned the fault handler off. In a pipe, nobody else would tell of a crash at exit."""
        if self._was_enabled and self._until_exit:
            faulthandler.enable(_open(self._stack_file))

    def close(self) -> None:
        """For a process that may go on to thousands of further sessions."""
        _release_signals()
        for descriptor, ending in ((self._stack, STACK_FILE), (self._stack_at_sigterm, SIGTERM_FILE)):
            with contextlib.suppress(OSError):  # a test may have closed it, and its number may be another file's
                if os.path.samestat(os.fstat(descriptor), os.stat(self._stem + ending)):
                    os.close(descriptor)


def _open(path: str) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o644)


def _release_signals() -> None:
    faulthandler.unregister(STACK_SIGNAL)
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:  # else the tests have put their own handler over ours
        faulthandler.unregister(signal.SIGTERM)
    if faulthandler.is_enabled():
        faulthandler.enable(2)


def _frames(frame: FrameType | None) -> str:
    """A stack in the form that faulthandler writes."""
    return ''.join(
        f'  File "{frame.f_code.co_filename}", line {line} in {frame.f_code.co_name}\n'
        for frame, line in (traceback.walk_stack(frame) if frame else ())
    )


def _wrap_exit(path: str) -> None:
    """Make `os._exit` write down its status and its caller, and where the tests' thread is."""
    getpid, pid, tests_thread = os.getpid, os.getpid(), threading.get_ident()

    def write_and_exit(status: int) -> NoReturn:
        with contextlib.suppress(Exception):
            if getpid() == pid:
                text = f'os._exit({int(status)}) (most recent call first):\n{_frames(sys._getframe(1))}'
                if threading.get_ident() != tests_thread:
                    text += _frames(sys._current_frames().get(tests_thread))
                os.write(_open(path), text.encode(errors='replace'))
        _real_exit(status)

    write_and_exit.__module__, write_and_exit.__qualname__ = 'os', '_exit'  # so that it can be pickled
    os._exit = write_and_exit


def _name_captured_stderr(path: str, config: Any) -> None:
    """pytest captures stderr into a file without a name. There is no public way to give it one."""
    named = os.open(path, os.O_RDWR | os.O_CREAT, 0o644)
    with contextlib.suppress(AttributeError, OSError, ValueError):
        capture = config.pluginmanager.getplugin('capturemanager')._global_capturing.err
        os.dup2(named, capture.tmpfile.fileno(), inheritable=False)
    os.close(named)
