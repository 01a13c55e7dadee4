"""Small projects, each of a kind that can get a wrong verdict or a wrong cause."""

import shlex
from dataclasses import dataclass, field

import pytest

from eb_testdeps.report.text import record_text
from support import ONCE, write

ONE_TEST = {'tests/test_a.py': 'def test_1(): pass\n'}
RUNTEST, PATHS, ALONE = {'runtest': 'pytest tests'}, {'test_paths': ['tests']}, {'test_workers': 1}
REPORT = {'EB_TESTDEPS_MODE': 'report'}


def setup_py(arguments="packages=['toy']"):
    return {'setup.py': f"from setuptools import *\nsetup(name='toy', version='1.0', {arguments})\n"}


def c_module(name):
    return f"""
        #include <Python.h>
        static struct PyModuleDef definition = {{PyModuleDef_HEAD_INIT, "{name}", 0, -1, 0}};
        PyMODINIT_FUNC PyInit_{name}(void) {{ return PyModule_Create(&definition); }}
        """


@dataclass
class Case:
    is_green: bool
    parameters: dict
    files: dict
    says: str = ''
    never_says: str = 'Traceback (most recent call last)'
    #: What another module brings.
    packages: tuple = ()
    env: dict = field(default_factory=dict)
    flags: str = ''
    #: It is about what eb builds, loads or prints. Any other case needs only the test step.
    needs_eb: bool = False


