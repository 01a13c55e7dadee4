"""The easyconfig's tests as one command, which is the form that the check reads."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator, Mapping

from eb_testdeps.model.findings import WARNING, Code, Finding
from eb_testdeps.model.settings import Group, Settings
from eb_testdeps.run.environment import changed
from eb_testdeps.shell.command import Command
from eb_testdeps.shell.paths import Edits, expand
from eb_testdeps.shell.prelude import split_prelude
from eb_testdeps.shell.reader import read_command
from eb_testdeps.support.text import joined


def pytest_arguments(group: Group, testopts: str, cwd: str) -> str:
    """A group's arguments as shell text.

    Paths are quoted, so they arrive unchanged; a pattern that names no file is expanded here.
    """
    paths = []
    for path in filter(None, group.paths):
        pattern = os.path.normpath(os.path.join(cwd, path))
        matches = [pattern] if '::' in path else expand(path, cwd)
        paths += [path] if matches == [pattern] else [os.path.relpath(match, cwd) for match in matches]
    return ' '.join(filter(None, [shlex.join(paths), testopts.strip(), group.opts.strip()]))


def command_of(
    settings: Settings, cwd: str, env: Mapping[str, str], unset: str = '', edits: Edits | None = None
) -> Command:
    """The shell string and the groups, read as one command. The arguments are as for `read_command`."""
    text = settings.shell_string or ''
    if settings.composed:
        prelude = split_prelude(settings.pretestopts)
        calls = [_call_of(group, settings, prelude.prefix, cwd) for group in settings.composed]
        text = joined(' ', text and f'({text}\n) ;', prelude.commands, *calls)
    command = read_command(text.strip(), cwd, changed(env, settings.env), edits, unset)
    if moved := [name for name in ('PYTHONPATH', 'EBPYTHONPREFIXES', 'PATH') if name in settings.env]:
        return command.with_doubts([f'test_env changes the import path ({", ".join(moved)})'])
    return command


def _call_of(group: Group, settings: Settings, prefix: str, cwd: str) -> str:
    variables = ' '.join(f'{name}={shlex.quote(value or "")}' for name, value in group.env.items())
    arguments, workers = pytest_arguments(group, settings.testopts, cwd), group.workers
    if workers is None and not group.launcher:
        workers = settings.workers
    if workers and workers > 1:
        arguments += f' -n {workers}'
    # A file that is left out as a whole need not be importable.
    for rule in (rule.id for rule in settings.deselected if '::' not in rule.id):
        option = '--ignore-glob' if rule.startswith('glob:') else '--ignore'
        arguments += f' {option}={shlex.quote(rule.removeprefix("glob:"))}'
    # Whatever a launcher is called, it is one: `env` makes the reader look behind it.
    launcher = group.launcher and f'env {group.launcher}'
    return f'{variables} {prefix} {launcher} python -m pytest {arguments} ;'


def idle_settings(settings: Settings) -> Iterator[Finding]:
    """Parameters that do not do what their author will have meant."""
    if settings.runtest_was_tuple:
        message = 'runtest is a tuple of one string, which stock EasyBuild skips without a word'
        yield Finding(Code.RUNTEST_IGNORED, WARNING, message, fix='remove the comma at the end of its value')
    if settings.paths and settings.runtest:
        yield Finding(
            Code.UNUSED_PARAMETER, WARNING, 'runtest is not run, because test_paths is set', fix='remove one of them'
        )
    given = {
        'deselected_tests': settings.deselected,
        'isolated_tests': settings.isolated,
        'test_workers': settings.workers,
        'test_retries': settings.retries,
        'source_only_modules': settings.source_only,
    }
    idle = [name for name, value in given.items() if value and not settings.composed]
    if idle:
        message = f'without test_paths, {" and ".join(idle)} can have no effect: runtest runs as written'
        yield Finding(Code.UNUSED_PARAMETER, WARNING, message, fix='set test_paths in place of runtest')
