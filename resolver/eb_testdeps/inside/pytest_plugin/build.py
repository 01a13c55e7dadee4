"""Make pytest import the build, and sort out what the tests take from the source tree all the same."""

from __future__ import annotations

import contextlib
import glob
import importlib
import os
import re
import sys
from typing import Any, Iterator

from ..finder import BuildFinder, is_test_name
from ..process import attribute_of
from ..protocol import Build, FromSource


class BuildImports:
    """The finder in a pytest process. Make it before pytest loads the first conftests."""

    def __init__(self, root: str, build: Build, config: Any) -> None:
        options, start = config.known_args_namespace, str(config.invocation_params.dir)
        self._finder = finder = BuildFinder(root, list(build.packages), list(build.source_only))
        targets = [os.path.join(start, str(target).partition('::')[0]) for target in options.file_or_dir or ['.']]
        finder.tests_from_source = not options.pyargs and any(map(finder.is_source, targets))
        finder.is_lenient = True
        finder.install()
        os.environ['PY_IGNORE_IMPORTMISMATCH'] = '1'  # pytest collects a source file, and imports its installed twin
        self._imports_by_path = options.importmode == 'importlib'
        self._known: set[str] = set()
        self._seen = (0, 0)
        #: The folders outside the build's packages that hold test files, and the files there that hold doctests.
        self._test_folders: set[str] = set()
        self._doctests: set[str] = set()
        #: The build's packages from which pytest loads a file by its path, as it does in importlib mode.
        self._loaded_by_path: set[str] = set()
        for package in build.packages if self._imports_by_path else ():
            for folder in ('', '*/'):
                for conftest in glob.glob(f'{glob.escape(root)}/{folder}{package}/**/conftest.py', recursive=True):
                    self._import_before_pytest(conftest)

    def before_collecting(self, collector: Any) -> None:
        """A file that pytest collects is test code, unless it is the build's own and only has doctests."""
        path, kind = os.path.realpath(collector.path), type(collector).__name__
        is_in_build = bool(self._finder.name_in_build(path))
        if 'Doctest' in kind:
            self._doctests.update([] if is_in_build else [path])
        elif os.path.isfile(path) and not path.endswith('/__init__.py'):
            self._finder.test_files.add(path)
            self._test_folders.update([] if is_in_build else [os.path.dirname(path)])
        self._import_before_pytest(path)

    def _import_before_pytest(self, path: str) -> None:
        """In importlib mode, pytest loads a file and the packages around it by their paths, unless they are loaded."""
        parts = self._finder.name_in_build(path) if self._imports_by_path else []
        if parts and os.path.isfile(path):
            self._loaded_by_path.add(parts[0])
        for number in range(1, len(parts) + 1):
            name = parts[:number]
            if is_test_name(name[-1]) and number > 1 or name[-1] == '__main__' or not self._finder.installed_spec(name):
                return
            try:
                importlib.import_module('.'.join(name))
            except KeyboardInterrupt:
                raise
            except BaseException:  # collection will meet the same error, skip or exit
                return

    def news(self, since: float) -> FromSource | None:
        """What has come from the source since the last call. A file newer than `since` is one that the tests made."""
        finder = self._finder
        if self._seen == (len(sys.modules), len(finder.lacked)):
            return None
        self._seen = len(sys.modules), len(finder.lacked)
        allowed, unbuilt = {}, {}
        for name, path in self._from_source(since):
            file = os.path.relpath(path, finder.root)
            if finder.is_source_only(name):
                allowed[name] = file
            elif name in finder.needed_by_build and not self._belongs_to_tests(path):
                unbuilt[name] = file
            elif self._is_in_suite(path):
                continue
            elif self._is_helper(name, path):
                allowed[name] = file
            else:
                unbuilt[name] = file
        return FromSource(allowed, unbuilt) if allowed or unbuilt else None

    def _from_source(self, since: float) -> Iterator[tuple[str, str]]:
        """The new modules that have come from there, each with its file."""
        finder = self._finder
        modules = sys.modules.copy()
        paths = {name: attribute_of(module, '__file__') for name, module in modules.items() if name not in self._known}
        paths.update({name: path for name, path in finder.lacked.items() if name not in self._known})
        self._known.update(paths)
        for name, path in paths.items():
            if not path or not os.path.isabs(path):
                continue
            # Resolving the links of thousands of paths is slow on a cluster's file system.
            is_installed = not path.startswith(finder.root) and re.search(r'/lib(64)?/python\d', path)
            with contextlib.suppress(OSError):
                if not is_installed and finder.is_source(path):
                    changed = os.stat(path).st_ctime if os.path.isfile(path) else 0.0
                    yield from [(name, os.path.realpath(path))] if changed < since else []

    def _is_in_suite(self, path: str) -> bool:
        """Whether a file is so plainly a part of the tests that it need not be named."""
        finder = self._finder
        if path in finder.test_files or path in self._doctests or path.endswith('/conftest.py'):
            return True
        if parts := finder.name_in_build(path):
            return finder.is_in_suite(parts)
        # A module's path may lead into a zip file.
        is_only_a_marker = path.endswith('/__init__.py') and os.path.isfile(path) and not os.path.getsize(path)
        holds_tests = any(f'{folder}/'.startswith(f'{os.path.dirname(path)}/') for folder in self._test_folders)
        return is_only_a_marker and holds_tests or self._belongs_to_tests(path)

    def _belongs_to_tests(self, path: str) -> bool:
        """Even if the build imports it, as a loader of plugins does with the name that a test gives it."""
        finder = self._finder
        folders = os.path.relpath(path, finder.root).split('/')[:-1]
        is_in_tests_folder = not finder.name_in_build(path) and any(name in ('test', 'tests') for name in folders)
        return is_in_tests_folder or path in finder.test_files

    def _is_helper(self, name: str, path: str) -> bool:
        """Whether a module that only the tests import is test code, by its name or by its place."""
        finder = self._finder
        if parts := finder.name_in_build(path):
            # In importlib mode, pytest loads a namespace package's files by their paths, under names of its own.
            is_renamed = parts[0] in self._loaded_by_path and name != '.'.join(parts)
            is_pytests_copy = is_renamed and finder.installed_spec(parts) is not None
            return is_pytests_copy or any(map(is_test_name, parts[1:]))
        names = os.path.relpath(path, finder.root).split('/')
        if any(is_test_name(name) or name in ('testing', 'testing.py') for name in names):
            return True
        folder = os.path.dirname(path)
        below = (other for other in self._test_folders if other != finder.root)
        return folder in self._test_folders or any(folder.startswith(f'{other}/') for other in below)
