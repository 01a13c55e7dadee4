"""Where the check cannot repeat a call, the real command's own collection decides, before any test starts."""

import pytest

from eb_testdeps.report.text import headline
from support import codes, outcomes

SUITE = {
    'tests/test_a.py': 'def test_a(): open(__file__ + ".ran", "w")\n',
    'tests/test_b.py': 'import absent\ndef test_b(): pass\n',
}


@pytest.mark.parametrize(
    'parameters',
    [
        {'runtest': 'touch started && pytest tests'},
        {'runtest': 'touch started && pytest -n 2 tests || pytest -n 2 tests --last-failed; pytest tests/test_a.py'},
        {'runtest': 'cp -r tests $(pwd)/copy && cd $(pwd)/copy && pytest -n 2'},
        {'runtest': 'echo pytest -n 2 tests > run.sh && sh run.sh'},
        {'pretestopts': 'touch started && ', 'test_paths': ['tests'], 'test_workers': 1, 'test_retries': 2},
        {'pretestopts': 'export A=$(date) && ', 'test_paths': ['tests'], 'test_workers': 2},
    ],
    ids=str,
)
def test_a_missing_package_ends_the_step_before_any_test_starts(run, tmp_path, parameters):
    record = run(SUITE, **parameters)
    assert not list(tmp_path.rglob('*.ran'))
    assert headline(record)[0].startswith('toy tests cannot run: absent is missing (import absent), needed by 1 ')


@pytest.mark.parametrize('major', [7, 9])
def test_so_it_does_with_other_versions_of_pytest_and_xdist(run, tmp_path, major):
    record = run(SUITE, major, runtest='touch started && pytest -n 2 tests')
    assert not list(tmp_path.rglob('*.ran'))
    assert record.main_error.code == 'missing-required'


def test_so_it_does_if_the_project_puts_the_error_in_its_own_words(run, tmp_path):
    own_words = 'try:\n    import absent\nexcept ImportError:\n    exec("raise RuntimeError(1) from None")\n'
    record = run({**SUITE, 'tests/test_b.py': own_words}, runtest='pytest -n 2 tests')
    assert not list(tmp_path.rglob('*.ran'))
    assert (record.main_error.code, record.main_error.package) == ('missing-required', 'absent')


@pytest.mark.parametrize(
    'changes',
    [{'record': {'mode': 'report'}}, {'record': {'failure_ignored': True}}, {'waived_requirements': {'absent': 'why'}}],
)
def test_the_other_tests_run_where_a_missing_package_is_not_to_stop_them(run, changes):
    assert outcomes(run(SUITE, runtest='touch started && pytest -n 2 tests', **changes))['test_a'] == 'passed'


@pytest.mark.parametrize(
    'command',
    [
        '(cd ext && pytest smoke) && (pytest tests)',
        'if [ -n "$CI" ]; then export PYTEST_ADDOPTS=--cov; fi; pytest tests',
        'ls gpu && export PYTEST_ADDOPTS=--cov; pytest tests',
        'mv ext/tests/test_e.py ext/e.txt && pytest ext',
        'cp ext/smoke/test_s.py ext/tests/test_e.py && pytest ext/tests',
        'X=$(rm ext/tests/test_e.py); pytest ext',
    ],
)
def test_a_command_that_does_without_the_package_is_not_stopped(run, command):
    files = {
        'ext/smoke/test_s.py': 'def test_1(): pass\n',
        'ext/tests/test_e.py': 'import absent\ndef test_1(): pass\n',
        'tests/test_a.py': 'def test_1(): pass\n',
    }
    assert codes(run(files, runtest=command).findings, 'error') == []
