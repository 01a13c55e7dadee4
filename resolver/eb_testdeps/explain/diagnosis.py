"""From the facts of a log to its cause."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.specifiers import SpecifierSet

from eb_testdeps.check.fixes import Catalogue
from eb_testdeps.explain.command_summary import CommandSummary, summary_of
from eb_testdeps.explain.crash import Crash
from eb_testdeps.explain.facts import LogFacts, LoggedCommand, Mark, RunnerOutput
from eb_testdeps.explain.failures import failures_finding, plugin_fix
from eb_testdeps.explain.without_tests import findings_without_tests
from eb_testdeps.model.findings import ERROR, NOTE, Code, Finding
from eb_testdeps.model.hints import Hint, hints_for, missing_module
from eb_testdeps.shell.flow import prints_directly
from eb_testdeps.shell.mentions import words_in
from eb_testdeps.shell.reader import as_written
from eb_testdeps.support.processes import describe_status, signal_name
from eb_testdeps.support.text import count, joined, some

_RAN = ('passed', 'failed', 'skipped', 'xfailed', 'xpassed', 'error')
_CONVERT = 'let `eb-testdeps convert` rewrite the recipe, so that the rest runs after a crash or a failure'
#: The exit status of timeout(1).
_TIMED_OUT = 124


@dataclass(frozen=True)
class Explanation:
    """The cause first, and what the test command was set up to do."""

    findings: list[Finding]
    command: CommandSummary


def explain(facts: LogFacts, catalogue: Callable[[], Catalogue], hints: Sequence[Hint] = ()) -> Explanation:
    """Explain a log. `catalogue` is called only if a fix needs it, and `hints` are those of the software's profile."""
    tests = [command for command in facts.commands if command.is_test]
    suspects = [command for command in tests if _is_suspect(command)]
    command = next(reversed(suspects or tests), None)
    findings, ours = list(_from_outside(facts)), facts.ours
    # One package may have passed with our easyblock, and a later one failed without it.
    if ours and ours.is_green and (suspects or facts.error or Mark.TEST_STEP_FAILED in facts.marks):
        ours = None
    if ours:
        findings.append(Finding(Code.VERDICT, NOTE if ours.is_green else ERROR, ours.line, fix=ours.fix))
    elif of_suites := facts.suites.finding(Mark.SUCCESS in facts.marks):
        findings.append(of_suites)
    elif command and (suspects or command.status is None and not findings):
        findings += _of_command(command, facts, catalogue, hints)
    findings = findings or findings_without_tests(facts, command, catalogue)
    if Mark.FAILURE_IGNORED in facts.marks and findings[0].severity == ERROR:
        message = 'the failure was ignored (--ignore-test-failure), and the build went on'
        findings.append(Finding(Code.IGNORED, NOTE, message))
    findings = [replace(finding, easyconfig=facts.easyconfig or None) for finding in findings]
    return Explanation(findings, summary_of(command) if command and not ours else CommandSummary())


def _from_outside(facts: LogFacts) -> Iterator[Finding]:
    """What has ended the whole job."""
    if said := facts.marks.get(Mark.TIME_LIMIT):
        fix = 'ask for more time, or build with --skip-test-step and run `eb-testdeps test --slurm`'
        yield Finding(Code.TIME_LIMIT, ERROR, f'the job reached its time limit ("{said}")', fix=fix)
    elif said := facts.marks.get(Mark.OUT_OF_MEMORY):
        fix = 'ask for more memory, or use fewer workers'
        yield Finding(Code.OUT_OF_MEMORY, ERROR, f'the job ran out of memory ("{said}")', fix=fix)
    elif said := facts.marks.get(Mark.CANCELLED):
        yield Finding(Code.CANCELLED, ERROR, f'the scheduler ended the job ("{said}")', fix='submit it again')
    elif number := facts.marks.get(Mark.SIGNAL):
        message = f'eb received {signal_name(int(number[:3]))}; the log does not say from whom'
        yield Finding(Code.SIGNAL, ERROR, message, fix='run it again')


def _is_suspect(command: LoggedCommand) -> bool:
    return command.is_red or _has_no_tests(command) or bool(_unrun(command) or _all_skipped(command))


def _has_no_tests(command: LoggedCommand) -> bool:
    return bool(command.outputs) and all((each.runner, each.selected) == ('unittest', 0) for each in command.outputs)


def _all_skipped(command: LoggedCommand) -> int:
    """How many tests were skipped, if none has passed."""
    if any(output.count('passed') for output in command.outputs):
        return 0
    return sum(output.count('skipped') for output in command.outputs)


def _unrun(command: LoggedCommand) -> str | None:
    """What a command left unrun, judging by its last call that was not a retry of the failures."""
    if '--collect-only' in words_in(command.text):
        return None
    wholes = [output for output in command.outputs if not output.only_last_failed and output.selected is not None]
    if not wholes:
        return _unrun_when_quiet(command)
    whole, selected = wholes[-1], wholes[-1].selected or 0
    if whole.counts is None:
        if command.status != 0:
            return None
        return f'pytest ended without its summary, so of {count(selected, "test")} an unknown number'
    ran = 0 if whole.interrupted else whole.count(*_RAN) - whole.skipped_files
    return f'at least {selected - ran:,} of {count(selected, "test")}' if ran < selected else None


