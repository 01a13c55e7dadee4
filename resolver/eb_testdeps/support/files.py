"""Reading files as people really save them, and writing them whole or not at all."""

from __future__ import annotations

import configparser
import contextlib
import io
import json
import os
import re
import shutil
import sys
import tokenize
import uuid
from pathlib import Path
from typing import Any

from eb_testdeps.support.errors import InputError
from eb_testdeps.support.text import one_line

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MIB = 1 << 20
GIB = 1 << 30
MAX_SETTINGS_BYTES = 2 * MIB


def read_bytes(path: str | Path, limit: int = MAX_SETTINGS_BYTES, name: str | None = None) -> bytes:
    """A regular file's content. `name` is what errors call the file."""
    name = name or str(path)
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            raise InputError(f'{name}: not a regular file')
        if os.path.getsize(path) > limit:
            raise InputError(f'{name}: larger than the limit of {limit // MIB} MiB')
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f'{name}: {error.strerror}') from error


def read_text(path: str | Path, limit: int = MAX_SETTINGS_BYTES, name: str | None = None) -> str:
    """A file in UTF-8, -16 or -32 as text, with any kind of line ends made plain."""
    data = read_bytes(path, limit, name)
    return _plain_lines(data.decode(json.detect_encoding(data), 'replace'))


def python_source(data: bytes, name: str) -> str:
    """Python source as text, in the encoding that Python takes it to have. It allows any byte in a comment."""
    if b'\0' in data:
        raise InputError(f'{name}:1: Python cannot read it: it has null bytes, as a file in UTF-16 does')
    head = data[:1000].decode(errors='replace').encode()
    try:
        return _plain_lines(data.decode(tokenize.detect_encoding(io.BytesIO(head).readline)[0], 'replace'))
    except (SyntaxError, LookupError, UnicodeError) as error:
        raise InputError(f'{name}:1: Python cannot read it: {error}') from error


def _plain_lines(text: str) -> str:
    return text.replace('\r\n', '\n').replace('\r', '\n')


def parse_toml(text: str, name: str) -> dict[str, Any]:
    """The data in a TOML text. `name` is what errors call the file."""
    try:
        data: dict[str, Any] = tomllib.loads(text)
    except RecursionError as error:
        raise InputError(f'{name}: not valid TOML: nested too deeply') from error
    except ValueError as error:
        line = re.search(r'at line (\d+)', str(error))
        where = f'{name}:{line[1]}' if line else name
        raise InputError(f'{where}: not valid TOML: {one_line(str(error))}') from error
    return data


def parse_ini(text: str, name: str) -> dict[str, dict[str, str]]:
    """The sections of an INI text. `name` is what errors call the file."""
    parser = configparser.ConfigParser(interpolation=None, strict=False, default_section='\0')
    try:
        parser.read_string(text, name)
    except configparser.Error as error:
        line = getattr(error, 'lineno', None) or getattr(error, 'errors', [(1,)])[0][0]
        raise InputError(f'{name}:{line}: not valid INI: expected a [section] or a "key = value" line') from error
    return {section: dict(parser[section]) for section in parser.sections()}


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replace a file in one step, keeping its mode and owner; through a link, replace what the link points at."""
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f'.{uuid.uuid4().hex}.tmp')
    try:
        temporary.write_bytes(content if isinstance(content, bytes) else content.encode())
        if _give_permissions(temporary, like=target):
            os.replace(temporary, target)
        else:
            shutil.copyfile(temporary, target)
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def _give_permissions(path: Path, like: Path) -> bool:
    """Give a new file the mode, owner and group of an old one. False if the old one's content is to be replaced."""
    try:
        old = like.stat()
        new = path.stat()
        shutil.copymode(like, path)
        if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
            os.chown(path, old.st_uid, old.st_gid)
    except FileNotFoundError:
        return True
    except PermissionError:  # only root may give a file away
        return not os.access(like, os.W_OK)
    return True


def names_in(folder: str) -> list[str]:
    """The sorted names in a folder; none if it cannot be read."""
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def is_within(path: str, folder: str) -> bool:
    """Whether a normalised path is that folder or lies below it."""
    return path == folder or path.startswith(folder.rstrip('/') + '/')


def read_environment(dump: Path) -> dict[str, str]:
    """Read what `env -0` has written, and delete it, as it may hold secrets."""
    pairs = (os.fsdecode(entry).partition('=') for entry in dump.read_bytes().split(b'\0') if entry)
    dump.unlink()
    return {name: value for name, _, value in pairs}


def tail(path: Path, size: int = 4000) -> str:
    """The last bytes of a file as text; nothing if it cannot be read."""
    try:
        with open(path, 'rb') as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - size))
            return file.read().decode(errors='replace').replace('\0', '')
    except OSError:
        return ''
