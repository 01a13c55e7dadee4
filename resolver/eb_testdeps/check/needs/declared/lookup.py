"""Choose the requirements that a project declares for its tests: the lists that are named, or the conventional ones."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from packaging.markers import Marker
from packaging.requirements import Requirement

from eb_testdeps.check.needs.declared.formats import find_pip_files, has_own_format, is_metadata_file, read_project
from eb_testdeps.check.needs.declared.project_file import Line, Project
from eb_testdeps.check.needs.declared.requirements_file import MAX_INCLUDE_DEPTH, THIS_PROJECT, RequirementsReader
from eb_testdeps.check.needs.model import DeclaredRequirement
from eb_testdeps.model.findings import Finding, bad_input
from eb_testdeps.model.names import canonical
from eb_testdeps.support.text import did_you_mean

#: The conventional names of files, extras and dependency groups.
_NAMES_FOR_TESTS = ('test', 'tests', 'testing')
_NAMES_FOR_DEVELOPMENT = ('dev',)
#: No more extras and groups than this are read. One that is included under several markers counts once for each.
_MAX_LISTS = 1000


@dataclass(frozen=True)
class Declarations:
    """The project's name, its requirements, and what could not be read."""

    project: str | None
    declared: tuple[DeclaredRequirement, ...]
    problems: tuple[Finding, ...]


def read_declared(root: str, named: Sequence[str] | None = None) -> Declarations:
    """The requirements of the tests, followed by those of the project itself.

    Each of `named` is a file, an extra or a dependency group; `extra:` or `group:` in front says which. Without
    `named`, the lists are chosen by convention.
    """
    project = read_project(root)
    reader = RequirementsReader(root)
    lookup = _Lookup(root, project, reader)
    if named is None:
        lookup.add_by_convention()
    else:
        for name in named:
            lookup.add_by_name(name)
    for_tests = list(reader.declared)
    lookup.add_lines(project.runtime)
    runtime = [replace(entry, runtime=True) for entry in reader.declared[len(for_tests) :]]
    return Declarations(project.name, declared=(*for_tests, *runtime), problems=(*project.problems, *reader.problems))


def parse_lines(root: str, project: Project, lines: list[Line]) -> Declarations:
    """The requirements in one of a project's lists, with all that it includes."""
    reader = RequirementsReader(root)
    _Lookup(root, project, reader).add_lines(lines)
    return Declarations(project.name, tuple(reader.declared), tuple(reader.problems))


class _Lookup:
    """Feeds lists of a project to a `RequirementsReader`, and follows the extras and groups that they include."""

    def __init__(self, root: str, project: Project, reader: RequirementsReader) -> None:
        self._root = root
        self._project = project
        self._reader = reader
        self._lists_by_kind = {'extra': project.extras, 'group': project.groups}
        #: The kind and name of each list that is being read, the outermost first.
        self._include_stack: list[tuple[str, str]] = []
        #: The kind, name and marker of each list that has been read.
        self._lists_read: set[tuple[str, str, str]] = set()

    def add_by_convention(self) -> None:
        """Add the lists for the tests; or, if there are none, the lists for development."""
        self._add_all_named(_NAMES_FOR_TESTS)
        for lines in self._project.for_tests.values():
            self.add_lines(lines)
        if not self._reader.declared:
            self._add_all_named(_NAMES_FOR_DEVELOPMENT)

    def add_by_name(self, text: str) -> None:
        """Add the file, extra or group that an entry of `test_requirements` names."""
        if text in self._project.for_tests:
            self.add_lines(self._project.for_tests[text])
        elif is_metadata_file(text):
            self.add_by_convention()
        elif has_own_format(text):
            self._report(f'test_requirements: {text} lists no requirements for the tests')
        elif os.path.isfile(os.path.join(self._root, text)):
            self._add_pip_file(text)
        else:
            self._add_extra_or_group(text)

    def add_lines(self, lines: list[Line], marker: Marker | None = None) -> None:
        """Add lines, with `marker` as a further condition of each requirement."""
        for line in lines:
            if line.group:
                self._add_list('group', line.group, line.where)
                continue
            for entry in self._parse(line):
                self._add_entry(_with_marker(entry, marker))

    def _add_all_named(self, names: Sequence[str]) -> None:
        for path in find_pip_files(self._root, names):
            self._add_pip_file(path)
        for kind, lists in self._lists_by_kind.items():
            for name in names:
                if name in lists:
                    self._add_list(kind, name, where='')

    def _add_pip_file(self, path: str) -> None:
        self.add_lines([Line(f'-r {path}', where='')])

    def _add_extra_or_group(self, text: str) -> None:
        """Add the list that `test`, `.[test]`, `extra:test` or `group:test` names. An extra wins over a group."""
        stated_kind, _, written_name = text.rpartition(':')
        name = canonical(written_name.removeprefix('.').strip('[]'))
        for kind, lists in self._lists_by_kind.items():
            if name in lists and stated_kind in ('', kind):
                self._add_list(kind, name, where='')
                return
        guess = did_you_mean(name, [*self._project.extras, *self._project.groups])
        self._report(f'test_requirements: the source has no file, extra or dependency group {text!r}{guess}')

    def _parse(self, line: Line) -> list[DeclaredRequirement]:
        """The requirements in a line and in the files that it includes, without adding them yet."""
        declared = self._reader.declared
        count_before = len(declared)
        self._reader.read_line(line.text, line.where, folder=self._root)
        entries = declared[count_before:]
        del declared[count_before:]
        return entries

    def _add_entry(self, entry: DeclaredRequirement) -> None:
        """Add a requirement. One on the project itself, such as `.[test]`, stands for the extras that it names."""
        requirement = entry.requirement
        if canonical(requirement.name) in (THIS_PROJECT, canonical(self._project.name or '')):
            for extra in sorted(requirement.extras):
                self._add_list('extra', canonical(extra), entry.where, requirement.marker)
        else:
            self._reader.declared.append(entry)

    def _add_list(self, kind: str, name: str, where: str, marker: Marker | None = None) -> None:
        """Add an extra or a group. `where` is the line that includes it."""
        lists = self._lists_by_kind[kind]
        if name not in lists:
            self._report(f'{where}: the project has no {kind} {name!r}')
            return
        if (kind, name) in self._include_stack:
            if kind == 'group':  # extras may include one another, but groups may not
                self._report(f'{where}: include cycle: the group {name!r} includes itself')
            return
        if len(self._include_stack) >= MAX_INCLUDE_DEPTH:
            self._report(f'{where}: includes are nested more than {MAX_INCLUDE_DEPTH} deep')
            return
        key = (kind, name, str(marker))
        if key in self._lists_read or len(self._lists_read) >= _MAX_LISTS:
            return
        self._lists_read.add(key)
        self._include_stack.append((kind, name))
        self.add_lines(lists[name], marker)
        self._include_stack.pop()

    def _report(self, message: str) -> None:
        self._reader.problems.append(bad_input(message))


def _with_marker(entry: DeclaredRequirement, marker: Marker | None) -> DeclaredRequirement:
    """A copy of a requirement that applies only where `marker` holds too."""
    if marker is None:
        return entry
    requirement = Requirement(str(entry.requirement))
    if requirement.marker:
        requirement.marker = Marker(f'({marker}) and ({requirement.marker})')
    else:
        requirement.marker = marker
    return replace(entry, requirement=requirement)
