"""Identify the running process: its name in the ledger, how it was started, and its ancestors."""

from __future__ import annotations

import contextlib
import os
import re
import resource
import socket
import sys
import time
import uuid
from typing import Sequence

from .environment import digest_of_variables
from .protocol import Plan, Started, digest_of

#: The variables in which each launcher gives a process its rank and the number of ranks.
_RANK_VARIABLES = (
    ('OMPI_COMM_WORLD_RANK', 'OMPI_COMM_WORLD_SIZE'),
    ('PMI_RANK', 'PMI_SIZE'),
    ('SLURM_PROCID', 'SLURM_STEP_NUM_TASKS'),
    ('FLUX_TASK_RANK', 'FLUX_JOB_SIZE'),
)
# Indexes into the result of `_stat_fields`.
_PARENT_PID = 1
_START_TIME = 19


def new_name(plan: Plan) -> str:
    """A name for this process in the ledger. A process that runs several sessions takes a new name for each."""
    host = socket.gethostname().replace('.', '_')
    return f'{plan.run}-{host}-{os.getpid()}-{uuid.uuid4().hex[:8]}'


def started_event(
    plan: Plan, *, runner: str, session: str, now: float, arguments: Sequence[str], parent: str | None = None
) -> Started:
    """The first event that this process writes."""
    rank = None
    size = 0
    if plan.ranks:
        rank, size = rank_and_size()
    return Started(
        run=plan.run,
        session=session,
        pid=os.getpid(),
        host=socket.gethostname(),
        time=now,
        args=arguments,
        setting=digest_of_variables(),
        packages=digest_of_packages(),
        folder=os.getcwd(),
        parent=parent,
        runner=runner,
        driver=digest_of((_digest_of_driver(arguments), _limits())),
        is_forked=_command_line(os.getpid()) == _command_line(os.getppid()),
        rank=rank,
        size=size,
        stdin=_stdin() if rank is None else '',  # a launcher makes a new pipe each time
    )


def rank_and_size() -> tuple[int | None, int]:
    """This process's rank and the number of ranks; (None, 0) unless a launcher has started several."""
    for rank_variable, size_variable in _RANK_VARIABLES:
        rank = os.environ.get(rank_variable, '')
        size = os.environ.get(size_variable, '')
        if rank.isdigit() and size.isdigit() and int(size) > 1:
            return int(rank), int(size)
    return None, 0


def digest_of_packages() -> str:
    """A digest of this Python, its flags, and the names and versions of the packages on its import path."""
    metadata_names: list[str] = []
    for folder in dict.fromkeys(sys.path):
        with contextlib.suppress(OSError):
            if os.path.realpath(folder) == os.getcwd():  # a build leaves its own metadata in the source
                continue
            metadata_names += sorted(name for name in os.listdir(folder) if name.endswith(('.dist-info', '.egg-info')))
    return digest_of((sys.prefix, sys.version, sys.flags, sys.warnoptions, sys._xoptions, metadata_names))


def suite_marker_path(plan: Plan, pid: int) -> str:
    """The path of a file that exists while the process `pid` of this host runs a unittest suite."""
    return os.path.join(plan.ledger, f'{socket.gethostname()}-{pid}.testing')


def is_started_by_a_test(plan: Plan) -> bool:
    """Whether this process or an ancestor is running a unittest suite.

    Hiding our variables is not enough there: a test file may have copied them when it was imported, which is before
    unittest lets us hide them.
    """
    return any(os.path.exists(suite_marker_path(plan, pid)) for pid in ancestors())


def ancestors() -> list[int]:
    """The ids of this process, its parent, and so on, without init."""
    pids = [os.getpid()]
    with contextlib.suppress(OSError):
        while True:
            parent = int(_stat_fields(pids[-1])[_PARENT_PID])
            if parent <= 1:
                break
            pids.append(parent)
    return pids


def unique_id(pid: int) -> str:
    """A name for a process of this host that no later process with the same pid gets; empty if the process is gone."""
    try:
        start_time = int(_stat_fields(pid)[_START_TIME])
        return f'{socket.gethostname()}-{pid}-{start_time}'
    except OSError:
        return ''


def running_since_ns() -> int:
    """A time by which this process was running, and at which it had not yet written any file."""
    ticks_per_second = os.sysconf('SC_CLK_TCK')
    # The kernel rounds the start down to a tick.
    started = (int(_stat_fields(os.getpid())[_START_TIME]) + 1) / ticks_per_second
    return time.time_ns() - int((time.clock_gettime(time.CLOCK_BOOTTIME) - started) * 1e9)


def _stat_fields(pid: int) -> list[bytes]:
    """The fields of /proc/PID/stat after the program's name."""
    with open(f'/proc/{pid}/stat', 'rb') as file:
        return file.read().rpartition(b')')[2].split()


def _digest_of_driver(arguments: Sequence[str]) -> str:
    """A digest of the command line's words that the test runner did not get, such as `run.py gpu`.

    The digest is empty if the program is pytest itself.
    """
    program = sys.argv[0]
    if program.endswith('__main__.py'):
        program = os.path.dirname(program)
    if re.fullmatch(r'py\.?test[-\d.]*', os.path.basename(program)):
        return ''
    words = _command_line(os.getpid())[1:]
    return digest_of([word for word in words if word not in arguments])


def _command_line(pid: int) -> list[str]:
    try:
        with open(f'/proc/{pid}/cmdline', 'rb') as file:
            return os.fsdecode(file.read()).split('\0')
    except OSError:
        return []


def _stdin() -> str:
    try:
        return os.readlink('/proc/self/fd/0')
    except OSError:
        return ''


def _limits() -> list[object]:
    """The limits that `taskset` and `ulimit` set."""
    # Only the number of cores counts, because a launcher may choose other cores each time.
    limits: list[object] = [len(os.sched_getaffinity(0))]
    for name in ('RLIMIT_AS', 'RLIMIT_DATA', 'RLIMIT_NOFILE', 'RLIMIT_NPROC', 'RLIMIT_STACK'):
        limits.append(resource.getrlimit(getattr(resource, name)))
    return limits
