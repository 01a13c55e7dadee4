"""Caches of plain JSON data. A cache that cannot be read or written only costs time."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import time
from pathlib import Path
from typing import Any

from eb_testdeps import __version__
from eb_testdeps.support.files import write_atomically

#: Builds unpack into ever new folders, so caches that nobody has written for this long are removed.
MAX_AGE_SECONDS = 30 * 24 * 3600
#: How many digits of a digest the name of a cache file has.
_NAME_DIGITS = 20
_CACHE_FILES = '*-' + '[0-9a-f]' * _NAME_DIGITS + '.json'


class Cache:
    """A file of values by key. Each value has a stamp, and is valid only while the caller gives the same stamp.

    `code_files` are the source files that compute the values. When one of them changes, the cache starts empty.
    The file is in the user's cache folder. A copy `also_in` another folder is read if the first is missing.
    """

    def __init__(self, kind: str, scope: str, *code_files: str, also_in: Path | None = None) -> None:
        code = b''.join(Path(path).read_bytes() for path in code_files)
        identity = _digest(code + os.fsencode(scope) + __version__.encode())
        file_name = f'{kind}-{identity[:_NAME_DIGITS]}.json'
        self._paths = [folder / file_name for folder in (cache_folder(), also_in) if folder]
        self._entries = self._load()
        self._changed = False

    def get(self, key: str, stamp: str) -> Any:
        """The value that was stored with this key and this stamp, or None."""
        entry = self._entries.get(key)
        if entry and entry[0] == stamp:
            return entry[1]
        return None

    def put(self, key: str, stamp: str, value: Any) -> None:
        self._entries[key] = [stamp, value]
        self._changed = True

    def save(self) -> None:
        """Write the cache if it has changed, and remove the caches that have grown old."""
        if not self._changed:
            return
        payload = json.dumps(self._entries, separators=(',', ':')).encode()
        for path in self._paths:
            with contextlib.suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(path, _checksum_line(payload) + b'\n' + payload)
                _remove_old_caches(path.parent)
        self._changed = False

    def _load(self) -> dict[str, list[Any]]:
        for path in self._paths:
            with contextlib.suppress(OSError, ValueError, KeyError):
                first_line, _, payload = path.read_bytes().partition(b'\n')
                if first_line == _checksum_line(payload):
                    return dict(json.loads(payload))
        return {}


def cache_folder() -> Path:
    """The folder that holds all our caches."""
    configured = os.environ.get('EB_TESTDEPS_CACHE_DIR')
    if configured:
        return Path(configured)
    cache_home = os.environ.get('XDG_CACHE_HOME') or os.path.expanduser('~/.cache')
    return Path(cache_home, 'eb-testdeps')


def content_stamp(data: bytes) -> str:
    """A stamp that changes with the data."""
    return _digest(data)[:24]


def file_stamp(path: str) -> str:
    """A stamp that changes with the file, even where a tool restores its modification time."""
    try:
        status = os.stat(path)
    except OSError:
        return 'absent'
    return f'{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}'


def _remove_old_caches(folder: Path) -> None:
    for path in folder.glob(_CACHE_FILES):
        if path.stat().st_mtime < time.time() - MAX_AGE_SECONDS:
            path.unlink()


def _checksum_line(payload: bytes) -> bytes:
    """The first line of a cache file. It shows up damage even if the rest is still valid JSON."""
    return json.dumps(_digest(payload)).encode()


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
