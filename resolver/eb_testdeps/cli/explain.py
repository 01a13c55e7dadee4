"""Find the cause in an EasyBuild log that was made without our easyblocks.

The log may be compressed (gzip, bzip2, xz), cut to its tail, coloured, or pasted from a web page.

examples:
  eb-testdeps explain /tmp/eb-x1y2/easybuild-jax-0.4.25-20240723.165437.log
  xclip -o | eb-testdeps explain -
"""

from __future__ import annotations

import argparse
import contextlib
import os
import re
import sys
from dataclasses import replace

from eb_testdeps.cli import common
from eb_testdeps.errors import InputError
from eb_testdeps.explain.diagnosis import Explanation, explain
from eb_testdeps.explain.lines import log_lines
from eb_testdeps.explain.scan import scan_log
from eb_testdeps.findings import errors
from eb_testdeps.report.markdown import findings_markdown
from eb_testdeps.report.markup import code
from eb_testdeps.report.text import finding_lines
from eb_testdeps.verdict.fixes import Catalogue
from eb_testdeps.words import count, one_line

_LISTED = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('log', metavar='LOG', nargs='?', default='-', help='a file, or - for standard input')
    common.add_format(parser)
    common.add_easybuild_options(parser)


def run(options: argparse.Namespace) -> int:
    if options.log == '-' and sys.stdin.isatty():
        print('paste the log, then press Ctrl-D', file=sys.stderr)
    with open(os.dup(0) if options.log == '-' else options.log, 'rb') as stream:
        facts = scan_log(log_lines(stream, options.log))
    found = explain(facts, lambda: _catalogue(facts.easyconfig, options))
    if options.format == 'json':
        common.print_json(**{**vars(found), 'findings': [finding.to_json() for finding in found.findings]})
    elif options.format == 'markdown':
        print(findings_markdown(found.findings))
        for title, items in _lists(found):
            print('\n'.join([f'- {title}:', *(f'  - {code(item)}' for item in items)]))
    else:
        for number, finding in enumerate(found.findings):
            where = f'{finding.easyconfig}: ' if finding.easyconfig and not number else ''
            print('\n'.join(finding_lines(replace(finding, package=None), where + finding.message)))
        for title, items in _lists(found):
            shown = [' '.join(items)] if 'export' in title else items[:_LISTED] + ['...'] * bool(items[_LISTED:])
            print('\n'.join([f'{title}:', *(f'  {one_line(item, 400)}' for item in shown)]))
    return 1 if errors(found.findings) else 0


def _lists(found: Explanation) -> list[tuple[str, list[str]]]:
    fate = ', which never started' if found.isolated_started is False else ''
    lists = [
        (count(len(found.exports), 'export'), [f'{name}={value}' for name, value in found.exports.items()]),
        ('deselected', found.deselected),
        (count(len(found.isolated), 'isolated test') + fate, found.isolated),
    ]
    return [(title, items) for title, items in lists if items]


def _catalogue(easyconfig: str, options: argparse.Namespace) -> Catalogue:
    """The toolchain is the easyconfig's if that is on the robot path, and else the one in its name."""
    from eb_testdeps.eb import catalogue, closure, config, recipes

    config.configure(common.easybuild_options(options), modules=True)
    named = re.search(r'-([A-Za-z]+)-(\d{4}[ab]|\d+(?:\.\d+)+)(?=-|\.eb$)', easyconfig)
    toolchain, python = (named[1], named[2]) if named else None, None
    with contextlib.suppress(InputError):
        recipe = recipes.read_recipe(closure.locate_easyconfig(easyconfig))
        toolchain, python = recipe.toolchain, recipe.python
    below = catalogue.toolchains_below(*toolchain) if toolchain else ()
    return Catalogue(recipes.robot_index, lambda: below, python, catalogue.is_installed)
