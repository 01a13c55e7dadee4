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
            'the fixture mocker may come from pytest-mock: add a module that provides pytest-mock to builddependencies',
        ),
        ({'drive.py': DRIVER}, 'python drive.py', 'the option --num-shards may come from pytest-shard: add a module'),
        (STRICT, 'pytest --strict-markers tests', 'the mark asyncio may come from pytest-asyncio: add a module'),
        (STRICT, 'pytest -W error tests', 'the mark asyncio may come from pytest-asyncio: add a module'),
        (using('worker_id'), 'pytest -p no:xdist tests', 'the fixture worker_id may come from pytest-xdist: pytest'),
        (
            {**using('httpbin_secure'), 'requirements-test.txt': 'pytest-httpbin>=2'},
            'pytest tests',
            'the fixture httpbin_secure may come from pytest-httpbin: add a module that provides pytest-httpbin>=2',
        ),
        (
            {'tests/test_b.py': 'async def test_b(): pass', 'requirements-test.txt': 'pytest-trio'},
            'pytest tests',
            'the running of async tests comes from pytest-trio: add a module',
        ),
    ],
)
def test_what_pytest_does_not_know_is_traced_to_its_plugin(run, files, runtest, fix):
    record = run({**PASSING, **files}, runtest=runtest)
    assert record_text(record).splitlines()[1].startswith(f'  fix: {fix}')


def test_where_there_is_no_fix_none_is_printed(run):
    record = run({**PASSING, **using('misspelt')}, runtest='pytest tests')
    assert 'fix:' not in record_text(record)


def test_a_logs_unknown_fixture_gets_the_easyconfig_of_its_plugin(run, tmp_path):
    run(using('mocker'), runtest=f'pytest tests >{tmp_path}/output')
    log = '== processing EasyBuild easyconfig /x/jax-0.10.1-gfbf-2026.1.eb\n' + (tmp_path / 'output').read_text()
    result = cli('explain', '-', input=log, env={'EASYBUILD_ROBOT_PATHS': UPSTREAM})
    assert "fix: the fixture mocker may come from pytest-mock: add ('Python-bundle-PyPI', '2026.04')" in result.out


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


PINNED = {
    'requirements-test.txt': 'lock==2\nexact==2  # TODO(ab): remove the pin once sinc(inf) is resolved for all values',
    **{f'../site/{name}-1.dist-info/METADATA': f'Name: {name}\nVersion: 1\n' for name in ('lock', 'exact')},
    **{f'../site/{name}-1.dist-info/RECORD': f'{name}/__init__.py,,\n' for name in ('lock', 'exact')},
    '../site/lock/__init__.py': 'def take(): raise OSError("busy")\ndef check(): raise AssertionError("not so")\n',
    '../site/exact/__init__.py': '',
    'tests/test_a.py': """
        import exact, lock, pytest
        from lock import check, take
        def test_values(): pass
        def test_sinc_of_zero(): pass
        @pytest.mark.parametrize('n', range(10))
        def test_left_out_values(n): pass
        def testOnPlane_sinc(): assert 0
        def test_other_values(): assert 0
        def test_raised_inside(): take()
        def test_helper_asserts(): check()
        def test_lacks_a_function(): lock.newer()
        """,
}


@pytest.mark.parametrize('style', ['auto', 'short', 'native'])
def test_a_version_is_blamed_only_on_evidence_from_the_failure(run, tmp_path, path_with_pytest, style):
    env = {'PYTHONPATH': f'{tmp_path}/site:{path_with_pytest()}'}
    record = run(PINNED, env=env, runtest=f'pytest tests --tb={style} -k "not left_out"')
    hints = {test.id.rpartition('::')[2]: test.hints for test in record.having('failed')}
    assert {name: [hint.partition(',')[0] for hint in each] for name, each in hints.items()} == {
        'testOnPlane_sinc': ['the pin of exact names sinc'],
        'test_other_values': [],
        'test_raised_inside': ['the error is raised in lock'],
        'test_helper_asserts': [],
        'test_lacks_a_function': ['the failure names lock'],
    }
    assert hints['testOnPlane_sinc'][0].endswith('remove the pin once sinc(inf) is resolved for all values"')


@pytest.mark.parametrize(
    ('options', 'fix'),
    [
        ('-k not test_slow and not test_remote tests', "quote the expression: -k 'not test_slow and not test_remote'"),
        ('tests -m slow or gpu', "quote the expression: -m 'slow or gpu'"),
        ('-k "not test_slow" misspelt', "correct that path, which starts from the source's top folder (a guess)"),
    ],
)
@pytest.mark.parametrize('workers', ['', '-n 2'])
def test_an_expression_without_quotes_gets_them(run, options, workers, fix):
    assert run(PASSING, runtest=f'pytest {workers} {options}').main_error.fix == fix


@pytest.mark.parametrize('option', ['--ignore=tests/io/test_utils.py', '--deselect=tests/test_utils.py::test_download'])
def test_a_mere_namesake_is_not_taken_for_a_file_that_has_moved(run, option):
    files = {'pytest.ini': '', 'tests/linalg/test_utils.py': 'def test_1(): pass\n'}
    assert stale(run(files, runtest=f'pytest tests {option}')) == ['remove it']
