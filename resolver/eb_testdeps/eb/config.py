"""Set up EasyBuild's configuration for our commands, from its own files and EASYBUILD_* variables."""

from __future__ import annotations

import atexit
import contextlib
import io
import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence

from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.options import set_up_configuration

from eb_testdeps.errors import InputError
from eb_testdeps.words import one_line

# We build nothing, so EasyBuild's care about root is not ours; and its log and warnings are not our output.
_OPTIONS = (
    '--allow-use-as-root-and-accept-consequences',
    '--disable-logtostdout',
    '--disable-trace',
    '--disable-debug',
)


def configure(options: Sequence[str] = (), modules: bool = False, reading_only: bool = False) -> bool:
    """Returns whether there is a module tool. Without one, easyconfigs can still be read."""
    # EasyBuild finds its own easyconfigs through this, and our command may be called without eb on PATH.
    if not shutil.which('eb') and os.path.exists(beside := os.path.join(os.path.dirname(sys.executable), 'eb')):
        os.environ.setdefault('EB_SCRIPT_PATH', beside)
    logging.disable(logging.CRITICAL)
    without_tool = [*options, '--fetch']  # the one way to tell EasyBuild that it needs none
    _set_up(without_tool if reading_only else [*options])
    if modules and not has_modules_tool():
        _set_up(without_tool, again=True)
        return False
    return modules


def has_modules_tool() -> bool:
    from easybuild.tools.modules import modules_tool

    try:
        with contextlib.redirect_stderr(io.StringIO()):
            modules_tool()
    except EasyBuildError:
        return False
    return True


def _set_up(options: list[str], again: bool = False) -> None:
    temporary = {name: os.environ.get(name) for name in ('TMPDIR', 'TEMP', 'TMP')}
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as said:
            _, settings = set_up_configuration([*_OPTIONS, *options], os.devnull, testing=True, reconfigure=again)
    except (EasyBuildError, SystemExit) as error:
        reason = error.msg if isinstance(error, EasyBuildError) else said.getvalue().strip().rpartition('\n')[2]
        raise InputError(f"EasyBuild's configuration: {one_line(reason, 300)}") from error
    # EasyBuild has made a temporary folder for this process, and pointed these variables at it.
    atexit.register(_remove, os.getpid(), settings[5])
    for name, value in temporary.items():
        os.environ.pop(name, None)
        os.environ.update({} if value is None else {name: value})
    tempfile.tempdir = settings[5]


def _remove(pid: int, folder: str) -> None:
    if os.getpid() == pid:
        shutil.rmtree(folder, ignore_errors=True)
