"""The Python packages of an easyconfig: the software itself, its components and its extensions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from easybuild.framework.easyconfig.default import DEFAULT_CONFIG
from easybuild.framework.easyconfig.templates import template_constant_dict

from eb_testdeps.check.needs.gather import Suite
from eb_testdeps.check.supply.model import Package
from eb_testdeps.check.supply.recipe import Recipe, name_version_options, resolve_templates
from eb_testdeps.eb.easyconfig.easyblocks import easyblock_class, has_own_tests, inherits, kind_of_test_step
from eb_testdeps.eb.easyconfig.parameters import STOCK_PARAMETERS, UNTEMPLATED
from eb_testdeps.model.names import canonical
from eb_testdeps.model.parameters import PARAMETERS, read_settings, refuse_misspelt
from eb_testdeps.model.settings import Settings
from eb_testdeps.run.as_command import command_of
from eb_testdeps.shell.paths import Edits
from eb_testdeps.shell.reader import read_command
from eb_testdeps.shell.syntax import UNKNOWN, with_templates_unknown

#: Parameters with shell commands that run before the tests, and so may add, remove or edit test files.
BUILD_COMMANDS = ('preconfigopts', 'prebuildopts', 'buildcmd', 'preinstallopts')
#: PythonPackage's parameters that say how pip is called, and with what.
_PIP_PARAMETERS = (
    'dummy_package',
    'install_src',
    'installopts',
    'pip_no_build_isolation',
    'sanity_pip_check',
    'source_urls',
    'use_pip',
    'use_pip_extras',
    'use_pip_for_deps',
    'use_pip_requirement',
)
#: The top-level parameters that matter to us, and that every extension and component inherits.
_INHERITED = (*STOCK_PARAMETERS, *BUILD_COMMANDS, *_PIP_PARAMETERS, 'testinstall', 'ulimit')


@dataclass(frozen=True)
class Target:
    """One Python package that an easyconfig installs."""

    name: str
    version: str
    #: The easyblock's class; None if EasyBuild does not know it.
    easyblock: Any
    #: The parameters that apply to this package, with templates unresolved.
    options: Mapping[str, Any]
    templates: Mapping[str, str]
    #: The position in `exts_list`; None for the software itself, and for a component.
    index: int | None = None
    #: The packages that the same easyconfig has installed by the time these tests run.
    promised: tuple[Package, ...] = ()
    #: The keys in an extension's options that are not general easyconfig parameters, and so may be misspelt.
    unknown_keys: tuple[str, ...] = ()

    @property
    def is_ours(self) -> bool:
        """Whether one of our easyblocks runs the tests."""
        return hasattr(self.easyblock, 'test_profile')

    @property
    def step(self) -> str:
        """Whose test step the easyblock has: OURS, GENERIC or OWN."""
        return kind_of_test_step(self.easyblock)

    @property
    def easyblock_name(self) -> str:
        """The name of the easyblock's class; empty if EasyBuild does not know it."""
        return str(getattr(self.easyblock, '__name__', ''))

    @property
    def is_skipped(self) -> bool:
        """Whether `skipsteps` has the test step."""
        return 'test' in (self.options.get('skipsteps') or ())

    @property
    def has_own_tests(self) -> bool:
        """Whether the easyblock has its own way to test, and `runtest = False` does not turn that off."""
        return self.options.get('runtest') is not False and has_own_tests(self.easyblock)

    @property
    def has_command(self) -> bool:
        """Whether the easyconfig or the easyblock says how to test the package."""
        return self.settings().has_tests or self.has_own_tests

    def is_tested(self) -> bool:
        """Whether a build runs tests for the package."""
        return not self.is_skipped and self.has_command

    def value(self, key: str, root: str | None = None) -> Any:
        """A parameter's value with its templates resolved, for a source that is unpacked in `root`.

        A template whose value only a build knows becomes `UNKNOWN`.
        """
        templates = {'python': 'python', **self.templates, 'start_dir': root or UNKNOWN}
        return _resolve_templates(self.options.get(key), templates)

    def settings(self, root: str | None = None) -> Settings:
        """The test parameters, for a source that is unpacked in `root`. Raises InputError if one is wrong."""
        keys = list(STOCK_PARAMETERS)
        if self.is_ours:
            refuse_misspelt(self.unknown_keys)
            keys += PARAMETERS

        values = {}
        for key in keys:
            if key in UNTEMPLATED:
                values[key] = self.options.get(key)
            else:
                values[key] = self.value(key, root)
        return read_settings(values)

    def suite(self, root: str | None, edits: Edits | None = None, env: Mapping[str, str] | None = None) -> Suite:
        """The test suite, as the check of its requirements takes it.

        `root` is the unpacked source, or None if that is not at hand. `edits` are the files in it that are known to
        differ from the build's. `env` is the build's environment, or None outside a build.
        """
        cwd = root or '/'
        variables = env or {}
        # Outside a build, any variable may be one that a dependency's module sets.
        unset_value = UNKNOWN if env is None else ''
        edits = edits or Edits()
        doubts = []

        for key, text in self._build_commands(root):
            build_command = read_command(text, cwd, variables, edits=edits, unset=unset_value)
            if build_command.calls:
                edits = build_command.calls[-1].edits
            if build_command.opaque and root and self._runs_before_tests(key):
                doubts.append(f'{key} may change what pytest finds')

        settings = self.settings(root)
        if not settings.has_tests and self.has_own_tests:
            command = read_command('pytest', cwd, variables, edits=edits, unset=unset_value)
            doubts.append(f'{self.easyblock_name} runs the tests in a way of its own')
        else:
            command = command_of(settings, cwd, variables, unset=unset_value, edits=edits)
        return Suite(self.name, root, command.with_doubts(doubts), variables, settings.requirements)

    def commands_that_may_edit(self, root: str) -> list[str]:
        """The names of the `BUILD_COMMANDS` that may change the source in `root`."""
        keys = []
        for key, text in self._build_commands(root):
            command = read_command(text, root, {})
            if command.opaque or any(call.edits.entries for call in command.calls):
                keys.append(key)
        return keys

    def _build_commands(self, root: str | None) -> Iterator[tuple[str, str]]:
        """Yield the name and the text of each of the `BUILD_COMMANDS` that is set.

        A pytest call is appended to the text, because `read_command` reports edited files only for a pytest call.
        """
        for key in BUILD_COMMANDS:
            if not self.options.get(key):
                continue
            text = self.value(key, root)
            if key == 'buildcmd':
                yield key, f'{text}; pytest'
            else:  # a prefix of a command ends in its own separator
                yield key, f'{text} pytest'

    def _runs_before_tests(self, key: str) -> bool:
        """Whether a build command precedes the tests. `preinstallopts` does only if they run on an installation."""
        if key != 'preinstallopts':
            return True
        return bool(self.options.get('testinstall')) or self.options.get('test_paths') is not None


