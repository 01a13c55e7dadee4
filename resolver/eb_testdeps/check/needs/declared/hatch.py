"""Read what hatch installs into a project's environments, from pyproject.toml or hatch.toml."""

from __future__ import annotations

from typing import Any

from eb_testdeps.check.needs.declared.project_file import Line, Project, ProjectFile, as_list, table_at
from eb_testdeps.check.needs.declared.requirements_file import THIS_PROJECT
from eb_testdeps.model.names import canonical
from eb_testdeps.support.files import parse_toml

#: Each environment counts as a dependency group. These have another name as one.
_GROUP_NAMES = {'hatch-test': 'test', 'default': 'dev'}


def read_toml(file: ProjectFile, project: Project) -> None:
    read_environments(file, parse_toml(file.text, file.name), 'envs', project)


def read_environments(file: ProjectFile, data: dict[str, Any], table: str, project: Project) -> None:
    """Add the environments below `table` of a parsed file to the groups that the project does not have yet."""
    environments = table_at(data, table)
    groups: dict[str, list[Line]] = {}
    for name, environment in environments.items():
        if not isinstance(environment, dict):
            continue
        inherited = {}
        if name != 'hatch-test' and not environment.get('detached'):
            inherited = table_at(environments, str(environment.get('template', 'default')))
        lines = _lines(file, f'{table}.{name}', {**inherited, **environment})
        groups.setdefault(_GROUP_NAMES.get(name, canonical(name)), []).extend(lines)
    project.groups = {**groups, **project.groups}


def _lines(file: ProjectFile, table: str, environment: dict[str, Any]) -> list[Line]:
    lines = []
    for key in ('dependencies', 'extra-dependencies'):
        # A value with a field such as {root:uri} is a folder of the project's own.
        values = [value for value in as_list(environment.get(key)) if isinstance(value, str) and '{' not in value]
        lines += file.lines(values, file.index_of_key(table, key))
    for extra in as_list(environment.get('features', [])):
        lines.append(Line(f'{THIS_PROJECT}[{extra}]', file.where(file.index_of_key(table, 'features'))))
    for group in as_list(environment.get('dependency-groups', [])):
        where = file.where(file.index_of_key(table, 'dependency-groups'))
        lines.append(Line('', where, group=canonical(str(group))))
    return lines
