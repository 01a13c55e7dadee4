"""List the easyconfigs on the robot path that bring a distribution or an import name.

examples:
  eb-testdeps provides absl
  eb-testdeps provides 'numpy>=2' --toolchain foss/2025a
"""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Sequence
from typing import Any

from eb_testdeps.check.needs.model import parse_requirement
from eb_testdeps.check.supply.model import Package
from eb_testdeps.check.supply.recipe import Recipe
from eb_testdeps.cli import common
from eb_testdeps.eb import config
from eb_testdeps.eb.commands.provides import providers_of
from eb_testdeps.eb.easyconfig import robot
from eb_testdeps.model.names import canonical
from eb_testdeps.report.markup import table
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.text import count, did_you_mean, one_line

_COLUMNS = ('easyconfig', 'package', 'version')
_PROBLEMS_SHOWN = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('name', metavar='NAME', help='with a version range, if you like')
    parser.add_argument('--toolchain', metavar='NAME/VERSION', help='only what a build with this toolchain can use')
    common.add_format(parser)
    common.add_easybuild_options(parser)


def run(options: argparse.Namespace) -> int:
    """Print the providers. The exit status is 1 if there are none."""
    requirement = parse_requirement(options.name.lstrip('_'), 'NAME')
    toolchain = _toolchain(options.toolchain) if options.toolchain else None
    config.configure(common.easybuild_options(options), reading_only=True)
    index = robot.robot_index(all_cores=True)
    providers = [_provider_json(recipe, package) for recipe, package in providers_of(requirement, index, toolchain)]
    _say_problems(index.problems)

    rows = [[provider['easyconfig'], provider['package'], provider['version']] for provider in providers]
    if options.format == 'json':
        common.print_json(name=options.name, providers=providers)
    elif not providers:
        message = f'no easyconfig on the robot path brings {one_line(options.name)}'
        name = canonical(requirement.name)
        if name not in index.names:
            message += did_you_mean(name, index.names)
        print(message)
    elif options.format == 'markdown':
        print(table(_COLUMNS, rows))
    else:
        width = max(len(file) for file, _, _ in rows)
        for file, package_name, version in rows:
            print(one_line(f'{file:{width}}  {package_name} {version}'))
    return 0 if providers else 1


def _say_problems(problems: Sequence[str]) -> None:
    for problem in problems[:_PROBLEMS_SHOWN]:
        common.say(f'not indexed: {one_line(problem, 400)}')
    if len(problems) > _PROBLEMS_SHOWN:
        common.say(f'not indexed: {count(len(problems) - _PROBLEMS_SHOWN, "more easyconfig")}')


def _toolchain(text: str) -> tuple[str, str]:
    match = re.fullmatch(r'([^/]+)/(.+)', text) or re.fullmatch(r'(.+?)-(\d.*)', text)
    if match is None:
        raise InputError(f'--toolchain {text}: expected NAME/VERSION, such as foss/2025a')
    return match[1], match[2]


def _provider_json(recipe: Recipe, package: Package) -> dict[str, Any]:
    return {
        'easyconfig': os.path.basename(recipe.path),
        'package': package.name,
        'version': package.version or '',
        'path': recipe.path,
        'module': recipe.module,
        'imports': package.modules,
    }
