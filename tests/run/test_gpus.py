"""What each process gets of the job's GPUs. nvidia-smi and jax's CUDA backend are stand-ins."""

from functools import partial

import pytest

from eb_testdeps import GIB, Profile
from eb_testdeps.jax.backend import JaxBackend
from eb_testdeps.jax.profile import profile_named
from eb_testdeps.model.hints import hints_for
from eb_testdeps.report.text import record_text
from eb_testdeps.retest.merge import merge
from eb_testdeps.retest.resume import resume_from
from eb_testdeps.run.machine.gpus import find_gpus
from eb_testdeps.run.machine.workers import Resources, size_workers
from eb_testdeps.shell.translate import translate
from samples import FLAKY, GPU_JAX, TWO_GPUS
from support import FIRST_TIME, UPSTREAM, codes, outcomes, write

JAX = Profile('cuda', worker_gpu_memory=3 * GIB, verify_jax_backend=True, cpu_only={'JAX_PLATFORMS': 'cpu'})
FIVE = 'import jax, pytest\n@pytest.mark.parametrize("n", range(5))\ndef test_n(n): pass\n'
MULTI = {
    'pytest.ini': '[pytest]\nmarkers = multiaccelerator',
    'tests/test_a.py': """
        import jax, pytest
        def test_one(): assert len(jax.local_devices()) == 1
        def test_asks():
            if len(jax.local_devices()) < 2: pytest.skip('Test requires >= 2 devices.')
        def test_asks_too_much():
            if len(jax.local_devices()) < 4: pytest.skip('requires at least four devices')
        @pytest.mark.multiaccelerator
        def test_marked(): assert len(jax.local_devices()) == 2
        """,
    'tests/test_file.py': """
        import jax, pytest
        if len(jax.local_devices()) < 2: pytest.skip('needs 2 GPUs', allow_module_level=True)
        def test_in_file(): pass
        """,
}
WITH_TWO = {
    'test_one': 'passed',
    'test_asks': 'passed',
    'test_asks_too_much': 'skipped',
    'test_marked': 'passed',
    'test_in_file': 'passed',
}


@pytest.fixture
def on_gpus(run, tmp_path, path_with_pytest):
    def on_gpus(files, env=None, **parameters):
        write(tmp_path, {'bin/nvidia-smi': TWO_GPUS, 'site/jax.py': GPU_JAX})
        variables = {'CUDA_VISIBLE_DEVICES': '0,1', 'PYTHONPATH': f'{tmp_path}/site:{path_with_pytest()}'}
        return run(files, env={**variables, **(env or {})}, profile=JAX, **parameters)

    return on_gpus


def test_a_worker_that_falls_back_to_the_cpu_fails_the_step(on_gpus):
    files = {'tests/test_a.py': FIVE, 'tests/test_b.py': FIVE}
    record = on_gpus(files, {'BROKEN': '1'}, test_paths=['tests'], test_workers=2, testopts='--dist loadfile')
    lines = record_text(record).splitlines()
    assert lines[0].startswith('toy tests FAILED: for 5 of 10 tests, the job has a GPU, but this GPU build of jax runs')
    assert 'jax says: CUDA_ERROR_DEVICE_UNAVAILABLE (CUDA build, partly tested without a GPU)' in lines[0]
    assert sorted((each['backend'], each['tests']) for each in record.environment['processes']) == [
        ('cpu', 5),
        ('gpu', 5),
    ]


def test_so_does_one_call_of_a_shell_string(on_gpus):
    command = 'pytest tests && CUDA_VISIBLE_DEVICES=1 pytest tests'
    record = on_gpus({'tests/test_a.py': FIVE}, {'BROKEN': '1'}, runtest=command)
    assert codes(record.findings, 'error') == [('gpu-unused', None)]


@pytest.mark.parametrize(
    'parameters',
    [
        {'runtest': 'pytest tests && JAX_PLATFORMS=cpu pytest tests'},
        {'runtest': 'CUDA_VISIBLE_DEVICES= pytest tests && pytest tests'},
        {'test_paths': ['tests'], 'test_groups': {'cpu': {'env': {'JAX_PLATFORMS': 'cpu'}}}},
    ],
)
def test_a_part_that_the_recipe_sends_to_the_cpu_is_no_fault(on_gpus, parameters):
    record = on_gpus({'tests/test_a.py': FIVE}, **parameters)
    assert record.is_green
    assert not record.lacked_gpu
    assert '5 tests ran on the CPU' in record_text(record)


def test_the_users_shell_is_not_the_recipe(on_gpus):
    record = on_gpus({'tests/test_a.py': FIVE}, {'JAX_PLATFORMS': 'cpu'}, runtest='timeout 99 env -C . pytest tests')
    assert codes(record.findings, 'error') == [('gpu-unused', None)]
    assert record.main_error.fix.startswith('find what sets JAX_PLATFORMS=cpu')


