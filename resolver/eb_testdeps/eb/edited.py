"""An easyconfig whose dependencies were edited after its module was installed."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from eb_testdeps.eb.easyconfig import Easyconfig
from eb_testdeps.errors import InputError
from eb_testdeps.words import some

_IDENTITY = ('name', 'version', 'versionsuffix', 'toolchain', 'short_mod_name')


def new_dependencies(easyconfig: Easyconfig, installed_copy: str | None) -> list[Mapping[str, Any]]:
    """Its runtime dependencies that the module was built without, or with in another version.

    Raises InputError if one was removed, because the module loads that all the same.
    """
    if not installed_copy or Path(installed_copy).read_bytes() == Path(easyconfig.path).read_bytes():
        return []
    now, then = easyconfig.parsed['dependencies'], Easyconfig.parse(installed_copy).parsed['dependencies']
    if removed := {each['name'] for each in then if each['name']} - {each['name'] for each in now}:
        reason = f'it no longer depends on {some(sorted(removed))}, but the installed module does'
        raise InputError(f'{easyconfig.path}: {reason}; build it again, or test the module by its name')
    known = [_identity(each) for each in then]
    return [each for each in now if _identity(each) not in known]


def _identity(dependency: Mapping[str, Any]) -> list[Any]:
    return [dependency[key] for key in _IDENTITY]
