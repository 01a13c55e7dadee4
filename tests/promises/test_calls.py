"""Each pytest call answers for itself, and a failing exit status stands."""

import os
import tempfile
import textwrap
from functools import partial

import pytest

from eb_testdeps.inside.protocol import Choice
from eb_testdeps.report.text import record_text
from eb_testdeps.retest.resume import resume_from
from support import ONCE, PASSING, codes, outcomes

FLAKY = {'tests/test_a.py': ONCE + 'def test_flaky(): assert not once()\ndef test_fine(): pass\n'}
#: Each fails the session of the call that runs both tests, apart from them.
SESSION_FAULTS = {
    'a hook sets the status': """
        def pytest_sessionfinish(session):
            if len(session.items) > 1: session.exitstatus = 1
        """,
    'a plugin counts a failure': """
        import pytest
        @pytest.hookimpl(hookwrapper=True)
        def pytest_runtestloop(session):
            yield
            session.testsfailed += len(session.items) > 1
        """,
    'an abort at exit': """
        import atexit, os
        def pytest_collection_finish(session):
            if len(session.items) > 1: atexit.register(os.abort)
        """,
    'an exit while pytest cleans up': """
        import sys
        def pytest_collection_finish(session):
            if len(session.items) > 1: session.config.add_cleanup(lambda: sys.exit('it leaks'))
        """,
    'an error while pytest cleans up': """
        def pytest_collection_finish(session):
            if len(session.items) > 1: session.config.add_cleanup(lambda: 1 / 0)
        """,
}
EXCUSES = {
    'our retry': {'test_paths': ['tests'], 'test_retries': 1},
    'a retry after ||': {'runtest': 'pytest tests || pytest tests --last-failed'},
    'a tolerance': {'runtest': 'pytest tests', 'max_failed_tests': 1},
}


@pytest.mark.parametrize('excuse', EXCUSES)
@pytest.mark.parametrize('fault', SESSION_FAULTS)
def test_an_excused_failure_hides_no_other_cause_of_the_exit_status(run, fault, excuse):
    record = run({**FLAKY, 'conftest.py': SESSION_FAULTS[fault]}, **EXCUSES[excuse])
    assert codes(record.findings, 'error') == [('exit-status', None)]


def test_a_whole_retry_makes_up_for_a_one_off_abort_at_exit(run):
    conftest = ONCE + 'import atexit\nif once(): atexit.register(os.abort)'
    record = run({**PASSING, 'conftest.py': conftest}, runtest='pytest tests || pytest tests')
    assert record.is_green
    assert codes(record.findings, 'warning') == [('exit-status', None)]


def test_an_earlier_pass_does_not_hide_a_call_that_was_cut_short(run):
    source = ONCE + 'def test_a():\n    if not once(): pytest.exit("enough", 0)\ndef test_b(): pass\n'
    record = run({'tests/test_a.py': source}, runtest='pytest tests && pytest tests')
    assert outcomes(record) == {'test_a': 'not-run', 'test_b': 'not-run'}


@pytest.mark.parametrize(
    ('command', 'outcome'),
    [
        ('pytest tests -n 1 -x || pytest --last-failed -v', 'flaky'),
        ('pytest tests || pytest tests/test_a.py::test_flaky --log-level=DEBUG', 'flaky'),
        ('pytest tests || (cd tests && pytest --last-failed)', 'failed'),
        ('OMPI_MCA_pml=ucx pytest tests || OMPI_MCA_pml=ob1 pytest tests', 'failed'),
        ('python -X dev -m pytest tests || python -m pytest tests', 'failed'),
        ('for b in gpu cpu; do echo $b > backend.cfg; pytest tests; done', 'failed'),
        ('for try in 1 2; do pytest tests && break; done', 'flaky'),
        ('pytest tests --backend gpu || pytest tests --backend gpu --last-failed', 'flaky'),
        ('pytest tests --backend gpu || pytest tests --backend cpu', 'failed'),
        ('pytest tests -W error || pytest tests --last-failed', 'failed'),
        ('pytest tests -n 1; pytest tests', 'failed'),
        ('pytest tests || { mkdir ../site/other-2.dist-info; pytest tests; }', 'failed'),
    ],
)
def test_a_retry_has_the_same_options_variables_and_packages(run, tmp_path, path_with_pytest, command, outcome):
    files = {**FLAKY, 'conftest.py': 'def pytest_addoption(parser): parser.addoption("--backend")', '../site/x': ''}
    record = run(files, env={'PYTHONPATH': f'{tmp_path}/site:{path_with_pytest()}'}, runtest=command)
    assert outcomes(record)['test_flaky'] == outcome


