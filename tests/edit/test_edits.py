"""`convert` and `check --fix`."""

import os
import shutil

import pytest

from eb_testdeps.shell.translate import translate
from eb_testdeps.support.errors import InputError
from support import UPSTREAM, cli, codes, execute, outcomes, sdist, write

HEAD = """easyblock = 'PythonPackage'

name = 'toy'
version = '1.0'

homepage = 'https://example.org'
description = "Café"

toolchain = {'name': 'GCCcore', 'version': '12.3.0'}

sources = [SOURCE_TAR_GZ]
"""
DEPENDENCIES = "\n# kept\ndependencies = [('Python', '3.11.3')]\n"


@pytest.mark.parametrize(
    ('runtest', 'expected'),
    [
        ('pytest', {'test_paths': [], 'test_workers': 1}),
        (
            '%(python)s -m pytest -n %(parallel)s -k "not a" t',
            {'test_paths': ['t'], 'test_workers': '%(parallel)s', 'testopts': '-k "not a"'},
        ),
        (
            'export A=1; B="x y" pytest -xv t -n4',
            {'test_paths': ['t'], 'test_workers': 4, 'testopts': '-xv', 'test_env': {'A': '1', 'B': 'x y'}},
        ),
        (
            'cd t && export A=$HOME && xvfb-run pytest .',
            {'test_paths': ['.'], 'test_workers': 1, 'pretestopts': 'cd t && export A=$HOME && xvfb-run '},
        ),
        (
            'pytest t --deselect t/a.py::x --deselect=t/b.py && pytest t/a.py::x',
            {'test_paths': ['t'], 'test_workers': 1, 'deselected_tests': ['t/b.py'], 'isolated_tests': ['t/a.py::x']},
        ),
        (
            'pytest t --deselect t/b.py && pytest t/b.py',
            {
                'test_workers': 1,
                'test_groups': {
                    'call 1': {'paths': ['t'], 'opts': '--deselect=t/b.py'},
                    'call 2': {'paths': ['t/b.py']},
                },
            },
        ),
        ('pytest t || pytest --lf', {'test_paths': ['t'], 'test_workers': 1, 'test_retries': 1}),
        (
            'pytest t && X=1 pytest u',
            {'test_paths': ['t'], 'test_workers': 1, 'test_groups': {'call 2': {'paths': ['u'], 'env': {'X': '1'}}}},
        ),
    ],
)
def test_translation(runtest, expected):
    assert translate(runtest) == expected


@pytest.mark.parametrize(
    ('runtest', 'reason'),
    [
        ('make check', 'no pytest call'),
        ('pytest t || true', 'comes after a pytest call'),
        ('pytest t | tee log', 'pipe'),
        ('pytest $(cat list)', 'known only when the command runs'),
        ('pytest a || pytest b', 'no retry'),
        ('pytest a -k x && pytest b', 'other options'),
        ('[ -d t ] && pytest t', 'under a condition'),
    ],
)
def test_what_would_change_its_meaning_is_refused(runtest, reason):
    with pytest.raises(InputError, match=reason):
        translate(runtest)


def test_every_upstream_jax_converts_and_keeps_its_style(tmp_path, stack):
    copies = [shutil.copy(path, tmp_path) for path in UPSTREAM.glob('j/jax/*.eb')]
    assert len(copies) == 15 and all(cli('convert', path, '--write').status == 0 for path in copies)
    result = execute('eb', '--check-style', *copies)
    assert result.status == 0 and 'FAIL' not in result.out, result.text
    audited = cli('audit', tmp_path, '--format=json')
    assert audited.json['counts'] == {'pytest': 15} and {f['code'] for f in audited.findings} <= {
        'undecided',
        'shadowed',
    }


@pytest.mark.parametrize('newline', ['\n', '\r\n'])
def test_comments_become_reasons_and_the_rest_stays_byte_for_byte(tmp_path, newline):
    old = """
local_shared = 'x'
local_skipped = [
    # these two
    # need the network
    't/a.py',
    't/b.py',
    't/c.py',  # hangs
]
# more workers run out of memory
runtest = 'pytest -n 2 t ' + ' '.join('--deselect ' + x for x in local_skipped)
"""
    new = """
local_shared = 'x'
# more workers run out of memory
test_paths = ['t']
test_workers = 2
deselected_tests = {
    't/a.py': 'these two need the network',
    't/b.py': 'these two need the network',
    't/c.py': 'hangs',
}
"""
    tail = "\nmoduleclass  =  'lib'"
    path = tmp_path / 'toy.eb'
    path.write_bytes(original := (HEAD + old + tail).replace('\n', newline).encode())
    path.chmod(0o640)
    shown = cli('convert', path)
    assert "+test_paths = ['t']" in shown.out and path.read_bytes() == original
    assert 'the result needs easybuild-testdeps' in shown.text
    assert cli('convert', path, '--write').status == 0 and path.stat().st_mode & 0o777 == 0o640
    assert (
        path.read_bytes()
        == (HEAD.replace('PythonPackage', 'PytestPackage') + new + tail).replace('\n', newline).encode()
    )


def test_a_runtest_that_is_changed_later_is_refused(tmp_path):
    text = HEAD + "runtest = 'pytest t'\nif ARCH == 'riscv64':\n    runtest += ' -x'\n"
    result = cli('convert', write(tmp_path, {'toy.eb': text}) / 'toy.eb')
    assert result.status == 1 and 'line 13 uses or changes runtest' in result.err


