"""The two ways to find an easyconfig's dependencies: exactly as EasyBuild does, and quickly for an audit."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from easybuild.framework.easyconfig.constants import EXTERNAL_MODULE_MARKER
from easybuild.framework.easyconfig.easyconfig import robot_find_easyconfig
from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.config import build_option
from easybuild.tools.module_naming_scheme.utilities import det_full_ec_version
from easybuild.tools.systemtools import pick_dep_version
from easybuild.tools.toolchain.toolchain import is_system_toolchain

from eb_testdeps.check.supply.index import easyconfigs_below
from eb_testdeps.check.supply.recipe import dependency_entries, fill, template_values
from eb_testdeps.eb.easyconfig.catalogue import toolchains_below
from eb_testdeps.eb.easyconfig.model import Easyconfig, Gap
from eb_testdeps.eb.easyconfig.reading import quietly
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.text import one_line

_SYSTEM = ('system', 'system')


class ExactLookup:
    """By EasyBuild itself, with the site's hooks and options. It is for easyconfigs that are parsed."""

    def __init__(self) -> None:
        self._open = _opener(Easyconfig.parse)

    def dependencies(self, easyconfig: Easyconfig, with_build: bool) -> Iterator[Easyconfig | Gap]:
        """See `Lookup`."""
        entries, toolchain = easyconfig.parsed.dependencies(runtime_only=not with_build), easyconfig.parsed['toolchain']
        if not is_system_toolchain(toolchain['name']):
            entries = [
                {**toolchain, 'versionsuffix': '', 'toolchain': {'name': 'system', 'version': 'system'}},
                *entries,
            ]
        for entry in entries:
            if entry.get('external_module'):
                yield _external(entry['full_mod_name'])
                continue
            name, version = entry['name'], det_full_ec_version(entry)
            with quietly():
                path = robot_find_easyconfig(name, version)
            yield self._open(path) if path else _not_found(f'{name}-{version}.eb')


class QuickLookup:
    """By the names of the files in some folders. It runs no hook, and asks no module tool."""

    def __init__(self, folders: Sequence[str]) -> None:
        files = [path for folder in folders for path in easyconfigs_below(folder)]
        self._files = {os.path.basename(path): path for path in reversed(files)}
        self._open = _opener(Easyconfig.read)
        self._known: dict[tuple[str, bool], list[Easyconfig | Gap]] = {}

    def dependencies(self, easyconfig: Easyconfig, with_build: bool) -> list[Easyconfig | Gap]:
        """See `Lookup`."""
        key = easyconfig.path, with_build
        if key not in self._known:
            self._known[key] = list(self._look_up(easyconfig, with_build))
        return self._known[key]

    def _look_up(self, easyconfig: Easyconfig, with_build: bool) -> Iterator[Easyconfig | Gap]:
        parameters, own_toolchain = easyconfig.parameters, easyconfig.recipe.toolchain
        entries = dependency_entries(parameters, with_build)
        if own_toolchain[0] != 'system':
            entries.insert(0, (*own_toolchain, '', True))
        entries += [(name, versions[0]) for name, versions in (parameters.get('multi_deps') or {}).items() if versions]
        values = template_values(parameters)
        filtered = {spec.partition('=')[0] for spec in build_option('filter_deps') or ()}
        for entry in entries:
            name, version, suffix, toolchain = entry + ('', None)[len(entry) - 2 :]
            if version == EXTERNAL_MODULE_MARKER:
                yield _external(name)
                continue
            try:
                # A version may be given by architecture. False means that there is no such dependency here.
                version = pick_dep_version(version) if isinstance(version, dict) else version
            except EasyBuildError as error:
                yield Gap(f'the version of {name} is not known ({one_line(error.msg)})')
                continue
            if version is not False and name not in filtered:
                start, end = f'{fill(name, values)}-{fill(version, values)}', f'{fill(suffix, values)}.eb'
                yield self._first_of([start + label + end for label in _toolchain_labels(toolchain, own_toolchain)])

    def _first_of(self, file_names: Sequence[str]) -> Easyconfig | Gap:
        for name in file_names:
            if name in self._files:
                return self._open(self._files[name])
        return _not_found(file_names[0])


def _toolchain_labels(stated: Any, parent: tuple[str, str]) -> list[str]:
    """How a file name may spell a dependency's toolchain, in the order in which EasyBuild tries them."""
    if stated is True:
        toolchains = [_SYSTEM]
    elif isinstance(stated, dict):
        toolchains = [(stated['name'], stated['version'])]
    elif stated:
        toolchains = [stated]
    else:
        toolchains = list(toolchains_below(*parent))
        if not build_option('minimal_toolchains'):
            toolchains.reverse()
    return ['' if name == 'system' else f'-{name}-{version}' for name, version in toolchains]


def _opener(make: Callable[[str], Easyconfig]) -> Callable[[str], Easyconfig | Gap]:
    """A function that opens each file once."""

    @functools.cache
    def open_once(path: str) -> Easyconfig | Gap:
        try:
            return make(path)
        except InputError as error:
            return Gap(str(error))

    return open_once


def _external(module: str) -> Gap:
    return Gap(f'the external module {module} has no easyconfig')


def _not_found(file_name: str) -> Gap:
    return Gap(f'the easyconfig {file_name} is not found')
