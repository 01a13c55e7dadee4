"""Child processes: run a short program, describe an exit status, and spread a function over all cores."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any, TypeVar

from eb_testdeps.support.text import joined

T = TypeVar('T')
#: Called with the number of items that are done, and the number of all items.
OnProgress = Callable[[int, int], None]

#: The exit status that a shell gives for a program that it cannot find.
_NOT_FOUND = 127
_MIN_ITEMS_PER_WORKER = 20
_MAX_CHUNK_SIZE = 50


@dataclass(frozen=True)
class Completed:
    """How a program has ended, and what it has printed."""

    #: The exit status; None if the program did not end in time.
    status: int | None
    output: str
    errors: str

    @property
    def last_line(self) -> str:
        """The last line of standard error, or else of standard output."""
        text = self.errors.strip() or self.output.strip()
        if not text:
            return ''
        return text.splitlines()[-1].strip()

    def failure(self, timeout: float) -> str:
        """Say in a few words why the program has failed. `timeout` is the time that it was given."""
        if self.status is None:
            return joined(': ', f'gave no answer within {timeout:g} s', self.last_line)
        return joined(': ', describe_status(self.status), self.last_line)


def run_briefly(argv: Sequence[str], env: Mapping[str, str], timeout: float, cwd: str | None = None) -> Completed:
    """Run a program to its end, and capture its output.

    This never blocks past the timeout, even if the process cannot be killed, as happens with a hung GPU driver.
    """
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        try:
            process = subprocess.Popen(
                argv, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, env=env, cwd=cwd, start_new_session=True
            )
        except OSError as error:
            return Completed(_NOT_FOUND, output='', errors=f'{argv[0]}: {error.strerror}')
        waiter = waiter_for(process)
        try:
            waiter.join(timeout)
            status = process.returncode
        finally:
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
                waiter.join(1)
        return Completed(status, output=_read_back(output), errors=_read_back(errors))


def waiter_for(process: subprocess.Popen[bytes]) -> threading.Thread:
    """Start a thread that ends with the process. `Popen.wait` with a timeout would poll, and be up to 50 ms late."""
    waiter = threading.Thread(target=process.wait, daemon=True)
    waiter.start()
    return waiter


def signal_name(number: int) -> str:
    """The name of a signal, such as SIGSEGV."""
    try:
        return signal.Signals(number).name
    except ValueError:
        return f'signal {number}'


def describe_status(status: int) -> str:
    """Put an exit status into words.

    `status` is negative for a signal, as in `subprocess`. A shell reports a signal as 128 plus its number.
    """
    if status < 0:
        return f'killed by {signal_name(-status)}'
    if 128 < status < 160:
        return f'exit status {status}, as a shell reports {signal_name(status - 128)}'
    return f'exit status {status}'


def map_serially(function: Callable[[Any], T], items: Sequence[Any], progress: OnProgress) -> list[T]:
    """Apply a function to each item, in this process."""
    return _collect_results(map(function, items), len(items), progress)


def map_in_parallel(function: Callable[[Any], T], items: Sequence[Any], progress: OnProgress) -> list[T]:
    """Apply a function to each item, on all cores. The results are in the order of the items.

    The workers are forked, and so share what is loaded so far. Do not use this inside eb: they would inherit its
    signal handlers, which remove its locks.
    """
    cores = len(os.sched_getaffinity(0))
    workers = min(cores, len(items) // _MIN_ITEMS_PER_WORKER)
    if workers < 2:
        return map_serially(function, items, progress)
    import multiprocessing  # slow to import, and not needed with warm caches

    context = multiprocessing.get_context('fork')
    items_per_worker = len(items) // workers
    chunk_size = max(1, min(_MAX_CHUNK_SIZE, items_per_worker // 10))
    with context.Pool(workers, initializer=_ignore_ctrl_c) as pool:
        return _collect_results(pool.imap(function, items, chunk_size), len(items), progress)


def _read_back(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors='replace')


def _ignore_ctrl_c() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _collect_results(results: Iterable[T], total: int, progress: OnProgress) -> list[T]:
    collected = []
    for result in results:
        collected.append(result)
        progress(len(collected), total)
    return collected
