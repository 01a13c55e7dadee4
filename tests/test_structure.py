"""The direction of imports, and that the manual says what the code does."""

import ast
import copy
import re
import sys

import pytest

from eb_testdeps.cli.main import COMMANDS
from eb_testdeps.model.findings import SEVERITIES, Code, Finding, Trait
from eb_testdeps.model.parameters import PARAMETERS
from support import ROOT, cli, execute

LIBRARY = ROOT / 'resolver/eb_testdeps'
#: Each may import those before it.
LAYERS = [
    'inside', 'basics', 'shell', 'parameters', 'needs', 'supply', 'verdict', 'record', 'ledger', 'run', 'report',
    'retest', 'explain', 'edit', 'jax', 'profiles', 'audit', 'eb', 'cli',
]  # fmt: skip
MANUAL = ''.join(path.read_text() for path in [ROOT / 'README.md', *ROOT.glob('docs/*.md')])


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f'{node.module}.{alias.name}' for alias in node.names)


def layer_of(name):
    """Of a file or package at the library's top."""
    if name in ('__init__', '__main__'):
        return 'cli'
    return name if name in LAYERS else 'basics'


def imports_by_layer():
    """Each file's layer, with the dotted parts of each name that it imports."""
    for path in LIBRARY.rglob('*.py'):
        own = layer_of(path.relative_to(LIBRARY).with_suffix('').parts[0])
        yield from ((path.name, own, name.split('.')) for name in imports_of(path))


def test_imports_go_one_way():
    ours = [
        (file, own, layer_of(parts[1])) for file, own, parts in imports_by_layer() if parts[:-1][:1] == ['eb_testdeps']
    ]
    assert not [(file, own, layer) for file, own, layer in ours if LAYERS.index(layer) > LAYERS.index(own)]


def test_no_test_file_imports_another():
    names = {name for path in ROOT.glob('tests/**/*.py') for name in imports_of(path)}
    assert not [name for name in names if re.search(r'(^|\.)test_\w+\.', name)]


def test_only_one_package_imports_easybuild():
    assert {own for _, own, parts in imports_by_layer() if parts[0] == 'easybuild'} == {'eb'}


def test_jax_is_reached_only_through_a_profile():
    importers = {own for _, own, parts in imports_by_layer() if parts[:2] == ['eb_testdeps', 'jax']}
    assert importers == {'jax', 'profiles'}


@pytest.mark.skipif(sys.version_info < (3, 10), reason='needs the list of standard modules')
def test_what_runs_in_the_modules_python_needs_nothing_of_ours():
    names = {name for path in LIBRARY.glob('inside/*.py') for name in imports_of(path)}
    others = {name.partition('.')[0] for name in names}
    assert others - sys.stdlib_module_names == {'pytest'}


@pytest.mark.parametrize('command', COMMANDS)
def test_each_command_has_examples_and_its_options_are_in_the_manual(command):
    text = cli(command, '--help').out
    assert f'eb-testdeps {command}' in text.partition('examples:')[2]
    assert not [option for option in re.findall(r'^  (--[\w-]+)', text, re.M) if option not in MANUAL]


def test_the_help_has_each_command_once_under_its_job():
    sections = re.findall(r'^([a-z ]+):\n((?:  \w+  .*\n)+)', cli('--help').out.partition('positional')[0], re.M)
    jobs = {job: re.findall(r'^  (\w+)', lines, re.M) for job, lines in sections}
    assert jobs['after failed tests'] == ['triage', 'update', 'finish']
    assert sorted(name for names in jobs.values() for name in names) == sorted(COMMANDS)


def test_each_parameter_and_variable_is_in_the_manual():
    source = ''.join(path.read_text() for path in LIBRARY.rglob('*.py'))
    names = {*PARAMETERS, *re.findall(r'EB_TESTDEPS_(?:MODE|\w+_DIR|\w+_TIMEOUT)', source)}
    assert not sorted(name for name in names if f'`{name}`' not in MANUAL)


def test_the_manual_has_each_code_once_with_its_severities():
    rows = re.findall(r'^\| (`.*?) \| (.*?) \|', (ROOT / 'docs/findings.md').read_text(), re.M)
    documented = [
        (code, [severity for severity in SEVERITIES if severity in text])
        for names, text in rows
        for code in re.findall('`(.*?)`', names)
    ]
    assert sorted(documented) == sorted((code.value, list(code.severities)) for code in Code)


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
