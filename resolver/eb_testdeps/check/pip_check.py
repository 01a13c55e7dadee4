"""What `pip check` will say of a package's own requirements, judging by the easyconfigs of its dependencies.

Whether a package has installed under the version that its easyconfig states.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from packaging.version import InvalidVersion, Version

from eb_testdeps.check.fixes import Catalogue, satisfies
from eb_testdeps.check.needs.model import Declared
from eb_testdeps.check.supply.model import Package, Supply
from eb_testdeps.check.transitive import applies
from eb_testdeps.model.findings import ERROR, WARNING, Code, Finding, undecided
from eb_testdeps.model.names import canonical


def own_requirements(
    declared: Iterable[Declared],
    supply: Supply,
    catalogue: Catalogue,
    doubt_about: Callable[[Declared], str | None],
    is_enforced: bool,
) -> Iterator[Finding]:
    """A finding for each that is not met. It is an error if the build `is_enforced`, and nothing leaves a doubt.

    `doubt_about` says why the build may not require it after all.
    """
    for entry in declared:
        requirement = entry.requirement
        if not entry.runtime or entry.constraint or not applies(requirement, supply.markers):
            continue
        found = supply.named(requirement.name)
        if found and satisfies(found.version, requirement.specifier):
            continue
        state = f'has {found}' if found else 'no dependency brings it'
        message = f'it requires {requirement.name}{requirement.specifier}, but {state}'
        if doubt := doubt_about(entry) or _why_unsure(requirement.name, found, supply):
            finding = undecided(f'{message}; undecided because {doubt}')
        elif is_enforced:
            finding = Finding(Code.PIP_CHECK, ERROR, f'pip check will fail: {message}')
        else:
            finding = Finding(Code.VERSION_MISMATCH if found else Code.MISSING_OPTIONAL, WARNING, message)
        fix = catalogue.fix(requirement.name, None, requirement.specifier, runtime=True, is_declared=True)
        yield fix.on(replace(finding, package=requirement.name, evidence=(entry.cited,)))


def _why_unsure(name: str, found: Package | None, supply: Supply) -> str | None:
    if found is None:
        # OpenCV's easyconfig installs opencv-contrib-python, and lists no Python package.
        signs = (supply.mentioned.get(part) for part in (canonical(name), *canonical(name).split('-')))
        return next(filter(None, (*signs, *supply.unknown_providers)), None)
    return None if canonical(found.name) == canonical(name) else f'{found.name} may number its versions otherwise'


def version_findings(name: str, stated: str | None, installed: str | None, fix: str | None) -> list[Finding]:
    """A warning if they differ in more than a local part such as +cuda. `fix` is the profile's `version_fix`."""
    if not fix or not stated or not installed:
        return []
    try:
        if Version(Version(installed).public) == Version(Version(stated).public):
            return []
    except InvalidVersion:  # an easyconfig may name a commit
        return []
    message = f'{name} is installed as version {installed}, but its easyconfig says {stated}'
    return [Finding(Code.WRONG_VERSION, WARNING, message, name, fix=fix)]
