"""`test`, `check` and `update` for easyconfigs that have no test command."""

import json
import shutil
from pathlib import Path

import jsonschema
import pytest

from retest.stacks import UNTESTED, bundle, project, untested, verdicts
from support import PASSING, ROOT, Site, codes, first_in_ci, our_parameters_in, outcomes, write

pytestmark = pytest.mark.xdist_group('found')
SCHEMA = json.loads((ROOT / 'resolver/eb_testdeps/record/schema.json').read_text())
NEEDY = {
    **project('needy', for_tests=['flax', 'pytest-mock']),
    'tests/test_plain.py': """
        import absl, needy, pytest
        def test_installed(): assert 'site-packages' in needy.__file__
        @pytest.mark.parametrize('n', range(2))
        def test_late(n): import absent
        def test_fixture(mocker): pass
        """,
    'tests/test_flax.py': 'import flax\ndef test_flax(): pass',
    'tests/test_early/conftest.py': 'import other',
    'tests/test_early/test_below.py': 'def test_below(): pass',
    'examples/test_example.py': 'def test_example(): assert 0',
}
LACKS = {
    'tests/test_plain.py::test_late[0]': ['absent'],
    'tests/test_plain.py::test_late[1]': ['absent'],
    'tests/test_plain.py::test_fixture': ['pytest-mock'],
    'tests/test_flax.py': ['flax'],
    'tests/test_early/test_below.py': ['other'],
}
INSIDE = {
    'inside/tests/__init__.py': '',
    'inside/tests/test_a.py': 'import absl\ndef test_a(): pass',
    'inside/tests/test_b.py': 'import flax\ndef test_b(): pass',
}


@pytest.fixture(scope='module')
def found(tmp_path_factory, stack):
    site = Site(tmp_path_factory.mktemp('found'), stack)
    failing = 'def test_part(): import wrong.gone\ndef test_std(): import winreg\ndef test_absent(): import absent'
    result = site.eb(
        untested(site, 'needy', NEEDY),
        untested(site, 'hollow', {**project('hollow', ['absl-py']), 'tests/test_a.py': 'import absl'}),
        untested(site, 'cracked', {'cracked/part.py': 'raise ImportError("no libx.so")'}),
        untested(site, 'user', {'tests/test_b.py': 'import cracked.part', **PASSING}, [('cracked', '1.0')]),
        untested(site, 'wrong', {'tests/test_a.py': failing}),
        bundle(site, 'box', bare={}, seeming={'seeming/test_utils.py': 'def helper(): pass'}, inside=INSIDE),
    )
    assert result.status == 0, result.text
    site.needy = site.cli('test', 'needy', '--output=needy', '--format=json')
    return site


def run(site, tmp_path, *arguments):
    return site.cli('test', *arguments, f'--output={tmp_path}/out', '--format=json')


def lacks(record):
    return {test['id']: test['lacks'] for test in record['tests'] if test['outcome'] == 'not-run'}


def test_what_lacks_a_package_is_not_run_and_the_rest_runs(found):
    assert lacks(found.needy.json) == LACKS
    assert [name for name, outcome in outcomes(found.needy.json).items() if outcome != 'not-run'] == ['test_installed']


def test_such_a_run_is_no_pass(found):
    assert (found.needy.status, found.needy.json['verdict']) == (1, 'incomplete')
    lacking = [('lacking', name) for name in ('absent', 'flax', 'other', 'pytest-mock')]
    assert codes(found.needy.findings, 'error') == lacking
    jsonschema.validate(found.needy.json, SCHEMA)


def test_the_report_says_which_modules_were_loaded_and_what_has_not_run(found):
    text = found.cli('report', 'needy').out
    assert 'loaded pytest/8.4.2-pypi for pytest; loaded absl-py/2.4.0-pypi for absl' in text
    assert 'flax: tests/test_flax.py' in text
    assert 'not run, unless --paths names them: examples/test_example.py' in text


def test_a_lacking_package_comes_with_the_entry_that_would_bring_it(found, tmp_path):
    recipe = untested(found, 'flax', {})
    findings = run(found, tmp_path, 'needy', '--only=tests/test_flax.py').findings
    recipe.unlink()
    assert [each.get('entry') for each in findings if each['code'] == 'lacking'] == ["('flax', '1.0')"]


def test_shards_give_the_same(found, tmp_path):
    for number in (1, 2):
        found.cli('test', 'needy', f'--shard={number}/2', f'--output={tmp_path}/shard-{number}')
    merged = found.cli('report', tmp_path, '--format=json').json
    assert (merged['verdict'], outcomes(merged)) == ('incomplete', outcomes(found.needy.json))


def test_another_modules_record_in_the_output_folder_is_kept(found, tmp_path):
    shutil.copytree(found.folder / 'needy', tmp_path / 'out')
    run(found, tmp_path, 'wrong')
    assert verdicts(found.cli('stack', tmp_path, '--format=json')) == {'needy/1.0': 'incomplete', 'wrong/1.0': 'failed'}


def test_a_resumed_run_is_no_greener(found, tmp_path):
    record = run(found, tmp_path, 'needy', '--resume=needy').json
    assert (record['verdict'], lacks(record)) == ('incomplete', LACKS)


