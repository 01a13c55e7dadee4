"""Ask the module's own Python what is there."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from eb_testdeps.check.supply.model import ImportFailure, Package, Supply
from eb_testdeps.check.supply.modules import LoadedModules
from eb_testdeps.inside.copying import copy_script
from eb_testdeps.support.cache import Cache, content_stamp, file_stamp
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import is_within
from eb_testdeps.support.processes import Completed, run_briefly

#: Importing a large package from a cold network file system takes minutes.
PROBE_TIMEOUT = 300
#: What a shell changes from one command to the next.
_VOLATILE = ('_', 'OLDPWD', 'PWD', 'SHLVL')


def _ask(python: str, env: Mapping[str, str], request: dict[str, Any]) -> tuple[list[dict[str, Any]], Completed]:
    with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as name:
        folder = Path(name)
        question, answer, empty = folder / 'request.json', folder / 'answer.jsonl', folder / 'empty'
        question.write_text(json.dumps(request))
        answer.touch()
        empty.mkdir()
        argv = [python, '-s', str(copy_script('probe.py', folder)), str(question), str(answer)]
        finished = run_briefly(argv, env, PROBE_TIMEOUT, str(empty))
        return [json.loads(line) for line in answer.read_text().split('\n')[:-1]], finished


def _answer(python: str, env: Mapping[str, str], request: dict[str, Any]) -> dict[str, Any]:
    answers, finished = _ask(python, env, request)
    if not answers:
        raise InputError(f'{python} (which must be Python 3.8 or newer) failed: {finished.failure(PROBE_TIMEOUT)}')
    return answers[0]


def probe_packages(python: str, env: Mapping[str, str], names: Iterable[str]) -> Supply:
    """The installed packages, and which of `names` Python finds. Imports none of them."""
    answer, modules = _answer(python, env, {'names': sorted(names), 'distributions': True}), LoadedModules(env)
    packages = [
        Package(
            name=entry['name'],
            version=entry['version'],
            modules=tuple(entry['modules']),
            owner=modules.owner(entry['location']),
            location=entry['location'],
            requires=tuple(entry['requires']),
            plugins=tuple(entry['plugins']),
        )
        for entry in answer['distributions']
    ]
    supply = Supply(
        answer['markers'],
        tuple(packages),
        python=python,
        searched=tuple(folder for folder in answer['path'] if not folder.endswith(('.zip', 'lib-dynload', '/empty'))),
        listed=tuple(modules.listed()),
    )
    return _with_found(supply, answer, modules)


def with_names(supply: Supply, env: Mapping[str, str], names: Iterable[str]) -> Supply:
    """The supply, with those of further names that its Python finds. Imports none of them."""
    return _with_found(supply, _answer(supply.python or 'python', env, {'names': sorted(names)}), LoadedModules(env))


def _with_found(supply: Supply, answer: dict[str, Any], modules: LoadedModules) -> Supply:
    found = {name: path for name, path in answer['found'].items() if path is not None}
    without_metadata = []
    for name, path in found.items():
        is_standard = is_within(path, answer['stdlib']) and '-packages/' not in path or 'lib-dynload' in path
        if os.path.isabs(path) and not is_standard and not supply.provider(name):
            folder = os.path.dirname(path)
            without_metadata.append(Package(name, None, (name,), modules.owner(folder), folder))
    return replace(supply, packages=(*supply.packages, *without_metadata), importable=supply.importable | found.keys())


def try_imports(
    python: str,
    env: Mapping[str, str],
    modules: Sequence[str],
    paths: Sequence[str],
    remember: bool = False,
) -> list[ImportFailure]:
    """Import each module. One that kills the probe is a failure, and a new probe goes on with the rest.

    With `remember`, imports that have all worked are not tried again until a file that they used changes.
    """
    cache = Cache('probe', python, __file__)
    question = content_stamp(
        repr((sorted(item for item in env.items() if item[0] not in _VOLATILE), modules, paths)).encode()
    )
    known = cache.get(repr(paths), question) if remember else None
    if known and known['stamp'] == _stamp(known['used']):
        return []
    failures = []
    pending = list(modules)
    while pending:
        answers, finished = _ask(python, env, {'modules': pending, 'paths': list(paths)})
        tried = [answer for answer in answers if 'module' in answer]
        failures += [ImportFailure(**answer) for answer in tried if 'error' in answer]
        pending = pending[len(tried) :]
        if pending:
            reason = finished.failure(PROBE_TIMEOUT)
            killer = -finished.status if finished.status and finished.status < 0 else None
            failures.append(ImportFailure(pending[0], reason, signal=killer))
            top = pending[0].partition('.')[0]
            pending = [module for module in pending if module.partition('.')[0] != top]
        elif remember and not failures and (used := answers[-1].get('used')):
            cache.put(repr(paths), question, {'used': used, 'stamp': _stamp(used)})
            cache.save()
    return failures


def _stamp(files: Iterable[str]) -> str:
    return content_stamp(repr(list(map(file_stamp, files))).encode())
