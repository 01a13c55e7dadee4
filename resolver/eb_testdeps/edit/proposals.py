"""What runs of one package's tests teach about its easyconfig, and which of their failures that leaves.

The changes to an easyconfig's dependencies that runs call for.

What a run teaches an easyconfig that has no test command: the paths, modules and rules with which it has worked.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from packaging.specifiers import SpecifierSet

from eb_testdeps.check.fixes import Catalogue
from eb_testdeps.edit import rule_proposals
from eb_testdeps.edit.changes import (
    BUILD,
    DESELECTED,
    ISOLATED,
    RUNTIME,
    AddTests,
    Change,
    Dependency,
    LoadLater,
    Retries,
    SetRule,
)
from eb_testdeps.edit.failures import SOUND, Failure, failures_in
from eb_testdeps.edit.rule_proposals import ProposedRule, is_ruled
from eb_testdeps.inside.rule_paths import matcher
from eb_testdeps.model.findings import ERROR, NOTE, Code, Finding, Trait, errors, with_trait
from eb_testdeps.model.hints import missing_module
from eb_testdeps.model.names import canonical, without_version
from eb_testdeps.model.settings import Rule, Settings
from eb_testdeps.record.diagnosis import DEPENDENCY, FLAKY, ORDER, PARALLEL, Diagnosis, what_they_leave
from eb_testdeps.record.model import FAILURES, Record
from eb_testdeps.report.summary import verdict_line
from eb_testdeps.report.triage import fix_for
from eb_testdeps.support.text import count, joined, some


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


#: Retries are to bring the chance that a flaky test fails each time below this, within these bounds.
_RISK, _MIN_RETRIES, _MAX_RETRIES = 0.01, 2, 5
_UNTRIAGED = 'learn why with `eb-testdeps triage`, and pass its output; or use --deselect with --reason'


@dataclass(frozen=True)
class Facts:
    """The runs, and the easyconfig as it is now."""

    runs: Sequence[Record]
    settings: Settings
    catalogue: Catalogue
    #: The list in which the easyconfig names each dependency.
    direct: Mapping[str, str]
    #: The ids that the user wants deselected, each with its reason.
    deselects: Mapping[str, str] = field(default_factory=dict)
    #: The modules that the runs have swapped in, each as a dependency in Python source.
    entries: Mapping[str, str] = field(default_factory=dict)


class Proposals:
    """The `changes` to make, and `findings` on what they do not mend."""

    def __init__(self, facts: Facts) -> None:
        self._facts, runs = facts, facts.runs
        self._wishes: list[ProposedRule] = []
        self._retries: list[Retries] = []
        self._of_modules: list[Change] = list(of_swaps(runs, facts.entries))
        swapped = (run for run in runs if run.is_green and facts.entries.keys() & run.selection.get('modules', ()))
        self._mended_by_swap = {test.id for run in swapped for test in run.having(*SOUND)}
        left = [failure for failure in failures_in(runs) if not self._mend(failure)]
        red = [run for run in runs if not run.is_green and not run.only_deselected]
        self.findings = [*_of_failures(left), *(finding for run in red for finding in self._other_errors(run))]
        self.changes: list[Change] = [
            *self._without_conflicts(self._of_modules),
            *rule_proposals.new_rules(self._wishes, runs, facts.settings),
            *rule_proposals.narrower_rules(runs, facts.settings),
            *self._most_retries(),
            *rule_proposals.stale_rules(runs),
        ]

    def _mend(self, failure: Failure) -> bool:
        """Note what would mend it, and return whether anything does or has."""
        facts, test, diagnosis = self._facts, failure.test, failure.diagnosis
        wishes = [
            ProposedRule(DESELECTED, id, why, failure) for id, why in facts.deselects.items() if matcher(id)(test.id)
        ]
        if not wishes and is_ruled(facts.settings.deselected, test.id, failure.machine):
            return True
        if wishes := wishes or list(_isolations(failure)):
            self._wishes += wishes
        elif diagnosis and diagnosis.kind == FLAKY:
            self._retries.append(Retries(_retries_for(diagnosis), f'{test.id} is flaky'))
        elif change := for_failure(failure, facts.catalogue, facts.direct):
            self._of_modules.append(change)
        elif test.outcome == 'flaky' and failure.run.resumed and not diagnosis:
            self._retries.append(Retries(_MIN_RETRIES, f'{test.id} has failed, and passed when it was run again'))
        else:
            return test.outcome == 'flaky' or test.id in self._mended_by_swap
        return True

    def _other_errors(self, run: Record) -> Iterator[Finding]:
        """Note the changes for a red run's findings, and yield the errors that are left and are no failed tests."""
        findings = [each for each in run.findings if each.code != Code.LACKING]  # `first_tests` deals with those
        changes = {each: for_finding(each, self._facts.direct) for each in findings}
        self._of_modules += filter(None, changes.values())
        is_explained = any(changes.values()) or bool(run.having(*FAILURES))
        causes = with_trait(errors(findings), Trait.BLOCKS_START) or errors(findings)[: not is_explained]
        yield from (finding for finding in causes if not changes[finding])

    def _without_conflicts(self, changes: Sequence[Change]) -> Iterator[Change]:
        """Each once; and none for a dependency of which several versions are wanted."""
        wanted: dict[str, dict[str, Change]] = {}
        for change in changes:
            name = change.value[0] if isinstance(change, Dependency) else str(change)
            wanted.setdefault(name, {}).setdefault(str(change), change)
        for name, ways in wanted.items():
            if len(ways) == 1:
                yield from ways.values()
            else:
                message = f'the tests want several versions of {name}: {"; ".join(ways)}'
                self.findings.append(Finding(Code.NOT_UPDATED, ERROR, message, fix='choose one by hand'))

    def _most_retries(self) -> list[Retries]:
        more = [each for each in self._retries if each.count > self._facts.settings.retries]
        return sorted(more, key=lambda each: -each.count)[:1]


