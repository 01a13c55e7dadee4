"""The parts of an easyconfig that may have tests: the software itself, or its extensions."""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from easybuild.framework.easyconfig.default import DEFAULT_CONFIG
from easybuild.framework.easyconfig.templates import template_constant_dict

from eb_testdeps.eb.parameters import STOCK_PARAMETERS, UNTEMPLATED
from eb_testdeps.eb.recipes import easyblock_class, kind_of
from eb_testdeps.errors import InputError
from eb_testdeps.names import canonical
from eb_testdeps.needs.gather import Suite
from eb_testdeps.parameters import PARAMETERS, read_settings, refuse_misspelt
from eb_testdeps.run.as_command import command_of
from eb_testdeps.settings import Settings
from eb_testdeps.shell.command import Command
from eb_testdeps.shell.reader import read_command
from eb_testdeps.shell.syntax import UNKNOWN
from eb_testdeps.shell.view import View
from eb_testdeps.supply.model import Package
from eb_testdeps.supply.recipe import Recipe, fill, template_values

_BUILD_COMMANDS = ('preconfigopts', 'prebuildopts', 'buildcmd', 'preinstallopts')


@dataclass(frozen=True)
class Target:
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
        return hasattr(self.easyblock, 'test_profile')

    @property
    def is_skipped(self) -> bool:
        return 'test' in (self.options.get('skipsteps') or ())

    @property
    def own_tests(self) -> bool:
        """Whether its easyblock has its own way to test, whatever `runtest` says."""
        return self.options.get('runtest') is not False and _has_own_tests(self.easyblock)

    def value(self, key: str, root: str | None = None) -> Any:
        """With templates filled in; `UNKNOWN` stands for those that only a build has."""
        return _filled(self.options.get(key), {'python': 'python', **self.templates, 'start_dir': root or UNKNOWN})

    def settings(self, root: str | None = None) -> Settings:
        ours = PARAMETERS if self.is_ours else ()
        if self.is_ours:
            refuse_misspelt(self.unknown_keys)
        keys = (*STOCK_PARAMETERS, *ours)
        return read_settings(
            {key: self.options.get(key) if key in UNTEMPLATED else self.value(key, root) for key in keys}
        )

    def suite(self, root: str | None, view: View | None = None, env: Mapping[str, str] | None = None) -> Suite:
        """`env` is None on paper."""
        cwd, known, unset = root or '/', env or {}, UNKNOWN if env is None else ''
        view = view or View()
        doubts: list[str] = []
        installs = self.options.get('testinstall') or self.options.get('test_paths') is not None
        for key in filter(self.options.get, _BUILD_COMMANDS):  # they may add, remove or edit test files
            step = read_command(f'{self.value(key, root)}{";" * (key == "buildcmd")} pytest', cwd, known, view, unset)
            view = step.calls[-1].view if step.calls else view
            if step.opaque and root and (installs or key != 'preinstallopts'):
                doubts.append(f'{key} may change what pytest finds')
        settings = self.settings(root)
        command: Command
        if not settings.has_tests and self.own_tests:
            command = read_command('pytest', cwd, known, view, unset)
            doubts.append(f'{self.easyblock.__name__} runs the tests in a way of its own')
        else:
            command = command_of(settings, cwd, known, unset, view)
        calls = tuple(replace(call, doubts=(*call.doubts, *doubts)) for call in command.calls)
        return Suite(self.name, root, replace(command, calls=calls), known, settings.requirements)


def _filled(value: Any, templates: Mapping[str, str]) -> Any:
    if isinstance(value, str):
        return re.sub(r'%\(\w+\)s', UNKNOWN, fill(value, templates))
    if isinstance(value, dict):
        return {key: _filled(item, templates) for key, item in value.items()}
    return type(value)(_filled(item, templates) for item in value) if isinstance(value, (list, tuple)) else value