CASES = {
    'a second call exits': Case(
        False,
        {'runtest': 'pytest tests && BACKEND=gpu pytest tests'},
        {
            'tests/test_a.py': 'def test_1(): pass\ndef test_2(): pass\n',
            'tests/conftest.py': """
                import os, pytest
                @pytest.fixture(scope='session', autouse=True)
                def backend():
                    if os.environ.get('BACKEND') == 'gpu':
                        pytest.exit('no GPU here')
                """,
        },
        says='no GPU here',
    ),
    "a loop's first setting fails": Case(
        False,
        {'runtest': 'for b in gpu cpu; do B=$b pytest tests; done'},
        {**ONE_TEST, 'tests/conftest.py': "import os\nif os.environ['B'] == 'gpu': raise ImportError('it is broken')"},
        says='it is broken',
    ),
    'a subpackage is not installed': Case(
        False,
        PATHS,
        {'toy/sub/__init__.py': '', 'tests/test_a.py': 'import toy.sub\ndef test_1(): pass\n'},
        says='the tests took toy.sub from the source tree',
        needs_eb=True,
    ),
    'a subpackage is declared as source-only': Case(
        True,
        {**PATHS, 'source_only_modules': ['toy.sub']},
        {'toy/sub/__init__.py': '', 'tests/test_a.py': 'import toy.sub\ndef test_1(): pass\n'},
        says='toy tests passed: 1 passed',
        needs_eb=True,
    ),
    'three failures have one id': Case(
        False,
        {**PATHS, **ALONE, 'max_failed_tests': 1},
        {
            **ONE_TEST,
            'tests/a.cases': 'bad bad bad ok',
            'tests/conftest.py': """
                import pytest
                class Word(pytest.Item):
                    def runtest(self): assert self.word == 'ok'
                class Words(pytest.File):
                    def collect(self):
                        for word in self.path.read_text().split():
                            item = Word.from_parent(self, name='case')
                            item.word = word
                            yield item
                def pytest_collect_file(parent, file_path):
                    if file_path.suffix == '.cases': return Words.from_parent(parent, path=file_path)
                """,
        },
        says='3 of 5 tests failed',
    ),
    'the suite makes a process group': Case(
        True,
        RUNTEST,
        {**ONE_TEST, 'tests/conftest.py': 'import os\nos.setpgrp()\n'},
        says='1 passed',
        env=REPORT,
        needs_eb=True,
    ),
    'the console is Latin-1': Case(
        True,
        RUNTEST,
        {'tests/test_a.py': "import pytest\ndef test_1(): pass\ndef test_2(): pytest.skip('needs numpy \\u2265 2')\n"},
        says='needs numpy \\u2265 2',
        env={**REPORT, 'PYTHONIOENCODING': 'latin-1'},
        needs_eb=True,
    ),
    'a helper lies beside the tests': Case(
        True,
        {**RUNTEST, 'easyblock': 'PythonPackage'},
        {
            'tests/__init__.py': '',
            'tests/util.py': '',
            'tests/conftest.py': 'import os, sys\nsys.path.append(os.path.dirname(__file__))\n',
            'tests/test_a.py': 'import util\ndef test_1(): pass\n',
        },
        says='toy tests passed: 1 passed',
        flags='--use-entrypoints',
        needs_eb=True,
    ),
    'a conftest sets up a framework': Case(
        True,
        RUNTEST,
        {
            'tests/test_a.py': 'from django.contrib.auth.models import User\ndef test_1(): assert User\n',
            'tests/conftest.py': """
                import django
                from django.conf import settings
                def pytest_configure():
                    settings.configure(INSTALLED_APPS=['django.contrib.auth', 'django.contrib.contenttypes'])
                    django.setup()
                """,
        },
        packages=('django==5.1.4', 'asgiref==3.8.1', 'sqlparse==0.5.3'),
    ),
    'the build makes a top-level extension': Case(
        True,
        {**RUNTEST, 'testinstall': True},
        {
            'toy/__init__.py': 'import _speedups\n',
            'tests/test_a.py': 'import toy\ndef test_1(): pass\n',
            'src/module.c': c_module('_speedups'),
            **setup_py("packages=['toy'], ext_modules=[Extension('_speedups', ['src/module.c'])]"),
        },
        needs_eb=True,
    ),
    'a helper skips the file': Case(
        True,
        RUNTEST,
        {
            **ONE_TEST,
            'requirements-test.txt': 'torch',
            'tests/test_t.py': 'from needs import require_torch\nrequire_torch()\nimport torch\n',
            'tests/needs.py': "import pytest\ndef require_torch(): pytest.importorskip('torch')\n",
        },
        says='1 passed, 1 skipped',
    ),
    'pytest 8 ignores a table': Case(
        True, RUNTEST, {**ONE_TEST, 'pyproject.toml': "[tool.pytest]\naddopts = ['--cov=toy']\n"}, never_says='cov'
    ),
    'an empty selection is allowed': Case(
        True,
        {'runtest': 'pytest tests && { pytest tests -m gpu || [ $? -eq 5 ]; }'},
        ONE_TEST,
        says='warning: `pytest tests -m gpu` ran no test',
    ),
    'a plugin reruns a crash': Case(
        True,
        {'runtest': 'pytest -n 2 --reruns 2 tests'},
        {'tests/test_a.py': ONCE + 'def test_1(): pass\ndef test_crash():\n    if once(): os.abort()\n'},
        says='1 passed, 1 passed on retry',
        packages=('pytest-rerunfailures==14.0',),
    ),
    'a conftest starts pytest again': Case(
        True,
        RUNTEST,
        {
            **ONE_TEST,
            'tests/conftest.py': """
                import os, sys
                def pytest_configure(config):
                    if not os.environ.get('AGAIN'):
                        config.pluginmanager.getplugin('capturemanager').stop_global_capturing()
                        os.environ['AGAIN'] = '1'
                        os.execv(sys.executable, [sys.executable, '-m', 'pytest', *config.invocation_params.args])
                """,
        },
        says='1 passed',
    ),
    'the log folder has a colon': Case(
        True, RUNTEST, ONE_TEST, says='1 passed', flags='--tmp-logdir=logs-14:04', needs_eb=True
    ),
    'the project turns xdist off': Case(
        True, PATHS, {**ONE_TEST, 'pytest.ini': '[pytest]\naddopts = -p no:xdist\n'}, says='pytest-xdist is turned off'
    ),
    'a second package needs its build': Case(
        True,
        PATHS,
        {
            'other/__init__.py': 'from . import _c\n',
            'tests/__init__.py': '',
            'tests/test_a.py': 'import other\ndef test_1(): pass\n',
            'c.c': c_module('_c'),
            **setup_py("packages=['toy', 'other'], ext_modules=[Extension('other._c', ['c.c'])]"),
        },
        needs_eb=True,
    ),
    'a retry follows -x': Case(
        True,
        {**PATHS, **ALONE, 'test_retries': 1},
        {
            'pytest.ini': '[pytest]\naddopts = -x\n',
            'tests/test_a.py': ONCE + 'def test_1(): assert not once()\ndef test_2(): pass\n',
        },
        says='1 passed, 1 passed on retry',
    ),
    'pytest leaves right after the last test': Case(
        True,
        {**PATHS, **ALONE},
        {**ONE_TEST, 'tests/conftest.py': 'import os\ndef pytest_sessionfinish(exitstatus): os._exit(exitstatus)\n'},
    ),
    'parameters come from a set': Case(
        True,
        {**PATHS, 'test_workers': 2},
        {'tests/test_a.py': "import pytest\n@pytest.mark.parametrize('x', set('abcdefgh'))\ndef test_1(x): pass\n"},
        says='8 passed',
    ),
    'an earlier test has ended a child': Case(
        False,
        {**PATHS, **ALONE},
        {
            'tests/test_a.py': """
                import ctypes, multiprocessing, time
                def test_1():
                    child = multiprocessing.Process(target=time.sleep, args=(30,))
                    child.start(); time.sleep(0.5); child.terminate(); child.join()
                def test_2(): ctypes.CDLL(None).exit(3)
                """
        },
        says='exit status 3',
        never_says='SIGTERM',
    ),
    'a plugin times a test out': Case(
        False,
        {**PATHS, **ALONE, 'testopts': '--timeout 1 --timeout-method thread'},
        {'tests/test_a.py': 'import time\ndef test_1(): pass\ndef test_hang(): time.sleep(60)\n'},
        says='1 timeout',
        packages=('pytest-timeout==2.3.1',),
    ),
    'a plugin cannot be imported': Case(
        False,
        RUNTEST,
        ONE_TEST,
        says="could not start: ModuleNotFoundError: No module named 'werkzeug'",
        never_says='exit status 1',
        packages=('pytest-httpserver==1.1.0',),
    ),
}


