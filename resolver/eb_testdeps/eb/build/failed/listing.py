"""List a folder's files, to tell later what has changed in it and to undo that."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

#: For each path below a folder, something that changes with its content.
Listing = Mapping[str, str]
_FOLDER = 'folder'


def list_files(root: str | Path, only_inside: Collection[str] | None = None) -> dict[str, str]:
    """With `only_inside`, the other folders at the top are listed, but not entered."""
    found = {}
    for folder, subfolders, files in os.walk(root):
        for name in (*subfolders, *files):
            path = Path(folder, name)
            with contextlib.suppress(FileNotFoundError):  # a build tool's server may still be at work
                found[str(path.relative_to(root))] = _stamp(path)
        if only_inside is not None and folder == str(root):
            subfolders[:] = [name for name in subfolders if name in only_inside]
    return found


def _stamp(path: Path) -> str:
    if path.is_symlink():
        return f'link to {os.readlink(path)}'
    if path.is_dir():
        return _FOLDER
    status = path.stat()
    return f'{status.st_size} bytes at {status.st_mtime_ns}, mode {status.st_mode:o}'


def lost_files(then: Listing, now: Listing) -> list[str]:
    """Those that have been changed or removed. Python writes its caches anew whenever it likes."""
    return sorted(name for name, stamp in then.items() if now.get(name) != stamp and '__pycache__' not in name)


def remove(root: str, names: Collection[str]) -> None:
    """Remove these paths below the root, with all that they hold."""
    for name in sorted(names):
        path = Path(root, name)
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def restore(root: str, listing: Listing, copy: Path) -> None:
    """Make the files as they are listed. The `copy` has those that may have been changed or removed since."""
    now = list_files(root)
    remove(root, [name for name, stamp in now.items() if listing.get(name) != stamp])
    for name in sorted(name for name, stamp in listing.items() if now.get(name) != stamp):
        if listing[name] == _FOLDER:
            Path(root, name).mkdir(parents=True)
        elif os.path.lexists(copy / name):
            shutil.copy2(copy / name, Path(root, name), follow_symlinks=False)
