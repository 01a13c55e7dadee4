"""How our plugin gets into the tests' pytest, and our hook into their unittest.

One folder holds a copy of `inside/`, a `pytest11` entry point for it, and its `sitecustomize`. PYTHONPATH leads to that
folder. For a command that replaces PYTHONPATH or uses `python -I`, so does EBPYTHONPREFIXES.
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
from eb_testdeps.inside.protocol import OBSERVER, PACKAGE, PLUGIN, START_FILE, Build, without_our_entries
from eb_testdeps.model.profile import Backend
from eb_testdeps.run.environment import changed
from eb_testdeps.shell.command import Call
from eb_testdeps.shell.mentions import extends_import_path
from eb_testdeps.shell.pytest_args import Arguments
from eb_testdeps.shell.reader import read_command
from eb_testdeps.support.text import joined

_STARTER = f"""import os, sys
if __name__ == '__main__':
    sys.path.append(os.path.dirname(__file__))
    from {PACKAGE}.pytest_plugin.start import main
    sys.exit(main())
"""


@dataclass(frozen=True)
class Plugin:
    """The plugin, laid out as an installed distribution.

    pytest finds an entry point by itself. So a script that drops our folder from $PYTHONPATH still runs, uncounted,
    where a plugin named in $PYTEST_PLUGINS would make it fail.
    """

    folder: Path

    @property
    def starter(self) -> Path:
        """The script that starts a composed pytest call."""
        return self.folder / 'eb_testdeps_pytest.py'

    def for_group(self, env: Mapping[str, str], root: str, build: Build) -> dict[str, str]:
        """The environment of a composed call. Every Python imports the build, even one that a test starts.

        Our folder comes first, so that no other `sitecustomize` takes the place of ours.
        """
        path = joined(':', str(self.folder), env.get('PYTHONPATH'))
        description = '\n'.join([root, ' '.join(build.packages), ' '.join(build.source_only)])
        return {**env, 'PYTHONPATH': path, BUILD_VARIABLE: description}

    def for_shell_string(self, env: Mapping[str, str], text: str, cwd: str, supply: Supply) -> dict[str, str]:
        """The environment in which a shell string's calls of pytest and unittest are counted."""
        result = self._as_prefix(env, supply.markers['python_version'])
        result['PYTHONPATH'] = joined(':', env.get('PYTHONPATH'), str(self.folder))
        command = read_command(text, cwd, result)
        paths = [call.env.get('PYTHONPATH', result['PYTHONPATH']) or '' for call in command.calls]
        keeps_folder = all(str(self.folder) in path for path in paths)
        if not env.get('PYTHONPATH') and extends_import_path(text) and result['PYTHONPATH'] not in paths:
            # Without us, `PYTHONPATH=x:$PYTHONPATH` would end in an empty entry, which is the working directory.
            result['PYTHONPATH'] = f':{self.folder}'
        must_be_named = any(
            ignores_entry_points(call, all_arguments(call, env, supply.pytest_major), env) for call in command.calls
        )
        if must_be_named and keeps_folder and not command.opaque:
            result['PYTEST_PLUGINS'] = joined(',', env.get('PYTEST_PLUGINS'), PLUGIN)
        return result

    def without_us(self, env: Mapping[str, str]) -> dict[str, str]:
        """An environment without what leads to us, whatever has been added to those variables since."""
        rests = without_our_entries(env, str(self.folder))
        return changed(env, {name: rest or None for name, rest in rests.items()})

    def _as_prefix(self, env: Mapping[str, str], python_version: str) -> dict[str, str]:
        """A Python that EasyBuild has built reads $EBPYTHONPREFIXES, even under -I or with another $PYTHONPATH."""
        packages = self.folder / f'lib/python{python_version}/site-packages'
        packages.mkdir(parents=True, exist_ok=True)
        (packages / f'{PACKAGE}.pth').write_text(f'../../..\nimport {PACKAGE}.unittest_hook.entry\n')
        return {**env, 'EBPYTHONPREFIXES': joined(':', env.get('EBPYTHONPREFIXES'), str(self.folder))}


@contextlib.contextmanager
def installed_plugin(ledger: Path, backend: Backend | None) -> Iterator[Plugin]:
    """Lay out the plugin; in the ledger's folder if it can be, because the ranks on other nodes see that one."""
    (ledger / START_FILE).touch()
    with importable_copy(ledger) as folder:
        metadata = folder / f'{PACKAGE}-1.dist-info'
        metadata.mkdir()
        (metadata / 'METADATA').write_text(f'Metadata-Version: 2.1\nName: {PACKAGE}\nVersion: 1\n')
        (metadata / 'entry_points.txt').write_text(f'[pytest11]\n{PLUGIN} = {PLUGIN}\n')
        shutil.copyfile(folder / PACKAGE / 'sitecustomize.py', folder / 'sitecustomize.py')
        if backend:
            shutil.copyfile(backend.observer, folder / PACKAGE / f'{OBSERVER}.py')
        plugin = Plugin(folder)
        plugin.starter.write_text(_STARTER)
        yield plugin


def ignores_entry_points(call: Call, options: Arguments, env: Mapping[str, str]) -> bool:
    """Whether a call loads only the plugins that are named. `options` are its own with those of the project."""
    if {**env, **call.env}.get('PYTEST_DISABLE_PLUGIN_AUTOLOAD'):
        return True
    return options.has('--disable-plugin-autoload')
