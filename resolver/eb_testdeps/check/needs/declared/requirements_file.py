"""Parse pip's requirements file format."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from eb_testdeps.check.needs.model import (
    MAX_REQUIREMENT_CHARS,
    MAX_REQUIREMENTS,
    DeclaredRequirement,
    parse_requirement,
)
from eb_testdeps.model.findings import Finding, bad_input
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import read_text

MAX_INCLUDE_DEPTH = 32
#: The limit for all requirements together, without their hashes and comments.
MAX_TOTAL_CHARS = 500_000
#: The name that stands for the project itself in `.[test]`.
THIS_PROJECT = 'this-project'

_COMMENT_START = re.compile(r'(?:^|\s)#')
_OPTION = re.compile(r'(?P<name>--[\w-]+|-\w)[\s=]*(?P<value>.*)')
#: The options that may follow a requirement.
_TRAILING_OPTIONS = re.compile(r'\s(?:--(?:hash|config-settings|global-option|install-option)|-C)\b')
#: The options that say where and how pip installs, and name no requirement.
_GLOBAL_OPTIONS = frozenset(
    '-i -f --index-url --extra-index-url --no-index --find-links --no-binary --only-binary --prefer-binary --pre '
    '--require-hashes --trusted-host --use-feature --all-releases --only-final'.split()
)
#: The start of a URL or a path.
_LOCATION = re.compile(r'[\w+]+://|file:|[./~]|\$\{|[^\s@;]*(?:/|\.(?:whl|zip|tar\.\w+|tgz)(?:$|[\s;[]))')
_EGG_FRAGMENT = re.compile(r'[#&]egg=(?P<name>[^&\s]+)')
_THIS_PROJECT_WITH_EXTRAS = re.compile(r'[./]+(?P<extras>\[.*\])')
_ARCHIVE_NAME = re.compile(r'(?P<name>[\w.-]+?)-(?P<version>\d[\w.!+]*?)(?:-.*\.whl|\.tar\.\w+|\.zip)')


class RequirementsReader:
    """Gathers requirements from lines, and from the files that they include. A bad line hides no other."""

    def __init__(self, root: str) -> None:
        self.declared: list[DeclaredRequirement] = []
        self.problems: list[Finding] = []
        self._root = root
        #: The real path of each file that is being read, the outermost first.
        self._include_stack: list[str] = []
        #: The real path of each file that has been read, and whether that was as a constraints file.
        self._files_read: set[tuple[str, bool]] = set()
        self._line_count = 0
        self._character_count = 0
        self._is_past_limit = False

    def read_line(self, line: str, where: str, folder: str, is_constraint: bool = False) -> None:
        """Read a line that stands at `where`. The files that it includes are relative to `folder`."""
        if self._is_past_limit or not line:
            return
        text, comment = _split_comment(line)
        text = _TRAILING_OPTIONS.split(text, maxsplit=1)[0].strip()
        try:
            self._count_towards_limits(text, where)
            if option := _OPTION.fullmatch(text):
                text = self._read_option(option['name'], option['value'].strip('\'"'), where, folder, is_constraint)
            if _LOCATION.match(text):
                text = _requirement_for_location(text)
            if text:
                requirement = parse_requirement(text, where)
                self.declared.append(DeclaredRequirement(requirement, where, comment=comment, constraint=is_constraint))
        except InputError as error:
            self.problems.append(bad_input(str(error)))

    def _count_towards_limits(self, text: str, where: str) -> None:
        """Raises InputError for the first line past a limit."""
        if text and where:  # a line without a place is not the project's, but ours
            self._line_count += 1
        self._character_count += min(len(text), MAX_REQUIREMENT_CHARS)  # a longer line is refused by itself
        if self._line_count > MAX_REQUIREMENTS or self._character_count > MAX_TOTAL_CHARS:
            self._is_past_limit = True
            limits = f'{MAX_REQUIREMENTS:,} requirements, or {MAX_TOTAL_CHARS:,} characters of them'
            raise InputError(f'{where}: the project has more than {limits}; the rest is not read')

    def _read_option(self, name: str, value: str, where: str, folder: str, is_constraint: bool) -> str:
        """Follow a line that is an option. Returns the URL or path of an editable requirement; else nothing."""
        if name in ('-e', '--editable'):
            if _LOCATION.match(value) or '@' in value:
                return value
            return f'./{value}'
        if name in ('-r', '--requirement'):
            self._include(_included_path(value, folder, where), where, is_constraint)
        elif name in ('-c', '--constraint'):
            self._include(_included_path(value, folder, where), where, is_constraint=True)
        elif name not in _GLOBAL_OPTIONS:
            raise InputError(f'{where}: {name} is not an option of a requirements file')
        return ''

    def _include(self, path: str, where: str, is_constraint: bool) -> None:
        """Read a file. `where` is the line that includes it, if the project has one."""
        name = os.path.relpath(path, self._root)
        real_path = os.path.realpath(path)
        try:
            self._check_nesting(real_path)
            if (real_path, is_constraint) in self._files_read:
                return
            text = read_text(path, name=name)
        except InputError as error:
            message = f'{where}: {error}' if where else str(error)
            self.problems.append(bad_input(message))
            return
        self._files_read.add((real_path, is_constraint))
        self._include_stack.append(real_path)
        for number, line in _logical_lines(text):
            self.read_line(line, f'{name}:{number}', os.path.dirname(path), is_constraint)
        self._include_stack.pop()

    def _check_nesting(self, real_path: str) -> None:
        if real_path in self._include_stack:
            start = self._include_stack.index(real_path)
            cycle = [*self._include_stack[start:], real_path]
            raise InputError(f'include cycle: {" -> ".join(map(os.path.basename, cycle))}')
        if len(self._include_stack) >= MAX_INCLUDE_DEPTH:
            raise InputError(f'includes are nested more than {MAX_INCLUDE_DEPTH} deep')


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Join the lines that end in a backslash to the next. Yields each result with the number of its first line."""
    parts: list[str] = []
    lines = [*text.split('\n'), '']  # the last line may end in a backslash too
    for number, line in enumerate(lines, 1):
        is_continued = line.rstrip().endswith('\\') and not line.lstrip().startswith('#')
        if is_continued:
            parts.append(line.rstrip()[:-1])
        else:
            yield number - len(parts), ''.join([*parts, line])
            parts = []


