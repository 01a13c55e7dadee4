"""Make sure that a GPU build of jax uses the job's GPU, before its tests spend hours on the CPU."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from eb_testdeps.findings import ERROR, WARNING, Code, Finding, undecided
from eb_testdeps.inside_files import copy_script
from eb_testdeps.processes import run_briefly
from eb_testdeps.words import one_line

PROBE_TIMEOUT = 300


def _probe(python: str, env: Mapping[str, str], paths: list[str]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as folder:
        search = ':'.join(filter(None, [*env.get('PYTHONPATH', '').split(':'), *paths]))
        argv = [python, str(copy_script('jax_probe.py', Path(folder)))]
        finished = run_briefly(argv, {**env, 'PYTHONPATH': search}, PROBE_TIMEOUT, folder)
    try:
        return dict(json.loads(finished.output.strip().rpartition('\n')[2]))
    except (ValueError, TypeError):
        return {'errors': [finished.failure(PROBE_TIMEOUT)]}


def on_cpu(reasons: list[str], env: Mapping[str, str]) -> Finding:
    told = [f'{name}={env[name]}' for name in ('JAX_PLATFORMS', 'JAX_PLATFORM_NAME') if env.get(name)]
    first, *others = [one_line(reason, 400) for reason in reasons] or ['it gives no reason']
    fix = "repair the driver or the GPU libraries; to test on the CPU on purpose, set test_gpu = 'off'"
    message = f'the job has a GPU, but this GPU build of jax runs on the CPU; jax says: {first}'
    return Finding(Code.GPU_UNUSED, ERROR, message, evidence=(*others[:3], *told), fix=fix)


def verify_backend(
    python: str, env: Mapping[str, str], without_flag: Mapping[str, str], paths: list[str]
) -> list[Finding]:
    """`without_flag` is `env` as the module's users will have it. `paths` holds jax if it is not installed yet."""
    result = plain = _probe(python, without_flag, paths)
    if 'errors' in plain and without_flag != env:
        result = _probe(python, env, paths)
    if result.get('backend') == 'cpu' or any('Unable to initialize backend' in e for e in result.get('errors', ())):
        return [on_cpu(result.get('errors', []), env)]
    if 'errors' in result:
        return [
            undecided(f'a first computation on the GPU failed, so the run decides: {one_line(result["errors"][-1])}')
        ]
    if any('libdevice' in error for error in plain.get('errors', ())):
        message = "jax finds libdevice only through the XLA_FLAGS of the tests; the module's users will not find it"
        fix = f"add modextravars = {{'XLA_FLAGS': {env.get('XLA_FLAGS', '')!r}}} to the easyconfig"
        return [Finding(Code.LIBDEVICE, WARNING, message, evidence=(one_line(plain['errors'][-1]),), fix=fix)]
    return []
