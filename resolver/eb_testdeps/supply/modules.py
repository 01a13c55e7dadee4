"""The loaded modules, from the variables that Lmod, Environment Modules and EasyBuild's module files set."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Mapping
from pathlib import Path

from eb_testdeps.supply.model import Package
from eb_testdeps.support.cache import content_stamp, file_stamp
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import is_within, read_text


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
