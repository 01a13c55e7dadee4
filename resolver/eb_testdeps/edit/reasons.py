"""Find the comment with which an easyconfig says why it leaves a test out."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from eb_testdeps.edit.document import Document, assigned_name, last_line

#: A string that is shorter than this could be a part of any test's id.
_MIN_PARTIAL_ID_LENGTH = 9
_WORD = re.compile(r"""[^\s='"()]+""")


class Fragment(NamedTuple):
    """A piece of the code that makes up a test command."""

    #: The line on which its statement or its entry in the options starts.
    statement_line: int
    node: ast.AST


class _Mention(NamedTuple):
    """A string literal that holds a test's id, or a part of it."""

    #: How much of the id it holds.
    score: int
    statement_line: int
    line: int


def stated_reason(document: Document, option: str, value: str) -> str:
    """The comments on the value of one of pytest's options, such as --deselect; or on each term of -k or -m."""
    test_ids = [value]
    if option in ('-k', '-m'):
        test_ids = [term for term in _WORD.findall(value) if term not in ('and', 'or', 'not')]
    fragments = list(_all_fragments(document))
    reasons = [reason_on(document, comment_lines_for(document, test_id, fragments)) for test_id in test_ids]
    return '; '.join(reason for reason in dict.fromkeys(reasons) if reason)


def reason_on(document: Document, lines: Sequence[int]) -> str:
    return ' '.join(document.comments_on(lines)).rstrip(':;')


def comment_lines_for(document: Document, test_id: str, fragments: Sequence[Fragment]) -> Sequence[int]:
    """The lines of the comment on a test's id. There are none if its best mentions have different comments."""
    mentions = list(_mentions(document, test_id, fragments))
    best_score = max((mention.score for mention in mentions), default=0)
    candidates = {tuple(_comment_lines_at(document, mention)) for mention in mentions if mention.score == best_score}
    candidates.discard(())
    return candidates.pop() if len(candidates) == 1 else ()


def _comment_lines_at(document: Document, mention: _Mention) -> Sequence[int]:
    """The comment beside a literal; or else the nearest one above it, in or above its statement."""
    if mention.line in document.comments:
        return [mention.line]
    for line in reversed(range(mention.statement_line, mention.line + 1)):
        if above := document.comment_lines_above(line):
            return above
    return []


def _all_fragments(document: Document) -> Iterator[Fragment]:
    """The statements, and the options of extensions. Lines of `+=` in a row share the comment above the first."""
    start = 0
    previous: ast.stmt | None = None
    for statement in document.tree.body:
        is_continued = isinstance(statement, ast.AugAssign) and isinstance(previous, ast.AugAssign)
        if not (is_continued and previous and last_line(previous) + 1 == statement.lineno):
            start = statement.lineno
        previous = statement
        if assigned_name(statement) not in ('exts_list', 'components'):
            yield Fragment(start, statement)
            continue
        for options in ast.walk(statement):
            if isinstance(options, ast.Dict):
                yield from (Fragment(key.lineno, value) for key, value in zip(options.keys, options.values) if key)


def _mentions(document: Document, test_id: str, fragments: Sequence[Fragment]) -> Iterator[_Mention]:
    for fragment in fragments:
        for line, text in _strings_by_line(document, fragment.node):
            if text == test_id or test_id in _WORD.findall(text):
                yield _Mention(len(test_id) + 1, fragment.statement_line, line)
            elif len(text) >= _MIN_PARTIAL_ID_LENGTH and text in test_id:
                yield _Mention(len(text), fragment.statement_line, line)


def _strings_by_line(document: Document, code: ast.AST) -> Iterator[tuple[int, str]]:
    """Python joins the literals of adjacent lines into one, although each may have a comment of its own."""
    for node in ast.walk(code):
        if not isinstance(node, ast.Constant) or not isinstance(node.value, str):
            continue
        if node.lineno == last_line(node):
            yield node.lineno, node.value
            continue
        for line in range(node.lineno, last_line(node) + 1):
            yield line, document.line(line).partition(' #')[0].strip(' \r\n\'",')
