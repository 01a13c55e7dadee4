"""Merge the shards of a run. With one missing, doubled or from another build, the result is never green."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from eb_testdeps.errors import InputError
from eb_testdeps.findings import ERROR, Code, Finding, Trait
from eb_testdeps.ledger.verdict import judge
from eb_testdeps.record.model import FAILURES, Record, RuleResult, TestResult
from eb_testdeps.words import some

_Identity = tuple[tuple[str, Any], ...]


def merge(named: Sequence[tuple[str, Record]]) -> Record:
    """`named` holds each record with what to call it."""
    if len(named) == 1 and 'shard' not in named[0][1].scope:
        return named[0][1]
    for name, record in named:
        if 'shard' not in record.scope:
            raise InputError(f'{name}: not a shard, so it cannot be merged; `compare` sets whole runs side by side')
    # A shard that never started does not know the split.
    started = [record for _, record in named if 'split' in record.scope] or [named[0][1]]
    identity = Counter(map(_identity, started)).most_common(1)[0][0]
    total = dict(identity)['number of shards']
    shards: dict[int, Record] = {}
    problems = []
    for name, record in sorted(named, key=lambda pair: pair[1].scope['shard']):
        number = record.scope['shard']
        what = _difference(_identity(record), identity)
        if what:
            message = (
                f'{name} is shard {number}/{record.scope["of"]} of another {what} ({record.module}), and is left out'
            )
            problems.append(Finding(Code.SHARD_FOREIGN, ERROR, message, fix='run that shard again'))
        elif number in shards:
            problems.append(
                Finding(
                    Code.SHARD_DOUBLED,
                    ERROR,
                    f'shard {number} is given twice; {name} is left out',
                    fix='name each shard once',
                )
            )
        else:
            shards[number] = record
    missing = [str(number) for number in range(1, total + 1) if number not in shards]
    if missing:
        message = f'{"shards" if missing[1:] else "shard"} {some(missing, 20)} of {total} left no record'
        problems.append(
            Finding(Code.SHARD_MISSING, ERROR, message, fix='run what is missing with `eb-testdeps test --resume`')
        )
    return judge(_joined(shards, problems, complete=not missing))


def _identity(record: Record) -> _Identity:
    """What the shards of one run have in common. Each node may have the source in another place."""
    selection = repr(sorted(item for item in record.selection.items() if item[0] != 'source'))
    return (
        ('build', (record.module, record.build)),
        ('selection of tests', selection),
        ('number of shards', record.scope['of']),
        ('set of packages', record.environment.get('digests', {}).get('packages')),
        ('split of the suite', record.scope.get('split')),
    )


def _difference(own: _Identity, usual: _Identity) -> str | None:
    """The first thing that both know, and that differs."""
    pairs = ((what, value, other) for (what, value), (_, other) in zip(own, usual))
    return next((what for what, value, other in pairs if None not in (value, other) and value != other), None)


def _joined(shards: dict[int, Record], problems: list[Finding], complete: bool) -> Record:
    records = list(shards.values())
    tests: dict[tuple[str, str], TestResult] = {}
    for test in (test for record in records for test in record.tests):
        # A file that several shards share fails to be collected, or skips, in each of them.
        if (test.group, test.id) not in tests or test.outcome in FAILURES:
            tests[test.group, test.id] = test
    rules: dict[tuple[str, str], RuleResult] = {}
    for rule in (rule for record in records for rule in record.rules):
        known = rules.setdefault((rule.source, rule.rule), replace(rule, matches=None))
        if rule.matches is not None:
            total = rule.matches if rule.source == '--ignore' else rule.matches + (known.matches or 0)
            rules[rule.source, rule.rule] = replace(known, matches=total)
    first = max(records, key=lambda record: 'backend' in record.environment or bool(record.environment) / 2)
    hosts = ', '.join(dict.fromkeys(str(r.environment['host']) for r in records if 'host' in r.environment))
    on_gpu = all(record.environment.get('on_gpu') for record in records if record.runs)
    return replace(
        first,
        scope={},
        ledger='',
        finished=True,
        counted=any(record.counted for record in records),
        collected=complete and all(record.collected for record in records),
        collected_calls=tuple(args for args in first.collected_calls if complete and _all_have(records, args)),
        started=min((record.started for record in records if record.started), default=''),
        seconds=max(record.seconds for record in records),
        environment={**first.environment, 'host': hosts, 'on_gpu': on_gpu, 'digests': _shared_digests(records)},
        runs=tuple({**run, 'shard': number} for number, record in shards.items() for run in record.runs),
        rules=tuple(rules.values()),
        findings=(*problems, *_findings(shards)),
        tests=tuple(tests.values()),
    )


def _all_have(records: Sequence[Record], args: list[str]) -> bool:
    return all(args in record.collected_calls for record in records)


def _shared_digests(records: Sequence[Record]) -> dict[str, str]:
    """Where the shards differ, a digest equals no run's, so that none takes over their passes."""
    digests: dict[str, str] = {}
    for key, digest in (item for record in records for item in record.environment.get('digests', {}).items()):
        digests[key] = digest if digests.get(key, digest) == digest else 'mixed'
    return digests


def _findings(shards: dict[int, Record]) -> Iterator[Finding]:
    for number, record in shards.items():
        for finding in record.findings:
            # What follows from the outcomes is derived anew, but a failed collection has a fix to keep.
            is_kept = not finding.code.has(Trait.FROM_OUTCOMES) or finding.code == Code.COLLECTION_FAILED
            if finding.code.has(Trait.PER_SHARD):
                yield replace(finding, message=f'shard {number}: {finding.message}')
            elif is_kept:
                yield finding
        if not record.counted and record.is_green and any(other.counted for other in shards.values()):
            yield Finding(Code.SHARD_MISSING, ERROR, f'shard {number} counted no tests')
