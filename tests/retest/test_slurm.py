"""Shards and ranks on a real Slurm."""

import os
import shlex
import shutil
import sys

import pytest

from retest.cluster import Cluster, Unavailable, wait_for
from retest.stacks import on_lib, verdicts
from support import Site, first_in_ci, outcomes, write

pytestmark = pytest.mark.xdist_group('slurm')
#: The last test of each file waits for as long as $HOLD names a file that exists.
FILE = """
import os, time, pytest
@pytest.mark.parametrize('n', range(5))
def test_{0}(n): pass
def test_{0}_holds():
    hold = os.getenv('HOLD', '')
    while os.path.exists(hold + '{0}'):
        open(hold + '{0}.reached', 'w').close()
        time.sleep(0.1)
"""
RANKS = """
import os, time, pathlib
rank = int(os.getenv('OMPI_COMM_WORLD_RANK') or os.environ['SLURM_PROCID'])
def meet(name):
    pathlib.Path(f'{name}{rank}').touch()
    while not os.path.exists(f'{name}{1 - rank}'): time.sleep(0.05)
def test_both(): print('hello from', rank); meet('a')
def test_one_fails(): meet('b'); assert rank == 0, 'wrong sum'
def test_one_crashes():
    meet('c')
    if rank == 1: os.abort()
    meet('d')
def test_after(): meet('e')
def test_one_leaves_the_other_waiting():
    assert rank == 1, 'bad input'
    meet('f')
def test_last(): meet('g')
"""


@pytest.fixture(scope='module')
def cluster():
    cluster = Cluster()
    try:
        cluster.start()
        yield cluster
    except Unavailable as reason:
        pytest.skip(str(reason))
    finally:
        cluster.stop()


@pytest.fixture(scope='module')
def toy(tmp_path_factory, stack, cluster):
    """Built through `eb --job`."""
    site = Site(tmp_path_factory.mktemp('slurm'), stack)
    path = site.package({f'tests/test_{name}.py': FILE.format(name) for name in 'ab'}, test_paths=['tests'])
    result = cluster.run('eb', '--job', '--job-backend=Slurm', '--job-cores=1', path, env=site.env, cwd=site.folder)
    assert result.status == 0, result.text
    wait_for(lambda: not cluster.run('squeue', '-h').out)
    site.on_cluster = lambda *arguments, **env: cluster.run(
        sys.executable, '-m', 'eb_testdeps', *arguments, env={**site.env, **env}, cwd=site.folder
    )
    return site


def test_eb_job_uses_our_easyblock(toy):
    assert toy.cli('report', toy.installed('toy')).out.startswith('toy tests passed: 12 passed')


@pytest.mark.parametrize(
    ('end', 'state'),
    first_in_ci(
        ('scancel {}', 'CANCELLED'), ('scontrol update JobId={} EndTime=now', 'TIMEOUT'), ('node', 'NODE_FAIL')
    ),
)
def test_a_shard_that_slurm_ends_is_reported_in_slurms_words_and_resumed(toy, cluster, tmp_path, end, state):
    (tmp_path / 'holdb').touch()
    output = tmp_path / 'results'
    options = ['--slurm', '--shards=2', '--partition=main', '--time=10', '--no-wait', f'--output={output}']
    submitted = toy.on_cluster('test', 'toy/1.0', *options, HOLD=tmp_path / 'hold')
    assert submitted.status == 0, submitted.text
    wait_for((tmp_path / 'holdb.reached').exists)
    wait_for(lambda: len(cluster.run('squeue', '-h').out.splitlines()) == 1)
    job, node = cluster.run('squeue', '-h', '-o', '%i %N').out.split()
    assert 'is RUNNING' in toy.on_cluster('report', output).out
    cluster.run(
        *(end.format(job) if end != 'node' else f'scontrol update NodeName={node} State=DOWN Reason=test').split()
    )
    cluster.run('scontrol', 'update', f'NodeName={node}', 'State=RESUME')
    wait_for(lambda: not cluster.run('squeue', '-h').out)

    cut = toy.on_cluster('report', output, '--format=json')
    assert cut.status == 1 and f"Slurm's job {job} ended as {state}" in cut.findings[0]['message']
    assert outcomes(cut.json)['test_b_holds'] == 'not-run' and outcomes(cut.json)['test_a_holds'] == 'passed'

    resumed = toy.on_cluster('test', 'toy/1.0', '--slurm', f'--resume={output}', '--format=json')
    assert resumed.status == 0 and 'submitted 1 of 2 shards' in resumed.err, resumed.text
    assert outcomes(resumed.json) == outcomes(toy.cli('report', toy.installed('toy'), '--format=json').json)


def test_a_sample_reaches_the_shards(toy, tmp_path):
    options = ['--slurm', '--shards=2', '--sample=1/100000', f'--output={tmp_path}']
    result = toy.on_cluster('test', 'toy/1.0', *options)
    assert result.out.startswith('toy tests passed: 2 passed, 10 deselected [a sample of 16.7 %]'), result.text


