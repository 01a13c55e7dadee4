"""Whether a call reads files that were changed after an earlier call had failed. If so, it is no retry of that call.

In `for b in gpu cpu; do echo $b > backend; pytest; done`, nothing else tells the two calls apart. A call that fails
lists the source folder in its marker file. A later call of the same kind compares, and watches which files it opens.
Calls that follow no failure only make and remove their marker.
"""

from __future__ import annotations

import contextlib
import glob
import hashlib
import json
import os
import re
import stat
import sys
from pathlib import Path
from typing import Any, Iterator

from .process import attribute_of
from .protocol import STACK_FILE, START_FILE, UNITTEST, ChangedFiles, Plan, Started, digest_of

_MARKER, _CHANGES = '.call', '.changes'
_CACHES = {'.git', '.hypothesis', '.pytest_cache', '__pycache__'}
#: Python and pytest find these by themselves, some of them before we can watch.
_READ_UNASKED = ('.py', '.pth', '.so', '.ini', '.cfg', '.toml')
_TEST_FILE = re.compile(r'/(test_\w*|\w*_test|conftest)\.py$')
_DOCSTRING = re.compile(r'^\s*("""|\'\'\').*?\1', re.M | re.S)
_MAX_DIGESTED_BYTES = 1 << 20
#: In a listing: a file that the failed call has written itself, and that a later call may therefore lack.
_OWN = 'own'


