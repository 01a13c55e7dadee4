"""What is wrong with the pytest calls themselves, beyond the outcomes of their tests."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from eb_testdeps.findings import ERROR, WARNING, Finding
from eb_testdeps.needs.command import Call, read_command
from eb_testdeps.needs.pytest_args import parse_arguments
from eb_testdeps.needs.shell import UNKNOWN
from eb_testdeps.processes import describe_status
from eb_testdeps.run.deaths import Death
from eb_testdeps.run.hints import hints_for
from eb_testdeps.run.ledger import FAILURES, Ledger, Run, Session, tail
from eb_testdeps.run.outcomes import Accounts
from eb_testdeps.words import one_line, uncoloured

SEE_OUTPUT = "read pytest's output in the log"
_NO_TESTS = 5


def real_sessions(run: Run) -> list[Session]:
    """Without those that only list tests, or print a version."""
    informational = (parse_arguments(session.args).informational for session in run.sessions)
    return [s for s, skip in zip(run.sessions, informational) if not skip and 'listing' not in s.main.events]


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


def _matches(call: Call, session: Session) -> bool:
    parts = re.split(rf'\s*(?:{UNKNOWN}|(?<!\S)\S*[*?]\S*)\s*', ' '.join(call.args))
    text, position = ' '.join(session.args), 0
    if len(parts) == 1:
        return text == parts[0]
    for part in parts:
        position = text.find(part, position)
        if position < 0:
            return False
        position += len(part)
    return True


def unseen_calls(run: Run, sessions: Sequence[Session]) -> list[Call]:
    """The calls of a shell string that should have run, and that the ledger knows nothing of."""
    unmatched = [session for session in sessions if session.rank == 0]
    unseen = []
    for call in read_command(run.command, '/', {}, unset=UNKNOWN).calls:
        arguments = parse_arguments(call.args)
        match = next((session for session in unmatched if _matches(call, session)), None)
        if match:
            unmatched.remove(match)
        elif not (
            call.fallback
            or call.conditional
            or arguments.informational
            or arguments.has('--collect-only', '--last-failed')
        ):
            unseen.append(call)
    # A session that we cannot place is most likely one of these calls, written in a way that we misread.
    return unseen[len([s for s in unmatched if not parse_arguments(s.args).has('--last-failed')]) :]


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
        message = f'{calls} left no ledger, so those tests are not counted'
        yield Finding('uncounted', WARNING, message, fix='add to PYTHONPATH, and do not replace it')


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
            return
        if same and status == _NO_TESTS and run.purpose != 'shell':
            return
    what = 'pretestopts' if run.purpose == 'setup' else 'the test command'
    message = f'{what} failed: {describe_status(run.status)}'
    if last and last[-1].main.get('finish', 'status') is not None:
        message += ', after pytest had finished its tests'
    yield Finding('exit-status', ERROR, message, evidence=_last_lines(ledger, run), fix='read its output in the log')