def test_a_whole_retry_stands_in_for_a_call_that_never_started(run):
    command = 'pytest tests/test_a.py && pytest tests/more || pytest tests'
    record = run({**FLAKY, 'tests/more/test_b.py': PASSING['tests/test_a.py']}, runtest=command)
    assert record.is_green, record_text(record)


@pytest.mark.parametrize(
    ('command', 'severity'),
    [
        ('pytest tests && pytest tests -m gpu; true', 'warning'),
        ('pytest tests -m gpu; pytest tests', 'warning'),
        ('pytest tests && pytest tests -m gpu', 'error'),
        ('pytest tests -m gpu; true', 'error'),
    ],
)
def test_an_empty_call_is_a_warning_if_the_command_allows_it_and_others_passed(run, command, severity):
    assert [f.severity for f in run(PASSING, runtest=command).findings if f.code == 'no-tests'] == [severity]


@pytest.mark.parametrize('workers', [1, 2])
def test_tests_with_one_id_are_retried_each_by_itself(run, workers):
    conftest = """
        import pytest
        def pytest_pycollect_makeitem(collector, name, obj):
            if name == 'test_twice':
                return [pytest.Function.from_parent(collector, name=name) for _ in 'ab']
        """
    files = {'conftest.py': conftest, 'tests/test_a.py': ONCE + 'def test_twice(): assert not once()'}
    record = run(files, test_paths=['tests'], test_retries=1, test_workers=workers)
    assert sorted(outcomes(record)) == ['test_twice', 'test_twice#2']
    assert sorted(outcomes(record).values()) == ['flaky', 'passed']


@pytest.mark.parametrize('parameters', [{'runtest': 'pytest tests'}, {'test_paths': ['tests']}])
def test_a_pytest_that_a_conftest_starts_in_its_own_place_is_counted(run, parameters):
    conftest = """
        import os, subprocess, sys
        def pytest_cmdline_main(config):
            if 'AGAIN' not in os.environ:
                argv = [sys.executable, '-m', 'pytest', *config.invocation_params.args]
                return subprocess.call(argv, env={**os.environ, 'AGAIN': '1'})
        """
    record = run({**PASSING, 'conftest.py': conftest}, **parameters)
    assert (record.verdict, record.counts['passed']) == ('passed', 2)


def test_a_pytest_that_a_conftest_starts_as_a_helper_is_not_counted(run):
    conftest = 'import subprocess, sys\nsubprocess.call([sys.executable, "-m", "pytest", "--noconftest", "other"])'
    record = run({**PASSING, 'conftest.py': conftest, 'other/test_b.py': 'def test_b(): 1 / 0'}, runtest='pytest tests')
    assert outcomes(record) == {'test_one': 'passed', 'test_two': 'passed'}


def test_tests_that_a_plugin_runs_in_its_own_loop_are_counted(run):
    conftest = """
        from _pytest.runner import runtestprotocol
        def pytest_runtestloop(session):
            for item in session.items: runtestprotocol(item)
            return True
        """
    record = run({**FLAKY, 'conftest.py': conftest}, runtest='pytest tests')
    assert outcomes(record) == {'test_flaky': 'failed', 'test_fine': 'passed'}


