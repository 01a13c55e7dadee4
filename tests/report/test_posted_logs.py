"""The kinds of excerpt that people post: of other easyblocks, of EasyBuild 4, of crashes, and cut at any place."""

import io
import subprocess
import sys

import pytest

from eb_testdeps.check.fixes import Catalogue
from eb_testdeps.explain.diagnosis import explain
from eb_testdeps.explain.lines import log_lines
from eb_testdeps.explain.render import explanation_text
from eb_testdeps.explain.scan import scan_log
from support import cli, our_parameters_in, write

CRASHED = '== 2024-05-06 07:08:09,010 build_log.py:171 ERROR EasyBuild crashed with an error (at a/b.py:1 in c): '
PLACE = ' (at easybuild/easyblocks/x.py:12 in step)'
STARTING = '== 2024-05-06 07:08:09,010 easyblock.py:1 INFO Starting {} step\n'
SUCCEEDED = '== COMPLETED: Installation ended successfully (took 3 secs)\n'
PYTORCH = """4 test failures, 1 test error (out of 5000):
Failed tests (suites/files):
\tnn/test_pool 1/1 (3 failed, 70 passed, 6 rerun)
\ttest_fft (90 total tests, errors=1, failures=1)
+ test_io 1/1"""
NOTHING_BY_IT = 'the build failed, and this log does not show whether in its tests'
SEGFAULT = """tests/test_lu.py ..Fatal Python error: Segmentation fault

Thread 0x01 (most recent call first):
  File "/lib/threading.py", line 3 in wait

Current thread 0x02 (most recent call first):
  File "/apps/toy/lu.py", line 7 in pivot
  File "/build/tests/test_lu.py", line 21 in test_singular
  File "/apps/_pytest/python.py", line 1 in pytest_pyfunc_call
"""


def explained(text):
    stream = io.BufferedReader(io.BytesIO(text.encode()))
    return explain(scan_log(log_lines(stream, 'log')), Catalogue)


def lines_of(text):
    return explanation_text(explained(text)).splitlines()


def kinds_in(text):
    return [(finding.code, finding.severity) for finding in explained(text).findings]


@pytest.mark.parametrize('log', [f'{CRASHED}{PYTORCH}{PLACE}  ', f'WARNING: {PYTORCH}', PYTORCH])
def test_pytorchs_suites(log):
    first, *suites = lines_of(log)
    assert first == '3 suites failed: 4 test failures, 1 test error (out of 5000)'
    assert suites == [
        '  nn/test_pool: 3 failed, 70 passed, 6 rerun',
        '  test_fft: 90 total tests, errors=1, failures=1',
        '  test_io: its failures could not be counted',
    ]


def test_failures_that_pytorchs_easyblock_tolerates_are_still_told():
    assert lines_of(f'WARNING: {PYTORCH}\n{SUCCEEDED}')[-1] == '  the build went on all the same'


def test_the_lines_of_pytorchs_driver_alone():
    assert lines_of('  test_a failed!\n  x/test_b 1/1 failed! Received signal: SIGIOT')[1:] == [
        '  test_a',
        '  x/test_b: Received signal: SIGIOT',
    ]


def test_why_pytorchs_easyblock_has_not_tolerated_them():
    first, missing, *_ = lines_of(f'{CRASHED}Failing because some are unknown. Mend that!\nMissing: test_x\n{PYTORCH}')
    assert first.endswith('(out of 5000); Failing because some are unknown')
    assert missing == '  test_x: its failures could not be counted'


def test_a_suite_has_the_error_of_the_traceback_above_it():
    log = 'Traceback (most recent call last):\n  File "a.py", line 1, in f\nKeyError: 1\ntest_a failed!\ntest_b failed!'
    assert lines_of(log)[1:] == ['  test_a: KeyError: 1', '  test_b']


