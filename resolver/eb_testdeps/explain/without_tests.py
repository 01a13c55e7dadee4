"""Explain a log that shows no failed test. We say that no test has failed only if the log has evidence of that."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from eb_testdeps.check.fixes import Catalogue
from eb_testdeps.explain.build_errors import BuildError
from eb_testdeps.explain.facts import LogFacts, LoggedCommand, Notice
from eb_testdeps.explain.pip_errors import pip_findings
from eb_testdeps.explain.step_errors import OutputErrors, build_step_finding, sanity_check_findings
from eb_testdeps.model.findings import ERROR, NOTE, Code, Finding, undecided

_WHOLE_LOG_FIX = "pass EasyBuild's whole log"
_OUR_FIX = '  fix: '
_SUMMARIES_SHOWN = 5
_FAILED_STEP = re.compile(r'failed in (\w+) step|^(Sanity) check failed')
#: These are EasyBuild 5's words. It would have said so earlier in that step if tests had failed.
_IN_EXTENSIONS_STEP = re.compile(r'failed with exit code \S+ in extensions step')
_FAILED_COMMAND = re.compile(
    r"""cmd "(.*?)(?:" exited|$)|[Ss]hell command '(.*)' failed|sanity check command (.*) failed"""
)
_TEST_COMMAND = re.compile(r'(?<![/\w-])(py|unit|run_?|nose|c)?tests?(\.py)?(?![/\w-])|make\b.* check\b')
_FAILED_TESTS = re.compile(r'\b([1-9]\d*|tests?) failed\b')
_PIP_FAILURE = re.compile(r'not a problem with pip|metadata-generation-failed|Failed to build|BackendUnavailable')
_FAILURE_WORD = re.compile(r'(?i)error|\bfail|exception|fatal|\bfault\b')


def findings_without_tests(
    facts: LogFacts, command: LoggedCommand | None, catalogue: Callable[[], Catalogue]
) -> list[Finding]:
    """The findings for such a log; at least one. `command` is the last that has run tests, if any has."""
    notices = facts.notices
    error = facts.error
    ignored_runtest = Notice.RUNTEST_IS_TUPLE in notices and Notice.TESTS_SKIPPED not in notices
    if ignored_runtest and command is None and error is None:
        message = 'no tests ran: runtest is a tuple, which EasyBuild skips without a word'
        return [Finding(Code.RUNTEST_IGNORED, ERROR, message, fix='remove the comma at the end of its value')]

    error_lines = error.lines if error else ()
    if error:
        last_command = facts.commands[-1].text
        findings = failed_step_findings(error, last_command, facts.failed_output, catalogue)
        if findings:
            return findings
    if Notice.TEST_STEP_FAILED in notices or Notice.FAILURE_IGNORED in notices:
        return [_unseen_failures_finding('the test step failed', error_lines)]
    if error:
        return [_build_error_finding(error)]

    evidence = _evidence_of_no_failure(facts, command)
    if evidence:
        return [Finding(Code.NO_TEST_FAILURE, NOTE, f'this log has no test failure; {evidence}')]
    return _last_lines_findings(facts, catalogue)


def later_failure_findings(facts: LogFacts, catalogue: Callable[[], Catalogue]) -> list[Finding]:
    """Why a build has failed that went on after its tests had failed; none if nothing else has."""
    error = facts.error
    has_gone_on = Notice.FAILURE_IGNORED in facts.notices or Notice.ONLY_REPORTED in facts.notices
    if not has_gone_on or error is None or error.is_ignored or Notice.SUCCESS in facts.notices:
        return []
    if findings := failed_step_findings(error, facts.commands[-1].text, facts.failed_output, catalogue):
        return findings
    may_be_further_tests = _failed_step(error) in ('', 'test') and not _IN_EXTENSIONS_STEP.search(error.text)
    if may_be_further_tests:
        return []
    return [_quoting_finding(Code.STEP_FAILED, ERROR, 'the build failed after its tests', error.lines)]


def failed_step_findings(
    error: BuildError, command: str, output: OutputErrors, catalogue: Callable[[], Catalogue]
) -> list[Finding]:
    """Why a build has failed outside its tests, if that can be told. `output` is that of `command`."""
    if findings := pip_findings(error.lines, catalogue):
        return findings

    if is_sanity_check_error(error):
        return [] if _names_test_command(error) else sanity_check_findings(error.lines, catalogue)

    step = _failed_step(error).lower()
    finding = None
    if _FAILED_COMMAND.search(error.text):
        # With `testinstall`, pip first builds the package in the test step.
        may_have_tested = step == 'test' or (not step and _names_test_command(error))
        if not may_have_tested or 'pip install' in command:
            finding = build_step_finding(output, catalogue)
    elif len(error.lines) > 1 and error.lines[1].startswith(_OUR_FIX):  # our own check has stopped the build
        finding = Finding(Code.STEP_FAILED, ERROR, error.lines[0], fix=error.lines[1].removeprefix(_OUR_FIX))
    return [finding] if finding else []


def is_sanity_check_error(error: BuildError) -> bool:
    return _failed_step(error).lower() in ('sanity', 'sanitycheck')


def _build_error_finding(error: BuildError) -> Finding:
    step = _failed_step(error)
    if step == 'test':
        return _unseen_failures_finding('the test step failed', error.lines)
    # A sanity check may run tests, too.
    if (not step or is_sanity_check_error(error)) and _names_test_command(error):
        return _unseen_failures_finding('a command that seems to run tests failed', error.lines)
    if step:
        headline = 'this log has no test failure; the build failed elsewhere'
        return _quoting_finding(Code.NO_TEST_FAILURE, NOTE, headline, error.lines)
    if error.step == 'extensions' and _IN_EXTENSIONS_STEP.search(error.text):
        return _quoting_finding(Code.STEP_FAILED, ERROR, 'an extension failed outside its tests', error.lines)
    if _FAILED_TESTS.search(error.lines[0]):
        return _unseen_failures_finding('tests failed', error.lines)
    headline = 'the build failed, and this log does not show whether in its tests'
    return _quoting_finding(Code.UNREAD_ERROR, ERROR, headline, error.lines, fix=_WHOLE_LOG_FIX)


def _failed_step(error: BuildError) -> str:
    """The step in which the build has failed; empty if that is unknown, or does not tell whether tests have failed."""
    match = _FAILED_STEP.search(error.text)
    if match:
        return match[1] or match[2]
    # The tests of an extension run in the extensions step. If they fail there, EasyBuild 5 says so, and 4 does not.
    return error.step.removesuffix('extensions')


def _names_test_command(error: BuildError) -> bool:
    match = _FAILED_COMMAND.search(error.text)
    if match is None:
        return False
    command = ''.join(match.groups(default=''))
    return _TEST_COMMAND.search(command) is not None


def _unseen_failures_finding(headline: str, error_lines: Sequence[str]) -> Finding:
    """The error for tests that have failed, and whose output the log lacks."""
    fix = f"{_WHOLE_LOG_FIX}, which has the tests' output"
    return _quoting_finding(Code.TESTS_FAILED, ERROR, headline, error_lines, fix=fix)


def _quoting_finding(
    code: Code, severity: str, headline: str, error_lines: Sequence[str], fix: str | None = None
) -> Finding:
    """A finding with the first line of EasyBuild's error in its message, and the other lines as its evidence."""
    message = headline
    if error_lines:
        message += f': {error_lines[0].strip()}'
    return Finding(code, severity, message, evidence=_quoted(error_lines[1:]), fix=fix)


