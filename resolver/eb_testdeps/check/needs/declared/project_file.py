"""What a packaging file lists, with the line and the comment of each requirement."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from eb_testdeps.check.needs.model import MAX_REQUIREMENTS
from eb_testdeps.model.findings import Finding
from eb_testdeps.model.names import canonical
from eb_testdeps.support.errors import InputError

#: A comment is looked for this near to its line's end. A whole list may stand in one line.
_COMMENT_CHARS = 1000


@dataclass(frozen=True)
class Line:
    """A line of a requirements file, or the name of another dependency group."""

    text: str
    where: str
    group: str | None = None


@dataclass
class Project:
    """The lists of requirements that a project has, as they are written."""

    name: str | None = None
    runtime: list[Line] = field(default_factory=list)
    extras: dict[str, list[Line]] = field(default_factory=dict)
    groups: dict[str, list[Line]] = field(default_factory=dict)
    #: What is for tests by its very place: `tests_require`, and tox's `deps`, by file.
    for_tests: dict[str, list[Line]] = field(default_factory=dict)
    problems: list[Finding] = field(default_factory=list)


class ProjectFile:
    """A file's text, in which to find the line and comment of a value. The parsers of TOML and INI forget them."""

    def __init__(self, name: str, text: str) -> None:
        self.name, self.text = name, text
        self._lines = text.split('\n')

    def find(self, pattern: str, start: int = 0) -> int:
        """The index of the first line from `start` on that matches; `start` if none does."""
        search = re.compile(pattern).search
        return next((index for index in range(start, len(self._lines)) if search(self._lines[index])), start)

    def key(self, table: str, key: str) -> int:
        """The index of the line that sets a key of a table."""
        start = self.find(rf'^\s*\[\s*{re.escape(table)}\s*\]')
        return self.find(rf"""(^|[\s{{,.])['"]?{re.escape(key)}['"]?\s*[=:]""", start)

    def line(self, text: str, index: int) -> Line:
        """A requirement that stands in the line of that index, with that line's comment."""
        comment = re.search(r"""(?:['",\]]\s*|\s)(#[^'"].*)""", self._lines[index][-_COMMENT_CHARS:])
        return Line(f'{text} {comment[1]}' if comment and '#' not in text else text, f'{self.name}:{index + 1}')

    def lines(self, values: Any, start: int) -> list[Line]:
        """A list of requirements that starts in the line of that index."""
        if not isinstance(values, list):
            raise InputError(f'{self.name}:{start + 1}: expected a list of requirements')
        if len(values) > MAX_REQUIREMENTS:
            raise InputError(f'{self.name}:{start + 1}: a list of more than {MAX_REQUIREMENTS:,} requirements')
        found = []
        for value in values:
            if isinstance(value, dict) and 'include-group' in value:
                found.append(Line('', f'{self.name}:{start + 1}', canonical(str(value['include-group']))))
            else:
                head = re.split(r"""['"\n]""", str(value))[0].strip()[:100]
                start = self.find(rf'^[^#]*(?<![\w.-]){re.escape(head)}(?![\w.-])', start)
                found.append(self.line(str(value), start))
        return found


def table_at(data: Any, path: str) -> dict[str, Any]:
    """The table at a dotted path; an empty one if there is none."""
    for key in path.split('.'):
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


def includes(files: Iterable[Any], where: str) -> list[Line]:
    """The lines that include these requirements files."""
    return [Line(f'-r {str(name).strip()}', where) for name in files]
