"""Work out how a test process has ended, if it crashed, was killed or timed out."""

from __future__ import annotations

import re
import signal
from dataclasses import dataclass

from eb_testdeps.inside.protocol import Died, Finished, Requeued, TimedOut, WorkerDown
from eb_testdeps.ledger.model import Attempt, Process, Run, Session
from eb_testdeps.model.hints import lack_of_memory
from eb_testdeps.shell.reader import as_written
from eb_testdeps.support.processes import describe_status, signal_name
from eb_testdeps.support.text import one_line

#: What faulthandler and bash call the signals.
_SIGNAL_BY_DESCRIPTION = {
    'Segmentation fault': signal.SIGSEGV,
    'Aborted': signal.SIGABRT,
    'Bus error': signal.SIGBUS,
    'Floating point exception': signal.SIGFPE,
    'Floating-point exception': signal.SIGFPE,
    'Illegal instruction': signal.SIGILL,
    'Killed': signal.SIGKILL,
    'Terminated': signal.SIGTERM,
}
#: The exit status of GNU's `timeout` when the time is up.
_TIMEOUT_STATUS = 124
#: With one of these, a test's standard error goes to the command's output, and not to a file of pytest's.
_NO_CAPTURE_OPTIONS = frozenset(['-s', '--capture=no', '--capture=sys'])
_MAX_STDERR_LENGTH = 2000
_MAX_STACK_LENGTH = 8000
_FATAL_ERROR = re.compile(r'Fatal Python error: (.*)')
_OS_EXIT = re.compile(r'os\._exit\((-?\d+)\)')
_PYTEST_FRAME = re.compile(
    r'/(?:_pytest|pluggy|xdist|execnet|pytest|unittest)/|eb_testdeps_|File "<|/bin/pytest"'
    r'|/(?:pytest_timeout|threading)\.py"'
)


@dataclass(frozen=True, eq=False)
class Death:
    """A process that has not come to the end of its pytest session."""

    process: Process
    session: Session
    #: The test that the process was running, or the file that it was collecting. The id is empty if there was neither.
    attempt: Attempt
    #: There is evidence that the process has died by itself, and was not ended by a launcher.
    own_fault: bool = False
    #: A plugin has given the process's test to another worker.
    requeued: bool = False


def deaths_in(run: Run, session: Session) -> list[Death]:
    deaths = []
    for process in session.processes:
        if timed_out := process.last(TimedOut):
            deaths.append(Death(process, session, _timeout_attempt(process, timed_out)))
        elif _has_died(run, session, process):
            deaths.append(_crash(run, session, process))
    return deaths


def exit_status(run: Run, session: Session, process: Process) -> int | None:
    """A process's exit status, negative for a signal; None if it is not known. The surest sources are asked first."""
    is_main = process is session.main
    if is_main and not run.is_shell and not session.is_ranked and not run.was_cut_off:
        return run.status
    for worker_down in session.main.all(WorkerDown):
        if worker_down.pid == process.pid and worker_down.status is not None:
            return worker_down.status
    if fatal_signal := _reported_signal(run, session, process):
        return -fatal_signal

    finished = process.last(Finished)
    if os_exit := _OS_EXIT.search(process.crash_output.stack):
        status = int(os_exit[1])
        if status != 0 or not finished:
            return status
    if finished:
        return finished.status
    if process.crash_output.stack_at_sigterm:
        return -signal.SIGTERM
    command_died_by_signal = not run.was_cut_off and (run.status or 0) < 0
    if command_died_by_signal and is_main and session is run.sessions[-1]:
        return run.status  # bash has replaced itself with its last command
    return None


def without_pytest_frames(stack: str) -> str:
    """Remove pytest's own frames from a stack, and the list of extension modules that follows a fatal error."""
    frames, _, _ = stack.partition('\nExtension modules:')
    lines = [line for line in frames.splitlines() if line.strip() and not _PYTEST_FRAME.search(line)]
    return '\n'.join(lines)[-_MAX_STACK_LENGTH:]


def _reported_signal(run: Run, session: Session, process: Process) -> signal.Signals | None:
    """The signal that bash or faulthandler has named as the end of a process."""
    # A script may run several sessions in one process, and only the last of them can have been killed.
    later_sessions = run.sessions[run.sessions.index(session) + 1 :]
    if not any(later.main.pid == process.pid for later in later_sessions):
        description = run.output.killed.get(process.pid, '')
        if description in _SIGNAL_BY_DESCRIPTION:
            return _SIGNAL_BY_DESCRIPTION[description]
    if fatal_error := _FATAL_ERROR.search(process.crash_output.stack):
        return _SIGNAL_BY_DESCRIPTION.get(fatal_error[1])
    return None


