"""Generated suites and commands, against the bare shell and against the marks that their tests leave."""

import json
import os
import subprocess
from collections import Counter
from dataclasses import dataclass

import pytest

from eb_testdeps.record.model import FAILURES
from eb_testdeps.record.store import read_record
from eb_testdeps.report.text import record_text
from promises.suites import PLUGINS, generate
from support import our_parameters_in, pytest_command, run_suite, seeds, write

FAILING = ('fail', 'segfault', 'kill', 'exit', 'hang')
SEEDS_WITH_RUNTEST = [seed for seed in seeds(in_ci=6, in_all=80) if 'runtest' in generate(*seed.values).parameters]


@dataclass
class Truth:
    """What the marks of one run say."""

    marks: list

    @classmethod
    def read(cls, folder):
        return cls([json.loads(line) for line in (folder / 'marks').read_text().splitlines()])

    def of_kind(self, kind):
        return [mark for mark in self.marks if mark['kind'] == kind]

    def actions(self):
        """For each setting and test, what it has done each time."""
        found = {}
        for mark in self.of_kind('test'):
            found.setdefault((mark['setting'], mark['name']), []).append(mark['what'])
        return found

    def failed(self):
        """The settings and tests with a failure that no pass has followed."""
        tries = {key: [a for a in actions if a in (*FAILING, 'pass')] for key, actions in self.actions().items()}
        return {key for key, actions in tries.items() if actions and actions[-1] != 'pass'}

    def cut_off(self):
        """The settings and tests that the last call to collect them has not run to their end."""
        last = {(m['setting'], name): m['call'] for m in self.of_kind('collected') for name in m['what']}
        ended = {(m['setting'], m['name'], m['call']) for m in self.of_kind('test') if m['what'] != 'quit'}
        return {key for key, call in last.items() if (*key, call) not in ended} - self.failed()

    def faults(self, *names):
        return [mark for mark in self.of_kind('fault') if mark['name'] in names]

    def is_repeated(self, fault):
        """Whether a later call in the same setting has collected all that the faulty one had."""
        collected = self.of_kind('collected')
        own = {name for mark in collected if mark['call'] == fault['call'] for name in mark['what']}
        later = (mark for mark in self.marks[self.marks.index(fault) :] if mark['kind'] == 'collected')
        return any(mark['setting'] == fault['setting'] and own <= set(mark['what']) for mark in later)


@pytest.fixture
def variables(path_with_pytest, packages):
    """A function that gives what a suite needs in its environment, if its files lie in a folder."""

    def variables(suite, folder):
        plugins = packages(*(release for name in suite.plugins for release in PLUGINS[name]))
        return {
            'PYTHONPATH': ':'.join(filter(None, [f'{folder}/site', plugins, path_with_pytest(suite.major)])),
            'MARKS': f'{folder}/marks',
            'PYTEST_ADDOPTS': '--assert=plain -p no:unraisableexception' if suite.is_lean else '',
        }

    return variables


@pytest.fixture
def build_stock(site, variables):
    """A function that has the real eb build a suite with PythonPackage, in a mode of ours."""

    def build_stock(suite, mode):
        folder = site.folder / f'built-{mode}'
        write(folder / 'source', suite.files)
        pytest_command(folder, '/usr/bin/env python')
        lines = [f'setenv {name} {{{value}}}' for name, value in variables(suite, folder).items()]
        write(
            site.folder,
            {'prefix/modules/all/suite/1': '\n'.join(['#%Module', *lines, f'prepend-path PATH {folder}/bin'])},
        )
        files = {name: text for name, text in suite.files.items() if not name.startswith('../')}
        path = site.package(
            files, easyblock='PythonPackage', runtest=suite.parameters['runtest'], builddependencies=None
        )
        path.write_text(path.read_text() + "builddependencies = [('suite/1', EXTERNAL_MODULE)]\n")
        result = site.eb(path, '--use-entrypoints', '--stop=test', env={'EB_TESTDEPS_MODE': mode})
        return result, read_record(site.logs / 'testdeps-report.json'), Truth.read(folder)

    return build_stock


