"""A source against a real interpreter, with packages laid out as modules lay them out."""

import os
import sys

import pytest

from eb_testdeps.check.checks import check_live
from eb_testdeps.check.fixes import Catalogue
from eb_testdeps.check.needs.gather import Suite
from eb_testdeps.report.text import findings_text
from eb_testdeps.shell.reader import read_command
from support import cli, codes, write


def package(name, version, module=None, source='', requires=(), folder='site'):
    module = module or name
    header = f'Name: {name}\nVersion: {version}\n' + ''.join(f'Requires-Dist: {text}\n' for text in requires)
    info = f'../{folder}/{name.replace("-", "_")}-{version}.dist-info'
    return {
        f'../{folder}/{module}/__init__.py': source,
        f'{info}/METADATA': header,
        f'{info}/RECORD': f'{module}/__init__.py,,\n',
    }


@pytest.fixture
def check(tmp_path, bare_python, path_with_pytest):
    def check(files, command='pytest', waivers=None, **env):
        root = str(write(tmp_path / 'source', files))
        env = {'PYTHONPATH': f'{tmp_path}/site:{tmp_path}/other:{path_with_pytest()}', **env}
        return check_live(
            Suite('toy', root, read_command(command, root, env), env), bare_python, Catalogue(), waivers or {}
        ).findings

    return check


def test_the_message_for_a_missing_package(check):
    files = {
        'build/test-requirements.txt': 'absl-py',
        'tests/a_test.py': '\n\n#\nimport absl.testing',
        'tests/b_test.py': '',
    }
    assert findings_text(check(files)).splitlines() == [
        'error: absl-py is missing (import absl), needed by 1 of 2 test files [missing-required]',
        '  declared in build/test-requirements.txt:1, first used in tests/a_test.py:2',
        '  fix: add a module that provides absl-py to builddependencies',
    ]


def test_only_what_collection_needs_is_an_error(check):
    files = {
        'requirements-test.txt': 'pillow\nauditwheel\nold>=2  # for sinc\nwin; sys_platform == "win32"\n',
        'test_a.py': 'import old, json\ntry:\n    import PIL, torch, cupy\nexcept ImportError:\n    pass\n',
        **package('old', '1.0'),
    }
    findings = check(files)
    assert codes(findings, 'warning') == [('missing-optional', 'pillow'), ('version-mismatch', 'old')]
    assert codes(findings, 'note') == [('missing-unused', 'auditwheel'), ('undeclared-optional', None)]
    assert 'cupy, torch' in findings[-1].message and 'for sinc' in findings_text(findings)


@pytest.mark.parametrize(
    ('source', 'said'),
    [
        ('raise ImportError("libfoo.so: cannot open")', 'libfoo.so'),
        ('import os; os.abort()', 'SIGABRT'),
        ('import gone', "'gone'"),
    ],
)
def test_a_package_that_fails_to_import(check, source, said):
    (finding,) = check({'test_a.py': 'import bad, good', **package('bad', '1', source=source), **package('good', '1')})
    assert (finding.code, finding.package) == ('broken-import', 'bad') and said in finding.message


def test_one_cause_is_reported_once(check):
    assert codes(
        check({'test_a.py': 'import user, base', **package('user', '1', source='import base', requires=['base'])})
    ) == [('missing-required', 'base')]


def test_the_probe_has_the_environment_that_the_tests_will(check):
    files = {'test_a.py': 'import picky', **package('picky', '1', source='import os; os.environ["BACKEND"]')}
    assert codes(check(files)) == [('broken-import', 'picky')]
    assert not check(files, 'export BACKEND=x; pytest')
    assert not check({'conftest.py': 'import os\nos.environ["BACKEND"] = "x"'})
    assert not check({'conftest.py': 'import os\nos.environ["BACKEND"] = os.name'})


@pytest.mark.parametrize(
    'files',
    [
        package('lib', '1', source='import pytest; pytest.importorskip("gone")'),
        {**package('lib', '1', source='open("settings")'), 'settings': ''},
        {
            **package('lib', '1', source='import sys; sys.path.append(__path__[0])'),
            '../site/lib/hidden.py': '',
            'test_b.py': 'import lib, hidden',
        },
    ],
)
def test_what_works_in_the_real_run_is_no_error(check, files):
    assert not check({'test_a.py': 'import lib', **files})


def test_a_plugin_that_the_command_edits_out_of_the_settings(check):
    findings = check(
        {'setup.cfg': '[tool:pytest]\naddopts = --cov=x', 'test_a.py': ''}, 'sed -i s/--cov=x// setup.cfg && pytest'
    )
    assert {finding.code for finding in findings} == {'undecided'}


