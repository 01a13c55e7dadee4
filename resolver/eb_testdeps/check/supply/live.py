"""Ask the Python that will run the tests for its packages, by running `inside/probe.py` in it."""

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

#: In seconds. Importing a large package from a cold network file system takes minutes.
PROBE_TIMEOUT = 300
#: The variables that a shell changes from one command to the next. They must not invalidate the cache.
_VOLATILE_VARIABLES = ('_', 'OLDPWD', 'PWD', 'SHLVL')
#: The probe runs in an empty folder of this name, so that it imports nothing from the working directory.
_PROBE_FOLDER = 'empty'
#: The endings of import path entries that would only clutter a message about where Python has looked.
_UNINTERESTING_PATHS = ('.zip', 'lib-dynload', f'/{_PROBE_FOLDER}')


def probe_packages(python: str, env: Mapping[str, str], names: Iterable[str]) -> Supply:
    """List the installed packages, and see which of the top-level `names` Python finds. Nothing is imported."""
    answer = _ask_probe(python, env, {'names': sorted(names), 'distributions': True})
    loaded = LoadedModules(env)
    supply = Supply(
        markers=answer['markers'],
        packages=tuple(_installed_package(distribution, loaded) for distribution in answer['distributions']),
        python=python,
        searched=tuple(folder for folder in answer['path'] if not folder.endswith(_UNINTERESTING_PATHS)),
        listed=tuple(loaded.listed()),
    )
    return _add_located_names(supply, answer, loaded)


def locate_names(supply: Supply, env: Mapping[str, str], names: Iterable[str]) -> Supply:
    """Extend a supply by those of the top-level `names` that its Python finds. Nothing is imported."""
    answer = _ask_probe(supply.python or 'python', env, {'names': sorted(names)})
    return _add_located_names(supply, answer, LoadedModules(env))


def try_imports(
    python: str,
    env: Mapping[str, str],
    modules: Sequence[str],
    paths: Sequence[str],
    remember: bool = False,
) -> list[ImportFailure]:
    """Import each module, with `paths` added to the import path, and return the failures.

    An import that kills or hangs the probe is a failure, and a new probe goes on with the other packages. With
    `remember`, imports that have all worked are not tried again until a file that they used changes.
    """
    cache = Cache('probe', python, __file__)
    cache_key = repr(paths)
    request_stamp = _request_stamp(env, modules, paths)
    if remember:
        cached = cache.get(cache_key, request_stamp)
        if cached and cached['stamp'] == _files_stamp(cached['used']):
            return []

    failures = []
    pending = list(modules)
    while pending:
        answers, process = _run_probe(python, env, {'modules': pending, 'paths': list(paths)})
        attempts = [answer for answer in answers if 'module' in answer]
        for attempt in attempts:
            if 'error' in attempt:
                failures.append(ImportFailure(**attempt))
        pending = pending[len(attempts) :]
        if pending:
            fatal = _fatal_import(pending[0], process)
            failures.append(fatal)
            pending = [module for module in pending if module.partition('.')[0] != fatal.top_level_name]
        elif remember and not failures:
            used_files = answers[-1].get('used')
            if used_files:
                cache.put(cache_key, request_stamp, {'used': used_files, 'stamp': _files_stamp(used_files)})
                cache.save()
    return failures


def _run_probe(python: str, env: Mapping[str, str], request: dict[str, Any]) -> tuple[list[dict[str, Any]], Completed]:
    """Run the probe. Returns the answers that it wrote before it ended, and how it ended."""
    with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as scratch:
        folder = Path(scratch)
        request_file = folder / 'request.json'
        request_file.write_text(json.dumps(request))
        answer_file = folder / 'answer.jsonl'
        answer_file.touch()
        cwd = folder / _PROBE_FOLDER
        cwd.mkdir()

        script = copy_script('probe.py', folder)
        argv = [python, '-s', str(script), str(request_file), str(answer_file)]
        process = run_briefly(argv, env, PROBE_TIMEOUT, str(cwd))
        complete_lines = answer_file.read_text().split('\n')[:-1]
        return [json.loads(line) for line in complete_lines], process


def _ask_probe(python: str, env: Mapping[str, str], request: dict[str, Any]) -> dict[str, Any]:
    """Run the probe for a request that has one answer. Raises InputError if there is none."""
    answers, process = _run_probe(python, env, request)
    if not answers:
        raise InputError(f'{python} (which must be Python 3.8 or newer) failed: {process.failure(PROBE_TIMEOUT)}')
    return answers[0]


def _installed_package(distribution: Mapping[str, Any], loaded: LoadedModules) -> Package:
    return Package(
        name=distribution['name'],
        version=distribution['version'],
        modules=tuple(distribution['modules']),
        owner=loaded.owner(distribution['location']),
        location=distribution['location'],
        requires=tuple(distribution['requires']),
        plugins=tuple(distribution['plugins']),
    )


def _add_located_names(supply: Supply, answer: dict[str, Any], loaded: LoadedModules) -> Supply:
    """Mark the names that the probe has located as importable. One without metadata becomes a package of its own."""
    located = set()
    without_metadata = []
    for name, path in answer['found'].items():
        if path is None:
            continue
        located.add(name)
        if not os.path.isabs(path) or _is_in_standard_library(path, answer['stdlib']):
            continue
        if supply.provider(name) is None:
            folder = os.path.dirname(path)
            package = Package(name, version=None, modules=(name,), owner=loaded.owner(folder), location=folder)
            without_metadata.append(package)
    return replace(supply, packages=(*supply.packages, *without_metadata), importable=supply.importable | located)


def _is_in_standard_library(path: str, stdlib_folder: str) -> bool:
    if 'lib-dynload' in path:
        return True
    # site-packages and dist-packages may lie below the standard library's folder.
    return is_within(path, stdlib_folder) and '-packages/' not in path


def _fatal_import(module: str, process: Completed) -> ImportFailure:
    """The failure for the import during which the probe died or timed out."""
    signal = None
    if process.status is not None and process.status < 0:
        signal = -process.status
    return ImportFailure(module, error=process.failure(PROBE_TIMEOUT), signal=signal)


def _request_stamp(env: Mapping[str, str], modules: Sequence[str], paths: Sequence[str]) -> str:
    variables = sorted((name, value) for name, value in env.items() if name not in _VOLATILE_VARIABLES)
    return content_stamp(repr((variables, modules, paths)).encode())


def _files_stamp(paths: Iterable[str]) -> str:
    stamps = [file_stamp(path) for path in paths]
    return content_stamp(repr(stamps).encode())
