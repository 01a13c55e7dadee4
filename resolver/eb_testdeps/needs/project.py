"""The lists of requirements in a project's packaging files, as written."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from eb_testdeps.errors import InputError
from eb_testdeps.files import parse_ini, parse_toml, read_text
from eb_testdeps.findings import Finding, bad_input
from eb_testdeps.names import canonical
from eb_testdeps.needs.requirements_file import THIS_PROJECT
from eb_testdeps.needs.setup_py import setup_arguments
from eb_testdeps.shell.syntax import UNKNOWN

_EXTRA_MARKER = re.compile(r"""\s(?:and\s)?extra\s*==\s*['"]([^'"]*)['"]""")
#: tox's factors that select the ordinary test environment.
_TOX_FACTORS = re.compile(r'([\w{},!. -]+):\s')


@dataclass(frozen=True)
class Line:
    """A line of a requirements file, or the name of another dependency group."""

    text: str
    where: str
    group: str | None = None


@dataclass
class Project:
    name: str | None = None
    runtime: list[Line] = field(default_factory=list)
    extras: dict[str, list[Line]] = field(default_factory=dict)
    groups: dict[str, list[Line]] = field(default_factory=dict)
    #: What is for tests by its very place: `tests_require`, and tox's `deps`, by file.
    for_tests: dict[str, list[Line]] = field(default_factory=dict)
    problems: list[Finding] = field(default_factory=list)


def read_project(root: str) -> Project:
    """Where files overlap the earlier one counts, as it has the authors' comments. PKG-INFO fills what is computed."""
    project = Project()
    for name, reader in _READERS.items():
        if os.path.isfile(os.path.join(root, name)):
            part = Project()
            try:
                reader(_File(name, read_text(os.path.join(root, name), name=name)), part)
            except InputError as error:
                part.problems.append(bad_input(str(error)))
            project.name = project.name or part.name
            project.runtime = project.runtime or part.runtime
            project.extras = {**part.extras, **{extra: lines for extra, lines in project.extras.items() if lines}}
            project.groups.update(part.groups)
            project.for_tests.update({key: lines for key, lines in part.for_tests.items() if lines})
            project.problems += part.problems
    return project


class _File:
    """Finds the line and comment of a value, which the parsers of TOML and INI forget."""

    def __init__(self, name: str, text: str) -> None:
        self.name, self.text = name, text
        self._lines = text.split('\n')

    def find(self, pattern: str, start: int = 0) -> int:
        search = re.compile(pattern).search
        return next((index for index in range(start, len(self._lines)) if search(self._lines[index])), start)

    def key(self, table: str, key: str) -> int:
        start = self.find(rf'^\s*\[\s*{re.escape(table)}\s*\]')
        return self.find(rf"""(^|[\s{{,.])['"]?{re.escape(key)}['"]?\s*[=:]""", start)

    def line(self, text: str, index: int) -> Line:
        comment = re.search(r"""(?:['",\]]\s*|\s)(#[^'"].*)""", self._lines[index])
        return Line(f'{text} {comment[1]}' if comment and '#' not in text else text, f'{self.name}:{index + 1}')

    def lines(self, values: Any, start: int) -> list[Line]:
        if not isinstance(values, list):
            raise InputError(f'{self.name}:{start + 1}: expected a list of requirements')
        found = []
        for value in values:
            if isinstance(value, dict) and 'include-group' in value:
                found.append(Line('', f'{self.name}:{start + 1}', canonical(str(value['include-group']))))
            else:
                head = re.split(r"""['"\n]""", str(value))[0].strip()[:100]
                start = self.find(rf'^[^#]*(?<![\w.-]){re.escape(head)}(?![\w.-])', start)
                found.append(self.line(str(value), start))
        return found


def _dig(data: Any, path: str) -> dict[str, Any]:
    for key in path.split('.'):
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


def _includes(files: Iterable[Any], where: str) -> list[Line]:
    return [Line(f'-r {str(name).strip()}', where) for name in files]


def _pyproject(file: _File, project: Project) -> None:
    data = parse_toml(file.text, file.name)

    def lists(table: str) -> dict[str, list[Line]]:
        found = {}
        for key, values in _dig(data, table).items():
            try:
                found[canonical(key)] = file.lines(values, file.key(table, key))
            except InputError as error:
                project.problems.append(bad_input(str(error)))
        return found

    def from_files(entry: Any) -> list[Line]:
        files = entry.get('file', []) if isinstance(entry, dict) else []
        return _includes(files if isinstance(files, list) else [files], file.name)

    metadata, dynamic = _dig(data, 'project'), _dig(data, 'tool.setuptools.dynamic')
    project.name = metadata['name'] if isinstance(metadata.get('name'), str) else None
    project.extras = {canonical(key): from_files(v) for key, v in _dig(dynamic, 'optional-dependencies').items()}
    project.extras.update(lists('project.optional-dependencies'))
    # Poetry's groups have a version syntax of their own, so only their names are read.
    groups = {name: _dig(group, 'dependencies') for name, group in _dig(data, 'tool.poetry.group').items()}
    for name, packages in groups.items():
        table = f'tool.poetry.group.{name}.dependencies'
        project.groups[canonical(name)] = [file.line(package, file.key(table, package)) for package in packages]
    project.groups.update(lists('dependency-groups'))
    legacy = _dig(data, 'tool.tox').get('legacy_tox_ini')
    if isinstance(legacy, str):
        _tox_ini(file, project, legacy)
    else:
        _tox_table(file, project, data, 'tool.tox.env_run_base')
    project.runtime = from_files(dynamic.get('dependencies'))
    project.runtime += file.lines(metadata.get('dependencies', []), file.key('project', 'dependencies'))


