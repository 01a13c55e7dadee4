"""What the tests share: source trees, a site with the real eb, and the commands."""

import fcntl
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

from eb_testdeps.jax.profile import with_jax_knowledge
from eb_testdeps.model.parameters import PARAMETERS, read_settings
from eb_testdeps.model.profile import Profile
from eb_testdeps.record.model import Record
from eb_testdeps.run.job import Console, Job, RunOptions, Runtime, Software
from eb_testdeps.run.progress import Progress
from eb_testdeps.run.step import run_job
from forked import can_fork, run_forked

ROOT = Path(__file__).resolve().parent.parent
UPSTREAM = Path(sys.prefix, 'easybuild/easyconfigs')
PYTHON, ABSL, XDIST = ('Python', '3.11', '-pypi'), ('absl-py', '2.4.0', '-pypi'), ('pytest-xdist', '3.8.0', '-pypi')
PASSING = {'tests/test_a.py': 'def test_one(): pass\ndef test_two(): pass\n'}
#: For the top of a test file: `first_time('x')` is true once.
FIRST_TIME = """
import os, signal, sys, time
import pytest
def first_time(name):
    try:
        os.mkdir(os.path.join(os.path.dirname(__file__), name + '.seen'))
    except FileExistsError:
        return False
    return True
"""
#: The same, for a file that needs it in one place only.
ONCE = FIRST_TIME + 'def once(): return first_time("once")\n'


def once(target, make, lock=None, stamp=''):
    """Make something once, for all workers, and for all later runs with the same stamp."""
    done = Path(f'{target}.done')

    def is_done():
        return done.exists() and done.read_text() == stamp

    if not is_done():
        with open(lock or f'{target}.lock', 'w') as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if not is_done():
                make()
                done.write_text(stamp)


def seeds(in_ci, in_all):
    """The parameters of a seeded test. `make test` runs the first few, and `make test-long` the rest."""
    return [pytest.param(seed, marks=[] if seed < in_ci else [pytest.mark.long]) for seed in range(in_all)]


def first_in_ci(first, *others):
    """The parameters of a slow test. `make test` runs the first, and `make test-long` the others."""
    rows = [values if isinstance(values, tuple) else (values,) for values in others]
    return [first, *(pytest.param(*values, marks=pytest.mark.long) for values in rows)]


def write(folder, files):
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).lstrip('\n').encode())
        if path.parent.name == 'bin':
            path.chmod(0o755)
    return Path(folder)


def outcomes(record):
    tests = record['tests'] if isinstance(record, dict) else map(vars, record.tests)
    return {test['id'].rpartition('::')[2]: test['outcome'] for test in tests}


def codes(findings, severity=None):
    listed = [finding if isinstance(finding, dict) else vars(finding) for finding in findings]
    pairs = [(f['code'], f.get('package')) for f in listed if severity in (None, f['severity'])]
    return sorted(pairs, key=lambda pair: (pair[0], pair[1] or ''))


def our_parameters_in(text):
    return [name for name in PARAMETERS if re.search(rf'\b{name}\b', text)]


def pytest_command(folder, python):
    """Make `bin/pytest`, for a Python that has pytest only on its path."""
    write(folder, {'bin/pytest': f'#!{python}\nimport sys, pytest\nsys.exit(pytest.main())\n'})


def run_suite(folder, files, python, env, profile=None, record=None, runtime=None, options=None, **parameters):
    """`record`, `runtime` and `options` have further fields for the job's record, its runtime and its RunOptions."""
    root = write(folder / 'source', files)
    pytest_command(folder, python)
    job = Job(
        Record('toy', ledger=tempfile.mkdtemp(dir=folder), **(record or {})),
        Software('toy', with_jax_knowledge(profile or Profile())),
        Runtime(python, env, **(runtime or {})),
        read_settings(parameters, python),
        str(root),
    )
    console = Console(
        print, Progress(io.StringIO(), print), lambda record: record.save(folder / 'testdeps-report.json')
    )
    return run_job(job, console, RunOptions(**(options or {})))[0]


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)

    @property
    def findings(self):
        return self.json['findings']


def environment_with(changes):
    """None unsets a variable."""
    return {name: str(value) for name, value in {**os.environ, **(changes or {})}.items() if value is not None}


