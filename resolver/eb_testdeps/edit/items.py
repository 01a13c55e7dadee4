"""The items of a written-out list or dictionary: add, replace and remove them, with their comments kept.

Values as Python source, in EasyBuild's style.
"""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from eb_testdeps.edit.document import Document, last_line
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.text import printable

#: What may stand between a value and its comma: the brackets around the value, with spaces and comments before them.
_CLOSING = re.compile(r'(?:(?:\s|#[^\n]*\n)*\))*')
_COMMA = re.compile(r'(?:\s|#[^\n]*\n)*,')


@dataclass(eq=False)
class Item:
    """An element, or a key with its value."""

    #: Its own lines, with the comma and the comments on them.
    text: str
    #: The element or the key. None if it is new.
    node: ast.expr | None = None
    #: The comment lines and blank lines before it.
    above: str = ''
    #: The comments on its own lines, without the #.
    comments: list[str] = field(default_factory=list)

    def is_for(self, name: str) -> bool:
        """Whether it is that string, has it as its key, or is a tuple that starts with it."""
        first = self.node.elts[0] if isinstance(self.node, ast.Tuple) and self.node.elts else self.node
        return isinstance(first, ast.Constant) and first.value == name


class Items:
    """Changes take effect with `write`, which gives each item its own lines. Raises InputError if it cannot."""

    def __init__(self, document: Document, node: ast.expr) -> None:
        self._document, self._node = document, node
        if isinstance(node, ast.Dict) and all(node.keys):
            pairs = list(zip(filter(None, node.keys), node.values))
        elif isinstance(node, ast.List):
            pairs = list(zip(node.elts, node.elts))
        else:
            raise InputError(f'line {node.lineno} has no written-out list or dictionary')
        self.is_dictionary = isinstance(node, ast.Dict)
        starts = [document.span(first)[0] for first, _ in pairs]
        if pairs and all(map(self._begins_line, [*starts, document.span(node)[1] - 1])):
            self._read_lines(pairs)
        else:
            self._spread(pairs)

    def _begins_line(self, place: int) -> bool:
        return self._document.source(0, place).rstrip(' \t').endswith('\n')

    def _read_lines(self, pairs: list[tuple[ast.expr, ast.expr]]) -> None:
        """Take the items as they stand."""
        document, (start, end) = self._document, self._document.span(self._node)
        self.indent, self.items = pairs[0][0].col_offset, []
        place = document.start_of(self._node.lineno + 1)
        self._head = document.source(start + 1, place)
        limits = [*(first.lineno for first, _ in pairs[1:]), last_line(self._node)]
        for (first, value), limit in zip(pairs, limits):
            last = max(n for n in range(first.lineno, limit) if document.line(n).strip()[:1] not in ('', '#'))
            own, middle, following = (
                document.start_of(first.lineno),
                document.span(value)[1],
                document.start_of(last + 1),
            )
            text = document.source(own, middle) + _with_comma(document.source(middle, following))
            comments = [document.comments[n] for n in range(first.lineno, last + 1) if n in document.comments]
            self.items.append(Item(text, first, document.source(place, own), comments))
            place = following
        self._tail = document.source(place, end - 1)

    def _spread(self, pairs: list[tuple[ast.expr, ast.expr]]) -> None:
        """Lay the items out anew."""
        document, node = self._document, self._node
        line = document.line(node.lineno)
        margin = line[: len(line) - len(line.lstrip(' '))]
        self.indent, self._head, self._tail = len(margin) + 4, '\n', margin
        comments = [document.comments[n] for n in range(node.lineno, last_line(node)) if n in document.comments]
        if pairs and comments:
            raise InputError(f'the items from line {node.lineno} on have comments, and no lines of their own')
        self._head += self._lines(f'# {comment}' for comment in comments)
        self.items = []
        for first, value in pairs:
            parts = (document.source(*document.span(part)) for part in dict.fromkeys((first, value)))
            self.items.append(Item(self._lines([f'{": ".join(parts)},']), first))

    def _lines(self, lines: Iterable[str]) -> str:
        return ''.join(f'{" " * self.indent}{line}\n' for line in lines)

    def find(self, name: str) -> Item | None:
        """The last item for that name, or None."""
        return next((item for item in reversed(self.items) if item.is_for(name)), None)

    def add(self, lines: Iterable[str], before: Item | None = None) -> None:
        """Add lines that are indented already; by default at the end."""
        self.items.insert(self.items.index(before) if before else len(self.items), Item(_text(lines)))

    def replace(self, item: Item, lines: Iterable[str]) -> None:
        """Give an item other lines. The comments on the old ones move above."""
        item.above += self._lines(f'# {comment}' for comment in item.comments)
        item.text, item.comments = _text(lines), []

    def remove(self, item: Item) -> None:
        """The comments above it go too, unless they may be meant for the next item as well."""
        index = self.items.index(item)
        del self.items[index]
        if index < len(self.items) and not self.items[index].above:
            self.items[index].above, item.above = item.above, ''

    def write(self) -> None:
        """Put the items into the document."""
        opening, closing = '{}' if self.is_dictionary else '[]'
        inside = self._head + ''.join(item.above + item.text for item in self.items) + self._tail
        self._document.replace(*self._document.span(self._node), opening + inside * bool(inside.strip()) + closing)


