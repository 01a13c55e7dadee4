"""Audit a tree of easyconfigs, or the installed modules: which are tested, which only seem to be, and what to change.

Without a source, the audit finds a runtest that is ignored, runs no test, retries unsafely, runs twice or drops its
exit status; a pytest or plugin that no dependency brings; a package in two versions; and a framework's CPU build under
CUDA. With the sources in the source path, it does all that `check` does. For speed it runs no parse hook, and does not
prefer installed modules.

--installed reports unmet requirements, shadowed versions, and packages that Python cannot find, and says how each
module was tested. A later run of `test` takes the place of the build's record if it is of the same build, without
--with or --source, and either the whole suite or a sample that has failed. Your own runs are found through links in the
cache folder.

A baseline knows a finding by its easyconfig, code, severity and package, so new wording does not make it new.

examples:
  eb-testdeps audit easybuild/easyconfigs --name 'jax*'
  eb-testdeps audit . --since origin/main --baseline audit.json --fail-on warning
  eb-testdeps audit --installed --format markdown
"""

from __future__ import annotations

import argparse
import functools
import os
from dataclasses import replace
from pathlib import Path

from eb_testdeps.audit.baseline import Baseline, write_baseline
from eb_testdeps.audit.model import Audit, Filter
from eb_testdeps.audit.summary import audit_json, audit_markdown, audit_text
from eb_testdeps.check.supply.modules import LOAD_TIMEOUT
from eb_testdeps.cli import common
from eb_testdeps.eb import config
from eb_testdeps.eb.commands.audit_modules import audit_site
from eb_testdeps.eb.commands.audit_tree import audit_tree
from eb_testdeps.eb.easyconfig.sources import fetch_sources
from eb_testdeps.model.findings import ERROR, NOTE, SEVERITIES, is_at_least, ranked
from eb_testdeps.support.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        'paths', metavar='PATH', nargs='*', help='easyconfigs, or folders of them (default: the robot path)'
    )
    parser.add_argument(
        '--installed', action='store_true', help="audit the site's modules, each loaded in a clean process"
    )
    parser.add_argument('--fetch', action='store_true', help='download the missing sources first, with eb --fetch')
    parser.add_argument(
        '--load-timeout',
        metavar='SECONDS',
        type=float,
        default=LOAD_TIMEOUT,
        help=f'for one module (default: {LOAD_TIMEOUT})',
    )
    parser.add_argument(
        '--runs', metavar='FOLDER', type=Path, action='append', default=[], help="others' runs of `test` to count too"
    )
    common.add_format(parser)
    parser.add_argument('--all', action='store_true', help='list every cause and every place in the text')
    filters = parser.add_argument_group('filters')
    filters.add_argument('--name', metavar='GLOB', action='append', help='of the software')
    filters.add_argument('--toolchain', metavar='GLOB', action='append', help='such as foss, foss/2025a or */2025a')
    filters.add_argument('--severity', choices=SEVERITIES, default=NOTE, help='the least that is shown')
    filters.add_argument('--since', metavar='REVISION', help='only easyconfigs that git shows as changed since then')
    ci = parser.add_argument_group("for a site's CI")
    ci.add_argument('--baseline', metavar='FILE', type=Path, help='leave out the findings that this file holds')
    ci.add_argument('--write-baseline', metavar='FILE', type=Path, help='accept the present findings, and exit with 0')
    ci.add_argument(
        '--fail-on', choices=SEVERITIES, default=ERROR, help='the least that makes it exit with 1 (default: error)'
    )
    common.add_easybuild_options(parser)


def run(options: argparse.Namespace) -> int:
    """Print the audit, and return the exit status."""
    if options.installed and (options.paths or options.since or options.fetch):
        raise InputError('--installed takes no PATH, --since or --fetch')
    if options.runs and not options.installed:
        raise InputError('--runs needs --installed')
    for folder in options.runs:
        if not folder.is_dir():
            raise InputError(f'{folder}: no such folder')
    baseline = Baseline.load(options.baseline) if options.baseline else Baseline()
    audit = _audit(options)
    if not audit.tested and (options.name or options.toolchain) and not options.since:
        raise InputError('nothing matches --name and --toolchain')
    findings = ranked(audit.findings)
    if options.write_baseline:
        write_baseline(options.write_baseline, findings)
    new = baseline.new_among(findings)
    accepted = len(findings) - len(new)
    shown = replace(audit, findings=[finding for finding in new if is_at_least(finding, options.severity)])
    if options.format == 'json':
        common.print_json(**audit_json(shown))
    elif options.format == 'markdown':
        print(audit_markdown(shown, accepted))
    else:
        print(audit_text(shown, accepted, everything=options.all))
    if options.write_baseline:
        return 0
    is_failing = any(is_at_least(finding, options.fail_on) for finding in new)
    return 1 if is_failing else 0


def _audit(options: argparse.Namespace) -> Audit:
    env = dict(os.environ)
    easybuild_options = common.easybuild_options(options)
    names = Filter(options.name or (), options.toolchain or ())
    if options.installed:
        config.configure_with_modules(easybuild_options)
        run_folders = list(options.runs)
        if report_dir := env.get('EB_TESTDEPS_REPORT_DIR'):
            run_folders.append(Path(report_dir))
        return audit_site(names, env, options.load_timeout, run_folders)
    config.configure(easybuild_options, reading_only=True)
    fetch = None
    if options.fetch:
        fetch = functools.partial(fetch_sources, easybuild_options, env)
    return audit_tree(options.paths, names, options.since, fetch)
