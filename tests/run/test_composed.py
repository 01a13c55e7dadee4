"""With test_paths: crashes, hangs, retries, selection and the environment."""

import json
import platform
from pathlib import Path

import pytest

from eb_testdeps.report.text import record_text
from eb_testdeps.run import reaper
from support import FIRST_TIME, PASSING, codes, outcomes

TESTS = {'test_paths': ['tests']}


@pytest.mark.parametrize('workers', [1, 2])
@pytest.mark.parametrize('major', [7, 9])
def test_each_crash_costs_one_test_and_keeps_its_last_words(run, workers, major):
    source = """
        import ctypes, os, signal, time
        def die(how, *args):
            os.write(2, b'native: the end is near\\n')
            how(*args)
            time.sleep(60)  # another thread may be the one that takes the signal
        def test_segfault(): die(ctypes.string_at, 0)
        def test_abort(): die(os.abort)
        def test_kill(): die(os.kill, os.getpid(), signal.SIGKILL)
        def test_term(): die(os.kill, os.getpid(), signal.SIGTERM)
        def test_exit(): die(os._exit, 0)
        def test_fine(): pass
        """
    record = run({'tests/test_a.py': source}, major, **TESTS, test_workers=workers)
    crashes = {test.id.rpartition('_')[2]: test for test in record.having('crashed')}
    assert {name: test.message for name, test in crashes.items()} == {
        'segfault': 'killed by SIGSEGV',
        'abort': 'killed by SIGABRT',
        'kill': 'killed by SIGKILL',
        'term': 'killed by SIGTERM',
        'exit': 'the process called os._exit(0)',
    }
    assert all(test.stderr == 'native: the end is near' for test in crashes.values())
    assert all(f'in test_{name}' in test.stack for name, test in crashes.items() if name != 'kill')
    assert outcomes(record)['test_fine'] == 'passed' and codes(record.findings, 'error') == [('tests-failed', None)]


@pytest.mark.parametrize('workers', [1, 2])
def test_a_file_that_crashes_on_import_costs_that_file(run, workers):
    record = run(
        {**PASSING, 'tests/test_0.py': 'import os\nos.abort()\n'}, **TESTS, test_workers=workers, max_failed_tests=9
    )
    assert outcomes(record) == {'tests/test_0.py': 'crashed', 'test_one': 'passed', 'test_two': 'passed'}
    assert codes(record.findings, 'error') == [('collection-failed', None)]


@pytest.mark.parametrize('workers', [1, 2])
def test_a_hang_in_native_code_is_ended_and_leaves_no_process(run, tmp_path, workers):
    source = """
        import ctypes, signal, subprocess
        def test_hang():
            daemon = subprocess.run('setsid sleep 500 >/dev/null 2>&1 & echo $!', shell=True, capture_output=True)
            open('daemon', 'wb').write(daemon.stdout)
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGINT, signal.SIGALRM])
            while True: ctypes.PyDLL(None).sleep(500)
        def test_after(): pass
        """
    record = run({'tests/test_a.py': source}, **TESTS, test_timeout=2, test_workers=workers)
    assert outcomes(record) == {'test_hang': 'timeout', 'test_after': 'passed'}
    assert 'in test_hang' in record.having('timeout')[0].stack
    assert record_text(record).startswith('toy tests FAILED: tests/test_a.py::test_hang timed out')
    assert not reaper.is_alive(int((tmp_path / 'source/daemon').read_text()))


def test_collection_has_a_limit_of_its_own(run, monkeypatch):
    monkeypatch.setenv('EB_TESTDEPS_STARTUP_TIMEOUT', '6')
    files = {
        **PASSING,
        'tests/test_0.py': 'import time\ntime.sleep(500)',
        'tests/test_slow.py': 'import time\ntime.sleep(2)',
    }
    record = run(files, **TESTS, test_timeout=1)
    assert outcomes(record) == {'tests/test_0.py': 'timeout', 'test_one': 'passed', 'test_two': 'passed'}


def test_when_nearly_everything_crashes_the_run_stops_and_says_why(run):
    source = 'import os, pytest\n@pytest.mark.parametrize("n", range(200))\ndef test_a(n): os.abort()\n'
    record = run({'tests/test_a.py': source}, **TESTS)
    assert (record.counts['crashed'], record.counts['not-run']) == (10, 190)
    assert 'stopped early, because 10 of the first 10 tests crashed' in record_text(record).splitlines()[0]


def test_retries_collect_only_the_files_of_failures(run, tmp_path):
    files = {
        'tests/test_a.py': FIRST_TIME + 'def test_flaky(): assert not first_time("f"), "first"\n'
        'def test_crash():\n    if first_time("c"): os.abort()\ndef test_bad(): assert False\n',
        'tests/test_0.py': 'open("imports", "a").write("x")\ndef test_fine(): pass\n',
    }
    record = run(files, **TESTS, test_retries=2, max_failed_tests=1)
    assert outcomes(record) == {
        'test_fine': 'passed',
        'test_flaky': 'flaky',
        'test_crash': 'flaky',
        'test_bad': 'failed',
    }
    assert [(t.message, t.attempts) for t in record.having('flaky')] == [
        ('AssertionError: first', 2),
        ('killed by SIGABRT', 2),
    ]
    assert record.having('failed')[0].attempts == 3 and (tmp_path / 'source/imports').read_text() == 'x'
    assert record.verdict == 'passed' and 'tolerated by max_failed_tests = 1' in record_text(record).splitlines()[0]