def _text(lines: Iterable[str]) -> str:
    return ''.join(f'{line}\n' for line in lines)


def _with_comma(rest: str) -> str:
    """What follows a value on its lines. The last item may lack its comma."""
    closing = _CLOSING.match(rest)
    end = closing.end() if closing else 0
    return rest if _COMMA.match(rest, end) else f'{rest[:end]},{rest[end:]}'


WIDTH = 120


def python_lines(head: str, value: Any, indent: int, tail: str) -> Iterator[str]:
    """`head`, a value and `tail` as lines of source."""
    margin = ' ' * indent
    line = f'{margin}{head}{value!r}{tail}'
    is_long = len(line) > WIDTH
    if isinstance(value, dict) and (is_long or len(value) > 1):
        yield f'{margin}{head}{{'
        for key, item in value.items():
            yield from entry_lines(key, item, indent + 4)
        yield f'{margin}}}{tail}'
    elif isinstance(value, list) and is_long:
        yield f'{margin}{head}['
        for item in value:
            yield from python_lines('', item, indent + 4, ',')
        yield f'{margin}]{tail}'
    elif isinstance(value, str) and is_long:
        yield f'{margin}{head}('
        yield from (f'{margin}    {piece!r}' for piece in _pieces(value, WIDTH - indent - 4))
        yield f'{margin}){tail}'
    else:
        yield line


def entry_lines(key: str, value: Any, indent: int) -> Iterator[str]:
    """A key of a dictionary with its value, as lines of source."""
    *first, last = _pieces(key, WIDTH - indent - 4)
    yield from (f'{" " * indent}{piece!r}' for piece in first)
    yield from python_lines(f'{last!r}: ', value, indent, ',')


def commented(lines: Iterable[str], comment: str) -> list[str]:
    """Lines of source with a comment: beside the first if it fits, and else above."""
    first, *rest = lines
    comment, margin = printable(' '.join(comment.split())), first[: len(first) - len(first.lstrip())]
    if comment and len(beside := f'{first}  # {comment}') <= WIDTH:
        return [beside, *rest]
    above = textwrap.wrap(comment, WIDTH - len(margin) - 2, break_on_hyphens=False)
    return [*(f'{margin}# {line}' for line in above), first, *rest]


def _pieces(text: str, width: int) -> Iterator[str]:
    """Parts whose literals fit, cut after a space or :: where possible."""
    while len(repr(text)) > width:
        size = width
        while len(repr(text[:size])) > width:
            size -= 1
        cut = max(text.rfind(' ', 0, size) + 1, text.rfind('::', 0, size) + 2)
        if cut <= size // 3:
            cut = size
        yield text[:cut]
        text = text[cut:]
    yield text
