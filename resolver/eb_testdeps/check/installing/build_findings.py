"""What keeps an easyconfig's packages from being built: a need that is missing, too old, or installed too late."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from packaging.specifiers import SpecifierSet

from eb_testdeps.check.evidence import is_third_party
from eb_testdeps.check.fixes import Catalogue, Fix, satisfies
from eb_testdeps.check.installing.backends import MinimumVersion
from eb_testdeps.check.installing.build_needs import BuildNeed, Certainty
from eb_testdeps.check.installing.model import Installation, OwnPackage, Problem, doubt_about_supply
from eb_testdeps.check.installing.packaging_files import mentions
from eb_testdeps.check.installing.source import SourcePackage
from eb_testdeps.check.supply.model import Package
from eb_testdeps.check.supply.stdlib import removed_in
from eb_testdeps.check.transitive import applies
from eb_testdeps.model.findings import ERROR, NOTE, WARNING, Code, Finding, ranked
from eb_testdeps.model.names import canonical

_SEVERITIES = {Certainty.CERTAIN: ERROR, Certainty.LIKELY: WARNING, Certainty.DECLARED: NOTE}


def build_problems(installation: Installation, catalogue: Catalogue) -> list[Problem]:
    """The problems of all packages. Of those about one missing package, only the gravest is kept."""
    problems: dict[Finding, Problem] = {}
    for position, package in enumerate(installation.packages):
        if package.source is not None:
            for problem in _PackageBuild(installation, position, package.source, catalogue).problems():
                problems[problem.finding] = problem

    kept = []
    missing_names = set()
    for finding in ranked(problems):
        if finding.code == Code.BUILD_REQUIREMENT:
            if canonical(finding.package or '') in missing_names:
                continue
            missing_names.add(canonical(finding.package or ''))
        kept.append(problems[finding])
    return kept


def fix_for_old_backend(backend: Package, minimum: MinimumVersion, catalogue: Catalogue) -> Fix:
    """A newer version from the toolchain generation, or else a way to do without."""
    fix = catalogue.fix_for_version(backend, minimum.specifier)
    if fix.parameter:
        return fix
    return Fix(
        minimum.workaround or f'build it in a toolchain generation with {minimum.distribution}{minimum.specifier}'
    )


class _PackageBuild:
    """The build of one package, which has the dependencies and the easyconfig's earlier packages."""

    def __init__(self, installation: Installation, position: int, source: SourcePackage, catalogue: Catalogue) -> None:
        self._package = installation.packages[position]
        self._source = source
        self._earlier = installation.packages[:position]
        self._later = installation.packages[position + 1 :]
        self._supply = installation.for_building
        self._catalogue = catalogue

    def problems(self) -> Iterator[Problem]:
        yield from self._python_version_problems()
        if not self._package.uses_backend:
            return
        for need in self._source.build:
            yield from self._problems_of(need)
        for minimum in self._source.minimum_versions:
            backends = self._available(minimum.distribution)
            if backends and backends[0].is_installed:  # Python has said which of them it imports
                backends = backends[:1]
            if backends and not any(satisfies(backend.version, minimum.specifier) for backend in backends):
                yield self._old_backend(backends[0], minimum)
                break

    def _python_version_problems(self) -> Iterator[Problem]:
        version = self._supply.markers['python_full_version']
        allowed = self._source.requires_python
        if not self._package.checks_python_version or satisfies(version, allowed):
            return
        name = self._package.name
        message = f'{name} requires Python {allowed}, but has {version}'
        fix = f'take a version of {name} for this Python, or a toolchain generation with another Python'
        finding = Finding(Code.PYTHON_VERSION, ERROR, message, name, fix=fix)
        doubt = self._package.doubt or doubt_about_supply('Python', self._supply)
        yield Problem(self._with_doubt(finding, doubt, subject='python'))

    def _problems_of(self, need: BuildNeed) -> Iterator[Problem]:
        earlier = [package for package in self._earlier if _meets(package, need)]
        if earlier:
            yield from self._late_requirements(earlier[-1], need)
            return
        if self._supply.named(need.name) or (need.module and self._supply.can_import(need.module)):
            return
        later = [package for package in self._later if _meets(package, need)]
        if later:
            yield self._wrong_order(later[0], need)
        elif not _meets(self._package, need):
            yield self._missing(need)

    def _late_requirements(self, tool: OwnPackage, need: BuildNeed) -> Iterator[Problem]:
        """An extension that this build uses may not work before its own requirements are installed."""
        if tool.source is None or need.certainty < Certainty.CERTAIN:
            return
        for declaration in tool.source.runtime.declared:
            name = declaration.requirement.name
            if not applies(declaration.requirement, self._supply.markers) or self._available(name):
                continue
            indirect_need = BuildNeed(name, f'{tool.name} requires it', need.where, Certainty.LIKELY)
            for package in self._later:
                if package.is_distribution(name):
                    yield self._wrong_order(package, indirect_need)

    def _available(self, name: str) -> list[Package]:
        own = [package.installed for package in self._earlier if package.is_distribution(name)]
        return own or self._supply.all_named(name)

    def _missing(self, need: BuildNeed) -> Problem:
        message = f'building {self._package.name} needs {need.name} ({need.reason}), but no dependency brings it'
        finding = self._finding_for(Code.BUILD_REQUIREMENT, message, need)
        specifier = SpecifierSet()
        for minimum in self._source.minimum_versions:
            if minimum.distribution == canonical(need.name):
                specifier &= minimum.specifier
        if need.is_declared:
            finding = replace(finding, requirement=f'{need.name}{specifier}')
        if python_version := removed_in(need.name):
            return Problem(replace(finding, fix=f'Python {python_version} removed {need.name}: patch {need.where}'))
        choose_fix = partial(self._catalogue.fix, need.name, need.module, specifier, is_declared=need.is_declared)
        return Problem(finding, choose_fix)

    def _wrong_order(self, later: OwnPackage, need: BuildNeed) -> Problem:
        name = self._package.name
        message = f'building {name} needs {later.name} ({need.reason}), which is installed after it'
        finding = self._finding_for(Code.EXTENSION_ORDER, message, need)
        if self._package.is_extension and later.is_extension:
            return Problem(replace(finding, fix=f'move {later.name} before {name}', order=(later.name, name)))
        return Problem(replace(finding, fix=f'install {later.name} first: as a dependency, or as an earlier component'))

    def _old_backend(self, backend: Package, minimum: MinimumVersion) -> Problem:
        wanted = f'{minimum.distribution}{minimum.specifier}'
        message = f'building {self._package.name} needs {wanted} for {minimum.feature}, but has {backend}'
        finding = Finding(Code.OLD_BACKEND, ERROR, message, minimum.distribution, requirement=wanted)
        doubt = self._package.doubt or doubt_about_supply(minimum.distribution, self._supply)
        finding = self._with_doubt(finding, doubt, subject=minimum.key)
        return Problem(finding, partial(fix_for_old_backend, backend, minimum, self._catalogue))

    def _finding_for(self, code: Code, message: str, need: BuildNeed) -> Finding:
        finding = Finding(code, _SEVERITIES[need.certainty], message, need.name, evidence=(f'in {need.where}',))
        is_known_package = need.is_declared or code == Code.EXTENSION_ORDER
        if not is_known_package and need.certainty is Certainty.CERTAIN:
            is_known_package = is_third_party(need.name, is_declared=False, catalogue=self._catalogue)
        is_likely_there = canonical(need.name) in self._supply.mentioned
        if need.certainty is Certainty.DECLARED or not is_known_package or is_likely_there:
            return replace(finding, severity=NOTE)
        return self._with_doubt(finding, self._doubt_about(need), subject=need.name)

    def _doubt_about(self, need: BuildNeed) -> str | None:
        doubt = self._package.doubt
        if not need.where.startswith('pyproject.toml'):
            doubt = doubt or self._package.doubt_about_code
        for package in self._earlier:
            if need.module and package.has_in_subfolder(need.module):
                doubt = doubt or f'{package.name} has a folder or file {need.module}, and may install that'
        for name in (need.name, need.module or need.name):
            doubt = doubt or doubt_about_supply(name, self._supply)
        return doubt

    def _with_doubt(self, finding: Finding, doubt: str | None, subject: str) -> Finding:
        """With a doubt, a finding is a warning; or just a note, if the easyconfig's edits mention its `subject`."""
        if doubt is None:
            return finding
        severity = NOTE if mentions(self._package.edits, subject) else WARNING
        message = f'{finding.message}; undecided because {doubt}'
        return replace(finding, code=Code.UNDECIDED, severity=severity, message=message)


def _meets(package: OwnPackage, need: BuildNeed) -> bool:
    if package.is_distribution(need.name):
        return True
    return need.module is not None and package.installed.brings(need.module)
