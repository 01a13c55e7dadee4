"""Apply a function to many items, in turn or on all cores."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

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
