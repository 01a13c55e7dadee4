"""The ways to a verdict in minutes: shards, samples, and stopping early."""

import bisect
import os
import time
from collections import Counter, defaultdict
from dataclasses import replace

from measure import FIVE_MINUTES, OURS, Cost, optax, show, start, timed

from eb_testdeps import load_record
from eb_testdeps.retest.shards import even_split

TEST = [*OURS, 'test', 'optax', '--workers=1', '--paths', *FIVE_MINUTES]
#: As with a broken jaxlib, nothing can be compiled.
BROKEN = """
import jax._src.compiler
def fail(*arguments, **options): raise RuntimeError('no kernel image is available')
jax._src.compiler.compile_or_get_cached = fail
"""


def _two_shards(output, *options):
    began, cpus = time.perf_counter(), sorted(os.sched_getaffinity(0))
    own = [[f'--shard={number}/2', f'--output={output}/shard-{number}', *options] for number in (1, 2)]
    for process in [start(['taskset', '-c', cpu, *TEST, *words]) for cpu, words in zip(cpus, own)]:
        process.wait()
    return Cost(time.perf_counter() - began)


def _time_of_tests(record):
    return Cost(sum(test.seconds for test in record.tests))


def shards(scratch, options):
    source, _ = optax(scratch)
    on_one_core = ['taskset', '-c', min(os.sched_getaffinity(0)), *TEST]
    whole = timed([*on_one_core, f'--output={scratch}/whole'], (0,))
    record = load_record(scratch / 'whole')
    for name, more in (('a first run', []), ('by durations', [f'--durations={scratch}/whole'])):
        show(f'2 shards, {name}', _two_shards(scratch / name, *more), 'one core', whole, 'at most 0.556')
        merged = load_record(scratch / name)
        assert merged.counts == record.counts
        show('  the time of all their tests', _time_of_tests(merged), 'in one process', _time_of_tests(record))
    sample = timed([*on_one_core, '--sample=1/10', f'--output={scratch}/sample'], (0,))
    show('a sample of 1 in 10', sample, 'all', whole)
    with open(f'{source}/conftest.py', 'a') as conftest:
        conftest.write(BROKEN)
    early = timed([*on_one_core, f'--source={source}', f'--output={scratch}/broken'], (1,))
    show(
        f'with a broken compiler, {load_record(scratch / "broken").counts["not-run"]:,} not run', early, 'sound', whole
    )
    _simulate(record)


def balance(scratch, options):
    """A simulation: it cannot know a very slow test outside the sample, and takes the measured durations as exact.

    The manual's figure is from the record of `test --sample 1/40 --workers 1` on jax 0.10.2, passed as --durations.
    """
    if options.durations:
        _simulate(load_record(options.durations))
    else:
        print('balance: pass --durations with a run of one worker, whole or a sample')


def _simulate(record):
    """The run must have had one worker. The time that it has spent outside its tests counts as collection."""
    tests = list(_with_all_durations(record.tests))
    collection = record.runs[0]['seconds'] - sum(test.seconds for test in record.tests)
    print(f'{len(tests):,} tests, {sum(test.seconds for test in tests):,.0f} s, and {collection:.0f} s of collection')
    for count in (2, 4, 8, 16, 32):
        first, timed_run = (_imbalance(even_split({}, count, known), count, tests, collection) for known in ((), tests))
        print(f'simulation, slowest of {count} shards / mean: {first:.2f} in a first run, {timed_run:.2f} by durations')


def _with_all_durations(tests):
    """A test outside the sample takes as long as the measured one that follows it in its file, in the order of ids."""
    measured = defaultdict(list)
    for test in sorted(tests, key=lambda test: test.id):
        if test.outcome != 'deselected':
            measured[test.file].append((test.id, test.seconds))
    for test in tests:
        if test.is_outside_sample:
            own = measured[test.file]
            yield replace(test, seconds=own[bisect.bisect(own, (test.id,)) % len(own)][1])
        elif not test.uncollected:
            yield test


def _imbalance(split, count, tests, collection):
    """A shard's time for collection goes by how many tests there are in the files that it collects."""
    loads, sizes = Counter(), Counter(test.file for test in tests)
    for test in tests:
        loads[min(split.shards_of(test))] += test.seconds
    for shard in range(1, count + 1):
        skipped = sum(sizes[file] for file in split.choice(shard).skip_files)
        loads[shard] += collection * (1 - skipped / len(tests))
    return max(loads.values()) * count / sum(loads.values())
