"""The hooks file that `finish` gives to `eb`. It stands in for the site's only until `eb` has started."""

from __future__ import annotations

import json
import os
from typing import Any

from easybuild.tools.config import update_build_option
from easybuild.tools.hooks import load_hooks

from eb_testdeps.eb.finish.keeping import PLAN_VARIABLE, Keeper, Plan
from eb_testdeps.eb.kept import KeptBuild

_PLAN = Plan(**json.loads(os.environ[PLAN_VARIABLE]))
#: EasyBuild loads a hooks file once, and hands this very dictionary to each build.
_SITE_HOOKS = load_hooks(_PLAN.hooks)
_SITE_OWN = dict(_SITE_HOOKS)
globals().update(_SITE_OWN)


def start_hook(*args: Any, **kwargs: Any) -> None:
    """From here on `eb` uses the site's file, and so keeps that one with the installation."""
    update_build_option('hooks', _PLAN.hooks)
    _SITE_HOOKS['pre_fetch_hook'] = _before_first_step
    _call_own('start_hook', *args, **kwargs)


def _before_first_step(block: Any, *args: Any, **kwargs: Any) -> None:
    """With --robot, other software may be built first."""
    _call_own('pre_fetch_hook', block, *args, **kwargs)
    kept = KeptBuild.load(_PLAN.build_folder)
    if kept and block.full_mod_name == kept.module:
        Keeper(block, kept, _PLAN).take_over()


def _call_own(name: str, *args: Any, **kwargs: Any) -> None:
    if name in _SITE_OWN:
        _SITE_OWN[name](*args, **kwargs)
