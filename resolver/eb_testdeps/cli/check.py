"""Check what a project's tests need.

A source folder or archive is checked against the loaded modules. That imports the packages which the tests need, and
lets pytest collect the whole suite. For a source that you do not trust, --static does neither.

An easyconfig is checked against the easyconfigs of its dependencies, so nothing need be installed. A missing package is
only `undecided` if a dependency's easyconfig is not found, a dependency may bring the package without listing it, the
import lies in a file whose patch fails, or the easyblock has its own test command. If the easyconfig runs no tests, its
packages' own requirements are held against the dependencies, as `pip check` will.

The fix is a dependency of the same toolchain generation, within the declared range. An installed one comes first, then
a bundle made for this software's tests, the package's own easyconfig, and a general bundle; never an application.
It is never a second version of a package that the generation has. Failing that, it is `eb --try-toolchain` on an
earlier generation's easyconfig (with a later one's, EasyBuild would port its Python too), or an entry of exts_list.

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
    parser.add_argument('target', metavar='SOURCE|EASYCONFIG')
    common.add_format(parser)
    for_easyconfig = parser.add_argument_group('for an easyconfig')
    for_easyconfig.add_argument(
        '--source', metavar='PATH', help="a folder or archive (default: from EasyBuild's source path)"
    )
    for_easyconfig.add_argument('--fix', action='store_true', help='print a diff that adds the entries for the errors')
    for_easyconfig.add_argument('--optional', action='store_true', help='with --fix: also those for optional packages')
    for_easyconfig.add_argument('--write', action='store_true', help='with --fix: change the file')
    for_source = parser.add_argument_group('for a source')
    for_source.add_argument(
        '--command', help='the test command (default: pytest, in tests/ if pytest has no testpaths)'
    )
    for_source.add_argument('--requirements', metavar='NAME', action='append', help='a file, extra or group to read')
    for_source.add_argument(
        '--python', metavar='PATH', help='the interpreter to ask (default: that of the loaded modules)'
    )
    for_source.add_argument('--static', action='store_true', help='import no package, and start no pytest')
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
    fixed = add_fixes(document, findings, options.optional)
    left = errors(findings)
    if options.write:
        left = [finding for finding in left if finding not in fixed]
    common.write_and_print_diff(document, left, options)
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
    if not version:
        return Catalogue()
    return Catalogue(load, python=version, is_installed=is_installed)
