"""What a report says about a run is what has happened in it."""

import os
from string import ascii_lowercase

import pytest

from eb_testdeps.record.causes import is_same_failure
from eb_testdeps.report.brief import brief_text
from eb_testdeps.report.summary import verdict_line
from eb_testdeps.report.text import record_text
from support import PASSING


@pytest.mark.parametrize(('option', 'workers'), [('$((2 / 2))', 1), ('$((1 + 2))', 3)])
def test_the_workers_are_those_that_ran(run, option, workers):
    record = run(PASSING, test_paths=['tests'], testopts=f'-n {option}', runtime={'parallel': 2})

    assert record.worker_count == workers


@pytest.mark.parametrize(
    ('runtest', 'paths'),
    [
        ('pytest tests/test_a.py::TestOne', ('tests/test_a.py::TestOne',)),
        ('pytest tests && pytest tests/test_a.py::TestOne', ('tests',)),
    ],
)
def test_a_class_is_not_listed_as_its_whole_file(run, runtest, paths):
    files = {'tests/test_a.py': 'class TestOne:\n    def test_a(self): pass\ndef test_b(): pass\n'}

    assert run(files, runtest=runtest).paths == paths


def test_a_missing_plugin_is_not_said_to_have_hidden_tests(run):
    record = run({**PASSING, 'requirements-test.txt': 'pytest-cov'}, runtest='pytest tests')

    assert 'left out unseen' not in record_text(record)


def test_a_deselected_test_that_a_conftest_drops_first_is_not_said_to_run_elsewhere(run):
    conftest = 'def pytest_collection_modifyitems(items): del items[0]'

    record = run({**PASSING, 'conftest.py': conftest}, runtest='pytest tests --deselect tests/test_a.py::test_one')

    assert 'another call' not in record_text(record)


def test_the_word_test_in_a_skip_is_not_the_package_pytest(run):
    files = {'tests/test_b.py': 'import pytest\ndef test_b(): pytest.skip("test requires a GPU")'}

    record = run({**PASSING, **files, 'requirements-test.txt': 'pytest<7'}, runtest='pytest tests')

    assert '1 x other hardware' in record_text(record)


@pytest.mark.parametrize(
    ('place', 'said'),
    [('def setUpModule(): hang()', 'in hang, called from'), ('hang()', 'during `python tests/test_a.py`')],
)
def test_a_hang_before_the_first_test_has_a_name(run, place, said):
    script = f"""
        import os, signal, time, unittest
        def hang():
            os.kill({os.getpid()}, signal.SIGTERM)
            time.sleep(60)
        {place}
        class T(unittest.TestCase):
            def test_a(self): pass
        unittest.main()
        """

    record = run({'tests/test_a.py': script}, runtest='python tests/test_a.py')

    assert said in record_text(record)


def test_a_run_of_unittest_names_no_version_of_pytest(run):
    files = {'test_a.py': 'import unittest\nclass T(unittest.TestCase):\n    def test_a(self): pass\n'}

    assert 'pytest' not in run(files, runtest='python -m unittest').environment


def test_a_suite_that_mostly_skips_says_so_in_its_verdict(run):
    skipping = 'import pytest\n@pytest.mark.parametrize("n", range(3))\ndef test_b(n): pytest.skip("no data files")'

    record = run({**PASSING, 'tests/test_b.py': skipping}, runtest='pytest tests')

    assert verdict_line(record).endswith('2 passed, 3 skipped [more than half skipped, 3 of them with: no data files]')


def test_a_green_build_prints_ten_lines_at_most(run):
    tests = 'import pytest\n' + ''.join(f'def test_{word}(): pytest.skip("no {word}")\n' for word in ascii_lowercase)
    rules = {f'tests/test_b.py::test_{word}': f'reason {word}' for word in ascii_lowercase[:12]}
    record = run({**PASSING, 'tests/test_b.py': tests}, test_paths=['tests'], deselected_tests=rules)

    lines = brief_text(record, 'testdeps-report.json').splitlines()

    assert len(lines) <= 10
    assert 'left out by 12 rules' in lines[-2]


@pytest.mark.parametrize(
    ('first', 'second', 'is_same'),
    [
        ('child 4711 died at 2026-01-02T09:08:07', 'child 25001 died at 2026-01-03T10:00:00', True),
        ('pid 57 took 3 s, since Mon Jan  5 09:08:07', 'pid 112 took 12 s, since Tue Feb 17 10:00:00', True),
        ('<A at 0x7f01> has no /tmp/pytest-1/test0/a.txt', '<A at 0x7fee> has no /scratch/pytest-22/t/a.txt', True),
        ('assert 2 == 1', 'assert 0 == 1', False),
        ('no file /tmp/pytest-1/a.txt', 'no file /tmp/pytest-1/b.txt', False),
    ],
)
def test_only_what_changes_from_run_to_run_leaves_a_failure_the_same(first, second, is_same):
    assert is_same_failure(first, second) == is_same
