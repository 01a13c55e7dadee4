"""Find out whether a call reads files that changed after an earlier call failed, and so is no retry of that call.

In `for b in gpu cpu; do echo $b > backend; pytest; done`, nothing else tells the two calls apart. Each call creates a
marker file in the ledger. A call that passes removes its marker, and one that fails writes a snapshot of the source
folder into it. A later call of the same kind compares the folder with that snapshot, and watches which files it opens.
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
from typing import Any, Iterator, NamedTuple

from .observation import module_attribute
from .process import running_since_ns
from .protocol import STACK_FILE, START_FILE, UNITTEST, ChangedFiles, Plan, Started, digest_of

#: The suffix of a call's marker file.
_MARKER_FILE = '.call'
#: The suffix of the file in which an xdist controller passes the changes on to its workers.
_CHANGES_FILE = '.changes'
#: A call that follows a failed one leaves a file with this suffix. It holds the call's start, and is as old as its end.
_SPAN_FILE = '.span'

_CACHE_FOLDERS = {'.git', '.hypothesis', '.pytest_cache', '__pycache__'}
#: Their files only look like regular ones. /dev and /run do not belong here, since sites build in /dev/shm.
_SYSTEM_FOLDERS = ('/proc/', '/sys/')
#: Files that always count as read. Python and pytest find these by themselves, some of them before we can watch.
_CODE_SUFFIXES = ('.py', '.pth', '.so', '.ini', '.cfg', '.toml')
_TEST_FILE = re.compile(r'/(test_\w*|\w*_test|conftest)\.py$')
#: A folder that Python's `tempfile` has named.
_IN_TEMPORARY_FOLDER = re.compile(r'/tmp[a-z0-9_]{8}/')
_DOCSTRING = re.compile(r'^\s*("""|\'\'\').*?\1', re.M | re.S)
_SHORT_STRING = re.compile(r"""(['"])([^'"\n]{1,200})\1""")
_MAX_DIGESTED_BYTES = 1 << 20
_MAX_REPORTED_FILES = 5

# A snapshot maps each path to a digest of its content, or to one of these values.

#: A file that the failed call wrote itself, and that a later call may therefore lack.
_WRITTEN_BY_CALL = 'own'
_NO_DIGEST = ''


class _FailedCall(NamedTuple):
    """An earlier call of the same kind that has failed."""

    session: str
    ended_ns: int
    #: The paths in the source folder that have been changed, added or removed since the call ended.
    changed_paths: list[str]


