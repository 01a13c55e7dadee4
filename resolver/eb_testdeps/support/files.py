"""Read files in any usual encoding, with errors that name the file; and write files atomically."""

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
#: The default limit on the size of a file that is read whole.
MAX_SETTINGS_BYTES = 2 * MIB


def read_bytes(path: str | Path, limit: int = MAX_SETTINGS_BYTES, name: str | None = None) -> bytes:
    """Read a regular file, or raise InputError. `name` is what errors call the file."""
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
    """Read a file in UTF-8, UTF-16 or UTF-32, with line ends of any kind."""
    data = read_bytes(path, limit, name)
    encoding = json.detect_encoding(data)
    return _with_unix_newlines(data.decode(encoding, errors='replace'))


def python_source(data: bytes, name: str) -> str:
    """Decode Python source as Python would. `name` is what errors call the file."""
    if b'\0' in data:
        raise InputError(f'{name}:1: Python cannot read it: it has null bytes, as a file in UTF-16 does')
    # Python allows any byte in a comment, but `detect_encoding` does not.
    head = data[:1000].decode(errors='replace').encode()
    try:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(head).readline)
        return _with_unix_newlines(data.decode(encoding, errors='replace'))
    except (SyntaxError, LookupError, UnicodeError) as error:
        raise InputError(f'{name}:1: Python cannot read it: {error}') from error


def parse_toml(text: str, name: str) -> dict[str, Any]:
    """Parse TOML, or raise InputError. `name` is what errors call the file."""
    try:
        data: dict[str, Any] = tomllib.loads(text)
    except RecursionError as error:
        raise InputError(f'{name}: not valid TOML: nested too deeply') from error
    except ValueError as error:
        where = name
        line = re.search(r'at line (\d+)', str(error))
        if line:
            where += f':{line[1]}'
        raise InputError(f'{where}: not valid TOML: {one_line(str(error))}') from error
    return data


def parse_ini(text: str, name: str) -> dict[str, dict[str, str]]:
    """Parse INI into its sections, or raise InputError. `name` is what errors call the file."""
    parser = configparser.ConfigParser(interpolation=None, strict=False, default_section='\0')
    try:
        parser.read_string(text, name)
    except configparser.Error as error:
        line = _line_of(error)
        raise InputError(f'{name}:{line}: not valid INI: expected a [section] or a "key = value" line') from error
    return {section: dict(parser[section]) for section in parser.sections()}


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replace a file in one step, and keep its mode and owner. For a link, replace the file that it points at."""
    if isinstance(content, str):
        content = content.encode()
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f'.{uuid.uuid4().hex}.tmp')
    try:
        temporary.write_bytes(content)
        if _copy_permissions(target, temporary) or not os.access(target, os.W_OK):
            os.replace(temporary, target)
        else:  # only writing in place keeps another user's file theirs
            shutil.copyfile(temporary, target)
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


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
    """Read a file that `env -0` has written, and delete the file, as it may hold secrets."""
    entries = dump.read_bytes().split(b'\0')
    dump.unlink()
    variables = {}
    for entry in entries:
        if entry:
            name, _, value = os.fsdecode(entry).partition('=')
            variables[name] = value
    return variables


def tail(path: Path, size: int = 4000) -> str:
    """The last bytes of a file as text; empty if the file cannot be read."""
    try:
        with open(path, 'rb') as file:
            length = file.seek(0, os.SEEK_END)
            file.seek(max(0, length - size))
            return file.read().decode(errors='replace').replace('\0', '')
    except OSError:
        return ''


def _with_unix_newlines(text: str) -> str:
    return text.replace('\r\n', '\n').replace('\r', '\n')


def _line_of(error: configparser.Error) -> int:
    """The number of the first bad line. Some of configparser's errors have one number, and others a list."""
    line: int | None = getattr(error, 'lineno', None)
    if line:
        return line
    bad_lines: list[tuple[int, str]] = getattr(error, 'errors', [(1, '')])
    number, _ = bad_lines[0]
    return number


def _copy_permissions(old_file: Path, new_file: Path) -> bool:
    """Give a new file the mode, owner and group of an old one, if that exists. Return False if we may not."""
    try:
        old = old_file.stat()
        new = new_file.stat()
        shutil.copymode(old_file, new_file)
        if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
            os.chown(new_file, old.st_uid, old.st_gid)
    except FileNotFoundError:
        return True
    except PermissionError:  # only root may give a file away
        return False
    return True
