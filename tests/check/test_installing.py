"""What building and installing a package needs, against a given supply. Nothing here needs EasyBuild."""

import tempfile

import pytest

from eb_testdeps.check.fixes import Catalogue
from eb_testdeps.check.installing.build_findings import build_problems
from eb_testdeps.check.installing.import_names import main_module, modules_in
from eb_testdeps.check.installing.model import Installation, OwnPackage
from eb_testdeps.check.installing.pip_check import pip_check_problems
from eb_testdeps.check.installing.source import read_source
from eb_testdeps.check.supply.model import Package, Supply
from eb_testdeps.check.supply.stdlib import markers_for
from support import write

MARKERS = markers_for('3.12.3')
SETUPTOOLS = {'setuptools': '75.8.0'}


def pyproject(backend='setuptools.build_meta', requires=(), rest=''):
    return {'pyproject.toml': f'[build-system]\nbuild-backend = "{backend}"\nrequires = {list(requires)}\n{rest}\n'}


def requiring(*requirements, name='toy', rest=''):
    return pyproject(rest=f'[project]\nname = "{name}"\ndependencies = {list(requirements)}\n{rest}')


def setup_py(text, *generated):
    metadata = ''.join(f'Requires-Dist: {requirement}\n' for requirement in generated)
    return {'setup.py': f'import sys\n{text}\n', 'PKG-INFO': f'Name: toy\n{metadata}'}


@pytest.fixture
def own(tmp_path):
    def own(files, name='toy', is_patched=False, **fields):
        source = read_source(str(write(tempfile.mkdtemp(dir=tmp_path), files)), MARKERS, is_patched)
        return OwnPackage(Package(name, '1.0'), source, is_extension=True, **fields)

    return own


def found(*packages, has=SETUPTOOLS):
    """The severity, code and package of each finding that is more than a note."""
    supply = Supply(MARKERS, tuple(Package(name, version) for name, version in has.items()))
    installation = Installation(packages, supply, supply, runs_pip_check=True)
    problems = [*build_problems(installation, Catalogue()), *pip_check_problems(installation, Catalogue())]
    findings = [problem.finding for problem in problems if problem.finding.severity != 'note']
    return [f'{finding.severity} {finding.code} {finding.package}' for finding in findings]


@pytest.mark.parametrize(
    ('backend', 'name'),
    [
        ('hatchling.build', 'hatchling'),
        ('poetry.core.masonry.api', 'poetry-core'),
        ('mesonpy', 'meson-python'),
        ('pdm.backend', 'pdm-backend'),
        ('whey:build', 'whey'),
    ],
)
def test_a_missing_backend_is_an_error(own, backend, name):
    package = own(pyproject(backend, [name]))

    assert found(package) == [f'error build-requirement {name}']
    assert found(package, has={name: '0.1'}) == []


@pytest.mark.parametrize(
    ('files', 'expected'),
    [
        (pyproject(requires=['setuptools>=99', 'Cython', 'cmake']), []),
        (pyproject('own', rest='backend-path = ["."]\n[project]\nlicense = "MIT"'), []),
        ({**pyproject(requires=['pybind11']), 'setup.py': 'import pybind11'}, ['error build-requirement pybind11']),
        (
            {**pyproject(requires=['numpy']), 'setup.py': 'fetch_build_eggs()\nimport numpy'},
            ['warning build-requirement numpy'],
        ),
        ({**pyproject(requires=['numpy']), 'setup.py': 'try:\n import numpy\nexcept ImportError:\n pass'}, []),
        (
            {**pyproject(requires=['tomli']), 'setup.py': 'import sys\nif sys.version_info < (3, 11):\n import tomli'},
            [],
        ),
        ({'setup.py': 'import versioneer, generated', 'versioneer.py': 'import os'}, []),
        (
            {**requiring('six'), 'setup.py': 'from toy import version', 'toy/__init__.py': 'import six'},
            ['error build-requirement six', 'error pip-check six'],
        ),
        ({**pyproject(requires=['tomli']), 'setup.py': 'import tomli'}, ['warning build-requirement tomli']),
        ({'setup.py': 'import imp'}, ['error build-requirement imp']),
        ({**pyproject(requires=['Cython']), 'toy/a.pyx': ''}, ['warning build-requirement Cython']),
        ({**pyproject(requires=['Cython']), 'toy/a.pyx': '', 'toy.egg-info/SOURCES.txt': 'toy/a.c'}, []),
        (
            {
                **pyproject(requires=['Cython']),
                'a.pyx': 'include "b.pyx"',
                'b.pyx': '',
                'toy.egg-info/SOURCES.txt': 'a.cpp',
            },
            [],
        ),
        (
            pyproject(requires=['setuptools_scm'], rest='[tool.setuptools_scm]'),
            ['warning build-requirement setuptools_scm'],
        ),
        (requiring(rest='license = "MIT"'), ['error old-backend setuptools']),
        (requiring(rest='license = {text = "MIT"}'), []),
        (requiring(rest='requires-python = "<3.12"'), ['error python-version toy']),
    ],
)
def test_a_build_is_stopped_only_for_what_it_really_uses(own, files, expected):
    assert found(own(files)) == expected


