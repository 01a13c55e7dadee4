"""Easyconfigs against easyconfigs, through the commands."""

import json
import os
import re
import sys
import time

import pytest

from eb_testdeps.check.supply import tree
from support import UPSTREAM, cli, codes, easyconfig, sdist, write

GCC = ('GCCcore', '12.3.0')
NEEDS_ABSL = {'requirements-test.txt': 'absl-py', 'tests/test_a.py': 'import absl\n'}
STACK = [('Python', '3.11.3'), ('pytest', '7.4.2')]


@pytest.fixture
def check_easyconfig(tmp_path):
    def check_easyconfig(files=NEEDS_ABSL, *options, dependencies=STACK, **parameters):
        sdist(tmp_path, 'toy', files)
        values = {'easyblock': 'PythonPackage', 'runtest': 'pytest tests', 'sources': ['toy-1.0.tar.gz'], **parameters}
        path = easyconfig(tmp_path, 'toy', toolchain=GCC, dependencies=dependencies, **values)
        env = {'EASYBUILD_ROBOT_PATHS': f'{tmp_path}/robot:{UPSTREAM}'}
        return cli('check', path, *(options or ['--format=json']), env=env)

    return check_easyconfig


def test_upstreams_jax_without_absl_gives_one_error_with_the_exact_entry(tmp_path):
    name = 'jax-0.4.25-gfbf-2023a-CUDA-12.1.1.eb'
    imports = 'import absl, numpy, scipy, jaxlib, ml_dtypes, opt_einsum, flatbuffers, json\n'
    source = write(
        tmp_path / 'source', {'build/test-requirements.txt': 'absl-py\nflatbuffers', 'tests/a_test.py': imports}
    )
    write(source, dict.fromkeys(['tests/host_callback_test.py', 'tests/lax_scipy_special_functions_test.py'], ''))
    assert not codes(cli('check', name, '--source', source, '--format=json').findings, 'error')
    (tmp_path / name).write_text((UPSTREAM / 'j/jax' / name).read_text().replace("    ('absl-py', '2.1.0'),\n", ''))
    result = cli('check', tmp_path / name, '--source', source, '--format=json')
    assert result.status == 1 and codes(result.findings, 'error') == [('missing-required', 'absl-py')]
    assert result.findings[0]['fix'] == "add ('absl-py', '2.1.0') to builddependencies"


def test_fixes_come_from_the_same_generation_and_never_from_an_application(check_easyconfig):
    files = {
        'requirements-test.txt': 'absl-py>=3\nportpicker\nflatbuffers\npillow\ncloudpickle\nPyYAML',
        'tests/test_a.py': 'import absl, portpicker, flatbuffers, PIL, cloudpickle, yaml, imp, tomllib, annotationlib',
    }
    fixes = {
        finding['package']: finding['fix']
        for finding in check_easyconfig(files, dependencies=STACK[:1]).findings
        if finding['severity'] == 'error'
    }
    assert fixes.pop('absl-py').startswith("add ('absl-py', '2.1.0') to builddependencies; that is outside the pin")
    assert 'no easyconfig of this toolchain generation provides it' in fixes.pop('portpicker')
    assert 'no easyconfig provides it' in fixes.pop('annotationlib')
    assert {name: fix.partition(' to ')[0] for name, fix in fixes.items()} == {
        'flatbuffers': "add ('flatbuffers-python', '23.5.26')",
        'pillow': "add ('Pillow', '10.0.0')",
        'cloudpickle': "add ('Python-bundle-PyPI', '2023.06')",
        'pytest': "add ('pytest', '7.4.2')",
        'PyYAML': "add ('PyYAML', '6.0')",
    }


def test_an_extension_that_the_softwares_own_easyconfig_has_is_advised_as_one(check_easyconfig, tmp_path):
    parameters = {'easyblock': 'PythonBundle', 'dependencies': STACK, 'exts_list': [('helper', '5'), ('toy', '1.0')]}
    easyconfig(tmp_path / 'robot', 'toy', toolchain=GCC, **parameters)

    found = check_easyconfig({'requirements-test.txt': 'helper', 'tests/test_a.py': 'import helper'}).findings

    assert found[0]['fix'] == "add ('helper', '5') to exts_list, before the package that needs it"


