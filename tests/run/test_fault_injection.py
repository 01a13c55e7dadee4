"""Random faults, checked against the marks that the tests leave themselves."""

import random
from collections import Counter

import pytest

from support import seeds

SOURCE = """
import ctypes, os, signal, time, pytest

@pytest.mark.parametrize('name, script', {cases!r}, ids=[name for name, _ in {cases!r}])
def test_it(name, script):
    with open('marks/' + name, 'a+') as marks:
        marks.seek(0)
        action = script[min(len(marks.readlines()), len(script) - 1)]
        marks.write(action + '\\n')
    if action == 'segfault': ctypes.string_at(0)
    if action == 'abort': os.abort()
    if action == 'kill': os.kill(os.getpid(), signal.SIGKILL)
    if action == 'exit': os._exit(0)
    if action == 'hang': ctypes.PyDLL(None).pause(); time.sleep(500)
    if action == 'skip': pytest.skip()
    assert action == 'pass'
"""
OUTCOMES = {'pass': 'passed', 'skip': 'skipped', 'fail': 'failed', 'hang': 'timeout'}
FAULTS = ['fail', 'fail', 'segfault', 'abort', 'kill', 'exit']


@pytest.mark.parametrize('seed', seeds(in_ci=1, in_all=30))
def test_each_test_ends_with_its_one_true_outcome(run, tmp_path, seed):
    major = 7 + seed % 3
    workers = 1 if seed % 2 else 3
    chance = random.Random(seed)
    scripts = [['hang', chance.choice(['pass', 'fail'])], ['skip']]
    scripts += [[chance.choice(FAULTS), chance.choice(['pass', 'pass', *FAULTS[1:4]])] for _ in range(8)]
    scripts += [['pass']] * 35
    chance.shuffle(scripts)
    cases = [(f't{number}', script) for number, script in enumerate(scripts)]
    files = {f'tests/test_{part}.py': SOURCE.format(cases=cases[part::3]) for part in range(3)}
    alone = [f'tests/test_0.py::test_it[{name}]' for name, _ in chance.sample(cases[::3], 2)]

    record = run(
        {**files, 'marks/.keep': ''},
        major,
        test_paths=['tests'],
        test_workers=workers,
        test_retries=1,
        test_timeout=3,
        isolated_tests=alone,
    )

    assert Counter(test.id.partition('[')[2][:-1] for test in record.tests) == Counter(name for name, _ in cases)
    for test in record.tests:
        marks = (tmp_path / 'source/marks' / test.id.partition('[')[2][:-1]).read_text().split()
        assert len(marks) == (1 if marks[0] in ('pass', 'skip') else 2), test
        assert test.outcome == ('flaky' if marks[1:] == ['pass'] else OUTCOMES.get(marks[-1], 'crashed')), marks
    still_bad = any(script[-1] not in ('pass', 'skip') for script in scripts)
    assert [f.code for f in record.findings if f.severity == 'error'] == ['tests-failed'] * still_bad
