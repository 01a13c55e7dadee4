"""Count the tests that each rule has matched, and report the rules that match too little or too much.

A rule is an entry of `deselected_tests` or `isolated_tests`, or an option of pytest's such as --deselect or -k.
"""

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
from eb_testdeps.model.settings import OWN
from eb_testdeps.record.model import Record, RuleResult
from eb_testdeps.shell.pytest_args import opposite_of
from eb_testdeps.support.text import closest, count, some

#: Looking for a similar id is slow, so only this many tests of a file are tried.
_MAX_IDS_COMPARED = 2000


def matches_over_calls(calls: Iterable[PytestCall]) -> list[RuleMatch]:
    """What each rule has matched in all these calls. A retry sees fewer tests, so the highest count is taken."""
    matches: dict[tuple[str, str], RuleMatch] = {}
    for call in calls:
        for match in call.session.collected.rules:
            key = (match.source, match.rule)
            earlier = matches.get(key, match)
            widest = match if match.matches > earlier.matches else earlier
            unused_terms = [term for term in match.unused if term in earlier.unused]
            matches[key] = replace(widest, unused=unused_terms, outside=earlier.outside and match.outside)
    # Calls with `-m serial` and `-m 'not serial'` split the tests, and leave none out.
    splits = {(source, rule) for source, rule in matches if source == '-m' and (source, opposite_of(rule)) in matches}
    return [match for key, match in matches.items() if key not in splits]


def with_match_counts(rules: Sequence[RuleResult], matches: Iterable[RuleMatch]) -> list[RuleResult]:
    """The easyconfig's rules with their counts, followed by pytest's selecting options."""
    results = {(rule.source, rule.rule): rule for rule in rules}
    for match in matches:
        key = (match.source, match.rule)
        # In a resumed run, the rule has the count of the earlier run.
        rule = results.get(key) or RuleResult(match.source, match.rule)
        results[key] = replace(
            rule,
            matches=max(match.matches, rule.matches or 0),
            outside=match.outside and (rule.outside or rule.matches is None),
            rewritten=match.rewritten,
        )
    return list(results.values())


def imprecise_rules(matches: Iterable[RuleMatch]) -> Iterator[Finding]:
    """Warn of rules that drop tests which they do not name, and of terms in an expression that match nothing."""
    for match in matches:
        if match.extra:
            yield Finding(
                Code.BROAD_DESELECT,
                WARNING,
                f'{_label_of(match)} also drops {count(match.extra, "test")} that it does not name',
                evidence=(some(match.examples),),
                fix='name the tests in deselected_tests, where an id is never a prefix',
                stock_fix='remove it, and let `eb-testdeps update --deselect` write one that is exact',
            )
        if match.unused and match.matches:
            message = f'in {_label_of(match)}, nothing matches {some(match.unused)}'
            yield Finding(Code.STALE_DESELECT, WARNING, message, fix='remove that term')


def unmatched_rules(record: Record) -> list[RuleResult]:
    """The rules that match no test of a whole suite. A rule for a file that was not collected cannot be judged."""
    uncollected_files = _uncollected_files(record)
    unmatched = []
    for rule in record.rules:
        if rule.matches != 0 or rule.outside or rule.rule.startswith(uncollected_files):
            continue
        if not _is_added_by_runner(rule, record):
            unmatched.append(rule)
    return unmatched


def _is_added_by_runner(rule: RuleResult, record: Record) -> bool:
    """An easyblock may start a runner with options of its own, as `spin test` has. No easyconfig can remove those."""
    return record.step == OWN and not any(rule.rule in run.get('command', '') for run in record.runs)


def stale_rules(record: Record) -> Iterator[Finding]:
    """A warning for each rule that matches no test of a whole suite."""
    for rule in unmatched_rules(record):
        if similar_id := _similar_id(rule.rule, record):
            fix = f'did you mean {similar_id!r}?'
        else:
            fix = fix_for_gone_file(rule.source, rule.rewritten)
        unit = 'file' if rule.source == '--ignore' else 'test'
        yield Finding(Code.STALE_DESELECT, WARNING, f'{_label_of(rule)} matches no {unit}', fix=fix)


def unknown_ids(record: Record) -> Iterator[Finding]:
    """An error for each id of `--only` that names no test. A shard, or a run that is cut short, cannot tell."""
    if record.scope or not record.collected:
        return
    uncollected_files = _uncollected_files(record)
    for pattern in record.selection.get('only', ()):
        path, _, _ = pattern.partition('::')
        if os.path.normpath(path) in uncollected_files:
            continue
        matches = matcher(pattern)
        if not any(matches(test.id) for test in record.tests):
            fix = "spell it as a report does; a test outside the easyconfig's own also needs --paths"
            yield Finding(Code.NO_SUCH_TEST, ERROR, f'--only {pattern!r} matches no test', fix=fix)


def whether_rules_are_needed(record: Record) -> Iterator[Finding]:
    """After a run with --only-deselected, a note for each entry of `deselected_tests` on whether it can go."""
    for rule in record.rules:
        if rule.source != 'deselected_tests' or not rule.matches:
            continue
        outcomes = Counter(test.outcome for test in record.tests if test.rule == rule.rule)
        summary = ', '.join(f'{number:,} {outcome}' for outcome, number in outcomes.items())
        if outcomes.keys() - {'passed', 'skipped', 'xfailed', 'xpassed'}:
            yield Finding(Code.RULE_NEEDED, NOTE, f'{rule.rule} must stay: {summary}')
        elif outcomes['passed']:
            caveat = 'it ran without the rest of the suite, so try a whole run before you remove it'
            yield Finding(Code.RULE_CAN_GO, NOTE, f'{rule.rule} can go, on this machine: {summary}; {caveat}')
        elif outcomes:
            yield Finding(Code.RULE_NEEDED, NOTE, f'{rule.rule} cannot be judged on this machine: {summary}')


def _label_of(rule: RuleResult | RuleMatch) -> str:
    return f'{rule.source} {rule.rule!r}'


def _uncollected_files(record: Record) -> tuple[str, ...]:
    return tuple(test.file for test in record.tests if test.uncollected)


def _similar_id(test_id: str, record: Record) -> str | None:
    """The id of a test in the same file that a rule was probably meant to name."""
    file, _, _ = test_id.partition('::')
    candidates = [test.id for test in record.tests if test.file == file and test.id != test_id]
    return closest(test_id, candidates[:_MAX_IDS_COMPARED], cutoff=0.9)
