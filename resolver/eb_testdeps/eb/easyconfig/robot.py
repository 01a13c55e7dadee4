"""The easyconfigs on the robot path."""

from __future__ import annotations

import logging
import os
import sys

from easybuild.easyblocks import VERSION as EASYBLOCKS_VERSION
from easybuild.tools.config import build_option

from eb_testdeps.check.supply.index import Index, easyconfigs_below, load_index
from eb_testdeps.check.supply.recipe import Recipe, summarise
from eb_testdeps.eb.easyconfig.easyblocks import kind_of
from eb_testdeps.eb.easyconfig.reading import read_parameters
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.progress import Counting

_index: Index | None = None


def robot_path() -> list[str]:
    """The folders in which EasyBuild looks for easyconfigs."""
    return list(build_option('robot_path') or ())


def locate_easyconfig(name: str) -> str:
    """The path of an easyconfig that is given by its path, or by its file name on the robot path."""
    if os.path.exists(name):
        return os.path.abspath(name)
    for folder in robot_path() if os.sep not in name else ():
        for path in easyconfigs_below(folder):
            if path.endswith(os.sep + name):
                return path
    raise InputError(f'{name}: no such file, here or on the robot path')


def read_recipe(path: str) -> Recipe:
    """What an easyconfig promises, by its parameters as they are written."""
    return summarise(path, read_parameters(path), kind_of)


def robot_index(all_cores: bool = False) -> Index:
    """The Python packages of all easyconfigs on the robot path. `all_cores` is not for use inside eb."""
    global _index
    if _index is None:
        _index = _load(all_cores)
    return _index


def _load(all_cores: bool) -> Index:
    scope = f'{EASYBLOCKS_VERSION}{build_option("include_easyblocks", default="")}'
    # EasyBuild logs every search for an easyblock, and as an error one that fails. None of that is about the build.
    before = logging.root.manager.disable
    logging.disable(max(before, logging.ERROR))
    try:
        with Counting(sys.stderr, 'indexing easyconfigs') as progress:
            return load_index(robot_path(), read_recipe, scope, progress, all_cores)
    finally:
        logging.disable(before)
