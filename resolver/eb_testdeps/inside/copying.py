"""Copy this package to where the module's Python can run it without seeing the rest of eb-testdeps."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .protocol import PACKAGE

_PACKAGE_FOLDER = Path(__file__).parent


def copy_script(name: str, folder: Path) -> Path:
    """Copy a stand-alone script of this package into `folder`, and return the copy's path."""
    return Path(shutil.copyfile(_PACKAGE_FOLDER / name, folder / name))


@contextlib.contextmanager
def importable_copy(*preferred: Path) -> Iterator[Path]:
    """Yield a temporary folder for PYTHONPATH with a copy of this package, inside a `preferred` folder if possible."""
    parent = _first_usable_folder([*preferred, Path(tempfile.gettempdir())])
    folder = Path(tempfile.mkdtemp(prefix='plugin-', dir=parent))
    try:
        _copy_package(folder / PACKAGE)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _copy_package(target: Path) -> None:
    """Copy the bytecode too, and the times that keep it valid, so that a Python of our version compiles nothing.

    `shutil.copytree` would also copy the modes, and a copy of a read-only installation could then not be removed.
    """
    for path in [*_PACKAGE_FOLDER.rglob('*.py'), *_PACKAGE_FOLDER.rglob('*.pyc')]:
        copy = target / path.relative_to(_PACKAGE_FOLDER)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
        status = path.stat()
        os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))


def _first_usable_folder(candidates: list[Path]) -> str:
    for candidate in candidates:
        path = os.path.realpath(candidate)
        if ':' not in path:  # PYTHONPATH has no way to name a folder with a colon in its path
            return path
    return '/tmp'
