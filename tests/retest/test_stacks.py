"""`test --all` and `test --dependents` on one node."""

import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import pytest

from eb_testdeps import Code, Finding, load_record
from eb_testdeps.run import reaper
from retest.cluster import wait_for
from retest.stacks import bundle, on_lib, untested, verdicts
from support import PASSING, Site, environment_with, write

pytestmark = pytest.mark.xdist_group('stacks')
DEPENDENTS = {'above/1.0': 'passed', 'picky/1.0': 'passed', 'sound/1.0': 'passed'}
#: It waits for as long as $HOLD names a file that exists, and leaves its process id and its temporary folder there.
WAITING = """
import os, tempfile, time
def test_first(): pass
def test_waits():
    hold = os.getenv('HOLD', '')
    while os.path.exists(hold):
        open(hold, 'w').write(f'{os.getpid()} {tempfile.gettempdir()}')
        time.sleep(5)
"""


@pytest.fixture(scope='module')
def many(tmp_path_factory, stack):
    site = Site(tmp_path_factory.mktemp('stacks'), stack)
    result = site.eb(
        *on_lib(site),
        untested(site, 'waits', {'tests/test_a.py': WAITING}),
        bundle(site, 'box', good=PASSING, bad={'tests/test_a.py': 'def test_a(): assert 0'}),
        site.package(PASSING, 'skipped', test_paths=['tests'], skipsteps=['test']),
    )
    assert result.status == 0, result.text
    modules = site.folder / 'prefix/modules/all'
    write(modules, {'unloadable/1.0.lua': (modules / 'box/1.0.lua').read_text() + '\nload("gone/1")'})
    site.first = site.cli('test', '--dependents=lib/1.0', '--output=first', '--format=json')
    return site


def traced(site, tmp_path, *arguments, **env):
    """The result, and the test files that were imported."""
    trace = tmp_path / 'trace'
    trace.write_text('')
    result = site.cli('test', '--format=json', *arguments, env={'TRACE': trace, **env})
    return result, sorted(trace.read_text().split())


@pytest.mark.long
def test_dependents_are_those_that_load_it_directly_or_not(many):
    assert (many.first.status, verdicts(many.first)) == (0, DEPENDENTS)


def test_a_mistyped_name_is_refused_although_another_matches(many, tmp_path):
    result = many.cli('test', '--all', '--name=box', '--name=sond', f'--output={tmp_path}')
    assert result.status == 2
    assert "--name sond matches no installed Python package (did you mean 'sound'?)" in result.err


def test_a_swap_names_the_dependent_that_it_breaks_and_no_other(many, tmp_path):
    assert many.cli('test', '--dependents=lib/1.0', '--with=lib/2.0', f'--output={tmp_path}').status == 1
    (regression,) = many.cli('stack', tmp_path, 'first', '--format=json').json['regressions']
    assert regression['module'] == 'picky/1.0'
    assert regression['tests'] == ['tests/test_picky.py::test_a']
    assert regression['differences'] == ['lib/2.0 in place of lib/1.0']


def test_each_kind_of_trouble_is_one_line_and_nothing_is_left_behind(many, tmp_path):
    def state():
        return {path: path.stat().st_mtime_ns for path in (many.folder / 'prefix').rglob('*')}

    before, hold = state(), write(tmp_path, {'hold': ''}) / 'hold'
    names = [f'--name={name}' for name in ('waits', 'unloadable', 'lib/1.0', 'box')]
    result = many.cli('test', '--all', *names, '--time-limit=0.3', f'--output={tmp_path}/out', env={'HOLD': hold})
    lines = result.out.splitlines()
    assert [line.split()[:2] for line in lines[:5]] == [
        ['untested', 'lib/1.0:'],
        ['cancelled', 'waits/1.0:'],
        ['failed', 'box/1.0:'],
        ['bad', 'tests'],
        ['failed', 'unloadable/1.0:'],
    ]
    assert 'it cannot be loaded' in lines[4]
    assert 'time limit of 18 s' in lines[1]
    pid, scratch = hold.read_text().split()
    assert not reaper.is_alive(int(pid))
    assert not os.path.exists(scratch)
    assert state() == before


def test_a_repeated_run_tests_only_what_has_changed(many, tmp_path):
    arguments = ['--dependents=lib/1.0', '--resume=first']
    (many.installed('sound') / 'lib/python3.11/site-packages/__pycache__').mkdir()  # as a user's import leaves it
    result, ran = traced(many, tmp_path, *arguments, f'--output={tmp_path}/second')
    assert (verdicts(result), ran) == (DEPENDENTS, [])
    log = many.installed('picky') / 'easybuild/easybuild-picky-1.0-20991231.000000.log'
    log.touch()  # as a new build leaves it
    try:
        result, ran = traced(many, tmp_path, f'--resume={tmp_path}/second')
    finally:
        log.unlink()
        many.cli('test', '--resume=first')  # other tests need a run that is newer than this change
    assert (verdicts(result), ran) == (DEPENDENTS, ['test_above', 'test_picky'])


