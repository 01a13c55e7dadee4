"""Unpack a source archive for reading, refusing one that escapes its folder or is too large.

EasyBuild's own extraction has no limits, and goes by a file's name. A check may be given any file.
"""

from __future__ import annotations

import lzma
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, NamedTuple

from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import is_within
from eb_testdeps.support.text import one_line

MAX_UNPACKED_BYTES = 2 << 30
MAX_MEMBERS = 200_000

_BROKEN = (
    OSError,
    EOFError,
    ValueError,
    RuntimeError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
)


class _Member(NamedTuple):
    name: str
    size: int
    executable: bool = False
    #: For a file; a folder has neither this nor a link.
    open: Callable[[], IO[bytes] | None] | None = None
    #: What a link points at, from the archive's top.
    link: str | None = None


def unpack(archive: str, folder: str) -> str:
    """Unpack into an empty folder, and return the source's top: that folder, or the only one in it."""
    links = []
    try:
        for member in _checked(archive):
            path = os.path.normpath(os.path.join(folder, member.name))
            os.makedirs(os.path.dirname(path) if member.open or member.link else path, exist_ok=True)
            if member.link:
                links.append((path, os.path.normpath(os.path.join(folder, member.link))))
            elif member.open and (content := member.open()):
                with content, open(path, 'wb') as file:
                    shutil.copyfileobj(content, file)
                if member.executable:
                    os.chmod(path, 0o755)
        # Links come last, so that nothing is written through one. Those that lead outside are left out.
        for path, target in links:
            if is_within(target, folder) and not os.path.lexists(path):
                os.symlink(target, path)
    except _BROKEN as error:
        raise InputError(f'{archive}: cannot be unpacked: {one_line(str(error))}') from error
    tops = [os.path.join(folder, name) for name in os.listdir(folder) if not name.startswith(('._', '__MACOSX'))]
    return tops[0] if len(tops) == 1 and os.path.isdir(tops[0]) else folder


def holds_module(archive: str, name: str) -> bool:
    """Whether installing from an archive may bring a top-level module of that name."""
    try:
        for member in _checked(archive):
            parts = member.name.split('/')
            if name in (part.partition('.')[0] for part in parts[:3]) and parts[-1].endswith(('.py', '.so', '.pyx')):
                return True
    except (InputError, *_BROKEN):
        return False
    return False


def _checked(archive: str) -> Iterator[_Member]:
    total = 0
    for number, member in enumerate(_members(archive), 1):
        total += member.size
        if os.path.isabs(member.name) or '..' in member.name.split('/'):
            raise InputError(f'{archive}: the path {one_line(member.name)} escapes from the archive')
        if total > MAX_UNPACKED_BYTES:
            raise InputError(f'{archive}: unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB')
        if number > MAX_MEMBERS:
            raise InputError(f'{archive}: holds more than the limit of {MAX_MEMBERS:,} files')
        yield member


def _members(archive: str) -> Iterator[_Member]:
    if tarfile.is_tarfile(archive):
        with tarfile.open(archive) as tar:
            for info in tar:
                if info.issym() or info.islnk():
                    start = os.path.dirname(info.name) if info.issym() else ''
                    yield _Member(info.name, 0, link=os.path.join(start, info.linkname))
                elif info.isfile():
                    yield _Member(info.name, info.size, bool(info.mode & stat.S_IXUSR), partial(tar.extractfile, info))
                elif info.isdir():
                    yield _Member(info.name, 0)
    elif zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            for entry in zipped.infolist():
                opener = None if entry.is_dir() else partial(zipped.open, entry)
                is_executable = bool(entry.external_attr >> 16 & stat.S_IXUSR)
                yield _Member(entry.filename.replace('\\', '/'), entry.file_size, is_executable, opener)
    else:
        raise InputError(f'{archive}: neither a folder nor a tar or zip archive')
