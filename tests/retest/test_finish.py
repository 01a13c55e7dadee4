"""From a red build of the real eb to a green module, with `update` and `finish`."""

import json
import shutil

import pytest

from support import PYTHON, XDIST, execute, outcomes, sdist

#: It fails while the file `broken` is in the site's folder.
SUITE = 'import os, part, early\ndef test_a(): assert not os.path.exists(FOLDER + "/broken")\n'


def counted(site, name):
    """Options with which each installation of a package leaves a line in `built`."""
    return {'preinstallopts': f'echo {name} >>{site.folder}/built && '}


def built(site):
    return (site.folder / 'built').read_text().split()


def modules(site):
    return [path.name for path in site.folder.glob('prefix/modules/all/toy/*')]


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def red_build(site, suite=SUITE, options=None, early=None, part=None, eb=(), **parameters):
    """A bundle of a component, an earlier extension, the one whose tests fail, and a later one."""
    (site.folder / 'broken').touch()
    for name in ('part', 'early', 'late'):
        sdist(site.sources, name, {'tests/test_own.py': 'def test_own(): pass\n'})
    component = {'easyblock': 'PythonPackage', 'sources': ['part-1.0.tar.gz'], 'start_dir': 'part-1.0'}
    path = site.bundle(
        {'tests/test_a.py': suite.replace('FOLDER', repr(str(site.folder)))},
        'toy',
        options or {'test_paths': ['tests'], 'test_workers': 1},
        before=[('early', '1.0', {**counted(site, 'early'), **(early or {})})],
        components=[('part', '1.0', {**component, **counted(site, 'part'), **(part or {})})],
        **{'easyblock': 'PytestBundle', **parameters},
    )
    path.write_text(f'{path.read_text()}exts_list += [{("late", "1.0", counted(site, "late"))!r}]\n')
    result = site.eb(path, *eb)
    assert 'to learn why they fail' in result.out, result.text
    return path


def test_the_printed_commands_lead_to_a_green_module_and_the_component_is_built_once(site):
    for version in ('1.0', '2.0'):
        site.library(version)
    suite = """
        import os, lib
        def test_pollutes(): os.environ['DIRTY'] = '1'
        def test_victim(): assert 'DIRTY' not in os.environ
        def test_old(): assert lib.VERSION == '1.0'
        """
    options = {'easyblock': 'PytestPackage', 'runtest': 'pytest tests'}
    elsewhere, dependencies = f'--buildpath={site.folder}/elsewhere', [XDIST, ('lib', '2.0')]
    red_build(site, suite, options, eb=[elsewhere], easyblock='PythonBundle', builddependencies=dependencies)

    def follow(result, *options):
        command = result.err.rpartition('next: ')[2].strip()
        return execute('bash', '-c', ' '.join([command, *options]), env=site.env, cwd=site.folder)

    updated = follow(site.cli('triage', 'toy/1.0', f'--eb={elsewhere}'), '--write')
    assert (updated.status, modules(site)) == (0, []), updated.text
    finished = follow(updated)

    assert finished.status == 0, finished.text
    assert built(site) == ['part', 'early', 'late']
    assert site.with_modules('toy/1.0', 'python', '-c', 'import part, early, toy, late').status == 0
    record = site.cli('report', 'toy/1.0', '--format=json').json
    assert outcomes(record) == dict.fromkeys(['test_pollutes', 'test_victim', 'test_old'], 'passed')
    assert 'no build of toy/1.0 that has failed' in follow(updated).err


def test_there_is_no_module_until_all_is_green_and_each_failure_can_be_finished(site):
    spoil = 'cd %(installdir)s/lib/python3.11/site-packages && echo >>early/__init__.py && rm -r part/*'
    path = red_build(site, sanity_check_commands=['test -e %(installdir)s/done'], postinstallcmds=[spoil])

    lenient = {'EASYBUILD_IGNORE_TEST_FAILURE': '1', 'EB_TESTDEPS_MODE': 'report'}
    assert 'to learn why they fail' in site.cli('finish', path, env=lenient).out
    (site.folder / 'broken').unlink()
    assert 'Sanity check failed' in site.cli('finish', path).text
    assert modules(site) == []
    path.write_text(path.read_text() + "postinstallcmds = ['touch %(installdir)s/done']\n")
    finished = site.cli('finish', path)

    assert finished.status == 0, finished.text
    assert built(site) == ['part', 'early', 'late', 'late']
    assert site.with_modules('toy/1.0', 'python', '-c', 'from part import __version__').status == 0
    assert len(list(site.installed('toy').glob('easybuild/earlier-*.log'))) == 2


def test_the_builds_options_and_hooks_hold_and_a_kept_extension_keeps_its_record(site):
    hooks = site.folder / 'site_hooks.py'
    say = 'def {0}_hook(*args, **kwargs): print("the site sees {0}")\n'
    hooks.write_text(''.join(map(say.format, ['start', 'pre_fetch', 'pre_sanitycheck', 'end'])))
    path = red_build(site, early={'test_paths': ['tests']}, eb=['--hooks=site_hooks.py', '--optarch=GENERIC'])
    (site.folder / 'broken').unlink()

    finished = site.cli('finish', path, '--eb=--disable-cleanup-builddir')

    assert finished.status == 0, finished.text
    assert finished.out.count('the site sees') == 4
    logs = site.installed('toy') / 'easybuild'
    assert (logs / 'reprod/hooks/site_hooks.py').exists()
    assert {json.loads(each.read_text())['name'] for each in logs.glob('testdeps-report*.json')} == {'early', 'toy'}
    assert not list(site.folder.glob('prefix/build/**/.eb-testdeps'))


