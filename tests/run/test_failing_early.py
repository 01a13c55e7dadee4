"""A run in which nearly all tests fail for one cause stops; any other goes on."""

from functools import partial

import pytest

from eb_testdeps.ledger.model import Attempt
from eb_testdeps.report.text import record_text
from eb_testdeps.retest.resume import resume_from
from eb_testdeps.run.tally import CommonCause
from support import codes

FAILING = """
import pytest
@pytest.mark.parametrize('n', range({0}))
def test_n(n): raise RuntimeError(f'no kernel image for op {{n}}')
"""
#: With $STOP set, only giving up ends it. So many tests follow that the rest looks long.
LAST = """
import os, time, pytest
def test_waits():
    while os.getenv('STOP'): time.sleep(0.1)
@pytest.mark.parametrize('n', range(600))
def test_n(n): pass
"""
SLOWLY = """
import pytest, time
@pytest.fixture(autouse=True)
def slow(request): time.sleep(0.02 * (request.path.stem != 'test_z'))
"""
BROKEN = {
    **{f'tests/test_{name}.py': FAILING.format(12) for name in 'abcde'},
    'tests/test_z.py': LAST,
    'conftest.py': SLOWLY,
}
MAIN = {'test_paths': ['tests'], 'test_workers': 1}


def test_it_stops_with_the_cause_and_a_resumed_run_does_not(run):
    stop = {'env': {'STOP': '1'}, 'test_retries': 2}
    record = run(BROKEN, **stop, **MAIN)
    assert (record.verdict, record.counts['failed'] + record.counts['not-run']) == ('failed', 661)
    assert record.counts['not-run'] > 600
    first = record_text(record).splitlines()[0]
    assert first.startswith('toy tests FAILED: stopped early, because ')
    assert first.endswith('in 5 files, failed with: RuntimeError: no kernel image for op 0')
    rest = run({}, options={'resume': partial(resume_from, record)}, **MAIN)
    assert (rest.counts['failed'], rest.counts['passed']) == (60, 601)


@pytest.mark.parametrize(
    'parameters',
    [
        {**MAIN, 'max_failed_tests': 60},
        {**MAIN, 'record': {'failure_ignored': True}},
        {'runtest': 'pytest tests'},
    ],
    ids=['tolerated', 'ignore-test-failure', 'shell string'],
)
def test_it_goes_on_where_the_rest_is_wanted(run, parameters):
    record = run(BROKEN, **parameters)
    assert record.counts['passed'] == 601
    assert ('gave-up', None) not in codes(record.findings)


def stops(tries, sizes, seconds=0.1):
    """`tries` has, for each file in turn, how many tests have ended with each message; an empty one is a pass."""
    common = CommonCause(0, lambda message: message == 'lacking')
    for file, messages in enumerate(tries):
        for message, number in messages.items():
            outcome = {'': 'passed', 'skip': 'skipped'}.get(message, 'failed')
            for _ in range(number):
                common.add(Attempt(f'{file}::test', outcome, seconds, message))
    left = sum(sizes) - sum(sum(messages.values()) for messages in tries)
    return bool(common.reason_to_stop({str(file): size for file, size in enumerate(sizes)}, left))


@pytest.mark.parametrize(
    ('tries', 'sizes', 'expected'),
    [
        ([{'x': 19, '': 1, 'skip': 80}] * 5, [100] * 50, True),
        ([{'x': 200}], [1000], True),
        ([{'x': 100}], [1000], False),
        ([{'x': 500}] * 2, [500] * 10, False),
        ([{'x': 80, '': 20}] * 5, [100] * 50, False),
        ([{'x': 50, 'y': 50}] * 5, [100] * 50, False),
        ([{'x': 9}] * 5, [9] * 50, False),
        ([{'lacking': 100}] * 5, [100] * 50, False),
    ],
    ids=['wide', 'one file', 'its start', 'a corner', 'many pass', 'two causes', 'too few', 'excused'],
)
def test_the_cause_must_be_common_and_widespread(tries, sizes, expected):
    assert stops(tries, sizes) == expected


@pytest.mark.parametrize(
    ('tries', 'expected'),
    [([{'x': 75, '': 25}] * 3, True), ([{'x': 75, '': 25}] * 2, False), ([{'x': 50, '': 50}] * 5, False)],
    ids=['most fail', 'two files', 'half pass'],
)
def test_less_will_do_after_minutes_of_failures(tries, expected):
    assert stops(tries, [100] * 50, seconds=1) == expected


def test_a_short_rest_runs():
    assert not stops([{'x': 100}] * 5, [100] * 50, seconds=0.001)


@pytest.mark.parametrize(('folder', 'expected'), [('tests', True), ('tests/network', False)])
def test_one_folder_does_not_speak_for_the_others(folder, expected):
    common, files = CommonCause(0, lambda message: False), [f'{folder}/test_{name}.py' for name in 'abcde']
    for file in files * 11:
        common.add(Attempt(f'{file}::test', 'failed', 1.0, 'no route to host'))
    assert bool(common.reason_to_stop({**dict.fromkeys(files, 11), 'tests/unit/test_z.py': 1000}, 1000)) == expected
