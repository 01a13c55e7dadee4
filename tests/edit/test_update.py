"""`eb-testdeps update` on records that are made up. `retest/test_finish.py` has it on real ones."""

import textwrap

import pytest

from eb_testdeps.edit.failures import Machine
from eb_testdeps.edit.rule_proposals import limit_to_failing_machines
from eb_testdeps.model.findings import Finding
from eb_testdeps.model.settings import Rule
from eb_testdeps.record.diagnosis import Diagnosis
from eb_testdeps.record.model import Record, RuleResult, TestResult
from support import UPSTREAM, cli, codes

HEAD = """easyblock = 'PytestPackage'
name = 'toy'
version = '1.0'
homepage = 'https://example.org'
description = "Café"
toolchain = {'name': 'GCCcore', 'version': '12.3.0'}
"""
PATHS = "test_paths = ['t']\n"
A, B = 't/a.py::test_a', 't/a.py::test_b'
POLLUTED = Diagnosis(A, 'order', after=(B,), variables=('X',))
ISOLATION = f'fails after {B}, which leaves X changed'


def red(*triage, failed=(), passed=(), **fields):
    tests = [TestResult(id, 'failed', message='assert 0') for id in [*failed, *(each.id for each in triage)]]
    tests += [TestResult(id, 'passed') for id in passed]
    known = {'verdict': 'failed' if failed or triage else 'passed', 'tests': tuple(tests), 'triage': triage, **fields}
    return Record(**{'name': 'toy', 'software_version': '1.0', 'finished': True, 'collected': True, **known})


@pytest.fixture
def update(tmp_path):
    """A function that updates an easyconfig. Its result has the text in `new`, without an unchanged head."""

    def update(text, *runs, options=(), head=HEAD):
        path = tmp_path / 'toy.eb'
        path.write_bytes((head + textwrap.dedent(text).lstrip('\n')).encode())
        for number, run in enumerate(runs):
            run.save(tmp_path / f'{number}.json')
        places = [f'{number}.json' for number in range(len(runs))]
        result = cli(
            'update', path, *places, '--write', '--format=json', f'--robot-paths={UPSTREAM}', *options, cwd=tmp_path
        )
        result.new, result.values = path.read_bytes().decode().removeprefix(head), {}
        exec(result.new, {'SYSTEM': True}, result.values)
        return result

    return update


def test_the_diff_is_written_only_when_asked_and_only_once(update, tmp_path):
    written = update(PATHS, red(POLLUTED))
    assert (written.status, written.new) == (0, f'{PATHS}isolated_tests = {{{A!r}: {ISOLATION!r}}}\n')
    assert update(written.new, red(POLLUTED)).json['diff'] == ''

    (tmp_path / 'toy.eb').write_text(HEAD + PATHS)
    shown = cli('update', 'toy.eb', '0.json', cwd=tmp_path)
    assert '+isolated_tests' in shown.out
    assert (tmp_path / 'toy.eb').read_text() == HEAD + PATHS


def test_a_list_gets_reasons_and_keeps_its_comments_and_line_endings(update):
    old = f"{PATHS}isolated_tests = [  # alone\n    # slow\n    't/x.py',  # hangs\n    't/y.py'\n]\n"

    result = update(old.replace('\n', '\r\n'), red(POLLUTED), head=HEAD.replace('\n', '\r\n'))

    rules = f"    # slow\n    't/x.py': 'hangs',\n    't/y.py': '',\n    {A!r}: {ISOLATION!r},\n"
    assert result.new == f'{PATHS}isolated_tests = {{  # alone\n{rules}}}\n'.replace('\n', '\r\n')


@pytest.mark.parametrize(
    'old',
    [
        "isolated_tests = {'t/x.py': 'why'}",
        "isolated_tests = {\n    't/x.py': (\n        'wh'  # )\n        'y'\n    )\n}",
        "local_rules = {'t/x.py': 'why'}\nisolated_tests = local_rules",
    ],
)
def test_a_rule_is_added_in_any_layout(update, old):
    assert update(f'{PATHS}{old}\n', red(POLLUTED)).values['isolated_tests'] == {'t/x.py': 'why', A: ISOLATION}


@pytest.mark.parametrize(
    'old',
    ["isolated_tests = 't/x.py t/y.py'.split()", 'local_r = {}\nisolated_tests = local_r\ndeselected_tests = local_r'],
)
def test_what_cannot_be_edited_is_left_as_it_is_and_the_rest_is_done(update, old):
    result = update(f'{PATHS}{old}\n', red(POLLUTED, Diagnosis(B, 'flaky', tries=5, failures=1)))

    assert result.new == f'{PATHS}{old}\ntest_retries = 3  # {B} is flaky\n'
    assert (result.status, codes(result.findings, 'error')) == (1, [('not-updated', None)])


