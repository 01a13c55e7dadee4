import sys

import pytest

from eb_testdeps.audit.defects import command_defects
from eb_testdeps.shell.reader import read_command
from support import ROOT, UPSTREAM, cli, codes, easyconfig, execute, sdist, write

GCC = ('GCCcore', '12.3.0')
STACK = [('Python', '3.11.3'), ('pytest', '7.4.2')]


@pytest.mark.parametrize(
    ('command', 'expected'),
    [
        ('pytest t || pytest t --lf', ['unsafe-retry']),
        ('pytest t; pytest --last-failed', ['runs-twice', 'unsafe-retry']),
        ('export A=1 && pytest t || export A=1 && pytest t --last-failed', ['runs-twice', 'unsafe-retry']),
        ('pytest t && pytest t', ['runs-twice']),
        ('pytest t || true', ['status-ignored']),
        ('pytest t | tee log', ['status-ignored']),
        ('pytest a; pytest b', ['status-ignored']),
        ('pytest t; echo $?', ['status-ignored']),
        ('pytest t &', ['status-ignored']),
        ('for f in a b; do pytest $f; done', ['status-ignored']),
        ('pytest --collect-only t', ['no-test-command']),
        ('if ! pytest t; then exit 1; fi', []),
        ('pytest t || pytest t', []),
        ('pytest t && X=1 pytest t', []),
        ('set -eo pipefail; pytest t | tee log; echo done', []),
        ('pytest t; status=$?; rm x; exit $status', []),
        ('pytest t || (cat log; exit 1)', []),
        ('pytest --version; pytest t;', []),
    ],
)
def test_defects_of_commands(command, expected):
    assert sorted(finding.code for finding in command_defects(read_command(command, '/', {}))) == expected


@pytest.mark.slow
def test_upstreams_collection_has_the_known_defects_and_no_false_error():
    result = cli('audit', UPSTREAM, '--format=json')
    found = {(finding['easyconfig'], finding['code']) for finding in result.findings}
    assert sum(result.json['counts'].values()) == 11_896
    assert [(f['easyconfig'], f['code']) for f in result.findings if f['severity'] == 'error'] == [
        ('jax-0.8.1-gfbf-2025b.eb', 'runtest-ignored')
    ]
    assert found >= {
        ('jax-0.10.0-gfbf-2025b.eb', 'unsafe-retry'),
        ('jax-0.10.1-gfbf-2026.1.eb', 'unsafe-retry'),
        ('jax-0.6.2-gfbf-2024a-CUDA-12.6.0.eb', 'runs-twice'),
    }
    assert not [finding for finding in result.findings if 'is not found' in finding['message']]


@pytest.fixture
def tree(tmp_path):
    def package(name, **parameters):
        values = {'easyblock': 'PythonPackage', 'sources': [f'{name}-1.0.tar.gz'], 'dependencies': STACK, **parameters}
        return easyconfig(tmp_path / 'tree', name, toolchain=GCC, **values)

    package('plugin', runtest='pytest --mpl')
    package('bare', runtest='pytest', dependencies=STACK[:1])
    package('sourced', runtest='pytest tests')
    package('untested')
    sdist(tmp_path / 'sources', 'sourced', {'tests/test_a.py': 'import absl'})
    write(tmp_path / 'tree', {'broken-1.eb': "name = 'broken'\nversion = 1 / 0", 'endless-1.eb': 'while True: pass'})
    return lambda *options: cli('audit', tmp_path / 'tree', f'--sourcepath={tmp_path}/sources', *options)


@pytest.mark.slow
def test_a_tree_with_and_without_sources(tree):
    result = tree('--format=json')
    errors = {
        f['easyconfig'].partition('-')[0]: f.get('package') or f['message']
        for f in result.findings
        if f['severity'] == 'error'
    }
    assert 'broken-1.eb:2' in errors.pop('broken') and 'runs for more than 5 s' in errors.pop('endless')
    assert errors == {'plugin': 'pytest-mpl', 'bare': 'pytest', 'sourced': 'absl-py'} and result.status == 1
    assert result.json['counts'] == {'pytest': 3, 'untested': 1, 'unreadable': 2}


def test_each_cause_is_printed_once_and_errors_come_first(tree, tmp_path):
    (tmp_path / 'tree/endless-1.eb').unlink()
    text = tree().out
    assert text.count("the tests' imports are not checked") == 1 and text.index('error: missing-required') < text.index(
        'warning: '
    )
    assert '<details>' in tree('--format=markdown').out


@pytest.mark.slow
def test_filters_and_baseline(tree, tmp_path):
    def named(*options):
        return {
            finding['easyconfig'].partition('-')[0]
            for finding in tree('--format=json', '--severity=error', *options).findings
        }

    (tmp_path / 'tree/endless-1.eb').unlink()
    assert named('--name=b*', '--toolchain=GCCcore/12*') == {'bare'} and tree('--toolchain=foss').status == 2
    git = ['git', '-C', tmp_path / 'tree', '-c', 'user.name=test', '-c', 'user.email=test@example.org']
    assert [execute(*git, *words).status for words in (['init'], ['add', '.'], ['commit', '-m', 'all'])] == [0, 0, 0]
    assert (
        tree(f'--write-baseline={tmp_path}/baseline.json').status
        == tree(f'--baseline={tmp_path}/baseline.json').status
        == 0
    )
    easyconfig(
        tmp_path / 'tree', 'new', toolchain=GCC, easyblock='PythonPackage', dependencies=STACK, runtest=('pytest',)
    )
    assert named('--since=HEAD') == named(f'--baseline={tmp_path}/baseline.json') == {'new'}
    assert tree('--since=nonsense').status == tree(f'--baseline={tmp_path}/tree/broken-1.eb').status == 2


