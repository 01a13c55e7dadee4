"""What the plugin reads from the process that it runs in, and how it hides there."""

from __future__ import annotations

import contextlib
import importlib
import os
import re
import resource
import socket
import sys
import uuid
from types import ModuleType
from typing import Any, Callable, Sequence

from .finder import BUILD_VARIABLE
from .protocol import OBSERVER, PARENT_VARIABLE, Plan, Seen, Started, digest_of, without_our_entries

#: The folder on the import path that holds this package.
PLUGIN_FOLDER = os.path.dirname(os.path.dirname(__file__))
_RANK_VARIABLES = (
    ('OMPI_COMM_WORLD_RANK', 'OMPI_COMM_WORLD_SIZE'),
    ('PMI_RANK', 'PMI_SIZE'),
    ('SLURM_PROCID', 'SLURM_STEP_NUM_TASKS'),
    ('FLUX_TASK_RANK', 'FLUX_JOB_SIZE'),
)
#: Variables that get new values each time, although the command is the same: always, and under an MPI launcher.
_VOLATILE = re.compile(
    r'_|SHLVL|(OLD)?PWD|DISPLAY|XAUTHORITY|DBUS_SESSION_BUS_\w+|(EB_TESTDEPS|COV_CORE|SLURMD?|SRUN|FLUX|PALS|ALPS)_\w+'
)
_OF_MPI = re.compile(r'(OMPI|OPAL|ORTE|PRTE|PMIX?|HYDRA|HYDI|MPIR)_\w+')


def new_name(plan: Plan) -> str:
    """What to call this process in the ledger, for one session."""
    return f'{plan.run}-{socket.gethostname().replace(".", "_")}-{os.getpid()}-{uuid.uuid4().hex[:8]}'


def started(plan: Plan, session: str, now: float, arguments: Sequence[str]) -> Started:
    """This process's first event."""
    rank, size = rank_and_size() if plan.ranks else (None, 0)
    return Started(
        run=plan.run,
        session=session,
        pid=os.getpid(),
        host=socket.gethostname(),
        time=now,
        args=arguments,
        setting=digest_of_variables(),
        packages=digest_of_packages(),
        folder=os.getcwd(),
        driver=digest_of((_digest_of_driver(arguments), _limits())),
        is_forked=_command_line(os.getpid()) == _command_line(os.getppid()),
        rank=rank,
        size=size,
        stdin=_stdin() if rank is None else '',  # a launcher makes a new pipe each time
    )


def testing_mark(plan: Plan, pid: int) -> str:
    """The path of a file that is there while that process of this host runs a unittest suite."""
    return os.path.join(plan.ledger, f'{socket.gethostname()}-{pid}.testing')


def is_started_by_a_test(plan: Plan) -> bool:
    """A test file may have copied our variables when it was imported, which is before unittest lets us hide them."""
    return any(os.path.exists(testing_mark(plan, pid)) for pid in ancestors())


def _status(pid: int) -> list[bytes]:
    """The fields of /proc/PID/stat after the program's name."""
    with open(f'/proc/{pid}/stat', 'rb') as file:
        return file.read().rpartition(b')')[2].split()


def ancestors() -> list[int]:
    """This process, its parent, and so on."""
    pids = [os.getpid()]
    with contextlib.suppress(OSError):
        while (parent := int(_status(pids[-1])[1])) > 1:
            pids.append(parent)
    return pids


def lasting_id(pid: int) -> str:
    """A name for a process of this host that no later one gets, although it may get the same number."""
    try:
        return f'{socket.gethostname()}-{pid}-{int(_status(pid)[19])}'
    except OSError:
        return ''


def _digest_of_driver(arguments: Sequence[str]) -> str:
    """Of the words on this process's command line that it has not passed on, as `gpu` in `python run.py gpu`."""
    program = os.path.basename(os.path.dirname(sys.argv[0]) if sys.argv[0].endswith('__main__.py') else sys.argv[0])
    if re.fullmatch(r'py\.?test[-\d.]*', program):
        return ''
    return digest_of([word for word in _command_line(os.getpid())[1:] if word not in arguments])


def _command_line(pid: int) -> list[str]:
    try:
        with open(f'/proc/{pid}/cmdline', 'rb') as file:
            return os.fsdecode(file.read()).split('\0')
    except OSError:
        return []


def _stdin() -> str:
    try:
        return os.readlink('/proc/self/fd/0')
    except OSError:
        return ''


def _limits() -> list[object]:
    """What `taskset` and `ulimit` set. Only the number of cores counts, as a launcher may choose others each time."""
    kinds = (getattr(resource, f'RLIMIT_{name}') for name in ('AS', 'DATA', 'NOFILE', 'NPROC', 'STACK'))
    return [len(os.sched_getaffinity(0)), *map(resource.getrlimit, kinds)]