@pytest.mark.parametrize('name', [name for name, case in CASES.items() if not case.needs_eb])
def test_a_suite_gets_its_true_verdict(run, path_with_pytest, packages, capsys, name):
    case = CASES[name]
    path = ':'.join(filter(None, [path_with_pytest(), packages(*case.packages)]))

    record = run(case.files, env={'PYTHONPATH': path}, **case.parameters)

    said = capsys.readouterr().out + record_text(record)
    assert record.is_green == case.is_green, said
    assert case.says in said
    assert case.never_says not in said


@pytest.mark.parametrize('name', [name for name, case in CASES.items() if case.needs_eb])
def test_a_build_gets_its_true_verdict(site, name):
    case = CASES[name]
    path = site.package({'pyproject.toml': '', **setup_py(), **case.files}, **case.parameters, skipsteps=['install'])

    result = site.eb(path, *shlex.split(case.flags), env={'SETUPTOOLS_USE_DISTUTILS': None, **case.env})

    assert (result.status == 0) == case.is_green, result.text
    assert case.says in result.out
    assert case.never_says not in result.text


def test_a_sites_hook_gets_what_easybuild_gives_it(site):
    hook = """
        def post_run_shell_cmd_hook(cmd, shell_cmd_result, hidden, **kwargs):
            if 'pytest tests' in str(cmd):
                open(shell_cmd_result.out_file).read().index('2 passed')
                open(shell_cmd_result.cmd_sh).close()
        """
    hooks = write(site.folder, {'hooks.py': hook}) / 'hooks.py'
    result = site.eb(site.package(**RUNTEST), f'--hooks={hooks}')
    assert result.status == 0, result.text


@pytest.mark.parametrize(('mode', 'passes'), [('enforce', True), ('enforce', False), ('report', True)])
def test_a_fault_of_ours_after_the_tests_leaves_their_result_and_runs_none_again(site, tmp_path, mode, passes):
    hooks = write(site.folder, {'hooks.py': 'import eb_testdeps.run.step\neb_testdeps.run.step.with_verdict = None\n'})
    files = {'tests/test_a.py': f'def test_1():\n    open("{tmp_path}/runs", "a").write("x")\n    assert {passes}\n'}

    result = site.eb(site.package(files, **RUNTEST), f'--hooks={hooks}/hooks.py', env={'EB_TESTDEPS_MODE': mode})

    assert (result.status == 0) == passes, result.text
    assert 'cannot count the tests, so their exit status decides' in result.err
    assert (tmp_path / 'runs').read_text() == 'x'