def test_without_a_fitting_easyconfig_the_fix_says_why_and_how_to_get_one(check_easyconfig, tmp_path):
    def recipe(name, version, toolchain, python, **parameters):
        values = {'easyblock': 'PythonPackage', 'dependencies': [('Python', python)], **parameters}
        easyconfig(tmp_path / 'robot', name, version, ('GCCcore', toolchain), **values)

    recipe('earlier', '1', '10.3.0', '3.9.5')
    recipe('earlier', '2', '12.2.0', '3.10.8')
    recipe('earlier', '3', '13.3.0', '3.12.3')
    recipe('later', '4', '13.2.0', '3.11.5')
    easyconfig(tmp_path / 'robot', 'higher', '1', ('foss', '2023a'), easyblock='PythonPackage', dependencies=STACK)
    recipe('Application', '1', '12.3.0', '3.11.3', exts_defaultclass='PythonPackage', exts_list=[('held', '5')])
    files = {
        'requirements-test.txt': 'earlier\nlater\nheld\nhigher\nnowhere>=6',
        'tests/test_a.py': 'import earlier, later, held, higher, nowhere, undeclared',
    }

    found = {
        finding['package']: finding for finding in check_easyconfig(files).findings if finding['package'] != 'pytest'
    }

    port = 'eb earlier-2-GCCcore-12.2.0.eb --try-toolchain=GCCcore,12.3.0 --try-update-deps --experimental --robot'
    assert port in found['earlier']['fix']
    assert found['higher']['fix'].endswith('needs the toolchain foss/2023a')
    assert "provides it; add ('later', '4') to exts_list" in found['later']['fix']
    assert "only comes as part of Application; add ('held', '5') to exts_list" in found['held']['fix']
    assert found['nowhere']['fix'].startswith('no easyconfig provides it; add nowhere to exts_list')
    assert found['undeclared']['fix'].endswith('if it is a package on PyPI, add it to exts_list')


def test_a_second_version_is_never_advised(check_easyconfig, tmp_path):
    for version in ('1', '2', '3'):
        easyconfig(tmp_path / 'robot', 'lib', version, GCC, easyblock='PythonPackage', dependencies=STACK[:1])

    for pin in ('<2', '>2'):
        files = {'requirements-test.txt': f'lib{pin}', 'tests/test_a.py': 'import lib'}
        found = check_easyconfig(files, dependencies=[*STACK, ('lib', '2')]).findings
        (mismatch,) = [finding for finding in found if finding['code'] == 'version-mismatch']
        assert mismatch['fix'].startswith(f'deselect or patch any tests that fail because of the pin lib{pin}')


@pytest.mark.parametrize(('name', 'providers'), [('graphviz', 'graphviz-python'), ('torch', 'PyTorch')])
def test_a_provider_goes_by_its_import_name(name, providers):
    listed = cli('provides', name, '--toolchain=foss/2023a', f'--robot-paths={UPSTREAM}').out
    assert providers in listed
    assert 'pygraphviz' not in listed


@pytest.mark.parametrize(
    ('name', 'parameters', 'code'),
    [
        ('missing', None, 'undecided'),
        ('absl', {'easyblock': 'CMakeMake', 'dependencies': STACK[:1]}, 'undecided'),
        ('tool', {'easyblock': 'CMakeMake', 'sanity_check_commands': ["python -c 'import absl'"]}, 'undecided'),
        ('tool', {'easyblock': 'CMakeMake'}, 'missing-required'),
        ('absl', {'easyblock': 'CMakeMake'}, 'missing-required'),
        (
            'tool',
            {'easyblock': 'Bundle', 'exts_defaultclass': 'RPackage', 'exts_list': [('absl', '1')]},
            'missing-required',
        ),
        ('tool', {'easyblock': 'Bundle', 'builddependencies': [('absl-py', '2.1.0')]}, 'missing-required'),
        ('tool', {'easyblock': 'Bundle', 'dependencies': [('absl-py', '2.1.0')]}, None),
        ('tool', {'easyblock': 'PythonBundle', 'components': [('absl-py', '1', {'sources': ['a.tgz']})]}, None),
        ('tool', {'easyblock': 'PythonBundle', 'exts_list': [('other', '1', {'modulename': 'absl.flags'})]}, None),
    ],
)
def test_what_a_dependency_is_taken_to_bring(check_easyconfig, tmp_path, name, parameters, code):
    if parameters:
        easyconfig(tmp_path / 'robot', name, toolchain=GCC, **parameters)
    findings = check_easyconfig(dependencies=[*STACK, (name, '1.0')]).findings
    assert [finding['code'] for finding in findings if finding.get('package') == 'absl-py'] == [code] * bool(code)


