"""Repeat one pytest call of a test command as far as its collection, without running the rest of the command."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from eb_testdeps.check.needs.discovery import all_arguments
from eb_testdeps.check.needs.model import CallNeeds
from eb_testdeps.inside.copying import importable_copy
from eb_testdeps.inside.protocol import COLLECT_REQUEST_VARIABLE, PACKAGE, CollectRequest, FileResult
from eb_testdeps.shell.command import Call
from eb_testdeps.shell.paths import expand_glob
from eb_testdeps.shell.syntax import UNKNOWN
from eb_testdeps.support.processes import Completed, run_briefly
from eb_testdeps.support.text import joined

#: Among collection errors by file, the key for an error that belongs to no file.
NO_FILE = ''

#: In seconds: as long as a test run allows by default for collecting one file.
_COLLECT_TIMEOUT = 1800
#: Launchers that give a program nothing which an import could depend on.
_HARMLESS_LAUNCHERS = frozenset('command env exec ionice nice nohup stdbuf time timeout'.split())
#: Options whose value does not matter for collection, each with a value to use if the shell computes the real one.
_PLACEHOLDERS = {'-n': '0', '--numprocesses': '0', '--maxprocesses': '1', '--timeout': '0', '--durations': '0'}
#: Options whose value is a pattern for pytest, which must not be expanded as a shell glob.
_PATTERN_OPTIONS = ('-k', '-m', '--ignore-glob', '--doctest-glob', '--deselect')
#: Code that acts like the `pytest` script. Unlike `python -m pytest`, it keeps the working directory off sys.path.
_PYTEST_SCRIPT = 'import sys; sys.path[0] or sys.path.pop(0); import pytest; sys.exit(pytest.main())'

# pytest's exit codes
_OK = 0
_INTERRUPTED = 2
_NO_TESTS_COLLECTED = 5


@dataclass(frozen=True)
class PytestSetup:
    """Where, and with which Python, the tests will run."""

    python: str
    #: The top folder of the project's source.
    root: str
    #: The environment that the test command starts in.
    env: Mapping[str, str]
    #: The top-level packages that the tests import from the installation, even if the source has them too.
    built_packages: Sequence[str] = ()
    #: For a project that is not installed yet, the folders of the source that stand in for the installation.
    source_folders: Sequence[str] = ()


@dataclass(frozen=True)
class CollectResult:
    """The result of `pytest --collect-only`."""

    process: Completed
    #: The outcome for each file that pytest has tried to collect.
    files: Sequence[FileResult]

    def errors_by_file(self, root: str) -> dict[str, str]:
        """The collection errors by path, relative to `root`. If pytest itself failed, its output is under NO_FILE."""
        real_root = os.path.realpath(root)
        errors = {}
        for file in self.files:
            if file.outcome == 'failed':
                errors[os.path.relpath(file.path, real_root)] = file.error
        if self._has_pytest_failed():
            errors[NO_FILE] = self.process.errors + self.process.output
        return errors

    def _has_pytest_failed(self) -> bool:
        # pytest also reports an interruption after errors in files, and when our plugin ends the collection early.
        if self.process.status == _INTERRUPTED:
            return not self.files
        return self.process.status not in (_OK, _NO_TESTS_COLLECTED)


def collect(call: Call, setup: PytestSetup, file_groups: Sequence[Sequence[str]] | None = None) -> CollectResult:
    """Run a pytest call with `--collect-only`. It leaves no cache and no report behind.

    With `file_groups`, collection stops once every group has had one file fail, or has had all its files tried.
    """
    variables = {**setup.env, **call.env}
    env = {name: value for name, value in variables.items() if value is not None}
    has_cache_plugin = 'no:cacheprovider' not in all_arguments(call, setup.env).values('-p')

    with importable_copy() as folder:
        results_file = folder / 'answers.jsonl'
        results_file.touch()
        request = CollectRequest(
            os.path.realpath(setup.root), _real_paths(file_groups), setup.built_packages, str(results_file)
        )
        request_file = folder / 'request.json'
        request_file.write_text(json.dumps(vars(request)))

        env['PYTHONPATH'] = joined(':', env.get('PYTHONPATH'), *setup.source_folders, str(folder))
        env[COLLECT_REQUEST_VARIABLE] = str(request_file)
        env['PYTHONDONTWRITEBYTECODE'] = '1'
        env['PYTHONNOUSERSITE'] = '1'

        argv = _pytest_command(call, setup, env)
        argv += ['-p', f'{PACKAGE}.pytest_plugin.collect_only', '--collect-only']
        if has_cache_plugin:
            argv += ['-o', f'cache_dir={folder}/cache']
        argv += _expanded_arguments(call)

        # Without the `exit`, bash would exec pytest. pytest would then lead the session, and could not start a new
        # process group.
        script = '; '.join([*call.limits, shlex.join(argv), 'exit'])
        bash = shutil.which('bash') or '/bin/bash'
        process = run_briefly([bash, '-c', script], env, _COLLECT_TIMEOUT, call.cwd)

        complete_lines = results_file.read_text().split('\n')[:-1]
        return CollectResult(process, [FileResult(*json.loads(line)) for line in complete_lines])


def why_not_repeatable(call_needs: CallNeeds) -> str | None:
    """The reason why a call on its own might behave differently than within its command; None if there is none."""
    if call_needs.doubts:
        return call_needs.doubts[0]
    return _why_not_standalone(call_needs.call)


def nearest_repeatable(call_needs: CallNeeds) -> Call | None:
    """The call without its launcher and the variables that the shell computes; None if that is still not repeatable."""
    call = call_needs.call
    if call.doubts or call.edits.entries or call.conditional or call_needs.goes_on_after_errors:
        return None
    if _is_computed(call.env.get('PYTEST_ADDOPTS')):
        return None
    known_variables = {name: value for name, value in call.env.items() if not _is_computed(value)}
    simplified = replace(call, launcher=(), env=known_variables)
    if _why_not_standalone(simplified):
        return None
    return simplified


def _why_not_standalone(call: Call) -> str | None:
    if not os.path.isdir(call.cwd):
        return 'the command runs pytest in a folder that it makes first'
    if not _HARMLESS_LAUNCHERS.issuperset(_launcher_programs(call)):
        return 'the command runs pytest through a launcher'
    words = [*_expanded_arguments(call), *call.limits]
    if any(_is_computed(word) for word in words):
        return "some of pytest's arguments are known only when the command runs"
    for name, value in call.env.items():
        if _is_computed(value):
            return f'the value of {name} is known only when the command runs'
    return None


def _is_computed(text: str | None) -> bool:
    """Whether some of a word or a value is known only when the shell runs the command."""
    return text is not None and UNKNOWN in text


def _launcher_programs(call: Call) -> Iterator[str]:
    """The programs in front of pytest, without their options, numbers and variables."""
    for word in call.launcher:
        is_option_or_number = re.match(r'-|\d', word)
        is_variable = '=' in word or word in call.env
        if not is_option_or_number and not is_variable:
            yield os.path.basename(word)


def _expanded_arguments(call: Call) -> Iterator[str]:
    """pytest's arguments as the shell would pass them, with placeholders for computed values that do not matter."""
    previous = ''
    for word in call.args:
        option, _, value = word.partition('=')
        if previous in _PLACEHOLDERS and _is_computed(word):
            yield _PLACEHOLDERS[previous]
        elif option in _PLACEHOLDERS and _is_computed(value):
            yield f'{option}={_PLACEHOLDERS[option]}'
        elif word.startswith('-') or previous in _PATTERN_OPTIONS:
            yield word
        else:
            yield from _expand_glob(word, call.cwd)
        previous = word


def _expand_glob(word: str, cwd: str) -> list[str]:
    """The paths that a shell glob matches. Any other word is returned as it is, since it may not be a path at all."""
    matches = expand_glob(word, cwd)
    if matches == [os.path.normpath(os.path.join(cwd, word))]:
        return [word]
    return matches


def _pytest_command(call: Call, setup: PytestSetup, env: Mapping[str, str]) -> list[str]:
    if call.as_module:
        return [setup.python, '-m', 'pytest']
    if not setup.source_folders:
        # The `pytest` on PATH may belong to another Python, and the real test command would use that one.
        script = shutil.which('pytest', path=env.get('PATH', ''))
        if script:
            return [script]
    return [setup.python, '-c', _PYTEST_SCRIPT]


def _real_paths(file_groups: Sequence[Sequence[str]] | None) -> list[list[str]] | None:
    """Resolve the links in each group of files, and drop the empty groups."""
    if file_groups is None:
        return None
    real_groups = []
    for files in file_groups:
        if files:
            real_groups.append([os.path.realpath(file) for file in files])
    return real_groups
