"""What the plugin does to the process that it runs in, and what it reads from it."""

from __future__ import annotations

import contextlib
import faulthandler
import hashlib
import importlib.machinery
import os
import re
import signal
import sys
import traceback
from typing import Any, Callable, Collection, NoReturn

PLAN = 'EB_TESTDEPS_PLAN'
SESSION = 'EB_TESTDEPS_SESSION'
#: Runs in a new xdist worker.
ENTER_SLOT = """
import os
slot = channel.receive()
os.environ.update(slot['env'])
if slot['cpus']:
    os.sched_setaffinity(0, slot['cpus'])
"""
_RANK_VARIABLES = (
    ('OMPI_COMM_WORLD_RANK', 'OMPI_COMM_WORLD_SIZE'),
    ('PMI_RANK', 'PMI_SIZE'),
    ('SLURM_PROCID', 'SLURM_STEP_NUM_TASKS'),
    ('FLUX_TASK_RANK', 'FLUX_JOB_SIZE'),
)
_real_exit = os._exit


def try_to(function: Callable[..., object], *args: object) -> bool:
    try:
        function(*args)
    except OSError:
        return False
    return True


def hide_variables(plan: dict[str, Any]) -> dict[str, str]:
    """Take our traces out of the environment, so that a pytest which a test starts is left alone. Returns them."""
    hidden = {name: os.environ.pop(name) for name in (PLAN, SESSION) if name in os.environ}
    for name, separator, ours in (('PYTHONPATH', ':', plan['plugin']), ('PYTEST_PLUGINS', ',', 'eb_testdeps_plugin')):
        parts = os.environ.get(name, '').split(separator)
        if ours in parts:
            hidden[name] = os.environ.pop(name)
            if parts != [ours]:
                os.environ[name] = separator.join(part for part in parts if part != ours)
    return hidden


def digest_of_setting() -> str:
    """The same for calls in the same folder with the same variables."""
    variables = sorted(item for item in os.environ.items() if item[0] not in ('_', 'SHLVL', 'OLDPWD'))
    return hashlib.sha256(ascii((os.getcwd(), variables)).encode()).hexdigest()[:16]


def rank() -> dict[str, int]:
    for own, size in _RANK_VARIABLES:
        if os.environ.get(own, '').isdigit() and os.environ.get(size, '').isdigit() and int(os.environ[size]) > 1:
            return {'rank': int(os.environ[own]), 'size': int(os.environ[size])}
    return {}


class _InstalledFinder:
    """Finds a package where it was installed, although pytest puts the source first on the path.

    What the installation lacks, such as tests that lie inside the package, still comes from the source.
    """

    def __init__(self, name: str, root: str) -> None:
        self._name = name
        self._sources = [os.path.join(root, folder) for folder in ('', 'src', 'lib', 'python')]
        self._folders = [folder for folder in sys.path if not (os.path.realpath(folder) + '/').startswith(root + '/')]

    def find_spec(self, name: str, path: Any = None, target: object = None) -> importlib.machinery.ModuleSpec | None:
        if name.partition('.')[0] != self._name:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, self._folders if path is None else path)
        if spec is None or not spec.origin or spec.submodule_search_locations is None:
            return spec if spec and spec.origin and path is None else None
        twins = [os.path.join(source, *name.split('.')) for source in self._sources]
        places = spec.submodule_search_locations
        places += [twin for twin in twins if os.path.isdir(twin) and twin not in places]
        return spec


def pin_package(plan: dict[str, Any]) -> None:
    if plan['pin']:
        sys.meta_path.insert(0, _InstalledFinder(plan['package'], plan['root']))
        os.environ['PY_IGNORE_IMPORTMISMATCH'] = '1'  # pytest collects a source file, and imports its installed twin


def import_pinned(plan: dict[str, Any], config: Any, path: str) -> None:
    """In importlib mode, pytest would load the package around a test file from the source, past our finder."""
    inside = plan['package'] in os.path.relpath(path, plan['root']).split(os.sep)[:2]
    if plan['pin'] and inside and config.option.importmode == 'importlib':
        with contextlib.suppress(Exception):  # collection will meet the same error
            importlib.import_module(plan['package'])


def keep_last_words(stem: str, config: Any, wrap_exit: bool) -> None:
    """Send what a dying process has to say to files that outlive it."""
    flags = os.O_RDWR | os.O_CREAT
    try:
        stack, terminated, errors = (os.open(stem + suffix, flags, 0o644) for suffix in ('.stack', '.term', '.stderr'))
    except OSError:
        return
    faulthandler.enable(stack)
    faulthandler.register(signal.SIGRTMAX - 1, stack)  # the supervisor sends this before it ends a test that hangs
    faulthandler.register(signal.SIGTERM, terminated, chain=True)
    pid = os.getpid()

    def record_and_exit(status: int) -> NoReturn:
        if os.getpid() == pid:
            frames = reversed(traceback.extract_stack()[:-1])
            lines = (f'  File "{frame.filename}", line {frame.lineno} in {frame.name}\n' for frame in frames)
            try_to(
                os.write,
                stack,
                f'os._exit({status}) (most recent call first):\n{"".join(lines)}'.encode(errors='replace'),
            )
        _real_exit(status)

    if wrap_exit:
        record_and_exit.__module__, record_and_exit.__qualname__ = 'os', '_exit'  # so that it can be pickled
        os._exit = record_and_exit
    # pytest captures stderr into a file without a name. There is no public way to give it one.
    with contextlib.suppress(AttributeError, OSError, ValueError):
        os.dup2(errors, config.pluginmanager.getplugin('capturemanager')._global_capturing.err.tmpfile.fileno(), False)
    os.close(errors)


def worker_status(node: Any) -> dict[str, int]:
    """How an xdist worker ended. Only its parent can know, and execnet has no public way to ask."""
    try:
        worker = node.gateway._io.popen
        return {'pid': worker.pid, 'status': worker.wait(5)}
    except Exception:
        return {}


def observe(plan: dict[str, Any], wanted: Collection[str]) -> dict[str, Any]:
    seen: dict[str, Any] = {}
    if 'variables' in wanted:
        seen['variables'] = {name: value for name, value in os.environ.items() if re.fullmatch(plan['variables'], name)}
    if 'imported' in wanted and (module := sys.modules.get(plan['package'])):
        version, path = (vars(module).get(name) for name in ('__version__', '__file__'))
        seen['imported'] = {'version': version if isinstance(version, str) else None, 'path': path}
    if 'backend' in wanted and (bridge := sys.modules.get('jax._src.xla_bridge')):
        with contextlib.suppress(Exception):  # the public jax.default_backend() would start one
            backend = bridge._default_backend
            seen['backend'] = {
                'platform': str(backend.platform),
                'devices': [str(device.device_kind) for device in backend.local_devices()],
                'errors': dict(getattr(bridge, '_backend_errors', {})),
            }
    return seen