class FileWatch:
    """Watches the files that one process reads. `started` is the process's first event."""

    def __init__(self, plan: Plan, started: Started, *, is_worker: bool) -> None:
        self._plan = plan
        #: None in an xdist worker, because the controller looks after the call's marker.
        self._marker: Path | None = None
        #: When this call began, by the file system's clock.
        self._began_ns = 0
        self._failed_calls: list[_FailedCall] = []
        #: The start and the end of each call of the same kind that has followed a failed one.
        self._spans: list[tuple[int, int]] = []
        #: The files that were opened for reading; None while we are not watching.
        self._opened: set[str] | None = None

        changes_file = Path(plan.ledger, started.session + _CHANGES_FILE)
        if not is_worker:
            self._begin_call(started)
            if self._failed_calls:
                changes_file.write_text(json.dumps([self._began_ns, self._failed_calls, self._spans]))
        elif changes_file.exists():
            self._began_ns, failed_calls, self._spans = json.loads(changes_file.read_text())
            self._failed_calls = [_FailedCall(*call) for call in failed_calls]

        if self._failed_calls:
            self._opened = set()
            sys.addaudithook(self._audit_open)

    def changed_inputs(self) -> Iterator[ChangedFiles]:
        """Stop watching, and yield an event for each failed call since which this process's inputs have changed."""
        opened = self._opened
        if opened is None:
            return
        self._opened = None

        module_files = _files_of_imported_modules()
        read_paths = {os.path.realpath(path) for path in opened | module_files if path}
        # A file that the tests only look for, or that another program opens, is known by its name in their code.
        quoted_words = _quoted_words([path for path in module_files if self._is_project_code(path)])

        for call in self._failed_calls:
            paths = [path for path in call.changed_paths if _may_have_been_read(path, read_paths, quoted_words)]
            paths += [path for path in sorted(read_paths) if self._has_changed_outside_source(path, call.ended_ns)]
            if paths:
                names = [os.path.basename(path) for path in paths[:_MAX_REPORTED_FILES]]
                yield ChangedFiles(call.session, names, by_calls=all(map(self._was_written_by_call, paths)))

    def end_call(self, *, has_failed: bool) -> None:
        """Leave a snapshot for later calls if this call has failed, and otherwise remove its marker."""
        if self._marker is None:
            return
        if self._failed_calls:
            self._marker.with_suffix(_SPAN_FILE).write_text(str(self._began_ns))
        if has_failed:
            self._marker.write_text(json.dumps(self._take_snapshot()))
        else:
            self._marker.unlink()

    def _begin_call(self, started: Started) -> None:
        """Create this call's marker, and read the markers that earlier calls of the same kind have left."""
        ledger = self._plan.ledger
        arguments = started.args if started.runner == UNITTEST else ()
        kind = digest_of((started.run, started.setting, started.folder, started.driver, arguments))
        earlier_markers = glob.glob(os.path.join(glob.escape(ledger), f'{kind}.*{_MARKER_FILE}'))

        self._marker = Path(ledger, f'{kind}.{started.session}{_MARKER_FILE}')
        self._marker.touch()
        self._began_ns = self._marker.stat().st_mtime_ns

        for marker in earlier_markers:
            with contextlib.suppress(OSError, ValueError):  # that call may be running beside this one
                call = self._read_marker(Path(marker), started)
                if call is not None:
                    self._failed_calls.append(call)
        for span in Path(ledger).glob(f'{kind}.*{_SPAN_FILE}'):
            with contextlib.suppress(OSError, ValueError):
                self._spans.append((int(span.read_text()), span.stat().st_mtime_ns))

    def _read_marker(self, marker: Path, started: Started) -> _FailedCall | None:
        """The failed call that has left a marker; None if the call has not failed, or is no earlier try."""
        session = marker.stem.partition('.')[2]
        if started.runner == UNITTEST and f'-{started.pid}-' in session:  # one of many suites in this script
            return None

        snapshot = marker.read_text()
        if snapshot:
            ended_ns = marker.stat().st_mtime_ns
            return _FailedCall(session, ended_ns, _changes_since(json.loads(snapshot), self._plan.root, ended_ns))

        # A call that has crashed leaves no snapshot, but a stack, whose age tells when it ended.
        stack = os.stat(os.path.join(self._plan.ledger, session + STACK_FILE))
        if not stack.st_size:
            return None
        ended_ns = stack.st_mtime_ns
        return _FailedCall(session, ended_ns, _files_newer_than(self._plan.root, ended_ns))

    def _take_snapshot(self) -> dict[str, str]:
        step_began_ns = os.stat(os.path.join(self._plan.ledger, START_FILE)).st_ctime_ns
        snapshot = {}
        for path, status in _walk(self._plan.root):
            if status.st_ctime_ns > self._began_ns:
                snapshot[path] = _WRITTEN_BY_CALL
            elif _is_newer_file(status, step_began_ns - 1):  # the command may write it again, with the same content
                snapshot[path] = _content_digest(path, status)
            else:
                snapshot[path] = _NO_DIGEST
        return snapshot

    def _was_written_by_call(self, path: str) -> bool:
        try:
            changed_ns = os.lstat(path).st_ctime_ns
        except OSError:
            return False
        return any(began_ns < changed_ns <= ended_ns for began_ns, ended_ns in self._spans)

    def _audit_open(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == 'open' and self._opened is not None:
            with contextlib.suppress(Exception):
                path, _, flags = arguments
                if (flags & os.O_ACCMODE) != os.O_WRONLY:
                    self._opened.add(os.path.abspath(os.fsdecode(path)))

    def _is_project_code(self, path: str) -> bool:
        """Whether a module's file lies in the source folder, or is an installed test file."""
        return path.startswith(self._plan.root + '/') or bool(_TEST_FILE.search(path))

    def _has_changed_outside_source(self, path: str, since_ns: int) -> bool:
        """Whether a file outside the source folder has changed between `since_ns` and the start of this call."""
        ignored_folders = (self._plan.root + '/', os.path.realpath(self._plan.ledger), *_SYSTEM_FOLDERS)
        if path.startswith(ignored_folders) or not _CACHE_FOLDERS.isdisjoint(path.split('/')):
            return False
        try:
            status = os.stat(path)
        except OSError:
            return False
        if not stat.S_ISREG(status.st_mode) or not since_ns < status.st_ctime_ns <= self._began_ns:
            return False
        # An import may generate code for itself before pytest starts, as PyTorch's does.
        is_own_scratch_file = _IN_TEMPORARY_FOLDER.search(path) and since_ns < running_since_ns() < status.st_ctime_ns
        return not is_own_scratch_file


def code_changed_since(marker: str, root: str) -> list[str]:
    """The code and settings files in `root` that are newer than the file `marker`; none if that does not exist."""
    if not os.path.exists(marker):
        return []
    newer_files = _files_newer_than(root, os.stat(marker).st_mtime_ns)
    return sorted(path for path in newer_files if path.endswith(_CODE_SUFFIXES))


def _walk(root: str) -> Iterator[tuple[str, os.stat_result]]:
    """Each file and folder below `root`, apart from caches, with its `lstat`."""
    for folder, subfolders, files in os.walk(root):
        subfolders[:] = [name for name in subfolders if name not in _CACHE_FOLDERS]
        for name in (*subfolders, *files):
            path = os.path.join(folder, name)
            with contextlib.suppress(OSError):
                yield path, os.lstat(path)


def _is_newer_file(status: os.stat_result, time_ns: int) -> bool:
    return not stat.S_ISDIR(status.st_mode) and status.st_ctime_ns > time_ns


def _files_newer_than(root: str, time_ns: int) -> list[str]:
    return [path for path, status in _walk(root) if _is_newer_file(status, time_ns)]


def _changes_since(snapshot: dict[str, str], root: str, taken_ns: int) -> list[str]:
    """The paths below `root` that have been added, changed or removed since a snapshot was taken."""
    changed_paths = []
    remaining = dict(snapshot)
    for path, status in _walk(root):
        old_digest = remaining.pop(path, None)
        if old_digest is None or _has_new_content(path, status, old_digest, taken_ns):
            changed_paths.append(path)
    removed_paths = [path for path, digest in remaining.items() if digest != _WRITTEN_BY_CALL]
    return changed_paths + removed_paths


def _has_new_content(path: str, status: os.stat_result, old_digest: str, since_ns: int) -> bool:
    if not _is_newer_file(status, since_ns):
        return False
    return old_digest == _NO_DIGEST or old_digest != _content_digest(path, status)


def _content_digest(path: str, status: os.stat_result) -> str:
    """A digest of a link's target or of a file's content; `_NO_DIGEST` if the file is large or unreadable."""
    with contextlib.suppress(OSError):
        if stat.S_ISLNK(status.st_mode):
            return digest_of(os.readlink(path))
        if stat.S_ISREG(status.st_mode) and status.st_size <= _MAX_DIGESTED_BYTES:
            return hashlib.sha256(Path(path).read_bytes()).hexdigest()[:16]
    return _NO_DIGEST


def _files_of_imported_modules() -> set[str]:
    files = set()
    for module in list(sys.modules.values()):
        path = module_attribute(module, '__file__')
        if path:
            files.add(path)
    return files


def _may_have_been_read(path: str, read_paths: set[str], quoted_words: set[str]) -> bool:
    if path.endswith(_CODE_SUFFIXES):
        return True
    return os.path.realpath(path) in read_paths or os.path.basename(path) in quoted_words


def _quoted_words(paths: list[str]) -> set[str]:
    """The words in the string literals of these Python files. Any of them may be a file's name."""
    words: set[str] = set()
    for path in paths:
        if not path.endswith('.py'):
            continue
        with contextlib.suppress(OSError):
            code = _DOCSTRING.sub('', Path(path).read_text(errors='replace'))
            for _quote, string in _SHORT_STRING.findall(code):
                words.update(re.split(r'[\s/]', string))
    return words
