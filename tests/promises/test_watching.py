"""Watching changes nothing: the tests see what the bare shell gives them, and our faults are not theirs."""

import json
import subprocess

import pytest

from eb_testdeps.inside.protocol import Secrets
from eb_testdeps.report.text import record_text
from eb_testdeps.retest.runs import open_record
from eb_testdeps.run import watch
from support import PASSING, codes, outcomes

SPY = """
import json, os, re, signal, sys, threading
def test_a():
    status = open('/proc/self/status').read()
    seen = dict(
        session=os.getsid(0),
        group=os.getpgrp(),
        signals=re.findall(r'Sig(?:Blk|Ign):.*', status),
        # Below Python's sight, two signals write down the stack. SIGTERM then does what it would have done.
        caught=int(re.search(r'SigCgt:(.*)', status)[1], 16) | 1 << signal.SIGTERM - 1 | 1 << signal.SIGRTMAX - 2,
        on_sigterm=repr(signal.getsignal(signal.SIGTERM)),
        threads=threading.active_count(),
        on_main_thread=threading.current_thread() is threading.main_thread(),
        has_pipe=os.readlink('/proc/self/fd/1').startswith('pipe:'),
        path=os.environ['PYTHONPATH'],
    )
    json.dump(seen, open('seen', 'w'))
"""


@pytest.mark.parametrize('mode', ['enforce', 'report'])
@pytest.mark.parametrize('options', ['', '-p no:faulthandler'])
def test_the_process_is_the_one_that_the_bare_shell_gives(run, tmp_path, path_with_pytest, mode, options):
    command, source = f'pytest -s {options} tests', tmp_path / 'source'
    run({'tests/test_a.py': SPY}, record={'mode': mode}, runtest=command)
    watched = json.loads((source / 'seen').read_text())
    env = {'PATH': f'{tmp_path}/bin:/usr/bin:/bin', 'PYTHONPATH': path_with_pytest()}
    subprocess.run(['bash', '-c', command], cwd=source, env=env, stdout=subprocess.PIPE, check=True)
    assert watched == json.loads((source / 'seen').read_text())


def test_workers_of_an_old_xdist_keep_the_main_thread(run, packages, path_with_pytest):
    source = """
        import pytest, threading
        @pytest.mark.parametrize('n', range(12))
        def test_a(n): assert threading.current_thread() is threading.main_thread()
        """
    env = {'PYTHONPATH': f'{packages("execnet==2.0.2")}:{path_with_pytest(7)}'}
    assert run({'tests/test_a.py': source}, env=env, test_paths=['tests'], test_workers=4).counts['passed'] == 12


@pytest.mark.parametrize('parameters', [{'runtest': 'pytest tests'}, {'test_paths': ['tests']}])
def test_a_suite_may_make_a_session(run, parameters):
    assert run({**PASSING, 'conftest.py': 'import os\nos.setsid()'}, **parameters).is_green


def test_a_test_may_close_descriptors_and_use_their_numbers(run, tmp_path):
    source = """
        import os
        def test_a():
            os.closerange(3, 100)
            global files
            files = [open(f'file{number}', 'w') for number in range(20)]
        def test_b(): pass
        """
    record = run({'tests/test_a.py': source}, runtest='pytest -s -p no:faulthandler -p no:terminal tests')
    assert outcomes(record) == {'test_a': 'passed', 'test_b': 'passed'}
    assert not any(path.read_text() for path in tmp_path.glob('source/file*'))


def test_a_suite_may_freeze_time(run, packages, path_with_pytest):
    source = """
        import freezegun
        def test_a(): freezegun.freeze_time('2001-01-01').start()
        def test_b(): pass
        """
    frozen = packages('freezegun==1.5.1', 'python-dateutil==2.9.0.post0', 'six==1.16.0')
    record = run({'tests/test_a.py': source}, env={'PYTHONPATH': f'{frozen}:{path_with_pytest()}'}, runtest='pytest')
    assert [0 <= test.seconds < 24 * 3600 for test in record.tests] == [True, True]


@pytest.mark.parametrize(
    'package',
    [
        'import sys\nclass Lazy:\n    __slots__ = ()\nsys.modules[__name__] = Lazy()',
        'import pathlib\n__file__ = pathlib.Path(__file__)\n__version__ = (1, 0)',
    ],
)
def test_the_package_may_be_anything(run, package):
    record = run({'toy.py': package, 'test_a.py': 'import toy\ndef test_a(): pass'}, runtest='pytest')
    assert (record.verdict, record.counted) == ('passed', True)


@pytest.mark.parametrize(('body', 'verdict'), [('pass', 'passed'), ('1 / 0', 'failed')])
@pytest.mark.parametrize(
    'broken', ['selection.Selector.id_of', 'selection.SelectingOptions', 'recorder.updated_result']
)
def test_a_fault_in_the_plugin_costs_the_count_and_not_the_result(run, broken, body, verdict):
    conftest = f'import sys\nsys.modules["eb_testdeps_inside"].pytest_plugin.{broken} = None'
    record = run({'conftest.py': conftest, 'test_a.py': f'def test_a(): {body}'}, runtest='pytest')
    assert (record.verdict, record.counted) == (verdict, False)
    assert codes(record.findings, 'warning') == [('uncounted', None)]
    assert record.runs[0]['status'] == int(verdict == 'failed')


@pytest.mark.parametrize(('body', 'verdict'), [('pass', 'passed'), ('1 / 0', 'failed')])
def test_a_fault_in_the_supervisor_lets_the_tests_end(run, monkeypatch, body, verdict):
    monkeypatch.setattr(watch.Watch, 'read', None)
    record = run({'test_a.py': f'import time\ndef test_a(): time.sleep(1); {body}'}, runtest='pytest')
    assert (record.verdict, record.counted) == (verdict, False)
    assert 'eb-testdeps has failed (TypeError' in record_text(record)


@pytest.mark.parametrize('mode', ['enforce', 'report'])
def test_a_call_in_the_background_is_waited_for(run, mode):
    files = {'a/test_a.py': 'import time\ndef test_slow(): time.sleep(2)', 'b/test_b.py': 'def test_quick(): pass'}
    record = run(files, record={'mode': mode}, runtest='pytest a & pytest b')
    assert outcomes(record) == {'test_slow': 'passed', 'test_quick': 'passed'}


def test_no_secret_is_written_and_none_is_read_back(run, tmp_path):
    source = 'import os, shutil\ndef test_a(): shutil.copy("../testdeps-report.json", "../killed.json")'
    env = {'JAX_TOKEN': 'hush', 'JAX_OTHER': 'ghp_hush', 'JAX_PLAIN': 'shown'}
    secrets = Secrets(names=['TOKEN'], values=['ghp_'])
    run({'tests/test_a.py': source}, env=env, runtime={'secrets': secrets}, runtest='pytest tests')
    assert not [path for path in tmp_path.rglob('*') if path.is_file() and b'hush' in path.read_bytes()]
    assert open_record(tmp_path / 'killed.json').environment['variables'] == {'JAX_PLAIN': 'shown'}
