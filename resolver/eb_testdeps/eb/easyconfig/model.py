"""An easyconfig, with its Python packages and its dependencies."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Protocol

from eb_testdeps.check.fixes import Catalogue
from eb_testdeps.check.installing.cpu_builds import Dependency
from eb_testdeps.check.supply.easyconfigs import Closure
from eb_testdeps.check.supply.recipe import (
    EasyblockKind,
    Recipe,
    dependency_entries,
    resolve_templates,
    summarise,
    template_values,
)
from eb_testdeps.eb.easyconfig.catalogue import is_installed, toolchain_hierarchy
from eb_testdeps.eb.easyconfig.easyblocks import easyblock_class, inherits, kind_of
from eb_testdeps.eb.easyconfig.reading import parameters_of, parse_with_easybuild, read_parameters
from eb_testdeps.eb.easyconfig.robot import robot_index
from eb_testdeps.eb.easyconfig.sources import SourceFinder
from eb_testdeps.eb.easyconfig.targets import Target, component_targets, extension_targets, software_target
from eb_testdeps.eb.easyconfig.validation import validate_parameters
from eb_testdeps.model.names import canonical
from eb_testdeps.model.parameters import PARAMETERS, refuse_misspelt
from eb_testdeps.support.errors import InputError

_OUR_EASYBLOCKS = ('EB_jax', 'PytestPackage', 'PytestBundle')


@dataclass(frozen=True, eq=False)
class Easyconfig:
    """One easyconfig file. Make one with `read`, `parse` or `of_build`."""

    path: str
    #: The values as they are written, with templates unresolved.
    parameters: Mapping[str, Any]
    #: EasyBuild's own `EasyConfig`; None if this object comes from `read`.
    parsed: Any = None
    #: Values for the templates that do not follow from the file itself, such as `installdir`.
    templates: Mapping[str, Any] = field(default_factory=dict)
    #: The paths of sources that are not in the source path, by their file names.
    given_sources: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, path: str, content: bytes | None = None) -> Easyconfig:
        """Execute the file, or `content` in its place. This is much faster than `parse`, and runs no hook."""
        return cls(path, read_parameters(path, content))

    @classmethod
    def parse(cls, path: str) -> Easyconfig:
        """Let EasyBuild parse the file, with the site's hooks."""
        easyconfig = cls.of_build(parse_with_easybuild(path))
        validate_parameters(path, easyconfig.parameters)
        return easyconfig

    @classmethod
    def of_build(cls, parsed: Any) -> Easyconfig:
        """Wrap an easyblock's `cfg`."""
        return cls(parsed.path, parameters_of(parsed), parsed=parsed, templates=parsed.template_values or {})

    def with_templates(self, **values: object) -> Easyconfig:
        """A copy that knows the values of further templates."""
        return replace(self, templates={**self.templates, **values})

    @property
    def name(self) -> str:
        return str(self.parameters['name'])

    @property
    def file_name(self) -> str:
        return os.path.basename(self.path)

    @property
    def kind(self) -> EasyblockKind | None:
        """Whether the top-level easyblock installs a Python package, a bundle of them, or something else."""
        return kind_of(self.parameters.get('easyblock'), self.name)

    @property
    def finder(self) -> SourceFinder:
        return SourceFinder(self.path, self.name, self.given_sources)

    @cached_property
    def recipe(self) -> Recipe:
        """The summary that matters to easyconfigs which depend on this one."""
        return summarise(self.path, self.parameters, kind_of)

    @cached_property
    def targets(self) -> list[Target]:
        """The Python packages that the easyconfig installs: the software itself, and then its extensions."""
        if not self.recipe.contents:
            return []
        targets = list(extension_targets(self.parameters, self.recipe, self._template_values))
        if self.kind is EasyblockKind.PACKAGE:
            targets.insert(0, self.software)
        return targets

    @cached_property
    def components(self) -> list[Target]:
        """A bundle's components, which are installed before its extensions. Not all need be Python packages."""
        return list(component_targets(self.parameters, self.recipe, self._template_values))

    @property
    def python_targets(self) -> list[Target]:
        """The `targets`, after those components that are Python packages. That is the order of installation."""
        components = [component for component in self.components if inherits(component.easyblock, 'PythonPackage')]
        return [*components, *self.targets]

    @cached_property
    def software(self) -> Target:
        """The software itself with the top-level parameters, be it a Python package or not."""
        return software_target(self.parameters, self.recipe, self._template_values)

    @property
    def _template_values(self) -> dict[str, str]:
        templates = {'parallel': '2', **template_values(self.parameters)}
        for name, value in self.templates.items():
            if value is not None:
                templates[name] = str(value)
        return templates

    def target_named(self, name: str) -> Target:
        """The Python package of this name, or else the software itself."""
        for target in self.targets:
            if target.name == name:
                return target
        return self.software

    def main_target(self, targets: Sequence[Target]) -> Target:
        """The target that has the software's name, or else the last one."""
        for target in targets:
            if self._has_software_name(target):
                return target
        return targets[-1]

    def _has_software_name(self, target: Target) -> bool:
        return canonical(target.name) == canonical(self.name)

    @property
    def uses_our_easyblocks(self) -> bool:
        """Whether one of our easyblocks runs some tests, or `test_paths` shows that one is meant to."""
        return 'test_paths' in self.parameters or any(target.is_ours for target in self.targets)

    @property
    def is_stock(self) -> bool:
        """Whether an EasyBuild that lacks us builds the file, as it does upstream's jax, which EB_jax takes unasked."""
        if self.parameters.get('easyblock') in _OUR_EASYBLOCKS or self.parameters.get('test_paths') is not None:
            return False
        for target in self.targets:
            has_our_parameter = any(target.options.get(name) is not None for name in PARAMETERS)
            if target.options.get('easyblock') in _OUR_EASYBLOCKS or (target.is_ours and has_our_parameter):
                return False
        return True

    def refuse_misplaced_parameters(self) -> None:
        """Raise InputError for a parameter of ours that is misspelt, or would reach no test step."""
        easyblock = easyblock_class(self.parameters.get('easyblock'), self.name)
        is_our_easyblock = inherits(easyblock, 'PytestPackage', 'PytestBundle')
        our_names = list(PARAMETERS)
        if easyblock and not is_our_easyblock:
            # An easyblock may have a parameter of the same name for itself, as PyTorch's has `max_failed_tests`.
            extra_options = easyblock.extra_options()
            our_names = [name for name in our_names if name not in extra_options]

        if self.parsed is not None:
            unknown_keys = self.parsed.unknown_keys
        elif is_our_easyblock:
            unknown_keys = []
        else:
            unknown_keys = [name for name in our_names if name in self.parameters]
        refuse_misspelt(unknown_keys)
        ignored = PARAMETERS.keys() & unknown_keys
        if ignored:
            raise InputError(f"{min(ignored)} has no effect with this easyblock; use 'PytestBundle' or 'PytestPackage'")

        # Our parameters at the top level reach only the package that has the software's name.
        if any(target.is_ours and self._has_software_name(target) for target in self.targets):
            return
        for name in our_names:
            if self.parameters.get(name) is not None:
                fix = 'move it into the options of the extension that it is for, whose easyblock must be PytestPackage'
                raise InputError(f'{name} at the top level is for an extension named {self.name}; {fix}')

    @property
    def dependency_versions(self) -> dict[str, Any]:
        """The version of each direct dependency, build dependencies included."""
        if self.parsed is not None:
            return {entry['name']: entry['version'] for entry in self.parsed.dependencies() if entry['name']}
        return {name: version for name, version, *_ in dependency_entries(self.parameters)}

    @property
    def runtime_dependencies(self) -> list[Dependency]:
        """The direct dependencies, without the build dependencies."""
        if self.parsed is not None:
            entries = self.parsed.dependencies(runtime_only=True)
            return [Dependency(entry['name'], entry['version'], entry['versionsuffix']) for entry in entries]
        dependencies = []
        for entry in dependency_entries(self.parameters, with_build=False):
            name, version, suffix, *_ = [resolve_templates(value, self._template_values) for value in (*entry, '')]
            dependencies.append(Dependency(name, version, suffix))
        return dependencies

    def closure(self, lookup: DependencyLookup, with_build: bool = True) -> Closure:
        """All direct and indirect dependencies, in the order in which they are loaded.

        `with_build` includes this easyconfig's build dependencies. Those of its dependencies are never loaded.
        """
        closure = Closure()
        seen: set[Easyconfig | UnresolvedDependency] = set()

        def add_dependencies_of(parent: Easyconfig) -> None:
            for dependency in lookup.dependencies(parent, with_build=with_build and parent is self):
                if dependency in seen:
                    continue
                seen.add(dependency)
                if isinstance(dependency, UnresolvedDependency):
                    closure.gaps.append(dependency.reason)
                else:
                    add_dependencies_of(dependency)
                    closure.recipes.append(dependency.recipe)

        add_dependencies_of(self)
        return closure

    def catalogue(self, python: str | None) -> Catalogue:
        """The easyconfigs that this one could depend on.

        `python` is the version of Python to assume if that is not a direct dependency.
        """
        versions = self.dependency_versions
        toolchain = self.parameters['toolchain']
        toolchains = partial(toolchain_hierarchy, toolchain['name'], toolchain['version'])
        if self.parsed is None:
            # The versions may be unresolved templates, and there may be no module tool to ask what is installed.
            return Catalogue(robot_index, toolchains, python, building=self.name, present=versions)
        python = versions.get('Python', python)
        return Catalogue(robot_index, toolchains, python, is_installed, building=self.name, present=versions)

    def sanity_check_catalogue(self, python: str | None) -> Catalogue:
        """Like `catalogue`. A package that is missing then may well be a build dependency already."""
        present = {dependency.name: dependency.version for dependency in self.runtime_dependencies}
        return replace(self.catalogue(python), present=present, is_for_sanity_check=True)


@dataclass(frozen=True)
class UnresolvedDependency:
    """A dependency whose easyconfig cannot be found or read."""

    reason: str


class DependencyLookup(Protocol):
    """A way to find the easyconfigs of direct dependencies. `lookups.py` has the implementations."""

    def dependencies(self, easyconfig: Easyconfig, with_build: bool) -> Iterable[Easyconfig | UnresolvedDependency]:
        """The toolchain and then the dependencies, in the order of loading. One file always gives the same object."""
