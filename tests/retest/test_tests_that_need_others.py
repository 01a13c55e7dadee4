"""A sample or a shard has no failure that the whole suite lacks, and keeps those that it has."""

import pytest

from eb_testdeps.inside.choice import sample_of, shard_of
from support import execute, outcomes

STEPS = 'abcdefgh'
#: Each test needs the one before it.
CHAIN = 'done = []\n' + ''.join(
    f'def test_{name}(): done.append(1); assert len(done) == {number}\n' for number, name in enumerate(STEPS, 1)
)


@pytest.mark.parametrize('parameters', [{'test_paths': ['tests'], 'test_workers': 1}, {'runtest': 'pytest tests'}])
def test_a_test_that_needs_earlier_ones_passes_behind_them(site, parameters):
    site.installed_toy({'tests/test_a.py': CHAIN}, **parameters)
    assert sample_of([f'tests/test_a.py::test_{name}' for name in STEPS], 1e-9) != ['tests/test_a.py::test_a']

    sample = site.cli('test', 'toy', '--sample=0.0001', '--output=sample')
    for number in (1, 2):
        site.cli('test', 'toy', f'--shard={number}/2', f'--output=all/shard-{number}')

    assert sample.status == 0, sample.text
    assert 'it needs an earlier test of its file' in sample.out
    assert site.cli('report', 'all').status == 0


def test_a_test_that_another_file_breaks_stays_failed(site):
    files = {
        'tests/test_a.py': 'import sys\ndef test_leaks(): sys.dirty = True\n',
        'tests/test_b.py': 'import sys\ndef test_victim(): assert not hasattr(sys, "dirty")\n',
    }
    site.installed_toy(files, runtest='pytest tests')

    result = site.cli('test', 'toy', '--sample=0.5', '--format=json')

    assert outcomes(result.json) == {'test_leaks': 'passed', 'test_victim': 'failed'}


def test_a_resumed_run_gives_them_to_a_failure_that_is_gone_and_to_a_test_that_never_ran(site):
    suite = """
        import os
        done = []
        def test_first(): done.append(1)
        def test_mended():
            if os.getenv('BREAK'): raise OSError('broken')
            assert done
        def test_never_ran(): assert done
        """
    site.installed_toy({'tests/test_a.py': suite}, runtest='pytest -x tests')
    assert site.cli('test', 'toy', '--output=first', env={'BREAK': '1'}).status == 1

    result = site.cli('test', 'toy', '--resume=first', '--format=json')

    assert outcomes(result.json) == {'test_first': 'passed', 'test_mended': 'flaky', 'test_never_ran': 'passed'}


def test_failures_that_each_shard_tolerates_are_tried_too(site):
    site.installed_toy({'tests/test_a.py': CHAIN}, test_paths=['tests'], max_failed_tests=5)

    for number in (1, 2):
        site.cli('test', 'toy', f'--shard={number}/2', f'--output=all/shard-{number}')

    assert site.cli('report', 'all', '--format=json').json['counts']['failed'] == 0


@pytest.mark.parametrize('victim', ['tests/test_a.py', 'tests/test_b.py'])
def test_a_test_that_never_ran_is_resumed_behind_the_one_that_breaks_it(site, victim):
    files = {
        'tests/test_a.py': 'import os, sys\ndef test_leaks(): sys.dirty = 1\ndef test_x(): assert not os.getenv("X")\n',
        'tests/test_b.py': 'import sys\n',
    }
    files[victim] += 'def test_victim(): assert not hasattr(sys, "dirty")\n'
    site.installed_toy(files, runtest='pytest -x tests')
    site.cli('test', 'toy', '--output=first', env={'X': '1'})

    result = site.cli('test', 'toy', '--resume=first', '--format=json')

    assert outcomes(result.json)['test_victim'] == 'failed'


def test_a_signal_during_such_a_try_cancels_the_run(site):
    suite = """
        import os, signal, time
        done = []
        def test_a():
            done.append(1)
            os.kill(int(open(os.environ['PID_FILE']).read()), signal.SIGTERM)
            time.sleep(60)
        def test_b(): assert done
        """
    site.installed_toy({'tests/test_a.py': suite}, runtest='pytest tests')
    shard = shard_of('tests/test_a.py::test_b', 8)
    assert shard_of('tests/test_a.py::test_a', 8) != shard
    command = f'echo $$ > $PID_FILE; exec eb-testdeps test toy --shard={shard}/8 --format=json'

    result = execute('bash', '-c', command, env={**site.env, 'PID_FILE': site.folder / 'pid'}, cwd=site.folder)

    assert result.json['verdict'] == 'cancelled'