def test_files_that_a_test_leaves_isolate_that_test_and_all_parameters_get_one_rule(update):
    run = red(
        Diagnosis(A, 'order', after=(B,), through_files=True),
        *(Diagnosis(f't/p.py::test_all[{n}]', 'parallel') for n in (1, 2)),
        Diagnosis('t/p.py::test_some[1]', 'parallel'),
        passed=[B, 't/p.py::test_some[2]'],
    )
    assert list(update(PATHS, run).values['isolated_tests']) == [B, 't/p.py::test_all', 't/p.py::test_some[1]']


@pytest.mark.parametrize(
    'run',
    [
        red(failed=[A]),
        red(Diagnosis(A, 'real')),
        red(Diagnosis(A, 'environment', variables=('X',))),
        red(POLLUTED, rules=(RuleResult('isolated_tests', A, matches=1),)),
        red(verdict='incomplete', findings=(Finding('not-run', 'error', '3 tests never ran'),)),
    ],
)
def test_what_nothing_fixes_changes_nothing_and_stays_red(update, run):
    result = update(PATHS, run)
    assert (result.status, result.new) == (1, PATHS)


def test_a_real_failure_is_deselected_with_its_reason_as_text(update):
    reason = 'it\'s "100%" wrong\n# %(version)s ' + 'é ' * 80

    result = update(PATHS, red(Diagnosis(A, 'real')), options=['--deselect', A, '--reason', reason])

    assert (result.status, result.values['deselected_tests']) == (0, {A: reason})
    assert update(result.new, red(Diagnosis(A, 'real'))).status == 0


@pytest.mark.parametrize(
    ('options', 'error'),
    [
        (['--deselect', A], 'needs a --reason'),
        (['--deselect', A, '--reason', ' '], 'needs a --reason'),
        (['--deselect', B, '--reason', 'x'], 'no such test has failed'),
    ],
)
def test_a_deselect_needs_a_reason_and_a_failure(update, options, error):
    result = update(PATHS, red(failed=[A], passed=[B]), options=options)
    assert (result.status, error in result.err, result.new) == (2, True, PATHS)


def test_a_run_of_other_software_is_refused(update):
    assert 'that run tested toy 2.0, which toy.eb does not install' in update(PATHS, red(software_version='2.0')).err


ZEN2, ZEN4, ARM = Machine('cpu', 'x86_64', 'zen2'), Machine('cpu', 'x86_64', 'zen4'), Machine('cpu', 'aarch64', 'a64fx')
GPU, ARM_GPU = Machine('gpu', 'x86_64', 'zen2'), Machine('gpu', 'aarch64', 'a64fx')


@pytest.mark.parametrize(
    ('failing', 'sound', 'arch', 'device'),
    [
        ([ZEN2], [], (), None),
        ([ZEN2], [ZEN2], (), None),
        ([GPU], [ZEN2, ARM], (), 'gpu'),
        ([ARM], [ZEN2, GPU], ('aarch64',), None),
        ([ARM_GPU], [ARM, GPU], ('aarch64',), 'gpu'),
        ([ZEN2, ARM], [ZEN4], ('a64fx', 'zen2'), None),
        ([Machine('cpu', 'x86_64', '')], [ZEN4], (), None),
    ],
)
def test_a_rule_gets_the_widest_limit_that_spares_the_sound_machines(failing, sound, arch, device):
    assert limit_to_failing_machines(Rule(A), failing, sound) == Rule(A, '', arch, device)


def test_runs_of_several_machines_limit_a_new_rule_and_widen_an_old_one(update):
    def on(arch, **tests):
        return red(environment={'arch': arch}, **tests)

    options = ['--deselect', A, '--reason', 'rounding']
    first = update(PATHS, on('aarch64', failed=[A]), on('x86_64', passed=[A]), options=options)
    assert first.values['deselected_tests'] == {A: {'reason': 'rounding', 'arch': 'aarch64'}}

    second = update(first.new, on('ppc64le', failed=[A]), on('x86_64', passed=[A]), options=options)
    assert second.values['deselected_tests'] == {A: {'reason': 'rounding', 'arch': ['aarch64', 'ppc64le']}}


def test_runs_of_the_deselected_tests_narrow_a_rule(update):
    def tried(arch, outcome):
        tests = (TestResult(A, outcome, rule=A),)
        return red(verdict='failed', tests=tests, environment={'arch': arch}, selection={'only_deselected': True})

    result = update(
        f'{PATHS}deselected_tests = {{{A!r}: "why"}}\n', tried('aarch64', 'failed'), tried('x86_64', 'passed')
    )

    assert (result.status, result.values['deselected_tests']) == (0, {A: {'reason': 'why', 'arch': 'aarch64'}})


