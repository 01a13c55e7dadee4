"""The Python files of a source tree, each scanned once."""

from __future__ import annotations

import os

from eb_testdeps.check.needs.imports import outline, scan, strings
from eb_testdeps.check.needs.imports.scan import Scan, scan_source
from eb_testdeps.model.findings import Finding, bad_input
from eb_testdeps.support.cache import Cache, content_stamp
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import MIB, python_source, read_bytes

MAX_SOURCE_BYTES = 4 * MIB


class Sources:
    """Scans the files below `root` when they are first asked for, and remembers the results between runs."""

    def __init__(self, root: str) -> None:
        self.root = root
        #: A warning for each file that could not be scanned.
        self.problems: list[Finding] = []
        self._root_prefix = root.rstrip('/') + '/'
        self._scans: dict[str, Scan] = {}
        # Entries are stamped by content, so every copy of a source archive shares one cache.
        self._cache = Cache('imports', os.path.basename(root), scan.__file__, outline.__file__, strings.__file__)

    def name(self, path: str) -> str:
        """A path as reports show it: relative to the root, if it lies below that."""
        return path.removeprefix(self._root_prefix)

    def scan(self, path: str) -> Scan:
        """The scan of a file; an empty one if the file is no Python source that we can read."""
        if path not in self._scans:
            self._scans[path] = self._scan_file(path)
        return self._scans[path]

    def save(self) -> None:
        """Write the new scans to the cache."""
        self._cache.save()

    def _scan_file(self, path: str) -> Scan:
        if not path.endswith('.py') or not os.path.exists(path):
            return Scan()
        name = self.name(path)
        try:
            data = read_bytes(path, MAX_SOURCE_BYTES, name)
            stamp = content_stamp(data)
            cached = self._cache.get(name, stamp)
            if cached is not None:
                return Scan.from_json(cached)
            new_scan = scan_source(python_source(data, name), name)
        except InputError as error:
            self.problems.append(bad_input(f'{error}; its imports are not checked'))
            return Scan()
        self._cache.put(name, stamp, vars(new_scan))
        return new_scan
