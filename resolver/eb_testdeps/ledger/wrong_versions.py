"""Guess whether a package of the wrong version has caused a failure.

That the test's file imports the package is no evidence by itself. There is evidence if the error is raised in the
package or names it, or if the comment on the package's pin has a word of the test's name.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from eb_testdeps.model.findings import Code, Finding
from eb_testdeps.record.model import FAILURES, TestResult

#: A frame as pytest prints it, or as Python does.
_FRAME = re.compile(r'^(\S+\.pyx?):\d+:|^ *File "(.*?)", line \d+', re.M)
#: Finds the same words in `testSincOnComplexPlane` as in `test_sinc_on_complex_plane`.
_WORD = re.compile(r'[A-Z]?[a-z]+')
_MIN_LETTERS = 4
#: A URL, or a tag such as `TODO(name)`.
_URL_OR_TAG = re.compile(r'\w+://\S+|\b[A-Z]{4,}\(\w*\)')
#: Words in the comments on pins that say nothing about any one test.
_COMMON_WORDS = frozenset(
    'after also around because before break breaks broken currently does either fail fails failure failures fixed '
    'from have higher issue later lower need needed needs newer older once only python release remove required '
    'requires resolved should since some support test tests than that them then there this todo until upgrade used '
    'version versions when which while will with without work works'.split()
)
#: A word does not single out a failed test if a larger share of the other tests, deselected ones too, has it.
_MAX_SHARE = 0.1


class VersionMismatches:
    """The packages whose version is outside the range that the project declares."""

    def __init__(self, findings: Sequence[Finding], tests: Sequence[TestResult]) -> None:
        self._findings = [finding for finding in findings if finding.code == Code.VERSION_MISMATCH]
        self._tests = tests

    def hints(self, test: TestResult) -> Iterator[str]:
        """A hint for each of these packages that a test's failure points to."""
        for finding in self._findings:
            evidence = self._evidence(finding, test)
            if not evidence:
                continue
            hint = f'{evidence}, and {finding.message}'
            if finding.comment:
                hint += f'; the comment on its pin: "{finding.comment}"'
            yield hint

    def _evidence(self, finding: Finding, test: TestResult) -> str | None:
        if test.file in finding.files:
            _, _, test_name = test.id.partition('::')
            words = _words(test_name)
            for keyword in self._rare_keywords[finding]:
                if keyword in words:
                    return f'the pin of {finding.package} names {keyword}'
        # A failed assertion is often raised in a function of numpy or absl, which is not to blame for it.
        if test.message.startswith(('AssertionError', 'assert ')):
            return None
        raised_in = _innermost_file(test)
        for module in finding.modules:
            if re.search(rf'/{re.escape(module)}(/|\.py$)', raised_in):
                return f'the error is raised in {module}'
            if re.search(rf'(?<![\w./]){re.escape(module)}\b', test.message):
                return f'the failure names {module}'
        return None

    @cached_property
    def _rare_keywords(self) -> dict[Finding, list[str]]:
        """The keywords of each pin that few tests have in their ids. This searches all ids, so it is done lazily."""
        other_ids = [test.id.lower() for test in self._tests if test.outcome not in FAILURES]
        keywords = {}
        for finding in self._findings:
            keywords[finding] = [word for word in _keywords(finding) if _is_rare(word, other_ids)]
        return keywords


def _words(text: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(text) if len(word) >= _MIN_LETTERS]


def _keywords(finding: Finding) -> list[str]:
    """The words in the comment on a pin that could be the name of what fails."""
    comment = _URL_OR_TAG.sub('', finding.comment)
    package_words = _words(finding.package or '')
    return [word for word in _words(comment) if word not in _COMMON_WORDS and word not in package_words]


def _is_rare(word: str, test_ids: Sequence[str]) -> bool:
    matching = [test_id for test_id in test_ids if word in test_id]
    return len(matching) <= _MAX_SHARE * len(test_ids)


def _innermost_file(test: TestResult) -> str:
    """The file in which a test has failed. The stack of a crash starts with that frame, and a traceback ends in it."""
    _, _, crashed_thread = test.stack.partition('Current thread')
    if crash_files := _files_in(crashed_thread):
        return crash_files[0]
    if traceback_files := _files_in(test.detail):
        return traceback_files[-1]
    return ''


def _files_in(stack: str) -> list[str]:
    return [pytest_style or python_style for pytest_style, python_style in _FRAME.findall(stack)]
