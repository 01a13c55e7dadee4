"""Values as Python source, in EasyBuild's style."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

from eb_testdeps.support.text import printable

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
