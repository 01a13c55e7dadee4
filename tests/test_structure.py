"""The direction of imports, and that the manual says what the code does."""

import ast
import copy
import re
import sys

import pytest

from eb_testdeps.cli.main import COMMANDS
from eb_testdeps.model.findings import Code, Finding, Trait
from eb_testdeps.model.parameters import PARAMETERS
from support import ROOT, cli, execute

LIBRARY = ROOT / 'resolver/eb_testdeps'
#: Each may import those before it.
LAYERS = [
    'support', 'shell', 'model', 'inside', 'check', 'record', 'ledger', 'run', 'report', 'retest', 'explain', 'edit',
    'jax', 'audit', 'eb', 'cli',
]  # fmt: skip
EB_LAYERS = [
    'config',
    'easyconfig',
    'build',
    'installed',
    'commands',
    'finish',
    'hooks',
    'entrypoints',
    'for_easyblocks',
]
MANUAL = ''.join(path.read_text() for path in [ROOT / 'README.md', *ROOT.glob('docs/*.md')])


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f'{node.module}.{alias.name}' for alias in node.names)


def modules_and_imports():
    """Each module of the library with each name that it imports, both as lists of their dotted parts."""
    for path in LIBRARY.glob('*/**/*.py'):
        module = path.relative_to(LIBRARY.parent).with_suffix('').parts
        for name in imports_of(path):
            yield list(module), name.split('.')


def imports_against_the_order(package, layers):
    depth = len(package)
    wrong = []
    for module, name in modules_and_imports():
        if module[:depth] != package or name[:depth] != package or module[depth] == '__init__':
            continue
        if name[depth:] in ([], ['__version__']):
            continue
        if layers.index(name[depth]) > layers.index(module[depth]):
            wrong.append(('.'.join(module), '.'.join(name)))
    return wrong


def test_imports_go_one_way():
    assert imports_against_the_order(['eb_testdeps'], LAYERS) == []


def test_imports_go_one_way_in_the_part_for_easybuild():
    assert imports_against_the_order(['eb_testdeps', 'eb'], EB_LAYERS) == []


def test_the_easyblocks_import_one_module_besides_the_api():
    names = {name for path in ROOT.glob('easyblocks/**/*.py') for name in imports_of(path)}
    modules = {name.rpartition('.')[0] for name in names if name.split('.')[0] == 'eb_testdeps'}
    assert modules - {'eb_testdeps'} == {'eb_testdeps.eb.for_easyblocks'}


def test_no_test_file_imports_another():
    test_modules = {path.stem for path in ROOT.glob('tests/**/test_*.py')}
    names = {name for path in ROOT.glob('tests/**/*.py') for name in imports_of(path)}
    assert not [name for name in names if name.split('.')[0] in test_modules]


def test_ruff_checks_each_file_of_the_library():
    pytest.importorskip('ruff')
    checked = execute(sys.executable, '-m', 'ruff', 'check', '--show-files', cwd=ROOT).out.splitlines()
    assert {str(path) for path in LIBRARY.rglob('*.py')} - set(checked) == set()


def test_only_one_package_imports_easybuild():
    assert {module[1] for module, name in modules_and_imports() if name[0] == 'easybuild'} == {'eb'}


def test_jax_is_reached_only_through_a_profile():
    outside = [name for module, name in modules_and_imports() if module[1] != 'jax']
    assert {name[2] for name in outside if name[:2] == ['eb_testdeps', 'jax']} == {'profile'}


@pytest.mark.skipif(sys.version_info < (3, 10), reason='needs the list of standard modules')
def test_what_runs_in_the_modules_python_needs_nothing_of_ours():
    imported = {name[0] for module, name in modules_and_imports() if module[1] == 'inside'}
    assert imported - sys.stdlib_module_names == {'pytest'}


@pytest.mark.parametrize('command', COMMANDS)
def test_each_command_has_examples(command):
    assert f'eb-testdeps {command}' in cli(command, '--help').out.partition('examples:')[2]


def test_the_help_has_each_command_once_under_its_job():
    sections = re.findall(r'^([a-z ]+):\n((?:  \w+  .*\n)+)', cli('--help').out.partition('positional')[0], re.M)
    jobs = {job: re.findall(r'^  (\w+)', lines, re.M) for job, lines in sections}
    assert jobs['after failed tests'] == ['triage', 'update', 'finish']
    assert sorted(name for names in jobs.values() for name in names) == sorted(COMMANDS)


def test_each_variable_is_in_the_manual():
    source = ''.join(path.read_text() for path in LIBRARY.rglob('*.py'))
    names = set(re.findall(r'EB_TESTDEPS_(?:MODE|\w+_DIR|\w+_TIMEOUT)', source))
    assert names == set(re.findall(r'^\| `(EB_TESTDEPS_\w+)`', MANUAL, re.M))


def test_each_code_is_used_and_only_with_its_severities():
    source = ''.join(path.read_text() for path in LIBRARY.rglob('*.py'))
    assert set(re.findall(r'\bCode\.([A-Z_]+)', source)) == set(Code.__members__)
    made = re.findall(r'Finding\(\s*Code\.(\w+),\s*(ERROR|WARNING|NOTE)', source)
    assert not [(name, severity) for name, severity in made if severity.lower() not in Code[name].severities]


def test_a_code_of_a_later_release_is_kept():
    finding = copy.deepcopy(Finding('from-the-future', 'error', 'why'))
    assert (f'{finding.code}', finding.to_json()['code']) == ('from-the-future', 'from-the-future')
    assert not finding.code.has(Trait.RESUMABLE)


def test_easybuild_documents_each_parameter(stack):
    text = execute('eb', '-a', '-e', 'EB_jax').out
    assert all(re.search(rf'^{name}\* +{re.escape(about[:30])}', text, re.M) for name, about in PARAMETERS.items())
