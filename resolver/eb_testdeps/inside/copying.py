"""Put the files of this package where the module's Python can run them, and nothing else of ours."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .protocol import PACKAGE

_INSIDE = Path(__file__).parent


def copy_script(name: str, folder: Path) -> Path:
    """Copy a file that runs by itself into `folder`, and return the copy's path."""
    return Path(shutil.copyfile(_INSIDE / name, folder / name))


@contextlib.contextmanager
def importable_copy(*preferred: Path) -> Iterator[Path]:
    """A temporary folder for PYTHONPATH that holds the package; if possible, in a preferred place."""
    places = [os.path.realpath(place) for place in (*preferred, Path(tempfile.gettempdir()))]
    # PYTHONPATH has no way to name a folder with a colon in its path.
    folder = Path(tempfile.mkdtemp(prefix='plugin-', dir=next((place for place in places if ':' not in place), '/tmp')))
    try:
        for path in _INSIDE.rglob('*.py'):
            copy = folder / PACKAGE / path.relative_to(_INSIDE)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