@pytest.mark.parametrize(
    ('log', 'name'),
    [
        ('t/test_a.py::test_b[x y] FAILED    [ 3%]', 't/test_a.py::test_b[x y]'),
        ('____ T.test_b ____\nE   KeyError: 1', 'T.test_b'),
        ('```\nFAIL: test_a-1.0 (m.T)\nAssertionError: no\n```', 'm.T.test_a-1.0'),
        ('FAIL: Reads an empty file.\nAssertionError: no', 'Reads an empty file.'),
    ],
)
def test_a_failed_test_is_named_without_the_short_summary(log, name):
    assert lines_of(log)[-1] == f'  such as {name}'


def test_tensorflows_targets():
    first, *targets = lines_of(f'{CRASHED}At least 2 gpu tests failed:\n//toy/x:one_test, //toy/y:two_test{PLACE}')
    assert (first, targets) == (
        '2 suites failed: At least 2 gpu tests failed',
        ['  //toy/x:one_test', '  //toy/y:two_test'],
    )


@pytest.mark.parametrize(
    ('command', 'code'),
    [
        ("cd .. && python -c \\'import toy; toy.test()\\'", 'tests-failed'),
        ('make -j 4 check', 'tests-failed'),
        ('cd /scratch/test/latest && make -j 4', 'unread-error'),
    ],
)
def test_the_last_line_of_easybuild_4(command, code):
    log = (
        f'ERROR: Build of /x/toy-2.eb failed (err: \'build failed (first 300 chars): cmd "{command}" exited with exi\')'
    )
    assert kinds_in(log) == [(code, 'error')]
    assert lines_of(log)[0].startswith('toy-2.eb: ')


def test_an_error_that_it_cannot_read_is_quoted_whole_and_not_by_its_shortened_copy():
    copy = '== FAILED: Installation ended unsuccessfully: odd\nsecond l (took 1 secs)'
    first, _, *rest = lines_of(f'{CRASHED}odd\nsecond line\nthird line{PLACE}\n{copy}')
    assert (first, rest) == (f'{NOTHING_BY_IT}: odd', ['  | second line', '  | third line'])


def test_of_a_huge_error_both_ends_are_quoted():
    lines = lines_of(CRASHED + '\n'.join(f'line {number}' for number in range(1000)))
    assert '  | [940 more lines]' in lines
    assert lines[-1] == '  | line 999'


@pytest.mark.parametrize(
    ('log', 'code', 'severity'),
    [
        (STARTING.format('build') + CRASHED + 'odd', 'no-test-failure', 'note'),
        ('== building...\n== FAILED: Installation ended unsuccessfully: odd', 'no-test-failure', 'note'),
        (CRASHED + 'Sanity check failed: no file found', 'no-test-failure', 'note'),
        (CRASHED + 'got over\n' + SUCCEEDED, 'no-test-failure', 'note'),
        (CRASHED + 'Sanity check failed: sanity check command python -m toy.test failed', 'tests-failed', 'error'),
        (CRASHED + 'Too many LAPACK tests failed', 'tests-failed', 'error'),
        ('ERROR EasyBuild encountered an error (at a/b.py:1 in c): odd', 'unread-error', 'error'),
        ("3 of 4 done: a/1 (OK)ERROR: Build of a.eb failed (err: 'Some tests failed')", 'tests-failed', 'error'),
        ('== 2024-05-06 07:08:09,010 toy.py:1 INFO 900 tests run - 2 failed', 'unread-error', 'error'),
        ('== taking care of extensions...\n== \ttesting...\n' + CRASHED + 'odd', 'tests-failed', 'error'),
        ('12 passed, 1 skipped in 3.00s', 'no-test-failure', 'note'),
        (STARTING.format('test') + CRASHED + 'odd', 'tests-failed', 'error'),
        ('== testing...\n== FAILED: Installation ended unsuccessfully: odd', 'tests-failed', 'error'),
        (f'WARNING: Test failure ignored: odd\n{SUCCEEDED}', 'tests-failed', 'error'),
        (STARTING.format('extensions') + CRASHED + 'odd', 'unread-error', 'error'),
        (f'12 passed in 3.00s\n{CRASHED}Time for dot product is too long', 'unread-error', 'error'),
        (SUCCEEDED + CRASHED + 'odd', 'unread-error', 'error'),
        ('make[2]: *** [all] Error 2', 'unread-error', 'error'),
        (STARTING.format('build'), 'undecided', 'warning'),
        ('Dear all,', 'undecided', 'warning'),
    ],
)
def test_no_test_failure_is_said_only_on_evidence(log, code, severity):
    assert kinds_in(log)[0] == (code, severity)


