"""An easyconfig's text, changed in places and otherwise kept byte for byte."""

from __future__ import annotations

import ast
import codecs
import difflib
import io
import tokenize
import warnings
from collections.abc import Iterator
from typing import Any

from eb_testdeps.errors import InputError
from eb_testdeps.files import decode

WIDTH = 120


class Document:
    def __init__(self, path: str, data: bytes) -> None:
        self.path, self.original = path, data
        self._mark = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b''
        # One character a byte, so that Python's column offsets are indices, and no byte can change.
        self._text = data[len(self._mark) :].decode('latin-1')
        self._newline = '\r\n' if '\r\n' in self._text else '\n'
        self._starts = [0]
        for line in self._text.split('\n'):
            self._starts.append(min(self._starts[-1] + len(line) + 1, len(self._text)))
        self._edits: list[tuple[int, int, str]] = []
        try:
            with warnings.catch_warnings():
                warnings.simplefilter('ignore')
                self.tree = ast.parse(data)
            tokens = list(tokenize.tokenize(io.BytesIO(data).readline))
        except (SyntaxError, ValueError, tokenize.TokenError) as error:
            raise InputError(f'{path}:{getattr(error, "lineno", None) or 1}: cannot be edited: {error}') from error
        #: By line, without the #.
        self.comments = {t.start[0]: t.string.lstrip('#').strip() for t in tokens if t.type == tokenize.COMMENT}

    def line(self, number: int) -> str:
        return self._text[self._starts[number - 1] : self._starts[number]] if 0 < number < len(self._starts) else ''

    def span(self, node: ast.stmt | ast.expr) -> tuple[int, int]:
        return self._starts[node.lineno - 1] + node.col_offset, self._starts[last_line(node) - 1] + (
            node.end_col_offset or 0
        )

    def source(self, start: int, end: int) -> str:
        return self._text[start:end].encode('latin-1').decode(errors='replace').replace('\r\n', '\n')

    def replace(self, start: int, end: int, text: str) -> None:
        self._edits.append((start, end, text.replace('\n', self._newline).encode().decode('latin-1')))

    def replace_lines(self, first: int, last: int, text: str) -> None:
        """With `last` before `first`, insert."""
        start = self._starts[first - 1]
        unfinished = start == len(self._text) and not self._text.endswith('\n')
        self.replace(start, self._starts[last], '\n' * unfinished + text)

    def assignments(self, name: str) -> list[ast.Assign | ast.AugAssign]:
        """Those at the top level."""
        return [s for s in self.tree.body if isinstance(s, (ast.Assign, ast.AugAssign)) and assigned(s) == name]

    def comments_above(self, line: int) -> list[int]:
        found: list[int] = []
        while (line := line - 1) in self.comments and self.line(line).lstrip().startswith('#'):
            found.insert(0, line)
        return found

    def result(self) -> bytes:
        text = self._text
        for start, end, new in sorted(self._edits, key=lambda edit: edit[:2])[::-1]:
            text = text[:start] + new + text[end:]
        return self._mark + text.encode('latin-1')

    def diff(self) -> str:
        old, new = (decode(data).splitlines(keepends=True) for data in (self.original, self.result()))
        lines = difflib.unified_diff(old, new, self.path, self.path)
        return ''.join(line if line.endswith('\n') else f'{line}\n\\ No newline at end of file\n' for line in lines)


def last_line(node: ast.stmt | ast.expr) -> int:
    return node.end_lineno or node.lineno


def assigned(statement: ast.stmt) -> str | None:
    targets = statement.targets if isinstance(statement, ast.Assign) else [getattr(statement, 'target', None)]
    plain = isinstance(statement, (ast.Assign, ast.AugAssign)) and len(targets) == 1
    return getattr(targets[0], 'id', None) if plain else None


def python_lines(head: str, value: Any, indent: int, tail: str) -> Iterator[str]:
    """`head`, a value and `tail` as source lines in EasyBuild's style."""
    margin = ' ' * indent
    line = f'{margin}{head}{value!r}{tail}'
    if (
        len(line) <= WIDTH
        and not (isinstance(value, dict) and len(value) > 1)
        or not isinstance(value, (str, list, dict))
    ):
        yield line
    elif isinstance(value, str):
        yield f'{margin}{head}('
        yield from (f'{margin}    {piece!r}' for piece in _pieces(value, WIDTH - indent - 4))
        yield f'{margin}){tail}'
    else:
        yield f'{margin}{head}{"{" if isinstance(value, dict) else "["}'
        for item in value:
            yield from (
                _entry(item, value[item], indent + 4)
                if isinstance(value, dict)
                else python_lines('', item, indent + 4, ',')
            )
        yield f'{margin}{"}" if isinstance(value, dict) else "]"}{tail}'


def _entry(key: str, value: Any, indent: int) -> Iterator[str]:
    *first, last = _pieces(key, WIDTH - indent - 4)
    yield from (f'{" " * indent}{piece!r}' for piece in first)
    yield from python_lines(f'{last!r}: ', value, indent, ',')


def _pieces(text: str, width: int) -> Iterator[str]:
    """Parts whose literals fit, cut after a space or :: where possible."""
    while len(repr(text)) > width:
        size = width
        while len(repr(text[:size])) > width:
            size -= 1
        cut = max(text.rfind(' ', 0, size) + 1, text.rfind('::', 0, size) + 2)
        cut = cut if cut > size // 3 else size
        yield text[:cut]
        text = text[cut:]
    yield text
