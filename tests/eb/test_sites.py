"""Sites' own set-ups, through the real eb and the real module tool."""

import os
import shutil

import pytest

from eb_testdeps.check.supply.site import site_modules
from samples import GPU_JAX, TWO_GPUS
from support import PASSING, PYTHON, ROOT, Site, codes, execute, outcomes, sdist, write

pytestmark = pytest.mark.xdist_group('sites')
IN_INSTALLATION = """
import os, resource
def test_folder(): assert os.path.isdir('lib/python3.11/site-packages/toy')
def test_stack(): assert resource.getrlimit(resource.RLIMIT_STACK)[0] == 4096 << 10
def test_gateway(): assert os.getenv('GATEWAY') == os.getenv('EXPECTED')
"""
EESSI_HOOKS = (
    'parse pre_build_and_install_loop pre_fetch post_ready pre_prepare post_prepare pre_configure pre_test '
    'pre_single_extension post_single_extension post_postproc pre_module post_module'
).split()
#: What the modules EESSI and EESSI-extend set, apart from paths into their file system.
EESSI_VARIABLES = {
    'EPREFIX': '/',
    'EESSI_EPREFIX': '/',
    'EESSI_VERSION': '2025.06',
    'EESSI_OS_TYPE': 'linux',
    'EESSI_CPU_FAMILY': 'x86_64',
    'EESSI_SOFTWARE_SUBDIR': 'x86_64/amd/zen3',
    'EASYBUILD_SYSROOT': '/',
    'EASYBUILD_UMASK': '022',
    'EASYBUILD_DEBUG': 1,
    'EASYBUILD_STICKY_BIT': 1,
    'EASYBUILD_FILTER_ENV_VARS': 'LD_LIBRARY_PATH',
    'EASYBUILD_LOCAL_VAR_NAMING_CHECK': 'error',
    'EASYBUILD_MODULE_EXTENSIONS': 1,
    'EASYBUILD_PARALLEL_EXTENSIONS_INSTALL': 1,
    'EASYBUILD_PREFER_PYTHON_SEARCH_PATH': 'EBPYTHONPREFIXES',
    'EASYBUILD_READ_ONLY_INSTALLDIR': 1,
    'EASYBUILD_ZIP_LOGS': 'bzip2',
    'EASYBUILD_EXPERIMENTAL': 1,
}


@pytest.fixture(scope='module')
def built(tmp_path_factory, stack):
    """A site with a toy that is tested inside its installation, and a CUDA build of a stand-in for jax."""
    site = Site(tmp_path_factory.mktemp('sites'), stack)
    command = 'cd $EB_PYTHONPACKAGE_TEST_INSTALLDIR && pytest --pyargs toy'
    toy = site.package({'toy/test_a.py': IN_INSTALLATION}, runtest=command, testinstall=True, ulimit=4096)
    project = '[build-system]\nbuild-backend="flit_core.buildapi"\nrequires=[]\n'
    project += '[project]\nname="jax"\nversion="1.0.dev20261225"\ndescription=""'
    files = {**PASSING, 'jax/__init__.py': GPU_JAX, 'pyproject.toml': project}
    jax = site.bundle(files, options={'test_paths': ['tests']}, dependencies=[PYTHON, ('CUDA', '12.1')])
    site.build = site.eb(site.cuda(), toy, jax, env={'CUDA_VISIBLE_DEVICES': ''})
    assert site.build.status == 0, site.build.text
    return site


@pytest.mark.long
def test_a_development_version_is_pointed_out_in_the_build_and_in_the_audit(built):
    message = 'jax is installed as version 1.0.dev20261225, but its easyconfig says 1.0'
    assert f"{message}\n  fix: add 'export JAX_RELEASE=1 && '" in built.build.text
    assert message in built.cli('report', built.installed('jax')).out
    assert ('wrong-version', 'jax') in codes(
        each for each in built.cli('audit', '--installed', '--name=jax', '--format=json').findings if 'package' in each
    )


def test_testing_again_has_the_stack_limit_and_the_test_installation(built, tmp_path):
    before = sorted(built.installed('toy').rglob('*'))
    result = built.cli('test', 'toy/1.0', f'--output={tmp_path}', '--format=json')
    assert outcomes(result.json) == {'test_folder': 'passed', 'test_stack': 'passed', 'test_gateway': 'passed'}
    assert sorted(built.installed('toy').rglob('*')) == before


@pytest.mark.parametrize('is_loaded', [True, False])
def test_a_module_that_opens_the_module_path(built, tmp_path, is_loaded):
    uses = ''.join(f'module use {folder}\n' for folder in built.env['MODULEPATH'].split(':'))
    write(tmp_path, {'init/Stack/2026': f'#%Module\nset root {tmp_path}\nsetenv GATEWAY open\n{uses}'})
    env = {**built.env, 'MODULEPATH': tmp_path / 'init', 'EASYBUILD_PREFIX': tmp_path / 'mine', 'EXPECTED': 'open'}
    tool = os.environ.get('LMOD_CMD') or os.environ['MODULES_CMD']
    script = f'eval "$({tool} bash load Stack/2026)"; exec eb-testdeps "$@"' if is_loaded else 'exec eb-testdeps "$@"'
    tested = execute('bash', '-c', script, '-', 'test', 'toy/1.0', f'--output={tmp_path}/out', env=env)
    assert tested.out.startswith('toy tests passed: 3 passed'), tested.text
    audited = execute('bash', '-c', script, '-', 'audit', '--installed', '--name=toy', '--format=json', env=env)
    assert (audited.json['tested'], audited.findings) == ({'toy/1.0': 'passed'}, [])