@pytest.mark.parametrize('mode', ['enforce', 'report'])
@pytest.mark.parametrize('method', ['signal', 'thread'])
def test_pytest_timeouts_end_is_a_timeout(run, packages, path_with_pytest, method, mode):
    env = {'PYTHONPATH': f'{path_with_pytest()}:{packages("pytest-timeout==2.3.1")}'}
    files = {'tests/test_a.py': 'import time\ndef test_hang(): time.sleep(60)'}
    record = run(files, env=env, record={'mode': mode}, runtest=f'pytest --timeout 0.5 --timeout-method {method}')
    assert outcomes(record) == {'test_hang': 'timeout'}


def test_a_crash_of_a_forked_child_is_not_its_parents(run):
    source = """
        import ctypes, os
        def test_a():
            if os.fork() == 0: ctypes.string_at(0)
            os.wait()
        def test_b(): ctypes.CDLL(None).exit(3)
        """
    record = run({'tests/test_a.py': source}, runtest='pytest tests; true')
    assert record.having('crashed')[0].message == 'the process ended without a result'


@pytest.mark.parametrize('workers', [1, 2])
def test_the_rest_runs_after_each_stop_that_a_retry_undoes(run, workers):
    source = ONCE + '@pytest.mark.parametrize("n", range(12))\ndef test_a(n): assert n % 5 or not first_time(str(n))\n'
    record = run({'tests/test_a.py': source}, test_paths=['tests'], testopts='-x', test_retries=1, test_workers=workers)
    assert (record.verdict, record.counts['flaky'], record.counts['passed']) == ('passed', 3, 9)


def test_the_rest_is_collected_after_an_error_that_a_retry_undoes(run):
    files = {**PASSING, 'tests/test_0.py': ONCE + 'assert not once()\ndef test_zero(): pass', 'tests/test_z.py': ''}
    record = run(files, test_paths=['tests'], testopts='-x', test_retries=1)
    assert (record.verdict, record.counts['passed']) == ('passed', 3), record_text(record)


@pytest.mark.parametrize('option', ['-p no:xdist', '-n 0', '--disable-plugin-autoload'])
def test_a_project_may_turn_xdist_off(run, option):
    source = 'import os\ndef test_a(): assert "PYTEST_XDIST_WORKER" not in os.environ'
    files = {'tests/test_a.py': source, 'pytest.ini': f'[pytest]\naddopts = {option}'}
    record = run(files, runtime={'parallel': 2}, test_paths=['tests'])
    assert record.is_green
    assert record.environment['workers'].startswith('1 worker ')


def test_an_abort_at_exit_is_seen_in_a_pipe(run):
    record = run({**PASSING, 'conftest.py': 'import atexit, os\natexit.register(os.abort)'}, runtest='pytest | cat')
    assert codes(record.findings, 'error') == [('exit-status', None)]


@pytest.mark.parametrize('excuse', EXCUSES)
def test_a_hook_that_passes_the_status_on_is_no_other_cause(run, excuse):
    hook = 'def pytest_sessionfinish(session, exitstatus): session.exitstatus = 0 if exitstatus == 5 else exitstatus'
    assert run({**FLAKY, 'conftest.py': hook}, **EXCUSES[excuse]).is_green


@pytest.mark.parametrize('end', ['raise RuntimeError("it leaks")', 'os.abort()'])
@pytest.mark.parametrize('excuse', ['our retry', 'a retry after ||'])
def test_a_retry_without_the_fixture_undoes_no_failure_of_its_tear_down(run, excuse, end):
    source = f"""
        import os, pytest
        @pytest.fixture(scope='session')
        def server():
            yield
            {end}
        def test_a(server): pass
        def test_b(): pass
        """
    assert ('tests-failed', None) in codes(run({'tests/test_a.py': source}, **EXCUSES[excuse]).findings, 'error')


