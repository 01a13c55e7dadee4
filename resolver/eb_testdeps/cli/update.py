"""Turn what runs teach into a diff of their easyconfig: isolated tests, retries, dependencies, stale rules.

Pass the output of `triage`, since a run alone does not say why a test has failed.

  the runs show                               a stock easyconfig gets      one with our parameters gets
  order, parallel                             a pytest call for that test  an entry in isolated_tests
  flaky                                       the same, with three tries   test_retries, from 2 to 5
  a test or file that is left out is gone     its option or rule is removed, or gets the file's new path
  dependency, a missing or shadowed package,  a dependency is replaced, added or moved
    a green run of `test --with`
  a failure on only some machines             a comment that says so       `device` or `arch` in its rule
  tests of an easyconfig that names none      a runtest                    test_paths, and rules

It changes nothing for real, environment or unknown: such a test is left out only by --deselect, with a reason. An ID
names a folder, file, class or test; after `glob:`, * and ? are wildcards. test_retries is set so that a test fails by
chance in under 1 % of runs. A version in a variable that has other uses, as in versionsuffix, is left to you.

examples:
  eb-testdeps update jax-0.9.2.eb triaged --write
  eb-testdeps update jax-0.9.2.eb zen4 neoverse --deselect tests/lax_test.py::LaxTest::testDot --reason 'tolerance'
"""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterable, Sequence

from eb_testdeps.cli import common
from eb_testdeps.cli.common import locate_run
from eb_testdeps.eb import config
from eb_testdeps.eb.build.failed.store import FailedBuild
from eb_testdeps.eb.commands.update import update_easyconfig
from eb_testdeps.eb.easyconfig import robot
from eb_testdeps.model.findings import errors
from eb_testdeps.record.model import Record
from eb_testdeps.retest.runs import open_run
from eb_testdeps.support.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('easyconfig', metavar='EASYCONFIG')
    parser.add_argument('places', metavar='RUN', nargs='+')
    parser.add_argument('--deselect', metavar='ID', action='append', default=[], help='a failed test to leave out')
    parser.add_argument('--reason', metavar='TEXT', action='append', default=[], help='why; once, or for each of them')
    parser.add_argument('--write', action='store_true', help='change the file')
    common.add_format(parser)
    common.add_easybuild_options(parser)


def run(options: argparse.Namespace) -> int:
    """Print the diff. The exit status is 1 if it leaves failures."""
    env = dict(os.environ)
    deselects = _reasons_by_test(options.deselect, options.reason)
    config.configure(common.easybuild_options(options), modules=True)
    path = robot.locate_easyconfig(options.easyconfig)
    runs = {text: open_run([locate_run(text, env)], merged=False) for text in options.places}
    document, findings = update_easyconfig(path, runs, deselects, env)
    common.write_and_print_diff(document, findings, options)
    if errors(findings):
        return 1
    if options.write or not document.diff():
        _suggest_finish(runs.values(), options)
    return 0


def _suggest_finish(runs: Iterable[Record], options: argparse.Namespace) -> None:
    for record in runs:
        if not record.failed_build:
            continue
        if failed_build := FailedBuild.load(record.failed_build):
            common.say_next(options, 'finish', options.easyconfig, *failed_build.options_to_find())
            return


def _reasons_by_test(tests: Sequence[str], reasons: Sequence[str]) -> dict[str, str]:
    if reasons and not tests:
        raise InputError('--reason needs --deselect')
    if tests and (len(reasons) not in (1, len(tests)) or not all(reason.strip() for reason in reasons)):
        raise InputError('--deselect needs a --reason: one for all tests, or one for each')
    return dict(zip(tests, list(reasons) * len(tests)))
