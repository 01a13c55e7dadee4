"""`triage` beside detect-test-pollution, and beside the run whose failures it explains."""

import random
import subprocess
from collections import Counter
from itertools import count
from pathlib import Path

from measure import OURS, best, optax, peer_folder, show, timed, with_modules

from eb_testdeps.retest.runs import open_run

FILES, TESTS_IN_A_FILE = 20, 50
#: What the culprit does, and what its victim asserts.
POLLUTIONS = {
    'a variable': ('os.environ["POLLUTED"] = "1"', '"POLLUTED" not in os.environ'),
    'an object': ('optax.polluted = True', 'not hasattr(optax, "polluted")'),
}
CONFTEST = """
def note(what):
    with open({path!r}, 'a') as file:
        print(what, file=file)

def pytest_sessionstart(): note('process')
def pytest_runtest_call(): note('test')
"""
FOUR_FAILURES = """
import os
import optax

def test_start(): assert optax.linear_schedule(1.0, 0.0, 10)(0) == 2
def test_end(): assert optax.cosine_decay_schedule(1.0, 10)(10) == 2
def test_name(): optax.no_such_schedule
def test_culprit(): os.environ['POLLUTED'] = '1'
def test_victim(): assert 'POLLUTED' not in os.environ
"""


def _write_suite(root, pollution, seed, tally):
    """The ids of the culprit and its victim, which stand at random places."""
    ids = [(f'tests/test_{file:02}.py', f'test_{test}') for file in range(FILES) for test in range(TESTS_IN_A_FILE)]
    culprit, victim = (ids[place] for place in sorted(random.Random(seed).sample(range(len(ids)), 2)))
    bodies = {culprit: pollution[0], victim: f'assert {pollution[1]}'}
    (root / 'tests').mkdir(parents=True)
    (root / 'pytest.ini').touch()
    (root / 'conftest.py').write_text(CONFTEST.format(path=str(tally)))
    for file in dict(ids):
        tests = (f'def {id[1]}(): {bodies.get(id, "time.sleep(0.01)")}\n' for id in ids if id[0] == file)
        (root / file).write_text('import os, time, optax\n' + ''.join(tests))
    return '::'.join(culprit), '::'.join(victim)


def _taken(tally):
    counts = Counter(tally.read_text().split())
    tally.unlink()
    return f'{counts["process"]} processes, {counts["test"]:,} tests'


def triage(scratch, options):
    """Both must name the culprit. The run that first shows the failure counts for neither."""
    env, tally = with_modules('optax', 'pytest-xdist'), scratch / 'tally'
    peer = peer_folder('detect-test-pollution', '--no-deps')
    env['PYTHONPATH'] += f':{peer}'
    for seed, name in enumerate([*POLLUTIONS] * 2):
        root, run, triaged = (scratch / f'{part}-{seed}' for part in ('suite', 'run', 'triaged'))
        culprit, victim = _write_suite(root, POLLUTIONS[name], seed, tally)
        timed([*OURS, 'test', 'optax', f'--source={root}', '--paths=tests', '--workers=1', f'--output={run}'], (1,))
        tally.unlink()

        ours, our_runs = timed([*OURS, 'triage', run, f'--output={triaged}'], (1,)), _taken(tally)
        assert [each.after for each in open_run([triaged]).triage] == [(culprit,)]
        command = ['python', peer / 'bin' / peer.name, f'--failing-test={victim}', '--tests=tests']
        with open(scratch / 'output', 'w') as output:
            theirs = timed(command, (0,), env=env, cwd=root, stdout=output, stderr=subprocess.STDOUT)
        assert (scratch / 'output').read_text().endswith(f'{culprit}\n')
        show(f'triage, {name} ({our_runs})', ours, f'detect-test-pollution ({_taken(tally)})', theirs)


def failures(scratch, options):
    """The tests of optax/schedules, with three more that always fail, and one that fails after another."""
    root, _ = optax(scratch)
    Path(root, 'optax/schedules/broken_test.py').write_text(FOUR_FAILURES)
    numbers = count()
    test = [*OURS, 'test', 'optax', f'--source={root}', '--paths=optax/schedules', '--workers=1']

    def run():
        return timed([*test, f'--output={scratch}/run'], (1,))

    def triage():
        output = scratch / f'triaged-{next(numbers)}'
        cost = timed([*OURS, 'triage', scratch / 'run', f'--output={output}'], (1,))
        assert sorted(each.kind for each in open_run([output]).triage) == ['order', 'real', 'real', 'real']
        return cost

    first_run, triaged = best(3, run, triage)
    show('triage of 4 failures', triaged, 'the run that showed them', first_run, 'at most 2')
