"""A test's result, with its message and traceback cut to a size that suits the ledger."""

from __future__ import annotations

import re
from typing import NamedTuple

_MAX_MESSAGE_CHARS = 500
# How much of the start and of the end of a long traceback is kept.
_HEAD_CHARS = 1000
_TAIL_CHARS = 3000


class Result(NamedTuple):
    outcome: str
    #: The cause of a failure, or the reason for a skip.
    message: str = ''
    #: The traceback.
    detail: str = ''


PASSED = Result('passed')


def shortened(text: str) -> str:
    """A traceback without its middle, if it is long."""
    if len(text) <= _HEAD_CHARS + _TAIL_CHARS:
        return text
    return f'{text[:_HEAD_CHARS]}\n[...]\n{text[-_TAIL_CHARS:]}'


def first_lines(message: str) -> str:
    """As much of an error's message as names its cause, on one line."""
    without_colours = re.sub(r'\x1b\[[0-9;]*m', '', message)
    lines = [line.strip() for line in without_colours.splitlines() if line.strip()]
    if not lines:
        return ''
    cause = lines[0]
    if cause.endswith(':'):  # numpy starts its message on the second line
        cause = ' '.join(lines[:2])
    return cause[:_MAX_MESSAGE_CHARS]
