"""The entry point that turns on our hooks. EasyBuild 5.3 and newer import it under --use-entrypoints.

Only the end hook is registered, because no hooks file can displace that one. Importing `hooks` does the rest.
"""

from typing import Any

from easybuild.tools.entrypoints import EntrypointHook
from easybuild.tools.hooks import END

from eb_testdeps.eb import hooks


# The function's name must differ from those of the hooks that other packages register.
@EntrypointHook(END)
def testdeps_end(*args: Any, **kwargs: Any) -> None:
    hooks.end_hook()
