"""Which easyblock an easyconfig gets, what kind of test step that has, and its profile."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from easybuild.framework.easyconfig.easyconfig import get_easyblock_class
from easybuild.tools.build_log import EasyBuildError

from eb_testdeps.check.supply.recipe import Kind
from eb_testdeps.jax.profile import with_jax_knowledge
from eb_testdeps.model.profile import Profile, gpu_platform
from eb_testdeps.model.settings import GENERIC, OURS, OWN
from eb_testdeps.support.errors import about
from eb_testdeps.support.shapes import Fields, ListOf, check_shape

#: A site's easyblock may well lack a comma, or give a number for a variable.
_PROFILE = Fields(
    {
        **dict.fromkeys(('source_only_modules', 'recorded_variables', 'multi_gpu_marks'), ListOf(str)),
        **dict.fromkeys(('exports', 'hints'), ListOf(object)),
    }
)
_EXPORT = Fields({'name': str, 'value': str, 'rivals': ListOf(str)})


def easyblock_class(easyblock: str | None, name: str) -> Any:
    """The easyblock class that is named, or else the one for this software; None if there is none."""
    return _imported(easyblock or None, name)


@functools.cache
def _imported(easyblock: str | None, name: str) -> Any:
    try:
        return get_easyblock_class(easyblock, name=name, error_on_failed_import=False, error_on_missing_easyblock=False)
    except (EasyBuildError, SystemExit):
        return None


def inherits(easyblock: Any, *names: str) -> bool:
    """Whether a class is one of these easyblocks, or derives from one."""
    return any(cls.__name__ in names for cls in getattr(easyblock, '__mro__', ()))


def kind_of(easyblock: str | None, name: str) -> Kind | None:
    """Whether that easyblock, or else the one for this software, installs Python packages. None if there is none."""
    if not easyblock and not name:
        return None
    found = easyblock_class(easyblock, '' if easyblock else name)
    if found is None:
        return None
    if inherits(found, 'PythonPackage'):
        return Kind.PACKAGE
    return Kind.BUNDLE if inherits(found, 'PythonBundle', 'EB_Python') else Kind.OTHER


def step_of(easyblock: Any) -> str:
    """The kind of an easyblock class's test step: OURS, GENERIC or OWN."""
    if hasattr(easyblock, 'test_profile'):
        return OURS
    definer = next((cls for cls in getattr(easyblock, '__mro__', ()) if 'test_step' in vars(cls)), None)
    is_generic = easyblock is None or definer is not None and definer.__name__ == 'PythonPackage'
    return GENERIC if is_generic and not has_own_tests(easyblock) else OWN


def has_own_tests(easyblock: Any) -> bool:
    """Whether an easyblock for one piece of software defines a test step, which then needs no `runtest`."""
    classes = getattr(easyblock, '__mro__', ())
    return any(cls.__name__.startswith('EB_') and 'test_step' in vars(cls) for cls in classes)


def profile_of(easyblock: Any, env: Mapping[str, str], packages: Sequence[str]) -> Profile:
    """The profile from an easyblock's class, given the loaded modules and the packages built with it."""
    if not hasattr(easyblock, 'test_profile'):
        return with_jax_knowledge(Profile(gpu_platform(env)))
    profile = easyblock.test_profile(env, packages)
    with about(f'the test_profile of {easyblock.__name__}'):
        check_shape(vars(profile), _PROFILE, '')
        check_shape([vars(export) for export in profile.exports], ListOf(_EXPORT), 'exports')
    return with_jax_knowledge(profile)
