"""Show progress: as a bar on a terminal, or as an occasional line in a batch log."""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable
from typing import TextIO

#: How long to wait between progress lines in a log. A test run starts with this interval.
FIRST_LINE_SECONDS = 30
#: Work that is done sooner than this prints no line.
_QUIET_SECONDS = 2
_REDRAW_SECONDS = 0.1
_BAR_WIDTH = 20
_CLEAR_LINE = '\r\x1b[K'


class Bar:
    """A progress bar that is redrawn in place. It draws nothing unless the stream is a terminal."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._drawn_at = 0.0

    def draw(self, done: int, total: int, text: str) -> None:
        """Redraw the bar, unless it was drawn a moment ago."""
        if not self._stream.isatty() or time.monotonic() - self._drawn_at <= _REDRAW_SECONDS:
            return
        filled = _BAR_WIDTH * min(done, total) // max(total, 1)
        bar = ('#' * filled).ljust(_BAR_WIDTH, '.')
        line = f'[{bar}] {text}'
        width = shutil.get_terminal_size().columns - 1
        print(_CLEAR_LINE + line[:width], end='', file=self._stream, flush=True)
        self._drawn_at = time.monotonic()

    def clear(self) -> None:
        """Erase the bar, so that other output can follow."""
        if self._drawn_at:
            print(_CLEAR_LINE, end='', file=self._stream, flush=True)
            self._drawn_at = 0.0


class ProgressCounter:
    """A context manager that shows how many files or modules are done. It gives the function to call after each."""

    def __init__(self, stream: TextIO, what: str) -> None:
        self._stream = stream
        self._what = what
        self._bar = Bar(stream)
        self._next_line_at = time.monotonic() + _QUIET_SECONDS

    def __enter__(self) -> Callable[[int, int], None]:
        return self._update

    def __exit__(self, *_: object) -> None:
        self._bar.clear()

    def _update(self, done: int, total: int) -> None:
        text = f'{self._what}: {done:,} of {total:,}'
        self._bar.draw(done, total, text)
        if not self._stream.isatty() and time.monotonic() > self._next_line_at:
            print(text, file=self._stream, flush=True)
            self._next_line_at = time.monotonic() + FIRST_LINE_SECONDS
