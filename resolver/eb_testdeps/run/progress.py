"""Show the tests done, the failures and the time left: as a bar on a terminal, or a line now and then in a log."""

from __future__ import annotations

import bisect
import time
from collections.abc import Callable
from typing import NamedTuple, TextIO

from eb_testdeps.support.progress import FIRST_LINE_SECONDS, Bar
from eb_testdeps.support.text import count, duration, one_line

#: The time between two lines in a log.
LINE_SECONDS = 300
#: A test is named once it has run for this long.
LONG_TEST_SECONDS = 10
#: The time left is told once this share of the tests is done.
_SHARE_FOR_ESTIMATE = 0.5
#: The time left is told only while the pace of the tests keeps within this factor.
_MAX_CHANGE_OF_PACE = 1.5
_MAX_NAME_CHARS = 120


class Activity(NamedTuple):
    """A test that is running, or a file that is being collected."""

    name: str
    seconds: float


class Progress:
    """Tells the user how far the tests are. Where EasyBuild draws a bar of its own, `label` sets the text of that.

    Until a test has failed, the lines go to `log` if that is given, and not to `say`.
    """

    def __init__(
        self,
        stream: TextIO,
        say: Callable[[str], None],
        label: Callable[[str], None] | None = None,
        clock: Callable[[], float] = time.monotonic,
        log: Callable[[str], None] | None = None,
    ) -> None:
        self._bar = Bar(stream) if stream.isatty() else None
        self._say = say
        self._log = log or say
        self._label = label
        self._clock = clock
        self._next_line_at = clock() + FIRST_LINE_SECONDS
        self.begin_run()

    def begin_run(self) -> None:
        """Count the times from now on. The lines in a log keep their interval, however many short runs there are."""
        self._started_at = self._clock()
        #: The numbers of finished tests that have been seen, in rising order.
        self._counts: list[int] = []
        #: When each of those numbers was first seen.
        self._times: dict[int, float] = {}

    def update(self, done: int, total: int | None, failures: int, longest: Activity | None = None) -> None:
        """Show these counts, if it is time to.

        `total` is 0 until a test is collected, and None if it cannot be known. `longest` is the test or file that has
        been going on for the longest time.
        """
        now = self._clock()
        if total == 0:
            text = self._text_before_tests(longest, now)
        else:
            if done not in self._times:
                self._times[done] = now
                bisect.insort(self._counts, done)
            text = self._text_during_tests(done, total, failures, longest, now)

        if self._bar and self._label:
            self._label(text)
        elif self._bar:
            self._bar.draw(done, total or 0, text)
        elif now >= self._next_line_at:
            write = self._say if failures else self._log
            write(text)
            self._next_line_at = now + LINE_SECONDS

    def clear(self) -> None:
        """Take the bar away."""
        if self._bar:
            self._bar.clear()

    def _text_before_tests(self, longest: Activity | None, now: float) -> str:
        elapsed = duration(now - self._started_at)
        if longest:
            return f'collecting tests for {elapsed}, at {one_line(longest.name, _MAX_NAME_CHARS)}'
        return f'the test command has run for {elapsed}'

    def _text_during_tests(
        self, done: int, total: int | None, failures: int, longest: Activity | None, now: float
    ) -> str:
        if total is None:
            text = f'{count(done, "test")} done, {failures:,} failed'
        else:
            text = f'{done:,} of {total:,} tests done, {failures:,} failed'
        if total and total * _SHARE_FOR_ESTIMATE <= done < total:
            pace = self._steady_pace(done, now)
            if pace:
                text += f', about {duration(pace * (total - done))} left'
        if longest and longest.seconds >= LONG_TEST_SECONDS:
            text += f'; {duration(longest.seconds)} in {one_line(longest.name, _MAX_NAME_CHARS)}'
        return text

    def _steady_pace(self, done: int, now: float) -> float | None:
        """The seconds that a test takes, if the earlier and the later half of the finished tests agree on that."""
        first = self._counts[0]
        middle = self._nearest_count((first + done) / 2)
        if not first < middle < done:
            return None
        earlier = (self._times[middle] - self._times[first]) / (middle - first)
        later = (now - self._times[middle]) / (done - middle)
        if max(earlier, later) > _MAX_CHANGE_OF_PACE * min(earlier, later):
            return None
        return (now - self._times[first]) / (done - first)

    def _nearest_count(self, target: float) -> int:
        """Of the numbers seen, the one nearest to `target`. A long run has many, and asks five times a second."""
        index = bisect.bisect_left(self._counts, target)
        neighbours = self._counts[max(0, index - 1) : index + 1]
        return min(neighbours, key=lambda number: abs(number - target))
