"""A runtest string runs as written, and the ledger decides."""

import pytest

from eb_testdeps.report.text import record_text
from samples import FALSE_PASSES, FLAKY, MANY, RETRY
from support import PASSING, codes, outcomes


@pytest.mark.parametrize('major', [7, 8, 9])
@pytest.mark.parametrize('workers', ['', '-n 2'])
def test_every_kind_of_outcome(run, major, workers):
    files = {
        'pytest.ini': '[pytest]\nfilterwarnings = error\n',
        'tests/test_skipped_file.py': 'import pytest\npytest.importorskip("nowhere")\n',
        'tests/test_a.py': """
            import pytest
            @pytest.fixture
            def broken(): raise KeyError('set-up')
            @pytest.fixture
            def untidy():
                yield
                raise KeyError('tear-down')
            def test_passed(): pass
            def test_failed(): assert 1 == 2
            def test_setup(broken): pass
            def test_teardown(untidy): pass
            def test_skipped(): pytest.skip('no TPU')
            @pytest.mark.xfail
            def test_xfailed(): assert False
            @pytest.mark.xfail
            def test_xpassed(): pass
            def test_unwanted(): pass
            """,
    }
    record = run(files, major, runtest=f'pytest {workers} tests -k "not unwanted"')
    assert outcomes(record) == {
        'test_passed': 'passed',
        'test_failed': 'failed',
        'test_setup': 'error',
        'test_teardown': 'error',
        'test_skipped': 'skipped',
        'test_xfailed': 'xfailed',
        'test_xpassed': 'xpassed',
        'test_unwanted': 'deselected',
        'tests/test_skipped_file.py': 'skipped',
    }
    assert codes(record.findings, 'error') == [('tests-failed', None)]
    assert record.having('deselected')[0].rule == '-k not unwanted'
    assert record.having('failed')[0].message == 'assert 1 == 2'


@pytest.mark.parametrize('case', FALSE_PASSES)
def test_a_command_that_returns_0_with_tests_unrun_is_red(run, case):
    files, command = FALSE_PASSES[case]
    record = run(files, runtest=command)
    assert record.runs[0]['status'] == 0
    assert not record.is_green
    assert record.counts['not-run'] >= 40 and record.counts['deselected'] == 0
    assert 'never ran' in record_text(record) and 'test_paths' in record_text(record)


def test_a_collection_that_was_cut_short_is_not_made_good_by_last_failed(run):
    files, _ = FALSE_PASSES['a one-off collection error']
    record = run(files, runtest='pytest -x tests' + RETRY)
    assert record.runs[0]['status'] == 0 and ('not-collected', None) in codes(record.findings, 'error')


def test_a_call_that_a_retry_jumps_over_is_missed(run):
    record = run({'tests/test_a.py': FLAKY, 'other/test_b.py': MANY}, runtest='pytest tests && pytest other' + RETRY)
    assert record.runs[0]['status'] == 0 and codes(record.findings, 'error') == [('call-not-run', None)]


def test_a_tolerated_failure_does_not_excuse_the_calls_after_it(run):
    files = {'tests/test_a.py': 'def test_bad(): assert 0\ndef test_good(): pass\ndef test_alone(): pass\n'}
    command = 'pytest tests --deselect tests/test_a.py::test_alone && pytest tests/test_a.py::test_alone'
    record = run(files, runtest=command, max_failed_tests=1)
    assert not record.is_green and outcomes(record)['test_alone'] == 'not-run'


def test_a_retry_that_passes_is_flaky_and_keeps_the_first_error(run):
    record = run({'tests/test_a.py': FLAKY + MANY}, runtest='pytest tests' + RETRY)
    (flaky,) = record.having('flaky')
    assert record.verdict == 'passed' and 'only once' in flaky.message and record.counts['passed'] == 40


def test_a_test_deselected_in_one_call_and_run_in_another_has_run(run):
    command = 'export A=1; pytest tests --deselect tests/test_a.py::test_two && cd tests && pytest test_a.py::test_two'
    record = run(PASSING, runtest=command)
    assert record.verdict == 'passed'
    assert [(t.id, t.outcome) for t in record.tests] == [
        ('tests/test_a.py::test_one', 'passed'),
        ('tests/test_a.py::test_two', 'passed'),
    ]


@pytest.mark.parametrize(
    ('command', 'code'),
    [
        ('pytest tests -k nothing || true', 'no-tests'),
        ('pytest tests && pytest tests -m nothing', 'no-tests'),
        ('pytest tests --collect-only', 'no-tests'),
        ('pytest tests --no-such-option | cat', 'pytest-failed'),
        ('pytest elsewhere; true', 'pytest-failed'),
        ('pytest tests && exit 3', 'exit-status'),
        ('false && pytest tests', 'exit-status'),
    ],
)
def test_calls_that_test_nothing_and_statuses_that_nothing_explains(run, command, code):
    assert codes(run(PASSING, runtest=command).findings, 'error') == [(code, None)]


