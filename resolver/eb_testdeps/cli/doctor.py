"""Say whether eb will really use our easyblocks and hooks, and how to make it.

examples:
  eb-testdeps doctor
  eb-testdeps doctor --eb=--use-entrypoints
"""

from __future__ import annotations

import argparse
import os

from eb_testdeps.cli import common
from eb_testdeps.findings import ERROR, Code, Finding, ranked


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The command's options."""
    common.add_format(parser)
    common.add_easybuild_options(parser)


def run(options: argparse.Namespace) -> int:
    """Print the findings, and return the exit status."""
    env, passed = dict(os.environ), common.easybuild_options(options)
    try:
        from eb_testdeps.eb import config, doctor
    except ImportError as error:
        fix = 'pip install --force-reinstall easybuild-framework easybuild-easyblocks, in version 5'
        findings = [Finding(Code.EASYBUILD, ERROR, f'EasyBuild 5 cannot be imported: {error}', fix=fix)]
    else:
        config.configure(passed)
        findings = ranked(doctor.examine(env, passed))
    return common.print_findings(findings, options.format)
