"""Where fixes come from: the robot path, the toolchain generation, and the installed modules."""

from __future__ import annotations

import contextlib
import functools
import re

from easybuild.framework.easyconfig.easyconfig import ActiveMNS, get_toolchain_hierarchy
from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.modules import modules_tool

from eb_testdeps.check.fixes import Catalogue
from eb_testdeps.check.supply.recipe import Recipe
from eb_testdeps.eb.easyconfig.reading import quietly
from eb_testdeps.eb.easyconfig.robot import locate_easyconfig, read_recipe, robot_index
from eb_testdeps.support.errors import InputError


@functools.cache
def is_installed(recipe: Recipe) -> bool:
    """Whether the site has the module of that recipe."""
    toolchain = dict(zip(('name', 'version'), recipe.toolchain))
    spec = {'name': recipe.name, 'version': recipe.version, 'versionsuffix': recipe.suffix, 'toolchain': toolchain}
    try:
        with quietly():
            return bool(modules_tool().exist([ActiveMNS().det_full_module_name(spec)], skip_avail=True)[0])
    except EasyBuildError:
        return False


@functools.cache
def toolchains_below(name: str, version: str) -> tuple[tuple[str, str], ...]:
    """A toolchain and its subtoolchains, from the lowest."""
    try:
        with quietly():
            return tuple(
                (tc['name'], tc['version']) for tc in get_toolchain_hierarchy({'name': name, 'version': version})
            )
    except EasyBuildError:
        return ((name, version),)


def catalogue_for_name(easyconfig: str) -> Catalogue:
    """For an easyconfig that a log names. If that is not on the robot path, its file name tells the toolchain."""
    named = re.search(r'-([A-Za-z]+)-(\d{4}[ab]|\d+(?:\.\d+)+)(?=-|\.eb$)', easyconfig)
    toolchain, python = (named[1], named[2]) if named else None, None
    with contextlib.suppress(InputError):
        recipe = read_recipe(locate_easyconfig(easyconfig))
        toolchain, python = recipe.toolchain, recipe.python
    below = toolchains_below(*toolchain) if toolchain else ()
    return Catalogue(robot_index, lambda: below, python, is_installed)