@pytest.mark.long
def test_a_stack_runs_as_an_array_within_the_sites_limit(toy, cluster, tmp_path):
    assert toy.eb(*on_lib(toy)).status == 0
    options = ['--dependents=lib/1.0', '--with=lib/2.0', '--slurm', f'--output={tmp_path}']
    assert toy.on_cluster('test', *options, '--sbatch=--hold', '--no-wait').status == 0
    assert set(verdicts(toy.on_cluster('stack', tmp_path, '--format=json')).values()) == {'incomplete'}
    assert 'has not ended' in toy.on_cluster('test', '--slurm', f'--resume={tmp_path}').err
    cluster.run('scancel', '--user=root')
    wait_for(lambda: not cluster.run('squeue', '-h').out)
    result = toy.on_cluster('test', '--slurm', f'--resume={tmp_path}', '--sbatch=--comment=again', '--format=json')
    assert 'submitted 3 packages in 2 tasks' in result.err
    assert verdicts(result) == {'above/1.0': 'passed', 'picky/1.0': 'failed', 'sound/1.0': 'passed'}


def test_a_held_job_is_not_submitted_twice_and_runs_although_the_site_exports_nothing(toy, cluster, tmp_path):
    site = {'SBATCH_EXPORT': 'NONE', 'SQUEUE_PARTITION': 'other', 'SQUEUE_USERS': 'nobody'}
    options = ['test', 'toy/1.0', '--slurm', f'--output={tmp_path}/results']
    assert toy.on_cluster(*options, '--shards=2', '--sbatch=--hold', '--no-wait', **site).status == 0
    assert 'has not ended' in toy.on_cluster(*options, f'--resume={tmp_path}/results', **site).err
    cluster.run('scontrol', 'release', cluster.run('squeue', '-h', '-o', '%F').out.strip())
    wait_for(lambda: not cluster.run('squeue', '-h').out)
    assert toy.on_cluster('report', tmp_path / 'results', **site).out.startswith('toy tests passed: 12 passed')


@pytest.mark.long
def test_eb_job_loses_the_mode_where_nothing_is_exported_unless_the_hooks_set_it(site, cluster, tmp_path):
    def mode_of_job(*options):
        arguments = ['eb', '--job', '--job-backend=Slurm', '--job-cores=1', f'--job-eb-cmd={start}', '--rebuild']
        result = cluster.run(*arguments, *options, path, env=env, cwd=site.folder)
        assert result.status == 0, result.text
        wait_for(lambda: not cluster.run('squeue', '-h').out)
        return site.cli('report', site.installed('toy'), '--format=json').json['mode']

    path, env = site.package(runtest='pytest'), {**site.env, 'SBATCH_EXPORT': 'NONE', 'EB_TESTDEPS_MODE': 'report'}
    # A site's login scripts would find these.
    login = {
        name: {**os.environ, **site.env}.get(name, '') for name in ('PATH', 'MODULEPATH', 'LMOD_CMD', 'MODULES_CMD')
    }
    start = shlex.join(['env', *(f'{name}={value}' for name, value in login.items()), 'eb'])
    hooks = write(tmp_path, {'hooks.py': "import os; os.environ.setdefault('EB_TESTDEPS_MODE', 'report')"}) / 'hooks.py'
    assert mode_of_job() == 'enforce'
    assert 'loses this mode' in site.cli('doctor', env=env).out
    assert mode_of_job(f'--hooks={hooks}') == 'report'
    assert 'loses this mode' not in site.cli('doctor', f'--eb=--hooks={hooks}', env=env).out


def test_what_slurm_refuses_is_passed_on(toy, tmp_path):
    result = toy.on_cluster('test', 'toy/1.0', '--slurm', '--partition=nowhere', f'--output={tmp_path}/results')
    assert result.status == 2 and 'nvalid partition' in result.err


@pytest.mark.parametrize(
    'launcher', first_in_ci('mpirun --allow-run-as-root --oversubscribe -np 2', 'srun -N 2 -n 2 --kill-on-bad-exit')
)
def test_the_rank_that_failed_first_is_named(site, cluster, launcher):
    if not shutil.which(launcher.split()[0]):
        pytest.skip(f'needs {launcher.split()[0]}')
    path = site.package(
        {'tests/test_r.py': RANKS},
        test_groups={'ranks': {'paths': ['tests'], 'launcher': launcher, 'opts': '-rP'}},
        test_timeout=6,
    )
    result = cluster.run(*site.command(path), env=site.env)
    tests = {test['id'].rpartition('::')[2]: test for test in site.record['tests']}
    assert {name: (test['outcome'], test.get('message')) for name, test in tests.items()} == {
        'test_both': ('passed', None),
        'test_one_fails': ('failed', 'AssertionError: wrong sum (rank 1 failed first)'),
        'test_one_crashes': ('crashed', 'killed by SIGABRT (rank 1 failed first; rank 0 was stopped)'),
        'test_after': ('passed', None),
        'test_one_leaves_the_other_waiting': (
            'failed',
            'AssertionError: bad input (rank 0 failed first; rank 1 was left waiting)',
        ),
        'test_last': ('passed', None),
    }, result.text
    assert (
        tests['test_one_fails']['ranks'] == {'0': 'passed', '1': 'failed'} and '1-rank1.output' in site.log.read_text()
    )
    assert [f['code'] for f in site.record['findings'] if f['severity'] == 'error'] == ['tests-failed']


def test_a_shell_string_with_mpirun_is_counted_by_rank(site, cluster):
    if not shutil.which('mpirun'):
        pytest.skip('needs mpirun')
    command = 'mpirun --allow-run-as-root --oversubscribe -np 2 pytest tests -k "both or fails" || true'
    assert (
        cluster.run(*site.command(site.package({'tests/test_r.py': RANKS}, runtest=command)), env=site.env).status != 0
    )
    assert [test['ranks'] for test in site.record['tests'][:2]] == [
        {'0': 'passed', '1': 'passed'},
        {'0': 'passed', '1': 'failed'},
    ]
