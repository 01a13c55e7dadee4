"""What a project needs for being built, going by its packaging files."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

from eb_testdeps.check.needs.declared.formats import FORMATS, load_file
from eb_testdeps.model.names import canonical
from eb_testdeps.support.errors import InputError


def build_needs(folder: Path) -> set[str]:
    """The canonical names of distributions and of imports, for the projects in a folder or up to two levels down."""
    names: set[str] = set()
    for file_format in FORMATS:
        if file_format.build_needs is None:
            continue
        for path in _find_near_top(folder, file_format.pattern):
            with contextlib.suppress(InputError):  # then no build has read the file either
                file = load_file(path, name=str(path))
                names.update(map(canonical, file_format.build_needs(file)))
    return names


def _find_near_top(folder: Path, pattern: str) -> Iterator[Path]:
    for subfolders in ('', '*/', '*/*/'):
        yield from folder.glob(subfolders + pattern)
