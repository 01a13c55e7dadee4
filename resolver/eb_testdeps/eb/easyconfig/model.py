"""An easyconfig, and all that we ask of one: its Python packages, its dependencies, and what its tests lack."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Protocol

from eb_testdeps.check.checks import check_from_easyconfigs
from eb_testdeps.check.fixes import Catalogue
from eb_testdeps.check.missing_paths import gone_files
from eb_testdeps.check.supply.easyconfigs import Closure, supply_from_easyconfigs
from eb_testdeps.check.supply.recipe import Kind, Recipe, dependency_entries, summarise, template_values
from eb_testdeps.eb.easyconfig.catalogue import is_installed, toolchains_below
from eb_testdeps.eb.easyconfig.easyblocks import easyblock_class, inherits, kind_of
from eb_testdeps.eb.easyconfig.reading import check_parameters, parameters_of, parse_with_easybuild, read_parameters
from eb_testdeps.eb.easyconfig.robot import robot_index
from eb_testdeps.eb.easyconfig.sources import Finder, prepare, source_name
from eb_testdeps.eb.easyconfig.targets import Target, extension_targets, software_target
from eb_testdeps.model.findings import Finding, undecided
from eb_testdeps.model.names import canonical
from eb_testdeps.model.parameters import PARAMETERS, refuse_misspelt
from eb_testdeps.support.errors import InputError


@dataclass(frozen=True)
class Gap:
    """A dependency whose easyconfig cannot be had."""

    reason: str


class Lookup(Protocol):
    """A way to find an easyconfig's direct dependencies. `lookups` has two."""

    def dependencies(self, easyconfig: Easyconfig, with_build: bool) -> Iterable[Easyconfig | Gap]:
        """In the order in which they are loaded, from the toolchain on. One file always gives the same object."""


