"""Follow imports from the files that pytest collects, through the project, to the packages outside it."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from eb_testdeps.check.needs.discovery import Collection, doubt_from_edits
from eb_testdeps.check.needs.imports.locator import Locator
from eb_testdeps.check.needs.imports.scan import GUARDED, REQUIRED, Import
from eb_testdeps.check.needs.imports.sources import Sources
from eb_testdeps.check.needs.model import Need
from eb_testdeps.check.needs.plugins import is_built_in
from eb_testdeps.check.needs.pytest_config import ancestors
from eb_testdeps.shell.paths import Edits


class _Edge(NamedTuple):
    """An import of one module by one file. `line`, `how` and `plain` are as in `Import`."""

    importer: str
    #: The path of a file of the project, or the dotted name of a module outside it.
    target: str
    is_local: bool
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
        plugin_files: list[str],
        condition_holds: Callable[[str], bool],
    ) -> None:
        """`plugin_files` are the project's files that pytest loads for `-p`, before it collects."""
        self._sources = sources
        self._edits = edits
        self._locator = locator
        self._collection = collection
        self._condition_holds = condition_holds
        #: The files that pytest itself imports, each with the reason why it may not after all, or None.
        self._entry_files = {**dict.fromkeys(plugin_files), **collection.conftests, **collection.files}
        #: The imports of each file that can be reached from those.
        self._edges: dict[str, list[_Edge]] = {}
        #: For each top-level name outside the project, the imports of it.
        self._external_edges: dict[str, list[_Edge]] = {}
        #: For each file, the files that import it in any way, and the files that require it.
        self._importers: dict[str, set[str]] = {}
        self._requirers: dict[str, set[str]] = {}

        self._find_edges()
        self._index_edges()
        self._guard_imports_after_skips()
        #: The files that collection is sure to import, each with the reason why it may not after all, or None.
        self.imported = self._required_files(plain_only=False)

    def needs(self, doubt_about: Callable[[str], str | None]) -> Iterator[Need]:
        """A need for each name outside the project. `doubt_about` says why a name may not be required after all."""
        plainly_required = self._required_files(plain_only=True)
        plain_files = {path for path, doubt in plainly_required.items() if doubt is None}
        for name, edges in self._external_edges.items():
            required_edges = [edge for edge in edges if edge.how == REQUIRED and edge.importer in self.imported]
            if required_edges:
                yield self._required_need(name, required_edges, plain_files, doubt_about)
            else:
                yield self._optional_need(name, edges)

    def _required_need(
        self, name: str, edges: list[_Edge], plain_files: set[str], doubt_about: Callable[[str], str | None]
    ) -> Need:
        certain_edges = [edge for edge in edges if self.imported[edge.importer] is None]
        strongest_edges = certain_edges or edges
        first_edge = self._edge_to_cite(strongest_edges)
        return Need(
            name,
            required=True,
            first=self._where(first_edge),
            how=REQUIRED,
            modules=tuple(dict.fromkeys(edge.target for edge in strongest_edges)),
            files=self._test_files_leading_to(strongest_edges, self._requirers),
            doubt=self.imported[first_edge.importer] or doubt_about(name),
            plain=any(edge.plain and edge.importer in plain_files for edge in edges),
        )

    def _optional_need(self, name: str, edges: list[_Edge]) -> Need:
        first_edge = self._edge_to_cite(edges)
        how = first_edge.how
        if how == REQUIRED:
            how = 'in a file that is imported only at times'
        direct_users = [edge.importer for edge in edges if edge.importer in self._collection.files]
        if direct_users:
            files = frozenset(map(self._sources.name, direct_users))
        else:
            files = self._test_files_leading_to(edges, self._importers)
        return Need(name, required=False, first=self._where(first_edge), how=how, files=files, plain=False)

    def _edge_to_cite(self, edges: list[_Edge]) -> _Edge:
        """The first import in a test file, or else the first of all."""
        for edge in edges:
            if edge.importer in self._collection.files:
                return edge
        return edges[0]

    def _where(self, edge: _Edge) -> str:
        return f'{self._sources.name(edge.importer)}:{edge.line}'

    def _test_files_leading_to(self, edges: list[_Edge], importers: Mapping[str, set[str]]) -> frozenset[str]:
        paths = _with_all_importers([edge.importer for edge in edges], importers)
        return frozenset(map(self._sources.name, paths & self._collection.files.keys()))

    def _find_edges(self) -> None:
        pending = list(self._entry_files)
        while pending:
            path = pending.pop()
            if path not in self._edges:
                edges = list(self._edges_from(path))
                self._edges[path] = edges
                pending += [edge.target for edge in edges if edge.is_local]

    def _edges_from(self, path: str) -> Iterator[_Edge]:
        scan = self._sources.scan(path)
        folder = os.path.dirname(path)
        if path in self._entry_files:
            for target in self._loaded_by_pytest_before(path):
                if target != path:
                    yield _Edge(path, target, is_local=True, line=0, how=REQUIRED)
        for statement in scan.imports:
            yield from self._edges_for_import(statement, path, folder)
        for plugin in scan.plugins:
            if not is_built_in(plugin.module):
                yield from self._edges_for_import(plugin, path, folder)

    def _loaded_by_pytest_before(self, path: str) -> list[str]:
        """The conftests and packages that a file depends on without importing them."""
        conftests = []
        # A conftest does not import the ones above it, nor a package the conftest in it.
        if path in self._collection.files:
            for folder in ancestors(os.path.dirname(path)):
                conftest = os.path.join(folder, 'conftest.py')
                if conftest in self._collection.conftests:
                    conftests.append(conftest)
        return conftests + self._locator.packages_above(path)

    def _edges_for_import(self, statement: Import, importer: str, folder: str) -> Iterator[_Edge]:
        """The edges for an import in the file `importer`, which lies in `folder`."""
        module = statement.module
        if not module.strip():
            return
        how = statement.how
        if statement.condition and self._condition_holds(statement.condition):
            how = REQUIRED
        if not module.startswith('.'):
            # An absolute import is the same from all folders of a package, so they share the locator's cached answer.
            folder = self._locator.base_folder(folder)
        files = self._locator.locate(module, folder)
        if files is None:
            yield _Edge(importer, module, is_local=False, line=statement.line, how=how, plain=statement.plain)
            return
        targets = list(files)
        is_package = not files or files[-1].endswith('__init__.py')
        if is_package:  # the names in `from package import a, b` may be modules
            prefix = module if module.endswith('.') else f'{module}.'
            for name in statement.names:
                targets += self._locator.locate(prefix + name, folder) or ()
        for target in dict.fromkeys(targets):
            yield _Edge(importer, target, is_local=True, line=statement.line, how=how, plain=statement.plain)

    def _index_edges(self) -> None:
        self._external_edges = defaultdict(list)
        self._importers = defaultdict(set)
        self._requirers = defaultdict(set)
        for path in sorted(self._edges):
            for edge in self._edges[path]:
                if not edge.is_local:
                    self._external_edges[edge.target.partition('.')[0]].append(edge)
                    continue
                self._importers[edge.target].add(path)
                if edge.how == REQUIRED:
                    self._requirers[edge.target].add(path)

    def _guard_imports_after_skips(self) -> None:
        """Whatever follows the import of a file that may skip its importer is as good as guarded."""
        files_with_skips = [path for path in self._edges if self._sources.scan(path).skips]
        if not files_with_skips:
            return
        skipping_files = _with_all_importers(files_with_skips, self._requirers)
        for path in skipping_files:
            edges = self._edges[path]
            may_have_skipped = False
            for index, edge in enumerate(edges):
                if edge.how != REQUIRED:
                    continue
                if may_have_skipped:
                    edges[index] = edge._replace(how=GUARDED)
                elif edge.target in skipping_files:
                    may_have_skipped = True
        self._index_edges()

    def _required_files(self, plain_only: bool) -> dict[str, str | None]:
        """The files to which required imports lead from the entry files, each with a doubt or None.

        A file has no doubt if there is any way to it without one. With `plain_only`, only plain imports are followed.
        """
        reached: dict[str, str | None] = {}
        pending = list(self._entry_files.items())
        while pending:
            path, doubt = pending.pop()
            if doubt is None:
                doubt = doubt_from_edits(path, self._edits, self._sources)
            if path in reached:
                clears_doubt = doubt is None and reached[path] is not None
                if not clears_doubt:
                    continue
            reached[path] = doubt
            for edge in self._edges[path]:
                if edge.is_local and edge.how == REQUIRED and (edge.plain or not plain_only):
                    pending.append((edge.target, doubt))
        return reached


def _with_all_importers(paths: Iterable[str], importers: Mapping[str, set[str]]) -> set[str]:
    """The files `paths`, and all files from which a chain of `importers` leads to one of them."""
    reached = set(paths)
    pending = list(reached)
    while pending:
        new_paths = importers.get(pending.pop(), set()) - reached
        reached |= new_paths
        pending += new_paths
    return reached
