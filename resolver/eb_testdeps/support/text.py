"""Format numbers, lists and foreign text for the messages that we print."""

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
    if number != 1:
        noun = plural or noun + 's'
    return f'{number:,} {noun}'


def some(items: Iterable[str], limit: int = 3) -> str:
    """The first few items, and how many were left out, as in 'a, b, c and 2 more'."""
    all_items = list(items)
    text = ', '.join(all_items[:limit])
    if len(all_items) > limit:
        text += f' and {len(all_items) - limit:,} more'
    return text


def joined(separator: str, *parts: str | None) -> str:
    """Join the parts that are not empty."""
    return separator.join(part for part in parts if part)


def uncoloured(text: str) -> str:
    """Remove a terminal's colour codes."""
    if '\x1b' not in text:  # much faster than the pattern
        return text
    return _COLOUR.sub('', text)


def printable(text: str) -> str:
    """Make text safe for a terminal and for XML: remove colours, and escape control characters and stray bytes."""
    return _UNPRINTABLE.sub(_escaped, uncoloured(text))


def one_line(text: str, width: int = 200) -> str:
    """Make text printable, put it on one line, and cut it to a width."""
    line = printable(' '.join(text.strip().splitlines()))
    if len(line) <= width:
        return line
    return line[: width - 3] + '...'


def duration(seconds: float) -> str:
    """A time in the unit that suits it, as in '45 s' or '2.5 h'."""
    if seconds < 120:
        return f'{seconds:.0f} s'
    if seconds < 7200:
        return f'{seconds / 60:.0f} min'
    return f'{seconds / 3600:.1f} h'


def closest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The choice that a misspelt word was probably meant to be, or None."""
    matches = difflib.get_close_matches(word, list(choices), n=1, cutoff=cutoff)
    return matches[0] if matches else None


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A suggestion to put at the end of a message; empty if no choice is close."""
    match = closest(word, choices)
    if not match:
        return ''
    return f' (did you mean {match!r}?)'


def _escaped(match: re.Match[str]) -> str:
    literal = ascii(match[0])
    return literal[1:-1]  # without the quotes
