"""Compare an easyconfig with the copy in its installation, to see what was edited after the build."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from eb_testdeps.check.supply.recipe import name_version_options
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.eb.easyconfig.parameters import STOCK_PARAMETERS
from eb_testdeps.model.parameters import PARAMETERS
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.text import some

#: The keys of a parsed dependency that decide which module it is.
_MODULE_KEYS = ('name', 'version', 'versionsuffix', 'toolchain', 'short_mod_name')
#: `eb-testdeps test` honours edits of the dependencies by itself, and the other parameters here mean nothing to a test.
#: EasyBuild adds `buildstats` to the copy in the installation.
_NEED_NO_REBUILD = frozenset(
    ['dependencies', 'builddependencies', 'description', 'homepage', 'checksums', 'moduleclass', 'buildstats']
)
_TEST_PARAMETERS = frozenset([*PARAMETERS, *STOCK_PARAMETERS, 'testinstall', 'easyblock'])


def new_dependencies(easyconfig: Easyconfig, installed_copy: str | None) -> list[Mapping[str, Any]]:
    """The runtime dependencies that the module was built without, or with in another version.

    Raises InputError if a dependency was removed, because the installed module still loads it.
    """
    if not installed_copy or _have_same_content(installed_copy, easyconfig.path):
        return []
    current = easyconfig.parsed['dependencies']
    as_built = Easyconfig.parse(installed_copy).parsed['dependencies']

    current_names = {dependency['name'] for dependency in current}
    built_names = {dependency['name'] for dependency in as_built if dependency['name']}
    removed = sorted(built_names - current_names)
    if removed:
        reason = f'it no longer depends on {some(removed)}, but the installed module does'
        raise InputError(f'{easyconfig.path}: {reason}; build it again, or test the module by its name')

    built_modules = [_module_identity(dependency) for dependency in as_built]
    return [dependency for dependency in current if _module_identity(dependency) not in built_modules]


def edits_needing_rebuild(easyconfig: Easyconfig, installed_copy: str | None) -> tuple[str, ...]:
    """The names of the edited parameters that only a new build can honour."""
    if not installed_copy or _have_same_content(installed_copy, easyconfig.path):
        return ()
    current = without_test_parameters(Easyconfig.read(easyconfig.path).parameters)
    as_built = without_test_parameters(Easyconfig.read(installed_copy).parameters)
    names = sorted((current.keys() | as_built.keys()) - _NEED_NO_REBUILD)
    return tuple(name for name in names if current.get(name) != as_built.get(name))


def without_test_parameters(parameters: Mapping[Any, Any]) -> dict[Any, Any]:
    """The parameters less the test parameters, `easyblock` and local variables, at the top level and in extensions."""
    remaining = {}
    for key, value in parameters.items():
        is_local_variable = str(key).startswith(('_', 'local_'))
        if not is_local_variable and key not in _TEST_PARAMETERS:
            remaining[key] = value

    extensions = []
    for entry in parameters.get('exts_list') or ():
        name, version, options = name_version_options(entry)
        extensions.append((name, version, without_test_parameters(options)))
    remaining['exts_list'] = extensions
    return remaining


def _module_identity(dependency: Mapping[str, Any]) -> list[Any]:
    return [dependency[key] for key in _MODULE_KEYS]


def _have_same_content(first_path: str, second_path: str) -> bool:
    return Path(first_path).read_bytes() == Path(second_path).read_bytes()
