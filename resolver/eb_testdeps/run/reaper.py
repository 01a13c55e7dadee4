"""Find and end the processes of a run, even those that have left its session."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

#: Every process of the tests inherits this variable.
MARK = 'EB_TESTDEPS_MARK'


def _status(pid: int | str) -> list[str]:
    """State, parent, group, session and so on; empty if there is no such process."""
    try:
        return Path(f'/proc/{pid}/stat').read_bytes().rpartition(b')')[2].decode().split()
    except OSError:
        return []


def is_alive(pid: int) -> bool:
    return _status(pid)[:1] not in ([], ['Z'], ['X'])


def is_marked(pid: int, mark: str) -> bool:
    try:
        return f'{MARK}={mark}'.encode() in Path(f'/proc/{pid}/environ').read_bytes().split(b'\0')
    except OSError:
        return False


def _table() -> dict[int, list[str]]:
    statuses = ((int(name), _status(name)) for name in os.listdir('/proc') if name.isdigit())
    return {pid: status for pid, status in statuses if status and status[0] not in 'ZX'}


def with_descendants(pids: set[int]) -> set[int]:
    parents = {pid: int(status[1]) for pid, status in _table().items()}
    while children := {pid for pid, parent in parents.items() if parent in pids} - pids:
        pids = pids | children
    return pids


def members(sessions: set[int], mark: str | None) -> set[int]:
    found = {pid for pid, status in _table().items() if int(status[3]) in sessions or mark and is_marked(pid, mark)}
    return with_descendants(found) if found else found


def send(pids: set[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def end_all(sessions: set[int], mark: str | None, grace: float = 0) -> None:
    """With a grace period SIGTERM comes first, so that a launcher can end its processes on other nodes."""
    if grace:
        send(members(sessions, mark), signal.SIGTERM)
        deadline = time.monotonic() + grace
        while time.monotonic() < deadline and members(sessions, mark):
            time.sleep(0.05)
    for _ in range(50):  # some may be forking, and one that waits for a driver never ends
        alive = members(sessions, mark)
        if not alive:
            return
        send(alive, signal.SIGKILL)
        time.sleep(0.02)


@contextlib.contextmanager
def watchdog(group: int) -> Iterator[None]:
    """Kill a process group if we are killed ourselves: that closes the pipe before the line is written."""
    script = f'read -r _ || kill -s KILL -- -{group}'
    with subprocess.Popen(['/bin/sh', '-c', script], stdin=subprocess.PIPE, start_new_session=True) as guard:
        try:
            yield
        finally:
            guard.communicate(b'\n')
