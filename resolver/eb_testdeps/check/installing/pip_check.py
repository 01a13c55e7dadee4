"""Predict `pip check`: the requirements of an easyconfig's own packages that its module will not meet."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from eb_testdeps.check.fixes import Catalogue, satisfies
from eb_testdeps.check.installing.model import Installation, OwnPackage, Problem, doubt_about_supply
from eb_testdeps.check.installing.packaging_files import mentions
from eb_testdeps.check.installing.runtime_needs import COMPUTED_BY_SETUP_PY
from eb_testdeps.check.needs.model import DeclaredRequirement, allowed_versions
from eb_testdeps.check.supply.model import Package
from eb_testdeps.check.transitive import applies
from eb_testdeps.model.findings import ERROR, NOTE, SEVERITIES, WARNING, Code, Finding
from eb_testdeps.model.names import canonical
from eb_testdeps.support.text import some


class _Demand(NamedTuple):
    """One requirement of one package."""

    package: OwnPackage
    declaration: DeclaredRequirement
    #: The extra that has the requirement, or nothing. `pip check` looks at no extra.
    extra: str = ''

    @property
    def requirement(self) -> Requirement:
        return self.declaration.requirement

    @property
    def is_computed(self) -> bool:
        source = self.package.source
        return (
            source is not None and source.runtime.doubts.get(canonical(self.requirement.name)) == COMPUTED_BY_SETUP_PY
        )

    def __str__(self) -> str:
        name = self.package.name
        if self.extra:
            name += f'[{self.extra}]'
        return f'{name} requires {self.requirement.name}{self.requirement.specifier}'


def pip_check_problems(installation: Installation, catalogue: Catalogue) -> Iterator[Problem]:
    """One problem for each package that is missing or has the wrong version, however many require it."""
    demands_by_name: dict[str, list[_Demand]] = {}
    for demand in _demands(installation):
        demands_by_name.setdefault(canonical(demand.requirement.name), []).append(demand)

    for name, demands in demands_by_name.items():
        available = _available(name, installation)
        unmet = [demand for demand in demands if not _is_met(demand, available)]
        if unmet:
            specifier = allowed_versions(demand.declaration for demand in demands)
            yield _problem(unmet, available, specifier, installation, catalogue)


def _demands(installation: Installation) -> Iterator[_Demand]:
    """The packages' requirements, and those of each extra that the easyconfig or another package asks of them."""
    pending = []
    for package in installation.packages:
        pending += [(package, extra) for extra in ('', *package.extras)]
    seen = set()
    while pending:
        package, extra = pending.pop(0)
        if package.source is None or (package.name, extra) in seen:
            continue
        seen.add((package.name, extra))
        runtime = package.source.runtime
        declarations = runtime.extras.get(canonical(extra), ()) if extra else runtime.declared
        for declaration in declarations:
            requirement = declaration.requirement
            if not applies(requirement, installation.for_running.markers):
                continue
            yield _Demand(package, declaration, extra)
            for wanted_extra in sorted(requirement.extras):
                pending += [
                    (own, wanted_extra) for own in installation.packages if own.is_distribution(requirement.name)
                ]


def _available(name: str, installation: Installation) -> list[Package]:
    """The packages that pip may find under a name. Which of two modules hides the other depends on the site."""
    own = [package.installed for package in installation.packages if package.is_distribution(name)]
    return own or installation.for_running.all_named(name)


def _is_met(demand: _Demand, available: Sequence[Package]) -> bool:
    return any(satisfies(package.version, demand.requirement.specifier) for package in available)


def _problem(
    unmet: Sequence[_Demand],
    available: Sequence[Package],
    specifier: SpecifierSet,
    installation: Installation,
    catalogue: Catalogue,
) -> Problem:
    found = available[0] if available else None
    judged = [(_judge(demand, found, installation), demand) for demand in unmet]
    (code, severity, message), gravest = min(judged, key=lambda pair: SEVERITIES.index(pair[0][1]))

    name = gravest.requirement.name
    evidence = [gravest.declaration.cited]
    others = [demand.package.name for demand in unmet if demand.package is not gravest.package]
    if others:
        evidence.append(f'also required by {some(dict.fromkeys(others))}')
    # A package of that name on an index need not be the one at the project's own URL.
    requirement = None
    if not gravest.requirement.url:
        extras = ','.join(sorted(gravest.requirement.extras))
        requirement = str(Requirement(f'{name}[{extras}]{specifier}'))
    finding = Finding(code, severity, message, name, evidence=tuple(evidence), requirement=requirement)

    if found:
        return Problem(finding, partial(catalogue.fix_for_version, found, specifier, runtime=True))
    return Problem(finding, partial(catalogue.fix, name, None, specifier, runtime=True, is_declared=True))


def _judge(demand: _Demand, found: Package | None, installation: Installation) -> tuple[Code, str, str]:
    """The code, severity and message for an unmet requirement. `found` is the package of the wrong version."""
    message = f'{demand}, but no dependency brings it'
    if found:
        message = f'{demand}, but has {found}'

    doubt = _doubt(demand, found, installation)
    if doubt:
        severity = NOTE if _seems_seen_to(demand, found, installation) else WARNING
        return Code.UNDECIDED, severity, f'{message}; undecided because {doubt}'
    if installation.runs_pip_check and not demand.extra:
        if demand.is_computed:
            return Code.PIP_CHECK, WARNING, f'pip check is likely to fail: {message}'
        return Code.PIP_CHECK, ERROR, f'pip check will fail: {message}'
    if found:
        return Code.VERSION_MISMATCH, WARNING, message
    return Code.MISSING_OPTIONAL, WARNING, message


def _seems_seen_to(demand: _Demand, found: Package | None, installation: Installation) -> bool:
    """Whether an easyconfig shows how the requirement is met. Commands that edit a source mostly loosen its pins."""
    name = demand.requirement.name
    if mentions(demand.package.edits, name):
        return True
    if found:
        return bool(demand.package.doubt and demand.package.edits)
    return canonical(name) in installation.for_running.mentioned


def _doubt(demand: _Demand, found: Package | None, installation: Installation) -> str | None:
    package = demand.package
    name = demand.requirement.name
    if package.doubt or package.source is None:
        return package.doubt
    runtime = package.source.runtime
    doubt = runtime.doubts.get(canonical(name))
    # A computed version may well be the one that the build has.
    if doubt and (found or doubt != COMPUTED_BY_SETUP_PY):
        return doubt
    if runtime.is_computed and package.doubt_about_code:
        return package.doubt_about_code

    if found is None:
        return doubt_about_supply(name, installation.for_running)
    for provider in installation.packages:
        if provider.is_distribution(name) and provider.doubt_about_version:
            return provider.doubt_about_version
    if canonical(name) != canonical(found.distribution or found.name):
        return f'{found.name} may number its versions differently'
    return next(iter(installation.for_running.unknown_providers), None)
