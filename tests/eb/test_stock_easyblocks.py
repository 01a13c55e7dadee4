"""Unmodified easyconfigs with EasyBuild's own easyblocks, which the hooks reach."""

import contextlib
import itertools
import json
import os
import re
import signal
import subprocess
import sys
import time

import pytest

from eb_testdeps import load_record
from support import (
    ABSL,
    PASSING,
    PYTHON,
    ROOT,
    UPSTREAM,
    XDIST,
    codes,
    environment_with,
    our_parameters_in,
    outcomes,
    sdist,
    succeed,
    write,
)

HOOKS = '--use-entrypoints'
FAILING = {'tests/test_a.py': 'def test_one(): pass\ndef test_two(): assert 1 == 2\n'}
CRASHING = {'tests/test_a.py': 'import os\ndef test_one(): os._exit(0)\ndef test_two(): pass\n'}
#: A site's easyblock. Its test step is given as a body.
OWN_EASYBLOCK = """
import os, subprocess
from concurrent.futures import ThreadPoolExecutor
from easybuild.easyblocks.generic.pythonpackage import PythonPackage
from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.environment import setvar
from easybuild.tools.run import run_shell_cmd
class EB_toy(PythonPackage):
    def test_step(self):
        {}
"""


def installed_record(site, name='toy', file='testdeps-report.json'):
    return json.loads((site.installed(name) / 'easybuild' / file).read_text())


def own_step_arguments(site, body, files, **parameters):
    """Those with which eb builds toy with that test step. Later commands find the easyblock too."""
    easyblock = write(site.folder, {'toy.py': OWN_EASYBLOCK.format(body)}) / 'toy.py'
    site.env['EASYBUILD_INCLUDE_EASYBLOCKS'] = easyblock
    return [site.package(files, easyblock=None, **parameters), HOOKS]


def with_own_step(site, body, files, *options, **parameters):
    return site.eb(*own_step_arguments(site, body, files, **parameters), *options)


def test_each_tested_part_of_a_bundle_leaves_its_runners_counts(site):
    absltest = (
        'from absl.testing import absltest\nclass T(absltest.TestCase):\n  def test_a(self): pass\nabsltest.main()'
    )
    sdist(site.sources, 'part', PASSING)
    sdist(site.sources, 'first', {'a_test.py': absltest})
    sdist(site.sources, 'untested', {})
    path = site.bundle(
        {'tests/test_a.py': 'import toy, pytest\ndef test_one(): pass\ndef test_two(): pytest.skip()'},
        name='toy',
        options={'runtest': 'cd tests && pytest', 'testinstall': True},
        before=[('first', '1.0', {'runtest': 'python a_test.py'}), ('untested', '1.0')],
        components=[
            (
                'part',
                '1.0',
                {
                    'easyblock': 'PythonPackage',
                    'sources': ['part-1.0.tar.gz'],
                    'start_dir': 'part-1.0',
                    'runtest': 'pytest',
                },
            )
        ],
        builddependencies=[XDIST, ABSL],
    )
    # A site's hook silently takes the place of an entry point's for the same step.
    steps = ('post_prepare', 'pre_configure', 'pre_test', 'pre_single_extension')
    own = ''.join(f'def {step}_hook(*args, **kwargs): pass\n' for step in steps)
    result = site.eb(path, HOOKS, f'--hooks={write(site.folder, {"hooks.py": own})}/hooks.py')
    assert result.status == 0, result.text
    assert re.findall(r'== (\w+ tests .*)', result.out) == [
        'part tests passed: 2 passed',
        'first tests passed: 1 passed',
        'toy tests passed: 1 passed, 1 skipped',
    ]
    assert sorted(path.name for path in site.installed('toy').glob('easybuild/testdeps-*')) == [
        'testdeps-report-first.json',
        'testdeps-report-part.json',
        'testdeps-report.json',
    ]
    assert (installed_record(site)['easyblock'], installed_record(site)['step']) == ('PythonPackage', 'generic')
    again = site.cli('test', 'toy/1.0', '--extension=first', '--output=again', '--format=json')
    assert outcomes(again.json) == {'test_a': 'passed'}


