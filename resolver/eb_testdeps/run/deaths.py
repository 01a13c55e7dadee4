"""What was observed when a pytest process died or was ended."""

from __future__ import annotations

import re
from dataclasses import dataclass

from eb_testdeps.processes import describe_status, signal_name
from eb_testdeps.run.ledger import Attempt, Ledger, Process, Run, Session, tail
from eb_testdeps.words import one_line

_FATAL = {
    'Segmentation fault': 'SIGSEGV',
    'Aborted': 'SIGABRT',
    'Bus error': 'SIGBUS',
    'Floating point exception': 'SIGFPE',
    'Floating-point exception': 'SIGFPE',
    'Illegal instruction': 'SIGILL',
    'Killed': 'SIGKILL',
    'Terminated': 'SIGTERM',
}
_PYTEST_FRAME = re.compile(r'/(?:_pytest|pluggy|xdist|execnet|pytest)/|eb_testdeps_|File "<|/bin/pytest"')
_XLA_MEMORY = re.compile(r'RESOURCE_EXHAUSTED: .*[Oo]ut of memory.*|CUDA_ERROR_OUT_OF_MEMORY')


@dataclass(frozen=True, eq=False)
class Death:
    process: Process
    session: Session
    #: Its id is empty if the process was neither running a test nor collecting a file.
    attempt: Attempt
    #: It left word of a fault of its own, so no launcher has ended it.
    own_fault: bool = False


def deaths(ledger: Ledger, run: Run) -> list[Death]:
    return [
        _timeout(ledger, process, session) if 'timeout' in process.events else _crash(ledger, run, process, session)
        for session in run.sessions
        for process in session.processes
        if 'timeout' in process.events or _has_died(process, session, run)
    ]


def _has_died(process: Process, session: Session, run: Run) -> bool:
    if process.ended_in_order or process.cut:
        return False
    return 'dead' in process.events or not run.stopped and process.get('start', 'pid') in session.main.workers_down


def _stack(ledger: Ledger, process: Process, suffix: str = 'stack') -> str:
    """Without pytest's own frames, and the list of extension modules that follows a fatal error."""
    lines = tail(ledger.folder / f'{process.name}.{suffix}', 200_000).partition('\nExtension modules:')[0].splitlines()
    return '\n'.join(line for line in lines if line.strip() and not _PYTEST_FRAME.search(line))[-8000:]


def _evidence(ledger: Ledger, process: Process, **known: str) -> dict[str, str]:
    found = {**known, 'stderr': tail(ledger.folder / f'{process.name}.stderr').strip()}
    return {key: value for key, value in found.items() if value}


def _timeout(ledger: Ledger, process: Process, session: Session) -> Death:
    limit = process.get('timeout', 'seconds')
    message = f'still {"running" if process.running else "being collected"} after {limit:g} s'
    evidence = _evidence(ledger, process, stack=_stack(ledger, process))
    attempt = Attempt(process.busy_with or '', 'timeout', limit, message, '', process.get('timeout', 'time'), evidence)
    return Death(process, session, attempt)


def _crash(ledger: Ledger, run: Run, process: Process, session: Session) -> Death:
    pid = process.get('start', 'pid')
    stack, terminated = _stack(ledger, process), _stack(ledger, process, 'term')
    output = tail(ledger.output_file(run.number), 1 << 20)
    status = session.main.workers_down.get(pid)
    if process is session.main and run.purpose != 'shell' and 'rank' not in process.events['start']:
        status = run.status
    fatal = re.search(r'Fatal Python error: (.*)', stack)
    exited = re.search(r'os\._exit\((.*?)\)', stack)
    by_shell = re.search(rf'\b{pid} +({"|".join(_FATAL)})', output)  # bash reports a child that a signal has ended
    signal = ''
    if status is not None and status < 0:
        signal = signal_name(-status)
    elif fatal and fatal[1] in _FATAL or by_shell:
        signal = _FATAL[by_shell[1] if by_shell else fatal[1] if fatal else '']
    elif terminated:
        signal = 'SIGTERM'
    elif not exited and session is run.sessions[-1] and process is session.main and (run.status or 0) < 0:
        signal = signal_name(-(run.status or 0))  # bash has replaced itself with its last command

    if signal:
        message = f'killed by {signal}'
    elif exited:
        message = f'the process called os._exit({exited[1]})'
    else:
        message = 'the process ended without a result' + ('' if status is None else f' ({describe_status(status)})')
    evidence = _evidence(ledger, process, signal=signal, stack=stack or terminated)
    if 'stderr' not in evidence and {'-s', '--capture=no', '--capture=sys'} & set(session.args):
        evidence['stderr'] = output[-2000:].strip()
    out_of_memory = process.get('dead', 'out_of_memory') and signal in ('SIGKILL', '') and not exited
    if out_of_memory:
        message += ", out of memory: the cgroup's oom_kill counter rose"
    elif said := _XLA_MEMORY.search(evidence.get('stderr', '')):
        message += f', out of memory: {one_line(said[0], 120)}'
    stack_file = ledger.folder / f'{process.name}.stack'
    when = stack_file.stat().st_mtime if stack else process.get('dead', 'time', 0.0)
    attempt = Attempt(process.busy_with or '', 'crashed', 0.0, message, '', when, evidence)
    return Death(process, session, attempt, own_fault=bool(fatal or exited or out_of_memory))
