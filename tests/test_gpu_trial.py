"""`make gpu-kit` and `make test-gpu`, with a real jax on the CPU, and with stand-ins for GPUs."""

import json
import re
import shutil
import sys

import pytest

from gpu_stand_ins import node_with_two_gpus
from support import ROOT, execute, succeed, write

ON_CPU = {'detection', 'exports', 'doctor --gpu', 'CPU before the tests'}
PARTS = 11


@pytest.fixture(scope='module')
def kit(work, tmp_path_factory):
    """A kit that has been moved since it was packed."""
    if not any(map(shutil.which, ('micromamba', 'mamba', 'conda'))):
        pytest.skip('needs micromamba, mamba or conda')
    folder = tmp_path_factory.mktemp('kit')
    succeed('make', 'gpu-kit', f'KIT={folder}/packed', f'WORK={work}', f'PYTHON={sys.executable}', cwd=ROOT)
    return (folder / 'packed').rename(folder / 'moved')


@pytest.fixture
def on_two_gpus(kit, tmp_path, bare_python, packages):
    def on_two_gpus(**env):
        node = node_with_two_gpus(tmp_path / 'node', packages('numpy'))
        return execute('make', 'test-gpu', f'PYTHON={bare_python}', f'OUT={tmp_path}/out', cwd=kit, env={**node, **env})

    return on_two_gpus


def parts_that(result, word):
    return set(re.findall(rf'^{word} +(.+?): ', result.out, re.M))


@pytest.mark.xdist_group('jax')
def test_without_a_gpu_it_runs_on_the_cpu_and_says_what_it_left_out(jax_stack, site, kit, tmp_path):
    site.env['CUDA_VISIBLE_DEVICES'] = ''
    output = tmp_path / 'out'
    make = ['make', '-s', '-C', ROOT, 'test-gpu', f'KIT={kit}', 'PYTHON=python', f'OUT={output}']
    result = site.with_modules('jax/0.10.2-pypi', *make)

    assert result.status == 0, result.text
    assert parts_that(result, 'passed') == ON_CPU
    assert len(parts_that(result, 'left out')) == PARTS - len(ON_CPU)
    assert (output / 'summary.txt').read_text() == result.out
    assert json.loads((output / 'seen.json').read_text())['green']['record']['environment']['backend'] == 'cpu'
    assert sum(path.stat().st_size for path in kit.rglob('*')) < 50e6


@pytest.mark.parametrize(
    ('output', 'scratch', 'said'), [('jax.py', 'tmp', 'File exists'), ('out', 'my tmp', 'set another TMPDIR')]
)
def test_a_folder_that_it_cannot_use_is_refused_in_one_line(tmp_path, output, scratch, said):
    shutil.copytree(ROOT / 'trial', tmp_path / 'trial')
    write(tmp_path, {'commit': '', 'jax.py': '', f'{scratch}/file': ''})
    env = {'PYTHONPATH': tmp_path, 'TMPDIR': tmp_path / scratch}

    result = execute(sys.executable, 'trial', output, cwd=tmp_path, env=env)

    (line,) = result.err.splitlines()
    assert said in line


@pytest.mark.long
def test_with_two_gpus_each_part_passes(on_two_gpus):
    result = on_two_gpus(XLA_PYTHON_CLIENT_PREALLOCATE='true')
    assert result.status == 0, result.text
    assert len(parts_that(result, 'passed')) == PARTS
    assert 'unset for the trial: XLA_PYTHON_CLIENT_PREALLOCATE' in result.out


@pytest.mark.long
def test_with_one_gpu_one_part_is_left_out(on_two_gpus):
    result = on_two_gpus(CUDA_VISIBLE_DEVICES='1')
    assert result.status == 0, result.text
    assert parts_that(result, 'left out') == {'all GPUs together'}


@pytest.mark.long
def test_without_us_each_part_fails(on_two_gpus):
    result = on_two_gpus(EB_TESTDEPS_MODE='off')
    assert result.status != 0
    assert len(parts_that(result, 'FAILED')) == PARTS


@pytest.mark.long
def test_without_our_exports_and_verdict_their_parts_fail(on_two_gpus):
    result = on_two_gpus(EB_TESTDEPS_MODE='report')
    exports = {'exports', 'XLA_PYTHON_CLIENT_ALLOCATOR', 'NVIDIA_TF32_OVERRIDE', 'XLA_FLAGS'}
    red_builds = {'CPU before the tests', 'CPU in a test', 'out of GPU memory'}
    assert parts_that(result, 'FAILED') >= exports | red_builds, result.text
    assert 'detection' in parts_that(result, 'passed')