@pytest.mark.parametrize(('mode', 'is_green'), [('enforce', False), ('report', True), ('off', True)])
def test_the_sites_mode_decides_on_a_crash_that_ends_with_status_0(site, mode, is_green):
    path = site.package(CRASHING, easyblock='PythonPackage', runtest='pytest tests')
    result = site.eb(path, HOOKS, env={'EB_TESTDEPS_MODE': mode})
    assert (result.status == 0) == is_green
    assert ('1 of 2 tests never ran' in result.out) == (mode != 'off')
    assert not our_parameters_in(result.text)


def test_a_recipe_without_tests_is_left_alone(site):
    result = site.eb(site.package(easyblock='PythonPackage'), HOOKS)
    assert result.status == 0
    assert 'testdeps' not in result.out.replace(str(site.folder), '')
    assert not list(site.installed('toy').glob('easybuild/testdeps-*'))


def test_a_red_unittest_suite_is_triaged_on_its_failed_build(site):
    source = """
        import os, unittest, toy
        class T(unittest.TestCase):
            def test_a(self): os.environ['LEFT'] = '1'
            def test_b(self): self.assertNotIn('LEFT', os.environ)
        """
    path = site.package({'test_u.py': source}, easyblock='PythonPackage', runtest='python -m unittest')
    assert site.eb(path, HOOKS).status != 0
    result = site.cli('triage', 'toy/1.0', '--output=triaged')
    assert 'failed as often after test_u.py::T::test_a' in result.out, result.text
    assert not our_parameters_in(result.text)


@pytest.mark.long
def test_sympys_easyblock_keeps_its_command_and_its_tests_can_run_later(site):
    files = {'sympy/tests/test_a.py': 'def test_one(): pass', 'sympy/tests/__init__.py': '', 'bin/isympy': ''}
    sdist(site.sources, 'sympy', files, version='1.14')
    path = site.bundle(name='toy', before=[('sympy', '1.14')])
    assert 'sympy tests passed: 1 passed' in site.eb(path, HOOKS).out
    built = installed_record(site)
    assert built['runs'][0]['command'].split()[-7:] == 'python -s -m pytest -ra --tb=short sympy'.split()
    write(site.folder, {'built.json': json.dumps(built)})

    assert site.eb(path, HOOKS, '--skip-test-step').status == 0
    audit = site.cli('audit', '--installed', '--name=toy', '--format=json')
    assert ('tests-skipped', None) in codes(audit.findings)
    later = site.cli('test', 'toy/1.0', '--output=later')
    assert later.out.startswith('sympy tests passed: 1 passed'), later.text
    assert site.cli('compare', 'built.json', 'later').status == 0


def test_pytorchs_easyblock_tells_the_command_that_it_would_run(site):
    script = """
import os, sys
from eb_testdeps.eb import config
config.configure_with_modules([])
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.eb.installed.own_commands import settings_of_own_test_step
easyconfig = Easyconfig.parse(sys.argv[1])
settings = settings_of_own_test_step(easyconfig, easyconfig.targets[0], '/python', os.getcwd(), dict(os.environ))
print(settings.shell_string)
"""
    path, env = UPSTREAM / 'p/PyTorch/PyTorch-2.1.2-foss-2023a.eb', {**site.env, 'EASYBUILD_ROBOT_PATHS': UPSTREAM}
    command = succeed(sys.executable, '-c', script, path, env=env, cwd=site.folder).out
    assert re.search(r'export SANDCASTLE=1 && .*cd test && .*/python run_test.py .* -x \w', command), command