def test_a_retry_undoes_a_one_off_collection_error(run):
    files = {'tests/test_a.py': FIRST_TIME + 'assert not first_time("i")\ndef test_a(): pass\n'}
    record = run(files, **TESTS, test_retries=1)
    assert record.verdict == 'passed' and codes(record.findings, 'warning') == [('flaky-collection', None)]


def test_max_failed_tests_never_covers_tests_that_did_not_run(run):
    record = run(
        {'tests/test_a.py': 'def test_a(): assert 0\ndef test_b(): pass\n'}, **TESTS, testopts='-x', max_failed_tests=5
    )
    assert record.verdict == 'incomplete' and outcomes(record)['test_b'] == 'not-run'


@pytest.mark.parametrize(('minimum', 'verdict'), [(None, 'failed'), (0, 'passed')])
def test_a_suite_that_skips_everything_is_not_green(run, minimum, verdict):
    record = run({'tests/test_a.py': 'import pytest\npytest.importorskip("tpu")\n'}, **TESTS, min_passed_tests=minimum)
    assert record.verdict == verdict


def test_an_id_is_never_a_prefix_and_globs_are_explicit(run):
    source = """
        import pytest
        def test_sin(): pass
        def test_sinc(): pass
        @pytest.mark.parametrize('x', ['a b', '"$HOME" 100%', '*'])
        def test_p(x): pass
        @pytest.mark.parametrize('x', [1, 2])
        def test_q(x): pass
        class TestC:
            def test_in(self): pass
        class TestCD:
            def test_stays(self): pass
        def test_big_1(): pass
        def test_arm(): pass
        def test_gpu(): pass
        def test_here(): pass
        """
    names = ['test_sin', 'test_p["$HOME" 100%]', 'test_p[*]', 'test_q', 'TestC', 'test_sinn']
    rules = {f'tests/test_a.py::{name}': 'why' for name in names}
    rules['glob:tests/*::test_big_?'] = 'slow'
    rules['tests/test_a.py::test_arm'] = {'reason': 'x', 'arch': 'riscv64'}
    rules['tests/test_a.py::test_gpu'] = {'reason': 'x', 'device': 'gpu'}
    rules['tests/test_a.py::test_here'] = {'reason': 'x', 'arch': [platform.machine()], 'device': 'cpu'}
    record = run({'tests/test_a.py': source}, **TESTS, deselected_tests=rules)
    assert [t.id.rpartition('::')[2] for t in record.having('passed')] == [
        'test_sinc',
        'test_p[a b]',
        'test_stays',
        'test_arm',
        'test_gpu',
    ]
    assert [rule.matches for rule in record.rules] == [1, 1, 1, 2, 1, 0, 1, None, None, 1]
    (stale,) = record.findings
    assert stale.code == 'stale-deselect' and stale.fix == "did you mean 'tests/test_a.py::test_sin'?"
    assert '  2 tests: tests/test_a.py::test_q - why' in record_text(record).splitlines()


def test_each_isolated_test_has_a_process_to_itself(run, tmp_path):
    source = 'import os, pytest\ndef note(): open("pids", "a").write(f"{os.getpid()} ")\ndef test_a(): note()\n'
    source += (
        '@pytest.mark.parametrize("n", [1, 2])\n'
        'def test_alone(n): note(); assert "PYTEST_XDIST_WORKER" not in os.environ\n'
    )
    record = run({'tests/test_a.py': source}, **TESTS, isolated_tests=['tests/test_a.py::test_alone'], testopts='-n 1')
    assert record.counts['passed'] == len(set((tmp_path / 'source/pids').read_text().split())) == 3


SPY = {
    'tests/test_a.py': (
        'import json, os\ndef test_a(): json.dump(dict(os.environ), open(os.getenv("OUT", "env.json"), "w"))\n'
    )
}


def seen(tmp_path, name='env.json'):
    return json.loads(Path(tmp_path, 'source', name).read_text())


def test_values_arrive_unchanged_and_the_scheduler_is_hidden(run, tmp_path):
    value = """a b 'c' "d" $HOME `id` 100% \\n é"""
    env = {
        'SLURM_JOB_ID': '7',
        'KUBERNETES_SERVICE_HOST': 'k',
        'OMPI_MCA_orte_hnp_uri': 'u',
        'GONE': '1',
        'OMP_NUM_THREADS': '5',
    }
    record = run(SPY, env=env, **TESTS, test_env={'ODD': value, 'GONE': None, 'N': 3})
    variables = seen(tmp_path)
    assert (variables['ODD'], variables['N'], variables['OMP_NUM_THREADS'], variables['MKL_NUM_THREADS']) == (
        value,
        '3',
        '5',
        '1',
    )
    assert not variables.keys() & {'SLURM_JOB_ID', 'KUBERNETES_SERVICE_HOST', 'OMPI_MCA_orte_hnp_uri', 'GONE'}
    assert record.environment['variables']['ODD'] == value and 'PATH' not in record.environment['variables']


