"""`--sample`: which tests it takes, and that crashes, retries and resuming keep to them."""

from dataclasses import replace
from functools import partial

import pytest

from eb_testdeps.inside.choice import sample_of
from eb_testdeps.inside.protocol import Choice
from eb_testdeps.record.model import Record, TestResult
from eb_testdeps.record.stack import PackageRun, change_between
from eb_testdeps.retest.resume import resume_from
from eb_testdeps.retest.stack.reading import read_stack
from support import ONCE

MANY = ONCE + '@pytest.mark.parametrize("n", range(200))\ndef test_n(n): {}\n'
IDS = [f'tests/test_a.py::test_n[{number}]' for number in range(200)]


@pytest.fixture
def sample(run):
    def sample(files, fraction, options=None, whole_files=(), **parameters):
        fields = {'choice': Choice(sample=fraction, whole_files=whole_files), **(options or {})}
        paths = {} if 'runtest' in parameters else {'test_paths': ['tests']}
        return run(files, record={'selection': {'sample': fraction}}, options=fields, **paths, **parameters)

    return sample


def ran(record):
    return {test.id for test in record.tests if test.outcome != 'deselected'}


def test_it_has_about_its_size_and_lies_within_a_larger_one():
    tests = [f'a.py::test[{number}]' for number in range(40_000)]
    small = sample_of(tests, 1 / 80)
    assert 430 < len(small) < 570
    assert set(small) < set(sample_of(tests[::-1], 1 / 20))


def test_each_file_has_a_test_that_nothing_else_deselects(sample):
    files = {f'tests/test_{name}.py': MANY.format('pass') for name in 'abc'}
    (first,) = sample_of(IDS, 1e-9)
    record = sample(files, 1e-9, deselected_tests={first: 'broken'}, testopts='-k "not test_b or 77"')
    assert sorted(test.file for test in record.having('passed')) == list(files)
    assert len(record.tests) == 600


@pytest.mark.parametrize(
    ('body', 'parameters'),
    [
        ('pass', {'test_workers': 2}),
        ('once() and os.abort()', {'test_workers': 1, 'test_retries': 1}),
        ('assert not once()', {'runtest': 'pytest tests || pytest tests --last-failed'}),
    ],
    ids=['workers', 'crash and retry', 'last-failed'],
)
def test_all_calls_keep_to_it(sample, body, parameters):
    record = sample({'tests/test_a.py': MANY.format(body)}, 0.1, **parameters)
    assert (record.verdict, ran(record)) == ('passed', set(sample_of(IDS, 0.1)))


def test_a_resumed_sample_takes_no_further_test(sample):
    first = sample({'tests/test_a.py': MANY.format('assert not once()')}, 1e-9)
    second = sample({}, 1e-9, options={'resume': partial(resume_from, first)})
    assert (first.verdict, second.verdict, ran(second)) == ('failed', 'passed', ran(first))


def test_a_file_of_tied_tests_runs_whole(sample):
    assert len(ran(sample({'tests/test_a.py': MANY.format('pass')}, 0.1, whole_files=['tests/test_a.py']))) == 200


def test_unittest_is_sampled_too(sample):
    source = 'import unittest\nclass T(unittest.TestCase):\n' + ''.join(f' def test_{n}(s): pass\n' for n in range(8))
    record = sample({'tests/test_a.py': source}, 1e-9, runtest='python -m unittest discover tests')
    assert (record.verdict, record.counts['passed'], record.counts['deselected']) == ('passed', 1, 7)


def test_a_sample_of_skips_is_incomplete(sample):
    record = sample({'tests/test_a.py': MANY.format('pytest.skip()')}, 1e-9)
    assert (record.verdict, record.main_error.fix) == ('incomplete', 'take a larger sample')


@pytest.mark.parametrize(('whole', 'later'), [('passed', 'failed'), ('failed', 'passed')])
def test_a_later_sample_can_turn_a_stack_red_but_not_green(tmp_path, whole, later):
    Record('toy', verdict=whole, finished=True, started='2026-01-01').save(tmp_path / 'testdeps-report.json')
    sample = Record('toy', verdict=later, finished=True, started='2026-01-02', selection={'sample': 0.1})
    sample.save(tmp_path / 'testdeps-report-sample.json')
    assert read_stack([tmp_path]).verdict == 'failed'


def test_a_failure_outside_a_sample_is_neither_fixed_nor_a_regression():
    passed, failed = TestResult('a.py::one', 'passed'), TestResult('a.py::two', 'failed')
    whole = Record('toy', verdict='failed', tests=(passed, failed))
    left_out = replace(failed, outcome='deselected', rule='--sample')
    part = Record('toy', verdict='passed', tests=(passed, left_out), selection={'sample': 0.5})
    assert not change_between(whole, PackageRun.of(part, '')).is_fixed
    assert not change_between(part, PackageRun.of(whole, '')).is_regression
