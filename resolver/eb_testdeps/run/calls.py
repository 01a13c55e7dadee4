"""What is wrong with the pytest calls themselves, beyond the outcomes of their tests."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from eb_testdeps.findings import ERROR, WARNING, Finding
from eb_testdeps.needs.command import Call
from eb_testdeps.needs.pytest_args import parse_arguments
from eb_testdeps.needs.shell import UNKNOWN
from eb_testdeps.processes import describe_status
from eb_testdeps.run.deaths import Death
from eb_testdeps.run.hints import hints_for
from eb_testdeps.run.ledger import FAILURES, Ledger, Run, Session, tail
from eb_testdeps.run.outcomes import Accounts
from eb_testdeps.run.written import ends_in_pytest, real_sessions, unseen_calls
from eb_testdeps.supply.stdlib import version_tuple
from eb_testdeps.words import one_line, uncoloured

SEE_OUTPUT = "read pytest's output in the log"
#: Matters only if nothing else is wrong, which is when max_failed_tests has tolerated the failures.
UNCLEAR_END = 'unclear-end'
_NO_TESTS = 5
#: An option or a variable that may keep pytest from finding our plugin.
_HIDES_PLUGIN = re.compile('plugin|PYTHONPATH|PYTEST_ADDOPTS', re.I)


def judge_calls(ledger: Ledger, accounts: Accounts, partial: bool = False) -> Iterator[Finding]:
    """A `partial` run, such as a shard, may well have no tests."""
    for index, run in enumerate(accounts.runs):
        sessions, died = real_sessions(run), accounts.deaths[run.number]
        later = [s for other in accounts.runs[index + 1 :] if other.group == run.group for s in other.sessions]
        found: list[Finding] = []
        for position, session in enumerate(sessions):
            repeated = any(_repeats(other, session) for other in (*sessions[position + 1 :], *later))
            own = [death for death in died if death.session is session]
            first = not any(other.rank == session.rank for other in sessions[:position])
            found += _judge_session(ledger, run, session, own, bool(died), repeated, first and not partial, partial)
        if run.stopped and not died and not any(f.severity == ERROR for f in found) and 'progress' in run.stopped:
            found.append(Finding('stalled', ERROR, run.stopped, evidence=_last_lines(ledger, run), fix=SEE_OUTPUT))
        found += _missing_ranks(sessions)
        if run.purpose == 'shell':
            found += _calls_not_seen(run, sessions)
        if not any(finding.severity == ERROR for finding in found):
            found += _judge_status(ledger, run, sessions, died)
        yield from found


def _last_lines(ledger: Ledger, run: Run, number: int = 3) -> tuple[str, ...]:
    output = tail(ledger.output_file(run.number)) + tail(ledger.folder / f'{run.number}-rank0.output')
    return tuple(f'| {one_line(line)}' for line in uncoloured(output).splitlines() if line.strip())[-number:]


def _shown(session: Session) -> str:
    return one_line(f'`pytest {" ".join(session.args)}'.strip(), 90) + '`'


def _repeats(later: Session, earlier: Session) -> bool:
    """Whether a later call has collected all that the earlier one set out to."""
    if not later.first('collected').get('complete') or later.first('session').get('narrowed'):
        return False
    targets = earlier.first('session').get('targets')
    if targets is None:  # it never got that far
        return parse_arguments(later.args).targets in ((), parse_arguments(earlier.args).targets)
    return all(any(_covers(wide, target) for wide in later.first('session').get('targets', ())) for target in targets)


def _covers(wide: str, target: str) -> bool:
    return wide in ('.', target) or target.startswith((wide.rstrip('/') + '/', wide + '::', wide + '['))


def _has_failures(session: Session) -> bool:
    return any(a.outcome in FAILURES for p in session.processes for a in (*p.attempts, *p.uncollected))


def _judge_session(
    ledger: Ledger,
    run: Run,
    session: Session,
    died: Sequence[Death],
    any_died: bool,
    repeated: bool,
    first: bool,
    partial: bool,
) -> Iterator[Finding]:
    collected, problem, call = session.first('collected'), session.first('problem'), _shown(session)
    status = session.main.get('finish', 'status')
    if any(process.cut for process in session.processes):
        message = 'the ledger could not be written to its end, so the tests after that are not counted'
        yield Finding('ledger-lost', ERROR, message, fix="make room on the disk that holds EasyBuild's log")
    for death in (death for death in died if not death.attempt.id):
        # xdist gives the tests of a dead worker to others, and a shell string has its own idea of what to do.
        harmless = (
            death.process is not session.main or run.purpose == 'shell' and run.status == 0 and (collected or repeated)
        )
        stack = (death.attempt.evidence or {}).get('stack', '').splitlines()[:3]
        message = f'a pytest process ended outside any test: {death.attempt.message}'
        evidence = tuple(map(one_line, stack)) or _last_lines(ledger, run)
        yield Finding('crash-outside-tests', WARNING if harmless else ERROR, message, evidence=evidence, fix=SEE_OUTPUT)
    if repeated or run.stopped or run.status is None or any_died and not collected and run.purpose != 'shell':
        return
    if problem or 'session' not in session.main.events and not died:
        said = re.findall(r'error: (.*)|^ERROR: (?!usage)(.*)', uncoloured(tail(ledger.output_file(run.number))), re.M)
        reason = problem.get('message') or (''.join(said[-1]) if said else 'it gives no reason')
        fix = next((f'{hint} (a guess)' for hint in hints_for(reason)), SEE_OUTPUT)
        verb = 'failed' if collected.get('complete') else 'could not start'
        yield Finding('pytest-failed', ERROR, f'{call} {verb}: {one_line(reason, 300)}', fix=fix)
    elif not collected.get('complete'):
        message = f'{call} stopped while it collected, and no later call made up for it'
        yield Finding(
            'not-collected', ERROR, message, fix='use test_paths, which collects on after an error or a crash'
        )
    elif session.first('session').get('narrowed'):
        if first:
            message = f'{call} ran only the failures in a cache from before this build'
            yield Finding('not-collected', ERROR, message, fix='drop --last-failed from the first call')
    elif not collected['tests'] and not collected['isolated'] and not any(p.uncollected for p in session.processes):
        if run.purpose in ('shell', 'main') and not partial and not parse_arguments(session.args).has('--last-failed'):
            why = 'all its tests are deselected' if collected['deselected'] else 'it found none'
            yield Finding('no-tests', ERROR, f'{call} ran no test: {why}', fix='check its paths, and what it deselects')
    elif (
        status not in (0, _NO_TESTS, None)
        and not any_died
        and not _has_failures(session)
        and not session.first('abandoned')
    ):
        message = f'{call} ended with exit status {status}, although none of its tests failed'
        yield Finding('exit-status', ERROR, message, evidence=_last_lines(ledger, run), fix=SEE_OUTPUT)


def _missing_ranks(sessions: Sequence[Session]) -> Iterator[Finding]:
    size = max((session.main.get('start', 'size', 0) for session in sessions), default=0)
    missing = sorted(set(range(size)) - {session.rank for session in sessions})
    if missing:
        message = f'of {size} ranks, these left no ledger: {", ".join(map(str, missing))}'
        fix = "check that they started, and that every node sees the folder of EasyBuild's log (--tmp-logdir)"
        yield Finding('rank-missing', ERROR, message, fix=fix)


def _calls_not_seen(run: Run, sessions: Sequence[Session]) -> Iterator[Finding]:
    unseen = unseen_calls(run, sessions)
    if not unseen or not sessions or run.status is None:
        return
    first = one_line(f'`pytest {" ".join(unseen[0].args)}'.replace(UNKNOWN, '...'), 120) + '`'
    calls = first + (f' and {len(unseen) - 1} more pytest calls' if unseen[1:] else '')
    failed = [session for session in sessions if session.main.get('finish', 'status') != 0]
    whole = [s for s in sessions[1:] if not s.first('session').get('narrowed')]
    targets = [target for call in unseen for target in parse_arguments(call.args).targets or ['.']]
    made_up = all(
        any(_covers(w, t) for s in whole if s not in failed for w in s.first('session').get('targets', ()))
        for t in targets
    )
    if failed and not (made_up and run.status == 0):
        fix = 'use test_paths and isolated_tests, which run everything whatever fails'
        yield Finding('call-not-run', ERROR, f'{calls} never started, because an earlier call failed', fix=fix)
    elif not failed and run.status == 0:
        yield uncounted(unseen, '7', calls)


def uncounted(calls: Sequence[Call], pytest: str | None, what: str = 'pytest') -> Finding:
    """For calls that left no ledger, although the command has succeeded. `pytest` is the version that we found."""
    could_hide = any(
        call.doubts or call.conditional or call.launcher or _HIDES_PLUGIN.search(' '.join([*call.args, *call.env]))
        for call in calls
    )
    if could_hide or version_tuple(pytest or '0') < (7,):
        fix = 'use pytest 7 or newer on Python 3.8 or newer, and add to PYTHONPATH without replacing it'
        return Finding('uncounted', WARNING, f'{what} left no ledger, so its tests are not counted', fix=fix)
    message = f'{what} never started, although the command ended with exit status 0'
    return Finding(
        'call-not-run', ERROR, message, fix='see in the log what failed before it, and join the commands with &&'
    )


def _judge_status(ledger: Ledger, run: Run, sessions: Sequence[Session], died: Sequence[Death]) -> Iterator[Finding]:
    if run.stopped or run.status is None:
        return
    if run.status == 0:
        if not sessions and (run.sessions or run.purpose not in ('shell', 'setup')):
            yield Finding(
                'no-tests', ERROR, 'pytest ran no test: it was only asked for a listing', fix='drop that option'
            )
        return
    last = sessions if any('rank' in session.main.events['start'] for session in sessions) else sessions[-1:]
    for session in last:
        status = session.main.get('finish', 'status')
        lost = any(death.session is session for death in died)
        same = status == run.status or status is None or len(last) > 1
        if same and (lost or _has_failures(session) or session.first('abandoned')):
            if run.purpose == 'shell' and not ends_in_pytest(run):
                message = (
                    f'the command failed ({describe_status(run.status)}), '
                    'and what follows the failing pytest call may not have run'
                )
                yield Finding(
                    UNCLEAR_END, ERROR, message, fix='use test_paths and test_groups, or end the command with pytest'
                )
            return
        if same and status == _NO_TESTS and run.purpose != 'shell':
            return
    what = 'pretestopts' if run.purpose == 'setup' else 'the test command'
    message = f'{what} failed: {describe_status(run.status)}'
    if last and last[-1].main.get('finish', 'status') is not None:
        message += ', after pytest had finished its tests'
    yield Finding('exit-status', ERROR, message, evidence=_last_lines(ledger, run), fix='read its output in the log')
