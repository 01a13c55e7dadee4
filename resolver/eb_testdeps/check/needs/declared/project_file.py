"""The types that the readers share: a file to read, and the lists of requirements that are copied from it."""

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
#: So much of a requirement's start is used to find its line.
_SEARCH_CHARS = 100
_COMMENT = re.compile(r"""(?:['",\]]\s*|\s)(#[^'"].*)""")
_LEADING_NAME = re.compile(r'(?:^|;)\s*([\w.-]+)', re.MULTILINE)


@dataclass(frozen=True)
class Line:
    """An entry of a list of requirements: a line in pip's format, or the inclusion of a dependency group."""

    text: str
    #: The file and the line number, for messages.
    where: str
    #: The name of the dependency group to include. The text is then empty.
    group: str | None = None


@dataclass
class Project:
    """The lists of requirements that a project has, as they are written."""

    name: str | None = None
    runtime: list[Line] = field(default_factory=list)
    #: The extras and the dependency groups, by their canonical names. A list of development tools is the group 'dev',
    #: which counts only if the project declares nothing for its tests.
    extras: dict[str, list[Line]] = field(default_factory=dict)
    groups: dict[str, list[Line]] = field(default_factory=dict)
    #: Lists that are for the tests by definition, such as `tests_require` and tox's `deps`, by the name of their file.
    for_tests: dict[str, list[Line]] = field(default_factory=dict)
    problems: list[Finding] = field(default_factory=list)

    def add_requirements(self, lines: list[Line], extra: str) -> None:
        """Add lines to an extra, or to the runtime requirements if `extra` is empty."""
        if extra:
            self.extras.setdefault(canonical(extra), []).extend(lines)
        else:
            self.runtime.extend(lines)

    def merge(self, later: Project) -> None:
        """Add the lists of a later file. The name, and each list that is already known, stay."""
        self.name = self.name or later.name
        self.runtime = self.runtime or later.runtime
        known_extras = {extra: lines for extra, lines in self.extras.items() if lines}
        self.extras = {**later.extras, **known_extras}
        self.groups = {**later.groups, **self.groups}
        for file_name, lines in later.for_tests.items():
            if lines:
                self.for_tests[file_name] = lines
        self.problems += later.problems


class ProjectFile:
    """A file's text, in which to find the line and the comment of a value. The parsers of TOML and INI drop both.

    An `index` counts lines from 0.
    """

    def __init__(self, name: str, text: str) -> None:
        self.name = name
        self.text = text
        self._lines = text.split('\n')

    def where(self, index: int) -> str:
        return f'{self.name}:{index + 1}'

    def index_of_key(self, table: str, key: str) -> int:
        """The index of the line that sets a key of a TOML table or an INI section."""
        table_index = self._search(rf'^\s*\[\s*{re.escape(table)}\s*\]', start=0)
        return self._search(rf"""(^|[\s{{,.])['"]?{re.escape(key)}['"]?\s*[=:]""", start=table_index)

    def line(self, requirement: str, index: int) -> Line:
        """A `Line` for a requirement that stands at `index`, with the comment that the file has there."""
        comment = _COMMENT.search(self._lines[index][-_COMMENT_CHARS:])
        if comment and '#' not in requirement:
            return Line(f'{requirement} {comment[1]}', self.where(index))
        return Line(requirement, self.where(index))

    def lines(self, values: Any, index: int) -> list[Line]:
        """A `Line` for each entry of a parsed list that starts at `index`. Raises InputError if it is no such list."""
        if not isinstance(values, list):
            raise InputError(f'{self.where(index)}: expected a list of requirements')
        if len(values) > MAX_REQUIREMENTS:
            raise InputError(f'{self.where(index)}: a list of more than {MAX_REQUIREMENTS:,} requirements')
        lines = []
        for value in values:
            if isinstance(value, dict) and 'include-group' in value:
                lines.append(Line('', self.where(index), group=canonical(str(value['include-group']))))
            else:
                index = self._index_of_requirement(str(value), start=index)
                lines.append(self.line(str(value), index))
        return lines

    def _index_of_requirement(self, requirement: str, start: int) -> int:
        # The file may have a quote or a line break escaped, so only the text before the first is searched for.
        head = re.split(r"""['"\n]""", requirement)[0].strip()[:_SEARCH_CHARS]
        return self._search(rf'^[^#]*(?<![\w.-]){re.escape(head)}(?![\w.-])', start)

    def _search(self, pattern: str, start: int) -> int:
        """The index of the first line from `start` on that matches; `start` if none does."""
        regex = re.compile(pattern)
        for index in range(start, len(self._lines)):
            if regex.search(self._lines[index]):
                return index
        return start


def table_at(data: Any, path: str) -> dict[str, Any]:
    """The TOML table at a dotted path; an empty one if there is none."""
    for key in path.split('.'):
        if not isinstance(data, dict):
            return {}
        data = data.get(key)
    return data if isinstance(data, dict) else {}


def include_lines(file_names: Iterable[Any], where: str) -> list[Line]:
    """A `-r` line for each of these requirements files."""
    return [Line(f'-r {str(name).strip()}', where) for name in file_names]


def as_list(value: Any) -> list[Any]:
    """A value that may be written as one item or as a list of items, as a list."""
    return value if isinstance(value, list) else [value]


def requirement_names(requirements: Any) -> list[str]:
    """The package names in a list of requirements, or in a text with several."""
    names = []
    for text in as_list(requirements):
        if isinstance(text, str):
            names += _LEADING_NAME.findall(text)
    return names
