"""Logs of stock EasyBuild, made here by the real eb."""

import bz2
import gzip
import html
import lzma
import resource

import pytest

from eb_testdeps import load_record
from eb_testdeps.explain.as_run import run_of_log
from samples import FALSE_PASSES
from support import ONCE, PASSING, Site, cli, codes, first_in_ci

pytestmark = pytest.mark.xdist_group('explain')
OFF = {'EB_TESTDEPS_MODE': 'off'}
ALONE = 'tests/a0_test.py::test_alone'


def log_of(site, easyconfig):
    result = site.eb(easyconfig, env=OFF)
    return site.log if result.status else next(site.folder.glob('prefix/software/*/*/easybuild/*.log'))


@pytest.fixture(scope='module')
def absl_log(tmp_path_factory, stack):
    site = Site(tmp_path_factory.mktemp('explain'), stack)
    files = {f'tests/a{number}_test.py': 'import absl\n' for number in range(40)}
    runtest = f'export A=0;export B=x;pytest -vv tests --deselect {ALONE} && pytest -vv {ALONE}'
    log = log_of(site, site.bundle(files, options={'runtest': runtest}))
    return log.read_text().replace('jax-1.0.eb', 'jax-0.4.25-gfbf-2023a.eb')


def pasted(text):
    return ''.join(f'| {html.escape(" ".join(line.split()))} | |\r\n' for line in text.splitlines())


FORMS = {
    'whole': str.encode,
    'gzip': lambda text: gzip.compress(text.encode()),
    'bzip2': lambda text: bz2.compress(text.encode()),
    'xz': lambda text: lzma.compress(text.encode()),
    'utf-16': lambda text: text.encode('utf-16'),
    'coloured': lambda text: (
        ''.join(f'\x1b[1m\x1b[31m{line}\x1b[0m\n' for line in text.splitlines()).encode() + b'\xff\xfe'
    ),
    'pasted': lambda text: pasted(text).encode(),
    'tail': lambda text: '\n'.join(text.splitlines()[-150:]).encode(),
}


@pytest.mark.parametrize('form', FORMS)
def test_missing_absl_in_any_form(absl_log, tmp_path, form):
    (tmp_path / 'log').write_bytes(FORMS[form](absl_log))
    with open(tmp_path / 'log') as stdin:
        result = cli('explain', '-' if form in ('gzip', 'pasted') else tmp_path / 'log', stdin=stdin)
    first, fix, _, *rest = result.out.splitlines()
    assert result.status == 1 and first.startswith(
        'jax-0.4.25-gfbf-2023a.eb: 40 collection errors; absl-py is missing (import absl) in all'
    )
    assert (
        first.endswith('that the log shows' if form == 'tail' else 'all 40')
        and fix == "  fix: add ('absl-py', '2.1.0') to builddependencies"
    )
    assert rest == ['2 exports:', '  A=0 B=x', '1 isolated test, which never started:', f'  {ALONE}']


@pytest.mark.parametrize(
    ('files', 'runtest', 'code'),
    [
        (*FALSE_PASSES['a one-off worker crash'], 'not-run'),
        (*FALSE_PASSES['a one-off collection error'], 'not-run'),
        (*FALSE_PASSES['os._exit(0)'], 'not-run'),
        ({'tests/test_a.py': 'import os\ndef test_a(): os.abort()'}, 'pytest tests', 'signal'),
        ({'tests/test_a.py': 'import time\ndef test_a(): time.sleep(99)'}, 'timeout 2 pytest tests', 'time-limit'),
        ({'tests/test_a.py': 'def test_a(): assert 1 == 2'}, 'pytest -q tests', 'tests-failed'),
        (
            {'tests/test_a.py': 'def test_a(): assert 0', 'u/test_b.py': 'def test_b(): pass'},
            'pytest tests; pytest u',
            'tests-failed',
        ),
        (FALSE_PASSES['-x with a flaky test'][0], 'pytest -q -x tests || pytest -q --last-failed tests', 'not-run'),
        (FALSE_PASSES['os._exit(0)'][0], 'pytest -q tests', 'not-run'),
        ({'tests/test_a.py': 'import pytest\ndef test_a(): pytest.skip()'}, 'pytest tests', 'too-few-passed'),
        (PASSING, 'pytest tests -k one', 'no-test-failure'),
        (PASSING, 'python -m unittest', 'no-tests'),
    ],
    ids=lambda value: value if isinstance(value, str) and ' ' not in value else '',
)
def test_kinds_of_end(site, files, runtest, code):
    path = site.package(files, easyblock='PythonPackage', runtest=runtest, skipsteps=['install'])
    result = cli('explain', log_of(site, path), '--format=json')
    assert codes(result.findings) == [(code, None)] and result.status == (code != 'no-test-failure')


