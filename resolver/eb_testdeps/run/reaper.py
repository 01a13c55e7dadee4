"""Find and end the processes of a command.

They stay in our session and process group, as under stock EasyBuild. So they are known by their descent from the
command's shell, and by a variable that they inherit. This file also runs by itself, as the watchdog.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

#: Every process of the tests inherits this variable.
MARK = 'EB_TESTDEPS_MARK'


def _status(pid: int | str) -> list[str]:
    """State, parent and so on; empty if there is no such process."""
    try:
        return Path(f'/proc/{pid}/stat').read_bytes().rpartition(b')')[2].decode().split()
    except OSError:
        return []


def is_alive(pid: int) -> bool:
    """Whether a process exists, and is no zombie."""
    return _status(pid)[:1] not in ([], ['Z'], ['X'])


def _is_marked(pid: int, mark: str) -> bool:
    try:
        return f'{MARK}={mark}'.encode() in Path(f'/proc/{pid}/environ').read_bytes().split(b'\0')
    except OSError:
        return False


def members(roots: set[int], mark: str | None = None) -> set[int]:
    """The living processes that are among `roots` or carry the mark, with all their descendants."""
    statuses = ((int(name), _status(name)) for name in os.listdir('/proc') if name.isdigit())
    parents = {pid: int(status[1]) for pid, status in statuses if status and status[0] not in 'ZX'}
    found = {pid for pid in parents if pid in roots or mark and _is_marked(pid, mark)}
    while children := {pid for pid, parent in parents.items() if parent in found} - found:
        found |= children
    return found


def send(pids: set[int], number: int) -> None:
    """Signal those that are still there."""
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def end_all(roots: set[int], mark: str | None, grace: float = 0) -> None:
    """With a grace period SIGTERM comes first, so that a launcher can end its processes on other nodes."""
    alive = members(roots, mark)
    if grace:
        send(alive, signal.SIGTERM)
        deadline = time.monotonic() + grace
        while alive and time.monotonic() < deadline:
            time.sleep(0.05)
            alive = members(alive, mark)
    for _ in range(50):  # some may be forking, and one that waits for a driver never ends
        if not alive:
            return
        send(alive, signal.SIGKILL)
        time.sleep(0.02)
        alive = members(alive, mark)


@contextlib.contextmanager
def watchdog(root: int, mark: str | None) -> Iterator[None]:
    """End a command's processes if we are killed ourselves: that closes the pipe before the line is written."""
    argv = ['/bin/sh', '-c', 'read -r _ || exec "$@"', 'sh', sys.executable, '-I', __file__, str(root), mark or '']
    with subprocess.Popen(argv, stdin=subprocess.PIPE, start_new_session=True) as guard:
        try:
            yield
        finally:
            guard.communicate(b'\n')


if __name__ == '__main__':
    end_all({int(sys.argv[1])}, sys.argv[2])
