"""Write one process's events to the ledger, whatever the tests mock, close or fork."""

from __future__ import annotations

import contextlib
import os
import time
from types import TracebackType

from .protocol import CUT_FILE, EVENTS_FILE, Event, Fault, TestEnded, TestStarted, encode


class Writer:
    """Appends events to a file, unbuffered. `stem` is the path of the process's files, without a suffix."""

    def __init__(self, stem: str) -> None:
        self._stem = stem
        # These functions are bound now, because a test may mock them, or the whole file system.
        self._os_getpid = os.getpid
        self._os_open = os.open
        self._os_fstat = os.fstat
        self._os_write = os.write

        self._pid = os.getpid()
        self._has_failed = False
        self._descriptor = self._open_file()
        self._inode = self._inode_of_descriptor()

    def write(self, event: Event | TestStarted | TestEnded) -> None:
        """Append an event, unless this process is a child that a test has forked."""
        if self._has_failed or self._os_getpid() != self._pid:
            return
        data = encode(event)
        try:
            # A test may have closed our descriptor, and its number may be another file's by now.
            if self._inode_of_descriptor() != self._inode:
                self._descriptor = self._open_file()
            while data:
                written = self._os_write(self._descriptor, data)
                data = data[written:]
        except OSError as error:
            # A full disk must not stop the tests. Renaming the file takes no room, and says that the rest is lost.
            self._has_failed = True
            with contextlib.suppress(OSError):
                os.rename(self._stem + EVENTS_FILE, self._stem + CUT_FILE)
                self._os_write(2, f'eb-testdeps cannot write its ledger: {error!a}\n'.encode())

    def close(self) -> None:
        """Close the descriptor, unless a test has reused its number for another file."""
        if self._inode_of_descriptor() == self._inode:
            os.close(self._descriptor)

    def _open_file(self) -> int:
        return self._os_open(self._stem + EVENTS_FILE, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)

    def _inode_of_descriptor(self) -> tuple[int, int] | None:
        """The device and inode of the file behind our descriptor; None if the descriptor is closed."""
        try:
            status = self._os_fstat(self._descriptor)
        except OSError:
            return None
        return status.st_dev, status.st_ino


class Guard:
    """A context manager for the body of each of our hooks, so that no exception of ours reaches the test runner.

    The first exception is written to the ledger as a `Fault`.
    """

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._has_written_fault = False

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> bool:
        if not isinstance(error, Exception):
            return False
        if not self._has_written_fault:
            self._has_written_fault = True
            with contextlib.suppress(Exception):
                self._writer.write(Fault(f'{type(error).__name__}: {error}'))
        return True


class Clock:
    """The real time, even while tests freeze or mock it.

    Tools such as freezegun replace the attributes of modules, but not those of other objects.
    """

    def __init__(self) -> None:
        self.perf_counter = time.perf_counter
        self._epoch = time.time() - self.perf_counter()

    def now(self) -> float:
        """The seconds since 1970."""
        return self._epoch + self.perf_counter()
