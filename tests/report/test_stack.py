"""`eb-testdeps stack` on records that are made up."""

from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from eb_testdeps.ledger.verdict import with_verdict
from eb_testdeps.model.findings import Finding
from eb_testdeps.record.model import FILE_NAME, Record, TestResult
from eb_testdeps.record.stack import PackageRun, Stack
from eb_testdeps.record.store import store
from eb_testdeps.report.html import stack_html
from eb_testdeps.report.stack import stack_markdown, stack_text
from report.browser import in_browser
from support import cli, write

NASTY = '</script><img src=x onerror="document.title=1"> @admin | `x` \x1b[31m'
CUT_OFF = Finding('unfinished', 'error', 'its turn has not come')
UNLOADABLE = Finding('load-failed', 'error', 'it cannot be loaded')


def run(name, passed='a', failed='', message='assert 0', lacks=(), findings=(), **fields):
    """`passed` and `failed` have a letter for each test."""
    tests = [TestResult(f't.py::{letter}', 'passed') for letter in passed]
    tests += [TestResult(f't.py::{letter}', 'failed', message=message) for letter in failed]
    tests += [TestResult('u.py', 'not-run', uncollected=True, lacks=tuple(lacks))] if lacks else []
    findings = (*findings, *(Finding('lacking', 'error', f'{each} is missing', each) for each in lacks))
    known = {'module': f'{name}/1', 'finished': True, 'counted': True, 'started': '2026-01-01T00:00:00+00:00', **fields}
    return with_verdict(Record(name, tests=tuple(tests), findings=findings, **known))


def folder(path, *records):
    for number, record in enumerate(records):
        store(record, path / str(number) / FILE_NAME)
    return path


def stack_of(*records):
    return Stack([PackageRun.of(record, '') for record in records])


def test_a_shared_cause_stands_once_and_a_bare_assertion_is_none():
    stack = stack_of(
        run('a', failed='x', message='ImportError: libz.so.1'),
        run('b', failed='xy', message='ImportError: libz.so.1'),
        run('c', failed='x', message='assert 1 == 2'),
        run('d', failed='x', message='assert 1 == 2'),
    )
    assert [dict(cause.modules) for cause in stack.shared_causes] == [{'a/1': 1, 'b/1': 2}]
    assert stack_text(stack).count('libz') == 1


def test_the_package_that_alone_unlocks_the_most_suites_comes_first():
    lacking = [['mock'], ['mock'], ['flax', 'torch'], ['flax', 'cupy'], ['flax', 'dask'], ['flax']]
    stack = stack_of(*(run(f'm{number}', lacks=names) for number, names in enumerate(lacking)))
    ranked = [(each.finding.package, len(each.unlocks), len(each.helps)) for each in stack.missing_packages]
    assert ranked[:2] == [('mock', 2, 0), ('flax', 1, 3)]


def test_a_bundle_has_the_worst_verdict_of_its_packages():
    stack = stack_of(run('a', module='box/1'), run('b', lacks=['flax'], module='box/1'))
    assert [(each.module, each.verdict) for each in stack.modules] == [('box/1', 'incomplete')]


@pytest.mark.parametrize(
    ('earlier', 'now', 'is_regression'),
    [
        (run('m', 'ab'), run('m', 'a', 'b'), True),
        (run('m', 'ab', 'c'), run('m', 'a', 'bc'), True),
        (run('m', 'ab', 'c'), run('m', 'ab', 'c'), False),
        (run('m', 'a', lacks=['flax']), run('m', 'a', 'b'), False),
        (run('m', 'a', 'c'), run('m', '', findings=[UNLOADABLE]), True),
        (run('m', '', findings=[UNLOADABLE]), run('m', '', findings=[UNLOADABLE]), False),
        (run('m'), run('m', '', findings=[CUT_OFF]), False),
        (replace(run('m'), tests=(TestResult('u.py::a', 'passed'),)), run('m', lacks=['flax']), True),
    ],
)
def test_a_regression_needs_something_that_had_passed(tmp_path, earlier, now, is_regression):
    result = cli('stack', folder(tmp_path / 'now', now), folder(tmp_path / 'earlier', earlier), '--format=json')
    assert bool(result.json['regressions']) == is_regression


