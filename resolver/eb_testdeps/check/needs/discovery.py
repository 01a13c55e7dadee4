"""Which files a pytest call will import while it collects."""

from __future__ import annotations

import fnmatch
import glob
import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field

from eb_testdeps.check.needs.imports.sources import Sources
from eb_testdeps.check.needs.pytest_config import Config, ancestors, find_config
from eb_testdeps.shell.command import Call
from eb_testdeps.shell.paths import expand
from eb_testdeps.shell.pytest_args import Arguments, parse_arguments
from eb_testdeps.shell.syntax import UNKNOWN
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import is_within, names_in

_NORECURSE = ('*.egg', '.*', '_darcs', 'build', 'CVS', 'dist', 'node_modules', 'venv', '{arch}')
#: Where projects keep their packages, below the source folder.
PACKAGE_FOLDERS = ('', 'src', 'lib', 'python')


@dataclass
class Collection:
    """What one pytest call collects, as far as reading can tell."""

    arguments: Arguments
    config: Config
    #: Each file to collect, with the reason why it may not be collected after all, or None.
    files: dict[str, str | None] = field(default_factory=dict)
    conftests: dict[str, str | None] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)
    #: Why pytest's settings may be others than those that we have read.
    edited_config: str | None = None


def discover(call: Call, sources: Sources, env: Mapping[str, str], pytest_major: int | None = None) -> Collection:
    """Repeat pytest's search for test files.

    Raises InputError where pytest's settings cannot be read.
    """
    arguments, config = _settings(call, env, pytest_major, sources.root)
    collection = Collection(arguments, config)
    if arguments.doubt:
        collection.doubts.append(arguments.doubt)
    if config.path and (why := call.edits.why_edited(config.path)):
        collection.edited_config = f'{sources.name(config.path)} may differ: {why}'
        collection.doubts.append(collection.edited_config)
    if not arguments.informational:
        _Walker(call, sources, collection).walk_targets()
    return collection


def all_arguments(call: Call, env: Mapping[str, str], pytest_major: int | None = None) -> Arguments:
    """A call's arguments with those of PYTEST_ADDOPTS and `addopts`, if those can be read."""
    try:
        return _settings(call, env, pytest_major)[0]
    except InputError:
        return call.arguments


def _settings(call: Call, env: Mapping[str, str], pytest_major: int | None, root: str = '') -> tuple[Arguments, Config]:
    def is_target(word: str) -> bool:
        return any(map(os.path.exists, expand(word.partition('::')[0], call.cwd)))

    try:
        extra = shlex.split({**env, **call.env}.get('PYTEST_ADDOPTS') or '')
    except ValueError as error:
        raise InputError(f'PYTEST_ADDOPTS: {error}') from error
    given = [*extra, *call.args]
    config = find_config(call.cwd, parse_arguments(given, is_target), pytest_major, root)
    arguments = parse_arguments([*config.words('addopts'), *given], is_target)
    return arguments, config.overridden(arguments)


def _absolute(cwd: str, path: str) -> str:
    return os.path.normpath(os.path.join(cwd, path))


def _matches(pattern: str, path: str) -> bool:
    """pytest's own matching: a pattern without a slash is for the name, one with a slash for the end of the path."""
    if '/' not in pattern:
        return fnmatch.fnmatch(os.path.basename(path), pattern)
    return fnmatch.fnmatch(path, pattern if os.path.isabs(pattern) else f'*/{pattern}')


