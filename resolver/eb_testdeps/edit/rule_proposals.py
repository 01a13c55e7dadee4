"""Propose changes to the rules in `deselected_tests` and `isolated_tests`: new ones, narrower ones, and stale ones."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from eb_testdeps.edit.changes import DESELECTED_TESTS, ISOLATED_TESTS, FixStaleRule, SetRule
from eb_testdeps.edit.failures import GOOD_OUTCOMES, Failure, Machine, good_machines, machine_of
from eb_testdeps.inside.rule_paths import matcher
from eb_testdeps.ledger.rules import unmatched_rules
from eb_testdeps.model.settings import Rule, Settings
from eb_testdeps.record.diagnosis import ORDER, PARALLEL, Diagnosis, leaked_variables_clause
from eb_testdeps.record.model import FAILURES, Record
from eb_testdeps.shell.reader import as_written
from eb_testdeps.support.text import joined, some


@dataclass(frozen=True)
class ProposedRule:
    """A rule that would avoid one failure."""

    parameter: str
    id: str
    reason: str
    failure: Failure


def rules_by_parameter(settings: Settings) -> Mapping[str, Sequence[Rule]]:
    return {DESELECTED_TESTS: settings.deselected, ISOLATED_TESTS: settings.isolated}


def any_rule_matches(rules: Sequence[Rule], test_id: str, machine: Machine) -> bool:
    """Whether one of the rules matches a test on a machine."""
    return any(_applies_on(rule, machine) and matcher(rule.id)(test_id) for rule in rules)


def without_parameters(test_id: str) -> str:
    """A test's id without the `[...]` of a parametrized test."""
    file, separator, name = test_id.partition('::')
    return file + separator + name.partition('[')[0]


def isolations_for(failure: Failure) -> list[ProposedRule]:
    """The rules for `isolated_tests` that would avoid a failure. Isolated tests run last, each in a new process.

    A test that was isolated in the failing run is not proposed again, since that has not helped.
    """
    if failure.diagnosis is None or failure.test.uncollected:
        return []
    isolated_already = []
    for rule in failure.run.rules:
        if rule.source == ISOLATED_TESTS and rule.matches:
            isolated_already.append(matcher(rule.rule))
    shell_run = failure.run.shell_run or {}
    for call in as_written(shell_run.get('command', '')).calls:
        targets = call.arguments.targets
        if len(targets) == 1 and '::' in targets[0]:
            isolated_already.append(matcher(f'glob:*{targets[0]}'))

    proposals = []
    for test_id, reason in _tests_to_isolate(failure.test.id, failure.diagnosis).items():
        if not any(matches(test_id) for matches in isolated_already):
            proposals.append(ProposedRule(ISOLATED_TESTS, test_id, reason, failure))
    return proposals


def _tests_to_isolate(failed_id: str, diagnosis: Diagnosis) -> dict[str, str]:
    """The ids of the tests whose isolation would avoid a failure, each with the reason."""
    if diagnosis.kind == PARALLEL and not diagnosis.needs:
        return {failed_id: 'fails with several workers'}
    if diagnosis.kind == ORDER and diagnosis.through_files:
        # A new process would still see the files, so the tests that leave them have to run last.
        reason = f'leaves files that make {failed_id} fail'
        return {earlier_id: reason for earlier_id in diagnosis.after if '::' in earlier_id}
    if diagnosis.kind == ORDER:
        effect = leaked_variables_clause(diagnosis.after, diagnosis.variables)
        return {failed_id: f'fails after {some(diagnosis.after)}{effect}'}
    return {}


def new_rules(proposals: Sequence[ProposedRule], runs: Sequence[Record], settings: Settings) -> Iterator[SetRule]:
    """Merge the proposals into one rule for each id.

    A rule is limited to the machines on which its tests fail, if they do not fail on others.
    """
    existing_rules = rules_by_parameter(settings)
    grouped: dict[tuple[str, str], list[ProposedRule]] = {}
    for proposal in _merge_parametrized(proposals, runs):
        if not any_rule_matches(existing_rules[proposal.parameter], proposal.id, proposal.failure.machine):
            grouped.setdefault((proposal.parameter, proposal.id), []).append(proposal)

    good_machines_by_test = good_machines(runs, {proposal.failure.test.id for proposal in proposals})
    for (parameter, rule_id), group in grouped.items():
        failing = set()
        good = set()
        for proposal in group:
            failing.add(proposal.failure.machine)
            good |= good_machines_by_test[proposal.failure.test.id]
        rule = limit_to_failing_machines(Rule(rule_id, group[0].reason), failing, good)
        for existing_rule in existing_rules[parameter]:
            if existing_rule.id == rule_id:
                rule = _merge_rules(existing_rule, rule)
                break
        yield SetRule(parameter, rule)


