"""`eb-testdeps triage` on builds of the real eb and on installed modules, with failures whose causes are known."""

import json
import shutil
import textwrap

import pytest

from support import PYTHON, XDIST, execute

#: Each call of `count(name)` gives the next number, over all processes and copies of the source.
COUNTING = """
import os, sys, time
import pytest
def count(name):
    with open(os.path.join(FOLDER, name), 'a') as file:
        file.write('x')
        return file.tell()
"""


def with_counting(site, files):
    counting = COUNTING.replace('FOLDER', repr(str(site.folder)))
    return {name: counting + textwrap.dedent(text) if name.endswith('.py') else text for name, text in files.items()}


def failed(site, files, env=None, **parameters):
    """Build, and fail."""
    result = site.eb(site.package(with_counting(site, files), **{'test_paths': ['tests'], **parameters}), env=env)
    assert 'to learn why they fail: eb-testdeps triage' in result.out, result.text


def failed_later(site, files, **parameters):
    """Test an installed module, and fail. That is cheaper than a build. The run is in the folder `run`."""
    site.installed_toy(with_counting(site, files), **{'test_paths': ['tests'], **parameters})
    result = site.cli('test', 'toy', '--output=run')
    assert result.status == 1, result.text


def triage(site, run='toy/1.0', *options):
    result = site.cli('triage', run, '--format=json', *options)
    return {each['id'].rpartition('::')[2]: each for each in result.json['triage']}


def fillers(number):
    return f'@pytest.mark.parametrize("n", range({number}))\ndef test_filler(n): count("fillers")\n'


def test_flaky_real_and_environment_are_told_apart_and_the_output_is_a_run(site):
    suite = """
        def test_now_and_then(): assert count('flaky') % 2 == 0
        def test_once(): assert count('once') > 1
        def test_wrong(): assert 1 + 1 == 3
        def test_shell(): assert 'OMP_PROC_BIND' not in os.environ
        def test_recipe(): assert os.environ['NEEDED'] and 'HARMFUL' not in os.environ
        """
    failed(site, {'tests/test_a.py': suite}, {'OMP_PROC_BIND': 'true'}, test_env={'NEEDED': 1, 'HARMFUL': 1})

    found = triage(site, 'toy/1.0', '--output=out')

    kinds = {name: (each['kind'], each.get('variables')) for name, each in found.items()}
    assert kinds == {
        'test_now_and_then': ('flaky', None),
        'test_once': ('unknown', None),
        'test_wrong': ('real', None),
        'test_shell': ('environment', ['OMP_PROC_BIND']),
        'test_recipe': ('environment', ['HARMFUL']),
    }
    assert found['test_now_and_then']['evidence'] == 'it failed in 2 of 5 tries'
    assert 'it failed in the run, and in none of' in found['test_once']['evidence']
    shown = execute('bash', '-c', found['test_wrong']['command'], env=site.env, cwd=site.folder)
    assert (shown.status, '1 x failed: assert (1 + 1) == 3' in shown.out) == (1, True), shown.text
    assert site.cli('report', 'out', '--format=json').json['triage'] == list(found.values())
    assert '- **real:** `tests/test_a.py::test_wrong`' in site.cli('report', 'out', '--format=markdown').out


def test_the_variables_that_the_command_sets_are_left_out_too(site):
    suite = """
        def test_runtest(): assert 'FAST' not in os.environ
        def test_read_as_python_starts(): assert not sys.flags.dev_mode
        """
    command = {'pretestopts': 'export PYTHONDEVMODE=1 && ', 'runtest': 'FAST=1 pytest tests'}
    failed_later(site, {'tests/test_a.py': suite}, test_paths=None, **command)

    found = triage(site, 'run')

    assert {name: (each['kind'], each.get('variables')) for name, each in found.items()} == {
        'test_runtest': ('environment', ['FAST']),
        'test_read_as_python_starts': ('environment', ['PYTHONDEVMODE']),
    }


def test_a_command_that_cannot_run_twice_in_one_source_makes_no_failure_flaky(site):
    files = {'tests/test_a.py': 'def test_a(): assert 0, f"process {os.getpid()} at {time.time()}"\n'}
    failed(site, files, test_paths=None, runtest='mv toy toy.src && pytest tests')

    found = triage(site, 'toy-1.0.eb')['test_a']

    assert found['kind'] == 'real'
    assert 'another message' not in found['evidence']


