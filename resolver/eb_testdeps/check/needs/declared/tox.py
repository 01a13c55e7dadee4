"""What tox installs for a project's ordinary test environment."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from eb_testdeps.check.needs.declared.project_file import Line, Project, ProjectFile, table_at
from eb_testdeps.check.needs.declared.requirements_file import THIS_PROJECT
from eb_testdeps.model.names import canonical
from eb_testdeps.support.files import parse_ini

#: What limits a line to some of tox's environments.
_FACTORS = re.compile(r'([\w{},!. -]+):\s')


def read_tox_ini(file: ProjectFile, project: Project, text: str | None = None) -> None:
    """Read tox.ini, or the same as a `text` in pyproject.toml."""
    data = parse_ini(file.text if text is None else text, file.name)

    def listed(section: str, key: str, follows_references: bool = True) -> list[Line]:
        found = []
        values = [value for value in data.get(section, {}).get(key, '').split('\n') if value.strip()]
        for line in file.lines(values, file.key(section, key)):
            value = re.sub(r'\{tox_?(inidir|root)\}', '.', line.text).replace('{/}', '/')
            if factors := _FACTORS.match(value):
                if factors[1] not in ('test', 'tests'):
                    continue
                value = value[factors.end() :]
            if follows_references and (reference := re.fullmatch(r'\{\[([^]]+)\](\w+)\}', value)):
                found += listed(reference[1], reference[2], follows_references=False)
            elif value and '{' not in value and not value.startswith('--no-'):
                found.append(Line(value, line.where))
        return found

    project.for_tests[file.name] = _environment(lambda key: listed('testenv', key))


def read_tox_table(file: ProjectFile, project: Project, data: dict[str, Any], table: str) -> None:
    """Read tox's settings in a table of a TOML file."""

    def listed(key: str) -> list[Line]:
        values = table_at(data, table).get(key)
        if not isinstance(values, list):
            return []
        plain = [value for value in values if isinstance(value, str) and '{' not in value]
        return file.lines(plain, file.key(table, key))

    project.for_tests[file.name] = _environment(listed)


def _environment(listed: Callable[[str], list[Line]]) -> list[Line]:
    """The requirements, extras and groups of an environment. `listed` gives the lines of one of its keys."""
    extras = [Line(f'{THIS_PROJECT}[{name}]', line.where) for line in listed('extras') for name in _names(line)]
    groups = [Line('', line.where, canonical(name)) for line in listed('dependency_groups') for name in _names(line)]
    return [*listed('deps'), *extras, *groups]


def _names(line: Line) -> list[str]:
    return re.findall(r'[\w.-]+', line.text.partition('#')[0])
