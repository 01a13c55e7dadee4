"""The Python API, and the examples on its page."""

import re
import sys
from dataclasses import fields

import pytest

import eb_testdeps
from eb_testdeps.eb.easyconfig.easyblocks import profile_of
from eb_testdeps.report.text import record_text
from samples import TWO_GPUS
from support import PASSING, ROOT, execute, write

PAGE = (ROOT / 'docs/api.md').read_text()
EASYBLOCK, OBSERVER, BACKEND, READER = re.findall(r'```python\n(.*?)```', PAGE, re.S)
SOLVER = {
    'toy/__init__.py': 'device = "cpu"',
    'tests/test_a.py': """
        import os, toy
        def test_precision(): assert os.environ['TOY_PRECISION'] == 'double'
        def test_solve(): raise ArithmeticError('did not converge')
        """,
}


@pytest.mark.parametrize('name', [*eb_testdeps.__all__, *(field.name for field in fields(eb_testdeps.Profile))])
def test_each_name_is_on_the_page(name):
    assert re.search(rf'`{name}[`(]', PAGE)


def test_it_needs_no_easybuild():
    shards = str(ROOT / 'tests/released/shards')
    script = f'import sys, eb_testdeps; eb_testdeps.load_record({shards!r}); print(*sys.modules)'
    modules = execute(sys.executable, '-c', script, env={'PYTHONPATH': ROOT / 'resolver'}).out.split()
    assert 'eb_testdeps' in modules
    assert 'easybuild.tools' not in modules


def test_a_file_that_is_no_record_is_named():
    with pytest.raises(eb_testdeps.InputError, match='README.md:1: '):
        eb_testdeps.load_record(ROOT / 'README.md')


def test_a_sites_own_easyblock_and_a_script_that_reads_its_record(site, tmp_path):
    write(tmp_path, {'toy.py': EASYBLOCK})
    path = site.package(SOLVER, easyblock=None, test_paths=['tests'])
    result = site.eb(path, f'--include-easyblocks={tmp_path}/toy.py')
    assert site.record['easyblock'] == 'EB_toy', result.text
    assert site.record['environment']['variables']['TOY_PRECISION'] == 'double'
    assert execute(sys.executable, '-c', READER, site.logs).out.splitlines() == [
        'toy/1.0 failed 1',
        'tests/test_a.py::test_solve ArithmeticError: did not converge the solver needs TOY_PRECISION=double',
        'tests-failed the solver needs TOY_PRECISION=double (a guess)',
    ]


def test_a_sites_own_backend_fails_a_gpu_build_that_computes_on_the_cpu(site, tmp_path):
    easyblock = EASYBLOCK.replace('Profile(', 'Profile(backend=ToyBackend(),') + BACKEND
    write(tmp_path / 'blocks', {'toy.py': easyblock, 'toy_observer.py': OBSERVER})
    path = site.package(SOLVER, easyblock=None, test_paths=['tests'], max_failed_tests=1, test_gpu='require')
    result = site.eb(path, f'--include-easyblocks={tmp_path}/blocks/toy.py', env={'CUDA_VISIBLE_DEVICES': '0'})
    assert 'toy tests FAILED: toy has computed on the CPU\n  fix: check the driver' in result.out, result.text
    assert result.status != 0


def test_a_broken_observer_is_not_passed_over_in_silence(run, tmp_path):
    class Broken(eb_testdeps.Backend):
        observer = write(tmp_path, {'observer.py': 'def observe(): return "gpu"'}) / 'observer.py'
        on_cpu = None

    record = run(PASSING, profile=eb_testdeps.Profile(backend=Broken()), test_paths=['tests'])
    assert record.is_green
    assert "the profile's observer raised TypeError" in record.findings[0].message


def test_a_slip_in_a_profile_is_named():
    class EB_toy:
        @staticmethod
        def test_profile(env, packages):
            return eb_testdeps.Profile(exports=(eb_testdeps.Export('THREADS', 1),))

    with pytest.raises(eb_testdeps.InputError, match=r"of EB_toy: exports\[0\]\['value'\] must be a string"):
        profile_of(EB_toy, {}, [])


@pytest.fixture
def with_observer(run, tmp_path):
    """A function that runs a GPU build's tests in a job with a GPU. The observer returns the given value."""

    def with_observer(answer, **parameters):
        class ToyBackend(eb_testdeps.Backend):
            observer = write(tmp_path, {'observer.py': f'def observe(): return {answer!r}'}) / 'observer.py'

            def on_cpu(self, errors, variables):
                return eb_testdeps.Finding('gpu-unused', 'error', 'on the CPU')

        profile = eb_testdeps.Profile('cuda', backend=ToyBackend())
        return run(PASSING, profile=profile, env={'CUDA_VISIBLE_DEVICES': '0'}, test_paths=['tests'], **parameters)

    return with_observer


def test_an_observer_that_never_answers_is_no_proof(with_observer, tmp_path):
    write(tmp_path, {'bin/nvidia-smi': TWO_GPUS})
    assert 'warning: nothing shows that the tests have used the GPU' in record_text(with_observer(None))


def test_the_cpu_is_known_in_any_case(with_observer):
    assert not with_observer({'platform': 'CPU'}, test_gpu='require').is_green


def test_an_observer_need_not_list_the_devices(with_observer):
    assert '2 tests ran on a GPU' in record_text(with_observer({'platform': 'gpu'}))


def test_a_green_report_says_that_the_gpu_could_not_be_confirmed(with_observer):
    assert "warning: the job's GPUs could not be confirmed" in record_text(with_observer({'platform': 'cpu'}))
