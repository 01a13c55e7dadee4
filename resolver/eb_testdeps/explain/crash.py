"""What Python prints at a fatal error: where it was, and in which test."""

from __future__ import annotations

import re
from typing import NamedTuple

FATAL = 'Fatal Python error: '
_MAX_LINES = 5000
_FRAMES_SHOWN = 4
_FRAME = re.compile(r'File "(.*)", line (\d+) in (\S+)')
_OF_RUNNER = re.compile(r'/(?:_pytest|pluggy|xdist|execnet|pytest|unittest)/|/bin/pytest$|^<')
#: What pytest has printed of its progress: a test's id under -v, and else its file.
_PROGRESS = re.compile(r'[\w./-]+\.py(?:::\S+)?(?= |$)')


class Frame(NamedTuple):
    """One line of a stack."""

    file: str
    line: str
    function: str


class Crash:
    """Reads the lines from a fatal error on. `progress` is pytest's latest line that starts with a test file."""

    def __init__(self, line: str, progress: str) -> None:
        self.error = line.partition(FATAL)[2].strip()[:100]
        started = _PROGRESS.match(line.partition(FATAL)[0][:500]) or _PROGRESS.match(progress)
        self._started = started[0] if started else ''
        self._threads: list[list[Frame]] = []
        self._current: list[Frame] = []
        #: The start of a frame's line, which a terminal has wrapped.
        self._begun = ''
        self._lines = 0

    def take(self, line: str) -> bool:
        """Returns whether the line may still belong to the stacks."""
        self._lines += 1
        text, self._begun = (self._begun + line).lstrip(), ''
        if 'most recent call first' in text:
            self._threads.append([])
            if text.startswith(('Current thread', 'Stack')):
                self._current = self._threads[-1]
        elif frame := _FRAME.match(text[:2000]):
            self._threads = self._threads or [[]]
            self._threads[-1].append(Frame(*frame.groups()))
        elif text.startswith('File "') and len(text) < 2000:
            self._begun = text
        return self._lines < _MAX_LINES and not text.startswith(('Extension modules', '=='))

    @property
    def test(self) -> str:
        """The test that was running, or else its file; empty if the log shows neither."""
        if '::' in self._started:
            return self._started
        frame = self._test_frame()
        if frame is None:
            return self._started
        file = self._started if self._started and frame.file.endswith(self._started) else frame.file
        return f'{file}::{frame.function}'

    def _test_frame(self) -> Frame | None:
        frames = (frame for thread in (self._current, *self._threads) for frame in reversed(thread))
        return next((f for f in frames if f.function.startswith('test') and 'test' in f.file.rpartition('/')[2]), None)

    @property
    def stack(self) -> list[str]:
        """The innermost frames of the thread that has failed; or else of the tests' thread, or of the first."""
        test_frame = self._test_frame()
        of_test = next((thread for thread in self._threads if test_frame in thread), None)
        thread = self._current or of_test or next(iter(self._threads), [])
        frames = [frame for frame in thread if not _OF_RUNNER.search(frame.file)]
        return [f'at {frame.file}:{frame.line} in {frame.function}' for frame in frames[:_FRAMES_SHOWN]]
