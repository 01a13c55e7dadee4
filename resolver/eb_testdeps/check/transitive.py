"""Follow the requirements in the metadata of installed packages, and report those that are not met."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from eb_testdeps.check.fixes import Catalogue, satisfies
from eb_testdeps.check.shadowing import fix_by_order
from eb_testdeps.check.supply.model import Package, Supply
from eb_testdeps.model.findings import WARNING, Code, Finding
from eb_testdeps.model.names import canonical
from eb_testdeps.support.text import some


@dataclass(frozen=True)
class UnmetRequirement:
    """A requirement of an installed package that is missing, or has the wrong version."""

    #: The package that has the requirement.
    parent: Package
    name: str
    specifier: SpecifierSet
    #: The package that is available in the wrong version; None if it is missing.
    found: Package | None

    def __str__(self) -> str:
        requires = f'{self.parent.name} {self.parent.version} requires {self.name}{self.specifier}'
        if self.found:
            return f'{requires}, but has {self.found}'
        return f'{requires}, but it is missing'


def applies(requirement: Requirement, markers: Mapping[str, str], extras: Collection[str] = ()) -> bool:
    """Whether a requirement's environment marker holds, either without an extra or with one of `extras`."""
    marker = requirement.marker
    if marker is None:
        return True
    try:
        return any(marker.evaluate({**markers, 'extra': extra}) for extra in ('', *extras))
    except (UndefinedComparison, UndefinedEnvironmentName, ValueError, KeyError):
        return False


def requirement_closure(
    packages: Iterable[Package], extras: Mapping[str, Collection[str]], supply: Supply, own: Collection[str] = ()
) -> tuple[list[Package], list[UnmetRequirement]]:
    """Return the packages with all that they require, directly or not, and the requirements that are not met.

    :param extras: The extras that are wanted of `packages`, by canonical name.
    :param own: The canonical names of the project under test. Requirements on these are ignored, since the project may
        not be installed yet.
    """
    pending: deque[tuple[Package, frozenset[str]]] = deque()
    for package in packages:
        pending.append((package, frozenset(extras.get(canonical(package.name), ()))))

    visited = set()
    closure = []
    unmet = []
    while pending:
        package, package_extras = pending.popleft()
        if (package, package_extras) in visited:
            continue
        visited.add((package, package_extras))
        closure.append(package)

        for requirement in _requirements_of(package, package_extras, supply.markers):
            if canonical(requirement.name) in own:
                continue
            available = supply.named(requirement.name)
            if available:
                pending.append((available, frozenset(requirement.extras)))
            if not available or not satisfies(available.version, requirement.specifier):
                unmet.append(UnmetRequirement(package, requirement.name, requirement.specifier, found=available))

    # A package is visited once for each set of extras, which makes duplicates.
    return list(dict.fromkeys(closure)), list(dict.fromkeys(unmet))


def requirement_findings(
    unmet: Iterable[UnmetRequirement], earlier_findings: Iterable[Finding], supply: Supply, catalogue: Catalogue
) -> list[Finding]:
    """One warning for each package with unmet requirements on it, unless it has been reported as missing already."""
    reported = set()
    for finding in earlier_findings:
        if finding.package and finding.code in (Code.MISSING_REQUIRED, Code.MISSING_OPTIONAL):
            reported.add(canonical(finding.package))

    by_name: dict[str, list[UnmetRequirement]] = {}
    for requirement in unmet:
        name = canonical(requirement.name)
        if name not in reported:
            by_name.setdefault(name, []).append(requirement)
    return [_unmet_finding(requirements, supply, catalogue) for requirements in by_name.values()]


def _requirements_of(package: Package, extras: Collection[str], markers: Mapping[str, str]) -> Iterator[Requirement]:
    """The requirements in a package's metadata that are valid, and that apply with these extras."""
    for text in package.requires:
        if not extras and 'extra ==' in text:
            continue  # saves parsing it
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            continue
        if applies(requirement, markers, extras):
            yield requirement


def _unmet_finding(requirements: Sequence[UnmetRequirement], supply: Supply, catalogue: Catalogue) -> Finding:
    """The warning for all unmet requirements on one package. The first of them decides the message and the fix."""
    first, *rest = requirements
    evidence = []
    if rest:
        evidence.append(f'also required by {some(requirement.parent.name for requirement in rest)}')
    code = Code.VERSION_MISMATCH if first.found else Code.MISSING_OPTIONAL
    finding = Finding(code, WARNING, str(first), first.name, evidence=tuple(evidence))

    fix = fix_by_order(first.name, first.specifier, supply)
    if fix is None and first.found:
        fix = catalogue.fix_for_version(first.found, first.specifier)
    elif fix is None:
        fix = catalogue.fix(first.name, module=None, specifier=first.specifier, is_declared=True)
    return fix.apply_to(finding)
