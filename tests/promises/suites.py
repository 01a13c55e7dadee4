"""Seeded suites and test commands. Their tests and conftest write down what really happens, as marks."""

import random
from dataclasses import dataclass, field

PLUGINS = {
    'cov': ('pytest-cov==5.0.0', 'coverage==7.6.1'),
    'forked': ('pytest-forked==1.6.0', 'py==1.11.0'),
    'mock': ('pytest-mock==3.14.0',),
    'randomly': ('pytest-randomly==3.15.0',),
    'rerunfailures': ('pytest-rerunfailures==14.0',),
    'timeout': ('pytest-timeout==2.3.1',),
}
#: What a test does at its first try, its second, and so on. The last one holds from then on.
SCRIPTS = [
    ['fail'],
    ['fail', 'pass'],
    ['fail', 'pass'],
    ['pass', 'fail'],
    ['skip'],
    ['segfault'],
    ['segfault', 'pass'],
    ['kill', 'pass'],
    ['exit'],
    ['exit', 'pass'],
    ['quit'],
    ['quit', 'pass'],
    ['pass', 'quit'],
]
#: What a conftest does to its session. The first three fail it, whatever its tests do.
SESSION_FAULTS = ['abort at exit', 'set status', 'broken']
SESSION_HABITS = ['process group', 'start again', 'leave early', 'freeze time']

MARKS = """
import json, os

def read():
    with open(os.environ['MARKS']) as file:
        return [json.loads(line) for line in file]

def leave(kind, name, what=None):
    mark = dict(kind=kind, name=name, what=what, setting=os.getenv('B', 'cpu'), call=os.getenv('CALL'))
    with open(os.environ['MARKS'], 'a') as file:
        file.write(json.dumps(mark) + '\\n')

def strikes(name, when):
    if when == 'once':
        due = not any(mark['name'] == name for mark in read())
    else:
        due = when in ('always', os.getenv('B', 'cpu'))
    if due:
        leave('fault', name)
    return due
"""
CONFTEST = """
import atexit, ctypes, os, signal, sys, time, uuid
import marks, pytest

FAULT, WHEN, HABIT = {fault!r}, {when!r}, {habit!r}
IS_MAIN = 'PYTEST_XDIST_WORKER' not in os.environ
if IS_MAIN:
    os.environ['CALL'] = uuid.uuid4().hex
    if FAULT == 'broken' and marks.strikes(FAULT, WHEN):
        raise OSError('the backend is broken')
    if HABIT == 'process group':
        os.setpgrp()
{paths}

def pytest_addoption(parser):
    parser.addoption('--backend')

def pytest_configure(config):
    if config.option.backend:
        os.environ['B'] = config.option.backend
    if HABIT == 'start again' and not os.getenv('AGAIN'):
        config.pluginmanager.getplugin('capturemanager').stop_global_capturing()
        os.environ['AGAIN'] = '1'
        os.execv(sys.executable, [sys.executable, '-m', 'pytest', *config.invocation_params.args])

def pytest_collection_finish(session):
    if not session.config.option.collectonly:
        marks.leave('collected', '', [item.name for item in session.items])

@pytest.hookimpl(trylast=True)
def pytest_sessionfinish(session):
    if IS_MAIN and not session.config.option.collectonly:
        marks.leave('end', '')
        if FAULT == 'set status' and marks.strikes(FAULT, WHEN):
            session.exitstatus = 1
        if FAULT == 'abort at exit' and marks.strikes(FAULT, WHEN):
            atexit.register(os.abort)
        if HABIT == 'leave early':
            os._exit(session.exitstatus)

@pytest.fixture
def act(request, monkeypatch):
    def act(scripts):
        name, setting = request.node.name, os.getenv('B', 'cpu')
        tries = sum((mark['name'], mark['setting']) == (name, setting) for mark in marks.read())
        script = scripts.get(setting, ['pass'])
        action = script[min(tries, len(script) - 1)]
        marks.leave('test', name, action)
        if hasattr(request.config, 'failures_db'):  # a crash is not rerun until the controller knows the reruns
            request.config.failures_db.get_test_reruns(request.node.nodeid)
        if HABIT == 'freeze time':
            monkeypatch.setattr(time, 'time', lambda: 0.0)
        if action == 'segfault': ctypes.string_at(0)
        if action == 'kill': os.kill(os.getpid(), signal.SIGKILL)
        if action == 'exit': os._exit(0)
        if action == 'quit': pytest.exit('no more', returncode=0)
        if action == 'hang': time.sleep(60)
        if action == 'skip': pytest.skip('not here')
        assert action == 'pass'
    return act
"""
#: How the test files get at a helper: further files, the import, and a line for the conftest.
LAYOUTS = {
    'none': ({}, '', ''),
    'beside the tests': ({'tests/a/aid.py': '', 'tests/b/aid.py': ''}, 'import aid', ''),
    'package': (
        dict.fromkeys(['tests/__init__.py', 'tests/a/__init__.py', 'tests/b/__init__.py', 'tests/aid.py'], ''),
        'from .. import aid',
        '',
    ),
    'path from the conftest': (
        {'tests/__init__.py': '', 'tests/lib/aid.py': ''},
        'import aid',
        'sys.path.append(os.path.join(os.path.dirname(__file__), "tests", "l" + "ib"))',
    ),
    'stub from the conftest': ({}, 'import aid', 'getattr(sys, "modules")["aid"] = os'),
    'importlib mode': (
        {'tests/aid.py': '', 'pytest.ini': '[pytest]\naddopts = --import-mode=importlib\npythonpath = tests'},
        'import aid',
        '',
    ),
    'fallback': ({}, 'try:\n    import aid\nexcept ImportError:\n    import json', ''),
}
#: Each with the settings and folders that it is to test. ALL stands for `pytest tests`, with the suite's options.
BOTH, EVERY_SETTING = [('cpu', 'ab')], [('cpu', 'ab'), ('gpu', 'ab')]
COMMANDS = [
    ('ALL', BOTH),
    ('python -m ALL', BOTH),
    ('ALL || true', BOTH),
    ('ALL 2>&1 | tee log', BOTH),
    ('set -o pipefail; ALL | cat', BOTH),
    ('ALL && false', BOTH),
    ('ALL || ALL', BOTH),
    ('ALL || ALL --last-failed', BOTH),
    ('ALL || ALL --last-failed', BOTH),
    ('ALL; ALL', BOTH),
    ('for try in 1 2; do ALL && break; done', BOTH),
    ('ALL/a && ALL/b', BOTH),
    ('ALL/a; ALL/b', BOTH),
    ('(cd tests/a && HERE) && (cd tests/b && HERE)', BOTH),
    ('ALL/a && ALL/b || ALL --last-failed', BOTH),
    ('ALL/a', [('cpu', 'a')]),
    ('ALL && { ALL -k nothing || [ $? -eq 5 ]; }', BOTH),
    ('ALL && B=gpu ALL', EVERY_SETTING),
    ('B=gpu ALL; ALL', EVERY_SETTING),
    ('ALL --backend gpu; ALL --backend cpu', EVERY_SETTING),
    ('for b in gpu cpu; do B=$b ALL; done', EVERY_SETTING),
    ('set -e; for b in cpu gpu; do export B=$b; ALL; done', EVERY_SETTING),
    ('B=gpu ALL || B=cpu ALL', [('gpu', 'ab')]),
    ('B=gpu ALL || ALL --last-failed', [('gpu', 'ab')]),
]