@pytest.mark.parametrize(
    ('settings', 'expected'),
    [
        ('[tool.hatch.build.hooks.vcs]', ['error build-requirement hatch-vcs']),
        ('[tool.hatch.build.hooks.vcs]\nenable-by-default = false', []),
        ('[tool.hatch.build.hooks.custom]', []),
        ('[tool.hatch.version]\nsource = "vcs"', ['warning build-requirement hatch-vcs']),
    ],
)
def test_the_plugins_of_hatchling(own, settings, expected):
    files = {**pyproject('hatchling.build', ['hatch-vcs'], settings), 'PKG-INFO': 'Name: toy'}

    assert found(own(files), has={'hatchling': '1.27'}) == expected


@pytest.mark.parametrize(
    ('files', 'expected'),
    [
        (setup_py('setup(install_requires=["a"])', 'a'), ['error pip-check a']),
        (setup_py('r = []\nif sys.version_info < (3, 8): r.append("a")', 'a; python_version < "3.8"'), []),
        (setup_py('r = []\nif sys.version_info < (3, 8): r.append("a")', 'a'), ['warning undecided a']),
        (setup_py('setup(install_requires=[f"a>={version_here()}"])', 'a>=2'), ['warning pip-check a']),
        ({**setup_py('setup(install_requires=read())', 'a>=2'), 'requirements.txt': 'A>=2'}, ['error pip-check a']),
        (
            {
                **setup_py('setup(install_requires=["a"])'),
                'toy.egg-info/requires.txt': 'a\n[x]\nb\n[:os_name=="nt"]\nc',
            },
            ['error pip-check a'],
        ),
        ({**requiring('a'), 'PKG-INFO': 'Name: toy\nRequires-Dist: b'}, ['error pip-check a']),
    ],
)
def test_static_metadata_outranks_a_reading_of_setup_py(own, files, expected):
    assert found(own(files)) == expected


@pytest.mark.parametrize(
    'files',
    [
        {**setup_py('setup(install_requires=["a"])'), **pyproject(rest='[project]\nname = "toy"')},
        {**setup_py('setup(install_requires=["a"])'), **pyproject('flit_core.buildapi')},
        {**setup_py('setup(install_requires=[])'), 'setup.cfg': '[options]\ninstall_requires = a'},
        {**setup_py('setup()'), 'pyproject.toml': '[tool.poetry.dependencies]\na = "*"'},
    ],
)
def test_a_list_that_the_backend_does_not_read_is_no_error(own, files):
    assert found(own(files), has={**SETUPTOOLS, 'flit-core': '3.12'}) == ['warning undecided a']


def test_a_computed_version_may_be_the_one_that_the_build_has(own):
    package = own(setup_py('setup(install_requires=[f"a>={version_here()}"])', 'a>=2'))

    assert found(package, has={**SETUPTOOLS, 'a': '1'}) == ['warning undecided a']


def test_a_plugin_of_poetry_is_not_needed_by_its_backend(own):
    files = pyproject('poetry.core.masonry.api', ['poetry-dynamic-versioning'], '[tool.poetry-dynamic-versioning]')

    assert found(own(files), has={'poetry-core': '1.9'}) == []


