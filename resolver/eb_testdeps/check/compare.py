"""Needs against supply. Only evidence that the tests cannot run is an error."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from packaging.specifiers import SpecifierSet

from eb_testdeps.check.fixes import Catalogue, Fix, satisfies
from eb_testdeps.check.needs.imports.scan import REQUIRED
from eb_testdeps.check.needs.model import Declared, Need, Needs, range_of
from eb_testdeps.check.shadowing import fix_by_order, hidden_companions, shadow_findings
from eb_testdeps.check.supply.model import ImportFailure, Package, Supply
from eb_testdeps.check.supply.stdlib import removed_in
from eb_testdeps.check.transitive import Unmet, applies, requirement_findings, with_requirements
from eb_testdeps.model.findings import ERROR, NOTE, WARNING, Code, Finding, ranked, undecided
from eb_testdeps.model.names import canonical, may_import_as
from eb_testdeps.support.text import count, joined, one_line, some


@dataclass
class _Subject:
    """One package, with what is known of it from the declarations, the imports and the supply."""

    name: str
    declared: list[Declared] = field(default_factory=list)
    needs: list[Need] = field(default_factory=list)
    package: Package | None = None

    @property
    def need(self) -> Need | None:
        return max(self.needs, key=lambda need: need.strength, default=None)

    @property
    def specifier(self) -> SpecifierSet:
        return range_of(self.declared)

    @property
    def asked_for(self) -> list[Declared]:
        return [entry for entry in self.declared if not entry.constraint]


@dataclass(frozen=True)
class NeedsComparison:
    """The result of `compare_needs`."""

    findings: tuple[Finding, ...]
    #: The packages that the tests use or the project declares, as they were found.
    packages: tuple[Package, ...]


def compare_needs(needs: Needs, supply: Supply, catalogue: Catalogue) -> NeedsComparison:
    """A finding for each package that is missing, broken, hidden or out of range."""
    return _Judge(needs, supply, catalogue).judgement()


class _Judge:
    def __init__(self, needs: Needs, supply: Supply, catalogue: Catalogue) -> None:
        self._needs, self._supply, self._catalogue = needs, supply, catalogue
        self._subjects = self._match()

    def _match(self) -> list[_Subject]:
        supply = self._supply
        subjects: dict[str, _Subject] = {}

        def subject(name: str) -> _Subject:
            return subjects.setdefault(canonical(name), _Subject(name, package=supply.named(name)))

        for entry in self._needs.declared:
            if applies(entry.requirement, supply.markers):
                subject(entry.requirement.name).declared.append(entry)
        declared, modules_of = list(subjects.values()), functools.cache(self._catalogue.modules_of)
        for need in self._needs.imports:
            provider = supply.provider(need.name)
            if provider is None and supply.can_import(need.name) and not any(self._is(s, need) for s in declared):
                continue  # the standard library
            name = need.distribution or (provider.name if provider else need.name)
            found = subjects.get(canonical(name)) or next((s for s in declared if self._is(s, need)), None)
            if found is None and provider is None:
                absent = (s for s in declared if s.package is None)
                found = next((s for s in absent if need.name in modules_of(s.name)), None)
            found = found or subject(name)
            found.needs.append(need)
            found.package = found.package or provider
        return [found for found in subjects.values() if found.needs or found.asked_for]

    @staticmethod
    def _is(subject: _Subject, need: Need) -> bool:
        return may_import_as(subject.name, need.name) or bool(subject.package and subject.package.brings(need.name))

    def judgement(self) -> NeedsComparison:
        findings = list(self._needs.findings)
        undeclared = []
        for subject in self._subjects:
            need = subject.need
            if not self._is_missing(subject):
                findings += self._mismatch(subject)
            elif need and not need.required and need.how and not subject.asked_for:
                undeclared.append(need.name)
            else:
                findings.append(self._missing(subject, need))
        if undeclared:
            names = some(sorted(undeclared, key=str.lower), 8)
            message = f'absent, but optional and not among the test requirements: {names}'
            findings.append(Finding(Code.UNDECLARED_OPTIONAL, NOTE, message))
        used = [s.package for s in self._subjects if s.package and (s.asked_for or s.need and s.need.required)]
        extras = {canonical(s.name): {e for d in s.declared for e in d.requirement.extras} for s in self._subjects}
        closure, unmet = with_requirements(used, extras, self._supply, self._needs.own)
        findings += self._broken(unmet)
        findings += requirement_findings(unmet, findings, self._supply, self._catalogue)
        findings += shadow_findings([*closure, *hidden_companions(used, self._supply)], self._supply)
        packages = dict.fromkeys(subject.package for subject in self._subjects if subject.package)
        return NeedsComparison(tuple(ranked(findings)), tuple(packages))

    def _is_missing(self, subject: _Subject) -> bool:
        need, supply = subject.need, self._supply
        if need is None:
            return subject.package is None and not supply.can_import(canonical(subject.name).replace('-', '_'))
        # An easyconfig states one import name of a package, or none.
        return not supply.meets(need) and not (subject.package and not subject.package.location)

    def _evidence(self, subject: _Subject, need: Need | None) -> list[str]:
        declared = subject.asked_for[:1]
        parts = [f'declared in {entry.where}' for entry in declared]
        if need and need.how:
            parts.append(f'first used in {need.first}' + ('' if need.how == REQUIRED else f' ({need.how})'))
        comments = [f"the author's comment: {one_line(entry.comment)}" for entry in declared if entry.comment]
        return [', '.join(parts), *comments] if parts else []

    def _needed_by(self, need: Need) -> str:
        if need.how and len(need.files) > len(self._needs.test_files):  # reading has not found them
            return f'needed by {count(len(need.files), "test file")}'
        if need.how and need.files:
            return f'needed by {len(need.files):,} of {count(len(self._needs.test_files), "test file")}'
        return f'needed by {need.first}'

    def _missing(self, subject: _Subject, need: Need | None) -> Finding:
        """The finding for a package that is not there. `need` is None if it is only declared."""
        if need:
            return self._missing_import(subject, need)
        name, evidence = subject.name, tuple(self._evidence(subject, None))
        if canonical(name).startswith('pytest-'):
            effect = '; tests that use its fixtures or marks will fail'
            finding = _absence(name, effect, required=False, doubt=self._supply.mentioned.get(canonical(name)))
            return self._with_fix(replace(finding, evidence=evidence), subject)
        if self._needs.complete or any(entry.runtime for entry in subject.declared):
            message = f'{name} is declared and missing, but no test imports it'
            return Finding(Code.MISSING_UNUSED, NOTE, message, name, evidence=evidence)
        return undecided(f'{name} is declared and missing; whether a test uses it is not known', name, evidence)

    def _missing_import(self, subject: _Subject, need: Need) -> Finding:
        supply, name = self._supply, subject.name
        if not subject.declared and not need.distribution and not removed_in(name):
            name = self._catalogue.distribution_of(need.name) or name
        effect = f', {self._needed_by(need)}' if need.required else '; some tests may skip or fail'
        if need.how:
            effect = f' (import {need.name}){effect}'
        doubts = [need.doubt, supply.mentioned.get(canonical(name)), supply.mentioned.get(canonical(need.name))]
        if need.required:
            doubts += supply.unknown_providers
        finding = _absence(name, effect, need.required, doubt=next(filter(None, doubts), None))
        finding = replace(finding, evidence=tuple(self._evidence(subject, need)), files=need.files)
        if (version := removed_in(need.name)) and need.name != 'distutils':
            return replace(finding, fix=f'Python {version} removed {need.name}: patch the code that imports it')
        promised = filter(None, (*supply.listed, subject.package))
        listed = next((package for package in promised if package.brings(need.name) or package.name == name), None)
        if listed and need.required:
            return self._unseen(finding, listed)
        return self._with_fix(finding, subject)

    def _unseen(self, finding: Finding, listed: Package) -> Finding:
        supply = self._supply
        evidence = (
            *finding.evidence,
            f'{listed.name} {listed.version} is listed by {listed.owner}, but {supply.python} cannot see it',
            f'looked in {some(supply.searched, 12)}',
        )
        fix = f'find where {listed.name} was installed, and why that folder is not on PYTHONPATH or EBPYTHONPREFIXES'
        return replace(finding, evidence=evidence, fix=fix)

    def _with_fix(self, finding: Finding, subject: _Subject) -> Finding:
        need, runtime = subject.need, any(entry.runtime for entry in subject.asked_for)
        name, module = finding.package or subject.name, need.name if need else None
        is_declared = bool(subject.declared or need and need.distribution)
        fix = self._catalogue.fix(name, module, subject.specifier, runtime, is_declared)
        return fix.on(finding)

    def _mismatch(self, subject: _Subject) -> Iterator[Finding]:
        package = subject.package
        broken = [d for d in subject.declared if package and not satisfies(package.version, d.requirement.specifier)]
        if package and broken:
            message = f'{package} is outside the declared range {broken[0].requirement.specifier}'
            files = frozenset(file for need in subject.needs if need.how for file in need.files)
            finding = Finding(
                Code.VERSION_MISMATCH,
                WARNING,
                message,
                subject.name,
                evidence=tuple(entry.cited for entry in broken),
                files=files,
                modules=package.modules or tuple(need.name for need in subject.needs),
                comment=next((one_line(entry.comment) for entry in broken if entry.comment), ''),
            )
            fix = fix_by_order(subject.name, subject.specifier, self._supply)
            yield fix.on(finding) if fix else self._with_fix(finding, subject)

    def _broken(self, unmet: list[Unmet]) -> Iterator[Finding]:
        """One finding a cause: a package that fails because of another is mentioned with that one."""
        absent = {need.name for s in self._subjects for need in s.needs if need.required and self._is_missing(s)}
        causes: dict[str, list[tuple[_Subject, Need, ImportFailure]]] = {}
        for subject in self._subjects:
            for need in subject.needs:
                failure = next((f for f in self._supply.failures if f.module in need.modules), None)
                if failure and (failure.missing or '').partition('.')[0] not in absent:
                    causes.setdefault(failure.error, []).append((subject, need, failure))
        for group in causes.values():
            group.sort(key=lambda item: f'/{item[1].name}/' not in (item[2].where or ''))
            finding = self._broken_import(*group[0], unmet)
            others = (f'it also breaks {some(s.name for s, _, _ in group[1:])}',) if group[1:] else ()
            yield replace(finding, evidence=finding.evidence + others)

    def _broken_import(self, subject: _Subject, need: Need, failure: ImportFailure, unmet: list[Unmet]) -> Finding:
        name, error = subject.name, one_line(failure.error, 300)
        evidence = [f'{self._needed_by(need)}; {subject.package or name}', *self._evidence(subject, need)[:1]]
        evidence += [f'raised in {failure.where}'] if failure.where else []
        if need.doubt:
            return undecided(f'import {failure.module} fails ({error}); undecided because {need.doubt}', name, evidence)
        message = f'{name} is installed, but import {failure.module} fails: {error}'
        finding = Finding(Code.BROKEN_IMPORT, ERROR, message, name, evidence=tuple(evidence), files=need.files)
        if failure.missing and not failure.missing.startswith(need.name + '.'):
            fix = self._catalogue.fix(failure.missing.partition('.')[0], None, SpecifierSet())
            return fix.on(finding)
        if own := next((entry for entry in unmet if entry.parent == subject.package), None):
            fix = fix_by_order(own.name, own.specifier, self._supply) or Fix('')
            return replace(fix, text=joined('. ', f'{own}; that is the likely cause', fix.text)).on(finding)
        return replace(finding, fix=f'repair or replace {subject.package or name}')


def _absence(name: str, effect: str, required: bool, doubt: str | None) -> Finding:
    """`effect` ends the sentence that says that the package is missing."""
    if doubt:
        return undecided(f'{name} may be missing{effect}; undecided because {doubt}', name)
    if required:
        return Finding(Code.MISSING_REQUIRED, ERROR, f'{name} is missing{effect}', name)
    return Finding(Code.MISSING_OPTIONAL, WARNING, f'{name} is missing{effect}', name)