def test_a_pass_is_not_kept_for_a_run_with_other_modules(many, tmp_path):
    result, _ = traced(many, tmp_path, '--dependents=lib', '--with=lib/2.0', '--resume=first', f'--output={tmp_path}/b')
    assert verdicts(result) == {**DEPENDENTS, 'picky/1.0': 'failed'}


def test_a_sample_is_called_one_and_does_not_stand_in_for_a_whole_run(many, tmp_path):
    result = many.cli('test', '--dependents=lib/1.0', '--sample=1/80', f'--output={tmp_path}/sample')
    assert result.out.splitlines()[-1] == '3 modules: 3 passed; 3 by a sample of their tests'
    assert traced(many, tmp_path, f'--resume={tmp_path}/sample')[1] == []
    assert len(traced(many, tmp_path, '--dependents=lib/1.0', f'--resume={tmp_path}/sample')[1]) == 3


def test_a_stack_in_shards_is_green_only_with_all_of_them(many, tmp_path):
    def stack_after(number):
        many.cli(
            'test', '--dependents=lib/1.0', '--resume=first', f'--shard={number}/2', f'--output={tmp_path}/{number}'
        )
        return many.cli('stack', tmp_path, '--format=json')

    half = stack_after(2)
    assert (half.status, half.json['problems']) == (1, [f'{tmp_path}: there is no folder for shard 1/2'])
    whole = stack_after(1)
    assert (whole.status, verdicts(whole)) == (0, DEPENDENTS)


def test_a_package_that_stopped_early_is_tested_again(many, tmp_path):
    shutil.copytree(many.folder / 'first', tmp_path / 'run')
    file = tmp_path / 'run/sound/1.0/sound/testdeps-report.json'
    replace(load_record(file), verdict='failed', findings=(Finding(Code.GAVE_UP, 'error', 'all fail'),)).save(file)
    result, ran = traced(many, tmp_path, f'--resume={tmp_path}/run')
    assert (verdicts(result), ran) == (DEPENDENTS, ['test_sound'])


def test_an_interrupted_run_is_not_green_and_resumes(many, tmp_path):
    hold, output = write(tmp_path, {'hold': ''}) / 'hold', tmp_path / 'out'
    arguments = ['test', '--all', '--name=sound', '--name=waits', '--jobs=1', f'--output={output}']
    env = environment_with({**many.env, 'HOLD': hold})
    with subprocess.Popen([sys.executable, '-m', 'eb_testdeps', *arguments], env=env) as process:
        wait_for(hold.read_text)
        process.send_signal(signal.SIGTERM)
    cut = many.cli('stack', output, '--format=json')
    assert (cut.status, verdicts(cut)) == (1, {'sound/1.0': 'passed', 'waits/1.0': 'cancelled'})
    result, ran = traced(many, tmp_path, f'--resume={output}')
    assert (result.status, verdicts(result), ran) == (0, {'sound/1.0': 'passed', 'waits/1.0': 'passed'}, [])


def test_the_audit_counts_a_later_run_unless_that_had_other_modules(many, tmp_path):
    def audit(*options, **more):
        result = many.cli('audit', '--installed', '--name=skipped', '--format=json', *options, env={**env, **more})
        return result.json['tested']['skipped/1.0'], [finding['code'] for finding in result.findings]

    env = {'EB_TESTDEPS_CACHE_DIR': tmp_path / 'cache'}
    assert many.cli('test', 'skipped', '--with=lib/2.0', f'--output={tmp_path}/other', env=env).status == 0
    assert audit() == ('skipped', ['tests-skipped'])
    assert many.cli('test', 'skipped', f'--output={tmp_path}/own', env=env).status == 0
    assert audit() == ('passed', [])
    assert audit(f'--runs={tmp_path}/own', EB_TESTDEPS_CACHE_DIR=tmp_path / 'of-another-user') == ('passed', [])


def test_the_audit_warns_of_a_later_failure(many, tmp_path):
    many.cli('test', 'box', '--extension=bad', f'--output={tmp_path}')
    result = many.cli('audit', '--installed', '--name=box', '--format=json')
    assert result.json['tested']['box/1.0'] == 'failed'
    assert [each['code'] for each in result.findings if each['easyconfig'] == 'box/1.0'] == ['later-run']


@pytest.mark.parametrize(
    ('arguments', 'said'),
    [
        ([], 'pass --all or --dependents'),
        (['sound', '--all'], '--all is for many modules'),
        (['--all', '--paths', 'tests'], '--paths is for one module'),
        (['--dependents=lib/1.O'], "did you mean 'lib/1.0'"),
        (['--dependents=above'], 'no module with Python packages depends on above'),
        (['--all', '--with=absent/1'], 'absent/1 is not installed'),
        (['--all', '--output=first'], 'not empty'),
        (['--all', '--output=prefix/software/sound/1.0/out'], 'outside the installations'),
        (['--all', '--resume=sources'], 'not the output of'),
    ],
)
def test_bad_usage_is_refused(many, arguments, said):
    result = many.cli('test', *arguments)
    assert result.status == 2 and said in result.err
