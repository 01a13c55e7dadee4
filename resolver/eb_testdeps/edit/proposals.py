"""Choose the changes to an easyconfig that runs of its tests call for, and report the failures that remain."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from eb_testdeps.check.fixes import Catalogue
from eb_testdeps.edit.changes import DESELECTED_TESTS, Change, SetDependency, SetRetries
from eb_testdeps.edit.dependency_proposals import change_for_failure, change_for_finding, changes_for_swaps
from eb_testdeps.edit.failures import GOOD_OUTCOMES, Failure, failures_in
from eb_testdeps.edit.rule_proposals import (
    ProposedRule,
    any_rule_matches,
    isolations_for,
    narrower_rules,
    new_rules,
    stale_rules,
)
from eb_testdeps.inside.rule_paths import matcher
from eb_testdeps.model.findings import ERROR, NOTE, Code, Finding, Trait, errors, with_trait
from eb_testdeps.model.settings import Settings
from eb_testdeps.record.diagnosis import FLAKY, ORDER, PARALLEL, Diagnosis
from eb_testdeps.record.model import FAILURES, Record
from eb_testdeps.report.triage import fix_for
from eb_testdeps.support.text import count, some

#: Retries are to bring the chance that a flaky test fails every time below this, within the two bounds.
_ACCEPTED_FAILURE_CHANCE = 0.01
_MIN_RETRIES = 2
_MAX_RETRIES = 5


@dataclass(frozen=True)
class UpdateInput:
    """The runs of one package's tests, the easyconfig as it is now, and what the user has asked for."""

    runs: Sequence[Record]
    settings: Settings
    #: The easyconfig names none of our easyblocks and parameters, and is to stay so.
    is_stock: bool
    catalogue: Catalogue
    #: The parameter that lists each direct dependency, by the dependency's name.
    dependency_lists: Mapping[str, str]
    #: The ids of `--deselect`, each with its reason.
    deselects: Mapping[str, str]
    #: The modules that runs were given with `--with`, each with its dependency tuple as Python source.
    swapped_entries: Mapping[str, str]


class Proposal(NamedTuple):
    changes: list[Change]
    #: What the changes do not fix, and the user has to know.
    findings: list[Finding]


def propose_changes(given: UpdateInput) -> Proposal:
    return _Proposer(given).propose()


class _Proposer:
    """Collects a possible fix for each failure and error, and then merges those into changes."""

    def __init__(self, given: UpdateInput) -> None:
        self._given = given
        self._rules: list[ProposedRule] = []
        self._retries: list[SetRetries] = []
        self._dependency_changes: list[Change] = []
        self._ids_passing_with_swaps: set[str] = set()

    def propose(self) -> Proposal:
        runs = self._given.runs
        settings = self._given.settings
        for run in runs:
            self._add_swapped_modules(run)

        unfixed_failures = []
        for failure in failures_in(runs):
            is_fixed = self._add_fix_for_failure(failure)
            if not is_fixed:
                unfixed_failures.append(failure)
        findings = list(_findings_for_unfixed(unfixed_failures))
        for run in runs:
            if not run.is_green and not run.only_deselected:
                findings += self._add_fixes_for_findings(run)

        dependencies = _merge_dependency_changes(self._dependency_changes)
        findings += dependencies.findings
        changes = dependencies.changes
        changes += new_rules(self._rules, runs, settings)
        changes += narrower_rules(runs, settings)
        changes += self._retry_changes()
        changes += stale_rules(runs)
        return Proposal(changes, findings)

    def _retry_changes(self) -> list[SetRetries]:
        """A stock easyconfig retries each test by itself, where `test_retries` is one number for all."""
        if self._given.is_stock:
            return self._retries
        needed = [retries for retries in self._retries if retries.count > self._given.settings.retries]
        return sorted(needed, key=lambda retries: -retries.count)[:1]

    def _add_swapped_modules(self, run: Record) -> None:
        changes = changes_for_swaps(run, self._given.swapped_entries)
        if changes:
            self._dependency_changes += changes
            self._ids_passing_with_swaps.update(test.id for test in run.having(*GOOD_OUTCOMES))

    def _add_fix_for_failure(self, failure: Failure) -> bool:
        """Collect the fix for a failure. Returns whether there is one, or the failure needs none."""
        given = self._given
        test = failure.test
        diagnosis = failure.diagnosis

        deselections = self._requested_deselections(failure)
        if deselections:
            self._rules += deselections
            return True
        if any_rule_matches(given.settings.deselected, test.id, failure.machine):
            return True

        isolations = isolations_for(failure)
        if isolations:
            self._rules += isolations
            return True

        is_retried_by_command = given.is_stock and test.outcome == 'flaky' and not failure.run.resumed
        if diagnosis and diagnosis.kind == FLAKY and not is_retried_by_command:
            self._retries.append(SetRetries(_retries_needed(diagnosis), f'{test.id} is flaky', test.id))
            return True

        dependency_change = change_for_failure(failure, given.catalogue, given.dependency_lists)
        if dependency_change:
            self._dependency_changes.append(dependency_change)
            return True

        if test.outcome == 'flaky':
            # Unless the run was resumed, the easyconfig's own retries have already got the test to pass.
            if failure.run.resumed and not diagnosis:
                reason = f'{test.id} has failed, and passed when it was run again'
                self._retries.append(SetRetries(_MIN_RETRIES, reason, test.id))
            return True
        return test.id in self._ids_passing_with_swaps

    def _requested_deselections(self, failure: Failure) -> list[ProposedRule]:
        rules = []
        for rule_id, reason in self._given.deselects.items():
            matches = matcher(rule_id)
            if matches(failure.test.id):
                rules.append(ProposedRule(DESELECTED_TESTS, rule_id, reason, failure))
        return rules

    def _add_fixes_for_findings(self, run: Record) -> list[Finding]:
        """Collect the fixes for the findings of a failed run.

        Returns the errors that have no fix, and explain the run's verdict where its failed tests do not.
        """
        # `first_tests.py` deals with the tests that lacked a package.
        findings = [finding for finding in run.findings if finding.code != Code.LACKING]
        fixed = set()
        for finding in findings:
            change = change_for_finding(finding, self._given.dependency_lists)
            if change:
                self._dependency_changes.append(change)
                fixed.add(finding)

        causes = with_trait(errors(findings), Trait.BLOCKS_START)
        if not causes and not fixed and not run.having(*FAILURES):
            causes = errors(findings)[:1]
        return [finding for finding in causes if finding not in fixed]


