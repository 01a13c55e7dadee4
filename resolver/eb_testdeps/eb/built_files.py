"""The files that a build has made inside its source tree, such as extensions that are compiled in place."""

from __future__ import annotations

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from eb_testdeps.eb.listing import Listing, list_files, lost_files
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import MIB, read_text, write_atomically
from eb_testdeps.support.shapes import Fields, MapOf, check_shape

_FILE = 'source-files.json'
_SHAPE = Fields({'root': str, 'files': MapOf(str)}, required=('root', 'files'))


@dataclass(frozen=True)
class BuiltSource:
    """A build's source tree, as it was when the tests started."""

    root: str
    files: Listing

    def save(self, folder: Path) -> None:
        """Keep it with a failed build."""
        write_atomically(folder / _FILE, json.dumps(vars(self)))

    @classmethod
    def load(cls, folder: Path) -> BuiltSource | None:
        """None if that failed build has no such list."""
        path = folder / _FILE
        if not path.exists():
            return None
        try:
            data = json.loads(read_text(path, 256 * MIB))
            check_shape(data, _SHAPE, 'it')
        except (InputError, ValueError, RecursionError) as error:
            raise InputError(f'{path}: it is damaged; build again') from error
        return cls(data['root'], data['files'])

    def complete(self, fresh: str) -> None:
        """Give a fresh copy of the source the files that it lacks, as far as the tests have left them unchanged."""
        changed = set(lost_files(self.files, list_files(self.root)))
        for name in sorted(self.files.keys() - changed):
            built = Path(self.root, name)
            copy = Path(fresh, name)
            if os.path.lexists(copy) or '__pycache__' in name:
                continue
            if built.is_dir() and not built.is_symlink():
                copy.mkdir(parents=True)
            else:
                shutil.copy2(built, copy, follow_symlinks=False)
