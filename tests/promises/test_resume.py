"""A resumed run is never greener than a fresh one."""

from dataclasses import replace
from functools import partial

import pytest

from eb_testdeps.report.text import record_text
from eb_testdeps.retest.resume import needs_second_round, resume_from
from support import codes, outcomes

TESTS = """
import os, pytest
def trace(name): open(os.environ['TRACE'], 'a').write(f'{name}:{os.getenv("B", "cpu")} ')
def test_a(): trace('a')
def test_b():
    trace('b')
    if os.getenv('THEN') == 'skip': pytest.skip('no longer here')
    assert os.getenv('THEN') != 'fail'
"""
PATHS = {'test_paths': ['tests']}


def library(version):
    return {'../site/lib.py': '', '../site/lib-1.dist-info/METADATA': f'Name: lib\nVersion: {version}\n'}


@pytest.fixture
def resume(run, tmp_path, path_with_pytest):
    """A function that runs the suite with `test_b` failing, and resumes that. Returns the record, and what ran."""

    def resume(parameters, files=None, later_files=None, later_env=None, later_parameters=None, rounds=2):
        trace = tmp_path / 'trace'
        env = {'PYTHONPATH': f'{tmp_path}/site:{path_with_pytest()}', 'TRACE': str(trace)}
        first = run({'tests/test_a.py': TESTS, **(files or {})}, env={**env, 'THEN': 'fail'}, **parameters)
        assert not first.is_green
        trace.write_text('')
        env.update(later_env or {})
        parameters = {**parameters, **(later_parameters or {})}
        record = run(later_files or {}, env=env, options={'resume': partial(resume_from, first)}, **parameters)
        if rounds > 1 and needs_second_round(record):
            record = run({}, env=env, options={'resume': partial(resume_from, record)}, **parameters)
        return record, trace.read_text().split()

    return resume


def test_a_set_up_that_fails_now_is_named_before_the_old_failure(resume):
    record, _ = resume({**PATHS, 'pretestopts': 'mkdir once && '})
    assert record.main_error.message.startswith('pretestopts failed')


@pytest.mark.parametrize(
    'parameters', [{**PATHS, 'test_retries': 1}, {'runtest': 'pytest tests || pytest tests --last-failed'}]
)
def test_only_the_failure_runs_again_if_the_recipe_retries(resume, parameters):
    record, ran = resume(parameters)
    assert (record.verdict, ran) == ('passed', ['b:cpu'])


def test_a_failure_must_pass_again_behind_the_tests_before_it_and_those_after_it_do_not_run(resume):
    record, ran = resume(PATHS, {'tests/test_z.py': TESTS.replace("('a')", "('z')").partition('def test_b')[0]})
    assert ran == ['b:cpu', 'a:cpu', 'b:cpu']
    assert (record.verdict, record.tests[1].outcome) == ('passed', 'flaky')
    assert "'fail' != 'fail'" in record.tests[1].message


def test_a_failure_that_has_passed_only_alone_is_not_green(resume):
    record, _ = resume(PATHS, rounds=1)
    assert record.verdict == 'incomplete'


@pytest.mark.parametrize(
    'leak',
    [
        {'tests/test_0.py': 'import os\ndef test_leak(): os.environ["THEN"] = "fail"'},
        {'tests/test_0.py': 'import os\ndef test_leak(): os.getenv = lambda *_: "fail"'},
        {'tests/test_z.py': 'import os\nos.environ["THEN"] = "fail"\ndef test_z(): pass'},
    ],
    ids=['a variable', 'a module', 'an import'],
)
def test_a_test_that_another_breaks_stays_failed(resume, leak):
    record, _ = resume({**PATHS, 'test_workers': 1}, leak)
    assert outcomes(record)['test_b'] == 'failed'


def test_a_green_run_says_what_resuming_cannot_show(resume):
    record, _ = resume({**PATHS, 'test_retries': 1})
    assert 'note: a test that breaks one of another file cannot show here' in record_text(record)


def test_a_test_that_never_ran_runs_behind_one_that_has_left_a_variable_changed(run):
    suite = """
        import os
        def test_leak(): os.environ['DIRTY'] = '1'
        def test_ends(): os.getenv('END') and os._exit(0)
        def test_victim(): assert not os.getenv('DIRTY')
        """
    first = run({'tests/test_a.py': suite}, env={'END': '1'}, runtest='pytest tests')
    record = run({}, options={'resume': partial(resume_from, first)}, runtest='pytest tests')
    assert outcomes(record)['test_victim'] == 'failed'


