"""The lists of requirements in a project's packaging files, as written.

Environment markers that name extras, as a project's built metadata has them.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from packaging.markers import InvalidMarker, Marker

from eb_testdeps.check.needs.declared.project_file import Line, Project, ProjectFile, includes, table_at
from eb_testdeps.check.needs.declared.setup_py import setup_arguments
from eb_testdeps.check.needs.declared.tox import read_tox_ini, read_tox_table
from eb_testdeps.model.findings import bad_input
from eb_testdeps.model.names import canonical
from eb_testdeps.shell.syntax import UNKNOWN
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import parse_ini, parse_toml, python_source, read_bytes, read_text
from eb_testdeps.support.text import joined

_TERM = r"""(?:"[^"]*"|'[^']*'|[\w.]+)"""
_COMPARISON = re.compile(rf'({_TERM})\s*([<>=!~]=+|[<>]|\bnot\s+in\b|\bin\b)\s*({_TERM})')
#: A marker has no words for true and false.
_CONSTANTS = {True: 'python_version >= "0"', False: 'python_version < "0"'}


def by_extra(marker: str) -> dict[str, str]:
    """The extras for which a marker can hold, each with the condition that is left. The name '' stands for none."""
    extras = [name for match in _COMPARISON.finditer(marker) if (name := _extra_in(match)) is not None]
    if not extras:
        return {'': marker.strip()}
    found = {}
    try:
        for extra in dict.fromkeys(['', *extras]):
            if Marker(_given(marker, extra, others=False)).evaluate():
                found[extra] = ''
            elif Marker(_given(marker, extra, others=True)).evaluate():
                found[extra] = _given(marker, extra).strip().removesuffix(f' and {_CONSTANTS[True]}')
    except (InvalidMarker, RecursionError):  # reading the requirement will say so
        return {extras[0]: marker.strip()}
    return found


def _extra_in(comparison: re.Match[str]) -> str | None:
    left, _, right = comparison.groups()
    if 'extra' not in (left, right):
        return None
    return (right if left == 'extra' else left).strip('\'"')


def _given(marker: str, extra: str, others: bool | None = None) -> str:
    """The marker with that extra chosen. `others` is the truth of all other comparisons; None leaves them open."""

    def decide(comparison: re.Match[str]) -> str:
        named = _extra_in(comparison)
        if named is not None:
            return _CONSTANTS[(named == extra) == (comparison[2] == '==')]
        return comparison[0] if others is None else _CONSTANTS[others]

    return _COMPARISON.sub(decide, marker)


def read_project(root: str) -> Project:
    """The lists in all packaging files of a source.

    Where files overlap the earlier one counts, as it has the authors' comments. PKG-INFO fills what is computed.
    """
    project = Project()
    of_wheel = [str(path.relative_to(root)) for path in Path(root).glob('*.dist-info/METADATA')]
    for name, reader in {**_READERS, **dict.fromkeys(of_wheel, _pkg_info)}.items():
        if os.path.isfile(os.path.join(root, name)):
            part = Project()
            try:
                reader(_open(root, name), part)
            except InputError as error:
                part.problems.append(bad_input(str(error)))
            project.name = project.name or part.name
            project.runtime = project.runtime or part.runtime
            project.extras = {**part.extras, **{extra: lines for extra, lines in project.extras.items() if lines}}
            project.groups.update(part.groups)
            project.for_tests.update({key: lines for key, lines in part.for_tests.items() if lines})
            project.problems += part.problems
    return project


def _open(root: str, name: str) -> ProjectFile:
    path = os.path.join(root, name)
    if name == 'setup.py':
        return ProjectFile(name, python_source(read_bytes(path, name=name), name))
    return ProjectFile(name, read_text(path, name=name))


def _pyproject(file: ProjectFile, project: Project) -> None:
    data = parse_toml(file.text, file.name)

    def lists(table: str) -> dict[str, list[Line]]:
        found = {}
        for key, values in table_at(data, table).items():
            try:
                found[canonical(key)] = file.lines(values, file.key(table, key))
            except InputError as error:
                project.problems.append(bad_input(str(error)))
        return found

    def from_files(entry: Any) -> list[Line]:
        files = entry.get('file', []) if isinstance(entry, dict) else []
        return includes(files if isinstance(files, list) else [files], file.name)

    metadata, dynamic = table_at(data, 'project'), table_at(data, 'tool.setuptools.dynamic')
    project.name = metadata['name'] if isinstance(metadata.get('name'), str) else None
    project.extras = {canonical(key): from_files(v) for key, v in table_at(dynamic, 'optional-dependencies').items()}
    project.extras.update(lists('project.optional-dependencies'))
    # Poetry's groups have a version syntax of their own, so only their names are read.
    groups = {name: table_at(group, 'dependencies') for name, group in table_at(data, 'tool.poetry.group').items()}
    for name, packages in groups.items():
        table = f'tool.poetry.group.{name}.dependencies'
        project.groups[canonical(name)] = [file.line(package, file.key(table, package)) for package in packages]
    project.groups.update(lists('dependency-groups'))
    legacy = table_at(data, 'tool.tox').get('legacy_tox_ini')
    if isinstance(legacy, str):
        read_tox_ini(file, project, legacy)
    else:
        read_tox_table(file, project, data, 'tool.tox.env_run_base')
    project.runtime = from_files(dynamic.get('dependencies'))
    project.runtime += file.lines(metadata.get('dependencies', []), file.key('project', 'dependencies'))


def _setup_cfg(file: ProjectFile, project: Project) -> None:
    data = parse_ini(file.text, file.name)

    def listed(section: str, key: str) -> list[Line]:
        value, start = data.get(section, {}).get(key, ''), file.key(section, key)
        if value.startswith('file:'):
            return includes(value[5:].split(','), f'{file.name}:{start + 1}')
        # On one line, setuptools takes a semicolon for a separator and not for a marker.
        items = value.split('\n') if '\n' in value or re.search('[\'"]', value) else value.split(';')
        return file.lines([item for item in items if item.strip()], start)

    project.name = data.get('metadata', {}).get('name')
    project.runtime = listed('options', 'install_requires')
    project.for_tests[file.name] = listed('options', 'tests_require')
    extras = 'options.extras_require'
    project.extras = {canonical(key): listed(extras, key) for key in data.get(extras, {})}


def _setup_py(file: ProjectFile, project: Project) -> None:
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


def _pkg_info(file: ProjectFile, project: Project) -> None:
    for number, line in enumerate(file.text.partition('\n\n')[0].split('\n'), 1):
        key, _, value = line.partition(':')
        if key.lower() == 'name':
            project.name = value.strip()
        elif key.lower() == 'requires-dist':
            text, _, marker = value.partition(';')
            for extra, condition in by_extra(marker).items():
                target = project.extras.setdefault(canonical(extra), []) if extra else project.runtime
                target.append(Line(joined('; ', text, condition), f'{file.name}:{number}'))


_READERS: dict[str, Callable[[ProjectFile, Project], None]] = {
    'pyproject.toml': _pyproject,
    'setup.cfg': _setup_cfg,
    'setup.py': _setup_py,
    'PKG-INFO': _pkg_info,
    'tox.ini': read_tox_ini,
    'tox.toml': lambda file, project: read_tox_table(file, project, parse_toml(file.text, file.name), 'env_run_base'),
}