def test_the_requirements_of_requirements(check):
    (finding,) = check({'test_a.py': '', **package('pluggy', '0.1', module='unrelated')})[:1]
    assert (finding.code, finding.package) == (
        'version-mismatch',
        'pluggy',
    ) and 'pytest 8.4.2 requires pluggy' in finding.message


@pytest.mark.parametrize(
    ('env', 'owner'),
    [
        ({'LOADEDMODULES': 'Python/3:my-lib/2-GCC-13'}, 'my-lib/2-GCC-13'),
        ({'LOADEDMODULES': 'tools/my-lib/2'}, 'tools/my-lib/2'),
    ],
)
def test_shadowed_versions_name_the_winner_and_its_module(check, tmp_path, env, owner):
    files = {'test_a.py': 'import lib', **package('lib', '2'), **package('lib', '1', folder='other')}
    (finding,) = check(files, EBROOTMYMINLIB=str(tmp_path / 'site'), **env)
    assert finding.code == 'shadowed' and finding.message.startswith(f'lib 2 from {owner} wins over lib 1')


@pytest.mark.parametrize(
    ('files', 'command', 'expected'),
    [
        ({}, 'pytest --cov=toy', [('missing-required', 'pytest-cov')]),
        ({}, 'pytest -n 2 -p xdist -p no:randomly', []),
        ({'pytest.ini': '[pytest]\naddopts = --timeout 5'}, 'pytest', [('missing-required', 'pytest-timeout')]),
        (
            {'pytest.ini': '[pytest]\nrequired_plugins = pytest-mock>=3'},
            'pytest',
            [('missing-required', 'pytest-mock')],
        ),
        ({'pytest.ini': '[pytest]\ntimeout = 5'}, 'pytest', [('missing-optional', 'pytest-timeout')]),
        ({'conftest.py': 'def pytest_addoption(parser): parser.addoption("--timeout")'}, 'pytest --timeout 5', []),
    ],
)
def test_plugins_that_options_and_settings_demand(check, files, command, expected):
    assert codes(check({'test_a.py': '', **files}, command)) == expected


@pytest.mark.parametrize(
    'command',
    [
        'pip install absl-py && pytest',
        'PYTHONPATH=x pytest',
        './run_tests.sh',
        'cd $(mktemp -d); pytest',
        'pytest --continue-on-collection-errors',
    ],
)
def test_what_cannot_be_decided_is_a_warning(check, command):
    assert {finding.code for finding in check({'test_a.py': 'import absl'}, command)} == {'undecided'}


def test_waivers_show_their_reason_and_go_stale(check):
    findings = check({'test_a.py': 'import absl'}, waivers={'absl-py': 'vendored at run time', 'rich': 'old'})
    assert (
        codes(findings) == [('stale-waiver', 'rich'), ('waived', 'absl')]
        and 'vendored at run time' in findings[1].message
    )


def test_a_repeated_check_notices_a_package_that_has_broken_since(tmp_path, bare_python, path_with_pytest):
    source = write(
        tmp_path / 'source', {'test_a.py': 'import lib', **package('lib', '1', source='from . import inner')}
    )
    arguments = ['check', source, f'--python={bare_python}']
    for inner, status in (('', 0), ('', 0), ('import gone', 1)):
        if not (tmp_path / 'site/lib/inner.py').exists() or inner:
            (tmp_path / 'site/lib/inner.py').write_text(inner)
        assert cli(*arguments, env={'PYTHONPATH': f'{tmp_path}/site:{path_with_pytest()}'}).status == status


def test_never_the_users_site_packages(check, tmp_path):
    folder = 'home/.local/lib/python{}.{}/site-packages'.format(*sys.version_info)
    assert codes(
        check({'test_a.py': 'import mine', **package('mine', '1', folder=folder)}, HOME=str(tmp_path / 'home'))
    ) == [('missing-required', 'mine')]


def test_never_easybuilds_own_python(tmp_path):
    result = cli(
        'check', write(tmp_path, {'test_a.py': 'import packaging'}), env={'PATH': os.path.dirname(sys.executable)}
    )
    assert result.status == 2 and 'no Python module is loaded' in result.err


@pytest.mark.parametrize(
    'files',
    [
        {'conftest.py': 'import sys\ngetattr(sys, "modules")["absent"] = sys'},
        {'conftest.py': 'globals()["collect_" + "ignore"] = ["test_b.py"]'},
        {'test_0.py': 'import sys\ngetattr(sys, "path").append("lib")', 'lib/absent.py': ''},
    ],
)
def test_a_suspect_that_pytest_collects_or_leaves_out_is_no_error(check, files):
    assert not codes(check({'test_a.py': '', 'test_b.py': 'import absent', **files}), 'error')


