"""Read the report that unittest prints after its tests, into the same form as pytest's output."""

from __future__ import annotations

import re

from eb_testdeps.explain.facts import RunnerOutput

_HEADING = re.compile(r'(?:FAIL|ERROR): (?P<method>\S+) \((?P<place>[\w.-]+)\).*|FAIL: (?P<description>\w+ .*)')
_RAN = re.compile(r'Ran (\d{1,9}) tests? in [\d.]+s')
_RESULT = re.compile(r'(?:OK|FAILED|NO TESTS RAN)(?: \((?P<counts>.*)\))?')
_COUNT = re.compile(r'([a-z][a-z ]*)=(\d{1,9})')
_EXCEPTION = re.compile(r'[A-Za-z_][\w.]*(?:Error|Exception|Warning|Exit|Failure)(?::.*)?')
#: pytest's word for each of unittest's.
_OUTCOMES = {
    'failures': 'failed',
    'unexpected successes': 'failed',
    'errors': 'error',
    'skipped': 'skipped',
    'expected failures': 'xfailed',
}


def starts_unittest_report(line: str) -> bool:
    """Whether a line heads a failure's traceback, or says how many tests have run."""
    if not line.startswith(('FAIL: ', 'ERROR: ', 'Ran ')):
        return False
    return bool(_HEADING.fullmatch(line) or _RAN.fullmatch(line))


class UnittestReader:
    """Fills a `RunnerOutput` from the lines of one report."""

    def __init__(self, output: RunnerOutput) -> None:
        self._output = output
        #: The test whose traceback is being read.
        self._test = ''
        #: The latest exception in that traceback. Of a chain of exceptions, the last one counts.
        self._error = ''

    def read(self, line: str) -> bool:
        """Read the next line. Returns whether more of the report is to come."""
        if heading := _HEADING.fullmatch(line):
            self.end_traceback()
            self._test = _test_name(heading)
        elif ran := _RAN.fullmatch(line):
            self.end_traceback()
            self._output.selected = int(ran[1])
        elif self._output.selected is not None:
            self._read_result(line, total=self._output.selected)
            return False
        elif _EXCEPTION.fullmatch(line):
            self._error = line
        return True

    def end_traceback(self) -> None:
        """Count the failure whose traceback was being read, if any."""
        if self._test:
            self._output.add_failed_test(self._test, self._error)
            if self._error:
                self._output.add_traceback_error(self._error)
        self._test = ''
        self._error = ''

    def _read_result(self, line: str, total: int) -> None:
        """Read a report's last line, such as `FAILED (failures=1, skipped=2)`."""
        result = _RESULT.fullmatch(line)
        if result is None:
            return
        counts: dict[str, int] = {}
        for word, number in _COUNT.findall(result['counts'] or ''):
            outcome = _OUTCOMES.get(word, word)
            counts[outcome] = counts.get(outcome, 0) + int(number)
        passed = total - sum(counts.values())
        if passed > 0:
            counts['passed'] = passed
        self._output.counts = counts


def _test_name(heading: re.Match[str]) -> str:
    if heading['description']:
        return heading['description']
    method = heading['method']
    # Since Python 3.11, the name in brackets ends with the method too.
    test_class = heading['place'].removesuffix(f'.{method}')
    return f'{test_class}.{method}'
