"""The test step, through the real eb and a real module tool."""

import json
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from eb_testdeps.run import reaper
from retest.cluster import wait_for
from samples import FALSE_PASSES, NEEDS_ABSL
from support import (
    ABSL,
    PASSING,
    PYTHON,
    ROOT,
    XDIST,
    Site,
    cli,
    codes,
    easyconfig,
    environment_with,
    first_in_ci,
    outcomes,
    sdist,
    write,
)

FAILING = {'tests/test_a.py': 'def test_good(): pass\ndef test_bad(): assert False\n'}
ABSL_COMPONENT = (
    'absl-py',
    '2.4.0',
    {'sources': [{'filename': 'absl_py-2.4.0-py3-none-any.whl', 'extract_cmd': 'cp %s .'}]},
)
SPY = {'tests/test_a.py': 'import json, os\ndef test_a(): json.dump(dict(os.environ), open(os.environ["SPY"], "w"))\n'}


def test_missing_absl_stops_an_unmodified_easyconfig_before_the_command_starts(site):
    command = 'export JAX_ENABLE_X64=true;pytest -vv tests'
    result = site.eb(site.bundle(NEEDS_ABSL, options={'runtest': command}))
    assert result.status != 0
    assert site.record['runs'] == []
    assert (
        '== jax tests cannot run: absl-py is missing (import absl), needed by 1 of 2 test files\n'
        '  declared in build/test-requirements.txt:1, first used in tests/a_test.py:1\n'
        "  fix: add ('absl-py', '2.4.0', '-pypi') to builddependencies\n"
    ) in result.out
    assert codes(site.record['findings'], 'error') == [('missing-required', 'absl-py')]
    *_, report, closing = site.log.read_text().split('\n== ')
    assert 'absl-py is missing' in report and 'Closing log' in closing


@pytest.mark.parametrize('easyblock', first_in_ci('PythonBundle', 'PytestBundle'))
def test_absl_as_a_component(site, easyblock):
    result = site.eb(
        site.bundle(NEEDS_ABSL, easyblock=easyblock, options={'runtest': 'pytest tests'}, components=[ABSL_COMPONENT])
    )
    assert result.status == 0 and 'jax tests passed: 2 passed' in result.out, result.text
    assert json.loads((site.installed('jax') / 'easybuild/testdeps-report.json').read_text())['counts']['passed'] == 2


def test_absl_that_is_listed_and_yet_invisible(site):
    hidden = (*ABSL_COMPONENT[:2], {**ABSL_COMPONENT[2], 'skipsteps': ['install']})
    result = site.eb(site.bundle(NEEDS_ABSL, options={'runtest': 'pytest tests'}, components=[hidden]))
    assert result.status != 0 and 'absl-py 2.4.0 is listed by the easyconfig itself, but' in result.out
    assert f'looked in {site.installed("jax")}/lib/python3.11/site-packages' in result.out


def test_a_false_pass_is_green_in_stock_easybuild_and_red_with_us(site):
    """tests/run/test_shell_strings.py has the other kinds."""
    files, command = FALSE_PASSES['a one-off worker crash']
    path = site.bundle(files, options={'runtest': command})
    assert site.eb(path).status != 0 and site.record['counts']['not-run'] >= 40
    stock = site.eb(path, env={'EB_TESTDEPS_MODE': 'off'})
    assert stock.status == 0 and 'eb-testdeps' not in stock.text


@pytest.mark.long
def test_a_tuple_of_one_string_is_run_with_a_warning(site):
    path = site.bundle(FAILING, options={'runtest': ('pytest tests',)})
    result = site.eb(path)
    assert result.status != 0 and 'runtest is a tuple' in result.out and site.record['counts']['failed'] == 1
    result = site.eb(path, env={'EB_TESTDEPS_MODE': 'report'})
    assert result.status == 0 and 'no tests ran, because runtest is a tuple' in result.out


@pytest.mark.parametrize(
    ('options', 'said'),
    [({'runtest': ['pytest']}, 'runtest must be a string'), ({'test_path': ['tests']}, "did you mean 'test_paths'")],
)
def test_wrong_parameters(site, options, said):
    result = site.eb(site.bundle(options=options))
    assert result.status != 0 and said in result.err


def test_without_a_test_command(site):
    result = site.eb(site.package())
    assert result.status == 0 and 'toy: no tests ran' in result.out


def test_testinstall_pretestopts_and_testopts_for_a_stand_alone_jax(site):
    files = {
        'tests/test_a.py': (
            'import jax, os\ndef test_a(): assert "site-packages" in jax.__file__ and os.getenv("P") == "5%"\n'
            'def test_b(): assert 0'
        )
    }
    path = site.package(
        files,
        'jax',
        easyblock=None,
        runtest='P=5% %(python)s -m pytest',
        pretestopts='cd tests &&',
        testopts='-k _a.py -k "not _b"',
        testinstall=True,
    )
    result = site.eb(path)
    assert result.status == 0, result.text
    assert site.record['easyblock'] == 'EB_jax'
    assert (site.installed('jax') / 'easybuild/testdeps-report.json').exists()