@pytest.mark.parametrize(
    ('command', 'kept'),
    [
        ('pytest tests', []),
        ('N=$SLURM_NTASKS pytest tests', ['SLURM_NTASKS']),
        ('srun pytest tests', ['SLURM_JOB_ID', 'SLURM_NTASKS']),
    ],
)
def test_scheduler_variables_stay_if_the_command_uses_them(run, tmp_path, command, kept):
    run(
        {**SPY, '../bin/srun': '#!/bin/sh\nexec "$@"\n'},
        env={'SLURM_JOB_ID': '7', 'SLURM_NTASKS': '1'},
        runtest=command,
    )
    assert sorted(name for name in seen(tmp_path) if name.startswith('SLURM')) == kept


def test_pretestopts_run_once_and_reach_every_process(run, tmp_path):
    source = (
        'import os, resource\n'
        'def check(): assert (os.environ["A"], os.environ["B"], '
        'resource.getrlimit(resource.RLIMIT_NOFILE)[0]) == ("1", "2", 500)\n'
    )
    files = {'sub/tests/test_a.py': source + 'def test_a(): check()\ndef test_b(): check()\n'}
    prelude = 'ulimit -n 500 && mkdir once && cd sub && export A=1 && B=2 '
    record = run(files, **TESTS, pretestopts=prelude, isolated_tests=['tests/test_a.py::test_b'])
    assert record.counts['passed'] == 2 and [r['purpose'] for r in record.runs] == ['setup', 'main', 'isolated']


def test_failing_pretestopts_are_named(run):
    assert (
        run(PASSING, **TESTS, pretestopts='cd nowhere && ')
        .findings[0]
        .message.startswith('pretestopts failed: exit status 1')
    )


def test_groups_have_their_own_paths_variables_and_outcomes(run, tmp_path):
    groups = {'wide': {'env': {'OUT': 'wide.json', 'X64': '1'}}, 'other': {'paths': ['more'], 'opts': '-k two'}}
    record = run({**SPY, 'more/test_b.py': PASSING['tests/test_a.py']}, **TESTS, test_groups=groups)
    assert [(t.group, t.outcome) for t in record.tests] == [
        ('', 'passed'),
        ('wide', 'passed'),
        ('other', 'passed'),
        ('other', 'deselected'),
    ]
    assert 'X64' in seen(tmp_path, 'wide.json') and 'X64' not in seen(tmp_path)


def test_hints_stand_beside_the_original_error(run, tmp_path, path_with_pytest):
    files = {
        'requirements-test.txt': 'iniconfig<1',
        'tests/test_a.py': (
            'import iniconfig\ndef test_a(): raise RuntimeError("libdevice not found at ./libdevice.10.bc")\n'
        ),
        'tests/test_b.py': 'def test_b(): assert False\n',
    }
    first, second = run(files, **TESTS).tests
    assert first.message == 'RuntimeError: libdevice not found at ./libdevice.10.bc' and second.hints == ()
    assert ['xla_gpu_cuda_data_dir' in hint for hint in first.hints] == [True]


def test_a_ledger_that_cannot_be_written_is_red_and_reads_as_far_as_it_goes(run):
    source = """
        import resource, signal
        def test_first(): pass
        def test_fill_the_disk():
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (1, 1))
        def test_last(): pass
        """
    record = run({'tests/test_a.py': source}, **TESTS)
    assert record.findings[0].code == 'ledger-lost' and outcomes(record)['test_first'] == 'passed'
    assert outcomes(record)['test_last'] == 'not-run'


def test_xdist_groups_do_not_change_ids(run):
    source = FIRST_TIME + '@pytest.mark.xdist_group("g")\ndef test_a(): assert not first_time("a")\n'
    record = run({'tests/test_a.py': source}, **TESTS, testopts='--dist loadgroup', test_workers=2, test_retries=1)
    assert outcomes(record) == {'test_a': 'flaky'}


def test_a_file_that_exits_on_import_costs_that_file(run):
    record = run({**PASSING, 'tests/test_0.py': 'import sys\nsys.exit(0)'}, **TESTS)
    assert outcomes(record) == {'tests/test_0.py': 'error', 'test_one': 'passed', 'test_two': 'passed'}


def test_groups_after_a_shell_string_do_not_repeat_its_set_up(run):
    groups = {'more': {'paths': ['tests']}}
    assert run(PASSING, runtest='pytest tests', pretestopts='mkdir once && ', test_groups=groups).counts['passed'] == 4