def test_it_downloads_only_when_asked(tmp_path, stack):
    sdist(tmp_path / 'server', 'toy', {'tests/test_a.py': 'import absl'})
    values = {'sources': ['toy-1.0.tar.gz'], 'source_urls': [(tmp_path / 'server').as_uri()], 'dependencies': STACK}
    path = easyconfig(tmp_path / 'tree', 'toy', toolchain=GCC, easyblock='PythonPackage', runtest='pytest', **values)
    options = ['audit', path, f'--eb=--prefix={tmp_path}/prefix', '--format=json']
    assert not codes(cli(*options).findings, 'error')
    assert codes(cli(*options, '--fetch').findings, 'error') == [('missing-required', 'absl-py')]


@pytest.mark.parametrize('order', [1, -1])
def test_a_bundles_class_does_not_depend_on_the_order_of_its_extensions(tmp_path, order):
    extensions = [('hides', '1', {'runtest': 'pytest || true'}), ('sound', '1', {'runtest': 'pytest'})][::order]
    path = easyconfig(
        tmp_path, 'both', toolchain=GCC, easyblock='PythonBundle', dependencies=STACK, exts_list=extensions
    )
    result = cli('audit', path, '--format=json')
    assert result.json['counts'] == {'pytest': 1}
    assert ('status-ignored', None) in codes(f for f in result.findings if not f.get('package'))


def test_an_easyconfig_is_refused_in_an_encoding_that_easybuild_refuses(tmp_path):
    text = easyconfig(tmp_path, 'plain', easyblock='Bundle', description='café').read_text()
    refused = ['cp1252', 'utf-16', 'utf-16-le', 'utf-8-sig']
    write(tmp_path, {f'{encoding}.eb': text.encode(encoding) for encoding in refused})
    write(tmp_path, {'windows.eb': text.replace('\n', '\r\n').encode()})
    findings = cli('audit', tmp_path, '--format=json').findings
    assert sorted(finding['easyconfig'] for finding in findings) == sorted(f'{encoding}.eb' for encoding in refused)
    assert all('save it as UTF-8' in finding['message'] for finding in findings)


@pytest.mark.parametrize(
    ('parameters', 'message'),
    [
        ({'dependencies': ['Python']}, "dependencies[0] must be a tuple or a dictionary, not 'Python'"),
        ({'dependencies': [('Python',)]}, 'dependencies[0] must have 2 to 4 items, not 1'),
        ({'exts_list': [('a', '1', 'pytest')]}, "exts_list[0][2] must be a dictionary, not 'pytest'"),
        ({'easyblock': ['PythonBundle']}, "easyblock must be a string, not ['PythonBundle']"),
    ],
)
def test_a_parameter_of_the_wrong_form_is_named(tmp_path, parameters, message):
    path = easyconfig(tmp_path, 'odd', **{'easyblock': 'PythonBundle', **parameters})
    (finding,) = cli('audit', path, '--format=json').findings
    assert finding['message'] == f'{path}: not a valid easyconfig: {message}'


@pytest.mark.parametrize('empty', ['', False, None, {}])
def test_an_empty_value_of_any_type_is_no_defect(tmp_path, empty):
    options = dict.fromkeys(['patches', 'sources', 'skipsteps', 'easyblock'], empty)
    path = easyconfig(tmp_path, 'odd', easyblock='PythonBundle', exts_list=[('a', '1', options)], dependencies=empty)
    assert cli('audit', path, '--format=json').json['counts'] == {'untested': 1}


def test_a_fault_of_ours_is_not_blamed_on_the_easyconfig(tmp_path):
    path = easyconfig(tmp_path, 'sound', easyblock='PythonPackage', runtest='pytest')
    script = 'import sys; from eb_testdeps.eb.commands import audit_easyconfig; '
    script += 'audit_easyconfig.command_defects = None; '
    script += 'from eb_testdeps.cli.main import main; sys.exit(main())'
    result = execute(
        sys.executable, '-c', script, 'audit', path, '--format=json', env={'PYTHONPATH': ROOT / 'resolver'}
    )
    assert codes(result.findings) == [('undecided', None)]
    assert 'internal error in eb-testdeps (TypeError' in result.findings[0]['message']


@pytest.mark.parametrize('stray', ['a', 'old'])
def test_a_stray_copy_of_a_dependency_gives_no_false_error(tmp_path, stray):
    python = {'easyblock': 'PythonBundle', 'dependencies': STACK[:1]}
    easyconfig(tmp_path / 'tree', 'Python', '3.11.3', easyblock='EB_Python')
    easyconfig(tmp_path / 'tree/b/box', 'box', exts_list=[('pytest', '8')], **python)
    easyconfig(tmp_path / 'tree' / stray, 'box', exts_list=[('other', '1')], **python)
    toy = {**python, 'easyblock': 'PythonPackage', 'runtest': 'pytest'}
    easyconfig(tmp_path / 'tree', 'toy', builddependencies=[('box', '1.0')], **toy)

    result = cli('audit', tmp_path / 'tree', '--format=json')

    assert codes(result.findings, 'error') == []
