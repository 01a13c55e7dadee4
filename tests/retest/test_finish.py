"""From a red build of the real eb to a green module, with `update` and `finish`."""

import json
import shutil

import pytest

from support import PYTHON, XDIST, execute, outcomes, sdist, write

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
    site.with_sanity_check()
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
    assert built(site) == ['part', 'early', 'early', 'late']  # the new dependency might go into an extension
    assert site.with_modules('toy/1.0', 'python', '-c', 'import part, early, toy, late').status == 0
    record = site.cli('report', 'toy/1.0', '--format=json').json
    assert outcomes(record) == dict.fromkeys(['test_pollutes', 'test_victim', 'test_old'], 'passed')
    assert 'no build of toy/1.0 that has failed' in follow(updated).err


def test_there_is_no_module_until_all_is_green_and_each_failure_can_be_finished(site):
    site.with_sanity_check()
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


@pytest.mark.long
def test_the_builds_options_and_hooks_hold_and_a_kept_extension_keeps_its_record(site):
    site.with_sanity_check()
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
    site.cuda()
    path = red_build(site, part={'prebuildopts': 'echo $TOYFLAG && '}, builddependencies=[XDIST, ('lib', '1.0')])
    (site.folder / 'broken').unlink()
    original = path.read_text()

    def refusal(*options, **env):
        result = site.cli('finish', path, *options, env=env)
        path.write_text(original)
        assert (result.status != 0, modules(site)) == (True, [])
        return result.text.partition('cannot be finished: ')[2]

    edit(path, "'start_dir': 'part-1.0'", "'start_dir': 'part-1.0', 'buildopts': '-O0'")
    assert refusal().startswith('components may go into what is installed')
    edit(path, "('lib', '1.0')", "('lib', '1.0'), ('CUDA', '12.1')")
    assert refusal('--eb=--robot').startswith('CUDA/12.1 is new, and may go into what is installed')
    edit(path, ", ('lib', '1.0')", '')
    assert refusal().startswith('lib/1.0 is no longer loaded')
    assert refusal('--eb=--optarch=GENERIC').startswith('eb has other options than its build had (--optarch)')
    assert refusal(TOYFLAG='1').startswith('the variable TOYFLAG went into')

    source = shutil.copy(site.sources / 'part-1.0.tar.gz', site.folder)
    sdist(site.sources, 'part', {'new.txt': ''})
    assert refusal().startswith('part-1.0.tar.gz went into')
    shutil.copy(source, site.sources)
    (site.installed('toy') / 'stray').touch()
    [module] = site.installed('toy').glob('lib/*/site-packages/part/__init__.py')
    backup = shutil.copy2(module, site.folder)
    module.write_text('')
    assert 'have changed since its tests failed: lib/' in refusal()
    shutil.copy2(backup, module)

    assert site.cli('finish', path).status == 0
    assert built(site) == ['part', 'early', 'late']
    assert not (site.installed('toy') / 'stray').exists()


def test_a_swapped_module_is_refused_if_a_component_has_used_it(site):
    for version in ('1.0', '2.0'):
        site.library(version)
    suite = 'import lib\ndef test_a(): assert lib.VERSION == "2.0"\n'
    part = {'prebuildopts': 'python -c "import lib" && '}
    path = red_build(site, suite, part=part, dependencies=[PYTHON, ('lib', '1.0')])
    edit(path, "('lib', '1.0')", "('lib', '2.0')")

    assert 'the commands of the installed part use it' in site.cli('finish', path).text


@pytest.mark.long
def test_an_earlier_extension_is_built_and_tested_with_a_new_dependency_and_can_fail_in_its_turn(site):
    site.library('1.0')
    path = red_build(site, early={'runtest': 'pytest tests && ! python -m pip show lib'})
    (site.folder / 'broken').unlink()
    edit(path, repr(XDIST), f"{XDIST!r}, ('lib', '1.0')")

    assert 'early tests FAILED' in site.cli('finish', path).text
    edit(path, ' && ! python -m pip show lib', '')
    finished = site.cli('finish', path)

    assert finished.status == 0, finished.text
    assert 'early tests passed' in finished.out
    assert built(site).count('part') == 1


