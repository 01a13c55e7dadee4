"""Read what tox installs for a project's ordinary test environment, from tox.ini, tox.toml or pyproject.toml."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

from eb_testdeps.check.needs.declared.project_file import Line, Project, ProjectFile, table_at
from eb_testdeps.check.needs.declared.requirements_file import THIS_PROJECT
from eb_testdeps.model.names import canonical
from eb_testdeps.support.files import parse_ini, parse_toml

#: The prefix that limits a line to some of tox's environments, as in `py39: mock`.
_FACTORS = re.compile(r'([\w{},!. -]+):\s')
_PROJECT_FOLDER = re.compile(r'\{tox_?(inidir|root)\}')
#: The value of a key in another section, as in `{[base]deps}`.
_REFERENCE = re.compile(r'\{\[(?P<section>[^]]+)\](?P<key>\w+)\}')


def read_ini(file: ProjectFile, project: Project) -> None:
    project.for_tests[file.name] = _environment_in_ini(file, file.text)


def read_toml(file: ProjectFile, project: Project) -> None:
    data = parse_toml(file.text, file.name)
    project.for_tests[file.name] = _environment_in_toml(file, data, 'env_run_base')


def lines_in_pyproject(file: ProjectFile, data: dict[str, Any]) -> list[Line]:
    """tox's requirements in a parsed pyproject.toml, which has them as a table or as the text of a tox.ini."""
    ini_text = table_at(data, 'tool.tox').get('legacy_tox_ini')
    if isinstance(ini_text, str):
        return _environment_in_ini(file, ini_text)
    return _environment_in_toml(file, data, 'tool.tox.env_run_base')


def _environment_in_ini(file: ProjectFile, ini_text: str) -> list[Line]:
    data = parse_ini(ini_text, file.name)
    return _environment(functools.partial(_ini_lines, file, data, 'testenv'))


def _environment_in_toml(file: ProjectFile, data: dict[str, Any], table: str) -> list[Line]:
    return _environment(functools.partial(_toml_lines, file, data, table))


def _environment(lines_of_key: Callable[[str], list[Line]]) -> list[Line]:
    """The `deps`, `extras` and `dependency_groups` of a tox environment, as one list."""
    includes = []
    for line in lines_of_key('extras'):
        for extra in _names_in(line):
            includes.append(Line(f'{THIS_PROJECT}[{extra}]', line.where))
    for line in lines_of_key('dependency_groups'):
        for group in _names_in(line):
            includes.append(Line('', line.where, group=canonical(group)))
    return lines_of_key('deps') + includes


def _ini_lines(
    file: ProjectFile, data: dict[str, dict[str, str]], section: str, key: str, follow_references: bool = True
) -> list[Line]:
    """The lines of a key, without those for other environments and those with a substitution that we do not know."""
    value = data.get(section, {}).get(key, '')
    entries = [entry for entry in value.split('\n') if entry.strip()]
    lines = []
    for line in file.lines(entries, file.index_of_key(section, key)):
        text = _PROJECT_FOLDER.sub('.', line.text).replace('{/}', '/')
        if factors := _FACTORS.match(text):
            if factors[1] not in ('test', 'tests'):
                continue
            text = text[factors.end() :]
        reference = _REFERENCE.fullmatch(text)
        if reference and follow_references:
            lines += _ini_lines(file, data, reference['section'], reference['key'], follow_references=False)
        elif text and '{' not in text and not text.startswith('--no-'):
            lines.append(Line(text, line.where))
    return lines


def _toml_lines(file: ProjectFile, data: dict[str, Any], table: str, key: str) -> list[Line]:
    """The lines of a key, without those that have a substitution."""
    values = table_at(data, table).get(key)
    if not isinstance(values, list):
        return []
    literal_values = [value for value in values if isinstance(value, str) and '{' not in value]
    return file.lines(literal_values, file.index_of_key(table, key))


def _names_in(line: Line) -> list[str]:
    return re.findall(r'[\w.-]+', line.text.partition('#')[0])
