"""Run the benchmarks, each beside its peer, and print the ratios. Use `make benchmark`, on an idle machine."""

import argparse
import functools
import io
import json
import os
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

from counted import counted
from measure import OURS, UPSTREAM, WORK, Cost, best, module_tool, peer_folder, show, start, timed, with_modules
from pollution import triage
from stacks import stack

from eb_testdeps.needs.archive import unpack
from eb_testdeps.record.model import Record
from eb_testdeps.retest.runs import open_run
from eb_testdeps.retest.shards import split_suite
from eb_testdeps.run.job import Console, Job
from eb_testdeps.run.progress import Progress
from eb_testdeps.run.step import run_job
from eb_testdeps.settings import Settings

PARSE_SAMPLE = """
import sys, time
from easybuild.tools.options import set_up_configuration
set_up_configuration(['--fetch'], silent=True)
from easybuild.framework.easyconfig.easyconfig import EasyConfig
began = time.perf_counter()
for path in sys.argv[2:]:
    EasyConfig(path, validate=False)
open(sys.argv[1], 'w').write(str(time.perf_counter() - began))
"""


def optax(scratch):
    env = with_modules('optax', 'pytest-xdist')
    return unpack(str(next((WORK / 'easybuild/sources').glob('optax-*.tar.gz'))), tempfile.mkdtemp(dir=scratch)), env


def check(scratch, options):
    root, env = (options.tree, {}) if options.tree else optax(scratch)
    python, paths = options.python or env['EBROOTPYTHON'] + '/bin/python', options.paths or 'optax'
    ours = [*OURS, 'check', root, f'--python={python}', f'--command=python -m pytest {paths}']
    with_deptry = {'PYTHONPATH': peer_folder('deptry')}

    def run(cold):
        for path in (scratch / 'cache').glob('imports-*') if cold else ():
            path.unlink()
        return timed(ours, env={**env, 'EB_TESTDEPS_CACHE_DIR': scratch / 'cache'})

    collect = [python, '-m', 'pytest', '--collect-only', '-q', *paths.split()]
    cold, collection = best(2, lambda: run(True), lambda: timed(collect, (0, 1, 2), env=env, cwd=root))
    show('cold check', cold, 'pytest --collect-only', collection, 'at most 0.2, on jax')
    deptry = [sys.executable, '-m', 'deptry', '.', '--exclude=^$', '--requirements-files', scratch / 'none.txt']
    (scratch / 'none.txt').touch()
    warm, peer = best(5, lambda: run(False), lambda: timed(deptry, env=with_deptry, cwd=root))
    show('repeated check', warm, 'deptry', peer, 'at most 1')


def collection(scratch, options):
    files = sorted(path for path in UPSTREAM.glob('?/*/*.eb'))
    timed(
        [sys.executable, '-c', PARSE_SAMPLE, scratch / 'seconds', *random.Random(0).sample(files, 300)], statuses=(0,)
    )
    parsing = Cost(float((scratch / 'seconds').read_text()) / 300 * len(files))
    peer, env = f'EasyConfig ({len(files):,} files, from a sample of 300)', {'EASYBUILD_ROBOT_PATHS': UPSTREAM}
    provides = functools.partial(
        timed, [*OURS, 'provides', 'absl'], env={**env, 'EB_TESTDEPS_CACHE_DIR': scratch / 'index'}
    )
    show('cold index', provides(), peer, parsing, 'at most 0.05, under 300 MB')
    warm, search = best(7, provides, lambda: timed(['eb', '--search', 'absl'], env=env))
    show('warm provides', warm, 'eb --search', search, 'at most 1')
    audit = timed([*OURS, 'audit', UPSTREAM], env={**env, 'EB_TESTDEPS_CACHE_DIR': scratch / 'audit'})
    show('cold audit', audit, peer, parsing, 'at most 0.2, under 1 GB')


def _under_ledger(root, env, command):
    """The whole step but the check, whose cost is measured apart and does not grow with the number of tests."""
    with tempfile.TemporaryDirectory() as folder:
        job = Job(
            Record('x', ledger=folder), Settings(command), env['EBROOTPYTHON'] + '/bin/python', str(root), env, 'x'
        )
        saved = []

        def save(record):
            record.save(Path(folder, 'record.json'))
            saved.append(time.perf_counter())

        record, _ = run_job(job, Console(print, Progress(io.StringIO(), str), save))
        assert record.is_green, record.findings
        return Cost(saved[-1] - saved[0])


