"""Tests done, failures so far and time left: a bar on a terminal, an occasional line in a batch log."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import NamedTuple, TextIO

from eb_testdeps.support.progress import FIRST_LINE_SECONDS, Bar
from eb_testdeps.support.text import count, duration, one_line

LINE_SECONDS = 300
#: A test is named once it has run for this long.
LONG_TEST_SECONDS = 10
#: The time left is told once this share of the tests is done, and only while the pace keeps within this factor.
_SHARE_FOR_ESTIMATE = 0.5
_STEADY_PACE = 1.5


class Activity(NamedTuple):
    """A test that is running, or a file that is being collected."""

    name: str
    seconds: float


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
        self._next_line = clock() + FIRST_LINE_SECONDS
        self.begin_run()

    def begin_run(self) -> None:
        """Count the times from now on. The lines keep their pace, however many short runs there are."""
        self._collecting_since = self._clock()
        #: When each number of finished tests was first seen.
        self._times: dict[int, float] = {}

    def update(self, done: int, total: int | None, failures: int, longest: Activity | None = None) -> None:
        """Show these counts, if it is time to. `total` is None if it cannot be known, and 0 before any test is.

        `longest` is what has been going on for the longest time.
        """
        now = self._clock()
        if total != 0:
            text = self._while_testing(done, total, failures, longest, now)
        elif longest:
            text = f'collecting tests for {duration(now - self._collecting_since)}, at {_named(longest)}'
        else:
            text = f'the test command has run for {duration(now - self._collecting_since)}'
        if self._bar and self._label:
            self._label(text)
        elif self._bar:
            self._bar.draw(done, total or 0, text)
        elif now >= self._next_line:
            self._say(text)
            self._next_line = now + LINE_SECONDS

    def _while_testing(self, done: int, total: int | None, failures: int, longest: Activity | None, now: float) -> str:
        self._times.setdefault(done, now)
        tests = count(done, 'test') if total is None else f'{done:,} of {total:,} tests'
        text = f'{tests} done, {failures:,} failed'
        if total and total * _SHARE_FOR_ESTIMATE <= done < total and (pace := self._steady_pace(done, now)):
            text += f', about {duration(pace * (total - done))} left'
        if longest and longest.seconds >= LONG_TEST_SECONDS:
            text += f'; {duration(longest.seconds)} in {_named(longest)}'
        return text

    def _steady_pace(self, done: int, now: float) -> float | None:
        """The seconds that a test takes, if the earlier and the later half of the finished tests agree on that."""
        first = min(self._times)
        middle = min(self._times, key=lambda number: abs(number - (first + done) / 2))
        if not first < middle < done:
            return None
        earlier = (self._times[middle] - self._times[first]) / (middle - first)
        later = (now - self._times[middle]) / (done - middle)
        if max(earlier, later) > _STEADY_PACE * min(earlier, later):
            return None
        return (now - self._times[first]) / (done - first)

    def clear(self) -> None:
        """Take the bar away."""
        if self._bar:
            self._bar.clear()


def _named(activity: Activity) -> str:
    return one_line(activity.name, 120)
