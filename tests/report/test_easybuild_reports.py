"""Our part of EasyBuild's test report, and of its comment on a pull request."""

import re

import pytest
from markdown_it import MarkdownIt

from eb_testdeps.inside.protocol import Secrets
from eb_testdeps.model.findings import Finding
from eb_testdeps.record.model import Record, TestResult
from eb_testdeps.report.pull_request import BuildResult, comment_section, gist_section
from eb_testdeps.report.secrets import SecretFilter
from report.github import pull_request
from samples import NEEDS_ABSL
from support import PASSING

SECRET = 'correct-horse-battery-staple-and-then-some-more'
LEAKS = {'tests/test_a.py': 'import os\ndef test_a(): assert os.environ["MY_TOKEN"] == "SUCCESS"\ndef test_b(): pass\n'}


def red(message, name='toy', test_id='t.py::test_a'):
    error = Finding('tests-failed', 'error', f'{test_id} failed with: {message}', fix=f'see {message}')
    tests = (TestResult(test_id, 'failed', message=message, detail=message),)
    return Record(name, easyconfig=f'{name}.eb', verdict='failed', counted=True, tests=tests, findings=(error,))


def green(name='toy', **fields):
    tests = (TestResult('t.py::test_a', 'passed'),)
    return Record(name, easyconfig=f'{name}.eb', verdict='passed', counted=True, tests=tests, **fields)


def test_an_upload_has_the_verdict_of_each_easyconfig_and_no_secret(site, tmp_path):
    stock = {'easyblock': 'PythonPackage', 'runtest': 'pytest tests'}
    easyconfigs = [
        site.package(PASSING, 'green', **stock, testopts='--deselect tests/test_a.py::test_two'),
        site.package(LEAKS, 'red', **stock),
        site.package(NEEDS_ABSL, 'stopped', **stock),
    ]

    with pull_request(tmp_path, *easyconfigs) as github:
        dump = f'--dump-test-report={tmp_path}/report.md'
        result = site.eb(*github.options, dump, env={**github.env, 'MY_TOKEN': SECRET})

    assert github.comments, result.text
    theirs, ours = github.comments[0].split('\n\n')
    assert re.fullmatch(r'Test report by @admin\n\*\*FAILED\*\*\n.*\n.*\nSee GIST for a full test report.', theirs)
    _, failed, stopped, fix, passed = ours.splitlines()
    assert failed.startswith('- `red-1.0.eb`: red tests failed: `tests/test_a.py::test_a` failed with: ')
    assert stopped.startswith('- `stopped-1.0.eb`: stopped tests cannot run: absl-py is missing')
    assert fix == "  fix: add `('absl-py', '2.4.0', '-pypi')` to builddependencies"
    assert passed == '- `green-1.0.eb`: green tests passed: 1 passed, 1 deselected'

    *partial_logs, report = github.gists
    assert report == (tmp_path / 'report.md').read_text()
    assert report.count('#### Tests (eb-testdeps)') == 1
    assert '| `tests/test_a.py::test_two` | `--deselect tests/test_a.py::test_two` |' in report
    assert 'horse' not in report + ours
    assert 'to learn why they fail' in partial_logs[0]
    assert 'horse' not in partial_logs[0]
    assert SECRET in next(site.logs.glob('easybuild-red-*.log')).read_text()


def test_a_fault_of_ours_does_not_cost_the_upload(site, tmp_path):
    hooks = 'from eb_testdeps.eb.hooks import *\nfrom eb_testdeps.eb.build import test_reports as ours\n'
    hooks += 'ours.gist_section = ours.comment_section = None\n'
    path = site.package(easyblock='PythonPackage', runtest='pytest tests')

    with pull_request(tmp_path, path, hooks=hooks) as github:
        result = site.eb(*github.options, '--skip-test-step', env=github.env)

    assert result.status == 0
    assert github.comments[0].endswith('See GIST for a full test report.')
    assert 'eb-testdeps cannot add to the test report' in result.err


@pytest.mark.parametrize(
    'text',
    [
        *'GH-12345 gh-1 #12 a/b#1 @admin CVE-2024-1234 GHSA-cfgh-jmpq-rvwx 6aac75e deadbeef 1234567'.split(),
        *'www.example.org WWW.example.org https://example.org a@example.org'.split(),
        *':tada: $x$ ~~zz~~ _zz_ [zz](y) <zz>'.split(),
    ],
)
@pytest.mark.parametrize('section', [gist_section, lambda results: comment_section(results, 10_000)])
def test_what_github_would_act_on_stays_in_code(text, section):
    markdown = section([BuildResult('toy.eb', [red(f'a {text}, b', test_id=text)], problems=[f'c ({text})'])])

    page = MarkdownIt('commonmark').enable('table').render(markdown)

    assert text in markdown
    assert text.strip('_~[<>') not in re.sub(r'<code.*?</code>', '', page, flags=re.S)


def test_a_remark_in_brackets_stays_prose():
    comment = comment_section([BuildResult('toy.eb', problems=['2 passed [in the sanity check] (gpu)'])], 10_000)
    assert comment.endswith('- `toy.eb`: 2 passed [in the sanity check] (gpu)')


def test_the_words_by_which_easybuild_judges_a_comment_are_left_to_it():
    comment = comment_section([BuildResult('toy.eb', [red('expected CUDA_SUCCESS')])], 10_000)
    assert not re.search('SUCCESS|FAILED', comment)