def test_pytest_decides_where_reading_has_doubts(check):
    files = {'test_a.py': 'import absent', 'conftest.py': 'import os, sys\nsys.path.append(os.environ["HOME"])'}
    assert codes(check(files, HOME='/nowhere')) == [('missing-required', 'absent')]


def test_all_missing_packages_are_named_although_the_first_masks_the_others(check):
    expected = [('missing-required', 'one'), ('missing-required', 'two')]
    assert codes(check({'test_a.py': 'import one\nimport two'})) == expected


def test_confirming_has_none_of_the_commands_side_effects(check, tmp_path):
    files = {'test_0.py': 'def test_0(): open("ran", "w")', 'test_a.py': 'import absent', 'test_b.py': 'import gone'}
    command = 'pytest --ignore test_b.py --junitxml=x.xml --log-file=x.log -n 2 > y.log && touch done'
    assert codes(check(files, command)) == [('missing-required', 'absent')]
    assert sorted(path.name for path in (tmp_path / 'source').iterdir()) == sorted(files)


def test_confirming_runs_no_test_in_a_pytest_that_starts_anew(check, tmp_path):
    conftest = """
        import os, sys
        def pytest_configure(config):
            if not os.environ.get('AGAIN'):
                os.setpgrp()
                os.environ['AGAIN'] = '1'
                os.execv(sys.executable, [sys.executable, '-m', 'pytest', *config.invocation_params.args])
        getattr(sys, 'modules')['absent'] = sys
        """
    assert not check({'conftest.py': conftest, 'test_a.py': 'import absent\ndef test_a(): open("ran", "w")'})
    assert not (tmp_path / 'source/ran').exists()


@pytest.mark.parametrize(
    'command',
    [
        'touch no-gpu && pytest',
        'export DEVICES=$(ls /dev) && pytest',
        'cp stub.txt helper.py && pytest',
        'xvfb-run pytest',
        '[ -d gpu ] && pytest',
    ],
)
def test_a_call_that_cannot_be_reproduced_is_left_to_the_run(check, command):
    files = {'test_a.py': 'import absent', 'stub.txt': '', 'conftest.py': 'LOOKS_AT = "no-gpu", "DEVICES"'}
    assert {finding.code for finding in check(files, command)} == {'undecided'}


@pytest.mark.parametrize(
    ('source', 'is_error'),
    [
        ('if sys.version_info >= (3, 8):\n    import absent', True),
        ('if sys.version_info[:2] < (3, 8):\n    import absent', False),
        ('if sys.platform == "win32":\n    pass\nelif os.name == "nt":\n    pass\nelse:\n    import absent', True),
        ('if sys.platform.startswith("linux") and os.getenv("X"):\n    import absent', False),
        ('if sys.platform == "darwin":\n    pytest.skip(allow_module_level=True)\nimport absent', True),
        ('try:\n    import faster\nexcept ImportError:\n    import absent', True),
        ('try:\n    import json\nexcept ImportError:\n    import absent', False),
    ],
)
def test_conditions_that_python_decides(check, source, is_error):
    findings = check({'test_a.py': f'import os, sys, pytest\n{source}'})
    assert codes(findings, 'error') == [('missing-required', 'absent')] * is_error
    assert not codes(findings, 'warning')


@pytest.mark.parametrize(('major', 'expected'), [(8, []), (9, [('missing-required', 'pytest-cov')])])
def test_settings_are_read_as_the_pytest_at_hand_reads_them(check, path_with_pytest, major, expected):
    files = {'test_a.py': '', 'pyproject.toml': '[tool.pytest]\naddopts = ["--cov=toy"]'}
    assert codes(check(files, PYTHONPATH=path_with_pytest(major))) == expected


@pytest.mark.parametrize(('options', 'has_run'), [([], True), (['--static'], False)])
def test_a_static_check_executes_nothing(tmp_path, bare_python, path_with_pytest, options, has_run):
    files = {
        'requirements-test.txt': 'absent',
        'conftest.py': f'def pytest_configure(): open("{tmp_path}/conftest ran", "w")',
        'test_a.py': 'import lib, absent',
        **package('lib', '1', source=f'open("{tmp_path}/lib ran", "w")'),
    }
    arguments = ['check', write(tmp_path / 'source', files), f'--python={bare_python}', '--format=json', *options]
    result = cli(*arguments, env={'PYTHONPATH': f'{tmp_path}/site:{path_with_pytest()}'})
    assert codes(result.findings, 'error') == [('missing-required', 'absent')]
    assert len(list(tmp_path.glob('* ran'))) == 2 * has_run


