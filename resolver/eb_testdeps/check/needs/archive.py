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
from eb_testdeps.support.files import GIB, is_within
from eb_testdeps.support.text import one_line

MAX_UNPACKED_BYTES = 2 * GIB
MAX_MEMBERS = 200_000

#: The exceptions that reading a damaged archive can raise.
_READ_ERRORS = (
    OSError,
    EOFError,
    ValueError,
    RuntimeError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
)
#: The entries that macOS adds to the archives that it makes.
_MACOS_METADATA = ('._', '__MACOSX')


class _Member(NamedTuple):
    """A file, a link or a folder in a tar or zip archive. A folder has neither `open` nor `link_target`."""

    name: str
    size: int = 0
    is_executable: bool = False
    #: Opens the content of a file.
    open: Callable[[], IO[bytes] | None] | None = None
    #: The path that a link points at, relative to the top of the archive.
    link_target: str | None = None


def unpack(archive: str, folder: str, is_wanted: Callable[[str], bool] | None = None) -> str:
    """Unpack into an empty folder, and return the top of the source: that folder, or the only folder in it.

    `is_wanted` takes the path of a member, and may leave out any but those at the archive's top.
    """
    try:
        _extract(archive, folder, is_wanted)
    except _READ_ERRORS as error:
        raise InputError(f'{archive}: cannot be unpacked: {one_line(str(error))}') from error
    entries = [os.path.join(folder, name) for name in os.listdir(folder) if not name.startswith(_MACOS_METADATA)]
    if len(entries) == 1 and os.path.isdir(entries[0]):
        return entries[0]
    return folder


def may_provide_module(archive: str, name: str) -> bool:
    """Whether installing from an archive may bring a top-level module of that name."""
    try:
        return any(_may_belong_to_module(member.name, name) for member in _checked_members(archive))
    except (InputError, *_READ_ERRORS):
        return False


def _may_belong_to_module(path: str, module: str) -> bool:
    if not path.endswith(('.py', '.so', '.pyx')):
        return False
    leading_parts = path.split('/')[:3]  # deep enough for toy-1.0/src/toy
    return any(part.partition('.')[0] == module for part in leading_parts)


def _extract(archive: str, folder: str, is_wanted: Callable[[str], bool] | None) -> None:
    links = []
    top_folders = set()
    for member in _checked_members(archive):
        name = os.path.normpath(member.name)
        path = os.path.normpath(os.path.join(folder, name))
        if is_wanted and '/' in name and not is_wanted(name):
            top_folders.add(name.partition('/')[0])
        elif member.link_target:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            target = os.path.normpath(os.path.join(folder, member.link_target))
            links.append((path, target))
        elif member.open:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            if content := member.open():
                _write_file(path, content, member.is_executable)
        else:
            os.makedirs(path, exist_ok=True)
    for name in top_folders:
        os.makedirs(os.path.join(folder, name), exist_ok=True)
    # Links come last, so that nothing is written through one. Those that lead outside are left out.
    for path, target in links:
        if is_within(target, folder) and not os.path.lexists(path):
            os.symlink(target, path)


def _write_file(path: str, content: IO[bytes], is_executable: bool) -> None:
    with content, open(path, 'wb') as file:
        shutil.copyfileobj(content, file)
    if is_executable:
        os.chmod(path, 0o755)


def _checked_members(archive: str) -> Iterator[_Member]:
    """The members of an archive. Raises InputError at the first that escapes from it or exceeds a limit."""
    total_size = 0
    for count, member in enumerate(_members(archive), 1):
        total_size += member.size
        if os.path.isabs(member.name) or '..' in member.name.split('/'):
            raise InputError(f'{archive}: the path {one_line(member.name)} escapes from the archive')
        if total_size > MAX_UNPACKED_BYTES:
            raise InputError(f'{archive}: unpacks to more than the limit of {MAX_UNPACKED_BYTES // GIB} GiB')
        if count > MAX_MEMBERS:
            raise InputError(f'{archive}: holds more than the limit of {MAX_MEMBERS:,} files')
        yield member


def _members(archive: str) -> Iterator[_Member]:
    if tarfile.is_tarfile(archive):
        return _tar_members(archive)
    if zipfile.is_zipfile(archive):
        return _zip_members(archive)
    raise InputError(f'{archive}: neither a folder nor a tar or zip archive')


def _tar_members(archive: str) -> Iterator[_Member]:
    with tarfile.open(archive) as tar:
        for info in tar:
            if info.issym():
                yield _Member(info.name, link_target=os.path.join(os.path.dirname(info.name), info.linkname))
            elif info.islnk():
                yield _Member(info.name, link_target=info.linkname)
            elif info.isfile():
                is_executable = bool(info.mode & stat.S_IXUSR)
                yield _Member(info.name, info.size, is_executable, open=partial(tar.extractfile, info))
            elif info.isdir():
                yield _Member(info.name)


def _zip_members(archive: str) -> Iterator[_Member]:
    with zipfile.ZipFile(archive) as zip_file:
        for info in zip_file.infolist():
            name = info.filename.replace('\\', '/')
            if info.is_dir():
                yield _Member(name, info.file_size)
            else:
                mode = info.external_attr >> 16
                is_executable = bool(mode & stat.S_IXUSR)
                yield _Member(name, info.file_size, is_executable, open=partial(zip_file.open, info))