def _setup_cfg(file: _File, project: Project) -> None:
    data = parse_ini(file.text, file.name)

    def listed(section: str, key: str) -> list[Line]:
        value, start = data.get(section, {}).get(key, ''), file.key(section, key)
        if value.startswith('file:'):
            return _includes(value[5:].split(','), f'{file.name}:{start + 1}')
        # On one line, setuptools takes a semicolon for a separator and not for a marker.
        items = value.split('\n') if '\n' in value or re.search('[\'"]', value) else value.split(';')
        return file.lines([item for item in items if item.strip()], start)

    project.name = data.get('metadata', {}).get('name')
    project.runtime = listed('options', 'install_requires')
    project.for_tests[file.name] = listed('options', 'tests_require')
    extras = 'options.extras_require'
    project.extras = {canonical(key): listed(extras, key) for key in data.get(extras, {})}


def _setup_py(file: _File, project: Project) -> None:
    arguments = setup_arguments(file.text)

    def listed(value: Any, marker: str = '') -> list[Line]:
        found = []
        for item in value if isinstance(value, list) else [value]:
            for text in item.strip().splitlines() if isinstance(item, str) else ():
                if UNKNOWN in text:  # a computed version: keep the name
                    name = re.match(r'[\w.-]+(?=\s*[<>=!~[])', text)
                    text = name[0] if name else ''
                found.append(file.line(f'{text}; {marker}' if text and marker else text, item.line - 1))
        return found

    name, extras = arguments.get('name'), arguments.get('extras_require')
    project.name = str(name) if isinstance(name, str) and UNKNOWN not in name else None
    project.runtime = listed(arguments.get('install_requires'))
    project.for_tests[file.name] = listed(arguments.get('tests_require'))
    for key, value in extras.items() if isinstance(extras, dict) else ():
        extra, _, marker = key.partition(':')
        target = project.extras.setdefault(canonical(extra), []) if extra else project.runtime
        target += listed(value, marker)


def _pkg_info(file: _File, project: Project) -> None:
    for number, line in enumerate(file.text.partition('\n\n')[0].split('\n'), 1):
        key, _, value = line.partition(':')
        if key.lower() == 'name':
            project.name = value.strip()
        elif key.lower() == 'requires-dist':
            text, _, marker = value.partition(';')
            extra = _EXTRA_MARKER.search(f' {marker}')
            marker = _EXTRA_MARKER.sub('', f' {marker}').strip().removeprefix('and ')
            target = project.extras.setdefault(canonical(extra[1]), []) if extra else project.runtime
            target.append(Line(f'{text}; {marker}' if marker else text, f'{file.name}:{number}'))


def _tox_ini(file: _File, project: Project, text: str | None = None) -> None:
    data = parse_ini(file.text if text is None else text, file.name)

    def listed(section: str, key: str, references: bool = True) -> list[Line]:
        found = []
        values = [value for value in data.get(section, {}).get(key, '').split('\n') if value.strip()]
        for line in file.lines(values, file.key(section, key)):
            value = re.sub(r'\{tox_?(inidir|root)\}', '.', line.text).replace('{/}', '/')
            if factors := _TOX_FACTORS.match(value):
                value = value[factors.end() :] if factors[1] in ('test', 'tests') else ''
            if reference := re.fullmatch(r'\{\[([^]]+)\](\w+)\}', value):
                found += listed(reference[1], reference[2], references=False) if references else []
            elif value and '{' not in value and not value.startswith('--no-'):
                found.append(Line(value, line.where))
        return found

    def names(key: str) -> list[tuple[str, str]]:
        lines = listed('testenv', key)
        return [(name, line.where) for line in lines for name in re.findall(r'[\w.-]+', line.text.partition('#')[0])]

    project.for_tests[file.name] = listed('testenv', 'deps') + _tox_choices(names('extras'), names('dependency_groups'))


def _tox_table(file: _File, project: Project, data: dict[str, Any], table: str) -> None:
    def listed(key: str) -> list[Line]:
        values = _dig(data, table).get(key)
        plain = [v for v in values if isinstance(v, str) and '{' not in v] if isinstance(values, list) else []
        return file.lines(plain, file.key(table, key)) if plain else []

    extras, groups = (
        [(line.text.split()[0], line.where) for line in listed(key) if line.text.strip()]
        for key in ('extras', 'dependency_groups')
    )
    project.for_tests[file.name] = listed('deps') + _tox_choices(extras, groups)


def _tox_choices(extras: list[tuple[str, str]], groups: list[tuple[str, str]]) -> list[Line]:
    chosen = [Line(f'{THIS_PROJECT}[{name}]', where) for name, where in extras]
    return chosen + [Line('', where, canonical(name)) for name, where in groups]


_READERS: dict[str, Callable[[_File, Project], None]] = {
    'pyproject.toml': _pyproject,
    'setup.cfg': _setup_cfg,
    'setup.py': _setup_py,
    'PKG-INFO': _pkg_info,
    'tox.ini': _tox_ini,
    'tox.toml': lambda file, project: _tox_table(file, project, parse_toml(file.text, file.name), 'env_run_base'),
}
