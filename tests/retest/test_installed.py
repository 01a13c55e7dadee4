"""`eb-testdeps test` on one node."""

import os

import pytest

from eb_testdeps import Record, load_record
from eb_testdeps.retest.shards import split_by_file_size
from support import ABSL, PYTHON, XDIST, Site, cli, codes, outcomes, write

pytestmark = pytest.mark.xdist_group('installed')
FILE = """
import os, absl, toy, pytest
open(os.getenv('TRACE', os.devnull), 'a').write('import {0}\\n')
@pytest.mark.parametrize('n', range(10))
def test_{0}(n):
    open(os.getenv('TRACE', os.devnull), 'a').write(f'run {0}{{n}}\\n')
    if f'{0}{{n}}' == os.getenv('SKIP'): pytest.skip()
    assert 'site-packages' in toy.__file__ and f'{0}{{n}}' != os.getenv('BREAK')
"""
RULED = 'def test_mended(): pass\ndef test_broken(): assert False\n'


@pytest.fixture(scope='module')
def toy(tmp_path_factory, stack):
    site = Site(tmp_path_factory.mktemp('installed'), stack)
    files = {
        'conftest.py': '',
        'tests/test_z.py': RULED,
        **{f'tests/test_{name}.py': FILE.format(name) for name in 'abcdef'},
    }
    rules = {'tests/test_z.py::test_mended': 'old', 'tests/test_z.py::test_broken': 'still'}
    path = site.package(
        files,
        test_paths=['tests'],
        deselected_tests=rules,
        builddependencies=[XDIST, ABSL],
        test_workers=1,
        min_passed_tests=60,
    )
    shell = site.package(
        {'conftest.py': '', 'tests/test_z.py': RULED},
        'old',
        easyblock='PythonPackage',
        runtest='pytest tests --deselect tests/test_z.py::test_broken',
    )
    result = site.eb(path, shell)
    assert result.status == 0, result.text
    site.built = outcomes(site.cli('report', site.installed('toy'), '--format=json').json)
    return site


def again(toy, output, *options, module='toy/1.0', **env):
    return toy.cli('test', module, f'--output={output}', '--format=json', *options, env=env)


@pytest.mark.parametrize(
    ('test', 'number'),
    [
        ('tests/test_a.py::test_a[3]', 1),
        ('./tests/test_a.py::test_a', 10),
        ('tests/test_a.py', 10),
        ('glob:tests/test_?.py::test_?[1]', 6),
    ],
)
def test_only_takes_an_id_as_a_rule_does(toy, tmp_path, test, number):
    result = again(toy, tmp_path, f'--only={test}')
    assert (result.status, result.json['counts']['passed']) == (0, number)


@pytest.mark.parametrize('typo', ['tests/test_b.py::test_', 'tests/test_x.py'])
def test_an_id_that_matches_nothing_is_an_error_although_another_passes(toy, tmp_path, typo):
    again(toy, tmp_path, '--only=tests/test_a.py', f'--only={typo}')
    assert load_record(tmp_path).main_error.message == f"--only '{typo}' matches no test"


def test_a_later_run_has_the_same_modules_as_the_build(toy, tmp_path):
    again(toy, tmp_path, '--only=tests/test_a.py')
    assert toy.cli('compare', 'toy/1.0', tmp_path, '--format=json').json['differences']['modules'] == {}


def test_the_number_of_workers_is_put_down_to_the_option(toy, tmp_path):
    assert 'as --workers says' in again(toy, tmp_path, '--only=tests/test_a.py', '--workers=1').err


@pytest.mark.parametrize(
    ('option', 'fix'),
    [('--only=tests/test_z.py::test_mended', 'add --only-deselected'), ('--paths=tests/x.py', 'correct that path')],
)
def test_a_choice_that_runs_nothing_has_its_own_fix(toy, tmp_path, option, fix):
    again(toy, tmp_path, option)
    assert fix in load_record(tmp_path).main_error.fix


def test_shards_of_one_named_test_merge_although_one_is_empty(toy, tmp_path):
    for number in (1, 2):
        again(toy, tmp_path / f'shard-{number}', '--only=tests/test_a.py::test_a[3]', f'--shard={number}/2')
    record = load_record(tmp_path)
    assert (record.verdict, record.counts['passed']) == ('passed', 1)


@pytest.mark.parametrize('module', ['toy-1.0.eb', 'toy'])
def test_it_gives_the_builds_outcomes_and_changes_nothing(toy, tmp_path, module):
    def state():
        return {path: path.stat().st_mtime_ns for path in (toy.folder / 'prefix').rglob('*')}

    before = state()
    result = again(toy, tmp_path, module=module, PYTHONDONTWRITEBYTECODE=None)
    assert result.status == 0 and outcomes(result.json) == toy.built and state() == before
    assert result.json['environment']['imported']['path'].startswith(str(toy.installed('toy')))


