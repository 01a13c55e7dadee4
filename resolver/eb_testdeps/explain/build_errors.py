"""The error with which EasyBuild has ended a build, whole, however many lines it has."""

from __future__ import annotations

import re
from collections import deque
from dataclasses import dataclass

#: Of a longer error, this many lines are kept from its start, and as many from its end.
_LINES_KEPT = 30
_START = re.compile(
    r'(?:EasyBuild (?:encountered an|crashed with an) (?:error|exception)(?: \(at [^)]*\))?:'
    r'|ended unsuccessfully(?: \([^)]*\))?:|Test failure ignored:|^ERROR: Installation of \S+ failed:'
    r"""|^ERROR: Build of \S+ failed \(err: (?P<quote>['"])) ?(?P<text>.*)"""
)
_REPEATS = re.compile(r'^(?:build failed \(first \d+ chars\): |An error was raised during test step: )+')
#: What EasyBuild puts behind a message: where it was raised, or how long the build took.
POSTSCRIPT = r'\((?:at \S+:\d+ in \S+|took [\w ]+)\)'
_END = re.compile(rf' ?{POSTSCRIPT}\s*$')
_ESCAPE = re.compile(r'\\(.)')


@dataclass(frozen=True)
class BuildError:
    """What EasyBuild has said, and the step that it was in; that is empty if the log does not show it."""

    lines: tuple[str, ...]
    step: str = ''

    @property
    def text(self) -> str:
        """All its lines."""
        return '\n'.join(self.lines)


class ErrorReader:
    """Keeps the latest error. EasyBuild repeats one several times, and cuts some of the copies short."""

    def __init__(self) -> None:
        self.error: BuildError | None = None
        self.is_reading = False
        self._head: list[str] = []
        self._tail: deque[str] = deque(maxlen=_LINES_KEPT)
        self._count, self._step = 0, ''

    def begin(self, line: str, step: str) -> bool:
        """Take in a line of EasyBuild's own. Returns whether it starts an error."""
        self.close()
        match = _START.search(line)
        if match is None:
            return False
        self.is_reading, self._step = True, step
        text = match['text']
        if match['quote']:  # EasyBuild 4 prints it as a Python literal
            text = text.rstrip().removesuffix(f'{match["quote"]})')
            text = _ESCAPE.sub(lambda escape: {'n': '\n', 't': '\t'}.get(escape[1], escape[1]), text)
        for each in _REPEATS.sub('', text).split('\n'):
            self.add(each)
        if match['quote']:
            self.close()
        return True

    def add(self, line: str) -> None:
        """Take in a further line of the error that is being read."""
        end = _END.search(line[-300:]) if line.rstrip().endswith(')') else None
        if text := (line[: len(line) - len(end[0])] if end else line).rstrip()[:2000]:
            self._count += 1
            (self._head if len(self._head) < _LINES_KEPT else self._tail).append(text)
        if end:
            self.close()

    def close(self) -> None:
        """The error has no more lines."""
        if self._head:
            left_out = self._count - len(self._head) - len(self._tail)
            gap = [f'[{left_out:,} more lines]'] if left_out else []
            new = BuildError((*self._head, *gap, *self._tail), self._step)
            if self.error is None or not self.error.text.startswith(new.text):
                self.error = new
        self.is_reading, self._head, self._count = False, [], 0
        self._tail.clear()