def test_a_retried_test_counts_once_among_those_that_ran_on_a_gpu(on_gpus):
    record = on_gpus({'tests/test_a.py': 'import jax\n' + FLAKY}, test_paths=['tests'], test_retries=1)
    assert '  1 test ran on 1 GPU' in record_text(record).splitlines()


@pytest.mark.parametrize('workers', [1, 2])
def test_tests_that_need_several_gpus_run_with_all(on_gpus, workers):
    record = on_gpus(MULTI, test_paths=['tests'], test_workers=workers)
    assert outcomes(record) == WITH_TWO
    assert record.is_green
    assert '  1 test ran on 1 GPU, 4 tests ran on 2 GPUs' in record_text(record).splitlines()


def test_with_one_gpu_there_is_no_such_pass(on_gpus):
    record = on_gpus(MULTI, {'CUDA_VISIBLE_DEVICES': '1'}, test_paths=['tests'], testopts='-m "not multiaccelerator"')
    assert [run['purpose'] for run in record.runs] == ['main']
    assert outcomes(record)['test_asks'] == 'skipped'


def test_crashes_retries_and_isolation_keep_all_gpus(on_gpus):
    source = """
import jax
pytestmark = pytest.mark.multiaccelerator
def test_crashes(): os.abort()
def test_flaky(): assert not first_time('f') and len(jax.local_devices()) == 2
def test_alone(): assert len(jax.local_devices()) == 2
"""
    files = {'pytest.ini': MULTI['pytest.ini'], 'tests/test_a.py': FIRST_TIME + source}
    record = on_gpus(files, test_paths=['tests'], test_retries=1, isolated_tests=['tests/test_a.py::test_alone'])
    assert outcomes(record) == {'test_crashes': 'crashed', 'test_flaky': 'flaky', 'test_alone': 'passed'}
    assert codes(record.findings, 'error') == [('tests-failed', None)]


def test_upstreams_cuda_recipe_keeps_its_multi_gpu_tests_when_it_is_converted(on_gpus):
    (path,) = UPSTREAM.glob('j/jax/jax-0.7.0-*-CUDA-*.eb')
    names = {}
    exec(
        ''.join(line for line in path.read_text().splitlines(True) if line.startswith(('_fail', '_pre', '_run'))), names
    )
    parameters = translate(names['_runtest_cmd'].replace('%(parallel)s', '2'))
    assert outcomes(on_gpus(MULTI, {'CUDA_HOME': '/cuda'}, **parameters)) == WITH_TWO


@pytest.mark.parametrize(
    ('env', 'workers'),
    [
        ({'XLA_PYTHON_CLIENT_ALLOCATOR': 'platform'}, 13),
        ({'XLA_PYTHON_CLIENT_PREALLOCATE': 'false'}, 13),
        ({'XLA_PYTHON_CLIENT_ALLOCATOR': 'platform', 'MODE': 'Exclusive_Process'}, 1),
        ({'XLA_PYTHON_CLIENT_PREALLOCATE': 'true'}, 1),
        ({'XLA_PYTHON_CLIENT_ALLOCATOR': 'bfc'}, 1),
        ({'XLA_PYTHON_CLIENT_MEM_FRACTION': '.2'}, 4),
        ({'XLA_CLIENT_MEM_FRACTION': '0.01'}, 13),
    ],
)
def test_workers_for_one_gpu_of_40_gib(tmp_path, env, workers):
    write(tmp_path, {'bin/nvidia-smi': TWO_GPUS})
    gpus = find_gpus({'PATH': f'{tmp_path}/bin:/bin:/usr/bin', 'CUDA_VISIBLE_DEVICES': '0', **env}).devices
    resources = Resources(16, range(16), 500 * GIB, gpus=gpus, gpu_share=JaxBackend().gpu_share(env))
    assert size_workers(resources, JAX).count == workers
    assert f'there is room for only {workers} (1 GPU' in size_workers(resources, JAX, 16, 'as it says').reasoning


def resuming(record):
    return {'options': {'resume': partial(resume_from, record)}, 'test_paths': ['tests']}


def test_a_resumed_run_with_more_gpus_takes_over_no_skip(on_gpus):
    first = on_gpus(MULTI, {'CUDA_VISIBLE_DEVICES': '0'}, test_paths=['tests'])
    record = on_gpus({}, **resuming(first))
    assert outcomes(record) == WITH_TWO
    assert 'had 1 x NVIDIA A100, and this one has 2 x NVIDIA A100' in record_text(record)


