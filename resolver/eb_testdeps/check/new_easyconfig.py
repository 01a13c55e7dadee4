"""An easyconfig for a package that the build's toolchain generation lacks: one to port, or else a draft."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Mapping

from packaging.specifiers import SpecifierSet

from eb_testdeps.check.supply.recipe import Recipe
from eb_testdeps.model.names import version_numbers

SYSTEM = ('system', 'system')


def nearest_to_port(recipes: Iterable[Recipe], python: str, toolchains: Mapping[str, str]) -> Recipe | None:
    """Of those for an earlier version of one of our toolchains, that of the latest generation.

    `--try-update-deps` only ever raises versions, so one of a later generation would get a second Python built.
    """
    same_kind = (recipe for recipe in recipes if recipe.toolchain != SYSTEM and recipe.toolchain[0] in toolchains)
    older = [recipe for recipe in same_kind if (3,) <= version_numbers(recipe.python) < version_numbers(python)]
    return max(
        older, key=lambda r: (version_numbers(r.python), -len(r.suffix), version_numbers(r.version)), default=None
    )


def port_command(recipe: Recipe, toolchains: Mapping[str, str]) -> str:
    """The command that builds it for our version of its toolchain. `toolchains` has the version of each of ours."""
    name = recipe.toolchain[0]
    options = [f'--try-toolchain={name},{toolchains[name]}', '--try-update-deps', '--experimental', '--robot']
    return shlex.join(['eb', os.path.basename(recipe.path), *options])


def version_for(specifier: SpecifierSet, known: Iterable[str]) -> str | None:
    """A version in the range: the latest that some easyconfig has, or else one that the range itself names."""
    named = [each.version.removesuffix('.*') for each in specifier if each.operator in ('==', '>=', '~=', '<=')]
    for versions in (known, named):
        if fitting := list(specifier.filter(filter(_is_plain, versions))):
            return max(fitting, key=version_numbers)
    return None


def _is_plain(version: str) -> bool:
    return all(part.isdecimal() for part in version.split('.'))


def draft(name: str, version: str | None, module: str | None, python: Recipe) -> str:
    """An easyconfig that installs a release from PyPI, on that Python and with its toolchain."""
    toolchain = repr(dict(zip(('name', 'version'), python.toolchain)))
    lines = [
        '# A draft: add what the package needs to build and to run, and run `eb --inject-checksums` on it.',
        "easyblock = 'PythonPackage'",
        f'name = {name!r}',
        f'version = {version!r}' if version else "version = ''  # choose a release",
        "homepage = ''",
        f'description = {name!r}',
        f'toolchain = {"SYSTEM" if python.toolchain == SYSTEM else toolchain}',
        f'sources = [{name.lower().replace("-", "_") + "-%(version)s.tar.gz"!r}]',
        f'dependencies = [{python.entry}]',
    ]
    if module and module != name.lower().replace('-', '_'):
        lines.append(f"options = {{'modulename': {module!r}}}")
    return '\n'.join(lines)
