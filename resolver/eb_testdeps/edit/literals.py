"""Format values and comments as lines of Python source, in EasyBuild's style. The lines have no line endings."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

from eb_testdeps.support.text import printable

#: `eb --check-style` refuses longer lines.
MAX_LINE_LENGTH = 120


def value_lines(value: Any, indent: int = 0, prefix: str = '', suffix: str = '') -> Iterator[str]:
    """Format a value between a `prefix` such as `name = ` and a `suffix` such as a comma."""
    margin = ' ' * indent
    single_line = f'{margin}{prefix}{value!r}{suffix}'
    is_too_long = len(single_line) > MAX_LINE_LENGTH
    if isinstance(value, dict) and (is_too_long or len(value) > 1):
        yield f'{margin}{prefix}{{'
        for key, item in value.items():
            yield from dict_entry_lines(key, item, indent + 4)
        yield f'{margin}}}{suffix}'
    elif isinstance(value, list) and is_too_long:
        yield f'{margin}{prefix}['
        for item in value:
            yield from value_lines(item, indent + 4, suffix=',')
        yield f'{margin}]{suffix}'
    elif isinstance(value, str) and is_too_long:
        yield f'{margin}{prefix}('
        for piece in split_string(value, MAX_LINE_LENGTH - indent - 4):
            yield f'{margin}    {piece!r}'
        yield f'{margin}){suffix}'
    else:
        yield single_line


def dict_entry_lines(key: str, value: Any, indent: int) -> Iterator[str]:
    """Format `key: value,`. A long key, such as a test's id, is split into adjacent string literals."""
    margin = ' ' * indent
    *leading_pieces, last_piece = split_string(key, MAX_LINE_LENGTH - indent - 4)
    for piece in leading_pieces:
        yield f'{margin}{piece!r}'
    yield from value_lines(value, indent, prefix=f'{last_piece!r}: ', suffix=',')


def comment_lines(comment: str, indent: int) -> list[str]:
    """Wrap a comment into lines of its own."""
    start = ' ' * indent + '# '
    comment = _on_one_line(comment)
    return [start + line for line in textwrap.wrap(comment, MAX_LINE_LENGTH - len(start), break_on_hyphens=False)]


def with_comment(lines: Iterable[str], comment: str) -> list[str]:
    """Add a comment to some lines: at the end of the first if it fits there, and else above them."""
    first_line, *other_lines = lines
    comment = _on_one_line(comment)
    commented_line = f'{first_line}  # {comment}'
    if comment and len(commented_line) <= MAX_LINE_LENGTH:
        return [commented_line, *other_lines]
    return [*comment_lines(comment, indent_of(first_line)), first_line, *other_lines]


def indent_of(line: str) -> int:
    return len(line) - len(line.lstrip(' '))


def join_lines(lines: Iterable[str]) -> str:
    """The lines as one text, with a newline after each."""
    return ''.join(f'{line}\n' for line in lines)


def split_string(text: str, width: int) -> Iterator[str]:
    """Split a string into pieces whose literals fit into `width`; after a space or `::` where that is possible."""
    while len(repr(text)) > width:
        longest = width
        while len(repr(text[:longest])) > width:
            longest -= 1
        after_space = text.rfind(' ', 0, longest) + 1
        after_colons = text.rfind('::', 0, longest) + 2
        cut = max(after_space, after_colons)
        if cut <= longest // 3:
            cut = longest
        yield text[:cut]
        text = text[cut:]
    yield text


def _on_one_line(comment: str) -> str:
    return printable(' '.join(comment.split()))
