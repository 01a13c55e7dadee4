"""What a `Catalogue` needs from EasyBuild to suggest a dependency: the subtoolchains, and what is installed."""

from __future__ import annotations

import functools
import re
from typing import Any

from easybuild.framework.easyconfig.easyconfig import ActiveMNS, get_toolchain_hierarchy
from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.modules import modules_tool

from eb_testdeps.check.fixes import Catalogue
from eb_testdeps.check.supply.recipe import Recipe
from eb_testdeps.eb.easyconfig.reading import quietly
from eb_testdeps.eb.easyconfig.robot import locate_easyconfig, read_recipe, robot_index
from eb_testdeps.support.errors import InputError

#: Matches `-foss-2023a` or `-GCCcore-12.3.0`, before the version suffix or the end of an easyconfig's file name.
_TOOLCHAIN_IN_FILE_NAME = re.compile(r'-(?P<name>[A-Za-z]+)-(?P<version>\d{4}[ab]|\d+(?:\.\d+)+)(?=-|\.eb$)')


def catalogue_for_name(easyconfig: str) -> Catalogue:
    """The catalogue for an easyconfig that a log names, and that need not be on the robot path."""
    try:
        recipe = read_recipe(locate_easyconfig(easyconfig))
    except InputError:
        python = None
        toolchains = _toolchains_from_file_name(easyconfig)
    else:
        python = recipe.python
        toolchains = toolchain_hierarchy(*recipe.toolchain)
    return Catalogue(robot_index, lambda: toolchains, python, is_installed)


def spec_of(recipe: Recipe) -> dict[str, Any]:
    """A recipe as EasyBuild's naming schemes take a dependency."""
    toolchain_name, toolchain_version = recipe.toolchain
    return {
        'name': recipe.name,
        'version': recipe.version,
        'versionsuffix': recipe.suffix,
        'toolchain': {'name': toolchain_name, 'version': toolchain_version},
    }


@functools.cache
def is_installed(recipe: Recipe) -> bool:
    """Whether the site has the module that a recipe builds."""
    try:
        with quietly():
            tool = modules_tool()
            module_name = ActiveMNS().det_full_module_name(spec_of(recipe))
            return bool(tool.exist([module_name], skip_avail=True)[0])
    except EasyBuildError:
        return False


@functools.cache
def toolchain_hierarchy(name: str, version: str) -> tuple[tuple[str, str], ...]:
    """The name and version of each subtoolchain, from the lowest, and then of the toolchain itself."""
    try:
        with quietly():
            hierarchy = get_toolchain_hierarchy({'name': name, 'version': version})
    except EasyBuildError:
        return ((name, version),)
    return tuple((toolchain['name'], toolchain['version']) for toolchain in hierarchy)


def _toolchains_from_file_name(file_name: str) -> tuple[tuple[str, str], ...]:
    match = _TOOLCHAIN_IN_FILE_NAME.search(file_name)
    if match is None:
        return ()
    return toolchain_hierarchy(match['name'], match['version'])