@pytest.mark.parametrize(
    'first',
    [
        '(for file in tests/test_*.py; do pytest $file || exit 1; done)',
        'bash -ec "pytest tests/test_a.py; pytest tests/test_b.py"',
        'pytest tests/test_a.py && python tests/test_b.py',
    ],
)
def test_a_retry_does_not_excuse_what_the_failure_cut_off(run, first):
    record = run({**FLAKY, 'tests/test_b.py': '1 / 0'}, runtest=f'{first} || pytest --last-failed tests/test_a.py')
    assert record.runs[0]['status'] == 0
    assert codes(record.findings, 'error') == [('unclear-end', None)]


@pytest.mark.parametrize('rest', ['|| exit 1', '; rc=$?; rm -rf tmp; exit $rc', '| tee log; exit ${PIPESTATUS[0]}'])
def test_a_tolerated_failure_may_be_passed_on(run, rest):
    assert run(FLAKY, runtest=f'pytest tests {rest}', max_failed_tests=1).is_green


def test_our_retry_need_not_reach_the_coverage_of_the_whole(run, packages, path_with_pytest):
    files = {**FLAKY, 'tests/test_b.py': 'covered = True\n' * 50}
    env = {'PYTHONPATH': f'{path_with_pytest()}:{packages("pytest-cov==5.0.0", "coverage==7.6.1")}'}
    record = run(files, env=env, test_paths=['tests'], test_retries=1, testopts='--cov=tests --cov-fail-under=85')
    assert record.is_green, record_text(record)


def test_named_tests_need_not_reach_it_either(run, packages, path_with_pytest):
    files = {'tests/test_a.py': 'def test_a(): pass\ndef test_b():\n' + '    covered = True\n' * 50}
    env = {'PYTHONPATH': f'{path_with_pytest()}:{packages("pytest-cov==5.0.0", "coverage==7.6.1")}'}
    only = {'choice': Choice(named=['tests/test_a.py::test_a'])}
    record = run(files, env=env, options=only, test_paths=['tests'], testopts='--cov=tests --cov-fail-under=85')
    assert record.is_green, record_text(record)


def test_a_conftest_may_turn_an_import_error_into_a_skip(run):
    conftest = """
        import pytest
        @pytest.hookimpl(hookwrapper=True)
        def pytest_make_collect_report(collector):
            report = (yield).get_result()
            if report.failed: report.outcome, report.longrepr = 'skipped', (str(collector.path), 1, 'optional')
        """
    record = run({**PASSING, 'conftest.py': conftest, 'tests/test_b.py': 'import absent'}, runtest='pytest tests')
    assert (record.verdict, record.counts['skipped']) == ('passed', 1)


def test_a_subtest_that_a_plugin_reran_is_flaky(run, packages, path_with_pytest):
    source = ONCE + 'def test_a(subtests):\n    with subtests.test(): assert not once()'
    env = {'PYTHONPATH': f'{path_with_pytest(9)}:{packages("pytest-rerunfailures==16.7")}'}
    assert outcomes(run({'tests/test_a.py': source}, env=env, runtest='pytest --reruns 1')) == {'test_a': 'flaky'}


@pytest.mark.parametrize(
    ('source', 'command', 'cause'),
    [
        ('import pytest\npytest.importorskip("tpu")', 'pytest tests', "is skipped (could not import 'tpu'"),
        ('1 / 0', 'pytest --collect-only tests && pytest tests', 'cannot be collected: ZeroDivisionError'),
        ('import time\ndef test_a(): time.sleep(60)', 'timeout 5 pytest tests', 'test_a timed out'),
        ('', 'cd test && pytest', 'cd: test: No such file or directory'),
    ],
)
def test_the_first_line_names_the_cause(run, source, command, cause):
    assert cause in record_text(run({'tests/test_a.py': source}, runtest=command)).splitlines()[0]


