"""Whether a package of the wrong version has a part in a failure. That the test's file imports it is no evidence."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from eb_testdeps.model.findings import Code, Finding
from eb_testdeps.record.model import FAILURES, TestResult

_FRAME = re.compile(r'^(\S+\.pyx?):\d+:|^ *File "(.*?)", line \d+', re.M)
#: It splits `testSincOnComplexPlane` and `test_sinc[complex64]` alike.
_WORD = re.compile(r'[A-Z]?[a-z]+')
_MIN_LETTERS = 4
_LINK = re.compile(r'\w+://\S+|\b[A-Z]{4,}\(\w*\)')
#: Words of comments on pins that say nothing of any one test.
_COMMON = frozenset(
    'after also around because before break breaks broken currently does either fail fails failure failures fixed '
    'from have higher issue later lower need needed needs newer older once only python release remove required '
    'requires resolved should since some support test tests than that them then there this todo until upgrade used '
    'version versions when which while will with without work works'.split()
)
#: A word that this share of the other tests, deselected ones too, has in their names does not single out a failed one.
_MAX_SHARE = 0.1


class Suspects:
    """The packages that are outside their declared range."""

    def __init__(self, findings: Sequence[Finding], tests: Sequence[TestResult]) -> None:
        self._mismatches = [finding for finding in findings if finding.code == Code.VERSION_MISMATCH]
        self._tests = tests

    @cached_property
    def _rare_keywords(self) -> dict[Finding, list[str]]:
        """This searches all ids, so it waits for a failure."""
        others = [test.id.lower() for test in self._tests if test.outcome not in FAILURES]
        return {
            finding: [word for word in _keywords(finding) if _is_rare(word, others)] for finding in self._mismatches
        }

    def hints(self, test: TestResult) -> Iterator[str]:
        """A guess for each package that the test's failure points to, with the evidence."""
        for finding in self._mismatches:
            if evidence := self._evidence(finding, test):
                comment = f'; the comment on its pin: "{finding.comment}"' if finding.comment else ''
                yield f'{evidence}, and {finding.message}{comment}'

    def _evidence(self, finding: Finding, test: TestResult) -> str | None:
        words = _words(test.id.partition('::')[2])
        if named := [word for word in self._rare_keywords[finding] if word in words and test.file in finding.files]:
            return f'the pin of {finding.package} names {named[0]}'
        # A failed assertion often uses a helper of numpy or absl, and is none of its doing.
        if test.message.startswith(('AssertionError', 'assert ')):
            return None
        place = _where_raised(test)
        for module in finding.modules:
            if re.search(rf'/{re.escape(module)}(/|\.py$)', place):
                return f'the error is raised in {module}'
            if re.search(rf'(?<![\w./]){re.escape(module)}\b', test.message):
                return f'the failure names {module}'
        return None


def _words(text: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(text) if len(word) >= _MIN_LETTERS]


def _keywords(finding: Finding) -> list[str]:
    """The words of the comment on a pin that could be the name of what fails."""
    own_name = _words(finding.package or '')
    return [word for word in _words(_LINK.sub('', finding.comment)) if word not in _COMMON and word not in own_name]


def _is_rare(word: str, others: Sequence[str]) -> bool:
    return sum(word in test for test in others) <= _MAX_SHARE * len(others)


def _where_raised(test: TestResult) -> str:
    """The file of the innermost frame. A traceback ends with that, and a crash's stack starts with it."""
    crashed_in = _FRAME.findall(test.stack.partition('Current thread')[2])
    frames = crashed_in[:1] or _FRAME.findall(test.detail)[-1:]
    return ''.join(frames[0]) if frames else ''
