"""Find and end the processes of a command.

The processes stay in our session and process group, as under stock EasyBuild. So they are known by their descent from
the command's shell, and by a variable that they inherit.

The watchdog runs this file as a script, so it may import only the standard library.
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

#: Every process of a command inherits this variable. Its value is the command's mark.
MARK_VARIABLE = 'EB_TESTDEPS_MARK'
#: One round of SIGKILL may miss a process that is forking, and a process that waits for a driver never ends.
_MAX_KILL_ROUNDS = 50


def is_alive(pid: int) -> bool:
    """Whether a process exists, and is no zombie."""
    return _parent_if_alive(pid) is not None


def find_processes(roots: set[int], mark: str | None = None) -> set[int]:
    """The living processes that are among `roots` or carry the mark, with all their descendants."""
    parents = _living_processes()
    pids = set()
    for pid in parents:
        if pid in roots or (mark and _has_mark(pid, mark)):
            pids.add(pid)
    while True:
        children = {pid for pid, parent in parents.items() if parent in pids}
        if children <= pids:
            return pids
        pids |= children


def send_signal(pids: set[int], signum: int) -> None:
    """Send a signal to each of these processes that still exists."""
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, signum)


def end_all(roots: set[int], mark: str | None, grace: float = 0) -> None:
    """Kill the processes that `find_processes` finds.

    With some seconds of `grace`, SIGTERM comes first, so that a launcher can end its processes on other nodes.
    """
    alive = find_processes(roots, mark)
    if grace:
        send_signal(alive, signal.SIGTERM)
        deadline = time.monotonic() + grace
        while alive and time.monotonic() < deadline:
            time.sleep(0.05)
            alive = find_processes(alive, mark)
    for _ in range(_MAX_KILL_ROUNDS):
        if not alive:
            return
        send_signal(alive, signal.SIGKILL)
        time.sleep(0.02)
        alive = find_processes(alive, mark)


@contextlib.contextmanager
def watchdog(root: int, mark: str | None) -> Iterator[None]:
    """Have another process end a command's processes if we are killed while the block runs.

    That process waits for a line from us. If we die, its pipe closes without one, and it runs this file.
    """
    run_this_file = [sys.executable, '-I', __file__, str(root), mark or '']
    argv = ['/bin/sh', '-c', 'read -r _ || exec "$@"', 'sh', *run_this_file]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, start_new_session=True) as process:
        try:
            yield
        finally:
            process.communicate(b'\n')


def _living_processes() -> dict[int, int]:
    """The id of each living process of this node, with the id of its parent."""
    parents = {}
    for name in os.listdir('/proc'):
        if name.isdigit():
            parent = _parent_if_alive(int(name))
            if parent is not None:
                parents[int(name)] = parent
    return parents


def _parent_if_alive(pid: int) -> int | None:
    try:
        stat = Path(f'/proc/{pid}/stat').read_bytes()
    except OSError:
        return None
    # The state and the parent follow the program's name, which is in brackets and may hold any bytes.
    fields = stat.rpartition(b')')[2].decode().split()
    if not fields or fields[0] in ('Z', 'X'):  # a zombie, or dead
        return None
    return int(fields[1])


def _has_mark(pid: int, mark: str) -> bool:
    try:
        variables = Path(f'/proc/{pid}/environ').read_bytes().split(b'\0')
    except OSError:
        return False
    return f'{MARK_VARIABLE}={mark}'.encode() in variables


if __name__ == '__main__':
    end_all(roots={int(sys.argv[1])}, mark=sys.argv[2])
