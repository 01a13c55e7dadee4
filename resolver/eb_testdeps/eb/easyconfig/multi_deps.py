"""A module with `multi_deps` is built, and is to be tested, once for each version of those dependencies."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from eb_testdeps.model.names import without_version

#: The value of `multi_deps`: each dependency's versions, one for each iteration.
MultiDeps = Mapping[str, Sequence[str]]


def variant_of(multi_deps: MultiDeps | None, iteration: int) -> str:
    """The `multi_deps` of one iteration, as in 'Python/3.11.3'. Empty for an easyconfig that has none."""
    if not multi_deps:
        return ''
    modules = []
    for name, versions in multi_deps.items():
        if iteration < len(versions):
            modules.append(f'{name}/{versions[iteration]}')
    return ', '.join(modules)


def iterations_to_test(multi_deps: MultiDeps | None, swaps: Sequence[str]) -> list[int]:
    """All iterations, or just one if a module of `--with` (in `swaps`) replaces one of the `multi_deps`."""
    if not multi_deps:
        return [0]
    for name, versions in multi_deps.items():
        for module in swaps:
            if without_version(module) == name:
                return [_iteration_for(module, versions)]
    iteration_count = min(len(versions) for versions in multi_deps.values())
    return list(range(iteration_count))


def _iteration_for(module: str, versions: Sequence[str]) -> int:
    """The iteration that was built with the module's version, or else the first."""
    full_version = module.rpartition('/')[2]
    for iteration, version in enumerate(versions):
        if full_version == version or full_version.startswith(f'{version}-'):
            return iteration
    return 0