def test_tests_from_another_source_even_inside_the_package(toy, tmp_path):
    files = {
        'toy/__init__.py': 'raise SystemExit("the source")',
        'toy/own_test.py': 'import toy\ndef test_own(): assert toy.__version__ == "1.0"',
    }
    result = again(toy, tmp_path / 'out', '--source', write(tmp_path / 'other', files), '--paths', 'toy')
    assert result.status == 0 and outcomes(result.json) == {'test_own': 'passed'}, result.text


def test_resume_runs_what_failed_and_then_the_tests_before_it(toy, tmp_path):
    assert again(toy, tmp_path / 'first', BREAK='c3').status == 1
    result = again(toy, tmp_path / 'second', '--resume', tmp_path / 'first', TRACE=tmp_path / 'trace')
    ran = [line.split()[1] for line in (tmp_path / 'trace').read_text().splitlines() if line.startswith('run')]
    assert ran == ['c3', *(f'{file}{number}' for file in 'abc' for number in range(10))]
    assert (
        result.status == 0
        and outcomes(result.json) == {**toy.built, 'test_c[3]': 'flaky'}
        and not codes(result.findings, 'warning')
    )


def test_a_failure_that_skips_when_resumed_is_confirmed_with_its_whole_file(toy, tmp_path):
    assert again(toy, tmp_path / 'first', '--paths', 'tests/test_c.py', BREAK='c3').status == 1
    result = again(toy, tmp_path / 'second', '--resume', tmp_path / 'first', SKIP='c3', TRACE=tmp_path / 'trace')
    assert (result.status, outcomes(result.json)['test_c[3]']) == (0, 'skipped')
    assert (tmp_path / 'trace').read_text().count('run') == 1 + 10


def test_only_deselected_says_which_rules_can_go(toy, tmp_path):
    result = again(toy, tmp_path / 'a', '--only-deselected')
    assert outcomes(result.json) == {'test_mended': 'passed', 'test_broken': 'failed'}
    assert {f['code']: f['message'].split()[0] for f in result.findings if f['code'].startswith('rule')} == {
        'rule-can-go': 'tests/test_z.py::test_mended',
        'rule-needed': 'tests/test_z.py::test_broken',
    }
    assert outcomes(again(toy, tmp_path / 'b', '--only-deselected', module='old').json) == {'test_broken': 'failed'}


def test_shards(toy, tmp_path):
    for number in (1, 2, 3):
        result = again(
            toy,
            tmp_path / f'all/shard-{number}',
            f'--shard={number}/3',
            '--durations',
            toy.installed('toy'),
            TRACE=tmp_path / f'trace{number}',
        )
        assert result.status == 0, result.text
    lines = [(tmp_path / f'trace{number}').read_text().splitlines() for number in (1, 2, 3)]
    assert sum(line.startswith('run') for trace in lines for line in trace) == 60
    assert sum(line.startswith('import') for trace in lines for line in trace) <= 6 + 2
    merged = toy.cli('report', tmp_path / 'all', '--format=json')
    assert merged.status == 0 and outcomes(merged.json) == toy.built and not codes(merged.findings, 'warning')

    one, two, three = sorted((tmp_path / 'all').iterdir())
    again(toy, tmp_path / 'foreign', '--shard=3/3', '--source', write(tmp_path / 'other', {'tests/test_a.py': RULED}))
    for runs, said in (
        ([one, three], 'shard 2 of 3 left no record'),
        ([one, two, two, three], 'shard 2 is given twice'),
        ([one, two, tmp_path / 'foreign'], 'of another build'),
    ):
        result = toy.cli('report', *runs)
        assert result.status == 1 and said in result.out.splitlines()[0]

    (two / 'testdeps-report.json').unlink()
    result = again(toy, tmp_path / 'rest', '--resume', tmp_path / 'all', TRACE=tmp_path / 'trace')
    assert result.status == 0 and outcomes(result.json) == toy.built
    assert [line for line in (tmp_path / 'trace').read_text().splitlines() if 'run' in line] == [
        line for line in lines[1] if 'run' in line
    ]


