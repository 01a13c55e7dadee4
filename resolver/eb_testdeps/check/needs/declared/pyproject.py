"""Read the requirements in pyproject.toml."""

from __future__ import annotations

from typing import Any

from eb_testdeps.check.needs.declared import hatch, poetry, tox
from eb_testdeps.check.needs.declared.project_file import (
    Line,
    Project,
    ProjectFile,
    as_list,
    include_lines,
    requirement_names,
    table_at,
)
from eb_testdeps.model.findings import bad_input
from eb_testdeps.model.names import canonical
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import parse_toml


def read(file: ProjectFile, project: Project) -> None:
    data = parse_toml(file.text, file.name)
    metadata = table_at(data, 'project')
    dynamic = table_at(data, 'tool.setuptools.dynamic')
    poetry.read(file, data, project)
    if isinstance(metadata.get('name'), str):
        project.name = metadata['name']

    for extra, entry in table_at(dynamic, 'optional-dependencies').items():
        project.extras[canonical(extra)] = _dynamic_includes(file, entry)
    project.extras.update(_named_lists(file, project, data, 'project.optional-dependencies'))

    project.groups.update(_named_lists(file, project, data, 'tool.pdm.dev-dependencies'))
    project.groups.update(_named_lists(file, project, data, 'dependency-groups'))
    hatch.read_environments(file, data, 'tool.hatch.envs', project)

    project.for_tests[file.name] = tox.lines_in_pyproject(file, data)

    if 'dependencies' in metadata:
        project.runtime = file.lines(metadata['dependencies'], file.index_of_key('project', 'dependencies'))
    elif 'dependencies' in dynamic:
        project.runtime = _dynamic_includes(file, dynamic['dependencies'])


def build_needs(file: ProjectFile) -> list[str]:
    data = parse_toml(file.text, file.name)
    return requirement_names(table_at(data, 'build-system').get('requires'))


def _named_lists(file: ProjectFile, project: Project, data: dict[str, Any], table: str) -> dict[str, list[Line]]:
    """The lists in a table of extras or groups. A bad list is added to the project's problems, and hides no other."""
    lists = {}
    for name, values in table_at(data, table).items():
        try:
            lists[canonical(name)] = file.lines(values, file.index_of_key(table, name))
        except InputError as error:
            project.problems.append(bad_input(str(error)))
    return lists


def _dynamic_includes(file: ProjectFile, entry: Any) -> list[Line]:
    """The lines for an entry such as `{file = ["requirements.txt"]}` in `tool.setuptools.dynamic`."""
    if not isinstance(entry, dict):
        return []
    return include_lines(as_list(entry.get('file', [])), where=file.name)
