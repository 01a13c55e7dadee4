"""Warn of a CUDA easyconfig that depends on the CPU build of a framework. It builds, and then uses no GPU."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from eb_testdeps.check.fixes import Catalogue
from eb_testdeps.model.findings import WARNING, Code, Finding

_FRAMEWORKS = ('jax', 'PyTorch', 'TensorFlow')


class Dependency(NamedTuple):
    name: str
    version: str
    #: The `versionsuffix`, with its templates resolved.
    suffix: str


def cpu_build_findings(dependencies: Iterable[Dependency], catalogue: Catalogue) -> Iterator[Finding]:
    """`dependencies` are the direct ones, without the build dependencies."""
    by_name = {dependency.name: dependency for dependency in dependencies}
    if 'CUDA' not in by_name:
        return
    cuda_suffix = f'-CUDA-{by_name["CUDA"].version}'
    for name in _FRAMEWORKS:
        framework = by_name.get(name)
        if framework is None or 'CUDA' in framework.suffix:
            continue
        cuda_builds = [recipe for recipe in catalogue.recipes_named(name) if cuda_suffix in recipe.suffix]
        if cuda_builds:
            best = max(cuda_builds, key=lambda recipe: recipe.version == by_name[recipe.name].version)
            message = f'it is built with CUDA, but depends on the CPU build of {name} {framework.version}'
            yield Finding(Code.CPU_BUILD, WARNING, message, name, fix=f'depend on {best.entry} instead')
