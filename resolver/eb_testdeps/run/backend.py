"""Make sure that the tests of a GPU build use the job's GPU: try it before them, and ask each process after them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from eb_testdeps.model.findings import WARNING, Code, Finding
from eb_testdeps.model.profile import Backend, Profile
from eb_testdeps.record.model import Record
from eb_testdeps.record.parts import cpu_fallbacks
from eb_testdeps.run.environment import with_changes
from eb_testdeps.run.job import Job
from eb_testdeps.run.machine.hardware import Hardware
from eb_testdeps.shell.command import Command
from eb_testdeps.support.text import count


def verify_backend(job: Job, hardware: Hardware, command: Command, env: Mapping[str, str]) -> list[Finding]:
    """Try the GPU in the environment of the first pytest call, if we can set up the same."""
    backend = _backend_that_needs_gpu(job.profile)
    if backend is None or not hardware.must_use_gpu or job.report_only or not command.calls:
        return []
    call = command.calls[0]
    if call.doubts or call.parallel or call.env != command.first_env:
        return []

    if hardware.assigns_gpus:
        gpus = hardware.gpus
        env = {**env, **gpus.env_for(gpus.devices[0])}
    tests_env = with_changes(env, call.env)

    runtime = job.runtime
    users_flags = {export.name: runtime.env.get(export.name) for export in job.profile.exports if export.is_flag}
    users_env = with_changes(tests_env, users_flags)
    return backend.verify(runtime.python, tests_env, users_env, job.root)


def backend_findings(profile: Profile, hardware: Hardware, record: Record) -> list[Finding]:
    """An error if tests that were meant for the GPU have run on the CPU, and a warning if nobody knows where."""
    backend = _backend_that_needs_gpu(profile)
    if backend is None or not hardware.expects_gpu:
        return []
    if any(finding.code == Code.GPU_UNUSED for finding in record.findings):
        return []

    processes = record.environment.get('processes', ())
    if not processes:
        return _unseen_backend_findings(hardware, record)
    on_cpu = cpu_fallbacks(processes)
    misses_required_gpu = hardware.must_use_gpu and record.environment.get('backend') == 'cpu'
    if not on_cpu and not misses_required_gpu:
        return []

    finding = backend.on_cpu(record.environment.get('backend_errors', {}), record.variables)
    if all(process['backend'] == 'cpu' for process in processes):
        return [finding]
    tests_on_cpu = sum(process['tests'] for process in on_cpu)
    total = sum(process['tests'] for process in processes)
    return [replace(finding, message=f'for {tests_on_cpu:,} of {count(total, "test")}, {finding.message}')]


def _unseen_backend_findings(hardware: Hardware, record: Record) -> list[Finding]:
    is_already_said = bool(record.findings_with(Code.GPU_UNCONFIRMED))
    if not hardware.must_use_gpu or not record.having('passed') or is_already_said:
        return []
    message = 'nothing shows that the tests have used the GPU: no test process was seen to start its backend'
    return [Finding(Code.GPU_UNCONFIRMED, WARNING, message)]


def _backend_that_needs_gpu(profile: Profile) -> Backend | None:
    """The profile's backend, if it is an error for that backend to compute on the CPU."""
    if profile.backend and profile.backend.insists_on_gpu(profile):
        return profile.backend
    return None