def test_a_runtest_that_easybuild_has_passed_over_is_found_in_a_bundles_log(site):
    log = log_of(site, site.bundle(options={'runtest': ('pytest tests',)}))
    assert codes(cli('explain', log, '--format=json').findings) == [('runtest-ignored', None)]


@pytest.mark.parametrize(
    ('text', 'code'),
    [
        (
            'slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT ***\n'
            'WARNING: signal received (15), cleaning up',
            'time-limit',
        ),
        ('WARNING: signal received (15), cleaning up locks', 'signal'),
        ('== 2026 build_log.py:1 ERROR EasyBuild encountered an error: make failed in build step', 'no-test-failure'),
        (
            '== toy tests passed: 2 passed\n== FAILED: Installation ended unsuccessfully: x failed in test step',
            'tests-failed',
        ),
        ('', 'undecided'),
    ],
)
def test_ends_from_outside(text, code):
    assert codes(cli('explain', '-', '--format=json', input=text).findings) == [(code, None)]


def test_a_failed_pip_check_has_its_cause_and_fix(site):
    project = '[build-system]\nbuild-backend="flit_core.buildapi"\nrequires=[]\n[project]\nname="toy"\nversion="1.0"\n'
    files = {'pyproject.toml': project + 'description=""\ndependencies=["absl-py"]'}
    site.with_sanity_check()
    console = site.eb(site.package(files, easyblock='PythonPackage', sanity_pip_check=True)).text
    for text in (console, site.log.read_text()):
        (finding,) = cli('explain', '-', '--format=json', input=text).findings
        assert finding['message'] == '`pip check` failed: toy 1.0 requires absl-py, which is not installed'
        assert 'absl-py to dependencies' in finding['fix']


def test_it_streams(tmp_path):
    with gzip.open(tmp_path / 'log.gz', 'wt', compresslevel=1) as file:
        for _ in range(300):
            file.write('x' * 1_000_000)
        file.write('\nE   KeyError: 1\n= 1 failed in 1.00s =\n')
    result = cli(
        'explain', tmp_path / 'log.gz', preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (200 << 20,) * 2)
    )
    assert result.out.startswith('1 test failed with: KeyError: 1')


@pytest.fixture(scope='module')
def log_with_our_verdict(tmp_path_factory, stack):
    """Of a green build whose later pytest calls run only a few of the tests that they collect."""
    site = Site(tmp_path_factory.mktemp('ours'), stack)
    suite = ONCE + 'def test_a(): pass\ndef test_alone(): pass\ndef test_flaky(): assert not once()\n'
    parameters = {'test_paths': ['tests'], 'isolated_tests': ['tests/test_a.py::test_alone'], 'test_retries': 1}
    result = site.eb(site.package({'tests/test_a.py': suite}, **parameters, skipsteps=['install']))
    assert result.status == 0, result.text
    return next(site.installed('toy').glob('easybuild/*.log'))


def test_our_own_green_verdict_explains_the_calls_that_it_covers(log_with_our_verdict):
    result = cli('explain', log_with_our_verdict)
    assert result.status == 0
    assert 'toy tests passed: 2 passed, 1 passed on retry' in result.out


def test_it_does_not_cover_a_later_command(log_with_our_verdict, absl_log, tmp_path):
    (tmp_path / 'log').write_text(log_with_our_verdict.read_text() + absl_log)
    assert '40 collection errors' in cli('explain', tmp_path / 'log').out


def test_such_a_log_has_the_counts_of_its_record(log_with_our_verdict):
    logged = run_of_log(log_with_our_verdict)
    assert logged.counts == load_record(log_with_our_verdict.parent).counts
    assert logged.tests == ()


@pytest.mark.parametrize(
    ('mode', 'runtest', 'options'),
    first_in_ci(
        ('off', 'pytest tests', ['--ignore-test-failure']),
        ('enforce', 'pytest tests', ['--ignore-test-failure']),
        ('report', 'pytest tests || true', []),
    ),
)
def test_what_has_ended_a_build_comes_before_the_failed_tests_that_did_not(site, mode, runtest, options):
    files = {'tests/test_a.py': 'def test_a(): assert 0'}
    path = site.package(files, easyblock='PythonPackage', runtest=runtest, postinstallcmds=['false'])
    site.eb(path, '--use-entrypoints', *options, env={'EB_TESTDEPS_MODE': mode})

    first, *others = cli('explain', site.log).out.splitlines()

    assert "the build failed after its tests: shell command 'false" in first
    assert any('assert 0' in line for line in others)


def test_the_whole_log_of_an_extension_that_fails_to_install_is_not_asked_for_again(site):
    site.eb(site.bundle(name='toy', options={'preinstallopts': 'false && '}), env={'EB_TESTDEPS_MODE': 'off'})

    result = cli('explain', site.log)

    assert 'an extension failed outside its tests' in result.out
    assert 'whole log' not in result.out
