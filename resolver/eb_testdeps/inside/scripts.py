"""Notice a test script that ends before it has started its tests, as by a failing import.

unittest and pytest tell of a call only once they are entered. So such a script gets a file of its own in the ledger.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import time
import traceback

from . import process
from .changed_files import code_changed_since
from .protocol import (
    PLAN_VARIABLE,
    SCRIPT_FILE,
    STATUS_FILE,
    Event,
    Plan,
    ScriptEnded,
    ScriptReachedTests,
    ScriptStarted,
    digest_of,
    encode,
)
from .reports import first_lines

#: An empty file that is as old as a script's first end without tests.
_DEATH_FILE = '.ended'
_has_reached_tests = False


def watch(words: list[str], runs_unittest: bool) -> None:
    """Note that this process is a test script. Unless it `runs_unittest`, only an exception counts against it."""
    plan = Plan.load(os.environ[PLAN_VARIABLE])
    if process.is_started_by_a_test(plan):
        return
    pid = os.getpid()
    stem = _stem(plan, pid)
    death_mark = os.path.join(plan.ledger, digest_of((plan.run, words)) + _DEATH_FILE)
    setting = process.digest_of_variables(), process.digest_of_packages(), code_changed_since(death_mark, plan.root)
    _append(stem, ScriptStarted(plan.run, words, digest_of(setting), os.getcwd(), time.time()))

    def at_exit() -> None:
        if os.getpid() != pid or not os.path.exists(stem + SCRIPT_FILE):
            return
        error = getattr(sys, 'last_value', None)
        message = first_lines(traceback.format_exception_only(type(error), error)[-1]) if error else ''
        _append(stem, ScriptEnded(message))
        if not _has_reached_tests:
            with contextlib.suppress(OSError):
                open(death_mark, 'x').close()
        if runs_unittest and not error and not _has_reached_tests:
            _write_status_at_exit(stem + STATUS_FILE)

    atexit.register(at_exit)


def note_tests(plan: Plan) -> None:
    """Tests start in this process. So neither it nor a script that has started it has ended before its tests."""
    global _has_reached_tests
    if _has_reached_tests:
        return
    _has_reached_tests = True
    for pid in process.ancestors():
        stem = _stem(plan, pid)
        if os.path.exists(stem + SCRIPT_FILE):
            _append(stem, ScriptReachedTests())


def _stem(plan: Plan, pid: int) -> str:
    return os.path.join(plan.ledger, process.lasting_id(pid))


def _append(stem: str, event: Event) -> None:
    # A full disk must not stop the tests.
    with contextlib.suppress(OSError), open(stem + SCRIPT_FILE, 'ab') as file:
        file.write(encode(event))


def _write_status_at_exit(path: str) -> None:
    """Python tells no exit function the exit status, but glibc does: it calls `fputc(status, file)` for us."""
    try:
        import ctypes

        libc = ctypes.CDLL(None)
        libc.fopen.restype = ctypes.c_void_p
        if file := libc.fopen(os.fsencode(path), b'w'):
            libc.on_exit(libc.fputc, ctypes.c_void_p(file))
    except (ImportError, AttributeError, OSError):  # the status then stays unknown
        pass