@pytest.mark.parametrize(
    'option', first_in_ci('--prefer-python-search-path=EBPYTHONPREFIXES', '--prefer-python-search-path=PYTHONPATH')
)
def test_with_test_paths_the_tests_import_the_build(site, tmp_path, option):
    helper = easyconfig(
        site.recipes,
        'helper',
        easyblock='PythonPackage',
        sources=[sdist(site.sources, 'helper', {}).name],
        dependencies=[PYTHON],
    )
    files = {
        'conftest.py': '',
        'tests/test_a.py': (
            'import helper, toy\ndef test_a(): assert "site-packages" in toy.__file__\ndef test_b(): pass\n'
        ),
    }
    path = site.package(
        files,
        test_paths=['tests'],
        builddependencies=[XDIST, ('helper', '1.0')],
        test_workers='%(parallel)s',
        deselected_tests={'tests/test_a.py::test_b': '100%(x)s'},
    )
    result = site.eb(helper, path, option, env={'EB_TESTDEPS_REPORT_DIR': tmp_path / 'copies'})
    assert result.status == 0 and 'tests/test_a.py::test_b - 100%(x)s' in result.out, result.text
    record = json.loads((tmp_path / 'copies/testdeps-report.json').read_text())
    assert 'site-packages' in record['environment']['imported']['path']
    assert {package['name']: package['module'] for package in record['packages']}['helper'] == 'helper/1.0'


@pytest.mark.long
def test_top_level_parameters_reach_only_the_extension_of_the_bundles_name(site):
    for name in ('quiet', 'own'):
        sdist(site.sources, name, PASSING if name == 'own' else FAILING)
    before = [('quiet', '1.0', {}), ('own', '1.0', {'runtest': 'pytest tests'})]
    result = site.eb(
        site.bundle(name='toy', easyblock='PytestBundle', before=before, test_paths=['tests'], min_passed_tests=2)
    )
    assert result.status == 0, result.text
    records = site.installed('toy').glob('easybuild/testdeps-*')
    assert {path.name: json.loads(path.read_text())['name'] for path in records} == {
        'testdeps-report.json': 'toy',
        'testdeps-report-own.json': 'own',
    }


@pytest.mark.parametrize('mode', ['enforce', 'report'])
def test_a_cuda_build_gets_its_exports_for_the_tests_alone(site, tmp_path, mode):
    cuda = site.cuda()
    options = {'runtest': 'pytest tests', 'preinstallopts': f'env > {tmp_path}/install.env && '}
    path = site.bundle(SPY, options=options, dependencies=[PYTHON, ('CUDA', '12.1')])
    result = site.eb(
        cuda, path, env={'SPY': tmp_path / 'env', 'XLA_FLAGS': '--mine', 'EB_TESTDEPS_MODE': mode, 'JAX_TOKEN': 'hush'}
    )
    assert result.status == 0, result.text
    assert 'jax tests passed: 1 passed (CUDA build, tested without a GPU)' in result.out, result.text
    flags = f'--mine --xla_gpu_cuda_data_dir={site.folder}/prefix/software/CUDA/12.1'
    expected = {'NVIDIA_TF32_OVERRIDE': '0', 'XLA_PYTHON_CLIENT_ALLOCATOR': 'platform', 'XLA_FLAGS': flags}
    for variables in (json.loads((tmp_path / 'env').read_text()), site.record['environment']['variables']):
        seen = {name: value for name, value in variables.items() if name.startswith(('XLA', 'NVIDIA_TF', 'JAX_E'))}
        assert seen == (expected if mode == 'enforce' else {'XLA_FLAGS': '--mine'})
    assert 'TF32' not in (tmp_path / 'install.env').read_text() and 'hush' not in json.dumps(site.record)


def test_report_mode_leaves_the_result_to_the_exit_status(site):
    env = {'EB_TESTDEPS_MODE': 'report'}
    assert site.eb(site.bundle(NEEDS_ABSL, options={'runtest': 'pytest tests || true'}), env=env).status == 0
    assert site.record['verdict'] == 'failed'
    assert (
        site.eb(site.bundle(FAILING, options={'runtest': 'pytest tests', 'max_failed_tests': 1}), env=env).status != 0
    )


def test_ignore_test_failure_reports_and_runs_what_can_run(site):
    result = site.eb(
        site.bundle(NEEDS_ABSL, easyblock='PytestBundle', options={'runtest': 'pytest tests'}), '--ignore-test-failure'
    )
    assert result.status == 0 and 'absl-py is missing' in result.out
    assert outcomes(site.record) == {'tests/a_test.py': 'error', 'test_b': 'passed'} and site.record['failure_ignored']


def test_a_dry_run_shows_the_test_command(site):
    result = site.eb(site.package(runtest='pytest tests'), '-x')
    assert result.status == 0 and 'and running: ' in result.out and not (site.logs / 'testdeps-report.json').exists()


