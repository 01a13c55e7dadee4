"""Run the benchmarks, each beside its peer, and print the ratios. Use `make benchmark`, on an idle machine."""

import argparse
import functools
import os
import random
import shutil
import sys
import tempfile
from pathlib import Path

from counted import counted
from limits import limits
from measure import FIVE_MINUTES, OURS, UPSTREAM, Cost, best, module_tool, optax, peer_folder, show, timed, with_modules
from mutation import bundle, mutation
from overhead import build, ledger, scale, start
from pollution import failures, triage
from sharding import balance, shards
from stacks import stack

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


def check(scratch, options):
    """The targets are for `--static` on a tree of jax's size. Without that option, pytest collects the suite.

    It takes the tests of optax unless --tree, --paths and --python name others; PyPI lacks jax's. A cold check has only
    the index of the easyconfigs, while the peer has pytest's cache of rewritten files.
    """
    root, env = (options.tree, {}) if options.tree else optax(scratch)
    python, paths = options.python or env['EBROOTPYTHON'] + '/bin/python', options.paths or ' '.join(FIVE_MINUTES)
    ours = [*OURS, 'check', root, f'--python={python}', f'--command=python -m pytest {paths}']
    with_deptry = {'PYTHONPATH': peer_folder('deptry')}

    def run(cold, *flags):
        """The index of the easyconfigs is built once for a site, so it stays."""
        for path in (scratch / 'cache').glob('*') if cold else ():
            if not path.name.startswith('easyconfigs-'):
                path.unlink()
        return timed([*ours, *flags], (0,), env={**env, 'EB_TESTDEPS_CACHE_DIR': scratch / 'cache'})

    collect = [python, '-m', 'pytest', '--collect-only', '-q', *paths.split()]
    whole, cold, collection = best(
        3, lambda: run(True), lambda: run(True, '--static'), lambda: timed(collect, (0, 1, 2), env=env, cwd=root)
    )
    show('cold check', whole, 'pytest --collect-only', collection, 'none')
    show('cold check --static', cold, 'pytest --collect-only', collection, 'at most 0.2, on jax')
    deptry = [sys.executable, '-m', 'deptry', '.', '--exclude=^$', '--requirements-files', scratch / 'none.txt']
    (scratch / 'none.txt').touch()
    warm, peer = best(5, lambda: run(False, '--static'), lambda: timed(deptry, env=with_deptry, cwd=root))
    show('repeated check --static', warm, 'deptry', peer, 'at most 1, on jax')


def collection(scratch, options):
    """The time of `EasyConfig` is scaled up from a seeded sample of 300 files."""
    files = sorted(path for path in UPSTREAM.glob('?/*/*.eb'))
    timed(
        [sys.executable, '-c', PARSE_SAMPLE, scratch / 'seconds', *random.Random(0).sample(files, 300)], statuses=(0,)
    )
    parsing = Cost(float((scratch / 'seconds').read_text()) / 300 * len(files))
    peer, env = f'EasyConfig ({len(files):,} files, from a sample of 300)', {'EASYBUILD_ROBOT_PATHS': UPSTREAM}
    env['EASYBUILD_SOURCEPATH'] = scratch / 'no-sources'  # a source path would hold a copy of the index
    provides = functools.partial(
        timed, [*OURS, 'provides', 'absl'], env={**env, 'EB_TESTDEPS_CACHE_DIR': scratch / 'index'}
    )
    show('cold index', provides(), peer, parsing, 'at most 0.05, under 300 MB')
    warm, search = best(15, provides, lambda: timed(['eb', '--search', 'absl'], env=env))
    show('warm provides', warm, 'eb --search', search, 'at most 0.8')
    audit = timed([*OURS, 'audit', UPSTREAM], env={**env, 'EB_TESTDEPS_CACHE_DIR': scratch / 'audit'})
    show('cold audit', audit, peer, parsing, 'at most 0.2, under 1 GB')
    on_one_core = ['taskset', '-c', min(os.sched_getaffinity(0)), *OURS, 'audit', UPSTREAM]
    alone = timed(on_one_core, env={**env, 'EB_TESTDEPS_CACHE_DIR': scratch / 'alone'})
    show(f'cold audit on {len(os.sched_getaffinity(0))} cores', audit, 'on one', alone)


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
    """Each module loads the demo's Python, and has one package. The peer's time is scaled up from 50 modules."""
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


BENCHMARKS = {
    function.__name__: function
    for function in (
        check,
        limits,
        collection,
        ledger,
        build,
        start,
        scale,
        explain,
        installed,
        shards,
        balance,
        stack,
        triage,
        failures,
        counted,
        bundle,
        mutation,
    )
}

if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('names', nargs='*', help=f'of: {", ".join(BENCHMARKS)} (default: all)')
    parser.add_argument('--tree', help='for check: another source tree than that of optax')
    parser.add_argument('--paths', help='its test paths')
    parser.add_argument('--python', help='a Python that can collect them')
    parser.add_argument('--easyconfig', type=Path, help='for start: another one than that of optax')
    parser.add_argument('--durations', type=Path, help='for balance: the run whose durations to split')
    parser.add_argument('--seed', type=int, default=2, help='for mutation: odd seeds were used for tuning')
    parser.add_argument('--recipes', type=int, default=200, help='for mutation: how many to draw')
    arguments = parser.parse_args()
    for name in arguments.names or BENCHMARKS:
        scratch = Path(tempfile.mkdtemp(prefix='benchmark-'))
        try:
            BENCHMARKS[name](scratch, arguments)
        finally:
            shutil.rmtree(scratch)
