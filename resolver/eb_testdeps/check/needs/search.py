"""Find the tests of a project whose easyconfig names none. All paths are relative to the folder that is searched."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from eb_testdeps.check.needs.discovery import PACKAGE_FOLDERS, discover
from eb_testdeps.check.needs.imports.sources import Sources
from eb_testdeps.check.needs.pytest_config import find_config
from eb_testdeps.shell.command import Call
from eb_testdeps.shell.paths import expand_glob
from eb_testdeps.shell.pytest_args import parse_arguments

_NAMED_FOR_TESTS = re.compile(r'(?i)(unit_?)?test(s|ing|suite)?|tests?_\w+|\w+_tests?')
#: The tests in these folders are of something other than the package.
_UNRELATED_FOLDER = re.compile(
    r'(?i)(asv_)?bench\w*|demos?|docs?|examples?|extern(al)?|notebooks?|samples?|scripts?|third_?party|tools|tutorials?'
    r'|_?vendor\w*'
)
#: The names that suites for unittest give their files or their folders.
_UNITTEST_STYLE_PATH = re.compile(r'(^|/)([Tt]est[^/]*\.py$|[^/]*_tests\.py$|tests?/)')
_TEST_FUNCTION = re.compile(rb'^[ \t]*(async +)?def test(\w|\(self\b)', re.M)


def tests_in_source(root: str, packages: Collection[str]) -> list[str]:
    """The paths to give pytest; none if the source has no tests. `packages` are the project's top-level names.

    Raises InputError if pytest's settings cannot be read.
    """
    if testpaths := _existing_testpaths(root):
        return testpaths
    if suites := _suites_of_project(_collected_files(root), packages):
        return [_common_path(files) for files in suites]
    # pytest collects these files only if each of them is named.
    paths = []
    for files in _suites_of_project(_unittest_style_files(root), packages):
        paths += files
    return paths


def tests_left_out(root: str, paths: Sequence[str]) -> list[str]:
    """The files of the source that seem to hold tests, and that pytest does not collect from `paths`."""
    collected = set(_collected_files(root, *paths))
    candidates = _collected_files(root) + _unittest_style_files(root)
    return [file for file in dict.fromkeys(candidates) if file not in collected]


def files_with_load_tests(root: str, paths: Sequence[str]) -> list[str]:
    """The test files that add tests, mostly doctests, by unittest's `load_tests`, which pytest does not call."""
    return [file for file in _collected_files(root, *paths) if b'\ndef load_tests(' in Path(root, file).read_bytes()]


def packages_with_tests(site_packages: str, packages: Collection[str]) -> list[str]:
    """The names in `packages` that are installed in `site_packages` as a folder with test files."""
    names = []
    for name in sorted(packages):
        if os.path.isdir(os.path.join(site_packages, name)) and _collected_files(site_packages, name):
            names.append(name)
    return names


def _existing_testpaths(root: str) -> list[str]:
    """The project's own `testpaths`, as far as its source archive has them."""
    paths = []
    for pattern in find_config(root, parse_arguments(())).words('testpaths'):
        for path in expand_glob(pattern, root):
            if os.path.exists(path):
                paths.append(os.path.relpath(path, root))
    return paths


def _collected_files(root: str, *arguments: str) -> list[str]:
    """The files that pytest collects in `root` with these arguments; without any, from all of `root`."""
    sources = Sources(root)
    call = Call(args=arguments or ('.',), cwd=root)
    return [sources.name(path) for path in discover(call, sources, env={}).files]


def _unittest_style_files(root: str) -> list[str]:
    """The files that have test functions, and a name or a folder that unittest suites use."""
    files = []
    for file in _collected_files(root, '-o', 'python_files=*.py'):
        if not _UNITTEST_STYLE_PATH.search(file) or file.endswith(('conftest.py', '__init__.py')):
            continue
        if _TEST_FUNCTION.search(Path(root, file).read_bytes()):
            files.append(file)
    return files


def _suites_of_project(files: Sequence[str], packages: Collection[str]) -> list[list[str]]:
    """Group test files by their top-level folder, and keep the groups that seem to test the project's packages.

    A file at the top of the source is a group by itself.
    """
    package_folders = {os.path.join(folder, name) for folder in PACKAGE_FOLDERS for name in packages}
    files_by_top: dict[str, list[str]] = {}
    for file in files:
        files_by_top.setdefault(_top_level_of(file, package_folders), []).append(file)

    likely_suites = []
    possible_suites = []
    for top, suite in files_by_top.items():
        if top in package_folders or _NAMED_FOR_TESTS.fullmatch(top.removesuffix('.py')):
            likely_suites.append(suite)
        elif not top.endswith('.py') and not _UNRELATED_FOLDER.fullmatch(top):
            possible_suites.append(suite)
    return likely_suites or possible_suites


def _top_level_of(file: str, package_folders: Collection[str]) -> str:
    """The package that a file lies in, such as `src/toy`; else the first part of its path."""
    for folder in package_folders:
        if file.startswith(f'{folder}/'):
            return folder
    return file.partition('/')[0]


def _common_path(files: list[str]) -> str:
    """The deepest folder that holds all files of a group; for a file at the top of the source, that file."""
    return os.path.commonpath([os.path.dirname(file) or file for file in files])