def _merge_parametrized(proposals: Sequence[ProposedRule], runs: Sequence[Record]) -> Iterator[ProposedRule]:
    """Give the proposals the id of the test function, where all of its parameters are to be isolated."""
    ids_to_isolate = {proposal.id for proposal in proposals if proposal.parameter == ISOLATED_TESTS}
    functions_with_other_tests = set()
    for run in runs:
        for test in run.tests:
            if test.outcome not in ('skipped', 'deselected') and test.id not in ids_to_isolate:
                functions_with_other_tests.add(without_parameters(test.id))

    for proposal in proposals:
        function_id = without_parameters(proposal.id)
        if proposal.parameter == ISOLATED_TESTS and function_id not in functions_with_other_tests:
            yield replace(proposal, id=function_id)
        else:
            yield proposal


def narrower_rules(runs: Sequence[Record], settings: Settings) -> Iterator[SetRule]:
    """Limit the rules in `deselected_tests` whose tests fail only on some machines.

    The evidence comes from runs of only the deselected tests. A rule that has a limit already is left alone.
    """
    deselected_runs = [run for run in runs if run.only_deselected]
    for rule in settings.deselected:
        if rule.arch or rule.device:
            continue
        outcomes = _outcomes_of_rule(rule, deselected_runs)
        if not any(outcome in FAILURES for _, outcome in outcomes):
            continue
        failing = {machine for machine, outcome in outcomes if outcome not in GOOD_OUTCOMES}
        good = {machine for machine, outcome in outcomes if outcome in GOOD_OUTCOMES}
        narrower_rule = limit_to_failing_machines(rule, failing, good)
        if narrower_rule != rule:
            yield SetRule(DESELECTED_TESTS, narrower_rule)


def _outcomes_of_rule(rule: Rule, runs: Sequence[Record]) -> list[tuple[Machine, str]]:
    """The machine and the outcome of each test that a rule would have deselected."""
    outcomes = []
    for run in runs:
        for test in run.tests:
            if test.rule == rule.id:
                outcomes.append((machine_of(run, test.group), test.outcome))
    return outcomes


def stale_rules(runs: Sequence[Record]) -> list[FixStaleRule]:
    """The changes for the rules that match no test in a run of the whole suite, and none in any other run either."""
    matched = set()
    for run in runs:
        for rule in run.rules:
            if rule.matches:
                matched.add((rule.source, rule.rule))

    changes = []
    for run in runs:
        if not _has_seen_every_test(run):
            continue
        for rule in unmatched_rules(run):
            change = FixStaleRule(parameter=rule.source, id=rule.rule, new_id=rule.rewritten)
            if (rule.source, rule.rule) not in matched and change not in changes:
                changes.append(change)
    return changes


def _has_seen_every_test(run: Record) -> bool:
    # Some tests exist only with a GPU, or only in the easyconfig's own source.
    if run.lacked_gpu or 'source' in run.selection:
        return False
    return run.collected and not run.part


def limit_to_failing_machines(rule: Rule, failing: Collection[Machine], good: Collection[Machine]) -> Rule:
    """Give a rule the widest limit with which it applies on all `failing` machines, and on no `good` one.

    A machine that is in both counts as failing. If there is no such limit, the rule is returned as it is.
    """
    only_good = set(good) - set(failing)
    devices = {machine.device for machine in failing}
    architectures = {machine.arch for machine in failing}
    microarchitectures = {machine.microarchitecture for machine in failing}
    for arch in (set(), architectures, microarchitectures):
        if '' in arch:  # a record does not say what it ran on
            continue
        for device in (None, *devices):
            candidate = replace(rule, arch=tuple(sorted(arch)), device=device)
            covers_failing = all(_applies_on(candidate, machine) for machine in failing)
            covers_good = any(_applies_on(candidate, machine) for machine in only_good)
            if covers_failing and not covers_good:
                return candidate
    return rule


def _applies_on(rule: Rule, machine: Machine) -> bool:
    if rule.device not in (None, machine.device):
        return False
    return not rule.arch or machine.arch in rule.arch or machine.microarchitecture in rule.arch


def _merge_rules(old: Rule, new: Rule) -> Rule:
    """One rule for the machines of both, with both reasons."""
    reason = old.reason
    if new.reason not in old.reason:
        reason = joined('; ', old.reason, new.reason)
    arch: tuple[str, ...] = ()
    if old.arch and new.arch:
        arch = tuple(dict.fromkeys((*old.arch, *new.arch)))
    device = old.device if old.device == new.device else None
    return Rule(old.id, reason, arch=arch, device=device)
