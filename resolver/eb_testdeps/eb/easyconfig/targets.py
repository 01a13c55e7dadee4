"""The parts of an easyconfig that may have tests: the software itself, or its extensions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from easybuild.framework.easyconfig.default import DEFAULT_CONFIG
from easybuild.framework.easyconfig.templates import template_constant_dict

from eb_testdeps.check.needs.gather import Suite
from eb_testdeps.check.supply.model import Package
from eb_testdeps.check.supply.recipe import Recipe, fill, name_version_options
from eb_testdeps.eb.easyconfig.easyblocks import easyblock_class, has_own_tests, inherits, step_of
from eb_testdeps.eb.easyconfig.parameters import STOCK_PARAMETERS, UNTEMPLATED
from eb_testdeps.model.names import canonical
from eb_testdeps.model.parameters import PARAMETERS, read_settings, refuse_misspelt
from eb_testdeps.model.settings import Settings
from eb_testdeps.run.as_command import command_of
from eb_testdeps.shell.paths import Edits
from eb_testdeps.shell.reader import read_command
from eb_testdeps.shell.syntax import UNKNOWN, with_templates_unknown

#: These may add, remove or edit test files.
BUILD_COMMANDS = ('preconfigopts', 'prebuildopts', 'buildcmd', 'preinstallopts')


@dataclass(frozen=True)
class Target:
    """One Python package that an easyconfig installs."""

    name: str
    version: str
    #: Its easyblock's class; None if EasyBuild does not know it.
    easyblock: Any
    #: The parameters that reach it, as written.
    options: Mapping[str, Any]
    templates: Mapping[str, str]
    #: Its place in `exts_list`; None for the software itself.
    index: int | None = None
    #: What the same easyconfig has installed by the time its tests run.
    promised: tuple[Package, ...] = ()
    unknown_keys: tuple[str, ...] = ()

    @property
    def is_ours(self) -> bool:
        """Whether one of our easyblocks runs its tests."""
        return hasattr(self.easyblock, 'test_profile')

    @property
    def step(self) -> str:
        """The kind of its easyblock's test step."""
        return step_of(self.easyblock)

    @property
    def easyblock_name(self) -> str:
        """Empty if EasyBuild does not know its easyblock."""
        return str(getattr(self.easyblock, '__name__', ''))

    @property
    def is_skipped(self) -> bool:
        """Whether the easyconfig skips its test step."""
        return 'test' in (self.options.get('skipsteps') or ())

    @property
    def own_tests(self) -> bool:
        """Whether its easyblock has its own way to test, whatever `runtest` says."""
        return self.options.get('runtest') is not False and has_own_tests(self.easyblock)

    @property
    def has_command(self) -> bool:
        """Whether the easyconfig or the easyblock says how to test it."""
        return self.settings().has_tests or self.own_tests

    def is_tested(self) -> bool:
        """Whether its test step does something."""
        return not self.is_skipped and self.has_command

    def value(self, key: str, root: str | None = None) -> Any:
        """A parameter with its templates filled in. `UNKNOWN` stands for those that only a build has."""
        return _filled(self.options.get(key), {'python': 'python', **self.templates, 'start_dir': root or UNKNOWN})

    def settings(self, root: str | None = None) -> Settings:
        """How its tests are to run, with the source in `root`. Raises InputError for a parameter that is wrong."""
        keys = list(STOCK_PARAMETERS)
        if self.is_ours:
            refuse_misspelt(self.unknown_keys)
            keys += PARAMETERS
        return read_settings(
            {key: self.options.get(key) if key in UNTEMPLATED else self.value(key, root) for key in keys}
        )

    def commands_that_may_edit(self, root: str) -> list[str]:
        """The names of its build commands that may change the source in `root`."""
        keys = []
        for key in filter(self.options.get, BUILD_COMMANDS):
            command = read_command(self._followed_by_pytest(key, root), root, {})
            if command.opaque or any(call.edits.entries for call in command.calls):
                keys.append(key)
        return keys

    def _followed_by_pytest(self, key: str, root: str | None) -> str:
        """A build command, in the form in which `read_command` tells what it does to the files of a later pytest."""
        separator = ';' if key == 'buildcmd' else ''  # the others end in one
        return f'{self.value(key, root)}{separator} pytest'

    def suite(self, root: str | None, edits: Edits | None = None, env: Mapping[str, str] | None = None) -> Suite:
        """Its tests, for the check. `root` is None without the source, and `env` is None on paper."""
        cwd, known, unset = root or '/', env or {}, UNKNOWN if env is None else ''
        edits, doubts = edits or Edits(), []
        is_installed_first = self.options.get('testinstall') or self.options.get('test_paths') is not None
        for key in filter(self.options.get, BUILD_COMMANDS):
            step = read_command(self._followed_by_pytest(key, root), cwd, known, edits, unset)
            if step.calls:
                edits = step.calls[-1].edits
            if step.opaque and root and (is_installed_first or key != 'preinstallopts'):
                doubts.append(f'{key} may change what pytest finds')
        settings = self.settings(root)
        if not settings.has_tests and self.own_tests:
            command = read_command('pytest', cwd, known, edits, unset)
            doubts.append(f'{self.easyblock.__name__} runs the tests in a way of its own')
        else:
            command = command_of(settings, cwd, known, unset, edits)
        return Suite(self.name, root, command.with_doubts(doubts), known, settings.requirements)


def software_target(parameters: Mapping[str, Any], recipe: Recipe, templates: Mapping[str, str]) -> Target:
    """The software itself, if that is a Python package."""
    easyblock = easyblock_class(parameters.get('easyblock'), recipe.name)
    own = {**_named(recipe.name, recipe.version), **templates}
    return Target(recipe.name, recipe.version, easyblock, parameters, own)


def extension_targets(parameters: Mapping[str, Any], recipe: Recipe, templates: Mapping[str, str]) -> Iterator[Target]:
    """The extensions that are Python packages."""
    packages = recipe.packages
    order = [canonical(package.name) for package in packages]
    is_our_bundle = inherits(easyblock_class(parameters.get('easyblock'), recipe.name), 'PytestBundle')
    default = 'PytestPackage' if is_our_bundle else parameters.get('exts_defaultclass') or 'PythonPackage'
    for index, entry in enumerate(parameters.get('exts_list') or ()):
        name, version, own = name_version_options(entry)
        name, version = fill(name, templates), fill(version or '', templates)
        if canonical(name) not in order:
            continue
        inherited = [*STOCK_PARAMETERS, *BUILD_COMMANDS, 'testinstall', 'ulimit']
        if is_our_bundle and canonical(name) == canonical(recipe.name):
            inherited += PARAMETERS
        options = {key: parameters[key] for key in inherited if key in parameters}
        options.update({**(parameters.get('exts_default_options') or {}), **own})
        yield Target(
            name=name,
            version=version,
            easyblock=easyblock_class(options.get('easyblock'), name) or easyblock_class(default, ''),
            options=options,
            templates={**templates, **_named(name, version)},
            index=index,
            promised=tuple(packages[: order.index(canonical(name))]),
            unknown_keys=tuple(str(key) for key in own if key not in DEFAULT_CONFIG),
        )


def _named(name: str, version: str) -> dict[str, str]:
    """The templates that follow from a name and a version."""
    return dict(template_constant_dict({'name': name, 'version': version or '0'}))


def _filled(value: Any, templates: Mapping[str, str]) -> Any:
    if isinstance(value, str):
        return with_templates_unknown(fill(value, templates))
    if isinstance(value, dict):
        return {key: _filled(item, templates) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(_filled(item, templates) for item in value)
    return value
