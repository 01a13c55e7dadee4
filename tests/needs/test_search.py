"""Where the tests lie in a source that no easyconfig describes."""

import pytest

from eb_testdeps.needs.search import tests_in_source as search
from support import write


@pytest.mark.parametrize(
    ('files', 'expected'),
    [
        (['tests/test_a.py', 'examples/test_b.py', 'benchmarks/test_c.py'], ['tests']),
        (['toy/a_test.py', 'toy/deep/b_test.py'], ['toy']),
        (['src/toy/tests/test_a.py', 'src/other/test_b.py'], ['src/toy/tests']),
        (['test/unit/test_a.py', 'toy/tests/test_b.py'], ['test/unit', 'toy/tests']),
        (['test_toy.py', 'setup.py'], ['test_toy.py']),
        (['checks/test_a.py', 'docs/test_b.py'], ['checks']),
        (['tests/test.py', 'tests/helpers.py'], ['tests/test.py']),
        (['tests.py'], ['tests.py']),
        (['examples/test_a.py', 'third_party/x/tests/test_b.py', 'tests/data.txt'], []),
    ],
)
def test_by_convention(tmp_path, files, expected):
    assert search(str(write(tmp_path, dict.fromkeys(files, ''))), ['toy']) == expected


@pytest.mark.parametrize(('stated', 'expected'), [('checks gone', ['checks']), ('gone', ['tests'])])
def test_the_projects_own_paths_come_first_as_far_as_its_archive_has_them(tmp_path, stated, expected):
    files = {'pytest.ini': f'[pytest]\ntestpaths = {stated}', 'checks/test_a.py': '', 'tests/test_b.py': ''}
    assert search(str(write(tmp_path, files)), ['toy']) == expected
