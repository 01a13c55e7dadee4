"""Check what a project's tests need; and for an easyconfig, all that building and installing its packages needs.

A source folder or archive is checked against the loaded modules. That imports the packages which the tests need, and
lets pytest collect the whole suite. For a source that you do not trust, --static does neither.

An easyconfig is checked against the easyconfigs of its dependencies, so nothing need be installed. Only what is sure to
fail is an error. A missing package is `undecided` if a dependency's easyconfig is not found, a dependency may bring it
without listing it, or a patch, a command or the easyblock may change the source. Without an error, the text has five
lines at most; the other formats have all findings.

The fix is a dependency of the same toolchain generation, within the declared range. An installed one comes first, then
a bundle made for this software's tests, the package's own easyconfig, and a general bundle; never an application.
It is never a second version of a package that the generation has. Failing that, it is `eb --try-toolchain` on an
earlier generation's easyconfig (with a later one's, EasyBuild would port its Python too), or an entry of exts_list.

--fix adds those dependencies, and puts exts_list in order. With --fetch it also writes the entries of exts_list, with
all that they require, from the index that pip is configured for. It fetches only names that a project declares, and
runs no code of theirs. A PythonPackage then becomes a PythonBundle. An entry that has no checksum gets one, and its
source_tmpl and modulename if it needs them. --write puts the downloads into the source path. With --source as well, the
easyconfig gets that archive's version and checksum, and is written as a new file beside the old one.

examples:
  eb-testdeps check jax-0.4.25-gfbf-2023a.eb --source jax-v0.4.25.tar.gz
  eb-testdeps check jax-0.4.25-gfbf-2023a.eb --fix
  eb-testdeps check laspy-2.6.1-foss-2025a.eb --source laspy-2.7.0.tar.gz --fix --fetch --write
  eb-testdeps check optax-0.2.9.tar.gz --command 'pytest optax/schedules'
"""

from __future__ import annotations

import argparse
import functools
import os
from collections.abc import Sequence

from eb_testdeps.check.fixes import Catalogue
from eb_testdeps.check.source import SourceCheck, check_source
from eb_testdeps.check.supply.index import Index
from eb_testdeps.check.supply.recipe import Recipe
from eb_testdeps.cli import common
from eb_testdeps.model.findings import ERROR, NOTE, WARNING, Code, Finding, errors
from eb_testdeps.report.text import check_text
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.text import count

#: What else the user must see to after a diff has been made.
_SHOWN_WITH_DIFF = (Code.PATCH_FAILED, Code.UPDATED, Code.NOT_UPDATED)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('target', metavar='SOURCE|EASYCONFIG')
    common.add_format(parser)
    for_easyconfig = parser.add_argument_group('for an easyconfig')
    for_easyconfig.add_argument(
        '--source', metavar='PATH', help="a folder or archive (default: from EasyBuild's source path)"
    )
    for_easyconfig.add_argument('--fix', action='store_true', help='print a diff that adds the entries for the errors')
    for_easyconfig.add_argument('--optional', action='store_true', help='with --fix: also those for optional packages')
    for_easyconfig.add_argument('--fetch', action='store_true', help='with --fix: download and add missing extensions')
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
    if (options.write or options.optional or options.fetch) and not options.fix:
        raise InputError('--write, --optional and --fetch need --fix')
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

    env = dict(os.environ)
    config.configure(common.easybuild_options(options), modules=True)
    path = robot.locate_easyconfig(options.target)
    if options.fix:
        return _fix_easyconfig(path, options, env)
    findings = check_easyconfig.check_easyconfig(path, options.source)
    # The notes on another source tell what has changed in it, which is what the user has asked for.
    if options.format != 'text' or options.source:
        return common.print_findings(findings, options.format)
    print(check_text(findings))
    return 1 if errors(findings) else 0


def _fix_easyconfig(path: str, options: argparse.Namespace, env: dict[str, str]) -> int:
    from eb_testdeps.eb.commands.complete import FixRequest, completing
    from eb_testdeps.eb.easyconfig.sources import fetch_sources

    fetch_with_eb = None
    if options.fetch:
        fetch_with_eb = functools.partial(fetch_sources, common.easybuild_options(options), env, path)
    with completing(FixRequest(path, options.source, options.optional, fetch_with_eb)) as completion:
        findings = completion.findings_before
        if options.write:
            completion.draft.store_sources()
            findings = completion.findings_after
        elif completion.draft.document.diff():
            findings = [*findings, *_note_on_errors_left(completion.findings_after)]
    shown = [finding for finding in findings if _is_shown_with_diff(finding)]
    common.write_and_print_diff(completion.draft.document, shown, options)
    return 1 if errors(findings) else 0


def _is_shown_with_diff(finding: Finding) -> bool:
    """Nothing is added for what is undecided or cannot be read, so the user must know of that."""
    is_left_to_user = finding.code in (Code.UNDECIDED, Code.BAD_INPUT) and finding.severity == WARNING
    return finding.severity == ERROR or finding.code in _SHOWN_WITH_DIFF or is_left_to_user


def _note_on_errors_left(findings: Sequence[Finding]) -> list[Finding]:
    left = errors(findings)
    if not left:
        return []
    evidence = tuple(finding.message for finding in left)
    return [Finding(Code.NOT_UPDATED, NOTE, f'the diff leaves {count(len(left), "error")}', evidence=evidence)]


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
