"""Where the tests lie in a source that no easyconfig describes."""

import pytest

from eb_testdeps.check.needs.search import tests_in_source as search
from eb_testdeps.check.needs.search import tests_left_out as left_out
from support import write

TEST = 'class T(unittest.TestCase):\n    def test_a(self): pass\n'


@pytest.mark.parametrize(
    ('files', 'expected'),
    [
        (['tests/test_a.py', 'examples/test_b.py', 'benchmarks/test_c.py'], ['tests']),
        (['toy/a_test.py', 'toy/deep/b_test.py'], ['toy']),
        (['src/toy/tests/test_a.py', 'src/other/test_b.py'], ['src/toy/tests']),
        (['test/unit/test_a.py', 'toy/tests/test_b.py'], ['test/unit', 'toy/tests']),
        (['test_toy.py', 'setup.py'], ['test_toy.py']),
        (['checks/test_a.py', 'docs/test_b.py'], ['checks']),
        (['tests/core.py', 'tests/conftest.py'], ['tests/core.py']),
        (['tests.py'], ['tests.py']),
        (['examples/test_a.py', 'third_party/x/tests/test_b.py', 'tests/data.txt'], []),
    ],
)
def test_by_convention(tmp_path, files, expected):
    assert search(str(write(tmp_path, dict.fromkeys(files, TEST))), ['toy']) == expected


@pytest.mark.parametrize(('stated', 'expected'), [('checks gone', ['checks']), ('gone', ['tests'])])
def test_the_projects_own_paths_come_first_as_far_as_its_archive_has_them(tmp_path, stated, expected):
    files = {'pytest.ini': f'[pytest]\ntestpaths = {stated}', 'checks/test_a.py': '', 'tests/test_b.py': ''}
    assert search(str(write(tmp_path, files)), ['toy']) == expected


def test_what_seems_to_hold_tests_and_does_not_run_is_known(tmp_path):
    files = dict.fromkeys(['tests/test_a.py', 'functional/test_b.py', 'tests/tests.py'], TEST)
    root = str(write(tmp_path, {**files, 'tests/helpers.py': 'def make(): pass', 'toy/testing.py': 'def test(): pass'}))
    assert left_out(root, search(root, ['toy'])) == ['functional/test_b.py', 'tests/tests.py']
