"""Two ways to find the easyconfigs of an easyconfig's dependencies: exactly as EasyBuild does, and quickly."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from easybuild.framework.easyconfig.constants import EXTERNAL_MODULE_MARKER
from easybuild.framework.easyconfig.easyconfig import robot_find_easyconfig
from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.config import build_option
from easybuild.tools.module_naming_scheme.utilities import det_full_ec_version
from easybuild.tools.systemtools import pick_dep_version
from easybuild.tools.toolchain.toolchain import is_system_toolchain

from eb_testdeps.check.supply.recipe import dependency_entries, resolve_templates, template_values
from eb_testdeps.check.supply.tree import easyconfigs_below, first_of_each_name
from eb_testdeps.eb.easyconfig.catalogue import toolchain_hierarchy
from eb_testdeps.eb.easyconfig.model import Easyconfig, UnresolvedDependency
from eb_testdeps.eb.easyconfig.reading import quietly
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.text import one_line


class ExactLookup:
    """A `DependencyLookup` that asks EasyBuild, with the site's hooks and options. It needs a parsed easyconfig."""

    def __init__(self) -> None:
        self._load = _cached_loader(Easyconfig.parse)

    def dependencies(self, easyconfig: Easyconfig, with_build: bool) -> Iterator[Easyconfig | UnresolvedDependency]:
        entries = list(easyconfig.parsed.dependencies(runtime_only=not with_build))
        toolchain = easyconfig.parsed['toolchain']
        if not is_system_toolchain(toolchain['name']):
            entries.insert(0, {**toolchain, 'versionsuffix': '', 'toolchain': {'name': 'system', 'version': 'system'}})

        for entry in entries:
            if entry.get('external_module'):
                yield _external_module(entry['full_mod_name'])
                continue
            name = entry['name']
            full_version = det_full_ec_version(entry)
            with quietly():
                path = robot_find_easyconfig(name, full_version)
            if path:
                yield self._load(path)
            else:
                yield _not_found(f'{name}-{full_version}.eb')


class QuickLookup:
    """A `DependencyLookup` for an audit, which goes by the file names in some folders.

    It runs no hook, and needs no module tool. Of two files with the same name, that in the earlier folder wins.
    """

    def __init__(self, folders: Sequence[str]) -> None:
        self._path_by_file_name: dict[str, str] = {}
        for folder in reversed(folders):
            self._path_by_file_name.update(first_of_each_name({folder: easyconfigs_below(folder)}))
        self._load = _cached_loader(Easyconfig.read)
        self._cache: dict[tuple[str, bool], list[Easyconfig | UnresolvedDependency]] = {}

    def dependencies(self, easyconfig: Easyconfig, with_build: bool) -> list[Easyconfig | UnresolvedDependency]:
        key = (easyconfig.path, with_build)
        if key not in self._cache:
            self._cache[key] = list(self._resolve(easyconfig, with_build))
        return self._cache[key]

    def _resolve(self, easyconfig: Easyconfig, with_build: bool) -> Iterator[Easyconfig | UnresolvedDependency]:
        templates = template_values(easyconfig.parameters)
        filtered_names = {spec.partition('=')[0] for spec in build_option('filter_deps') or ()}

        for dependency in _dependency_specs(easyconfig, with_build):
            version = dependency.version
            if version == EXTERNAL_MODULE_MARKER:
                yield _external_module(dependency.name)
                continue
            if isinstance(version, dict):  # a version for each architecture
                try:
                    version = pick_dep_version(version)
                except EasyBuildError as error:
                    yield UnresolvedDependency(f'the version of {dependency.name} is not known ({one_line(error.msg)})')
                    continue
            # A version of False means that there is no such dependency on this architecture.
            if version is False or dependency.name in filtered_names:
                continue

            stem = f'{resolve_templates(dependency.name, templates)}-{resolve_templates(version, templates)}'
            versionsuffix = resolve_templates(dependency.versionsuffix, templates)
            file_names = []
            for toolchain in _toolchains_to_try(dependency.toolchain, easyconfig.recipe.toolchain):
                file_names.append(f'{stem}{_toolchain_label(*toolchain)}{versionsuffix}.eb')
            yield self._load_first(file_names)

    def _load_first(self, file_names: Sequence[str]) -> Easyconfig | UnresolvedDependency:
        for file_name in file_names:
            if file_name in self._path_by_file_name:
                return self._load(self._path_by_file_name[file_name])
        return _not_found(file_names[0])


class _DependencySpec(NamedTuple):
    """A dependency as an easyconfig writes it."""

    name: str
    version: Any
    versionsuffix: Any = ''
    #: True for the system toolchain; None for the easyconfig's own toolchain or one of its subtoolchains.
    toolchain: Any = None


def _dependency_specs(easyconfig: Easyconfig, with_build: bool) -> list[_DependencySpec]:
    """The toolchain, the dependencies, and the first version of each of the `multi_deps`."""
    specs = []
    toolchain_name, toolchain_version = easyconfig.recipe.toolchain
    if toolchain_name != 'system':
        specs.append(_DependencySpec(toolchain_name, toolchain_version, toolchain=True))
    for entry in dependency_entries(easyconfig.parameters, with_build):
        specs.append(_DependencySpec(*entry))
    multi_deps = easyconfig.parameters.get('multi_deps') or {}
    for name, versions in multi_deps.items():
        if versions:
            specs.append(_DependencySpec(name, versions[0]))
    return specs


def _toolchains_to_try(stated: Any, parent_toolchain: tuple[str, str]) -> list[tuple[str, str]]:
    """The toolchains that a dependency may have, in the order in which EasyBuild tries them."""
    if stated is True:
        return [('system', 'system')]
    if isinstance(stated, dict):
        return [(stated['name'], stated['version'])]
    if stated:
        return [stated]
    toolchains = list(toolchain_hierarchy(*parent_toolchain))
    if not build_option('minimal_toolchains'):
        toolchains.reverse()
    return toolchains


def _toolchain_label(name: str, version: str) -> str:
    """The toolchain's part of an easyconfig's file name."""
    if name == 'system':
        return ''
    return f'-{name}-{version}'


def _cached_loader(load: Callable[[str], Easyconfig]) -> Callable[[str], Easyconfig | UnresolvedDependency]:
    """Wrap `load` so that it reads each file once, and does not raise for a bad one."""

    @functools.cache
    def load_once(path: str) -> Easyconfig | UnresolvedDependency:
        try:
            return load(path)
        except InputError as error:
            return UnresolvedDependency(str(error))

    return load_once


def _external_module(module: str) -> UnresolvedDependency:
    return UnresolvedDependency(f'the external module {module} has no easyconfig')


def _not_found(file_name: str) -> UnresolvedDependency:
    return UnresolvedDependency(f'the easyconfig {file_name} is not found')
