"""Tests done, failures so far and time left: a bar on a terminal, an occasional line in a batch log."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TextIO

from eb_testdeps.progress import FIRST_LINE_SECONDS, Bar
from eb_testdeps.words import duration

LINE_SECONDS = 300


class Progress:
    """How far the tests are. `label` takes the place of our bar where EasyBuild draws its own."""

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
        """Show these counts, if it is time to."""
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
        """Take the bar away."""
        if self._bar:
            self._bar.clear()
