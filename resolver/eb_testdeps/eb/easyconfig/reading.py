"""Get the parameters out of an easyconfig file: through EasyBuild's parser, or many times faster by executing it.

A file that cannot be read gives an InputError that names it.
"""

from __future__ import annotations

import builtins
import contextlib
import copy
import functools
import io
import signal
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from easybuild.framework.easyconfig.default import DEFAULT_CONFIG
from easybuild.framework.easyconfig.easyconfig import process_easyconfig
from easybuild.framework.easyconfig.format.pyheaderconfigobj import build_easyconfig_constants_dict
from easybuild.framework.easyconfig.parser import ALTERNATIVE_EASYCONFIG_PARAMETERS
from easybuild.tools.build_log import EasyBuildError

from eb_testdeps.eb.easyconfig.validation import validate_parameters
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import read_bytes
from eb_testdeps.support.text import one_line

#: An easyconfig is a Python program, and so may never end.
_MAX_CPU_SECONDS = 5

_easyconfig_constants: Callable[[], dict[str, Any]] = functools.cache(build_easyconfig_constants_dict)


def read_parameters(path: str, content: bytes | None = None) -> dict[str, Any]:
    """Execute an easyconfig, or `content` in its place. Templates stay unresolved, and no hook runs."""
    if content is None:
        content = read_bytes(path)
    source = _decode(path, content)
    # An easyconfig may change a constant that is a list or a dictionary, and the next one must not see that.
    constants = {name: copy.copy(value) for name, value in _easyconfig_constants().items()}
    namespace = {**constants, '__builtins__': builtins}
    try:
        with _cpu_time_limit(), warnings.catch_warnings(), quietly():
            warnings.simplefilter('ignore')
            exec(compile(source, path, 'exec'), namespace)
    except (Exception, SystemExit) as error:
        reason = f'{type(error).__name__}: {getattr(error, "msg", error)}'
        raise InputError(f'{path}:{_error_line(error, path)}: not a valid easyconfig: {one_line(reason)}') from error

    parameters = {}
    for name, value in namespace.items():
        if name not in constants:
            parameters[ALTERNATIVE_EASYCONFIG_PARAMETERS.get(name, name)] = value
    validate_parameters(path, parameters)
    return parameters


def parse_with_easybuild(path: str) -> Any:
    """EasyBuild's own `EasyConfig` for a file, after the site's hooks have run on it."""
    try:
        with quietly():
            return process_easyconfig(path, validate=False, parse_only=True)[0]['ec']
    except (Exception, SystemExit) as error:  # EasyBuild lets all kinds through for a parameter of the wrong type
        read_parameters(path)  # if this fails too, its error is better: it names the line or the parameter
        reason = repr(error)
        if isinstance(error, EasyBuildError):
            reason = error.msg.rpartition(f'{path}: ')[2]
        raise InputError(f'{path}: EasyBuild cannot read it: {one_line(reason, 300)}') from error


def parameters_of(parsed: Any) -> dict[str, Any]:
    """The parameters of an `EasyConfig`, with templates unresolved."""
    return {name: parsed.get_ref(name) for name in {*DEFAULT_CONFIG, *parsed.extra_options}}


def quietly() -> contextlib.AbstractContextManager[io.StringIO]:
    """Keep EasyBuild from printing, as it does when it searches the robot path. Standard output is for our results."""
    return contextlib.redirect_stdout(io.StringIO())


def _decode(path: str, content: bytes) -> str:
    """Decode an easyconfig as strictly as EasyBuild does, which reads only plain UTF-8."""
    advice = 'EasyBuild cannot read it; save it as UTF-8, without a byte order mark'
    try:
        source = content.decode()
    except UnicodeDecodeError as error:
        line = content.count(b'\n', 0, error.start) + 1
        raise InputError(f'{path}:{line}: {advice}') from error
    if source.startswith('\ufeff') or '\0' in source:
        raise InputError(f'{path}:1: {advice}')
    return source


@contextlib.contextmanager
def _cpu_time_limit() -> Iterator[None]:
    """Raise TimeoutError in a block that computes for too long. Only the main thread can have a signal handler."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def raise_timeout(*_: object) -> None:
        raise TimeoutError(f'it runs for more than {_MAX_CPU_SECONDS} s')

    previous_handler = signal.signal(signal.SIGVTALRM, raise_timeout)
    signal.setitimer(signal.ITIMER_VIRTUAL, _MAX_CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous_handler)


def _error_line(error: BaseException, path: str) -> int:
    """The line of the easyconfig at which an error was raised; 1 if that is not known."""
    if isinstance(error, SyntaxError):
        return error.lineno or 1
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.filename == path:
            return frame.lineno or 1
    return 1
