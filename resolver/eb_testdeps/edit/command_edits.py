"""List the edits that may put some text into a test command, or take it out, in the easyconfig's own idiom.

An easyconfig computes its command, so nobody can tell from one literal what an edit of it does. The caller tries the
edits in turn, and takes the first that has the effect that it wants. So the most natural ones come first.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from eb_testdeps.edit.definitions import variable_statements
from eb_testdeps.edit.document import Document, assigned_name, last_line
from eb_testdeps.edit.items import Items
from eb_testdeps.edit.literals import MAX_LINE_LENGTH, comment_lines, split_string
from eb_testdeps.edit.strings import Literal, literals_in

#: Makes an edit pending in the document. It may raise InputError.
Edit = Callable[[], None]

_SHELL_OPERATOR = re.compile(r'(?<![ &|])\s*(?:&&|\|\|?|;|\)(?!s))')
#: The end of a command's line, in a literal with triple quotes.
_LINE_END = re.compile(r'(?<=[^\s\\])\r?\n')
_SHELL_QUOTE = re.compile(r"""\\?['"]""")
_KEYWORD_OPTION = re.compile(r'(?<![\w-])-k\b')
_LEAVES_TESTS_OUT = re.compile(r'--(deselect|ignore)')


class CommandSource:
    """The code that makes up a test command: some parameters' values, and the local variables that go into them.

    The parameters are looked for in an extension's `options`, unless those are None, and at the top level.
    """

    def __init__(self, document: Document, options: ast.Dict | None, parameters: Sequence[str]) -> None:
        self._document = document
        parts: list[tuple[ast.stmt, ast.expr]] = []
        for name in parameters:
            parts += [(statement, statement.value) for statement in document.assignments(name)]
        if options is not None:
            for key, value in zip(options.keys, options.values):
                if isinstance(key, ast.Constant) and key.value in parameters:
                    parts.append((document.assignments('exts_list')[-1], value))
        # A statement under a condition holds only on some machines, so it is never edited.
        for statement in variable_statements(document, [value for _, value in parts]):
            if isinstance(statement, (ast.Assign, ast.AugAssign)) and assigned_name(statement):
                parts.append((statement, statement.value))
        parts.sort(key=lambda part: part[1].lineno)

        #: Both are in the reverse order of the file, because new text belongs after the old.
        self._literals: list[Literal] = []
        self._lists: list[ast.List] = []
        for statement, value in parts:
            self._literals += literals_in(document, statement, value)
            self._lists += [node for node in ast.walk(value) if isinstance(node, ast.List) and node.elts]
        self._literals.reverse()
        self._lists.reverse()

    def has_conditional_keywords(self) -> bool:
        """Whether the easyconfig has a -k under a condition, such as one for the processor."""
        for node in ast.walk(self._document.tree):
            if isinstance(node, (ast.If, ast.IfExp)) and _KEYWORD_OPTION.search(ast.unparse(node)):
                return True
        return False

    def adding_to_lists(self, value: str, comment: str) -> Iterator[Edit]:
        """The edits that add an element to a list, from which the easyconfig may make an option or a call."""
        for node in self._lists:
            for text in _escaped(value):
                yield partial(self._add_element, node, text, comment)

    def adding_words(self, words: str, comment: str) -> Iterator[Edit]:
        """The edits that add some words of shell: to a list of such words, after a literal, or where a command ends."""
        for node in self._lists:
            if node.lineno < last_line(node):
                for text in [*_escaped(words), *_escaped(words.removeprefix('&& '))]:
                    yield partial(self._add_element, node, text, comment)

        literals = sorted(self._literals, key=lambda literal: not _LEAVES_TESTS_OUT.search(literal.body))
        for literal in literals:
            spaced = f'{words} ' if literal.body.endswith(' ') else f' {words}'
            for text in [*_escaped(spaced), *_escaped(f' {words} ')]:
                yield from _appending(literal, text, comment)
        for literal in literals:
            for operator in _SHELL_OPERATOR.finditer(literal.body):
                for text in _escaped(f' {words}'):
                    yield partial(literal.insert, operator.start(), text, comment)
        for literal in literals:
            for line_end in _LINE_END.finditer(literal.body):
                for text in _escaped(f' {words}'):
                    yield from self._extending_line(literal, line_end.start(), text, comment)

    def extending_expression(self, text: str, comment: str) -> Iterator[Edit]:
        """The edits that add text to the end of a quoted word, such as the expression of -k."""
        for literal in self._literals:
            if literal.body.startswith(('" and ', "' and ")):  # each clause has a line, with shell quotes of its own
                yield from _appending(literal, f'"{text}"', comment)
        for literal in self._literals:
            yield from _appending(literal, text, comment)
        for literal in self._literals:
            for quote in _SHELL_QUOTE.finditer(literal.body):
                yield from self._extending_line(literal, quote.start(), text, comment)
                yield partial(literal.insert, quote.start(), text, comment)

    def replacing_value(self, old: str, new: str) -> Iterator[Edit]:
        for literal in self._literals:
            for match in re.finditer(re.escape(old), literal.body):
                yield partial(literal.replace_body, literal.body[: match.start()] + new + literal.body[match.end() :])

    def removing_option(self, name: str, value: str) -> Iterator[Edit]:
        """The edits that take out an option: with its element of a list, with its line, or from within a literal."""
        option = re.compile(rf""" ?{name}[= ](['"]?){re.escape(value)}\1(?!\S)""")
        for node in self._lists:
            for element in node.elts:
                text = element.value if isinstance(element, ast.Constant) else None
                if isinstance(text, str) and (text == value or option.fullmatch(text)):
                    yield partial(self._remove_element, node, text)
        for literal in self._literals:
            rest, replacements = option.subn('', literal.body)
            if replacements and not rest.strip():
                yield literal.remove
            if replacements:
                yield partial(literal.replace_body, rest)

    def _extending_line(self, literal: Literal, position: int, text: str, comment: str) -> Iterator[Edit]:
        """The edit that puts text into a literal without splitting that, if the line has room."""
        before = literal.body[:position]
        line = self._document.line(literal.line + before.count('\n'))
        if len(line.rstrip()) + len(text) <= MAX_LINE_LENGTH:
            yield partial(literal.replace_body, before + text + literal.body[position:], comment)

    def _add_element(self, node: ast.List, text: str, comment: str) -> None:
        items = Items(self._document, node)
        lines = [' ' * items.indent + repr(piece) for piece in split_string(text, MAX_LINE_LENGTH - items.indent - 1)]
        lines[-1] += ','
        items.add([*comment_lines(comment, items.indent), *lines])
        items.write()

    def _remove_element(self, node: ast.List, text: str) -> None:
        items = Items(self._document, node)
        item = items.find(text)
        if item:
            items.remove(item)
            items.write()


def _appending(literal: Literal, text: str, comment: str) -> Iterator[Edit]:
    if literal.is_in_one_line_assignment:
        yield partial(literal.append_statement, text, comment)
    yield partial(literal.insert, len(literal.body), text, comment)


def _escaped(text: str) -> list[str]:
    """A text with its per cent signs doubled for each `%` that may format it: the easyconfig's, and EasyBuild's."""
    for_easybuild = re.sub(r'%(?!\(\w+\)s)', '%%', text)
    variants = [for_easybuild, text, for_easybuild.replace('%', '%%')]
    return list(dict.fromkeys(variants))