def test_what_the_module_itself_requires_is_neither_loaded_nor_excused(found, tmp_path):
    result = run(found, tmp_path, 'hollow')
    assert (result.json['verdict'], codes(result.findings, 'error')) == ('failed', [('missing-required', 'absl-py')])


def test_only_an_absent_third_party_excuses_a_failure(found, tmp_path):
    record = run(found, tmp_path, 'wrong').json
    assert outcomes(record) == {'test_part': 'failed', 'test_std': 'failed', 'test_absent': 'not-run'}
    assert record['verdict'] == 'failed'


@pytest.mark.parametrize(
    'source',
    ['def test_a(mocker): pass', 'async def test_a(): pass', 'import pytest\npytest.importorskip("absent")'],
    ids=['a fixture', 'async', 'all skipped'],
)
def test_an_undeclared_need_makes_it_incomplete_and_not_failed(found, tmp_path, source):
    folder = write(tmp_path / 'source', {'tests/test_a.py': source})
    result = run(found, tmp_path, 'wrong', f'--source={folder}')
    assert result.json['verdict'] == 'incomplete', result.findings


def test_a_broken_dependency_fails_its_files_and_stops_no_others(found, tmp_path):
    record = run(found, tmp_path, 'user').json
    assert outcomes(record) == {'test_one': 'passed', 'test_two': 'passed', 'tests/test_b.py': 'error'}
    assert record['findings'][0]['message'].endswith('ImportError: no libx.so')


@pytest.mark.parametrize(('extension', 'reason'), [('bare', 'neither its source nor'), ('seeming', 'hold none')])
def test_a_package_without_tests_is_untested_with_the_reason(found, tmp_path, extension, reason):
    result = found.cli('test', 'box', f'--extension={extension}', f'--output={tmp_path}')
    assert result.status == 0 and result.out.startswith(f'{extension}: no tests ran, because') and reason in result.out


def test_no_package_of_a_bundle_is_picked_at_random(found, tmp_path):
    result = run(found, tmp_path, 'box')
    assert result.status == 2 and 'box/1.0 has several packages (bare, seeming, inside)' in result.err


def test_without_the_source_the_installed_tests_run(found, tmp_path):
    def state():
        return {path: path.stat().st_mtime_ns for path in found.installed('box').rglob('*')}

    before, elsewhere = state(), f'--sourcepath={tmp_path}'
    record = run(found, tmp_path, 'box', '--extension=inside', elsewhere).json
    assert outcomes(record) == {'test_a': 'passed', 'inside/tests/test_b.py': 'not-run'}
    assert state() == before
    refused = run(found, tmp_path, 'box', '--extension=bare', elsewhere)
    assert refused.status == 2 and 'bare-1.0.tar.gz: the source is not found' in refused.err


def test_without_pytest_all_files_are_listed(found, tmp_path):
    python = tmp_path / 'modules/Python'
    shutil.copytree(found.stack / 'modules/all/Python', python)
    env = {'MODULEPATH': f'{found.folder}/prefix/modules/all:{python.parent}'}
    record = found.cli('test', 'wrong', f'--output={tmp_path}/out', '--format=json', env=env).json
    assert (record['verdict'], lacks(record)) == ('incomplete', {'tests/test_a.py': ['pytest']})


def test_check_says_what_testing_would_need(found):
    result = found.cli('check', 'needy-1.0.eb', '--format=json')
    needed = {each['package']: each.get('entry') for each in result.findings if each['code'] == 'would-need'}
    assert result.status == 0
    assert needed['pytest'] == "('pytest', '8.4.2', '-pypi')"
    assert needed['absl-py'] == "('absl-py', '2.4.0', '-pypi')"


@pytest.mark.parametrize(
    ('name', 'options', 'expected'),
    first_in_ci(
        ('needy', [], {'needy': {'test_installed'}}),
        ('box', ['--extension=inside', '--sourcepath=nowhere'], {'inside': {'test_a'}}),
    ),
)
def test_update_makes_the_recipe_test_itself(found, site, tmp_path, name, options, expected):
    shutil.copytree(found.sources, site.sources)
    recipe = shutil.copy(found.recipes / f'{name}-1.0.eb', site.recipes)
    run(found, tmp_path, name, *options)
    updated = found.cli('update', recipe, tmp_path / 'out', '--write')
    assert updated.status == 0, updated.text
    assert not our_parameters_in(Path(recipe).read_text())
    built = site.eb(recipe, '--use-entrypoints')
    assert built.status == 0, built.text
    passed = {test for test, outcome in outcomes(site.record).items() if outcome == 'passed'}
    assert {site.record['name']: passed} == expected
    assert not found.cli('update', recipe, tmp_path / 'out').out


def test_update_writes_nothing_from_a_run_in_which_nothing_passed(found, tmp_path):
    run(found, tmp_path, 'hollow')
    result = found.cli('update', 'hollow-1.0.eb', tmp_path / 'out')
    assert (result.status, result.out) == (1, '')


def test_the_report_says_what_a_found_suite_may_lack(site):
    suite = 'def test_a(): assert 0\ndef load_tests(loader, tests, pattern): return tests\n'
    site.installed_toy({'tests/test_a.py': suite}, **UNTESTED)

    said = site.cli('test', 'toy').out

    assert 'pytest does not run what load_tests adds in tests/test_a.py' in said
    assert 'no easyconfig says how to run these tests' in said
