"""The failures in some runs of one package's tests, and the machines on which those tests do and do not fail."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from eb_testdeps.record.diagnosis import Diagnosis
from eb_testdeps.record.model import FAILURES, Record, TestResult

#: The outcomes that never count against a test.
GOOD_OUTCOMES = ('passed', 'skipped', 'xfailed', 'xpassed')


@dataclass(frozen=True)
class Machine:
    """The properties of a machine to which a rule can be limited. One that the record lacks is empty."""

    #: 'cpu' or 'gpu'.
    device: str
    arch: str
    microarchitecture: str


@dataclass(frozen=True, eq=False)
class Failure:
    """A test that has failed in a run, even if it then passed on a retry."""

    test: TestResult
    run: Record
    #: The result of `eb-testdeps triage` on this run, or else on another run in which the test has failed.
    diagnosis: Diagnosis | None

    @property
    def machine(self) -> Machine:
        return machine_of(self.run, self.test.group)


def failures_in(runs: Sequence[Record]) -> list[Failure]:
    """The failures of the tests that the easyconfig runs. Runs of only the deselected tests do not count."""
    diagnoses_of_any_run = {}
    for run in runs:
        diagnoses_of_any_run.update(_diagnoses_by_test(run))

    failures = []
    for run in runs:
        if run.only_deselected:
            continue
        diagnoses = {**diagnoses_of_any_run, **_diagnoses_by_test(run)}
        for test in run.having(*FAILURES, 'flaky'):
            failures.append(Failure(test, run, diagnoses.get((test.id, test.group))))
    return failures


def good_machines(runs: Sequence[Record], test_ids: Collection[str]) -> dict[str, set[Machine]]:
    """For each test, the machines on which it had a good outcome with the easyconfig's own dependencies."""
    machines: dict[str, set[Machine]] = {test_id: set() for test_id in test_ids}
    for run in runs:
        if run.selection.get('modules'):
            continue
        for test in run.having(*GOOD_OUTCOMES):
            if test.id in machines:
                machines[test.id].add(machine_of(run, test.group))
    return machines


def machine_of(run: Record, group: str) -> Machine:
    """The machine on which one of a run's `test_groups` has computed."""
    environment = run.environment
    device = 'cpu'
    if environment.get('on_gpu') and not _asked_for_cpu(run, group):
        device = 'gpu'
    return Machine(device, arch=environment.get('arch', ''), microarchitecture=environment.get('cpu', ''))


def _asked_for_cpu(run: Record, group: str) -> bool:
    """Whether the easyconfig has a group run on the CPU on purpose."""
    command_numbers = {command.get('number') for command in run.runs if command.get('group', '') == group}
    for process in run.environment.get('processes', ()):
        if process.get('on_purpose') and process.get('run') in command_numbers:
            return True
    return False


def _diagnoses_by_test(run: Record) -> dict[tuple[str, str], Diagnosis]:
    return {(diagnosis.id, diagnosis.group): diagnosis for diagnosis in run.triage}
