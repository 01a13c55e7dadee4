"""Runs that share a folder, a module or a machine keep each other's results."""

import pytest

from eb_testdeps.record.store import locked
from retest.stacks import UNTESTED, verdicts
from support import Site, execute, write

pytestmark = pytest.mark.xdist_group('lost')
SUITE = {'tests/test_a.py': 'import toy\ndef test_ok(): pass\ndef test_bad(): assert toy.__version__ == "2.0"\n'}


@pytest.fixture(scope='module')
def red(tmp_path_factory, stack):
    site = Site(tmp_path_factory.mktemp('lost'), stack)
    site.installed_toy(SUITE, test_paths=['tests'])
    return site


def test_a_passing_part_leaves_the_failure_of_the_whole_in_the_folder(red, tmp_path):
    assert red.cli('test', 'toy', f'--output={tmp_path}').status == 1
    assert red.cli('test', 'toy', f'--output={tmp_path}', '--only=tests/test_a.py::test_ok').status == 0

    assert red.cli('stack', tmp_path).status == 1
    assert red.cli('report', tmp_path).status == 1


def test_a_second_shard_is_refused_the_folder_of_the_first(red, tmp_path):
    red.cli('test', 'toy', '--shard=1/2', f'--output={tmp_path}')
    first = (tmp_path / 'testdeps-report.json').read_text()

    second = red.cli('test', 'toy', '--shard=2/2', f'--output={tmp_path}')

    assert 'it holds shard 1/2' in second.err
    assert (tmp_path / 'testdeps-report.json').read_text() == first


def test_so_is_the_same_shard_of_another_selection(red, tmp_path):
    red.cli('test', 'toy', '--shard=1/1', f'--output={tmp_path}')

    second = red.cli('test', 'toy', '--shard=1/1', '--only=tests/test_a.py::test_ok', f'--output={tmp_path}')

    assert second.status == 2


def test_a_run_beside_the_folders_of_shards_counts_in_a_stack(red, tmp_path):
    red.cli('test', 'toy', '--shard=1/1', '--only=tests/test_a.py::test_ok', f'--output={tmp_path}/shard-1')
    red.cli('test', 'toy', f'--output={tmp_path}/whole')

    assert red.cli('stack', tmp_path).status == 1


def test_a_stack_merges_shards_whatever_their_folders_are_called(red, tmp_path):
    for number in (1, 2):
        options = [f'--shard={number}/2', '--only=tests/test_a.py::test_ok', f'--output={tmp_path}/{number}']
        red.cli('test', 'toy', *options)

    assert verdicts(red.cli('stack', tmp_path, '--format=json')) == {'toy/1.0': 'passed'}
    assert verdicts(red.cli('stack', tmp_path / '1', '--format=json')) == {'toy/1.0': 'incomplete'}


@pytest.mark.parametrize('what', ['toy', '--all'])
def test_a_run_is_refused_a_folder_that_another_is_writing_to(red, tmp_path, what):
    with locked(tmp_path):
        result = red.cli('test', what, f'--output={tmp_path}')

    assert result.status == 2
    assert 'another run is writing to it' in result.err


def test_a_full_disk_is_named(red, tmp_path):
    mount = f'mount -t tmpfs -o size=16k tmpfs {tmp_path}'
    if execute('unshare', '-rm', 'sh', '-c', mount).status != 0:
        pytest.skip('needs a mount namespace')

    script = f'{mount} && eb-testdeps test toy --output={tmp_path}/out'
    result = execute('unshare', '-rm', 'sh', '-c', script, env=red.env, cwd=red.folder)

    assert result.status == 2
    assert result.err.splitlines()[-1].startswith(f'eb-testdeps: {tmp_path}/out')


def test_an_edit_of_an_installed_file_ends_an_unchanged_pass(site):
    files = {'tests/test_a.py': 'import toy\ndef test_a(): assert toy.__version__ == "1.0"\n'}
    site.installed_toy(files, **UNTESTED)
    assert site.cli('test', '--all', '--name=toy', '--output=first').status == 0
    write(site.installed('toy'), {'lib/python3.11/site-packages/toy/__init__.py': '__version__ = "0.9"\n'})

    result = site.cli('test', '--resume=first', '--output=second', '--format=json')

    assert verdicts(result) == {'toy/1.0': 'failed'}


def test_a_module_that_cannot_be_imported_fails_although_its_tests_skip(site):
    files = {
        'tests/test_a.py': 'import pytest\npytest.importorskip("toy")\ndef test_a(): pass\n',
        'tests/test_b.py': 'def test_b(): pass\n',
    }
    site.installed_toy(files, **UNTESTED)
    write(site.installed('toy'), {'lib/python3.11/site-packages/toy/__init__.py': 'import gone\n'})

    result = site.cli('test', 'toy')

    assert result.status == 1
    assert 'gone' in result.out.splitlines()[0]


def test_a_call_without_a_test_in_any_shard_is_an_error(site):
    files = {'tests/test_a.py': 'def test_a(): pass\n', 'more/test_b.py': ''}
    site.installed_toy(files, runtest='pytest tests && pytest more')
    for number in (1, 2):
        site.cli('test', 'toy', f'--shard={number}/2', f'--output=out/shard-{number}')

    result = site.cli('report', 'out')

    assert result.status == 1
    assert '`pytest more` ran no test in any shard' in result.out


def test_each_version_of_multi_deps_is_tested_and_keeps_its_result(site):
    for version in ('1.0', '2.0'):
        site.library(version)
    files = {'tests/test_a.py': 'import lib\ndef test_a(): assert lib.VERSION == "2.0"\n'}
    paths = {'files': [], 'dirs': ['lib']}
    path = site.package(files, test_paths=['tests'], multi_deps={'lib': ['1.0', '2.0']}, sanity_check_paths=paths)
    built = site.eb(path, '--ignore-test-failure')
    assert built.status == 0, built.text

    tested = site.cli('test', 'toy', '--output=out')

    assert site.cli('stack', site.logs).status == 1
    assert site.cli('stack', site.installed('toy')).status == 1
    assert tested.status == 1
    assert 'lib/1.0' in tested.out
    assert 'lib/2.0' in tested.out
    assert site.cli('stack', 'out').status == 1
