"""Compare the needs with the supply, and make a finding for each package that is missing, broken or out of range.

A finding is an error only if the tests cannot be collected without the package, and there is no doubt about that.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from eb_testdeps.check.fixes import NO_FIX, Catalogue, Fix, satisfies
from eb_testdeps.check.needs.imports.scan import REQUIRED
from eb_testdeps.check.needs.model import DeclaredRequirement, Need, Needs, allowed_versions
from eb_testdeps.check.shadowing import fix_by_order, shadow_findings, shadowing_siblings
from eb_testdeps.check.supply.model import ImportFailure, Package, Supply
from eb_testdeps.check.supply.stdlib import removed_in
from eb_testdeps.check.transitive import UnmetRequirement, applies, requirement_closure, requirement_findings
from eb_testdeps.model.findings import ERROR, NOTE, WARNING, Code, Finding, ranked, undecided
from eb_testdeps.model.names import canonical, may_import_as
from eb_testdeps.support.text import count, one_line, some


@dataclass(frozen=True)
class NeedsComparison:
    """The result of `compare_needs`."""

    findings: tuple[Finding, ...]
    #: The available packages that the tests use or the project declares.
    packages: tuple[Package, ...]


def compare_needs(needs: Needs, supply: Supply, catalogue: Catalogue) -> NeedsComparison:
    """Make a finding, with its fix, for each package that is missing, broken, shadowed or out of range."""
    needed_packages = _PackageMatcher(supply, catalogue).match(needs)
    findings = _Comparer(needed_packages, needs, supply, catalogue).findings()
    available = dict.fromkeys(needed.available for needed in needed_packages if needed.available)
    return NeedsComparison(tuple(ranked(findings)), tuple(available))


@dataclass
class _NeededPackage:
    """One package, with all declarations and imports that refer to it."""

    name: str
    #: The package that the supply has for this name, if any.
    available: Package | None
    declarations: list[DeclaredRequirement] = field(default_factory=list)
    imports: list[Need] = field(default_factory=list)

    @property
    def requests(self) -> list[DeclaredRequirement]:
        """The declarations that ask for the package. A line of a constraints file only limits the version."""
        return [declaration for declaration in self.declarations if not declaration.constraint]

    @property
    def specifier(self) -> SpecifierSet:
        return allowed_versions(self.declarations)

    @property
    def extras(self) -> set[str]:
        extras: set[str] = set()
        for declaration in self.declarations:
            extras.update(declaration.requirement.extras)
        return extras

    @property
    def is_runtime(self) -> bool:
        return any(declaration.runtime for declaration in self.requests)

    @property
    def main_import(self) -> Need | None:
        """The import that matters most: a required one before an optional one, then one that is beyond doubt."""
        return max(self.imports, key=lambda need: need.strength, default=None)

    @property
    def is_requested_or_required(self) -> bool:
        return bool(self.requests) or any(need.required for need in self.imports)

    @property
    def is_undeclared_optional(self) -> bool:
        """Whether the package appears only in optional imports, and neither in a requirement nor in a pytest option."""
        need = self.main_import
        if need is None or need.required or self.requests:
            return False
        return _is_import_statement(need)

    def may_provide(self, module: str) -> bool:
        if may_import_as(self.name, module):
            return True
        return self.available is not None and self.available.brings(module)


class _BrokenImport(NamedTuple):
    package: _NeededPackage
    need: Need
    failure: ImportFailure

    @property
    def is_raised_by_package(self) -> bool:
        """Whether the error comes from the imported package's own files, and not from one of its dependencies."""
        return f'/{self.need.name}/' in (self.failure.where or '')


