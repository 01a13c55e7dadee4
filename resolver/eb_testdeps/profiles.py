"""Which profile a piece of software gets. Apart from jax's easyblock, only this file imports `jax/`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from eb_testdeps.hints import Hint
from eb_testdeps.jax.backend import JaxBackend
from eb_testdeps.jax.knowledge import HINTS, SOURCE_ONLY_MODULES, SURE_HINTS, VARIABLES
from eb_testdeps.run.profile import Profile, gpu_platform


def profile_of(easyblock: Any, env: Mapping[str, str], packages: Sequence[str]) -> Profile:
    """The profile from an easyblock or its class, given the loaded modules and the packages built with it."""
    if not hasattr(easyblock, 'test_profile'):
        return completed(Profile(gpu_platform(env)))
    lineage = (easyblock if isinstance(easyblock, type) else type(easyblock)).__mro__
    return completed(easyblock.test_profile(env, packages), is_jax=any(cls.__name__ == 'EB_jax' for cls in lineage))


def completed(profile: Profile, is_jax: bool = False) -> Profile:
    """Add what we know of jax to a profile that has no backend of its own.

    Any project's tests may use jax, so its variables, its backend and its unmistakable errors are noted for all.
    jax itself gets the rest too, because EasyBuild keeps copies of earlier easyblocks, whose profiles lack it.
    """
    if profile.backend is not None:
        return profile
    is_jax = is_jax or profile.verify_jax_backend
    profile = replace(profile, backend=JaxBackend(is_jax), recorded_variables=(*profile.recorded_variables, *VARIABLES))
    if not is_jax:
        return replace(profile, hints=(*profile.hints, *SURE_HINTS))
    source_only = (*profile.source_only_modules, *SOURCE_ONLY_MODULES)
    return replace(profile, hints=(*profile.hints, *HINTS), source_only_modules=source_only)


def hints_for_log(easyconfig: str) -> Sequence[Hint]:
    """The hints for the log of a build, by the name of its easyconfig. The name may be empty."""
    return completed(Profile(), is_jax=easyconfig.startswith('jax-')).hints