def _isolations(failure: Failure) -> Iterator[ProposedRule]:
    """Isolated tests run last, each in a new process. None is wished for where the run has shown that not to help."""
    diagnosis, test = failure.diagnosis, failure.test
    if diagnosis is None or test.uncollected:
        return
    reasons = {}
    if diagnosis.kind == PARALLEL and not diagnosis.needs:
        reasons = {test.id: 'fails with several workers'}
    elif diagnosis.kind == ORDER and diagnosis.through_files:
        reasons = {other: f'leaves files that make {test.id} fail' for other in diagnosis.after if '::' in other}
    elif diagnosis.kind == ORDER:
        effect = what_they_leave(diagnosis.after, diagnosis.variables)
        reasons = {test.id: f'fails after {some(diagnosis.after)}{effect}'}
    tried = [matcher(rule.rule) for rule in failure.run.rules if rule.source == ISOLATED and rule.matches]
    yield from (
        ProposedRule(ISOLATED, id, why, failure) for id, why in reasons.items() if not any(names(id) for names in tried)
    )


def _retries_for(diagnosis: Diagnosis) -> int:
    """The run's own failure counts too, and one more pass keeps the rate below 1."""
    rate = (diagnosis.failures + 1) / (diagnosis.tries + 2)
    attempts = math.ceil(math.log(_RISK) / math.log(rate)) if 0 < rate < 1 else 0
    return min(max(attempts - 1, _MIN_RETRIES), _MAX_RETRIES)


def _of_failures(left: Sequence[Failure]) -> Iterator[Finding]:
    """One finding for the failures of which the same is to be said."""
    same: dict[tuple[str, str, str], list[str]] = {}
    for failure in left:
        diagnosis = failure.diagnosis
        why = f'{diagnosis.kind}: {diagnosis.evidence}' if diagnosis else 'not triaged'
        key = NOTE if failure.run.is_green else ERROR, why, _fix_by_hand(diagnosis)
        same.setdefault(key, []).append(failure.test.id)
    for (severity, why, fix), ids in same.items():
        tests = list(dict.fromkeys(ids))
        message = f'nothing mends {count(len(tests), "failure")} ({why}): {some(tests)}'
        yield Finding(Code.NOT_UPDATED, severity, message, fix=fix)


def _fix_by_hand(diagnosis: Diagnosis | None) -> str:
    if diagnosis is None:
        return _UNTRIAGED
    if diagnosis.kind in (ORDER, PARALLEL) and not diagnosis.needs:
        return 'isolating it does not help; patch it, or move it into one of test_groups'
    return fix_for(diagnosis) or 'run `eb-testdeps triage` where it has failed, or with a larger --budget'


def first_tests(runs: Sequence[Record]) -> tuple[list[Change], list[Finding]]:
    """From the run with the most passes. What has lacked a package is left out, since nothing shows it to pass."""
    run = max(runs, key=lambda run: (_has_whole_suite(run), len(run.having('passed'))))
    if not run.having('passed') or not _has_whole_suite(run):
        message = f'no run of a whole suite shows a test to pass: {verdict_line(run)}'
        return [], [Finding(Code.NOT_UPDATED, ERROR, message, fix=run.main_error.fix if run.main_error else None)]
    options = joined(' ', '' if run.source else '--pyargs', run.selection.get('testopts'))
    changes: list[Change] = [AddTests(run.paths, options, 1 if run.worker_count == 1 else None)]
    for helper in run.noted(Code.HELPER):
        changes.append(Dependency(helper.entry or '', BUILD, f'the tests need {helper.package}'))
    changes += _rules_for_lacking(run)
    notes = [
        Finding(Code.NOT_UPDATED, NOTE, f'the tests that need {each.package} are left out', fix=each.fix)
        for each in run.noted(Code.LACKING)
    ]
    return changes, notes


def _has_whole_suite(run: Record) -> bool:
    return not ('only' in run.selection or run.scope or run.is_sample)


def _rules_for_lacking(run: Record) -> Iterator[SetRule]:
    """Each for as much as lacks something: a file, a test with all its parameters, or a single test."""
    able = {name for test in run.tests if not test.lacks for name in _ids_that_name(test.id)}
    paths = [matcher(path) for path in run.paths if os.path.normpath(path) != '.']
    wanted: dict[str, dict[str, None]] = {}
    for test in run.tests:
        if test.lacks and (not paths or any(names(test.id) for names in paths)):
            widest = next(name for name in _ids_that_name(test.id) if name not in able)
            wanted.setdefault(widest, {}).update(dict.fromkeys(test.lacks))
    for id, packages in wanted.items():
        yield SetRule(DESELECTED, Rule(id, f'needs {", ".join(packages)}'))


def _ids_that_name(test: str) -> list[str]:
    """From the widest."""
    file, separator, rest = test.partition('::')
    return [file, file + separator + rest.partition('[')[0], test]
