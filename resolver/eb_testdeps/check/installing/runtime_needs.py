"""The requirements that a package will have once it is installed, which are those that `pip check` holds it to."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from packaging.requirements import Requirement

from eb_testdeps.check.installing.packaging_files import WHEEL_METADATA, PackagingFiles, mentions
from eb_testdeps.check.needs.declared import setup_py
from eb_testdeps.check.needs.declared.formats import read_format
from eb_testdeps.check.needs.declared.lookup import parse_lines
from eb_testdeps.check.needs.declared.project_file import Project, as_list
from eb_testdeps.check.needs.model import DeclaredRequirement
from eb_testdeps.model.findings import Finding
from eb_testdeps.model.names import canonical
from eb_testdeps.support.errors import InputError

#: The metadata that was generated when the source archive was made. It outranks our reading of setup.py.
_GENERATED = ('PKG-INFO', '*.egg-info/requires.txt', '*/*.egg-info/requires.txt')
_WRITTEN = ('pyproject.toml', 'setup.cfg', 'setup.py')
#: The least of the doubts: the generated metadata has the requirement, and nothing shows that it may be left out.
COMPUTED_BY_SETUP_PY = 'setup.py computes that requirement'


@dataclass(frozen=True)
class RuntimeNeeds:
    declared: tuple[DeclaredRequirement, ...] = ()
    #: The requirements of each extra, by its canonical name.
    extras: Mapping[str, tuple[DeclaredRequirement, ...]] = field(default_factory=dict)
    #: The build works the requirements out by running the project's code, so they may depend on its variables.
    is_computed: bool = False
    #: Why the installed package may not have a requirement after all, by the requirement's canonical name.
    doubts: Mapping[str, str] = field(default_factory=dict)
    problems: tuple[Finding, ...] = ()


def read_runtime_needs(files: PackagingFiles, is_patched: bool) -> RuntimeNeeds:
    """`is_patched` says that a patch has changed one of the files in which the authors write requirements."""
    is_static = files.is_wheel or _has_static_requirements(files)
    patterns: tuple[str, ...] = (*_GENERATED, *_WRITTEN)
    if files.is_wheel:
        patterns = (WHEEL_METADATA,)
    elif is_static:
        patterns = ('pyproject.toml',)

    pattern, project = _first_with_requirements(files.root, patterns)
    runtime = parse_lines(files.root, project, project.runtime)
    declared = [declaration for declaration in runtime.declared if not declaration.constraint]
    extras = {extra: parse_lines(files.root, project, lines).declared for extra, lines in project.extras.items()}

    doubts = {}
    if not is_static and files.setup_py:
        doubts.update(_doubts_from_setup_py(files, declared, is_generated=pattern in _GENERATED))
    if not is_static and (doubt := _doubt_about_file(files, pattern, is_patched)):
        for declaration in declared:
            doubts[canonical(declaration.requirement.name)] = doubt
    problems = (*project.problems, *runtime.problems)
    return RuntimeNeeds(tuple(declared), extras, is_computed=not is_static, doubts=doubts, problems=problems)


def _has_static_requirements(files: PackagingFiles) -> bool:
    """Whether the backend takes the requirements from a list in pyproject.toml."""
    project = files.table('project')
    if 'dependencies' in project:
        return 'dependencies' not in as_list(project.get('dynamic'))
    return files.backend.startswith('poetry') and bool(files.table('tool.poetry.dependencies'))


def _first_with_requirements(root: str, patterns: Iterable[str]) -> tuple[str, Project]:
    unreadable = Project()
    for pattern in patterns:
        project = read_format(root, pattern)
        if project is None:
            continue
        if project.runtime or project.extras:
            return pattern, project
        unreadable.problems += project.problems
    return '', unreadable


def _doubt_about_file(files: PackagingFiles, pattern: str, is_patched: bool) -> str | None:
    """Why the backend may not come to the requirements in a file. Projects keep files that it no longer reads."""
    project = files.table('project')
    if project and 'dependencies' not in as_list(project.get('dynamic')):
        return 'the [project] table has no requirements, and does not call them dynamic'
    if pattern in _GENERATED:
        return 'a patch may change that' if is_patched else None

    is_overridden = False
    if pattern == 'pyproject.toml':
        is_overridden = 'dependencies' not in files.table('tool.setuptools.dynamic')
    elif pattern == 'setup.cfg' and files.setup_py:
        is_overridden = 'install_requires' in files.setup_py.text
    if is_overridden or not files.uses_setuptools:
        return f'the backend may not take the requirements from {pattern}'
    return None


def _doubts_from_setup_py(
    files: PackagingFiles, declared: Iterable[DeclaredRequirement], is_generated: bool
) -> dict[str, str]:
    """setup.py may give other requirements here than it did on its author's machine, or than we read in it."""
    if files.setup_py is None:
        return {}
    try:
        conditional_text = setup_py.conditional_text(files.setup_py)
    except InputError:
        conditional_text = files.setup_py.text

    doubts = {}
    for declaration in declared:
        requirement = declaration.requirement
        if mentions(conditional_text, requirement.name):
            doubts[canonical(requirement.name)] = 'setup.py names it under a condition'
        elif is_generated and not _is_written_out(requirement, files.authors_text):
            doubts[canonical(requirement.name)] = COMPUTED_BY_SETUP_PY
    return doubts


def _is_written_out(requirement: Requirement, text: str) -> bool:
    has_versions = all(re.search(rf'(?<![\d.]){re.escape(clause.version)}', text) for clause in requirement.specifier)
    return has_versions and mentions(text, requirement.name)
