"""unittest, and the runners that are built on it, counted a test at a time."""

import functools
import re
import subprocess
from pathlib import Path

import pytest

from eb_testdeps.inside.protocol import Choice
from eb_testdeps.report.summary import verdict_line
from eb_testdeps.report.text import record_text
from support import PASSING, codes, outcomes

DISCOVER = 'python -m unittest discover -s tests'
EVERY_OUTCOME = """
    import unittest
    class T(unittest.TestCase):
        def test_passes(self): pass
        def test_fails(self): self.assertEqual(1, 2)
        def test_raises(self): {}['key']
        @unittest.skip('not here')
        def test_skips(self): pass
        @unittest.expectedFailure
        def test_fails_as_expected(self): self.fail()
        @unittest.expectedFailure
        def test_passes_unexpectedly(self): pass
        def test_one_subtest_fails(self):
            for number in (1, 0, 1):
                with self.subTest(number): self.assertTrue(number)
        def test_one_subtest_skips(self):
            for number in (0, 1, 0):
                with self.subTest(number):
                    if not number: self.skipTest('none')
    """


def case(*bodies, before='', after=''):
    """A file whose tests are test_0, test_1 and so on."""
    methods = ''.join(f'    def test_{number}(self): {body}\n' for number, body in enumerate(bodies))
    return f'import os, subprocess, sys, unittest\n{before}\nclass T(unittest.TestCase):\n{methods}{after}\n'


def output_of(record):
    return Path(record.ledger, '1.output').read_text()


@pytest.fixture
def with_absl(run, packages):
    return functools.partial(run, env={'PYTHONPATH': packages('absl-py==2.4.0')})


@pytest.mark.parametrize('version', ['3.8', '3.11', '3.13'])
def test_each_outcome_is_the_runners_own(run, python, version):
    record = run({'tests/test_u.py': EVERY_OUTCOME}, runtest=DISCOVER.replace('python', str(python(version))))
    assert outcomes(record) == {
        'test_passes': 'passed',
        'test_fails': 'failed',
        'test_raises': 'error',
        'test_skips': 'skipped',
        'test_fails_as_expected': 'xfailed',
        'test_passes_unexpectedly': 'failed',
        'test_one_subtest_fails': 'failed',
        'test_one_subtest_skips': 'passed',
    }
    assert {'AssertionError: 1 != 2', "KeyError: 'key'", 'not here'} < {test.message for test in record.tests}
    assert codes(record.findings, 'error') == [('tests-failed', None)]


@pytest.mark.parametrize(
    'command',
    [
        DISCOVER,
        'python -m unittest tests.test_u',
        'python -m unittest tests/test_u.py',
        'cd tests && python -m unittest',
        'python tests/test_u.py',
        f'PYTHONPATH=tests {DISCOVER}',
        'export PYTHONPATH=tests; timeout 60 python -m unittest test_u',
        f'unset PYTHONPATH; if true; then {DISCOVER}; fi',
        'python -I -m unittest discover -s tests',
        'python -W error -Im unittest discover -s tests',
        'python -I tests/test_u.py',
        """python -I -c 'import unittest; unittest.main(None, argv=["", "discover", "-s", "tests"])'""",
    ],
)
def test_the_ids_are_pytests_however_it_is_called(run, easybuild_python, command):
    source = case('pass', 'pass', after='if __name__ == "__main__": unittest.main()')
    record = run({'tests/test_u.py': source}, python=easybuild_python, runtest=command)
    assert verdict_line(record) == 'toy tests passed: 2 passed'
    assert [test.id for test in record.tests] == ['tests/test_u.py::T::test_0', 'tests/test_u.py::T::test_1']


@pytest.mark.parametrize('start', ['python -I', 'PYTHONPATH=tests python'])
def test_a_python_that_neither_variable_reaches_is_said_to_be_uncounted(run, start):
    record = run({'tests/test_u.py': case('pass')}, runtest=f'{start} -m unittest discover -s tests')
    assert verdict_line(record) == 'toy tests passed: by exit status alone; they are not counted'


@pytest.mark.parametrize('start', ['python', 'python -I', 'PYTHONPATH=elsewhere python', 'PYTHONPATH= python'])
def test_the_tests_get_the_path_and_the_variables_of_the_bare_shell(run, tmp_path, easybuild_python, start):
    seen = '[p for p in sys.path if "plugin-" not in p], os.getenv("PYTHONPATH") or "", os.getenv("EBPYTHONPREFIXES")'
    command, source = f'{start} -m unittest discover -s tests', tmp_path / 'source'
    env = {'PATH': f'{Path(easybuild_python).parent}:/usr/bin:/bin', 'PYTHONPATH': '/given'}
    run(
        {'tests/test_u.py': case(f'print({seen}, file=open("seen", "w"))')},
        env=env,
        python=easybuild_python,
        runtest=command,
    )
    watched = (source / 'seen').read_text()
    subprocess.run(['bash', '-c', command], cwd=source, env=env, check=True)
    assert watched == (source / 'seen').read_text()


