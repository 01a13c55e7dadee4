"""`eb-testdeps test` on what a build has left that failed in its tests."""

import shutil

from support import execute, outcomes, sdist

SUITE = """
import os, toy
def test_stays(): open(os.environ['TRACE'], 'a').write('x')
def test_mends(): assert not os.getenv('BREAK')
def test_build(): assert 'site-packages' in toy.__file__
"""


def next_command(result):
    return result.out.partition('to test again without building: ')[2].partition('\n')[0]


def test_the_command_in_a_red_report_resumes_the_build_until_its_files_are_gone(site, tmp_path):
    env = {**site.env, 'TRACE': tmp_path / 'trace'}
    built = site.eb(site.package({'tests/test_a.py': SUITE}, test_paths=['tests']), env={**env, 'BREAK': '1'})

    resumed = execute('bash', '-c', f'{next_command(built)} --format=json', env=env, cwd=tmp_path)

    assert outcomes(resumed.json) == {'test_stays': 'passed', 'test_mends': 'flaky', 'test_build': 'passed'}
    assert (tmp_path / 'trace').read_text() == 'x'
    assert not list(site.folder.glob('prefix/modules/all/toy/*'))
    shutil.rmtree(site.folder / 'prefix/build')
    assert 'failed build are gone' in execute('bash', '-c', next_command(built), env=env, cwd=tmp_path).err


def test_a_bundle_keeps_its_earlier_extensions_and_takes_a_module_that_it_lacked(site, tmp_path):
    sdist(site.sources, 'early', {})
    files = {'tests/test_a.py': 'import early\ndef test_a(): import absl\n'}
    options = {'easyblock': 'PytestPackage', 'runtest': 'python -m pytest tests'}
    assert site.eb(site.bundle(files, 'toy', options, before=[('early', '1.0')])).status != 0

    result = site.cli('test', 'toy/1.0', '--with=absl-py/2.4.0-pypi', f'--output={tmp_path}/out')

    assert result.out.startswith('toy tests passed: 1 passed [with absl-py/2.4.0-pypi]'), result.text
