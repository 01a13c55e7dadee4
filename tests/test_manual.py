"""The manual's commands run, and its links lead somewhere."""

import os
import re
import shlex
import sys

import pytest

from eb_testdeps.cli.main import COMMANDS
from support import PYTHON, ROOT, XDIST, cli, easyconfig, execute, sdist, succeed

PAGES = {path.name: path for path in [ROOT / 'README.md', *ROOT.glob('docs/*.md')]}
#: In this order, as one page uses what another has made.
RUNNABLE = ('easyconfigs.md', 'testing.md', 'reports.md')
LOG = "______ ERROR collecting tests/a_test.py ______\nE   ModuleNotFoundError: No module named 'absl'\n"

LAX_TEST = """
import unittest, mpmath
class LaxTest(unittest.TestCase):
    def testDot(self): assert False
class FunctionAccuracyTest(unittest.TestCase):
    def testSinc(self): assert mpmath.__version__ == '1.3.0'
"""


def lines_of(page, language='sh'):
    blocks = re.findall(rf'```{language}\n(.*?)```', PAGES[page].read_text(), re.S)
    return [line for block in blocks for line in block.splitlines()]


@pytest.mark.long
@pytest.mark.xdist_group('jax')
def test_its_commands_run_on_the_shipped_modules(jax_stack, build, tmp_path):
    build('optax-0.2.9-pypi.eb')
    (tmp_path / 'build.log').write_text(LOG)
    prefix = tmp_path / 'installed'
    env = {'EASYBUILD_INSTALLPATH': prefix, 'MODULEPATH': f'{prefix}/modules/all:{os.environ["MODULEPATH"]}'}
    lines = (line for page in RUNNABLE for line in lines_of(page) if re.match(r'eb |grep |eb-testdeps ', line))
    printed = ''
    for command in dict.fromkeys(lines):
        result = execute('bash', '-c', command, cwd=tmp_path, env=env)
        assert result.status == ('# exits with 1' in command), command + result.text
        assert 'Traceback' not in result.err, command + result.text
        printed += result.out
    assert all(line in printed for line in lines_of('easyconfigs.md', 'text'))


@pytest.mark.long
def test_its_way_from_red_to_green_works_on_a_stand_in_for_jax(site):
    common = {'dependencies': [PYTHON], 'sanity_pip_check': False}
    for version in ('1.3.0', '1.4.1'):
        source = sdist(site.sources, 'mpmath', {}, version).name
        site.eb(easyconfig(site.recipes, 'mpmath', version, easyblock='PythonPackage', sources=[source], **common))
    sdist(site.sources, 'jax', {'tests/lax_test.py': LAX_TEST}, '0.9.2')
    extension = ('jax', '0.9.2', {'test_paths': ['tests'], 'test_workers': 1})
    bundle = {'easyblock': 'PythonBundle', 'builddependencies': [XDIST, ('mpmath', '1.4.1')], 'exts_list': [extension]}
    site.eb(easyconfig(site.folder, 'jax', '0.9.2', **bundle, **common))

    doctor, triage, update, finish, deselect, by_hand = lines_of('building.md')
    for command in (doctor, triage, by_hand, deselect, update, finish):
        result = execute('bash', '-c', command, cwd=site.folder, env=site.env)
        assert result.status == (command == triage), command + result.text

    assert 'jax tests passed: 1 passed, 1 deselected' in site.cli('report', 'jax/0.9.2').out


@pytest.mark.parametrize('page', sorted(PAGES))
def test_its_commands_have_only_options_that_exist(page):
    quoted = re.findall(r'`(eb-testdeps [^`]*)`', PAGES[page].read_text())
    for line in [*quoted, *lines_of(page), *lines_of(page, 'text')]:
        words = shlex.split(line, comments=True) if line.startswith('eb-testdeps ') else []
        if words[1:] and words[1] != 'COMMAND':
            assert words[1] in COMMANDS, line
            options = {word.partition('=')[0] for word in words if word.startswith('--')}
            assert not options or options <= set(re.findall(r'--[\w-]+', cli(words[1], '--help').out)), line


def test_the_reference_has_the_tables_that_the_code_gives():
    printed = succeed(sys.executable, ROOT / 'scripts/write_reference.py', env={'PYTHONPATH': ROOT / 'resolver'})
    assert printed.out == PAGES['reference.md'].read_text(), 'run `make docs`'


def anchors_of(path):
    titles = re.findall(r'^#+ (.*)', path.read_text(), re.M)
    return {re.sub(r'[^\w -]', '', title.lower()).replace(' ', '-') for title in titles}


@pytest.mark.parametrize('page', sorted(PAGES))
def test_its_links_lead_somewhere(page):
    for file, anchor in re.findall(r'\]\((?!http)([^)#]*)#?([^)]*)\)', PAGES[page].read_text()):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists(), file
        assert not anchor or anchor in anchors_of(target), f'{file}#{anchor}'