def test_an_empty_entry_that_the_command_makes_still_means_the_working_directory(run):
    files = {'helper.py': '', 'tests/run.py': case('import helper', after='unittest.main()')}
    assert run(files, env={'PYTHONPATH': ''}, runtest='PYTHONPATH=lib:$PYTHONPATH python tests/run.py').is_green


def test_the_real_sitecustomize_still_runs(run, tmp_path):
    files = {
        'tests/test_u.py': case('assert sys.is_customised'),
        'lib/sitecustomize.py': 'import sys\nsys.is_customised = 1',
    }
    record = run(files, runtest=f'PYTHONPATH=$PYTHONPATH:$PWD/lib {DISCOVER}')
    assert outcomes(record) == {'test_0': 'passed'}


@pytest.mark.parametrize('command', ['python -m unittest -v', f'{DISCOVER} -k nothing', 'python tests/empty.py'])
def test_no_test_at_all_is_not_green(run, command):
    record = run(
        {'tests/test_u.py': case('pass'), 'tests/empty.py': 'import unittest\nunittest.main()'}, runtest=command
    )
    assert codes(record.findings, 'error') == [('no-tests', None)]


def test_nor_is_a_run_in_which_all_skip(run):
    record = run({'tests/test_u.py': case('self.skipTest("no GPU")')}, runtest=DISCOVER)
    assert codes(record.findings, 'error') == [('too-few-passed', None)]


@pytest.mark.parametrize(
    ('body', 'message'), [('os._exit(0)', 'the process called os._exit(0)'), ('os.abort()', 'killed by SIGABRT')]
)
def test_a_death_names_its_test_and_leaves_the_rest_unrun(run, body, message):
    record = run({'tests/test_u.py': case('pass', body, 'pass')}, runtest=DISCOVER)
    assert outcomes(record) == {'test_0': 'passed', 'test_1': 'crashed', 'test_2': 'not-run'}
    assert record.tests[1].message == message


def test_failfast_leaves_the_rest_unrun(run):
    record = run({'tests/test_u.py': case('self.fail()', 'pass')}, runtest=f'{DISCOVER} -f')
    assert (record.tests[1].outcome, record.tests[1].message) == (
        'not-run',
        'unittest stopped early (at the first failure)',
    )


def test_a_hang_is_ended(run):
    record = run({'tests/test_u.py': case('__import__("time").sleep(99)')}, runtest=DISCOVER, test_timeout=1)
    assert outcomes(record) == {'test_0': 'timeout'}


def test_a_script_that_drops_the_result_is_red(run):
    record = run({'run.py': case('self.fail()', after='unittest.main(exit=False)')}, runtest='python run.py')
    assert (record.runs[0]['status'], record.verdict) == (0, 'failed')


def test_a_tolerated_failure_is_green(run):
    assert run({'tests/test_u.py': case('pass', 'self.fail()')}, runtest=DISCOVER, max_failed_tests=1).is_green


@pytest.mark.parametrize('command', [DISCOVER, 'cd tests && python -m unittest test_a test_u'])
def test_a_module_that_cannot_be_imported_is_named_with_its_error(run, command):
    record = run({'tests/test_a.py': 'import absent', 'tests/test_u.py': case('pass')}, runtest=command)
    assert outcomes(record) == {'tests/test_a.py': 'error', 'test_0': 'passed'}
    assert (
        record.main_error.message == "1 file could not be collected with: ModuleNotFoundError: No module named 'absent'"
    )


def test_a_module_that_ends_the_loading_is_red(run):
    record = run(
        {'test_a.py': 'raise SystemExit(0)', 'test_u.py': case('pass')}, runtest='python -m unittest test_a test_u'
    )
    assert record.main_error.message == '`python -m unittest test_a test_u` could not start: SystemExit: 0'


@pytest.mark.parametrize(
    ('before', 'after', 'expected'),
    [
        ('def setUpModule(): 1 / 0', '', {'test_0': 'error', 'test_1': 'error'}),
        (
            '',
            '    @classmethod\n    def setUpClass(cls): raise unittest.SkipTest',
            {'test_0': 'skipped', 'test_1': 'skipped'},
        ),
        ('def tearDownModule(): 1 / 0', '', {'test_0': 'passed', 'test_1': 'passed', 'tearDownModule': 'error'}),
        ('raise unittest.SkipTest', '', {'tests/test_u.py': 'skipped'}),
    ],
)
def test_a_fixtures_result_goes_to_its_tests(run, before, after, expected):
    record = run({'tests/test_u.py': case('pass', 'pass', before=before, after=after)}, runtest=DISCOVER)
    assert outcomes(record) == expected


