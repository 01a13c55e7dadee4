"""A closure from easyconfigs as they are written, for audits. It runs no hook, and asks no module tool."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from easybuild.framework.easyconfig.constants import EXTERNAL_MODULE_MARKER
from easybuild.tools.config import build_option

from eb_testdeps.eb.catalogue import toolchains_below
from eb_testdeps.eb.closure import Closure
from eb_testdeps.eb.recipes import kind_of, read_parameters, version_for_this_machine, well_formed
from eb_testdeps.errors import InputError
from eb_testdeps.supply.index import easyconfigs_below
from eb_testdeps.supply.recipe import Recipe, dependency_entries, fill, summarise, template_values

_SYSTEM = ('system', 'system')


class QuickResolver:
    def __init__(self, folders: Sequence[str]) -> None:
        files = [path for folder in folders for path in easyconfigs_below(folder)]
        self._files = {os.path.basename(path): path for path in reversed(files)}
        self._read = functools.cache(self._read_now)

    def _read_now(self, path: str) -> tuple[Recipe, list[str | InputError]]:
        parameters = read_parameters(path)
        with well_formed(path):
            return summarise(path, parameters, kind_of), list(self._dependencies(parameters, build=False))

    def _dependencies(self, parameters: Mapping[str, Any], build: bool) -> Iterator[str | InputError]:
        """The path of each, or why there is none."""
        values, own = template_values(parameters), (parameters['toolchain']['name'], parameters['toolchain']['version'])
        entries: list[tuple[Any, ...]] = [(*own, '', True)] if own[0] != 'system' else []
        for key in ('builddependencies', 'dependencies') if build else ('dependencies',):
            entries += dependency_entries(parameters, key)
        entries += [(name, versions[0]) for name, versions in (parameters.get('multi_deps') or {}).items()]
        filtered = {spec.partition('=')[0] for spec in build_option('filter_deps') or ()}
        for entry in entries:
            name, version, suffix, toolchain = entry + ('', None)[len(entry) - 2 :]
            if version == EXTERNAL_MODULE_MARKER:
                yield InputError(f'the external module {name} has no easyconfig')
            elif (version := version_for_this_machine(version)) is not False and name not in filtered:
                yield self._find(fill(name, values), fill(version, values), fill(suffix, values), toolchain, own)

    def _find(self, name: str, version: str, suffix: str, stated: Any, parent: tuple[str, str]) -> str | InputError:
        if stated is None:
            below = toolchains_below(*parent)
            toolchains = list(below if build_option('minimal_toolchains') else reversed(below))
        else:
            toolchains = [
                _SYSTEM
                if stated is True
                else (stated['name'], stated['version'])
                if isinstance(stated, dict)
                else stated
            ]
        files = [f'{name}-{version}{"" if tc[0] == "system" else f"-{tc[0]}-{tc[1]}"}{suffix}.eb' for tc in toolchains]
        missing = InputError(f'the easyconfig {files[0]} is not found')
        return next((self._files[file] for file in files if file in self._files), missing)

    def closure(self, parameters: Mapping[str, Any]) -> Closure:
        closure, seen = Closure(), set()

        def visit(dependencies: Sequence[str | InputError]) -> None:
            for dependency in dependencies:
                if str(dependency) in seen:
                    continue
                seen.add(str(dependency))
                try:
                    if isinstance(dependency, InputError):
                        raise dependency
                    recipe, below = self._read(dependency)
                except InputError as error:
                    closure.gaps.append(str(error))
                else:
                    visit(below)
                    closure.recipes.append(recipe)

        visit(list(self._dependencies(parameters, build=True)))
        return closure
