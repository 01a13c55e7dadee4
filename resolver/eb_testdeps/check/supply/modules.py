"""Load environment modules, and inspect the loaded ones and their installations.

What is loaded is read from the variables that Lmod, Environment Modules and EasyBuild's module files set.
"""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from eb_testdeps.check.supply.model import Package
from eb_testdeps.check.supply.site import LOAD_STATEMENT, SiteModule
from eb_testdeps.model.names import without_version
from eb_testdeps.support.cache import content_stamp, file_stamp
from eb_testdeps.support.errors import InputError, LoadError
from eb_testdeps.support.files import is_within, read_environment, read_text
from eb_testdeps.support.processes import Completed, describe_status, run_briefly
from eb_testdeps.support.text import one_line

#: In seconds.
LOAD_TIMEOUT = 120

#: Values of $EBROOT<NAME> that do not tell a module's files from the system's.
_SYSTEM_ROOTS = ('', '/', '/usr')
_SITE_PACKAGES = re.compile(r'/lib(64)?/python[\d.]+/(site|dist)-packages$')
#: An entry of $EBEXTSLIST<NAME>, such as `pytest-xdist-3.3.1`.
_EXTENSION = re.compile(r'(?P<name>.+?)-(?P<version>\d.*)')
#: The names of modules whose extensions are not Python packages.
_OTHER_LANGUAGE = re.compile('R[/-]|Perl')


