"""`check` and `audit` foresee what installing an easyconfig's packages lacks."""

import zipfile

import pytest

from retest.stacks import project, untested
from support import ABSL, PYTHON, UPSTREAM, Site, cli, codes, easyconfig, sdist, write

#: A warning about no package, such as that an easyconfig is not found.
UNDECIDED = ('undecided', None)


@pytest.fixture
def bare_site(tmp_path):
    return Site(tmp_path, tmp_path / 'no-stack')


def check(site, requires, **parameters):
    recipe = untested(site, 'toy', project('toy', requires), **{'sanity_pip_check': None, **parameters})
    return site.cli('check', recipe, '--format=json')


def test_a_build_dependency_does_not_count(bare_site):
    result = check(bare_site, ['absl-py'], builddependencies=[ABSL])
    (error,) = [finding for finding in result.findings if finding['severity'] == 'error']
    assert (result.status, error['code']) == (1, 'pip-check')
    assert (error['entry'], error['parameter']) == (repr(ABSL), 'dependencies')


@pytest.mark.parametrize(
    ('requires', 'parameters', 'errors', 'warnings'),
    [
        (['absl-py>=2'], {'dependencies': [ABSL]}, [], []),
        (['absl-py>=3'], {'dependencies': [ABSL]}, [('pip-check', 'absl-py')], []),
        (['absent; python_version < "3"'], {}, [], []),
        (['absent'], {'sanity_pip_check': False}, [], [('missing-optional', 'absent')]),
        (['absent'], {'preinstallopts': 'sed -i s/absent// pyproject.toml && '}, [], []),
        (['absent'], {'preinstallopts': 'python edit.py && '}, [], [('undecided', 'absent')]),
        (['absent'], {'installopts': '--no-binary toy ./vendor'}, [], [('undecided', 'absent')]),
        (['absl-py'], {'preinstallopts': 'export A=1 && ', 'runtest': 'true'}, [('pip-check', 'absl-py')], []),
        (['absent'], {'dependencies': [('unknown', '1')]}, [], [UNDECIDED, ('undecided', 'absent')]),
    ],
)
def test_only_a_sure_failure_is_an_error(bare_site, requires, parameters, errors, warnings):
    findings = check(bare_site, requires, **parameters).findings
    assert (codes(findings, 'error'), codes(findings, 'warning')) == (errors, warnings)


@pytest.mark.parametrize(
    ('of_library', 'of_toy'),
    [
        ({'preinstallopts': 'pip install --prefix=%(installdir)s vendor && '}, {}),
        ({}, {'sources': [{'filename': 'toy-1.0.tar.gz', 'extract_cmd': 'tar xf %s && ./edit'}]}),
    ],
)
def test_another_extensions_command_or_an_extract_cmd_may_meet_a_requirement(bare_site, of_library, of_toy):
    sdist(bare_site.sources, 'lib', {})
    before = [('lib', '1.0', of_library)]
    recipe = bare_site.bundle(project('toy', ['absent']), 'toy', of_toy, before, sanity_pip_check=None)

    assert codes(bare_site.cli('check', recipe, '--format=json').findings, 'warning') == [('undecided', 'absent')]


def test_a_dependency_of_a_like_name_may_bring_it_unlisted(bare_site):
    easyconfig(bare_site.recipes, 'OpenCV', easyblock='CMakeMake', dependencies=[PYTHON])
    findings = check(bare_site, ['opencv-contrib-python'], dependencies=[('OpenCV', '1.0')]).findings
    assert (codes(findings, 'error'), codes(findings, 'warning')) == ([], [('undecided', 'opencv-contrib-python')])


