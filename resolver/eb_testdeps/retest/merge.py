"""Merge the records of a run's shards. If a shard is missing, doubled or from another run, the result is not green."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

from eb_testdeps.ledger.verdict import with_verdict
from eb_testdeps.model.findings import ERROR, Code, Finding, Trait
from eb_testdeps.record.model import FAILURES, Record, RuleResult, TestResult
from eb_testdeps.record.parts import CommandResult, Environment, ProcessFacts, Resumed, Scope, backend_facts
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.text import some


def merge(named_records: Sequence[tuple[str, Record]]) -> Record:
    """Make one record of a run's shards. Each comes with a name for messages, such as its path.

    A single record that is no shard is returned as it is.
    """
    records = [record for _, record in named_records]
    if len(records) == 1 and 'shard' not in records[0].scope:
        return records[0]
    for name, record in named_records:
        if 'shard' not in record.scope:
            raise InputError(f'{name}: not a shard, so it cannot be merged; `compare` sets whole runs side by side')

    reference = _majority_shard(records)
    shards, problems = _shards_by_number(named_records, reference)
    total = reference.scope['of']
    missing = [number for number in range(1, total + 1) if number not in shards]
    if missing:
        problems.append(_missing_shards_finding(missing, total))
    problems.extend(_check_same_collection(shards.values()))
    if not missing:
        problems.extend(_check_each_call_has_tests(shards.values()))
    return with_verdict(_merge_records(shards, problems, is_complete=not missing))


def _majority_shard(records: Sequence[Record]) -> Record:
    """A shard of the run that most of the shards belong to. A shard that never started knows too little to count."""
    started = [record for record in records if 'split' in record.scope]
    if not started:
        return records[0]

    def run_key(record: Record) -> tuple[Hashable, ...]:
        return tuple(_run_properties(record).values())

    shards_per_run = Counter(map(run_key, started))
    return max(started, key=lambda record: shards_per_run[run_key(record)])


def _run_properties(record: Record) -> dict[str, Hashable]:
    """What all shards of one run have in common, by the words that a message uses for it. None stands for unknown."""
    # Each node may have the source in another place.
    selection = sorted((key, repr(value)) for key, value in record.selection.items() if key != 'source')
    return {
        'build': (record.module, record.build),
        'selection of tests': tuple(selection),
        'number of shards': record.scope['of'],
        'set of packages': record.environment.get('digests', {}).get('packages'),
        'split of the suite': record.scope.get('split'),
    }


def _differing_property(record: Record, reference: Record) -> str | None:
    """The name of the first run property that both shards know, and in which they differ."""
    expected = _run_properties(reference)
    for name, value in _run_properties(record).items():
        if value is not None and expected[name] is not None and value != expected[name]:
            return name
    return None


def _shards_by_number(
    named_records: Sequence[tuple[str, Record]], reference: Record
) -> tuple[dict[int, Record], list[Finding]]:
    """The shards that belong to the same run as `reference`, and an error for each record that is left out."""
    shards: dict[int, Record] = {}
    problems = []
    for name, record in sorted(named_records, key=lambda named: named[1].scope['shard']):
        number = record.scope['shard']
        difference = _differing_property(record, reference)
        if difference:
            shard = f'{number}/{record.scope["of"]}'
            message = f'{name} is shard {shard} of another {difference} ({record.module}), and is left out'
            problems.append(Finding(Code.SHARD_FOREIGN, ERROR, message, fix='run that shard again'))
        elif number in shards:
            message = f'shard {number} is given twice; {name} is left out'
            problems.append(Finding(Code.SHARD_DOUBLED, ERROR, message, fix='name each shard once'))
        else:
            shards[number] = record
    return shards, problems


def _missing_shards_finding(numbers: Sequence[int], total: int) -> Finding:
    noun = 'shard' if len(numbers) == 1 else 'shards'
    message = f'{noun} {some(map(str, numbers), 20)} of {total} left no record'
    fix = 'run what is missing, by `eb-testdeps test MODULE --resume` and the folder that holds the shards'
    return Finding(Code.SHARD_MISSING, ERROR, message, fix=fix)


def _check_same_collection(shards: Collection[Record]) -> Iterator[Finding]:
    """Each shard leaves some test ids to the others. If those collect different ids, a test may run in no shard."""
    digests_by_file: dict[str, set[str]] = {}
    for shard in shards:
        for file, digest in shard.file_digests.items():
            digests_by_file.setdefault(file, set()).add(digest)
        for test in shard.having('skipped'):
            if test.uncollected:  # a file that is skipped as a whole has no ids
                digests_by_file.setdefault(test.label, set()).add('')
    files = sorted(file for file, digests in digests_by_file.items() if len(digests) > 1)
    if files:
        message = f'the shards have collected different tests from {some(files)}, so some may not have run'
        fix = 'use nodes that are alike, give those tests ids that stay the same, or test without shards'
        yield Finding(Code.SHARDS_DIFFER, ERROR, message, fix=fix)


def _check_each_call_has_tests(shards: Collection[Record]) -> Iterator[Finding]:
    """A pytest call may well have no test in one shard, but it must have one in some shard."""
    empty_calls_per_shard = [set(shard.empty_calls) for shard in shards]
    for call in sorted(set.intersection(*empty_calls_per_shard)):
        message = f'{call} ran no test in any shard'
        yield Finding(Code.NO_TESTS, ERROR, message, fix='check its paths, and what it deselects')


def _merge_records(shards: Mapping[int, Record], problems: Sequence[Finding], is_complete: bool) -> Record:
    records = list(shards.values())
    # The fields that are not merged come from the shard that knows the most about its environment.
    base = max(records, key=lambda record: ('backend' in record.environment, bool(record.environment)))
    collected_calls = []
    if is_complete:
        for arguments in base.collected_calls:
            if all(arguments in record.collected_calls for record in records):
                collected_calls.append(arguments)
    pytest_paths: dict[str, str] = {}
    for record in records:
        pytest_paths.update(record.pytest_paths)
    return replace(
        base,
        scope=Scope(),
        pytest_paths=pytest_paths,
        file_digests={},
        empty_calls=(),
        resumed=_merge_resumed(records),
        ledger='',
        finished=True,
        counted=any(record.counted for record in records),
        collected=is_complete and all(record.collected for record in records),
        collected_calls=tuple(collected_calls),
        started=min((record.started for record in records if record.started), default=''),
        seconds=max(record.seconds for record in records),
        environment=_merge_environments(records, base.environment),
        runs=_merge_commands(shards),
        rules=_merge_rules(records),
        findings=(*problems, *_merge_findings(shards)),
        tests=_merge_tests(records),
    )


def _merge_environments(records: Sequence[Record], base: Environment) -> Environment:
    hosts = []
    cpus = []
    processes: list[ProcessFacts] = []
    for record in records:
        if 'host' in record.environment:
            hosts.append(record.environment['host'])
        if 'cpu' in record.environment:
            cpus.append(record.environment['cpu'])
        processes.extend(record.environment.get('processes', ()))

    merged = base.copy()
    merged['host'] = ', '.join(dict.fromkeys(hosts))
    merged['on_gpu'] = all(record.environment.get('on_gpu') for record in records if record.runs)
    merged['digests'] = _merge_digests(records)
    if cpus:
        merged['cpu'] = ', '.join(dict.fromkeys(cpus))
    if processes:
        merged.update(backend_facts(processes))
    return merged


def _merge_digests(records: Sequence[Record]) -> dict[str, str]:
    """A digest in which the shards differ becomes 'mixed'. That equals no run's, so none takes over their passes."""
    digests: dict[str, str] = {}
    for record in records:
        for key, digest in record.environment.get('digests', {}).items():
            if key not in digests:
                digests[key] = digest
            elif digests[key] != digest:
                digests[key] = 'mixed'
    return digests


