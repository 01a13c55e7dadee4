"""Splitting a suite: evenly, and so that each test runs once."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from eb_testdeps.inside.choice import shard_of
from eb_testdeps.model.findings import Code
from eb_testdeps.model.settings import Settings
from eb_testdeps.record.model import Record, TestResult
from eb_testdeps.retest.merge import merge
from eb_testdeps.retest.narrowing import requested_part
from eb_testdeps.retest.request import Request, Shard
from eb_testdeps.retest.shards import even_split
from eb_testdeps.run.job import Job, Runtime, Software
from support import codes, outcomes, write

MANY = 'import pytest\n@pytest.mark.parametrize("n", range(40))\ndef test_n(n): pass\n'
#: Each test needs the one before it in its process.
STEPS = 'done = []\n' + ''.join(
    f'def test_{{}}(): done.append(1); assert len(done) == {number}\n' for number in range(1, 7)
)


@pytest.fixture
def shards(run, tmp_path):
    """A function that runs each shard in a source folder of its own, and returns their records."""

    def shards(files, total, envs=(), **parameters):
        records = []
        for number, env in zip(range(1, total + 1), [*envs, *[{}] * total]):
            folder = tmp_path / f'node{number}'
            root = str(write(folder / 'source', files))
            job = Job(Record('toy'), Software('toy'), Runtime('', {}), Settings(paths=('tests',)), root)
            part = requested_part(job, Request('toy', shard=Shard(number, total)), None)
            fields = {'record': {'scope': part.scope}, 'options': {'choice': part.choice}}
            records.append(run(files, env=env, folder=folder, **fields, **(parameters or {'test_paths': ['tests']})))
        return records

    return shards


def merged(records):
    return merge([(str(number), record) for number, record in enumerate(records)])


def test_a_small_file_of_many_parameters_is_shared_evenly(shards):
    records = shards({'tests/test_small.py': MANY, 'tests/test_large.py': '# words\n' * 9999}, 4)
    assert [record.counts['passed'] for record in records] == [10] * 4
    assert merged(records).verdict == 'passed'


@pytest.mark.parametrize('name', ['test[{}]', 'test[{}00]', 'test[{}-float32]', 'Class::testCase{}'])
def test_generated_ids_reach_all_shards_alike(name):
    loads = Counter(shard_of(f'a.py::{name.format(number)}', 4) for number in range(4000))
    assert max(loads.values()) < 1.06 * 1000


@pytest.mark.parametrize(
    'files',
    [
        {'tests/test_a.py': STEPS.format('01_a', '02_b', '03_c', '08_d', '09_e', '10_f')},
        {'tests/test_a.py': 'import pytest\npytestmark = pytest.mark.incremental\n' + STEPS.format(*'abcdef')},
        {'tests/test_a.py': STEPS.format(*'abcdef'), 'pytest.ini': '[pytest]\naddopts = --dist loadfile'},
    ],
    ids=['numbered steps', 'a mark', 'loadfile'],
)
def test_tests_that_build_on_one_another_stay_together(shards, files):
    assert merged(shards(files, 2)).counts['passed'] == 6


def test_unittest_is_shared_too(shards):
    source = 'import unittest\nclass T(unittest.TestCase):\n' + ''.join(f' def test_{n}(s): pass\n' for n in range(8))
    records = shards({'tests/test_a.py': source}, 2, runtest='python -m unittest discover tests')
    assert [record.counts['passed'] for record in records] == [4, 4]


def test_an_id_that_holds_the_sources_path_is_the_same_in_each_shard(shards):
    source = MANY.replace('range(40)', '[f"{__file__}.{letter}" for letter in "abcdefgh"]')
    record = merged(shards({'tests/test_a.py': source}, 2))
    assert outcomes(record) == {f'test_n[tests/test_a.py.{letter}]': 'passed' for letter in 'abcdefgh'}
    assert record.verdict == 'passed'


@pytest.mark.parametrize(
    'source',
    [
        'import os\n' + MANY.replace('40', '40 + len(os.environ["NODE"])'),
        'import os, pytest\nif os.environ["NODE"]: pytest.skip(allow_module_level=True)\n' + MANY,
    ],
    ids=['other ids', 'skipped on one node'],
)
def test_shards_that_collect_different_tests_are_not_green(shards, source):
    record = merged(shards({'tests/test_a.py': source}, 2, [{'NODE': ''}, {'NODE': 'x'}]))
    assert (record.verdict, codes(record.findings, 'error')) == ('incomplete', [('shards-differ', None)])


def test_a_retry_of_the_failures_is_no_disagreement(shards):
    source = 'import os\n' + MANY.replace('pass', 'assert n or os.path.exists("seen") or open("seen", "w").close()')
    record = merged(shards({'tests/test_a.py': source}, 2, runtest='pytest tests || pytest tests --last-failed'))
    assert (record.verdict, record.counts['flaky']) == ('passed', 1)


@pytest.mark.parametrize('total', [2, 7, 64])
def test_the_split_is_balanced_by_durations(total):
    chance = random.Random(total)
    tests = [
        TestResult(f'f{int(chance.paretovariate(0.5)) % 50}.py::t{n}', 'passed', seconds=chance.expovariate(1))
        for n in range(30_000)
    ]
    split, loads = even_split({}, total, tests), Counter()
    for test in tests:
        (shard,) = split.shards_of(test)
        loads[shard] += test.seconds
    assert max(loads.values()) < 1.05 * sum(loads.values()) / total
    assert sum(len(set(shards)) for shards in split.bucket_shards.values()) < len(split.bucket_shards) + total


def test_a_file_that_the_earlier_run_did_not_finish_is_dealt_out():
    first, *rest = (TestResult(f'a.py::t{n}', 'not-run') for n in range(400))
    split = even_split({}, 4, [replace(first, outcome='passed', seconds=9), *rest])
    assert Counter(min(split.shards_of(test)) for test in [first, *rest]) == dict.fromkeys((1, 2, 3, 4), 100)


def test_durations_do_not_part_numbered_steps():
    steps = [TestResult(f'a.py::test_0{number}_step', 'passed', seconds=1) for number in range(9)]
    split = even_split({}, 3, steps)
    assert len({shard for test in steps for shard in split.shards_of(test)}) == 1


def test_a_green_merge_says_what_shards_cannot_show(shards):
    leak = 'import os\ndef test_leak(): os.environ["DIRTY"] = "1"\n'
    record = merged(shards({'tests/test_a.py': MANY + leak}, 2))
    (note,) = record.findings_with(Code.PASSED_ALONE)
    assert note.message.endswith('another shard cannot show here; tests/test_a.py::test_leak left DIRTY changed')


def test_a_failure_in_a_shard_is_said_to_lack_the_other_tests(shards):
    record = merged(shards({'tests/test_a.py': MANY + 'def test_bad(): assert 0\n'}, 2))
    assert 'needs one of another file' in record.main_error.evidence[0]
