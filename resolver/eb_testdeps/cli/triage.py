"""Find out why each failure of a run fails, by running it again in other ways. Nothing is built or changed.

  flaky        it both passed and failed in tries that were alike
  order        it passes alone, and fails after the tests that are named, or after a file's import
  parallel     it fails only with workers, or needs an earlier test that went to another worker
  environment  it fails alone, and passes without some variables, be they the shell's or the test command's
  dependency   it fails alone, and passes with another installed module, or skips with the declared version
  real         it failed alone 5 times in a row, whatever was changed; or in the teardown of another test's fixture
  unknown      the time ran out, it fails with another type of error alone, or it never failed again

Each try has a freshly unpacked source. For order, environment and dependency, the test must pass 3 times without the
suspected cause, and fail 3 times with it. A test that fails nearly always by chance can be taken for real, and so can
one that needs one earlier test and is broken by another. Only installed modules are tried, and none that the project's
own requirements forbid. The tries get only the run's recorded variables, so start from the same kind of shell or job.

Failures are grouped by their message, and one of each group is tried first; of a run that stopped early, only three of
each. While another group waits, a failure gets at most half of the remaining time. Ctrl-C keeps what is known.

RUN is as for `report`. The output folder is a RUN again, for `update`.

examples:
  eb-testdeps triage jax/0.9.2 --output triaged
  eb-testdeps triage results --budget 120 --format json
"""

from __future__ import annotations

import argparse
import functools
import os
from pathlib import Path

from eb_testdeps.cli import common
from eb_testdeps.cli.common import locate_run
from eb_testdeps.eb import config
from eb_testdeps.eb.build.failed.store import FailedBuild
from eb_testdeps.eb.easyconfig.site import Site
from eb_testdeps.eb.installed.find import find_package_to_test
from eb_testdeps.model.findings import errors
from eb_testdeps.model.hints import missing_module
from eb_testdeps.record.diagnosis import ENVIRONMENT, REAL, UNKNOWN
from eb_testdeps.record.model import FAILURES, FILE_NAME, Record
from eb_testdeps.record.store import store
from eb_testdeps.report.text import headline
from eb_testdeps.report.triage import triage_markdown, triage_text
from eb_testdeps.retest.local import output_folder
from eb_testdeps.retest.request import prepare_retest, request_to_repeat
from eb_testdeps.retest.runs import open_run
from eb_testdeps.retest.triage.session import TriageRequest, failures_of, run_triage

_DEFAULT_MINUTES = 60
_FORMATTERS = {'text': triage_text, 'json': Record.dumps, 'markdown': triage_markdown}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('place', metavar='RUN')
    parser.add_argument('--output', metavar='DIR', type=Path, help='for the record and the tries (default: a new one)')
    parser.add_argument(
        '--budget',
        metavar='MINUTES',
        type=common.minutes,
        default=_DEFAULT_MINUTES,
        help=f'when to stop trying (default: {_DEFAULT_MINUTES})',
    )
    common.add_format(parser)
    common.add_easybuild_options(parser)


def run(options: argparse.Namespace) -> int:
    """Print the diagnoses. The exit status is that of the run."""
    env = dict(os.environ)
    easybuild_options = common.easybuild_options(options)
    config.configure_with_modules(easybuild_options)
    place = locate_run(options.place, env)
    record = open_run([place])
    output = options.output
    if failures_of(record):
        retest = prepare_retest(
            request_to_repeat(record, place, output), functools.partial(find_package_to_test, site=Site(env))
        )
        record = run_triage(TriageRequest(retest, record, place, options.budget * 60, easybuild_options), common.say)
        output = retest.output
    else:
        common.say('\n'.join(headline(record)))
        if output:
            with output_folder(output):
                store(record, output / FILE_NAME)
    print(_FORMATTERS[options.format](record).rstrip('\n'))
    if not record.is_green and _update_may_help(record):
        common.say_next(options, 'update', _easyconfig_of(record), str(output or place))
    return 0 if record.is_green else 1


def _update_may_help(record: Record) -> bool:
    """Whether any failure is of a kind that `update` can fix."""
    if not record.triage or any(diagnosis.kind not in (REAL, ENVIRONMENT, UNKNOWN) for diagnosis in record.triage):
        return True
    lacks_module = any(missing_module(test.message) for test in record.having(*FAILURES))
    return lacks_module or any(finding.entry for finding in errors(record.findings))


def _easyconfig_of(record: Record) -> str:
    if record.easyconfig_path:
        return record.easyconfig_path
    if record.failed_build:
        failed_build = FailedBuild.load(record.failed_build)
        if failed_build:
            return failed_build.origin
    return record.easyconfig
