"""Confirm with real pytest that an import which looks missing or broken does make collection fail.

Reading the source cannot tell that for certain: a conftest may extend sys.path, or skip the file that has the import.
So such an import is only a suspect, and does not stop the tests until pytest has failed on it.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from eb_testdeps.check.collect import NO_FILE, CollectResult, PytestSetup, collect, why_not_repeatable
from eb_testdeps.check.needs.imports.scan import CONDITIONAL, GUARDED, REQUIRED
from eb_testdeps.check.needs.model import CallNeeds, Need, Needs
from eb_testdeps.check.supply.model import ImportFailure, Supply
from eb_testdeps.check.waivers import is_waived
from eb_testdeps.model.hints import NO_MODULE
from eb_testdeps.model.names import canonical


class SuspectImport(NamedTuple):
    """An import of a package that is missing or broken."""

    need: Need
    #: How importing the package has failed; None if the package is missing.
    failure: ImportFailure | None

    @property
    def error_pattern(self) -> str:
        """A regular expression for the error that this import would cause in pytest."""
        if self.failure:
            exception, _, message = self.failure.error.partition(': ')
            first_line = message.strip().partition('\n')[0]
            return re.escape(first_line or exception)
        if self.need.symptom:
            return self.need.symptom
        return rf"""No module named ['"]?{re.escape(self.need.name)}(?![\w-])"""

    def explains(self, error: str) -> bool:
        """Whether this import is the cause of an error that pytest has printed."""
        return re.search(self.error_pattern, error) is not None


class _Outcome(Enum):
    """What the collection of one pytest call shows about one suspect import."""

    #: pytest has failed on the import.
    CONFIRMED = auto()
    #: pytest has failed on something else before it reached the import.
    MASKED = auto()
    #: A file with the import was collected, so the package is available after all.
    IMPORTED = auto()
    #: The files with the import are skipped or ignored.
    SKIPPED = auto()
    UNKNOWN = auto()


_FAILED_OUTCOMES = frozenset([_Outcome.CONFIRMED, _Outcome.MASKED])


def find_suspects(imports: Iterable[Need], supply: Supply) -> dict[str, SuspectImport]:
    """The imports that are missing or broken, by name.

    Optional imports are included, because a project may catch the ImportError and raise an error of its own.
    """
    suspects = {}
    for need in imports:
        failure = supply.failure_of(need)
        if failure or not supply.meets(need):
            suspects[need.name] = SuspectImport(need, failure)
    return suspects


def confirm_suspects(
    needs: Needs, supply: Supply, setup: PytestSetup, collected: Mapping[CallNeeds, CollectResult] | None = None
) -> tuple[Needs, Supply]:
    """Let pytest collect the files that require a suspect import, and correct the needs and the supply accordingly.

    pytest is not started if there is no suspect, nor for a call whose result is already in `collected`.
    """
    required = [need for need in needs.imports if need.required]
    suspects = find_suspects(required, supply)
    outcomes, doubts = _collect_suspects(suspects, needs.calls, setup, collected or {})
    is_any_confirmed = any(outcomes[name] == {_Outcome.CONFIRMED} for name in outcomes if name not in doubts)

    imports = []
    harmless_names = set()
    for need in needs.imports:
        if need.name in doubts:
            need = replace(need, doubt=doubts[need.name])
        elif need.name in outcomes:
            need = _apply_outcomes(need, outcomes[need.name], is_any_confirmed)
            if not need.required or _Outcome.IMPORTED in outcomes[need.name]:
                harmless_names.add(need.name)
        imports.append(need)

    imported_names = {name for name in outcomes if _Outcome.IMPORTED in outcomes[name]}
    failures = tuple(failure for failure in supply.failures if failure.top_level_name not in harmless_names)
    supply = replace(supply, importable=supply.importable | imported_names, failures=failures)
    return replace(needs, imports=tuple(imports)), supply


def fatal_error_patterns(needs: Needs, supply: Supply, waivers: Mapping[str, str]) -> list[str]:
    """Regular expressions for the collection errors at which the real test command should be stopped."""
    if any(call_needs.goes_on_after_errors for call_needs in needs.calls):
        return []
    if not needs.complete and not waivers:
        # The scan has not seen all files that pytest collects, so any missing module counts.
        return [NO_MODULE.pattern]

    patterns = []
    for name, suspect in find_suspects(needs.imports, supply).items():
        if suspect.need.how != CONDITIONAL and not is_waived(name, waivers):
            patterns.append(suspect.error_pattern)
    return patterns


def apply_collection_errors(needs: Needs, supply: Supply, errors: Mapping[str, str]) -> Needs:
    """Mark each import that pytest has failed on as required, including any that the scan of the source has missed.

    `errors` has the error text for each file that pytest could not collect, and under NO_FILE why it could not start.
    """
    imports = {need.name: need for need in needs.imports}
    for file, error in errors.items():
        for name in NO_MODULE.findall(error):
            # A name with an underscore in front is likely a compiled module that the build makes.
            is_project_module = canonical(name) in needs.own or name.startswith('_')
            if name not in imports and not is_project_module and not supply.can_import(name):
                imports[name] = Need(name, required=False, first=file or "pytest's start", how=REQUIRED)

    for name, suspect in find_suspects(imports.values(), supply).items():
        failed_files = {file for file, error in errors.items() if suspect.explains(error)}
        if not failed_files:
            continue
        need = suspect.need
        files = need.files
        if not need.required:
            files = frozenset(failed_files - {NO_FILE})
        imports[name] = replace(need, required=True, doubt=None, files=files)
    return replace(needs, imports=tuple(imports.values()))


def _collect_suspects(
    suspects: Mapping[str, SuspectImport],
    calls: Sequence[CallNeeds],
    setup: PytestSetup,
    collected: Mapping[CallNeeds, CollectResult],
) -> tuple[dict[str, set[_Outcome]], dict[str, str]]:
    """Collect each pytest call that decides on a suspect.

    Returns the outcomes of those calls, and the reason where such a call cannot be repeated, both by import name.
    """
    outcomes: dict[str, set[_Outcome]] = {name: set() for name in suspects}
    doubts = {}
    for call_needs in calls:
        to_check = {}
        for name, suspect in suspects.items():
            has_only_failed = outcomes[name] <= _FAILED_OUTCOMES
            if has_only_failed and call_needs in _deciding_calls(calls, name):
                to_check[name] = suspect
        if not to_check:
            continue

        reason = why_not_repeatable(call_needs)
        if reason:
            doubts.update(dict.fromkeys(to_check, reason))
            continue

        result = collected.get(call_needs)
        if result is None:
            file_groups = [call_needs.importing_files[name] for name in to_check]
            result = collect(call_needs.call, setup, file_groups)
        for name, suspect in to_check.items():
            outcomes[name].add(_outcome_for(suspect, call_needs.importing_files[name], result))
    return outcomes, doubts


def _deciding_calls(calls: Sequence[CallNeeds], name: str) -> list[CallNeeds]:
    """The first call that requires an import, and the calls after `||` that run in its place if it fails."""
    first, *later_calls = [call_needs for call_needs in calls if name in call_needs.importing_files]
    deciding = [first]
    for later in later_calls:
        if later.call.fallback and later.call.chain == first.call.chain:
            deciding.append(later)
    return deciding


def _outcome_for(suspect: SuspectImport, importing_files: Sequence[str], result: CollectResult) -> _Outcome:
    status = result.process.status
    if status is None:  # timed out
        return _Outcome.UNKNOWN

    errors = result.errors_by_file('/').values()
    # bash reports a signal as 128 plus its number.
    has_same_signal = suspect.failure is not None and suspect.failure.signal == status - 128
    if has_same_signal or any(suspect.explains(error) for error in errors):
        return _Outcome.CONFIRMED

    paths = {os.path.realpath(file) for file in importing_files}
    if any(file.path in paths and file.outcome == 'passed' for file in result.files):
        return _Outcome.IMPORTED
    if errors:
        return _Outcome.MASKED
    if paths and result.files:
        return _Outcome.SKIPPED
    return _Outcome.UNKNOWN


def _apply_outcomes(need: Need, outcomes: set[_Outcome], is_any_confirmed: bool) -> Need:
    if outcomes == {_Outcome.CONFIRMED}:
        return replace(need, doubt=None)
    if is_any_confirmed and need.plain and outcomes <= _FAILED_OUTCOMES:
        # The tests stop anyway, for another import. Report this one too, so that one round of fixes is enough.
        return need
    if outcomes == {_Outcome.SKIPPED}:
        return replace(need, required=False, doubt=None, how=GUARDED)
    if _Outcome.MASKED in outcomes:
        return replace(need, doubt='pytest fails on another error before it reaches this import')
    return replace(need, doubt='pytest does not fail on this import when it collects the tests')
