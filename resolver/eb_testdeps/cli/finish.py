"""Complete a build that has failed in its tests, through eb, with the easyconfig as it is now.

It repeats the failed build's options. A bundle's components are kept, and so are its earlier extensions if nothing has
changed for them. There is no module until the tests pass. It refuses if what went into a component has changed.

examples:
  eb-testdeps finish jax-0.9.2.eb
  eb-testdeps finish jax-0.9.2.eb --eb=--robot --eb=--buildpath=/dev/shm/build
"""

from __future__ import annotations

import argparse
import os
import shutil
from typing import NoReturn

from eb_testdeps.cli import common
from eb_testdeps.eb import config
from eb_testdeps.eb.easyconfig import robot
from eb_testdeps.eb.finish.command import call_to_finish
from eb_testdeps.support.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The command's options."""
    parser.add_argument('easyconfig', metavar='EASYCONFIG')
    common.add_easybuild_options(parser)


def run(options: argparse.Namespace) -> NoReturn:
    """Become `eb`, so that its output, its signals and its exit status are the command's."""
    env, easybuild_options = dict(os.environ), common.easybuild_options(options)
    eb = shutil.which('eb')
    if eb is None:
        raise InputError("there is no eb on PATH; load EasyBuild's module, or activate its environment")
    config.configure_with_modules(easybuild_options)
    call = call_to_finish(robot.locate_easyconfig(options.easyconfig), easybuild_options, env)
    common.say(call.announcement)
    config.clean_up()
    eb = os.path.abspath(eb)
    os.chdir(call.folder)
    os.execve(eb, [eb, *call.arguments], call.env)
