"""Small helpers for the sentences that we print."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable

_COLOUR = re.compile(r'\x1b\[[0-9;?]*[A-Za-z]')
_UNPRINTABLE = re.compile(
    '[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]'
)


def count(number: int, noun: str, plural: str | None = None) -> str:
    """A number with its noun, as in '1 test' and '1,200 tests'."""
    return f'{number:,} {noun if number == 1 else plural or noun + "s"}'


def some(items: Iterable[str], limit: int = 3) -> str:
    """The first few items, and how many were left out."""
    listed = list(items)
    more = f' and {len(listed) - limit:,} more' if len(listed) > limit else ''
    return ', '.join(listed[:limit]) + more


def joined(separator: str, *parts: str | None) -> str:
    """The parts that are not empty, with a separator between them."""
    return separator.join(part for part in parts if part)


def uncoloured(text: str) -> str:
    """Text without a terminal's colour codes."""
    return _COLOUR.sub('', text) if '\x1b' in text else text


def printable(text: str) -> str:
    """Text that is safe on a terminal and in XML: no colours, and control characters or stray bytes as escapes."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], uncoloured(text))


def one_line(text: str, width: int = 200) -> str:
    """Printable text on one line, cut to a width."""
    line = printable(' '.join(text.strip().splitlines()))
    return line if len(line) <= width else line[: width - 3] + '...'


def duration(seconds: float) -> str:
    """A time in the unit that suits it."""
    if seconds < 120:
        return f'{seconds:.0f} s'
    if seconds < 7200:
        return f'{seconds / 60:.0f} min'
    return f'{seconds / 3600:.1f} h'


def closest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The choice that a misspelt word was probably meant to be, or None."""
    return next(iter(difflib.get_close_matches(word, list(choices), 1, cutoff)), None)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A suggestion to put at the end of a message; nothing if no choice is close."""
    match = closest(word, choices)
    return f' (did you mean {match!r}?)' if match else ''
