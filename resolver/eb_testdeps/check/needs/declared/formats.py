"""The kinds of file in which a project declares requirements. A new kind is one more row in `FORMATS`."""

from __future__ import annotations

import fnmatch
import glob
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from eb_testdeps.check.needs.declared import hatch, pkg_info, pyproject, setup_cfg, setup_py, tox
from eb_testdeps.check.needs.declared.project_file import Project, ProjectFile
from eb_testdeps.model.findings import bad_input
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import python_source, read_bytes, read_text


@dataclass(frozen=True)
class FileFormat:
    """A kind of file that holds lists of requirements."""

    #: The file's path below the top of the source. It may be a glob pattern.
    pattern: str
    #: Copies the file's lists into an empty `Project`. If it raises InputError, the lists copied so far are kept.
    read: Callable[[ProjectFile, Project], None]
    #: Returns the names that the project's build needs, for a file that states them.
    build_needs: Callable[[ProjectFile], list[str]] | None = None
    #: The file describes the whole project. Naming it in `test_requirements` asks for the lists that convention
    #: chooses, unless the file has an entry in `Project.for_tests`.
    is_metadata: bool = False


#: Where files overlap, the earlier one counts: it has the authors' comments. PKG-INFO fills in what setup.py computes.
FORMATS = (
    FileFormat('pyproject.toml', pyproject.read, pyproject.build_needs, is_metadata=True),
    FileFormat('setup.cfg', setup_cfg.read, setup_cfg.build_needs, is_metadata=True),
    FileFormat('setup.py', setup_py.read, setup_py.build_needs, is_metadata=True),
    FileFormat('PKG-INFO', pkg_info.read, is_metadata=True),
    FileFormat('*.egg-info/requires.txt', pkg_info.read_requires),
    FileFormat('*/*.egg-info/requires.txt', pkg_info.read_requires),
    FileFormat('hatch.toml', hatch.read_toml),
    FileFormat('tox.ini', tox.read_ini),
    FileFormat('tox.toml', tox.read_toml),
    FileFormat('*.dist-info/METADATA', pkg_info.read),  # in an unpacked wheel
)

#: Files in pip's own format need no reader. They are looked for in these folders, and under these names.
_PIP_FILE_FOLDERS = ('.', 'build', 'ci', 'requirements', 'test', 'tests', 'testing')
_PIP_FILE_PATTERNS = (
    r'(.*/)?{purpose}[-_.]requirements\.(txt|in)',
    r'(.*/)?requirements[-_.]{purpose}\.(txt|in)',
    r'requirements/{purpose}\.(txt|in)',
    r'{purpose}/requirements\.(txt|in)',
)


def read_project(root: str) -> Project:
    """The lists of requirements in all files of a source that have one of the `FORMATS`."""
    project = Project()
    for file_format in FORMATS:
        for path in Path(root).glob(file_format.pattern):
            if os.path.isfile(path):
                project.merge(_read_file(file_format, path, name=str(path.relative_to(root))))
    return project


def read_format(root: str, pattern: str) -> Project | None:
    """The lists of the first file that matches the pattern of one of the `FORMATS`; None if there is no such file."""
    (file_format,) = [file_format for file_format in FORMATS if file_format.pattern == pattern]
    for path in Path(root).glob(pattern):
        if os.path.isfile(path):
            return _read_file(file_format, path, name=str(path.relative_to(root)))
    return None


def find_pip_files(root: str, purposes: Sequence[str]) -> list[str]:
    """The relative paths of the files in pip's format that are named after one of `purposes`, such as 'test'."""
    any_purpose = f'({"|".join(purposes)})'
    pattern = re.compile('|'.join(_PIP_FILE_PATTERNS).format(purpose=any_purpose))
    names = []
    for folder in _PIP_FILE_FOLDERS:
        for path in glob.glob(os.path.join(glob.escape(root), folder, '*.*')):
            name = os.path.relpath(path, root)
            if pattern.fullmatch(name):
                names.append(name)
    # Beside an .in file, the .txt file is a lock that a tool has made of it.
    locks = {name.removesuffix('.in') + '.txt' for name in names if name.endswith('.in')}
    return sorted(name for name in names if name not in locks)


def has_own_format(name: str) -> bool:
    """Whether a file is one of the `FORMATS`, and so is not in pip's format."""
    return any(fnmatch.fnmatchcase(name, file_format.pattern) for file_format in FORMATS)


def is_metadata_file(name: str) -> bool:
    return any(file_format.is_metadata and file_format.pattern == name for file_format in FORMATS)


def load_file(path: Path, name: str) -> ProjectFile:
    """Read a file's text in the encoding that its kind has. `name` is what messages call the file."""
    if path.suffix == '.py':
        return ProjectFile(name, python_source(read_bytes(path, name=name), name))
    return ProjectFile(name, read_text(path, name=name))


def _read_file(file_format: FileFormat, path: Path, name: str) -> Project:
    project = Project()
    try:
        file_format.read(load_file(path, name), project)
    except InputError as error:
        project.problems.append(bad_input(str(error)))
    return project