def _empty_tests(folder, count):
    folder.mkdir()
    for number in range(count // 1000):
        (folder / f'test_{number}.py').write_text(
            'import pytest\n@pytest.mark.parametrize("n", range(1000))\ndef test(n): pass\n'
        )
    return folder


def ledger(scratch, options):
    real, env = optax(scratch)
    env.pop('PYTHONDONTWRITEBYTECODE', None)
    suites = [
        ('optax/schedules', real, 'optax/schedules', 1.03),
        ('20,000 empty tests', _empty_tests(scratch / 'empty', 20_000), '.', 1.15),
    ]
    for name, root, path, target in suites:
        command = f'python -m pytest -q -p no:cacheprovider {path}'
        bare = functools.partial(timed, ['bash', '-c', f'{command} >{scratch}/output'], env=env, cwd=root)
        ours, peer = best(4, functools.partial(_under_ledger, root, env, command), bare)
        show(f'ledger, {name}', ours, 'bare pytest', peer, f'at most {target}')


def scale(scratch, options):
    """pytest is most of the whole, so our own process is also measured alone."""
    env, costs = with_modules('pytest'), {}
    for count in (60_000, 600_000):
        root, out = _empty_tests(scratch / str(count), count), scratch / f'{count}.json'
        script = (
            'import json, resource, sys, run; run._under_ledger(sys.argv[1], dict(run.os.environ), '
            '"pytest -q -p no:cacheprovider");'
            'usage = resource.getrusage(resource.RUSAGE_SELF); json.dump([usage.ru_utime + usage.ru_stime, '
            'usage.ru_maxrss / 1024], open(sys.argv[2], "w"))'
        )
        whole = timed([sys.executable, '-c', script, root, out], (0,), env=env, cwd=Path(__file__).parent)
        costs[count] = whole, Cost(*json.loads(out.read_text()))
    for what, small, large in zip(('the whole run', 'our process, CPU time'), *costs.values()):
        show(f'600,000 tests, {what}', large, f'60,000 ({small.megabytes:.0f} MB)', small, 'about 10')


def explain(scratch, options):
    section = (
        '____ ERROR collecting tests/a_test.py ____\n'
        + 'tests/a_test.py:21: in <module>\n    from absl import app\n' * 10
    )
    section += "E   ModuleNotFoundError: No module named 'absl'\n"
    with open(scratch / 'log', 'w') as log:
        for _ in range(10**9 // len(section) // 1000):
            log.write(section * 1000)
    peer = timed([sys.executable, '-c', 'import sys; sum(1 for _ in open(sys.argv[1]))', scratch / 'log'])
    show(
        'explain, 1 GB',
        timed([*OURS, 'explain', scratch / 'log']),
        'counting its lines in Python',
        peer,
        'under 200 MB',
    )


def installed(scratch, options):
    """Each module loads the demo's Python, and has one package."""
    with_modules('Python')
    for count in (200, 2000):
        prefix = scratch / f'site{count}'
        for number in range(count):
            root = prefix / f'software/m{number}'
            metadata = root / f'lib/python3.11/site-packages/m{number}-1.dist-info/METADATA'
            module = prefix / f'modules/all/m{number}/1'
            for path in (metadata, module):
                path.parent.mkdir(parents=True)
            metadata.write_text(f'Name: m{number}\nVersion: 1\nRequires-Dist: packaging\n')
            module.write_text(
                f'#%Module\nset root {root}\nmodule load Python/3.11-pypi\n'
                f'prepend-path PYTHONPATH {metadata.parent.parent}\n'
            )
        env = {'EASYBUILD_PREFIX': prefix, 'MODULEPATH': f'{prefix}/modules/all:{os.environ["MODULEPATH"]}'}
        loads = timed(['bash', '-ec', f'for n in {{0..49}}; do {module_tool()} bash load m$n/1; done'], (0,), env=env)
        ours = timed([*OURS, 'audit', '--installed', '--name=m[0-9]*'], (0,), env=env)
        show(
            f'audit of {count:,} modules',
            ours,
            'loading each in turn (from a sample of 50)',
            Cost(loads.seconds / 50 * count),
        )


def shards(scratch, options):
    with_modules('optax', 'pytest-xdist')
    paths = ['optax/schedules', 'optax/projections', 'optax/tree_utils', 'optax/transforms/_accumulation_test.py']
    test = [*OURS, 'test', 'optax', '--workers=1', '--paths', *paths]
    cpus = sorted(os.sched_getaffinity(0))
    one = timed(['taskset', '-c', cpus[0], *test, f'--output={scratch}/one'])
    began = time.perf_counter()
    options_of = [[f'--shard={n}/2', f'--durations={scratch}/one', f'--output={scratch}/two/shard-{n}'] for n in (1, 2)]
    for process in [start(['taskset', '-c', cpu, *test, *own]) for cpu, own in zip(cpus, options_of)]:
        process.wait()
    show('2 shards, a core each', Cost(time.perf_counter() - began), '1 shard on one core', one, 'at most 0.588')
    record, merged = open_run([scratch / 'one']), open_run([scratch / 'two'])
    assert record.counts == merged.counts and record.counts['passed'], (record.counts, merged.counts)
    tests = open_run([options.durations]).tests if options.durations else record.tests
    for count in (2, 4, 8, 16, 32, 64):
        split, loads = split_suite({test.file: 1 for test in tests}, count, tests), [0.0] * count
        for result in tests:
            loads[min(split.shards_of(result)) - 1] += result.seconds
        floor = max(1, max(result.seconds for result in tests) / (sum(loads) / count))
        print(
            f'simulation, {len(tests):,} tests in {count} shards: '
            f'slowest / mean {max(loads) * count / sum(loads):.2f} (no split can beat {floor:.2f})'
        )


BENCHMARKS = {
    function.__name__: function
    for function in (check, collection, ledger, scale, explain, installed, shards, stack, triage, counted)
}

if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('names', nargs='*', help=f'of: {", ".join(BENCHMARKS)} (default: all)')
    parser.add_argument('--tree', help='for check: another source tree than that of optax')
    parser.add_argument('--paths', help='its test paths')
    parser.add_argument('--python', help='a Python that can collect them')
    parser.add_argument('--durations', type=Path, help='for the simulation of shards: another record')
    arguments = parser.parse_args()
    for name in arguments.names or BENCHMARKS:
        scratch = Path(tempfile.mkdtemp(prefix='benchmark-'))
        try:
            BENCHMARKS[name](scratch, arguments)
        finally:
            shutil.rmtree(scratch)