def test_a_polluter_is_found_in_fewer_test_runs_than_came_before_the_failure(site):
    files = {
        'tests/test_a.py': fillers(40) + 'def test_pollutes(): sys.dirty = True\n',
        'tests/test_b.py': fillers(23),
        'tests/test_c.py': 'def test_victim(): assert not hasattr(sys, "dirty")\n' + fillers(100),
    }
    failed_later(site, files, testopts='-x')
    (site.folder / 'fillers').unlink()

    victim = triage(site, 'run')['test_victim']

    assert (victim['kind'], victim['after']) == ('order', ['tests/test_a.py::test_pollutes'])
    assert len((site.folder / 'fillers').read_text()) < 64


def test_a_test_that_leaves_a_variable_is_the_first_suspect_even_under_a_shell_string_with_workers(site):
    suite = fillers(30) + 'def test_pollutes(): os.environ["DIRTY"] = "1"\n'
    files = {'tests/test_a.py': suite + 'def test_victim(): assert "DIRTY" not in os.environ\n'}
    failed_later(site, files, test_paths=None, runtest='pytest -n 2 --dist loadfile tests')
    (site.folder / 'fillers').write_text('')

    victim = triage(site, 'run')['test_victim']

    assert (victim['after'], victim['variables']) == (['tests/test_a.py::test_pollutes'], ['DIRTY'])
    assert (site.folder / 'fillers').read_text() == ''


@pytest.mark.long
def test_pollution_by_a_file_by_an_import_and_by_two_tests_is_found_without_the_ledger(site):
    suite = """
        def test_writes(): open('left-over', 'w').close()
        def test_one(): sys.one = True
        def test_between(): pass
        def test_two(): sys.two = True
        def test_of_file(): assert not os.path.exists('left-over')
        def test_of_both(): assert not (hasattr(sys, 'one') and hasattr(sys, 'two'))
        def test_of_import(): assert not hasattr(sys, 'imported')
        """
    failed(site, {'tests/test_a.py': suite, 'tests/test_z.py': 'sys.imported = True\ndef test_z(): pass\n'})
    shutil.rmtree(site.record['ledger'])

    found = triage(site)

    assert [name for name, each in found.items() if each.get('through_files')] == ['test_of_file']
    assert {name: each['after'] for name, each in found.items()} == {
        'test_of_file': ['tests/test_a.py::test_writes'],
        'test_of_both': ['tests/test_a.py::test_one', 'tests/test_a.py::test_two'],
        'test_of_import': ['tests/test_z.py'],
    }


def test_a_fixtures_teardown_is_no_pollution_and_another_message_alone_is_told(site):
    suite = """
        @pytest.fixture(scope='module')
        def server():
            yield
            raise OSError('cannot stop')
        def test_uses(server): sys.state = 2
        def test_reads(): assert getattr(sys, 'state', 0) == 1
        def test_last(): pass
        """
    failed_later(site, {'tests/test_a.py': suite})

    found = triage(site, 'run')

    assert (found['test_last']['kind'], found['test_last']['after']) == ('real', ['tests/test_a.py::test_uses'])
    assert 'another message than in the run (' in found['test_reads']['evidence']


@pytest.mark.long
def test_failures_by_workers_are_parallel(site):
    suite = """
        def hold():
            os.mkdir('lock')
            time.sleep(1)
            os.rmdir('lock')
        @pytest.mark.xdist_group('a')
        def test_holds(): hold()
        @pytest.mark.xdist_group('b')
        def test_waits():
            time.sleep(0.4)
            hold()
        @pytest.mark.xdist_group('a')
        def test_prepares(): sys.prepared = True
        @pytest.mark.xdist_group('b')
        def test_needs(): sys.prepared
        def test_no_worker(): assert 'PYTEST_XDIST_WORKER' not in os.environ
        """
    failed_later(site, {'tests/test_a.py': suite}, test_workers=2, testopts='--dist loadgroup')

    found = {name.partition('@')[0]: each for name, each in triage(site, 'run').items()}

    assert {name: each['kind'] for name, each in found.items()} == dict.fromkeys(
        ['test_waits', 'test_needs', 'test_no_worker'], 'parallel'
    )
    assert found['test_needs']['needs'] == ['tests/test_a.py::test_prepares']