class _PackageMatcher:
    """Groups declarations and imports by package. The two use different names, as with PyYAML and `yaml`."""

    def __init__(self, supply: Supply, catalogue: Catalogue) -> None:
        self._supply = supply
        self._import_names_of = functools.cache(catalogue.modules_of)
        self._by_name: dict[str, _NeededPackage] = {}
        self._declared: list[_NeededPackage] = []

    def match(self, needs: Needs) -> list[_NeededPackage]:
        for declaration in needs.declared:
            if applies(declaration.requirement, self._supply.markers):
                self._get_or_add(declaration.requirement.name).declarations.append(declaration)
        self._declared = list(self._by_name.values())

        for need in needs.imports:
            self._add_import(need)
        return [needed for needed in self._by_name.values() if needed.imports or needed.requests]

    def _add_import(self, need: Need) -> None:
        provider = self._supply.provider(need.name)
        is_standard_library = provider is None and self._supply.can_import(need.name)
        if is_standard_library and self._declared_provider(need.name) is None:
            return

        if need.distribution:
            name = need.distribution
        elif provider:
            name = provider.name
        else:
            name = need.name

        needed = self._by_name.get(canonical(name)) or self._declared_provider(need.name)
        if needed is None and provider is None:
            needed = self._declared_provider_by_easyconfigs(need.name)
        if needed is None:
            needed = self._get_or_add(name)

        needed.imports.append(need)
        if needed.available is None:
            needed.available = provider

    def _get_or_add(self, name: str) -> _NeededPackage:
        key = canonical(name)
        if key not in self._by_name:
            self._by_name[key] = _NeededPackage(name, available=self._supply.named(name))
        return self._by_name[key]

    def _declared_provider(self, module: str) -> _NeededPackage | None:
        for needed in self._declared:
            if needed.may_provide(module):
                return needed
        return None

    def _declared_provider_by_easyconfigs(self, module: str) -> _NeededPackage | None:
        """The declared but missing package to which some easyconfig gives this `modulename`.

        This comes last, because it loads the index of all easyconfigs.
        """
        for needed in self._declared:
            if needed.available is None and module in self._import_names_of(needed.name):
                return needed
        return None