def software_target(parameters: Mapping[str, Any], recipe: Recipe, templates: Mapping[str, str]) -> Target:
    """The target for the software itself."""
    return Target(
        name=recipe.name,
        version=recipe.version,
        easyblock=easyblock_class(parameters.get('easyblock'), recipe.name),
        options=parameters,
        templates={**_name_and_version_templates(recipe.name, recipe.version), **templates},
    )


def component_targets(parameters: Mapping[str, Any], recipe: Recipe, templates: Mapping[str, str]) -> Iterator[Target]:
    """Yield a target for each of a bundle's components, be it a Python package or not."""
    default_class = parameters.get('default_easyblock')
    if not default_class and inherits(easyblock_class(parameters.get('easyblock'), recipe.name), 'PythonBundle'):
        default_class = 'PythonPackage'

    for entry in parameters.get('components') or ():
        if isinstance(entry, str):  # Intel's easyblocks have components too, which are plain strings
            continue
        name, version, component_options = name_version_options(entry)
        name = resolve_templates(name, templates)
        version = resolve_templates(version or '', templates)
        options = {key: parameters[key] for key in _INHERITED if key in parameters}
        options.update(parameters.get('default_component_specs') or {})
        options.update(component_options)
        yield Target(
            name=name,
            version=version,
            easyblock=easyblock_class(options.get('easyblock'), name) or easyblock_class(default_class, ''),
            options=options,
            templates={**templates, **_name_and_version_templates(name, version)},
        )


def extension_targets(parameters: Mapping[str, Any], recipe: Recipe, templates: Mapping[str, str]) -> Iterator[Target]:
    """Yield a target for each extension that is a Python package."""
    packages = recipe.packages
    package_names = [canonical(package.name) for package in packages]
    is_our_bundle = inherits(easyblock_class(parameters.get('easyblock'), recipe.name), 'PytestBundle')
    default_class = parameters.get('exts_defaultclass') or 'PythonPackage'
    if is_our_bundle:
        default_class = 'PytestPackage'

    for index, entry in enumerate(parameters.get('exts_list') or ()):
        name, version, extension_options = name_version_options(entry)
        name = resolve_templates(name, templates)
        version = resolve_templates(version or '', templates)
        if canonical(name) not in package_names:
            continue

        inherited = list(_INHERITED)
        if is_our_bundle and canonical(name) == canonical(recipe.name):
            inherited += PARAMETERS
        options = {key: parameters[key] for key in inherited if key in parameters}
        options.update(parameters.get('exts_default_options') or {})
        options.update(extension_options)

        position = package_names.index(canonical(name))
        yield Target(
            name=name,
            version=version,
            easyblock=easyblock_class(options.get('easyblock'), name) or easyblock_class(default_class, ''),
            options=options,
            templates={**templates, **_name_and_version_templates(name, version)},
            index=index,
            promised=tuple(packages[:position]),
            unknown_keys=tuple(str(key) for key in extension_options if key not in DEFAULT_CONFIG),
        )


def _name_and_version_templates(name: str, version: str) -> dict[str, str]:
    return dict(template_constant_dict({'name': name, 'version': version or '0'}))


def _resolve_templates(value: Any, templates: Mapping[str, str]) -> Any:
    if isinstance(value, str):
        return with_templates_unknown(resolve_templates(value, templates))
    if isinstance(value, dict):
        return {key: _resolve_templates(item, templates) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(_resolve_templates(item, templates) for item in value)
    return value