def test_another_installed_version_or_a_missing_module_fixes_it_but_a_skip_only_if_declared(site):
    for version in ('1.0', '2.0', '3.0'):
        site.library(version)
    suite = """
        import lib
        def test_new(): assert lib.VERSION == '3.0'
        def test_known():
            if lib.VERSION == '1.0': pytest.skip('known')
            assert False
        def test_hidden():
            if lib.VERSION == '3.0': pytest.skip('too new')
            assert False
        def test_absent(): import absl
        """
    files = {'tests/test_a.py': suite, 'test-requirements.txt': 'lib<2\n'}
    failed(site, files, builddependencies=[XDIST], dependencies=[PYTHON, ('lib', '2.0')])

    found = triage(site)

    assert {name: (each['kind'], each.get('entry'), each.get('parameter')) for name, each in found.items()} == {
        'test_new': ('dependency', "('lib', '3.0')", 'dependencies'),
        'test_known': ('dependency', "('lib', '1.0')", 'dependencies'),
        'test_hidden': ('real', None, None),
        'test_absent': ('dependency', "('absl-py', '2.4.0', '-pypi')", 'builddependencies'),
    }


def test_a_version_that_the_project_forbids_is_no_remedy(site):
    for version in ('1.0', '2.0'):
        site.library(version)
    project = '[build-system]\nbuild-backend = "flit_core.buildapi"\nrequires = []\n'
    project += '[project]\nname = "toy"\nversion = "1.0"\ndescription = ""\ndependencies = ["lib<2"]\n'
    files = {'tests/test_a.py': 'import lib\ndef test_new(): assert lib.VERSION == "2.0"\n', 'pyproject.toml': project}
    failed(site, files, dependencies=[PYTHON, ('lib', '1.0')])

    assert triage(site)['test_new']['kind'] == 'real'


def test_the_budget_ends_a_try_and_leaves_the_rest_unknown(site):
    suite = (
        '@pytest.mark.parametrize("n", "ab")\ndef test_slow(n):\n    time.sleep(600 * (count(n) > 1))\n    assert 0\n'
    )
    failed_later(site, {'tests/test_a.py': suite})

    found = triage(site, 'run', '--budget=0.1')

    assert [(each['kind'], each['evidence']) for each in found.values()] == [
        ('unknown', 'the time ran out before a try had ended'),
        ('unknown', 'there was no time to try it'),
    ]


@pytest.mark.long
def test_a_cause_that_has_stopped_the_run_is_tried_three_times_and_told_once(site):
    suite = '@pytest.mark.parametrize("n", range(400))\ndef test_n(n): time.sleep(0.1); raise OSError("no libfoo")\n'
    failed_later(
        site, {f'tests/test_{name}.py': suite.replace('400', '12') for name in 'abcde'} | {'tests/test_z.py': suite}
    )

    result = site.cli('triage', 'run')

    assert ': 3 real, ' in result.out.splitlines()[0]
    assert result.out.count('error: OSError: no libfoo') == 1
    assert 'next:' not in result.err


def test_a_failure_of_another_host_that_does_not_come_again_is_not_called_flaky(site):
    failed(site, {'tests/test_a.py': 'def test_once(): assert count("once") > 1\n'})
    record = site.record
    record['environment']['host'] = 'elsewhere'
    (site.folder / 'copy.json').write_text(json.dumps(record))

    diagnosis = triage(site, 'copy.json')['test_once']

    assert (diagnosis['kind'], 'the run was on elsewhere' in diagnosis['evidence']) == ('unknown', True)


@pytest.mark.long
def test_crashes_files_that_cannot_be_collected_and_groups_are_tried_as_they_ran(site):
    files = {
        'tests/test_a.py': 'sys.dirty = True\ndef test_crash(): os.abort()\n',
        'tests/test_b.py': 'assert not hasattr(sys, "dirty")\ndef test_b(): pass\n',
        'more/test_c.py': 'def test_group(): assert "MODE" not in os.environ\n',
    }
    failed_later(site, files, test_groups={'more': {'paths': ['more'], 'env': {'MODE': 'x'}}})

    assert {name: (each['kind'], each['after']) for name, each in triage(site, 'run').items()} == {
        'test_crash': ('real', []),
        'tests/test_b.py': ('order', ['tests/test_a.py']),
        'test_group': ('environment', []),
    }


@pytest.mark.parametrize('run', ['nowhere', 'toy/9.9'])
def test_a_run_that_is_not_there_is_named(site, run):
    assert site.cli('triage', run).err == f'eb-testdeps: {run}: no such file, folder, module or failed build\n'


def test_a_package_that_the_tests_cannot_import_gets_the_fix_of_the_run(site):
    failed(site, {'tests/test_a.py': 'def test_a(): import toy\n'}, test_paths=None, runtest='cd tests && pytest')

    assert 'fix: set testinstall = True' in site.cli('triage', 'toy/1.0').out
