"""Find the strings and comments in Python source of any version.

From Python 3.12 on, a field of an f-string may hold any code: strings in the same quotes, comments and line breaks.
"""

from __future__ import annotations

import re

_STRING_OR_COMMENT = re.compile(
    r'#[^\n]*'
    r'|"""[^"\\]*(?:(?:\\.|"(?!""))[^"\\]*)*(?:"""|\Z)'
    r"|'''[^'\\]*(?:(?:\\.|'(?!''))[^'\\]*)*(?:'''|\Z)"
    r'|"[^"\\\n]*(?:\\.[^"\\\n]*)*"?'
    r"|'[^'\\\n]*(?:\\.[^'\\\n]*)*'?",
    re.S,
)
#: The prefix of an f-string, or of a template string from Python 3.14, at the end of a text.
_PREFIX_WITH_FIELDS = re.compile(r'(?<!\w)(?:[ft]r?|r[ft])\Z', re.I)
#: What matters in the text between fields. A backslash does not escape a brace, but `\N{...}` names a character.
_IN_TEXT = re.compile(r"""\\N\{[\w -]+\}|\\[^{}]|["'{}\n]""", re.S)
_IN_FIELD = re.compile(r"""["'#:()\[\]{}]""")


class _UnclosedError(Exception):
    """An f-string or one of its fields has no end."""


def mask_strings_and_comments(text: str) -> str:
    """A text of the same length, in which strings are runs of `"`, and comments are spaces."""
    pieces = []
    position = 0
    is_valid_so_far = True
    while match := _STRING_OR_COMMENT.search(text, position):
        start, end = match.span()
        if is_valid_so_far and _has_fields(text, match):
            try:
                end = _end_of_f_string(text, start)
            except (_UnclosedError, RecursionError):
                is_valid_so_far = False  # each further one might be followed to the end of the text too
        filler = ' ' if text[start] == '#' else '"'
        pieces += [text[position:start], filler * (end - start)]
        position = end
    return ''.join([*pieces, text[position:]])


def _has_fields(text: str, string: re.Match[str]) -> bool:
    start = string.start()
    if text[start] == '#' or '{' not in string[0]:
        return False
    return _PREFIX_WITH_FIELDS.search(text, max(start - 2, 0), start) is not None


def _end_of_f_string(text: str, start: int) -> int:
    """The offset behind the closing quotes. `start` is that of the opening ones."""
    quotes = text[start]
    if text.startswith(quotes * 3, start):
        quotes *= 3
    position = start + len(quotes)
    while match := _IN_TEXT.search(text, position):
        position = match.end()
        if text.startswith(quotes, match.start()):
            return match.start() + len(quotes)
        if match[0] == '\n' and len(quotes) == 1:
            break
        if match[0] == '{' and text.startswith('{', position):
            position += 1
        elif match[0] == '{':
            position = _end_of_field(text, position)
    raise _UnclosedError


def _end_of_field(text: str, position: int) -> int:
    """The offset behind the brace that closes the field whose code starts at `position`."""
    open_brackets = 0
    while match := _IN_FIELD.search(text, position):
        position = match.end()
        if inner := _STRING_OR_COMMENT.match(text, match.start()):
            position = _end_of_f_string(text, inner.start()) if _has_fields(text, inner) else inner.end()
        elif match[0] in '([{':
            open_brackets += 1
        elif match[0] == ':':
            if not open_brackets:
                return _end_of_format(text, position)
        elif open_brackets:
            open_brackets -= 1
        else:
            return position
    raise _UnclosedError


def _end_of_format(text: str, position: int) -> int:
    """A field's format, as in `{number:#{width}x}`, is text again, and may have fields of its own."""
    while match := _IN_TEXT.search(text, position):
        position = match.end()
        if match[0] == '}':
            return position
        if match[0] == '{':
            position = _end_of_field(text, position)
    raise _UnclosedError