@dataclass
class Suite:
    files: dict = field(default_factory=dict)
    #: The easyconfig's.
    parameters: dict = field(default_factory=dict)
    plugins: list = field(default_factory=list)
    major: int = 8
    #: Pairs of a setting and a test's name, for all that the command is to run.
    due: set = field(default_factory=set)
    #: Errors that follow from the files or the command alone, and leave no mark.
    built_in_errors: set = field(default_factory=set)
    #: pytest-cov fails each call that comes to its end.
    lacks_coverage: bool = False
    has_workers: bool = False
    #: Without assertion rewriting and the last garbage collections, pytest starts and ends a quarter faster.
    is_lean: bool = False


def generate(seed):
    chance = random.Random(seed)
    suite = Suite(
        major=chance.choice([7, 8, 9]), plugins=chance.sample(sorted(PLUGINS), chance.choice([0, 0, 0, 1, 1, 2]))
    )
    if suite.major == 9 and 'forked' in suite.plugins:  # this release of it does not work there
        suite.major = 8
    is_composed, suite.has_workers = chance.random() < 0.3, chance.random() < 0.15
    layout = chance.choice(sorted(LAYOUTS))
    names = _add_tests(chance, suite, layout, is_composed)
    options = _options(chance, suite, is_composed)
    if is_composed:
        suite.parameters.update(test_paths=['tests'], testopts=options, test_retries=chance.choice([0, 1, 1, 2]))
        suite.parameters['test_workers'] = 2 if suite.has_workers else 1
        covered = chance.choice([BOTH, BOTH, EVERY_SETTING])
        if covered is EVERY_SETTING:
            suite.parameters['test_groups'] = {'gpu': {'env': {'B': 'gpu'}}}
        if chance.random() < 0.2:
            suite.parameters['isolated_tests'] = [f'glob:*::{chance.choice(names)}']
    else:
        command, covered = chance.choice(COMMANDS)
        command = command.replace('ALL', f'pytest {options} tests').replace('HERE', f'pytest {options}')
        suite.parameters['runtest'] = command
        suite.built_in_errors.update(['exit-status'] if command.endswith('false') else [])
    suite.parameters['max_failed_tests'] = chance.choice([0, 0, 0, 1, 2])
    suite.due = {(setting, name) for setting, folders in covered for name in names if name[5] in folders}
    suite.is_lean = chance.random() < 0.85
    return suite


