"""Each format keeps what came from a test as text."""

import json
import re
import sys
from dataclasses import replace
from xml.etree import ElementTree

import jsonschema
import pytest
from markdown_it import MarkdownIt

from eb_testdeps.cli.report import FORMATTERS
from eb_testdeps.model.findings import Finding
from eb_testdeps.record.comparison import compare
from eb_testdeps.record.model import Record, RuleResult, TestResult
from eb_testdeps.record.store import read_record
from eb_testdeps.report.brief import brief_text
from eb_testdeps.report.compare import comparison_markdown, comparison_text
from eb_testdeps.report.html import record_html
from eb_testdeps.report.markdown import record_markdown
from eb_testdeps.report.markup import prose
from eb_testdeps.report.text import record_text
from report.browser import in_browser
from support import ROOT, cli, succeed

SCHEMA = json.loads((ROOT / 'resolver/eb_testdeps/record/schema.json').read_text())
NASTY = '</script><img src=x onerror="document.title=1"> @admin | \\| `` *b* ]]> \x1b[31m\x00\u202e\udcff'
SUITE = f"""
import pytest
@pytest.mark.parametrize('x', ['<b>@admin|`'])
def test_bad(x): raise ValueError({NASTY!a} + '\\n```\\n@admin </details>')
def test_skipped(): pytest.skip({NASTY[:60]!a})
def test_good(): pass
def test_unwanted(): pass
def test_stop(): pytest.exit('now')
def test_never(): pass
"""


@pytest.fixture
def record(run):
    return run(
        {'tests/test_a.py': SUITE},
        test_paths=['tests'],
        deselected_tests={'tests/test_a.py::test_unwanted': NASTY[:70]},
    )


#: Messages that differ only in a number count as one cause.
DIGITS_AS_LETTERS = str.maketrans('0123456789', 'ghijklmnop')


def large(count=60_000):
    tests = [
        TestResult(
            f'tests/t{n % 200}.py::Test::test_case_{n}',
            'passed' if n % 10 else 'failed',
            seconds=n / 1e4,
            message='' if n % 10 else f'Error {str(n).translate(DIGITS_AS_LETTERS)}',
        )
        for n in range(count)
    ]
    return Record('big', verdict='failed', finished=True, tests=tuple(tests))


def test_the_schema_is_that_of_the_records_types():
    printed = succeed(sys.executable, ROOT / 'scripts/write_schema.py', env={'PYTHONPATH': ROOT / 'resolver'})
    assert printed.json == SCHEMA, 'run `make docs`'


def test_the_record_follows_its_schema_and_reads_back_whole(record, tmp_path):
    data = json.loads((tmp_path / 'testdeps-report.json').read_text())
    jsonschema.validate(data, SCHEMA)
    assert (
        data.keys() == SCHEMA['properties'].keys()
        and data['environment'].keys() <= SCHEMA['properties']['environment']['properties'].keys()
    )
    assert json.loads(read_record(tmp_path / 'testdeps-report.json').dumps()) == data


def test_text_has_no_control_characters(record, tmp_path):
    result = cli('report', tmp_path)
    assert result.status == 1 and result.out.replace('\n', '').isprintable() and '\\udcff' in result.out


@pytest.mark.parametrize('format', FORMATTERS)
def test_each_format_escapes_control_characters(record, format):
    assert not set(FORMATTERS[format](record)) & set('\x1b\x00\u202e\udcff')


@pytest.mark.parametrize('format', FORMATTERS)
def test_each_format_shows_an_error_that_belongs_to_no_test(format):
    error = Finding('exit-status', 'error', 'it crashed at exit')
    record = Record('toy', verdict='failed', finished=True, tests=(TestResult('test_a', 'passed'),), findings=(error,))
    assert 'it crashed at exit' in FORMATTERS[format](record)


def test_markdown(record):
    page = MarkdownIt('commonmark').enable('table').render(record_markdown(record))
    outside_code = ''.join(part.partition('<code')[0] for part in page.split('</code>'))
    assert '@admin' in page and not any(text in outside_code for text in ('@admin', '<img', '<b>', '<em>', '|'))
    assert page.count('<details>') == page.count('</details>')


def test_markdown_fits_a_comment_and_says_what_was_cut():
    text = record_markdown(large())
    assert 50_000 < len(text.encode()) <= 65_536 and 'more cut to fit a GitHub comment' in text


def test_junit_holds_deselected_and_unrun_tests(record, tmp_path):
    suite = ElementTree.fromstring(cli('report', tmp_path, '--format=junit').out).find('testsuite')
    kinds = {case.get('name'): [child.get('type') for child in case] for case in suite.iter('testcase')}
    assert kinds == {
        'test_bad[<b>@admin|`]': ['failed'],
        'test_skipped': ['skipped'],
        'test_good': [],
        'test_unwanted': ['deselected'],
        'test_stop': ['not-run'],
        'test_never': ['not-run'],
    }
    assert [suite.get(name) for name in ('tests', 'failures', 'errors', 'skipped')] == ['6', '1', '2', '2']