def test_a_change_to_anything_that_went_into_the_kept_part_is_refused_and_loses_nothing(site):
    site.library('1.0')
    path = red_build(site, builddependencies=[XDIST, ('lib', '1.0')])
    (site.folder / 'broken').unlink()
    original = path.read_text()

    def refusal(*options):
        result = site.cli('finish', path, *options)
        path.write_text(original)
        assert (result.status != 0, modules(site)) == (True, [])
        return result.text.partition('cannot be finished: ')[2]

    edit(path, "'start_dir': 'part-1.0'", "'start_dir': 'part-1.0', 'buildopts': '-O0'")
    assert refusal().startswith('components went into what is installed')
    edit(path, "('early', '1.0'", "('early', '2.0'")
    assert refusal().startswith('the extension early went into')
    edit(path, ", ('lib', '1.0')", '')
    assert refusal().startswith('lib/1.0 is no longer loaded')
    assert refusal('--eb=--optarch=GENERIC').startswith('eb has other options than its build had (--optarch=GENERIC)')

    source = shutil.copy(site.sources / 'part-1.0.tar.gz', site.folder)
    sdist(site.sources, 'part', {'new.txt': ''})
    assert refusal().startswith('part-1.0.tar.gz went into')
    shutil.copy(source, site.sources)
    (site.installed('toy') / 'stray').touch()
    assert 'perhaps from a later test: stray' in refusal()
    (site.installed('toy') / 'stray').unlink()
    [module] = site.installed('toy').glob('lib/*/site-packages/part/__init__.py')
    backup = shutil.copy2(module, site.folder)
    module.write_text('')
    assert 'have changed since its tests failed: lib/' in refusal()
    shutil.copy2(backup, module)

    assert site.cli('finish', path).status == 0
    assert built(site) == ['part', 'early', 'late']


@pytest.mark.parametrize(
    ('early', 'expected'),
    [
        ({'prebuildopts': 'python -c "import lib" && '}, 'the commands of the installed part use it'),
        ({'test_paths': ['tests']}, 'early tests passed'),
    ],
)
def test_a_swapped_module_is_refused_if_the_build_used_it_and_else_repeats_earlier_tests(site, early, expected):
    for version in ('1.0', '2.0'):
        site.library(version)
    suite = 'import lib\ndef test_a(): assert lib.VERSION == "2.0"\n'
    path = red_build(site, suite, early=early, dependencies=[PYTHON, ('lib', '1.0')])
    edit(path, "('lib', '1.0')", "('lib', '2.0')")

    assert expected in site.cli('finish', path).text


def test_a_kept_extension_is_tested_with_a_new_dependency_and_stays_installed_if_that_fails(site):
    site.library('1.0')
    path = red_build(site, early={'runtest': 'pytest tests && ! python -m pip show lib'})
    (site.folder / 'broken').unlink()
    edit(path, repr(XDIST), f"{XDIST!r}, ('lib', '1.0')")

    assert 'early tests FAILED' in site.cli('finish', path).text
    edit(path, "('early', '1.0'", "('early', '2.0'")
    assert 'the extension early went into what is installed' in site.cli('finish', path).err
    edit(path, "('early', '2.0', {", "('early', '1.0', {'sanity_check_commands': ['true'], ")
    assert 'early tests FAILED' in site.cli('finish', path).text
    edit(path, ' && ! python -m pip show lib', '')
    finished = site.cli('finish', path)

    assert (finished.status, 'early tests passed' in finished.out) == (0, True), finished.text
    assert built(site).count('part') == 1


def test_other_dependencies_are_refused_if_a_component_has_tests(site):
    path = red_build(site, part={'runtest': 'pytest tests'})
    edit(path, repr(XDIST), f"{XDIST!r}, ('absl-py', '2.4.0', '-pypi')")

    assert 'only a new build can repeat the tests of part' in site.cli('finish', path).text


def test_a_single_package_has_nothing_to_keep_and_is_built_again_with_the_same_options_and_hooks(site):
    path = site.package({'tests/test_a.py': 'def test_a(): pass\ndef test_b(): assert 0\n'}, test_paths=['tests'])
    hook = 'from easybuild.tools import config\ndef end_hook(): print("built for", config.build_option("optarch"))\n'
    (site.folder / 'site_hooks.py').write_text(hook)
    site.eb(path, '--hooks=site_hooks.py', '--optarch=GENERIC')
    site.cli('update', path, 'toy/1.0', '--deselect=tests/test_a.py::test_b', '--reason=known', '--write')

    finished = site.cli('finish', path)

    assert (finished.status, 'all of it is built again' in finished.err) == (0, True), finished.text
    assert modules(site)
    assert 'built for GENERIC' in finished.out


def test_a_build_in_several_iterations_and_a_dry_run_are_refused(site):
    path = red_build(site, prebuildopts=['true && ', 'true && '])

    assert 'cannot be finished: it is built in several iterations' in site.cli('finish', path).err
    assert 'has no dry run' in site.cli('finish', path, '--eb=-x').err
