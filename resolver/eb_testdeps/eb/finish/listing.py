"""The files of an unfinished installation, to tell whether it is still as its build has left it."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

#: Python writes these wherever it imports; and EasyBuild's folder at the top gets logs and records.
_CACHE, _LOGS = '__pycache__', 'easybuild'
_FOLDER = 'folder'


def list_files(root: str) -> dict[str, str]:
    """For each path below the root, something that changes with its content."""
    found = {}
    for folder, subfolders, files in os.walk(root):
        subfolders[:] = [name for name in subfolders if name != _CACHE and (folder, name) != (root, _LOGS)]
        for path in (Path(folder, name) for name in [*subfolders, *files]):
            found[str(path.relative_to(root))] = _stamp(path)
    return found


def _stamp(path: Path) -> str:
    if path.is_symlink():
        return f'link to {os.readlink(path)}'
    if path.is_dir():
        return _FOLDER
    status = path.stat()
    return f'{status.st_size} bytes at {status.st_mtime_ns}'


def restore(root: str, listing: Mapping[str, str], copy: Path) -> None:
    """Make the files as they are listed again, from a `copy` of that time."""
    now = list_files(root)
    for path in (Path(root, name) for name in sorted(now, reverse=True) if now[name] != listing.get(name)):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
    for name in (name for name in sorted(listing) if now.get(name) != listing[name]):
        if listing[name] == _FOLDER:
            Path(root, name).mkdir()
        else:
            shutil.copy2(copy / name, Path(root, name), follow_symlinks=False)
