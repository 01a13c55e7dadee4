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
OPTAX_WITH_TESTS = f"""builddependencies = [('pytest-xdist', '3.8.0', '-pypi')]
dependencies += [('absl-py', '2.4.0', '-pypi'), ('jax', '0.10.2', '-pypi')]
runtest = 'python -m pytest {' '.join(FIVE_MINUTES)}'
"""
UNTIL_THE_TESTS = """
import os, subprocess, time

def pre_run_shell_cmd_hook(command, **options):
    if 'pytest ' in str(command):
        if os.environ.get('COLLECTION_TIME'):
            began = time.perf_counter()
            env = {**os.environ, 'PYTEST_ADDOPTS': '--collect-only'}
            subprocess.run(command, shell=True, executable='bash', env=env, check=True)
            open(os.environ['COLLECTION_TIME'], 'w').write(str(time.perf_counter() - began))
        os._exit(0)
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

    ours, stock = best(3, functools.partial(eb, 'PytestPackage'), functools.partial(eb, 'PythonPackage'))
    show('eb over 20,000 empty tests', ours, 'with the stock easyblock', stock, 'at most 1.08')


def start(scratch, options):
    """What the hooks add to a build before its tests start. Each build has a new cache, as in a job.

    It takes optax unless --easyconfig names a stock one whose dependencies are installed. PyPI lacks jax's tests.
    """
    path = options.easyconfig or scratch / 'optax-0.2.9.eb'
    if not options.easyconfig:
        with_modules('optax', 'pytest-xdist')
        text = easyconfig('optax').replace("'1'", "'0.2.9'") + OPTAX_WITH_TESTS
        path.write_text(text)
    (scratch / 'hooks.py').write_text(UNTIL_THE_TESTS)
    places = [f'--hooks={scratch}/hooks.py', f'--installpath={scratch}', f'--buildpath={scratch}', '--ignore-locks']

    def eb(mode, **env):
        env.update(EB_TESTDEPS_MODE=mode, EB_TESTDEPS_CACHE_DIR=tempfile.mkdtemp(dir=scratch))
        return timed(['eb', '--rebuild', '--use-entrypoints', path, *places], (0,), env=env)

    def collect():
        eb('off', COLLECTION_TIME=scratch / 'seconds')
        return Cost(float((scratch / 'seconds').read_text()))

    ours, stock, collection = best(3, lambda: eb('enforce'), lambda: eb('off'), collect)
    added = Cost(ours.seconds - stock.seconds, ours.megabytes)
    show('added before the tests start', added, 'pytest --collect-only', collection, 'at most 0.2, on jax')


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
