"""Set up EasyBuild for our commands, from its configuration files and the EASYBUILD_* variables."""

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

#: Our commands build nothing, so root may run them. EasyBuild's log and warnings must stay out of their output.
_FIXED_OPTIONS = (
    '--allow-use-as-root-and-accept-consequences',
    '--disable-logtostdout',
    '--disable-trace',
    '--disable-debug',
)
#: This option is the only way to tell EasyBuild that it needs no modules tool.
_WITHOUT_MODULES_TOOL = '--fetch'
#: The position of the temporary folder in the tuple that `set_up_configuration` returns.
_TMPDIR_INDEX = 5

#: The temporary folders that EasyBuild has made, each with the id of the process that it was made for.
_temporary_folders: dict[str, int] = {}


def configure(options: Sequence[str] = (), modules: bool = False, reading_only: bool = False) -> bool:
    """Set up EasyBuild, with `options` added to its configuration.

    With `modules`, try the modules tool, and return whether it works. If it does not, easyconfigs can still be read.
    With `reading_only`, do without a modules tool from the start, which is quicker.
    """
    _locate_eb_script()
    logging.disable(logging.CRITICAL)
    if reading_only:
        _set_up([*options, _WITHOUT_MODULES_TOOL])
    else:
        _set_up(options)
    if modules and not has_modules_tool():
        _set_up([*options, _WITHOUT_MODULES_TOOL], reconfigure=True)
        return False
    return modules


def configure_with_modules(options: Sequence[str]) -> None:
    """Set up EasyBuild for a command that loads modules. Raises InputError if the modules tool does not work."""
    if not configure(options, modules=True):
        raise InputError('EasyBuild cannot use its module tool; `eb-testdeps doctor` says more')


def has_modules_tool() -> bool:
    """Whether EasyBuild can use its modules tool."""
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            modules_tool()
    except EasyBuildError:
        return False
    return True


def modules_tool_command() -> str:
    """The program behind the `module` command."""
    return str(modules_tool().cmd)


def module_folders(env: Mapping[str, str]) -> list[str]:
    """The folder that EasyBuild installs module files into, followed by the entries of MODULEPATH."""
    install_folder = os.path.join(install_path('mod'), build_option('suffix_modules_path'))
    module_path = [entry for entry in env.get('MODULEPATH', '').split(':') if entry]
    return [install_folder, *module_path]


@atexit.register
def clean_up() -> None:
    """Remove EasyBuild's temporary folders. A forked worker leaves those of its parent alone."""
    for folder, pid in _temporary_folders.items():
        if os.getpid() == pid:
            shutil.rmtree(folder, ignore_errors=True)


def _locate_eb_script() -> None:
    """EasyBuild finds its easyconfigs relative to the `eb` script, and our command may run without that on PATH."""
    if shutil.which('eb'):
        return
    script = os.path.join(os.path.dirname(sys.executable), 'eb')
    if os.path.exists(script):
        os.environ.setdefault('EB_SCRIPT_PATH', script)


def _set_up(options: Sequence[str], reconfigure: bool = False) -> None:
    tmpdir_variables = {name: os.environ.get(name) for name in ('TMPDIR', 'TEMP', 'TMP')}
    arguments = [*_FIXED_OPTIONS, *options]
    stderr = io.StringIO()
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(stderr):
            _, settings = set_up_configuration(arguments, logfile=os.devnull, testing=True, reconfigure=reconfigure)
    except EasyBuildError as error:
        raise _configuration_error(error.msg) from error
    except SystemExit as error:  # the option parser has printed its reason
        last_line = stderr.getvalue().strip().rpartition('\n')[2]
        raise _configuration_error(last_line) from error

    # EasyBuild has made a temporary folder and pointed the variables at it. Only this process is to use that folder.
    tmpdir = settings[_TMPDIR_INDEX]
    tempfile.tempdir = tmpdir
    _temporary_folders[tmpdir] = os.getpid()
    for name, value in tmpdir_variables.items():
        os.environ.pop(name, None)
        if value is not None:
            os.environ[name] = value


def _configuration_error(reason: str) -> InputError:
    return InputError(f"EasyBuild's configuration: {one_line(reason, 300)}")