def test_a_rule_goes_only_if_it_is_stale_in_every_run(update):
    def rule(id, matches=0, **fields):
        return RuleResult('deselected_tests', id, matches=matches, **fields)

    rules = (
        rule('gone'),
        rule('moved', rewritten='new'),
        rule('outside', outside=True),
        rule('gpu'),
        rule('arm', None),
    )
    part = red(rules=(rule('gpu', 1), rule('part')), selection={'only': ['x']})

    result = update(f"{PATHS}deselected_tests = 'gone moved outside gpu arm part'.split()\n", red(rules=rules), part)
    assert (result.status, result.json['diff']) == (0, '')

    result = update(f'{PATHS}deselected_tests = {result.values["deselected_tests"]}\n', red(rules=rules), part)
    assert result.values['deselected_tests'] == ['new', 'outside', 'gpu', 'arm', 'part']


DEPENDENCIES = """
builddependencies = [
    ('pytest', '7.4.2'),  # the runner
    ('hatchling', '1.18.0'),
]
dependencies = [('Python', '3.11.3'), ('mpmath', '1.4.1')]
"""


def mended_by(id, name, version):
    return Diagnosis(
        id, 'dependency', module=f'{name}/{version}', entry=repr((name, version)), parameter='dependencies'
    )


def test_dependencies_are_replaced_added_and_reordered(update):
    hidden = Finding('version-mismatch', 'warning', 'old pluggy', order=('hatchling/1.18.0', 'pytest/7.4.2'))
    tests = TestResult(A, 'failed'), TestResult(B, 'failed', message="ModuleNotFoundError: No module named 'absl'")

    result = update(DEPENDENCIES + PATHS, red(mended_by(A, 'mpmath', '1.3.0'), tests=tests, findings=(hidden,)))

    assert result.values['dependencies'] == [('Python', '3.11.3'), ('mpmath', '1.3.0')]
    assert [name for name, _ in result.values['builddependencies']] == ['hatchling', 'absl-py', 'pytest']
    assert "('pytest', '7.4.2'),  # the runner; after hatchling" in result.new
    assert result.status == 0


@pytest.mark.parametrize(('other_use', 'version'), [('', '1.3.0'), ("versionsuffix = '-' + local_v\n", '1.4.1')])
def test_a_version_in_a_variable_is_changed_there_unless_it_has_other_uses(update, other_use, version):
    rest = f"dependencies = [('mpmath', local_v)]\n{other_use}{PATHS}"

    result = update(f"local_v = '1.4.1'\n{rest}", red(mended_by(A, 'mpmath', '1.3.0')))

    assert (result.status, result.new) == (bool(other_use), f'local_v = {version!r}\n{rest}')


def test_a_missing_requirement_goes_into_the_list_that_the_run_names(update):
    missing = Finding('missing-required', 'error', 'x is missing', 'x', entry="('x', '1')", parameter='dependencies')
    result = update(DEPENDENCIES + PATHS, red(verdict='failed', findings=(missing,)))
    assert (result.status, result.values['dependencies'][-1]) == (0, ('x', '1'))


@pytest.mark.parametrize(
    ('run', 'error'),
    [
        (red(mended_by(A, 'mpmath', '1.3.0'), mended_by(B, 'mpmath', '1.5.0')), 'several versions of mpmath'),
        (red(mended_by(A, 'zlib', '1.3'), environment={'modules': ['zlib/1.2']}), 'another dependency loads zlib/1.2'),
        (red(Diagnosis(A, 'dependency', entry='exit(3)', parameter='dependencies')), 'is no dependency'),
    ],
)
def test_a_dependency_that_would_not_work_is_not_written(update, run, error):
    result = update(DEPENDENCIES + PATHS, run)
    assert (bool(result.status), error in result.text, result.new) == (True, True, DEPENDENCIES.lstrip() + PATHS)


def test_only_the_tested_extension_of_a_bundle_is_converted_for_a_rule(update):
    extensions = """
        exts_list = [
            ('other', '1.0', {'runtest': 'pytest o'}),
            ('toy', '1.0', {'runtest': 'pytest t --deselect t/gone.py', 'checksums': ['abc']}),
        ]
        """
    run = red(POLLUTED, rules=(RuleResult('--deselect', 't/gone.py', matches=0),))

    result = update(extensions, run, head=HEAD.replace('PytestPackage', 'PytestBundle'))

    other, own = (options for *_, options in result.values['exts_list'])
    assert other == {'runtest': 'pytest o'}
    assert own == {
        'test_paths': ['t'],
        'test_workers': 1,
        'deselected_tests': [],
        'isolated_tests': {A: ISOLATION},
        'checksums': ['abc'],
    }


def test_a_command_that_cannot_be_converted_gets_no_rule(update):
    result = update("runtest = 'pytest t | tee log'\n", red(POLLUTED))
    assert (result.status, result.json['diff']) == (1, '')
    assert 'that needs test_paths' in result.findings[0]['message']
