"""Progress over many files or modules: a bar on a terminal, an occasional line in a batch log."""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable
from typing import TextIO

FIRST_LINE_SECONDS = 30


class Bar:
    """One line that is drawn over and over, on a terminal only."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._drawn = 0.0

    def draw(self, done: int, total: int, text: str) -> None:
        """Draw it anew, unless it was drawn a moment ago."""
        if self._stream.isatty() and time.monotonic() - self._drawn > 0.1:
            filled = 20 * min(done, total) // max(total, 1)
            line = f'[{"#" * filled:.<20}] {text}'[: shutil.get_terminal_size().columns - 1]
            print(f'\r\x1b[K{line}', end='', file=self._stream, flush=True)
            self._drawn = time.monotonic()

    def clear(self) -> None:
        """Leave the line empty for other output."""
        if self._drawn:
            print('\r\x1b[K', end='', file=self._stream, flush=True)
            self._drawn = 0.0


class Counting:
    """Progress over many files or modules: a bar on a terminal, and otherwise a line now and then."""

    def __init__(self, stream: TextIO, what: str) -> None:
        self._stream, self._what, self._bar = stream, what, Bar(stream)
        self._next_line = time.monotonic() + 2

    def __enter__(self) -> Callable[[int, int], None]:
        return self._update

    def __exit__(self, *_: object) -> None:
        self._bar.clear()

    def _update(self, done: int, total: int) -> None:
        text = f'{self._what}: {done:,} of {total:,}'
        self._bar.draw(done, total, text)
        if not self._stream.isatty() and time.monotonic() > self._next_line:
            print(text, file=self._stream, flush=True)
            self._next_line = time.monotonic() + FIRST_LINE_SECONDS