def test_the_page_shows_markup_as_text(record, tmp_path):
    script = (
        'return [document.title, document.images.length, byId("rows").textContent.includes("</scr" + "ipt><img src=x")]'
    )
    assert in_browser(tmp_path, record_html(record), script) == ['toy: failed', 0, True]


def test_search_and_filters_draw_one_page_of_60000_tests(tmp_path):
    script = """
        const seen = [];
        const look = () => seen.push([byId('shown').textContent, byId('rows').querySelectorAll('tr').length]);
        look(); document.querySelector('button.failed').click(); look();
        byId('search').value = 'T10.py case_59'; byId('search').oninput(); look();
        return seen"""
    assert in_browser(tmp_path, record_html(large()), script) == [
        ['100 shown of 60,000 matching', 101],
        ['100 shown of 6,000 matching', 101],
        ['5 shown of 5 matching', 6],
    ]


@pytest.mark.parametrize(
    ('change', 'said'),
    [
        (lambda text: text[: len(text) // 2], 'truncated'),
        (lambda text: '', 'truncated'),
        (lambda text: text.replace('"outcome":', '"result":'), "not a valid record: 'outcome' is missing"),
        (lambda text: text.replace('"schema": 1', '"schema": 2'), 'has schema 2, but this eb-testdeps reads up to 1'),
        (lambda text: text.replace('"outcome": "passed"', '"outcome": 5'), 'not a valid record'),
        (lambda text: '[' * 100_000, 'nested too deeply'),
        (lambda text: '[]', 'no schema number'),
    ],
)
def test_a_bad_record_gets_a_clear_message(tmp_path, change, said):
    (tmp_path / 'r.json').write_text(change(large(20).dumps()))
    result = cli('report', tmp_path / 'r.json')
    assert result.status == 2 and said in result.err and 'r.json' in result.err


def test_compare(tmp_path):
    def save(name, verdict, started, modules, variables, **tests):
        results = tuple(TestResult(test, outcome.replace('_', '-')) for test, outcome in tests.items())
        environment = {'modules': modules, 'variables': variables}
        replace(
            large(0),
            verdict=verdict,
            started=f'2026-01-01T00:00:0{started}+00:00',
            environment=environment,
            tests=results,
        ).save(tmp_path / name)

    save('base', 'passed', 0, ['CUDA/12', 'Python/3'], {}, a='passed', b='passed', c='passed')
    save('cut', 'cancelled', 2, ['CUDA/12', 'Python/3'], {}, a='passed', b='not_run')
    save('new', 'failed', 1, ['CUDA/13', 'Python/3'], {'JAX_ENABLE_X64': '1'}, a='crashed', b='skipped', d='passed')
    result = cli('compare', 'base', 'cut', 'new', '--format=json', cwd=tmp_path)
    _, cut, new = result.json['runs']
    assert result.status == 1 and (cut['verdict'], cut['failed_first'], cut['changes']) == ('cancelled', False, {})
    assert new['failed_first'] and new['changes'] == {
        'newly failing': ['a'],
        'newly skipped': ['b'],
        'vanished': ['c'],
        'new': ['d'],
    }
    assert result.json['differences']['modules'] == {'CUDA': ['12', '12', '13']}
    for format in ('text', 'markdown'):
        text = cli('compare', 'base', 'cut', 'new', f'--format={format}', cwd=tmp_path).out
        assert all(word in text for word in ('cancelled', 'failed first', '$JAX_ENABLE_X64', 'vanished'))


def test_compare_marks_a_failure_that_the_first_run_cannot_speak_to(tmp_path):
    Record('toy', tests=(TestResult('a', 'passed'),)).save(tmp_path / 'one')
    Record('toy', tests=(TestResult('a', 'failed'), TestResult('b', 'failed'))).save(tmp_path / 'two')
    lines = cli('compare', 'one', 'two', cwd=tmp_path).out.splitlines()
    assert lines[-3:] == ['  newly failing: 2', '    a', '    b (the first run lacks it)']


def green(reasons, findings=()):
    tests = [TestResult(f't.py::test_{n}', 'skipped', message=reason) for n, reason in enumerate(reasons)]
    return Record('toy', verdict='passed', counted=True, tests=tuple(tests), findings=tuple(findings))


@pytest.mark.parametrize(
    ('reason', 'want'),
    [
        ("could not import 'PIL.Image': No module named 'PIL'", 'the package pillow; fix: add it'),
        ('Test requires PIL', 'the package pillow; fix: add it'),
        ("could not import 'torch'", 'the package torch'),
        ('Test requires 2 global devices and found 1.', 'more devices'),
        ('needs more than one GPU', 'more devices'),
        ('requires TPU devices', 'other hardware'),
        ('Only works on sm90a', 'other hardware'),
        ("module 'pandas' has __version__ '1', required is: '2'", 'the package pandas'),
        ('PIL draws otherwise', 'something else'),
        ('its output differs', 'something else'),
    ],
)
def test_skips_are_sorted_by_what_would_make_them_run(reason, want):
    missing = Finding('missing-optional', 'warning', 'pillow is missing', 'pillow', fix='add it')
    assert f'skipped, for want of:\n  1 x {want}' in record_text(green([reason], [missing]))


def test_a_clean_run_only_counts_the_warnings_that_came_to_nothing():
    findings = [
        Finding('version-mismatch', 'warning', 'mpmath is out of range', 'mpmath'),
        Finding('missing-unused', 'note', 'auditwheel is missing', 'auditwheel'),
        Finding('missing-optional', 'warning', 'zarr is missing', 'zarr'),
        Finding('stale-waiver', 'warning', 'the waiver of rich is stale'),
    ]
    assert record_text(green([], findings)).splitlines()[2:] == [
        '  warning: the waiver of rich is stale',
        '  warning: missing, so tests may have been left out unseen: zarr',
        '  2 requirement warnings look harmless (mpmath, auditwheel); see the record',
    ]
    tolerated = replace(green([], findings), tests=(TestResult('t.py::test', 'failed'),))
    assert 'mpmath is out of range' in record_text(tolerated)


def test_markdown_says_in_prose_what_was_tested_and_where():
    record = replace(
        green([]),
        tests=(TestResult('tests/test_a.py::test', 'passed'),),
        easyconfig='toy-1.0.eb',
        source='toy-1.0.tar.gz',
        paths=('tests', 'toy/core.py'),
        environment={'host': 'node1', 'cpu': 'zen2', 'arch': 'x86_64', 'python': '3.11.3'},
        swapped_modules=('mpmath/1.3.0',),
        resumed={'started': '2026-01-02', 'host': 'node2', 'kept': 1200},
        seconds=5,
    )
    assert record_markdown(record).split('\n\n')[:2] == [
        '**PASSED** `toy-1.0.eb`: toy tests passed: 1 passed [with `mpmath/1.3.0`]',
        'The tests are those in tests, `toy/core.py` of `toy-1.0.tar.gz`. '
        'They took 5 s on `node1` (`zen2, x86_64`) with Python 3.11.3. '
        'These modules were added or swapped in: `mpmath/1.3.0`. '
        'This resumes a run of `2026-01-02` on `node2`, and takes over 1,200 outcomes from it.',
    ]


@pytest.mark.parametrize(
    'text', [NASTY, '_a_ **b** ~~c~~ `d e` `f', '[a](b) ![c](d) <a> &amp; \\', 'www.a.org a@b.org #1']
)
def test_prose_keeps_any_text_as_text(text):
    tokens = MarkdownIt('commonmark').enable('strikethrough').parseInline(f'so {prose(text)}')[0].children
    assert {token.type for token in tokens} <= {'text', 'code_inline'}
    assert not re.search('[@#&]|www', ''.join(token.content for token in tokens if token.type == 'text'))


@pytest.mark.parametrize(
    ('ids', 'said', 'vanished'),
    [
        (['c.py::z'], 'it shares no test with the first run', []),
        (['a.py::x'], "it has 1 of the first run's 3 tests", ['a.py::y']),
    ],
)
def test_compare_says_how_little_a_run_on_other_paths_shares(ids, said, vanished):
    def run_of(ids, **more):
        tests = tuple(TestResult(each, 'passed') for each in ids)
        return 'run', Record('toy', verdict='passed', finished=True, collected=True, tests=tests, **more)

    comparison = compare([run_of(['a.py::x', 'a.py::y', 'b.py::x']), run_of(ids, selection={'paths': ['some']})])

    assert said in comparison_text(comparison)
    assert said in comparison_markdown(comparison)
    assert 'no test differs' not in comparison_text(comparison)
    assert [test.id for test in comparison.columns[1].changes.get('vanished', [])] == vanished


@pytest.mark.parametrize('source', ['--deselect', 'isolated_tests'])
def test_a_test_that_ran_in_a_call_of_its_own_is_not_called_left_out(source):
    tests = (TestResult('t.py::test_a', 'passed'),)
    rules = (RuleResult(source, 't.py::test_a', matches=1),)
    record = Record('toy', verdict='passed', counted=True, tests=tests, rules=rules, runs=({'number': 1},))
    assert 'left out' not in brief_text(record)
