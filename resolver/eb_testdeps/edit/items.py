"""Add, replace and remove the items of a list or dictionary literal, and keep their comments."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from eb_testdeps.edit.document import Document, last_line
from eb_testdeps.edit.literals import indent_of, join_lines
from eb_testdeps.support.errors import InputError

#: What may stand between a value and its comma: the brackets around the value, with spaces and comments before them.
_CLOSING_BRACKETS = re.compile(r'(?:(?:\s|#[^\n]*\n)*\))*')
_COMMA = re.compile(r'(?:\s|#[^\n]*\n)*,')


@dataclass(eq=False)
class Item:
    """An element of a list, or a key of a dictionary with its value."""

    #: The item's whole lines, with its comma and the comments on them.
    text: str
    #: The element or the key; None for an item that was added.
    node: ast.expr | None = None
    #: The comment lines and blank lines before the item.
    above: str = ''
    #: The comments on the item's own lines, without the #.
    comments: list[str] = field(default_factory=list)

    def has_name(self, name: str) -> bool:
        """Whether the item is this string, has it as its key, or is a tuple that starts with it."""
        node = self.node
        if isinstance(node, ast.Tuple) and node.elts:
            node = node.elts[0]
        return isinstance(node, ast.Constant) and node.value == name


class _ItemNodes(NamedTuple):
    """The nodes at which an item starts and ends: a key and its value, or twice the same element of a list."""

    first: ast.expr
    last: ast.expr


class Items:
    """The items of a list or dictionary literal. Changes reach the document with `write`.

    Raises InputError if the node is no such literal, or if its items cannot be given lines of their own.
    """

    def __init__(self, document: Document, node: ast.expr) -> None:
        self._document = document
        self._node = node
        self.is_dictionary = isinstance(node, ast.Dict)
        self.items: list[Item] = []
        #: The number of spaces before each item.
        self.indent = 0
        #: The text between the opening bracket and the first item, and between the last item and the closing bracket.
        self._head = ''
        self._tail = ''

        item_nodes = _item_nodes(node)
        if self._has_item_per_line(item_nodes):
            self._keep_layout(item_nodes)
        else:
            self._lay_out_anew(item_nodes)

    def find(self, name: str) -> Item | None:
        """The last item with this name, or None."""
        for item in reversed(self.items):
            if item.has_name(name):
                return item
        return None

    def add(self, lines: Iterable[str], before: Item | None = None) -> None:
        """Add an item, by default at the end. Its lines must be indented already."""
        item = Item(join_lines(lines))
        if before is None:
            self.items.append(item)
        else:
            self.items.insert(self.items.index(before), item)

    def replace(self, item: Item, lines: Iterable[str]) -> None:
        """Give an item other lines. The comments on its old lines move above it."""
        item.above += self._format_comments(item.comments)
        item.comments = []
        item.text = join_lines(lines)

    def remove(self, item: Item) -> None:
        """Remove an item. The comments above it stay if the next item has none, since they may be meant for both."""
        index = self.items.index(item)
        del self.items[index]
        if index < len(self.items) and not self.items[index].above:
            self.items[index].above = item.above
            item.above = ''

    def write(self) -> None:
        """Replace the literal in the document, with each item on lines of its own."""
        body = self._head
        for item in self.items:
            body += item.above + item.text
        body += self._tail
        if not body.strip():
            body = ''

        if self.is_dictionary:
            self._document.replace_node(self._node, '{' + body + '}')
        else:
            self._document.replace_node(self._node, '[' + body + ']')

    def _has_item_per_line(self, item_nodes: Sequence[_ItemNodes]) -> bool:
        """Whether there are items, and each of them and the closing bracket starts a line."""
        if not item_nodes:
            return False
        for nodes in item_nodes:
            item_start, _ = self._document.span(nodes.first)
            if not self._starts_line(item_start):
                return False
        _, literal_end = self._document.span(self._node)
        return self._starts_line(literal_end - 1)

    def _starts_line(self, offset: int) -> bool:
        return self._document.source(0, offset).rstrip(' \t').endswith('\n')

    def _keep_layout(self, item_nodes: Sequence[_ItemNodes]) -> None:
        """Read items that have lines of their own."""
        document = self._document
        literal_start, literal_end = document.span(self._node)
        self.indent = item_nodes[0].first.col_offset
        previous_end = document.line_offset(self._node.lineno + 1)
        self._head = document.source(literal_start + 1, previous_end)

        # An item ends before the line of the next item, or of the closing bracket.
        stop_lines = [nodes.first.lineno for nodes in item_nodes[1:]]
        stop_lines.append(last_line(self._node))
        for nodes, stop_line in zip(item_nodes, stop_lines):
            first_line = nodes.first.lineno
            line_after = document.last_code_line(first_line, stop_line) + 1
            start = document.line_offset(first_line)
            _, value_end = document.span(nodes.last)
            end = document.line_offset(line_after)
            item = Item(
                text=document.source(start, value_end) + _ensure_comma(document.source(value_end, end)),
                node=nodes.first,
                above=document.source(previous_end, start),
                comments=document.comments_on(range(first_line, line_after)),
            )
            self.items.append(item)
            previous_end = end
        self._tail = document.source(previous_end, literal_end - 1)

    def _lay_out_anew(self, item_nodes: Sequence[_ItemNodes]) -> None:
        """Read items that share lines, and give each its own."""
        document = self._document
        first_line = self._node.lineno
        comments = document.comments_on(range(first_line, last_line(self._node)))
        if item_nodes and comments:
            raise InputError(f'the items from line {first_line} on have comments, and no lines of their own')

        outer_indent = indent_of(document.line(first_line))
        self.indent = outer_indent + 4
        self._head = '\n' + self._format_comments(comments)
        self._tail = ' ' * outer_indent
        for nodes in item_nodes:
            code = document.source_of(nodes.first)
            if self.is_dictionary:
                code += f': {document.source_of(nodes.last)}'
            self.items.append(Item(self._format_line(f'{code},'), node=nodes.first))

    def _format_comments(self, comments: Iterable[str]) -> str:
        return ''.join(self._format_line(f'# {comment}') for comment in comments)

    def _format_line(self, text: str) -> str:
        return ' ' * self.indent + text + '\n'


def _item_nodes(node: ast.expr) -> list[_ItemNodes]:
    if isinstance(node, ast.List):
        return [_ItemNodes(element, element) for element in node.elts]
    if isinstance(node, ast.Dict) and None not in node.keys:  # `**other` has None as its key
        return [_ItemNodes(key, value) for key, value in zip(node.keys, node.values) if key]
    raise InputError(f'line {node.lineno} has no written-out list or dictionary')


def _ensure_comma(after_value: str) -> str:
    """Put a comma into the text that follows a value on its lines, if it has none. The last item may lack it."""
    brackets = _CLOSING_BRACKETS.match(after_value)
    position = brackets.end() if brackets else 0
    if _COMMA.match(after_value, position):
        return after_value
    return f'{after_value[:position]},{after_value[position:]}'
