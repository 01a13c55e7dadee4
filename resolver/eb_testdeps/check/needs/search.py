"""Find the tests of a project whose easyconfig names none."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from eb_testdeps.check.needs.discovery import PACKAGE_FOLDERS, discover
from eb_testdeps.check.needs.imports.sources import Sources
from eb_testdeps.check.needs.pytest_config import find_config
from eb_testdeps.shell.command import Call
from eb_testdeps.shell.paths import expand
from eb_testdeps.shell.pytest_args import parse_arguments

_NAMED_FOR_TESTS = re.compile(r'(?i)(unit_?)?test(s|ing|suite)?|tests?_\w+|\w+_tests?')
#: Tests in these folders are of something else than the package.
_BESIDE_THE_PACKAGE = re.compile(
    r'(?i)(asv_)?bench\w*|demos?|docs?|examples?|extern(al)?|notebooks?|samples?|scripts?|third_?party|tools|tutorials?'
    r'|_?vendor\w*'
)
#: What suites for unittest call their files or their folders.
_OTHER_NAMES = re.compile(r'(^|/)([Tt]est[^/]*\.py$|[^/]*_tests\.py$|tests?/)')
_HOLDS_TESTS = re.compile(rb'^[ \t]*(async +)?def test(\w|\(self\b)', re.M)


def tests_in_source(root: str, packages: Collection[str]) -> list[str]:
    """The paths to give pytest; none if the source has no tests. `packages` are the project's top-level names.

    Raises InputError where pytest's settings cannot be read.
    """
    if stated := _stated_paths(root):
        return stated
    if groups := _by_suite(_test_files(root), packages):
        return [os.path.commonpath([os.path.dirname(file) or file for file in files]) for files in groups]
    return [file for files in _by_suite(_of_other_names(root), packages) for file in files]


def tests_left_out(root: str, paths: Sequence[str]) -> list[str]:
    """The files of the source that seem to hold tests, and that pytest does not collect from those paths."""
    collected = set(_test_files(root, *paths))
    return [file for file in dict.fromkeys([*_test_files(root), *_of_other_names(root)]) if file not in collected]


def files_with_load_tests(root: str, paths: Sequence[str]) -> list[str]:
    """The test files that add tests, mostly doctests, by unittest's `load_tests`, which pytest does not call."""
    return [file for file in _test_files(root, *paths) if b'\ndef load_tests(' in Path(root, file).read_bytes()]


def _of_other_names(root: str) -> list[str]:
    """Files with tests that pytest runs only if they are named: by their names, or their folders'."""
    files = _test_files(root, '-o', 'python_files=*.py')
    named = (file for file in files if _OTHER_NAMES.search(file) and not file.endswith(('conftest.py', '__init__.py')))
    return [file for file in named if _HOLDS_TESTS.search(Path(root, file).read_bytes())]


def packages_with_tests(site_packages: str, packages: Collection[str]) -> list[str]:
    """Those of the installed packages in that folder that hold test files."""
    folders = (name for name in sorted(packages) if os.path.isdir(os.path.join(site_packages, name)))
    return [name for name in folders if _test_files(site_packages, name)]


def _test_files(root: str, *arguments: str) -> list[str]:
    sources = Sources(root)
    return [sources.name(path) for path in discover(Call(arguments or ('.',), root), sources, {}).files]


def _stated_paths(root: str) -> list[str]:
    """The project's own `testpaths`, as far as its archive has them."""
    patterns = find_config(root, parse_arguments(())).words('testpaths')
    paths = [match for pattern in patterns for match in expand(pattern, root)]
    return [os.path.relpath(path, root) for path in paths if os.path.exists(path)]


def _by_suite(files: Sequence[str], packages: Collection[str]) -> list[list[str]]:
    """The files of each folder at the top that holds the package's tests. A file at the top stands alone."""
    own = {os.path.join(folder, name) for folder in PACKAGE_FOLDERS for name in packages}
    by_top: dict[str, list[str]] = {}
    for file in files:
        by_top.setdefault(_top_of(file, own), []).append(file)
    likely = [top for top in by_top if top in own or _NAMED_FOR_TESTS.fullmatch(top.removesuffix('.py'))]
    possible = [top for top in by_top if not top.endswith('.py') and not _BESIDE_THE_PACKAGE.fullmatch(top)]
    return [by_top[top] for top in likely or possible]


def _top_of(file: str, own: Collection[str]) -> str:
    return next((folder for folder in own if file.startswith(f'{folder}/')), file.partition('/')[0])
