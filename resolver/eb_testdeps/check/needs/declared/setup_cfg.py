"""Read the requirements in setup.cfg."""

from __future__ import annotations

from eb_testdeps.check.needs.declared.project_file import Line, Project, ProjectFile, include_lines, requirement_names
from eb_testdeps.model.names import canonical
from eb_testdeps.support.files import parse_ini

_EXTRAS = 'options.extras_require'


def read(file: ProjectFile, project: Project) -> None:
    data = parse_ini(file.text, file.name)
    project.name = data.get('metadata', {}).get('name')
    project.runtime = _lines(file, data, 'options', 'install_requires')
    project.for_tests[file.name] = _lines(file, data, 'options', 'tests_require')
    project.extras = {canonical(extra): _lines(file, data, _EXTRAS, extra) for extra in data.get(_EXTRAS, {})}


def build_needs(file: ProjectFile) -> list[str]:
    data = parse_ini(file.text, file.name)
    return requirement_names(data.get('options', {}).get('setup_requires'))


def setup_requires(file: ProjectFile) -> list[Line]:
    return _lines(file, parse_ini(file.text, file.name), 'options', 'setup_requires')


def _lines(file: ProjectFile, data: dict[str, dict[str, str]], section: str, key: str) -> list[Line]:
    value = data.get(section, {}).get(key, '')
    index = file.index_of_key(section, key)
    if value.startswith('file:'):
        return include_lines(value.removeprefix('file:').split(','), file.where(index))
    # On one line, setuptools takes a semicolon for a separator. A quote shows that it starts a marker after all.
    is_split_by_lines = '\n' in value or '"' in value or "'" in value
    separator = '\n' if is_split_by_lines else ';'
    requirements = [item for item in value.split(separator) if item.strip()]
    return file.lines(requirements, index)
