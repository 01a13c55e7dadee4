"""The file system as it will be once a command's `rm`, `mv`, `cp` and the like have run."""

from __future__ import annotations

import fnmatch
import os
import re
from dataclasses import dataclass

from eb_testdeps.files import is_within

REMOVE, COPY, EDIT, CREATE = 'remove', 'copy', 'edit', 'create'


@dataclass(frozen=True)
class Change:
    """What one step does to one path."""

    kind: str
    path: str
    #: For a copy, where from; for an edit, what does it.
    source: str = ''


@dataclass(frozen=True)
class View:
    """The files as they are now, with some changes laid over them. Nothing is changed on disk."""

    changes: tuple[Change, ...] = ()

    def after(self, *changes: Change) -> View:
        """The view once these changes have been made too."""
        return View(self.changes + changes)

    def real(self, path: str) -> str | None:
        """The present file that will be at `path`. None if there will be none, or a new one."""
        for index in reversed(range(len(self.changes))):
            change = self.changes[index]
            if change.kind == REMOVE and is_within(path, change.path):
                return None
            if change.kind == COPY and is_within(path, change.path):
                origin = View(self.changes[:index]).real(change.source + path[len(change.path) :])
                if origin:
                    return origin
        return path if os.path.exists(path) else None

    def why_edited(self, path: str) -> str | None:
        """What will have changed the content of `path` in a way that we cannot follow."""
        for change in reversed(self.changes):
            if change.kind == EDIT and is_within(path, change.path):
                return change.source
            if change.kind == COPY and is_within(path, change.path):
                path = change.source + path[len(change.path) :]
        return None

    def isfile(self, path: str) -> bool:
        """Whether there will be a file at that path."""
        real = self.real(path)
        return os.path.isfile(real) if real else self._is_new(path, EDIT)

    def isdir(self, path: str) -> bool:
        """Whether there will be a folder at that path."""
        real = self.real(path)
        return os.path.isdir(real) if real else self._is_new(path, CREATE)

    def exists(self, path: str) -> bool:
        """Whether there will be anything at that path."""
        return self.isfile(path) or self.isdir(path)

    def _is_new(self, path: str, kind: str) -> bool:
        """Whether a change of that kind will have made the path, and nothing has removed it since."""
        for change in reversed(self.changes):
            if change.kind == REMOVE and is_within(path, change.path):
                return False
            if change.kind == kind and (change.path == path or kind == CREATE and is_within(change.path, path)):
                return True
        return False

    def listdir(self, folder: str) -> list[str]:
        """The sorted names that a folder will hold."""
        real = self.real(folder)
        try:
            names = set(os.listdir(real)) if real else set()
        except OSError:
            names = set()
        if not self.changes:
            return sorted(names)
        prefix = folder.rstrip('/') + '/'
        names.update(c.path[len(prefix) :].partition('/')[0] for c in self.changes if c.path.startswith(prefix))
        return sorted(name for name in names if self.exists(prefix + name))

    def glob(self, pattern: str) -> list[str]:
        """The paths that the shell makes of an absolute pattern; the pattern itself if it matches nothing."""
        if not re.search(r'[*?[]', pattern) or self.exists(pattern):
            return [pattern]
        paths = ['/']
        for part in pattern.strip('/').split('/'):
            if re.search(r'[*?[]', part):
                paths = [
                    os.path.join(folder, name)
                    for folder in paths
                    for name in fnmatch.filter(self.listdir(folder), part)
                    if part.startswith('.') or not name.startswith('.')
                ]
            else:
                paths = [os.path.join(folder, part) for folder in paths]
        return [path for path in paths if self.exists(path)] or [pattern]


FILE_COMMANDS = frozenset(['rm', 'rmdir', 'unlink', 'mv', 'cp', 'ln', 'mkdir', 'touch', 'tee', 'sed'])


def apply_file_command(view: View, program: str, arguments: list[str], cwd: str) -> View:
    """The view after one of `FILE_COMMANDS`."""
    options = [argument for argument in arguments if argument.startswith('-')]
    operands = [argument for argument in arguments if not argument.startswith('-')]
    if program == 'sed':
        if not any(re.match(r'--in-place|-[a-zA-Z]*i', option) for option in options):
            return view
        operands = operands[max(1, options.count('-e')) :]
    paths = [path for operand in operands for path in view.glob(os.path.normpath(os.path.join(cwd, operand)))]
    if program in ('rm', 'rmdir', 'unlink'):
        return view.after(*(Change(REMOVE, path) for path in paths))
    if program == 'mkdir':
        return view.after(*(Change(CREATE, path) for path in paths))
    if program in ('sed', 'tee', 'touch'):
        edited = [path for path in paths if program != 'touch' or not view.exists(path)]
        return view.after(*(Change(EDIT, path, f'the command writes it with {program}') for path in edited))
    if len(paths) < 2:
        paths.append(cwd)
    target = paths.pop(0 if '-t' in options else -1)
    contents_only = '-T' in options or any(operand.endswith('/.') for operand in operands[:-1])
    return _after_copying(view, paths, target, contents_only, moves=program == 'mv')


def _after_copying(view: View, sources: list[str], target: str, contents_only: bool, moves: bool) -> View:
    for source in sources:
        destination = target
        if view.isdir(target) and not contents_only:
            destination = os.path.join(target, os.path.basename(source))
        view = view.after(Change(COPY, destination, source))
        if moves:
            view = view.after(Change(REMOVE, source))
    return view
