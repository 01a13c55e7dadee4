"""Values as Python source, in EasyBuild's style."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

WIDTH = 120


def python_lines(head: str, value: Any, indent: int, tail: str) -> Iterator[str]:
    """`head`, a value and `tail` as lines of source."""
    margin = ' ' * indent
    line = f'{margin}{head}{value!r}{tail}'
    is_long = len(line) > WIDTH
    if isinstance(value, dict) and (is_long or len(value) > 1):
        yield f'{margin}{head}{{'
        for key, item in value.items():
            yield from _entry(key, item, indent + 4)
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
        if cut <= size // 3:
            cut = size
        yield text[:cut]
        text = text[cut:]
    yield text
