"""The requirements of requirements."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from eb_testdeps.check.fixes import Catalogue, satisfies
from eb_testdeps.check.shadowing import fix_by_order
from eb_testdeps.check.supply.model import Package, Supply
from eb_testdeps.model.findings import WARNING, Code, Finding
from eb_testdeps.model.names import canonical
from eb_testdeps.support.text import some


def applies(requirement: Requirement, markers: Mapping[str, str], extras: Collection[str] = ()) -> bool:
    """Whether a requirement's marker holds for that Python, with any of these extras or none."""
    marker = requirement.marker
    try:
        return marker is None or any(marker.evaluate({**markers, 'extra': extra}) for extra in ('', *extras))
    except (UndefinedComparison, UndefinedEnvironmentName, ValueError, KeyError):
        return False


@dataclass(frozen=True)
class Unmet:
    """A requirement of an installed package that is missing, or has the wrong version."""

    parent: Package
    name: str
    specifier: SpecifierSet
    found: Package | None

    def __str__(self) -> str:
        state = f'has {self.found}' if self.found else 'it is missing'
        return f'{self.parent.name} {self.parent.version} requires {self.name}{self.specifier}, but {state}'


def with_requirements(
    packages: Iterable[Package], extras: Mapping[str, Collection[str]], supply: Supply, own: Collection[str] = ()
) -> tuple[list[Package], list[Unmet]]:
    """The packages and all that they require, and what of that is not met. `own` is not installed yet."""
    pending = [(package, frozenset(extras.get(canonical(package.name), ()))) for package in packages]
    seen: dict[tuple[Package, frozenset[str]], None] = {}
    unmet: dict[Unmet, None] = {}
    for package, chosen in pending:
        if (package, chosen) in seen:
            continue
        seen[package, chosen] = None
        for text in package.requires:
            try:
                requirement = Requirement(text) if chosen or 'extra ==' not in text else None
            except InvalidRequirement:
                continue
            if requirement and applies(requirement, supply.markers, chosen) and canonical(requirement.name) not in own:
                found = supply.named(requirement.name)
                if found:
                    pending.append((found, frozenset(requirement.extras)))
                if not found or not satisfies(found.version, requirement.specifier):
                    unmet[Unmet(package, requirement.name, requirement.specifier, found)] = None
    return list(dict.fromkeys(package for package, _ in seen)), list(unmet)


def requirement_findings(
    unmet: Iterable[Unmet], known: Iterable[Finding], supply: Supply, catalogue: Catalogue
) -> list[Finding]:
    """One finding for each package that others lack, unless one of the `known` says so already."""
    missing = (finding for finding in known if finding.code in (Code.MISSING_REQUIRED, Code.MISSING_OPTIONAL))
    said = {canonical(finding.package) for finding in missing if finding.package}
    groups: dict[str, list[Unmet]] = {}
    for entry in unmet:
        if canonical(entry.name) not in said:
            groups.setdefault(canonical(entry.name), []).append(entry)
    findings = []
    for first, *others in groups.values():
        code = Code.VERSION_MISMATCH if first.found else Code.MISSING_OPTIONAL
        finding = Finding(code, WARNING, str(first), first.name)
        if others:
            finding = replace(finding, evidence=(f'also required by {some(entry.parent.name for entry in others)}',))
        fix = fix_by_order(first.name, first.specifier, supply)
        findings.append((fix or catalogue.fix(first.name, None, first.specifier, is_declared=True)).on(finding))
    return findings
