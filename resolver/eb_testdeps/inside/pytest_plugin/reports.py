"""Turn pytest's reports into one result for each test, with the cause of a failure."""

from __future__ import annotations

import inspect
import re
import traceback
from types import CodeType
from typing import Any, Iterator, Sequence

from ..results import PASSED, Result, first_lines, shortened

#: What pytest-rerunfailures and pytest-retry call a failure that they will try again.
RERUN_OUTCOMES = ('rerun', 'retried')
_MAX_CHAINED_ERRORS = 20
_PYTEST_TIMEOUT = re.compile(r'Failed: Timeout \(?>')
#: Patterns for the line of a report that names its cause, with the most telling first.
_CAUSE_PATTERNS = (
    r'^UNEXPECTED EXCEPTION: .*',
    r'^E +([\w.]+(?:Error|Exception|Warning)\b.*)',
    r'^E +(.+)',
)


def updated_result(previous: Result | None, report: Any) -> Result | None:
    """A test's result after one more report. The result is None while the test has only been set up."""
    previous_outcome = previous.outcome if previous else None
    if report.outcome in RERUN_OUTCOMES:
        if previous and previous_outcome in ('flaky', 'failed'):  # it has failed in an earlier try, or in a subtest
            return previous._replace(outcome='flaky')
        return result_of(report, failure_outcome='flaky')

    if previous_outcome in ('failed', 'error', 'timeout'):
        return previous
    if report.passed and report.when != 'call':
        return previous
    if report.failed:
        return _result_of_failed_phase(report)

    is_subtest = hasattr(report, 'context')
    if is_subtest or (previous_outcome == 'flaky' and report.passed):
        return previous
    if hasattr(report, 'wasxfail'):
        outcome = 'xfailed' if report.skipped else 'xpassed'
        return Result(outcome, str(report.wasxfail))
    if report.skipped:
        return _result_of_skip(report)
    return PASSED


def result_of(report: Any, *, failure_outcome: str) -> Result:
    """The result of a report that did not pass. Its outcome is 'skipped' for a skip, and else `failure_outcome`."""
    if report.skipped:
        return _result_of_skip(report)
    text = collection_error(report) if report.when == 'collect' else report.longreprtext
    crash = getattr(report.longrepr, 'reprcrash', None)
    message = getattr(crash, 'message', None) or _cause_in(text)
    return Result(failure_outcome, first_lines(message), shortened(text))


def collection_error(report: Any) -> str:
    """The text of a collector's report. It names a missing module even if the project has reworded that error."""
    text: str = report.longreprtext
    call = getattr(report, 'call', None)
    excinfo = getattr(call, 'excinfo', None)
    if not excinfo or not report.failed:
        return text
    for error in _exception_chain(excinfo.value):
        if isinstance(error, ModuleNotFoundError) and error.name:
            message = f'No module named {error.name!r}'
            if message not in text:
                return f'{text}\n(raised for this: {message})'
    return text


def was_raised_in(error: BaseException, functions: Sequence[Any]) -> bool:
    """Whether an error, or a member of an exception group, comes from one of `functions` or a function inside one."""
    codes: set[CodeType] = set()
    for function in functions:
        code = getattr(inspect.unwrap(function), '__code__', None)
        codes.update(_nested_codes(code))
    if any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__)):
        return True
    return any(was_raised_in(member, functions) for member in getattr(error, 'exceptions', ()))


def _result_of_failed_phase(report: Any) -> Result:
    outcome = 'error' if report.when in ('setup', 'teardown') else 'failed'
    result = result_of(report, failure_outcome=outcome)
    if _PYTEST_TIMEOUT.match(result.message):
        return result._replace(outcome='timeout')
    return result


def _result_of_skip(report: Any) -> Result:
    reason = report.longrepr
    if isinstance(reason, tuple):  # the file, the line and the reason
        reason = reason[2]
    return Result('skipped', shortened(re.sub('^Skipped: ', '', str(reason))))


def _cause_in(text: str) -> str:
    """The line that names the cause, in a report that has only text."""
    if re.search(r'^Expected( nothing|:)$|^Differences \(', text, re.M):
        return 'doctest: the output is not the expected one'
    for pattern in _CAUSE_PATTERNS:
        lines: list[str] = re.findall(pattern, text, re.M)
        if lines:
            return lines[-1]
    return text.strip().rpartition('\n')[2]


def _exception_chain(error: BaseException | None) -> Iterator[BaseException]:
    """An exception, its cause, and so on. The length is limited, because a chain may be a cycle."""
    for _ in range(_MAX_CHAINED_ERRORS):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__


def _nested_codes(code: object) -> Iterator[CodeType]:
    """A code object, and those of all functions that are defined inside it."""
    if isinstance(code, CodeType):
        yield code
        for constant in code.co_consts:
            yield from _nested_codes(constant)
