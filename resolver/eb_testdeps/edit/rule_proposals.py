"""The rules that runs call for, and those that they show to be stale or too wide."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from eb_testdeps.edit.changes import DESELECTED, ISOLATED, SetRule, StaleRule
from eb_testdeps.edit.failures import SOUND, Failure, Machine, covers, limited, machine_of, sound_machines, widened
from eb_testdeps.inside.rule_paths import matcher
from eb_testdeps.ledger.rules import unmatched_rules
from eb_testdeps.model.settings import Rule, Settings
from eb_testdeps.record.model import FAILURES, Record


@dataclass(frozen=True)
class ProposedRule:
    """A rule that would mend one failure."""

    parameter: str
    id: str
    reason: str
    failure: Failure


def rules_in(settings: Settings) -> Mapping[str, Sequence[Rule]]:
    """The easyconfig's rules, by their parameter."""
    return {DESELECTED: settings.deselected, ISOLATED: settings.isolated}


def is_ruled(rules: Sequence[Rule], test: str, machine: Machine) -> bool:
    """Whether one of the rules names that test on that machine."""
    return any(covers(rule, machine) and matcher(rule.id)(test) for rule in rules)


def new_rules(wishes: Sequence[ProposedRule], runs: Sequence[Record], settings: Settings) -> Iterator[SetRule]:
    """One rule for the wishes of each id, limited to their machines if the same tests are sound on others."""
    present = rules_in(settings)
    by_id: dict[tuple[str, str], list[ProposedRule]] = {}
    for wish in _for_whole_functions(wishes, runs):
        if not is_ruled(present[wish.parameter], wish.id, wish.failure.machine):
            by_id.setdefault((wish.parameter, wish.id), []).append(wish)
    sound = sound_machines(runs, {wish.failure.test.id for wish in wishes})
    for (parameter, id), same in by_id.items():
        others = {machine for wish in same for machine in sound[wish.failure.test.id]}
        rule = limited(Rule(id, same[0].reason), {wish.failure.machine for wish in same}, others)
        old = next((each for each in present[parameter] if each.id == id), None)
        yield SetRule(parameter, widened(old, rule) if old else rule)


def _for_whole_functions(wishes: Sequence[ProposedRule], runs: Sequence[Record]) -> Iterator[ProposedRule]:
    """A test that is to be isolated with all of its parameters gets one rule."""
    isolated = {wish.id for wish in wishes if wish.parameter == ISOLATED}
    tests = (test.id for run in runs for test in run.tests if test.outcome not in ('skipped', 'deselected'))
    partly = {_function(test) for test in tests if test not in isolated}
    for wish in wishes:
        is_whole = wish.parameter == ISOLATED and _function(wish.id) not in partly
        yield replace(wish, id=_function(wish.id)) if is_whole else wish


def _function(test: str) -> str:
    file, separator, rest = test.partition('::')
    return file + separator + rest.partition('[')[0]


def stale_rules(runs: Sequence[Record]) -> list[StaleRule]:
    """Those that match nothing in a run of the whole suite, and nothing in any other run either."""
    matched = {(rule.source, rule.rule) for run in runs for rule in run.rules if rule.matches}
    # Some tests exist only with a GPU, or only in the easyconfig's own source.
    whole = [run for run in runs if run.collected and not (run.part or run.lacked_gpu or 'source' in run.selection)]
    unmatched = (rule for run in whole for rule in unmatched_rules(run) if (rule.source, rule.rule) not in matched)
    return list(dict.fromkeys(StaleRule(rule.source, rule.rule, rule.rewritten) for rule in unmatched))


def narrower_rules(runs: Sequence[Record], settings: Settings) -> Iterator[SetRule]:
    """From runs of only the deselected tests: a rule for all machines whose tests fail on some alone."""
    tried = [(run, test) for run in runs if run.only_deselected for test in run.tests]
    for rule in (rule for rule in settings.deselected if not rule.arch and not rule.device):
        own = [(machine_of(run, test.group), test.outcome) for run, test in tried if test.rule == rule.id]
        failing = {machine for machine, outcome in own if outcome not in SOUND}
        if any(outcome in FAILURES for _, outcome in own):
            narrower = limited(rule, failing, {machine for machine, _ in own})
            if narrower != rule:
                yield SetRule(DESELECTED, narrower)
