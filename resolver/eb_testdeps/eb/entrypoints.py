"""Turns on our hooks in EasyBuild 5.3 and newer, which imports this under --use-entrypoints.

Only the end hook is registered, as no hooks file can displace that one. Importing `hooks` does the rest.
"""

from typing import Any

from easybuild.tools.entrypoints import EntrypointHook
from easybuild.tools.hooks import END

from eb_testdeps.eb import hooks


@EntrypointHook(END)
def testdeps_report(*args: Any, **kwargs: Any) -> None:
    """Add the tests' results to the file of --dump-test-report. No two packages may have a hook of one name."""
    hooks.end_hook()
