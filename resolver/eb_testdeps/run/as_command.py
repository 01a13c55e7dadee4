"""Turn an easyconfig's test parameters into one shell command, which is the form that the check reads."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator, Mapping

from eb_testdeps.model.findings import WARNING, Code, Finding
from eb_testdeps.model.settings import Group, Settings
from eb_testdeps.run.environment import with_changes
from eb_testdeps.shell.command import Command
from eb_testdeps.shell.paths import Edits, expand_glob
from eb_testdeps.shell.prelude import split_prelude
from eb_testdeps.shell.reader import read_command
from eb_testdeps.support.text import joined

_IMPORT_PATH_VARIABLES = ('PYTHONPATH', 'EBPYTHONPREFIXES', 'PATH')


def command_of(
    settings: Settings, cwd: str, env: Mapping[str, str], unset: str = '', edits: Edits | None = None
) -> Command:
    """`runtest` and the pytest calls of all groups, read as one command. See `read_command` for the arguments."""
    text = _command_text(settings, cwd)
    command = read_command(text.strip(), cwd, with_changes(env, settings.env), edits, unset)
    path_variables = [name for name in _IMPORT_PATH_VARIABLES if name in settings.env]
    if path_variables:
        return command.with_doubts([f'test_env changes the import path ({", ".join(path_variables)})'])
    return command


def pytest_arguments(group: Group, testopts: str, cwd: str) -> str:
    """A group's arguments for pytest as shell text. The paths are quoted, so that they arrive unchanged."""
    paths = []
    for path in group.paths:
        if path:
            paths += _expand_pattern(path, cwd)
    return joined(' ', shlex.join(paths), testopts.strip(), group.opts.strip())


def unused_parameter_findings(settings: Settings) -> Iterator[Finding]:
    """Warnings for the parameters that are set, and that the command leaves without effect."""
    if settings.runtest_was_tuple:
        message = 'runtest is a tuple of one string, which stock EasyBuild skips without a word'
        yield Finding(Code.RUNTEST_IGNORED, WARNING, message, fix='remove the comma at the end of its value')
    if settings.paths and settings.runtest:
        message = 'runtest is not run, because test_paths is set'
        yield Finding(Code.UNUSED_PARAMETER, WARNING, message, fix='remove one of them')
    if settings.composed:
        return
    need_test_paths = {
        'deselected_tests': settings.deselected,
        'isolated_tests': settings.isolated,
        'test_workers': settings.workers,
        'test_retries': settings.retries,
        'source_only_modules': settings.source_only,
    }
    unused = [name for name, value in need_test_paths.items() if value]
    if unused:
        message = f'without test_paths, {" and ".join(unused)} can have no effect: runtest runs as written'
        yield Finding(Code.UNUSED_PARAMETER, WARNING, message, fix='set test_paths in place of runtest')


def _command_text(settings: Settings, cwd: str) -> str:
    if not settings.composed:
        return settings.shell_string or ''
    parts = []
    if settings.shell_string:
        parts.append(f'({settings.shell_string}\n) ;')
    prelude = split_prelude(settings.pretestopts)
    parts.append(prelude.commands)
    for group in settings.composed:
        parts.append(_pytest_call_text(group, settings, prelude.prefix, cwd))
    return joined(' ', *parts)


def _pytest_call_text(group: Group, settings: Settings, prefix: str, cwd: str) -> str:
    arguments = pytest_arguments(group, settings.testopts, cwd)
    workers = group.workers
    if workers is None and not group.launcher:
        workers = settings.workers
    if workers and workers > 1:
        arguments += f' -n {workers}'

    # A file that is left out as a whole need not be importable.
    for rule in settings.deselected:
        if '::' not in rule.id:
            option = '--ignore-glob' if rule.id.startswith('glob:') else '--ignore'
            path = rule.id.removeprefix('glob:')
            arguments += f' {option}={shlex.quote(path)}'

    variables = ' '.join(f'{name}={shlex.quote(value or "")}' for name, value in group.env.items())
    # `env` makes `read_command` look for pytest behind the launcher, even if it does not know that program.
    launcher = f'env {group.launcher}' if group.launcher else ''
    return f'{variables} {prefix} {launcher} python -m pytest {arguments} ;'


def _expand_pattern(path: str, cwd: str) -> list[str]:
    """The paths that a glob pattern matches. A test id, or a path that is no pattern, is returned as it is."""
    if '::' in path:
        return [path]
    matches = expand_glob(path, cwd)
    if matches == [os.path.normpath(os.path.join(cwd, path))]:
        return [path]
    return [os.path.relpath(match, cwd) for match in matches]
