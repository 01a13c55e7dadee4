"""Tests done, failures so far and time left: a bar on a terminal, an occasional line in a batch log."""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable
from typing import TextIO

from eb_testdeps.words import duration

FIRST_LINE_SECONDS = 30
LINE_SECONDS = 300


class Bar:
    """One line that is drawn over and over, on a terminal only."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._drawn = 0.0

    def draw(self, done: int, total: int, text: str) -> None:
        if self._stream.isatty() and time.monotonic() - self._drawn > 0.1:
            filled = 20 * min(done, total) // max(total, 1)
            line = f'[{"#" * filled:.<20}] {text}'[: shutil.get_terminal_size().columns - 1]
            print(f'\r\x1b[K{line}', end='', file=self._stream, flush=True)
            self._drawn = time.monotonic()

    def clear(self) -> None:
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


class Progress:
    """`label` takes the place of our bar where EasyBuild draws its own."""

    def __init__(
        self,
        stream: TextIO,
        say: Callable[[str], None],
        label: Callable[[str], None] | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._bar = Bar(stream) if stream.isatty() else None
        self._say, self._label, self._clock = say, label, clock
        self._began: float | None = None
        self._next_line = clock() + FIRST_LINE_SECONDS

    def update(self, done: int, total: int, failures: int) -> None:
        now = self._clock()
        if total and self._began is None:
            self._began = now
        text = f'{done:,} of {total:,} tests done, {failures:,} failed' if total else 'collecting tests'
        if self._began is not None and 0 < done < total:
            text += f', about {duration((now - self._began) / done * (total - done))} left'
        if self._bar and self._label:
            self._label(text)
        elif self._bar:
            self._bar.draw(done, total, text)
        elif now >= self._next_line:
            self._say(text)
            self._next_line = now + LINE_SECONDS

    def clear(self) -> None:
        if self._bar:
            self._bar.clear()
