"""What a log says if it shows no failed test. That there was none is said only on evidence."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from eb_testdeps.check.fixes import Catalogue
from eb_testdeps.explain.build_errors import BuildError
from eb_testdeps.explain.facts import LogFacts, LoggedCommand, Mark
from eb_testdeps.explain.pip_errors import pip_findings
from eb_testdeps.model.findings import ERROR, NOTE, Code, Finding, undecided

_WHOLE_LOG = "pass EasyBuild's whole log, which has the tests' output"
_STEP = re.compile(r'failed in (\w+) step|^(Sanity) check failed')
_COMMAND = re.compile(r"""cmd "(.*?)(?:" exited|$)|[Ss]hell command '(.*)' failed|sanity check command (.*) failed""")
_OF_TESTS = re.compile(r'(?<![/\w-])(py|unit|run_?|nose|c)?tests?(\.py)?(?![/\w-])|make\b.* check\b')
_FAILED_TESTS = re.compile(r'\b([1-9]\d*|tests?) failed\b')
_SOUNDS_BAD = re.compile(r'(?i)error|\bfail|exception|fatal|\bfault\b')


def findings_without_tests(
    facts: LogFacts, command: LoggedCommand | None, catalogue: Callable[[], Catalogue]
) -> list[Finding]:
    """`command` is the last one that has run tests, if any has."""
    marks, error = facts.marks, facts.error
    if command is None and Mark.RUNTEST_IS_TUPLE in marks and Mark.TESTS_SKIPPED not in marks and not error:
        message = 'no tests ran: runtest is a tuple, which EasyBuild skips without a word'
        return [Finding(Code.RUNTEST_IGNORED, ERROR, message, fix='remove the comma at the end of its value')]
    if error and (of_pip := pip_findings(error.lines, catalogue)):
        return of_pip
    if {Mark.TEST_STEP_FAILED, Mark.FAILURE_IGNORED} & marks.keys():
        return [_quoting(Code.TESTS_FAILED, ERROR, 'the test step failed', error.lines if error else (), _WHOLE_LOG)]
    if error:
        return [_of_error(error)]
    if evidence := _evidence_of_no_failure(facts, command):
        return [Finding(Code.NO_TEST_FAILURE, NOTE, f'this log has no test failure; {evidence}')]
    return _of_unknown_text(facts, catalogue)


def _quoting(code: Code, severity: str, what: str, lines: Sequence[str], fix: str | None = None) -> Finding:
    """A finding with all lines of an error."""
    message = f'{what}: {lines[0].strip()}' if lines else what
    return Finding(code, severity, message, evidence=tuple(f'| {line}' for line in lines[1:]), fix=fix)


def _of_error(error: BuildError) -> Finding:
    named, command = _STEP.search(error.text), _COMMAND.search(error.text)
    # The tests of an extension run in the extensions step. If they fail there, EasyBuild 5 says so, and 4 does not.
    step = (named[1] or named[2]) if named else error.step.removesuffix('extensions')
    if step == 'test':
        return _quoting(Code.TESTS_FAILED, ERROR, 'the test step failed', error.lines, _WHOLE_LOG)
    # A sanity check may run tests, too.
    seems_test = command and _OF_TESTS.search(''.join(command.groups('')))
    if seems_test and step.lower() in ('', 'sanity', 'sanitycheck'):
        return _quoting(Code.TESTS_FAILED, ERROR, 'a command that seems to run tests failed', error.lines, _WHOLE_LOG)
    if step:
        what = 'this log has no test failure; the build failed elsewhere'
        return _quoting(Code.NO_TEST_FAILURE, NOTE, what, error.lines)
    if _FAILED_TESTS.search(error.lines[0]):
        return _quoting(Code.TESTS_FAILED, ERROR, 'tests failed', error.lines, _WHOLE_LOG)
    what = 'the build failed, and this log does not show whether in its tests'
    return _quoting(Code.UNREAD_ERROR, ERROR, what, error.lines, "pass EasyBuild's whole log")


def _evidence_of_no_failure(facts: LogFacts, command: LoggedCommand | None) -> str | None:
    outputs = [output for output in command.outputs if output.counts] if command else []
    if outputs:
        each = (', '.join(f'{n:,} {word}' for word, n in (output.counts or {}).items()) for output in outputs[:5])
        return f'{outputs[0].runner} reported {"; ".join(each)}'
    if command and command.status == 0:
        return 'the test command succeeded'
    if Mark.TESTS_SKIPPED in facts.marks:
        return 'the test step was skipped'
    return 'the build succeeded, and shows no run of pytest or unittest' if Mark.SUCCESS in facts.marks else None


def _of_unknown_text(facts: LogFacts, catalogue: Callable[[], Catalogue]) -> list[Finding]:
    lines = list(facts.last_lines)
    if facts.is_easybuild and not any(map(_FAILED_TESTS.search, lines)):
        return [undecided('this log ends before the build does, and does not show how any test has ended')]
    if of_pip := pip_findings(lines, catalogue):
        return of_pip
    if any(map(_SOUNDS_BAD.search, lines)):
        message = 'this tells of a failure, in a form that cannot be read; it ends with:'
        evidence = tuple(f'| {line}' for line in lines)
        return [Finding(Code.UNREAD_ERROR, ERROR, message, evidence=evidence, fix="pass EasyBuild's whole log")]
    return [undecided('this shows neither EasyBuild nor any test, so nothing can be said of it')]