def test_doctests_and_a_test_that_is_loaded_twice(run):
    loader = (
        'def load_tests(loader, tests, _):\n    return unittest.TestSuite([tests, T("test_0"), doctest.DocTestSuite()])'
    )
    source = case('pass', before='import doctest\ndef f():\n    ">>> 1\\n1"', after=loader)
    record = run({'tests/test_u.py': source}, runtest=DISCOVER)
    assert outcomes(record) == {'test_0': 'passed', 'test_0#2': 'passed', 'test_u.f': 'passed'}


@pytest.mark.parametrize(
    'inner',
    [
        'self.assertEqual(subprocess.call([sys.executable, "-m", "pytest", "inner.py"]), 1)',
        'self.assertEqual(__import__("pytest").main(["inner.py"]), 1)',
        'self.assertEqual(subprocess.call([sys.executable, "-m", "unittest", "inner"]), 1)',
        'self.assertFalse(unittest.main("inner", argv=[""], exit=False).result.wasSuccessful())',
    ],
)
@pytest.mark.parametrize('outer', ['python -m unittest test_u', 'python -m pytest test_u.py'])
def test_the_tests_that_a_test_starts_are_not_ours(run, outer, inner):
    record = run({'test_u.py': case(inner), 'inner.py': case('self.fail()')}, runtest=outer)
    assert verdict_line(record) == 'toy tests passed: 1 passed'


def test_pytest_and_unittest_in_one_command(run):
    record = run({**PASSING, 'test_u.py': case('pass')}, runtest='python -m unittest test_u && pytest tests')
    assert verdict_line(record) == 'toy tests passed: 3 passed'


def test_a_script_may_run_more_suites_than_it_has_descriptors(run):
    loop = """
for number in range(80):
    setattr(T, f't{number}', T.test_0)
    unittest.TestSuite([T(f't{number}')]).run(unittest.TestResult())
"""
    record = run({'run.py': case('open(__file__).close()', after=loop)}, runtest='ulimit -n 40 && python run.py')
    assert verdict_line(record) == 'toy tests passed: 80 passed'


def test_a_runner_that_uses_other_processes_is_not_counted_and_says_so(run):
    runner = """
def elsewhere(result):
    unittest.TestSuite([T('test_0')]).run(result)
    result.testsRun += 5
unittest.TextTestRunner().run(elsewhere)
"""
    record = run({'run.py': case('pass', after=runner)}, runtest='python run.py')
    assert verdict_line(record) == 'toy tests passed: by exit status alone; they are not counted'


def test_a_call_that_is_not_counted_is_told_in_the_verdicts_line(run, bare_python):
    record = run({**PASSING, 'test_u.py': case('pass')}, runtest=f'pytest tests && env -i {bare_python} -m unittest')
    assert verdict_line(record) == 'toy tests passed: 2 passed; a part of the command is not counted'


def test_so_is_a_test_file_that_never_starts_unittest(run):
    files = {'test_a.py': case('pass', after='unittest.main()'), 'test_b.py': case('self.fail()')}
    record = run(files, runtest='python test_a.py && python test_b.py')
    assert verdict_line(record) == 'toy tests passed: 1 passed; a part of the command is not counted'


def test_what_a_suite_chooses_not_to_start_is_deselected(run):
    own_run = '    def run(self, result):\n        if self._testMethodName == "test_0": super().run(result)'
    record = run({'tests/test_u.py': case('pass', 'pass', after=own_run)}, runtest=DISCOVER)
    assert verdict_line(record) == 'toy tests passed: 1 passed, 1 deselected'


def test_a_suite_may_run_its_tests_in_threads(run):
    suite = """
class Threads(unittest.TestSuite):
    def run(self, result):
        list(ThreadPoolExecutor(3).map(lambda test: test(result), self))
def load_tests(loader, tests, _):
    return Threads(T(f'test_{number}') for number in range(3))
"""
    before = 'import threading\nfrom concurrent.futures import ThreadPoolExecutor\nmeet = threading.Barrier(3).wait'
    source = case('meet()', 'meet()', 'meet(); self.fail()', before=before, after=suite)
    record = run({'tests/test_u.py': source}, runtest=DISCOVER)
    assert outcomes(record) == {'test_0': 'passed', 'test_1': 'passed', 'test_2': 'failed'}


