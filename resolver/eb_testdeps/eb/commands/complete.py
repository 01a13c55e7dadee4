"""`check --fix`: change an easyconfig until its check finds nothing more that can be fixed."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.requirements import Requirement

from eb_testdeps.check.fetch.index import PackageIndex, open_index
from eb_testdeps.check.fixes import EXTENSIONS
from eb_testdeps.check.supply.model import Package
from eb_testdeps.eb.commands.check_easyconfig import EasyconfigCheck
from eb_testdeps.eb.commands.draft import Draft
from eb_testdeps.eb.commands.new_extensions import add_releases
from eb_testdeps.eb.commands.source_entries import bump_version, complete_sources, outdated_by_bump
from eb_testdeps.eb.easyconfig.lookups import ExactLookup
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.eb.easyconfig.own_packages import SourceReader
from eb_testdeps.edit.changes import BUILD_DEPENDENCIES, RUNTIME_DEPENDENCIES
from eb_testdeps.edit.dependencies import add_fixes, remove_dependency
from eb_testdeps.edit.extensions import move_extension, remove_extension
from eb_testdeps.model.findings import ERROR, WARNING, Code, Finding
from eb_testdeps.support.errors import InputError

#: Each round makes one kind of change. Extensions that need each other for being built would go on for ever.
_MAX_ROUNDS = 50
#: A warning with one of these codes says that the build is likely to fail.
_LIKELY_FAILURES = (Code.BUILD_REQUIREMENT, Code.PIP_CHECK)
_OPTIONAL_CODES = (Code.MISSING_OPTIONAL, Code.BUILD_REQUIREMENT)


@dataclass(frozen=True)
class FixRequest:
    path: str
    #: A folder or archive in place of the main package's source.
    source: str | None = None
    #: Also add what the build can do without.
    optional: bool = False
    #: Downloads the easyconfig's sources with `eb`. None means that nothing is downloaded at all.
    fetch_with_eb: Callable[[], None] | None = None


@dataclass(frozen=True)
class Completion:
    draft: Draft
    findings_before: list[Finding]
    findings_after: list[Finding]


@contextlib.contextmanager
def completing(request: FixRequest) -> Iterator[Completion]:
    """Nothing is written. The downloads last until the block ends."""
    draft = Draft(request.path)
    lookup = ExactLookup()
    if request.fetch_with_eb is None:
        yield _Completer(draft, lookup, request, index=None).run()
        return

    python = draft.easyconfig.closure(lookup).python
    if python is None:
        raise InputError(f'{request.path}: no dependency is Python, so it is not known which releases would fit')
    with open_index(python) as index:
        if request.source:
            bump_version(draft, request.source, index)
        complete_sources(draft, index, request.fetch_with_eb)
        yield _Completer(draft, lookup, replace(request, source=None), index).run()


class _Completer:
    def __init__(self, draft: Draft, lookup: ExactLookup, request: FixRequest, index: PackageIndex | None) -> None:
        self._draft = draft
        self._lookup = lookup
        self._request = request
        self._index = index
        self._reader = SourceReader()
        #: The fixes that have been made. One that has not helped is not made again.
        self._tried: set[tuple[str | None, ...]] = set()
        #: The packages for which each dependency was added, by its name.
        self._added: dict[str, set[str]] = {}
        #: These dependencies stay once they are there: the easyconfig's own, and those that were removed before.
        self._to_keep = set(draft.easyconfig.dependency_versions)
        #: What could not be changed, and why.
        self._refusals = outdated_by_bump(draft.original, draft.easyconfig)
        self._original_names = {target.name for target in draft.easyconfig.python_targets}

    def run(self) -> Completion:
        check = self._check()
        findings_before = findings = check.findings()
        for _ in range(_MAX_ROUNDS):
            if not self._make_next_change([finding for finding in findings if self._is_wanted(finding)], check):
                break
            self._draft.reload()
            check = self._check()
            findings = check.findings()
        return Completion(self._draft, [*self._refusals, *findings_before], [*self._refusals, *findings])

    def _make_next_change(self, findings: Sequence[Finding], check: EasyconfigCheck) -> bool:
        """A dependency may bring what would else become an extension, so the dependencies come first."""
        return (
            self._add_dependencies(findings)
            or self._reorder(findings)
            or self._add_extensions(findings, check)
            or self._remove_needless_extension(check)
            or self._remove_needless_dependency()
        )

    def _check(self) -> EasyconfigCheck:
        return EasyconfigCheck(self._draft.easyconfig, self._lookup, self._reader, self._request.source)

    def _is_wanted(self, finding: Finding) -> bool:
        if finding.severity == ERROR or (finding.severity == WARNING and finding.code in _LIKELY_FAILURES):
            return True
        return self._request.optional and finding.code in _OPTIONAL_CODES

    def _untried(self, findings: Sequence[Finding], parameter: str) -> list[Finding]:
        untried = []
        for finding in findings:
            fix = (parameter, finding.package, finding.entry, finding.requirement)
            if finding.parameter == parameter and fix not in self._tried:
                self._tried.add(fix)
                untried.append(finding)
        return untried

    def _add_dependencies(self, findings: Sequence[Finding]) -> bool:
        for parameter in (RUNTIME_DEPENDENCIES, BUILD_DEPENDENCIES):
            if fixable := self._untried(findings, parameter):
                add_fixes(self._draft.document, fixable, parameter)
                for finding in fixable:
                    if finding.entry and finding.package:
                        self._added.setdefault(ast.literal_eval(finding.entry)[0], set()).add(finding.package)
                return True
        return False

    def _reorder(self, findings: Sequence[Finding]) -> bool:
        indices = {target.name: target.index or 0 for target in self._draft.easyconfig.targets}
        for finding in findings:
            if finding.code == Code.EXTENSION_ORDER and finding.order and finding.order not in self._tried:
                self._tried.add(finding.order)
                first, second = finding.order
                move_extension(self._draft.document, indices[first], before=indices[second])
                return True
        return False

    def _add_extensions(self, findings: Sequence[Finding], check: EasyconfigCheck) -> bool:
        if self._index is None:
            return False
        texts = [finding.requirement for finding in self._untried(findings, EXTENSIONS) if finding.requirement]
        if not texts:
            return False
        self._refusals += add_releases(
            self._draft, list(map(Requirement, texts)), check.installation_check, self._index
        )
        return True

    def _remove_needless_extension(self, check: EasyconfigCheck) -> bool:
        """A dependency that was added for one new extension may bring another."""
        for target in self._draft.easyconfig.targets:
            if target.index is None or target.name in self._original_names:
                continue
            brought = check.installation_check.installation.for_running.named(target.name)
            if brought and brought.is_called(target.name) and brought.version == target.version:
                remove_extension(self._draft.document, target.index)
                return True
        return False

    def _remove_needless_dependency(self) -> bool:
        """A bundle that was added for one package may have another. If that does not do, the check adds it again."""
        removable = {name: wanted for name, wanted in self._added.items() if name not in self._to_keep}
        if not removable:
            return False

        dependencies = self._lookup.dependencies(self._draft.easyconfig, with_build=True)
        recipes = [dependency.recipe for dependency in dependencies if isinstance(dependency, Easyconfig)]
        for name, wanted in removable.items():
            brought: list[Package] = []
            for recipe in recipes:
                if recipe.name != name and recipe.name in self._added:
                    brought += recipe.packages
            is_covered = all(any(package.is_called(wanted_name) for package in brought) for wanted_name in wanted)
            if is_covered:
                self._to_keep.add(name)
                self._tried = {fix for fix in self._tried if fix[1] not in wanted}
                remove_dependency(self._draft.document, name)
                return True
        return False
