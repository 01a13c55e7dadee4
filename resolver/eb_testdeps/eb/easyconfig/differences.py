"""What was changed in an easyconfig after it was built."""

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

_IDENTITY = ('name', 'version', 'versionsuffix', 'toolchain', 'short_mod_name')
#: Parameters that `test` honours by itself, or that change nothing for a test.
_NO_MATTER = ('dependencies', 'builddependencies', 'description', 'homepage', 'checksums', 'moduleclass')


def new_dependencies(easyconfig: Easyconfig, installed_copy: str | None) -> list[Mapping[str, Any]]:
    """Its runtime dependencies that the module was built without, or with in another version.

    Raises InputError if one was removed, because the module loads that all the same.
    """
    if not installed_copy or _is_same(installed_copy, easyconfig):
        return []
    now, then = easyconfig.parsed['dependencies'], Easyconfig.parse(installed_copy).parsed['dependencies']
    if removed := {each['name'] for each in then if each['name']} - {each['name'] for each in now}:
        reason = f'it no longer depends on {some(sorted(removed))}, but the installed module does'
        raise InputError(f'{easyconfig.path}: {reason}; build it again, or test the module by its name')
    known = [_identity(each) for each in then]
    return [each for each in now if _identity(each) not in known]


def _identity(dependency: Mapping[str, Any]) -> list[Any]:
    return [dependency[key] for key in _IDENTITY]


def unbuilt_edits(easyconfig: Easyconfig, installed_copy: str | None) -> tuple[str, ...]:
    """The names of the changed parameters that only a new build can honour."""
    if not installed_copy or _is_same(installed_copy, easyconfig):
        return ()
    now, then = (apart_from_tests(Easyconfig.read(path).parameters) for path in (easyconfig.path, installed_copy))
    # EasyBuild adds the statistics to the copy that it keeps.
    names = sorted((now.keys() | then.keys()) - {*_NO_MATTER, 'buildstats'})
    return tuple(name for name in names if now.get(name) != then.get(name))


def apart_from_tests(parameters: Mapping[Any, Any]) -> dict[Any, Any]:
    """An easyconfig's parameters without those for the tests and the easyblock; and so for each extension."""
    for_tests = {*PARAMETERS, *STOCK_PARAMETERS, 'easyblock'}
    kept = {key: value for key, value in parameters.items() if not str(key).startswith(('_', 'local_'))}
    extensions = map(name_version_options, kept.get('exts_list') or ())
    kept['exts_list'] = [(name, version, apart_from_tests(options)) for name, version, options in extensions]
    return {key: value for key, value in kept.items() if key not in for_tests}


def _is_same(path: str, easyconfig: Easyconfig) -> bool:
    return Path(path).read_bytes() == Path(easyconfig.path).read_bytes()