def test_hierarchical_names(built, tmp_path):
    top = tmp_path / 'all'
    write(top, {'Core/GCC/13': f'#%Module\nmodule use {top}/Compiler/GCC/13'})
    shutil.copytree(built.folder / 'prefix/modules/all/toy', top / 'Compiler/GCC/13/toy')
    env = {'MODULEPATH': f'{top}/Core:{built.stack}/modules/all', 'EASYBUILD_PREFIX': tmp_path / 'mine'}
    record = built.cli('test', 'toy/1.0', f'--output={tmp_path}/out', '--format=json', env=env).json
    assert (record['module'], record['verdict']) == ('Compiler/GCC/13/toy/1.0', 'passed')


def test_a_hierarchy_that_easybuild_is_not_set_up_for_gives_the_build_dependencies_too(built, tmp_path):
    installation = shutil.copytree(built.installed('toy'), tmp_path / 'toy', symlinks=True)
    (recipe,) = installation.glob('easybuild/*.eb')
    more = "toolchain = {'name': 'GCC', 'version': '13'}\nbuilddependencies = [('helper', '1'), ('absent', '1')]\n"
    recipe.write_text(f'{recipe.read_text()}\n{more}dependencies = []\n')
    (module,) = built.folder.glob('prefix/modules/all/toy/1.0*')
    top, text = tmp_path / 'all', module.read_text().replace(str(built.installed('toy')), str(installation))
    files = {
        'Core/GCC/13': f'#%Module\nmodule use {top}/Compiler/GCC/13',
        'Compiler/GCC/13/helper/1': '#%Module\nmodule load pytest/8.4.2-pypi',
        f'Compiler/GCC/13/toy/{module.name}': text,
    }
    write(top, files)
    env = {'MODULEPATH': f'{top}/Core:{built.stack}/modules/all', 'EASYBUILD_PREFIX': tmp_path / 'mine'}

    record = built.cli('test', 'toy/1.0', f'--output={tmp_path}/out', '--format=json', env=env).json

    assert record['verdict'] == 'passed'
    assert 'these build dependencies could not be loaded: absent/1' in [each['message'] for each in record['findings']]


def test_a_linked_folder_of_modules_is_followed_but_not_in_a_circle(tmp_path):
    write(tmp_path, {'elsewhere/1.0': '#%Module', 'all/other/2': '#%Module'})
    (tmp_path / 'all/toy').symlink_to(tmp_path / 'elsewhere')
    (tmp_path / 'elsewhere/back').symlink_to(tmp_path / 'all')
    assert [module.name for module in site_modules([str(tmp_path / 'all')], {})] == ['other/2', 'toy/1.0']


def test_doctor_proves_each_workers_gpu(built, tmp_path):
    write(tmp_path, {'bin/nvidia-smi': TWO_GPUS})
    env = {'PATH': f'{tmp_path}/bin:{os.environ["PATH"]}', 'CUDA_VISIBLE_DEVICES': '0,1', 'MODE': 'Exclusive_Process'}
    good = built.cli('doctor', '--gpu=jax/1.0', env=env)
    assert good.status == 0, good.text
    assert '  1: NVIDIA A100, 40 GiB, exclusive compute mode' in good.out
    assert '  XLA_PYTHON_CLIENT_ALLOCATOR=platform' in good.out
    assert '2 (2 GPUs in exclusive compute mode)' in good.out
    assert 'worker 1 computes on 1 GPU: A100' in good.out
    assert 'the pass with all GPUs computes on 2 GPUs' in good.out
    bad = built.cli('doctor', '--gpu=jax/1.0', env={**env, 'BROKEN': '0'})
    assert bad.status == 1
    assert 'error: worker 1 computes on the CPU' in bad.out
    assert 'CUDA_ERROR_DEVICE_UNAVAILABLE' in bad.out


@pytest.mark.parametrize(('module', 'message'), [('toy/1.0', 'is no GPU build'), ('jax/1.0', 'this job has no GPU')])
def test_doctor_says_why_there_is_nothing_to_prove(built, module, message):
    result = built.cli('doctor', f'--gpu={module}', env={'CUDA_VISIBLE_DEVICES': ''})
    assert (result.status, message in result.out) == (1, True)


@pytest.mark.long
def test_a_cuda_module_in_the_users_shell_makes_no_gpu_build(built):
    direct = built.package(name='cpu', runtest='pytest')
    through_jax = built.package(name='user', runtest='pytest', dependencies=[PYTHON, ('jax', '1.0')])
    result = built.with_modules('CUDA/12.1', *built.command(direct, through_jax, '--detect-loaded-modules=ignore'))
    assert 'cpu tests passed: 2 passed\n' in result.out, result.text
    assert 'user tests passed: 2 passed (CUDA build, tested without a GPU)\n' in result.out