def _quoted(lines: Iterable[str]) -> tuple[str, ...]:
    return tuple(f'| {line}' for line in lines)


def _evidence_of_no_failure(facts: LogFacts, command: LoggedCommand | None) -> str | None:
    if command:
        outputs = [output for output in command.outputs if output.counts]
        if outputs:
            summaries = [_counts_text(output.counts or {}) for output in outputs[:_SUMMARIES_SHOWN]]
            return f'{outputs[0].runner} reported {"; ".join(summaries)}'
        if command.status == 0:
            return 'the test command succeeded'
    if Notice.TESTS_SKIPPED in facts.notices:
        return 'the test step was skipped'
    if Notice.SUCCESS in facts.notices:
        return 'the build succeeded, and shows no run of pytest or unittest'
    return None


def _counts_text(counts: Mapping[str, int]) -> str:
    return ', '.join(f'{number:,} {outcome}' for outcome, number in counts.items())


def _last_lines_findings(facts: LogFacts, catalogue: Callable[[], Catalogue]) -> list[Finding]:
    """The findings for a text in which the scan has recognised no result, judging by its last lines."""
    lines = list(facts.last_lines)
    tells_of_failed_tests = any(_FAILED_TESTS.search(line) for line in lines)
    if facts.is_easybuild and not tells_of_failed_tests:
        return [undecided('this log ends before the build does, and does not show how any test has ended')]
    findings = pip_findings(lines, catalogue)
    if findings:
        return findings
    is_pips_output = any(_PIP_FAILURE.search(line) for line in lines)
    if is_pips_output and (finding := build_step_finding(facts.failed_output, catalogue)):
        return [finding]
    if any(_FAILURE_WORD.search(line) for line in lines):
        message = 'this tells of a failure, in a form that cannot be read; it ends with:'
        return [Finding(Code.UNREAD_ERROR, ERROR, message, evidence=_quoted(lines), fix=_WHOLE_LOG_FIX)]
    return [undecided('this shows neither EasyBuild nor any test, so nothing can be said of it')]
