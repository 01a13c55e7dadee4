"""`update` on easyconfigs that use none of our easyblocks and parameters. They must stay so."""

import json
import sys
from collections import Counter
from dataclasses import replace

import pytest

from eb_testdeps.edit.exclusion import CollectedTests, Deselect, Ignore, Keyword, name_for_comment
from eb_testdeps.record.diagnosis import Diagnosis
from eb_testdeps.record.model import RuleResult, TestResult
from eb_testdeps.run.testinstall import option_against_pythonpath
from eb_testdeps.shell.command import Call
from edit.test_update import HEAD, A, B, mended_by, red, update  # noqa: F401
from support import ROOT, codes, execute, our_parameters_in, succeed, write

STOCK = HEAD.replace('PytestPackage', 'PythonPackage')
WHY = ['--reason', 'why']


@pytest.fixture
def stock(update):  # noqa: F811
    def stock(text, *runs, deselect=(), head=STOCK):
        options = [f'--deselect={test}' for test in deselect]
        result = update(text, *runs, options=[*options, *WHY] if options else [], head=head)
        assert not our_parameters_in(result.new)
        assert 'Pytest' not in result.new
        return result

    return stock


@pytest.mark.parametrize(
    ('old', 'new'),
    [
        ("runtest = 'pytest t'\n", f"runtest = 'pytest t'\n# why\nruntest += ' --deselect={A}'\n"),
        (
            "_bad = [\n    't/x.py',  # slow\n]\nruntest = 'pytest ' + ' '.join('--deselect ' + x for x in _bad)\n",
            f"_bad = [\n    't/x.py',  # slow\n    # why\n    '{A}',\n]\n"
            "runtest = 'pytest ' + ' '.join('--deselect ' + x for x in _bad)\n",
        ),
        (
            'runtest = "pytest -k \'not slow\' t"\n',
            '# test_a: why\nruntest = "pytest -k \'not slow and not test_a\' t"\n',
        ),
        ('runtest = """\npytest t\n"""\n', f'# why\nruntest = """\npytest t --deselect={A}\n"""\n'),
        *(
            (
                f"_bad = [\n    '{word}x',\n]\nruntest = {runtest}\n",
                f"_bad = [\n    '{word}x',\n    # why\n    '{word}test_a',\n]\nruntest = {runtest}\n",
            )
            for word, runtest in [
                ('', """'pytest t -k "not (%s)"' % ' or '.join(_bad)"""),
                ('', """'pytest t -k "not %s"' % ' and not '.join(_bad)"""),
                ('not ', """'pytest t -k "%s"' % ' and '.join(_bad)"""),
            ]
        ),
        (
            "runtest = (\n    'pytest'\n    ' --ignore=x'  # big\n    ' t'\n)\n",
            f"runtest = (\n    'pytest'\n    ' --ignore=x'  # big\n    # why\n    ' --deselect={A}'\n    ' t'\n)\n",
        ),
    ],
)
@pytest.mark.parametrize('newline', ['\n', '\r\n'])
def test_a_test_is_left_out_in_the_easyconfigs_own_idiom_and_only_once(stock, old, new, newline):
    run = red(failed=[A], passed=[B])
    head = STOCK.replace('\n', newline)

    result = stock(old.replace('\n', newline), run, deselect=[A], head=head)

    assert (result.status, result.new) == (0, new.replace('\n', newline))
    assert stock(result.new, run, deselect=[A], head=head).json['diff'] == ''


SUITE = {
    'tests/pytest.ini': '[pytest]\naddopts = -k "not unwanted"\n',
    'tests/test_a.py': """
        import pytest
        def test_sin(): assert False
        def test_sinc(): pass
        def test_unwanted(): pass
        @pytest.mark.parametrize('x', ['it\\'s 100% "$HOME" {a}', 'b'])
        def test_odd(x): assert x == 'b'
        @pytest.mark.parametrize('x', [1, 2])
        def test_all(x): assert False
        def test_all_else(): pass
        """,
    'tests/test_b.py': 'def test_sin(): pass\n',
    'tests/test_c.py': 'raise ValueError\n',
}
BAD = ['tests/test_a.py::test_sin', 'tests/test_a.py::test_all', 'tests/test_c.py']
BAD.append('tests/test_a.py::test_odd[it\'s 100% "$HOME" {a}]')


