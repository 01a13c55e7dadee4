"""Say whether eb will really use our easyblocks and hooks, and how to make it.

With --gpu, show instead what a module's tests would get of this job's GPUs, and try that in each worker.

examples:
  eb-testdeps doctor
  eb-testdeps doctor --eb=--use-entrypoints
  srun --gpus 2 eb-testdeps doctor --gpu jax/0.10.2-pypi-CUDA-12.9
"""

from __future__ import annotations

import argparse
import os

from eb_testdeps.cli import common
from eb_testdeps.model.findings import ERROR, Code, Finding, ranked


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('--gpu', metavar='MODULE', help="prove this job's GPUs with an installed GPU build")
    common.add_format(parser)
    common.add_easybuild_options(parser)


def run(options: argparse.Namespace) -> int:
    """Print the findings, and return the exit status."""
    env = dict(os.environ)
    easybuild_options = common.easybuild_options(options)
    try:
        from eb_testdeps.eb import config
        from eb_testdeps.eb.commands import doctor
    except ImportError as error:
        fix = 'pip install --force-reinstall easybuild-framework easybuild-easyblocks, in version 5'
        findings = [Finding(Code.EASYBUILD, ERROR, f'EasyBuild 5 cannot be imported: {error}', fix=fix)]
    else:
        if options.gpu:
            config.configure_with_modules(easybuild_options)
            findings = doctor.examine_gpus(options.gpu, env)
        else:
            config.configure(easybuild_options)
            findings = ranked(doctor.examine(env, easybuild_options))
    return common.print_findings(findings, options.format)
