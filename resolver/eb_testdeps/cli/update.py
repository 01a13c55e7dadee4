"""Turn what runs teach into a diff of their easyconfig: isolated tests, retries, dependencies, stale rules.

Pass the output of `triage`, since a run alone does not say why a test has failed. With runs from several machines, a
new rule is only for those on which the test fails. A real failure is deselected only by --deselect, with a reason.

examples:
  eb-testdeps update jax-0.9.2.eb triaged --write
  eb-testdeps update jax-0.9.2.eb zen4 neoverse --deselect tests/lax_test.py::LaxTest::testDot --reason 'tolerance'
"""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence

from eb_testdeps.cli import common
from eb_testdeps.cli.common import locate_run
from eb_testdeps.eb import config
from eb_testdeps.eb.build.failed.store import FailedBuild
from eb_testdeps.eb.commands.update import update_easyconfig
from eb_testdeps.eb.easyconfig import robot
from eb_testdeps.model.findings import errors
from eb_testdeps.retest.runs import open_run
from eb_testdeps.support.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The command's options."""
    parser.add_argument('easyconfig', metavar='EASYCONFIG')
    parser.add_argument('places', metavar='RUN', nargs='+')
    parser.add_argument('--deselect', metavar='ID', action='append', default=[], help='a failed test to leave out')
    parser.add_argument('--reason', metavar='TEXT', action='append', default=[], help='why; once, or for each of them')
    parser.add_argument('--write', action='store_true', help='change the file')
    common.add_format(parser)
    common.add_easybuild_options(parser)


def run(options: argparse.Namespace) -> int:
    """Print the diff. The exit status is 1 if it leaves failures."""
    env, deselects = dict(os.environ), _paired(options.deselect, options.reason)
    config.configure(common.easybuild_options(options), modules=True)
    path = robot.locate_easyconfig(options.easyconfig)
    runs = {text: open_run([locate_run(text, env)], merged=False) for text in options.places}
    document, findings = update_easyconfig(path, runs, deselects, env)
    common.finish(document, findings, options)
    if errors(findings):
        return 1
    is_on_disk = options.write or not document.diff()
    failed_builds = (FailedBuild.load(run.failed_build) for run in runs.values() if run.failed_build)
    if is_on_disk and (kept := next(filter(None, failed_builds), None)):
        common.say_next(options, 'finish', options.easyconfig, *kept.options_to_find())
    return 0


def _paired(tests: Sequence[str], reasons: Sequence[str]) -> dict[str, str]:
    if reasons and not tests:
        raise InputError('--reason needs --deselect')
    if tests and (len(reasons) not in (1, len(tests)) or not all(reason.strip() for reason in reasons)):
        raise InputError('--deselect needs a --reason: one for all tests, or one for each')
    return dict(zip(tests, list(reasons) * len(tests)))