class _Walker:
    """Goes through a call's targets as pytest does, and fills in a collection."""

    def __init__(self, call: Call, sources: Sources, collection: Collection) -> None:
        self._cwd, self._edits, self._sources, self._found = call.cwd, call.edits, sources, collection
        arguments, config = collection.arguments, collection.config
        self._test_patterns = config.words('python_files', ('test_*.py', '*_test.py'))
        self._norecurse = config.words('norecursedirs', _NORECURSE)
        self._ignored = [
            glob.escape(match) for path in arguments.values('--ignore') for match in expand(path, call.cwd)
        ]
        self._ignored += [_absolute(call.cwd, pattern) for pattern in arguments.values('--ignore-glob')]
        cutoff = arguments.last('--confcutdir')
        default_cutoff = os.path.dirname(config.path) if config.path else config.rootdir
        self._cutoff = _absolute(call.cwd, cutoff) if cutoff else default_cutoff
        self._visited: set[str] = set()

    def walk_targets(self) -> None:
        arguments, config = self._found.arguments, self._found.config
        targets = list(arguments.targets)
        if not targets and self._cwd == config.rootdir:
            targets = config.words('testpaths')
            if not arguments.has('--pyargs'):
                patterns = (os.path.join(glob.escape(self._cwd), target) for target in targets)
                targets = [path for pattern in patterns for path in sorted(glob.glob(pattern, recursive=True))]
        for target in targets or [self._cwd]:
            if UNKNOWN in target:
                continue
            for path in self._locate(target.partition('::')[0]):
                if os.path.isdir(path):
                    for name in fnmatch.filter(names_in(path), 'test*'):  # pytest loads these early
                        if os.path.isdir(os.path.join(path, name)):
                            self._conftests_of(os.path.join(path, name), None)
                    self._walk(path, None)
                elif os.path.isfile(path):
                    self._conftests_of(os.path.dirname(path), None)
                    if path.endswith('.py'):
                        self._found.files[path] = None
                else:
                    self._found.doubts.append(f'the test path {target} is not in the source')

    def _locate(self, target: str) -> list[str]:
        if self._found.arguments.has('--pyargs') and all(part.isidentifier() for part in target.split('.')):
            for folder in PACKAGE_FOLDERS:
                base = os.path.join(self._sources.root, folder, *target.split('.'))
                for path in (base, base + '.py'):
                    if os.path.exists(path):
                        return [path]
        return expand(target, self._cwd)

    def _conftests_of(self, folder: str, doubt: str | None) -> list[str]:
        if self._found.arguments.has('--noconftest'):
            return []
        folders = [f for f in ancestors(folder) if f == self._cutoff or not is_within(self._cutoff, f)]
        paths = [path for f in reversed(folders) if os.path.isfile(path := os.path.join(f, 'conftest.py'))]
        for path in paths:
            if self._found.conftests.get(path, 'unseen') is not None:
                self._found.conftests[path] = doubt
        return paths

    def _is_test_file(self, path: str) -> bool:
        return any(_matches(pattern, path) for pattern in self._test_patterns)

    def _walk(self, folder: str, doubt: str | None) -> None:
        real = os.path.realpath(folder)
        if real in self._visited:
            return
        self._visited.add(real)
        sure, unsure = list(self._ignored), {}
        for conftest in self._conftests_of(folder, doubt):
            scan, name = self._sources.scan(conftest), self._sources.name(conftest)
            if why := self._edits.why_edited(conftest):
                doubt = f'{name} may differ: {why}'
            if scan.steers_collection:
                doubt = f'{name} decides in code what is collected ({scan.steers_collection})'
            for pattern, certain in scan.ignores:
                absolute = _absolute(glob.escape(os.path.dirname(conftest)), pattern)
                if certain:
                    sure.append(absolute)
                else:
                    unsure[absolute] = f'{name} may leave it out'
        for name in names_in(folder):
            path = os.path.join(folder, name)
            if name == '__pycache__' or any(fnmatch.fnmatch(path, pattern) for pattern in sure):
                continue
            own_doubt = next((why for pattern, why in unsure.items() if fnmatch.fnmatch(path, pattern)), doubt)
            if os.path.isdir(path):
                is_venv = os.path.isfile(os.path.join(path, 'pyvenv.cfg'))
                if not is_venv and not any(_matches(pattern, path) for pattern in self._norecurse):
                    self._walk(path, own_doubt)
            elif name.endswith('.py'):
                self._file(path, own_doubt)

    def _file(self, path: str, doubt: str | None) -> None:
        arguments = self._found.arguments
        if self._is_test_file(path):
            self._found.files.setdefault(path, doubt)
        elif arguments.has('--doctest-modules') and os.path.basename(path) not in ('setup.py', '__main__.py'):
            if arguments.has('--doctest-ignore-import-errors'):
                doubt = 'pytest ignores import errors in doctests'
            self._found.files.setdefault(path, doubt)