def _merge_dependency_changes(changes: Sequence[Change]) -> Proposal:
    """Keep each change once. A dependency that is wanted in several versions gets an error, and no change."""
    alternatives_by_name: dict[str, dict[str, Change]] = {}
    for change in changes:
        description = str(change)
        name = change.name if isinstance(change, SetDependency) else description
        alternatives = alternatives_by_name.setdefault(name, {})
        alternatives.setdefault(description, change)

    merged = Proposal(changes=[], findings=[])
    for name, alternatives in alternatives_by_name.items():
        if len(alternatives) == 1:
            merged.changes.extend(alternatives.values())
        else:
            message = f'the tests want several versions of {name}: {"; ".join(alternatives)}'
            merged.findings.append(Finding(Code.NOT_UPDATED, ERROR, message))
    return merged


def _retries_needed(diagnosis: Diagnosis) -> int:
    # The failure in the run itself counts too, and one assumed pass keeps the rate below 1.
    failure_rate = (diagnosis.failures + 1) / (diagnosis.tries + 2)
    if not 0 < failure_rate < 1:
        return _MIN_RETRIES
    attempts = math.ceil(math.log(_ACCEPTED_FAILURE_CHANCE) / math.log(failure_rate))
    return min(max(attempts - 1, _MIN_RETRIES), _MAX_RETRIES)


def _findings_for_unfixed(failures: Sequence[Failure]) -> Iterator[Finding]:
    """Yield one finding for each group of failures that have the same severity, cause and advice."""
    groups: dict[tuple[str, str, str], list[str]] = {}
    for failure in failures:
        diagnosis = failure.diagnosis
        severity = NOTE if failure.run.is_green else ERROR
        cause = 'not triaged'
        if diagnosis:
            cause = f'{diagnosis.kind}: {diagnosis.evidence}'
        groups.setdefault((severity, cause, _advice_for(failure)), []).append(failure.test.id)

    for (severity, cause, advice), test_ids in groups.items():
        unique_ids = list(dict.fromkeys(test_ids))
        message = f'no automatic fix for {count(len(unique_ids), "failure")} ({cause}): {some(unique_ids)}'
        yield Finding(Code.NOT_UPDATED, severity, message, fix=advice)


def _advice_for(failure: Failure) -> str:
    diagnosis = failure.diagnosis
    if diagnosis is None:
        return 'learn why with `eb-testdeps triage`, and pass its output; or use --deselect with --reason'
    if diagnosis.kind in (ORDER, PARALLEL) and not diagnosis.needs:
        return 'a process of its own does not help; patch it, or use --deselect with --reason'
    return fix_for(diagnosis, failure.run) or 'run `eb-testdeps triage` where it has failed, or with a larger --budget'
