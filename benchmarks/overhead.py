"""What counting every test adds: to pytest, to a whole build, and as a suite grows."""

import functools
import io
import json
import shlex
import sys
import tempfile
from pathlib import Path

from measure import FIVE_MINUTES, Cost, best, easyconfig, optax, pack, show, side_by_side, timed, with_modules

from eb_testdeps.model.settings import Settings
from eb_testdeps.record.model import Record
from eb_testdeps.run.job import Console, Job, Runtime, Software
from eb_testdeps.run.progress import Progress
from eb_testdeps.run.step import run_job

WITH_TESTS = """builddependencies = [('pytest', '8.4.2', '-pypi')]
runtest = 'pytest -q tests'
"""


def _under_ledger(root, env, command):
    """The whole test step, without EasyBuild."""
    with tempfile.TemporaryDirectory() as folder:
        runtime = Runtime(env['EBROOTPYTHON'] + '/bin/python', env)
        job = Job(Record('x', ledger=folder), Software('x'), runtime, Settings(command), root)
        console = Console(print, Progress(io.StringIO(), str), lambda record: record.save(Path(folder, 'record.json')))
        record, _ = run_job(job, console)
        assert record.is_green, record.findings


def _empty_tests(folder, count):
    folder.mkdir(parents=True)
    for number in range(count // 1000):
        (folder / f'test_{number}.py').write_text(
            'import pytest\n@pytest.mark.parametrize("n", range(1000))\ndef test(n): pass\n'
        )
    return folder


def _in_own_process(root, command, then='pass'):
    """The command line for `_under_ledger`. `then` is Python code to run afterwards."""
    code = f'import os, overhead; overhead._under_ledger({str(root)!r}, dict(os.environ), {command!r}); {then}'
    return ['env', '-C', Path(__file__).parent, sys.executable, '-c', code]


def ledger(scratch, options):
    """Ours counts its whole process, with its start and the check."""
    (one, env), (other, _) = optax(scratch), optax(scratch)
    command = f'python -m pytest -q -p no:cacheprovider {shlex.join(FIVE_MINUTES)}'
    bare = ['env', '-C', other, 'bash', '-c', f'{command} >{scratch}/output']
    ours, peer = side_by_side(_in_own_process(one, command), bare, env=env)
    show('ledger, a part of optax', ours, 'bare pytest', peer, 'at most 1.02')


def build(scratch, options):
    with_modules('pytest')
    source = _empty_tests(scratch / 'empty-1/tests', 20_000).parent
    (source / 'empty.py').touch()
    (source / 'setup.py').write_text(
        'import setuptools; setuptools.setup(name="empty", version=1, py_modules=["empty"])'
    )
    pack(source, scratch)

    def eb(easyblock):
        (scratch / 'empty-1.eb').write_text(easyconfig('empty', easyblock) + WITH_TESTS)
        return timed(['eb', '--rebuild', f'--prefix={scratch}/{easyblock}', scratch / 'empty-1.eb'], (0,))

    ours, stock = best(5, functools.partial(eb, 'PytestPackage'), functools.partial(eb, 'PythonPackage'))
    show('eb over 20,000 empty tests', ours, 'with the stock easyblock', stock, 'at most 1.10')


def scale(scratch, options):
    """pytest is most of the whole, so our own process is also measured alone."""
    env, costs = with_modules('pytest'), {}
    for count in (60_000, 600_000):
        root, out = _empty_tests(scratch / str(count), count), scratch / f'{count}.json'
        note_usage = (
            'import json, resource; usage = resource.getrusage(resource.RUSAGE_SELF); '
            f'json.dump([usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024], open({str(out)!r}, "w"))'
        )
        whole = timed(_in_own_process(root, 'pytest -q -p no:cacheprovider', note_usage), (0,), env=env)
        costs[count] = whole, Cost(*json.loads(out.read_text()))
    for what, small, large in zip(('the whole run', 'our process, CPU time'), *costs.values()):
        show(f'600,000 tests, {what}', large, f'60,000 ({small.megabytes:.0f} MB)', small, 'about 10')