@pytest.mark.parametrize(
    ('old', 'expected'), [('absl', []), ('other', [('patch-failed', None), ('undecided', 'absl')])]
)
def test_patches_are_applied_to_a_copy(check_easyconfig, tmp_path, old, expected):
    patch = f'--- a/tests/test_a.py\n+++ b/tests/test_a.py\n@@ -1 +1 @@\n-import {old}\n+import os\n'
    write(tmp_path, {'toy.patch': patch, 'source/tests/test_a.py': 'import absl\n'})
    findings = check_easyconfig({}, '--format=json', '--source', tmp_path / 'source', patches=['toy.patch']).findings
    assert [(code, name and name[:4]) for code, name in codes(findings) if code != 'shadowed'] == expected
    assert (tmp_path / 'source/tests/test_a.py').read_text() == 'import absl\n'


def test_a_recipe_that_runs_no_tests_gets_no_error(check_easyconfig):
    findings = check_easyconfig(runtest=None).findings
    assert (
        codes(findings)
        == codes(findings, 'note')
        == [('suite-found', None), ('untested', None), ('would-need', 'absl-py')]
    )


def test_without_the_source_the_command_is_still_checked(check_easyconfig):
    findings = check_easyconfig(sources=['elsewhere.tar.gz'], runtest='pytest --mpl').findings
    assert codes(findings, 'error') == [('missing-required', 'pytest-mpl')] and ('undecided', None) in codes(findings)


def test_it_needs_no_module_tool(tmp_path):
    env = {'LMOD_CMD': None, 'MODULES_CMD': None, 'PATH': f'{os.path.dirname(sys.executable)}:/usr/bin:/bin'}
    assert cli('check', 'jax-0.4.25-gfbf-2023a.eb', env=env).status == 0


@pytest.mark.parametrize(
    ('text', 'said'),
    [("name = 'x'\nversion = (", 'x.eb:2:'), ("name = 'x'\n\nversion = nonsense", 'x.eb:3:'), ('', 'x.eb')],
)
def test_a_broken_easyconfig(tmp_path, text, said):
    result = cli('check', write(tmp_path, {'x.eb': text}) / 'x.eb')
    assert result.status == 2 and said in result.err


@pytest.mark.parametrize(
    ('name', 'first'),
    [
        ('absl', 'absl-py-'),
        ('torch', 'PyTorch-'),
        ('flatbuffers', 'flatbuffers-python-'),
        ('numpy', 'SciPy-bundle-'),
        ('portpicker', 'TensorFlow-'),
    ],
)
def test_provides_in_upstreams_collection(name, first):
    files = [
        p['easyconfig'] for p in cli('provides', name, '--toolchain=foss/2023a', '--format=json').json['providers']
    ]
    assert next(file for file in files if 'Python-2' not in file).startswith(first) and not any(
        file.startswith(('R-', 'flatbuffers-2')) for file in files
    )


def test_the_index_notices_changes_and_survives_damage_and_a_read_only_home(tmp_path):
    def provides(cache=tmp_path / 'cache'):
        result = cli(
            'provides',
            'thing',
            f'--robot-paths={tmp_path}/robot',
            '--format=json',
            env={'EB_TESTDEPS_CACHE_DIR': cache},
        )
        assert 'broken.eb:1' in result.err and 'endless.eb' not in result.out
        return [provider['version'] for provider in result.json['providers']]

    write(tmp_path, {'robot/broken.eb': 'name = ', 'file': ''})
    path = easyconfig(tmp_path / 'robot', 'b', easyblock='PythonBundle', exts_list=[('thing', '1')])
    assert provides() == ['1']
    times = path.stat().st_atime_ns, path.stat().st_mtime_ns
    path.write_text(path.read_text().replace("'1')", "'2')"))
    os.utime(path, ns=times)
    assert provides() == ['2']
    (stored,) = (tmp_path / 'cache').iterdir()
    assert all(json.loads(line) for line in stored.read_text().splitlines())
    stored.write_text(stored.read_text().replace('"2"', '"3"'))
    assert provides() == provides(tmp_path / 'file/cannot') == ['2']


def test_the_index_notices_when_a_link_comes_to_lead_to_a_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tree, '_SETTLED_AFTER_NS', -(10**9))
    (tmp_path / 'robot').mkdir()
    (tmp_path / 'robot/site').symlink_to(tmp_path / 'mounted/easyconfigs')
    listing = tree.Listing.of(str(tmp_path / 'robot'))
    assert listing.is_current()

    write(tmp_path, {'mounted/easyconfigs/a.eb': ''})

    assert not listing.is_current()


