"""The hooks file that `finish` gives to `eb`. It has the site's hooks, and takes over the failed build's easyblock."""

from __future__ import annotations

import json
import os
import shutil
from typing import Any

from easybuild.framework.easyblock import EasyBlock
from easybuild.tools.config import update_build_option
from easybuild.tools.hooks import INSTALL_STEP, POSTITER_STEP, load_hooks

from eb_testdeps.eb.build.failed.store import FailedBuild
from eb_testdeps.eb.finish.command import FINISH_VARIABLE
from eb_testdeps.eb.finish.proof import require_green_record
from eb_testdeps.eb.finish.reuse import Keeper

_BUILD_FOLDER, _SITES_FILE = json.loads(os.environ.pop(FINISH_VARIABLE))
# From here on `eb` uses the site's file, and so keeps that one with the installation.
update_build_option('hooks', _SITES_FILE)
globals().update(load_hooks(_SITES_FILE))


def _run_all_steps(block: Any, *args: Any, **kwargs: Any) -> Any:
    """With --robot, other software may be built first."""
    kept = FailedBuild.load(_BUILD_FOLDER)
    if kept is None or block.full_mod_name != kept.module:
        return _stock_run_all_steps(block, *args, **kwargs)
    if kept.installation:
        Keeper(block, kept).take_over()
    _guard_installation(block, kept)
    result = _stock_run_all_steps(block, *args, **kwargs)
    shutil.rmtree(kept.folder, ignore_errors=True)
    return result


def _guard_installation(block: Any, kept: FailedBuild) -> None:
    """Ask for a green record as soon as one is due. EasyBuild asks before each step whether to skip it."""
    is_extension = kept.installation is not None
    guarded_steps = [POSTITER_STEP] if is_extension else [INSTALL_STEP, POSTITER_STEP]
    skips = block.skip_step

    def skip_step(step: str, skippable: bool) -> Any:
        if step in guarded_steps:
            require_green_record(block, kept.package, is_extension)
        return skips(step, skippable)

    block.skip_step = skip_step


_stock_run_all_steps = EasyBlock.run_all_steps
EasyBlock.run_all_steps = _run_all_steps
