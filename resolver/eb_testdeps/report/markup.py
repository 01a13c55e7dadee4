"""The pieces of Markdown for GitHub. Whatever could be taken for markup stands in code, where it is only text."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from eb_testdeps.support.text import joined, one_line, printable

#: GitHub refuses a comment of more than 65,536 characters.
COMMENT_LIMIT = 65_000
#: Room for a section's tags, and for its note on what was cut.
_FRAME_BYTES = 150
#: A word, with its punctuation, of which GitHub makes neither markup, a link, an emoji nor a mention.
_PLAIN_WORD = re.compile(r"\(?(?!www\.)[A-Za-z0-9]+(?:[-.,'_][A-Za-z0-9]+)*[).,:;?]*")
#: Our own sentences have commands in backticks.
_TOKEN = re.compile(r'`[^`]+`(?= |$)|\S+')


@dataclass(frozen=True)
class Section:
    """A part that is folded away, and cut between its entries if there is no room for all."""

    title: str
    entries: Sequence[str]
    #: What stands above the entries, such as the head of a table.
    opening: str = ''


def code(text: object, width: int = 500) -> str:
    """A code span, in which neither markup nor a mention has any effect."""
    line = one_line(str(text), width)
    if not line:
        return ''
    if '`' not in line:
        return f'`{line}`'
    fence = _fence_for(line)
    return f'{fence} {line} {fence}'


def prose(text: str, width: int = 500) -> str:
    """Text for the middle of a line, in which only the runs of words that are not plain stand in code."""
    tokens = _TOKEN.findall(one_line(text, width))
    parts = []
    for is_plain, run in itertools.groupby(tokens, lambda token: bool(_PLAIN_WORD.fullmatch(token))):
        words = ' '.join(run)
        parts.append(words if is_plain else code(re.sub(r'^`([^`]+)`$', r'\1', words)))
    return ' '.join(parts)


def block(text: str) -> str:
    """A block of code that its text cannot end."""
    fence = _fence_for(text).ljust(3, '`')
    return f'{fence}text\n{printable(text)}\n{fence}'


def _fence_for(text: str) -> str:
    return '`' + max(re.findall('`+', text), default='')


def table(titles: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    """A table whose cells are numbers or code."""
    return '\n'.join([_header(titles), *map(_row, rows)])


def table_section(title: str, titles: Sequence[str], rows: Iterable[Iterable[object]]) -> Section:
    """A table as a section."""
    return Section(title, list(map(_row, rows)), _header(titles))


def _header(titles: Sequence[str]) -> str:
    return f'| {" | ".join(titles)} |\n|{"---|" * len(titles)}'


def _row(cells: Iterable[object]) -> str:
    return f'| {" | ".join(map(_cell, cells))} |'


def _cell(value: object) -> str:
    if isinstance(value, int):
        return f'{value:,}'
    # A bar ends a cell even inside a code span, unless it is escaped.
    return re.sub(r'(\\*)\|', r'\1\1\\|', code(value))


def folded(sections: Sequence[Section], limit: int) -> str:
    """The sections that have entries, within `limit` bytes."""
    filled = [section for section in sections if section.entries]
    frames = sum(len(section.title) + len(section.opening) + _FRAME_BYTES for section in filled)
    shown = _shares(filled, limit - frames)
    parts = []
    for section in filled:
        kept = section.entries[: shown[section.title]]
        body = joined('\n', section.opening, *kept)
        if cut := len(section.entries) - len(kept):
            body += f'\n\n_{cut:,} more cut to fit a GitHub comment; the JSON has them all._'
        parts.append(f'<details><summary>{section.title}</summary>\n\n{body}\n\n</details>\n')
    return '\n'.join(parts)


def _shares(sections: Sequence[Section], room: int) -> dict[str, int]:
    """How many entries of each section fit. From the smallest up, each gets an equal share of what is left."""
    shown = {section.title: 0 for section in sections}
    by_size = sorted(sections, key=lambda section: sum(map(len, section.entries)))
    for position, section in enumerate(by_size):
        share = room // (len(by_size) - position)
        for entry in section.entries:
            size = len(entry.encode()) + 1
            if size > share:
                break
            share -= size
            room -= size
            shown[section.title] += 1
    return shown
