"""`doctor --gpu`: set up the GPUs as for a job's tests, and see what each worker really gets."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from eb_testdeps.model.findings import ERROR, NOTE, WARNING, Code, Finding
from eb_testdeps.model.profile import Probed, Profile
from eb_testdeps.run.as_command import command_of
from eb_testdeps.run.environment import with_changes
from eb_testdeps.run.groups import worker_resources
from eb_testdeps.run.job import MAIN_GROUP, Job
from eb_testdeps.run.machine.gpus import Gpu, Gpus, driver_version
from eb_testdeps.run.machine.hardware import Hardware, plan_hardware
from eb_testdeps.run.machine.workers import size_workers
from eb_testdeps.support.files import GIB
from eb_testdeps.support.text import count, one_line, some


def diagnose_gpus(job: Job) -> Iterator[Finding]:
    """Findings on the job's GPUs, the tests' exports, the number of workers, and where each worker computes."""
    settings = job.settings
    profile = job.profile
    site_env = job.runtime.env
    if not profile.platform:
        message = f'{job.record.module} is no GPU build: its easyconfig depends on neither CUDA nor ROCm'
        yield Finding(Code.GPU, ERROR, message, fix='name the module of a GPU build')
        return

    command = command_of(settings, job.root, site_env)
    hardware = plan_hardware(settings, profile, command, site_env)
    yield from hardware.findings
    if not hardware.gpus.devices:
        message = f'this job has no GPU: {hardware.gpus.reason}'
        yield Finding(Code.GPU, ERROR, message, fix='run this on a GPU node, in a job that has asked for one')
        return
    yield _gpus_note(hardware.gpus)

    env = with_changes(job.environment(MAIN_GROUP), command.first_env)
    yield from _export_findings(profile, env, site_env)

    workers = size_workers(worker_resources(job, hardware, env), profile, settings.workers, settings.why_workers)
    if settings.composed:
        yield Finding(Code.GPU, NOTE, f'the tests would get {workers.reasoning}')
    else:
        yield Finding(Code.GPU, NOTE, f'with test_paths, the tests would get {workers.reasoning}')

    # A library that the tests merely use may not be there, or not be meant for GPUs.
    is_backend_optional = profile.backend is not None and not profile.backend.is_own
    for finding in _probe_workers(job, hardware, env, workers.count):
        if finding.severity == ERROR and is_backend_optional:
            finding = replace(finding, severity=WARNING)
        yield finding


def _gpus_note(gpus: Gpus) -> Finding:
    message = f'this job has {count(len(gpus.devices), "GPU")}'
    driver = driver_version()
    if driver:
        message += f', with the driver {driver}'
    return Finding(Code.GPU, NOTE, message, evidence=tuple(_describe_gpu(gpu) for gpu in gpus.devices))


def _describe_gpu(gpu: Gpu) -> str:
    memory = f'{gpu.memory / GIB:.0f} GiB' if gpu.memory else 'memory unknown'
    description = f'{gpu.token}: {gpu.name}, {memory}'
    if gpu.is_exclusive:
        description += ', exclusive compute mode'
    return description


def _export_findings(profile: Profile, env: Mapping[str, str], site_env: Mapping[str, str]) -> Iterator[Finding]:
    exports = [f'{name}={value}' for name, value in env.items() if site_env.get(name) != value]
    yield Finding(Code.GPU, NOTE, f'the tests get {count(len(exports), "export")}', evidence=tuple(exports))
    cpu_settings = {**profile.cpu_only, **profile.cpu_synonyms}
    for name, value in cpu_settings.items():
        if env.get(name) == value:
            yield Finding(Code.GPU, WARNING, f'{name}={value} sends the tests to the CPU', fix='unset it')


def _probe_workers(job: Job, hardware: Hardware, env: Mapping[str, str], workers: int) -> list[Finding]:
    """Start the backend as each worker would, and then as the tests that need all GPUs would."""
    gpus = hardware.gpus
    backend = job.profile.backend

    def probe(*devices: Gpu) -> Probed | None:
        probe_env = dict(env)
        if hardware.assigns_gpus:
            probe_env.update(gpus.env_for(*devices))
        if backend is None:
            return None
        return backend.probe(job.runtime.python, probe_env, job.root)

    # The probes start all at once, as the workers do: only that shows whether they fit onto their GPUs together.
    assigned = [gpus.for_worker(worker) for worker in range(workers)]
    with ThreadPoolExecutor(workers) as pool:
        results = list(pool.map(probe, assigned))

    findings = []
    for number, result in enumerate(results, 1):
        findings.append(_probe_finding(f'worker {number}', result, expected_gpus=1))
    if hardware.assigns_gpus and gpus.can_be_used_together:
        result = probe(*gpus.devices)
        findings.append(_probe_finding('the pass with all GPUs', result, expected_gpus=len(gpus.devices)))
    return findings


def _probe_finding(process: str, result: Probed | None, expected_gpus: int) -> Finding:
    if result is None:
        return Finding(Code.GPU, WARNING, f'{process} is not tried, because the easyblock has no GPU probe')
    evidence = tuple(one_line(error, 400) for error in result.errors[:4])
    if result.platform == 'cpu':
        fix = 'repair the driver or the GPU libraries; if other workers have a GPU, use fewer'
        return Finding(Code.GPU, ERROR, f'{process} computes on the CPU', evidence=evidence, fix=fix)
    if result.errors:
        return Finding(Code.GPU, ERROR, f'{process} cannot compute', evidence=evidence)
    message = f'{process} computes on {count(len(result.devices), "GPU")}: {some(result.devices, 8)}'
    if len(result.devices) < expected_gpus:
        return Finding(Code.GPU, ERROR, f'{message}, but was given {expected_gpus}', fix='check the driver')
    return Finding(Code.GPU, NOTE, message)
