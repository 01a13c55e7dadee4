"""How a pytest process has ended, where it died or was ended.

In a run on several ranks, tell the one that failed first from those that it took along.
"""

from __future__ import annotations

import re
import signal
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from eb_testdeps.inside.protocol import Died, Finished, Requeued, TimedOut, WorkerDown
from eb_testdeps.ledger.model import Attempt, Process, Run, Session
from eb_testdeps.model.hints import lack_of_memory
from eb_testdeps.record.model import FAILURES
from eb_testdeps.shell.reader import as_written
from eb_testdeps.support.processes import describe_status, signal_name
from eb_testdeps.support.text import one_line, some

#: What faulthandler and bash call the signals.
_SIGNALS = {
    'Segmentation fault': signal.SIGSEGV,
    'Aborted': signal.SIGABRT,
    'Bus error': signal.SIGBUS,
    'Floating point exception': signal.SIGFPE,
    'Floating-point exception': signal.SIGFPE,
    'Illegal instruction': signal.SIGILL,
    'Killed': signal.SIGKILL,
    'Terminated': signal.SIGTERM,
}
#: How GNU's `timeout` ends when the time is up.
_TIMEOUT_STATUS = 124
_FATAL_ERROR = re.compile(r'Fatal Python error: (.*)')
_EXIT = re.compile(r'os\._exit\((-?\d+)\)')
_PYTEST_FRAME = re.compile(
    r'/(?:_pytest|pluggy|xdist|execnet|pytest|unittest)/|eb_testdeps_|File "<|/bin/pytest"'
    r'|/(?:pytest_timeout|threading)\.py"'
)


@dataclass(frozen=True, eq=False)
class Death:
    """A process that has not come to pytest's own end."""

    process: Process
    session: Session
    #: Its id is empty if the process was neither running a test nor collecting a file.
    attempt: Attempt
    #: It left word of a fault of its own, so no launcher has ended it.
    own_fault: bool = False
    #: A plugin has given its test to another worker.
    requeued: bool = False


def deaths(run: Run, session: Session) -> list[Death]:
    """Those of one session."""
    found = []
    for process in session.processes:
        if timed_out := process.last(TimedOut):
            found.append(Death(process, session, _ended_by_us(process, timed_out)))
        elif _has_died(run, session, process):
            found.append(_crash(run, session, process))
    return found


def exit_status(run: Run, session: Session, process: Process) -> int | None:
    """A process's exit status, negative for a signal, from the surest witness. None if nobody knows."""
    pid, stack = process.started.pid, process.last_words.stack
    is_main = process is session.main
    if is_main and not run.is_shell and not session.is_ranked and not run.was_cut_off:
        return run.status
    for down in session.main.all(WorkerDown):
        if down.pid == pid and down.status is not None:
            return down.status
    # A driver script may hold several sessions, and it ends only once.
    is_last = not any(other.main.started.pid == pid for other in run.sessions[run.sessions.index(session) + 1 :])
    fatal = _FATAL_ERROR.search(stack)
    for words in (run.output.killed.get(pid) if is_last else None, fatal and fatal[1]):
        if words in _SIGNALS:
            return -_SIGNALS[words]
    finished = process.last(Finished)
    exited = _EXIT.search(stack)
    if exited and (int(exited[1]) or not finished):
        return int(exited[1])
    if finished:
        return finished.status
    if process.last_words.stack_at_sigterm:
        return -signal.SIGTERM
    if is_main and session is run.sessions[-1] and not run.was_cut_off and (run.status or 0) < 0:
        return run.status  # bash has replaced itself with its last command
    return None


def _has_died(run: Run, session: Session, process: Process) -> bool:
    if process.ended_in_order or process.cut:
        return False
    if process.last(Died):
        return True
    return not run.stopped and any(down.pid == process.started.pid for down in session.main.all(WorkerDown))


def without_pytest(stack: str) -> str:
    """Without pytest's own frames, and the list of extension modules that follows a fatal error."""
    lines = stack.partition('\nExtension modules:')[0].splitlines()
    return '\n'.join(line for line in lines if line.strip() and not _PYTEST_FRAME.search(line))[-8000:]


def _ended_by_us(process: Process, timed_out: TimedOut) -> Attempt:
    return Attempt(
        process.busy_with or '',
        'timeout',
        timed_out.seconds,
        f'still {"running" if process.running else "being collected"} after {timed_out.seconds:g} s',
        time=timed_out.time,
        stack=without_pytest(process.last_words.stack),
        stderr=process.last_words.stderr,
    )


