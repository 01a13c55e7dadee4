"""The loaded modules, from the variables that Lmod, Environment Modules and EasyBuild's module files set.

Load a module in a process of its own, and read the environment that it gives.
"""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from eb_testdeps.check.supply.model import Package
from eb_testdeps.check.supply.site import SiteModule
from eb_testdeps.model.names import without_version
from eb_testdeps.support.cache import content_stamp, file_stamp
from eb_testdeps.support.errors import InputError, LoadError
from eb_testdeps.support.files import is_within, read_environment, read_text
from eb_testdeps.support.processes import describe_status, run_briefly
from eb_testdeps.support.text import one_line


def variable_name(software: str) -> str:
    """A software name as it stands in $EBROOT..."""
    return software.replace('+', 'plus').replace('-', 'min').replace('.', '').upper()


def installation_id(root: str) -> str:
    """Differs between any two builds, even in one folder: EasyBuild names its logs by the time."""
    logs = sorted({log.name.partition('.log')[0] for log in Path(root).glob('easybuild/easybuild-*.log*')})
    return content_stamp(repr((os.path.realpath(root), logs)).encode())[:12]


def installed_at(root: str) -> float:
    """When EasyBuild has last touched an installation, which it ends by writing its own folder there."""
    return max((path.lstat().st_ctime for path in Path(root).glob('easybuild/*')), default=0.0)


def first_changed_since(root: str, time: float) -> str | None:
    """A file or folder of an installation that has changed since then. Any import may write Python's caches."""
    for folder, subfolders, files in os.walk(root):
        subfolders[:] = [name for name in subfolders if name != '__pycache__']
        for path in (folder, *(os.path.join(folder, name) for name in files)):
            with contextlib.suppress(OSError):
                if os.lstat(path).st_ctime > time and not _has_only_got_a_cache(path):
                    return path
    return None


def _has_only_got_a_cache(path: str) -> bool:
    """A folder changes when the first import makes its `__pycache__`, just before the first file in that."""
    caches = [*Path(path).glob('__pycache__'), *Path(path).glob('__pycache__/*')]
    return any(abs(cache.stat().st_mtime - os.lstat(path).st_ctime) < 1 for cache in caches)


class LoadedModules:
    """The modules that are loaded in an environment."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self.names = [name for name in env.get('LOADEDMODULES', '').split(':') if name]
        # The software's name is not always the first part of a module's: some schemes put a category in front.
        self._by_variable = {variable_name(part): name for name in self.names for part in name.split('/')[:-1]}
        self._roots = {
            os.path.realpath(root): self._by_variable.get(variable[6:], f'${variable}')
            for variable, root in env.items()
            if variable.startswith('EBROOT') and root not in ('', '/', '/usr')
        }
        self._owners: dict[str, str | None] = {}

    def roots(self) -> dict[str, str]:
        """The folder of each module's software; empty for one that EasyBuild did not write."""
        known = {name: root for root, name in self._roots.items()}
        return {name: known.get(name, '') for name in self.names}

    def builds(self) -> dict[str, str]:
        """The `installation_id` of each module that EasyBuild has written."""
        return {name: installation_id(root) for name, root in self.roots().items() if root}

    def file_stamps(self) -> list[str]:
        """These change with the module files."""
        return [file_stamp(path) for path in self._env.get('_LMFILES_', '').split(':')]

    def owner(self, location: str) -> str | None:
        """The module that put a folder on the import path."""
        if location not in self._owners:
            roots = [root for root in self._roots if is_within(os.path.realpath(location), root)]
            self._owners[location] = self._roots[max(roots, key=len)] if roots else self._mentioning(location)
        return self._owners[location]

    def _mentioning(self, location: str) -> str | None:
        """For a module that EasyBuild did not write."""
        prefix = re.sub(r'/lib(64)?/python[\d.]+/(site|dist)-packages$', '', location)
        for name, path in zip(self.names, self._env.get('_LMFILES_', '').split(':')):
            with contextlib.suppress(InputError):
                if re.search(rf"""({re.escape(location)}|{re.escape(prefix)})(["'\s]|$)""", read_text(path)):
                    return name
        return None

    def listed(self) -> list[Package]:
        """The extensions that the modules say they bring."""
        found = []
        for variable, value in self._env.items():
            if variable.startswith('EBEXTSLIST') and (owner := self._by_variable.get(variable[10:])):
                entries = filter(None, (re.fullmatch(r'(.+?)-(\d.*)', entry) for entry in value.split(',')))
                if not re.match('R[/-]|Perl', owner):
                    found += [Package(entry[1], entry[2], owner=f'the module {owner}') for entry in entries]
        return found


LOAD_TIMEOUT = 120


def load(
    tool: str,
    module: SiteModule,
    env: Mapping[str, str],
    extras: Sequence[str] = (),
    swaps: Sequence[str] = (),
    timeout: float = LOAD_TIMEOUT,
) -> dict[str, str]:
    """The environment with only that module loaded. Raises LoadError if it, or one of `swaps`, cannot be.

    Before it come its gateways, and those of `extras` that can be loaded. After it, each of `swaps` takes the place of
    any module of the same name.
    """
    with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as scratch:
        dump = Path(scratch, 'environment')
        lines = [*_script(tool, module, env, extras, swaps), f'env -0 >{shlex.quote(str(dump))}']
        finished = run_briefly(['bash', '-c', '\n'.join(lines)], env, timeout, scratch)
        loaded = read_environment(dump) if dump.exists() else {}
    if finished.status is None:
        raise LoadError(f'loading it did not end within {timeout:g} s')
    if not all(is_loaded(name, loaded) for name in (module.chain[-1], *swaps)):
        said = ' '.join(finished.errors.partition('Please check')[0].partition('While processing')[0].split())
        how = f' with {", ".join(swaps)}' if swaps else ''
        raise LoadError(f'it cannot be loaded{how}: {one_line(said or describe_status(finished.status), 300)}')
    return {name: value for name, value in loaded.items() if name not in ('PWD', 'OLDPWD')}


def is_loaded(name: str, env: Mapping[str, str]) -> bool:
    """Whether a module is. A name without a version stands for any."""
    return any(name in (each, without_version(each)) for each in env.get('LOADEDMODULES', '').split(':'))


def _script(
    tool: str, module: SiteModule, env: Mapping[str, str], extras: Sequence[str], swaps: Sequence[str]
) -> Iterator[str]:
    *parents, last = module.chain
    yield f'm() {{ local code; code=$({shlex.quote(tool)} bash "$@") && eval "$code"; }}'
    if env.get('LOADEDMODULES'):
        yield 'm purge 2>/dev/null'
    yield from (f'm load {shlex.quote(name)}' for name in module.gateways)
    folder = shlex.quote(module.folder)
    yield f'[[ ${{MODULEPATH%%:*}} == {folder} ]] || m use {folder}'
    yield from (f'm load {shlex.quote(name)} || exit' for name in parents)
    one_by_one = [*(f'm load {shlex.quote(name)} 2>/dev/null' for name in extras), f'm load {shlex.quote(last)}']
    # One call of the tool is quicker than several, but fails as a whole.
    yield f'm load {shlex.join([*extras, last])} 2>/dev/null || {{ {"; ".join(one_by_one)}; }} || exit'
    for name in swaps:
        # Environment Modules would also unload all that depends on the old one.
        yield f'MODULES_AUTO_HANDLING=0 m --force unload {shlex.quote(without_version(name))} 2>/dev/null'
        yield f'm load {shlex.quote(name)} || exit'
