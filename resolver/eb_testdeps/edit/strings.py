"""Insert text into an easyconfig's string literals, on lines of its own and below a comment."""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

from eb_testdeps.edit.document import Document, assigned_name, last_line
from eb_testdeps.edit.literals import MAX_LINE_LENGTH, comment_lines, indent_of, join_lines, split_string

_LITERAL_OR_COMMENT = re.compile(
    r"""#[^\n]*|(?P<opening>[A-Za-z]*(?P<quote>'''|\"\"\"|'|"))(?P<body>(?:\\.|[^\\])*?)(?P=quote)""", re.S
)


@dataclass(frozen=True)
class Literal:
    """One string literal. Python joins adjacent ones into one `node`, and `match` is on the source of that."""

    document: Document
    statement: ast.stmt
    node: ast.expr
    match: re.Match[str]

    @property
    def body(self) -> str:
        """The text between the quotes, as it is written."""
        return self.match['body']

    @property
    def line(self) -> int:
        return self.node.lineno + self.match.string.count('\n', 0, self.match.start())

    @property
    def is_in_one_line_assignment(self) -> bool:
        statement = self.statement
        name = assigned_name(statement)
        return name not in (None, 'exts_list') and statement.lineno == last_line(statement)

    def append_statement(self, text: str, comment: str) -> None:
        """Extend the variable that the literal's statement sets, in a statement after that."""
        prefix = f'{assigned_name(self.statement)} += '
        lines = comment_lines(comment, indent=0)
        for piece in split_string(text, MAX_LINE_LENGTH - len(prefix)):
            lines.append(prefix + self._quoted(piece))
        self.document.insert_after(self.statement, join_lines(lines))

    def replace_body(self, body: str, comment: str = '') -> None:
        """Change the literal in its place, and put a comment above its line."""
        source = self.match.string
        start, end = self.match.span('body')
        lines = (source[:start] + body + source[end:]).split('\n')
        comments = comment_lines(comment, indent_of(self.document.line(self.line)))
        if self.line == self.node.lineno:
            self.document.insert_at_line(self.line, join_lines(comments))
        else:
            lines[self.line - self.node.lineno : self.line - self.node.lineno] = comments
        self.document.replace_node(self.node, '\n'.join(lines))

    def insert(self, position: int, text: str, comment: str) -> None:
        """Put a new literal at a position in the body. Unless that is its end, this literal is split there."""
        if self._has_own_line():
            self._insert_in_place(position, text, comment)
        else:
            self._insert_in_brackets(position, text, comment)

    def remove(self) -> None:
        """Remove the literal's line. The comments above it go too, unless the next line is like it."""
        lines = [self.line]
        following = self.document.line(self.line + 1).strip()
        if following.startswith('#') or '--' not in following:
            lines += self.document.comment_lines_above(self.line)
        for line in lines:
            self.document.replace_line(line, '')

    def _has_own_line(self) -> bool:
        """Whether further lines can follow: the literals lie in brackets, and each has a line."""
        between_literals = _LITERAL_OR_COMMENT.sub('', self.match.string)
        if '\\' in between_literals or self.document.line(self.node.lineno - 1).rstrip().endswith('\\'):
            return False
        return '\n' in between_literals or indent_of(self.document.line(self.node.lineno)) == self.node.col_offset

    def _insert_in_place(self, position: int, text: str, comment: str) -> None:
        source = self.match.string
        indent = self.node.col_offset
        if self.line > self.node.lineno:
            indent = indent_of(self.document.line(self.line))
        left, *new_lines = self._split_lines(position, text, comment, indent)

        # The comment beside the literal stays on its line.
        _, node_end = self.document.span(self.node)
        line_end = self.document.line_offset(last_line(self.node) + 1)
        rest = source[self.match.end() :] + self.document.source(node_end, line_end)
        rest_of_line, newline, later_lines = rest.partition('\n')
        if rest_of_line.lstrip().startswith('#'):
            left += rest_of_line
            rest = newline + later_lines
        new_source = source[: self.match.start()] + '\n'.join([left.lstrip(), *new_lines]) + rest
        self.document.replace(self.document.span(self.node)[0], line_end, new_source)

    def _insert_in_brackets(self, position: int, text: str, comment: str) -> None:
        outer_indent = indent_of(self.document.line(self.node.lineno))
        indent = outer_indent + 4
        lines = []
        for match in _LITERAL_OR_COMMENT.finditer(self.match.string):
            if match.span() == self.match.span():
                lines += self._split_lines(position, text, comment, indent)
            else:
                lines.append(' ' * indent + match[0])
        self.document.replace_node(self.node, '(\n' + join_lines(lines) + ' ' * outer_indent + ')')

    def _split_lines(self, position: int, text: str, comment: str, indent: int) -> list[str]:
        """The lines of the literal's first part, of the comment, of the new text, and of the literal's rest."""
        opening = self.match['opening']
        quote = self.match['quote']
        # The last line may get a comma or a closing bracket.
        new_literals = [self._quoted(piece) for piece in split_string(text, MAX_LINE_LENGTH - indent - 2)]
        if position < len(self.body):
            new_literals.append(opening + self.body[position:] + quote)
        margin = ' ' * indent
        return [
            margin + opening + self.body[:position] + quote,
            *comment_lines(comment, indent),
            *textwrap.indent('\n'.join(new_literals), margin).split('\n'),
        ]

    def _quoted(self, text: str) -> str:
        """A literal for a text, with the same quotes as this one if it can have them."""
        source = repr(text)
        if self.match['quote'] == '"' and source.startswith("'") and '"' not in text:
            return f'"{source[1:-1]}"'
        return source


def literals_in(document: Document, statement: ast.stmt, node: ast.AST) -> Iterator[Literal]:
    """The string literals in a part of a statement, in the order of the syntax tree."""
    is_string = isinstance(node, ast.Constant) and isinstance(node.value, str)
    if isinstance(node, ast.expr) and (is_string or isinstance(node, ast.JoinedStr)):
        for match in _LITERAL_OR_COMMENT.finditer(document.source_of(node)):
            if match['opening']:
                yield Literal(document, statement, node, match)
        return
    for child in ast.iter_child_nodes(node):
        yield from literals_in(document, statement, child)
