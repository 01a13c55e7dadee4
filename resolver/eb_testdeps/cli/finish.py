"""Complete a build that has failed in its tests, through eb, with the easyconfig as it is now.

The result is that of a clean build, and there is no module until the tests pass. eb gets every option of the failed
build, in the folder where that was started; your present EASYBUILD_* variables and configuration files do not count.
Only the mode, --ignore-test-failure, --skip-test-step, --skip, --skip-extensions, --module-only and --job are
overridden, and no test report is uploaded.

A bundle's components are not built again, nor are its first extensions if they are unchanged. The installation goes
back to how it was before the first extension that is built again. A single package is simply built again.

  what has changed                                  finish
  a test parameter; an extension, or their order    builds again from the first extension that this concerns
  sanity checks, postinstallcmds, the description   takes them as they are now
  the dependencies                                  builds all extensions again
  a component's tests, or its files by a test       builds everything again
  an installed file, since the build                builds that extension again; refuses for a component's file
  anything else that went into a component          refuses

With components, a changed dependency must be only for the tests: pure Python; new, a pytest plugin, or used by the
tests; not needed to build a component; and named by none of their commands. finish also refuses an iterative build,
one with buildininstalldir or --skip, and other dependencies if a component has tests. A refusal changes nothing.

It can be called again after any failure, as it restores the installation from a copy in the build folder. The site's
hooks also run for the steps that are not repeated, and what they write a second time is undone; pre_fetch_hook runs
only from a hooks file. The failed build's log is installed as easybuild/earlier-*.log.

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
from eb_testdeps.eb.finish.command import finish_command
from eb_testdeps.support.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('easyconfig', metavar='EASYCONFIG')
    common.add_easybuild_options(parser)


def run(options: argparse.Namespace) -> NoReturn:
    """Become `eb`, so that its output, its signals and its exit status are the command's."""
    env = dict(os.environ)
    easybuild_options = common.easybuild_options(options)
    eb = shutil.which('eb')
    if eb is None:
        raise InputError("there is no eb on PATH; load EasyBuild's module, or activate its environment")
    config.configure_with_modules(easybuild_options)
    call = finish_command(robot.locate_easyconfig(options.easyconfig), easybuild_options, env)
    common.say(call.announcement)
    config.clean_up()
    eb = os.path.abspath(eb)
    os.chdir(call.folder)
    os.execve(eb, [eb, *call.arguments], call.env)