class _Comparer:
    """Makes the findings for the needed packages."""

    def __init__(self, packages: Sequence[_NeededPackage], needs: Needs, supply: Supply, catalogue: Catalogue) -> None:
        self._packages = packages
        self._needs = needs
        self._supply = supply
        self._catalogue = catalogue

    def findings(self) -> list[Finding]:
        findings = list(self._needs.findings)
        findings += self._direct_findings()

        used = []
        extras = {}
        for needed in self._packages:
            extras[canonical(needed.name)] = needed.extras
            if needed.available and needed.is_requested_or_required:
                used.append(needed.available)
        closure, unmet = requirement_closure(used, extras, self._supply, self._needs.own)

        findings += self._broken_import_findings(unmet)
        findings += requirement_findings(unmet, findings, self._supply, self._catalogue)
        findings += shadow_findings(closure + shadowing_siblings(used, self._supply), self._supply)
        return findings

    def _direct_findings(self) -> Iterator[Finding]:
        """The findings for needed packages that are missing or out of range."""
        undeclared_optional = []
        for needed in self._packages:
            need = needed.main_import
            if not self._is_missing(needed):
                mismatch = self._version_mismatch(needed)
                if mismatch:
                    yield mismatch
            elif need is None:
                yield self._missing_declared(needed)
            elif needed.is_undeclared_optional:
                undeclared_optional.append(need.name)
            else:
                yield self._missing_import(needed, need)

        if undeclared_optional:
            names = some(sorted(undeclared_optional, key=str.lower), 8)
            message = f'absent, but optional and not among the test requirements: {names}'
            yield Finding(Code.UNDECLARED_OPTIONAL, NOTE, message)

    # Missing packages

    def _is_missing(self, needed: _NeededPackage) -> bool:
        need = needed.main_import
        if need is None:
            likely_import_name = canonical(needed.name).replace('-', '_')
            return needed.available is None and not self._supply.can_import(likely_import_name)
        if self._supply.meets(need):
            return False
        # An easyconfig states at most one import name, so a package that is not installed yet may well have this one.
        return needed.available is None or needed.available.is_installed

    def _missing_declared(self, needed: _NeededPackage) -> Finding:
        """The finding for a missing package that the project declares, but that no test is seen to import."""
        name = needed.name
        evidence = _evidence(needed, need=None)
        if canonical(name).startswith('pytest-'):
            finding = _missing_finding(
                name,
                detail='; tests that use its fixtures or marks will fail',
                is_required=False,
                doubt=self._supply.mentioned.get(canonical(name)),
                evidence=evidence,
            )
            return self._with_dependency_fix(finding, needed, name)

        if self._needs.complete or any(declaration.runtime for declaration in needed.declarations):
            message = f'{name} is declared and missing, but no test imports it'
            return Finding(Code.MISSING_UNUSED, NOTE, message, name, evidence=evidence)
        return undecided(f'{name} is declared and missing; whether a test uses it is not known', name, evidence)

    def _missing_import(self, needed: _NeededPackage, need: Need) -> Finding:
        name = needed.name
        is_only_import_name = not needed.declarations and not need.distribution
        if is_only_import_name and not removed_in(name):
            name = self._catalogue.distribution_of(need.name) or name

        detail = ''
        if _is_import_statement(need):
            detail += f' (import {need.name})'
        if need.required:
            detail += f', {self._needed_by(need)}'
        else:
            detail += '; some tests may skip or fail'

        finding = _missing_finding(
            name,
            detail=detail,
            is_required=need.required,
            doubt=self._doubt_about_absence(name, need),
            evidence=_evidence(needed, need),
            files=need.files,
        )

        python_version = removed_in(need.name)
        if python_version and need.name != 'distutils':  # setuptools still provides distutils
            return replace(finding, fix=f'Python {python_version} removed {need.name}: patch the code that imports it')

        listed = self._listed_provider(needed, name, need)
        if listed and need.required:
            return self._explain_not_on_path(finding, listed)
        return self._with_dependency_fix(finding, needed, name)

    def _doubt_about_absence(self, name: str, need: Need) -> str | None:
        mentioned = self._supply.mentioned
        reasons = [need.doubt, mentioned.get(canonical(name)), mentioned.get(canonical(need.name))]
        if need.required:
            reasons += self._supply.unknown_providers
        for reason in reasons:
            if reason:
                return reason
        return None

    def _listed_provider(self, needed: _NeededPackage, name: str, need: Need) -> Package | None:
        """The package that should provide an import, according to an easyconfig, a module file or its own metadata."""
        candidates = list(self._supply.listed)
        if needed.available:
            candidates.append(needed.available)
        for package in candidates:
            if package.brings(need.name) or package.name == name:
                return package
        return None

    def _explain_not_on_path(self, finding: Finding, listed: Package) -> Finding:
        evidence = (
            *finding.evidence,
            f'{listed.name} {listed.version} is listed by {listed.owner}, but {self._supply.python} cannot see it',
            f'looked in {some(self._supply.searched, 12)}',
        )
        fix = f'find where {listed.name} was installed, and why that folder is not on PYTHONPATH or EBPYTHONPREFIXES'
        return replace(finding, evidence=evidence, fix=fix)

    # Wrong versions

    def _version_mismatch(self, needed: _NeededPackage) -> Finding | None:
        package = needed.available
        if package is None:
            return None
        violated = []
        for declaration in needed.declarations:
            if not satisfies(package.version, declaration.requirement.specifier):
                violated.append(declaration)
        if not violated:
            return None

        files: set[str] = set()
        for need in needed.imports:
            if _is_import_statement(need):
                files.update(need.files)
        comments = [declaration.comment for declaration in violated if declaration.comment]

        finding = Finding(
            Code.VERSION_MISMATCH,
            WARNING,
            f'{package} is outside the declared range {violated[0].requirement.specifier}',
            needed.name,
            evidence=tuple(declaration.cited for declaration in violated),
            files=frozenset(files),
            modules=package.modules or tuple(need.name for need in needed.imports),
            comment=one_line(comments[0]) if comments else '',
        )
        fix = fix_by_order(needed.name, needed.specifier, self._supply)
        if fix is None:
            fix = self._catalogue.fix_for_version(package, needed.specifier, needed.is_runtime)
        return fix.apply_to(finding)

    # Packages that are installed, but fail to import

    def _broken_import_findings(self, unmet: Sequence[UnmetRequirement]) -> Iterator[Finding]:
        """One finding for each distinct error. Further packages that fail with the same error are named in it."""
        for same_error in self._broken_imports_by_error().values():
            cause, *affected = sorted(same_error, key=lambda broken: not broken.is_raised_by_package)
            yield self._broken_import_finding(cause, affected, unmet)

    def _broken_imports_by_error(self) -> dict[str, list[_BrokenImport]]:
        reported_as_missing = set()
        for needed in self._packages:
            for need in needed.imports:
                if need.required and self._is_missing(needed):
                    reported_as_missing.add(need.name)

        by_error: dict[str, list[_BrokenImport]] = {}
        for needed in self._packages:
            for need in needed.imports:
                failure = self._supply.failure_of(need)
                if failure is None:
                    continue
                missing_name = (failure.missing or '').partition('.')[0]
                if missing_name not in reported_as_missing:
                    by_error.setdefault(failure.error, []).append(_BrokenImport(needed, need, failure))
        return by_error

    def _broken_import_finding(
        self, cause: _BrokenImport, affected: Sequence[_BrokenImport], unmet: Sequence[UnmetRequirement]
    ) -> Finding:
        needed, need, failure = cause
        evidence = [f'{self._needed_by(need)}; {needed.available or needed.name}']
        evidence += _evidence(needed, need)[:1]
        if failure.where:
            evidence.append(f'raised in {failure.where}')
        if affected:
            evidence.append(f'it also breaks {some(broken.package.name for broken in affected)}')

        error = one_line(failure.error, 300)
        if need.doubt:
            message = f'import {failure.module} fails ({error}); undecided because {need.doubt}'
            return undecided(message, needed.name, evidence)
        message = f'{needed.name} is installed, but import {failure.module} fails: {error}'
        finding = Finding(Code.BROKEN_IMPORT, ERROR, message, needed.name, evidence=tuple(evidence), files=need.files)
        return self._broken_import_fix(cause, unmet).apply_to(finding)

    def _broken_import_fix(self, broken: _BrokenImport, unmet: Sequence[UnmetRequirement]) -> Fix:
        needed, need, failure = broken
        if failure.missing and not failure.missing.startswith(f'{need.name}.'):
            missing_package = failure.missing.partition('.')[0]
            return self._catalogue.fix(missing_package, module=None, specifier=SpecifierSet())

        for requirement in unmet:
            if requirement.parent == needed.available:
                explanation = f'{requirement}; that is the likely cause'
                reordering = fix_by_order(requirement.name, requirement.specifier, self._supply)
                if reordering is None:
                    return Fix(explanation)
                return replace(reordering, text=f'{explanation}. {reordering.text}')
        return NO_FIX

    # Shared by all kinds of finding

    def _with_dependency_fix(self, finding: Finding, needed: _NeededPackage, name: str) -> Finding:
        """Add the fix that gives the build a package. `name` is the best known name of its distribution."""
        module = None
        is_declared = bool(needed.declarations)
        need = needed.main_import
        if need is not None:
            module = need.name
            is_declared = is_declared or bool(need.distribution)
        if needed.requests and not any(request.requirement.url for request in needed.requests):
            finding = replace(finding, requirement=f'{needed.requests[0].requirement.name}{needed.specifier}')
        fix = self._catalogue.fix(name, module, needed.specifier, runtime=needed.is_runtime, is_declared=is_declared)
        return fix.apply_to(finding)

    def _needed_by(self, need: Need) -> str:
        if not _is_import_statement(need) or not need.files:
            return f'needed by {need.first}'
        total = len(self._needs.test_files)
        if len(need.files) > total:  # pytest has collected files that the scan did not find
            return f'needed by {count(len(need.files), "test file")}'
        return f'needed by {len(need.files):,} of {count(total, "test file")}'


