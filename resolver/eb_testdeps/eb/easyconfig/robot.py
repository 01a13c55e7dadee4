"""Find easyconfigs on the robot path, and index the Python packages that they provide."""

from __future__ import annotations

import logging
import os
import sys
from pathlib import Path

from easybuild.easyblocks import VERSION as EASYBLOCKS_VERSION
from easybuild.tools.config import build_option, source_paths

from eb_testdeps.check.supply.index import Index, Indexer
from eb_testdeps.check.supply.recipe import Recipe, summarise
from eb_testdeps.check.supply.tree import easyconfigs_below
from eb_testdeps.eb.easyconfig.easyblocks import kind_of
from eb_testdeps.eb.easyconfig.reading import read_parameters
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.progress import ProgressCounter

_cached_index: Index | None = None


def robot_path() -> list[str]:
    """The folders in which EasyBuild looks for easyconfigs."""
    return list(build_option('robot_path') or ())


def locate_easyconfig(name: str) -> str:
    """The path of an easyconfig that is given by its path, or by its file name on the robot path."""
    if os.path.exists(name):
        return os.path.abspath(name)
    if os.sep not in name:
        for folder in robot_path():
            for path in easyconfigs_below(folder):
                if path.endswith(os.sep + name):
                    return path
    raise InputError(f'{name}: no such file, here or on the robot path')


def read_recipe(path: str) -> Recipe:
    """Summarise an easyconfig as it is written, without running the site's hooks."""
    return summarise(path, read_parameters(path), kind_of)


def robot_index(all_cores: bool = False) -> Index:
    """The Python packages of all easyconfigs on the robot path, loaded once.

    `all_cores` forks workers, which must not be done inside eb.
    """
    global _cached_index
    if _cached_index is None:
        _cached_index = _load_robot_index(all_cores)
    return _cached_index


def _load_robot_index(all_cores: bool) -> Index:
    # Which packages an easyconfig provides depends on the easyblocks too, so they are part of the cache's key.
    included_easyblocks = build_option('include_easyblocks', default='')
    cache_scope = f'{EASYBLOCKS_VERSION}{included_easyblocks}'

    # EasyBuild logs every search for an easyblock, and as an error one that fails. None of that is about the build.
    disabled_level = logging.root.manager.disable
    logging.disable(max(disabled_level, logging.ERROR))
    try:
        with ProgressCounter(sys.stderr, 'indexing easyconfigs') as progress:
            return Indexer(read_recipe, cache_scope, progress, all_cores, _site_cache()).index(robot_path())
    finally:
        logging.disable(disabled_level)


def _site_cache() -> Path | None:
    """Whoever builds can write to the source path, and all jobs share it."""
    source_path = Path(source_paths()[0])
    return source_path / '.eb-testdeps' if os.path.isdir(source_path) else None
