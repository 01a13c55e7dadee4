"""Make the tests import the build, and notice what they take from the source tree all the same."""

from __future__ import annotations

import contextlib
import glob
import importlib
import os
import re
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, Iterable, Sequence

from .process import attribute_of
from .protocol import Build, FromSource

#: Where projects keep their packages, below the source folder.
_PACKAGE_FOLDERS = ('', 'src', 'lib', 'python')
_TEST_WORD = re.compile(r'(?:^|[\W_])(?:conftest|(?:unit)?tests?|testsuite|testutils?)(?:$|[\W\d_])')


def _is_within(path: str, folder: str) -> bool:
    return (os.path.realpath(path) + '/').startswith(folder + '/')


class BuildFinder:
    """Finds packages where they were installed, although pytest puts the source first on the path.

    What the installation lacks, such as tests that lie inside a package, still comes from the source.
    """

    def __init__(self, root: str, packages: Sequence[str]) -> None:
        self._root, self._packages = root, frozenset(packages)
        #: pytest is in importlib mode.
        self._by_path = False
        self._sources = [os.path.normpath(os.path.join(root, folder)) for folder in _PACKAGE_FOLDERS]

    def install(self, config: Any) -> None:
        """Take effect. Call this before pytest loads the first conftests."""
        sys.meta_path.insert(0, self)
        os.environ['PY_IGNORE_IMPORTMISMATCH'] = '1'  # pytest collects a source file, and imports its installed twin
        self._by_path = getattr(config.known_args_namespace, 'importmode', None) == 'importlib'
        for package in self._packages if self._by_path else ():
            for source in self._sources:
                for conftest in glob.glob(f'{glob.escape(source)}/{package}/**/conftest.py', recursive=True):
                    self.import_before_pytest(conftest)

    def find_spec(self, name: str, path: Any = None, target: object = None) -> ModuleSpec | None:
        """The hook of `sys.meta_path`."""
        if name.partition('.')[0] not in self._packages:
            return None
        places = list(sys.path if path is None else path)
        installed = [place for place in places if not _is_within(place, self._root)]
        spec = PathFinder.find_spec(name, installed)
        if spec is None or not spec.origin:
            return None
        if spec.submodule_search_locations is None:
            # Where the usual search ends there too, leave it to pytest, which rewrites the asserts of test files.
            return None if path is not None and places[: len(installed)] == installed else spec
        twins = [os.path.join(source, *name.split('.')) for source in self._sources]
        spec.submodule_search_locations += filter(os.path.isdir, twins)
        return spec

    def name_in_build(self, path: str) -> list[str]:
        """The parts of the dotted name of a source file or folder; empty unless it is in a package of the build."""
        for source in reversed(self._sources):
            parts = re.sub(r'(/__init__)?\.py$', '', os.path.relpath(os.path.realpath(path), source)).split('/')
            if parts[0] in self._packages:
                return parts
        return []

    def import_before_pytest(self, path: str) -> None:
        """In importlib mode, pytest loads a file and the packages around it by their paths, unless they are loaded."""
        parts = self.name_in_build(path) if self._by_path else []
        for number, part in enumerate(parts, 1):
            if number > 1 and _TEST_WORD.search(part) or part == '__main__':
                return
            try:
                importlib.import_module('.'.join(parts[:number]))
            except BaseException as error:  # collection will meet the same error, skip or exit
                if isinstance(error, KeyboardInterrupt):
                    raise
                return


class SourceWatch:
    """Sorts the modules that have come from the source tree."""

    def __init__(self, root: str, build: Build, finder: BuildFinder, since: float) -> None:
        """A file that is newer than `since` is one that the tests have made, and no source."""
        self._root, self._build, self._finder, self._since = root, build, finder, since
        self._known: set[str] = set()
        self._modules = 0
        self._test_files: set[str] = set()
        #: The top-level folders that hold tests; '' for the source folder itself.
        self._test_folders: set[str] = set()

    def note_collected(self, path: str, is_doctest: bool) -> None:
        """A file or folder that pytest collects is test code, unless it is the build's and only has doctests."""
        relative = os.path.relpath(os.path.realpath(path), self._root)
        if not self._finder.name_in_build(path):
            self._test_files.add(relative)
            self._test_folders.update([] if is_doctest else [_top_folder(relative)])
        elif not is_doctest:
            self._test_files.add(relative)

    def news(self) -> FromSource | None:
        """What has been imported from there since the last time."""
        if len(sys.modules) == self._modules:
            return None
        self._modules = len(sys.modules)
        allowed, unbuilt = {}, {}
        for name, file in self._from_source(sys.modules.copy().items()):
            in_build = name.partition('.')[0] in self._build.packages
            is_in_test_folder = _TEST_WORD.search(os.path.dirname(file))
            if file in self._test_files or file.endswith('conftest.py') or is_in_test_folder:
                continue
            is_helper = _TEST_WORD.search(file) or not in_build and _top_folder(file) in self._test_folders
            if is_helper or self._is_source_only(name):
                allowed[name] = file
            else:
                unbuilt[name] = file
        return FromSource(allowed, unbuilt) if allowed or unbuilt else None

    def _from_source(self, modules: Iterable[tuple[str, object]]) -> list[tuple[str, str]]:
        """The new ones, each with its file below the source folder."""
        found = []
        for name, module in modules:
            path = None if name in self._known else attribute_of(module, '__file__')
            self._known.add(name)
            if path and os.path.isabs(path) and self._may_be_source(path):
                real = os.path.realpath(path)
                with contextlib.suppress(OSError):
                    if real.startswith(self._root + '/') and os.stat(real).st_ctime < self._since:
                        found.append((name, os.path.relpath(real, self._root)))
        return found

    def _may_be_source(self, path: str) -> bool:
        """A quick test, because resolving the links of thousands of paths is slow on a cluster's file system."""
        return path.startswith(self._root) or not re.search(r'/lib(64)?/python\d', path)

    def _is_source_only(self, name: str) -> bool:
        """Whether a module is declared so, lies below one that is, or is a package on the way to one."""
        dotted = f'{name}.'
        declared = (f'{module}.' for module in self._build.source_only)
        return any(dotted.startswith(module) or module.startswith(dotted) for module in declared)


def _top_folder(relative: str) -> str:
    return relative.partition('/')[0] if '/' in relative else ''
