"""The environment variables of a test process: hide ours from the tests, and notice changes to the others."""

from __future__ import annotations

import os
import re

from .finder import BUILD_VARIABLE
from .protocol import PARENT_VARIABLE, digest_of, without_our_entries

#: The folder on the import path that holds this package.
_PLUGIN_FOLDER = os.path.dirname(os.path.dirname(__file__))
#: Variables that get new values each time, although the command is the same.
_VOLATILE = re.compile(
    r'_|SHLVL|(OLD)?PWD|DISPLAY|XAUTHORITY|DBUS_SESSION_BUS_\w+|(EB_TESTDEPS|COV_CORE|SLURMD?|SRUN|FLUX|PALS|ALPS)_\w+'
    r'|TORCH_SHOW_CPP_STACKTRACES'  # PyTorch's driver sets this for its retries, and it only changes what is printed
)
#: Further variables that get new values each time under an MPI launcher.
_VOLATILE_UNDER_MPI = re.compile(r'(OMPI|OPAL|ORTE|PRTE|PMIX?|HYDRA|HYDI|MPIR)_\w+')
_MPI_RANK_VARIABLES = ('OMPI_COMM_WORLD_RANK', 'PMI_RANK', 'PMIX_RANK')


def hide_our_variables() -> dict[str, str]:
    """Remove our entries from the environment, so that we do not record a test run that a test starts.

    Returns the old values, for restoring them later.
    """
    os.environ.pop(PARENT_VARIABLE, None)
    new_values = without_our_entries(os.environ, _PLUGIN_FOLDER)
    if BUILD_VARIABLE in os.environ:  # a Python that a test starts must import the build too
        new_values.pop('PYTHONPATH', None)

    old_values = {}
    for name, new_value in new_values.items():
        old_values[name] = os.environ.pop(name)
        if new_value is not None:
            os.environ[name] = new_value
    return old_values


def digest_of_variables() -> str:
    """A digest of the environment, without the variables that differ between two runs of the same command."""
    is_under_mpi = any(name in os.environ for name in _MPI_RANK_VARIABLES)
    variables = []
    for name, value in os.environ.items():
        if _VOLATILE.fullmatch(name):
            continue
        if is_under_mpi and _VOLATILE_UNDER_MPI.fullmatch(name):
            continue
        variables.append((name, value))
    return digest_of(sorted(variables))


class VariableWatch:
    """Tells which environment variables have changed.

    This runs twice for each test, so it compares the bytes that `os.environ` stores: decoding them is far slower.
    """

    def __init__(self) -> None:
        self._live: dict[bytes, bytes] = getattr(os.environ, '_data', {})
        self._snapshot = dict(self._live)

    def take_changes(self) -> list[str]:
        """The names of the variables that were set, changed or removed since the last call."""
        if self._live == self._snapshot:
            return []
        previous = self._snapshot
        self._snapshot = dict(self._live)
        names = {os.fsdecode(name) for name, _ in previous.items() ^ self._snapshot.items()}
        names.discard('PYTEST_CURRENT_TEST')  # pytest itself removes this one, if it was inherited
        return sorted(names)
