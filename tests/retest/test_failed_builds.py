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
    assert (tmp_path / 'trace').read_text() == 'xx'  # the failure has passed behind the test before it
    assert not list(site.folder.glob('prefix/modules/all/toy/*'))
    shutil.rmtree(site.folder / 'prefix/build')
    assert 'failed build are gone' in execute('bash', '-c', next_command(built), env=env, cwd=tmp_path).err


def test_a_bundle_keeps_its_earlier_extensions_and_takes_a_module_that_it_lacked(site, tmp_path):
    sdist(site.sources, 'early', {})
    files = {'tests/test_a.py': 'import early\ndef test_a(): import absl\n'}
    options = {'easyblock': 'PytestPackage', 'runtest': 'python -m pytest tests'}
    assert site.eb(site.bundle(files, 'toy', options, before=[('early', '1.0')])).status != 0

    result = site.cli('test', 'toy/1.0', '--with=absl-py/2.4.0-pypi', f'--output={tmp_path}/out')

    assert result.out.startswith('toy tests passed: 1 passed [with absl-py/2.4.0-pypi; on a failed build'), result.text


def test_the_fresh_source_has_what_the_build_made_in_its_own_and_nothing_that_the_tests_made(site):
    suite = """
        import os
        def test_built(): open('toy/compiled.so')
        def test_fresh(): open('left-over', 'x')
        def test_mends(): assert not os.getenv('BREAK')
        """
    path = site.package({'tests/test_a.py': suite}, runtest='pytest tests', buildcmd='touch toy/compiled.so')
    site.eb(path, env={'BREAK': '1'})

    result = site.cli('test', 'toy/1.0')

    assert result.out.startswith('toy tests passed: 3 passed'), result.text


def test_a_second_source_is_unpacked_too(site):
    sdist(site.sources, 'data', {'table.csv': ''})
    path = site.package({'tests/test_a.py': 'def test_a(): open("../data-1.0/table.csv")'}, runtest='pytest tests')
    path.write_text(path.read_text() + "sources.append('data-1.0.tar.gz')\n")
    assert site.eb(path).status == 0

    result = site.cli('test', 'toy/1.0')

    assert result.status == 0, result.text


def test_a_failed_build_is_tested_in_a_fresh_source_and_never_in_place_of_another(site, tmp_path):
    suite = 'def test_reads(): open("left-over")\ndef test_writes(): open("left-over", "x")\n'
    path = site.package({'tests/test_a.py': suite}, runtest='mkdir run && cd run && pytest ../tests')
    site.eb(path)
    first = shutil.copy(site.logs / 'testdeps-report.json', tmp_path / 'first.json')
    # Only the build knew where the modules are.
    resumed = site.cli('test', path, f'--resume={first}', '--format=json', env={'MODULEPATH': tmp_path})
    assert outcomes(resumed.json) == {'test_reads': 'failed', 'test_writes': 'passed'}

    path.write_text(path.read_text() + "modextravars = {'A': '1'}\n")
    assert 'the build that is tested lacks the edits to modextravars' in site.cli('test', path).out
    site.eb(path)
    assert 'that run tested another build' in site.cli('test', path, f'--resume={first}').err