def test_an_installed_collection_is_indexed_once_for_all_jobs_and_changes_still_show(tmp_path):
    def provides(job):
        paths = [f'--robot-paths={tmp_path}/robot', f'--sourcepath={tmp_path}']
        result = cli('provides', 'thing', *paths, '--format=json', env={'EB_TESTDEPS_CACHE_DIR': tmp_path / job})
        return [provider['version'] for provider in result.json['providers']]

    write(tmp_path, {'robot/.eb-path-index': ''})
    path = easyconfig(tmp_path / 'robot/b', 'b', easyblock='PythonBundle', exts_list=[('thing', '1')])
    path.write_text(f'{path.read_text()}open("{tmp_path}/reads", "a").write("x")\n')
    time.sleep(2.1)  # until then, the file's times prove nothing

    assert provides('first') == provides('second') == ['1']
    assert (tmp_path / 'reads').read_text() == 'x'

    easyconfig(tmp_path / 'robot/b', 'c', easyblock='PythonBundle', exts_list=[('thing', '2')])
    assert provides('third') == ['1', '2']
    assert (tmp_path / 'reads').read_text() == 'x'


def versions_of_thing(folder, *options, **env):
    arguments = ['provides', 'thing', f'--robot-paths={folder}/robot', '--format=json', *options]
    return [provider['version'] for provider in cli(*arguments, env=env).json['providers']]


def test_the_index_follows_the_included_easyblocks(tmp_path):
    easyconfig(tmp_path / 'robot', 'thing')
    easyblock = 'from easybuild.easyblocks.generic.{} import {} as Base\nclass EB_thing(Base):\n    pass\n'
    included = f'--eb=--include-easyblocks={tmp_path}/thing.py'
    time.sleep(2.1)

    write(tmp_path, {'thing.py': easyblock.format('binary', 'Binary')})
    assert versions_of_thing(tmp_path, included) == []
    write(tmp_path, {'thing.py': easyblock.format('pythonpackage', 'PythonPackage')})
    assert versions_of_thing(tmp_path, included) == ['1.0']
    assert versions_of_thing(tmp_path) == []


def test_the_index_does_not_keep_an_error(tmp_path):
    path = easyconfig(tmp_path / 'robot', 'thing', easyblock='PythonPackage')
    path.write_text(f'{path.read_text()}import os\nlicense_file = os.environ["LICENCE"]\n')
    time.sleep(2.1)

    assert versions_of_thing(tmp_path) == []
    assert versions_of_thing(tmp_path, LICENCE='here') == ['1.0']


@pytest.mark.parametrize('stray', ['a', 'old', 'old/b/box'])
def test_a_stray_copy_does_not_hide_the_easyconfig_that_the_robot_takes(tmp_path, stray):
    easyconfig(tmp_path / 'robot/b/box', 'box', easyblock='PythonBundle', exts_list=[('thing', '2')])
    easyconfig(tmp_path / 'robot' / stray, 'box', easyblock='PythonBundle', exts_list=[('thing', '1')])

    assert versions_of_thing(tmp_path) == ['2']


@pytest.mark.parametrize(
    ('files', 'is_error'),
    [
        ({'tests/test_a.py': 'import absl'}, True),
        ({'tests/test_a.py': 'import _made_by_the_build'}, False),
        ({'tests/test_a.py': 'import functorch'}, False),
        (
            {'tests/test_a.py': 'import absl', 'conftest.py': 'from settings import collect_ignore', 'settings.py': ''},
            False,
        ),
        (
            {
                'tests/test_a.py': 'import toy, absl',
                'toy/__init__.py': 'import os, sys\nsys.path.append(os.path.dirname(__file__) + "/_vendor")',
                'toy/_vendor/absl.py': '',
            },
            False,
        ),
        (
            {
                'tests/test_a.py': 'import absl',
                'tests/__init__.py': 'from toy import need\nneed("absl")',
                'toy/__init__.py': 'import pytest\ndef need(name): pytest.importorskip(name)',
            },
            False,
        ),
        ({'tests/test_a.py': 'from aid import prepare\nprepare()\nimport absl', 'tests/aid.py': ''}, False),
        ({'tests/test_a.py': 'from aid import import_module\nimport_module("absl")', 'tests/aid.py': ''}, False),
        ({'tests/test_a.py': 'import sys\nif sys.version_info < (3, 12):\n    import absl'}, True),
        ({'tests/test_a.py': 'import sys\nif sys.version_info < (3, 11):\n    import absl'}, False),
        ({'tests/test_a.py': 'try:\n    import flatbuffers\nexcept ImportError:\n    import absl'}, True),
        # pytest's module loads Python-bundle-PyPI, which has ujson.
        ({'tests/test_a.py': 'try:\n    import ujson\nexcept ImportError:\n    import absl'}, False),
        ({'tests/test_a.py': 'try:\n    import _made_by_the_build\nexcept ImportError:\n    import absl'}, False),
        (
            {
                'tests/test_a.py': 'import absl',
                'tests/conftest.py': 'from aid import require\nrequire()',
                'tests/aid.py': 'import pytest\ndef require(): pytest.importorskip("absl")',
            },
            False,
        ),
    ],
)
def test_only_positive_evidence_is_an_error(check_easyconfig, files, is_error):
    assert len(codes(check_easyconfig(files).findings, 'error')) == is_error


