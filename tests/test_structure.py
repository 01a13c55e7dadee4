"""The direction of imports, and that the manual says what the code does."""

import ast
import re
import shutil
import sys

import pytest

from eb_testdeps.cli.main import COMMANDS
from eb_testdeps.settings import PARAMETERS
from support import ROOT, cli, execute

LIBRARY = ROOT / 'resolver/eb_testdeps'
#: Each may import those before it, and the files at the top.
LAYERS = ['inside', 'needs', 'supply', 'verdict', 'record', 'ledger', 'run', 'report']
LAYERS += ['explain', 'edit', 'audit', 'eb', 'cli']
MANUAL = ''.join(path.read_text() for path in [ROOT / 'README.md', *ROOT.glob('docs/*.md')])


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f'{node.module}.{alias.name}' for alias in node.names)


def test_imports_go_one_way():
    wrong = []
    for path in LIBRARY.rglob('*.py'):
        own = 'cli' if path.name == '__main__.py' else path.parent.name
        for top, layer, *_ in (f'{name}.'.split('.') for name in imports_of(path)):
            upwards = (
                top == 'eb_testdeps'
                and layer in LAYERS
                and LAYERS.index(layer) > (LAYERS.index(own) if own in LAYERS else 0)
            )
            if upwards or top == 'easybuild' and own != 'eb':
                wrong.append(f'{path.relative_to(LIBRARY)} imports {top}.{layer}')
    assert not wrong


@pytest.mark.skipif(sys.version_info < (3, 10), reason='needs the list of standard modules')
def test_what_runs_in_the_modules_python_needs_nothing_of_ours():
    names = {name for path in LIBRARY.glob('inside/*.py') for name in imports_of(path)}
    others = {name.partition('.')[0] for name in names}
    assert others - sys.stdlib_module_names == {'pytest', 'jax'}


@pytest.mark.parametrize('command', COMMANDS)
def test_each_command_has_examples_and_its_options_are_in_the_manual(command):
    text = cli(command, '--help').out
    assert f'eb-testdeps {command}' in text.partition('examples:')[2]
    assert not [option for option in re.findall(r'^  (--[\w-]+)', text, re.M) if option not in MANUAL]


def test_each_finding_and_parameter_is_in_the_manual():
    source = ''.join(path.read_text() for path in LIBRARY.rglob('*.py'))
    names = {
        *re.findall(r"[fF]inding\(\s*'([a-z-]+)'", source),
        *PARAMETERS,
        *re.findall(r'EB_TESTDEPS_(?:MODE|\w+_DIR|\w+_TIMEOUT)', source),
    }
    assert not sorted(name for name in names if f'`{name}`' not in MANUAL)


def test_easybuild_documents_each_parameter(stack):
    text = execute('eb', '-a', '-e', 'EB_jax').out
    assert all(re.search(rf'^{name}\* +{re.escape(about[:30])}', text, re.M) for name, about in PARAMETERS.items())


@pytest.mark.xdist_group('jax')
def test_every_command_in_the_manual_runs(jax_stack, build, tmp_path):
    build('optax-0.2.9-pypi.eb', anew=True)
    shutil.copy(next(jax_stack.glob('software/absl-py/*/easybuild/*.log')), tmp_path / 'build.log')
    pages = [ROOT / 'README.md', *(ROOT / f'docs/{name}.md' for name in ('admins', 'reviewers', 'maintainers'))]
    blocks = [block for page in pages for block in re.findall(r'```sh\n(.*?)```', page.read_text(), re.S)]
    for command in dict.fromkeys(
        line for block in blocks for line in block.splitlines() if line.startswith('eb-testdeps')
    ):
        result = execute('bash', '-c', command, cwd=tmp_path)
        finds_upstreams_tuple = 'audit --name' in command
        assert result.status == finds_upstreams_tuple and result.text and 'Traceback' not in result.err, (
            command + result.text
        )
