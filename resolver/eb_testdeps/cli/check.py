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
import shutil
import sys
import tempfile
from collections.abc import Sequence

from eb_testdeps.cli import common
from eb_testdeps.errors import InputError
from eb_testdeps.findings import Finding
from eb_testdeps.needs.archive import unpack
from eb_testdeps.needs.gather import Suite, default_command
from eb_testdeps.shell.reader import read_command
from eb_testdeps.supply.index import Index
from eb_testdeps.supply.recipe import Recipe
from eb_testdeps.verdict.check import check_ahead, check_live
from eb_testdeps.verdict.fixes import Catalogue


def add_arguments(parser: argparse.ArgumentParser) -> None:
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
    live.add_argument('--static', action='store_true', help='execute nothing: import no package, and start no pytest')
    common.add_easybuild_options(parser)


def run(options: argparse.Namespace) -> int:
    is_easyconfig = options.target.endswith('.eb') and not os.path.isdir(options.target)
    for name in ('command', 'requirements', 'python', 'static') if is_easyconfig else ('source', 'fix'):
        if getattr(options, name):
            raise InputError(f'--{name} is for checking {"a source" if is_easyconfig else "an easyconfig"}')
    if (options.write or options.optional) and not options.fix:
        raise InputError('--write and --optional need --fix')
    source = options.source if is_easyconfig else options.target
    if source and not os.path.exists(source):
        raise InputError(f'{source}: no such file or folder')
    return (
        _check_easyconfig(options) if is_easyconfig else common.print_findings(_check_source(options), options.format)
    )


def _check_easyconfig(options: argparse.Namespace) -> int:
    from eb_testdeps.eb import config, paper, robot

    config.configure(common.easybuild_options(options), modules=True)
    path = robot.locate_easyconfig(options.target)
    findings = paper.check_easyconfig(path, options.source)
    if options.fix:
        from eb_testdeps.cli.edits import fix_easyconfig

        return fix_easyconfig(path, findings, options)
    return common.print_findings(findings, options.format)


def _check_source(options: argparse.Namespace) -> Sequence[Finding]:
    # EasyBuild may be a loaded module itself; its packages are not the tests'.
    folders = os.environ.get('PYTHONPATH', '').split(':')
    kept = [
        f for f in folders if f and not any(os.path.isdir(f'{f}/{p}') for p in ('easybuild/framework', 'eb_testdeps'))
    ]
    env = {**os.environ, 'PYTHONPATH': ':'.join(map(os.path.abspath, kept))}
    python = _interpreter(options.python)
    with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as scratch:
        root = os.path.abspath(options.target) if os.path.isdir(options.target) else unpack(options.target, scratch)
        command = read_command(options.command or default_command(root), root, env)
        suite = Suite('', root, command, env, options.requirements)
        if options.static:
            return check_ahead(suite, python, _lazy_catalogue(options), {}, try_imports=False).findings
        return check_live(suite, python, _lazy_catalogue(options), {}, is_built=False).findings


def _interpreter(named: str | None) -> str:
    root = os.environ.get('EBROOTPYTHON')
    found = (
        shutil.which(named) if named else shutil.which('python', path=root and f'{root}/bin') or shutil.which('python3')
    )
    if found is None:
        raise InputError(f'{named}: no such program' if named else 'there is no Python on PATH; load a Python module')
    if not named and not root and os.path.dirname(found) == os.path.dirname(sys.executable):
        raise InputError(
            "no Python module is loaded, and EasyBuild's own Python is not the tests'; load one, or pass --python"
        )
    return os.path.abspath(found)


def _lazy_catalogue(options: argparse.Namespace) -> Catalogue:
    """EasyBuild takes longer to start than the whole check, so it starts only if a fix is needed."""

    def load() -> Index:
        from eb_testdeps.eb import config, robot

        config.configure(common.easybuild_options(options))
        return robot.robot_index()

    def is_installed(recipe: Recipe) -> bool:
        from eb_testdeps.eb import catalogue

        return catalogue.is_installed(recipe)

    version = os.environ.get('EBVERSIONPYTHON')
    return Catalogue(load, python=version, is_installed=is_installed) if version else Catalogue()
