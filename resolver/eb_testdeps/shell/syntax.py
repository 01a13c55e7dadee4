"""Split a shell string into simple commands, without running any of it.

EasyBuild's templates in shell text. The brackets of `%(name)s` would look like a subshell.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from eb_testdeps.support.errors import InputError

#: Stands for text that only running the command would tell, such as the output of `$(nproc)`.
UNKNOWN = '\ue000'
MAX_COMMAND_CHARS = 1 << 20
MAX_NESTING = 50

_BLANK = re.compile(r'(?:[ \t\r]|\\\n)*(?:#[^\n]*)?')
_REDIRECT = re.compile(r'\d*(?:<<<|<<-?|>>|>&|<&|>\||[<>])(?!\()|&>>?')
_OPERATOR = re.compile(r'&&|\|\||\|&|;;|[;|&()\n]')
_PLAIN = re.compile(r'[^\s;|&()<>\'"`$\\]+')
_PIECE = re.compile(r'\\.|\$\{\w+\}|\$[A-Za-z_]\w*|\$[0-9@*#?$!]|[^\\\'"`$]+|.', re.S)
_CLOSERS = {'(': ')', '{': '}', '"': '"', "'": "'", '`': '`'}
ASSIGNMENT = re.compile(r'([A-Za-z_]\w*)(\+?)=')


class _Token(NamedTuple):
    #: 'word', 'redirect' or 'operator'.
    kind: str
    text: str
    position: int


@dataclass(frozen=True)
class Step:
    """One simple command, with its words as they are written."""

    #: The operator in front of it.
    before: str
    words: tuple[str, ...]
    #: Pairs of operator and target.
    redirects: tuple[tuple[str, str], ...]
    #: How many subshells are around it, and how many of those are around the step before it too.
    depth: int
    shared_depth: int
    #: Where it lies in the text.
    start: int
    end: int

    @property
    def program(self) -> str:
        """Its first word; nothing if it is only a redirection."""
        return self.words[0] if self.words else ''

    @property
    def has_substitution(self) -> bool:
        """Whether it may run a further command, to use its output."""
        return bool(re.search(r'`|\$\((?!\()', self.text))

    @property
    def text(self) -> str:
        """Its words, without the redirections."""
        return ' '.join(self.words)


def split(text: str) -> list[Step]:
    """The simple commands of a shell string. Raises InputError for what cannot be followed."""
    if len(text) > MAX_COMMAND_CHARS:
        raise InputError(f'the command is longer than {MAX_COMMAND_CHARS:,} characters')
    commands: list[Step] = []
    words: list[str] = []
    redirects: list[tuple[str, str]] = []
    before, pending, depth, start = ';', '', 0, 0
    shared_depth = 0
    for kind, token, position in [*_tokens(text), _Token('operator', ';', len(text))]:
        if kind == 'redirect':
            if re.fullmatch(r'\d*<<-?', token):
                raise InputError('the command has a here-document')
            pending = token
        elif kind == 'word' and pending:
            redirects.append((pending, token))
            pending = ''
        elif kind == 'word':
            if not words:
                start = position
            words.append(token)
        else:
            if words or redirects:
                step = Step(before, tuple(words), tuple(redirects), depth, shared_depth, start, position)
                commands.append(step)
                shared_depth = depth
                words, redirects, before = [], [], ';'
            if token in '()':
                depth = max(0, depth + (1 if token == '(' else -1))
                shared_depth = min(shared_depth, depth)
                if depth > MAX_NESTING:
                    raise InputError(f'the command is nested more than {MAX_NESTING} deep')
            elif token != '\n':  # a line break after && or | continues the list
                before = '|' if token == '|&' else token
    return commands


def operators_in(text: str) -> set[str]:
    """The operators that stand outside quotes. Raises InputError for a quote that is not closed."""
    return {token.text for token in _tokens(text) if token.kind == 'operator'}


def inner_texts(word: str) -> Iterator[str]:
    """What stands between a word's quotes, and in its substitutions. Each may be shell text of its own."""
    position = 0
    while position < len(word):
        if word[position] == '\\':
            position += 2
        elif word[position] in '\'"`(':
            end = _closing(word, position)
            yield word[position + 1 : end - 1]
            position = end
        elif word.startswith('${', position):
            end = _closing(word, position + 1)
            yield word[position + 2 : end - 1].partition('-')[2]  # the default in ${LAUNCHER:-mpirun}
            position = end
        else:
            position += 1


