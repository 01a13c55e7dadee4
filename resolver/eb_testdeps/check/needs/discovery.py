"""Repeat pytest's test discovery: which files a call will import while it collects.

A *doubt* here is a sentence that says why pytest may not collect a file after all. None stands for no doubt.
"""

from __future__ import annotations

import fnmatch
import glob
import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field

from eb_testdeps.check.needs.imports.sources import Sources
from eb_testdeps.check.needs.pytest_config import Config, absolute_path, ancestors, find_config
from eb_testdeps.shell.command import Call
from eb_testdeps.shell.paths import Edits, expand_glob
from eb_testdeps.shell.pytest_args import Arguments, is_dotted_name, parse_arguments
from eb_testdeps.shell.syntax import UNKNOWN
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import is_within, names_in

#: The folders of a source in which projects keep their packages.
PACKAGE_FOLDERS = ('', 'src', 'lib', 'python')

# pytest's defaults
_PYTHON_FILES = ('test_*.py', '*_test.py')
_NORECURSEDIRS = ('*.egg', '.*', '_darcs', 'build', 'CVS', 'dist', 'node_modules', 'venv', '{arch}')


@dataclass
class Collection:
    """What one pytest call collects, as far as reading can tell."""

    #: The call's arguments, with those of PYTEST_ADDOPTS and `addopts`.
    arguments: Arguments
    config: Config
    #: The paths of the test files and of the conftests, each with its doubt.
    files: dict[str, str | None] = field(default_factory=dict)
    conftests: dict[str, str | None] = field(default_factory=dict)
    #: The doubts about the collection as a whole.
    doubts: list[str] = field(default_factory=list)
    #: The doubt about `config`, if the configuration file is changed before the call.
    edited_config: str | None = None


def discover(call: Call, sources: Sources, env: Mapping[str, str], pytest_major: int | None = None) -> Collection:
    """Find the files that a call collects. Raises InputError if pytest's settings cannot be read."""
    arguments, config = _arguments_and_config(call, env, pytest_major, sources.root)
    collection = Collection(arguments, config)
    if arguments.doubt:
        collection.doubts.append(arguments.doubt)
    if config.path:
        collection.edited_config = doubt_from_edits(config.path, call.edits, sources)
    if collection.edited_config:
        collection.doubts.append(collection.edited_config)
    if not arguments.informational:
        _Walker(call, sources, collection).walk_targets()
    return collection


def all_arguments(call: Call, env: Mapping[str, str], pytest_major: int | None = None) -> Arguments:
    """A call's arguments with those of PYTEST_ADDOPTS and `addopts`, if those can be read."""
    try:
        arguments, _ = _arguments_and_config(call, env, pytest_major)
    except InputError:
        return call.arguments
    return arguments


def doubt_from_edits(path: str, edits: Edits, sources: Sources) -> str | None:
    """The doubt about a file that may be changed before pytest reads it; None if nothing changes the file."""
    if reason := edits.why_edited(path):
        return f'{sources.name(path)} may differ: {reason}'
    return None


def _arguments_and_config(
    call: Call, env: Mapping[str, str], pytest_major: int | None, root: str = ''
) -> tuple[Arguments, Config]:
    def is_target(word: str) -> bool:
        paths = expand_glob(word.partition('::')[0], call.cwd)
        return any(map(os.path.exists, paths))

    call_env = {**env, **call.env}
    try:
        words = shlex.split(call_env.get('PYTEST_ADDOPTS') or '')
    except ValueError as error:
        raise InputError(f'PYTEST_ADDOPTS: {error}') from error
    words += call.args
    # The arguments decide which configuration file is read, and that file can add further arguments.
    config = find_config(call.cwd, parse_arguments(words, is_target), pytest_major, root)
    arguments = parse_arguments(config.words('addopts') + words, is_target)
    return arguments, config.with_overrides(arguments)


@dataclass
class _FolderRules:
    """What `--ignore` and the conftests say about the entries of one folder."""

    #: The doubt about every entry.
    doubt: str | None
    #: Patterns for the paths that are sure to be ignored.
    ignored: list[str]
    #: Patterns for the paths that a conftest ignores under a condition, each with the doubt that this gives.
    perhaps_ignored: dict[str, str] = field(default_factory=dict)

    def ignores(self, path: str) -> bool:
        return any(fnmatch.fnmatch(path, pattern) for pattern in self.ignored)

    def doubt_about(self, path: str) -> str | None:
        for pattern, doubt in self.perhaps_ignored.items():
            if fnmatch.fnmatch(path, pattern):
                return doubt
        return self.doubt


