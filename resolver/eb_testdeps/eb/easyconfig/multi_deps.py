"""A module with `multi_deps` is built, and is to be tested, once for each version of those dependencies."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from eb_testdeps.model.names import without_version

#: As in an easyconfig: each dependency's versions, one for each iteration.
MultiDeps = Mapping[str, Sequence[str]]


def variant_of(multi_deps: MultiDeps | None, iteration: int) -> str:
    """As in 'Python/3.11.3'; empty without `multi_deps`."""
    versions = (multi_deps or {}).items()
    return ', '.join(f'{name}/{listed[iteration]}' for name, listed in versions if iteration < len(listed))


def iterations_to_test(multi_deps: MultiDeps | None, swaps: Sequence[str]) -> list[int]:
    """All; or one, if a module of --with takes the place of such a dependency."""
    for name, versions in (multi_deps or {}).items():
        for module in swaps:
            if without_version(module) == name:
                version = module.rpartition('/')[2]
                same = [place for place, listed in enumerate(versions) if f'{version}-'.startswith(f'{listed}-')]
                return same[:1] or [0]
    return list(range(min(map(len, (multi_deps or {}).values()), default=1)))