def execute(*argv, env=None, **options):
    variables = environment_with(env)
    done = subprocess.run(list(map(str, argv)), capture_output=True, errors='replace', env=variables, **options)
    return Result(done.returncode, done.stdout, done.stderr)


def succeed(*argv, **options):
    result = execute(*argv, **options)
    assert result.status == 0, result.text
    return result


def cli(*arguments, env=None, cwd='.', **options):
    """The command, from the checkout."""
    if not options and can_fork(env or {}):
        result = Result(*run_forked(list(map(str, arguments)), environment_with(env), os.path.abspath(cwd)))
    else:
        start = f'import sys, runpy; sys.path.insert(0, {str(ROOT / "resolver")!r}); '
        start += 'runpy.run_module("eb_testdeps", run_name="__main__")'
        result = execute(sys.executable, '-c', start, *arguments, env=env, cwd=cwd, **options)
    assert 'Traceback' not in result.err, result.err
    return result


def sdist(folder, name, files, version='1.0'):
    """A source archive that installs in a moment."""
    module = name.replace('-', '_')
    project = {
        'pyproject.toml': f"""
            [build-system]
            build-backend = "flit_core.buildapi"
            requires = []
            [project]
            name = "{name}"
            version = "{version}"
            description = ""
            """,
        f'{module}/__init__.py': f'__version__ = {version!r}\n',
    }
    with tempfile.TemporaryDirectory() as scratch:
        top = write(Path(scratch, f'{name}-{version}'), {**project, **files})
        Path(folder).mkdir(parents=True, exist_ok=True)
        with tarfile.open(Path(folder, f'{name}-{version}.tar.gz'), 'w:gz') as archive:
            archive.add(top, top.name)
    return Path(folder, f'{name}-{version}.tar.gz')


def easyconfig(folder, name, version='1.0', toolchain=('system', 'system'), **parameters):
    values = {'name': name, 'version': version, 'homepage': 'https://example.org', 'description': name, **parameters}
    values['toolchain'] = dict(zip(('name', 'version'), toolchain))
    middle = '' if toolchain[0] == 'system' else '-' + '-'.join(toolchain)
    file = f'{name}-{version}{middle}{parameters.get("versionsuffix", "")}.eb'
    text = ''.join(f'{key} = {value!r}\n' for key, value in values.items() if value is not None)
    return write(folder, {file: text}) / file


