"""Relate the pytest calls of a test command to tests: which calls run a test, and how a call names one."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping
from typing import Any

from eb_testdeps.edit.exclusion import Deselect, Ignore
from eb_testdeps.inside.rule_paths import matcher
from eb_testdeps.shell import syntax
from eb_testdeps.shell.command import Call, Command
from eb_testdeps.shell.invocation import without_selection
from eb_testdeps.shell.pytest_args import Option
from eb_testdeps.shell.reader import read_command
from eb_testdeps.shell.syntax import UNKNOWN, mask_templates, unmask_templates
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import is_within

#: Stands for the source folder, in which the command starts.
SOURCE_FOLDER = '/source'
_SHELL_KEYWORD = re.compile(r'^(if|then|else|do) ')


def read_test_command(text: str) -> Command:
    return read_command(text, cwd=SOURCE_FOLDER, env={}, unset=UNKNOWN)


def targets_of(call: Call) -> list[str] | None:
    """What a call is given, spelt as the ids in a record are; None if that is not known, or left to pytest."""
    targets = call.arguments.targets
    if not targets or not _starts_in_source(call) or any(set(target) & {UNKNOWN, '*'} for target in targets):
        return None
    ids = []
    for target in targets:
        path, separator, name = target.partition('::')
        ids.append(os.path.relpath(os.path.join(call.cwd, path), SOURCE_FOLDER) + separator + name)
    return None if '.' in ids else ids


def calls_that_run(command: Command, plain_id: str) -> list[Call]:
    """The calls that may collect a folder, file, class or test. If none seems to, then any may."""
    calls = [call for call in command.calls if not call.arguments.only_lists]
    likely = []
    for call in calls:
        targets = targets_of(call)
        if targets is None:
            if not _names_other_test(call, plain_id):
                likely.append(call)
        elif any(matcher(target)(plain_id) or matcher(plain_id)(target) for target in targets):
            likely.append(call)
    return likely or calls


def calls_with_unseen_tests(command: Command, collected_count: int) -> list[Call]:
    """The calls that a run never came to, and that may have other tests than the first `collected_count` calls.

    They are not where a test has failed, and nothing tells what an option would leave out of them.
    """
    calls = []
    for call in command.calls:
        is_retry = call.fallback or call.arguments.continues_earlier_call
        if not is_retry and not call.conditional and not call.arguments.only_lists:
            calls.append(call)
    seen = {(call.cwd, call.arguments.targets) for call in calls[:collected_count]}
    unseen = []
    for call in calls[collected_count:]:
        if seen and targets_of(call) is None and (call.cwd, call.arguments.targets) not in seen:
            unseen.append(call)
    return unseen


def option_for(exclusion: Ignore | Deselect, call: Call) -> Option:
    if isinstance(exclusion, Deselect):
        return Option('--deselect', exclusion.prefix)
    if _starts_in_source(call):
        return Option('--ignore', os.path.relpath(os.path.join(SOURCE_FOLDER, exclusion.path), call.cwd))
    return Option('--ignore-glob', f'*/{exclusion.path}')


def shell_words(option: Option) -> str:
    separator = '=' if option.name.startswith('--') else ' '
    return option.name + separator + shlex.quote(option.value or '')


def target_for(call: Call, test_id: str) -> str:
    """The argument that has a call like this one run a single test. Raises InputError if that is not known."""
    path, separator, name = test_id.partition('::')
    if _starts_in_source(call):
        return os.path.relpath(os.path.join(SOURCE_FOLDER, path), call.cwd) + separator + name
    if call.arguments.names_packages:
        package = call.arguments.targets[0].partition('.')[0]
        parts = path.removesuffix('.py').split('/')
        if package in parts:
            return '.'.join(parts[parts.index(package) :]) + separator + name
    raise InputError('it is not known in which folder pytest starts')


def call_for_one_test(options: Mapping[str, Any], call: Call, test_id: str) -> str:
    """A copy of a call that runs only one test. `options` are the package's parameters, with their templates."""
    runtest = ''.join(options['runtest']).replace('%%', '%')  # a stray comma may have made it a tuple
    text = mask_templates(f'{options.get("pretestopts") or ""} {runtest} {options.get("testopts") or ""}')
    step = syntax.split(text)[call.step]
    words = _SHELL_KEYWORD.sub('', unmask_templates(without_selection(step)))
    return f'{words} {shlex.quote(target_for(call, test_id))}'


def _starts_in_source(call: Call) -> bool:
    return UNKNOWN not in call.cwd and is_within(call.cwd, SOURCE_FOLDER) and not call.arguments.has('--pyargs')


def _names_other_test(call: Call, plain_id: str) -> bool:
    """Whether a call is given single tests alone, and this one is not among them."""
    names = [target.partition('::')[2] for target in call.arguments.targets]
    return bool(names) and all(names) and not any(f'::{name}' in plain_id for name in names)