@functools.cache
def _has_own_tests(easyblock: Any) -> bool:
    classes = [cls for cls in getattr(easyblock, '__mro__', ()) if cls.__name__.startswith('EB_')]
    source = ''
    with contextlib.suppress(OSError, TypeError):
        source = ''.join(map(inspect.getsource, classes))
    return bool(re.search(r"def test_step|self\.testcmd =|\['runtest'\] =", source))


def parameters_of(easyconfig: Any) -> dict[str, Any]:
    """The parameters of a parsed `EasyConfig`, without templates filled in."""
    return {name: easyconfig.get_ref(name) for name in {*DEFAULT_CONFIG, *easyconfig.extra_options}}


def targets_of(
    parameters: Mapping[str, Any], recipe: Recipe, templates: Mapping[str, Any] | None = None
) -> list[Target]:
    """Those that are Python packages."""
    name, easyblock = recipe.name, parameters.get('easyblock')
    known = {
        'parallel': '2',
        **template_values(parameters),
        **{k: str(v) for k, v in (templates or {}).items() if v is not None},
    }
    targets = []
    top_class = easyblock_class(easyblock, name)
    if kind_of(easyblock, name) == 'package':
        targets.append(Target(name, recipe.version, top_class, parameters, {**_named(name, recipe.version), **known}))
    packages = recipe.packages
    order = [canonical(package.name) for package in packages]
    is_our_bundle = any(cls.__name__ == 'PytestBundle' for cls in getattr(top_class, '__mro__', ()))
    default = 'PytestPackage' if is_our_bundle else parameters.get('exts_defaultclass') or 'PythonPackage'
    for index, entry in enumerate(parameters.get('exts_list') or ()):
        own_name, version, own = (*((entry,) if isinstance(entry, str) else entry), None, None)[:3]
        own_name = fill(own_name, known)
        if canonical(own_name) not in order:
            continue
        is_main = canonical(own_name) == canonical(name)
        inherited = (
            *STOCK_PARAMETERS,
            *_BUILD_COMMANDS,
            'testinstall',
            *(PARAMETERS if is_main and is_our_bundle else ()),
        )
        options = {key: parameters[key] for key in inherited if key in parameters}
        options.update({**(parameters.get('exts_default_options') or {}), **(own or {})})
        found = easyblock_class(options.get('easyblock'), own_name) or easyblock_class(default, '')
        unknown = tuple(key for key in own or () if key not in DEFAULT_CONFIG)
        version = fill(version or '', known)
        earlier = tuple(packages[: order.index(canonical(own_name))])
        targets.append(
            Target(own_name, version, found, options, {**known, **_named(own_name, version)}, index, earlier, unknown)
        )
    return targets


def _named(name: str, version: str) -> dict[str, str]:
    return dict(template_constant_dict({'name': name, 'version': version or '0'}))


def ours_among(parameters: Mapping[str, Any]) -> list[str]:
    """The names of our parameters, but for those that the easyblock has for itself, as PyTorch's `max_failed_tests`."""
    easyblock = easyblock_class(parameters.get('easyblock'), parameters['name'])
    is_ours = any(cls.__name__ in ('PytestPackage', 'PytestBundle') for cls in getattr(easyblock, '__mro__', ()))
    its_own = easyblock.extra_options() if easyblock and not is_ours else {}
    return [name for name in PARAMETERS if name not in its_own]


def refuse_misplaced(parameters: Mapping[str, Any], unknown_keys: list[str], targets: list[Target]) -> None:
    """Parameters of ours that would reach no test step."""
    refuse_misspelt(unknown_keys)
    for name in sorted(set(unknown_keys) & set(PARAMETERS)):
        raise InputError(f"{name} has no effect with this easyblock; use 'PytestBundle' or 'PytestPackage'")
    main = next((t for t in targets if canonical(t.name) == canonical(parameters['name'])), None)
    for name in ours_among(parameters):
        if parameters.get(name) is not None and not (main and main.is_ours):
            fix = 'move it into the options of the extension that it is for, whose easyblock must be PytestPackage'
            raise InputError(f'{name} at the top level is for an extension named {parameters["name"]}; {fix}')