def test_a_file_that_a_failing_test_has_changed_is_built_again_and_the_component_is_not(site):
    spoil = (
        'import early, os\ndef test_a():\n    if os.path.exists(FOLDER + "/broken"): 1 / open(early.__file__, "w")\n'
    )
    path = red_build(site, spoil)
    (site.folder / 'broken').unlink()

    assert site.cli('finish', path).status == 0
    assert site.with_modules('toy/1.0', 'python', '-c', 'from early import __version__').status == 0
    assert built(site) == ['part', 'early', 'early', 'late']


@pytest.mark.long
def test_a_kept_extension_that_has_downloaded_a_dependency_fails_the_sanity_check(site):
    site.with_sanity_check()
    path = red_build(site, early={'download_dep_fail': True, 'preinstallopts': 'echo Collecting dep && '})
    (site.folder / 'broken').unlink()

    assert 'found one or more downloaded dependencies' in ' '.join(site.cli('finish', path).text.split())
    assert modules(site) == []


@pytest.mark.long
def test_it_can_be_called_again_after_it_was_killed_in_a_later_step(site):
    kill = f'rm -r %(installdir)s/lib; rm {site.folder}/kill && kill -KILL $PPID; true'
    path = red_build(site, postinstallcmds=[kill])
    (site.folder / 'broken').rename(site.folder / 'kill')
    assert site.cli('finish', path).status != 0
    shutil.rmtree(site.folder / 'prefix/software/.locks')
    edit(path, 'rm -r %(installdir)s/lib;', '')

    finished = site.cli('finish', path)

    assert finished.status == 0, finished.text
    assert built(site) == ['part', 'early', 'late', 'late']


def test_the_options_of_an_easystack_and_a_changed_name_hold_and_those_of_the_present_shell_do_not(site):
    options = {'easyblock': 'PytestPackage', 'runtest': f'test ! -e {site.folder}/broken && pytest tests'}
    path = site.bundle(name='toy', options=options)
    (site.folder / 'broken').touch()
    amendments = ['versionsuffix=-tried', 'modloadmsg=say "hello"']
    stack = {'easyconfigs': [{path.name: {'options': {'try-amend': amendments, 'module-syntax': 'Tcl'}}}]}
    write(site.folder, {'stack.yml': json.dumps(stack), 'config/easybuild/config.cfg': '[override]\nhidden = 1\n'})
    assert site.eb('--easystack=stack.yml', '--experimental').status != 0
    (site.folder / 'broken').unlink()

    shell = {'EASYBUILD_INSTALLPATH_MODULES': site.folder / 'elsewhere', 'XDG_CONFIG_HOME': site.folder / 'config'}
    finished = site.cli('finish', path, env=shell)

    assert modules(site) == ['1.0-tried'], finished.text
    assert 'say \\"hello\\"' in (site.folder / 'prefix/modules/all/toy/1.0-tried').read_text()


@pytest.mark.parametrize('is_bundle', [False, True])
def test_without_an_edit_a_command_that_hides_its_failures_stays_red(site, is_bundle):
    files = {'tests/test_a.py': 'def test_ok(): pass\ndef test_bad(): assert 0\n'}
    hooks = write(site.folder, {'site_hooks.py': 'def post_prepare_hook(*args, **kwargs): pass'}) / 'site_hooks.py'
    if is_bundle:
        path = site.bundle(files, 'toy', {'runtest': 'pytest tests || true'})
    else:
        path = site.package(files, easyblock='PythonPackage', runtest='pytest tests | tee log')
    site.eb(path, '--use-entrypoints', f'--hooks={hooks}')

    assert 'toy tests FAILED' in site.cli('finish', path).out
    uncounted = site.cli('finish', path, '--eb=--disable-use-entrypoints')
    assert ('eb has other options' if is_bundle else 'were not counted this time') in uncounted.text
    assert modules(site) == []


def test_a_damaged_build_costs_only_itself(site):
    path = site.package({'tests/test_a.py': 'def test_a(): assert 0\n'}, test_paths=['tests'])
    site.eb(path)
    damaged = write(site.folder, {'prefix/build/other/1/system-system/.eb-testdeps/build.json': '{"id": '})

    assert 'toy tests FAILED' in site.cli('test', 'toy/1.0').out
    assert 'toy tests FAILED' in site.cli('finish', path).out
    assert f'{damaged}/prefix/build/other/1/system-system/.eb-testdeps/build.json' in site.cli('test', 'other/1').err


@pytest.mark.long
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