def _crash(run: Run, session: Session, process: Process) -> Death:
    words, died, status = process.last_words, process.last(Died), exit_status(run, session, process)
    exited = _EXIT.search(words.stack)
    killer = signal_name(-status) if status and status < 0 else ''
    stderr = words.stderr
    if not stderr and {'-s', '--capture=no', '--capture=sys'} & set(session.args):
        stderr = run.output.tail[-2000:].strip()

    outcome = 'crashed'
    if process.running and killer in ('', 'SIGTERM') and not words.stack and _was_timed_out_by_command(run, session):
        outcome, killer, message = 'timeout', '', "ended by the command's own `timeout`"
    elif killer:
        message = f'killed by {killer}'
    elif process.running and _was_timed_out_by_pytest(run, process):
        outcome, message = 'timeout', "ended by pytest's own time limit"
    elif exited:
        message = f'the process called os._exit({exited[1]})'
    elif status is None:
        message = 'the process ended without a result'
    else:
        message = f'the process ended without a result ({describe_status(status)})'

    out_of_memory = bool(died and died.out_of_memory and killer in ('SIGKILL', '') and not exited)
    if out_of_memory:
        message += ", out of memory: the cgroup's oom_kill counter rose"
    elif said := lack_of_memory(stderr, run.hints):
        message += f', out of memory: {one_line(said, 120)}'
    attempt = Attempt(
        process.busy_with or '',
        outcome,
        message=message,
        time=words.time or (died.time if died else 0.0),
        shared=' in pytest_runtest_teardown' in words.stack,
        signal=killer,
        stack=without_pytest(words.stack or (words.stack_at_sigterm if killer == 'SIGTERM' else '')),
        stderr=stderr,
    )
    own_fault = bool(exited or out_of_memory or _FATAL_ERROR.search(words.stack))
    requeued = Requeued(process.started.pid) in session.main.all(Requeued)
    return Death(process, session, attempt, own_fault, requeued)


def _was_timed_out_by_pytest(run: Run, process: Process) -> bool:
    """pytest-timeout's thread method, and pytest's `faulthandler_exit_on_timeout`, leave the process at once."""
    stack = process.last_words.stack
    if stack:
        return '/pytest_timeout.py"' in stack
    return run.output.announces_timeout


def _was_timed_out_by_command(run: Run, session: Session) -> bool:
    launchers = (word for call in as_written(run.command).calls for word in call.launcher)
    return run.status == _TIMEOUT_STATUS and session is run.sessions[-1] and 'timeout' in launchers


@dataclass(frozen=True)
class Blame:
    """The rank that failed first, and in which test."""

    rank: int
    test: str
    #: What became of the other ranks that did not finish their test: 'stopped' or 'left waiting'.
    others: dict[int, str]

    def __str__(self) -> str:
        fates = [f'rank {rank} was {fate}' for rank, fate in sorted(self.others.items())]
        return '; '.join(filter(None, [f'rank {self.rank} failed first', some(fates, 4)]))


class _Sign(IntEnum):
    """What points at a rank, from the surest sign to the one that a launcher is most likely to have caused."""

    FAULT_ON_RECORD = 0
    DEATH = 1
    HANG = 2
    SIGTERM = 3


class _Suspect(NamedTuple):
    sign: _Sign
    #: Among equal signs: the time, or for a hang how many tests the rank had done.
    order: float
    rank: int
    test: str
    death: Death | None = None


def _suspect(death: Death) -> _Suspect:
    attempt, rank = death.attempt, death.session.rank
    if death.own_fault:
        return _Suspect(_Sign.FAULT_ON_RECORD, attempt.time, rank, attempt.id, death)
    if attempt.signal == 'SIGTERM':
        return _Suspect(_Sign.SIGTERM, attempt.time, rank, attempt.id, death)
    if attempt.outcome == 'timeout':
        return _Suspect(_Sign.HANG, len(death.process.attempts), rank, attempt.id, death)
    return _Suspect(_Sign.DEATH, attempt.time, rank, attempt.id, death)


def blame(run: Run, found: Sequence[Death]) -> tuple[Blame | None, list[Death]]:
    """Also returns the deaths that count. The others followed from them, and their tests are yet to run."""
    sessions = [session for session in run.sessions if session.is_ranked]
    ranked = [death for death in found if death.session.is_ranked and death.attempt.id]
    if not ranked:
        return None, list(found)
    unfinished = {session.rank: p.running for session in sessions for p in session.processes if p.running}
    suspects = [_suspect(death) for death in ranked]
    for session in sessions:
        for attempt in session.attempts():
            if attempt.outcome in FAILURES and attempt.id in unfinished.values():
                suspects.append(_Suspect(_Sign.FAULT_ON_RECORD, attempt.time, session.rank, attempt.id))
    first = min(suspects, key=lambda suspect: (suspect.sign, suspect.order, suspect.rank))
    counted = [death for death in found if not death.session.is_ranked or death is first.death or death.own_fault]
    faulty = {first.rank, *(death.session.rank for death in counted)}
    waited = run.stopped or any(death.attempt.outcome == 'timeout' for death in ranked)
    others = {rank: 'left waiting' if waited else 'stopped' for rank in unfinished if rank not in faulty}
    return Blame(first.rank, first.test, others), counted