def test_a_failure_that_skips_the_second_time_is_skipped_once_its_whole_file_has_run(resume, run):
    part, _ = resume(PATHS, later_env={'THEN': 'skip'}, rounds=1)
    assert needs_second_round(part)
    assert not part.is_green

    env = {'TRACE': '/dev/null', 'THEN': 'skip'}
    test = run({}, env=env, options={'resume': partial(resume_from, part)}, **PATHS).tests[1]
    assert (test.outcome, test.message, test.detail) == ('skipped', 'no longer here', '')


def test_a_failure_whose_id_has_changed_gives_way_to_its_successor(resume):
    source = 'import os, pytest\n@pytest.mark.parametrize("x", [os.getenv("THEN")])\ndef test_c(x): assert not x'
    record, _ = resume(PATHS, {'tests/test_c.py': source})
    assert outcomes(record) == {'test_a': 'passed', 'test_b': 'flaky', 'test_c[None]': 'passed'}


def test_a_failure_in_another_tests_fixture_is_not_resumed_away(resume):
    source = """
        import pytest
        @pytest.fixture(scope='module')
        def server():
            yield
            raise RuntimeError('it leaks')
        def test_c(server): pass
        def test_d(): pass
        """
    record, _ = resume(PATHS, {'tests/test_c.py': source})
    assert outcomes(record)['test_d'] == 'error'


def test_a_green_run_resumes_although_a_retried_test_had_failed_in_a_shared_fixture(run):
    env = {'TRACE': '/dev/null'}
    first = run({'tests/test_a.py': TESTS}, env=env, **PATHS)
    retried = replace(first.tests[1], outcome='flaky', shared=True)
    earlier = replace(first, tests=(first.tests[0], retried))
    record = run({}, env=env, options={'resume': partial(resume_from, earlier)}, **PATHS)
    assert record.is_green


def test_an_abort_at_exit_is_not_resumed_away(resume):
    conftest = """
        import atexit, os
        def pytest_runtest_call(item):
            if item.name == 'test_a': atexit.register(os.abort)
        """
    record, ran = resume(PATHS, {'conftest.py': conftest})
    assert ran == ['a:cpu', 'b:cpu']
    assert codes(record.findings, 'error') == [('exit-status', None)]


@pytest.mark.parametrize(
    ('command', 'expected'),
    [
        ('pytest tests && B=gpu pytest -v tests', ['b:cpu', 'a:gpu', 'b:gpu', 'a:cpu', 'b:cpu', 'a:gpu', 'b:gpu']),
        ('pytest tests && B=gpu pytest tests', ['a:cpu', 'b:cpu', 'a:gpu', 'b:gpu']),
        ('for b in cpu gpu; do B=$b pytest tests || exit; done', ['a:cpu', 'b:cpu', 'a:gpu', 'b:gpu']),
    ],
)
def test_a_call_that_never_started_runs_all_its_tests(resume, command, expected):
    record, ran = resume({'runtest': command})
    assert ran == expected
    assert record.is_green, record_text(record)


def test_a_call_that_never_started_may_turn_out_to_have_no_tests(resume):
    record, _ = resume({'runtest': 'pytest tests && pytest tests -m gpu'})
    assert not record.is_green


@pytest.mark.parametrize(
    ('change', 'reason'),
    [
        ({'later_files': library(2)}, 'an installed package has changed'),
        ({'later_env': {'JAX_ENABLE_X64': '1'}}, "one of the tests' variables has changed"),
        ({'later_env': {'LOADEDMODULES': 'MKL/2'}}, 'the loaded modules differ in MKL/2'),
        ({'later_parameters': {'testopts': '-W error'}}, 'the test command, its stack limit or a test parameter has'),
    ],
)
def test_after_a_change_all_runs_again_and_the_report_says_why(resume, change, reason):
    record, ran = resume(PATHS, library(1), **change)
    assert ran == ['a:cpu', 'b:cpu']
    assert f'all tests run again, because {reason}' in record_text(record)


def test_a_dependency_that_the_tests_use_is_named_with_its_versions(resume):
    record, _ = resume(PATHS, {**library(1), 'conftest.py': 'import lib'}, library(2))
    assert 'because lib was 1, and is 2 now' in record_text(record)


def test_a_test_whose_rule_is_gone_runs(resume):
    rule = {'deselected_tests': ['tests/test_a.py::test_a']}
    record, _ = resume({**PATHS, **rule}, later_parameters={'deselected_tests': None})
    assert outcomes(record) == {'test_a': 'passed', 'test_b': 'flaky'}


def test_a_folder_that_could_not_be_collected_runs(resume):
    files = {
        'tests/sub/conftest.py': 'import os\nassert os.getenv("THEN") != "fail"',
        'tests/sub/test_c.py': 'def test_c(): pass',
    }
    record, _ = resume(PATHS, files)
    assert outcomes(record) == {'test_a': 'passed', 'test_b': 'flaky', 'test_c': 'passed'}