def test_a_patch_outdates_generated_metadata_but_not_pyproject(own):
    assert found(own(setup_py('setup(install_requires=["a"])', 'a'), is_patched=True)) == ['warning undecided a']
    assert found(own(requiring('a'), is_patched=True)) == ['error pip-check a']


def test_the_requirements_of_an_extra_are_no_error_since_pip_check_ignores_them(own):
    library = own(
        requiring(name='lib', rest='optional-dependencies = {x = ["a"], y = ["b"], z = ["c"]}'), 'lib', extras=('y',)
    )

    assert found(library, own(requiring('lib[x]'))) == ['warning missing-optional b', 'warning missing-optional a']


def test_an_extension_is_known_by_the_name_in_its_source(own):
    soup = own(requiring(name='beautifulsoup4'), 'BeautifulSoup')

    assert found(own(requiring('beautifulsoup4')), soup) == []
    assert found(own(requiring('BeautifulSoup')), soup) == ['error pip-check BeautifulSoup']


@pytest.mark.parametrize(
    ('version', 'edits', 'expected'),
    [
        ('version = "0.0.0"', '', 'error pip-check lib'),
        ('version = "1.0"', 'sed -i s/a/b/ setup.py', 'error pip-check lib'),
        ('version = "0.0.0"', 'sed -i s/0.0.0/1.0.3/ pyproject.toml', 'warning undecided lib'),
        ('dynamic = ["version"]', '', 'warning undecided lib'),
    ],
)
def test_an_extensions_version_is_sure_only_if_its_source_states_it(own, version, edits, expected):
    library = own(requiring(name='lib', rest=version), 'lib', edits=edits)

    assert found(library, own(requiring('lib>=1.0.2'))) == [expected]


def test_a_backend_must_come_before_the_extension_that_it_builds(own):
    backend = own(requiring('pluggy', name='hatchling'), 'hatchling')
    pluggy = own(requiring(name='pluggy'), 'pluggy')
    package = own(pyproject('hatchling.build'))

    assert found(pluggy, backend, package) == []
    assert found(pluggy, package, backend) == ['error extension-order hatchling']
    assert found(backend, package, pluggy) == ['warning extension-order pluggy']


@pytest.mark.parametrize(
    ('distribution', 'files', 'expected'),
    [
        ('python-dotenv', ['src/dotenv/__init__.py', 'tests/__init__.py'], 'dotenv'),
        ('jaraco.text', ['jaraco/text/__init__.py', 'docs/conf.py'], 'jaraco.text'),
        ('six', ['setup.py', 'six.py', 'test_six.py'], 'six'),
        (
            'google-cloud-storage',
            ['google/cloud/_storage/__init__.py', 'google/cloud/storage/__init__.py'],
            'google.cloud.storage',
        ),
        ('bump-my-version', ['bumpversion/__init__.py', 'overrides/hook.py'], 'bumpversion'),
    ],
)
def test_the_module_to_import_in_the_sanity_check(tmp_path, distribution, files, expected):
    write(tmp_path, dict.fromkeys(files, ''))

    assert main_module(distribution, modules_in(str(tmp_path))) == expected


@pytest.mark.parametrize(
    ('distribution', 'files', 'expected'),
    [
        ('fast-thing', {**pyproject('maturin'), 'test_fast_thing.py': '', 'release.py': ''}, None),
        ('a-b', {'a/__init__.py': '__path__ = extend_path(__path__, __name__)', 'a/b/__init__.py': ''}, 'a.b'),
        ('a.b.c', {'a.b.c.egg-info/top_level.txt': 'a'}, 'a.b.c'),
        ('a.b.clib', {'a.b.clib.egg-info/top_level.txt': '_a_b\na'}, '_a_b'),
    ],
)
def test_neither_a_script_nor_a_namespace_is_the_module_to_import(own, distribution, files, expected):
    assert main_module(distribution, own(files).source.modules) == expected


def test_an_earlier_package_may_install_a_module_from_a_subfolder(own):
    earlier = own({**requiring(name='lib'), 'bindings/py3/helper/__init__.py': ''}, name='lib')
    package = own({**pyproject(requires=['helper']), 'setup.py': 'import helper'})

    assert found(earlier, package) == ['warning undecided helper']
