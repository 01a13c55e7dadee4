"""Pick the cause of a build's result from the facts of its log."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from packaging.specifiers import SpecifierSet

from eb_testdeps.check.fixes import Catalogue
from eb_testdeps.explain.command_summary import CommandSummary, summarise_command
from eb_testdeps.explain.crash import Crash
from eb_testdeps.explain.facts import LogFacts, LoggedCommand, LoggedVerdict, Notice, RunnerOutput
from eb_testdeps.explain.failures import failures_finding, plugin_fix
from eb_testdeps.explain.without_tests import findings_without_tests, is_sanity_check_error, later_failure_findings
from eb_testdeps.model.findings import ERROR, NOTE, Code, Finding
from eb_testdeps.model.hints import Hint, hints_for, missing_module
from eb_testdeps.shell.flow import prints_directly
from eb_testdeps.shell.mentions import words_in
from eb_testdeps.shell.reader import as_written
from eb_testdeps.support.processes import describe_status, signal_name
from eb_testdeps.support.text import count, joined, some

#: The words of pytest's summary for tests that have run.
_OUTCOMES = ('passed', 'failed', 'skipped', 'xfailed', 'xpassed', 'error')
#: The exit status of timeout(1).
_TIMEOUT_STATUS = 124
_HINTS_SHOWN = 3


@dataclass(frozen=True)
class Explanation:
    """What a log says about its build."""

    #: The cause comes first.
    findings: list[Finding]
    #: What the test command was set up to do.
    command: CommandSummary


def explain(facts: LogFacts, catalogue: Callable[[], Catalogue], hints: Sequence[Hint] = ()) -> Explanation:
    """Explain a log. `catalogue` is called only if a fix needs it, and `hints` are those of the software's profile."""
    test_commands = [command for command in facts.commands if command.is_test]
    bad_commands = [command for command in test_commands if not command.has_our_verdict and _has_gone_wrong(command)]
    command = None
    if bad_commands:
        command = bad_commands[-1]
    elif test_commands:
        command = test_commands[-1]

    findings = []
    interruption = _interruption_finding(facts)
    if interruption:
        findings.append(interruption)

    verdict = _our_verdict(facts, has_bad_command=bool(bad_commands))
    finding: Finding | None
    if verdict:
        severity = NOTE if verdict.is_green else ERROR
        finding = Finding(Code.VERDICT, severity, verdict.line, fix=verdict.fix)
    else:
        finding = facts.suites.finding(build_succeeded=Notice.SUCCESS in facts.notices)
    if finding is None and command is not None:
        has_unexplained_end = command.status is None and interruption is None
        if facts.error and is_sanity_check_error(facts.error):
            catalogue = partial(_for_sanity_check, catalogue)
        if bad_commands or has_unexplained_end:
            finding = _command_finding(command, facts, catalogue, hints)
    if finding:
        findings.append(finding)

    if not findings:
        findings = findings_without_tests(facts, command, catalogue)
    if Notice.FAILURE_IGNORED in facts.notices and findings[0].severity == ERROR:
        message = 'the failure was ignored (--ignore-test-failure), and the build went on'
        findings.append(Finding(Code.IGNORED, NOTE, message))
    if not interruption:
        causes = [cause for cause in later_failure_findings(facts, catalogue) if cause not in findings]
        findings = [*causes, *findings]
    findings = [replace(finding, easyconfig=facts.easyconfig or None) for finding in findings]

    if command is None or verdict:
        return Explanation(findings, CommandSummary())
    return Explanation(findings, summarise_command(command))


def _for_sanity_check(catalogue: Callable[[], Catalogue]) -> Catalogue:
    return replace(catalogue(), is_for_sanity_check=True)


def _interruption_finding(facts: LogFacts) -> Finding | None:
    """The error that says what has ended the whole job from outside, if anything has."""
    notices = facts.notices
    if text := notices.get(Notice.TIME_LIMIT):
        fix = 'ask for more time, or build with --skip-test-step and run `eb-testdeps test --slurm`'
        return Finding(Code.TIME_LIMIT, ERROR, f'the job reached its time limit ("{text}")', fix=fix)
    if text := notices.get(Notice.OUT_OF_MEMORY):
        fix = 'ask for more memory, or use fewer workers'
        return Finding(Code.OUT_OF_MEMORY, ERROR, f'the job ran out of memory ("{text}")', fix=fix)
    if text := notices.get(Notice.CANCELLED):
        return Finding(Code.CANCELLED, ERROR, f'the scheduler ended the job ("{text}")', fix='submit it again')
    if number := notices.get(Notice.SIGNAL):
        message = f'eb received {signal_name(int(number[:3]))}; the log does not say from whom'
        return Finding(Code.SIGNAL, ERROR, message, fix='run it again')
    return None