def test_a_run_keeps_its_choice_of_tests(toy, tmp_path):
    assert again(toy, tmp_path / 'part', '--paths', 'tests/test_b.py', BREAK='b1').status == 1
    resumed = again(toy, tmp_path / 'again', '--resume', tmp_path / 'part')
    assert len(resumed.json['tests']) == 10 and not codes(resumed.findings, 'warning')
    assert 'with other paths' in toy.cli('report', tmp_path / 'again').out.splitlines()[0]
    assert again(toy, tmp_path / 'x', '--resume', tmp_path / 'part', '--paths', 'tests').status == 2
    assert again(toy, tmp_path / 'x', '--resume', tmp_path / 'part', '--slurm', module='old').status == 2
    again(toy, tmp_path / 'mixed/shard-1', '--shard=1/2', '--only-deselected')
    again(toy, tmp_path / 'mixed/shard-2', '--shard=2/2')
    assert 'of another selection of tests' in toy.cli('report', tmp_path / 'mixed').out


def test_shards_of_an_earlier_release_go_on_with_its_split(toy, tmp_path):
    sizes = {f'tests/test_{name}.py': len(FILE.format(name).lstrip()) for name in 'abcdef'}
    split = split_by_file_size({**sizes, 'tests/test_z.py': len(RULED)}, 2)
    whole = load_record(toy.installed('toy'))
    for number in (1, 2):
        (tmp_path / f'shard-{number}').mkdir()
    begun = {'shard': 1, 'of': 2, 'split': split.digest}
    for scope in (begun, {'shard': 2, 'of': 2}):
        Record('toy', module=whole.module, scope=scope).save(tmp_path / f'shard-{scope["shard"]}/testdeps-report.json')
    for number in (2, 1):
        record = again(toy, tmp_path / f'shard-{number}', f'--shard={number}/2', f'--resume={tmp_path}').json
        assert record['scope']['split'] == split.digest
    assert load_record(tmp_path).counts == whole.counts


def test_a_sample_says_so_and_is_the_same_in_shards(toy, tmp_path):
    sample = again(toy, tmp_path / 'one', '--sample=20%')
    assert (sample.status, sample.json['selection']['sample']) == (0, 0.2)
    assert 6 <= sample.json['counts']['passed'] < 25
    share = 100 * sample.json['counts']['passed'] / 60
    assert toy.cli('report', tmp_path / 'one').out.splitlines()[0].endswith(f'[a sample of {share:.3g} %]')
    for number in (1, 2):
        options = ['--sample=1/5', f'--shard={number}/2', f'--durations={tmp_path}/one']
        again(toy, tmp_path / f'all/shard-{number}', *options)
    merged = toy.cli('report', tmp_path / 'all', '--format=json')
    assert (merged.status, outcomes(merged.json)) == (0, outcomes(sample.json))
    compared = toy.cli('compare', toy.installed('toy'), tmp_path / 'one').out
    assert 'newly' not in compared
    assert "of the first run's 62 tests" in compared


def test_shards_of_a_shell_string(toy, tmp_path):
    for number in (1, 2, 3):
        assert again(toy, tmp_path / f'shard-{number}', f'--shard={number}/3', module='old').status == 0
    assert outcomes(toy.cli('report', tmp_path, '--format=json').json) == {
        'test_mended': 'passed',
        'test_broken': 'deselected',
    }


@pytest.mark.parametrize(
    ('options', 'said'),
    [
        (['toy/2.0'], "did you mean 'toy/1.0'"),
        (['toy', '--shard=0/2'], '1 <= I <= N'),
        (['toy', '--with=absent/1'], 'toy/1.0: it cannot be loaded with absent/1: '),
        (['toy', '--with=toy/2'], 'which is what is tested'),
        *((['toy', f'--sample={text}'], 'expected a fraction') for text in ('0', '80', '1/0', '1.2.3', 'nan')),
        (['toy', '--shards=2'], 'needs --slurm'),
        (['toy', '--source=gone'], 'gone: the source is not found'),
    ],
)
def test_bad_usage(toy, options, said):
    result = toy.cli('test', *options)
    assert result.status == 2 and said in result.err


@pytest.mark.parametrize('option', ['--workers', '--shards'])
def test_a_count_of_zero_gets_a_message_about_counts(option):
    result = cli('test', 'toy', option, '0')
    assert f"argument {option}: expected a number from 1 to 10000, not '0'" in result.err


