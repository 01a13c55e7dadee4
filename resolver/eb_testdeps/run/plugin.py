"""Get our plugin into the tests' pytest, and our hook into their unittest.

One folder holds a copy of `inside/`, a `pytest11` entry point for it, and its `sitecustomize`. That folder is put on
PYTHONPATH; and on EBPYTHONPREFIXES too, for a command that replaces PYTHONPATH or uses `python -I`.
"""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from eb_testdeps.check.needs.discovery import all_arguments
from eb_testdeps.check.supply.model import Supply
from eb_testdeps.inside.copying import importable_copy
from eb_testdeps.inside.finder import BUILD_VARIABLE
from eb_testdeps.inside.protocol import OBSERVER, PACKAGE, PLUGIN, START_FILE, Build
from eb_testdeps.model.profile import Backend
from eb_testdeps.shell.command import Call, Command
from eb_testdeps.shell.mentions import extends_import_path, may_start_bazel
from eb_testdeps.shell.pytest_args import Arguments
from eb_testdeps.shell.reader import read_command
from eb_testdeps.support.text import joined

_STARTER_SCRIPT = f"""import os, sys
if __name__ == '__main__':
    sys.path.append(os.path.dirname(__file__))
    from {PACKAGE}.pytest_plugin.start import main
    sys.exit(main())
"""


@dataclass(frozen=True)
class Plugin:
    """Our plugin, laid out in a folder as an installed distribution.

    pytest finds an entry point by itself. So a script that drops our folder from $PYTHONPATH still runs, uncounted,
    where a plugin named in $PYTEST_PLUGINS would make it fail.
    """

    folder: Path

    @property
    def starter(self) -> Path:
        """The script that starts pytest for a group."""
        return self.folder / 'eb_testdeps_pytest.py'

    def env_for_group(self, env: Mapping[str, str], root: str, build: Build) -> dict[str, str]:
        """The environment for a group's calls, in which every Python imports the build, even one that a test starts."""
        # Our folder comes first, so that no other `sitecustomize` takes the place of ours.
        python_path = joined(':', str(self.folder), env.get('PYTHONPATH'))
        description = '\n'.join([root, ' '.join(build.packages), ' '.join(build.source_only)])
        return {**env, 'PYTHONPATH': python_path, BUILD_VARIABLE: description}

    def env_for_shell_string(self, env: Mapping[str, str], text: str, cwd: str, supply: Supply) -> dict[str, str]:
        """The environment in which a shell command's calls of pytest and unittest are counted. Bazel's are not."""
        if may_start_bazel(text):
            return dict(env)
        folder = str(self.folder)
        self._lay_out_as_prefix(supply.markers['python_version'])
        python_path = joined(':', env.get('PYTHONPATH'), folder)
        result = {
            **env,
            'EBPYTHONPREFIXES': joined(':', env.get('EBPYTHONPREFIXES'), folder),
            'PYTHONPATH': python_path,
        }

        command = read_command(text, cwd, result)
        paths_of_calls = [call.env.get('PYTHONPATH', python_path) or '' for call in command.calls]
        if not env.get('PYTHONPATH') and extends_import_path(text) and python_path not in paths_of_calls:
            # Without us, `PYTHONPATH=x:$PYTHONPATH` would end in an empty entry, which is the working directory.
            result['PYTHONPATH'] = f':{folder}'

        is_always_importable = not command.opaque and all(folder in path for path in paths_of_calls)
        if _any_call_ignores_entry_points(command, env, supply) and is_always_importable:
            result['PYTEST_PLUGINS'] = joined(',', env.get('PYTEST_PLUGINS'), PLUGIN)
        return result

    def _lay_out_as_prefix(self, python_version: str) -> None:
        """Make the folder fit for $EBPYTHONPREFIXES, which a Python that EasyBuild has built reads even under -I."""
        site_packages = self.folder / f'lib/python{python_version}/site-packages'
        site_packages.mkdir(parents=True, exist_ok=True)
        (site_packages / f'{PACKAGE}.pth').write_text(f'../../..\nimport {PACKAGE}.unittest_hook.entry\n')


@contextlib.contextmanager
def installed_plugin(ledger_folder: Path, backend: Backend | None) -> Iterator[Plugin]:
    """Lay out the plugin for as long as the block runs; in the ledger's folder if possible, which other nodes see."""
    (ledger_folder / START_FILE).touch()
    with importable_copy(ledger_folder) as folder:
        dist_info = folder / f'{PACKAGE}-1.dist-info'
        dist_info.mkdir()
        (dist_info / 'METADATA').write_text(f'Metadata-Version: 2.1\nName: {PACKAGE}\nVersion: 1\n')
        (dist_info / 'entry_points.txt').write_text(f'[pytest11]\n{PLUGIN} = {PLUGIN}\n')
        shutil.copyfile(folder / PACKAGE / 'sitecustomize.py', folder / 'sitecustomize.py')
        if backend:
            shutil.copyfile(backend.observer, folder / PACKAGE / f'{OBSERVER}.py')
        plugin = Plugin(folder)
        plugin.starter.write_text(_STARTER_SCRIPT)
        yield plugin


def ignores_entry_points(call: Call, options: Arguments, env: Mapping[str, str]) -> bool:
    """Whether a call loads only the plugins that are named. `options` are its own with the project's `addopts`."""
    call_env = {**env, **call.env}
    if call_env.get('PYTEST_DISABLE_PLUGIN_AUTOLOAD'):
        return True
    return options.has('--disable-plugin-autoload')


def _any_call_ignores_entry_points(command: Command, env: Mapping[str, str], supply: Supply) -> bool:
    for call in command.calls:
        options = all_arguments(call, env, supply.pytest_major)
        if ignores_entry_points(call, options, env):
            return True
    return False
