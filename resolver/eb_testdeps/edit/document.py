"""An easyconfig's text, changed in places and otherwise kept byte for byte."""

from __future__ import annotations

import ast
import difflib
import io
import re
import tokenize
import warnings

from eb_testdeps.support.errors import InputError


class Document:
    """A file with its syntax tree, and the edits so far. All places are those of the text before these edits."""

    def __init__(self, path: str, data: bytes) -> None:
        #: `original` is what the diff starts from.
        self.path, self.original = path, data
        self.start_from(data)

    def start_from(self, data: bytes) -> None:
        """Forget the edits, and make further ones to this text. With `result()`, those can build on the earlier."""
        path = self.path
        # One character a byte, so that Python's column offsets are indices, and no byte can change.
        self._text = data.decode('latin-1')
        if re.search('\r(?!\n)', self._text):
            raise InputError(f'{path}: cannot be edited, because a line ends in a carriage return alone')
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
        """The line of that number, counted from 1; nothing outside the file."""
        return self._text[self._starts[number - 1] : self._starts[number]] if 0 < number < len(self._starts) else ''

    def span(self, node: ast.stmt | ast.expr) -> tuple[int, int]:
        """Where a node starts and ends in the text."""
        start = self._starts[node.lineno - 1] + node.col_offset
        return start, self._starts[last_line(node) - 1] + (node.end_col_offset or 0)

    def start_of(self, line: int) -> int:
        """Where a line starts in the text."""
        return self._starts[line - 1]

    def source(self, start: int, end: int) -> str:
        """The text between two places."""
        return self._text[start:end].encode('latin-1').decode(errors='replace').replace('\r\n', '\n')

    def replace(self, start: int, end: int, text: str) -> None:
        """Put new text between two places."""
        self._edits.append((start, end, text.replace('\n', self._newline).encode().decode('latin-1')))

    def replace_lines(self, first: int, last: int, text: str) -> None:
        """Put new lines in place of these. With `last` before `first`, insert them."""
        start = self._starts[first - 1]
        if start == len(self._text) and not self._text.endswith('\n'):
            text = f'\n{text}'
        self.replace(start, self._starts[last], text)

    def assignments(self, name: str) -> list[ast.Assign | ast.AugAssign]:
        """The statements at the top level that set that name."""
        return [s for s in self.tree.body if isinstance(s, (ast.Assign, ast.AugAssign)) and assigned(s) == name]

    def comments_above(self, line: int) -> list[int]:
        """The numbers of the comment lines right above a line."""
        found: list[int] = []
        while (line := line - 1) in self.comments and self.line(line).lstrip().startswith('#'):
            found.insert(0, line)
        return found

    def result(self) -> bytes:
        """The file with all edits."""
        text = self._text
        for start, end, new in sorted(self._edits, key=lambda edit: edit[:2])[::-1]:
            text = text[:start] + new + text[end:]
        return text.encode('latin-1')

    def diff(self) -> str:
        """The edits as a unified diff."""
        old, new = (
            data.decode(errors='replace').replace('\r\n', '\n').splitlines(keepends=True)
            for data in (self.original, self.result())
        )
        lines = difflib.unified_diff(old, new, self.path, self.path)
        return ''.join(line if line.endswith('\n') else f'{line}\n\\ No newline at end of file\n' for line in lines)


def last_line(node: ast.stmt | ast.expr) -> int:
    """The number of the line on which a node ends."""
    return node.end_lineno or node.lineno


def assigned(statement: ast.stmt) -> str | None:
    """The one name that a statement sets, or None."""
    targets = statement.targets if isinstance(statement, ast.Assign) else [getattr(statement, 'target', None)]
    plain = isinstance(statement, (ast.Assign, ast.AugAssign)) and len(targets) == 1
    return getattr(targets[0], 'id', None) if plain else None
