"""A red run names a fix that can be followed, and blames nothing without evidence."""

import pytest

from eb_testdeps.report.text import record_text
from support import PASSING, UPSTREAM, cli

DRIVER = "import pytest, sys\nsys.exit(pytest.main(['tests', '--num-shards=1']))\n"
STRICT = {'tests/test_b.py': 'import pytest\n@pytest.mark.asyncio\ndef test_b(): pass\n'}


def using(fixture):
    return {'tests/test_b.py': f'def test_b({fixture}): pass\n'}


@pytest.mark.parametrize(
    ('files', 'runtest', 'fix'),
    [
        (
            using('mocker'),
            'pytest tests',
            'the fixture mocker comes from pytest-mock: add a module that provides pytest-mock to builddependencies',
        ),
        ({'drive.py': DRIVER}, 'python drive.py', 'the option --num-shards comes from pytest-shard: add a module'),
        (STRICT, 'pytest --strict-markers tests', 'the mark asyncio comes from pytest-asyncio: add a module'),
        (STRICT, 'pytest -W error tests', 'the mark asyncio comes from pytest-asyncio: add a module'),
        (using('worker_id'), 'pytest -p no:xdist tests', 'the fixture worker_id comes from pytest-xdist, and pytest'),
        (
            {**using('httpbin_secure'), 'requirements-test.txt': 'pytest-httpbin>=2'},
            'pytest tests',
            'the fixture httpbin_secure may come from pytest-httpbin: add a module that provides pytest-httpbin>=2',
        ),
        (using('misspelt'), 'pytest tests', 'mend the cause'),
    ],
)
def test_what_pytest_does_not_know_is_traced_to_its_plugin(run, files, runtest, fix):
    record = run({**PASSING, **files}, runtest=runtest)
    assert record_text(record).splitlines()[1].startswith(f'  fix: {fix}')


def test_a_logs_unknown_fixture_gets_the_easyconfig_of_its_plugin(run, tmp_path):
    run(using('mocker'), runtest=f'pytest tests >{tmp_path}/output')
    log = '== processing EasyBuild easyconfig /x/jax-0.10.1-gfbf-2026.1.eb\n' + (tmp_path / 'output').read_text()
    result = cli('explain', '-', input=log, env={'EASYBUILD_ROBOT_PATHS': UPSTREAM})
    assert "fix: the fixture mocker comes from pytest-mock: add ('Python-bundle-PyPI', '2026.04')" in result.out


def stale(record):
    return [finding.fix for finding in record.findings if finding.code == 'stale-deselect']


@pytest.mark.parametrize(
    'parameters',
    [
        {'runtest': 'pytest --deselect=tests/slow/test_hangs.py tests/test_a.py'},
        {'runtest': 'pytest --deselect=tests/slow/test_h tests/test_a.py'},
        {'test_paths': ['tests/test_a.py'], 'deselected_tests': ['tests/slow/test_hangs.py::test_1', 'tests/slow']},
        {'test_paths': ['tests/test_a.py'], 'isolated_tests': ['glob:tests/slow/test_h*']},
    ],
)
def test_a_rule_outside_the_chosen_paths_is_not_stale(run, parameters):
    record = run({**PASSING, 'tests/slow/test_hangs.py': 'def test_1(): pass\n'}, **parameters)
    assert not stale(record)
    assert 'outside this run: ' in record_text(record)


@pytest.mark.parametrize(
    ('parameters', 'rewritten'),
    [
        ({'runtest': 'pytest --ignore=tests/old/test_edge.py tests'}, '--ignore=tests/test_edge.py'),
        ({'runtest': 'cd tests && pytest --ignore old/test_edge.py'}, '--ignore=test_edge.py'),
        ({'runtest': 'pytest --deselect test_edge.py::test_1 tests'}, '--deselect=tests/test_edge.py::test_1'),
        ({'test_paths': ['tests'], 'deselected_tests': ['tests/old/test_edge.py']}, "'tests/test_edge.py'"),
    ],
)
def test_a_rule_whose_file_has_moved_gets_the_new_path(run, parameters, rewritten):
    files = {'pytest.ini': '', 'tests/test_edge.py': 'def test_1(): assert 0\n', 'build/lib/test_edge.py': ''}
    record = run({**PASSING, **files}, **parameters)
    assert stale(record) == [f'its file seems to have moved, so write {rewritten}']