@dataclass(frozen=True, eq=False)
class Easyconfig:
    """One easyconfig. `read`, `parse` and `of_build` make one."""

    path: str
    #: As they are written, with their templates.
    parameters: Mapping[str, Any]
    #: EasyBuild's own `EasyConfig`; None if the file was only read.
    parsed: Any = None
    #: Values for templates that the file itself does not settle.
    templates: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, path: str, content: bytes | None = None) -> Easyconfig:
        """Read a file quickly, or other `content` for it. No hook runs. Errors name the file."""
        return cls(path, read_parameters(path, content))

    @classmethod
    def parse(cls, path: str) -> Easyconfig:
        """Let EasyBuild read a file, with the site's hooks. Errors name the file."""
        easyconfig = cls.of_build(parse_with_easybuild(path))
        check_parameters(path, easyconfig.parameters)
        return easyconfig

    @classmethod
    def of_build(cls, parsed: Any) -> Easyconfig:
        """From an easyblock's `cfg`."""
        return cls(parsed.path, parameters_of(parsed), parsed, parsed.template_values or {})

    def with_templates(self, **values: object) -> Easyconfig:
        """The same, with more templates known."""
        return replace(self, templates={**self.templates, **values})

    @property
    def name(self) -> str:
        """The software's name."""
        return str(self.parameters['name'])

    @property
    def file_name(self) -> str:
        """The name by which reports know it."""
        return os.path.basename(self.path)

    @property
    def kind(self) -> Kind | None:
        """Whether its own easyblock installs Python packages."""
        return kind_of(self.parameters.get('easyblock'), self.name)

    @property
    def finder(self) -> Finder:
        """Finds its sources and patches."""
        return Finder(self.path, self.name)

    @cached_property
    def recipe(self) -> Recipe:
        """What it promises to those that depend on it."""
        return summarise(self.path, self.parameters, kind_of)

    @cached_property
    def targets(self) -> list[Target]:
        """The software itself and its extensions, as far as they are Python packages."""
        if not self.recipe.contents:
            return []
        given = {name: str(value) for name, value in self.templates.items() if value is not None}
        templates = {'parallel': '2', **template_values(self.parameters), **given}
        targets = list(extension_targets(self.parameters, self.recipe, templates))
        if self.kind is Kind.PACKAGE:
            targets.insert(0, software_target(self.parameters, self.recipe, templates))
        return targets

    def main_among(self, targets: Sequence[Target]) -> Target:
        """The target that has the software's name; failing that, the last."""
        return next(filter(self._is_main, targets), targets[-1])

    def _is_main(self, target: Target) -> bool:
        return canonical(target.name) == canonical(self.name)

    @property
    def dependency_versions(self) -> dict[str, Any]:
        """The version of each direct dependency, those for the build included."""
        if self.parsed is not None:
            return {entry['name']: entry['version'] for entry in self.parsed.dependencies() if entry['name']}
        return {name: version for name, version, *_ in dependency_entries(self.parameters)}

    @property
    def uses_our_easyblocks(self) -> bool:
        """Whether it does, or is meant to."""
        return 'test_paths' in self.parameters or any(target.is_ours for target in self.targets)

    def refuse_misplaced_parameters(self) -> None:
        """Raise InputError for a parameter of ours that is misspelt, or would reach no test step."""
        easyblock = easyblock_class(self.parameters.get('easyblock'), self.name)
        knows_ours = inherits(easyblock, 'PytestPackage', 'PytestBundle')
        # An easyblock may have a parameter of the same name for itself, as PyTorch's has `max_failed_tests`.
        its_own = easyblock.extra_options() if easyblock and not knows_ours else {}
        ours = [name for name in PARAMETERS if name not in its_own]
        if self.parsed is not None:
            unknown = self.parsed.unknown_keys
        else:
            unknown = [name for name in ours if name in self.parameters and not knows_ours]
        refuse_misspelt(unknown)
        for name in sorted(PARAMETERS.keys() & unknown):
            raise InputError(f"{name} has no effect with this easyblock; use 'PytestBundle' or 'PytestPackage'")
        is_received = any(target.is_ours and self._is_main(target) for target in self.targets)
        for name in ours:
            if self.parameters.get(name) is not None and not is_received:
                fix = 'move it into the options of the extension that it is for, whose easyblock must be PytestPackage'
                raise InputError(f'{name} at the top level is for an extension named {self.name}; {fix}')

    def closure(self, lookup: Lookup, with_build: bool = True) -> Closure:
        """What is loaded with it. `with_build`, as while it is built: its build dependencies count, but not theirs."""
        closure = Closure()
        seen: set[Easyconfig | Gap] = set()

        def visit(parent: Easyconfig) -> None:
            for dependency in lookup.dependencies(parent, with_build=with_build and parent is self):
                if dependency in seen:
                    continue
                seen.add(dependency)
                if isinstance(dependency, Gap):
                    closure.gaps.append(dependency.reason)
                else:
                    visit(dependency)
                    closure.recipes.append(dependency.recipe)

        visit(self)
        return closure

    def catalogue(self, python: str | None) -> Catalogue:
        """The easyconfigs that it could depend on. `python` is the version, if that is no direct dependency."""
        present, toolchain = self.dependency_versions, self.parameters['toolchain']
        toolchains = partial(toolchains_below, toolchain['name'], toolchain['version'])
        if self.parsed is None:  # its versions may be templates, and there may be no module tool
            return Catalogue(robot_index, toolchains, python, building=self.name, present=present)
        python = present.get('Python', python)
        return Catalogue(robot_index, toolchains, python, is_installed, building=self.name, present=present)

    def check(self, target: Target, closure: Closure, source: str | None = None) -> list[Finding]:
        """What one target's tests lack, judging by the easyconfigs alone. `source` takes the place of its own."""
        supply, catalogue = (
            supply_from_easyconfigs(closure.recipes, target.promised, closure.gaps),
            self.catalogue(closure.python),
        )
        waivers, path = target.settings().waivers, source or self.finder.source_of(target)
        reason = 'the source is not in the source path'
        with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as scratch:
            try:
                if path:
                    prepared = prepare(target, path, self.finder, scratch)
                    suite = target.suite(prepared.root, prepared.edits)
                    checked = check_from_easyconfigs(suite, supply, catalogue, waivers)
                    return [*checked.findings, *gone_files(suite, target.settings(prepared.root)), *prepared.findings]
            except InputError as error:
                if source:
                    raise
                reason = str(error)
        unread = undecided(
            f"the tests' imports are not checked: {reason}", evidence=filter(None, [source_name(target)])
        )
        unread = replace(unread, fix='run `eb --fetch`, or `eb-testdeps check` with --source')
        return [unread, *check_from_easyconfigs(target.suite(None), supply, catalogue, waivers).findings]
