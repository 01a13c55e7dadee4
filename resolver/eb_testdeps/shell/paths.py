"""Paths in a command: what a pattern expands to, and which files are changed before the tests start."""

from __future__ import annotations

import fnmatch
import glob
import os
from dataclasses import dataclass
from typing import NamedTuple

from eb_testdeps.shell.syntax import UNKNOWN
from eb_testdeps.support.files import is_within

#: The pattern of an edit that may change every file.
ANY_FILE = UNKNOWN


def expand_glob(pattern: str, folder: str) -> list[str]:
    """The absolute paths that the shell makes of a pattern in a folder; the pattern itself if it matches nothing."""
    path = os.path.normpath(os.path.join(folder, pattern))
    if os.path.exists(path):
        return [path]
    matches = glob.glob(os.path.join(glob.escape(folder), pattern))
    if not matches:
        return [path]
    return sorted(map(os.path.normpath, matches))


class Edit(NamedTuple):
    """A change to the files at or below a path."""

    #: An absolute path or pattern. It may hold `UNKNOWN`.
    pattern: str
    #: What makes the change, in the words of a message.
    reason: str

    def may_change(self, path: str) -> bool:
        if is_within(path, self.pattern):
            return True
        pattern = self.pattern.replace(UNKNOWN, '*')
        return fnmatch.fnmatch(path, pattern) or fnmatch.fnmatch(path, f'{pattern}/*')


@dataclass(frozen=True)
class Edits:
    """The files that are changed before the tests start. Their new content is not known."""

    entries: tuple[Edit, ...] = ()

    def adding(self, pattern: str, reason: str) -> Edits:
        """A copy with one more edit."""
        return Edits((*self.entries, Edit(pattern, reason)))

    def why_edited(self, path: str) -> str | None:
        """The reason of the first edit that may change a file; None if no edit does."""
        for edit in self.entries:
            if edit.may_change(path):
                return edit.reason
        return None
