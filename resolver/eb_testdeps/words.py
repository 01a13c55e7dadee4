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
    return f'{number:,} {noun if number == 1 else plural or noun + "s"}'


def some(items: Iterable[str], limit: int = 3) -> str:
    """The first few items, and how many were left out."""
    listed = list(items)
    more = f' and {len(listed) - limit:,} more' if len(listed) > limit else ''
    return ', '.join(listed[:limit]) + more


def uncoloured(text: str) -> str:
    return _COLOUR.sub('', text) if '\x1b' in text else text


def printable(text: str) -> str:
    """Text that is safe on a terminal and in XML: no colours, and control characters or stray bytes as escapes."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], uncoloured(text))


def one_line(text: str, width: int = 200) -> str:
    line = printable(' '.join(text.strip().splitlines()))
    return line if len(line) <= width else line[: width - 3] + '...'


def duration(seconds: float) -> str:
    if seconds < 120:
        return f'{seconds:.0f} s'
    return f'{seconds / 60:.0f} min' if seconds < 7200 else f'{seconds / 3600:.1f} h'


def closest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    return next(iter(difflib.get_close_matches(word, list(choices), 1, cutoff)), None)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    match = closest(word, choices)
    return f' (did you mean {match!r}?)' if match else ''