def test_an_own_step_that_accepts_failures_stays_green_with_a_warning(site):
    body = "setvar('N', '2'); run_shell_cmd('python -V'); run_shell_cmd('python drive.py', fail_on_error=False)"
    driver = 'import os, subprocess\nfor name in "ab"[: int(os.environ["N"])]: subprocess.run(["pytest", name])'
    files = {'drive.py': driver, 'a/test_a.py': FAILING['tests/test_a.py'], 'b/test_b.py': CRASHING['tests/test_a.py']}
    hook = 'def post_run_shell_cmd_hook(cmd, *a, **k): print("the site saw", cmd)'
    result = with_own_step(site, body, files, f'--hooks={write(site.folder, {"hooks.py": hook})}/hooks.py')
    assert result.status == 0, result.text
    assert 'EB_toy has accepted the tests of toy, although 2 tests failed and 1 test never ran' in result.err
    assert result.out.count('the site saw python drive.py') == 1
    assert not our_parameters_in(result.text)
    record = installed_record(site)
    assert (record['accepted'], [run['command'] for run in record['runs']]) == (True, ['python drive.py'])
    assert ('failures-ignored', None) in codes(site.cli('audit', '--installed', '--name=toy', '--format=json').findings)
    later = site.cli('test', 'toy/1.0', '--output=later', '--format=json')
    assert later.json['counts'] == record['counts']


def test_an_own_step_may_start_its_tests_in_any_way(site):
    body = [
        "run = lambda name, **more: run_shell_cmd(f'pytest {name}', fail_on_error=False, **more)",
        "run_shell_cmd('python -m pytest --version && false', fail_on_error=False)",
        "list(ThreadPoolExecutor(2).map(run, 'ab'))",
        "run('c', env=dict(os.environ))",
        "subprocess.run(['pytest', 'd'])",
    ]
    result = with_own_step(site, '; '.join(body), {f'{name}/test_{name}.py': 'def test(): pass' for name in 'abcd'})
    assert 'toy tests passed: 4 passed\n' in result.out, result.text
    assert 'plugin-' not in (site.folder / 'prefix/modules/all/toy/1.0.lua').read_text()


def test_a_probe_that_may_fail_stops_no_later_test_and_a_failed_script_is_told(site):
    body = "for words in ('-m absent', 'x.py'): run_shell_cmd(f'python {words}', fail_on_error=False)"
    result = with_own_step(site, body, {'x.py': 'raise OSError("it ran")'})
    assert 'accepted the tests of toy, although the test command failed: exit status 1: OSError: it ran' in result.err
    assert 'exit status 1: OSError: it ran' in site.cli('test', 'toy/1.0').out


def test_an_own_step_that_fails_for_its_own_reason_stays_red(site):
    result = with_own_step(site, "run_shell_cmd('pytest tests'); raise EasyBuildError('too slow')", PASSING)
    assert result.status != 0
    assert 'toy tests FAILED: EB_toy has failed the step: too slow' in result.out


@pytest.mark.long
def test_a_red_own_step_is_tested_again_on_its_temporary_installation(site):
    body = "self.testinstall, self.testcmd = True, 'cd tests && pytest'; super().test_step()"
    result = with_own_step(site, body, {'tests/test_a.py': 'import toy\ndef test_a(): assert not toy'})
    assert 'toy tests FAILED: tests/test_a.py::test_a failed' in result.out
    again = site.cli('test', 'toy/1.0', '--output=again', '--format=json')
    assert again.json['environment']['imported'] == site.record['environment']['imported']
    assert outcomes(again.json) == {'test_a': 'failed'}


def test_what_cannot_be_counted_says_so_in_the_same_line(site):
    result = with_own_step(site, "run_shell_cmd('test -d tests')", PASSING)
    assert 'toy tests passed: by exit status alone; they are not counted' in result.out
    assert 'it starts no Python; name the tests with --paths' in site.cli('test', 'toy/1.0').err
    assert site.cli('test', 'toy/1.0', '--paths', 'tests').status == 0


@pytest.mark.long
def test_an_own_step_that_only_a_build_can_run_is_tested_by_its_runtest(site):
    body = 'self.dry_run and 1 / 0; super().test_step()'
    assert with_own_step(site, body, PASSING, runtest='pytest tests').status == 0
    assert site.cli('test', 'toy/1.0').out.startswith('toy tests passed: 2 passed')


