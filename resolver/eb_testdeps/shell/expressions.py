"""An expression of -k or -m that has lost its quotes, so that pytest takes its further words for paths."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

_JOINING = ('and', 'or')


def with_its_quotes(args: Sequence[str]) -> str | None:
    """The first such option of a pytest call, as it should be written; None if there is none."""
    for position, option in enumerate(args):
        if option in ('-k', '-m'):
            words = _expression(args[position + 1 :])
            if len(words) > 1:
                return f'{option} {shlex.quote(" ".join(words))}'
    return None


def _expression(words: Sequence[str]) -> Sequence[str]:
    """The words at the start that make up one expression."""
    for length in range(1, len(words)):
        if words[length - 1] not in (*_JOINING, 'not') and words[length] not in _JOINING:
            return words[:length]
    return words
