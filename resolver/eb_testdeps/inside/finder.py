"""Make a Python import the build, although the source tree comes first on its path.

Each Python that the tests start loads this file, so it imports little, and nothing of ours.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False  # typing takes long to import
if TYPE_CHECKING:
    from typing import Sequence

#: Holds the source folder, the build's packages and the source-only modules, a line each.
BUILD_VARIABLE = 'EB_TESTDEPS_BUILD'
#: Where projects keep their packages, below the source folder.
_PACKAGE_FOLDERS = ('src', 'lib', 'python', '')


def is_test_name(name: str) -> bool:
    """Whether a file's or folder's name has the word test in it, as `tests`, `test_util` and `conftest` do."""
    words = name.replace('-', '_').replace('.', '_').split('_')
    return any(
        word in ('test', 'tests', 'conftest', 'unittests', 'testsuite', 'testutil', 'testutils') for word in words
    )


class BuildFinder:
    """A finder for `sys.meta_path`. In the build's packages, only the tests themselves come from the source."""

    def __init__(self, root: str, packages: list[str], source_only: list[str]) -> None:
        self.root, self.packages, self._source_only = root, frozenset(packages), source_only
        self._sources = [os.path.normpath(os.path.join(root, folder)) for folder in _PACKAGE_FOLDERS]
        #: False if pytest collects the installed tests.
        self.tests_from_source = True
        #: The files that pytest collects as tests.
        self.test_files: set[str] = set()
        #: Take from the source whatever the build lacks. Only pytest's own processes do, which then say so.
        self.is_lenient = False
        #: The file or folder of each module that the build has lacked; and those that its own code has asked for.
        self.lacked: dict[str, str] = {}
        self.needed_by_build: set[str] = set()
        #: For a top-level name that stands for a folder inside a package, the packages above it.
        self._above: dict[str, list[str]] = {}
        self._real: dict[str, str] = {}

    def install(self) -> None:
        """Take effect, in place of any other of this kind."""
        sys.meta_path[:] = [self, *(finder for finder in sys.meta_path if not isinstance(finder, BuildFinder))]

    def is_source(self, path: str) -> bool:
        """Whether a file or folder lies in the source tree."""
        return (self._resolved(path) + '/').startswith(self.root + '/')

    def _resolved(self, path: str) -> str:
        if not os.path.isabs(path):
            return os.path.realpath(path)
        if path not in self._real:
            self._real[path] = os.path.realpath(path)
        return self._real[path]

    def name_in_build(self, path: str) -> list[str]:
        """The parts of the dotted name of a source file or folder; empty unless it is in a package of the build."""
        for source in self._sources:
            parts = os.path.relpath(self._resolved(path), source).split('/')
            parts[-1] = os.path.splitext(parts[-1])[0] if parts[-1].endswith('.py') else parts[-1]
            if parts[0] in self.packages:
                return parts[:-1] if parts[-1] == '__init__' else parts
        return []

    def is_source_only(self, name: str) -> bool:
        """Whether a module is declared so, lies below one that is, or is a package on the way to one."""
        declared = (f'{module}.' for module in self._source_only)
        return any(f'{name}.'.startswith(module) or module.startswith(f'{name}.') for module in declared)

    def is_in_suite(self, parts: list[str]) -> bool:
        """Whether a module of the build's packages is a conftest or a test file, or lies in a folder of tests."""
        twins = (os.path.join(source, *parts) + '.py' for source in self._sources)
        return parts[-1] == 'conftest' or 'tests' in parts[1:] or any(twin in self.test_files for twin in twins)

    def installed_spec(self, parts: list[str]) -> ModuleSpec | None:
        """Where the build has a module, if it does."""
        return PathFinder.find_spec(parts[-1], self._installed_folders(parts, ()))

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        """The hook of `sys.meta_path`."""
        try:
            return self._find(name, path)
        except (OSError, TypeError, ValueError):  # the working directory is gone, or the path holds something odd
            return None

    def _find(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        parts = self._parts(name)
        if not parts:
            return None
        parent = sys.modules.get(name.rpartition('.')[0])
        installed = self._installed_folders(parts, tuple(getattr(parent, '__path__', None) or path or ()))
        sources = [os.path.join(source, *parts[:-1]) for source in self._sources]
        is_in_suite = self.is_in_suite(parts)
        if is_in_suite and self.tests_from_source:
            return self._found(name, sources) or self._found(name, installed)
        if spec := self._found(name, installed):
            return spec
        if '.' not in name:  # nothing is installed by that name, so there is nothing to prefer
            return None
        may_be_source = is_in_suite or is_test_name(parts[-1]) or self.is_source_only(name)
        spec = self._found(name, sources) if may_be_source or self.is_lenient else None
        if spec and not is_in_suite:
            self.lacked[name] = spec.origin or next(iter(spec.submodule_search_locations or ()), '')
            self._note_importer(name)
        return spec

    def _parts(self, name: str) -> list[str]:
        """A module's place in the build's packages; empty if it has none."""
        parts = name.split('.')
        if parts[0] in self.packages:
            return parts
        if len(parts) == 1:
            self._look_at_stranger(name)
        return [*self._above[parts[0]], *parts] if parts[0] in self._above else []

    def _look_at_stranger(self, name: str) -> None:
        """pytest puts a package's folder without `__init__.py` on the path, and so imports by shorter names."""
        sources = [folder for folder in sys.path if self.is_source(folder)]
        if not sources or not PathFinder.find_spec(name, sources):
            return
        spec = PathFinder.find_spec(name)
        if spec and spec.origin and self.is_source(spec.origin):
            self._note_importer(name)
            if parts := self.name_in_build(spec.origin):
                self._above[name] = parts[:-1]

    def _installed_folders(self, parts: list[str], parents_path: tuple[str, ...]) -> list[str]:
        own = [folder for folder in parents_path if not self.is_source(folder)]
        return own or [os.path.join(folder, *parts[:-1]) for folder in sys.path if not self.is_source(folder)]

    def _found(self, name: str, folders: list[str]) -> ModuleSpec | None:
        """Through the other finders, because pytest's rewrites the asserts of test files."""
        for finder in sys.meta_path:
            if finder is not self and hasattr(finder, 'find_spec') and (spec := finder.find_spec(name, folders, None)):
                return spec
        return None

    def _note_importer(self, name: str) -> None:
        frame = sys._getframe()
        while frame.f_back and (frame.f_globals is globals() or 'importlib' in frame.f_code.co_filename):
            frame = frame.f_back
        importer = str(frame.f_globals.get('__name__')).split('.')
        if importer[0] in self.packages and not any(map(is_test_name, importer)):
            self.needed_by_build.add(name)


def install_from_environment() -> None:
    """Install the finder that `BUILD_VARIABLE` describes."""
    root, packages, source_only = os.environ[BUILD_VARIABLE].rsplit('\n', 2)
    BuildFinder(root, packages.split(), source_only.split()).install()
