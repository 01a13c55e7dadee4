"""The changes to an easyconfig's dependencies that runs call for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from packaging.specifiers import SpecifierSet

from eb_testdeps.check.fixes import Catalogue
from eb_testdeps.edit.changes import BUILD, RUNTIME, Dependency, LoadLater
from eb_testdeps.edit.failures import Failure
from eb_testdeps.model.findings import ERROR, Finding
from eb_testdeps.model.hints import missing_module
from eb_testdeps.model.names import canonical, without_version
from eb_testdeps.record.diagnosis import DEPENDENCY
from eb_testdeps.record.model import Record


def for_failure(failure: Failure, catalogue: Catalogue, direct: Mapping[str, str]) -> Dependency | LoadLater | None:
    """The module with which triage has seen it mended, or else one for the import that it lacks.

    `direct` has the list in which the easyconfig names each dependency.
    """
    diagnosis = failure.diagnosis
    if diagnosis and diagnosis.kind == DEPENDENCY:
        reason, name = f'for {failure.test.id}', without_version(diagnosis.module)
        if name in direct and diagnosis.module in failure.run.environment.get('modules', ()):
            return LoadLater(name, diagnosis.parameter == RUNTIME, reason)
        return Dependency(diagnosis.entry, diagnosis.parameter, reason)
    module = missing_module(failure.test.message)
    return _for_import(module, failure.run, catalogue) if module else None


def _for_import(module: str, run: Record, catalogue: Catalogue) -> Dependency | None:
    """The run's own finding goes first, since that has heeded the range which the project declares."""
    name = catalogue.distribution_of(module) or module
    own = next((each for each in run.findings if canonical(each.package or '') == canonical(name)), None)
    fix = own if own and own.fix else catalogue.fix(name, module, SpecifierSet())
    return Dependency(fix.entry, fix.parameter or BUILD, f'the tests need {name}') if fix.entry else None


def for_finding(finding: Finding, direct: Mapping[str, str]) -> Dependency | LoadLater | None:
    """For a finding of a red run: a package that the tests cannot do without, or one that a wrong version hides."""
    if finding.entry and finding.severity == ERROR:
        who = 'the package requires' if finding.parameter == RUNTIME else 'the tests need'
        return Dependency(finding.entry, finding.parameter or BUILD, f'{who} {finding.package}')
    if len(finding.order) == 2:
        first, second = map(without_version, finding.order)
        return LoadLater(second, direct.get(first) == RUNTIME, f'after {first}, which would hide one of its packages')
    return None


def of_swaps(runs: Sequence[Record], entries: Mapping[str, str]) -> Iterator[Dependency]:
    """The modules of `test --with`, from runs that have passed. `entries` has each such module as a dependency."""
    for run in (run for run in runs if run.is_green):
        modules = (module for module in run.selection.get('modules', ()) if module in entries)
        yield from (Dependency(entries[module], BUILD, 'the tests pass with this') for module in modules)
