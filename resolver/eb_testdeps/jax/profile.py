"""Add what the library knows about jax to a `Profile`."""

from __future__ import annotations

from dataclasses import replace

from eb_testdeps.jax import knowledge
from eb_testdeps.jax.backend import JaxBackend
from eb_testdeps.model.profile import Profile


def for_jax(profile: Profile) -> Profile:
    """Extend a profile with everything that jax's own tests need."""
    return replace(
        profile,
        backend=JaxBackend(),
        hints=(*profile.hints, *knowledge.ALL_HINTS),
        recorded_variables=(*profile.recorded_variables, *knowledge.RECORDED_VARIABLES),
        source_only_modules=(*profile.source_only_modules, *knowledge.SOURCE_ONLY_MODULES),
        cpu_synonyms=knowledge.CPU_SYNONYMS,
        multi_gpu_marks=knowledge.MULTI_GPU_MARKS,
        version_fix=knowledge.VERSION_FIX,
    )


def for_other_project(profile: Profile) -> Profile:
    """Extend the profile of a project whose tests may use jax. The additions inform the report, never the verdict."""
    return replace(
        profile,
        backend=JaxBackend(is_own=False),
        hints=(*profile.hints, *knowledge.UNAMBIGUOUS_HINTS),
        recorded_variables=(*profile.recorded_variables, *knowledge.RECORDED_VARIABLES),
    )


def with_jax_knowledge(profile: Profile) -> Profile:
    """Extend a profile for jax or for a project that may use jax, unless the profile has a backend of its own."""
    if profile.backend is not None:
        return profile
    if profile.verify_jax_backend:
        return for_jax(profile)
    return for_other_project(profile)


def profile_named(software: str) -> Profile:
    """The profile of software that is known only by its name, as in a log or an audit."""
    if software == 'jax':
        return for_jax(Profile())
    return for_other_project(Profile())
