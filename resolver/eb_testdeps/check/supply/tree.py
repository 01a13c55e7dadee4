"""List a tree of easyconfigs, and notice quickly whether anything in it has changed since."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

#: A file system may keep times no finer than this, so a younger file may change again without showing it.
_SETTLED_AFTER_NS = 2 * 10**9
#: No file has this stamp.
UNSETTLED = -1


class Listing(NamedTuple):
    folders: list[str]
    files: list[str]
    #: The stamp of each file, and then of each folder. A folder's changes when a file comes or goes.
    stamps: list[int]

    @classmethod
    def of(cls, top: str) -> Listing:
        settled_before = time.time_ns() - _SETTLED_AFTER_NS
        folders, files = _walk(top)
        stamps = map(_stamp, files + folders)
        return cls(folders, files, [stamp if stamp < settled_before else UNSETTLED for stamp in stamps])

    def is_current(self) -> bool:
        """This reads no folder, and so takes less than half the time of a new listing."""
        return self.stamps == list(map(_stamp, self.files + self.folders))


def easyconfigs_below(folder: str) -> list[str]:
    """The paths of the easyconfigs in a tree. Like EasyBuild by default, this leaves out archived ones."""
    return _walk(folder)[1]


def first_of_each_name(paths_by_tree: Mapping[str, Iterable[str]]) -> dict[str, str]:
    """The path that counts for each file name: the first, as for EasyBuild's robot; but a stray copy comes last."""
    chosen: dict[str, tuple[str, str]] = {}
    for top, paths in paths_by_tree.items():
        for path in paths:
            name = path.rpartition('/')[2]
            if name not in chosen or (_is_where_robot_looks(top, path) and not _is_where_robot_looks(*chosen[name])):
                chosen[name] = (top, path)
    return {name: path for name, (_, path) in chosen.items()}


def _is_where_robot_looks(top: str, path: str) -> bool:
    """Whether an easyconfig lies at the top of a tree, or in a folder such as `GCC` or `g/GCC` below it."""
    *folders, file_name = path.removeprefix(top).lstrip('/').split('/')
    if not folders:
        return True
    name = folders.pop()
    return file_name.startswith(f'{name}-') and folders in ([], [name[0].lower()])


def _walk(top: str) -> tuple[list[str], list[str]]:
    """The folders and the easyconfigs of a tree."""
    folders = []
    files = []
    pending = [top]
    followed_links = {os.path.realpath(top)}
    while pending:
        folders.append(pending.pop())
        try:
            entries = sorted(os.scandir(folders[-1]), key=lambda entry: entry.name)
        except OSError:
            continue
        for entry in entries:
            if entry.name.startswith('.') or entry.name == '__archive__':
                continue
            if not entry.is_dir():
                if entry.name.endswith('.eb'):
                    files.append(entry.path)
                elif entry.is_symlink() and not entry.is_file():  # it may lead to a folder later, as after a mount
                    folders.append(entry.path)
                continue
            if entry.is_symlink():
                target = os.path.realpath(entry.path)
                if target in followed_links:
                    continue
                followed_links.add(target)
            pending.append(entry.path)
    return folders, files


def _stamp(path: str) -> int:
    """About the time of the last change, which no tool can set back. The size is for images whose times are all one."""
    try:
        status = os.stat(path)
    except OSError:
        return 0
    return status.st_ctime_ns + status.st_size
