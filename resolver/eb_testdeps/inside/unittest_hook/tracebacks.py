"""Turn the exceptions and tracebacks of a unittest run into results."""

from __future__ import annotations

import re
import traceback
from typing import Any

from ..results import Result, first_lines, shortened

#: The loader, and testtools, put the real traceback into the message of an error of their own.
_WRAPPED_TRACEBACK = re.compile(
    r'(\w+: Failed to (import test|call load_tests|access attr)|[\w.]*_StringException).*  File "', re.S
)


def result_of_exception(outcome: str, exc_info: Any) -> Result:
    """The result for an exception in the form of `sys.exc_info()`. testtools may pass None instead."""
    if exc_info is None:
        return Result(outcome)
    error_type, error, trace = exc_info
    while trace and '__unittest' in trace.tb_frame.f_globals:  # unittest marks its own modules with this name
        trace = trace.tb_next

    lines = traceback.format_exception_only(error_type, error)
    message = ''.join(_unindented(lines))
    if _WRAPPED_TRACEBACK.match(message):
        return Result(outcome, _final_error(message), shortened(message))
    detail = ''.join(traceback.format_exception(error_type, error, trace))
    return Result(outcome, first_lines(message), shortened(detail))


def result_of_load_failure(traceback_text: str) -> Result:
    """The result for a module that a runner has left out because its import ended in this traceback.

    The module has skipped if it lacks a whole package, or has given up with `raise`. Anything else is an error.
    """
    message = _final_error(traceback_text)
    lines = _lines_after_last_frame(traceback_text)
    has_given_up = bool(lines) and lines[0].lstrip().startswith('raise ')
    lacks_package = re.search(r"No module named '\w+'", message)
    if has_given_up or lacks_package:
        return Result('skipped', message)
    return Result('error', message, shortened(traceback_text))


def _final_error(traceback_text: str) -> str:
    """The error at the end of a traceback, on one line."""
    lines = _lines_after_last_frame(traceback_text)
    return first_lines('\n'.join(_unindented(lines)))


def _lines_after_last_frame(traceback_text: str) -> list[str]:
    """The lines after a traceback's last `File` line: the statement that has raised, and then the error."""
    last_frame = traceback_text.rpartition('\n  File "')[2]
    return last_frame.splitlines()[1:]


def _unindented(lines: list[str]) -> list[str]:
    """The lines of a traceback that are not indented, which leaves out file names and source code."""
    return [line for line in lines if not line.startswith(' ')]