def test_a_run_on_slurm_is_resumed_with_its_options_and_only_once_it_has_ended(toy, tmp_path):
    def submit(*options, state):
        env = {'PATH': f'{tmp_path}/bin:{os.environ["PATH"]}', 'STATE': state}
        return toy.cli('test', 'toy/1.0', '--slurm', '--no-wait', *options, env=env)

    stand_ins = {'sbatch': f'echo "$*" >{tmp_path}/asked; echo 7', 'squeue': 'echo "7_1|$STATE"', 'sacct': 'exit 1'}
    write(tmp_path, {f'bin/{name}': f'#!/bin/sh\n{text}\n' for name, text in stand_ins.items()})
    submit('--partition=a', '--time=5', '--sbatch=-N 2', f'--output={tmp_path}/a', state='')

    assert 'job 7_1 has not ended' in submit(f'--resume={tmp_path}/a', f'--output={tmp_path}/b', state='RUNNING').err
    assert submit(f'--resume={tmp_path}/a', '--time=60', '--gpus=2', state='TIMEOUT').status == 0
    assert ' --partition=a --time=60 --gpus=2 --nodes=1 -N 2 ' in (tmp_path / 'asked').read_text()


@pytest.mark.parametrize('loaded_by', ['caller', 'login'])
def test_an_unrelated_module_does_not_reach_a_job_to_which_nothing_is_exported(site, loaded_by):
    tests = """
        import os, shutil
        def test_path(): assert not shutil.which('frob')
        def test_variable(): assert 'FROB' not in os.environ
        """
    site.installed_toy({'tests/test_a.py': tests}, test_paths=['tests'])
    tool = os.environ.get('LMOD_CMD') or os.environ['MODULES_CMD']
    login = f'eval "$({tool} bash load frob)"' if loaded_by == 'login' else ':'
    kept = 'MODULEPATH="$MODULEPATH" LMOD_CMD="$LMOD_CMD" MODULES_CMD="$MODULES_CMD"'
    job = f"env -i {kept} PATH=/usr/bin:/bin SLURM_ARRAY_TASK_ID=1 bash -c '{login}; $0'"
    files = {
        'prefix/modules/all/frob/1': f'#%Module\nprepend-path PATH {site.folder}/frob/bin\nsetenv FROB 1\n',
        'frob/bin/frob': '#!/bin/sh\n',
        'bin/sbatch': f'#!/bin/bash\n{job} "${{@: -1}}" >&2\necho 7\n',
        'bin/squeue': '#!/bin/sh\necho "7_1|COMPLETED"\n',
    }
    write(site.folder, files)
    site.env['PATH'] = f'{site.folder}/bin:{os.environ["PATH"]}'
    callers_module = 'frob' if loaded_by == 'caller' else 'Python'

    result = site.with_modules(callers_module, 'eb-testdeps', 'test', 'toy/1.0', '--slurm', '--output=results')

    assert 'toy tests passed: 2 passed' in result.out, result.text


@pytest.fixture
def other_absl(toy, tmp_path):
    """A module path with another absl-py, which leaves a mark when it is imported."""
    files = {
        'modules/absl-py/9': f'#%Module\nconflict absl-py\nprepend-path PYTHONPATH {tmp_path}/lib',
        'lib/absl/__init__.py': f'open("{tmp_path}/imported", "w")',
    }
    write(tmp_path, files)
    return f'{tmp_path}/modules:{toy.env["MODULEPATH"]}'


def test_with_swaps_a_module_and_the_report_says_so(toy, tmp_path, other_absl):
    result = toy.cli('test', 'toy', '--with=absl-py/9', f'--output={tmp_path}/out', env={'MODULEPATH': other_absl})
    assert result.out.startswith('toy tests passed: 60 passed, 2 deselected [with absl-py/9]\n'), result.text
    assert (tmp_path / 'imported').exists()
    assert 'not be loaded' not in (tmp_path / 'out/testdeps-report.json').read_text()


def test_an_edited_runtime_dependency_is_honoured_or_refused(toy, tmp_path, other_absl):
    def test_with(dependencies):
        text = (toy.recipes / 'toy-1.0.eb').read_text() + f'dependencies = {dependencies}\n'
        path = write(tmp_path, {'toy-1.0.eb': text.replace(f', {ABSL}', '')}) / 'toy-1.0.eb'
        return again(toy, tmp_path / 'out', module=path, MODULEPATH=other_absl)

    assert test_with([PYTHON, ('absl-py', '9')]).json['swapped_modules'] == ['absl-py/9']
    assert (tmp_path / 'imported').exists()
    assert 'it no longer depends on Python, but the installed module does' in test_with([]).err


def test_the_report_says_that_a_build_command_is_not_repeated(site):
    files = {'tests/test_a.py': 'def test_a(): open("made")'}
    path = site.package(files, runtest='pytest tests', buildcmd='touch made', preinstallopts='export A=1 && ')
    assert site.eb(path).status == 0

    assert 'without running buildcmd in it' in site.cli('test', 'toy').out
