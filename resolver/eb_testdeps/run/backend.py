"""Make sure that a GPU build's tests use the job's GPU: by a probe before them, and by each process after them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from eb_testdeps.model.findings import Code, Finding
from eb_testdeps.model.profile import Backend
from eb_testdeps.record.model import Record
from eb_testdeps.record.parts import fallen_back
from eb_testdeps.run.environment import changed, selecting
from eb_testdeps.run.job import Job
from eb_testdeps.run.machine.hardware import Hardware
from eb_testdeps.shell.command import Command
from eb_testdeps.support.text import count


def verify_backend(job: Job, hardware: Hardware, command: Command, env: Mapping[str, str]) -> list[Finding]:
    """Try the GPU as the first pytest call will have it, if we can set up the same."""
    backend, gpus, calls = _insisting(job), hardware.gpus, command.calls
    if backend is None or not hardware.must_use_gpu or job.report_only or not calls:
        return []
    if calls[0].doubts or calls[0].parallel or calls[0].env != command.first_env:
        return []
    first_gpu = selecting(gpus, gpus.devices[0]) if hardware.assigns_gpus else {}
    env = changed({**env, **first_gpu}, calls[0].env)
    flags = {export.name: job.runtime.env.get(export.name) for export in job.software.profile.exports if export.is_flag}
    return backend.verify(job.runtime.python, env, changed(env, flags), job.root)


def backend_findings(job: Job, hardware: Hardware, record: Record) -> list[Finding]:
    """An error if tests have run on the CPU against the recipe's intent."""
    backend, processes = _insisting(job), record.environment.get('processes', ())
    if backend is None or not hardware.expects_gpu or any(each.code == Code.GPU_UNUSED for each in record.findings):
        return []
    on_cpu = fallen_back(processes)
    if not on_cpu and not (hardware.must_use_gpu and record.environment.get('backend') == 'cpu'):
        return []
    finding = backend.on_cpu(record.environment.get('backend_errors', {}), record.variables)
    if all(process['backend'] == 'cpu' for process in processes):
        return [finding]
    tests, total = (sum(process['tests'] for process in some) for some in (on_cpu, processes))
    return [replace(finding, message=f'for {tests:,} of {count(total, "test")}, {finding.message}')]


def _insisting(job: Job) -> Backend | None:
    """The profile's backend, if it is an error for that to compute on the CPU."""
    backend = job.software.profile.backend
    return backend if backend and backend.insists_on_gpu(job.software.profile) else None
