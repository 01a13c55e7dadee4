"""The comment that tells why an easyconfig leaves a test out."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from eb_testdeps.edit.document import Document, last_line

#: A shorter piece of an id could be in any other.
_MIN_PIECE_CHARS = 9


class _Mention(NamedTuple):
    """A string that holds a test's id, or a piece of it. The best one compares highest."""

    closeness: int
    #: The first line of its statement, and its own lines.
    statement: int
    first: int
    last: int


def reason_lines(document: Document, test: str, places: Sequence[tuple[int, ast.AST]]) -> list[int]:
    """The lines of the comment beside a test's id; else of the nearest above it in its statement, or above that.

    `places` has the code in which to look, each with the first line of its statement.
    """
    best = max(_mentions(test, places), default=None)
    if best is None:
        return []
    if beside := [line for line in range(best.first, best.last + 1) if line in document.comments]:
        return beside
    above = map(document.comments_above, range(best.first, best.statement - 1, -1))
    return next(filter(None, above), [])


def _mentions(test: str, places: Sequence[tuple[int, ast.AST]]) -> Iterator[_Mention]:
    for statement, place in places:
        for node in ast.walk(place):
            if not isinstance(node, ast.Constant) or not isinstance(node.value, str):
                continue
            text = node.value
            if text == test or test in text.replace('=', ' ').split():
                yield _Mention(len(test) + 1, statement, node.lineno, last_line(node))
            elif len(text) >= _MIN_PIECE_CHARS and text in test:
                yield _Mention(len(text), statement, node.lineno, last_line(node))
