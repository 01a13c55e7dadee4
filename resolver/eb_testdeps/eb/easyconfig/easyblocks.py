"""Find the class of an easyblock, and ask it what it installs and how it tests."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from easybuild.framework.easyconfig.easyconfig import get_easyblock_class
from easybuild.tools.build_log import EasyBuildError

from eb_testdeps.check.supply.recipe import EasyblockKind
from eb_testdeps.jax.profile import with_jax_knowledge
from eb_testdeps.model.profile import Profile, gpu_platform
from eb_testdeps.model.settings import GENERIC, OURS, OWN
from eb_testdeps.support.errors import errors_prefixed_with
from eb_testdeps.support.shapes import Fields, ListOf, check_shape

# A profile in a site's easyblock may well lack the comma of a tuple, or give a number as a variable's value.
_PROFILE_SHAPE = Fields(
    {
        'source_only_modules': ListOf(str),
        'recorded_variables': ListOf(str),
        'multi_gpu_marks': ListOf(str),
        'exports': ListOf(object),
        'hints': ListOf(object),
    }
)
_EXPORT_SHAPE = Fields({'name': str, 'value': str, 'rivals': ListOf(str)})

#: These set their test command during the build, and define no test step that would show it.
_SET_THEIR_TEST_COMMAND = ('EB_libxml2',)


def easyblock_class(easyblock: str | None, software: str) -> Any:
    """The class of the named easyblock, or without a name the software-specific one. None if there is no such class."""
    return _import_easyblock(easyblock or None, software)


@functools.cache
def _import_easyblock(easyblock: str | None, software: str) -> Any:
    try:
        return get_easyblock_class(
            easyblock, name=software, error_on_failed_import=False, error_on_missing_easyblock=False
        )
    except (EasyBuildError, SystemExit):
        return None


def kind_of(easyblock: str | None, software: str) -> EasyblockKind | None:
    """What the named easyblock installs, or without a name the software-specific one. None if there is neither."""
    if easyblock:
        cls = easyblock_class(easyblock, '')
    elif software:
        cls = easyblock_class(None, software)
    else:
        return None

    if cls is None:
        return None
    if inherits(cls, 'PythonPackage'):
        return EasyblockKind.PACKAGE
    if inherits(cls, 'PythonBundle', 'EB_Python'):
        return EasyblockKind.BUNDLE
    return EasyblockKind.OTHER


def inherits(easyblock: Any, *names: str) -> bool:
    """Whether a class is one of the named easyblocks, or derives from one."""
    return any(cls.__name__ in names for cls in _mro(easyblock))


def kind_of_test_step(easyblock: Any) -> str:
    """Whose test step an easyblock class has: OURS, PythonPackage's GENERIC one, or its OWN."""
    if hasattr(easyblock, 'test_profile'):
        return OURS
    if easyblock is None:
        return GENERIC
    if has_own_tests(easyblock):
        return OWN
    definers = _classes_defining_test_step(easyblock)
    if definers and definers[0] == 'PythonPackage':
        return GENERIC
    return OWN


def has_own_tests(easyblock: Any) -> bool:
    """Whether a software-specific easyblock has tests of its own, and so needs no `runtest`."""
    if inherits(easyblock, *_SET_THEIR_TEST_COMMAND):
        return True
    return any(name.startswith('EB_') for name in _classes_defining_test_step(easyblock))


def profile_of(easyblock: Any, env: Mapping[str, str], packages: Sequence[str]) -> Profile:
    """The test profile of an easyblock class. `env` and `packages` are passed to its `test_profile`."""
    if not hasattr(easyblock, 'test_profile'):
        return with_jax_knowledge(Profile(gpu_platform(env)))
    profile = easyblock.test_profile(env, packages)
    with errors_prefixed_with(f'the test_profile of {easyblock.__name__}'):
        check_shape(vars(profile), _PROFILE_SHAPE, '')
        check_shape([vars(export) for export in profile.exports], ListOf(_EXPORT_SHAPE), 'exports')
    return with_jax_knowledge(profile)


def _classes_defining_test_step(easyblock: Any) -> list[str]:
    """The names of the classes that define `test_step`, the most derived first."""
    return [cls.__name__ for cls in _mro(easyblock) if 'test_step' in vars(cls)]


def _mro(easyblock: Any) -> tuple[type, ...]:
    """The class and its bases. An easyblock that EasyBuild does not know is None, and has none."""
    return getattr(easyblock, '__mro__', ())
