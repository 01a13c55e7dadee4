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


def cache_folder() -> Path:
    """Where all caches lie."""
    chosen = os.environ.get('EB_TESTDEPS_CACHE_DIR')
    return Path(chosen or Path(os.environ.get('XDG_CACHE_HOME') or os.path.expanduser('~/.cache'), 'eb-testdeps'))


class Cache:
    """Entries that are valid while their stamp is unchanged. `makers` are the source files that compute them."""

    def __init__(self, kind: str, scope: str, *makers: str) -> None:
        identity = _digest(
            b''.join(Path(maker).read_bytes() for maker in makers) + os.fsencode(scope) + __version__.encode()
        )
        self._path = cache_folder() / f'{kind}-{identity[:20]}.json'
        self._entries = self._load()
        self._changed = False

    def _load(self) -> dict[str, list[Any]]:
        with contextlib.suppress(OSError, ValueError, KeyError):
            # The first line is the checksum of the second, so damage that leaves valid JSON is noticed too.
            checksum, _, payload = self._path.read_bytes().partition(b'\n')
            if checksum == json.dumps(_digest(payload)).encode():
                return dict(json.loads(payload))
        return {}

    def get(self, key: str, stamp: str) -> Any:
        """The stored value, or None."""
        entry = self._entries.get(key)
        return entry[1] if entry and entry[0] == stamp else None

    def put(self, key: str, stamp: str, value: Any) -> None:
        """Store a value, which holds for as long as that stamp does."""
        self._entries[key] = [stamp, value]
        self._changed = True

    def save(self) -> None:
        """Write the cache if it has changed, and remove those that have grown old."""
        if not self._changed:
            return
        payload = json.dumps(self._entries, separators=(',', ':')).encode()
        with contextlib.suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self._path, json.dumps(_digest(payload)).encode() + b'\n' + payload)
            for other in self._path.parent.glob(f'*-{"[0-9a-f]" * 20}.json'):
                if other.stat().st_mtime < time.time() - MAX_AGE_SECONDS:
                    other.unlink()
        self._changed = False


def content_stamp(data: bytes) -> str:
    """A stamp that changes with the data."""
    return _digest(data)[:24]


def file_stamp(path: str) -> str:
    """Changes with the file, even where a tool restores its modification time."""
    try:
        status = os.stat(path)
    except OSError:
        return 'absent'
    return f'{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}'


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