@pytest.mark.parametrize(
    'command',
    [
        'pytest --version && pytest --collect-only -q tests && pytest tests',
        'pytest --no-such-option tests || pytest tests',
        'PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest tests',
        'export PYTHONPATH=$PWD:$PYTHONPATH && python -m pytest tests 2>&1 | tee out.txt',
        "python -c \"import pytest; pytest.main(['tests/test_a.py::test_one']); pytest.main(['tests'])\"",
        'echo 100% && bash -c "pytest tests"',
        'true && pytest tests || export X=1 && pytest tests --last-failed',
    ],
)
def test_unusual_commands_are_counted(run, command):
    record = run(PASSING, runtest=command)
    assert (record.verdict, record.counts['passed']) == ('passed', 2), record_text(record)


def test_a_crash_at_exit_is_red_although_every_test_passed(run):
    record = run(
        {'tests/test_a.py': 'import atexit, os\natexit.register(os.abort)\ndef test_a(): pass\n'},
        runtest='pytest tests',
    )
    assert record.verdict == 'failed' and record.counts['passed'] == 1
    assert 'SIGABRT' in record.findings[0].message and 'after pytest had finished' in record.findings[0].message


def test_a_broken_conftest_is_named(run):
    record = run({**PASSING, 'tests/conftest.py': 'raise OSError("no licence server")'}, runtest='pytest tests || true')
    assert 'could not start: OSError: no licence server' in record.findings[0].message


def test_a_pytest_that_a_test_starts_is_not_counted(run):
    files = {
        'inner/test_inner.py': 'def test_inner(): assert False\n',
        'tests/test_a.py': """
            import os, subprocess, sys, pytest
            def test_process(): assert subprocess.run([sys.executable, '-m', 'pytest', 'inner']).returncode == 1
            def test_in_process(): assert pytest.main(['inner']) == 1
            def test_no_trace(): assert 'plugin' not in os.environ['PYTHONPATH'].split(':')[-1]
            """,
    }
    for command in ('pytest tests', 'pytest -n 1 tests'):
        assert outcomes(run(files, runtest=command)) == dict.fromkeys(
            ['test_process', 'test_in_process', 'test_no_trace'], 'passed'
        )


@pytest.mark.parametrize('call', ['pytest tests', 'timeout 60 python -m pytest -n 1 tests'])
def test_a_command_that_replaces_the_import_path_is_counted(run, easybuild_python, path_with_pytest, call):
    record = run(PASSING, python=easybuild_python, runtest=f'PYTHONPATH={path_with_pytest()} {call}')
    assert record.counts['passed'] == 2


def test_a_command_that_drops_the_plugin_still_runs_and_says_so(run, path_with_pytest):
    record = run(PASSING, runtest=f'env -i PATH=$PATH PYTHONPATH={path_with_pytest()} pytest tests')
    assert (
        record.verdict == 'passed' and not record.counted and ('uncounted', None) in codes(record.findings, 'warning')
    )


@pytest.mark.parametrize(('command', 'verdict'), [('true', 'passed'), ('echo oh no; exit 7', 'failed')])
def test_a_command_that_is_not_pytest_is_judged_by_its_status(run, command, verdict):
    record = run(PASSING, runtest=command)
    assert record.verdict == verdict and 'exit status' in record_text(record).splitlines()[0]


def test_the_real_collection_names_the_package_where_the_check_cannot_decide(run):
    files = {f'tests/test_{number}.py': 'import absl\n' for number in range(30)}
    record = run(files, runtest='export PYTHONPATH=$PYTHONPATH:/nowhere; pytest tests')
    first, _, fix = record_text(record).splitlines()[:3]
    assert first == 'toy tests cannot run: absl is missing (import absl), needed by 30 of 30 test files'
    assert fix == '  fix: add a module that provides absl to builddependencies'


def test_stale_and_broad_options_are_flagged(run):
    tests = ['test_tpu', 'test_output', 'testPut', 'test_sin', 'test_sinc', 'test_other']
    command = (
        'pytest tests -k "not tpu" --deselect tests/test_a.py::test_sin --deselect tests/gone.py --ignore=old -m '
        '"not big"'
    )
    record = run({'tests/test_a.py': ''.join(f'def {name}(): pass\n' for name in tests)}, runtest=command)
    assert sorted(f.message for f in record.findings if f.code.endswith('-deselect')) == [
        "--deselect 'tests/gone.py' matches no test",
        "--deselect 'tests/test_a.py::test_sin' also drops 1 test that it does not name",
        "--ignore 'old' matches no file",
        "-k 'not tpu' also drops 2 tests that it does not name",
        "-m 'not big' matches no test",
    ]


def test_a_test_that_a_conftest_drops_silently_is_accounted_for(run):
    record = run({**PASSING, 'conftest.py': 'def pytest_collection_modifyitems(items): items.pop()'}, runtest='pytest')
    assert outcomes(record) == {'test_one': 'passed', 'test_two': 'deselected'}


