"""The building blocks of Markdown for GitHub. Text that could be taken for markup is put into code spans."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from eb_testdeps.support.text import joined, one_line, printable

#: GitHub refuses a comment of more than 65,536 characters.
COMMENT_LIMIT = 65_000
#: Room for a section's HTML tags, and for its note on what was cut.
_SECTION_OVERHEAD_BYTES = 150
#: A word of letters alone, or a number, with its punctuation. GitHub makes no markup, emoji or mention of it.
#: It does make links of names that mix the two or have more parts, such as GH-123, CVE-2024-1234 and www.example.org.
_PLAIN_WORD = re.compile(r"[(\[]?(?:[A-Za-z]+(?:-[A-Za-z]+|(?:['_][A-Za-z]+)*)|[0-9]+(?:[.,][0-9]+)*)[)\].,:;?]*")
#: GitHub makes a link of this, if the repository has such a commit.
_COMMIT = re.compile(r'[0-9a-fA-F]{7}[0-9a-fA-F]*(?![A-Za-z])')
#: A word; or a whole command in backticks, as our own messages have them.
_TOKEN = re.compile(r'`[^`]+`(?= |$)|\S+')


@dataclass(frozen=True)
class Section:
    """A part of a comment that is folded away, and is cut between its entries if there is no room for all."""

    title: str
    entries: Sequence[str]
    #: What stands above the entries, such as the head of a table.
    opening: str = ''


def code(text: object, width: int = 500) -> str:
    """A code span, in which neither markup nor a mention has any effect. Empty for an empty text."""
    line = one_line(str(text), width)
    if not line:
        return ''
    if '`' not in line:
        return f'`{line}`'
    fence = _fence_for(line)
    return f'{fence} {line} {fence}'


def prose(text: str, width: int = 500) -> str:
    """Text for the middle of a line. Only the words that could be taken for markup are put into code spans."""
    tokens = _TOKEN.findall(one_line(text, width))
    parts = []
    for is_plain, consecutive in itertools.groupby(tokens, key=_is_plain_word):
        words = ' '.join(consecutive)
        if is_plain:
            parts.append(words)
        else:
            parts.append(_code_in_sentence(words))
    return ' '.join(parts)


def block(text: str) -> str:
    """A fenced code block that its text cannot end."""
    fence = _fence_for(text).ljust(3, '`')
    return f'{fence}text\n{printable(text)}\n{fence}'


def table(titles: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    """A table whose cells are numbers or code spans."""
    return '\n'.join([_table_head(titles), *map(_table_row, rows)])


def table_section(title: str, titles: Sequence[str], rows: Iterable[Iterable[object]]) -> Section:
    """A section that holds a table, and can be cut between its rows. `titles` are those of the columns."""
    return Section(title, entries=[_table_row(row) for row in rows], opening=_table_head(titles))


def folded(sections: Sequence[Section], limit: int) -> str:
    """The sections that have entries, each in a <details> element, cut to `limit` bytes in all."""
    sections = [section for section in sections if section.entries]
    overhead = sum(len(section.title) + len(section.opening) + _SECTION_OVERHEAD_BYTES for section in sections)
    shown = _entries_that_fit(sections, free_bytes=limit - overhead)
    parts = []
    for section in sections:
        entries = section.entries[: shown[section.title]]
        body = joined('\n', section.opening, *entries)
        cut = len(section.entries) - len(entries)
        if cut:
            body += f'\n\n_{cut:,} more cut to fit a GitHub comment; the JSON has them all._'
        parts.append(f'<details><summary>{section.title}</summary>\n\n{body}\n\n</details>\n')
    return '\n'.join(parts)


def _entries_that_fit(sections: Sequence[Section], free_bytes: int) -> dict[str, int]:
    """How many entries of each section to show. From the smallest up, each gets an equal share of what is left."""
    shown = {section.title: 0 for section in sections}
    smallest_first = sorted(sections, key=lambda section: sum(map(len, section.entries)))
    for position, section in enumerate(smallest_first):
        share = free_bytes // (len(sections) - position)
        for entry in section.entries:
            size = len(entry.encode()) + 1
            if size > share:
                break
            share -= size
            free_bytes -= size
            shown[section.title] += 1
    return shown


def _code_in_sentence(words: str) -> str:
    """A code span. A bracket at its edge stays outside if it pairs with one in the sentence around it."""
    for opening, closing in ('()', '[]'):
        if words.startswith(opening) and closing not in words:
            return opening + code(words[1:])
        if words.endswith(closing) and opening not in words:
            return code(words[:-1]) + closing
    without_backticks = re.sub(r'^`([^`]+)`$', r'\1', words)
    return code(without_backticks)


def _is_plain_word(token: str) -> bool:
    return bool(_PLAIN_WORD.fullmatch(token)) and not _COMMIT.search(token)


def _fence_for(text: str) -> str:
    """A row of backticks that is longer than any in the text."""
    longest = max(re.findall('`+', text), default='')
    return longest + '`'


def _table_head(titles: Sequence[str]) -> str:
    title_row = '| ' + ' | '.join(titles) + ' |'
    separator_row = '|' + '---|' * len(titles)
    return f'{title_row}\n{separator_row}'


def _table_row(cells: Iterable[object]) -> str:
    return '| ' + ' | '.join(map(_table_cell, cells)) + ' |'


def _table_cell(value: object) -> str:
    if isinstance(value, int):
        return f'{value:,}'
    # A bar ends a cell even inside a code span, unless it is escaped.
    return re.sub(r'(\\*)\|', r'\1\1\\|', code(value))
