"""The failures in some runs of one package's tests, and the machines on which the same tests do not fail.

For which machines a rule has to be, going by where its test fails and where it does not.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from eb_testdeps.model.settings import Rule
from eb_testdeps.record.diagnosis import Diagnosis
from eb_testdeps.record.model import FAILURES, Record, TestResult


@dataclass(frozen=True)
class Machine:
    """What a rule can tell apart. What a record does not know is empty."""

    device: str
    arch: str
    microarchitecture: str


def machine_of(run: Record, group: str) -> Machine:
    """Where one group of a run has computed. The recipe may send a group to the CPU."""
    facts = run.environment
    commands = {command.get('number') for command in run.runs if command.get('group', '') == group}
    is_sent = any(each.get('on_purpose') and each.get('run') in commands for each in facts.get('processes', ()))
    return Machine('gpu' if facts.get('on_gpu') and not is_sent else 'cpu', facts.get('arch', ''), facts.get('cpu', ''))


def limited(rule: Rule, failing: Collection[Machine], sound: Collection[Machine]) -> Rule:
    """The rule with the widest limit that covers only the `failing` machines. If no limit does, it gets none."""
    others, devices = set(sound) - set(failing), {machine.device for machine in failing}
    arches = tuple(sorted({machine.arch for machine in failing}))
    models = tuple(sorted({machine.microarchitecture for machine in failing}))
    for arch in ((), arches, models):
        for device in (None, *devices):
            candidate = replace(rule, arch=arch, device=device)
            covered = {machine for machine in (*failing, *others) if covers(candidate, machine)}
            if all(arch) and covered == set(failing):
                return candidate
    return rule


def covers(rule: Rule, machine: Machine) -> bool:
    """Whether a rule is for that machine."""
    is_for_cpu = not rule.arch or not {machine.arch, machine.microarchitecture}.isdisjoint(rule.arch)
    return is_for_cpu and rule.device in (None, machine.device)


def widened(old: Rule, new: Rule) -> Rule:
    """One rule for the machines of both, with both reasons."""
    arch = tuple(dict.fromkeys((*old.arch, *new.arch))) if old.arch and new.arch else ()
    reason = old.reason if new.reason in old.reason else '; '.join(filter(None, (old.reason, new.reason)))
    return Rule(old.id, reason, arch, old.device if old.device == new.device else None)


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