def _tokens(text: str) -> Iterator[_Token]:
    position = 0
    while True:
        blank = _BLANK.match(text, position)
        position = blank.end() if blank else position
        if position >= len(text):
            return
        if match := _REDIRECT.match(text, position):
            kind, end = 'redirect', match.end()
        elif match := _OPERATOR.match(text, position):
            kind, end = 'operator', match.end()
        else:
            kind, end = 'word', _word_end(text, position)
        yield _Token(kind, text[position:end], position)
        position = end


def _word_end(text: str, position: int) -> int:
    while position < len(text):
        if plain := _PLAIN.match(text, position):
            position = plain.end()
        elif text[position] in '\'"`':
            position = _closing(text, position)
        elif text.startswith(('$(', '${', '<(', '>('), position):
            position = _closing(text, position + 1)
        elif text[position] in ' \t\r\n;|&()<>':
            break
        else:
            position += 2 if text[position] == '\\' else 1
    return min(position, len(text))


def _closing(text: str, position: int) -> int:
    """The position after the partner of the quote or bracket at `position`."""
    opened, stack = position, [text[position]]
    while stack:
        position += 1
        if position >= len(text):
            raise InputError(f'the command has an unclosed {text[opened]} at character {opened + 1}')
        char, inside = text[position], stack[-1]
        if char == _CLOSERS[inside]:
            stack.pop()
        elif char == '\\' and inside != "'":
            position += 1
        elif _opens(char, text[position - 1], inside):
            stack.append(char)
            if len(stack) > MAX_NESTING:
                raise InputError(f'the command is nested more than {MAX_NESTING} deep')
    return position + 1


def _opens(char: str, previous: str, inside: str) -> bool:
    """Whether a character starts something new within a bracket or a quote."""
    if inside == '"':
        return previous == '$' and char in '({'
    return inside in '({' and char in _CLOSERS


def value_of(word: str, variables: Mapping[str, str], unset: str) -> str:
    """A word as one string, as on the right of an assignment."""
    return expand(word, variables, unset, fields=False)[0]


def expand(word: str, variables: Mapping[str, str], unset: str = '', fields: bool = True) -> list[str]:
    """A word without its quotes and with its variables filled in; with `fields`, split as the shell splits it.

    `unset` is the value of a variable that is not given.
    """
    results, quoted, had_quotes, position = [''], False, False, 0
    while position < len(word):
        char = word[position]
        if char == '"':
            quoted, had_quotes, position = not quoted, True, position + 1
        elif char == "'" and not quoted:
            end = _closing(word, position)
            results[-1] += word[position + 1 : end - 1]
            had_quotes, position = True, end
        else:
            value, expanded, position = _piece(word, position, variables, unset, quoted)
            first, *others = re.split(r'\s+', value) if expanded and fields and not quoted else [value]
            results[-1] += first
            results += others
    if any(results):
        return [result for result in results if result]
    return [''] if had_quotes or not fields else []


def _piece(word: str, position: int, variables: Mapping[str, str], unset: str, quoted: bool) -> tuple[str, bool, int]:
    """The value of the next piece of a word, whether it is an expansion, and where it ends."""
    match = _PIECE.match(word, position)
    piece = match[0] if match else word[position]
    end = position + len(piece)
    if piece == '`' or piece == '$' and word.startswith(('(', '{'), end):
        end = _closing(word, position if piece == '`' else end)
        return variables.get('PWD', UNKNOWN) if word[position:end] in ('$(pwd)', '`pwd`') else UNKNOWN, True, end
    if piece.startswith('$') and len(piece) > 1:
        name = piece.strip('${}')
        return variables.get(name, unset) if name.isidentifier() else UNKNOWN, True, end
    if piece.startswith('\\') and len(piece) > 1 and (not quoted or piece[1] in '$`"\\\n'):
        return piece[1].strip('\n'), False, end
    if not quoted and re.search(r'\{[^{}]*(,|\.\.)[^{}]*\}', piece):  # brace expansion
        return UNKNOWN, False, end
    return piece, False, end


_TEMPLATE = re.compile(r'%\((\w+)\)s')
_OPEN, _CLOSE = '\ue001', '\ue002'


def masked(text: str) -> str:
    """The text with each template as a plain word."""
    return _TEMPLATE.sub(rf'{_OPEN}\1{_CLOSE}', text)


def unmasked(text: str) -> str:
    """Undo `masked`."""
    return text.replace(_OPEN, '%(').replace(_CLOSE, ')s')


def with_templates_unknown(text: str) -> str:
    """The text with `UNKNOWN` for each template that is still in it."""
    return _TEMPLATE.sub(UNKNOWN, text)
