"""pip's requirements file format."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from eb_testdeps.check.needs.model import MAX_REQUIREMENT_CHARS, MAX_REQUIREMENTS, Declared, parse_requirement
from eb_testdeps.model.findings import Finding, bad_input
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import read_text

MAX_INCLUDE_DEPTH = 32
#: Of all requirements together, without their hashes and comments.
MAX_TOTAL_CHARS = 500_000

_COMMENT = re.compile(r'(?:^|\s)#')
_OPTION = re.compile(r'(--[\w-]+|-\w)[\s=]*(.*)')
_TRAILING_OPTIONS = re.compile(r'\s(?:--(?:hash|config-settings|global-option|install-option)|-C)\b')
_LOCATION = re.compile(r'[\w+]+://|file:|[./~]|\$\{|[^\s@;]*(?:/|\.(?:whl|zip|tar\.\w+|tgz)(?:$|[\s;[]))')
_GLOBAL_OPTIONS = frozenset(
    '-i -f --index-url --extra-index-url --no-index --find-links --no-binary --only-binary --prefer-binary --pre '
    '--require-hashes --trusted-host --use-feature --all-releases --only-final'.split()
)
#: The name that stands for the project itself in `.[test]`.
THIS_PROJECT = 'this-project'


class RequirementsReader:
    """Gathers requirements from lines and the files that they include. A bad line hides no other."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.declared: list[Declared] = []
        self.problems: list[Finding] = []
        self._open: list[str] = []
        self._done: set[tuple[str, bool]] = set()
        self._lines = self._characters = 0
        self._is_full = False

    def read_file(self, path: str, constraint: bool = False, origin: str = '') -> None:
        """Read a file. `origin` is the line that includes it."""
        name, real = os.path.relpath(path, self.root), os.path.realpath(path)
        try:
            if real in self._open:
                cycle = [os.path.basename(p) for p in self._open[self._open.index(real) :]]
                raise InputError(f'include cycle: {" -> ".join([*cycle, cycle[0]])}')
            if len(self._open) >= MAX_INCLUDE_DEPTH:
                raise InputError(f'includes are nested more than {MAX_INCLUDE_DEPTH} deep')
            if (real, constraint) in self._done:
                return
            text = read_text(path, name=name)
        except InputError as error:
            self.problems.append(bad_input(f'{origin}: {error}' if origin else str(error)))
            return
        self._done.add((real, constraint))
        self._open.append(real)
        for number, line in _joined_lines(text):
            self.read_line(line, f'{name}:{number}', os.path.dirname(path), constraint)
        self._open.pop()

    def read_line(self, line: str, where: str, folder: str, constraint: bool = False) -> None:
        """Read a line that stands at `where`, in a file of that folder."""
        if self._is_full or not line:
            return
        text, *comment = _COMMENT.split(line.replace('\xa0', ' ').replace('\ufeff', ''), maxsplit=1)
        text = _TRAILING_OPTIONS.split(text, maxsplit=1)[0].strip()
        try:
            self._count(text, where)
            if option := _OPTION.fullmatch(text):
                text = self._option(option[1], option[2].strip('\'"'), where, folder, constraint)
            if _LOCATION.match(text):
                text = _named_by_location(text)
            if text:
                requirement = parse_requirement(text, where)
                self.declared.append(Declared(requirement, where, ''.join(comment).strip(), constraint))
        except InputError as error:
            self.problems.append(bad_input(str(error)))

    def _count(self, text: str, where: str) -> None:
        """Raises InputError for the first line past a limit."""
        self._lines += bool(text and where)  # a line without a place is our own
        self._characters += min(len(text), MAX_REQUIREMENT_CHARS)  # a longer one is refused by itself
        if self._lines > MAX_REQUIREMENTS or self._characters > MAX_TOTAL_CHARS:
            self._is_full = True
            limits = f'{MAX_REQUIREMENTS:,} requirements, or {MAX_TOTAL_CHARS:,} characters of them'
            raise InputError(f'{where}: the project has more than {limits}; the rest is not read')

    def _option(self, name: str, value: str, where: str, folder: str, constraint: bool) -> str:
        """Follow an option; return the requirement that it holds, if any."""
        if name in ('-e', '--editable'):
            return value if _LOCATION.match(value) or '@' in value else f'./{value}'
        if name in ('-r', '--requirement', '-c', '--constraint'):
            if '://' in value:
                raise InputError(f'{where}: the included file is at a URL, and we download nothing')
            path = os.path.normpath(os.path.join(folder, value.replace('\\', '/').replace('\0', '')))
            self.read_file(path, constraint or name in ('-c', '--constraint'), where)
        elif name not in _GLOBAL_OPTIONS:
            raise InputError(f'{where}: {name} is not an option of a requirements file')
        return ''


def _joined_lines(text: str) -> Iterator[tuple[int, str]]:
    parts: list[str] = []
    for number, line in enumerate([*text.split('\n'), ''], 1):
        continued = line.rstrip().endswith('\\') and not line.lstrip().startswith('#')
        parts.append(line.rstrip()[:-1] if continued else line)
        if not continued:
            yield number - len(parts) + 1, ''.join(parts)
            parts = []


def _named_by_location(text: str) -> str:
    """The requirement that a URL or path stands for; empty if only building it would tell the name."""
    location, *marker = re.split(r';\s' if '://' in text else ';', text, maxsplit=1)
    location = location.strip()
    if egg := re.search(r'[#&]egg=([^&\s]+)', location):
        named = egg[1]
    elif itself := re.fullmatch(r'[./]+(\[.*\])', location):
        named = THIS_PROJECT + itself[1]
    elif release := re.match(r'([\w.-]+?)-(\d[\w.!+]*?)(?:-.*\.whl|\.tar\.\w+|\.zip)', location.rpartition('/')[2]):
        named = f'{release[1]}=={release[2]}'
    else:
        return ''
    return ';'.join([named, *marker])
