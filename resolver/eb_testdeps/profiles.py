"""Which profile a piece of software gets. Apart from jax's easyblock, only this file imports `jax/`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from eb_testdeps.errors import about
from eb_testdeps.jax.profile import beside_jax, for_jax
from eb_testdeps.run.profile import Profile, gpu_platform
from eb_testdeps.shapes import Fields, ListOf, check_shape

#: A site's easyblock may well lack a comma, or give a number for a variable.
_PROFILE = Fields(
    {
        **dict.fromkeys(('source_only_modules', 'recorded_variables', 'multi_gpu_marks'), ListOf(str)),
        **dict.fromkeys(('exports', 'hints'), ListOf(object)),
    }
)
_EXPORT = Fields({'name': str, 'value': str, 'rivals': ListOf(str)})


def profile_of(easyblock: Any, env: Mapping[str, str], packages: Sequence[str]) -> Profile:
    """The profile from an easyblock's class, given the loaded modules and the packages built with it."""
    if not hasattr(easyblock, 'test_profile'):
        return completed(Profile(gpu_platform(env)))
    profile = easyblock.test_profile(env, packages)
    with about(f'the test_profile of {easyblock.__name__}'):
        check_shape(vars(profile), _PROFILE, '')
        check_shape([vars(export) for export in profile.exports], ListOf(_EXPORT), 'exports')
    return completed(profile)


def completed(profile: Profile) -> Profile:
    """Add what we know of jax to a profile that has no backend of its own."""
    if profile.backend is not None:
        return profile
    return for_jax(profile) if profile.verify_jax_backend else beside_jax(profile)


def profile_named(software: str) -> Profile:
    """The profile of software that is known only by its name, as in a log or an audit."""
    return for_jax(Profile()) if software == 'jax' else beside_jax(Profile())
