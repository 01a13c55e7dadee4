"""Read the summaries of easyblocks with a test step of their own: PyTorch's failed suites, and TensorFlow's targets."""

from __future__ import annotations

import re
from collections.abc import Sequence

from eb_testdeps.explain.build_errors import POSTSCRIPT
from eb_testdeps.model.findings import ERROR, Code, Finding
from eb_testdeps.model.hints import cause_in
from eb_testdeps.support.text import count, joined

MAX_SUITES = 2000
_MAX_TOTALS = 50
_SUITES_SHOWN = 50
_UNCOUNTED = 'its failures could not be counted'
_POSTSCRIPT_AT_END = re.compile(f' {POSTSCRIPT}$')

_PYTORCH_TOTAL = re.compile(r'\d+ test failures?, \d+ test errors? \(out of \d+\)|\d+ tests? \(out of \d+\) failed')
#: Why PyTorch's easyblock has not tolerated the failures.
_PYTORCH_REFUSAL = re.compile(r'Too many failed tests \(\d+\), maximum allowed is \d+|Failing because [^.:]*')
#: The suites for which that easyblock has found no result.
_PYTORCH_MISSING = re.compile(r'Missing(?: \(\d+\))?: (.*)')
_PYTORCH_LIST_TITLES = ('Failed tests (suites/files)', 'Could not count failed tests', 'Counted failures of tests')
#: An entry of such a list. With + in front, the easyblock has found no count for the suite. `1/2` is a shard.
_PYTORCH_SUITE = re.compile(r'(?P<bullet>[+*-] )?(?P<name>[\w./-]*test[\w./-]*)(?: \d+/\d+)?(?: \((?P<result>.*)\))?')
#: What PyTorch's run_test.py prints when a suite has failed.
_RUN_TEST_FAILURE = re.compile(r'(?P<name>[\w./-]+)(?: \d+/\d+)? failed!(?: (?P<result>Received signal: \w+))?')

_TENSORFLOW_TOTAL = re.compile(r'At least \d+ \w+ tests failed')
_BAZEL_FAILURE = re.compile(r'(?P<name>//\S+:\S+) +(?P<result>FAILED|TIMEOUT)\b.*')
_BAZEL_TARGET = re.compile(r'//[\w./-]*:[\w./+-]+')

_FAILURES_IN_TOTAL = re.compile(r'(\d{1,9}) (?:\w+ )?test')
_FAILURES_IN_RESULT = re.compile(r'(?:(?<!expected )failures=|errors=|\b(?=\d+ (?:failed|error)))(\d{1,9})')


class Suites:
    """The failed suites of a log, which are read line by line. A Bazel target counts as a suite."""

    def __init__(self) -> None:
        #: What the log says of each failed suite.
        self.failed: dict[str, str] = {}
        #: A summary has started, so the lines that follow may list suites.
        self.is_reading = False
        #: Such as '3 test failures, 0 test errors (out of 900)'.
        self._totals: list[str] = []
        self._refusal = ''

    def read(self, line: str, latest_lines: Sequence[str] = ()) -> None:
        """Read a line that may start a summary, go on with one, or tell of one suite.

        `latest_lines` end with this line, and may hold the traceback that has made its suite fail.
        """
        line = _POSTSCRIPT_AT_END.sub('', line.strip())

        refusal = _PYTORCH_REFUSAL.search(line)
        if refusal:
            self._refusal = refusal[0]
            return

        missing = _PYTORCH_MISSING.fullmatch(line)
        if missing and self._refusal:
            for name in missing[1].split(', '):
                self._add_suite(name, _UNCOUNTED)
            return

        total = _PYTORCH_TOTAL.search(line) or _TENSORFLOW_TOTAL.search(line)
        if total:
            self._start_summary(total[0], rest_of_line=line[total.end() :])
            return
        if line.startswith(_PYTORCH_LIST_TITLES):
            self.is_reading = True
            return

        failure = _RUN_TEST_FAILURE.fullmatch(line) or _BAZEL_FAILURE.fullmatch(line)
        if failure:
            self._add_suite(failure['name'], failure['result'] or _error_before_last_line(latest_lines))
        elif self.is_reading:
            self._read_list_entry(line)

    @property
    def names_all_failures(self) -> bool:
        """Whether the suites that are named have as many failures as the summary counts."""
        if not self._totals:
            return False
        failures = 0
        for result in self.failed.values():
            failures += max(1, _sum_of_numbers(_FAILURES_IN_RESULT, result))
        return failures >= self._total_failures()

    def finding(self, build_succeeded: bool) -> Finding | None:
        """The error that sums up the failed suites; None if no suite has failed."""
        if not self.failed and not self._refusal and not self._total_failures():
            return None
        message = joined('; ', *self._totals, self._refusal)
        if self.failed:
            message = joined(': ', f'{count(len(self.failed), "suite")} failed', message)

        suites = [joined(': ', name, result) for name, result in self.failed.items()]
        evidence = suites[:_SUITES_SHOWN]
        if len(suites) > _SUITES_SHOWN:
            evidence.append(f'and {len(suites) - _SUITES_SHOWN:,} more')
        if build_succeeded:
            evidence.append('the build went on all the same')
        return Finding(Code.TESTS_FAILED, ERROR, message, evidence=tuple(evidence))

    def _start_summary(self, total: str, rest_of_line: str) -> None:
        if total not in self._totals and len(self._totals) < _MAX_TOTALS:
            self._totals.append(total)
        self.is_reading = True
        # The last line of EasyBuild 4 holds the whole summary, with its line ends escaped.
        for line in rest_of_line.split('\\n')[1:]:
            self.read(line)

    def _read_list_entry(self, line: str) -> None:
        if line.startswith('//'):
            for target in _BAZEL_TARGET.findall(line):
                self._add_suite(target, result='')
            return
        suite = _PYTORCH_SUITE.fullmatch(line)
        if suite is None:
            self.is_reading = False
            return
        result = suite['result'] or ''
        if not result and suite['bullet'] == '+ ':
            result = _UNCOUNTED
        self._add_suite(suite['name'], result)

    def _add_suite(self, name: str, result: str) -> None:
        if name not in self.failed and len(self.failed) >= MAX_SUITES:
            return
        earlier_results = self.failed.setdefault(name, '')
        if result not in earlier_results:
            self.failed[name] = joined('; ', earlier_results, result[:200])[:400]

    def _total_failures(self) -> int:
        return sum(_sum_of_numbers(_FAILURES_IN_TOTAL, total) for total in self._totals)


def _sum_of_numbers(pattern: re.Pattern[str], text: str) -> int:
    return sum(int(number) for number in pattern.findall(text))


def _error_before_last_line(lines: Sequence[str]) -> str:
    """The error of a traceback in front of the last line; empty if another suite has ended since that traceback."""
    earlier_lines = list(lines)[:-1]
    text = '\n'.join(line[:2000] for line in earlier_lines)
    since_previous_suite = text.rpartition(' failed!')[2]
    _, frame_start, after_last_frame = since_previous_suite.rpartition('  File "')
    if not frame_start:
        return ''
    return cause_in(after_last_frame) or ''