def _has_died(run: Run, session: Session, process: Process) -> bool:
    if process.ended_in_order or process.is_truncated:
        return False
    if process.last(Died):
        return True
    if run.stopped:
        return False
    return any(worker_down.pid == process.pid for worker_down in session.main.all(WorkerDown))


def _timeout_attempt(process: Process, timed_out: TimedOut) -> Attempt:
    """The attempt that the supervisor has ended because it took too long."""
    activity = 'running' if process.running else 'being collected'
    return Attempt(
        process.busy_with or '',
        'timeout',
        seconds=timed_out.seconds,
        message=f'still {activity} after {timed_out.seconds:g} s',
        time=timed_out.time,
        stack=without_pytest_frames(process.crash_output.stack),
        stderr=process.crash_output.stderr,
    )


@dataclass(frozen=True)
class _Ending:
    """What has ended a process."""

    outcome: str
    message: str
    signal: str = ''


def _crash(run: Run, session: Session, process: Process) -> Death:
    """The death of a process that the supervisor has not ended."""
    output = process.crash_output
    ending = _ending_of(run, session, process)
    called_os_exit = bool(_OS_EXIT.search(output.stack))

    stderr = output.stderr
    if not stderr and _NO_CAPTURE_OPTIONS.intersection(session.args):
        stderr = run.output.tail[-_MAX_STDERR_LENGTH:].strip()
    stack = output.stack
    if not stack and ending.signal == 'SIGTERM':
        stack = output.stack_at_sigterm
    died = process.last(Died)
    time = output.time
    if not time and died:
        time = died.time

    oom_counter_rose = died is not None and died.out_of_memory
    was_oom_killed = oom_counter_rose and ending.signal in ('SIGKILL', '') and not called_os_exit
    message = ending.message
    if was_oom_killed:
        message += ", out of memory: the cgroup's oom_kill counter rose"
    elif memory_error := lack_of_memory(stderr, run.hints):
        message += f', out of memory: {one_line(memory_error, 120)}'

    attempt = Attempt(
        process.busy_with or '',
        ending.outcome,
        message=message,
        time=time,
        shared=' in pytest_runtest_teardown' in output.stack,
        signal=ending.signal,
        stack=without_pytest_frames(stack),
        stderr=stderr,
    )
    own_fault = called_os_exit or was_oom_killed or bool(_FATAL_ERROR.search(output.stack))
    requeued = Requeued(process.pid) in session.main.all(Requeued)
    return Death(process, session, attempt, own_fault=own_fault, requeued=requeued)


def _ending_of(run: Run, session: Session, process: Process) -> _Ending:
    stack = process.crash_output.stack
    status = exit_status(run, session, process)
    killed_by = ''
    if status is not None and status < 0:
        killed_by = signal_name(-status)

    may_have_been_terminated = killed_by in ('', 'SIGTERM') and not stack
    if process.running and may_have_been_terminated and _was_timed_out_by_command(run, session):
        return _Ending('timeout', "ended by the command's own `timeout`")
    if killed_by:
        return _Ending('crashed', f'killed by {killed_by}', signal=killed_by)
    if process.running and _was_timed_out_by_pytest(run, process):
        return _Ending('timeout', "ended by pytest's own time limit")
    if os_exit := _OS_EXIT.search(stack):
        return _Ending('crashed', f'the process called os._exit({os_exit[1]})')
    if status is None:
        return _Ending('crashed', 'the process ended without a result')
    return _Ending('crashed', f'the process ended without a result ({describe_status(status)})')


def _was_timed_out_by_pytest(run: Run, process: Process) -> bool:
    """pytest-timeout's thread method, and pytest's `faulthandler_exit_on_timeout`, leave the process at once."""
    stack = process.crash_output.stack
    if stack:
        return '/pytest_timeout.py"' in stack
    return run.output.announces_timeout


def _was_timed_out_by_command(run: Run, session: Session) -> bool:
    """Whether a command such as `timeout 600 pytest` has run out of time in this session."""
    if run.status != _TIMEOUT_STATUS or session is not run.sessions[-1]:
        return False
    return any('timeout' in call.launcher for call in as_written(run.command).calls)