@pytest.mark.parametrize('major', [8, 9])
def test_a_failing_subtest_fails_its_test(run, major):
    source = (
        'import unittest\nclass T(unittest.TestCase):\n  def test_a(self):\n    for i in (1, 0, 1):\n'
        '      with self.subTest(i): assert i\n'
    )
    assert outcomes(run({'tests/test_a.py': source}, major, runtest='pytest tests')) == {'test_a': 'failed'}


def test_a_shell_string_is_not_replayed_and_gets_a_timeout_only_if_one_is_set(run):
    record = run(
        {'tests/test_a.py': 'import time\ndef test_hang(): time.sleep(99)\ndef test_b(): pass\n'},
        runtest='pytest tests',
        test_timeout=1,
    )
    assert outcomes(record) == {'test_hang': 'timeout', 'test_b': 'not-run'} and len(record.runs) == 1


@pytest.mark.parametrize('command', ['pytest tests', 'pytest tests; true'])
def test_sigkill_is_named_and_not_taken_for_lack_of_memory(run, command):
    record = run({'tests/test_a.py': 'import os\ndef test_a(): os.kill(os.getpid(), 9)\n'}, runtest=command)
    assert (record.tests[0].outcome, record.tests[0].message) == ('crashed', 'killed by SIGKILL')


def test_the_report_stays_within_40_lines(run):
    source = 'import pytest\n' + ''.join(
        f'def test_f{a}{b}(): raise KeyError("{a}{b}")\ndef test_s{a}{b}(): pytest.skip("{a}{b}")\n'
        for a in 'abcdefgh'
        for b in 'abcdefgh'
    )
    lines = record_text(run({'tests/test_a.py': source}, runtest='pytest tests'), 'somewhere').splitlines()
    assert 35 <= len(lines) <= 40 and lines[0].startswith('toy tests FAILED: 64 of 128 tests failed')
    assert 'skipped, for want of:' in lines and sum('more, in the record' in line for line in lines) == 1


@pytest.mark.parametrize(
    'command',
    [
        'M=a pytest tests; M=b pytest tests',
        'for M in a b; do M=$M pytest tests; done',
        'M=a pytest tests || M=b pytest tests',
        'M=a pytest tests || M=b pytest tests --last-failed',
    ],
)
def test_a_pass_in_another_setting_undoes_no_failure(run, command):
    files = {'tests/test_a.py': 'import os\ndef test_a(): assert os.environ["M"] == "b"\ndef test_b(): pass'}
    assert outcomes(run(files, runtest=command)) == {'test_a': 'failed', 'test_b': 'passed'}


@pytest.mark.parametrize(
    ('command', 'green'),
    [
        ('cd . && pytest tests', True),
        ('pytest tests && sh check.sh', False),
        ('set -e; for d in tests u; do pytest $d; done', False),
    ],
)
def test_a_tolerated_failure_is_green_only_if_it_cut_nothing_off(run, command, green):
    files = {'tests/test_a.py': 'def test_a(): assert 0\ndef test_b(): pass'}
    assert run(files, runtest=command, max_failed_tests=1).is_green == green


@pytest.mark.parametrize(
    'command',
    [
        'test -d u && pytest tests && pytest u' + RETRY,
        'cd nope && pytest tests; true',
        'pytest u && cd nope && pytest tests; true',
    ],
)
def test_a_call_that_never_started_is_red(run, command):
    record = run({'tests/test_a.py': FLAKY, 'u/test_b.py': MANY}, runtest=command)
    assert codes(record.findings, 'error') == [('call-not-run', None)]


def test_an_explicit_minimum_needs_a_count(run):
    assert codes(run(PASSING, runtest='true', min_passed_tests=2).findings, 'error') == [('too-few-passed', None)]


def test_tests_may_mock_and_pickle_what_the_plugin_uses(run):
    source = """
        import os, pickle, pytest
        from unittest import mock
        @pytest.fixture(scope='module', autouse=True)
        def mocked():
            with mock.patch('time.perf_counter'), mock.patch('os.getpid'), mock.patch('json.dumps'):
                yield
        def test_a(): assert pickle.loads(pickle.dumps(os._exit)) is os._exit
        @pytest.mark.xfail
        def test_b(): assert 0
        """
    assert outcomes(run({'tests/test_a.py': source}, runtest='pytest tests')) == {
        'test_a': 'passed',
        'test_b': 'xfailed',
    }


def test_a_command_that_hides_failures_stays_red_and_is_told_the_supported_ways(run):
    record = run({'tests/test_a.py': 'def test_a(): assert 0'}, runtest='pytest tests || echo "ignoring failures"')
    assert not record.is_green
    assert 'hides failures (by || echo), which does not count; to accept some, use max_failed_tests' in record_text(
        record
    )
