"""List the easyconfigs on the robot path that bring a distribution or an import name.

examples:
  eb-testdeps provides absl
  eb-testdeps provides 'numpy>=2' --toolchain foss/2025a
"""

from __future__ import annotations

import argparse
import os
import re
import sys

from eb_testdeps.cli import common
from eb_testdeps.eb import config, robot
from eb_testdeps.errors import InputError
from eb_testdeps.names import canonical
from eb_testdeps.needs.model import parse_requirement
from eb_testdeps.report.markup import table
from eb_testdeps.verdict.fixes import closeness, satisfies
from eb_testdeps.words import count, did_you_mean, one_line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('name', metavar='NAME', help='with a version range, if you like')
    parser.add_argument('--toolchain', metavar='NAME/VERSION', help='only what a build with this toolchain can use')
    common.add_format(parser)
    common.add_easybuild_options(parser)


def run(options: argparse.Namespace) -> int:
    wanted = parse_requirement(options.name.lstrip('_'), 'NAME')
    config.configure(common.easybuild_options(options), reading_only=True)
    index = robot.robot_index(all_cores=True)
    found = index.providers(wanted.name) or index.providers(wanted.name.partition('.')[0])
    found = [(recipe, package) for recipe, package in found if satisfies(package.version, wanted.specifier)]
    if options.toolchain:
        from eb_testdeps.eb.catalogue import toolchains_below

        toolchain = re.fullmatch(r'([^/]+)/(.+)', options.toolchain) or re.fullmatch(r'(.+?)-(\d.*)', options.toolchain)
        if toolchain is None:
            raise InputError(f'--toolchain {options.toolchain}: expected NAME/VERSION, such as foss/2025a')
        usable = toolchains_below(toolchain[1], toolchain[2])
        found = [(recipe, package) for recipe, package in found if recipe.toolchain in usable]
    found.sort(key=lambda pair: (-closeness(*pair), pair[0].module))
    for problem in index.problems[:5]:
        print(f'not indexed: {one_line(problem, 400)}', file=sys.stderr)
    if index.problems[5:]:
        print(f'not indexed: {count(len(index.problems) - 5, "more easyconfig")}', file=sys.stderr)
    rows = [(os.path.basename(recipe.path), package.name, package.version or '') for recipe, package in found]
    if options.format == 'json':
        keys = ('easyconfig', 'package', 'version')
        details = (
            {'path': recipe.path, 'module': recipe.module, 'imports': package.modules} for recipe, package in found
        )
        common.print_json(
            name=options.name, providers=[{**dict(zip(keys, row)), **more} for row, more in zip(rows, details)]
        )
    elif not found:
        guess = '' if canonical(wanted.name) in index.names else did_you_mean(canonical(wanted.name), index.names)
        print(f'no easyconfig on the robot path brings {one_line(options.name)}{guess}')
    elif options.format == 'markdown':
        print(table(('easyconfig', 'package', 'version'), rows))
    else:
        width = max(len(row[0]) for row in rows)
        print('\n'.join(one_line(f'{file:{width}}  {name} {version}') for file, name, version in rows))
    return 0 if found else 1