INCREMENTAL = {
    'tests/conftest.py': """
        import pytest
        failed = []
        def pytest_runtest_makereport(item, call):
            if call.excinfo and call.when == 'call': failed.append(item.name)
        def pytest_runtest_setup(item):
            if failed: pytest.xfail(f'previous test failed ({failed[0]})')
        """,
    'tests/test_a.py': ONCE + 'def test_x(): assert not once()\ndef test_y(): assert "GOOD" in os.environ\n',
}


@pytest.mark.parametrize(
    ('env', 'parameters', 'expected'),
    [
        ({}, {'test_paths': ['tests'], 'test_retries': 1}, 'failed'),
        ({'GOOD': '1'}, {'test_paths': ['tests'], 'test_retries': 1}, 'passed'),
        ({}, {'runtest': 'pytest tests || pytest tests --lf'}, 'not-run'),
    ],
)
def test_a_test_that_a_flaky_failure_has_blocked_is_still_due(run, env, parameters, expected):
    record = run(INCREMENTAL, env=env, **parameters)
    assert outcomes(record) == {'test_x': 'flaky', 'test_y': expected}
    assert record.is_green == (expected == 'passed')


def test_it_is_due_in_a_resumed_run_too(run):
    first = run(INCREMENTAL, test_paths=['tests'])
    assert outcomes(first) == {'test_x': 'failed', 'test_y': 'xfailed'}
    record = run({}, test_paths=['tests'], options={'resume': partial(resume_from, first)})
    assert outcomes(record) == {'test_x': 'flaky', 'test_y': 'failed'}


@pytest.mark.parametrize('rule', ['tests/tpu/test_b.py', 'tests/tpu', 'glob:tests/tpu/test_*'])
def test_a_deselected_file_need_not_be_importable(run, rule):
    files = {'tests/test_a.py': 'def test_a(): pass', 'tests/tpu/test_b.py': 'import nowhere'}
    record = run(files, test_paths=['tests'], deselected_tests=[rule], test_workers=2)
    assert outcomes(record) == {'test_a': 'passed', 'tests/tpu/test_b.py': 'deselected'}
    assert (record.verdict, record.findings) == ('passed', ())


def test_a_call_that_only_shows_its_set_up_has_started(run):
    assert run({'tests/test_a.py': 'def test_a(): pass'}, runtest='pytest --setup-plan tests && pytest tests').is_green


def test_what_a_script_lacks_is_in_the_first_line(run):
    record = run({'run_tests.py': 'import nowhere'}, runtest='python run_tests.py')
    assert record.main_error.message.endswith("ModuleNotFoundError: No module named 'nowhere'")
    assert 'provides nowhere' in record.main_error.fix


#: The calls of PyTorch's driver for a file whose first test fails once: their options, and TORCH_SHOW_CPP_STACKTRACES.
PYTORCH_CALLS = {
    '2.3': [('--sc=key --print-items', None), ('--sc=key', '1')],
    '2.6': [
        ('-m serial --sc=other --print-items', None),
        ('-m "not serial" --sc=key --print-items', None),
        ('-m "not serial" --rs=key', '1'),
        ('-m "not serial" --scs=key', '0'),
    ],
}
PYTORCH_CONFTEST = """
    def pytest_addoption(parser):
        for name in ('--sc', '--rs', '--scs'): parser.addoption(name)
        parser.addoption('--print-items', action='store_true')
    def pytest_collection_modifyitems(config, items):
        if config.option.rs: items[:] = items[:1]
        if config.option.scs: items[:] = items[1:]
    """


