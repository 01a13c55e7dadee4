"""The hooks file that `finish` gives to `eb`. It loads the site's hooks, and patches the failed build's easyblock."""

from __future__ import annotations

import json
import os
import shutil
from typing import Any

from easybuild.framework.easyblock import EasyBlock
from easybuild.tools.config import update_build_option
from easybuild.tools.hooks import load_hooks

from eb_testdeps.eb.build.failed.store import FailedBuild
from eb_testdeps.eb.finish.command import FINISH_VARIABLE
from eb_testdeps.eb.finish.guard import guard_installation
from eb_testdeps.eb.finish.reuse import PartialRebuild

_BUILD_FOLDER, _SITE_HOOKS_FILE = json.loads(os.environ.pop(FINISH_VARIABLE))

# From here on `eb` uses the site's file, and so that is the one which it archives with the installation.
update_build_option('hooks', _SITE_HOOKS_FILE)
# `eb` is loading this file right now, and takes the hooks from its globals.
globals().update(load_hooks(_SITE_HOOKS_FILE))

_stock_run_all_steps = EasyBlock.run_all_steps


def _run_all_steps(master: Any, *args: Any, **kwargs: Any) -> Any:
    failed_build = FailedBuild.load(_BUILD_FOLDER)
    if failed_build is None or master.full_mod_name != failed_build.module:
        # With --robot, other software may be built first.
        return _stock_run_all_steps(master, *args, **kwargs)
    if failed_build.installation:
        PartialRebuild(master, failed_build).attach()
    guard_installation(master, failed_build)
    result = _stock_run_all_steps(master, *args, **kwargs)
    shutil.rmtree(failed_build.folder, ignore_errors=True)
    return result


EasyBlock.run_all_steps = _run_all_steps
