"""An easyconfig for a package that the build's toolchain generation lacks: one to port, or else a draft."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable

from packaging.specifiers import SpecifierSet

from eb_testdeps.supply.recipe import Recipe
from eb_testdeps.supply.stdlib import version_tuple

SYSTEM = ('system', 'system')


def nearest_to_port(recipes: Iterable[Recipe], python: str) -> Recipe | None:
    """The one of the latest generation that is not later than ours.

    `--try-update-deps` only ever raises versions, so a later one would get a second Python built.
    """
    own = version_tuple(python)
    older = [r for r in recipes if r.toolchain != SYSTEM and (3,) <= version_tuple(r.python or '') <= own]
    return max(older, key=lambda r: (version_tuple(r.python or ''), -len(r.suffix), r.version), default=None)


def port_command(recipe: Recipe, toolchains: Iterable[tuple[str, str]]) -> str:
    """The command that builds it for one of these toolchains: that of the same name, or else the last."""
    *others, last = toolchains
    name, version = next((toolchain for toolchain in others if toolchain[0] == recipe.toolchain[0]), last)
    options = [f'--try-toolchain={name},{version}', '--try-update-deps', '--experimental', '--robot']
    return shlex.join(['eb', os.path.basename(recipe.path), *options])


def version_for(specifier: SpecifierSet, known: Iterable[str]) -> str | None:
    """A version in the range: the latest that some easyconfig has, or else one that the range itself names."""
    named = [each.version.removesuffix('.*') for each in specifier if each.operator in ('==', '>=', '~=', '<=')]
    for versions in (known, named):
        if fitting := list(specifier.filter(filter(_is_plain, versions))):
            return max(fitting, key=version_tuple)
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
