"""One process's file in the ledger, safe from what tests do to their process."""

from __future__ import annotations

import contextlib
import os
import time
from types import TracebackType

from .protocol import CUT_FILE, EVENTS_FILE, Event, Fault, TestEnded, TestStarted, encode


class Clock:
    """The real time, while tests freeze or mock it. They replace what modules hold, but not what an object does."""

    def __init__(self) -> None:
        self.seconds = time.perf_counter
        self._epoch = time.time() - self.seconds()

    def now(self) -> float:
        """Seconds since 1970."""
        return self._epoch + self.seconds()


class Writer:
    """Appends events, unbuffered. `stem` is the path of the process's files, without their endings."""

    def __init__(self, stem: str) -> None:
        self._stem = stem
        # These are bound now, because a test may mock them, or the whole file system.
        self._getpid, self._open, self._fstat, self._write = os.getpid, os.open, os.fstat, os.write
        self._pid = os.getpid()
        self._is_cut = False
        self._descriptor = self._open_file()
        self._identity = self._identity_of_descriptor()

    def _open_file(self) -> int:
        return self._open(self._stem + EVENTS_FILE, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)

    def _identity_of_descriptor(self) -> tuple[int, int] | None:
        try:
            status = self._fstat(self._descriptor)
        except OSError:
            return None
        return status.st_dev, status.st_ino

    def close(self) -> None:
        """Give the descriptor back, unless a test has taken its number."""
        if self._identity_of_descriptor() == self._identity:
            os.close(self._descriptor)

    def write(self, event: Event | TestStarted | TestEnded) -> None:
        """Add an event, unless this is a child that a test has forked."""
        if self._is_cut or self._getpid() != self._pid:
            return
        data = encode(event)
        try:
            # A test may have closed our descriptor, and its number may be another file's by now.
            if self._identity_of_descriptor() != self._identity:
                self._descriptor = self._open_file()
            while data:
                data = data[self._write(self._descriptor, data) :]
        except OSError as error:
            # A full disk must not stop the tests. The new name, which takes no room, says that the rest is lost.
            self._is_cut = True
            with contextlib.suppress(OSError):
                os.rename(self._stem + EVENTS_FILE, self._stem + CUT_FILE)
                self._write(2, f'eb-testdeps cannot write its ledger: {error!a}\n'.encode())


class Guard:
    """Stands around the body of each of our hooks. An exception in there goes to the ledger, and never to pytest."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._has_told = False

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> bool:
        if not isinstance(error, Exception):
            return False
        if not self._has_told:
            self._has_told = True
            with contextlib.suppress(Exception):
                self._writer.write(Fault(f'{type(error).__name__}: {error}'))
        return True
