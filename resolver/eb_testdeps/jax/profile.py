"""What we know of jax, put into a profile."""

from __future__ import annotations

from dataclasses import replace

from eb_testdeps.jax import knowledge
from eb_testdeps.jax.backend import JaxBackend
from eb_testdeps.model.profile import Profile


def for_jax(profile: Profile) -> Profile:
    """The profile with all that jax's own tests need."""
    return replace(
        profile,
        backend=JaxBackend(),
        hints=(*profile.hints, *knowledge.HINTS),
        recorded_variables=(*profile.recorded_variables, *knowledge.VARIABLES),
        source_only_modules=(*profile.source_only_modules, *knowledge.SOURCE_ONLY_MODULES),
        cpu_synonyms=knowledge.CPU_SYNONYMS,
        multi_gpu_marks=knowledge.MULTI_GPU_MARKS,
        version_fix=knowledge.VERSION_FIX,
    )


def beside_jax(profile: Profile) -> Profile:
    """The profile of another project, whose tests may use jax. What this adds is only noted, and decides nothing."""
    return replace(
        profile,
        backend=JaxBackend(is_own=False),
        hints=(*profile.hints, *knowledge.SURE_HINTS),
        recorded_variables=(*profile.recorded_variables, *knowledge.VARIABLES),
    )


def with_jax_knowledge(profile: Profile) -> Profile:
    """Add what we know of jax to a profile that has no backend of its own."""
    if profile.backend is not None:
        return profile
    return for_jax(profile) if profile.verify_jax_backend else beside_jax(profile)


def profile_named(software: str) -> Profile:
    """The profile of software that is known only by its name, as in a log or an audit."""
    return for_jax(Profile()) if software == 'jax' else beside_jax(Profile())
