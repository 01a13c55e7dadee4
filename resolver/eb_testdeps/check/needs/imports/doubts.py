"""Why an import that looks required may succeed, or never be reached, although no loaded module provides it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping

from eb_testdeps.check.needs.imports.scan import ANYWHERE, COMPUTED, Scan
from eb_testdeps.check.needs.imports.sources import Sources

#: The endings of modules, and of the files that a build can make modules of.
_MODULE_ENDINGS = ('.py', '.pyx', '.so', '.pyi', '.c', '.cc', '.cpp', '.f', '.f90', '.i', '.in')
#: This is far beyond any source archive. It keeps a check of `/` by mistake short.
_MAX_FOLDERS = 50_000


class ImportDoubts:
    """The doubts about the imports of one pytest call."""

    def __init__(
        self,
        sources: Sources,
        scans: Mapping[str, Scan],
        is_declared: Callable[[str], bool],
        find_modules: Callable[[bool], Mapping[str, str]],
    ) -> None:
        """`scans` has the files that the call imports. `find_modules` is `modules_in_tree` for the source's root."""
        self._sources = sources
        self._scans = scans
        self._is_declared = is_declared
        self._find_modules = find_modules
        # Packages use sys.modules and sys.path for ends of their own, but test code does so to supply imports.
        self._test_code = {path: scan for path, scan in scans.items() if 'test' in sources.name(path)}
        self._extends_sys_path = any(scan.path_change for scan in scans.values())
        self._doubt_about_all_names = self._doubt_from_early_calls()

    def about(self, name: str) -> str | None:
        """The first doubt about a top-level name, in the words of a message; None if there is none."""
        return self._doubt_from_code(name) or self._doubt_about_all_names or self._doubt_from_source_tree(name)

    def _doubt_from_code(self, name: str) -> str | None:
        """A file may put the module into `sys.modules` or onto `sys.path`, or keep its importers from collection."""
        for path, scan in self._scans.items():
            is_test_code = path in self._test_code
            if name in scan.stubbed_modules or (is_test_code and COMPUTED in scan.stubbed_modules):
                return f'{self._sources.name(path)} changes sys.modules'
            # This is for plugins. A conftest's hook holds only for its folder, and `discovery` has dealt with it.
            if scan.collection_override.startswith('pytest_') and not path.endswith('conftest.py'):
                return f'{self._sources.name(path)} decides in code what is collected ({scan.collection_override})'
            if is_test_code and scan.path_change == ANYWHERE:
                return f'{self._sources.name(path)} changes sys.path'
        return None

    def _doubt_from_early_calls(self) -> str | None:
        """A function that is called before the test files are imported may supply or skip any name."""
        functions: set[str] = set()
        for scan in self._scans.values():
            functions.update(scan.functions_affecting_imports)
        for path, scan in self._test_code.items():
            if not path.endswith(('conftest.py', '__init__.py')):
                continue
            if called := functions.intersection(scan.early_calls):
                return f'{self._sources.name(path)} calls {min(called)}, which may supply or skip it'
        return None

    def _doubt_from_source_tree(self, name: str) -> str | None:
        """The build, or a change to `sys.path`, may make a module of the source tree importable under the name."""
        modules = self._find_modules(self._extends_sys_path)
        if name not in modules:
            return None
        if self._extends_sys_path or not self._is_declared(name):
            return f'the source has {self._sources.name(modules[name])}'
        return None


def modules_in_tree(root: str, inside_packages: bool) -> dict[str, str]:
    """The path of each module anywhere in a tree, or of a source to compile it from, by the module's name."""
    modules: dict[str, str] = {}
    for folder_count, (folder, subfolders, files) in enumerate(os.walk(root)):
        if 'pyvenv.cfg' in files:
            subfolders.clear()
            continue
        if '__init__.py' in files and folder != root:
            modules.setdefault(os.path.basename(folder), folder)
            if not inside_packages:
                subfolders.clear()
                continue
        for name in files:
            if name.endswith(_MODULE_ENDINGS):
                modules.setdefault(name.partition('.')[0], os.path.join(folder, name))
        if folder_count < _MAX_FOLDERS:
            subfolders[:] = sorted(name for name in subfolders if not name.startswith('.'))
        else:
            subfolders.clear()
    return modules
