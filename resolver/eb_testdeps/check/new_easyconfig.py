"""Port or draft an easyconfig for a package that the build's toolchain generation lacks."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Mapping

from packaging.specifiers import SpecifierSet

from eb_testdeps.check.supply.recipe import Recipe
from eb_testdeps.model.names import version_numbers

#: The name and version of the system toolchain.
SYSTEM = ('system', 'system')
#: The operators of a version specifier that allow the version which follows them.
_INCLUSIVE_OPERATORS = ('==', '>=', '~=', '<=')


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


def draft_version(specifier: SpecifierSet, known_versions: Iterable[str]) -> str | None:
    """A version in the range: the latest that some easyconfig has, or else one that the range itself names."""
    bounds = []
    for clause in specifier:
        if clause.operator in _INCLUSIVE_OPERATORS:
            bounds.append(clause.version.removesuffix('.*'))
    return _latest_release(known_versions, specifier) or _latest_release(bounds, specifier)


def draft_easyconfig(name: str, version: str | None, module: str | None, python: Recipe) -> str:
    """The text of an easyconfig that installs a release from PyPI, for a given Python and with its toolchain."""
    default_module = name.lower().replace('-', '_')
    source = f'{default_module}-%(version)s.tar.gz'

    version_value = "''  # choose a release"
    if version:
        version_value = repr(version)

    toolchain_value = 'SYSTEM'
    if python.toolchain != SYSTEM:
        toolchain_name, toolchain_version = python.toolchain
        toolchain_value = repr({'name': toolchain_name, 'version': toolchain_version})

    lines = [
        '# A draft: add what the package needs to build and to run, and run `eb --inject-checksums` on it.',
        "easyblock = 'PythonPackage'",
        f'name = {name!r}',
        f'version = {version_value}',
        "homepage = ''",
        f'description = {name!r}',
        f'toolchain = {toolchain_value}',
        f'sources = [{source!r}]',
        f'dependencies = [{python.entry}]',
    ]
    if module and module != default_module:
        lines.append(f"options = {{'modulename': {module!r}}}")
    return '\n'.join(lines)


def _porting_preference(recipe: Recipe) -> tuple[object, ...]:
    return version_numbers(recipe.python), -len(recipe.suffix), version_numbers(recipe.version)


def _latest_release(versions: Iterable[str], specifier: SpecifierSet) -> str | None:
    releases = [version for version in versions if _is_numeric(version)]
    return max(specifier.filter(releases), key=version_numbers, default=None)


def _is_numeric(version: str) -> bool:
    return all(part.isdecimal() for part in version.split('.'))