def test_a_resumed_run_takes_over_nothing_from_shards_of_which_one_had_no_gpu(on_gpus):
    def shard(number, gpus):
        first = {'scope': {'shard': number, 'of': 2, 'split': 'x'}}
        return str(number), on_gpus(files, {'CUDA_VISIBLE_DEVICES': gpus}, record=first, test_paths=['tests'])

    files = {'tests/test_a.py': FIVE}
    record = on_gpus({}, **resuming(merge([shard(1, '0,1'), shard(2, '')])))
    assert ('not-resumed', None) in codes(record.findings)
    assert not record.lacked_gpu


def test_a_resumed_run_with_nothing_left_still_says_that_it_had_no_gpu(on_gpus):
    none = {'CUDA_VISIBLE_DEVICES': ''}
    record = on_gpus({}, none, **resuming(on_gpus({'tests/test_a.py': FIVE}, none, test_paths=['tests'])))
    assert not record.runs
    first, second = record_text(record).splitlines()[:2]
    assert first == 'toy tests passed: 5 passed (CUDA build, tested without a GPU)'
    assert second.startswith('  backend cpu')


def test_a_test_that_exists_only_with_all_gpus_runs_too(on_gpus):
    source = """
        import jax, pytest
        def test_one(): assert len(jax.local_devices()) == 1
        @pytest.mark.multiaccelerator
        @pytest.mark.parametrize('device', range(len(jax.local_devices())))
        def test_each(device): assert device == 0
        """
    record = on_gpus({'pytest.ini': MULTI['pytest.ini'], 'tests/test_a.py': source}, test_paths=['tests'])
    assert outcomes(record) == {'test_one': 'passed', 'test_each[0]': 'passed', 'test_each[1]': 'failed'}


def test_so_does_one_in_a_file_that_has_no_other_such_test(on_gpus):
    source = """
        import jax
        def test_one(): assert len(jax.local_devices()) == 1
        if len(jax.local_devices()) > 1:
            def test_both(): assert False
        """
    record = on_gpus({'tests/test_a.py': source}, test_paths=['tests'])
    assert outcomes(record) == {'test_one': 'passed', 'test_both': 'failed'}


def test_a_marked_test_may_have_another_id_with_all_gpus(on_gpus):
    source = """
        import jax, pytest
        @pytest.mark.multiaccelerator
        @pytest.mark.parametrize('devices', [len(jax.local_devices())])
        def test_mesh(devices): pass
        """
    record = on_gpus({'pytest.ini': MULTI['pytest.ini'], 'tests/test_a.py': source}, test_paths=['tests'])
    assert outcomes(record) == {'test_mesh[2]': 'passed'}
    assert record.verdict == 'passed'


def test_a_skip_may_ask_for_several_gpus_in_the_singular(on_gpus):
    source = """
        import jax, pytest
        @pytest.mark.parametrize('reason', ['more than one GPU', 'more >1 device.', 'a second device', 'not on GPU'])
        def test(reason):
            if len(jax.local_devices()) < 2: pytest.skip(reason)
        """
    record = on_gpus({'tests/test_a.py': source}, test_paths=['tests'])
    assert [test.message for test in record.having('skipped')] == ['not on GPU']


@pytest.mark.parametrize(('main', 'group'), [('cpu', 'cuda'), ('cuda', 'cpu')])
def test_each_group_has_the_rules_and_the_gpus_of_its_own_device(on_gpus, main, group):
    source = """
        import jax, pytest
        def test_cpu_only(): assert jax.default_backend() == 'cpu'
        @pytest.mark.multiaccelerator
        def test_gpus_only(): assert len(jax.local_devices()) == 2
        """
    record = on_gpus(
        {'pytest.ini': MULTI['pytest.ini'], 'tests/test_a.py': source},
        test_paths=['tests'],
        test_env={'JAX_PLATFORMS': main},
        test_groups={'other': {'env': {'JAX_PLATFORMS': group}}},
        deselected_tests={'glob:*cpu_only': {'device': 'gpu'}, 'glob:*gpus_only': {'device': 'cpu'}},
    )
    assert record.is_green, record_text(record)
    assert (record.counts['passed'], record.counts['deselected']) == (2, 2)


@pytest.mark.parametrize(
    'error',
    [
        'Out of memory while trying to allocate 80.00GiB.',
        'Failed to allocate request for 80.00GiB (85899345920B) on device ordinal 0',
    ],
)
def test_each_of_xlas_allocators_gets_the_hint_at_memory(error):
    (hint,) = hints_for(f'JaxRuntimeError: RESOURCE_EXHAUSTED: {error}', profile_named('jax').hints)
    assert hint.startswith('XLA reports that it is out of memory')
