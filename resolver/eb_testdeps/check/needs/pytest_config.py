"""Find and read pytest's configuration file, by pytest's rules."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from eb_testdeps.shell.pytest_args import Arguments
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import parse_ini, parse_toml, read_text

_NAMES = ('pytest.toml', '.pytest.toml', 'pytest.ini', '.pytest.ini', 'pyproject.toml', 'tox.ini', 'setup.cfg')


@dataclass(frozen=True)
class Config:
    """pytest's root folder, and the settings in its configuration file if it has one."""

    rootdir: str
    path: str | None = None
    values: Mapping[str, Any] = field(default_factory=dict)
    #: What errors call the file.
    name: str = ''

    def words(self, key: str, default: Sequence[str] = ()) -> list[str]:
        """A setting that is a list of words, as a shell splits them."""
        value = self.values.get(key)
        if value is None:
            return list(default)
        try:
            return [str(item) for item in value] if isinstance(value, list) else shlex.split(str(value))
        except ValueError as error:
            raise InputError(f'{self.name}: {key}: {error}') from error

    def lines(self, key: str) -> list[str]:
        """A setting that is a list of lines."""
        value = self.values.get(key, [])
        return [str(item).strip() for item in (value if isinstance(value, list) else str(value).splitlines())]

    def flag(self, key: str) -> bool:
        """A setting that is true or false."""
        return str(self.values.get(key)).lower() in ('true', '1', 'yes', 'on', 'y', 't')

    def overridden(self, arguments: Arguments) -> Config:
        """The settings with those of `-o`."""
        pairs = (override.partition('=') for override in arguments.values('-o'))
        return replace(self, values={**self.values, **{key: value for key, _, value in pairs}})


def find_config(cwd: str, arguments: Arguments, pytest_major: int | None = None, root: str = '') -> Config:
    """The settings of a call with these arguments. Errors name a file by its path below `root`."""
    files = _Files(is_modern=not pytest_major or pytest_major >= 9, root=root)
    if named := arguments.last('-c'):
        path = os.path.normpath(os.path.join(cwd, named))
        config = Config(os.path.dirname(path) if os.path.isfile(path) else cwd, path, files.load(path) or {})
    else:
        paths = [os.path.normpath(os.path.join(cwd, target.partition('::')[0])) for target in arguments.targets]
        folders = [path if os.path.isdir(path) else os.path.dirname(path) for path in paths if os.path.exists(path)]
        config = files.search(cwd, folders)
    if rootdir := arguments.last('--rootdir'):
        config = replace(config, rootdir=os.path.normpath(os.path.join(cwd, rootdir)))
    return replace(config, name=files.name(config.path or "pytest's settings")).overridden(arguments)


def ancestors(folder: str) -> Iterator[str]:
    """The folder itself, then each one above it."""
    while True:
        yield folder
        if folder == os.path.dirname(folder):
            return
        folder = os.path.dirname(folder)


@dataclass(frozen=True)
class _Files:
    """The files that may hold pytest's settings."""

    #: From 9 on, pytest also reads pytest.toml and `[tool.pytest]`.
    is_modern: bool
    root: str

    def name(self, path: str) -> str:
        return path.removeprefix(f'{self.root}/') if self.root else path

    def search(self, cwd: str, folders: list[str]) -> Config:
        """For a call whose targets lie in these folders."""
        common = os.path.commonpath(folders) if folders else cwd
        if found := self._above(common):
            return found
        for name in ('pyproject.toml', 'setup.py'):
            for folder in ancestors(common):
                if os.path.isfile(os.path.join(folder, name)):
                    return Config(folder)
        shared = os.path.commonpath([cwd, common])
        return next(filter(None, map(self._above, folders)), Config(common if shared == '/' else shared))

    def _above(self, start: str) -> Config | None:
        names = _NAMES if self.is_modern else _NAMES[2:]
        for folder in ancestors(start):
            for path in (os.path.join(folder, name) for name in names):
                values = self.load(path)
                if values is not None:
                    return Config(folder, path, values)
        return None

    def load(self, path: str) -> Mapping[str, Any] | None:
        """pytest's settings in a file; None if it has none."""
        if not os.path.isfile(path):
            return None
        name = self.name(path)
        text = read_text(path, name=name)
        if name.endswith('pytest.toml'):
            return _table(parse_toml(text, name), 'pytest') or {}
        if name.endswith('.toml'):
            table = _table(_table(parse_toml(text, name), 'tool') or {}, 'pytest')
            if table and 'ini_options' in table:
                return _table(table, 'ini_options')
            return table if table and self.is_modern else None
        section = 'tool:pytest' if name.endswith('.cfg') else 'pytest'
        if f'[{section}]' in text and section in (sections := parse_ini(text, name)):
            return sections[section]
        return {} if name.endswith('pytest.ini') else None


def _table(data: Mapping[str, Any], key: str) -> Mapping[str, Any] | None:
    value = data.get(key)
    return value if isinstance(value, dict) else None
