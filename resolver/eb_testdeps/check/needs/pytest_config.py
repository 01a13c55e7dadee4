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

#: The files that may hold pytest's settings, in the order in which pytest tries them.
_FILE_NAMES = ('pytest.ini', '.pytest.ini', 'pyproject.toml', 'tox.ini', 'setup.cfg')
_FILE_NAMES_SINCE_9 = ('pytest.toml', '.pytest.toml', *_FILE_NAMES)


@dataclass(frozen=True)
class Config:
    """pytest's rootdir, and the settings in its configuration file if it has one."""

    rootdir: str
    path: str | None = None
    values: Mapping[str, Any] = field(default_factory=dict)
    #: What errors call the file.
    name: str = ''

    def words(self, key: str, default: Sequence[str] = ()) -> list[str]:
        """A setting that is a list of words. A string is split as a shell would split it."""
        value = self.values.get(key)
        if value is None:
            return list(default)
        try:
            if isinstance(value, list):
                return list(map(str, value))
            return shlex.split(str(value))
        except ValueError as error:
            raise InputError(f'{self.name}: {key}: {error}') from error

    def lines(self, key: str) -> list[str]:
        """A setting that is a list of lines."""
        value = self.values.get(key, [])
        if not isinstance(value, list):
            value = str(value).splitlines()
        return [str(line).strip() for line in value]

    def flag(self, key: str) -> bool:
        """A setting that is true or false."""
        return str(self.values.get(key)).lower() in ('true', '1', 'yes', 'on', 'y', 't')

    def with_overrides(self, arguments: Arguments) -> Config:
        """A copy with the settings that `-o` gives."""
        values = dict(self.values)
        for override in arguments.values('-o'):
            key, _, value = override.partition('=')
            values[key] = value
        return replace(self, values=values)


def find_config(cwd: str, arguments: Arguments, pytest_major: int | None = None, root: str = '') -> Config:
    """The configuration of a call in `cwd` with these arguments. Errors name a file by its path below `root`."""
    finder = _ConfigFinder(root, is_pytest_9=not pytest_major or pytest_major >= 9)
    if named_file := arguments.last('-c'):
        located = finder.from_named_file(absolute_path(cwd, named_file), cwd)
    else:
        located = finder.search(cwd, _folders_of_targets(cwd, arguments))
    rootdir = located.rootdir
    if named_rootdir := arguments.last('--rootdir'):
        rootdir = absolute_path(cwd, named_rootdir)
    config = Config(rootdir, located.path, located.values, name=finder.name(located.path or "pytest's settings"))
    return config.with_overrides(arguments)


def absolute_path(folder: str, path: str) -> str:
    """A path that may be relative to `folder`, as a normalised absolute one."""
    return os.path.normpath(os.path.join(folder, path))


def ancestors(folder: str) -> Iterator[str]:
    """The folder itself, and then each folder above it."""
    while True:
        yield folder
        parent = os.path.dirname(folder)
        if parent == folder:
            return
        folder = parent


@dataclass(frozen=True)
class _ConfigFinder:
    """Determines the rootdir and the configuration file, as pytest's `determine_setup` does."""

    root: str
    #: From version 9 on, pytest also reads pytest.toml and `[tool.pytest]`.
    is_pytest_9: bool

    def name(self, path: str) -> str:
        """What errors call a file."""
        if not self.root:
            return path
        return path.removeprefix(f'{self.root}/')

    def from_named_file(self, path: str, cwd: str) -> Config:
        """The configuration of a call with `-c`."""
        if not os.path.isfile(path):
            return Config(cwd, path)
        return Config(os.path.dirname(path), path, self._read(path) or {})

    def search(self, cwd: str, target_folders: list[str]) -> Config:
        """The configuration of a call without `-c`, whose targets lie in `target_folders`."""
        common_folder = os.path.commonpath(target_folders) if target_folders else cwd
        if config := self._search_upwards(common_folder):
            return config
        for project_file in ('pyproject.toml', 'setup.py'):
            for folder in ancestors(common_folder):
                if os.path.isfile(os.path.join(folder, project_file)):
                    return Config(folder)
        rootdir = os.path.commonpath([cwd, common_folder])
        for folder in target_folders:
            if config := self._search_upwards(folder):
                return config
        if rootdir == '/':
            return Config(common_folder)
        return Config(rootdir)

    def _search_upwards(self, start: str) -> Config | None:
        file_names = _FILE_NAMES_SINCE_9 if self.is_pytest_9 else _FILE_NAMES
        for folder in ancestors(start):
            for file_name in file_names:
                path = os.path.join(folder, file_name)
                if not os.path.isfile(path):
                    continue
                values = self._read(path)
                if values is not None:
                    return Config(folder, path, values)
        return None

    def _read(self, path: str) -> Mapping[str, Any] | None:
        """pytest's settings in a file; None if the file does not count as pytest's configuration."""
        name = self.name(path)
        text = read_text(path, name=name)
        if name.endswith('pytest.toml'):
            return _table(parse_toml(text, name), 'pytest') or {}
        if name.endswith('.toml'):
            return self._settings_in_pyproject(parse_toml(text, name))
        return _settings_in_ini(text, name)

    def _settings_in_pyproject(self, data: Mapping[str, Any]) -> Mapping[str, Any] | None:
        tools = _table(data, 'tool') or {}
        table = _table(tools, 'pytest')
        if not table:
            return None
        if 'ini_options' in table:
            return _table(table, 'ini_options')
        if self.is_pytest_9:
            return table
        return None


def _settings_in_ini(text: str, name: str) -> Mapping[str, Any] | None:
    section = 'tool:pytest' if name.endswith('.cfg') else 'pytest'
    if f'[{section}]' in text:  # a file without it is not parsed, so its faults do not matter here
        sections = parse_ini(text, name)
        if section in sections:
            return sections[section]
    if name.endswith('pytest.ini'):  # this file counts even if it is empty
        return {}
    return None


def _table(data: Mapping[str, Any], key: str) -> Mapping[str, Any] | None:
    value = data.get(key)
    return value if isinstance(value, dict) else None


def _folders_of_targets(cwd: str, arguments: Arguments) -> list[str]:
    folders = []
    for target in arguments.targets:
        path = absolute_path(cwd, target.partition('::')[0])
        if os.path.isdir(path):
            folders.append(path)
        elif os.path.exists(path):
            folders.append(os.path.dirname(path))
    return folders