def test_a_bundle_gets_two_lines_with_its_red_package_first():
    records = [*(green(f'ext{number}') for number in range(40)), red('lost')]

    _, verdicts, fix = comment_section([BuildResult('toy.eb', records)], 10_000).splitlines()

    assert verdicts.startswith('- `toy.eb`: toy tests failed')
    assert re.search(r'; \d\d more in the full report$', verdicts)
    assert fix == '  fix: see lost'


def test_the_comment_names_the_backend_and_an_ignored_failure():
    on_gpu = green(environment={'backend': 'gpu', 'on_gpu': True, 'gpus': [{'name': 'NVIDIA A100'}]})
    ignored = Record(**{**vars(red('lost')), 'failure_ignored': True})

    comment = comment_section([BuildResult('a.eb', [on_gpu]), BuildResult('b.eb', [ignored])], 10_000)

    assert '1 passed (backend gpu, 1 x NVIDIA `A100`)' in comment
    assert '- `b.eb`: ignored: toy tests failed' in comment


@pytest.mark.parametrize(('easyconfigs', 'is_cut'), [(50, False), (500, True)])
def test_many_red_easyconfigs_fit(easyconfigs, is_cut):
    results = [BuildResult(f'{number}.eb', [red('a long story ' * 500)]) for number in range(easyconfigs)]

    comment = comment_section(results, 60_000)

    assert len(comment.encode()) <= 60_000
    assert ('cut, for want of room' in comment) == is_cut
    assert len(gist_section(results).encode()) < 1_000_000


@pytest.mark.parametrize(
    ('text', 'expected'),
    [
        (f'got {SECRET}!', 'got HIDDEN!'),
        ("assert 'correct-hors...then-some-more' == 1", "assert 'HIDDEN...HIDDEN' == 1"),
        ('hunter2 is wrong', 'HIDDEN is wrong'),
        ('cannot read /etc/keys/mine or /etc/keys/other', 'cannot read HIDDEN or /etc/keys/other'),
        ('https://me:pw@example.org/simple', 'https://HIDDEN@example.org/simple'),
        ('https://me:p@w@example.org/simple', 'https://HIDDEN@example.org/simple'),
        ('with AKIA0123456789ABCDEF.', 'with HIDDEN'),
        ('1 passed, true to form', '1 passed, true to form'),
    ],
)
def test_secrets_are_hidden(text, expected):
    secret_filter = SecretFilter(Secrets(names=['KEY'], values=['AKIA[0-9A-Z]{16}']))
    secret_filter.add_environment({'KEY': SECRET, 'KEY2': 'hunter2', 'KEYS': '/etc/keys/mine', 'USE_KEY': 'true'})
    assert secret_filter.hide_in(text) == expected


@pytest.mark.parametrize(
    ('env', 'message'),
    [
        ({'KEY': 'open zq5ame! now zq$k'}, 'bad open zq5ame! now zq$k'),
        ({'KEY': 'zq1|zq2\\zq3'}, repr('zq1|zq2\\zq3')),
        ({'https_proxy': 'http://me:zq7hunter9@proxy:3128'}, "environ({'https_proxy': 'http://me:zq7hunter9...})"),
    ],
)
@pytest.mark.parametrize('section', [gist_section, lambda results: comment_section(results, 10_000)])
def test_a_secret_is_hidden_after_it_has_been_quoted_or_cut(env, message, section):
    secret_filter = SecretFilter(Secrets(names=['KEY']))
    secret_filter.add_environment(env)
    markdown = section([BuildResult('toy.eb', [red(message)])])

    published = secret_filter.hide_in(markdown)

    assert 'zq' not in published
    assert published.count('`') == markdown.count('`')


@pytest.mark.parametrize(
    ('text', 'expected'),
    [
        ('t/test_backends.py::testConvGeneralDilatedPatchesOverlapping', None),
        ('needs starlette 0.115.12', None),
        ('keyring.backends.null.Keyring', 'HIDDEN'),
        ('the password is postgres', 'the password is HIDDEN'),
    ],
)
def test_the_names_of_tests_and_packages_are_no_secrets(text, expected):
    secret_filter = SecretFilter(Secrets(names=['KEY', 'API'], values=['[A-Za-z0-9/+=]{40}']))
    secret_filter.add_environment({'PYTHON_KEYRING_BACKEND': 'keyring.backends.null.Keyring', 'KEY': 'postgres'})
    secret_filter.add_environment({'EBVERSIONFASTAPI': '0.115.12', 'EBEXTSLISTFASTAPI': 'starlette-0.46.2'})
    secret_filter.add_public_names(['postgres/test_backends.py::testConvGeneralDilatedPatchesOverlapping'])
    assert secret_filter.hide_in(text) == (expected or text)


def test_a_build_that_fails_after_its_tests_says_so_first_and_leaks_no_ignored_failure(site, tmp_path):
    stock = {'easyblock': 'PythonPackage', 'runtest': 'pytest tests', 'postinstallcmds': ['false']}
    easyconfigs = [site.package(PASSING, 'green', **stock), site.package(LEAKS, 'red', **stock)]

    with pull_request(tmp_path, *easyconfigs) as github:
        site.eb(*github.options, '--ignore-test-failure', env={**github.env, 'MY_TOKEN': SECRET})

    _, green_line, red_line, *_ = github.comments[0].partition('\n\n')[2].splitlines()
    assert re.fullmatch(r'- `green-1.0.eb`: the build failed: .*false.* green tests passed: 2 passed', green_line)
    assert re.match(r'- `red-1.0.eb`: the build failed: .*false.* ignored: red tests failed', red_line)
    assert 'Test failure ignored' in github.gists[1]
    assert 'correct-hors' not in ''.join(github.gists)
