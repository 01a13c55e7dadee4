"""`doctor --gpu`: set up the GPUs as for a job's tests, and see what each worker really gets."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from eb_testdeps.model.findings import ERROR, NOTE, WARNING, Code, Finding
from eb_testdeps.model.profile import Probed
from eb_testdeps.model.settings import Group
from eb_testdeps.run.as_command import command_of
from eb_testdeps.run.environment import changed, selecting
from eb_testdeps.run.groups import resources_of
from eb_testdeps.run.job import Job
from eb_testdeps.run.machine.gpus import Gpu, driver_version
from eb_testdeps.run.machine.hardware import Hardware, plan_hardware
from eb_testdeps.run.machine.workers import size_workers
from eb_testdeps.support.files import GIB
from eb_testdeps.support.text import count, joined, one_line, some


def prove_gpus(job: Job) -> Iterator[Finding]:
    """The GPUs, the exports, the plan for the workers, and what the backend gets in each of them."""
    if not job.software.profile.platform:
        message = f'{job.record.module} is no GPU build: its easyconfig depends on neither CUDA nor ROCm'
        yield Finding(Code.GPU, ERROR, message, fix='name the module of a GPU build')
        return
    command = command_of(job.settings, job.root, job.runtime.env)
    hardware = plan_hardware(job.settings, job.software.profile, command, job.runtime.env)
    yield from hardware.findings
    if not hardware.gpus.devices:
        message = f'this job has no GPU: {hardware.gpus.reason}'
        yield Finding(Code.GPU, ERROR, message, fix='run this on a GPU node, in a job that has asked for one')
        return
    found = joined(', with the driver ', f'this job has {count(len(hardware.gpus.devices), "GPU")}', driver_version())
    yield Finding(Code.GPU, NOTE, found, evidence=tuple(map(_described, hardware.gpus.devices)))
    env = changed(job.environment(Group('', ())), command.first_env)
    exports = [f'{name}={value}' for name, value in env.items() if job.runtime.env.get(name) != value]
    yield Finding(Code.GPU, NOTE, f'the tests get {count(len(exports), "export")}', evidence=tuple(exports))
    for name, value in {**job.software.profile.cpu_only, **job.software.profile.cpu_synonyms}.items():
        if env.get(name) == value:
            yield Finding(Code.GPU, WARNING, f'{name}={value} sends the tests to the CPU', fix='unset it')
    workers = size_workers(
        resources_of(job, hardware, env), job.software.profile, job.settings.workers, job.settings.why_workers
    )
    how = 'the tests would get' if job.settings.composed else 'with test_paths, the tests would get'
    yield Finding(Code.GPU, NOTE, f'{how} {workers.reasoning}')
    yield from _probes(job, hardware, env, workers.count)


def _described(gpu: Gpu) -> str:
    memory = f'{gpu.memory / GIB:.0f} GiB' if gpu.memory else 'memory unknown'
    return joined(', ', f'{gpu.token}: {gpu.name}', memory, 'exclusive compute mode' if gpu.is_exclusive else None)


def _probes(job: Job, hardware: Hardware, env: Mapping[str, str], workers: int) -> Iterator[Finding]:
    gpus, backend = hardware.gpus, job.software.profile.backend

    def probe(*chosen: Gpu) -> Probed | None:
        own = selecting(gpus, *chosen) if hardware.assigns_gpus else {}
        return backend.probe(job.runtime.python, {**env, **own}, job.root) if backend else None

    # All at once, as the workers start: only that shows whether they fit onto their GPUs together.
    assigned = [gpus.devices[worker % len(gpus.devices)] for worker in range(workers)]
    with ThreadPoolExecutor(workers) as pool:
        results = list(pool.map(probe, assigned))
    findings = [_of_probe(f'worker {number}', result, 1) for number, result in enumerate(results, 1)]
    if hardware.assigns_gpus and gpus.can_be_used_together:
        findings.append(_of_probe('the pass with all GPUs', probe(*gpus.devices), len(gpus.devices)))
    for finding in findings:
        # A library that the tests merely use may not be there, or not be meant for GPUs.
        is_foreign = finding.severity == ERROR and backend is not None and not backend.is_own
        yield replace(finding, severity=WARNING) if is_foreign else finding


def _of_probe(who: str, result: Probed | None, expected: int) -> Finding:
    if result is None:
        return Finding(Code.GPU, WARNING, f'{who} is not tried, because this profile has no way to')
    reasons = tuple(one_line(error, 400) for error in result.errors[:4])
    if result.platform == 'cpu':
        fix = 'repair the driver or the GPU libraries; if other workers have a GPU, use fewer'
        return Finding(Code.GPU, ERROR, f'{who} computes on the CPU', evidence=reasons, fix=fix)
    if result.errors:
        return Finding(Code.GPU, ERROR, f'{who} cannot compute', evidence=reasons, fix='mend the error below')
    message = f'{who} computes on {count(len(result.devices), "GPU")}: {some(result.devices, 8)}'
    if len(result.devices) < expected:
        return Finding(Code.GPU, ERROR, f'{message}, but was given {expected}', fix='check the driver')
    return Finding(Code.GPU, NOTE, message)