@pytest.mark.parametrize(
    ('said', 'cause', 'fix'),
    [
        (
            '`python -m pip check` failed:\ntoy 2 has requirement six>=9; python_version > "3", but you have six 1.16.',
            'but you have six 1.16',
            'loosen the pin six>=9 with a patch',
        ),
        (
            '`/usr/bin/python3 -m pip check` failed:\nother 1 requires six, which is not installed.',
            'requires six, which is not installed',
            "the system's Python",
        ),
        (
            "These show a version of '0.0.0':\none\ntwo\nThis may be solved by",
            'have the version 0.0.0: one, two',
            'setuptools-scm',
        ),
        (
            "These were specified with a wrong version because:\ntoy 2 (version in 'pip list' output: 2.dev0)",
            "another version: toy 2 (version in 'pip list' output: 2.dev0)",
            'the version that `pip list` shows',
        ),
    ],
)
def test_pip_check_and_pip_list(said, cause, fix):
    (finding,) = explained(CRASHED + said + PLACE).findings
    assert finding.message.endswith(cause)
    assert fix in finding.fix


@pytest.mark.parametrize('width', [1000, 30, 24, 21])
def test_a_crash_has_its_test_and_its_stack_however_a_terminal_has_wrapped_it(width):
    head, stacks = SEGFAULT.split('\n', 1)
    stacks = stacks.replace('/apps/toy/', '/apps/\ntoy/')
    first, _, *stack = lines_of(f'{head[:width]}\n{head[width:]}\n{stacks}')
    assert first == 'the test command was ended by a signal (Segmentation fault) in tests/test_lu.py::test_singular'
    assert stack == ['  at /apps/toy/lu.py:7 in pivot', '  at /build/tests/test_lu.py:21 in test_singular']


def test_under_v_the_running_test_is_known_without_a_stack():
    assert lines_of('t/test_a.py::T::test_b[2] Fatal Python error: Aborted')[0].endswith(
        ' in t/test_a.py::T::test_b[2]'
    )


def test_one_message_that_is_cut_at_several_widths_is_one_cause():
    messages = ['ValueErr...', 'ValueError: no good', 'Val...', 'ValueError: no g...', 'KeyErr...', 'KeyE...']
    log = ''.join(f'FAILED t.py::test_{number} - {message}\n' for number, message in enumerate(messages))
    assert lines_of(log)[1:3] == ['  4 x ValueError: no good', '  2 x KeyErr...']


def test_the_output_of_the_real_unittest(tmp_path):
    source = """
        import unittest
        class T(unittest.TestCase):
            def test_a(self): self.assertEqual(1, 2)
            def test_b(self): self.assertEqual(3, 4)
            def test_c(self): {}['key']
            def test_d(self): pass
        """
    argv, folder = [sys.executable, '-m', 'unittest'], write(tmp_path, {'test_u.py': source})
    log = subprocess.run(argv, cwd=folder, capture_output=True, text=True).stderr
    assert lines_of(log)[0] == '3 tests failed, 2 with: AssertionError: 1 != 2'


@pytest.mark.parametrize('log', [SEGFAULT, 'Fatal Python error: Aborted', '+++ Timeout +++', PYTORCH])
def test_no_fix_names_a_parameter_that_stock_easyblocks_lack(log):
    assert not our_parameters_in('\n'.join(lines_of(log)))


def test_compare_sets_the_failed_suites_of_several_machines_side_by_side(tmp_path):
    other = 'WARNING: 2 test failures, 0 test errors (out of 5000):\ntest_fft 1/1 (1 failed)\ntest_new 1/1 (1 failed)'
    write(tmp_path, {'a100.log': CRASHED + PYTORCH + PLACE, 'v100.txt': other})
    result = cli('compare', 'a100.log', 'v100.txt', cwd=tmp_path)
    assert [line.split() for line in result.out.partition('failed anywhere')[2].splitlines()[1:5]] == [
        ['test_fft', 'failed', 'failed'],
        ['nn/test_pool', 'failed', '-'],
        ['test_io', 'failed', '-'],
        ['test_new', '-', 'failed'],
    ]
    assert result.status == 1


