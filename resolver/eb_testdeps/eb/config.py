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
from collections.abc import Mapping, Sequence

from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.config import build_option, install_path
from easybuild.tools.modules import modules_tool
from easybuild.tools.options import set_up_configuration

from eb_testdeps.support.errors import InputError
from eb_testdeps.support.text import one_line

# We build nothing, so EasyBuild's care about root is not ours; and its log and warnings are not our output.
_OPTIONS = (
    '--allow-use-as-root-and-accept-consequences',
    '--disable-logtostdout',
    '--disable-trace',
    '--disable-debug',
)
#: Each with the process that has made it.
_temporary_folders: dict[str, int] = {}


def configure(options: Sequence[str] = (), modules: bool = False, reading_only: bool = False) -> bool:
    """Set up EasyBuild with these further options.

    With `modules`, its module tool is tried, and the result says whether that works. Without one, easyconfigs can
    still be read. `reading_only` does without it from the start, which is quicker.
    """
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


def configure_with_modules(options: Sequence[str]) -> None:
    """Set up EasyBuild for a command that loads modules. Raises InputError if it cannot."""
    if not configure(options, modules=True):
        raise InputError('EasyBuild cannot use its module tool; `eb-testdeps doctor` says more')


def module_tool() -> str:
    """The program behind the `module` command."""
    return str(modules_tool().cmd)


def module_folders(env: Mapping[str, str]) -> list[str]:
    """Where modules lie: EasyBuild's own folder, and the module path."""
    own = os.path.join(install_path('mod'), build_option('suffix_modules_path'))
    return [own, *filter(None, env.get('MODULEPATH', '').split(':'))]


def has_modules_tool() -> bool:
    """Whether EasyBuild can use its module tool."""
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
    tempfile.tempdir = folder = settings[5]
    _temporary_folders[folder] = os.getpid()
    for name, value in temporary.items():
        os.environ.pop(name, None)
        if value is not None:
            os.environ[name] = value


@atexit.register
def clean_up() -> None:
    """Remove EasyBuild's temporary folders, unless this is a forked worker."""
    for folder, pid in _temporary_folders.items():
        if os.getpid() == pid:
            shutil.rmtree(folder, ignore_errors=True)