def test_a_module_that_the_command_makes_first_is_not_missing(check):
    assert not codes(check({'test_a.py': 'import absent', 'stub.txt': ''}, 'cp stub.txt absent.py && pytest'), 'error')


@pytest.mark.parametrize(
    'source',
    [
        'try:\n    import absent\nexcept ImportError:\n    exec("raise ImportError(1) from None")',
        'import importlib\nimportlib.import_module("ab" + "sent")',
        'def load():\n    import absent\nload()',
    ],
)
def test_a_source_fails_whenever_pytest_cannot_collect_it_for_want_of_a_package(
    tmp_path, bare_python, path_with_pytest, source
):
    folder = write(tmp_path, {'tests/test_a.py': '', 'tests/test_b.py': 'import toy', 'toy/__init__.py': source})
    result = cli('check', folder, f'--python={bare_python}', '--format=json', env={'PYTHONPATH': path_with_pytest()})
    assert (result.status, codes(result.findings, 'error')) == (1, [('missing-required', 'absent')])


@pytest.mark.parametrize(
    ('files', 'said'),
    [
        ({'test_a.py': 'raise ImportError("numpy is required")'}, 'numpy is required'),
        ({'test_a.py': 'try: import np\nexcept ImportError: np = None\nnp.arange(3)'}, "no attribute 'arange'"),
        (
            {
                'pytest.ini': '[pytest]\naddopts = --strict-markers',
                'test_a.py': 'import pytest\n@pytest.mark.asyncio\ndef test_a(): pass',
            },
            'pytest-asyncio',
        ),
    ],
)
def test_so_it_does_if_the_error_names_no_missing_module(tmp_path, bare_python, path_with_pytest, files, said):
    result = cli('check', write(tmp_path, files), f'--python={bare_python}', env={'PYTHONPATH': path_with_pytest()})
    assert result.status == 1
    assert said in result.out


@pytest.mark.parametrize(
    ('command', 'source', 'status'),
    [
        ('N=$(nproc) pytest', 'import absent', 1),
        ('export N=$(nproc) && pytest -n $N', 'import absent', 1),
        ('xvfb-run pytest', '__import__("ab" + "sent")', 1),
        ('N=$(nproc) pytest', 'import os\nos.environ["N"]', 0),
        ('PYTHONPATH=$(ls -d vendor) pytest', 'import absent', 0),
        ('rm tests/test_a.py && pytest', 'import absent', 0),
    ],
)
def test_a_launcher_or_a_computed_variable_hides_no_missing_package(
    tmp_path, bare_python, path_with_pytest, command, source, status
):
    folder = write(tmp_path, {'tests/test_a.py': source, 'tests/test_b.py': ''})
    options = [f'--python={bare_python}', f'--command={command}']
    result = cli('check', folder, *options, env={'PYTHONPATH': path_with_pytest()})
    assert result.status == status, result.text


def test_a_python_that_replaces_its_path_leaves_the_collection_undecided(tmp_path, bare_python, path_with_pytest):
    wrapper = f'#!/bin/sh\nPYTHONPATH={path_with_pytest()} exec {bare_python} "$@"\n'
    folder = write(tmp_path, {'bin/python': wrapper, 'tests/test_a.py': ''})
    result = cli('check', folder, f'--python={folder}/bin/python')
    assert result.status == 0
    assert 'this Python ignores PYTHONPATH' in result.out


def test_a_source_that_only_lacks_its_build_is_no_error(tmp_path, bare_python, path_with_pytest):
    folder = write(tmp_path, {'tests/test_a.py': 'import toy', 'toy/__init__.py': 'from . import compiled'})
    result = cli('check', folder, f'--python={bare_python}', env={'PYTHONPATH': path_with_pytest()})
    assert result.status == 0
    assert 'pytest cannot collect tests/test_a.py, unless the build changes that: ImportError' in result.out


def test_an_old_pluggy_that_breaks_pytest_gets_the_new_order(check, packages, path_with_pytest):
    old, new = packages('pluggy==1.3.0'), path_with_pytest()
    modules = {'LOADEDMODULES': 'pytest/8:hatchling/1', 'EBROOTPYTEST': new, 'EBROOTHATCHLING': old}
    first, *_ = check({'test_a.py': ''}, PYTHONPATH=f'{old}:{new}', **modules)
    assert first.code == 'broken-import'
    assert 'is there, but hidden: load pytest/8 after hatchling/1' in first.fix
