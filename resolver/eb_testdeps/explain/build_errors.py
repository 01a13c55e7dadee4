"""Read the error with which EasyBuild has ended a build, however many lines it has."""

from __future__ import annotations

import re
from collections import deque
from dataclasses import dataclass, replace

#: A pattern for what EasyBuild puts behind a message: where it was raised, or how long the build took.
POSTSCRIPT = r'\((?:at \S+:\d+ in \S+|took [\w ]+)\)'

#: Of a longer error, this many lines are kept from its start, and as many from its end.
_LINES_KEPT = 30
_MAX_LINE_CHARS = 2000
_START = re.compile(
    r'(?:EasyBuild (?:encountered an|crashed with an) (?:error|exception)(?: \(at [^)]*\))?:'
    r'|ended unsuccessfully(?: \([^)]*\))?:|(?P<ignored>Test failure ignored:)|^ERROR: Installation of \S+ failed:'
    r"""|^ERROR: Build of \S+ failed \(err: (?P<quote>['"])) ?(?P<text>.*)"""
)
#: What EasyBuild puts in front of an error each time that it passes it on.
_PREFIXES = re.compile(r'^(?:build failed \(first \d+ chars\): |An error was raised during test step: )+')
_END = re.compile(rf' ?{POSTSCRIPT}\s*$')
_ESCAPE = re.compile(r'\\(.)')
_ESCAPED_CHARACTERS = {'n': '\n', 't': '\t'}


@dataclass(frozen=True)
class BuildError:
    """An error message of EasyBuild's."""

    lines: tuple[str, ...]
    #: The step that the build was in; empty if the log does not show it.
    step: str = ''
    #: It is a failure of tests, after which EasyBuild was told to go on.
    is_ignored: bool = False

    @property
    def text(self) -> str:
        return '\n'.join(self.lines)


class ErrorReader:
    """Keeps the latest error of a log. EasyBuild repeats an error several times, and cuts some of the copies short."""

    def __init__(self) -> None:
        self.error: BuildError | None = None
        #: An error has started, and more of its lines may follow.
        self.is_reading = False
        self._step = ''
        self._is_ignored = False
        self._head: list[str] = []
        self._tail: deque[str] = deque(maxlen=_LINES_KEPT)
        self._line_count = 0

    def start(self, line: str, step: str) -> bool:
        """Read a line that EasyBuild itself has written, during that step. Returns whether it starts an error."""
        self.close()
        match = _START.search(line)
        if match is None:
            return False
        self.is_reading = True
        self._step = step
        self._is_ignored = bool(match['ignored'])

        text = match['text']
        quote = match['quote']
        if quote:  # EasyBuild 4 prints the whole error on one line, as a Python literal
            literal = text.rstrip().removesuffix(f'{quote})')
            text = _ESCAPE.sub(_unescape, literal)
        for error_line in _PREFIXES.sub('', text).split('\n'):
            self.add(error_line)
        if quote:
            self.close()
        return True

    def add(self, line: str) -> None:
        """Add a line to the error that is being read."""
        postscript = None
        if line.rstrip().endswith(')'):
            postscript = _END.search(line[-300:])
        if postscript:
            line = line.removesuffix(postscript[0])

        text = line.rstrip()[:_MAX_LINE_CHARS]
        if text:
            self._line_count += 1
            if len(self._head) < _LINES_KEPT:
                self._head.append(text)
            else:
                self._tail.append(text)
        if postscript:
            self.close()

    def close(self) -> None:
        """End the error that is being read, if any."""
        if self._head:
            lines = list(self._head)
            left_out = self._line_count - len(self._head) - len(self._tail)
            if left_out:
                lines.append(f'[{left_out:,} more lines]')
            error = BuildError((*lines, *self._tail), self._step)
            if self.error is None or not self.error.text.startswith(error.text):  # else it is a copy
                self.error = error
            if self._is_ignored:
                self.error = replace(self.error, is_ignored=True)
        self.is_reading = False
        self._head.clear()
        self._tail.clear()
        self._line_count = 0


def _unescape(escape: re.Match[str]) -> str:
    character = escape[1]
    return _ESCAPED_CHARACTERS.get(character, character)
