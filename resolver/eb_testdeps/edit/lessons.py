"""What runs of one package's tests teach about its easyconfig, and which of their failures that leaves."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from eb_testdeps.check.fixes import Catalogue
from eb_testdeps.edit import dependency_lessons, rule_lessons
from eb_testdeps.edit.changes import DESELECTED, ISOLATED, Change, Dependency, Retries
from eb_testdeps.edit.failures import SOUND, Failure, failures_in
from eb_testdeps.edit.rule_lessons import Wish, is_ruled
from eb_testdeps.inside.rule_paths import matcher
from eb_testdeps.model.findings import ERROR, NOTE, Code, Finding, Trait, errors, with_trait
from eb_testdeps.model.settings import Settings
from eb_testdeps.record.diagnosis import FLAKY, ORDER, PARALLEL, Diagnosis, what_they_leave
from eb_testdeps.record.model import FAILURES, Record
from eb_testdeps.report.triage import fix_for
from eb_testdeps.support.text import count, some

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


class Lessons:
    """The `changes` to make, and `findings` on what they do not mend."""

    def __init__(self, facts: Facts) -> None:
        self._facts, runs = facts, facts.runs
        self._wishes: list[Wish] = []
        self._retries: list[Retries] = []
        self._of_modules: list[Change] = list(dependency_lessons.of_swaps(runs, facts.entries))
        swapped = (run for run in runs if run.is_green and facts.entries.keys() & run.selection.get('modules', ()))
        self._mended_by_swap = {test.id for run in swapped for test in run.having(*SOUND)}
        left = [failure for failure in failures_in(runs) if not self._mend(failure)]
        red = [run for run in runs if not run.is_green and not run.only_deselected]
        self.findings = [*_of_failures(left), *(finding for run in red for finding in self._other_errors(run))]
        self.changes: list[Change] = [
            *self._without_conflicts(self._of_modules),
            *rule_lessons.new_rules(self._wishes, runs, facts.settings),
            *rule_lessons.narrower_rules(runs, facts.settings),
            *self._most_retries(),
            *rule_lessons.stale_rules(runs),
        ]

    def _mend(self, failure: Failure) -> bool:
        """Note what would mend it, and return whether anything does or has."""
        facts, test, diagnosis = self._facts, failure.test, failure.diagnosis
        wishes = [Wish(DESELECTED, id, why, failure) for id, why in facts.deselects.items() if matcher(id)(test.id)]
        if not wishes and is_ruled(facts.settings.deselected, test.id, failure.machine):
            return True
        if wishes := wishes or list(_isolations(failure)):
            self._wishes += wishes
        elif diagnosis and diagnosis.kind == FLAKY:
            self._retries.append(Retries(_retries_for(diagnosis), f'{test.id} is flaky'))
        elif change := dependency_lessons.for_failure(failure, facts.catalogue, facts.direct):
            self._of_modules.append(change)
        elif test.outcome == 'flaky' and failure.run.resumed and not diagnosis:
            self._retries.append(Retries(_MIN_RETRIES, f'{test.id} has failed, and passed when it was run again'))
        else:
            return test.outcome == 'flaky' or test.id in self._mended_by_swap
        return True

    def _other_errors(self, run: Record) -> Iterator[Finding]:
        """Note the changes for a red run's findings, and yield the errors that are left and are no failed tests."""
        findings = [each for each in run.findings if each.code != Code.LACKING]  # `first_tests` deals with those
        changes = {each: dependency_lessons.for_finding(each, self._facts.direct) for each in findings}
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


def _isolations(failure: Failure) -> Iterator[Wish]:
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
        Wish(ISOLATED, id, why, failure) for id, why in reasons.items() if not any(names(id) for names in tried)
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