def unset_variables(plan: Plan) -> None:
    """Take out those that a try of `triage` is to go without."""
    for name in plan.choice.unset:
        os.environ.pop(name, None)


def hide_variables() -> dict[str, str]:
    """Take our traces out of the environment, so that the tests which a test starts are left alone. Returns them."""
    os.environ.pop(PARENT_VARIABLE, None)
    rests = without_our_entries(os.environ, PLUGIN_FOLDER)
    if BUILD_VARIABLE in os.environ:  # a Python that a test starts must import the build too
        rests.pop('PYTHONPATH', None)
    hidden = {name: os.environ.pop(name) for name in rests}
    os.environ.update({name: rest for name, rest in rests.items() if rest is not None})
    return hidden


class VariableWatch:
    """Tells which variables have changed. It reads what `os.environ` stores, since decoding that is far slower."""

    def __init__(self) -> None:
        self._now: dict[bytes, bytes] = getattr(os.environ, '_data', {})
        self._before = dict(self._now)

    def changes(self) -> list[str]:
        """The names of those that were set, changed or removed since the last call."""
        if self._now == self._before:
            return []
        before, self._before = self._before, dict(self._now)
        names = {os.fsdecode(name) for name, _ in before.items() ^ self._before.items()}
        return sorted(names - {'PYTEST_CURRENT_TEST'})  # pytest itself removes that, if it was inherited


def digest_of_variables() -> str:
    """The same for calls with the same environment."""
    is_launched = any(name in os.environ for name in ('OMPI_COMM_WORLD_RANK', 'PMI_RANK', 'PMIX_RANK'))
    steady = (name for name in os.environ if not _VOLATILE.fullmatch(name))
    return digest_of(
        sorted((name, os.environ[name]) for name in steady if not (is_launched and _OF_MPI.fullmatch(name)))
    )


def digest_of_packages() -> str:
    """The same for calls in the same Python with the same flags, and the same versions of the same packages."""
    installed: list[str] = []
    for folder in dict.fromkeys(sys.path):
        with contextlib.suppress(OSError):
            if os.path.realpath(folder) != os.getcwd():  # a build leaves its own metadata in the source
                installed += sorted(name for name in os.listdir(folder) if name.endswith(('.dist-info', '.egg-info')))
    return digest_of((sys.prefix, sys.version, sys.flags, sys.warnoptions, sys._xoptions, installed))


def rank_and_size() -> tuple[int | None, int]:
    """This process's rank, and how many there are, if a launcher has started several."""
    for own, size in _RANK_VARIABLES:
        if os.environ.get(own, '').isdigit() and os.environ.get(size, '').isdigit() and int(os.environ[size]) > 1:
            return int(os.environ[own]), int(os.environ[size])
    return None, 0


def attribute_of(module: object, name: str) -> str | None:
    """A module's own attribute, if it is a string. This runs none of its code, and wakes no lazy module."""
    if not issubclass(type(module), ModuleType):  # sys.modules may hold anything
        return None
    value = object.__getattribute__(module, '__dict__').get(name)
    return value if type(value) is str else None


class Observer:
    """Notes what the tests see, each thing once. It imports nothing of theirs."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._fault: str | None = None
        self._unseen: dict[str, Callable[[], Any]] = {'variables': self._variables, 'imported': self._imported}
        if plan.has_observer:
            self._observe_backend = importlib.import_module(f'.{OBSERVER}', __package__).observe
            self._unseen.update(backend=self._backend, observer_fault=lambda: self._fault)

    def news(self) -> Seen | None:
        """What has come into view since the last time."""
        found = {name: value for name, look in self._unseen.items() if (value := look()) is not None}
        for name in found:
            del self._unseen[name]
        return Seen(**found) if found else None

    def _variables(self) -> dict[str, Any] | None:
        return self._plan.variables.pick(os.environ)

    def _imported(self) -> dict[str, Any] | None:
        module = sys.modules.get(self._plan.package)
        if module is None:
            return None
        return {'version': attribute_of(module, '__version__'), 'path': attribute_of(module, '__file__')}

    def _backend(self) -> dict[str, Any] | None:
        try:
            seen = self._observe_backend()
            return seen and {
                'platform': str(seen['platform']),
                'devices': [str(device) for device in seen.get('devices', ())],
                'errors': {str(name): str(text) for name, text in seen.get('errors', {}).items()},
            }
        except Exception as error:  # a test may have mocked what it looks at, so it is asked again
            self._fault = repr(error)
            return None