class Site:
    """An empty installation prefix on top of the shared stack."""

    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        self.sources, self.recipes, self.logs = folder / 'sources', folder / 'recipes', folder / 'logs'
        self.env = {
            'EASYBUILD_PREFIX': folder / 'prefix',
            'EASYBUILD_SOURCEPATH': f'{self.sources}:{stack}/sources',
            'EASYBUILD_ROBOT_PATHS': f'{self.recipes}:{ROOT}/easyconfigs',
            'MODULEPATH': f'{folder}/prefix/modules/all:{stack}/modules/all',
            'TMPDIR': folder / 'tmp',
            # These make a small build a third cheaper. The sanity check runs only after `with_sanity_check`, pytest
            # starts no workers unless a test asks for them, and importing distutils does not import setuptools.
            'EASYBUILD_SKIP_SANITY_CHECK': 1,
            'EASYBUILD_PARALLEL': 1,
            'SETUPTOOLS_USE_DISTUTILS': 'stdlib',
        }
        for path in (self.recipes, folder / 'tmp'):
            path.mkdir(parents=True)

    def with_sanity_check(self):
        self.env.pop('EASYBUILD_SKIP_SANITY_CHECK', None)
        return self

    def package(self, files=PASSING, name='toy', **parameters):
        defaults = {'easyblock': 'PytestPackage', 'dependencies': [PYTHON], 'builddependencies': [XDIST]}
        source = sdist(self.sources, name, files).name
        return easyconfig(self.recipes, name, sources=[source], **{**defaults, 'sanity_pip_check': False, **parameters})

    def bundle(self, files=PASSING, name='jax', options=None, before=(), **parameters):
        """By default in the shape of upstream's jax, with a stand-in of that name."""
        defaults = {'easyblock': 'PythonBundle', 'dependencies': [PYTHON], 'builddependencies': [XDIST]}
        sdist(self.sources, name, files)
        extensions = [*before, (name, '1.0', options or {})]
        return easyconfig(
            self.recipes, name, exts_list=extensions, **{**defaults, 'sanity_pip_check': False, **parameters}
        )

    def library(self, version):
        """Install the module `lib`, whose Python package has that `VERSION`."""

        def recipe(site):
            source = sdist(site.sources, 'lib', {'lib/__init__.py': f'VERSION = {version!r}\n'}, version).name
            parameters = {'easyblock': 'PythonPackage', 'dependencies': [PYTHON], 'sanity_pip_check': False}
            return easyconfig(site.recipes, 'lib', version, sources=[source], **parameters)

        recipe(self)
        self._copy_shared_build('lib', version, recipe)

    def installed_toy(self, files=PASSING, **parameters):
        """Install toy with these tests and test parameters, as --skip-test-step would.

        All tests share one build of it, so neither the package's own files nor its runtime dependencies can differ.
        """
        self._copy_shared_build('toy', '1.0', lambda site: site.package(easyblock='PythonPackage'))
        shutil.rmtree(self.installed('toy') / 'easybuild/reprod')
        shutil.copy(self.package(files, **parameters), self.installed('toy') / 'easybuild')

    def _copy_shared_build(self, name, version, recipe):
        """`recipe` writes the easyconfig into a site. eb builds that once, and each test gets a copy."""
        folder = self.stack.with_name(f'shared-{name}-{version}')

        def build():
            shutil.rmtree(folder, ignore_errors=True)
            site = Site(folder, self.stack)
            result = site.eb(recipe(site))
            assert result.status == 0, result.text

        once(folder, build)
        installation = f'prefix/software/{name}/{version}'
        shutil.copytree(folder / installation, self.folder / installation, symlinks=True)
        (module,) = folder.glob(f'prefix/modules/all/{name}/{version}*')
        write(self.folder, {module.relative_to(folder): module.read_text().replace(str(folder), str(self.folder))})

    def built_by_make(self, files, hooks='', **parameters):
        """The arguments for eb. Left to itself, ConfigureMake would download a config.guess."""
        files = {**files, 'Makefile': 'all install:\n\ttrue\n'}
        parameters = {'skipsteps': ['configure', 'sanitycheck'], 'sanity_pip_check': None, **parameters}
        write(self.folder, {'hooks.py': f'def pre_fetch_hook(self): self.obtain_config_guess = str\n{hooks}'})
        path = self.package(files, easyblock='ConfigureMake', **parameters)
        return path, '--use-entrypoints', f'--hooks={self.folder}/hooks.py'

    def cuda(self):
        """A stand-in for the toolkit. EasyBuild's sanity check wants a cuobjdump."""
        tool = 'mkdir -p %(installdir)s/bin && ln -s /bin/true %(installdir)s/bin/cuobjdump'
        return easyconfig(self.recipes, 'CUDA', '12.1', easyblock='Bundle', postinstallcmds=[tool])

    def command(self, *arguments, eb='eb'):
        shutil.rmtree(self.logs, ignore_errors=True)
        return [eb, '--rebuild', '--disable-rpath', '--disable-cleanup-tmpdir', f'--tmp-logdir={self.logs}', *arguments]

    def eb(self, *arguments, env=None, eb='eb'):
        return execute(*self.command(*arguments, eb=eb), env={**self.env, **(env or {})}, cwd=self.folder)

    def cli(self, *arguments, env=None):
        return cli(*arguments, env={**self.env, **(env or {})}, cwd=self.folder)

    def with_modules(self, modules, *argv):
        tool = os.environ.get('LMOD_CMD') or os.environ['MODULES_CMD']
        script = f'eval "$({tool} bash load {modules})" && exec "$@"'
        return execute('bash', '-c', script, '-', *argv, env=self.env, cwd=self.folder)

    def installed(self, name):
        return self.folder / f'prefix/software/{name}/1.0'

    @property
    def record(self):
        return json.loads((self.logs / 'testdeps-report.json').read_text())

    @property
    def log(self):
        """Of the last build, if it failed."""
        return max(self.logs.glob('easybuild-*-*.*.log'), key=os.path.getsize)
