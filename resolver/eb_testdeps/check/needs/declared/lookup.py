"""The requirements that a project declares for its tests: the ones named, or those found by convention."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from packaging.markers import Marker
from packaging.requirements import Requirement

from eb_testdeps.check.needs.declared.project import read_project
from eb_testdeps.check.needs.declared.project_file import Line
from eb_testdeps.check.needs.declared.requirements_file import MAX_INCLUDE_DEPTH, THIS_PROJECT, RequirementsReader
from eb_testdeps.check.needs.model import Declared
from eb_testdeps.model.findings import Finding, bad_input
from eb_testdeps.model.names import canonical
from eb_testdeps.support.text import did_you_mean

#: Lists for development count only if there is none for the tests.
_PURPOSES = (('test', 'tests', 'testing'), ('dev',))
_FOLDERS = ('.', 'build', 'ci', 'requirements', 'test', 'tests', 'testing')


@dataclass(frozen=True)
class Declarations:
    """The project's name, its requirements, and what could not be read."""

    project: str | None
    declared: tuple[Declared, ...]
    problems: tuple[Finding, ...]


def read_declared(root: str, named: Sequence[str] | None = None) -> Declarations:
    """The requirements of the tests and of the project itself.

    Each of `named` is a file, an extra or a group; `extra:` or `group:` in front says which.
    """
    gatherer = _Gatherer(root)
    reader, project = gatherer.reader, gatherer.project
    if named is None:
        gatherer.by_convention()
    for name in named or ():
        gatherer.by_name(name)
    for_tests = len(reader.declared)
    gatherer.add(project.runtime)
    declared = [replace(entry, runtime=index >= for_tests) for index, entry in enumerate(reader.declared)]
    return Declarations(project.name, tuple(declared), (*project.problems, *reader.problems))


class _Gatherer:
    def __init__(self, root: str) -> None:
        self.root = root
        self.project = read_project(root)
        self.reader = RequirementsReader(root)
        self._lists = {'extra': self.project.extras, 'group': self.project.groups}
        self._open: list[tuple[str, str]] = []
        self._done: set[tuple[str, str, str]] = set()

    def by_convention(self) -> None:
        for purposes in _PURPOSES:
            for path in self._conventional_files(purposes):
                self.add([Line(f'-r {path}', '')])
            for kind, lists in self._lists.items():
                for name in filter(lists.__contains__, purposes):
                    self._add_list(kind, name, '')
            for lines in self.project.for_tests.values() if 'test' in purposes else ():
                self.add(lines)
            if self.reader.declared:
                return

    def _conventional_files(self, purposes: Sequence[str]) -> list[str]:
        purpose = f'({"|".join(purposes)})'
        named = rf'(.*/)?({purpose}[-_.]requirements|requirements[-_.]{purpose})'
        pattern = re.compile(rf'({named}|requirements/{purpose}|{purpose}/requirements)\.(txt|in)')
        paths = (p for folder in _FOLDERS for p in glob.glob(os.path.join(glob.escape(self.root), folder, '*.*')))
        found = sorted(filter(pattern.fullmatch, (os.path.relpath(path, self.root) for path in paths)))
        # Beside an .in file, the .txt file is a lock that a tool made of it.
        return [path for path in found if not path.endswith('.txt') or path[:-3] + 'in' not in found]

    def by_name(self, text: str) -> None:
        kind, _, name = text.rpartition(':')
        name = canonical(name.removeprefix('.').strip('[]'))
        kinds = [k for k, lists in self._lists.items() if name in lists and kind in ('', k)]
        if text in self.project.for_tests:
            self.add(self.project.for_tests[text])
        elif text in ('pyproject.toml', 'setup.cfg', 'setup.py', 'PKG-INFO'):
            self.by_convention()
        elif os.path.isfile(os.path.join(self.root, text)):
            self.add([Line(f'-r {text}', '')])
        elif kinds:
            self._add_list(kinds[0], name, '')
        else:
            guess = did_you_mean(name, [*self.project.extras, *self.project.groups])
            message = f'test_requirements: the source has no file, extra or dependency group {text!r}{guess}'
            self.reader.problems.append(bad_input(message))

    def add(self, lines: list[Line], marker: Marker | None = None) -> None:
        """Read lines, following those that name the project itself or another group."""
        declared = self.reader.declared
        for line in lines:
            if line.group:
                self._add_list('group', line.group, line.where)
                continue
            first = len(declared)
            self.reader.read_line(line.text, line.where, self.root)
            entries = [_limited(entry, marker) for entry in declared[first:]]
            del declared[first:]
            for entry in entries:
                if canonical(entry.requirement.name) in (THIS_PROJECT, canonical(self.project.name or '')):
                    for extra in sorted(entry.requirement.extras):
                        self._add_list('extra', canonical(extra), entry.where, entry.requirement.marker)
                else:
                    declared.append(entry)

    def _add_list(self, kind: str, name: str, where: str, marker: Marker | None = None) -> None:
        problem = None
        if name not in self._lists[kind]:
            problem = f'the project has no {kind} {name!r}'
        elif (kind, name) in self._open:  # extras may include one another, but groups may not
            problem = f'include cycle: the group {name!r} includes itself' if kind == 'group' else None
        elif len(self._open) >= MAX_INCLUDE_DEPTH:
            problem = f'includes are nested more than {MAX_INCLUDE_DEPTH} deep'
        elif (kind, name, str(marker)) not in self._done and len(self._done) < 1000:
            self._done.add((kind, name, str(marker)))
            self._open.append((kind, name))
            self.add(self._lists[kind][name], marker)
            self._open.pop()
        if problem:
            self.reader.problems.append(bad_input(f'{where}: {problem}'))


def _limited(entry: Declared, marker: Marker | None) -> Declared:
    if marker is None:
        return entry
    requirement = Requirement(str(entry.requirement))
    requirement.marker = Marker(f'({marker}) and ({requirement.marker})') if requirement.marker else marker
    return replace(entry, requirement=requirement)
