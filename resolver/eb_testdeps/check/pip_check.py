"""Compare an easyconfig with the metadata of the package that it installs: its requirements, and its version."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from packaging.version import InvalidVersion, Version

from eb_testdeps.check.fixes import Catalogue, satisfies
from eb_testdeps.check.needs.model import DeclaredRequirement
from eb_testdeps.check.supply.model import Package, Supply
from eb_testdeps.check.transitive import applies
from eb_testdeps.model.findings import ERROR, WARNING, Code, Finding, undecided
from eb_testdeps.model.names import canonical


def pip_check_findings(
    declared: Iterable[DeclaredRequirement],
    supply: Supply,
    catalogue: Catalogue,
    doubt_about: Callable[[DeclaredRequirement], str | None],
    is_enforced: bool,
) -> Iterator[Finding]:
    """Predict `pip check`: yield a finding for each runtime requirement that the dependencies do not meet.

    :param doubt_about: Returns a reason why the built package may not have a requirement after all, or None.
    :param is_enforced: Whether the build runs `pip check`. A finding is then an error, unless there is a doubt.
    """
    for declaration in declared:
        requirement = declaration.requirement
        if not declaration.runtime or declaration.constraint or not applies(requirement, supply.markers):
            continue
        package = supply.named(requirement.name)
        if package and satisfies(package.version, requirement.specifier):
            continue

        if package:
            message = f'it requires {requirement.name}{requirement.specifier}, but has {package}'
        else:
            message = f'it requires {requirement.name}{requirement.specifier}, but no dependency brings it'

        doubt = doubt_about(declaration) or _doubt_about_supply(requirement.name, package, supply)
        if doubt:
            finding = undecided(f'{message}; undecided because {doubt}')
        elif is_enforced:
            finding = Finding(Code.PIP_CHECK, ERROR, f'pip check will fail: {message}')
        elif package:
            finding = Finding(Code.VERSION_MISMATCH, WARNING, message)
        else:
            finding = Finding(Code.MISSING_OPTIONAL, WARNING, message)
        finding = replace(finding, package=requirement.name, evidence=(declaration.cited,))

        if package:
            fix = catalogue.fix_for_version(package, requirement.specifier, runtime=True)
        else:
            fix = catalogue.fix(requirement.name, None, requirement.specifier, runtime=True, is_declared=True)
        yield fix.apply_to(finding)


def version_findings(name: str, stated: str | None, installed: str | None, fix: str | None) -> list[Finding]:
    """A warning if a package is installed under another version than its easyconfig states.

    A local part such as `+cuda` is ignored. `fix` is the `version_fix` of the package's profile; without one, the
    versions are not compared.
    """
    if not fix or not stated or not installed:
        return []
    try:
        if _public_version(installed) == _public_version(stated):
            return []
    except InvalidVersion:  # an easyconfig may name a commit
        return []
    message = f'{name} is installed as version {installed}, but its easyconfig says {stated}'
    return [Finding(Code.WRONG_VERSION, WARNING, message, name, fix=fix)]


def _doubt_about_supply(name: str, package: Package | None, supply: Supply) -> str | None:
    """A reason why the dependencies may meet a requirement after all. `package` is what they list for it."""
    if package is not None:
        if canonical(package.name) == canonical(name):
            return None
        return f'{package.name} may number its versions differently'

    # Try each word of the name too: OpenCV's easyconfig installs opencv-contrib-python, but lists no Python package.
    for candidate in (canonical(name), *canonical(name).split('-')):
        if candidate in supply.mentioned:
            return supply.mentioned[candidate]
    if supply.unknown_providers:
        return supply.unknown_providers[0]
    return None


def _public_version(version: str) -> Version:
    return Version(Version(version).public)
