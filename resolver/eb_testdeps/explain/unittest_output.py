"""What unittest prints after its tests, read into the same form as pytest's output."""

from __future__ import annotations

import re

from eb_testdeps.explain.facts import RunnerOutput

_HEADING = re.compile(r'(?:FAIL|ERROR): (?P<method>\S+) \((?P<place>[\w.-]+)\).*|FAIL: (?P<description>\w+ .*)')
_RAN = re.compile(r'Ran (\d{1,9}) tests? in [\d.]+s')
_RESULT = re.compile(r'(?:OK|FAILED|NO TESTS RAN)(?: \((.*)\))?')
_EXCEPTION = re.compile(r'[A-Za-z_][\w.]*(?:Error|Exception|Warning|Exit|Failure)(?::.*)?')
_OUTCOMES = {
    'failures': 'failed',
    'unexpected successes': 'failed',
    'errors': 'error',
    'skipped': 'skipped',
    'expected failures': 'xfailed',
}


def starts_report(line: str) -> bool:
    """Whether a line heads the report of a failure, or says how many tests have run."""
    return line.startswith(('FAIL: ', 'ERROR: ', 'Ran ')) and bool(_HEADING.fullmatch(line) or _RAN.fullmatch(line))


class UnittestReader:
    """Fills one output, from the line that `starts_report` on."""

    def __init__(self, output: RunnerOutput) -> None:
        self._output = output
        output.runner = 'unittest'
        self._test = self._cause = ''

    def take(self, line: str) -> bool:
        """Returns whether more is to come."""
        if heading := _HEADING.fullmatch(line):
            self.close()
            method = heading['method']
            self._test = heading['description'] or f'{heading["place"].removesuffix("." + method)}.{method}'
        elif ran := _RAN.fullmatch(line):
            self.close()
            self._output.selected = int(ran[1])
        elif self._output.selected is not None:
            self._count(line)
            return False
        elif _EXCEPTION.fullmatch(line):
            self._cause = line
        return True

    def close(self) -> None:
        """Count the report that has ended. Of a chain of exceptions, the last one counts."""
        if self._test:
            self._output.note_failure(self._test, self._cause)
            if self._cause:
                self._output.note(self._output.causes, self._cause)
        self._test = self._cause = ''

    def _count(self, line: str) -> None:
        if result := _RESULT.fullmatch(line):
            counts: dict[str, int] = {}
            for word, number in re.findall(r'([a-z][a-z ]*)=(\d{1,9})', result[1] or ''):
                outcome = _OUTCOMES.get(word.lower(), word)
                counts[outcome] = counts.get(outcome, 0) + int(number)
            passed = (self._output.selected or 0) - sum(counts.values())
            self._output.counts = {**counts, 'passed': passed} if passed > 0 else counts
