"""Find easyconfigs on the robot path, and index the Python packages that they provide."""

from __future__ import annotations

import contextlib
import logging
import os
import sys
from pathlib import Path

import easybuild.easyblocks.generic
from easybuild.tools.config import build_option, source_paths

from eb_testdeps.check.supply.index import Index, Indexer
from eb_testdeps.check.supply.recipe import Recipe, summarise
from eb_testdeps.check.supply.tree import easyconfigs_below, first_of_each_name
from eb_testdeps.eb.easyconfig.easyblocks import kind_of
from eb_testdeps.eb.easyconfig.reading import read_parameters
from eb_testdeps.support.cache import content_stamp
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
    path_by_name = first_of_each_name({folder: easyconfigs_below(folder) for folder in robot_path()})
    if name not in path_by_name:
        raise InputError(f'{name}: no such file, here or on the robot path')
    return path_by_name[name]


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
    # EasyBuild logs every search for an easyblock, and as an error one that fails. None of that is about the build.
    disabled_level = logging.root.manager.disable
    logging.disable(max(disabled_level, logging.ERROR))
    try:
        with ProgressCounter(sys.stderr, 'indexing easyconfigs') as progress:
            return Indexer(read_recipe, _easyblocks_stamp(), progress, all_cores, _site_cache()).index(robot_path())
    finally:
        logging.disable(disabled_level)


def _easyblocks_stamp() -> str:
    """Which packages an easyconfig provides depends on the easyblocks too, the included ones among them."""
    contents = []
    for folder in (*easybuild.easyblocks.__path__, *easybuild.easyblocks.generic.__path__):
        for path in sorted(Path(folder).glob('*.py')):
            with contextlib.suppress(OSError):
                contents += [os.fsencode(path.name), path.read_bytes()]
    return content_stamp(b''.join(contents))


def _site_cache() -> Path | None:
    """Whoever builds can write to the source path, and all jobs share it."""
    source_path = Path(source_paths()[0])
    return source_path / '.eb-testdeps' if os.path.isdir(source_path) else None
