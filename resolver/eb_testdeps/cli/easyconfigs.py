"""Print the folder of the easyconfigs that come with eb-testdeps. They are on no robot path unless you put them there.

They build Python 3.11, numpy and scipy, absl-py, pytest, optax, and jax for the CPU and for CUDA, all from PyPI's
releases and with the version suffix -pypi. jax's runs the doctests of its source archive and a short acceptance suite.
For a site that has only a package mirror, scripts/fetch_sources.py in a checkout fills a source path through pip.

examples:
  eb --robot="$(eb-testdeps easyconfigs)" jax-0.10.2-pypi.eb
"""

from __future__ import annotations

import argparse
from pathlib import Path

import eb_testdeps


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """This command has no options."""


def run(options: argparse.Namespace) -> int:
    """Print the folder."""
    package = Path(eb_testdeps.__file__).parent
    folder = package / 'easyconfigs'
    if not folder.is_dir():  # this is a checkout
        folder = package.parent.parent / 'easyconfigs'
    print(folder)
    return 0
