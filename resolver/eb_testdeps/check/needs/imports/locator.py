"""Find the files of the source tree that an import leads to."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence

from eb_testdeps.support.files import names_in


class Locator:
    """Finds modules in `import_path`, which has the source's folders that the tests can import from.

    `is_declared` tells whether the project declares a top-level name as a requirement.
    """

    def __init__(self, import_path: Sequence[str], is_declared: Callable[[str], bool]) -> None:
        self._import_path = import_path
        self._is_declared = is_declared
        # Thousands of files ask the same questions. The caches belong to the instance, so that they end with it.
        self._names_in = functools.cache(lambda folder: frozenset(names_in(folder)))
        self.base_folder = functools.cache(self._base_folder)
        self.locate = functools.cache(self._locate)

    def packages_above(self, path: str) -> list[str]:
        """The `__init__.py` files that are imported before a file, the outermost first."""
        folder = os.path.dirname(path)
        base_folder = self.base_folder(folder)
        init_files: list[str] = []
        while folder != base_folder:
            init_files.insert(0, os.path.join(folder, '__init__.py'))
            folder = os.path.dirname(folder)
        return init_files

    def _base_folder(self, folder: str) -> str:
        """The folder that pytest puts on the import path for a file in `folder`: the first that is no package."""
        while '__init__.py' in self._names_in(folder) and os.path.basename(folder).isidentifier():
            folder = os.path.dirname(folder)
        return folder

    def _locate(self, module: str, folder: str) -> tuple[str, ...] | None:
        """The files that are run when a file in `folder` imports `module`; None if the module is not the project's."""
        parts = [part for part in module.split('.') if part]
        if not module.startswith('.'):
            return self._locate_absolute(parts, folder)
        leading_dots = len(module) - len(module.lstrip('.'))
        for _ in range(leading_dots - 1):
            folder = os.path.dirname(folder)
        return self._files_along(folder, parts)

    def _locate_absolute(self, parts: list[str], folder: str) -> tuple[str, ...] | None:
        package = parts[0]
        base_folder = self.base_folder(folder)
        candidates = [entry for entry in self._import_path if self._has_name(entry, package)]
        candidates.sort(key=lambda candidate: candidate != base_folder)  # the importing file's own comes first
        for candidate in candidates:
            if self._files_along(candidate, [package]):
                return self._files_along(candidate, parts)

        # A folder without __init__.py is a namespace package, and an installed package of that name wins over it.
        if not candidates or self._is_declared(package):
            return None
        for candidate in candidates:
            if files := self._files_along(candidate, parts):
                return files
        if any(os.path.isdir(os.path.join(candidate, *parts)) for candidate in candidates):
            return ()
        return None

    def _has_name(self, folder: str, name: str) -> bool:
        names = self._names_in(folder)
        return name in names or f'{name}.py' in names

    def _files_along(self, folder: str, parts: list[str]) -> tuple[str, ...]:
        """The `__init__.py` files and the module on the way from `folder` down a dotted name, as far as they exist."""
        files = []
        for part in parts:
            names = self._names_in(folder)
            path = os.path.join(folder, part)
            if part in names and '__init__.py' in self._names_in(path):
                files.append(os.path.join(path, '__init__.py'))
            elif f'{part}.py' in names:
                files.append(f'{path}.py')
                break
            elif part not in names:
                break
            folder = path
        return tuple(files)
