"""Audit a tree of easyconfigs, or the installed modules: which are tested, which only seem to be, and what to change.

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
    """The command's options."""
    parser.add_argument(
        'paths', metavar='PATH', nargs='*', help='easyconfigs, or folders of them (default: the robot path)'
    )
    parser.add_argument(
        '--installed', action='store_true', help="audit the site's modules, each loaded in a clean process"
    )
    parser.add_argument('--fetch', action='store_true', help='download the missing sources first, with eb --fetch')
    parser.add_argument('--load-timeout', metavar='SECONDS', type=float, default=LOAD_TIMEOUT, help='for one module')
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
    ci.add_argument('--fail-on', choices=SEVERITIES, default=ERROR, help='the least that makes it exit with 1')
    common.add_easybuild_options(parser)


def run(options: argparse.Namespace) -> int:
    """Print the audit, and return the exit status."""
    if options.installed and (options.paths or options.since or options.fetch):
        raise InputError('--installed takes no PATH, --since or --fetch')
    if options.runs and not options.installed:
        raise InputError('--runs needs --installed')
    if absent := [folder for folder in options.runs if not folder.is_dir()]:
        raise InputError(f'{absent[0]}: no such folder')
    baseline = Baseline.load(options.baseline) if options.baseline else Baseline()
    audit = _audit(options)
    if not audit.tested and (options.name or options.toolchain) and not options.since:
        raise InputError('nothing matches --name and --toolchain')
    findings = ranked(audit.findings)
    if options.write_baseline:
        write_baseline(options.write_baseline, findings)
    new = baseline.new_among(findings)
    shown = replace(audit, findings=[finding for finding in new if is_at_least(finding, options.severity)])
    if options.format == 'json':
        common.print_json(**audit_json(shown))
    elif options.format == 'markdown':
        print(audit_markdown(shown, accepted=len(findings) - len(new)))
    else:
        print(audit_text(shown, accepted=len(findings) - len(new), everything=options.all))
    is_failing = any(is_at_least(finding, options.fail_on) for finding in new)
    return 1 if is_failing and not options.write_baseline else 0


def _audit(options: argparse.Namespace) -> Audit:
    env, passed = dict(os.environ), common.easybuild_options(options)
    wanted = Filter(options.name or (), options.toolchain or ())
    if options.installed:
        config.configure_with_modules(passed)
        shared = [Path(folder)] if (folder := env.get('EB_TESTDEPS_REPORT_DIR')) else []
        return audit_site(wanted, env, options.load_timeout, [*options.runs, *shared])
    config.configure(passed, reading_only=True)
    fetch = functools.partial(fetch_sources, passed, env) if options.fetch else None
    return audit_tree(options.paths, wanted, options.since, fetch)
