"""From the facts of a log to its cause."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.specifiers import SpecifierSet

from eb_testdeps.explain.facts import Facts, LoggedCommand, Mark, PytestOutput
from eb_testdeps.explain.failures import failures_finding, plugin_fix
from eb_testdeps.explain.recipe import CommandSummary, summary_of
from eb_testdeps.findings import ERROR, NOTE, Code, Finding
from eb_testdeps.hints import Hint, hints_for, missing_module
from eb_testdeps.processes import describe_status, signal_name
from eb_testdeps.shell.flow import prints_directly
from eb_testdeps.shell.mentions import words_in
from eb_testdeps.shell.reader import as_written
from eb_testdeps.verdict.fixes import Catalogue
from eb_testdeps.words import count, joined, some

_RAN = ('passed', 'failed', 'skipped', 'xfailed', 'xpassed', 'error')
_USE_TEST_PATHS = 'use test_paths, which accounts for every test; `eb-testdeps convert` writes it'
#: The exit status of timeout(1).
_TIMED_OUT = 124


@dataclass(frozen=True)
class Explanation:
    """The cause first, and what the test command was set up to do."""

    findings: list[Finding]
    command: CommandSummary


def explain(facts: Facts, catalogue: Callable[[], Catalogue], hints: Sequence[Hint] = ()) -> Explanation:
    """Explain a log. `catalogue` is called only if a fix needs it, and `hints` are those of the software's profile."""
    tests = [command for command in facts.commands if command.is_test]
    suspects = [command for command in tests if command.is_red or _unrun(command) or _all_skipped(command)]
    command = next(reversed(suspects or tests), None)
    findings, ours = list(_from_outside(facts)), facts.ours
    # One package may have passed with our easyblock, and a later one failed without it.
    if ours and ours.is_green and (suspects or {Mark.TEST_STEP_FAILED, Mark.ERROR} & facts.marks.keys()):
        ours = None
    if ours:
        findings.append(Finding(Code.VERDICT, NOTE if ours.is_green else ERROR, ours.line, fix=ours.fix))
    elif command and (suspects or command.status is None and not findings):
        findings += _of_command(command, Mark.SUCCESS in facts.marks, catalogue, hints)
    findings = findings or [_without_failure(facts, command)]
    if Mark.FAILURE_IGNORED in facts.marks and findings[0].severity == ERROR:
        message = 'the failure was ignored (--ignore-test-failure), and the build went on'
        findings.append(Finding(Code.IGNORED, NOTE, message))
    findings = [replace(finding, easyconfig=facts.easyconfig or None) for finding in findings]
    return Explanation(findings, summary_of(command) if command and not ours else CommandSummary())


