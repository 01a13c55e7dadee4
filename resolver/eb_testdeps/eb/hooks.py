"""EasyBuild hooks. To use them, put `from eb_testdeps.eb.hooks import *` at the top of the site's hooks file.

A hook that the site defines silently replaces an imported hook of the same name, and an entry point's too. So importing
this file also patches EasyBlock to call our `post_prepare_hook` itself, after the site's, and extends the test report.
"""

from __future__ import annotations

import contextlib
from typing import Any

from easybuild.framework.easyblock import EasyBlock
from easybuild.tools.hooks import PREPARE_STEP, SANITYCHECK_STEP

from eb_testdeps.eb.build.base_step import current_mode
from eb_testdeps.eb.build.early_check import check_early
from eb_testdeps.eb.build.failure_cause import explaining_failures
from eb_testdeps.eb.build.sanity_check import counting_sanity_check_tests
from eb_testdeps.eb.build.stock_easyblocks import wrap_late_test_step, wrap_test_steps
from eb_testdeps.eb.build.test_reports import extend_test_reports, forget_results
from eb_testdeps.model.settings import OFF

__all__ = ['end_hook', 'post_prepare_hook', 'pre_configure_hook']

_stock_run_all_steps = EasyBlock.run_all_steps
_stock_run_step = EasyBlock.run_step
_stock_test_step = EasyBlock._test_step


def post_prepare_hook(self: Any, *args: Any, **kwargs: Any) -> None:
    """Arrange for the build's tests to be counted, and check their requirements before anything is built."""
    wrap_test_steps(self)
    check_early(self)


def pre_configure_hook(self: Any, *args: Any, **kwargs: Any) -> None:
    """Do the work of `post_prepare_hook`, unless that has run already."""
    post_prepare_hook(self)


def end_hook(*args: Any, **kwargs: Any) -> None:
    """Forget this session's results, so that a program which runs `eb` again does not report them twice."""
    forget_results()


def _run_all_steps(self: Any, *args: Any, **kwargs: Any) -> Any:
    with contextlib.ExitStack() as stack:
        if current_mode() != OFF:
            stack.enter_context(explaining_failures(self))
        return _stock_run_all_steps(self, *args, **kwargs)


def _run_step(self: Any, step: str, step_methods: Any) -> None:
    with contextlib.ExitStack() as stack:
        if step == SANITYCHECK_STEP and current_mode() != OFF and not self.dry_run:
            stack.enter_context(counting_sanity_check_tests(self))
        _stock_run_step(self, step, step_methods)
    if step == PREPARE_STEP:
        post_prepare_hook(self)


def _test_step(self: Any) -> None:
    wrap_late_test_step(self)
    _stock_test_step(self)


EasyBlock.run_all_steps = _run_all_steps
EasyBlock.run_step = _run_step
EasyBlock._test_step = _test_step
extend_test_reports()
