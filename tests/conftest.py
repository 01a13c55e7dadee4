import compileall
import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT, Site, execute, once, run_suite, succeed

PYTESTS = {
    7: ['pytest==7.4.4', 'pytest-xdist==3.3.1'],
    8: ['pytest==8.4.2', 'pytest-xdist==3.8.0'],
    9: ['pytest==9.2.0', 'pytest-xdist==3.9.0'],
}


def pytest_configure():
    """As pip would. The test step copies this bytecode for the tests' Python."""
    compileall.compile_dir(ROOT / 'resolver/eb_testdeps/inside', quiet=1)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if not {'build', 'bare_python', 'python'} & set(item.fixturenames) and not item.get_closest_marker('slow'):
            item.add_marker('quick')
    items.sort(key=place_in_order)


def place_in_order(item):
    """While one worker builds the stack and jax, the others take the quick tests. The short ones of `run` come last."""
    if 'jax_stack' in item.fixturenames:
        return 0
    if item.get_closest_marker('quick') and not item.get_closest_marker('xdist_group'):
        return 1
    return 3 if 'run' in item.fixturenames and 'build' not in item.fixturenames else 2


@pytest.fixture(scope='session')
def work():
    """Holds what is slow to make, from one run to the next."""
    folder = Path(os.environ.get('WORK', ROOT / '.work'))
    folder.mkdir(exist_ok=True)
    return folder


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, work):
    monkeypatch.setenv('EB_TESTDEPS_CACHE_DIR', os.environ.get('EB_TESTDEPS_CACHE_DIR', str(work / 'cache')))
    for name in list(os.environ):
        if name.startswith(('PYTEST_XDIST', 'SLURM_', 'JAX_', 'XLA_')) or name.endswith('_VISIBLE_DEVICES'):
            monkeypatch.delenv(name)


def pip(*arguments):
    result = subprocess.run([sys.executable, '-m', 'pip', *map(str, arguments)], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture(scope='session')
def bare_python(work):
    """An interpreter with no packages at all."""
    folder = work / 'bare'
    once(folder, lambda: subprocess.run([sys.executable, '-m', 'venv', '--without-pip', folder], check=True))
    return str(folder / 'bin/python')


@pytest.fixture(scope='session')
def easybuild_python(work):
    """The same, but it follows $EBPYTHONPREFIXES, as one that EasyBuild has built does."""
    folder = work / 'with-prefixes'
    packages = 'lib/python{}.{}/site-packages'.format(*sys.version_info)
    prefixes = 'os.getenv("EBPYTHONPREFIXES", "").split(":")'
    line = f'import os; [__import__("site").addsitedir(p + "/{packages}") for p in {prefixes} if p]\n'

    def make():
        succeed(sys.executable, '-m', 'venv', '--without-pip', folder)
        (folder / packages / 'prefixes.pth').write_text(line)

    once(folder, make)
    return str(folder / 'bin/python')


@pytest.fixture(scope='session')
def program(work):
    """A function that finds a program on this machine, or gets it from conda-forge."""

    def program(package, path, *candidates):
        for candidate in filter(None, candidates):
            if execute(candidate, '--version').status == 0:
                return Path(candidate)
        if not shutil.which('micromamba'):
            pytest.skip(f'needs {package}, or micromamba to install it')
        folder = work / package.replace('=', '')
        argv = ['micromamba', 'create', '-y', '-p', folder, '--override-channels', '-c', 'conda-forge', package]
        once(folder, lambda: succeed(*argv, env={'MAMBA_ROOT_PREFIX': work / 'conda'}))
        return next(folder.glob(path))

    return program


@pytest.fixture(scope='session')
def python(program):
    """A function that gives an interpreter of some version."""

    def python(version):
        pyenv = Path(os.environ.get('PYENV_ROOT', Path.home() / '.pyenv')).glob(f'versions/{version}.*/bin/python')
        return program(f'python={version}', 'bin/python', *pyenv, shutil.which(f'python{version}'))

    return python


@pytest.fixture(scope='session')
def path_with_pytest(work):
    """A function that gives a PYTHONPATH with one major version of pytest, and xdist."""

    def path(major=8):
        folder = work / '-'.join(PYTESTS[major]).replace('=', '')
        once(folder, lambda: pip('install', '--target', folder, *PYTESTS[major]))
        return str(folder)

    return path


@pytest.fixture(scope='session')
def packages(work):
    """A function that gives a PYTHONPATH with some releases, without what they require."""

    def path(*releases):
        folders = [work / 'packages' / release.replace('==', '-') for release in releases]
        for release, folder in zip(releases, folders):
            folder.parent.mkdir(exist_ok=True)
            once(folder, functools.partial(pip, 'install', '--no-deps', '--target', folder, release))
        return ':'.join(map(str, folders))

    return path


@pytest.fixture(scope='session')
def build(work, testrun_uid):
    """A function that installs shipped easyconfigs with the real eb, where `make demo` does."""
    if not shutil.which('eb') or not ({'LMOD_CMD', 'MODULES_CMD'} & set(os.environ)):
        pytest.skip('needs eb and a module tool; `make test` sets them up')
    prefix = work / 'easybuild'

    def install(easyconfig, changes, *options):
        assert execute(sys.executable, ROOT / 'scripts/fetch_sources.py', prefix / 'sources', easyconfig).status == 0
        if changes:
            (shipped,) = ROOT.glob(f'easyconfigs/*/*/{easyconfig}')
            easyconfig = shutil.copytree(shipped.parent, work / 'changed', dirs_exist_ok=True) / easyconfig
            easyconfig.write_text(shipped.read_text() + changes)
        # The tests import only a small part of scipy and jax, so compiling all of it would be a waste.
        env = {'PIP_COMPILE': 'false'} if changes else {}
        result = execute('eb', '--robot', f'--prefix={prefix}', easyconfig, *options, env=env)
        assert result.status == 0, result.text

    def build(*easyconfigs, anew=False, changes=''):
        """With `anew`, once in each run of the tests, because building it is a test. `changes` are lines to add."""
        for easyconfig in easyconfigs:
            make = functools.partial(install, easyconfig, changes, *['--rebuild'] * anew)
            stamp = testrun_uid + changes if anew else ''
            once(work / f'built-{easyconfig}', make, lock=work / 'easybuild.lock', stamp=stamp)
        return prefix

    return build


@pytest.fixture(scope='session')
def stack(build):
    return build('absl-py-2.4.0-pypi.eb', 'pytest-xdist-3.8.0-pypi.eb')


@pytest.fixture(scope='session')
def jax_stack(stack, build):
    """With its acceptance suite and one file of doctests. `make test-long` builds it with all of them."""
    changes = "test_paths = ['tests', 'jax/_src/tree.py']\nmin_passed_tests = 10\ndeselected_tests = {}\n"
    return build('jax-0.10.2-pypi.eb', anew=True, changes=changes)


@pytest.fixture
def site(tmp_path, stack):
    return Site(tmp_path, stack)


@pytest.fixture
def run(tmp_path, bare_python, path_with_pytest):
    """A function that runs a suite through the whole test step, without EasyBuild."""

    def run(files, major=8, env=None, folder=tmp_path, python=bare_python, **parameters):
        path = path_with_pytest(major)
        variables = {'PATH': f'{folder}/bin:{os.path.dirname(python)}:/usr/bin:/bin', 'PYTHONPATH': path}
        return run_suite(folder, files, python, {**variables, **(env or {})}, **parameters)

    return run
