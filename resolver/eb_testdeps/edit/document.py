"""An easyconfig's text, which is edited in places and otherwise kept byte for byte."""

from __future__ import annotations

import ast
import difflib
import io
import re
import tokenize
import warnings
from collections.abc import Iterable
from typing import NamedTuple

from eb_testdeps.support.errors import InputError


class _Edit(NamedTuple):
    start: int
    end: int
    text: str


class Document:
    """A file with its syntax tree, its comments, and the pending edits.

    All offsets and line numbers refer to the text before the pending edits. Lines count from 1.
    """

    def __init__(self, path: str, data: bytes) -> None:
        #: Where the result is to be written.
        self.path = path
        self._original_path = path
        self._original = data
        self.start_from(data)

    def start_from(self, data: bytes) -> None:
        """Drop the pending edits, and continue with this text. `diff` still compares with the original."""
        # Latin-1 has one character for each byte. So Python's column offsets are indices, and no byte can change.
        self._text = data.decode('latin-1')
        if re.search('\r(?!\n)', self._text):
            raise InputError(f'{self.path}: cannot be edited, because a line ends in a carriage return alone')
        self._newline = '\r\n' if '\r\n' in self._text else '\n'
        self._line_offsets = [0]
        for line in self._text.split('\n'):
            next_offset = self._line_offsets[-1] + len(line) + 1
            self._line_offsets.append(min(next_offset, len(self._text)))
        self._edits: list[_Edit] = []

        try:
            with warnings.catch_warnings():
                warnings.simplefilter('ignore')
                self.tree = ast.parse(data)
            tokens = list(tokenize.tokenize(io.BytesIO(data).readline))
        except (SyntaxError, ValueError, tokenize.TokenError) as error:
            line_number = getattr(error, 'lineno', None) or 1
            raise InputError(f'{self.path}:{line_number}: cannot be edited: {error}') from error

        #: The text of each comment without its #, by line number.
        self.comments: dict[int, str] = {}
        for token in tokens:
            if token.type == tokenize.COMMENT:
                self.comments[token.start[0]] = token.string.lstrip('#').strip()

    def remove_statement(self, statement: ast.stmt) -> None:
        """Remove a statement at once, with the comments above it, and a blank line if it has stood between two."""
        first = self.comment_lines_above(statement.lineno).start
        stop = last_line(statement) + 1
        if not self.line(first - 1).strip() and self.line(stop).isspace():
            stop += 1
        self.replace(self.line_offset(first), self.line_offset(stop), '')
        self.apply_edits()

    def apply_edits(self) -> None:
        """Make the pending edits part of the text, so that further edits can build on them."""
        self.start_from(self.result())

    def drop_edits(self) -> None:
        self._edits = []

    # Reading

    def line(self, number: int) -> str:
        """A line with its line ending; empty for a number outside the file."""
        if not 0 < number < len(self._line_offsets):
            return ''
        return self._text[self._line_offsets[number - 1] : self._line_offsets[number]]

    def line_offset(self, number: int) -> int:
        return self._line_offsets[number - 1]

    def span(self, node: ast.stmt | ast.expr) -> tuple[int, int]:
        """The offsets at which a node starts and ends."""
        start = self.line_offset(node.lineno) + node.col_offset
        end = self.line_offset(last_line(node)) + (node.end_col_offset or 0)
        return start, end

    def source(self, start: int, end: int) -> str:
        """The text between two offsets, with plain newlines."""
        return _decode(self._text[start:end].encode('latin-1'))

    def source_of(self, node: ast.expr) -> str:
        return self.source(*self.span(node))

    def assignments(self, name: str) -> list[ast.Assign | ast.AugAssign]:
        """The top-level statements that assign to a name."""
        statements = []
        for statement in self.tree.body:
            if isinstance(statement, (ast.Assign, ast.AugAssign)) and assigned_name(statement) == name:
                statements.append(statement)
        return statements

    def last_code_line(self, first: int, stop: int) -> int:
        """The last line from `first` up to, but without, `stop` that is neither blank nor a comment."""
        code_lines = []
        for number in range(first, stop):
            text = self.line(number).strip()
            if text and not text.startswith('#'):
                code_lines.append(number)
        return max(code_lines)

    def comments_on(self, lines: Iterable[int]) -> list[str]:
        """The texts of the comments on these lines."""
        return [self.comments[number] for number in lines if number in self.comments]

    def comment_lines_above(self, line: int) -> range:
        """The numbers of the lines right above a line that hold only a comment."""
        first = line
        while first - 1 in self.comments and self.line(first - 1).lstrip().startswith('#'):
            first -= 1
        return range(first, line)

    # Editing. New text has plain newlines, and gets the file's own line endings.

    def replace(self, start: int, end: int, text: str) -> None:
        """Replace the text between two offsets."""
        data = text.replace('\n', self._newline).encode()
        self._edits.append(_Edit(start, end, data.decode('latin-1')))

    def replace_node(self, node: ast.expr, text: str) -> None:
        start, end = self.span(node)
        self.replace(start, end, text)

    def replace_line(self, number: int, text: str) -> None:
        """Replace a line, together with its line ending."""
        self.replace(self.line_offset(number), self.line_offset(number + 1), text)

    def insert_before(self, statement: ast.stmt, text: str) -> None:
        """Insert lines before a statement and the comments above it."""
        self.insert_at_line(self.comment_lines_above(statement.lineno).start, text)

    def insert_after(self, statement: ast.stmt, text: str) -> None:
        """Insert lines after the last line of a statement."""
        self.insert_at_line(last_line(statement) + 1, text)

    def insert_at_line(self, number: int, text: str) -> None:
        """Insert lines before the line with this number."""
        offset = self.line_offset(number)
        if offset == len(self._text) and not self._text.endswith('\n'):
            text = f'\n{text}'
        self.replace(offset, offset, text)

    # The result

    def result(self) -> bytes:
        """The file's content with the pending edits."""
        text = self._text
        edits = sorted(self._edits, key=lambda edit: (edit.start, edit.end))
        # Going backwards keeps the offsets of the remaining edits valid.
        for edit in reversed(edits):
            text = text[: edit.start] + edit.text + text[edit.end :]
        return text.encode('latin-1')

    def diff(self) -> str:
        """A unified diff from the original file to the result."""
        old_lines = _decode(self._original).splitlines(keepends=True)
        new_lines = _decode(self.result()).splitlines(keepends=True)
        diff_lines = []
        for line in difflib.unified_diff(old_lines, new_lines, self._original_path, self.path):
            diff_lines.append(line)
            if not line.endswith('\n'):
                diff_lines.append('\n\\ No newline at end of file\n')
        return ''.join(diff_lines)


def last_line(node: ast.stmt | ast.expr) -> int:
    """The number of the line on which a node ends."""
    return node.end_lineno or node.lineno


def assigned_name(statement: ast.stmt) -> str | None:
    """The name in a statement of the form `name = ...` or `name += ...`; None for any other statement."""
    if isinstance(statement, ast.Assign) and len(statement.targets) == 1:
        target = statement.targets[0]
    elif isinstance(statement, ast.AugAssign):
        target = statement.target
    else:
        return None
    if isinstance(target, ast.Name):
        return target.id
    return None


def _decode(data: bytes) -> str:
    return data.decode(errors='replace').replace('\r\n', '\n')