@pytest.mark.parametrize('version', PYTORCH_CALLS)
def test_a_driver_that_goes_on_behind_a_failure_as_pytorchs_does_leaves_nothing_unrun(run, version):
    # Importing torch generates a module in a temporary folder.
    tests = ONCE + textwrap.dedent("""
        def test_a(): assert not once()
        def test_b(): pass
        if __name__ == '__main__':
            import tempfile
            sys.path.append(tempfile.mkdtemp())
            open(sys.path[-1] + '/generated.py', 'w').close()
            import generated
            sys.exit(pytest.main(sys.argv))
        """)
    lines = []
    for options, traces in PYTORCH_CALLS[version]:
        variable = f'TORCH_SHOW_CPP_STACKTRACES={traces}' if traces else ''
        lines.append(f'{variable} python test_a.py -x {options}')

    files = {'conftest.py': PYTORCH_CONFTEST, 'drive.sh': '\n'.join(lines), 'test_a.py': tests}

    record = run(files, runtest='sh drive.sh')

    assert outcomes(record) == {'test_a': 'flaky', 'test_b': 'passed'}
    assert record.is_green
    assert [finding.code for finding in record.findings] == ['undecided']


@pytest.mark.parametrize(('between', 'outcome'), [('', 'passed'), ('sleep 0.1; echo other >out.json', 'not-run')])
def test_its_tests_may_write_files_between_the_calls_but_the_driver_may_not(run, between, outcome):
    tests = ONCE + 'def test_a():\n    assert not once()\n    open("out.json", "w").close()\ndef test_b(): pass\n'
    driver = f'pytest -x --sc=key\npytest -x --rs=key\n{between}\npytest -x --scs=key\n'

    record = run({'conftest.py': PYTORCH_CONFTEST, 'drive.sh': driver, 'test_a.py': tests}, runtest='sh drive.sh')

    assert outcomes(record) == {'test_a': 'flaky', 'test_b': outcome}


BACKEND_TEST = 'import os\ndef test_1(): assert {} == "cpu"\n'
#: How a script's second call differs from its first, and how the test learns of that.
CHANGES_BETWEEN_CALLS = {
    'a file is written': ('echo $b > backend', 'open("back" + "end").read().strip()'),
    'a file outside the source': ('echo $b > ../backend', 'open("../backend").read().strip()'),
    'another program reads it': ('echo $b > backend', 'os.popen("cat backend").read().strip()'),
    'a file appears': ('[ $b = gpu ] || touch on-cpu', '("cpu" if os.path.exists("on-cpu") else "gpu")'),
    'a file is removed': ('[ $b = gpu ] || rm on-gpu', '("gpu" if os.path.exists("on-gpu") else "cpu")'),
    'a link is changed': ('ln -sfn $b link', 'os.readlink("link")'),
    'the test is edited': ('sed -i s/NAME/$b/ tests/test_a.py; sed -i s/gpu/$b/ tests/test_a.py', '"NAME"'),
}


@pytest.mark.parametrize(
    ('change', 'options'), [*((change, '') for change in CHANGES_BETWEEN_CALLS), ('a file is written', '-n 2')]
)
def test_the_same_call_after_a_file_has_changed_is_no_retry(run, change, options):
    command, backend = CHANGES_BETWEEN_CALLS[change]
    script = f'for b in gpu cpu; do {command}; pytest tests {options}; done'
    files = {'run.sh': script, 'on-gpu': '', 'tests/test_a.py': BACKEND_TEST.format(backend)}
    record = run(files, runtest='sh run.sh', env={'PYTHONDONTWRITEBYTECODE': '1'})
    assert outcomes(record) == {'test_1': 'failed'}


@pytest.mark.skipif(not os.access('/dev/shm', os.W_OK), reason='needs /dev/shm')
def test_so_it_is_for_a_file_in_dev_shm_where_sites_build(run):
    with tempfile.NamedTemporaryFile(dir='/dev/shm') as file:
        files = {'tests/test_a.py': BACKEND_TEST.format(f'open({file.name!r}).read().strip()')}
        record = run(files, runtest=f'for b in gpu cpu; do echo $b > {file.name}; pytest tests; done')
    assert outcomes(record) == {'test_1': 'failed'}