def test_a_fault_of_ours_leaves_an_own_step_its_result(site):
    broken = 'import eb_testdeps.run.external_commands\neb_testdeps.run.external_commands.record_at_start = None'
    hooks = f'--hooks={write(site.folder, {"hooks.py": broken})}/hooks.py'
    result = with_own_step(site, "run_shell_cmd('pytest tests')", PASSING, hooks)
    assert result.status == 0
    assert 'eb-testdeps cannot count the tests that EB_toy runs' in result.err


def test_software_that_make_builds_may_be_tested_with_pytest(site):
    result = site.eb(*site.built_by_make(FAILING, test_cmd='pytest tests || true'))
    assert result.status == 0, result.text
    assert 'ConfigureMake has accepted the tests of toy, although 1 test failed' in result.err


def test_software_that_make_builds_is_told_of_no_command_that_takes_only_python_packages(site):
    result = site.eb(*site.built_by_make(FAILING, test_cmd='pytest tests'))

    assert 'toy tests FAILED' in result.text
    assert 'eb-testdeps triage' not in result.text
    assert 'eb-testdeps test' not in result.text


@pytest.mark.parametrize(('options', 'covered'), [([], 1), ([f'--eb={HOOKS}'], 3)])
def test_doctor_says_which_recipes_are_covered(site, options, covered):
    told = [
        each['message'] for each in site.cli('doctor', '--format=json', *options).findings if each['code'] == 'coverage'
    ]
    assert [message.startswith('covered: ') for message in told] == [True] * covered + [False] * (3 - covered)