@pytest.mark.parametrize(
    ('major', 'runtest'),
    [
        (7, "'python -m pytest tests --continue-on-collection-errors'"),
        (9, "f'cd {\"tests\"} && python -m pytest %s' % '--continue-on-collection-errors'"),
    ],
)
def test_exactly_the_named_tests_are_left_out_of_a_real_run(stock, run, major, runtest):
    before = run(SUITE, major, runtest=eval(runtest), record={'software_version': '1.0'})

    result = stock(f'runtest = {runtest}\n', before, deselect=BAD)

    after = run(SUITE, major, runtest=result.values['runtest'])
    assert after.verdict == 'passed', result.new
    assert after.having('passed') and [test.id for test in after.having('passed')] == [
        test.id for test in before.having('passed')
    ]
    assert not codes(after.findings, 'warning')


def test_a_test_gets_a_call_of_its_own_and_a_flaky_one_several(stock, run):
    suite = """
        import os
        def test_pollutes(): os.environ['X'] = '1'
        def test_victim(): assert 'X' not in os.environ
        def test_flaky():
            with open('tries', 'a') as file:
                assert file.write('x') and file.tell() == 3
        """
    victim, flaky = 'tests/test_a.py::test_victim', 'tests/test_a.py::test_flaky'
    before = run({'tests/test_a.py': suite}, runtest='Y=1 pytest -v tests', record={'software_version': '1.0'})
    triage = Diagnosis(victim, 'order', after=('tests/test_a.py::test_pollutes',)), Diagnosis(flaky, 'flaky')

    result = stock("runtest = 'Y=1 pytest -v tests'\n", replace(before, triage=triage))

    assert f'&& Y=1 pytest -v {victim}' in result.values['runtest']
    after = run({}, runtest=result.values['runtest'])
    assert (after.verdict, after.counts['passed'], after.counts['flaky']) == ('passed', 2, 1)
    # That has not helped, if it fails again.
    again = replace(after, verdict='failed', tests=before.tests, triage=triage[:1])
    assert stock(result.new, again).status == 1


@pytest.mark.parametrize(
    ('runtest', 'fix'),
    [
        ('./run-tests.sh', f'pass pytest --deselect={A}'),
        (f'pytest t/b.py && pytest {A}', f'remove the call that runs {A}'),
    ],
)
def test_what_cannot_be_edited_gets_the_line_to_add_by_hand(stock, runtest, fix):
    run = red(failed=[A], passed=[B], environment={'pytest': '8.4'})

    result = stock(f'runtest = {runtest!r}\n', run, deselect=[A])

    assert (result.status, result.json['diff'], result.findings[0]['fix']) == (1, '', fix)


@pytest.mark.parametrize('runtest', ['pytest t | tee log', 'for x in t u; do pytest $x; done'])
def test_no_call_is_added_behind_a_pipe_or_a_loop(stock, runtest):
    result = stock(f'runtest = {runtest!r}\n', red(Diagnosis(A, 'parallel'), passed=[B]))
    assert result.json['diff'] == ''
    assert result.findings[0]['fix'] == f'add --deselect={A} to its pytest call, and after that: && pytest {A}'


def test_a_command_that_all_extensions_share_is_not_edited_for_one(stock):
    text = "runtest = 'pytest t'\nexts_list = [('other', '1'), ('toy', '1.0')]\n"
    head = STOCK.replace('PythonPackage', 'PythonBundle')
    assert stock(text, red(failed=[A], passed=[B]), deselect=[A], head=head).json['diff'] == ''


def test_stale_options_are_removed_or_follow_their_file(stock):
    old = "runtest = (\n    'pytest t --ignore=t/old'\n    # hangs\n    ' --deselect t/gone.py'\n    # slow\n"
    old += "    ' --deselect=t/moved.py'\n)\n"
    rules = (
        RuleResult('--deselect', 't/gone.py', matches=0),
        RuleResult('--deselect', 't/moved.py', matches=0, rewritten='t/x/moved.py'),
        RuleResult('--ignore', 't/old', matches=0),
    )

    result = stock(old, red(passed=[A], rules=rules))

    assert result.new == "runtest = (\n    'pytest t'\n    # slow\n    ' --deselect=t/x/moved.py'\n)\n"


