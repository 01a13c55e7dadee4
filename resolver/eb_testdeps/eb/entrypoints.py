"""Registers our hooks with EasyBuild 5.3 and newer, which imports this under --use-entrypoints.

EasyBuild refuses two hooks of one name, even from different packages, so these carry ours.
"""

from typing import Any

from easybuild.tools.entrypoints import EntrypointHook
from easybuild.tools.hooks import CONFIGURE_STEP, END, PREPARE_STEP

from eb_testdeps.eb import hooks


@EntrypointHook(CONFIGURE_STEP, pre_step=True)
@EntrypointHook(PREPARE_STEP, post_step=True)
def testdeps_check(self: Any, *args: Any, **kwargs: Any) -> None:
    """Check what the tests need, before anything is built, and see to it that they will be counted."""
    hooks.post_prepare_hook(self)


@EntrypointHook(END)
def testdeps_report(*args: Any, **kwargs: Any) -> None:
    """Add the tests' results to the file of --dump-test-report."""
    hooks.end_hook()
