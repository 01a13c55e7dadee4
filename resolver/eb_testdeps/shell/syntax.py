"""The shell's syntax: split a string into simple commands, and expand their words, without running anything."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from eb_testdeps.support.errors import InputError

#: Stands for text that only running the command would tell, such as the output of `$(nproc)`.
UNKNOWN = '\ue000'
MAX_COMMAND_CHARS = 1 << 20
MAX_NESTING = 50
#: The start of `NAME=value` or `NAME+=value`.
ASSIGNMENT = re.compile(r'([A-Za-z_]\w*)(\+?)=')

_BLANK = re.compile(r'(?:[ \t\r]|\\\n)*(?:#[^\n]*)?')
_REDIRECT = re.compile(r'\d*(?:<<<|<<-?|>>|>&|<&|>\||[<>])(?!\()|&>>?')
_HERE_DOCUMENT = re.compile(r'\d*<<-?')
_OPERATOR = re.compile(r'&&|\|\||\|&|;;|[;|&()\n]')
_ORDINARY_CHARACTERS = re.compile(r'[^\s;|&()<>\'"`$\\]+')
#: A piece of a word: an escaped character, a variable, a run of ordinary characters, or any single character.
_PIECE = re.compile(r'\\.|\$\{\w+\}|\$[A-Za-z_]\w*|\$[0-9@*#?$!]|[^\\\'"`$]+|.', re.S)
_BRACE_EXPANSION = re.compile(r'\{[^{}]*(,|\.\.)[^{}]*\}')
_COMMAND_SUBSTITUTION = re.compile(r'`|\$\((?!\()')
_CLOSERS = {'(': ')', '{': '}', '"': '"', "'": "'", '`': '`'}

#: An EasyBuild template. Its brackets would be read as a subshell, so a template is replaced before a text is split.
_TEMPLATE = re.compile(r'%\((\w+)\)s')
_TEMPLATE_START = '\ue001'
_TEMPLATE_END = '\ue002'


class Redirect(NamedTuple):
    """A redirection, such as `2> errors.log`."""

    operator: str
    target: str


@dataclass(frozen=True)
class Step:
    """One simple command, with its words as they are written."""

    #: The operator in front of the step, such as `&&`. A line break counts as `;`.
    before: str
    words: tuple[str, ...]
    redirects: tuple[Redirect, ...]
    #: The number of subshells around the step.
    depth: int
    #: The number of those subshells that are also around the previous step.
    shared_depth: int
    #: The step's offsets in the command's text.
    start: int
    end: int

    @property
    def program(self) -> str:
        """The first word; empty if the step is only a redirection."""
        return self.words[0] if self.words else ''

    @property
    def text(self) -> str:
        """The words, without the redirections."""
        return ' '.join(self.words)

    @property
    def has_substitution(self) -> bool:
        """Whether the step may run a further command, to use its output."""
        return bool(_COMMAND_SUBSTITUTION.search(self.text))


class _Token(NamedTuple):
    kind: Literal['word', 'redirect', 'operator']
    text: str
    position: int


class _Piece(NamedTuple):
    """A piece of a word, after expansion."""

    value: str
    #: The offset in the word behind the piece.
    end: int
    #: The value comes from a variable or a command, so the shell splits it at white space unless it is quoted.
    is_substituted: bool = False


def split(text: str) -> list[Step]:
    """The simple commands of a shell string. Raises InputError for syntax that cannot be followed."""
    if len(text) > MAX_COMMAND_CHARS:
        raise InputError(f'the command is longer than {MAX_COMMAND_CHARS:,} characters')
    splitter = _Splitter()
    for token in list(_tokens(text)):
        splitter.add(token)
    splitter.end_step(len(text))
    return splitter.steps


def operators_in(text: str) -> set[str]:
    """The operators that stand outside quotes. Raises InputError for a quote that is not closed."""
    return {token.text for token in _tokens(text) if token.kind == 'operator'}


def inner_texts(word: str) -> Iterator[str]:
    """The texts between a word's quotes and in its substitutions. Each of them may be a shell command itself."""
    position = 0
    while position < len(word):
        if word[position] == '\\':
            position += 2
        elif word[position] in '\'"`(':
            end = _end_of_pair(word, position)
            yield word[position + 1 : end - 1]
            position = end
        elif word.startswith('${', position):
            end = _end_of_pair(word, position + 1)
            yield word[position + 2 : end - 1].partition('-')[2]  # the default in ${LAUNCHER:-mpirun}
            position = end
        else:
            position += 1


