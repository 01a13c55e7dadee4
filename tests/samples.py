"""Small suites that the tests of several parts use."""

from support import FIRST_TIME

NEEDS_ABSL = {
    'build/test-requirements.txt': 'absl-py\n',
    'tests/a_test.py': 'import absl\ndef test_a(): pass\n',
    'tests/b_test.py': 'def test_b(): pass\n',
}
MANY = ''.join(f'def test_{number}(): pass\n' for number in range(40))
FLAKY = FIRST_TIME + 'def test_flaky(): assert not first_time("f"), "only once"\n'
CRASHES_ONCE = FIRST_TIME + 'def test_crash():\n    if first_time("c"): os.kill(os.getpid(), signal.SIGSEGV)\n'
RETRY = ' || pytest tests --last-failed'
#: Suites with commands that end with exit status 0, although most of their tests have not run.
FALSE_PASSES = {
    'os._exit(0)': ({'tests/test_a.py': 'import os\ndef test_exit(): os._exit(0)\n' + MANY}, 'pytest tests'),
    'pytest.exit': (
        {'tests/test_a.py': 'import pytest\ndef test_exit(): pytest.exit("bye", 0)\n' + MANY},
        'pytest tests',
    ),
    '-x with a flaky test': ({'tests/test_a.py': FLAKY + MANY}, 'pytest -x tests' + RETRY),
    'a one-off collection error': (
        {'tests/test_a.py': FIRST_TIME + 'assert not first_time("i")\ndef test_x(): pass\n', 'tests/test_b.py': MANY},
        'pytest tests' + RETRY,
    ),
    'a one-off worker crash': (
        {'tests/test_a.py': CRASHES_ONCE + MANY},
        'pytest -n 1 --max-worker-restart=0 tests' + RETRY,
    ),
}