@pytest.mark.long
def test_options_that_run_no_tests(site):
    site.with_sanity_check()
    path = site.bundle(NEEDS_ABSL, easyblock='PytestBundle', test_paths=['tests'])
    for option in ('-x', '--skip-test-step', '--module-only', '--sanity-check-only'):
        result = site.eb(path, option, '--use-entrypoints')
        assert result.status == 0 and 'is missing' not in result.out, result.text
        assert not (site.logs / 'testdeps-report.json').exists()


@pytest.mark.parametrize('number', [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_a_signal_to_eb_leaves_a_record_and_no_process(site, tmp_path, number):
    source = (
        'import os, time\ndef test_a(): pass\ndef test_b():\n'
        f'    open("{tmp_path}/pid", "w").write(str(os.getpid()))\n    time.sleep(500)\ndef test_c(): pass\n'
    )
    command = site.command(site.package({'tests/test_a.py': source}, runtest='pytest tests'), '--ignore-test-failure')
    env = environment_with(site.env)
    with subprocess.Popen(
        command, env=env, stdout=subprocess.DEVNULL, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as eb:
        while eb.poll() is None and not ((tmp_path / 'pid').exists() and (tmp_path / 'pid').read_text()):
            time.sleep(0.1)
        eb.send_signal(number)
    if number == signal.SIGKILL:  # eb could end nothing itself, and its watchdog is a new Python that has yet to start
        wait_for(lambda: not reaper.is_alive(int((tmp_path / 'pid').read_text())), seconds=5)
    result = site.cli('report', site.logs, '--format=json')
    assert eb.returncode != 0 and result.status == 1
    assert outcomes(result.json) == {'test_a': 'passed', 'test_b': 'not-run', 'test_c': 'not-run'}
    said = 'the run has not ended' if number == signal.SIGKILL else f'received {number.name}'
    assert result.findings[0]['message'].startswith(said) and not reaper.is_alive(int((tmp_path / 'pid').read_text()))


def test_include_easyblocks_from_a_checkout(site):
    path = site.bundle(options={'runtest': 'pytest tests'}, easyblock='PytestBundle')
    result = site.eb(path, f'--include-easyblocks={ROOT}/easyblocks/*.py,{ROOT}/easyblocks/generic/*.py')
    assert result.status == 0 and 'jax tests passed: 2 passed' in result.out, result.text


def test_a_broken_import_of_ours_is_loud(site, tmp_path):
    env = {'PYTHONPATH': write(tmp_path / 'broken', {'eb_testdeps/__init__.py': 'import nowhere'})}
    path = site.bundle(options={'runtest': 'pytest tests'})
    result = site.eb(path, env=env)
    assert result.status != 0 and 'easybuild-testdeps is broken' in result.err and 'nowhere' in result.err
    assert site.eb(path, env={**env, 'EB_TESTDEPS_MODE': 'off'}).status == 0
    doctor = site.cli('doctor', '--format=json', env=env)
    assert doctor.status == 1 and 'nowhere' in doctor.findings[0]['message']


def test_check_a_source_against_the_loaded_modules(site):
    source = sdist(site.sources, 'toy', NEEDS_ABSL)
    command = [sys.executable, '-m', 'eb_testdeps', 'check', source]
    result = site.with_modules('pytest', *command)
    assert result.status == 1 and "fix: add ('absl-py', '2.4.0', '-pypi') to builddependencies" in result.out, (
        result.text
    )
    assert site.with_modules(f'pytest {ABSL[0]}', *command).status == 0


@pytest.mark.long
def test_two_builds_at_once_share_a_cache_and_use_paths_with_spaces_and_accents(stack, tmp_path):
    files = {'tests/dossier été/test_à b.py': 'import absl\n'}
    sites = [Site(tmp_path / name, stack) for name in ('one', 'two')]
    env = {'EB_TESTDEPS_CACHE_DIR': tmp_path / 'le cache', 'EB_TESTDEPS_REPORT_DIR': tmp_path / 'les résultats'}

    def build(site):
        site.logs = site.folder / 'journaux été'
        return site.eb(site.package(files, test_paths=['tests/dossier été']), env=env)

    with ThreadPoolExecutor() as pool:
        results = list(pool.map(build, sites))
    assert all('first used in tests/dossier été/test_à b.py:1' in result.out for result in results)
    files = dict.fromkeys(files, 'def test_é(): pass\n')
    assert build(sites[0]).status == 0 and cli('report', tmp_path / 'les résultats').status == 0


@pytest.mark.long
def test_a_relative_log_folder_and_a_failed_extension_of_a_bundle(site):
    sdist(site.sources, 'first', FAILING)
    before = [('first', '1.0', {'runtest': 'pytest tests'})]
    path = site.bundle(name='toy', easyblock='PytestBundle', before=before, test_paths=['tests'])
    assert site.eb(path, '--tmp-logdir=relative', '--ignore-test-failure').status == 0
    result = site.cli('report', site.installed('toy'))
    assert (
        result.status == 1
        and 'first tests FAILED' in result.out
        and (site.folder / 'relative/testdeps-report.json').exists()
    )
