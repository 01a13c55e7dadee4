"""The files that a build has made inside its source tree, such as extension modules that are compiled in place."""

from __future__ import annotations

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from eb_testdeps.eb.build.failed.listing import Listing, changed_or_removed, list_files
from eb_testdeps.support.files import MIB, write_atomically
from eb_testdeps.support.typed_json import load_json

_FILE_NAME = 'source-files.json'
_MAX_FILE_SIZE = 256 * MIB


@dataclass(frozen=True)
class BuiltSource:
    """A build's source tree, as it was when the tests started."""

    root: str
    files: Listing

    @classmethod
    def load(cls, folder: Path) -> BuiltSource | None:
        """Read the listing from a failed build's folder; None if that has none."""
        path = folder / _FILE_NAME
        if not path.exists():
            return None
        return load_json(cls, path, 'build again', _MAX_FILE_SIZE)

    def save(self, folder: Path) -> None:
        """Write the listing into a failed build's folder."""
        write_atomically(folder / _FILE_NAME, json.dumps(vars(self)))

    def copy_missing_files(self, fresh_source: str) -> None:
        """Give a freshly unpacked source the files that it lacks, except for those that the tests have changed."""
        changed_by_tests = set(changed_or_removed(self.files, list_files(self.root)))
        for name in sorted(self.files.keys() - changed_by_tests):
            original = Path(self.root, name)
            copy = Path(fresh_source, name)
            if os.path.lexists(copy) or '__pycache__' in name:
                continue
            if original.is_dir() and not original.is_symlink():
                copy.mkdir(parents=True)
            else:
                shutil.copy2(original, copy, follow_symlinks=False)