class LoadedModules:
    """The modules that are loaded in an environment."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self.names = [name for name in env.get('LOADEDMODULES', '').split(':') if name]
        self._module_files = env.get('_LMFILES_', '').split(':')

        # The software's name is not always the first part of a module's: some schemes put a category in front.
        self._by_variable_name: dict[str, str] = {}
        for name in self.names:
            for part in name.split('/')[:-1]:
                self._by_variable_name[variable_name(part)] = name

        self._by_root: dict[str, str] = {}
        for variable, root in env.items():
            if variable.startswith('EBROOT') and root not in _SYSTEM_ROOTS:
                software = variable.removeprefix('EBROOT')
                self._by_root[os.path.realpath(root)] = self._by_variable_name.get(software, f'${variable}')

        self._owner_cache: dict[str, str | None] = {}

    def roots(self) -> dict[str, str]:
        """The installation folder of each module. It is '' for a module that EasyBuild did not write."""
        roots = {name: root for root, name in self._by_root.items()}
        return {name: roots.get(name, '') for name in self.names}

    def builds(self) -> dict[str, str]:
        """The `installation_id` of each module that EasyBuild has written."""
        return {name: installation_id(root) for name, root in self.roots().items() if root}

    def file_stamps(self) -> list[str]:
        """A stamp for each module file, which changes when that file does."""
        return [file_stamp(path) for path in self._module_files]

    def loaded_by(self, names: Collection[str]) -> set[str]:
        """These modules, and the loaded ones that their files name, directly or not."""
        files = dict(zip(self.names, self._module_files))
        reached = set()
        pending = [name for name in self.names if name in names or without_version(name) in names]
        while pending:
            name = pending.pop()
            if name in reached:
                continue
            reached.add(name)
            text = read_text(files[name])
            loads = LOAD_STATEMENT.findall(text)
            pending += [other for other in self.names if other in text or without_version(other) in loads]
        return reached

    def owner(self, location: str) -> str | None:
        """The name of the module that put a folder on the import path."""
        if location not in self._owner_cache:
            self._owner_cache[location] = self._find_owner(location)
        return self._owner_cache[location]

    def listed(self) -> list[Package]:
        """The Python extensions that the modules list in $EBEXTSLIST<NAME>."""
        packages = []
        for variable, extensions in self._env.items():
            if not variable.startswith('EBEXTSLIST'):
                continue
            module = self._by_variable_name.get(variable.removeprefix('EBEXTSLIST'))
            if module is None or _OTHER_LANGUAGE.match(module):
                continue
            for extension in extensions.split(','):
                match = _EXTENSION.fullmatch(extension)
                if match:
                    packages.append(Package(match['name'], match['version'], owner=f'the module {module}'))
        return packages

    def _find_owner(self, location: str) -> str | None:
        real_location = os.path.realpath(location)
        roots = [root for root in self._by_root if is_within(real_location, root)]
        if roots:
            innermost = max(roots, key=len)
            return self._by_root[innermost]

        # A module that EasyBuild did not write sets no $EBROOT<NAME>, so look for the folder in the module files.
        prefix = _SITE_PACKAGES.sub('', location)
        mention = rf"""({re.escape(location)}|{re.escape(prefix)})(["'\s]|$)"""
        for name, path in zip(self.names, self._module_files):
            with contextlib.suppress(InputError):
                if re.search(mention, read_text(path)):
                    return name
        return None


def variable_name(software: str) -> str:
    """A software name as EasyBuild spells it in $EBROOT<NAME>."""
    return software.replace('+', 'plus').replace('-', 'min').replace('.', '').upper()


def is_loaded(name: str, env: Mapping[str, str]) -> bool:
    """Whether a module is loaded. A name without a version matches any version."""
    loaded = env.get('LOADEDMODULES', '').split(':')
    return name in loaded or name in map(without_version, loaded)


def load(
    tool: str,
    module: SiteModule,
    env: Mapping[str, str],
    extras: Sequence[str] = (),
    swaps: Sequence[str] = (),
    timeout: float = LOAD_TIMEOUT,
) -> dict[str, str]:
    """Purge all modules and load one, in a shell of its own, and return that shell's environment.

    :param tool: The command of Lmod or Environment Modules.
    :param extras: Modules to load before `module`. Any that cannot be loaded is left out.
    :param swaps: Modules to load after `module`, each in place of any loaded version of itself.
    :raises LoadError: If `module` or one of `swaps` cannot be loaded.
    """
    with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as scratch:
        dump = Path(scratch, 'environment')
        lines = list(_load_commands(tool, module, env, extras, swaps))
        lines.append(f'env -0 >{shlex.quote(str(dump))}')
        process = run_briefly(['bash', '-c', '\n'.join(lines)], env, timeout, scratch)
        new_env: dict[str, str] = {}
        if dump.exists():
            new_env = read_environment(dump)

    if process.status is None:
        raise LoadError(f'loading it did not end within {timeout:g} s')
    if not all(is_loaded(name, new_env) for name in (module.chain[-1], *swaps)):
        reason = one_line(_error_message(process) or describe_status(process.status), 300)
        if swaps:
            raise LoadError(f'it cannot be loaded with {", ".join(swaps)}: {reason}')
        raise LoadError(f'it cannot be loaded: {reason}')

    new_env.pop('PWD', None)
    new_env.pop('OLDPWD', None)
    return new_env


def installation_id(root: str) -> str:
    """An id that differs between any two builds, even in the same folder: EasyBuild puts the time into a log's name."""
    logs = Path(root).glob('easybuild/easybuild-*.log*')
    log_names = sorted({log.name.partition('.log')[0] for log in logs})
    return content_stamp(repr((os.path.realpath(root), log_names)).encode())[:12]


def installed_at(root: str) -> float:
    """The time at which EasyBuild finished an installation. Its last step is to fill the `easybuild` folder."""
    return max((path.lstat().st_ctime for path in Path(root).glob('easybuild/*')), default=0.0)


def first_changed_since(root: str, time: float) -> str | None:
    """A file or folder of an installation that has changed since `time`.

    Changes to `__pycache__` do not count, since any import may make them.
    """
    for folder, subfolders, files in os.walk(root):
        if '__pycache__' in subfolders:
            subfolders.remove('__pycache__')
        paths = [os.path.join(folder, name) for name in files]
        for path in (folder, *paths):
            with contextlib.suppress(OSError):
                if os.lstat(path).st_ctime > time and not _was_changed_by_pycache(path):
                    return path
    return None


def _was_changed_by_pycache(path: str) -> bool:
    """Whether a folder last changed when Python made its `__pycache__`, just before writing the first file there."""
    caches = [*Path(path).glob('__pycache__'), *Path(path).glob('__pycache__/*')]
    return any(abs(cache.stat().st_mtime - os.lstat(path).st_ctime) < 1 for cache in caches)


def _load_commands(
    tool: str, module: SiteModule, env: Mapping[str, str], extras: Sequence[str], swaps: Sequence[str]
) -> Iterator[str]:
    """The lines of the bash script for `load`. They define `m` as the `module` command."""
    yield f'm() {{ local code; code=$({shlex.quote(tool)} bash "$@") && eval "$code"; }}'
    if env.get('LOADEDMODULES'):
        yield 'm purge 2>/dev/null'
    for name in module.gateways:
        yield f'm load {shlex.quote(name)}'

    folder = shlex.quote(module.folder)
    yield f'[[ ${{MODULEPATH%%:*}} == {folder} ]] || m use {folder}'
    *parents, short_name = module.chain
    for name in parents:
        yield f'm load {shlex.quote(name)} || exit'

    # One call of the tool is quicker than several, but fails as a whole.
    all_at_once = f'm load {shlex.join([*extras, short_name])} 2>/dev/null'
    one_by_one = [f'm load {shlex.quote(name)} 2>/dev/null' for name in extras]
    one_by_one.append(f'm load {shlex.quote(short_name)}')
    yield f'{all_at_once} || {{ {"; ".join(one_by_one)}; }} || exit'

    for name in swaps:
        # With automatic handling, Environment Modules would also unload all that depends on the old version.
        yield f'MODULES_AUTO_HANDLING=0 m --force unload {shlex.quote(without_version(name))} 2>/dev/null'
        yield f'm load {shlex.quote(name)} || exit'


def _error_message(process: Completed) -> str:
    """The module tool's error on one line, without the advice and the list of modules that Lmod appends."""
    message = process.errors.partition('Please check')[0]
    message = message.partition('While processing')[0]
    return ' '.join(message.split())
