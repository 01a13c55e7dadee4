"""Seeded sequences of commands on one module: no run is greener than a fresh one, and none erases another."""

import random
from dataclasses import dataclass, field

import pytest

from support import Site, seeds

pytestmark = pytest.mark.xdist_group('sequences')
TESTS = [f'tests/test_{file}.py::test_{name}' for file in 'abc' for name in ('one', 'two', 'six')]
#: What each test does is written in the installed package, so that a sequence can edit it.
ACT = """
import os, sys
def act(test):
    with open(os.path.join(os.path.dirname(__file__), 'faults.txt')) as file:
        faults = eval(file.read())
    vars(sys).setdefault('ran', []).append(test)
    if test == faults['sets_variable']:
        os.environ['DIRTY'] = '1'
    assert test not in faults['broken']
    if test == faults['victim']:
        assert 'DIRTY' not in os.environ and faults['sets_state'] not in sys.ran
    if test in faults['needs']:
        assert faults['needs'][test] in sys.ran
"""
FILE = 'import {package}\n' + ''.join(
    f'def test_{name}(): {{package}}.act("{{file}}::test_{name}")\n' for name in ('one', 'two', 'six')
)
RECIPES = {'composed': {'test_paths': ['tests'], 'test_workers': 1}, 'shell': {'runtest': 'pytest tests'}}


@dataclass
class Faults:
    broken: list = field(default_factory=list)
    sets_variable: str = ''
    sets_state: str = ''
    victim: str = ''
    needs: dict = field(default_factory=dict)

    @classmethod
    def draw(cls, chance):
        faults = cls()
        kind = chance.choice(['none', 'broken', 'sets_variable', 'sets_state'])
        earlier, later = sorted(chance.sample(TESTS, 2), key=TESTS.index)
        if kind == 'broken':
            faults.broken = [later]
        elif kind != 'none':
            setattr(faults, kind, earlier)
            faults.victim = later
        if chance.random() < 0.5:
            first = 3 * chance.randrange(3)
            faults.needs = {TESTS[first + chance.choice([1, 2])]: TESTS[first]}
        return faults

    @property
    def fresh_status(self):
        return int(bool(self.broken or self.victim))


@pytest.fixture(scope='module')
def modules(tmp_path_factory, stack):
    site = Site(tmp_path_factory.mktemp('sequences'), stack)
    paths = []
    for name, parameters in RECIPES.items():
        files = {file: FILE.format(package=name, file=file) for file in {test.partition('::')[0] for test in TESTS}}
        files[f'{name}/__init__.py'] = ACT
        files[f'{name}/faults.txt'] = repr(vars(Faults()))
        paths.append(site.package(files, name, testinstall=True, **parameters))
    result = site.eb(*paths)
    assert result.status == 0, result.text
    return site


class Sequence:
    """Each public method is one step, and holds what a command says against the faults."""

    def __init__(self, site, folder, chance):
        self._site, self._folder, self._chance = site, folder, chance
        self._module = chance.choice(list(RECIPES))
        self.story = []
        self.edit()

    def _run(self, *arguments):
        result = self._site.cli(*arguments)
        self.story.append(f'$ {" ".join(map(str, arguments))}\n{result.text}')
        return result.status

    def _test(self, output, *options):
        return self._run('test', self._module, f'--output={self._folder / output}', *options)

    def _resuming(self, output):
        return [f'--resume={self._folder / output}'] if (self._folder / output).exists() else []

    def edit(self):
        self._faults = Faults.draw(self._chance)
        self.story.append(repr(self._faults))
        (path,) = self._site.installed(self._module).glob('lib/*/site-packages/*/faults.txt')
        path.write_text(repr(vars(self._faults)))

    def run_and_resume(self):
        assert self._test('whole', *self._resuming('whole')) == self._faults.fresh_status
        assert self._test('whole', *self._resuming('whole')) == self._faults.fresh_status

    def run_a_part_in_the_same_folder(self):
        assert self._test('mixed') == self._faults.fresh_status
        part = self._chance.choice([f'--only={self._chance.choice(TESTS[::3])}', '--sample=0.3'])
        assert self._test('mixed', part) <= self._faults.fresh_status
        assert self._run('stack', self._folder / 'mixed') >= self._faults.fresh_status

    def run_in_shards_and_resume(self):
        output = f'shards-{len(self.story)}'
        for number in (1, 2):
            self._test(f'{output}/shard-{number}', f'--shard={number}/2')
        merged = self._run('report', self._folder / output)
        # A test can break only those of its own shard.
        assert bool(self._faults.broken) <= merged <= self._faults.fresh_status
        assert merged <= self._test(f'{output}-resumed', *self._resuming(output)) <= self._faults.fresh_status

    def run_the_stack(self):
        options = ['--all', f'--name={self._module}', f'--output={self._folder / "stack"}', *self._resuming('stack')]
        assert self._run('test', *options) == self._faults.fresh_status
        assert self._run('stack', self._folder / 'stack') == self._faults.fresh_status


@pytest.mark.parametrize('seed', seeds(in_ci=1, in_all=40))
def test_each_command_agrees_with_a_fresh_run(modules, tmp_path, seed):
    chance = random.Random(seed)
    sequence = Sequence(modules, tmp_path, chance)
    steps = [name for name in vars(Sequence) if name.startswith('run')]
    first, second = chance.sample(steps, 2)
    try:
        for step in (first, second, 'edit', first):
            getattr(sequence, step)()
    finally:
        print('\n'.join(sequence.story))