def test_a_test_in_the_sanity_check_is_left_out_there(stock):
    old = "runtest = 'pytest u'\nsanity_check_commands = ['toy --help', 'pytest t']\n"

    result = stock(old, red(failed=[A], passed=[B], step='sanity-check'), deselect=[A])

    assert result.values['sanity_check_commands'] == ['toy --help', f'pytest t --deselect={A}']
    assert result.values['runtest'] == 'pytest u'


def test_a_second_version_is_written_with_a_warning(stock):
    old = "dependencies = [('Python', '3.11.3'), ('mpmath', '1.4.1')]\nruntest = 'pytest t'\n"

    result = stock(old, red(mended_by(A, 'mpmath', '1.3.0')))

    assert result.values['dependencies'][1] == ('mpmath', '1.3.0')
    assert result.findings[0]['severity'] == 'warning'
    assert 'upstream allows only one version' in result.findings[0]['message']


@pytest.mark.parametrize(
    ('others', 'fields', 'expected'),
    [
        (['t/a.py::test_b'], {}, [Deselect(A), Keyword('not test_a')]),
        (['t/b.py::test_a'], {}, [Deselect(A), Keyword('not (a.py and test_a)')]),
        (['t/a.py::test_ab', 't/a.py::test_abc'], {}, [Keyword('not (test_a and not test_ab)')]),
        (['t/a.py::test_A'], {}, [Deselect(A)]),
        ([], {'pytest_paths': {'t/a.py': 'a.py'}}, [Deselect('a.py::test_a'), Keyword('not test_a')]),
        ([], {'pytest_paths': {'t/a.py': 'tmp1234/t/a.py'}}, [Keyword('not test_a')]),
        ([], {'selection': {'only': [A]}}, []),
        ([], {'scope': {'shard': 1, 'of': 2}}, []),
    ],
)
def test_the_exact_ways_to_leave_a_test_out(others, fields, expected):
    assert CollectedTests([red(failed=[A], passed=others, **fields)]).exclusions(A) == expected


def test_a_folder_and_a_file_that_cannot_be_collected_are_ignored():
    tests = CollectedTests(
        [red(tests=(TestResult('t/a.py', 'error', uncollected=True), TestResult('u/b.py::b', 'failed')))]
    )
    assert [tests.exclusions(path) for path in ('t/a.py', 'u')] == [[Ignore('t/a.py')], [Ignore('u')]]


@pytest.mark.parametrize(('every', 'share'), [(8, 0.8), pytest.param(1, 0.9, marks=pytest.mark.long)])
def test_upstreams_commands_are_edited_in_good_style_or_refused_with_a_fix(tmp_path, stack, every, share):
    script = ROOT / 'tests/edit/update_upstream.py'
    results = json.loads(succeed(sys.executable, script, tmp_path, every, env={'PYTHONPATH': ROOT / 'resolver'}).out)

    tried = Counter(result['kind'] for result in results)
    edited = Counter(result['kind'] for result in results if result['diff'] and not result['refusals'])
    assert all(edited[kind] >= share * tried[kind] > 0 for kind in tried), (edited, tried)
    assert all(result['refusals'][0]['fix'] for result in results if not result['diff'])
    assert not any(our_parameters_in(result['diff']) or 'Pytest' in result['diff'] for result in results)
    style = execute('eb', '--check-style', *tmp_path.glob('*/*/*.eb'))
    assert style.status == 0, style.text


@pytest.mark.parametrize(
    ('step', 'edited', 'other'),
    [('generic', 'runtest', 'sanity_check_commands'), ('sanity-check', 'sanity_check_commands', 'runtest')],
)
def test_a_variable_that_the_test_step_and_the_sanity_check_share_is_not_edited(stock, step, edited, other):
    old = "_opts = '--ignore=x'\nruntest = 'pytest t ' + _opts\nsanity_check_commands = ['pytest t ' + _opts]\n"

    result = stock(old, red(failed=[A], passed=[B], step=step), deselect=[A])

    assert A in str(result.values[edited])
    assert A not in str(result.values[other])


@pytest.mark.parametrize(
    ('runtest', 'edited_calls'),
    [
        ('pytest --pyargs t && pytest --pyargs u', 1),
        ('pytest && cd u && pytest', 1),
        ('pytest --pyargs t && X=1 pytest --pyargs t', 2),
    ],
)
def test_nothing_is_left_out_of_a_call_whose_tests_no_run_has_seen(stock, runtest, edited_calls):
    run = red(failed=[A], passed=[B], collected_calls=([],))

    result = stock(f'runtest = {runtest!r}\n', run, deselect=[A])

    assert 'test_a' in result.values['runtest'].partition('&&')[0]
    assert result.values['runtest'].count('test_a') == edited_calls