@pytest.mark.parametrize(
    'command',
    [
        'for i in 1 2; do echo "try $i" >> tries; pytest tests > log$i && break; done',
        'for i in 1 2; do echo cpu > backend; pytest tests && break; done',
        'echo cpu > backend; pytest tests | tee first; rm -f scratch; pytest tests --last-failed | tee second',
    ],
)
def test_logs_scratch_files_and_files_with_the_same_content_leave_a_retry_a_retry(run, command):
    test = 'def test_1():\n    open("backend").read()\n    open("scratch", "w")\n    assert not once()\n'
    record = run({'backend': 'cpu', 'tests/test_a.py': ONCE + test}, runtest=command)
    assert outcomes(record) == {'test_1': 'flaky'}


@pytest.mark.parametrize(
    'start',
    [
        'import unittest\nclass T(unittest.TestCase):\n    def test_1(self): test_1()\nunittest.main()',
        'import pytest\nif __name__ == "__main__": sys.exit(pytest.main(["run.py"]))',
    ],
)
def test_a_script_with_another_argument_is_no_retry(run, start):
    script = 'import sys\nif __name__ == "__main__": sys.backend = sys.argv.pop(1)\n'
    script += f'def test_1(): assert sys.backend == "cpu"\n{start}'
    assert outcomes(run({'run.py': script}, runtest='python run.py gpu; python run.py cpu')) == {'test_1': 'failed'}


UNITTEST_SCRIPT = 'import unittest\nclass T(unittest.TestCase):\n    def test_1(self): pass\nunittest.main()\n'
EACH_SCRIPT = 'for f in tests/test_*.py; do python $f; done'


@pytest.mark.parametrize(
    ('first_line', 'cause'),
    [
        ('import toy_gone', "ModuleNotFoundError: No module named 'toy_gone'"),
        ('def broken(:', 'SyntaxError: invalid syntax'),
        ('raise SystemExit(3)', 'exit status 3'),
        ('import os; os.abort()', 'its process crashed, or was killed'),
    ],
)
def test_a_script_that_dies_before_its_first_test_counts(run, first_line, cause):
    files = {'tests/test_a.py': f'{first_line}\n{UNITTEST_SCRIPT}', 'tests/test_b.py': UNITTEST_SCRIPT}
    record = run(files, runtest=EACH_SCRIPT)
    assert record.main_error.message == f'`python tests/test_a.py` ended before its first test: {cause}'


def test_a_script_that_leaves_quietly_is_named_and_one_that_starts_others_is_not(run):
    driver = 'import subprocess  # for unittest.main()\nsubprocess.run(["python", "tests/test_b.py"])\n'
    files = {'tests/test_a.py': f'raise SystemExit\n{UNITTEST_SCRIPT}', 'tests/test_b.py': UNITTEST_SCRIPT}
    record = run({**files, 'run.py': driver}, runtest='python tests/test_a.py && python run.py')
    assert record.is_green
    assert record.findings_with('uncounted')[0].message == '`python tests/test_a.py` ran no test that could be counted'


def test_the_same_script_again_makes_up_for_its_early_death(run):
    files = {'tests/test_a.py': f'{ONCE}assert not once()\n{UNITTEST_SCRIPT}'}
    assert run(files, runtest='python tests/test_a.py || python tests/test_a.py').is_green


@pytest.mark.parametrize(
    ('first_line', 'command'),
    [
        ('import warnings; warnings.warn("old")', 'python -W error tests/test_a.py; python tests/test_a.py'),
        ('import b', 'for b in gone os; do echo import $b > tests/b.py; python -B tests/test_a.py; done'),
    ],
)
def test_with_other_flags_or_code_it_does_not(run, first_line, command):
    record = run({'tests/test_a.py': f'{first_line}\n{UNITTEST_SCRIPT}'}, runtest=command)
    assert 'ended before its first test' in record.main_error.message


@pytest.mark.parametrize('files', [{'tests/test_a.py': 'import gone\nfrom base import main\nmain()'}, {}])
def test_a_script_that_is_only_named_like_tests_counts_too(run, files):
    record = run(
        {**files, 'tests/test_b.py': UNITTEST_SCRIPT}, runtest='python tests/test_a.py; python tests/test_b.py'
    )
    assert record.main_error.message.startswith('`python tests/test_a.py` ended before its first test')


