"""Follow imports from the files that pytest collects, through the project, to the packages outside it."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from eb_testdeps.needs.discovery import Collection
from eb_testdeps.needs.imports import GUARDED, REQUIRED, Import, Scan
from eb_testdeps.needs.locate import Locator
from eb_testdeps.needs.model import Need
from eb_testdeps.needs.plugins import is_built_in
from eb_testdeps.needs.pytest_config import ancestors
from eb_testdeps.needs.sources import Sources
from eb_testdeps.shell.paths import Edits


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