class _Walker:
    """Goes through a call's targets as pytest does, and fills in a collection."""

    def __init__(self, call: Call, sources: Sources, collection: Collection) -> None:
        self._call = call
        self._sources = sources
        self._collection = collection
        self._arguments = collection.arguments
        self._config = collection.config
        self._python_files = self._config.words('python_files', _PYTHON_FILES)
        self._norecursedirs = self._config.words('norecursedirs', _NORECURSEDIRS)
        self._ignored = _ignored_by_options(self._arguments, call.cwd)
        self._confcutdir = _confcutdir(self._arguments, self._config, call.cwd)
        self._visited_folders: set[str] = set()

    def walk_targets(self) -> None:
        targets = list(self._arguments.targets) or self._testpaths() or [self._call.cwd]
        for target in targets:
            if UNKNOWN in target:
                continue
            for path in self._paths_of_target(target.partition('::')[0]):
                if os.path.isdir(path):
                    self._add_target_folder(path)
                elif os.path.isfile(path):
                    self._add_target_file(path)
                else:
                    self._collection.doubts.append(f'the test path {target} is not in the source')

    def _testpaths(self) -> list[str]:
        """The targets that the setting `testpaths` gives. pytest uses it only when it is started in its rootdir."""
        cwd = self._call.cwd
        if cwd != self._config.rootdir:
            return []
        patterns = self._config.words('testpaths')
        if self._arguments.has('--pyargs'):
            return patterns
        paths = []
        for pattern in patterns:
            paths += sorted(glob.glob(os.path.join(glob.escape(cwd), pattern), recursive=True))
        return paths

    def _paths_of_target(self, target: str) -> list[str]:
        if self._arguments.has('--pyargs') and is_dotted_name(target):
            for folder in PACKAGE_FOLDERS:
                package = os.path.join(self._sources.root, folder, *target.split('.'))
                for path in (package, f'{package}.py'):
                    if os.path.exists(path):
                        return [path]
        return expand_glob(target, self._call.cwd)

    def _add_target_folder(self, folder: str) -> None:
        # pytest loads the conftests of a target's `test*` folders when it starts, even if it then ignores the folders.
        for name in fnmatch.filter(names_in(folder), 'test*'):
            subfolder = os.path.join(folder, name)
            if os.path.isdir(subfolder):
                self._add_conftests(subfolder, doubt=None)
        self._walk(folder, doubt=None)

    def _add_target_file(self, path: str) -> None:
        self._add_conftests(os.path.dirname(path), doubt=None)
        if path.endswith('.py'):
            self._collection.files[path] = None

    def _add_conftests(self, folder: str, doubt: str | None) -> list[str]:
        """Add the conftests that apply to a folder to the collection, and return them, the outermost first."""
        if self._arguments.has('--noconftest'):
            return []
        paths: list[str] = []
        for ancestor in ancestors(folder):
            is_above_confcutdir = ancestor != self._confcutdir and is_within(self._confcutdir, ancestor)
            path = os.path.join(ancestor, 'conftest.py')
            if not is_above_confcutdir and os.path.isfile(path):
                paths.insert(0, path)
        conftests = self._collection.conftests
        for path in paths:
            is_already_certain = path in conftests and conftests[path] is None
            if not is_already_certain:
                conftests[path] = doubt
        return paths

    def _walk(self, folder: str, doubt: str | None) -> None:
        real_path = os.path.realpath(folder)
        if real_path in self._visited_folders:
            return
        self._visited_folders.add(real_path)
        conftests = self._add_conftests(folder, doubt)
        rules = self._rules_from(conftests, doubt)
        for name in names_in(folder):
            path = os.path.join(folder, name)
            if name == '__pycache__' or rules.ignores(path):
                continue
            if os.path.isdir(path):
                if self._recurses_into(path):
                    self._walk(path, rules.doubt_about(path))
            elif name.endswith('.py'):
                self._add_if_collected(path, rules.doubt_about(path))

    def _rules_from(self, conftests: list[str], doubt: str | None) -> _FolderRules:
        rules = _FolderRules(doubt, ignored=list(self._ignored))
        for conftest in conftests:
            scan = self._sources.scan(conftest)
            name = self._sources.name(conftest)
            if scan.collection_override:
                rules.doubt = f'{name} decides in code what is collected ({scan.collection_override})'
            elif edited := doubt_from_edits(conftest, self._call.edits, self._sources):
                rules.doubt = edited
            for ignore in scan.ignores:
                pattern = absolute_path(glob.escape(os.path.dirname(conftest)), ignore.pattern)
                if ignore.is_certain:
                    rules.ignored.append(pattern)
                else:
                    rules.perhaps_ignored[pattern] = f'{name} may leave it out'
        return rules

    def _recurses_into(self, folder: str) -> bool:
        is_virtualenv = os.path.isfile(os.path.join(folder, 'pyvenv.cfg'))
        return not is_virtualenv and not _matches_any(folder, self._norecursedirs)

    def _add_if_collected(self, path: str, doubt: str | None) -> None:
        if _matches_any(path, self._python_files):
            self._collection.files.setdefault(path, doubt)
        elif self._arguments.has('--doctest-modules') and os.path.basename(path) not in ('setup.py', '__main__.py'):
            if self._arguments.has('--doctest-ignore-import-errors'):
                doubt = 'pytest ignores import errors in doctests'
            self._collection.files.setdefault(path, doubt)


def _ignored_by_options(arguments: Arguments, cwd: str) -> list[str]:
    """The values of `--ignore` and `--ignore-glob`, as patterns for absolute paths."""
    patterns: list[str] = []
    for value in arguments.values('--ignore'):
        patterns += map(glob.escape, expand_glob(value, cwd))
    for value in arguments.values('--ignore-glob'):
        patterns.append(absolute_path(cwd, value))
    return patterns


def _confcutdir(arguments: Arguments, config: Config, cwd: str) -> str:
    """The folder above which pytest loads no conftest."""
    if confcutdir := arguments.last('--confcutdir'):
        return absolute_path(cwd, confcutdir)
    if config.path:
        return os.path.dirname(config.path)
    return config.rootdir


def _matches_any(path: str, patterns: list[str]) -> bool:
    return any(_matches(path, pattern) for pattern in patterns)


def _matches(path: str, pattern: str) -> bool:
    """Match as pytest does: a pattern without a slash is for the name, and one with a slash for the path's end."""
    if '/' not in pattern:
        return fnmatch.fnmatch(os.path.basename(path), pattern)
    if not os.path.isabs(pattern):
        pattern = f'*/{pattern}'
    return fnmatch.fnmatch(path, pattern)
