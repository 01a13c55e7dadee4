"""Read the stacks that Python prints at a fatal error, to tell where it was and in which test."""

from __future__ import annotations

import re
from typing import NamedTuple

FATAL_ERROR = 'Fatal Python error: '
_MAX_LINES = 5000
_MAX_LINE_CHARS = 2000
_FRAMES_SHOWN = 4
_FRAME = re.compile(r'File "(.*)", line (\d+) in (\S+)')
_TEST_RUNNER_FILE = re.compile(r'/(?:_pytest|pluggy|xdist|execnet|pytest|unittest)/|/bin/pytest$|^<')
#: The start of a line of pytest's progress: a test's id under -v, and else its file.
_PROGRESS = re.compile(r'[\w./-]+\.py(?:::\S+)?(?= |$)')


class Frame(NamedTuple):
    """One line of a stack."""

    file: str
    line: str
    function: str

    @property
    def is_test(self) -> bool:
        file_name = self.file.rpartition('/')[2]
        return self.function.startswith('test') and 'test' in file_name


class Crash:
    """One fatal error, which reads the lines that follow it.

    `line` announces the error, and `progress_line` is pytest's latest line that starts with a test file.
    """

    def __init__(self, line: str, progress_line: str) -> None:
        before, _, error = line.partition(FATAL_ERROR)
        self.error = error.strip()[:100]
        progress = _PROGRESS.match(before[:500]) or _PROGRESS.match(progress_line)
        #: The test or file that pytest has named last.
        self._last_named = progress[0] if progress else ''
        #: The stack of each thread, with the innermost frame first.
        self._threads: list[list[Frame]] = []
        self._crashed_thread: list[Frame] = []
        #: The start of a frame's line, which a terminal has wrapped.
        self._unfinished_line = ''
        self._lines_read = 0

    def read(self, line: str) -> bool:
        """Read the next line. Returns whether more of the stacks may follow."""
        self._lines_read += 1
        text = (self._unfinished_line + line).lstrip()
        self._unfinished_line = ''
        if 'most recent call first' in text:
            self._threads.append([])
            if text.startswith(('Current thread', 'Stack')):
                self._crashed_thread = self._threads[-1]
        elif frame := _FRAME.match(text[:_MAX_LINE_CHARS]):
            if not self._threads:
                self._threads.append([])
            self._threads[-1].append(Frame(*frame.groups()))
        elif text.startswith('File "') and len(text) < _MAX_LINE_CHARS:
            self._unfinished_line = text
        return self._lines_read < _MAX_LINES and not text.startswith(('Extension modules', '=='))

    @property
    def test(self) -> str:
        """The test that was running, or else its file; empty if the log shows neither."""
        named = self._last_named
        if '::' in named:
            return named
        frame = self._test_frame()
        if frame is None:
            return named
        if named and frame.file.endswith(named):
            return f'{named}::{frame.function}'
        return f'{frame.file}::{frame.function}'

    @property
    def stack(self) -> list[str]:
        """The innermost frames outside the test runner, as lines for the user."""
        frames = [frame for frame in self._thread_to_show() if not _TEST_RUNNER_FILE.search(frame.file)]
        return [f'at {frame.file}:{frame.line} in {frame.function}' for frame in frames[:_FRAMES_SHOWN]]

    def _thread_to_show(self) -> list[Frame]:
        """The thread that has crashed; or else the one that runs the test, or else the first."""
        if self._crashed_thread:
            return self._crashed_thread
        test_frame = self._test_frame()
        for thread in self._threads:
            if test_frame in thread:
                return thread
        if self._threads:
            return self._threads[0]
        return []

    def _test_frame(self) -> Frame | None:
        """The outermost frame of a test function, preferably in the thread that has crashed."""
        for thread in (self._crashed_thread, *self._threads):
            for frame in reversed(thread):
                if frame.is_test:
                    return frame
        return None
