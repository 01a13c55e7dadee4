"""List the files below a folder, to tell later which have changed, and to undo those changes."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

#: For each path below a folder, a stamp: a text that changes with the file's content.
Listing = Mapping[str, str]
_FOLDER_STAMP = 'folder'


def list_files(root: str | Path, only_inside: Collection[str] | None = None) -> dict[str, str]:
    """List all that is below `root`. Any top-level folder that `only_inside` leaves out is listed, but not entered."""
    listing = {}
    for folder, subfolders, files in os.walk(root):
        for name in (*subfolders, *files):
            path = Path(folder, name)
            with contextlib.suppress(FileNotFoundError):  # a build tool's server may still be at work
                listing[str(path.relative_to(root))] = _stamp(path)
        if only_inside is not None and folder == str(root):
            subfolders[:] = [name for name in subfolders if name in only_inside]
    return listing


def changed_or_removed(before: Listing, now: Listing) -> list[str]:
    """The paths in `before` that have been changed or removed since."""
    # Python rewrites its bytecode caches whenever it likes, so they do not count.
    return sorted(name for name in _differing_paths(before, now) if '__pycache__' not in name)


def remove_paths(root: str, names: Collection[str]) -> None:
    """Remove these paths below `root`. A folder is removed with all that it holds."""
    for name in sorted(names):
        path = Path(root, name)
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def restore_files(root: str, listing: Listing, backup: Path) -> None:
    """Make the files below `root` match `listing`. Those that were changed or removed are copied from `backup`."""
    now = list_files(root)
    remove_paths(root, _differing_paths(now, listing))
    for name in sorted(_differing_paths(listing, now)):
        if listing[name] == _FOLDER_STAMP:
            Path(root, name).mkdir(parents=True)
        elif os.path.lexists(backup / name):
            shutil.copy2(backup / name, Path(root, name), follow_symlinks=False)


def _differing_paths(listing: Listing, reference: Listing) -> list[str]:
    """The paths of `listing` that `reference` lacks, or has with another stamp."""
    return [name for name, stamp in listing.items() if reference.get(name) != stamp]


def _stamp(path: Path) -> str:
    if path.is_symlink():
        return f'link to {os.readlink(path)}'
    if path.is_dir():
        return _FOLDER_STAMP
    status = path.stat()
    return f'{status.st_size} bytes at {status.st_mtime_ns}, mode {status.st_mode:o}'
