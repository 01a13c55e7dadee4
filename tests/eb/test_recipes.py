"""The shipped easyconfigs, with real jax."""

import hashlib
import json
import sys

import pytest

from support import ROOT, UPSTREAM, codes, execute, write

pytestmark = pytest.mark.xdist_group('jax')
RECIPES = sorted(ROOT.glob('easyconfigs/*/*/*-pypi*.eb'))


def record_of(stack, software):
    return json.loads(next(stack.glob(f'software/{software}/*-pypi/easybuild/testdeps-report.json')).read_text())


@pytest.mark.long
def test_jax_with_all_its_doctests(build):
    record = record_of(build('jax-0.10.2-pypi.eb', anew=True), 'jax')
    assert record['verdict'] == 'passed'
    assert record['counts']['passed'] >= 150
    assert not codes(record['findings'], 'warning')


def test_jax(jax_stack):
    record = record_of(jax_stack, 'jax')
    assert record['verdict'] == 'passed'
    assert not codes(record['findings'], 'warning')
    assert record['environment']['backend'] == 'cpu' and 'site-packages' in record['environment']['imported']['path']
    assert {
        'id': 'tests/acceptance_test.py::BackendTest::test_two_processes_form_a_cluster',
        'outcome': 'passed',
    }.items() <= next(test for test in record['tests'] if 'two_processes' in test['id']).items()


@pytest.mark.long
def test_optax(jax_stack, build):
    record = record_of(build('optax-0.2.9-pypi.eb', anew=True), 'optax')
    assert record['verdict'] == 'passed' and record['counts']['passed'] >= 90


def test_a_gpu_build_of_jax_on_the_cpu_fails_with_jaxs_own_reason(site, jax_stack, tmp_path):
    """The real jax, on a node whose nvidia-smi shows a GPU that jax cannot use."""
    write(tmp_path, {'bin/nvidia-smi': '#!/bin/sh\necho "GPU 0: NVIDIA A100 (UUID: GPU-aaaa)"\n'})
    script = f"""
import os, sys
sys.path[:0] = [{str(ROOT / 'resolver')!r}, {str(ROOT / 'tests')!r}]
from pathlib import Path
from support import run_suite
from eb_testdeps.model.profile import Profile
env = {{**os.environ, 'PATH': '{tmp_path}/bin:' + os.environ['PATH']}}
files = {{'tests/test_a.py': 'import jax\\ndef test_a(): jax.devices()'}}
python, profile = os.environ['EBROOTPYTHON'] + '/bin/python', Profile('cuda', verify_jax_backend=True)
for command in ('pytest tests', 'bash -c "pytest tests"'):
    record = run_suite(Path('{tmp_path}'), files, python, env, profile, runtest=command)
    print(len(record.runs), record.findings[0].code, record.findings[0].message)
"""
    before, after = site.with_modules('jax pytest', sys.executable, '-c', script).out.splitlines()
    assert before.startswith('0 gpu-unused') and "Unknown backend: 'gpu' requested" in before
    assert after.startswith('1 gpu-unused')


def test_style_checksums_and_names(stack):
    result = execute('eb', '--check-contrib', *RECIPES)
    assert result.status == 0, result.text
    assert not {path.name for path in RECIPES} & {path.name for path in UPSTREAM.glob('*/*/*.eb')}
    for path in ROOT.glob('easyconfigs/j/jax/*.py'):
        checksum = hashlib.sha256(path.read_bytes()).hexdigest()
        assert all(checksum in recipe.read_text() for recipe in path.parent.glob('*.eb')), path