def test_testtools(run, packages):
    source = case('pass', 'self.assertEqual(1, 2)', 'self.skipTest("no")', before='import testtools as unittest')
    record = run({'tests/test_u.py': source}, env={'PYTHONPATH': packages('testtools==2.7.2')}, runtest=DISCOVER)
    assert outcomes(record) == {'test_0': 'passed', 'test_1': 'failed', 'test_2': 'skipped'}
    assert record.tests[1].message.endswith('MismatchError: 1 != 2')


def test_an_exception_that_cannot_be_printed(run):
    source = case('raise Odd', before='class Odd(Exception):\n    def __str__(self): 1 / 0')
    assert outcomes(run({'tests/test_u.py': source}, runtest=DISCOVER)) == {'test_0': 'error'}


@pytest.mark.parametrize('runner', ['unittest', 'pytest'])
def test_nor_are_they_ours_if_the_file_has_copied_the_variables_at_its_import(run, runner):
    body = f'assert subprocess.call([sys.executable, "-m", "{runner}", "inner.py"], env=ENV) == 1'
    files = {'run.py': case(body, before='ENV = dict(os.environ)', after='unittest.main()'), 'inner.py': case('1 / 0')}
    assert verdict_line(run(files, runtest='python run.py')) == 'toy tests passed: 1 passed'


def test_absltest_has_its_own_count(with_absl):
    source = """
        from absl.testing import absltest, parameterized
        class T(parameterized.TestCase):
            @parameterized.parameters(1, 2, 3)
            def test_small(self, number): self.assertLess(number, 3)
            @parameterized.named_parameters(('_one', 1))
            def test_named(self, number): pass
        absltest.main()
        """
    record = with_absl({'a_test.py': source}, runtest='python a_test.py --xml_output_file=out.xml')
    assert re.search(r'Ran (\d+) tests', output_of(record))[1] == str(len(record.tests))
    assert outcomes(record) == {
        'test_named_one': 'passed',
        'test_small0': 'passed',
        'test_small1': 'passed',
        'test_small2': 'failed',
    }


def test_only_the_chosen_tests_run_and_in_their_order(run):
    chosen = ['tests/test_u.py::T::test_2', 'tests/test_u.py::T::test_0']
    files = {
        'tests/test_u.py': case('print("first")', 'self.fail()', 'print("third")'),
        'tests/test_v.py': 'import absent',
    }
    choice = Choice(select=chosen, only_files=['tests/test_u.py'], in_order=True)
    record = run(files, options={'choice': choice}, runtest=DISCOVER)
    assert record.is_green
    assert re.findall('first|third', output_of(record)) == ['third', 'first']


#: It takes module by module, as Biopython's runner does.
OWN_RUNNER = """
    import sys, unittest
    result = unittest.TestResult()
    for name in ('test_sound', 'test_lacks', 'test_offline', 'test_empty'):
        loader = unittest.TestLoader()
        try:
            suite = loader.loadTestsFromName(name)
        except OSError:
            continue
        if not loader.errors or '--strict' in sys.argv:
            suite.run(result)
    sys.exit(not result.wasSuccessful())
    """
MODULES = {
    'tests/run_tests.py': OWN_RUNNER,
    'tests/test_sound.py': case('pass'),
    'tests/test_lacks.py': 'raise ImportError("Install reportlab if you want to draw.")',
    'tests/test_offline.py': 'raise OSError("no network")',
    'tests/test_empty.py': '',
}


def test_the_modules_that_a_projects_runner_passes_over_count_as_skipped(run):
    record = run(MODULES, runtest='cd tests && python run_tests.py')

    assert record.verdict == 'passed'
    assert record.findings_with('no-tests') == []
    assert {test.id: test.message for test in record.having('skipped')} == {
        'tests/test_lacks.py': 'ImportError: Install reportlab if you want to draw.',
        'tests/test_offline.py': 'OSError: no network',
    }
    assert '1 x the package reportlab' in record_text(record)


def test_a_module_whose_failure_the_runner_reports_is_not_skipped(run):
    record = run(MODULES, runtest='cd tests && python run_tests.py --strict')

    assert record.verdict == 'failed'
    assert outcomes(record)['tests/test_lacks.py'] == 'error'


def test_a_module_that_is_broken_by_accident_fails_although_its_runner_passes_over_it(run):
    record = run(
        {**MODULES, 'tests/test_lacks.py': 'from os import nothing'}, runtest='cd tests && python run_tests.py'
    )

    assert record.verdict == 'failed'
    assert outcomes(record)['tests/test_lacks.py'] == 'error'
