"""All that the check takes from the source of one Python package."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from eb_testdeps.check.installing.backends import (
    COMPILING_BACKENDS,
    MinimumVersion,
    distribution_of_backend,
    minimum_versions,
)
from eb_testdeps.check.installing.build_needs import BuildNeed, read_build_needs
from eb_testdeps.check.installing.import_names import modules_in
from eb_testdeps.check.installing.packaging_files import PackagingFiles
from eb_testdeps.check.installing.runtime_needs import RuntimeNeeds, read_runtime_needs
from eb_testdeps.check.needs.declared.formats import read_project

_READ_SUFFIXES = ('.py', '.pyx', '.txt', '.in', '.cfg', '.toml', 'PKG-INFO', 'METADATA')
_UNREAD_FOLDERS = frozenset(['doc', 'docs', 'examples', 'test', 'tests'])
#: Counted from the archive's top. This reaches toy-1.0/src/namespace/toy/__init__.py.
_MAX_READ_DEPTH = 5


@dataclass(frozen=True)
class SourcePackage:
    #: The name and the version in the project's own metadata; None if only its build would tell.
    name: str | None
    version: str | None
    modules: tuple[str, ...]
    requires_python: SpecifierSet
    runtime: RuntimeNeeds
    build: tuple[BuildNeed, ...]
    minimum_versions: tuple[MinimumVersion, ...]
    #: The backend's distribution, if it is one that we know.
    backend: str | None
    #: Those in pyproject.toml.
    classifiers: tuple[str, ...]


def is_read(path: str) -> bool:
    """Whether `read_source` may look at a member of an archive. Unpacking only those is several times as fast."""
    parts = path.split('/')
    return path.endswith(_READ_SUFFIXES) and len(parts) <= _MAX_READ_DEPTH and _UNREAD_FOLDERS.isdisjoint(parts[1:])


def read_source(root: str, markers: Mapping[str, str], is_patched: bool = False) -> SourcePackage:
    """Read an unpacked source archive or wheel, for a Python with these markers. Raises InputError for a bad file.

    `is_patched` says that the generated metadata may be out of date.
    """
    files = PackagingFiles(root)
    runtime = read_runtime_needs(files, is_patched)
    requirements = [declaration.requirement for declaration in runtime.declared]
    backend = distribution_of_backend(files.backend)
    classifiers = files.table('project').get('classifiers')
    return SourcePackage(
        name=_field(files, 'name') or read_project(root).name,
        version=_field(files, 'version'),
        modules=tuple(modules_in(root, with_top_files=backend not in COMPILING_BACKENDS)),
        requires_python=_requires_python(files, is_patched),
        runtime=runtime,
        build=tuple(read_build_needs(files, requirements, markers)),
        minimum_versions=tuple(minimum_versions(files)),
        backend=backend,
        classifiers=tuple(map(str, classifiers)) if isinstance(classifiers, list) else (),
    )


def _field(files: PackagingFiles, key: str) -> str | None:
    value = files.table('project').get(key) or files.headers[key]
    return value.strip() if isinstance(value, str) else None


def _requires_python(files: PackagingFiles, is_patched: bool) -> SpecifierSet:
    is_stale = is_patched and 'requires-python' not in files.table('project')
    if not is_stale:
        with contextlib.suppress(InvalidSpecifier):  # pip ignores one that is not valid
            return SpecifierSet(_field(files, 'requires-python') or '')
    return SpecifierSet()