def test_a_command_that_depends_on_the_machine_is_refused(tmp_path):
    text = (
        HEAD
        + "local_x = ''\nif ARCH == 'aarch64':\n    local_x = '--deselect t/a.py'\nruntest = 'pytest t ' + local_x\n"
    )
    result = cli('convert', write(tmp_path, {'toy.eb': text}) / 'toy.eb', '--write')
    assert result.status == 1 and 'depends on the machine' in result.err and (tmp_path / 'toy.eb').read_text() == text


@pytest.mark.parametrize(
    ('options', 'files', 'status', 'said'),
    [
        ('--cov=toy --cov-fail-under=90', {}, 1, '--cov-fail-under demands a coverage'),
        ('', {'pytest.ini': '[pytest]\naddopts = --cov toy --cov-fail-under 90'}, 1, '--cov-fail-under demands'),
        ('--cov=toy', {'.coveragerc': '[report]\nfail_under = 90'}, 1, 'fail_under in .coveragerc demands'),
        ('--cov=toy', {}, 0, '--cov may now find no coverage'),
        ('--cov=toy --cov-fail-under=90 --no-cov', {}, 0, 'the tests will now import the installed package'),
    ],
)
def test_a_green_recipe_is_not_turned_red_without_a_word(tmp_path, options, files, status, said):
    sdist(tmp_path, 'toy', files)
    result = cli('convert', write(tmp_path, {'toy.eb': HEAD + f"runtest = 'pytest t {options}'\n"}) / 'toy.eb')
    assert result.status == status
    assert said in result.err


def test_the_converted_easyconfig_selects_the_same_tests(site):
    names = ['test_sin', 'test_sinc', 'test_cos', 'test_alone', 'test_slow', 'test_rest']
    files = {'tests/test_a.py': ''.join(f'def {name}(): pass\n' for name in names)}
    dropped = ' '.join(f'--deselect tests/test_a.py::test_{name}' for name in ('sin', 'cos', 'alone'))
    path = site.package(
        files, runtest=f'pytest tests -k "not slow" {dropped} && pytest -k "not slow" tests/test_a.py::test_alone'
    )
    assert site.eb(path).status == 0
    before = outcomes(site.record)
    assert site.cli('convert', path, '--write').status == 0 and 'glob:tests/test_a.py::test_sin*' in path.read_text()
    assert site.eb(path).status == 0 and outcomes(site.record) == before and 'runtest' not in path.read_text()


def test_tests_that_a_later_call_runs_together_stay_together(site):
    files = {
        'tests/test_a.py': 'def test_a(): pass\n',
        'tests/test_b.py': 'seen = []\ndef test_first(): seen.append(1)\ndef test_second(): assert seen\n',
    }
    path = site.package(files, runtest='pytest tests --deselect tests/test_b.py && pytest tests/test_b.py')

    assert site.cli('convert', path, '--write').status == 0

    assert site.eb(path).status == 0
    assert site.record['counts']['passed'] == 3


@pytest.mark.skipif(os.geteuid() != 0, reason='only root can give a file away')
def test_the_easyconfig_keeps_its_owner(tmp_path):
    path = write(tmp_path, {'toy.eb': HEAD + "runtest = 'pytest t'\n"}) / 'toy.eb'
    os.chown(path, 1234, 5678)

    assert cli('convert', path, '--write').status == 0

    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


ADDED = "    ('absl-py', '2.1.0'),  # the tests need absl-py\n"
PYTEST = "('pytest', '7.4.2')"


@pytest.mark.parametrize(
    ('old', 'new'),
    [
        (f'builddependencies = [\n    {PYTEST}  # why\n]', f'builddependencies = [\n    {PYTEST},  # why\n{ADDED}]'),
        (f'builddependencies = [{PYTEST}]  # why', f'builddependencies = [\n    {PYTEST},\n{ADDED}]  # why'),
        (
            f'_x = [{PYTEST}]\nbuilddependencies = _x',
            f'_x = [{PYTEST}]\nbuilddependencies = _x\nbuilddependencies += [\n{ADDED}]',
        ),
        ('', f'\n\nbuilddependencies = [\n    {PYTEST},  # the tests need pytest\n{ADDED}]'),
    ],
)
def test_fix_adds_the_entries(tmp_path, stack, old, new):
    sdist(tmp_path, 'toy', {'tests/test_a.py': 'import absl'})
    path, rest = tmp_path / 'toy.eb', DEPENDENCIES + "\nruntest = 'pytest tests'\n"
    path.write_text(f'{HEAD}{old}\n{rest}')
    preview = cli('check', path, '--fix')
    assert preview.status == 1 and f'+{ADDED}' in preview.out and path.read_text() == f'{HEAD}{old}\n{rest}'
    assert cli('check', path, '--fix', '--write').status == 0 and path.read_text() == f'{HEAD}{new}\n{rest}'
    assert (
        not codes(cli('check', path, '--format=json').findings, 'error')
        and execute('eb', '--check-style', path).status == 0
    )


def test_a_retry_may_have_fewer_workers():
    assert translate('pytest t -n 2 || pytest t --lf') == {'test_paths': ['t'], 'test_workers': 2, 'test_retries': 1}