def expand(word: str, variables: Mapping[str, str], unset: str) -> list[str]:
    """The arguments that a word becomes: without its quotes, with its variables filled in, and split into fields.

    `unset` is the value of a variable that is not in `variables`.
    """
    return _expand(word, variables, unset, split_fields=True)


def value_of(word: str, variables: Mapping[str, str], unset: str) -> str:
    """A word expanded to a single string, as on the right of an assignment."""
    return _expand(word, variables, unset, split_fields=False)[0]


def mask_templates(text: str) -> str:
    """Turn each EasyBuild template into a plain word, which `unmask_templates` can turn back."""
    return _TEMPLATE.sub(rf'{_TEMPLATE_START}\1{_TEMPLATE_END}', text)


def unmask_templates(text: str) -> str:
    return text.replace(_TEMPLATE_START, '%(').replace(_TEMPLATE_END, ')s')


def with_templates_unknown(text: str) -> str:
    """The text with `UNKNOWN` in place of each EasyBuild template that is still in it."""
    return _TEMPLATE.sub(UNKNOWN, text)


class _Splitter:
    """Groups tokens into steps."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._depth = 0
        # The parts of the step that is being read.
        self._before = ';'
        self._words: list[str] = []
        self._redirects: list[Redirect] = []
        self._shared_depth = 0
        self._start = 0
        #: A redirection's operator, while its target is still to come.
        self._pending_redirect = ''

    def add(self, token: _Token) -> None:
        if token.kind == 'word':
            self._add_word(token)
        elif token.kind == 'redirect':
            if _HERE_DOCUMENT.fullmatch(token.text):
                raise InputError('the command has a here-document')
            self._pending_redirect = token.text
        else:
            self.end_step(token.position)
            self._add_operator(token.text)

    def end_step(self, position: int) -> None:
        if not self._words and not self._redirects:
            return
        step = Step(
            before=self._before,
            words=tuple(self._words),
            redirects=tuple(self._redirects),
            depth=self._depth,
            shared_depth=self._shared_depth,
            start=self._start,
            end=position,
        )
        self.steps.append(step)
        self._before = ';'
        self._words = []
        self._redirects = []
        self._shared_depth = self._depth

    def _add_word(self, token: _Token) -> None:
        if self._pending_redirect:
            self._redirects.append(Redirect(self._pending_redirect, token.text))
            self._pending_redirect = ''
            return
        if not self._words:
            self._start = token.position
        self._words.append(token.text)

    def _add_operator(self, operator: str) -> None:
        if operator == '(':
            self._depth += 1
            if self._depth > MAX_NESTING:
                raise InputError(f'the command is nested more than {MAX_NESTING} deep')
        elif operator == ')':
            self._depth = max(0, self._depth - 1)
            self._shared_depth = min(self._shared_depth, self._depth)
        elif operator == '|&':
            self._before = '|'
        elif operator != '\n':  # a line break after && or | continues the list
            self._before = operator


def _tokens(text: str) -> Iterator[_Token]:
    position = 0
    while True:
        if blank := _BLANK.match(text, position):
            position = blank.end()
        if position >= len(text):
            return
        token = _token_at(text, position)
        yield token
        position += len(token.text)


def _token_at(text: str, position: int) -> _Token:
    if redirect := _REDIRECT.match(text, position):
        return _Token('redirect', redirect[0], position)
    if operator := _OPERATOR.match(text, position):
        return _Token('operator', operator[0], position)
    return _Token('word', text[position : _end_of_word(text, position)], position)


def _end_of_word(text: str, position: int) -> int:
    while position < len(text):
        if ordinary := _ORDINARY_CHARACTERS.match(text, position):
            position = ordinary.end()
        elif text[position] in '\'"`':
            position = _end_of_pair(text, position)
        elif text.startswith(('$(', '${', '<(', '>('), position):
            position = _end_of_pair(text, position + 1)
        elif text[position] in ' \t\r\n;|&()<>':
            break
        elif text[position] == '\\':
            position += 2
        else:
            position += 1
    return min(position, len(text))


def _end_of_pair(text: str, start: int) -> int:
    """The offset behind the quote or bracket that closes the one at `start`."""
    openers = [text[start]]
    position = start
    while openers:
        position += 1
        if position >= len(text):
            raise InputError(f'the command has an unclosed {text[start]} at character {start + 1}')
        char = text[position]
        inside = openers[-1]
        if char == _CLOSERS[inside]:
            openers.pop()
        elif char == '\\' and inside != "'":
            position += 1
        elif _opens_pair(char, previous=text[position - 1], inside=inside):
            openers.append(char)
            if len(openers) > MAX_NESTING:
                raise InputError(f'the command is nested more than {MAX_NESTING} deep')
    return position + 1


def _opens_pair(char: str, previous: str, inside: str) -> bool:
    """Whether a character opens a further quote or bracket, within the quote or bracket `inside`."""
    if inside == '"':
        return previous == '$' and char in '({'
    return inside in '({' and char in _CLOSERS


def _expand(word: str, variables: Mapping[str, str], unset: str, split_fields: bool) -> list[str]:
    fields = ['']
    in_double_quotes = False
    has_quotes = False
    position = 0
    while position < len(word):
        if word[position] == '"':
            in_double_quotes = not in_double_quotes
            has_quotes = True
            position += 1
        elif word[position] == "'" and not in_double_quotes:
            end = _end_of_pair(word, position)
            fields[-1] += word[position + 1 : end - 1]
            has_quotes = True
            position = end
        else:
            piece = _expand_piece(word, position, variables, unset, in_double_quotes)
            if piece.is_substituted and split_fields and not in_double_quotes:
                first, *rest = re.split(r'\s+', piece.value)
                fields[-1] += first
                fields += rest
            else:
                fields[-1] += piece.value
            position = piece.end
    if any(fields):
        return [field for field in fields if field]
    # An empty word is an argument only if it is quoted.
    if split_fields and not has_quotes:
        return []
    return ['']


def _expand_piece(word: str, start: int, variables: Mapping[str, str], unset: str, in_double_quotes: bool) -> _Piece:
    match = _PIECE.match(word, start)
    text = match[0] if match else word[start]
    end = start + len(text)
    if text == '`':
        return _substitution(word, start, _end_of_pair(word, start), variables)
    if text == '$' and word.startswith(('(', '{'), end):
        return _substitution(word, start, _end_of_pair(word, end), variables)
    if text.startswith('$') and len(text) > 1:
        name = text.strip('${}')
        if not name.isidentifier():  # such as $1 or $?
            return _Piece(UNKNOWN, end, is_substituted=True)
        return _Piece(variables.get(name, unset), end, is_substituted=True)
    if text.startswith('\\') and len(text) > 1:
        escaped = text[1]
        if not in_double_quotes or escaped in '$`"\\\n':
            return _Piece(escaped.strip('\n'), end)
    if not in_double_quotes and _BRACE_EXPANSION.search(text):
        return _Piece(UNKNOWN, end)
    return _Piece(text, end)


def _substitution(word: str, start: int, end: int, variables: Mapping[str, str]) -> _Piece:
    """The value of `$(...)`, of backticks, or of `${...}` with an operator. Only the output of `pwd` is known."""
    value = UNKNOWN
    if word[start:end] in ('$(pwd)', '`pwd`'):
        value = variables.get('PWD', UNKNOWN)
    return _Piece(value, end, is_substituted=True)