class FileWatch:
    """The part of one process. `started` is its first event."""

    def __init__(self, plan: Plan, started: Started, is_worker: bool) -> None:
        self._plan = plan
        self._opened: set[str] | None = None
        self._marker: Path | None = None
        #: For each failed call: when it ended, and what has changed in the source folder since.
        self._changes: dict[str, tuple[int, list[str]]] = {}
        self._began = 0
        shared = Path(plan.ledger, started.session + _CHANGES)
        if not is_worker:
            self._begin_call(started)
            if self._changes:
                shared.write_text(json.dumps([self._began, self._changes]))
        elif shared.exists():
            self._began, self._changes = json.loads(shared.read_text())
        if self._changes:
            self._opened = set()
            sys.addaudithook(self._note_open)

    def _begin_call(self, started: Started) -> None:
        arguments = started.args if started.runner == UNITTEST else ()
        kind = digest_of((started.run, started.setting, started.folder, started.driver, arguments))
        earlier = glob.glob(os.path.join(glob.escape(self._plan.ledger), f'{kind}.*{_MARKER}'))
        self._marker = Path(self._plan.ledger, f'{kind}.{started.session}{_MARKER}')
        self._marker.touch()
        self._began = self._marker.stat().st_mtime_ns
        for marker in map(Path, earlier):
            with contextlib.suppress(OSError, ValueError):  # that call may be running beside this one
                self._compare_with(marker, started)

    def _compare_with(self, marker: Path, started: Started) -> None:
        session = marker.stem.partition('.')[2]
        if started.runner == UNITTEST and f'-{started.pid}-' in session:  # one of many suites in a script
            return
        if text := marker.read_text():
            ended = marker.stat().st_mtime_ns
            self._changes[session] = ended, list(self._differences(json.loads(text), ended))
            return
        stack = os.stat(os.path.join(self._plan.ledger, session + STACK_FILE))
        if stack.st_size:  # it has crashed, and that is when
            newer = [path for path, status in _tree(self._plan.root) if _is_file_since(status, stack.st_mtime_ns)]
            self._changes[session] = stack.st_mtime_ns, newer

    def _differences(self, listing: dict[str, str], ended: int) -> Iterator[str]:
        for path, status in _tree(self._plan.root):
            then = listing.pop(path, None)
            if then is None or _differs(path, status, then, ended):
                yield path
        yield from (path for path, then in listing.items() if then != _OWN)

    def _note_open(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == 'open' and self._opened is not None:
            with contextlib.suppress(Exception):
                path, _, flags = arguments
                if flags & os.O_ACCMODE != os.O_WRONLY:
                    self._opened.add(os.path.abspath(os.fsdecode(path)))

    def changed_inputs(self) -> Iterator[ChangedFiles]:
        """Call this when the tests are over."""
        opened, self._opened = self._opened, None
        if opened is None:
            return
        modules = {attribute_of(module, '__file__') or '' for module in list(sys.modules.values())}
        own_code = [path for path in modules if path.startswith(self._plan.root + '/') or _TEST_FILE.search(path)]
        named = _quoted_words(own_code)
        read = {os.path.realpath(path) for path in (*opened, *modules) if path}
        for session, (ended, in_source) in self._changes.items():
            files = [path for path in in_source if _may_be_read(path, read, named)]
            files += [path for path in sorted(read) if self._is_changed_elsewhere(path, ended)]
            if files:
                yield ChangedFiles(session, [os.path.basename(path) for path in files[:5]])

    def _is_changed_elsewhere(self, path: str, ended: int) -> bool:
        places = (self._plan.root + '/', os.path.realpath(self._plan.ledger), '/dev/', '/proc/', '/sys/', '/run/')
        if path.startswith(places) or not _CACHES.isdisjoint(path.split('/')):
            return False
        try:
            status = os.stat(path)
        except OSError:
            return False
        return _is_file_since(status, ended) and status.st_ctime_ns <= self._began

    def end_call(self, has_failed: bool) -> None:
        """Leave what a later call needs to compare with."""
        if self._marker is None:
            return
        if not has_failed:
            self._marker.unlink()
            return
        step_began = os.stat(os.path.join(self._plan.ledger, START_FILE)).st_ctime_ns
        listing = {}
        for path, status in _tree(self._plan.root):
            if status.st_ctime_ns > self._began:
                listing[path] = _OWN
            elif _is_file_since(status, step_began - 1):  # the command may write it again, with the same content
                listing[path] = _digest(path, status)
            else:
                listing[path] = ''
        self._marker.write_text(json.dumps(listing))


def code_changed_since(mark: str, root: str) -> list[str]:
    """The source's Python and settings files that are newer than that file; none if it does not exist."""
    if not os.path.exists(mark):
        return []
    time = os.stat(mark).st_mtime_ns
    return sorted(path for path, status in _tree(root) if path.endswith(_READ_UNASKED) and _is_file_since(status, time))


def _tree(root: str) -> Iterator[tuple[str, os.stat_result]]:
    for folder, subfolders, files in os.walk(root):
        subfolders[:] = [name for name in subfolders if name not in _CACHES]
        for name in (*subfolders, *files):
            path = os.path.join(folder, name)
            with contextlib.suppress(OSError):
                yield path, os.lstat(path)


def _is_file_since(status: os.stat_result, time: int) -> bool:
    return not stat.S_ISDIR(status.st_mode) and status.st_ctime_ns > time


def _differs(path: str, status: os.stat_result, listed: str, ended: int) -> bool:
    if not _is_file_since(status, ended):
        return False
    return not listed or listed != _digest(path, status)


def _digest(path: str, status: os.stat_result) -> str:
    """Of a link's target or a file's content; empty if that is too much to read."""
    with contextlib.suppress(OSError):
        if stat.S_ISLNK(status.st_mode):
            return digest_of(os.readlink(path))
        if stat.S_ISREG(status.st_mode) and status.st_size <= _MAX_DIGESTED_BYTES:
            return hashlib.sha256(Path(path).read_bytes()).hexdigest()[:16]
    return ''


def _may_be_read(path: str, read: set[str], named: set[str]) -> bool:
    """A file that is only looked for, or that another program opens, is known by its name in the tests' code."""
    return path.endswith(_READ_UNASKED) or os.path.realpath(path) in read or os.path.basename(path) in named


def _quoted_words(paths: list[str]) -> set[str]:
    """The words in the strings of these Python files. Any of them may be a file's name."""
    words: set[str] = set()
    for path in paths:
        with contextlib.suppress(OSError):
            if path.endswith('.py'):
                text = _DOCSTRING.sub('', Path(path).read_text(errors='replace'))
                for _, string in re.findall(r"""(['"])([^'"\n]{1,200})\1""", text):
                    words.update(re.split(r'[\s/]', string))
    return words
