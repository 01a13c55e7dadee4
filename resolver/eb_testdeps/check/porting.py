"""Choose an older easyconfig to port, for a package that the build's toolchain generation lacks."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Mapping

from eb_testdeps.check.supply.recipe import Recipe
from eb_testdeps.model.names import version_numbers

#: The name and version of the system toolchain.
SYSTEM = ('system', 'system')


def best_to_port(recipes: Iterable[Recipe], python: str, toolchain_versions: Mapping[str, str]) -> Recipe | None:
    """The newest easyconfig for an earlier version of one of the build's toolchains.

    `--try-update-deps` only ever raises versions, so porting from a later generation would build a second Python.
    """
    candidates = []
    for recipe in recipes:
        if recipe.toolchain == SYSTEM or recipe.toolchain[0] not in toolchain_versions:
            continue
        if (3,) <= version_numbers(recipe.python) < version_numbers(python):
            candidates.append(recipe)
    return max(candidates, key=_porting_preference, default=None)


def port_command(recipe: Recipe, toolchain_versions: Mapping[str, str]) -> str:
    """The `eb` command that builds an easyconfig with the build's version of its toolchain."""
    toolchain = recipe.toolchain[0]
    return shlex.join(
        [
            'eb',
            os.path.basename(recipe.path),
            f'--try-toolchain={toolchain},{toolchain_versions[toolchain]}',
            '--try-update-deps',
            '--experimental',
            '--robot',
        ]
    )


def _porting_preference(recipe: Recipe) -> tuple[object, ...]:
    return version_numbers(recipe.python), -len(recipe.suffix), version_numbers(recipe.version)
