"""An easyconfig that `check --fix` is editing, with the sources that it has downloaded for it."""

from __future__ import annotations

import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from easybuild.framework.easyconfig.easyconfig import letter_dir_for
from easybuild.tools.config import source_paths

from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.eb.easyconfig.sources import source_name
from eb_testdeps.edit.document import Document
from eb_testdeps.support.files import read_bytes


class Draft:
    def __init__(self, path: str) -> None:
        self.original = Easyconfig.parse(path)
        self.easyconfig = self.original
        self.document = Document(path, read_bytes(path))
        self._sources: dict[str, str] = {}

    def add_source(self, file_name: str, path: str) -> None:
        """Let the easyconfig find a file that is not in the source path."""
        self._sources[file_name] = path
        self.easyconfig = replace(self.easyconfig, given_sources=dict(self._sources))

    def reload(self) -> None:
        """Make the pending edits part of the document, and have EasyBuild parse the result."""
        self.document.apply_edits()
        with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as scratch:
            copy = Path(scratch, os.path.basename(self.document.path))
            copy.write_bytes(self.document.result())
            parsed = Easyconfig.parse(str(copy))
        self.easyconfig = replace(parsed, path=self.document.path, given_sources=dict(self._sources))

    def store_sources(self) -> None:
        """Copy the sources that the easyconfig has come to use into the source path, where `eb` would put them."""
        name = self.easyconfig.name
        folder = Path(source_paths()[0], letter_dir_for(name), name)
        for file_name in map(source_name, self.easyconfig.python_targets):
            if file_name in self._sources and not (folder / file_name).exists():
                folder.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self._sources[file_name], folder / file_name)
