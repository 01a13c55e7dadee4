"""Read easyconfigs many times faster than `EasyConfig` does, where the parameters as written are enough."""

from __future__ import annotations

import builtins
import contextlib
import functools
import io
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from easybuild.easyblocks import VERSION as EASYBLOCKS_VERSION
from easybuild.framework.easyconfig.easyconfig import get_easyblock_class
from easybuild.framework.easyconfig.format.pyheaderconfigobj import build_easyconfig_constants_dict
from easybuild.framework.easyconfig.parser import ALTERNATIVE_EASYCONFIG_PARAMETERS
from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.config import build_option
from easybuild.tools.systemtools import pick_dep_version

from eb_testdeps.errors import InputError
from eb_testdeps.files import read_text
from eb_testdeps.progress import Counting
from eb_testdeps.supply.index import Index, load_index
from eb_testdeps.supply.recipe import Recipe, summarise
from eb_testdeps.words import one_line

#: An easyconfig is a Python program, and so may never end.
MAX_SECONDS = 5

_constants: Callable[[], dict[str, Any]] = functools.cache(build_easyconfig_constants_dict)


@contextlib.contextmanager
def _time_limit() -> Iterator[None]:
    def expire(*_: object) -> None:
        raise TimeoutError(f'it runs for more than {MAX_SECONDS} s')

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGVTALRM, expire)
    signal.setitimer(signal.ITIMER_VIRTUAL, MAX_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def quietly() -> contextlib.AbstractContextManager[io.StringIO]:
    """EasyBuild prints as it searches the robot path, but standard output is for our results."""
    return contextlib.redirect_stdout(io.StringIO())


def read_parameters(path: str, text: str | None = None) -> dict[str, Any]:
    """Execute an easyconfig, as EasyBuild does. Templates are left as they are, and no hook is run."""
    source = read_text(path) if text is None else text
    constants = {
        name: value.copy() if isinstance(value, (dict, list)) else value for name, value in _constants().items()
    }
    namespace = {**constants, '__builtins__': builtins}
    try:
        with _time_limit(), warnings.catch_warnings(), quietly():
            warnings.simplefilter('ignore')
            exec(compile(source, path, 'exec'), namespace)
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        line = error.lineno if isinstance(error, SyntaxError) else next(reversed(lines), None)
        reason = f'{type(error).__name__}: {getattr(error, "msg", error)}'
        raise InputError(f'{path}:{line or 1}: not a valid easyconfig: {one_line(reason)}') from error
    parameters = {ALTERNATIVE_EASYCONFIG_PARAMETERS.get(k, k): v for k, v in namespace.items() if k not in constants}
    for name in ('name', 'version', 'toolchain'):
        if name not in parameters:
            raise InputError(f'{path}: not a valid easyconfig: it sets no {name}')
    return parameters


@contextlib.contextmanager
def well_formed(path: str) -> Iterator[None]:
    """For code that takes an easyconfig's parameters to have the types that EasyBuild demands."""
    try:
        yield
    except (TypeError, KeyError, IndexError, AttributeError, ValueError) as error:
        reason = f'a parameter has the wrong form ({type(error).__name__}: {one_line(str(error), 80)})'
        raise InputError(f'{path}: not a valid easyconfig: {reason}') from error
    except EasyBuildError as error:
        raise InputError(f'{path}: {one_line(error.msg, 300)}') from error


@functools.cache
def easyblock_class(easyblock: str | None, name: str) -> Any:
    """None if there is none."""
    try:
        return get_easyblock_class(easyblock, name=name, error_on_failed_import=False, error_on_missing_easyblock=False)
    except (EasyBuildError, SystemExit):
        return None


def kind_of(easyblock: str | None, name: str) -> str | None:
    """See `supply.recipe.KindOf`."""
    found = easyblock_class(easyblock, '' if easyblock else name) if easyblock or name else None
    if found is None:
        return None
    bases = {base.__name__ for base in found.__mro__}
    return 'package' if 'PythonPackage' in bases else 'bundle' if bases & {'PythonBundle', 'EB_Python'} else ''


def read_recipe(path: str) -> Recipe:
    with well_formed(path):
        return summarise(path, read_parameters(path), kind_of)


def version_for_this_machine(version: Any) -> Any:
    """A dependency's version may be given by architecture; False means that there is no such dependency here."""
    return pick_dep_version(version) if isinstance(version, dict) else version


def robot_path() -> list[str]:
    return list(build_option('robot_path') or ())


@functools.cache
def robot_index(all_cores: bool = False) -> Index:
    scope = f'{EASYBLOCKS_VERSION}{build_option("include_easyblocks", default="")}'
    with Counting(sys.stderr, 'indexing easyconfigs') as progress:
        return load_index(robot_path(), read_recipe, scope, progress, all_cores)