def test_in_a_bundle_a_later_extension_counts_and_a_wheel_is_read(bare_site):
    sdist(bare_site.sources, 'first', project('first', ['second']))
    with zipfile.ZipFile(bare_site.sources / 'second-1.0-py3-none-any.whl', 'w') as wheel:
        wheel.writestr('second/__init__.py', '')
        wheel.writestr('second-1.0.dist-info/METADATA', 'Name: second\nRequires-Dist: first>1\n')
    extensions = [('first', '1.0'), ('second', '1.0', {'source_tmpl': 'second-1.0-py3-none-any.whl'})]
    recipe = easyconfig(bare_site.recipes, 'box', easyblock='PythonBundle', dependencies=[PYTHON], exts_list=extensions)
    assert codes(bare_site.cli('check', recipe, '--format=json').findings, 'error') == [('pip-check', 'first')]


def test_easybuild_agrees(site):
    site.with_sanity_check()
    assert check(site, ['absl-py'], builddependencies=[ABSL]).status == 1
    assert 'pip check' in site.eb('toy-1.0.eb').text
    assert site.cli('check', 'toy-1.0.eb', '--fix', '--write').status == 0
    assert site.eb('toy-1.0.eb').status == 0


@pytest.mark.parametrize('evidence', ['file name', 'source', 'installation'])
def test_a_dependencys_package_is_known_by_its_real_name(bare_site, evidence):
    options = {'modulename': 'bs', 'source_urls': ['https://example.org'], 'source_tmpl': 'v1.0.tar.gz'}
    if evidence == 'file name':
        options['source_tmpl'] = 'real_soup-%(version)s.tar.gz'
    elif evidence == 'source':
        sdist(bare_site.sources, 'real-soup', {}).rename(bare_site.sources / 'v1.0.tar.gz')
    else:
        write(bare_site.installed('Soup'), {'lib/python3.11/site-packages/real_soup-1.0.dist-info/METADATA': ''})
    extensions = [('Soup', '1.0', options)]
    easyconfig(bare_site.recipes, 'Soup', easyblock='PythonBundle', dependencies=[PYTHON], exts_list=extensions)

    assert check(bare_site, ['real-soup'], dependencies=[('Soup', '1.0')]).status == 0


def test_audit_checks_a_component_whose_source_is_at_hand(bare_site):
    source = sdist(bare_site.sources, 'part', project('part', ['absl-py'])).name
    components = [('part', '1.0', {'sources': [source], 'start_dir': 'part-1.0'})]

    result = bare_site.cli('audit', bare_site.bundle(name='toy', components=components), '--format=json')

    assert codes(result.findings, 'warning') == [('missing-optional', 'absl-py')]


def test_a_sound_easyconfig_takes_five_lines_at_most(bare_site):
    recipe = untested(bare_site, 'toy', project('toy', list('abcdefgh')))

    lines = bare_site.cli('check', recipe).out.splitlines()

    assert len(lines) == 5
    assert lines[-1].startswith('0 errors, 8 warnings')


def test_a_cuda_easyconfig_is_warned_of_the_cpu_build_of_jax(tmp_path):
    dependencies = [('CUDA', '12.1.1', '', True), ('Python', '3.11.3'), ('jax', '0.4.25')]
    parameters = {'easyblock': 'PythonBundle', 'dependencies': dependencies, 'versionsuffix': '-CUDA-12.1.1'}
    path = easyconfig(tmp_path, 'toy', toolchain=('foss', '2023a'), **parameters)

    (finding,) = cli('audit', path, '--format=json', env={'EASYBUILD_ROBOT_PATHS': UPSTREAM}).findings

    assert (finding['code'], finding['fix']) == ('cpu-build', "depend on ('jax', '0.4.25', '-CUDA-12.1.1') instead")


def test_no_fix_is_a_dependency_that_depends_on_the_software_itself(bare_site):
    easyconfig(bare_site.recipes, 'tool', easyblock='PythonPackage', dependencies=[PYTHON, ('toy', '1.0')])
    bundle = {'dependencies': [PYTHON], 'builddependencies': [('tool', '1.0')], 'exts_list': [('lib', '2.0')]}
    easyconfig(bare_site.recipes, 'Big-bundle', easyblock='PythonBundle', **bundle)

    (error,) = [finding for finding in check(bare_site, ['lib']).findings if finding['severity'] == 'error']

    assert "only comes as part of Big-bundle; add ('lib', '2.0') to exts_list" in error['fix']