def test_compare_takes_a_log_beside_a_record(run, tmp_path):
    run({'toy/tests/test_a.py': 'def test_a(): assert 0\ndef test_b(): pass'}, runtest='pytest')
    log = 'FAILED tests/test_a.py::test_a - assert 0\nFAILED tests/test_a.py::test_b - OSError\n2 failed in 1.00s'
    compared = cli('compare', tmp_path / 'testdeps-report.json', write(tmp_path, {'log': log}) / 'log', '--format=json')
    assert compared.json['runs'][1]['changes'] == {'newly failing': ['tests/test_a.py::test_b']}
    assert compared.json['failures']['toy/tests/test_a.py::test_a'] == ['failed', 'failed']


def test_compare_does_not_take_what_a_log_leaves_out_for_a_pass(tmp_path):
    whole = 'FAILED t.py::test_a\nFAILED t.py::test_b\n2 failed in 1.00s'
    write(tmp_path, {'part': 'FAILED t.py::test_a\n2 failed in 1.00s', 'whole': whole})
    compared = cli('compare', 'part', 'whole', '--format=json', cwd=tmp_path).json
    assert compared['failures']['t.py::test_b'] == ['?', 'failed']
    assert compared['runs'][1]['changes'] == {}


def test_compare_refuses_a_file_that_is_neither(tmp_path):
    write(tmp_path, {'a.log': PYTORCH, 'letter': 'Dear all,'})
    assert 'letter: it is no record, and this shows neither' in cli('compare', 'a.log', 'letter', cwd=tmp_path).err


TRACEBACK = 'Traceback (most recent call last):\n  File "<string>", line 1, in <module>\n'
NO_CYTHON = "ModuleNotFoundError: No module named 'Cython'"


def failed_install(output):
    error = "shell command 'python ...' failed with exit code 1 in install step for toy-1.0.eb"
    start = '== 2024-05-06 07:08:09,010 run.py:1 INFO Running shell command in /build:\n\tpython -m pip install .\n'
    return f'{start}{output}\nerror: subprocess-exited-with-error\n{CRASHED}{error}{PLACE}'


@pytest.mark.parametrize(
    ('output', 'cause', 'fix'),
    [
        ("pip._vendor.pyproject_hooks._impl.BackendUnavailable: Cannot import 'mesonpy'", 'meson-python', 'builddep'),
        ('hatchling.plugin.exceptions.UnknownPluginError: Unknown build hook: vcs', 'hatch-vcs', 'builddep'),
        ('ValueError: Unknown classifier in field `project.classifiers`: A :: B', 'A :: B', 'remove that classifier'),
        ("ERROR: Package 'toy' requires a different Python: 3.11.3 not in '>=3.12'", 'not in', 'another Python'),
        (
            "a.c:1:2: error: first [-Wint-conversion]\nb.c:3:4: error: second\nerror: command 'gcc' failed",
            'first',
            '-Wno-',
        ),
        ('/usr/bin/ld: cannot find -lhdf5\ncollect2: error: ld returned 1 exit status', '-lhdf5', 'has libhdf5'),
        (f'probe.c:1:2: error: no OpenMP\n{TRACEBACK}{NO_CYTHON}', 'needs Cython', 'builddep'),
        ("ModuleNotFoundError: No module named 'numpy.distutils'", 'failed: ModuleNotFoundError: No module', ''),
        ("ModuleNotFoundError: No module named 'pdm.backend'", 'needs pdm-backend', 'builddep'),
        ("error: backend-unavailable\n  ╰─> ModuleNotFoundError: No module named 'pdm'", 'pdm-backend', 'builddep'),
        ('CMake Error at CMakeLists.txt:3 (find_package):\n  Could NOT find Boost', 'Could NOT find Boost', ''),
        ('toy/a.pyx:3:4: undeclared name not builtin: long\nCython.Compiler.Errors.CompileError: a', 'a.pyx:3:4', ''),
    ],
)
def test_the_cause_of_a_failed_installation(output, cause, fix):
    (finding,) = explained(failed_install(output)).findings
    assert cause in finding.message
    assert fix in (finding.fix or '')


