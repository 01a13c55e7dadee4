"""Read Poetry's tables in pyproject.toml. Poetry has a syntax of its own, which is translated into pip's here."""

from __future__ import annotations

import re
from typing import Any

from eb_testdeps.check.needs.declared.project_file import Line, Project, ProjectFile, as_list, table_at
from eb_testdeps.model.names import canonical
from eb_testdeps.support.text import joined

_CLAUSE = re.compile(r'(?P<operator>\^|~=|~|[<>!=]=|[<>=])?\s*v?(?P<version>\d[\w.*+!]*)')
_RELEASE = re.compile(r'\d{1,20}(?:\.\d{1,20})*')
_ALTERNATIVES = re.compile(r'\|\|?')
#: The keys that take a package from elsewhere than an index.
_LOCATIONS = ('git', 'url', 'path', 'file')


def read(file: ProjectFile, data: dict[str, Any], project: Project) -> None:
    """Copy the lists of a parsed pyproject.toml."""
    poetry = table_at(data, 'tool.poetry')
    if isinstance(poetry.get('name'), str):
        project.name = poetry['name']

    project.runtime = _lines(file, 'tool.poetry.dependencies', table_at(poetry, 'dependencies'), optional=False)
    for extra, names in table_at(poetry, 'extras').items():
        wanted = {canonical(str(name)) for name in as_list(names)}
        packages = {name: spec for name, spec in table_at(poetry, 'dependencies').items() if canonical(name) in wanted}
        project.extras[canonical(extra)] = _lines(file, 'tool.poetry.dependencies', packages)

    if packages := table_at(poetry, 'dev-dependencies'):
        project.groups['dev'] = _lines(file, 'tool.poetry.dev-dependencies', packages)
    for name, group in table_at(poetry, 'group').items():
        lines = _lines(file, f'tool.poetry.group.{name}.dependencies', table_at(group, 'dependencies'))
        project.groups.setdefault(canonical(name), []).extend(lines)


def _lines(file: ProjectFile, table: str, packages: dict[str, Any], optional: bool = True) -> list[Line]:
    """A line for each entry of a table of packages. A package may have several, for different Pythons."""
    lines = []
    for name, value in packages.items():
        if name == 'python':
            continue
        for entry in as_list(value):
            options = entry if isinstance(entry, dict) else {'version': entry}
            if optional or not options.get('optional'):
                lines.append(file.line(_requirement(name, options), file.index_of_key(table, name)))
    return lines


def _requirement(name: str, options: dict[str, Any]) -> str:
    requirement = name
    if extras := options.get('extras'):
        requirement += f'[{",".join(map(str, as_list(extras)))}]'

    alternatives = _ALTERNATIVES.split(str(options.get('version', '')))
    if any(key in options for key in _LOCATIONS):
        requirement += ' @ file:elsewhere '
    elif len(alternatives) == 1:  # pip's syntax has no "or" for versions, so such a range is left open
        requirement += ','.join(operator + version for operator, version in _comparisons(alternatives[0]))

    markers = [_python_marker(str(options.get('python', ''))), str(options.get('markers', ''))]
    if platform := options.get('platform'):
        markers.append(f'sys_platform == "{platform}"')
    return joined('; ', requirement, ' and '.join(f'({marker})' for marker in markers if marker))


def _python_marker(constraint: str) -> str:
    alternatives = []
    for alternative in _ALTERNATIVES.split(constraint):
        conditions = []
        for operator, version in _comparisons(alternative):
            variable = 'python_full_version' if version.count('.') > 1 else 'python_version'
            conditions.append(f'{variable} {operator} "{version}"')
        if not conditions:
            return ''
        alternatives.append(' and '.join(conditions))
    return ' or '.join(alternatives)


def _comparisons(constraint: str) -> list[tuple[str, str]]:
    """The operator and the version of each of pip's clauses for a constraint such as `^1.2, !=1.3`."""
    comparisons = []
    for operator, version in _CLAUSE.findall(constraint):
        if operator in ('^', '~'):
            comparisons += [('>=', version.removesuffix('.*')), ('<', _upper_bound(operator, version))]
        elif operator in ('', '=', '=='):
            comparisons.append(('==', version))
        elif operator == '!=':
            comparisons.append((operator, version))
        else:
            comparisons.append((operator, version.removesuffix('.*')))
    return comparisons


def _upper_bound(operator: str, version: str) -> str:
    """`^` keeps the first number that is not 0, and `~` the first two numbers."""
    numbers = [int(number) for number in _RELEASE.findall(version)[0].split('.')]
    kept = numbers[:2]
    if operator == '^':
        kept = []
        for number in numbers:
            kept.append(number)
            if number:
                break
    kept[-1] += 1
    return '.'.join(map(str, kept))