def test_a_regression_says_what_differs(tmp_path):
    then = {'modules': ['jax/1', 'lib/1', 'old/1'], 'builds': {'jax/1': 'a', 'lib/1': 'a'}, 'driver': 'nvidia 535'}
    now = {'modules': ['jax/1', 'lib/2'], 'builds': {'jax/1': 'b', 'lib/2': 'c'}, 'driver': 'nvidia 570'}
    earlier = folder(tmp_path / 'earlier', run('m', environment=then), run('gone'), run('mended', failed='x'))
    later = folder(tmp_path / 'now', run('m', '', 'a', environment=now), run('new'), run('mended'))
    data = cli('stack', later, earlier, '--format=json').json
    assert data['regressions'][0]['differences'] == [
        'another build of jax/1',
        'lib/2 in place of lib/1',
        'without old/1',
        'driver: nvidia 570 in place of nvidia 535',
    ]
    assert (data['mended'], data['new'], data['gone']) == (['mended/1'], ['new/1'], ['gone/1'])


def test_the_folder_of_all_builds_shows_each_module(tmp_path):
    for record in (run('a'), run('b', failed='x'), run('c')):
        store(record, tmp_path / FILE_NAME)
    result = cli('stack', env={'EB_TESTDEPS_REPORT_DIR': tmp_path})
    assert (result.status, result.out.splitlines()[-1]) == (1, '3 modules: 1 failed, 2 passed')


def test_the_latest_run_counts_unless_it_is_only_of_some_tests(tmp_path):
    later = {'started': '2026-02-01T00:00:00+00:00'}
    records = [
        run('a', **later),
        run('a', failed='x'),
        run('b', failed='x'),
        run('b', selection={'only': ['x']}, **later),
    ]
    modules = cli('stack', folder(tmp_path, *records), '--format=json').json['modules']
    assert [(each['module'], each['verdict']) for each in modules] == [('b/1', 'failed'), ('a/1', 'passed')]


def test_a_damaged_record_is_named_and_keeps_the_stack_from_being_green(tmp_path):
    write(folder(tmp_path, run('a')), {f'b/{FILE_NAME}': '{"schema": 1,'})
    result = cli('stack', tmp_path)
    assert result.status == 1 and f'b/{FILE_NAME}:1: the record is truncated' in result.out


def test_a_folder_without_records_is_refused(tmp_path):
    result = cli('stack', tmp_path)
    assert result.status == 2 and f'there is no {FILE_NAME}' in result.err


def large():
    red = [run(f'red{number}', failed='x', message=NASTY + 'ab'[number % 2]) for number in range(500)]
    return stack_of(*red, *(run(f'green{number}') for number in range(1500)))


def test_markdown_fits_a_comment_and_keeps_text_as_text():
    text = stack_markdown(large())
    page = MarkdownIt('commonmark').enable('table').render(text)
    assert len(text.encode()) < 65_536
    assert '&lt;img src=x' in page and '<img' not in page


@pytest.mark.slow
def test_the_page_of_2000_modules_in_a_browser(tmp_path):
    script = """
        const seen = [document.images.length, byId('sections').textContent.includes('<img src=x')];
        const look = () => seen.push(byId('shown').textContent);
        look(); document.querySelector('button.failed').click(); look();
        byId('search').value = 'red49'; byId('search').oninput(); look();
        return seen"""
    shown = ['100 shown of 2,000 matching', '100 shown of 500 matching', '11 shown of 11 matching']
    assert in_browser(tmp_path, stack_html(large()), script) == [0, True, *shown]