def _add_tests(chance, suite, layout, is_composed):
    """Returns the names of the tests. The sixth letter of each is its folder."""
    helpers, import_line, conftest_line = LAYOUTS[layout]
    names = [f'test_{folder}{number}' for folder in 'ab' for number in range(chance.randint(1, 3))]
    # pytest-forked breaks down if a test ends its child in an orderly way.
    scripts = [s for s in SCRIPTS if 'forked' not in suite.plugins or not {'quit', 'exit'} & set(s)]
    faulty = {}
    for name in chance.sample(names, chance.choice([0, 1, 1, 1, 2])):
        faulty[name] = dict.fromkeys(chance.choice([['cpu', 'gpu'], ['cpu', 'gpu'], ['gpu']]), chance.choice(scripts))
    bodies = {name: f'def {name}(act): act({faulty.get(name, {})!r})\n' for name in names}
    if 'timeout' in suite.plugins and chance.random() < 0.5:
        name, method = chance.choice(names), chance.choice(['signal', 'thread'])
        limit = f'@pytest.mark.timeout(1, method={method!r}, func_only=True)'
        bodies[name] = f'{limit}\ndef {name}(act): act(dict(cpu=["hang"], gpu=["hang"]))\n'
    heads = dict.fromkeys('ab', f'import marks, pytest, toy\n{import_line}\n')
    oddity = chance.choice(['import error', 'absent package', 'unbuilt module', 'skipped file', *[None] * 12])
    # The check lets pytest collect what it suspects, which would use up a fault that strikes once.
    whens = ['always', 'gpu', *(['once'] if 'conftest' not in layout and not oddity else [])]
    if oddity == 'import error':
        when = chance.choice([*whens, *(['once'] if 'conftest' not in layout else [])])
        heads[chance.choice('ab')] += f'assert not marks.strikes("import error", {when!r})\n'
    elif oddity == 'absent package':
        heads['a'] += 'import absent\n'
        suite.built_in_errors.update(['missing-required', 'collection-failed', 'not-collected'])
    elif oddity == 'unbuilt module' and is_composed:
        heads['a'] += 'import toy.extra\n'
        suite.built_in_errors.add('not-built')
    elif oddity == 'skipped file':
        suite.files['tests/a/test_skipped.py'] = 'import pytest\nneed = pytest.importorskip\nneed("tpu")\nimport tpu\n'
    fault = chance.choice([*SESSION_FAULTS, *[None] * 12])
    habit = None if fault else chance.choice([*SESSION_HABITS, *[None] * 6])
    suite.files.update(
        {
            'pytest.ini': '[pytest]\n',
            **helpers,
            'conftest.py': CONFTEST.format(fault=fault, when=chance.choice(whens), habit=habit, paths=conftest_line),
            **{f'tests/{f}/test_{f}.py': heads[f] + ''.join(bodies[n] for n in names if n[5] == f) for f in 'ab'},
            **dict.fromkeys(['toy/__init__.py', '../site/toy/__init__.py'], 'def unused():\n    pass\n'),
            'toy/extra.py': '',
            '../site/marks.py': MARKS,
            '../site/sitecustomize.py': 'import gc\ngc.disable()  # these processes are many and short',
            '../marks': '',
        }
    )
    return names


def _options(chance, suite, is_composed):
    options = []
    if suite.has_workers and not is_composed:
        # With two workers, chance decides which tests have run when pytest stops early.
        stops_early = any("'quit'" in text or '"import error"' in text for text in _test_files(suite))
        options.append(chance.choice(['-n 1', '-n 1 --max-worker-restart=0', *([] if stops_early else ['-n 2'] * 2)]))
    elif chance.random() < 0.2:
        options.append('-x')
    if 'cov' in suite.plugins:
        options.append('--cov=toy')
        if not is_composed and chance.random() < 0.4:
            options.append('--cov-fail-under=100')
            suite.lacks_coverage = True
    by_plugin = {'forked': '--forked', 'randomly': '--randomly-seed=1', 'rerunfailures': '--reruns 1'}
    return ' '.join([*options, *(by_plugin[name] for name in suite.plugins if name in by_plugin)])


def _test_files(suite):
    return [text for name, text in suite.files.items() if name.startswith('tests/')]
