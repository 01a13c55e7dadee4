"""Which file of the source tree an import leads to."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence

from eb_testdeps.support.files import names_in

_COMPILED = ('.pyx', '.so', '.pyi', '.c', '.cc', '.cpp', '.f', '.f90', '.i', '.in')
#: Far beyond any source archive; it keeps a check of `/` by mistake short.
_MAX_FOLDERS = 50_000


class Locator:
    """Finds modules in `roots`, which are the source's folders on the import path."""

    def __init__(self, roots: Sequence[str], is_declared: Callable[[str], bool]) -> None:
        self._roots = roots
        self._is_declared = is_declared
        self._names = functools.cache(lambda folder: frozenset(names_in(folder)))
        self.base = functools.cache(self._base)
        self.locate = functools.cache(self._locate)

    def _base(self, folder: str) -> str:
        """The folder that pytest puts on the import path for a file in `folder`."""
        while '__init__.py' in self._names(folder) and os.path.basename(folder).isidentifier():
            folder = os.path.dirname(folder)
        return folder

    def packages_above(self, path: str) -> list[str]:
        """The `__init__.py` files that are imported before a file, the outermost first."""
        folder, found = os.path.dirname(path), []
        while folder != self.base(os.path.dirname(path)):
            found.append(os.path.join(folder, '__init__.py'))
            folder = os.path.dirname(folder)
        return found[::-1]

    def _locate(self, module: str, folder: str) -> tuple[str, ...] | None:
        """The files that importing `module` from a file in `folder` runs; None if it is not the project's."""
        parts = [part for part in module.split('.') if part]
        if module.startswith('.'):
            for _ in range(len(module) - len(module.lstrip('.')) - 1):
                folder = os.path.dirname(folder)
            return self._descend(folder, parts)
        base = self.base(folder)
        roots = [root for root in self._roots if {parts[0], parts[0] + '.py'} & self._names(root)]
        roots.sort(key=lambda root: root != base)
        for root in roots:
            if self._descend(root, parts[:1]):
                return self._descend(root, parts)
        # A folder without __init__.py is a namespace package, and an installed package of that name wins over it.
        if roots and not self._is_declared(parts[0]):
            files = next(filter(None, (self._descend(root, parts) for root in roots)), ())
            if files or any(os.path.isdir(os.path.join(root, *parts)) for root in roots):
                return files
        return None

    def _descend(self, folder: str, parts: list[str]) -> tuple[str, ...]:
        files = []
        for part in parts:
            names, inner = self._names(folder), os.path.join(folder, part)
            if part in names and '__init__.py' in self._names(inner):
                files.append(os.path.join(inner, '__init__.py'))
            elif part + '.py' in names:
                return (*files, inner + '.py')
            elif part not in names:
                break
            folder = inner
        return tuple(files)


def stray_modules(root: str, inside_packages: bool) -> dict[str, str]:
    """Modules anywhere in the tree, or sources to compile them from: a build may make them importable."""
    found: dict[str, str] = {}
    for number, (folder, subfolders, files) in enumerate(os.walk(root)):
        subfolders[:] = sorted(n for n in subfolders if not n.startswith('.')) if number < _MAX_FOLDERS else []
        if 'pyvenv.cfg' in files:
            subfolders.clear()
            continue
        is_package = '__init__.py' in files and folder != root
        if is_package:
            found.setdefault(os.path.basename(folder), folder)
        if is_package and not inside_packages:
            subfolders.clear()
            continue
        for name in files:
            if name.endswith(('.py', *_COMPILED)):
                found.setdefault(name.partition('.')[0], os.path.join(folder, name))
    return found
