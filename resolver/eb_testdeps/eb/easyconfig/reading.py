"""The two ways to read an easyconfig: by EasyBuild's `EasyConfig`, or many times faster, as it is written.

The forms that we take an easyconfig's parameters to have. EasyBuild cannot build with any other.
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
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from easybuild.framework.easyconfig.default import DEFAULT_CONFIG
from easybuild.framework.easyconfig.easyconfig import process_easyconfig
from easybuild.framework.easyconfig.format.pyheaderconfigobj import build_easyconfig_constants_dict
from easybuild.framework.easyconfig.parser import ALTERNATIVE_EASYCONFIG_PARAMETERS
from easybuild.tools.build_log import EasyBuildError

from eb_testdeps.check.supply.recipe import flat_dependencies
from eb_testdeps.support.errors import InputError, about
from eb_testdeps.support.files import read_bytes
from eb_testdeps.support.shapes import NOTHING, Fields, ListOf, MapOf, Row, check_shape
from eb_testdeps.support.text import one_line

_TEXT = (str, NOTHING)
_TOOLCHAIN = Fields({'name': str, 'version': str}, required=('name', 'version'))
_SOURCE = (str, Fields({'filename': _TEXT}), Row([str, object], needed=1))
_PATCH = (str, Fields({'name': str}, required=('name',)), Row([str, object], needed=1))
#: What the whole easyconfig, an extension and a component may each have.
_OF_ANY_PART = {
    'easyblock': str,
    'sources': (ListOf(_SOURCE), Fields({'filename': _TEXT}), str),
    'patches': ListOf(_PATCH),
    'skipsteps': (ListOf(str), str),
}
_OPTIONS = Fields(_OF_ANY_PART, may_be_empty=True)
_PARTS = ListOf((str, Row([str, object, _OPTIONS], needed=1)))
_DEPENDENCY = (
    Row([str, object, object, (_TOOLCHAIN, Row([str, str], needed=2), bool, NOTHING)], needed=2),
    Fields({'name': _TEXT}, required=('name', 'version')),
)
_EASYCONFIG = Fields(
    {
        **_OF_ANY_PART,
        'name': str,
        'toolchain': _TOOLCHAIN,
        'dependencies': ListOf(object),
        'builddependencies': ListOf(object),
        'multi_deps': MapOf(ListOf(str)),
        'exts_list': _PARTS,
        'exts_defaultclass': str,
        'exts_default_options': _OPTIONS,
        'components': _PARTS,
        'default_easyblock': str,
        'default_component_specs': _OPTIONS,
    },
    required=('name', 'version', 'toolchain'),
    may_be_empty=True,
)


def check_parameters(path: str, parameters: Mapping[str, Any]) -> None:
    """Raise InputError, with the file and the parameter, if one has another form."""
    with about(f'{path}: not a valid easyconfig'):
        check_shape(parameters, _EASYCONFIG, '')
        for key in ('dependencies', 'builddependencies'):
            check_shape(flat_dependencies(parameters, key), ListOf(_DEPENDENCY), key)


#: An easyconfig is a Python program, and so may never end.
MAX_SECONDS = 5

_constants: Callable[[], dict[str, Any]] = functools.cache(build_easyconfig_constants_dict)


@contextlib.contextmanager
def _time_limit() -> Iterator[None]:
    """Limit the CPU time of an easyconfig's code."""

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
    """Keep EasyBuild from printing, as it does when it searches the robot path. Standard output is for our results."""
    return contextlib.redirect_stdout(io.StringIO())


def read_parameters(path: str, content: bytes | None = None) -> dict[str, Any]:
    """Execute an easyconfig, or other `content` for it, as EasyBuild does. Templates stay, and no hook is run."""
    source = _source(path, read_bytes(path) if content is None else content)
    constants = {name: copy.copy(value) for name, value in _constants().items()}
    namespace = {**constants, '__builtins__': builtins}
    try:
        with _time_limit(), warnings.catch_warnings(), quietly():
            warnings.simplefilter('ignore')
            exec(compile(source, path, 'exec'), namespace)
    except (Exception, SystemExit) as error:
        reason = f'{type(error).__name__}: {getattr(error, "msg", error)}'
        raise InputError(f'{path}:{_line_of(error, path)}: not a valid easyconfig: {one_line(reason)}') from error
    own = {name: value for name, value in namespace.items() if name not in constants}
    parameters = {ALTERNATIVE_EASYCONFIG_PARAMETERS.get(name, name): value for name, value in own.items()}
    check_parameters(path, parameters)
    return parameters


def _source(path: str, content: bytes) -> str:
    """EasyBuild reads plain UTF-8 alone."""
    advice = 'EasyBuild cannot read it; save it as UTF-8, without a byte order mark'
    try:
        source = content.decode()
    except UnicodeDecodeError as error:
        line = content.count(b'\n', 0, error.start) + 1
        raise InputError(f'{path}:{line}: {advice}') from error
    if source.startswith('\ufeff') or '\0' in source:
        raise InputError(f'{path}:1: {advice}')
    return source


def _line_of(error: BaseException, path: str) -> int:
    """Where in the easyconfig an error was raised."""
    if isinstance(error, SyntaxError):
        return error.lineno or 1
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
    return next(reversed(lines), None) or 1


def parse_with_easybuild(path: str) -> Any:
    """EasyBuild's own `EasyConfig`, on which the site's hooks have run."""
    try:
        with quietly():
            return process_easyconfig(path, validate=False, parse_only=True)[0]['ec']
    except (Exception, SystemExit) as error:  # EasyBuild lets all kinds through for a parameter of the wrong type
        read_parameters(path)  # where it can, this names the line or the parameter
        reason = error.msg.rpartition(f'{path}: ')[2] if isinstance(error, EasyBuildError) else repr(error)
        raise InputError(f'{path}: EasyBuild cannot read it: {one_line(reason, 300)}') from error


def parameters_of(parsed: Any) -> dict[str, Any]:
    """The parameters of an `EasyConfig`, without templates filled in."""
    return {name: parsed.get_ref(name) for name in {*DEFAULT_CONFIG, *parsed.extra_options}}