def _split_comment(line: str) -> tuple[str, str]:
    """The text of a line, and its comment without the `#`."""
    line = line.replace('\xa0', ' ').replace('\ufeff', '')  # no-break spaces and byte order marks
    comment_start = _COMMENT_START.search(line)
    if comment_start is None:
        return line, ''
    return line[: comment_start.start()], line[comment_start.end() :].strip()


def _included_path(value: str, folder: str, where: str) -> str:
    if '://' in value:
        raise InputError(f'{where}: the included file is at a URL, and we download nothing')
    relative_path = value.replace('\\', '/').replace('\0', '')
    return os.path.normpath(os.path.join(folder, relative_path))


def _requirement_for_location(text: str) -> str:
    """The requirement that a URL or path stands for; empty if only building it would tell the name."""
    # A URL may hold a semicolon, so pip wants a space between that and a marker.
    marker_separator = r';\s' if '://' in text else ';'
    location, *marker = re.split(marker_separator, text, maxsplit=1)
    location = location.strip()
    file_name = location.rpartition('/')[2]
    if egg := _EGG_FRAGMENT.search(location):
        requirement = egg['name']
    elif this_project := _THIS_PROJECT_WITH_EXTRAS.fullmatch(location):
        requirement = THIS_PROJECT + this_project['extras']
    elif archive := _ARCHIVE_NAME.match(file_name):
        requirement = f'{archive["name"]}=={archive["version"]}'
    else:
        return ''
    return ';'.join([requirement, *marker])
