"""From the facts of a log to its cause."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from packaging.specifiers import SpecifierSet

from eb_testdeps.explain.scan import Facts, Session, ShellCommand
from eb_testdeps.findings import ERROR, NOTE, Code, Finding
from eb_testdeps.ledger.hints import hints_for, missing_module
from eb_testdeps.processes import describe_status, signal_name
from eb_testdeps.shell.reader import read_command
from eb_testdeps.shell.syntax import UNKNOWN
from eb_testdeps.verdict.fixes import Catalogue
from eb_testdeps.words import count, some

_RAN = ('passed', 'failed', 'skipped', 'xfailed', 'xpassed', 'error')
_CAUSES_SHOWN = 5
_USE_TEST_PATHS = 'use test_paths, which accounts for every test; `eb-testdeps convert` writes it'
#: The exit status of timeout(1).
_TIMED_OUT = 124


@dataclass(frozen=True)
class Explanation:
    findings: list[Finding]
    exports: dict[str, str] = field(default_factory=dict)
    deselected: list[str] = field(default_factory=list)
    #: Tests that one call deselects and another runs alone.
    isolated: list[str] = field(default_factory=list)
    #: None if the log does not tell.
    isolated_started: bool | None = None


def explain(facts: Facts, catalogue: Callable[[], Catalogue]) -> Explanation:
    tests = [command for command in facts.commands if command.is_test]
    suspects = [command for command in tests if _is_red(command) or _unrun(command) or _all_skipped(command)]
    command = next(reversed(suspects or tests), None)
    findings = list(_from_outside(facts))
    passed = bool(facts.ours) and ' tests passed: ' in facts.ours[0]
    # One package may have passed with our easyblock, and a later one failed without it.
    is_ours = bool(facts.ours) and not (passed and (suspects or {'test step', 'error'} & facts.marks.keys()))
    if is_ours:
        findings.append(
            Finding(Code.VERDICT, NOTE if passed else ERROR, facts.ours[0], fix=next(iter(facts.ours[1:]), None))
        )
    elif command and (command in suspects or command.status is None and not findings):
        findings += _of_command(command, facts, catalogue)
    findings = findings or [_without_failure(facts, command)]
    if 'ignored' in facts.marks and findings[0].severity == ERROR:
        findings.append(
            Finding(Code.IGNORED, NOTE, 'the failure was ignored (--ignore-test-failure), and the build went on')
        )
    findings = [replace(finding, easyconfig=facts.easyconfig or None) for finding in findings]
    return _with_command(findings, command) if command and not is_ours else Explanation(findings)


def _from_outside(facts: Facts) -> Iterator[Finding]:
    marks = facts.marks
    if 'time limit' in marks:
        fix = 'ask for more time, or build with --skip-test-step and run `eb-testdeps test --slurm`'
        yield Finding(Code.TIME_LIMIT, ERROR, f'the job reached its time limit ("{marks["time limit"]}")', fix=fix)
    elif 'out of memory' in marks:
        yield Finding(
            Code.OUT_OF_MEMORY,
            ERROR,
            f'the job ran out of memory ("{marks["out of memory"]}")',
            fix='ask for more memory, or use fewer workers',
        )
    elif 'cancelled' in marks:
        yield Finding(
            Code.CANCELLED, ERROR, f'the scheduler ended the job ("{marks["cancelled"]}")', fix='submit it again'
        )
    elif 'signal' in marks:
        yield Finding(
            Code.SIGNAL,
            ERROR,
            f'eb received {signal_name(int(marks["signal"][:3]))}; the log does not say from whom',
            fix='run it again',
        )


def _failures(session: Session) -> int:
    return sum((session.counts or {}).get(word, 0) for word in ('failed', 'error'))


def _is_red(command: ShellCommand) -> bool:
    last = command.sessions[-1] if command.sessions else Session()
    swallowed = (
        '||' not in command.text and '--last-failed' not in command.text and any(map(_failures, command.sessions))
    )
    return bool(command.status or _failures(last) or swallowed or last.fatal and last.counts is None)


def _all_skipped(command: ShellCommand) -> int:
    counts = [session.counts or {} for session in command.sessions]
    return 0 if any(each.get('passed') for each in counts) else sum(each.get('skipped', 0) for each in counts)


def _unrun(command: ShellCommand) -> str:
    """What a command left unrun, judging by its last call that was not a retry of the failures."""
    sessions = list(command.sessions)
    whole = next((s for s in reversed(sessions) if not s.only_last_failed and s.selected is not None), None)
    if '--collect-only' in command.text:
        return ''
    if whole is None or whole.selected is None:  # with -q, pytest does not say how many it has collected
        retried = '--last-failed' in command.text or '--lf' in command.text
        if retried and sessions[1:] and (sessions[0].stopped_early or sessions[0].interrupted):
            return 'pytest stopped early, so an unknown number of tests'
        silent = command.status == 0 and not sessions and re.search(r'pytest[^|>]* -q\b[^|>]*$', command.text)
        return (
            'pytest ended without its summary, so an unknown number of tests'
            if silent and '-q -q' not in command.text
            else ''
        )
    if whole.counts is None:
        return (
            f'pytest ended without its summary, so of {count(whole.selected, "test")} an unknown number'
            if command.status == 0
            else ''
        )
    ran = 0 if whole.interrupted else sum(whole.counts.get(word, 0) for word in _RAN) - whole.skipped_files
    return f'at least {whole.selected - ran:,} of {count(whole.selected, "test")}' if ran < whole.selected else ''


def _of_command(command: ShellCommand, facts: Facts, catalogue: Callable[[], Catalogue]) -> Iterator[Finding]:
    status, sessions = command.status, list(command.sessions) or [Session()]
    session = next(
        (s for s in reversed(sessions) if _failures(s) or s.causes or s.fatal or s.usage_error), sessions[-1]
    )
    crashed = [f'a worker crashed in {some(s.crashes, 2)}' for s in sessions if s.crashes][:1]
    fatal = [f'Python reported a fatal error: {s.fatal}' for s in sessions if s.fatal][:1]
    green = status == 0 or status is None and 'success' in facts.marks
    if green and (unrun := _unrun(command)):
        retried = ['the retry with --last-failed ran only the failures'] * any(s.only_last_failed for s in sessions)
        message = f'the log says success, but {unrun} never ran'
        yield Finding(Code.NOT_RUN, ERROR, message, evidence=(*crashed, *fatal, *retried), fix=_USE_TEST_PATHS)
    elif green and _all_skipped(command) and not _failures(session):
        message = f'the log says success, but no test passed: {_all_skipped(command):,} skipped'
        yield Finding(Code.TOO_FEW_PASSED, ERROR, message, fix='supply what the tests lack')
    elif status == _TIMED_OUT or session.timed_out and session.counts is None:
        limit = 'exit status 124, as timeout gives it' if status == _TIMED_OUT else 'pytest-timeout ended it'
        yield Finding(
            Code.TIME_LIMIT,
            ERROR,
            f'the test command hit a time limit ({limit})',
            fix='use test_timeout, which names the test',
        )
    elif status is not None and (status < 0 or 128 < status < 160) or fatal and session.counts is None:
        ending = describe_status(status) if status else session.fatal
        after = ', after pytest had printed its summary' if sessions[-1].counts else ''
        yield Finding(
            Code.SIGNAL,
            ERROR,
            f'the test command was ended by a signal ({ending}){after}',
            evidence=tuple(fatal),
            fix=_USE_TEST_PATHS,
        )
    elif session.usage_error:
        fix = next((f'{hint} (a guess)' for hint in hints_for(session.usage_error)), 'mend the command')
        if missing_module(session.usage_error):
            fix = catalogue().fix('pytest', None, SpecifierSet()).text
        yield Finding(Code.PYTEST_FAILED, ERROR, f'pytest could not start: {session.usage_error}', fix=fix)
    elif _failures(session) or session.causes or session.short_causes or session.failed_tests:
        extra = [*crashed, *fatal, *(f'hint (a guess): {hint}' for hint in facts.hints)]
        extra += ['the command threw that away, and ended with exit status 0'] * green
        yield _of_failures(session, extra, catalogue)
    elif status:
        seen = ', although pytest reported no failure' if session.counts else "; pytest's output is not in this log"
        yield Finding(
            Code.EXIT_STATUS,
            ERROR,
            f'the test command failed with exit status {status}{seen}',
            fix="pass EasyBuild's whole log",
        )
    elif session.counts is None and 'success' not in facts.marks:
        yield Finding(
            Code.UNFINISHED, ERROR, 'the log ends while the tests are running', fix="the job's own output may say why"
        )


def _of_failures(session: Session, extra: list[str], catalogue: Callable[[], Catalogue]) -> Finding:
    causes = (session.causes or session.short_causes).most_common()
    shown = sum(number for _, number in causes)
    counts = session.counts or {}
    total = _failures(session) or shown or len(session.failed_tests)
    in_collection = session.interrupted or session.collection_errors and not counts.get('failed')
    what = count(total, 'collection error') if in_collection else f'{count(total, "test")} failed'
    what = (
        'a conftest.py could not be imported' if session.in_conftest else what if session.counts else f'at least {what}'
    )
    evidence = [f'{number:,} x {session.examples[key]}' for key, number in causes[:_CAUSES_SHOWN]]
    evidence += [f'and {count(len(causes) - _CAUSES_SHOWN, "more cause")}'] if causes[_CAUSES_SHOWN:] else []
    evidence += [f'such as {some(session.failed_tests, 3)}'] if session.failed_tests else []
    code, fix = (
        Code.COLLECTION_FAILED if in_collection else Code.TESTS_FAILED,
        'mend the cause, or deselect the tests with a reason',
    )
    if not causes:
        return Finding(code, ERROR, what, evidence=(*evidence, *extra), fix=fix)
    cause = session.examples[causes[0][0]]
    share = f'{causes[0][1]:,}' if causes[1:] else f'all {shown:,}' if shown > 1 else 'the one'
    share += (f' of the {shown:,}' if causes[1:] else '') + ' that the log shows' if shown < total else ''
    module = missing_module(cause)
    if module is None:
        message = f'{what}, {share} with: {cause}' if total > 1 else f'{what} with: {cause}'
        return Finding(code, ERROR, message, evidence=(*evidence[0 if causes[1:] else 1 :], *extra), fix=fix)
    known = catalogue()
    name = known.distribution_of(module) or module
    advice = known.fix(name, module, SpecifierSet())
    message = f'{what}; {name} is missing (import {module})' + (f' in {share}' if total > 1 else '')
    return Finding(Code.MISSING_REQUIRED, ERROR, message, name, None, (*evidence, *extra), advice.text, advice.entry)


def _without_failure(facts: Facts, command: ShellCommand | None) -> Finding:
    marks = facts.marks
    if command is None and 'tuple' in marks and 'skipped' not in marks and 'error' not in marks:
        message = 'no tests ran: runtest is a tuple, which EasyBuild skips without a word'
        return Finding(Code.RUNTEST_IGNORED, ERROR, message, fix='remove the comma at the end of its value')
    if 'test step' in marks:
        return Finding(
            Code.TESTS_FAILED,
            ERROR,
            f'the test step failed, without output of pytest: {marks.get("error", "")}'.strip(': '),
        )
    if 'error' in marks:
        detail = f'the build failed elsewhere: {marks["error"]}'
    elif command:
        counts = [session.counts for session in command.sessions if session.counts]
        detail = (
            'pytest reported ' + '; '.join(', '.join(f'{n:,} {word}' for word, n in c.items()) for c in counts[:5])
            if counts
            else 'the test command succeeded'
        )
    elif 'skipped' in marks:
        detail = 'the test step was skipped'
    else:
        detail = 'it shows no pytest run' if facts.is_easybuild else 'it shows neither EasyBuild nor pytest'
    return Finding(Code.NO_TEST_FAILURE, NOTE, f'this log has no test failure; {detail}')


def _with_command(findings: list[Finding], command: ShellCommand) -> Explanation:
    calls = read_command(command.text, '/', {}, unset=UNKNOWN).calls
    if not calls:
        return Explanation(findings)
    arguments = [call.arguments for call in calls]
    exports = {name: value.replace(UNKNOWN, '$...') for name, value in calls[0].env.items() if value is not None}
    named = {target for later in arguments[1:] for target in later.targets}
    dropped = list(dict.fromkeys(arguments[0].values('--deselect')))
    filters = [f'{option} {value}' for option in ('-k', '-m', '--ignore') for value in arguments[0].values(option)]
    isolated = [test for test in dropped if test in named]
    # The main call is the first. A failing one is the last, because && joins them.
    first = command.sessions[0] if command.sessions else None
    main_failed = (
        first and (first.interrupted or _failures(first) > 1 or (first.selected or 0) > 1) and _is_red(command)
    )
    started = None if not first else len(command.sessions) > 1 or (False if main_failed else None)
    return Explanation(findings, exports, [test for test in dropped if test not in named] + filters, isolated, started)
