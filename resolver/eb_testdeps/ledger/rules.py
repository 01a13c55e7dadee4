"""How many tests each rule has matched, and which rules are stale or too broad."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from eb_testdeps.inside.protocol import RuleMatch
from eb_testdeps.inside.rule_paths import matcher
from eb_testdeps.ledger.calls import PytestCall
from eb_testdeps.model.findings import ERROR, NOTE, WARNING, Code, Finding
from eb_testdeps.model.hints import fix_for_gone_file
from eb_testdeps.record.model import Record, RuleResult
from eb_testdeps.support.text import closest, count, some


def count_rules(rules: Sequence[RuleResult], calls: Iterable[PytestCall]) -> tuple[list[RuleResult], list[Finding]]:
    """`rules` are the easyconfig's; pytest's options are added. A retry sees fewer tests, so the most count."""
    seen: dict[tuple[str, str], RuleMatch] = {}
    for match in (match for call in calls for match in call.session.collected.rules):
        known = seen.setdefault((match.source, match.rule), match)
        unused = [term for term in match.unused if term in known.unused]
        most = max(known, match, key=lambda each: each.matches)
        seen[match.source, match.rule] = replace(most, unused=unused, outside=known.outside and match.outside)
    results = {(rule.source, rule.rule): rule for rule in rules}
    findings = []
    for key, match in seen.items():
        rule = results.get(key) or RuleResult(*key)
        is_outside = match.outside and (rule.outside or rule.matches is None)
        matches = max(match.matches, rule.matches or 0)
        results[key] = replace(rule, matches=matches, outside=is_outside, rewritten=match.rewritten)
        if match.extra:
            message = f'{_shown(rule)} also drops {count(match.extra, "test")} that it does not name'
            fix = 'name the tests in deselected_tests, where an id is never a prefix'
            broad = Finding(Code.BROAD_DESELECT, WARNING, message, evidence=(some(match.examples),), fix=fix)
            findings.append(replace(broad, stock_fix='narrow it, or run those tests in a call of their own'))
        if match.unused and match.matches:
            message = f'in {_shown(rule)}, nothing matches {some(match.unused)}'
            findings.append(Finding(Code.STALE_DESELECT, WARNING, message, fix='remove that term'))
    return list(results.values()), findings


def _shown(rule: RuleResult) -> str:
    return f'{rule.source} {rule.rule!r}'


def unmatched_rules(record: Record) -> list[RuleResult]:
    """Only for a whole suite. A rule for a file that was not collected cannot be judged."""
    lost = tuple(test.file for test in record.tests if test.uncollected)
    return [rule for rule in record.rules if rule.matches == 0 and not rule.outside and not rule.rule.startswith(lost)]


def stale_rules(record: Record) -> Iterator[Finding]:
    """A warning for each of those."""
    for rule in unmatched_rules(record):
        near = [test.id for test in record.tests if test.file == rule.rule.partition('::')[0] and test.id != rule.rule]
        guess = closest(rule.rule, near[:2000], cutoff=0.9)
        fix = f'did you mean {guess!r}?' if guess else fix_for_gone_file(rule.source, rule.rewritten)
        unit = 'file' if rule.source == '--ignore' else 'test'
        yield Finding(Code.STALE_DESELECT, WARNING, f'{_shown(rule)} matches no {unit}', fix=fix)


def unknown_ids(record: Record) -> Iterator[Finding]:
    """An error for each id of `--only` that names no test. A shard, or a run that is cut short, cannot tell."""
    if record.scope or not record.collected:
        return
    lost = {test.file for test in record.tests if test.uncollected}
    for rule in record.selection.get('only', ()):
        matches = matcher(rule)
        if os.path.normpath(rule.partition('::')[0]) not in lost and not any(matches(t.id) for t in record.tests):
            fix = "spell it as a report does; a test outside the easyconfig's own also needs --paths"
            yield Finding(Code.NO_SUCH_TEST, ERROR, f'--only {rule!r} matches no test', fix=fix)


def rules_that_can_go(record: Record) -> Iterator[Finding]:
    """After a run of only the deselected tests."""
    for rule in (rule for rule in record.rules if rule.source == 'deselected_tests' and rule.matches):
        outcomes = Counter(test.outcome for test in record.tests if test.rule == rule.rule)
        told = ', '.join(f'{number:,} {outcome}' for outcome, number in outcomes.items())
        if outcomes.keys() - {'passed', 'skipped', 'xfailed', 'xpassed'}:
            yield Finding(Code.RULE_NEEDED, NOTE, f'{rule.rule} must stay: {told}')
        elif outcomes['passed']:
            caveat = 'it ran without the rest of the suite, so try a whole run before you remove it'
            yield Finding(Code.RULE_CAN_GO, NOTE, f'{rule.rule} can go, on this machine: {told}; {caveat}')
        elif outcomes:
            yield Finding(Code.RULE_NEEDED, NOTE, f'{rule.rule} cannot be judged on this machine: {told}')
