"""Repeat one pytest call of a command as far as its collection, without running anything else of that command."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from eb_testdeps.check.needs.discovery import all_arguments
from eb_testdeps.check.needs.model import CallNeeds
from eb_testdeps.inside.copying import importable_copy
from eb_testdeps.inside.protocol import PACKAGE, TRIAL_VARIABLE, CollectRequest, FileResult
from eb_testdeps.shell.command import Call
from eb_testdeps.shell.paths import expand
from eb_testdeps.shell.syntax import UNKNOWN
from eb_testdeps.support.processes import Completed, run_briefly

#: As long as a composed run allows for collecting one file.
TRIAL_TIMEOUT = 1800
#: Launchers that give a program nothing which an import could depend on.
_TRANSPARENT = frozenset('command env exec ionice nice nohup stdbuf time timeout'.split())
#: For each of these options, a value that is as good as any other where no test runs.
_STAND_INS = {'-n': '0', '--numprocesses': '0', '--maxprocesses': '1', '--timeout': '0', '--durations': '0'}
_TAKES_A_PATTERN = ('-k', '-m', '--ignore-glob', '--doctest-glob', '--deselect')
#: What the `pytest` command does: unlike `python -m pytest`, it leaves the working directory off the import path.
_AS_COMMAND = 'import sys; sys.path[0] or sys.path.pop(0); import pytest; sys.exit(pytest.main())'


@dataclass(frozen=True)
class Stage:
    """Where the tests will run."""

    python: str
    root: str
    #: The environment that the command starts in.
    env: Mapping[str, str]
    #: The top-level packages that the tests take from the installation, wherever else they lie.
    built: Sequence[str] = ()
    #: For a project that is not installed yet, the folders that stand in for its installation.
    unbuilt: Sequence[str] = ()


@dataclass(frozen=True)
class CollectResult:
    """What pytest has said."""

    finished: Completed
    files: Sequence[FileResult]


def obstacle(needs: CallNeeds) -> str | None:
    """Why repeating the call alone might not do what the command does; None if it will."""
    return next(_obstacles(needs), None)


def _obstacles(needs: CallNeeds) -> Iterator[str]:
    call = needs.call
    yield from needs.doubts
    if not os.path.isdir(call.cwd):
        yield 'the command runs pytest in a folder that it makes first'
    if not _TRANSPARENT.issuperset(_launchers(call)):
        yield 'the command runs pytest through a launcher'
    if any(UNKNOWN in word for word in (*_arguments(call), *call.limits)):
        yield "some of pytest's arguments are known only when the command runs"
    for name, value in call.env.items():
        if UNKNOWN in (value or ''):
            yield f'the value of {name} is known only when the command runs'


def nearest_repeatable(needs: CallNeeds) -> Call | None:
    """The call without its launcher and the variables that the command computes; None if more stands in the way."""
    call = needs.call
    if call.doubts or call.edits.entries or call.conditional or needs.goes_on_after_errors:
        return None
    known = {name: value for name, value in call.env.items() if UNKNOWN not in (value or '')}
    if 'PYTEST_ADDOPTS' in call.env.keys() - known.keys():
        return None
    plain = replace(call, launcher=(), env=known)
    if obstacle(CallNeeds(plain, needs.witnesses, doubts=())):
        return None
    return plain


def _launchers(call: Call) -> list[str]:
    """The programs in front of pytest, without their options, numbers and variables."""
    words = (word for word in call.launcher if not re.match(r'-|\d', word) and '=' not in word)
    return [os.path.basename(word) for word in words if word not in call.env]


def _arguments(call: Call) -> Iterator[str]:
    """As the shell would pass them."""
    for before, word in zip(('', *call.args), call.args):
        option, _, value = word.partition('=')
        if UNKNOWN in word and before in _STAND_INS:
            yield _STAND_INS[before]
        elif UNKNOWN in value and option in _STAND_INS:
            yield f'{option}={_STAND_INS[option]}'
        elif word.startswith('-') or before in _TAKES_A_PATTERN:
            yield word
        else:
            matches = expand(word, call.cwd)
            yield from [word] if matches == [os.path.normpath(os.path.join(call.cwd, word))] else matches


def _program(call: Call, stage: Stage, env: Mapping[str, str]) -> list[str]:
    if call.as_module:
        return [stage.python, '-m', 'pytest']
    # The command's own `pytest` may belong to another Python, and it is that one which counts.
    found = None if stage.unbuilt else shutil.which('pytest', path=env.get('PATH', ''))
    return [found] if found else [stage.python, '-c', _AS_COMMAND]


def collect(call: Call, stage: Stage, witnesses: Sequence[Sequence[str]] | None) -> CollectResult:
    """Let pytest collect until it has heard the `witnesses`, or else everything. It leaves no cache and no report."""
    given = {**stage.env, **call.env}
    env = {name: value for name, value in given.items() if value is not None}
    options = all_arguments(call, stage.env)
    with importable_copy() as folder:
        question, answers = folder / 'trial.json', folder / 'answers.jsonl'
        files = None if witnesses is None else [list(map(os.path.realpath, group)) for group in witnesses if group]
        question.write_text(
            json.dumps(vars(CollectRequest(os.path.realpath(stage.root), files, stage.built, str(answers))))
        )
        answers.touch()
        env['PYTHONPATH'] = ':'.join(filter(None, [env.get('PYTHONPATH'), *stage.unbuilt, str(folder)]))
        env.update({TRIAL_VARIABLE: str(question), 'PYTHONDONTWRITEBYTECODE': '1', 'PYTHONNOUSERSITE': '1'})
        argv = [
            *_program(call, stage, env),
            *('-p', f'{PACKAGE}.pytest_plugin.collect_only', '--collect-only'),
            *([] if 'no:cacheprovider' in options.values('-p') else ['-o', f'cache_dir={folder}/cache']),
            *_arguments(call),
        ]
        # With a command after it, pytest does not take the place of bash, whose session would refuse it a new group.
        script = '; '.join([*call.limits, shlex.join(argv), 'exit'])
        finished = run_briefly([shutil.which('bash') or '/bin/bash', '-c', script], env, TRIAL_TIMEOUT, call.cwd)
        return CollectResult(finished, _testimonies(answers))


def _testimonies(answers: Path) -> list[FileResult]:
    return [FileResult(*json.loads(line)) for line in answers.read_text().split('\n')[:-1]]
