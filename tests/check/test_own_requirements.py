"""`check` foresees a failing `pip check` in an easyconfig that runs no tests."""

import zipfile

import pytest

from retest.stacks import project, untested
from support import ABSL, PYTHON, Site, codes, easyconfig, sdist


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
        (['absent'], {'preinstallopts': 'sed -i s/absent// pyproject.toml && '}, [], [('undecided', 'absent')]),
        (['absent'], {'dependencies': [('unknown', '1')]}, [], [('undecided', 'absent')]),
    ],
)
def test_only_a_sure_failure_is_an_error(bare_site, requires, parameters, errors, warnings):
    findings = check(bare_site, requires, **parameters).findings
    assert (codes(findings, 'error'), codes(findings, 'warning')) == (errors, warnings)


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
