"""The failures in some runs of one package's tests, and the machines on which the same tests do not fail."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from eb_testdeps.edit.machines import Machine, machine_of
from eb_testdeps.record.diagnosis import Diagnosis
from eb_testdeps.record.model import FAILURES, Record, TestResult

#: The outcomes of a test that has come to a good end.
SOUND = ('passed', 'skipped', 'xfailed', 'xpassed')


@dataclass(frozen=True, eq=False)
class Failure:
    """A test that has failed in a run, even if a retry has undone that."""

    test: TestResult
    run: Record
    #: From the triage of this run, or else of another in which the test has failed.
    diagnosis: Diagnosis | None

    @property
    def machine(self) -> Machine:
        """Where it has failed."""
        return machine_of(self.run, self.test.group)


def failures_in(runs: Sequence[Record]) -> list[Failure]:
    """Those of tests that the easyconfig runs."""
    anywhere = {(each.id, each.group): each for run in runs for each in run.triage}
    found = []
    for run in (run for run in runs if not run.only_deselected):
        diagnoses = {**anywhere, **{(each.id, each.group): each for each in run.triage}}
        found += [Failure(test, run, diagnoses.get((test.id, test.group))) for test in run.having(*FAILURES, 'flaky')]
    return found


def sound_machines(runs: Sequence[Record], tests: Collection[str]) -> dict[str, set[Machine]]:
    """For each of these ids, where it has come to a good end with the easyconfig's own modules."""
    found: dict[str, set[Machine]] = {test: set() for test in tests}
    for run in (run for run in runs if not run.selection.get('modules')):
        for test in (test for test in run.having(*SOUND) if test.id in found):
            found[test.id].add(machine_of(run, test.group))
    return found
