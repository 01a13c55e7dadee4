"""Follow imports from the files that pytest collects, through the project, to the packages outside it.

Which file of the source tree an import leads to.
"""

from __future__ import annotations

import functools
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from eb_testdeps.check.needs.discovery import Collection
from eb_testdeps.check.needs.imports.scan import GUARDED, REQUIRED, Import, Scan
from eb_testdeps.check.needs.imports.sources import Sources
from eb_testdeps.check.needs.model import Need
from eb_testdeps.check.needs.plugins import is_built_in
from eb_testdeps.check.needs.pytest_config import ancestors
from eb_testdeps.shell.paths import Edits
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


class _Edge(NamedTuple):
    #: A file of the project, or a dotted module outside it.
    target: str
    local: bool
    line: int
    how: str
    plain: bool = True


class ImportGraph:
    """The files that one pytest call imports, and what they import from outside the project."""

    def __init__(
        self,
        sources: Sources,
        edits: Edits,
        locator: Locator,
        collection: Collection,
        plugins: list[str],
        holds: Callable[[str], bool],
    ) -> None:
        """`plugins` are files of the project that pytest loads before it collects. `holds` decides a condition."""
        self._sources, self._edits, self._locator, self._collection = sources, edits, locator, collection
        self._holds = holds
        self._starts = {**dict.fromkeys(plugins), **collection.conftests, **collection.files}
        self._edges: dict[str, list[_Edge]] = {}
        pending = list(self._starts)
        while pending:
            path = pending.pop()
            if path not in self._edges:
                self._edges[path] = list(self._edges_of(path))
                pending += (edge.target for edge in self._edges[path] if edge.local)
        self._index_importers()
        self._guard_after_skips()
        #: Each file that collection imports, with the reason why it may not after all, or None.
        self.imported = self._reach(plain_only=False)

    def scan(self, path: str) -> Scan:
        """What one of its files imports."""
        return self._sources.scan(path)

    def _edges_of(self, path: str) -> Iterator[_Edge]:
        folder, scan = os.path.dirname(path), self.scan(path)
        if path in self._starts:
            conftests = (os.path.join(above, 'conftest.py') for above in ancestors(folder))
            implied = [*filter(self._collection.conftests.__contains__, conftests), *self._locator.packages_above(path)]
            # A conftest does not import the ones above it, nor a package the conftest in it.
            kept = [other for other in implied if path in self._collection.files or other.endswith('__init__.py')]
            yield from (_Edge(other, True, 0, REQUIRED) for other in kept if other != path)
        for statement in (*scan.imports, *(plugin for plugin in scan.plugins if not is_built_in(plugin.module))):
            yield from self._follow(statement, folder)

    def _follow(self, statement: Import, folder: str) -> Iterator[_Edge]:
        module, names, line, how, plain, when = statement
        if not module.strip():
            return
        if when and self._holds(when):
            how = REQUIRED
        # An absolute import is the same from all folders of a package.
        folder = folder if module.startswith('.') else self._locator.base(folder)
        files = self._locator.locate(module, folder)
        if files is None:
            yield _Edge(module, False, line, how, plain)
            return
        targets = dict.fromkeys(files)
        if not files or files[-1].endswith('__init__.py'):
            separator = '' if module.endswith('.') else '.'
            for name in names:
                targets.update(dict.fromkeys(self._locator.locate(module + separator + name, folder) or ()))
        yield from (_Edge(target, True, line, how, plain) for target in targets)

    def _index_importers(self) -> None:
        #: For each top-level name outside the project, its uses.
        self._uses: dict[str, list[tuple[str, _Edge]]] = defaultdict(list)
        #: For each file, those that import it: at all, and as a requirement.
        self._parents: dict[bool, dict[str, set[str]]] = {False: defaultdict(set), True: defaultdict(set)}
        for path in sorted(self._edges):
            for edge in self._edges[path]:
                if not edge.local:
                    self._uses[edge.target.partition('.')[0]].append((path, edge))
                    continue
                self._parents[False][edge.target].add(path)
                if edge.how == REQUIRED:
                    self._parents[True][edge.target].add(path)

    def _guard_after_skips(self) -> None:
        """Whatever follows the import of a file that may skip its importer is as good as guarded."""
        skipping = self._upstream([path for path in self._edges if self.scan(path).skips], required_only=True)
        for path in skipping:
            edges = self._edges[path]
            first = next((i for i, e in enumerate(edges) if e.target in skipping and e.how == REQUIRED), len(edges))
            edges[first + 1 :] = [e._replace(how=GUARDED) if e.how == REQUIRED else e for e in edges[first + 1 :]]
        if skipping:
            self._index_importers()

    def _upstream(self, paths: Iterable[str], required_only: bool) -> set[str]:
        """The files, and all that import them."""
        parents = self._parents[required_only]
        found = set(paths)
        pending = list(found)
        while pending:
            new = parents[pending.pop()] - found
            found |= new
            pending += new
        return found

    def _reach(self, plain_only: bool) -> dict[str, str | None]:
        """The files that are sure to be imported, each with a doubt or None."""
        reached: dict[str, str | None] = {}
        pending = list(self._starts.items())
        while pending:
            path, doubt = pending.pop()
            if doubt is None and (why := self._edits.why_edited(path)):
                doubt = f'{self._sources.name(path)} may differ: {why}'
            if path not in reached or doubt is None and reached[path] is not None:
                reached[path] = doubt
                edges = (edge for edge in self._edges[path] if edge.local and edge.how == REQUIRED)
                pending += ((edge.target, doubt) for edge in edges if edge.plain or not plain_only)
        return reached

    def needs(self, doubt_about: Callable[[str], str | None]) -> Iterator[Need]:
        """A need for each name outside the project. `doubt_about` says why one may not be required after all."""
        tests = self._collection.files
        plainly = {path for path, doubt in self._reach(plain_only=True).items() if doubt is None}
        for name, uses in self._uses.items():
            required = [(path, edge) for path, edge in uses if edge.how == REQUIRED and path in self.imported]
            sure = [(path, edge) for path, edge in required if self.imported[path] is None]
            counted = sure or required or uses
            direct = [(path, edge) for path, edge in counted if path in tests]
            path, edge = (direct or counted)[0]
            files = {path for path, _ in direct}
            if required or not direct:
                files = self._upstream((path for path, _ in counted), required_only=bool(required)) & tests.keys()
            yield Need(
                name,
                required=bool(required),
                first=f'{self._sources.name(path)}:{edge.line}',
                how=edge.how if required or edge.how != REQUIRED else 'in a file that is imported only at times',
                modules=tuple(dict.fromkeys(edge.target for _, edge in sure or required)),
                files=frozenset(map(self._sources.name, files)),
                doubt=(self.imported[path] or doubt_about(name)) if required else None,
                plain=any(edge.plain and path in plainly for path, edge in required),
            )