def _unrun_when_quiet(command: LoggedCommand) -> str | None:
    """With -q, pytest does not say how many tests it has collected. With -qq, it has no summary either."""
    outputs, written = command.outputs, as_written(command.text)
    if command.retries_failures and len(outputs) > 1 and (outputs[0].stopped_early or outputs[0].interrupted):
        return 'pytest stopped early, so an unknown number of tests'
    owes_summary = any(
        call.arguments.options.count(('-q', None)) == 1 and prints_directly(written, call) for call in written.calls
    )
    if command.status == 0 and not outputs and owes_summary:
        return 'pytest ended without its summary, so an unknown number of tests'
    return None


def _of_command(
    command: LoggedCommand, facts: LogFacts, catalogue: Callable[[], Catalogue], hints: Sequence[Hint]
) -> Iterator[Finding]:
    """The one cause of a test command's result."""
    has_succeeded, has_error = Mark.SUCCESS in facts.marks, facts.error is not None
    status, outputs = command.status, list(command.outputs) or [RunnerOutput()]
    telling = [output for output in outputs if output.failures or output.causes or output.crash or output.usage_error]
    output = (telling or outputs)[-1]
    crashed = [f'a worker crashed in {some(each.crashes, 2)}' for each in outputs if each.crashes][:1]
    crash = next((each.crash for each in outputs if each.crash), None)
    fatal = [joined(' in ', f'Python reported a fatal error: {crash.error}', crash.test), *crash.stack] if crash else []
    is_green = status == 0 or status is None and has_succeeded
    if is_green and (unrun := _unrun(command)):
        evidence = [*crashed, *fatal]
        if any(each.only_last_failed for each in outputs):
            evidence.append('the retry with --last-failed ran only the failures')
        message = f'the log says success, but {unrun} never ran'
        yield Finding(Code.NOT_RUN, ERROR, message, evidence=tuple(evidence), fix=_CONVERT)
    elif _has_no_tests(command):
        yield Finding(
            Code.NO_TESTS, ERROR, 'unittest ran 0 tests', fix='check the folder and the pattern that it looks in'
        )
    elif is_green and _all_skipped(command) and not output.failures:
        message = f'the log says success, but no test passed: {_all_skipped(command):,} skipped'
        yield Finding(Code.TOO_FEW_PASSED, ERROR, message, fix='supply what the tests lack')
    elif status == _TIMED_OUT or output.timed_out and output.counts is None:
        limit = 'exit status 124, as timeout gives it' if status == _TIMED_OUT else 'pytest-timeout ended it'
        message = f'the test command hit a time limit ({limit})'
        yield Finding(
            Code.TIME_LIMIT, ERROR, message, fix='raise that limit, or find the test that hangs with pytest -v'
        )
    elif status is not None and (status < 0 or 128 < status < 160) or fatal and output.counts is None:
        yield _ended_by_signal(status, crash, has_summary=bool(outputs[-1].counts))
    elif output.usage_error:
        yield _could_not_start(output.usage_error, catalogue, hints)
    elif output.failures or output.examples or output.failed_tests:
        remarks = [*crashed, *fatal, *(f'hint (a guess): {hint}' for hint in _guesses(outputs, hints))]
        if is_green:
            remarks.append('the command threw that away, and ended with exit status 0')
        yield failures_finding(output, remarks, catalogue)
    elif status:
        seen = ', although its tests reported no failure' if output.counts else "; its tests' output is not in this log"
        message = f'the test command failed with exit status {status}{seen}'
        yield Finding(Code.EXIT_STATUS, ERROR, message, fix="pass EasyBuild's whole log")
    elif output.counts is None and not has_succeeded and not has_error:
        message = 'the log ends while the tests are running'
        yield Finding(Code.UNFINISHED, ERROR, message, fix="the job's own output may say why")


def _ended_by_signal(status: int | None, crash: Crash | None, has_summary: bool) -> Finding:
    how = crash.error if crash and not status else describe_status(status or 0)
    message = f'the test command was ended by a signal ({how})'
    if has_summary:
        message += ', after its tests had printed their summary'
    elif crash and crash.test:
        message += f' in {crash.test}'
    fix = 'run that alone, to see whether it always crashes; mend the cause, or deselect it with a reason'
    evidence = tuple(crash.stack if crash else ())
    return Finding(Code.SIGNAL, ERROR, message, evidence=evidence, fix=fix if crash and crash.test else _CONVERT)


def _guesses(outputs: Sequence[RunnerOutput], hints: Sequence[Hint]) -> list[str]:
    """The first few hints for the errors in the tracebacks."""
    errors = (output.examples[key] for output in outputs for key in output.causes)
    return list(dict.fromkeys(hint for error in errors for hint in hints_for(error, hints)))[:3]


def _could_not_start(error: str, catalogue: Callable[[], Catalogue], hints: Sequence[Hint]) -> Finding:
    guesses = (f'{hint} (a guess)' for hint in hints_for(error, hints))
    fix = plugin_fix(error, catalogue) or next(guesses, 'mend the command')
    if missing_module(error):
        fix = catalogue().fix('pytest', None, SpecifierSet()).text
    return Finding(Code.PYTEST_FAILED, ERROR, f'pytest could not start: {error}', fix=fix)
