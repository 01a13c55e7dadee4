"""Notice a test script that ends before it has started its tests, as after a failing import.

Our hooks in unittest and pytest see a call only once it has begun. So a test script gets a file of its own in the
ledger, from the moment that its Python starts.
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
from .environment import digest_of_variables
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
from .results import first_lines

#: The suffix of an empty file that is created when a script first ends without having reached its tests.
_EARLY_END_FILE = '.ended'

_has_reached_tests = False


def watch_script(words: list[str], *, runs_unittest: bool) -> None:
    """Record that this process is a test script with the command line `words`, and later how it ends.

    The exit status is recorded only for a script that `runs_unittest`. Any other script fails only by an exception.
    """
    plan = Plan.load(os.environ[PLAN_VARIABLE])
    if process.is_started_by_a_test(plan):
        return
    pid = os.getpid()
    stem = _stem_of(plan, pid)
    early_end_marker = os.path.join(plan.ledger, digest_of((plan.run, words)) + _EARLY_END_FILE)
    conditions = (digest_of_variables(), process.digest_of_packages(), code_changed_since(early_end_marker, plan.root))
    started = ScriptStarted(
        run=plan.run, words=words, setting=digest_of(conditions), folder=os.getcwd(), time=time.time()
    )
    _append_event(stem, started)

    def record_end() -> None:
        if os.getpid() != pid or not os.path.exists(stem + SCRIPT_FILE):
            return
        error = getattr(sys, 'last_value', None)
        message = ''
        if error:
            message = first_lines(traceback.format_exception_only(type(error), error)[-1])
        _append_event(stem, ScriptEnded(message))
        if _has_reached_tests:
            return
        with contextlib.suppress(OSError):
            open(early_end_marker, 'x').close()
        if runs_unittest and not error:
            _write_status_at_exit(stem + STATUS_FILE)

    atexit.register(record_end)


def mark_tests_reached(plan: Plan) -> None:
    """Record that tests start in this process, for each test script among this process and its ancestors."""
    global _has_reached_tests
    if _has_reached_tests:
        return
    _has_reached_tests = True
    for pid in process.ancestors():
        stem = _stem_of(plan, pid)
        if os.path.exists(stem + SCRIPT_FILE):
            _append_event(stem, ScriptReachedTests())


def _stem_of(plan: Plan, pid: int) -> str:
    """The path of a script's files in the ledger, without a suffix."""
    return os.path.join(plan.ledger, process.unique_id(pid))


def _append_event(stem: str, event: Event) -> None:
    # A full disk must not stop the tests.
    with contextlib.suppress(OSError), open(stem + SCRIPT_FILE, 'ab') as file:
        file.write(encode(event))


def _write_status_at_exit(path: str) -> None:
    """Have the process's exit status written to `path`, as one byte.

    Python does not pass the status to an `atexit` function, but glibc's `on_exit` does. With `fputc` as the function,
    glibc calls `fputc(status, file)`.
    """
    try:
        import ctypes

        libc = ctypes.CDLL(None)
        libc.fopen.restype = ctypes.c_void_p
        file = libc.fopen(os.fsencode(path), b'w')
        if file:
            libc.on_exit(libc.fputc, ctypes.c_void_p(file))
    except (ImportError, AttributeError, OSError):  # the status then stays unknown
        pass
