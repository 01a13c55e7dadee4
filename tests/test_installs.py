"""The project as sites install it, on the oldest and the newest versions that it supports."""

import os
import re
import shutil
import sys
import zipfile

import pytest

from samples import NEEDS_ABSL
from support import PASSING, ROOT, execute, outcomes, run_suite, sdist, succeed, write

pytestmark = pytest.mark.xdist_group('installs')
SOURCES = ('setup.cfg', 'pyproject.toml', 'README.md', 'LICENSE', 'easyblocks', 'easyconfigs', 'resolver')


@pytest.fixture(scope='module')
def dist(tmp_path_factory):
    """A git repository of the working tree, and the source archive and wheel built from it."""
    folder = tmp_path_factory.mktemp('dist')
    (folder / 'repo').mkdir()
    succeed('cp', '-R', *SOURCES, folder / 'repo', cwd=ROOT)
    for words in (['init'], ['add', '.'], ['commit', '-m', 'all']):
        succeed('git', '-c', 'user.name=test', '-c', 'user.email=test@example.org', *words, cwd=folder / 'repo')
    succeed(sys.executable, '-m', 'build', '--outdir', folder, folder / 'repo')
    return {
        'wheel': next(folder.glob('*.whl')),
        'archive': next(folder.glob('*.tar.gz')),
        'git': f'git+file://{folder}/repo',
    }


def easybuild_in(folder, python, version):
    succeed(python, '-m', 'venv', folder)
    succeed(
        folder / 'bin/pip',
        'install',
        '--no-compile',
        f'easybuild-framework=={version}',
        f'easybuild-easyblocks=={version}',
    )
    return {
        'PATH': f'{folder}/bin:{os.environ["PATH"]}',
        'EB_PYTHON': folder / 'bin/python',
        'PYTHONDONTWRITEBYTECODE': None,
    }


def main_job(site, env):
    """Stop for absl, early and late; then finish the build with it, and test again."""
    options = {'env': {**site.env, **env}, 'cwd': site.folder}
    for easyblock in ('PytestBundle', 'PythonBundle'):
        path = site.bundle(NEEDS_ABSL, easyblock=easyblock, options={'runtest': 'pytest tests'})
        result = site.eb(path, env=env)
        assert result.status != 0, result.text
        assert "fix: add ('absl-py', '2.4.0', '-pypi') to builddependencies" in result.out, result.text
    succeed('eb-testdeps', 'test', 'jax/1.0', '--with=absl-py', **options)
    succeed('eb-testdeps', 'update', path, 'jax/1.0', '--write', **options)
    assert 'jax tests passed: 2 passed' in succeed('eb-testdeps', 'finish', path, **options).out
    for command in (
        ['doctor'],
        ['check', path],
        ['audit', path],
        ['test', 'jax/1.0'],
        ['audit', '--installed', '--name=jax'],
    ):
        succeed('eb-testdeps', *command, **options)


@pytest.mark.slow
def test_the_wheels_contents(dist):
    names = {name for name in zipfile.ZipFile(dist['wheel']).namelist() if 'dist-info' not in name}
    places = {
        'easyblocks': 'easybuild/easyblocks',
        'easyconfigs': 'eb_testdeps/easyconfigs',
        'resolver/eb_testdeps': 'eb_testdeps',
    }
    expected = {
        f'{place}/{path.relative_to(ROOT / folder)}'
        for folder, place in places.items()
        for path in (ROOT / folder).rglob('*')
        if path.is_file() and path.suffix != '.pyc'
    }
    assert names == expected and not [name for name in names if name.startswith('easybuild/') and '__init__' in name]


@pytest.mark.parametrize(('version', 'folders'), [('3.9', ['resolver', 'easyblocks']), ('3.8', ['resolver/*/inside'])])
def test_every_file_compiles_on_its_oldest_python(python, version, folders):
    files = [path for folder in folders for path in ROOT.glob(f'{folder}/**/*.py')]
    code = 'import sys; print(len([compile(open(path, "rb").read(), path, "exec") for path in sys.argv[1:]]))'
    assert int(succeed(python(version), '-c', code, *files).out) == len(files) > 0


@pytest.fixture(scope='module')
def oldest(tmp_path_factory, python, dist):
    """The variables of the oldest Python and EasyBuild, with the project from its source archive."""
    venv = tmp_path_factory.mktemp('oldest') / 'venv'
    env = easybuild_in(venv, python('3.9'), '5.0.0')
    succeed(venv / 'bin/pip', 'install', '--no-compile', dist['archive'])
    return env


@pytest.mark.long
def test_the_shipped_stack_and_the_main_job_with_environment_modules(site, tmp_path, oldest, program):
    tool = program('environment-modules', '**/modulecmd.tcl', os.environ.get('MODULES_CMD'))
    site.env.update(MODULEPATH=tmp_path / 'prefix/modules/all', MODULES_CMD=tool, LMOD_CMD=None)
    site.env.update(EASYBUILD_MODULES_TOOL='EnvironmentModules', EASYBUILD_MODULE_SYNTAX='Tcl')
    shipped = succeed('eb-testdeps', 'easyconfigs', env=oldest).out.strip()
    assert not shipped.startswith(str(ROOT / 'easyconfigs'))
    site.env['EASYBUILD_ROBOT_PATHS'] = f'{site.recipes}:{shipped}'
    result = site.eb('--robot', 'pytest-xdist-3.8.0-pypi.eb', 'absl-py-2.4.0-pypi.eb', env=oldest)
    assert result.status == 0, result.text
    main_job(site, oldest)


