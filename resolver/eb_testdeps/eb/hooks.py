"""EasyBuild hooks. At the top of a site's hooks file: `from eb_testdeps.eb.hooks import *`.

A hook that the site defines takes the place of an imported one, and of an entry point's, without a word. So importing
this file also makes each easyblock call `post_prepare_hook` itself, behind the site's own.
"""

from __future__ import annotations

from typing import Any

from easybuild.framework.easyblock import EasyBlock
from easybuild.tools.hooks import PREPARE_STEP

from eb_testdeps.eb.build.early_check import check_early
from eb_testdeps.eb.build.records import add_to_test_report
from eb_testdeps.eb.build.stock_easyblocks import adopt_build, adopt_late

__all__ = ['end_hook', 'post_prepare_hook', 'pre_configure_hook']


def post_prepare_hook(self: Any, *args: Any, **kwargs: Any) -> None:
    """Check what the tests need, before anything is built, and see to it that they will be counted."""
    adopt_build(self)
    check_early(self)


def pre_configure_hook(self: Any, *args: Any, **kwargs: Any) -> None:
    """The same, unless it has been done."""
    post_prepare_hook(self)


def end_hook(*args: Any, **kwargs: Any) -> None:
    """Add the tests' results to the file of --dump-test-report."""
    add_to_test_report()


def _run_step(self: Any, step: str, step_methods: Any) -> None:
    _stock_run_step(self, step, step_methods)
    if step == PREPARE_STEP:
        post_prepare_hook(self)


def _test_step(self: Any) -> None:
    adopt_late(self)
    _stock_test_step(self)


_stock_run_step = EasyBlock.run_step
_stock_test_step = EasyBlock._test_step
EasyBlock.run_step = _run_step
EasyBlock._test_step = _test_step