def _merge_commands(shards: Mapping[int, Record]) -> tuple[CommandResult, ...]:
    commands: list[CommandResult] = []
    for number, record in shards.items():
        for command in record.runs:
            commands.append({**command, 'shard': number})
    return tuple(commands)


def _merge_resumed(records: Sequence[Record]) -> Resumed:
    resumed_shards = [record.resumed for record in records if record.resumed]
    if not resumed_shards:
        return Resumed()
    taken_over = sum(resumed.get('kept', 0) for resumed in resumed_shards)
    return {**resumed_shards[0], 'kept': taken_over}


def _merge_tests(records: Sequence[Record]) -> tuple[TestResult, ...]:
    """A file that skips, or cannot be collected, does so in each shard that has a part of it. It counts once."""
    tests: dict[tuple[str, str], TestResult] = {}
    for record in records:
        for test in record.tests:
            key = (test.group, test.id)
            if key not in tests or test.outcome in FAILURES:
                tests[key] = test
    return tuple(tests.values())


def _merge_rules(records: Sequence[Record]) -> tuple[RuleResult, ...]:
    """Add up each rule's matches, since a shard counts only those among its own tests."""
    rules: dict[tuple[str, str], RuleResult] = {}
    for record in records:
        for rule in record.rules:
            key = (rule.source, rule.rule)
            merged = rules.setdefault(key, replace(rule, matches=None))
            if rule.matches is None:
                continue
            matches = rule.matches
            if rule.source != '--ignore':  # that option matches files, and the same ones in all shards
                matches += merged.matches or 0
            is_outside_so_far = merged.outside or merged.matches is None
            rules[key] = replace(merged, matches=matches, outside=rule.outside and is_outside_so_far)
    return tuple(rules.values())


def _merge_findings(shards: Mapping[int, Record]) -> Iterator[Finding]:
    is_any_counted = any(record.counted for record in shards.values())
    for number, record in shards.items():
        for finding in record.findings:
            # What follows from the outcomes is derived anew, but a failed collection has a fix that would be lost.
            is_derived_anew = finding.code.has(Trait.FROM_OUTCOMES) and finding.code != Code.COLLECTION_FAILED
            if finding.code.has(Trait.PER_SHARD):
                yield replace(finding, message=f'shard {number}: {finding.message}')
            elif not is_derived_anew:
                yield finding
        if is_any_counted and not record.counted and record.is_green:
            yield Finding(Code.SHARD_MISSING, ERROR, f'shard {number} counted no tests')