def _is_import_statement(need: Need) -> bool:
    """Whether the project's code asks for a package, as opposed to one of pytest's options or settings."""
    return bool(need.how)


def _evidence(needed: _NeededPackage, need: Need | None) -> tuple[str, ...]:
    """A line that says where a package is declared and first used, and a line for the comment on its declaration."""
    requests = needed.requests
    places = []
    if requests:
        places.append(f'declared in {requests[0].where}')
    if need and need.how == REQUIRED:
        places.append(f'first used in {need.first}')
    elif need and need.how:
        places.append(f'first used in {need.first} ({need.how})')

    lines = []
    if places:
        lines.append(', '.join(places))
    if requests and requests[0].comment:
        lines.append(f"the author's comment: {one_line(requests[0].comment)}")
    return tuple(lines)


def _missing_finding(
    name: str,
    *,
    detail: str,
    is_required: bool,
    doubt: str | None,
    evidence: tuple[str, ...],
    files: frozenset[str] = frozenset(),
) -> Finding:
    """The finding for a missing package. `detail` follows the word "missing" in its message."""
    if doubt:
        message = f'{name} may be missing{detail}; undecided because {doubt}'
        return Finding(Code.UNDECIDED, WARNING, message, name, evidence=evidence, files=files)
    message = f'{name} is missing{detail}'
    if is_required:
        return Finding(Code.MISSING_REQUIRED, ERROR, message, name, evidence=evidence, files=files)
    return Finding(Code.MISSING_OPTIONAL, WARNING, message, name, evidence=evidence, files=files)