@pytest.fixture
def play(tmp_path, bare_python, variables):
    """A function that runs a suite in a folder of its own: in a mode of ours, or in the bare shell."""

    def play(suite, mode):
        folder = tmp_path / mode
        env = {'PATH': f'{folder}/bin:{os.path.dirname(bare_python)}:/usr/bin:/bin', **variables(suite, folder)}
        if mode == 'bare':
            source = write(folder / 'source', suite.files)
            pytest_command(folder, bare_python)
            argv = ['bash', '-c', suite.parameters['runtest']]
            result = subprocess.run(argv, cwd=source, env=env, capture_output=True).returncode
        else:
            result = run_suite(folder, suite.files, bare_python, env, record={'mode': mode}, **suite.parameters)
        return result, Truth.read(folder)

    return play


def count_failed(suite, truth):
    """A shell string's test counts once, in however many settings it fails. Each group has its own."""
    failed = truth.failed()
    return len({name for _, name in failed} if 'runtest' in suite.parameters else failed)


def unrun(suite, truth):
    return (suite.due - truth.actions().keys()) | truth.cut_off()


def has_missed_coverage(suite, truth):
    return suite.lacks_coverage and bool(truth.of_kind('end'))


def is_true(error, suite, truth, record, stock):
    """Whether the marks bear out an error."""
    if error.code in suite.built_in_errors:
        return True
    if error.code in ('exit-status', 'crash-outside-tests') and has_missed_coverage(suite, truth):
        return True
    if error.code == 'tests-failed':
        named = {test.id.rpartition('::')[2] for test in record.having(*FAILURES) if not test.uncollected}
        is_too_many = count_failed(suite, truth) > suite.parameters['max_failed_tests']
        return is_too_many and named == {name for _, name in truth.failed()}
    if error.code == 'not-run':
        named = {test.id.rpartition('::')[2] for test in record.having('not-run')}
        return named <= {name for _, name in unrun(suite, truth)}
    none_passed = not any(actions[-1] == 'pass' for actions in truth.actions().values())
    evidence = {
        'collection-failed': truth.faults('import error'),
        'not-collected': truth.faults('import error'),
        'pytest-failed': truth.faults('broken') or (suite.has_workers and truth.faults('import error')),
        'exit-status': truth.faults('abort at exit', 'set status'),
        'call-not-run': unrun(suite, truth) or (stock and '-k nothing' in suite.parameters['runtest']),
        'unclear-end': stock and truth.failed(),
        'too-few-passed': none_passed or truth.failed(),
        'no-tests': none_passed and '-k nothing' in suite.parameters.get('runtest', ''),
    }
    return bool(evidence.get(error.code))


@pytest.mark.parametrize('seed', seeds(in_ci=5, in_all=2000))
def test_a_generated_suite_gets_its_true_verdict(play, seed, record_property):
    suite, stock = generate(seed), None
    command = suite.parameters.get('runtest', '')
    if command:
        stock, bare = play(suite, 'bare')
        reported, watched = play(suite, 'report')
        assert reported.runs[0]['status'] == stock
        assert Counter(map(str, watched.actions().items())) == Counter(map(str, bare.actions().items()))

    record, truth = play(suite, 'enforce')

    record_property('result', f'stock {stock}, ours {record.verdict}')
    assert_true_verdict(suite, record, truth, stock)


@pytest.mark.parametrize('seed', SEEDS_WITH_RUNTEST)
def test_so_it_does_from_a_stock_easyblock_with_the_hooks(play, build_stock, seed):
    suite = generate(seed)
    suite.parameters['max_failed_tests'] = 0
    stock, bare = play(suite, 'bare')
    reported, watched = build_stock(suite, 'report')[::2]
    assert (reported.status == 0) == (stock == 0), reported.text
    assert Counter(map(str, watched.actions().items())) == Counter(map(str, bare.actions().items()))

    result, record, truth = build_stock(suite, 'enforce')

    assert (result.status == 0) == record.is_green
    assert not our_parameters_in(result.text)
    assert_true_verdict(suite, record, truth, stock)


def assert_true_verdict(suite, record, truth, stock):
    command = suite.parameters.get('runtest', '')
    told = f'{suite.parameters}\n{record_text(record)}\n{truth.actions()}'
    standing = [f for f in truth.faults('abort at exit', 'set status') if not command or not truth.is_repeated(f)]
    if record.is_green:
        assert not unrun(suite, truth), told
        assert count_failed(suite, truth) <= suite.parameters['max_failed_tests'], told
        assert not standing, told
        assert not suite.built_in_errors, told
        assert not has_missed_coverage(suite, truth), told
    errors = [finding for finding in record.findings if finding.severity == 'error']
    assert not [error.code for error in errors if not is_true(error, suite, truth, record, stock)], told
