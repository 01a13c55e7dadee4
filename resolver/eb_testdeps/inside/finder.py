"""Make Python import the installed build, although the source tree comes first on its import path.

Every Python that the tests start loads this file, so it imports little, and nothing from this package.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False  # importing typing would slow down each start
if TYPE_CHECKING:
    from typing import Sequence

#: Holds three lines: the source folder, the build's packages, and the source-only modules.
BUILD_VARIABLE = 'EB_TESTDEPS_BUILD'
#: Where projects keep their packages, below the source folder.
_PACKAGE_FOLDERS = ('src', 'lib', 'python', '')
_TEST_WORDS = frozenset(['test', 'tests', 'conftest', 'unittests', 'testsuite', 'testutil', 'testutils'])


def install_from_environment() -> None:
    """Install the finder that `BUILD_VARIABLE` describes."""
    root, packages, source_only = os.environ[BUILD_VARIABLE].rsplit('\n', 2)
    BuildFinder(root, packages=packages.split(), source_only=source_only.split()).install()


def is_test_name(name: str) -> bool:
    """Whether the name of a file or folder has a word for tests in it, as `tests`, `test_util` and `conftest` do."""
    words = name.replace('-', '_').replace('.', '_').split('_')
    return not _TEST_WORDS.isdisjoint(words)


class BuildFinder:
    """A finder for `sys.meta_path`. Within the build's packages, only test code comes from the source tree.

    `parts` is a module's dotted name, split at the dots.
    """

    def __init__(self, root: str, *, packages: Sequence[str], source_only: Sequence[str]) -> None:
        self.root = root
        self._packages = frozenset(packages)
        self._source_only = list(source_only)
        self._source_folders = [os.path.normpath(os.path.join(root, folder)) for folder in _PACKAGE_FOLDERS]

        #: False if pytest collects the installed tests.
        self.tests_from_source = True
        #: The files that pytest collects as tests.
        self.test_files: set[str] = set()
        #: Take any module that the build lacks from the source. Only pytest's own processes do, and they report it.
        self.falls_back_to_source = False

        #: The source file or folder of each module that was imported and that the build lacks.
        self.missing_from_build: dict[str, str] = {}
        #: The modules from the source tree that were imported by the build's own code, and not by a test.
        self.imported_by_build: set[str] = set()

        #: For a top-level name that really is a module inside a package of the build, the packages above it.
        self._parent_packages: dict[str, list[str]] = {}
        self._realpath_cache: dict[str, str] = {}

    def install(self) -> None:
        """Put this finder first on `sys.meta_path`, in place of any other `BuildFinder`."""
        other_finders = [finder for finder in sys.meta_path if not isinstance(finder, BuildFinder)]
        sys.meta_path[:] = [self, *other_finders]

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        try:
            return self._find_spec(name, path)
        except (OSError, TypeError, ValueError):  # the working directory is gone, or the path holds something odd
            return None

    def is_in_source(self, path: str) -> bool:
        """Whether a file or folder lies in the source tree."""
        return (self._realpath(path) + '/').startswith(self.root + '/')

    def parts_in_build(self, path: str) -> list[str]:
        """The parts of the module name of a source file or folder; empty unless it is in a package of the build."""
        for source_folder in self._source_folders:
            parts = os.path.relpath(self._realpath(path), source_folder).split('/')
            if parts[-1].endswith('.py'):
                parts[-1] = os.path.splitext(parts[-1])[0]
            if parts[0] not in self._packages:
                continue
            if parts[-1] == '__init__':
                parts.pop()
            return parts
        return []

    def is_source_only(self, name: str) -> bool:
        """Whether a module is declared as source-only, or is a submodule or a parent of such a module."""
        for declared in self._source_only:
            if name == declared or name.startswith(f'{declared}.') or declared.startswith(f'{name}.'):
                return True
        return False

    def is_in_suite(self, parts: list[str]) -> bool:
        """Whether a module of the build's packages is a conftest or a test file, or lies in a `tests` package."""
        if parts[-1] == 'conftest' or 'tests' in parts[1:]:
            return True
        return any(os.path.join(folder, *parts) + '.py' in self.test_files for folder in self._source_folders)

    def is_installed(self, parts: list[str]) -> bool:
        """Whether the build has a module."""
        return PathFinder.find_spec(parts[-1], self._installed_folders(parts, parent_path=())) is not None

    def _find_spec(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        parts = self._full_parts(name)
        if not parts:
            return None
        parent = sys.modules.get(name.rpartition('.')[0])
        parent_path = getattr(parent, '__path__', None) or path or ()
        installed_folders = self._installed_folders(parts, tuple(parent_path))
        source_folders = [os.path.join(folder, *parts[:-1]) for folder in self._source_folders]

        is_in_suite = self.is_in_suite(parts)
        if is_in_suite and self.tests_from_source:
            return self._find_in(name, source_folders) or self._find_in(name, installed_folders)

        spec = self._find_in(name, installed_folders)
        if spec:
            return spec
        if '.' not in name:  # nothing is installed by that name, so there is nothing to prefer
            return None

        is_test_code = is_in_suite or is_test_name(parts[-1])
        if not (is_test_code or self.is_source_only(name) or self.falls_back_to_source):
            return None
        spec = self._find_in(name, source_folders)
        if spec and not is_in_suite:
            self.missing_from_build[name] = _location_of(spec)
            self._note_importer(name)
        return spec

    def _full_parts(self, name: str) -> list[str]:
        """The parts of a module's full name within the build's packages; empty if it is not one of theirs."""
        parts = name.split('.')
        top_level = parts[0]
        if top_level in self._packages:
            return parts
        if len(parts) == 1:
            self._look_up_top_level_name(name)
        if top_level in self._parent_packages:
            return [*self._parent_packages[top_level], *parts]
        return []

    def _look_up_top_level_name(self, name: str) -> None:
        """Find out whether a top-level name leads into the source tree, and there into a package of the build.

        pytest puts a folder without `__init__.py` on the import path even if it lies inside a package. The modules in
        that folder are then imported by shorter names.
        """
        source_folders = [folder for folder in sys.path if self.is_in_source(folder)]
        if not source_folders or not PathFinder.find_spec(name, source_folders):
            return
        spec = PathFinder.find_spec(name)
        if not spec or not spec.origin or not self.is_in_source(spec.origin):
            return
        self._note_importer(name)
        parts = self.parts_in_build(spec.origin)
        if parts:
            self._parent_packages[name] = parts[:-1]

    def _installed_folders(self, parts: list[str], parent_path: tuple[str, ...]) -> list[str]:
        """The folders in which the build may have a module. `parent_path` is the `__path__` of the module's package."""
        folders = [folder for folder in parent_path if not self.is_in_source(folder)]
        if folders:
            return folders
        return [os.path.join(folder, *parts[:-1]) for folder in sys.path if not self.is_in_source(folder)]

    def _find_in(self, name: str, folders: list[str]) -> ModuleSpec | None:
        """Ask all other finders for a module in `folders`, so that pytest's finder still rewrites assertions."""
        for finder in sys.meta_path:
            if finder is self or not hasattr(finder, 'find_spec'):
                continue
            spec = finder.find_spec(name, folders, None)
            if spec:
                return spec
        return None

    def _note_importer(self, name: str) -> None:
        """Add a module to `imported_by_build` if the code that is importing it belongs to the build."""
        frame = sys._getframe()
        while frame.f_back and (frame.f_globals is globals() or 'importlib' in frame.f_code.co_filename):
            frame = frame.f_back
        importer_parts = str(frame.f_globals.get('__name__')).split('.')
        if importer_parts[0] in self._packages and not any(map(is_test_name, importer_parts)):
            self.imported_by_build.add(name)

    def _realpath(self, path: str) -> str:
        if not os.path.isabs(path):  # not cached, because the working directory may change
            return os.path.realpath(path)
        if path not in self._realpath_cache:
            self._realpath_cache[path] = os.path.realpath(path)
        return self._realpath_cache[path]


def _location_of(spec: ModuleSpec) -> str:
    """A module's file, or the first folder of a namespace package."""
    if spec.origin:
        return spec.origin
    folders = spec.submodule_search_locations or ()
    return next(iter(folders), '')