def test_oldest_versions_from_the_source_archive(site, tmp_path, oldest):
    env = oldest
    main_job(site, env)

    setup_py = 'import unittest\nclass test(unittest.TestCase):\n  def test_one(self): pass\nunittest.main()'
    sdist(site.sources, 'sympy', {'setup.py': setup_py}, version='1.14')  # this EB_sympy runs `setup.py test`
    path = site.bundle(name='toy', before=[('sympy', '1.14')], options={'runtest': 'pytest tests'})
    hooks = write(tmp_path, {'hooks.py': 'from eb_testdeps.eb.hooks import *'}) / 'hooks.py'
    result = site.eb(path, f'--hooks={hooks}', env=env)
    assert re.findall(r'== (\w+ tests .*)', result.out) == [
        'sympy tests passed: 1 passed',
        'toy tests passed: 2 passed',
    ]
    succeed('eb-testdeps', 'test', 'toy/1.0', '--extension=sympy', env={**site.env, **env}, cwd=tmp_path)


@pytest.fixture(scope='module')
def shared_newest(tmp_path_factory, python):
    venv = tmp_path_factory.mktemp('newest') / 'venv'
    return venv, easybuild_in(venv, python('3.14'), '5.4.1')


@pytest.fixture
def newest(shared_newest):
    """A virtual environment with only the newest Python and EasyBuild, and its variables."""
    yield shared_newest
    venv, _ = shared_newest
    succeed(venv / 'bin/pip', 'uninstall', '-y', 'easybuild-testdeps', 'archspec', 'packaging')
    for name in ('eb_testdeps', 'archspec', 'packaging'):  # pip leaves the bytecode that `python -O` has written
        shutil.rmtree(next(venv.glob('lib/*/site-packages')) / name, ignore_errors=True)


@pytest.mark.long
def test_newest_versions(site, dist, newest):
    venv, env = newest
    succeed(venv / 'bin/pip', 'install', dist['wheel'])
    main_job(site, env)


@pytest.mark.long
def test_from_a_git_url_and_uninstalling(site, dist, newest):
    venv, env = newest
    easybuild = next(venv.glob('lib/*/site-packages/easybuild'))
    before = {path: path.read_bytes() for path in easybuild.rglob('*.py')}
    succeed(venv / 'bin/pip', 'install', '--no-compile', dist['git'])
    assert 'EB_jax' in succeed('eb-testdeps', 'doctor', env=env).out
    main_job(site, env)

    succeed(venv / 'bin/pip', 'uninstall', '-y', 'easybuild-testdeps')

    assert {path: path.read_bytes() for path in easybuild.rglob('*.py')} == before
    result = site.eb(site.bundle(options={'runtest': 'pytest tests'}), env=env)
    assert result.status == 0
    assert 'eb-testdeps' not in result.out


@pytest.mark.long
def test_as_a_module_from_the_wheel_and_from_a_checkout(site, dist, newest):
    venv, env = newest
    name = 'easybuild-testdeps-0.1.0.eb'
    succeed(sys.executable, ROOT / 'scripts/fetch_sources.py', site.sources, name)
    shutil.copy(dist['wheel'], site.sources)
    result = site.with_sanity_check().eb(name, env=env)
    assert result.status == 0, result.text
    site.env.update(env)
    path = site.bundle(options={'runtest': 'pytest tests'})
    result = site.with_modules('easybuild-testdeps', *site.command(path))
    assert result.status == 0 and 'jax tests passed' in result.out, result.text
    assert site.with_modules('easybuild-testdeps', 'eb-testdeps', 'doctor').status == 0

    succeed(venv / 'bin/pip', 'install', 'packaging')
    result = site.eb(path, f'--include-easyblocks={ROOT}/easyblocks/jax.py')
    assert result.status == 0 and 'jax tests passed' in result.out, result.text


@pytest.mark.parametrize(('version', 'counted'), [('pytest==7.0.1', True), ('pytest==6.2.5', False)])
def test_a_module_on_python_3_8_with_an_old_pytest(tmp_path, python, version, counted):
    succeed(python('3.8'), '-m', 'venv', tmp_path / 'venv')
    succeed(tmp_path / 'venv/bin/pip', 'install', version)
    env = {'PATH': f'{tmp_path}/venv/bin:/usr/bin:/bin'}
    record = run_suite(tmp_path, PASSING, str(tmp_path / 'venv/bin/python'), env, runtest='pytest tests')
    assert record.verdict == 'passed' and len(outcomes(record)) == 2 * counted
    assert counted or 'pytest 7 or newer' in record.findings[0].fix


def test_an_unsupported_easybuild_gets_a_clear_message(tmp_path):
    write(tmp_path, {'easybuild/__init__.py': '', 'easybuild/tools/version.py': 'VERSION = "4.9.4"'})
    result = execute(sys.executable, '-m', 'eb_testdeps', 'provides', 'absl', env={'PYTHONPATH': tmp_path})
    assert (result.status, result.err) == (
        2,
        'eb-testdeps: EasyBuild 4.9.4 is not supported; eb-testdeps needs EasyBuild 5\n',
    )


@pytest.mark.skipif('WORK' not in os.environ, reason='the tests were not started by make')
def test_the_make_targets_ignore_an_easybuild_that_is_loaded_as_a_module(tmp_path):
    write(tmp_path, {'easybuild/__init__.py': 'raise SystemExit("the site\'s EasyBuild")'})
    result = execute(ROOT / 'scripts/with-tools', 'eb', '--version', env={'PYTHONPATH': tmp_path})
    assert result.status == 0, result.text
