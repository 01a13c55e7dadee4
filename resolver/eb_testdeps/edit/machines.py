"""For which machines a rule has to be, going by where its test fails and where it does not."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

from eb_testdeps.model.settings import Rule
from eb_testdeps.record.model import Record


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
