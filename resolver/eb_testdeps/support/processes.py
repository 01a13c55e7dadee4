"""Short helper processes, and the words for how a process ended.

Apply a function to many items, in turn or on all cores.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar


@dataclass(frozen=True)
class Completed:
    """How a helper process has ended, and what it has printed."""

    #: None if it did not end in time.
    status: int | None
    output: str
    errors: str

    @property
    def last_words(self) -> str:
        """The last line of its errors, or else of its output."""
        lines = (self.errors.strip() or self.output.strip()).splitlines()
        return lines[-1].strip() if lines else ''

    def failure(self, timeout: float) -> str:
        """Why it has failed, in a few words. `timeout` is the one that it had."""
        ending = f'gave no answer within {timeout:g} s' if self.status is None else describe_status(self.status)
        return f'{ending}: {self.last_words}' if self.last_words else ending


def waiter_for(process: subprocess.Popen[bytes]) -> threading.Thread:
    """A thread that ends with the process. `Popen.wait` with a timeout would poll, and be up to 50 ms late."""
    waiter = threading.Thread(target=process.wait, daemon=True)
    waiter.start()
    return waiter


def run_briefly(argv: Sequence[str], env: Mapping[str, str], timeout: float, cwd: str | None = None) -> Completed:
    """Run a program to its end.

    Never blocks past the timeout, even if the process cannot be killed, as happens with a hung GPU driver.
    """
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        try:
            process = subprocess.Popen(
                argv, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, env=env, cwd=cwd, start_new_session=True
            )
        except OSError as error:
            return Completed(127, '', f'{argv[0]}: {error.strerror}')
        waiter = waiter_for(process)
        try:
            waiter.join(timeout)
            status = process.returncode
        finally:
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
                waiter.join(1)
        output.seek(0)
        errors.seek(0)
        return Completed(status, output.read().decode(errors='replace'), errors.read().decode(errors='replace'))


def signal_name(number: int) -> str:
    """As in SIGSEGV."""
    try:
        return signal.Signals(number).name
    except ValueError:
        return f'signal {number}'


def describe_status(status: int) -> str:
    """An exit status in words.

    `status` is negative for a signal, as in `subprocess`. A shell reports a signal as 128 plus its number.
    """
    if status < 0:
        return f'killed by {signal_name(-status)}'
    hint = f', as a shell reports {signal_name(status - 128)}' if 128 < status < 160 else ''
    return f'exit status {status}{hint}'


T = TypeVar('T')
#: Called with the number of items done, and of all.
OnProgress = Callable[[int, int], None]


def in_turn(function: Callable[[Any], T], items: Sequence[Any], progress: OnProgress) -> list[T]:
    """The results for all items, from this process."""
    return _gather(map(function, items), len(items), progress)


def in_parallel(function: Callable[[Any], T], items: Sequence[Any], progress: OnProgress) -> list[T]:
    """The results for all items, in their order, from all cores.

    Forked workers share what is loaded so far. Not for use inside eb, whose signal handlers remove its locks.
    """
    workers = min(len(os.sched_getaffinity(0)), len(items) // 20)
    if workers < 2:
        return in_turn(function, items, progress)
    import multiprocessing  # slow to import, and with warm caches not needed

    with multiprocessing.get_context('fork').Pool(workers, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool:
        chunk = max(1, min(50, len(items) // workers // 10))
        return _gather(pool.imap(function, items, chunk), len(items), progress)


def _gather(results: Iterable[T], total: int, progress: OnProgress) -> list[T]:
    gathered = []
    for result in results:
        gathered.append(result)
        progress(len(gathered), total)
    return gathered