@pytest.mark.parametrize(
    ('parameters', 'clause'),
    [
        ("PosixPath('/build/me/toy/data/{}.las')", 'not (test_a[PosixPath and data/x.las)'),
        ('/build/me/toy/data/{}.las-/build/me/toy/ref/z.las', 'not (test_a[ and data/x.las- and ref/z.las])'),
    ],
)
def test_the_build_folder_in_a_tests_parameters_stays_out_of_the_easyconfig(parameters, clause):
    failed = f'{A}[{parameters.format("x")}]'
    passed = f'{A}[{parameters.format("y")}]'
    assert CollectedTests([red(failed=[failed], passed=[passed])]).exclusions(failed) == [Keyword(clause)]


def test_one_deselect_is_preferred_to_a_clause_that_must_spare_other_tests(stock):
    run = red(failed=[f'{A}[1]'], passed=[f'{A}b', f'{A}c'])

    result = stock('runtest = "pytest -k \'not slow\' t"\n', run, deselect=[A])

    assert result.values['runtest'] == f"pytest -k 'not slow' t --deselect='{A}['"


def test_no_second_k_is_added_to_that_of_another_machine(stock):
    old = "_k = ''\nif SYSTEM is None:\n    _k = ' -k \"not arm\"'\nruntest = 'pytest t' + _k\n"

    result = stock(old, red(failed=[A], passed=[f'{A}b']), deselect=[A])

    assert result.json['diff'] == ''
    assert result.findings[0]['fix'] == "add -k 'not (test_a and not test_ab)' to its pytest call"


@pytest.mark.parametrize(
    ('runtest', 'bad', 'content'),
    [
        ('(pytest || pytest --lf) && cd u && pytest', 'u/test_b.py::test_b', 'def test_b(): assert 0\n'),
        ('pytest && cd u && pytest', 'u/test_b.py', 'raise ValueError\n'),
    ],
)
def test_a_later_call_that_has_run_is_edited(stock, run, runtest, bad, content):
    passing = 'def test_a(): pass\n'
    files = {'pytest.ini': '[pytest]\ntestpaths = t\n', 't/test_a.py': passing, 'u/test_c.py': passing}
    before = run({**files, 'u/test_b.py': content}, runtest=runtest, record={'software_version': '1.0'})

    result = stock(f'runtest = {runtest!r}\n', before, deselect=[bad])

    assert 'test_b' in result.values['runtest'].partition('cd u')[2]


def test_a_comment_names_a_test_with_its_parameters():
    assert name_for_comment('t/a.py::T::test_a[std::map]') == 'test_a[std::map]'


@pytest.mark.parametrize(
    ('pythonpath', 'option'), [('src', '-o pythonpath='), ('src tests', '-o pythonpath=tests'), ('tests', '')]
)
def test_the_source_is_taken_out_of_pytests_pythonpath(tmp_path, pythonpath, option):
    write(tmp_path, {'src/toy/__init__.py': '', 'pytest.ini': f'[pytest]\npythonpath = {pythonpath}\n'})
    assert option_against_pythonpath(Call((), cwd=str(tmp_path)), 'toy') == option


@pytest.mark.parametrize('test', ['t/a.py::test_a[50%]', 't/a.py::test_a[%s]'])
@pytest.mark.parametrize(
    'text',
    [
        "runtest = 'pytest t'\n",
        "runtest = (\n    'pytest %s'\n) % 't'\n",
        "exts_list = [\n    ('toy', '1.0', {\n        'runtest': 'pytest %s' % 't',\n    }),\n]\n",
    ],
)
def test_a_per_cent_sign_survives_each_time_that_the_command_is_formatted(stock, text, test):
    head = STOCK.replace('PythonPackage', 'PythonBundle') if 'exts_list' in text else STOCK
    result = stock(text, red(failed=[test], passed=[B]), deselect=[test], head=head)

    runtest = result.values.get('runtest') or result.values['exts_list'][0][2]['runtest']
    assert runtest % {'python': 'python'} == f"pytest t --deselect='{test}'"
