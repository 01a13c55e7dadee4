"""The block structure of Python source, from brackets and indentation alone.

Python's own parser is several times slower, and refuses source that is newer than itself.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from eb_testdeps.support.errors import InputError

#: Python itself stops at this depth.
MAX_INDENTATION_LEVELS = 100
MAX_STATEMENTS = 200_000

_STRING_OR_COMMENT = re.compile(
    r'#[^\n]*'
    r'|"""[^"\\]*(?:(?:\\.|"(?!""))[^"\\]*)*(?:"""|\Z)'
    r"|'''[^'\\]*(?:(?:\\.|'(?!''))[^'\\]*)*(?:'''|\Z)"
    r'|"[^"\\\n]*(?:\\.[^"\\\n]*)*"?'
    r"|'[^'\\\n]*(?:\\.[^'\\\n]*)*'?",
    re.S,
)
_BRACKETS = str.maketrans('[]{}\f', '()() ')
_COMPOUND = re.compile(r'(?:async\s+)?(if|elif|else|try|except|finally|with|for|while|def|class|match|case)\b')
#: Its first line; and those that are indented further, are blank, or close a bracket.
_FUNCTION = re.compile(r'^( *)def (\w+)\(.*(?:\n(?:\1[ )].*| *$))*', re.M)
# No expression holds these at the start of a line, so they end whatever a stray bracket has left open.
_RESTART = re.compile(r'(?:import|def|class)\s|from\s+[\w.]+\s+import\s')


@dataclass
class Statement:
    """A simple statement, or the header of a compound one with its body."""

    #: The source with its strings blanked to quotes, its comments to spaces, and every bracket made round.
    code: str
    start: int
    #: For a compound statement: `if`, `def` and so on.
    keyword: str = ''
    body: list[Statement] = field(default_factory=list)

    def source(self, text: str) -> str:
        """The statement as it is written in the module's text."""
        return text[self.start : self.start + len(self.code)]


def outline(text: str, name: str, matters: Callable[[str, str], bool]) -> Statement:
    """A module as a tree of statements. `name` is what errors call the file.

    A function keeps its body only if it `matters`, by its name and its code. Most of the time goes into those bodies.
    """
    masked = _STRING_OR_COMMENT.sub(_blank, text).translate(_BRACKETS)
    masked = _FUNCTION.sub(functools.partial(_emptied, matters), masked)
    module = Statement('', 0, 'module')
    open_blocks = [(-1, module)]
    statements = 0
    for start, line in _logical_lines(masked):
        statements += 1 + line.count(';')
        if statements > MAX_STATEMENTS:
            raise InputError(f'{name}: more than {MAX_STATEMENTS:,} statements')
        code = line.lstrip()
        indent = len(line) - len(code)
        column = len(line[:indent].expandtabs()) if '\t' in line else indent
        while open_blocks[-1][0] >= column:
            open_blocks.pop()
        parent, start, code = open_blocks[-1][1], start + indent, code.rstrip()
        compound = _COMPOUND.match(code)
        colon = _header_end(code) if compound else -1
        if compound and colon > 0:
            header = Statement(code[:colon], start, compound[1])
            parent.body.append(header)
            open_blocks.append((column, header))
            if len(open_blocks) > MAX_INDENTATION_LEVELS:
                line_number = text.count('\n', 0, start) + 1
                raise InputError(f'{name}:{line_number}: more than {MAX_INDENTATION_LEVELS} levels of indentation')
            parent, start, code = header, start + colon + 1, code[colon + 1 :]
        for part in code.split(';') if code else ():
            simple = part.strip()
            if simple:
                parent.body.append(Statement(simple, start + part.index(simple[0])))
            start += len(part) + 1
    return module


def _blank(match: re.Match[str]) -> str:
    return (' ' if match[0][0] == '#' else '"') * len(match[0])


def _emptied(matters: Callable[[str, str], bool], function: re.Match[str]) -> str:
    """It keeps its length, so that all else keeps its place."""
    code, indent, name = function[0], function[1], function[2]
    header = f'{indent}def {name}():'
    is_whole = code.count('(') == code.count(')') and len(code) > len(header) and not code.endswith('\\')
    return header.ljust(len(code)) if is_whole and not matters(name, code) else code


def _logical_lines(masked: str) -> Iterator[tuple[int, str]]:
    start = end = depth = 0
    for line in masked.split('\n'):
        if depth > 0 and _RESTART.match(line):
            start, depth = end, 0
        end += len(line) + 1
        depth += line.count('(') - line.count(')')
        if depth <= 0 and not line.endswith('\\'):
            logical = masked[start : end - 1]
            if logical and not logical.isspace():
                yield start, logical
            start, depth = end, 0


def _header_end(code: str) -> int:
    """The position of the colon that ends a compound statement's header."""
    if code.endswith(':'):
        return len(code) - 1
    depth = 0
    for match in re.finditer(r'[()]|:(?!=)', code):
        depth += {'(': 1, ')': -1}.get(match[0], 0)
        if match[0] == ':' and depth == 0:
            return match.start()
    return -1