def _our_verdict(facts: LogFacts, has_bad_command: bool) -> LoggedVerdict | None:
    """The verdict that our easyblock has logged, if that explains the log.

    One package may have passed with our easyblock, and a later one failed without it.
    """
    verdict = facts.verdict
    shows_failure = has_bad_command or facts.error or Notice.TEST_STEP_FAILED in facts.notices
    if verdict and verdict.is_green and shows_failure:
        return None
    return verdict


# What is wrong with a test command


def _has_gone_wrong(command: LoggedCommand) -> bool:
    """Whether a test command has failed, or has succeeded without running its tests."""
    if command.has_failed or _unittest_ran_nothing(command):
        return True
    return bool(_unrun_tests(command) or _skips_if_none_passed(command))


def _unittest_ran_nothing(command: LoggedCommand) -> bool:
    if not command.outputs:
        return False
    return all(output.runner == 'unittest' and output.selected == 0 for output in command.outputs)


def _skips_if_none_passed(command: LoggedCommand) -> int:
    """How many tests a command has skipped; 0 if any test has passed."""
    if any(output.count('passed') for output in command.outputs):
        return 0
    return sum(output.count('skipped') for output in command.outputs)


def _unrun_tests(command: LoggedCommand) -> str | None:
    """The tests that a command has left unrun, as the subject of a sentence; None if the log shows none.

    The last call decides, of those that are no retry of the failures.
    """
    if '--collect-only' in words_in(command.text):
        return None
    full_calls = [output for output in command.outputs if not output.only_last_failed and output.selected is not None]
    if not full_calls:
        return _unrun_tests_when_quiet(command)

    output = full_calls[-1]
    selected = output.selected or 0
    if output.counts is None:
        if command.status != 0:
            return None
        return f'pytest ended without its summary, so of {count(selected, "test")} an unknown number'
    ran = 0
    if not output.interrupted:
        ran = output.count(*_OUTCOMES) - output.skipped_files
    if ran >= selected:
        return None
    return f'at least {selected - ran:,} of {count(selected, "test")}'


def _unrun_tests_when_quiet(command: LoggedCommand) -> str | None:
    """`_unrun_tests` for pytest with -q, which does not say how many tests it has collected."""
    outputs = command.outputs
    if command.retries_failures and len(outputs) > 1:
        first = outputs[0]
        if first.stopped_early or first.interrupted:
            return 'pytest stopped early, so an unknown number of tests'
    if command.status == 0 and not outputs and _should_print_summary(command):
        return 'pytest ended without its summary, so an unknown number of tests'
    return None


def _should_print_summary(command: LoggedCommand) -> bool:
    """Whether the log ought to have the summary of a quiet pytest call. With -qq, pytest prints none."""
    parsed = as_written(command.text)
    for call in parsed.calls:
        if call.arguments.options.count(('-q', None)) == 1 and prints_directly(parsed, call):
            return True
    return False


# The finding for a test command


def _command_finding(
    command: LoggedCommand, facts: LogFacts, catalogue: Callable[[], Catalogue], hints: Sequence[Hint]
) -> Finding | None:
    """The one cause of a test command's result: the first of the cases below that holds."""
    status = command.status
    outputs = list(command.outputs) or [RunnerOutput()]
    output = _output_to_explain(outputs)
    crash = _first_crash(outputs)
    has_summary = output.counts is not None
    build_succeeded = Notice.SUCCESS in facts.notices
    claims_success = status == 0 or (status is None and build_succeeded)

    unrun = _unrun_tests(command)
    if claims_success and unrun:
        return _unrun_finding(unrun, outputs)

    if _unittest_ran_nothing(command):
        fix = 'check the folder and the pattern that it looks in'
        return Finding(Code.NO_TESTS, ERROR, 'unittest ran 0 tests', fix=fix)

    skipped = _skips_if_none_passed(command)
    if claims_success and skipped and not output.failures:
        message = f'the log says success, but no test passed: {skipped:,} skipped'
        return Finding(Code.TOO_FEW_PASSED, ERROR, message)

    if status == _TIMEOUT_STATUS:
        return _time_limit_finding('exit status 124, as timeout gives it')
    if output.timed_out and not has_summary:
        return _time_limit_finding('pytest-timeout ended it')

    if _is_signal_status(status) or (crash and not has_summary):
        return _signal_finding(status, crash, after_summary=bool(outputs[-1].counts))

    if output.usage_error:
        return _usage_error_finding(output.usage_error, catalogue, hints)

    if output.failures or output.examples or output.failed_tests:
        remarks = [*_crash_evidence(outputs), *_hint_lines(outputs, hints)]
        if claims_success:
            remarks.append('the command threw that away, and ended with exit status 0')
        return failures_finding(output, remarks, catalogue)

    if status:
        return _exit_status_finding(status, output)

    if not has_summary and not build_succeeded and facts.error is None:
        message = 'the log ends while the tests are running'
        return Finding(Code.UNFINISHED, ERROR, message)
    return None


