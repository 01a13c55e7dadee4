"""Find and read pytest's configuration file, by pytest's rules."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from eb_testdeps.errors import InputError
from eb_testdeps.files import parse_ini, parse_toml, read_text
from eb_testdeps.shell.pytest_args import Arguments
from eb_testdeps.shell.view import View

_NAMES = ('pytest.toml', '.pytest.toml', 'pytest.ini', '.pytest.ini', 'pyproject.toml', 'tox.ini', 'setup.cfg')


@dataclass(frozen=True)
class Config:
    rootdir: str
    path: str | None = None
    values: Mapping[str, Any] = field(default_factory=dict)

    def words(self, key: str, default: Sequence[str] = ()) -> list[str]:
        value = self.values.get(key)
        if value is None:
            return list(default)
        try:
            return [str(item) for item in value] if isinstance(value, list) else shlex.split(str(value))
        except ValueError as error:
            raise InputError(f'{self.path}: {key}: {error}') from error

    def lines(self, key: str) -> list[str]:
        value = self.values.get(key, [])
        return [str(item).strip() for item in (value if isinstance(value, list) else str(value).splitlines())]

    def flag(self, key: str) -> bool:
        return str(self.values.get(key)).lower() in ('true', '1', 'yes', 'on', 'y', 't')

    def overridden(self, arguments: Arguments) -> Config:
        pairs = (override.partition('=') for override in arguments.values('-o'))
        return replace(self, values={**self.values, **{key: value for key, _, value in pairs}})


def find_config(view: View, cwd: str, arguments: Arguments, pytest_major: int | None = None) -> Config:
    named, rootdir = arguments.last('-c'), arguments.last('--rootdir')
    is_modern = not pytest_major or pytest_major >= 9
    if named:
        path = os.path.normpath(os.path.join(cwd, named))
        config = Config(os.path.dirname(path) if view.isfile(path) else cwd, path, _load(view, path, is_modern) or {})
    else:
        paths = [os.path.normpath(os.path.join(cwd, target.partition('::')[0])) for target in arguments.targets]
        folders = [path if view.isdir(path) else os.path.dirname(path) for path in paths if view.exists(path)]
        config = _search(view, cwd, folders, is_modern)
    if rootdir:
        config = replace(config, rootdir=os.path.normpath(os.path.join(cwd, rootdir)))
    return config.overridden(arguments)


def ancestors(folder: str) -> Iterator[str]:
    """The folder itself, then each one above it."""
    while True:
        yield folder
        if folder == os.path.dirname(folder):
            return
        folder = os.path.dirname(folder)


def _search(view: View, cwd: str, folders: list[str], is_modern: bool) -> Config:
    names = _NAMES if is_modern else _NAMES[2:]
    common = os.path.commonpath(folders) if folders else cwd

    def locate(start: str) -> Config | None:
        for folder in ancestors(start):
            for path in (os.path.join(folder, name) for name in names):
                values = _load(view, path, is_modern)
                if values is not None:
                    return Config(folder, path, values)
        return None

    def folder_with(name: str) -> Config | None:
        return next((Config(f) for f in ancestors(common) if view.isfile(os.path.join(f, name))), None)

    found = locate(common) or folder_with('pyproject.toml') or folder_with('setup.py')
    shared = os.path.commonpath([cwd, common])
    return found or next(filter(None, map(locate, folders)), None) or Config(common if shared == '/' else shared)


def _load(view: View, path: str, is_modern: bool) -> Mapping[str, Any] | None:
    """pytest's settings in a file; None if it has none. Only a modern pytest, from 9 on, reads `[tool.pytest]`."""
    if view.why_edited(path) and view.isfile(path):  # the command writes it, so it may come to be one
        return {}
    real = view.real(path)
    if not real or not os.path.isfile(real):
        return None
    name, text = os.path.basename(path), read_text(real, name=path)
    if name.endswith('pytest.toml'):
        return _table(parse_toml(text, path), 'pytest') or {}
    if name.endswith('.toml'):
        table = _table(_table(parse_toml(text, path), 'tool') or {}, 'pytest')
        if table and 'ini_options' in table:
            return _table(table, 'ini_options')
        return table if table and is_modern else None
    section = 'tool:pytest' if name.endswith('.cfg') else 'pytest'
    default: dict[str, str] | None = {} if name.endswith('pytest.ini') else None
    return parse_ini(text, path).get(section, default) if f'[{section}]' in text else default


def _table(data: Mapping[str, Any], key: str) -> Mapping[str, Any] | None:
    value = data.get(key)
    return value if isinstance(value, dict) else None
