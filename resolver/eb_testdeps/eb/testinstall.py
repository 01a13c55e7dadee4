"""PythonPackage's temporary installation, from which the tests import the build."""

from __future__ import annotations

import os
import shlex
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from eb_testdeps.support.files import read_environment


def install_for_tests(block: Any, stock_step: Callable[[], Any]) -> dict[str, str]:
    """Let the stock test step install the package, and return the environment that it would give the tests.

    It has no way to do only that, so it gets a test command that writes down its environment.
    """
    with tempfile.TemporaryDirectory() as folder:
        dump = Path(folder, 'environment')
        temporary = {'runtest': True, 'pretestopts': '', 'testopts': ''}
        values = {name: block.cfg.get_ref(name) for name in temporary}
        attributes = block.testcmd, block.testinstall
        try:
            block.testcmd, block.testinstall = f'env -0 >{shlex.quote(str(dump))}'.replace('%', '%%'), True
            for name, value in temporary.items():
                block.cfg[name] = value
            stock_step()
        finally:
            block.testcmd, block.testinstall = attributes
            for name, value in values.items():
                block.cfg[name] = value
        return read_environment(dump) if dump.exists() else dict(os.environ)