@pytest.mark.long
def test_an_external_module_a_sysroot_and_try_options(site, tmp_path):
    write(tmp_path, {'modules/vendor/1': f'#%Module\nprepend-path PYTHONPATH {tmp_path}/lib', 'lib/vendorlib.py': ''})
    files = {'tests/test_a.py': 'import vendorlib\ndef test_a(): pass'}
    path = site.package(files, test_paths=['tests'], dependencies=[PYTHON, ('vendor/1', 'EXTERNAL_MODULE')])
    assert not codes(site.cli('check', path, '--format=json').findings, 'error')
    options = ['--sysroot=/', '--try-toolchain=system,system', '--try-amend=versionsuffix=-tried']
    env = {'MODULEPATH': f'{site.env["MODULEPATH"]}:{tmp_path}/modules'}
    result = site.eb(path, *options, env=env)
    assert 'toy tests passed: 1 passed' in result.out, result.text
    assert site.cli('test', 'toy/1.0-tried', env=env).out.startswith('toy tests passed: 1 passed')


@pytest.mark.long
def test_each_python_of_multi_deps_has_its_record(site):
    python = (ROOT / 'easyconfigs/p/Python/Python-3.11-pypi.eb').read_text()
    write(site.recipes, {'Python-3.11-other.eb': python.replace("'-pypi'", "'-other'")})
    pythons = {'Python': ['3.11-pypi', '3.11-other']}
    pytest_path = site.stack / 'software/pytest/8.4.2-pypi/lib/python3.11/site-packages'
    path = site.package(
        runtest='python -m pytest tests',
        test_env={'PYTHONPATH': str(pytest_path)},
        multi_deps=pythons,
        sanity_check_paths={'files': [], 'dirs': ['lib']},
        dependencies=[],
        builddependencies=[],
    )
    result = site.eb(site.recipes / 'Python-3.11-other.eb', path)
    assert result.status == 0, result.text
    assert result.out.count('toy tests passed: 2 passed') == 2
    assert len(list(site.installed('toy').glob('easybuild/testdeps-report*.json'))) == 2


@pytest.mark.long
def test_a_build_under_bwrap_is_tested_and_finished_behind_the_same_mounts(site):
    if not shutil.which('bwrap') or execute('bwrap', '--dev-bind', '/', '/', 'true').status:
        pytest.skip('needs bwrap, and the right to use it')
    sdist(site.sources, 'first', {})
    files = {'tests/test_a.py': 'import first, os\ndef test_a(): assert os.path.exists(os.environ["SIGN"])'}
    site.env['SIGN'] = site.folder / 'sign'
    path = site.bundle(files, 'toy', {'runtest': 'pytest tests'}, before=[('first', '1.0')])
    assert site.eb(path, '--use-entrypoints', '--experimental', '--bwrap').status
    site.env['SIGN'].touch()

    tested = site.cli('test', path)
    finished = site.cli('finish', path)

    assert tested.out.startswith('toy tests passed: 1 passed'), tested.text
    assert finished.status == 0, finished.text
    assert not list(site.installed('toy').iterdir())
    assert list(site.folder.glob('prefix/*/software/toy/1.0/lib/*/site-packages/toy'))


def test_a_site_that_is_set_up_as_eessi_is(site, tmp_path):
    """Its hooks file has each of EESSI's hooks, and all of them need its variables. The job gets none from Slurm."""
    hooks = ''.join(f'def {name}_hook(*args, **kwargs): seen({name!r})\n' for name in EESSI_HOOKS)
    hooks += (
        'import os\ndef seen(name): print("hook", name, os.environ["EPREFIX"], os.environ["EESSI_SOFTWARE_SUBDIR"])\n'
    )
    job = 'while [ $# -gt 1 ]; do shift; done; env -i HOME=$HOME SLURM_ARRAY_TASK_ID=1 $1 >&2; echo 7'
    write(tmp_path, {'eb_hooks.py': hooks, 'bin/sbatch': f'#!/bin/bash\n{job}\n'})
    site.env.update(EESSI_VARIABLES, EASYBUILD_HOOKS=tmp_path / 'eb_hooks.py', EASYBUILD_USE_ENTRYPOINTS=1)
    files = {'tests/test_a.py': 'import os\ndef test_a(): assert os.environ["EPREFIX"] and os.environ["EESSI_VERSION"]'}
    path = site.bundle(files, 'toy', {'runtest': 'pytest tests'})

    built = site.eb(path)
    site.cli('test', path, '--slurm', '--no-wait', '--output=out', env={'PATH': f'{tmp_path}/bin:{os.environ["PATH"]}'})

    assert 'toy tests passed: 1 passed' in built.out, built.text
    assert [name for name in EESSI_HOOKS if f'hook {name} ' not in built.out] == []
    assert site.cli('report', 'out').out.startswith('toy tests passed: 1 passed')
