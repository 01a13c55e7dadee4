"""What the plugin is told, and how it gets into the tests' Python."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from eb_testdeps import inside
from eb_testdeps.errors import InputError
from eb_testdeps.needs.command import Call, read_command
from eb_testdeps.needs.pytest_args import parse_arguments
from eb_testdeps.needs.pytest_config import find_config

PLUGIN = 'eb_testdeps_plugin'
PLAN_VARIABLE = 'EB_TESTDEPS_PLAN'
_OTHER_RUNNERS = re.compile(r'-m\s*(unittest|nose)|\bnose(tests|2)\b')


@dataclass(frozen=True)
class Choice:
    """The part of a suite to run. Files and ids are named as in the record."""

    #: Ids of tests or of whole files; None for all.
    select: Sequence[str] | None = None
    only_files: Sequence[str] | None = None
    skip_files: Sequence[str] = ()
    #: Ids of tests that are done.
    exclude: Sequence[str] = ()
    #: For a file that several shards share: how many buckets it has ('of'), and ours ('from', 'to').
    parts: Mapping[str, Any] = field(default_factory=dict)
    #: Run just what `deselected_tests` leaves out.
    select_ruled: bool = False


@dataclass(frozen=True)
class Plan:
    root: str
    #: The import name of the software under test.
    package: str
    #: A pattern for the names of the variables to record.
    variables: str
    choice: Choice = Choice()
    deselect: Sequence[str] = ()
    isolate: Sequence[str] = ()
    #: Import the package from its installation, and not from the source.
    pin: bool = False
    #: The variables and cores of each worker; and the cores of a process without workers.
    slots: Sequence[Mapping[str, Any]] = ()
    cpus: Sequence[int] = ()
    keep_going: bool = False
    #: A launcher may start pytest several times at once.
    ranks: bool = False
    #: It is a part of the suite, so a call without tests is no fault.
    partial: bool = False
    #: Change nothing that a test could notice.
    hands_off: bool = False

    def write(self, ledger: Path, run: int) -> Path:
        data = {**vars(self), **vars(self.choice), 'choice': None}
        path = ledger / f'{run}.plan'
        path.write_text(json.dumps({**data, 'run': run, 'ledger': str(ledger), 'plugin': str(plugin_folder(ledger))}))
        return path


def plugin_folder(ledger: Path) -> Path:
    return ledger / 'plugin'


def install_plugin(ledger: Path) -> Path:
    """Lay out the plugin as an installed distribution, and return the script that starts pytest with it.

    pytest finds an entry point by itself. So a command that drops our folder from $PYTHONPATH still runs, uncounted,
    where a plugin named in $PYTEST_PLUGINS would make it fail.
    """
    folder = plugin_folder(ledger)
    for name in (PLUGIN, 'eb_testdeps_process', 'eb_testdeps_selection'):
        inside.copy(f'{name}.py', folder)
    metadata = folder / f'{PLUGIN}-1.dist-info'
    metadata.mkdir(exist_ok=True)
    (metadata / 'METADATA').write_text(f'Metadata-Version: 2.1\nName: {PLUGIN}\nVersion: 1\n')
    (metadata / 'entry_points.txt').write_text(f'[pytest11]\n{PLUGIN} = {PLUGIN}\n')
    return inside.copy('eb_testdeps_pytest.py', folder)


def with_plugin(env: Mapping[str, str], ledger: Path, command: str, cwd: str) -> dict[str, str]:
    """The environment in which a shell string's pytest calls load the plugin."""
    folder = str(plugin_folder(ledger))
    result = {**env, 'PYTHONPATH': ':'.join(filter(None, [env.get('PYTHONPATH'), folder]))}
    read = read_command(command, cwd, result)
    if not read.calls and _OTHER_RUNNERS.search(command):  # any pytest is then one that a test starts
        return dict(env)
    keeps_folder = all(folder in (call.env.get('PYTHONPATH', folder) or '') for call in read.calls)
    if keeps_folder and not read.opaque and any(_ignores_entry_points(call, env) for call in read.calls):
        result['PYTEST_PLUGINS'] = ','.join(filter(None, [env.get('PYTEST_PLUGINS'), PLUGIN]))
    return result


def _ignores_entry_points(call: Call, env: Mapping[str, str]) -> bool:
    variables = {**env, **call.env}
    words = [*call.args, *(variables.get('PYTEST_ADDOPTS') or '').split()]
    with contextlib.suppress(InputError):
        words += find_config(call.view, call.cwd, parse_arguments(call.args)).words('addopts')
    return bool(variables.get('PYTEST_DISABLE_PLUGIN_AUTOLOAD')) or '--disable-plugin-autoload' in words