def _from_outside(facts: Facts) -> Iterator[Finding]:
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
    command: LoggedCommand, has_succeeded: bool, catalogue: Callable[[], Catalogue], hints: Sequence[Hint]
) -> Iterator[Finding]:
    """The one cause of a test command's result. `has_succeeded` is about the whole build."""
    status, outputs = command.status, list(command.outputs) or [PytestOutput()]
    telling = [output for output in outputs if output.failures or output.causes or output.fatal or output.usage_error]
    output = (telling or outputs)[-1]
    crashed = [f'a worker crashed in {some(each.crashes, 2)}' for each in outputs if each.crashes][:1]
    fatal = [f'Python reported a fatal error: {each.fatal}' for each in outputs if each.fatal][:1]
    is_green = status == 0 or status is None and has_succeeded
    if is_green and (unrun := _unrun(command)):
        evidence = [*crashed, *fatal]
        if any(each.only_last_failed for each in outputs):
            evidence.append('the retry with --last-failed ran only the failures')
        message = f'the log says success, but {unrun} never ran'
        yield Finding(Code.NOT_RUN, ERROR, message, evidence=tuple(evidence), fix=_USE_TEST_PATHS)
    elif is_green and _all_skipped(command) and not output.failures:
        message = f'the log says success, but no test passed: {_all_skipped(command):,} skipped'
        yield Finding(Code.TOO_FEW_PASSED, ERROR, message, fix='supply what the tests lack')
    elif status == _TIMED_OUT or output.timed_out and output.counts is None:
        limit = 'exit status 124, as timeout gives it' if status == _TIMED_OUT else 'pytest-timeout ended it'
        message = f'the test command hit a time limit ({limit})'
        yield Finding(Code.TIME_LIMIT, ERROR, message, fix='use test_timeout, which names the test')
    elif status is not None and (status < 0 or 128 < status < 160) or fatal and output.counts is None:
        message = f'the test command was ended by a signal ({describe_status(status) if status else output.fatal})'
        if outputs[-1].counts:
            message += ', after pytest had printed its summary'
        yield Finding(Code.SIGNAL, ERROR, message, evidence=tuple(fatal), fix=_USE_TEST_PATHS)
    elif output.usage_error:
        yield _could_not_start(output.usage_error, catalogue, hints)
    elif output.failures or output.examples or output.failed_tests:
        remarks = [*crashed, *fatal, *(f'hint (a guess): {hint}' for hint in _guesses(outputs, hints))]
        if is_green:
            remarks.append('the command threw that away, and ended with exit status 0')
        yield failures_finding(output, remarks, catalogue)
    elif status:
        seen = ', although pytest reported no failure' if output.counts else "; pytest's output is not in this log"
        message = f'the test command failed with exit status {status}{seen}'
        yield Finding(Code.EXIT_STATUS, ERROR, message, fix="pass EasyBuild's whole log")
    elif output.counts is None and not has_succeeded:
        message = 'the log ends while the tests are running'
        yield Finding(Code.UNFINISHED, ERROR, message, fix="the job's own output may say why")


def _guesses(outputs: Sequence[PytestOutput], hints: Sequence[Hint]) -> list[str]:
    """The first few hints for the errors in the tracebacks."""
    errors = (output.examples[key] for output in outputs for key in output.causes)
    return list(dict.fromkeys(hint for error in errors for hint in hints_for(error, hints)))[:3]


def _could_not_start(error: str, catalogue: Callable[[], Catalogue], hints: Sequence[Hint]) -> Finding:
    guesses = (f'{hint} (a guess)' for hint in hints_for(error, hints))
    fix = plugin_fix(error, catalogue) or next(guesses, 'mend the command')
    if missing_module(error):
        fix = catalogue().fix('pytest', None, SpecifierSet()).text
    return Finding(Code.PYTEST_FAILED, ERROR, f'pytest could not start: {error}', fix=fix)


def _without_failure(facts: Facts, command: LoggedCommand | None) -> Finding:
    """For a log in which no pytest call has failed."""
    marks = facts.marks
    if command is None and Mark.RUNTEST_IS_TUPLE in marks and not {Mark.TESTS_SKIPPED, Mark.ERROR} & marks.keys():
        message = 'no tests ran: runtest is a tuple, which EasyBuild skips without a word'
        return Finding(Code.RUNTEST_IGNORED, ERROR, message, fix='remove the comma at the end of its value')
    if Mark.TEST_STEP_FAILED in marks:
        message = joined(': ', 'the test step failed, without output of pytest', marks.get(Mark.ERROR))
        return Finding(Code.TESTS_FAILED, ERROR, message)
    return Finding(Code.NO_TEST_FAILURE, NOTE, f'this log has no test failure; {_what_it_shows(facts, command)}')


def _what_it_shows(facts: Facts, command: LoggedCommand | None) -> str:
    if Mark.ERROR in facts.marks:
        return f'the build failed elsewhere: {facts.marks[Mark.ERROR]}'
    if command:
        each = [output.counts for output in command.outputs if output.counts]
        summaries = [', '.join(f'{number:,} {word}' for word, number in counts.items()) for counts in each[:5]]
        return f'pytest reported {"; ".join(summaries)}' if summaries else 'the test command succeeded'
    if Mark.TESTS_SKIPPED in facts.marks:
        return 'the test step was skipped'
    return 'it shows no pytest run' if facts.is_easybuild else 'it shows neither EasyBuild nor pytest'
