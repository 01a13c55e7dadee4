"""Builds that fail outside their tests: what the hooks say before and after, and what `explain` says of the log."""

from dataclasses import dataclass

import pytest

from report.github import pull_request
from retest.stacks import project
from support import ABSL, write

SETUP = "from setuptools import Extension, setup\nsetup(name='toy', version='1.0', packages=['toy'], ext_modules={})\n"
SETUPTOOLS = '[build-system]\nbuild-backend = "setuptools.build_meta"\nrequires = ["setuptools", "pybind11"]\n'
METADATA = '[project]\nname = "toy"\nversion = "1.0"\n'


@dataclass
class Case:
    files: dict
    says: tuple
    is_foreseen: bool = True
    #: Releases that hide those of the Python module.
    packages: tuple = ()


CASES = {
    'no backend': Case(
        {'pyproject.toml': '[build-system]\nbuild-backend = "hatchling.build"\nrequires = ["hatchling"]\n' + METADATA},
        ('needs hatchling', 'fix: '),
    ),
    'setup.py lacks an import': Case(
        {'pyproject.toml': SETUPTOOLS.replace('pybind11', 'absl-py'), 'setup.py': 'import absl\n' + SETUP.format([])},
        ('absl-py', 'to builddependencies'),
    ),
    'setuptools is too old': Case(
        {'pyproject.toml': SETUPTOOLS + METADATA + 'license = "MIT"'},
        ('`license`', 'setuptools', '77', 'fix: patch pyproject.toml'),
        packages=('setuptools==75.8.0',),
    ),
    'an import that nothing declares': Case(
        {'toy/__init__.py': 'import absl'}, ('absl-py', ' to dependencies'), is_foreseen=False
    ),
    'a header is missing': Case(
        {
            'pyproject.toml': '',
            'toy/fast.c': '#include <nosuchheader.h>',
            'setup.py': SETUP.format("[Extension('toy.fast', ['toy/fast.c'])]"),
        },
        ('toy/fast.c:1:10: fatal error: nosuchheader.h', 'fix: add the library'),
        is_foreseen=False,
    ),
}
#: The version of each backend before, and from which on, it takes some metadata.
THRESHOLDS = [
    ('setuptools.build_meta', 'license-files = ["toy/__init__.py"]', 'setuptools==76.1.0', 'setuptools==77.0.1'),
    ('setuptools.build_meta', 'license = "MIT"', 'setuptools==76.1.0', 'setuptools==77.0.1'),
    ('flit_core.buildapi', 'description = ""\nlicense = "MIT"', 'flit_core==3.10.1', 'flit_core==3.11.0'),
    ('hatchling.build', 'license-files = ["toy/__init__.py"]', 'hatchling==1.25.0', 'hatchling==1.26.0'),
    ('poetry.core.masonry.api', '', 'poetry-core==1.9.1', 'poetry-core==2.0.0'),
]
FOR_HATCHLING = ('pathspec==0.12.1', 'pluggy==1.5.0', 'trove-classifiers==2025.1.15.22')


def build(site, packages, case, mode, *options):
    path = site.package(case.files, easyblock='PythonPackage', builddependencies=None)
    if case.packages:
        module = f'#%Module\nprepend-path PYTHONPATH {packages(*case.packages)}\n'
        write(site.folder, {'prefix/modules/all/backend/1': module})
        path.write_text(path.read_text() + "builddependencies = [('backend/1', EXTERNAL_MODULE)]\n")
    env = {'EB_TESTDEPS_MODE': mode, 'SETUPTOOLS_USE_DISTUTILS': None}
    return site.with_sanity_check().eb(path, '--use-entrypoints', *options, env=env)


def assert_says(text, case):
    assert all(words in text for words in case.says), text


@pytest.mark.parametrize('name', CASES)
def test_the_cause_is_foreseen_ends_the_build_and_is_found_in_the_log(site, packages, name):
    case = CASES[name]

    result = build(site, packages, case, 'report')

    before, _, ending = result.err.partition('ERROR: Installation of')
    assert ('eb-testdeps would stop here' in before) == case.is_foreseen
    if case.is_foreseen:
        assert_says(before, case)
    assert_says(ending.partition('\ncause: ')[2], case)
    assert 'a guess' not in ending
    assert_says(site.cli('explain', site.log).out, case)


@pytest.mark.long
@pytest.mark.parametrize('name', CASES)
def test_so_it_is_in_a_stock_log_and_with_the_check_enforced(site, packages, name):
    case = CASES[name]

    build(site, packages, case, 'off')
    explained = site.cli('explain', site.log)
    enforced = build(site, packages, case, 'enforce')

    assert (explained.status, len(explained.out.splitlines()) <= 20) == (1, True)
    assert_says(explained.out, case)
    assert ('== building...' not in enforced.out) == case.is_foreseen
    assert_says(site.cli('explain', site.log).out, case)


@pytest.mark.long
@pytest.mark.parametrize(('backend', 'metadata', 'too_old', 'first'), THRESHOLDS)
def test_the_real_backends_bear_out_their_minimum_versions(site, packages, backend, metadata, too_old, first):
    files = {'pyproject.toml': f'[build-system]\nbuild-backend = "{backend}"\nrequires = []\n{METADATA}{metadata}'}

    refused = build(site, packages, Case(files, (), packages=(too_old, *FOR_HATCHLING)), 'report')
    accepted = build(site, packages, Case(files, (), packages=(first, *FOR_HATCHLING)), 'enforce')

    assert 'eb-testdeps would stop here' in refused.err
    assert 'refuses' in refused.err.partition('\ncause: ')[2], refused.text
    assert accepted.status == 0, accepted.text


def test_a_build_dependency_is_not_there_for_pip_check_and_the_comment_says_so(site, tmp_path):
    parameters = {'easyblock': 'PythonPackage', 'builddependencies': [ABSL], 'sanity_pip_check': None}
    path = site.package(project('toy', ['absl-py']), **parameters)

    with pull_request(tmp_path, path) as github:
        result = site.with_sanity_check().eb(*github.options, env=github.env)

    assert '== building...' not in result.out
    ours = github.comments[0].partition('Tests (eb-testdeps)')[2]
    assert 'toy requires absl-py' in ours
    assert "add `('absl-py', '2.4.0', '-pypi')` to dependencies" in ours


def test_a_sites_hook_that_may_fix_the_package_keeps_the_build_going(site):
    hook = 'def pre_configure_hook(self):\n    if self.name == "toy": self.cfg["sanity_pip_check"] = False\n'
    write(site.folder, {'hooks.py': hook})
    path = site.package(project('toy', ['absent']), easyblock='PythonPackage', sanity_pip_check=None)

    result = site.with_sanity_check().eb(path, '--use-entrypoints', f'--hooks={site.folder}/hooks.py')

    assert result.status == 0, result.text
    assert "the site's hooks may fix this" in result.err
