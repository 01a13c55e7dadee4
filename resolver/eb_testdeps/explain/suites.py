"""The summaries of easyblocks that have a test step of their own: PyTorch's failed suites, and TensorFlow's targets."""

from __future__ import annotations

import re

from eb_testdeps.findings import ERROR, Code, Finding
from eb_testdeps.words import count, joined

MAX_SUITES = 2000
_SHOWN = 10
_PYTORCH = re.compile(r'\d+ test failures?, \d+ test errors? \(out of \d+\)|\d+ tests? \(out of \d+\) failed')
_TENSORFLOW = re.compile(r'At least \d+ \w+ tests failed')
_TITLES = ('Failed tests (suites/files)', 'Could not count failed tests', 'Counted failures of tests')
#: With + in front, the easyblock has found no count for it. `1/2` is a shard.
_SUITE = re.compile(r'(?P<mark>[+*-] )?(?P<name>[\w./-]*test[\w./-]*)(?: \d+/\d+)?(?: \((?P<result>.*)\))?')
_BY_DRIVER = re.compile(r'(?P<name>[\w./-]+)(?: \d+/\d+)? failed!(?: (?P<result>Received signal: \w+))?')
_BY_BAZEL = re.compile(r'(?P<name>//\S+:\S+) +(?P<result>FAILED|TIMEOUT)\b.*')
_TARGET = re.compile(r'//[\w./-]*:[\w./+-]+')
_PLACE = re.compile(r' \((?:at \S+:\d+ in \S+|took [\w ]+)\)$')


class Suites:
    """Reads them line by line."""

    def __init__(self) -> None:
        #: Such as '3 test failures, 0 test errors (out of 900)'.
        self.totals: list[str] = []
        #: What is said of each failed suite.
        self.failed: dict[str, str] = {}
        #: The lines that follow may list suites.
        self.is_reading = False

    def take(self, line: str) -> None:
        """Read a line that may start a summary, go on with one, or tell of one suite."""
        line = _PLACE.sub('', line.strip()) if line.endswith(')') else line.strip()
        if total := _PYTORCH.search(line) or _TENSORFLOW.search(line):
            if total[0] not in self.totals and len(self.totals) < _SHOWN:
                self.totals.append(total[0])
            self.is_reading = True
            for rest in line[total.end() :].split('\\n')[1:]:  # as in EasyBuild 4's last line
                self.take(rest)
        elif line.startswith(_TITLES):
            self.is_reading = True
        elif told := _BY_DRIVER.fullmatch(line) or _BY_BAZEL.fullmatch(line):
            self._note(told['name'], told['result'] or '')
        elif self.is_reading and line.startswith('//'):
            for target in _TARGET.findall(line):
                self._note(target, '')
        elif self.is_reading and (suite := _SUITE.fullmatch(line)):
            uncounted = 'its failures could not be counted' if suite['mark'] == '+ ' else ''
            self._note(suite['name'], suite['result'] or uncounted)
        else:
            self.is_reading = False

    def _note(self, name: str, result: str) -> None:
        if name in self.failed or len(self.failed) < MAX_SUITES:
            known = self.failed.get(name, '')
            self.failed[name] = known if result in known else joined('; ', known, result[:200])[:400]

    def finding(self, has_succeeded: bool) -> Finding | None:
        """None if no suite has failed. `has_succeeded` is about the whole build."""
        if not self.failed and not any(re.search(r'\b[1-9]\d* (\w+ )?tests? ', total) for total in self.totals):
            return None
        named = f'{count(len(self.failed), "suite")} failed' if self.failed else ''
        evidence = [joined(': ', name, result) for name, result in self.failed.items()]
        if len(evidence) > _SHOWN:
            evidence[_SHOWN:] = [f'and {len(evidence) - _SHOWN:,} more']
        if has_succeeded:
            evidence.append('the build went on all the same')
        message = joined(': ', named, '; '.join(self.totals))
        fix = "see each suite's output in the whole log; mend the cause, or leave that suite out in the easyconfig"
        return Finding(Code.TESTS_FAILED, ERROR, message, evidence=tuple(evidence), fix=fix)
