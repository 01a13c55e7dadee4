"""Spread tests over shards, and draw samples. Both go by ids alone, so that all processes and all runs agree."""

from __future__ import annotations

import hashlib
import re
from typing import Collection

#: The rule of the tests that a sample leaves out.
SAMPLE_RULE = '--sample'
#: An id that ends in a number, as those of most generated tests do.
_NUMBERED = re.compile(r'(.*\D)(\d{1,9})\]?', re.S)
#: A name such as test_02_reads_it_back tells of steps that build on one another.
_STEP = re.compile(r'([^[]*::)test_?\d+_?[A-Za-z]')


def is_step(test: str) -> bool:
    """Whether its name says that it builds on the tests before it."""
    return bool(_STEP.match(test))


def _unit_of(test: str) -> str:
    """The same for tests that must stay together."""
    step = _STEP.match(test)
    return step[1] if step else test


def _lot(text: str) -> int:
    """A number below 2**64 that looks random, and is the same on any machine."""
    return int.from_bytes(hashlib.sha256(text.encode(errors='replace')).digest()[:8], 'big')


def shard_of(test: str, shards: int) -> int:
    """Counted from 1. Tests with consecutive numbers tend to take equally long, so they are dealt out in turn."""
    unit = _unit_of(test)
    numbered = _NUMBERED.fullmatch(unit)
    if numbered is None:
        return _lot(unit) % shards + 1
    # Each round starts at another shard, or sizes such as 16, 32 and 64 would all go to one.
    round_number, turn = divmod(int(numbered[2]), shards)
    return (_lot(f'{numbered[1]} {round_number}') + turn) % shards + 1


def sample_of(tests: Collection[str], fraction: float) -> list[str]:
    """About that fraction of a file's tests, and at least one. A larger sample holds every smaller one."""
    lots = {test: _lot(f'sample {_unit_of(test)}') for test in tests}
    limit = max(fraction * 2**64, min(lots.values(), default=0))
    return [test for test, lot in lots.items() if lot <= limit]
