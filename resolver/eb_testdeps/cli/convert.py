"""Turn a shell-string runtest into our parameters, and turn the early check on. Prints a diff.

  paths                                        test_paths
  plain exports, and X=1 prefixes              test_env
  other set-up, and launchers                  pretestopts
  -n N; no -n                                  test_workers; test_workers = 1
  --deselect ID                                deselected_tests; isolated_tests if a later call runs just that test
  a retry after ||                             test_retries
  a later call with other paths or variables   test_groups
  other options                                testopts

Local variables that only runtest used are removed, and their comments become the reasons. All else stays as it is.
--deselect matches by prefix, and a rule does not: with the source at hand, one that matches more becomes a glob.

It refuses what would change its meaning: pipes, conditions, commands after pytest, calls with different options, values
that depend on the machine, easyblocks that ours cannot stand in for, and --cov with a threshold, since pytest-cov would
watch the source tree while the tests import the build.

examples:
  eb-testdeps convert jax-0.4.25-gfbf-2023a-CUDA-12.1.1.eb
  eb-testdeps convert my/jax-0.10.1-gfbf-2026.1.eb --write
"""

from __future__ import annotations

import argparse

from eb_testdeps.cli import common
from eb_testdeps.eb import config
from eb_testdeps.eb.commands import convert
from eb_testdeps.eb.easyconfig import robot
from eb_testdeps.model.findings import errors


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('easyconfig', metavar='EASYCONFIG')
    parser.add_argument('--write', action='store_true', help='change the file')
    parser.add_argument(
        '--source', metavar='PATH', help="to see what --deselect matches (default: EasyBuild's source path)"
    )
    common.add_format(parser)
    common.add_easybuild_options(parser)


def run(options: argparse.Namespace) -> int:
    """Print the diff, and return the exit status."""
    config.configure(common.easybuild_options(options))
    result = convert.convert_easyconfig(robot.locate_easyconfig(options.easyconfig), options.source)
    common.write_and_print_diff(result.document, result.findings, options)
    return 1 if errors(result.findings) else 0
