"""Check what a project's tests need.

A source folder or archive is checked against the loaded modules. That imports the packages which the tests need, and
lets pytest collect the tests if one seems to be missing; --static does neither. An easyconfig is checked against the
easyconfigs of its dependencies, so nothing need be installed.

examples:
  eb-testdeps check jax-0.4.25-gfbf-2023a.eb --source jax-v0.4.25.tar.gz
  eb-testdeps check jax-0.4.25-gfbf-2023a.eb --fix
  eb-testdeps check optax-0.2.9.tar.gz --command 'pytest optax/schedules'
"""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence

from eb_testdeps.check.fixes import Catalogue
from eb_testdeps.check.source import SourceCheck, check_source
from eb_testdeps.check.supply.index import Index
from eb_testdeps.check.supply.recipe import Recipe
from eb_testdeps.cli import common
from eb_testdeps.edit.dependencies import add_fixes
from eb_testdeps.edit.document import Document
from eb_testdeps.model.findings import errors
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import read_bytes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The command's options."""
    parser.add_argument('target', metavar='SOURCE|EASYCONFIG')
    common.add_format(parser)
    paper = parser.add_argument_group('for an easyconfig')
    paper.add_argument('--source', metavar='PATH', help="a folder or archive (default: from EasyBuild's source path)")
    paper.add_argument('--fix', action='store_true', help='print a diff that adds the entries for the errors')
    paper.add_argument('--optional', action='store_true', help='with --fix: also those for optional packages')
    paper.add_argument('--write', action='store_true', help='with --fix: change the file')
    live = parser.add_argument_group('for a source')
    live.add_argument('--command', help='the test command (default: pytest, in tests/ if pytest has no testpaths)')
    live.add_argument('--requirements', metavar='NAME', action='append', help='a file, extra or group to read')
    live.add_argument('--python', metavar='PATH', help='the interpreter to ask (default: that of the loaded modules)')
    live.add_argument('--static', action='store_true', help='import no package, and start no pytest')
    common.add_easybuild_options(parser)


def run(options: argparse.Namespace) -> int:
    """Print the findings, or the diff of --fix, and return the exit status."""
    is_easyconfig = options.target.endswith('.eb') and not os.path.isdir(options.target)
    if is_easyconfig:
        _refuse(options, ('command', 'requirements', 'python', 'static'), 'a source')
    else:
        _refuse(options, ('source', 'fix'), 'an easyconfig')
    if (options.write or options.optional) and not options.fix:
        raise InputError('--write and --optional need --fix')
    source = options.source if is_easyconfig else options.target
    if source and not os.path.exists(source):
        raise InputError(f'{source}: no such file or folder')
    if is_easyconfig:
        return _check_easyconfig(options)
    request = SourceCheck(source, options.command, options.requirements, options.python, options.static)
    return common.print_findings(check_source(request, _lazy_catalogue(options), os.environ), options.format)


def _refuse(options: argparse.Namespace, names: Sequence[str], purpose: str) -> None:
    for name in names:
        if getattr(options, name):
            raise InputError(f'--{name} is for checking {purpose}')


def _check_easyconfig(options: argparse.Namespace) -> int:
    from eb_testdeps.eb import config
    from eb_testdeps.eb.commands import check_easyconfig
    from eb_testdeps.eb.easyconfig import robot

    config.configure(common.easybuild_options(options), modules=True)
    path = robot.locate_easyconfig(options.target)
    findings = check_easyconfig.check_easyconfig(path, options.source)
    if not options.fix:
        return common.print_findings(findings, options.format)
    document = Document(path, read_bytes(path))
    mended = add_fixes(document, findings, options.optional)
    left = [finding for finding in errors(findings) if finding not in mended or not options.write]
    common.finish(document, left, options)
    return 1 if left else 0


def _lazy_catalogue(options: argparse.Namespace) -> Catalogue:
    """EasyBuild takes longer to start than the whole check, so it starts only if a fix is needed."""

    def load() -> Index:
        from eb_testdeps.eb import config
        from eb_testdeps.eb.easyconfig import robot

        config.configure(common.easybuild_options(options))
        return robot.robot_index()

    def is_installed(recipe: Recipe) -> bool:
        from eb_testdeps.eb.easyconfig import catalogue

        return catalogue.is_installed(recipe)

    version = os.environ.get('EBVERSIONPYTHON')
    return Catalogue(load, python=version, is_installed=is_installed) if version else Catalogue()
