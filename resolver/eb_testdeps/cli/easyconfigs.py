"""Print the folder of the easyconfigs that come with eb-testdeps. They are on no robot path unless you put them there.

examples:
  eb --robot="$(eb-testdeps easyconfigs)" jax-0.10.2-pypi.eb
"""

from __future__ import annotations

import argparse
from pathlib import Path

import eb_testdeps


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(options: argparse.Namespace) -> int:
    """Print the folder."""
    package = Path(eb_testdeps.__file__).parent
    installed, in_checkout = package / 'easyconfigs', package.parent.parent / 'easyconfigs'
    print(installed if installed.is_dir() else in_checkout)
    return 0
