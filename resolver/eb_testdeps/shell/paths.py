"""Paths in a command: what a pattern expands to, and which files may not be what they are now."""

from __future__ import annotations

import fnmatch
import glob
import os
from dataclasses import dataclass

from eb_testdeps.shell.syntax import UNKNOWN
from eb_testdeps.support.files import is_within

#: Stands for every file.
ANY_FILE = UNKNOWN


def expand(pattern: str, folder: str) -> list[str]:
    """The absolute paths that the shell makes of a pattern in that folder; the pattern itself if it matches nothing."""
    path = os.path.normpath(os.path.join(folder, pattern))
    if os.path.exists(path):
        return [path]
    matches = glob.glob(os.path.join(glob.escape(folder), pattern))
    return sorted(map(os.path.normpath, matches)) or [path]


@dataclass(frozen=True)
class Edits:
    """The files that something changes before the tests start. What it makes of them is not known."""

    #: Pairs of an absolute path or pattern, and what changes the files at or below it.
    entries: tuple[tuple[str, str], ...] = ()

    def adding(self, pattern: str, reason: str) -> Edits:
        """These, and one more."""
        return Edits((*self.entries, (pattern, reason)))

    def why_edited(self, path: str) -> str | None:
        """What may have changed a file by then; None if nothing."""
        for written, reason in self.entries:
            pattern = written.replace(UNKNOWN, '*')
            if is_within(path, written) or fnmatch.fnmatch(path, pattern) or fnmatch.fnmatch(path, f'{pattern}/*'):
                return reason
        return None