@pytest.mark.parametrize(
    'command',
    [
        'python -m test_server & pid=$!; python tests/test_b.py; kill $pid',
        'python tests/test_b.py --help && python tests/test_b.py',
    ],
)
def test_a_helper_that_is_killed_and_a_call_for_help_are_no_failures(run, command):
    files = {'test_server.py': 'import time; time.sleep(60)', 'tests/test_b.py': UNITTEST_SCRIPT}
    assert run(files, runtest=command).verdict == 'passed'


FORKING_DRIVER = """
import multiprocessing, pytest, sys
for sys.backend in ('gpu', 'cpu'):
    child = multiprocessing.Process(target=pytest.main, args=[['tests']])
    child.start()
    child.join()
"""


@pytest.mark.parametrize(
    ('command', 'body'),
    [
        ('(ulimit -n 64; pytest tests); pytest tests', 'assert os.sysconf("SC_OPEN_MAX") > 64'),
        ('python drive.py', 'assert sys.backend == "cpu"'),
        (
            'for b in gpu cpu; do echo $b > conf; pytest tests; done',
            'text = open("conf").read(); open("conf", "w").write(text); assert "cpu" in text',
        ),
    ],
)
def test_other_limits_a_drivers_state_and_a_file_that_is_written_back_make_no_retry(run, command, body):
    files = {'drive.py': FORKING_DRIVER, 'tests/test_a.py': f'import os, sys\ndef test_1(): {body}\n'}
    assert outcomes(run(files, runtest=command)) == {'test_1': 'failed'}


def test_a_word_in_a_docstring_names_no_file(run):
    test = 'def test_1():\n    """See the log"""\n    assert not once()\n'
    record = run({'tests/test_a.py': ONCE + test}, runtest='for i in 1 2; do pytest tests && break; date > log; done')
    assert record.is_green


def test_a_fixture_whose_name_stands_in_a_message_is_not_the_one_that_has_failed(run):
    suite = """
@pytest.fixture(scope='module')
def data(): yield
@pytest.fixture
def folder():
    yield
    if once(): raise OSError('temp data busy')
def test_1(data): pass
def test_2(folder): pass
"""
    assert run({'tests/test_a.py': ONCE + suite}, test_paths=['tests'], test_retries=1, test_workers=1).is_green


def test_a_pass_on_retry_is_called_so_with_what_was_different(run):
    suite = 'import os\ndef test_leak(): os.environ["DIRTY"] = "1"\ndef test_victim(): assert not os.getenv("DIRTY")\n'
    text = record_text(run({'tests/test_a.py': suite}, runtest='pytest tests || pytest tests --last-failed'))
    assert text.startswith('toy tests passed: 1 passed, 1 passed on retry\n')
    assert 'it failed after 1 other test in its process, and passed alone' in text
    assert 'flaky' not in text


@pytest.mark.parametrize(
    'command',
    [
        'for b in gpu cpu; do echo $b | pytest -s tests; done',
        'for b in gpu cpu; do pytest --capture=no tests < $b.txt; done',
        'for b in gpu cpu; do echo $b | python -m unittest tests/test_a.py; done',
    ],
)
def test_a_call_that_reads_another_input_is_no_retry(run, command):
    test = 'import unittest\nclass T(unittest.TestCase):\n    def test_a(self): assert input() == "cpu"\n'
    record = run({'tests/test_a.py': test, 'gpu.txt': 'gpu', 'cpu.txt': 'cpu'}, runtest=command)
    assert outcomes(record) == {'test_a': 'failed'}


def test_an_input_that_no_test_can_read_makes_no_other_call(run):
    assert run(FLAKY, runtest='for try in 1 2; do yes | pytest tests && break; done').is_green