@pytest.mark.parametrize(
    ('output', 'is_guess'),
    [
        (TRACEBACK + NO_CYTHON, False),
        (f'error: backend-unavailable\n  ╰─> {NO_CYTHON}', False),
        (f'{NO_CYTHON}\nthis needs libtoy', True),
    ],
)
def test_an_exception_without_a_traceback_is_only_a_guess(output, is_guess):
    (finding,) = explained(failed_install(output)).findings
    assert ('a guess' in finding.message) == is_guess


@pytest.mark.parametrize('real', [f'{TRACEBACK}RuntimeError: no libtoy', 'a.c:1:2: error: no libtoy'])
def test_it_does_not_hide_a_real_error_that_comes_before_it(real):
    (finding,) = explained(failed_install(f'{real}\n{NO_CYTHON}')).findings
    assert finding.message.endswith('no libtoy')


@pytest.mark.parametrize(
    ('error', 'fix'),
    [
        ("ModuleNotFoundError: No module named 'toy'", "set 'modulename'"),
        ("ModuleNotFoundError: No module named 'toy._fast'", None),
        ("ModuleNotFoundError: No module named 'numpy._core'", None),
        ('ImportError: libgsl.so.27: cannot open shared object file', 'add the library that has libgsl.so.27'),
    ],
)
def test_an_import_that_fails_in_the_sanity_check_needs_no_package_for_its_own_modules(error, fix):
    command = 'Sanity check failed: command "python -c "import toy"" failed; output:'
    (finding,) = explained(f'{CRASHED}{command}\n{TRACEBACK}{error}\n{PLACE}').findings
    assert finding.message.endswith(error)
    assert (finding.fix and finding.fix[: len(fix or '')]) == fix


@pytest.mark.parametrize(
    'failure',
    [
        'command "python -c "import toy"" failed; output:\nModuleNotFoundError: No module named \'cPickle\'\n'
        'During handling of the above exception, another exception occurred:',
        'sanity check command python -c "import absl" failed with exit code 1 (output: Traceback',
    ],
)
def test_the_last_exception_of_a_sanity_command_names_the_missing_package(failure):
    error = f"{failure}\nModuleNotFoundError: No module named 'absl'"
    (finding,) = explained(f'{CRASHED}Sanity check failed: {error}\n{PLACE}').findings
    assert finding.package in ('absl', 'absl-py')


def test_each_cause_of_a_failed_sanity_check_is_named_once():
    failures = [
        f'command "python -c "import {user}"" failed; output:\nModuleNotFoundError: No module named \'{missing}\'\n, '
        for user, missing in [('a', 'x'), ('b', 'x'), ('c', 'y')]
    ]
    findings = explained(f'{CRASHED}Sanity check failed: {"".join(failures)}{PLACE}').findings
    assert [finding.package for finding in findings] == ['x', 'y']


def test_what_pytest_lacks_in_the_sanity_check_is_no_build_dependency():
    output = (
        '=== test session starts ===\n=== ERRORS ===\n___ ERROR collecting test_a.py ___\n'
        "E   ModuleNotFoundError: No module named 'absl'\n=== 1 error in 0.09s ===\n"
    )
    error = f'{CRASHED}Sanity check failed: sanity check command pytest failed with exit code 2 (output: ){PLACE}'
    assert explained(output + error).findings[0].fix.endswith('(the sanity check loads no builddependencies)')


def test_a_pip_check_with_many_complaints_is_explained_in_twenty_lines(tmp_path):
    lines = [f'{user} 1.0 requires lib{number}, which is not installed.' for user in 'abcd' for number in range(14)]
    write(tmp_path, {'a.log': f'{CRASHED}`python -m pip check` failed:\n' + '\n'.join(lines) + PLACE})
    text = cli('explain', 'a.log', cwd=tmp_path).out
    assert len(text.splitlines()) <= 20
    assert 'lib13' in text
