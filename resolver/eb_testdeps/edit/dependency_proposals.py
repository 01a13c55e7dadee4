"""Propose changes to an easyconfig's dependencies, from what has gone wrong or right in runs of its tests.

`dependency_lists` maps the name of each direct dependency to the parameter that lists it.
"""

from __future__ import annotations

from collections.abc import Mapping

from packaging.specifiers import SpecifierSet

from eb_testdeps.check.fixes import Catalogue, Fix
from eb_testdeps.edit.changes import BUILD_DEPENDENCIES, RUNTIME_DEPENDENCIES, LoadLater, SetDependency
from eb_testdeps.edit.failures import Failure
from eb_testdeps.model.findings import ERROR, Finding
from eb_testdeps.model.hints import missing_module
from eb_testdeps.model.names import canonical, without_version
from eb_testdeps.record.diagnosis import DEPENDENCY
from eb_testdeps.record.model import Record


def change_for_failure(
    failure: Failure, catalogue: Catalogue, dependency_lists: Mapping[str, str]
) -> SetDependency | LoadLater | None:
    """Load the module with which triage has seen a test pass, or else one that provides the import that it lacks."""
    diagnosis = failure.diagnosis
    if diagnosis and diagnosis.kind == DEPENDENCY:
        reason = f'for {failure.test.id}'
        name = without_version(diagnosis.module)
        was_loaded = diagnosis.module in failure.run.environment.get('modules', ())
        if name in dependency_lists and was_loaded:
            follows_runtime_dependency = diagnosis.parameter == RUNTIME_DEPENDENCIES
            return LoadLater(name, follows_runtime_dependency, reason)
        return SetDependency(diagnosis.entry, diagnosis.parameter, reason)

    import_name = missing_module(failure.test.message)
    if not import_name:
        return None
    distribution = catalogue.distribution_of(import_name) or import_name
    fix = _fix_for_missing_import(distribution, import_name, failure.run, catalogue)
    if not fix.entry:
        return None
    return SetDependency(fix.entry, fix.parameter or BUILD_DEPENDENCIES, f'the tests need {distribution}')


def change_for_finding(finding: Finding, dependency_lists: Mapping[str, str]) -> SetDependency | LoadLater | None:
    """Add a package that a failed run could not do without, or load a module after one that hides its package."""
    if finding.entry and finding.severity == ERROR:
        reason = f'the tests need {finding.package}'
        if finding.parameter == RUNTIME_DEPENDENCIES:
            reason = f'the package requires {finding.package}'
        return SetDependency(finding.entry, finding.parameter or BUILD_DEPENDENCIES, reason)

    if len(finding.order) == 2:
        earlier = without_version(finding.order[0])
        later = without_version(finding.order[1])
        follows_runtime_dependency = dependency_lists.get(earlier) == RUNTIME_DEPENDENCIES
        return LoadLater(later, follows_runtime_dependency, f'after {earlier}, which would hide one of its packages')
    return None


def changes_for_swaps(run: Record, swapped_entries: Mapping[str, str]) -> list[SetDependency]:
    """Depend on the modules that a run was given with `test --with`, if it has passed.

    `swapped_entries` maps each such module to its dependency tuple, as Python source.
    """
    if not run.is_green:
        return []
    changes = []
    for module in run.selection.get('modules', ()):
        if module in swapped_entries:
            changes.append(SetDependency(swapped_entries[module], BUILD_DEPENDENCIES, 'the tests pass with this'))
    return changes


def _fix_for_missing_import(distribution: str, import_name: str, run: Record, catalogue: Catalogue) -> Finding | Fix:
    """Prefer the run's own finding on the package, because its fix respects the versions that the project declares."""
    for finding in run.findings:
        if canonical(finding.package or '') == canonical(distribution):
            if finding.fix:
                return finding
            break
    return catalogue.fix(distribution, import_name, SpecifierSet())
