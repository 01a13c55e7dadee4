"""The summaries of easyblocks that have a test step of their own: PyTorch's failed suites, and TensorFlow's targets."""

from __future__ import annotations

import re
from collections.abc import Sequence

from eb_testdeps.explain.build_errors import POSTSCRIPT
from eb_testdeps.model.findings import ERROR, Code, Finding
from eb_testdeps.model.hints import cause_in
from eb_testdeps.support.text import count, joined

MAX_SUITES = 2000
_SHOWN = 50
_PYTORCH = re.compile(r'\d+ test failures?, \d+ test errors? \(out of \d+\)|\d+ tests? \(out of \d+\) failed')
#: Why PyTorch's easyblock has not tolerated the failures.
_REFUSAL = re.compile(r'Too many failed tests \(\d+\), maximum allowed is \d+|Failing because [^.:]*')
_MISSING = re.compile(r'Missing(?: \(\d+\))?: (.*)')
_UNCOUNTED = 'its failures could not be counted'
_TENSORFLOW = re.compile(r'At least \d+ \w+ tests failed')
_IN_TOTAL = re.compile(r'(\d{1,9}) (?:\w+ )?test')
_IN_SUITE = re.compile(r'(?:(?<!expected )failures=|errors=|\b(?=\d+ (?:failed|error)))(\d{1,9})')
_TITLES = ('Failed tests (suites/files)', 'Could not count failed tests', 'Counted failures of tests')
#: With + in front, the easyblock has found no count for it. `1/2` is a shard.
_SUITE = re.compile(r'(?P<mark>[+*-] )?(?P<name>[\w./-]*test[\w./-]*)(?: \d+/\d+)?(?: \((?P<result>.*)\))?')
_BY_DRIVER = re.compile(r'(?P<name>[\w./-]+)(?: \d+/\d+)? failed!(?: (?P<result>Received signal: \w+))?')
_BY_BAZEL = re.compile(r'(?P<name>//\S+:\S+) +(?P<result>FAILED|TIMEOUT)\b.*')
_TARGET = re.compile(r'//[\w./-]*:[\w./+-]+')
_PLACE = re.compile(f' {POSTSCRIPT}$')


class Suites:
    """Reads them line by line."""

    def __init__(self) -> None:
        #: Such as '3 test failures, 0 test errors (out of 900)'.
        self.totals: list[str] = []
        #: What is said of each failed suite.
        self.failed: dict[str, str] = {}
        #: The lines that follow may list suites.
        self.is_reading = False
        self._refusal = ''

    def take(self, line: str, before: Sequence[str] = ()) -> None:
        """Read a line that may start a summary, go on with one, or tell of one suite. `before` lead up to it."""
        line = _PLACE.sub('', line.strip())
        if refusal := _REFUSAL.search(line):
            self._refusal = refusal[0]
        elif self._refusal and (missing := _MISSING.fullmatch(line)):
            for name in missing[1].split(', '):
                self._note(name, _UNCOUNTED)
        elif total := _PYTORCH.search(line) or _TENSORFLOW.search(line):
            if total[0] not in self.totals and len(self.totals) < _SHOWN:
                self.totals.append(total[0])
            self.is_reading = True
            for rest in line[total.end() :].split('\\n')[1:]:  # as in EasyBuild 4's last line
                self.take(rest)
        elif line.startswith(_TITLES):
            self.is_reading = True
        elif told := _BY_DRIVER.fullmatch(line) or _BY_BAZEL.fullmatch(line):
            self._note(told['name'], told['result'] or _error_in(before))
        elif self.is_reading and line.startswith('//'):
            for target in _TARGET.findall(line):
                self._note(target, '')
        elif self.is_reading and (suite := _SUITE.fullmatch(line)):
            uncounted = _UNCOUNTED if suite['mark'] == '+ ' else ''
            self._note(suite['name'], suite['result'] or uncounted)
        else:
            self.is_reading = False

    def _note(self, name: str, result: str) -> None:
        if name in self.failed or len(self.failed) < MAX_SUITES:
            known = self.failed.get(name, '')
            self.failed[name] = known if result in known else joined('; ', known, result[:200])[:400]

    @property
    def _counted(self) -> int:
        return sum(int(number) for total in self.totals for number in _IN_TOTAL.findall(total))

    @property
    def is_whole(self) -> bool:
        """Whether the suites that are named have as many failures as the summary counts."""
        named = (sum(map(int, _IN_SUITE.findall(result))) or 1 for result in self.failed.values())
        return bool(self.totals) and sum(named) >= self._counted

    def finding(self, has_succeeded: bool) -> Finding | None:
        """None if no suite has failed. `has_succeeded` is about the whole build."""
        if not self.failed and not self._refusal and not self._counted:
            return None
        named = f'{count(len(self.failed), "suite")} failed' if self.failed else ''
        evidence = [joined(': ', name, result) for name, result in self.failed.items()]
        if len(evidence) > _SHOWN:
            evidence[_SHOWN:] = [f'and {len(evidence) - _SHOWN:,} more']
        if has_succeeded:
            evidence.append('the build went on all the same')
        message = joined(': ', named, joined('; ', *self.totals, self._refusal))
        fix = "see each suite's output in the whole log; mend the cause, or leave that suite out in the easyconfig"
        return Finding(Code.TESTS_FAILED, ERROR, message, evidence=tuple(evidence), fix=fix)


def _error_in(lines: Sequence[str]) -> str:
    """That of a traceback which the last line follows, with no other suite's end in between."""
    text = '\n'.join(line[:2000] for line in list(lines)[:-1]).rpartition(' failed!')[2]
    _, frame, rest = text.rpartition('  File "')
    return frame and (cause_in(rest) or '')