@pytest.mark.parametrize(
    ('command', 'to_all'),
    [('pytest tests', False), ('pytest -n 2 tests', True), ('python -m unittest tests/test_a.py', True), (None, False)],
)
def test_a_test_that_hangs_is_named_with_its_stack_when_the_job_is_ended(site, command, to_all):
    """Slurm signals all processes of a job at once. Without a command, an easyblock's own step runs the tests."""
    suite = f"""
        import os, time, unittest
        def wait_for_ever():
            open({str(site.folder / 'hangs')!r}, 'w').close()
            time.sleep(100)
        class T(unittest.TestCase):
            def test_hangs(self): wait_for_ever()
        """
    if command:
        arguments = [site.package({'tests/test_a.py': suite}, easyblock='PythonPackage', runtest=command), HOOKS]
    else:
        arguments = own_step_arguments(site, "run_shell_cmd('pytest tests')", {'tests/test_a.py': suite})
    env = environment_with(site.env)
    with subprocess.Popen(
        site.command(*arguments), env=env, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as eb:
        while eb.poll() is None and not (site.folder / 'hangs').exists():
            time.sleep(0.1)
        time.sleep(0.1)
        (os.killpg if to_all else os.kill)(eb.pid, signal.SIGTERM)
        said = ''.join(itertools.takewhile(lambda line: not line.startswith('record: '), eb.stdout))
        with contextlib.suppress(ProcessLookupError):  # EasyBuild waits for the commands of its own steps
            os.killpg(eb.pid, signal.SIGKILL)

    assert re.search(r'toy tests were cancelled: .* during tests/test_a.py::T::test_hangs', said), said
    assert re.search(r'test_a.py:\d in wait_for_ever, called from \S+ in test_hangs', said)
    assert 'in wait_for_ever' in site.record['tests'][0]['stack']


@pytest.mark.parametrize(('ending', 'status'), [('', 1), (' || true', 0)])
def test_tests_in_the_sanity_check_are_counted_and_their_exit_status_decides(site, ending, status):
    files = {'toy/test_a.py': FAILING['tests/test_a.py']}
    commands = ['python -m unittest -h', f'pytest --pyargs toy{ending}']
    path = site.package(files, easyblock='PythonPackage', dependencies=[PYTHON, XDIST], sanity_check_commands=commands)

    result = site.with_sanity_check().eb(path, HOOKS)

    assert bool(result.status) == status, result.text
    record = json.loads((site.logs / 'testdeps-report-sanity-check.json').read_text())
    assert outcomes(record) == {'test_one': 'passed', 'test_two': 'failed'}
    assert 'assert 1 == 2' in result.out
    assert 'does not count' not in result.out


def test_a_package_that_tests_in_the_sanity_check_lack_is_no_build_dependency(site):
    path = site.package(
        {'toy/test_a.py': 'import absl'},
        easyblock='PythonPackage',
        builddependencies=[ABSL],
        dependencies=[PYTHON, XDIST],
        sanity_check_commands=['pytest --pyargs toy'],
    )

    result = site.with_sanity_check().eb(path, HOOKS)

    assert f'add {ABSL} to dependencies (the sanity check loads no builddependencies)' in result.text


@pytest.mark.parametrize(('without_it', 'is_indexed'), [('pass', False), ('pytest.skip("needs absl")', True)])
def test_easyconfigs_are_indexed_only_for_a_warning_that_the_run_bears_out(site, tmp_path, without_it, is_indexed):
    test = f'import pytest\ndef test_a(): pass\ndef test_b():\n try: import absl\n except ImportError: {without_it}\n'
    files = {'tests/test_a.py': test, 'test-requirements.txt': 'absl-py'}
    path = site.package(files, easyblock='PythonPackage', runtest='pytest tests')
    cache = tmp_path / 'cache'

    result = site.eb(path, HOOKS, f'--robot-paths={ROOT}/easyconfigs', env={'EB_TESTDEPS_CACHE_DIR': cache})

    assert result.status == 0, result.text
    assert any(cache.glob('easyconfigs-*')) == is_indexed
    (warning,) = load_record(site.logs).findings_with('missing-optional')
    assert warning.entry == (repr(ABSL) if is_indexed else None)


def test_testinstall_gets_a_warning_if_the_tests_import_the_source_tree(site):
    files = {'tests/test_a.py': 'import toy\ndef test_a(): pass\n'}
    path = site.package(files, easyblock='PythonPackage', testinstall=True, runtest='python -m pytest tests')

    result = site.eb(path, HOOKS, '--stop=test')

    assert result.status == 0, result.text
    assert 'despite testinstall, the tests imported toy/__init__.py from the source tree' in result.out


def test_build_tools_get_the_variables_that_stock_easybuild_gives_them(site):
    """TensorFlow's easyblock has Bazel pass these on, and another value makes it build everything again."""
    tools = ['bazel test //toy:all_tests', 'pip install .', 'ninja -j 2', 'python3.99 setup.py build']
    body = [
        "os.environ['PATH'] = os.path.abspath('bin') + ':' + os.environ['PATH']",
        "os.environ['SEEN'] = os.environ['PYTHONPATH'] + '|' + os.getenv('EBPYTHONPREFIXES', '')",
        f'[run_shell_cmd(tool) for tool in {tools}]',
        "os.environ['EBROOTBAZEL'] = os.getcwd()",
        "run_shell_cmd('sh ci/test.sh')",
        "run_shell_cmd('pytest tests --ignore=third_party/bazel')",
    ]
    same = '#!/bin/sh\ntest "$SEEN" = "$PYTHONPATH|$EBPYTHONPREFIXES" && ! env | grep -e plugin- -e TESTDEPS_PLAN\n'
    files = {**PASSING, **{f'bin/{name}': same for name in ('bazel', 'pip', 'ninja', 'python3.99')}}
    files['ci/test.sh'] = 'bazel test //toy:all_tests'

    result = with_own_step(site, '; '.join(body), files, '--stop=test')

    assert 'toy tests passed: 2 passed' in result.out, result.text


def test_a_command_on_which_stock_easybuild_crashes_is_not_green_with_the_hooks(site):
    path = site.package(easyblock='PythonPackage', runtest='pytest tests --deselect=x[50%]')

    result = site.eb(path, '--use-entrypoints')

    assert result.status != 0
    assert 'runtest has a bare %' in result.text