def test_an_easyblock_with_its_own_tests_is_not_judged_by_all_that_its_source_holds(tmp_path):
    source = write(tmp_path, {'scipy/_lib/vendored/tests/test_a.py': 'import absl', 'sympy/test_a.py': 'import absl'})
    assert cli('check', 'sympy-1.13.3-gfbf-2024a.eb', '--source', source).status == 0


def test_an_easyblock_keeps_its_own_max_failed_tests():
    assert cli('check', 'PyTorch-2.1.2-foss-2023a.eb').status == 0


def test_astropy_without_its_testing_bundle_is_told_to_add_it(tmp_path):
    name = 'astropy-7.0.0-gfbf-2023b.eb'
    lines = (UPSTREAM / 'a/astropy' / name).read_text().splitlines(keepends=True)
    (tmp_path / name).write_text(''.join(line for line in lines if 'astropy-testing' not in line))
    files = {'astropy/__init__.py': '', 'astropy/tests/test_a.py': 'import pytest_remotedata'}
    result = cli('check', tmp_path / name, '--source', write(tmp_path / 'source', files), '--format=json')
    assert result.status == 1
    assert result.findings[0]['entry'] == "('astropy-testing', '7.0.0')"


@pytest.mark.parametrize('is_runner_last', [True, False])
def test_an_old_pluggy_that_hides_a_test_tools_own_gets_the_new_order(check_easyconfig, tmp_path, is_runner_last):
    for name, version in (('runner', '1.5.0'), ('packer', '1.3.0')):
        extensions = [('pluggy', version), (name, '1.0')]
        easyconfig(tmp_path / 'robot', name, toolchain=GCC, easyblock='PythonBundle', exts_list=extensions)
    order = [('packer', '1.0'), ('runner', '1.0')] if is_runner_last else [('runner', '1.0'), ('packer', '1.0')]

    findings = check_easyconfig({'tests/test_a.py': 'import runner'}, dependencies=[*STACK, *order]).findings

    fixes = [finding['fix'].partition(' (')[0] for finding in findings if finding.get('package') == 'pluggy']
    assert fixes == ([] if is_runner_last else ['load runner/1.0-GCCcore-12.3.0 after packer/1.0-GCCcore-12.3.0'])


@pytest.mark.parametrize(
    ('parameters', 'fixes'),
    [
        (
            {'runtest': 'pytest tests --ignore=tests/old/test_a.py --deselect tests/test_gone.py::x'},
            ['moved', 'remove it'],
        ),
        ({'easyblock': 'PytestPackage', 'test_paths': ['tests'], 'deselected_tests': ['test_b.py']}, ['remove it']),
        ({'runtest': 'pytest tests --deselect tests/test_ --deselect test_a.py::x'}, []),
        ({'runtest': 'cp tests/test_a.py test_b.py && pytest --ignore test_b.py'}, []),
        ({'runtest': 'python generate.py && pytest --ignore test_b.py'}, []),
    ],
)
def test_a_rule_whose_file_is_gone_is_found_before_any_build(check_easyconfig, parameters, fixes):
    findings = check_easyconfig({'tests/test_a.py': ''}, **parameters).findings
    said = [finding['fix'] for finding in findings if finding['code'] == 'stale-deselect']
    assert [re.search('moved|remove it', fix)[0] for fix in said] == fixes


def test_a_new_source_is_told_what_has_changed_since_the_recipes_own(check_easyconfig, tmp_path):
    new = write(tmp_path / 'new', {'requirements-test.txt': 'Same_Name\nmpmath==1.3  # sinc\nrich', 'tests/x': ''})
    old = {'requirements-test.txt': 'same-name\nmpmath>=1\ncolorama'}
    findings = check_easyconfig(old, '--format=json', '--source', new).findings
    assert [finding['message'] for finding in findings if finding['code'] == 'requirement-changed'] == [
        'colorama is no longer declared, as it was in 1.0',
        'mpmath==1.3 was mpmath>=1 in 1.0',
        'rich is new since 1.0',
    ]
