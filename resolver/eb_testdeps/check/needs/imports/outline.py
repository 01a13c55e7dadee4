"""Find the block structure of Python source, from brackets and indentation alone.

Python's own parser is several times slower, and refuses source that is newer than itself.

The source is first *masked*: strings become runs of `"`, all brackets become round, and comments and the backslashes
that join lines become spaces. The masked text has the same length as the source, so an offset means the same in
both.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from eb_testdeps.check.needs.imports.strings import mask_strings_and_comments
from eb_testdeps.support.errors import InputError

#: Python itself stops at this depth.
MAX_INDENTATION_LEVELS = 100
MAX_STATEMENTS = 200_000

_ROUND_BRACKETS = str.maketrans('[]{}\f', '()() ')
_COMPOUND_KEYWORD = re.compile(r'(?:async\s+)?(if|elif|else|try|except|finally|with|for|while|def|class|match|case)\b')
#: A function's first line, and the following lines that are indented further, are blank, or close a bracket.
_FUNCTION = re.compile(r'^(?P<indent> *)def (?P<name>\w+)\(.*(?:\n(?:(?P=indent)[ )].*| *$))*', re.M)
#: No expression holds these at the start of a line, so they end whatever a stray bracket has left open.
_CERTAIN_STATEMENT = re.compile(r'(?:import|def|class)\s|from\s+[\w.]+\s+import\s')
_BRACKET_OR_COLON = re.compile(r'[()]|:(?!=)')


@dataclass
class Statement:
    """A simple statement, or the header of a compound statement with its body."""

    #: The masked text. A header is without its colon.
    code: str
    #: The offset in the module's text.
    start: int
    #: The keyword of a compound statement, such as `if` or `def`; empty for a simple statement.
    keyword: str = ''
    body: list[Statement] = field(default_factory=list)

    def source(self, text: str) -> str:
        """The statement as it is written in the module's text."""
        return text[self.start : self.start + len(self.code)]


class _OpenBlock(NamedTuple):
    #: The indentation of the header.
    column: int
    header: Statement


def outline(text: str, name: str, keep_body: Callable[[str, str], bool]) -> Statement:
    """A module as a tree of statements. `name` is what errors call the file.

    Most of the time goes into the bodies of functions. So `keep_body` is given each function's name and masked code,
    and a function for which it returns False may be left empty.
    """
    masked = mask_strings_and_comments(text).translate(_ROUND_BRACKETS).replace('\\\n', '  ')
    masked = _FUNCTION.sub(functools.partial(_blank_function_body, keep_body), masked)
    module = Statement('', start=0, keyword='module')
    open_blocks = [_OpenBlock(column=-1, header=module)]
    statement_count = 0
    for line_start, line in _logical_lines(masked):
        statement_count += 1 + line.count(';')
        if statement_count > MAX_STATEMENTS:
            raise InputError(f'{name}: more than {MAX_STATEMENTS:,} statements')

        indent = len(line) - len(line.lstrip())
        column = indent
        if '\t' in line:
            column = len(line[:indent].expandtabs())
        while open_blocks[-1].column >= column:
            open_blocks.pop()

        code = line.strip()
        start = line_start + indent
        if compound := _COMPOUND_KEYWORD.match(code):
            colon = _colon_of_header(code)
            if colon is not None:
                header = Statement(code[:colon], start, keyword=compound[1])
                open_blocks[-1].header.body.append(header)
                open_blocks.append(_OpenBlock(column, header))
                if len(open_blocks) > MAX_INDENTATION_LEVELS:
                    line_number = text.count('\n', 0, start) + 1
                    raise InputError(f'{name}:{line_number}: more than {MAX_INDENTATION_LEVELS} levels of indentation')
                # The body may follow on the same line.
                code = code[colon + 1 :]
                start += colon + 1
        if code:
            _add_simple_statements(open_blocks[-1].header, code, start)
    return module


def _add_simple_statements(parent: Statement, code: str, start: int) -> None:
    for part in code.split(';'):
        stripped = part.strip()
        if stripped:
            parent.body.append(Statement(stripped, start + part.index(stripped[0])))
        start += len(part) + 1


def _blank_function_body(keep_body: Callable[[str, str], bool], function: re.Match[str]) -> str:
    """A function's code, or a bare header that is padded to the same length, so that all offsets stay valid."""
    code = function[0]
    header = f'{function["indent"]}def {function["name"]}():'
    is_whole_function = code.count('(') == code.count(')')
    if is_whole_function and len(code) > len(header) and not keep_body(function['name'], code):
        return header.ljust(len(code))
    return code


def _logical_lines(masked: str) -> Iterator[tuple[int, str]]:
    """Join the lines that brackets continue. Yields each line that is not blank, after its offset."""
    start = 0
    end = 0
    open_brackets = 0
    for line in masked.split('\n'):
        if open_brackets > 0 and _CERTAIN_STATEMENT.match(line):
            start = end
            open_brackets = 0
        end += len(line) + 1
        open_brackets += line.count('(') - line.count(')')
        if open_brackets <= 0:
            logical_line = masked[start : end - 1]
            if logical_line and not logical_line.isspace():
                yield start, logical_line
            start = end
            open_brackets = 0


def _colon_of_header(code: str) -> int | None:
    """The offset of the colon that ends a compound statement's header; None for a line such as `match = 1`."""
    if code.endswith(':'):
        return len(code) - 1
    open_brackets = 0
    for match in _BRACKET_OR_COLON.finditer(code):
        if match[0] == '(':
            open_brackets += 1
        elif match[0] == ')':
            open_brackets -= 1
        elif open_brackets == 0:
            return match.start()
    return None
