"""Find the comment with which an easyconfig says why it leaves a test out."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from eb_testdeps.edit.definitions import variable_statements
from eb_testdeps.edit.document import Document, last_line

#: A string that is shorter than this could be a part of any test's id.
_MIN_PARTIAL_ID_LENGTH = 9
_WORD = re.compile(r"""[^\s='"()]+""")
_COMMAND_PARAMETERS = ('runtest', 'testcmd', 'pretestopts', 'testopts', 'sanity_check_commands')
#: A line with one of these does more than to leave tests out, so a comment on it may be about something else.
_MORE_THAN_SELECTION = re.compile(
    r'\bpytest\s|\bpytest[\'"]|&&|;|\b[A-Z_]{3,}=|[\s\'"]-(?!-deselect|-ignore|[km]\b)-?[a-zA-Z]'
)
_ABOUT_LEAVING_OUT = re.compile(
    r'skip|ignor|exclud|deselect|disabl|omit|avoid|fail|flak|broken|(?-i:\b[Tt]est[_A-Z])', re.I
)
#: A linter's pragma, or code or the rest of an id that is commented out.
_NO_PROSE = re.compile(r'noqa\b|::\w|\w+(, \w+)* \+?= ')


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


def stated_reason(document: Document, package: str, option: str, value: str) -> str:
    """The comments on the value of an option, such as --deselect, in a package's tests; or on each term of -k or -m."""
    test_ids = [value]
    if option in ('-k', '-m'):
        test_ids = [term for term in _WORD.findall(value) if term not in ('and', 'or', 'not')]
    fragments = list(_command_fragments(document, package))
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
    if beside := _reason_lines(document, [mention.line], code_lines=[mention.line]):
        return beside
    for line in reversed(range(mention.statement_line, mention.line + 1)):
        if document.line(line).isspace():
            break
        if above := document.comment_lines_above(line):
            return _reason_lines(document, above, code_lines=range(line, mention.line + 1))
    return []


def _reason_lines(document: Document, lines: Sequence[int], code_lines: Sequence[int]) -> list[int]:
    """Those lines of a comment on some code that can be taken to say why it leaves tests out."""
    prose = [line for line in lines if line in document.comments and not _NO_PROSE.match(document.comments[line])]
    code = ' '.join(document.line(line).partition(' #')[0] for line in code_lines)
    if _MORE_THAN_SELECTION.search(code) and not _ABOUT_LEAVING_OUT.search(reason_on(document, prose)):
        return []
    return prose


def _command_fragments(document: Document, package: str) -> Iterator[Fragment]:
    """The code that goes into a package's test command. Lines of `+=` in a row share the comment above the first."""
    options = list(_command_options(document, package))
    yield from options

    parameters = [statement for name in _COMMAND_PARAMETERS for statement in document.assignments(name)]
    values = [option.node for option in options] + [statement.value for statement in parameters]
    statements = {*parameters, *variable_statements(document, values)}
    start = 0
    previous: ast.stmt | None = None
    for statement in document.tree.body:
        is_continued = isinstance(statement, ast.AugAssign) and isinstance(previous, ast.AugAssign)
        if not (is_continued and previous and last_line(previous) + 1 == statement.lineno):
            start = statement.lineno
        previous = statement
        if statement in statements:
            yield Fragment(start, statement)


def _command_options(document: Document, package: str) -> Iterator[Fragment]:
    """The parts of a test command in the options of each extension or component that may be this package."""
    for entry in ast.walk(document.tree):
        if not isinstance(entry, ast.Tuple) or len(entry.elts) != 3:
            continue
        name, _, options = entry.elts
        is_other_package = isinstance(name, ast.Constant) and name.value != package and '%' not in str(name.value)
        if is_other_package or not isinstance(options, ast.Dict):
            continue
        for key, value in zip(options.keys, options.values):
            if isinstance(key, ast.Constant) and key.value in _COMMAND_PARAMETERS:
                yield Fragment(key.lineno, value)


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
