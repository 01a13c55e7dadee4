"""An easyconfig's dependencies and theirs, as EasyBuild itself resolves them."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import Any

from easybuild.framework.easyconfig.easyconfig import process_easyconfig, robot_find_easyconfig
from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.module_naming_scheme.utilities import det_full_ec_version
from easybuild.tools.toolchain.toolchain import is_system_toolchain

from eb_testdeps.eb.recipes import kind_of, quietly, read_parameters, robot_path, well_formed
from eb_testdeps.eb.targets import parameters_of
from eb_testdeps.errors import InputError
from eb_testdeps.supply.index import easyconfigs_below
from eb_testdeps.supply.recipe import Recipe, summarise
from eb_testdeps.words import one_line


def locate_easyconfig(name: str) -> str:
    """A path, or a file name on the robot path."""
    if os.path.exists(name):
        return os.path.abspath(name)
    for folder in robot_path() if os.sep not in name else ():
        for path in easyconfigs_below(folder):
            if path.endswith(os.sep + name):
                return path
    raise InputError(f'{name}: no such file, here or on the robot path')


def parse(path: str) -> Any:
    try:
        with quietly():
            return process_easyconfig(path, validate=False, parse_only=True)[0]['ec']
    except (Exception, SystemExit) as error:  # EasyBuild lets all kinds through for a parameter of the wrong type
        read_parameters(path)  # where it can, this names the line
        reason = error.msg.rpartition(f'{path}: ')[2] if isinstance(error, EasyBuildError) else repr(error)
        raise InputError(f'{path}: EasyBuild cannot read it: {one_line(reason, 300)}') from error


def recipe_of(easyconfig: Any) -> Recipe:
    with well_formed(easyconfig.path):
        return summarise(easyconfig.path, parameters_of(easyconfig), kind_of)


@dataclass
class Closure:
    #: In the order in which they are loaded.
    recipes: list[Recipe] = field(default_factory=list)
    #: The dependencies that could not be read.
    gaps: list[str] = field(default_factory=list)


def closure_of(easyconfig: Any) -> Closure:
    """What is loaded while it is built: its build dependencies count, but not theirs."""
    closure, seen = Closure(), set()

    def visit(parent: Any, dependencies: list[dict[str, Any]]) -> None:
        toolchain = parent['toolchain']
        if not is_system_toolchain(toolchain['name']):
            as_dependency = {**toolchain, 'versionsuffix': '', 'toolchain': {'name': 'system', 'version': 'system'}}
            dependencies = [as_dependency, *dependencies]
        for dependency in dependencies:
            if dependency.get('external_module'):
                closure.gaps.append(f'the external module {dependency["full_mod_name"]} has no easyconfig')
                continue
            key = dependency['name'], det_full_ec_version(dependency)
            if key in seen:
                continue
            seen.add(key)
            path = robot_find_easyconfig(*key)
            try:
                if path is None:
                    raise InputError('the easyconfig {}-{}.eb is not found'.format(*key))
                child = parse(path)
                visit(child, child.dependencies(runtime_only=True))
                closure.recipes.append(recipe_of(child))
            except InputError as error:
                closure.gaps.append(str(error))

    with quietly():
        visit(easyconfig, easyconfig.dependencies())
    return closure