def _output_to_explain(outputs: Sequence[RunnerOutput]) -> RunnerOutput:
    """The last output that shows something wrong, or else the last one."""
    for output in reversed(outputs):
        if output.failures or output.causes or output.crash or output.usage_error:
            return output
    return outputs[-1]


def _first_crash(outputs: Sequence[RunnerOutput]) -> Crash | None:
    for output in outputs:
        if output.crash:
            return output.crash
    return None


def _is_signal_status(status: int | None) -> bool:
    """Whether an exit status stands for a signal, as Python or as a shell reports one."""
    if status is None:
        return False
    return status < 0 or 128 < status < 160


def _crash_evidence(outputs: Sequence[RunnerOutput]) -> list[str]:
    """Lines on the first call in which a worker has crashed, and on the first fatal error."""
    lines = []
    for output in outputs:
        if output.worker_crashes:
            lines.append(f'a worker crashed in {some(output.worker_crashes, 2)}')
            break
    crash = _first_crash(outputs)
    if crash:
        lines.append(joined(' in ', f'Python reported a fatal error: {crash.error}', crash.test))
        lines += crash.stack
    return lines


def _hint_lines(outputs: Sequence[RunnerOutput], hints: Sequence[Hint]) -> list[str]:
    """The first few hints for the errors in the tracebacks."""
    texts: list[str] = []
    for output in outputs:
        for key in output.causes:
            texts += hints_for(output.examples[key], hints)
    distinct = list(dict.fromkeys(texts))
    return [f'hint (a guess): {text}' for text in distinct[:_HINTS_SHOWN]]


def _unrun_finding(unrun: str, outputs: Sequence[RunnerOutput]) -> Finding:
    evidence = _crash_evidence(outputs)
    fix = None
    if any(output.only_last_failed for output in outputs):
        evidence.append('the retry with --last-failed ran only the failures')
        fix = 'drop --last-failed, so that the retry runs all tests'
    message = f'the log says success, but {unrun} never ran'
    return Finding(Code.NOT_RUN, ERROR, message, evidence=tuple(evidence), fix=fix)


def _time_limit_finding(sign: str) -> Finding:
    fix = 'raise that limit, or find the test that hangs with pytest -v'
    return Finding(Code.TIME_LIMIT, ERROR, f'the test command hit a time limit ({sign})', fix=fix)


def _signal_finding(status: int | None, crash: Crash | None, after_summary: bool) -> Finding:
    signal = describe_status(status or 0)
    test = ''
    evidence = []
    if crash:
        test = crash.test
        evidence = crash.stack
        if not status:
            signal = crash.error

    message = f'the test command was ended by a signal ({signal})'
    if after_summary:
        message += ', after its tests had printed their summary'
    elif test:
        message += f' in {test}'
    fix = None
    if test:
        fix = 'run that test alone, to see whether it always crashes; if so, patch it or deselect it'
    return Finding(Code.SIGNAL, ERROR, message, evidence=tuple(evidence), fix=fix)


def _usage_error_finding(error: str, catalogue: Callable[[], Catalogue], hints: Sequence[Hint]) -> Finding:
    fix = _usage_error_fix(error, catalogue, hints)
    return Finding(Code.PYTEST_FAILED, ERROR, f'pytest could not start: {error}', fix=fix)


def _usage_error_fix(error: str, catalogue: Callable[[], Catalogue], hints: Sequence[Hint]) -> str | None:
    if missing_module(error):
        return catalogue().fix('pytest', None, SpecifierSet()).text
    fix = plugin_fix(error, catalogue)
    if fix:
        return fix
    guesses = hints_for(error, hints)
    if guesses:
        return f'{guesses[0]} (a guess)'
    return None


def _exit_status_finding(status: int, output: RunnerOutput) -> Finding:
    message = f'the test command failed with exit status {status}'
    if output.counts:
        message += ', although its tests reported no failure'
    else:
        message += "; its tests' output is not in this log"
    return Finding(Code.EXIT_STATUS, ERROR, message, fix="pass EasyBuild's whole log")
