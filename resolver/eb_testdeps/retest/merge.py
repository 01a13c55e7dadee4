"""Merge the shards of a run. With one missing, doubled or from another build, the result is never green."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import replace

from eb_testdeps.ledger.verdict import with_verdict
from eb_testdeps.model.findings import ERROR, Code, Finding, Trait
from eb_testdeps.record.model import FAILURES, Record, RuleResult, TestResult
from eb_testdeps.record.parts import CommandResult, Environment, Resumed, Scope, backend_facts
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.text import some


def merge(named: Sequence[tuple[str, Record]]) -> Record:
    """One record of several shards. `named` holds each record with what to call it."""
    if len(named) == 1 and 'shard' not in named[0][1].scope:
        return named[0][1]
    for name, record in named:
        if 'shard' not in record.scope:
            raise InputError(f'{name}: not a shard, so it cannot be merged; `compare` sets whole runs side by side')
    usual = _most_usual([record for _, record in named])
    shards: dict[int, Record] = {}
    problems = []
    for name, record in sorted(named, key=lambda pair: pair[1].scope['shard']):
        number = record.scope['shard']
        if what := _difference(record, usual):
            message = f'{name} is shard {number}/{record.scope["of"]} of another {what} ({record.module})'
            problems.append(
                Finding(Code.SHARD_FOREIGN, ERROR, f'{message}, and is left out', fix='run that shard again')
            )
        elif number in shards:
            message = f'shard {number} is given twice; {name} is left out'
            problems.append(Finding(Code.SHARD_DOUBLED, ERROR, message, fix='name each shard once'))
        else:
            shards[number] = record
    total = usual.scope['of']
    missing = [str(number) for number in range(1, total + 1) if number not in shards]
    if missing:
        message = f'{"shards" if missing[1:] else "shard"} {some(missing, 20)} of {total} left no record'
        fix = 'run what is missing, by `eb-testdeps test MODULE --resume` and the folder that holds the shards'
        problems.append(Finding(Code.SHARD_MISSING, ERROR, message, fix=fix))
    problems += _disagreements(shards.values())
    if not missing:
        problems += _calls_without_tests(shards.values())
    return with_verdict(_joined(shards, problems, complete=not missing))


def _disagreements(shards: Collection[Record]) -> Iterator[Finding]:
    """Each shard leaves some ids to the others. If those have other ids, a test can fall between them."""
    digests = {item for record in shards for item in record.file_digests.items()}
    digests |= {(test.label, '') for record in shards for test in record.having('skipped') if test.uncollected}
    if files := sorted(file for file, versions in Counter(file for file, _ in digests).items() if versions > 1):
        message = f'the shards have collected different tests from {some(files)}, so some may not have run'
        fix = 'use nodes that are alike, give those tests ids that stay the same, or test without shards'
        yield Finding(Code.SHARDS_DIFFER, ERROR, message, fix=fix)


def _calls_without_tests(shards: Collection[Record]) -> Iterator[Finding]:
    """One shard may well get no test of a call, but not all of them."""
    for call in sorted(set.intersection(*(set(record.empty_calls) for record in shards))):
        message = f'{call} ran no test in any shard'
        yield Finding(Code.NO_TESTS, ERROR, message, fix='check its paths, and what it deselects')


def _identity(record: Record) -> dict[str, Hashable]:
    """What the shards of one run have in common; None for what a shard does not know."""
    # Each node may have the source in another place.
    selection = sorted((key, repr(value)) for key, value in record.selection.items() if key != 'source')
    return {
        'build': (record.module, record.build),
        'selection of tests': tuple(selection),
        'number of shards': record.scope['of'],
        'set of packages': record.environment.get('digests', {}).get('packages'),
        'split of the suite': record.scope.get('split'),
    }


def _most_usual(records: Sequence[Record]) -> Record:
    """A shard of the run that most of them belong to. One that never started knows too little to count."""
    started = [record for record in records if 'split' in record.scope] or records[:1]
    votes = Counter(tuple(_identity(record).values()) for record in started)
    return max(started, key=lambda record: votes[tuple(_identity(record).values())])


def _difference(record: Record, usual: Record) -> str | None:
    """The first thing that both know, and that differs."""
    own, other = _identity(record), _identity(usual)
    return next((what for what in own if None not in (own[what], other[what]) and own[what] != other[what]), None)


def _joined(shards: dict[int, Record], problems: list[Finding], complete: bool) -> Record:
    records = list(shards.values())
    # The shard that has seen the most speaks for all.
    first = max(records, key=lambda record: ('backend' in record.environment, bool(record.environment)))
    environment: Environment = {
        **first.environment,
        'host': ', '.join(dict.fromkeys(each.environment['host'] for each in records if 'host' in each.environment)),
        'on_gpu': all(record.environment.get('on_gpu') for record in records if record.runs),
        'digests': _shared_digests(records),
    }
    if cpus := dict.fromkeys(each.environment['cpu'] for each in records if 'cpu' in each.environment):
        environment['cpu'] = ', '.join(cpus)
    if processes := [each for record in records for each in record.environment.get('processes', ())]:
        environment.update(backend_facts(processes))
    runs: list[CommandResult] = [{**run, 'shard': number} for number, record in shards.items() for run in record.runs]
    return replace(
        first,
        scope=Scope(),
        file_digests={},
        empty_calls=(),
        resumed=_joined_resumed(records),
        ledger='',
        finished=True,
        counted=any(record.counted for record in records),
        collected=complete and all(record.collected for record in records),
        collected_calls=tuple(args for args in first.collected_calls if complete and _all_have(records, args)),
        started=min((record.started for record in records if record.started), default=''),
        seconds=max(record.seconds for record in records),
        environment=environment,
        runs=tuple(runs),
        rules=_joined_rules(records),
        findings=(*problems, *_findings(shards)),
        tests=_joined_tests(records),
    )


def _joined_resumed(records: Sequence[Record]) -> Resumed:
    resumed = [record.resumed for record in records if record.resumed]
    if not resumed:
        return Resumed()
    return {**resumed[0], 'kept': sum(each.get('kept', 0) for each in resumed)}


def _joined_tests(records: Sequence[Record]) -> tuple[TestResult, ...]:
    """A file that several shards share fails to be collected, or skips, in each of them. It counts once."""
    tests: dict[tuple[str, str], TestResult] = {}
    for test in (test for record in records for test in record.tests):
        if (test.group, test.id) not in tests or test.outcome in FAILURES:
            tests[test.group, test.id] = test
    return tuple(tests.values())


def _joined_rules(records: Sequence[Record]) -> tuple[RuleResult, ...]:
    """Each shard counts the matches among its own tests. `--ignore` matches files, and the same ones in all."""
    rules: dict[tuple[str, str], RuleResult] = {}
    for rule in (rule for record in records for rule in record.rules):
        known = rules.setdefault((rule.source, rule.rule), replace(rule, matches=None))
        if rule.matches is not None:
            total = rule.matches if rule.source == '--ignore' else rule.matches + (known.matches or 0)
            is_outside = rule.outside and (known.outside or known.matches is None)
            rules[rule.source, rule.rule] = replace(known, matches=total, outside=is_outside)
    return tuple(rules.values())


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
