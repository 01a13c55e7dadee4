"""From pytest's reports to a test's one outcome, with its cause."""

from __future__ import annotations

import inspect
import re
import traceback
from types import CodeType
from typing import Any, Iterator, NamedTuple, Sequence

MAX_DETAIL_CHARS = 4000
#: What pytest-rerunfailures and pytest-retry call a failure that they will try again.
RERUN_OUTCOMES = ('rerun', 'retried')
_MAX_CHAINED_ERRORS = 20
_PYTEST_TIMEOUT = re.compile(r'Failed: Timeout \(?>')


class Result(NamedTuple):
    """An outcome, with the cause or reason, and the traceback."""

    outcome: str
    message: str = ''
    detail: str = ''


_PASSED = Result('passed')


def after_report(so_far: Result | None, report: Any) -> Result | None:
    """A test's result once it has one more report. None while it has only been set up."""
    outcome = so_far.outcome if so_far else None
    if report.outcome in RERUN_OUTCOMES:
        has_failed = outcome in ('flaky', 'failed')  # before, or in a subtest
        return so_far._replace(outcome='flaky') if so_far and has_failed else explain(report, 'flaky')
    if outcome in ('failed', 'error', 'timeout') or report.passed and report.when != 'call':
        return so_far
    if report.failed:
        result = explain(report, 'error' if report.when in ('setup', 'teardown') else 'failed')
        return result._replace(outcome='timeout') if _PYTEST_TIMEOUT.match(result.message) else result
    is_subtest = hasattr(report, 'context')
    if is_subtest or outcome == 'flaky' and report.passed:
        return so_far
    if hasattr(report, 'wasxfail'):
        return Result('xfailed' if report.skipped else 'xpassed', str(report.wasxfail))
    return explain(report, 'skipped') if report.skipped else _PASSED


def was_raised_in(error: BaseException, functions: Sequence[Any]) -> bool:
    """Whether an error, or one of a group of errors, comes out of one of these functions or one defined inside it."""
    codes = {
        inner for function in functions for inner in _codes_of(getattr(inspect.unwrap(function), '__code__', None))
    }
    if any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__)):
        return True
    return any(was_raised_in(member, functions) for member in getattr(error, 'exceptions', ()))


def _codes_of(code: object) -> Iterator[CodeType]:
    if isinstance(code, CodeType):
        yield code
        for constant in code.co_consts:
            yield from _codes_of(constant)


def shortened(text: str) -> str:
    """A traceback without its middle, if it is long."""
    if len(text) <= MAX_DETAIL_CHARS:
        return text
    return f'{text[:1000]}\n[...]\n{text[1000 - MAX_DETAIL_CHARS :]}'


def explain(report: Any, outcome: str) -> Result:
    """The result of a report that did not pass. `outcome` is what to call a failure."""
    if report.skipped:
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longrepr
        return Result('skipped', shortened(re.sub('^Skipped: ', '', str(reason))))
    text = collection_error(report) if report.when == 'collect' else report.longreprtext
    crash = getattr(report.longrepr, 'reprcrash', None)
    return Result(outcome, first_lines(getattr(crash, 'message', None) or _cause_in(text)), shortened(text))


def collection_error(report: Any) -> str:
    """The text of a collector's report. It names a missing module even if the project has put that in its own words."""
    text: str = report.longreprtext
    excinfo = getattr(getattr(report, 'call', None), 'excinfo', None)
    error = excinfo.value if excinfo and report.failed else None
    for _ in range(_MAX_CHAINED_ERRORS):
        if isinstance(error, ModuleNotFoundError) and error.name and f'No module named {error.name!r}' not in text:
            return f'{text}\n(raised for this: No module named {error.name!r})'
        error = error and (error.__cause__ or error.__context__)
    return text


def first_lines(message: str) -> str:
    """As much of an error's message as names its cause, on one line."""
    lines = [line.strip() for line in re.sub(r'\x1b\[[0-9;]*m', '', message).splitlines() if line.strip()]
    kept = 2 if lines and lines[0].endswith(':') else 1  # numpy starts its message on the second line
    return ' '.join(lines[:kept])[:500]


def _cause_in(text: str) -> str:
    """The line that names the cause, in a report that has only text."""
    if re.search(r'^Expected( nothing|:)$|^Differences \(', text, re.M):
        return 'doctest: the output is not the expected one'
    for pattern in (r'^UNEXPECTED EXCEPTION: .*', r'^E +([\w.]+(?:Error|Exception|Warning)\b.*)', r'^E +(.+)'):
        found: list[str] = re.findall(pattern, text, re.M)
        if found:
            return found[-1]
    return text.strip().rpartition('\n')[2]
