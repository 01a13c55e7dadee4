"""What a record says about a run before its tests start: the machine, the software and the rules."""

from __future__ import annotations

import datetime
import os
import platform
import re
import socket
from collections.abc import Mapping
from dataclasses import replace

from eb_testdeps.check.checks import Checked
from eb_testdeps.check.supply.model import Supply
from eb_testdeps.check.supply.modules import LoadedModules
from eb_testdeps.inside.protocol import Variables, digest_of
from eb_testdeps.model.cpu import microarchitecture
from eb_testdeps.model.settings import Settings
from eb_testdeps.record.model import Record, RuleResult
from eb_testdeps.record.parts import Environment, FoundPackage, GpuFacts
from eb_testdeps.run.environment import RECORDED
from eb_testdeps.run.job import Job
from eb_testdeps.run.machine.gpus import driver_version
from eb_testdeps.run.machine.hardware import Hardware, plan_hardware
from eb_testdeps.shell.mentions import assigned_variables

#: Recorded variables that follow from the job, or that we set ourselves, and that leave the tests what they are.
OF_THE_JOB = re.compile(r'\w+_(VISIBLE_DEVICES|NUM_THREADS)')


def record_at_start(job: Job, hardware: Hardware, checked: Checked, variables: Mapping[str, str]) -> Record:
    """The job's record with all that is known before a test runs. `variables` are those that it may keep."""
    packages = [
        FoundPackage(name=package.name, version=package.version, module=package.owner, location=package.location)
        for package in checked.packages
    ]
    environment: Environment = {
        **_machine(job, hardware),
        **_software(job, checked.supply),
        'variables': variables,
        'digests': _digests(job, hardware, checked.supply, variables),
    }
    return replace(
        job.record,
        started=datetime.datetime.now(datetime.timezone.utc).isoformat(timespec='milliseconds'),
        max_failed_tests=job.settings.max_failed,
        min_passed_tests=job.settings.min_passed,
        environment=environment,
        packages=tuple(packages),
        rules=_rules(job.settings),
    )


def stamp_of(job: Job) -> str:
    """A digest of all that a job's verdict depends on, as far as that is known before anything is imported."""
    modules, record, variables = LoadedModules(job.runtime.env), job.record, recorded_variables(job).pick(job.suite.env)
    machine = platform.machine(), microarchitecture(), driver_version()
    gpus = sorted(
        gpu.name
        for gpu in plan_hardware(job.settings, job.software.profile, job.suite.command, job.runtime.env).gpus.devices
    )
    tests = record.version, record.build, record.selection, replace(job.settings, workers=None), _chosen(variables)
    text = repr((tests, modules.names, modules.builds(), modules.file_stamps(), machine, gpus))
    return digest_of(text.replace(os.path.dirname(job.root), ''))


def _chosen(variables: Mapping[str, str]) -> str:
    return repr(sorted(item for item in variables.items() if not OF_THE_JOB.fullmatch(item[0])))


def recorded_variables(job: Job) -> Variables:
    """Picks the variables that a record keeps: those that matter to any tests, and those that the easyconfig sets."""
    settings = job.settings
    own = {*settings.env, *(name for group in settings.groups for name in group.env)}
    own |= assigned_variables(job.suite.command.text) - {'PATH', 'PYTHONPATH'}
    names = [*RECORDED, *job.software.profile.recorded_variables, *job.software.profile.cpu_only, *sorted(own)]
    return Variables('|'.join(names), job.runtime.secrets)


def _machine(job: Job, hardware: Hardware) -> Environment:
    gpus = [GpuFacts(id=gpu.token, name=gpu.name, memory=gpu.memory) for gpu in hardware.gpus.devices]
    facts = Environment(host=socket.gethostname(), arch=platform.machine(), on_gpu=hardware.on_gpu, gpus=gpus)
    if cpu := microarchitecture():
        facts['cpu'] = cpu
    if job.software.profile.platform:
        facts['gpu_build'] = job.software.profile.platform
    if driver := driver_version():
        facts['driver'] = driver
    if hardware.gpus.reason:
        facts['gpu_note'] = hardware.gpus.reason
    return facts


def _software(job: Job, supply: Supply | None) -> Environment:
    modules = LoadedModules(job.runtime.env)
    facts = Environment(modules=modules.names, builds=modules.builds())
    if supply:
        facts['python'] = supply.markers['python_full_version']
        if (pytest := supply.named('pytest')) and pytest.version:
            facts['pytest'] = pytest.version
    return facts


def _digests(job: Job, hardware: Hardware, supply: Supply | None, variables: Mapping[str, str]) -> dict[str, str]:
    """Stand-ins for all that a pass depends on, besides the build and the source."""
    settings = job.settings
    commands = (settings.shell_string, settings.pretestopts, settings.testopts)
    groups = [replace(group, workers=None) for group in settings.composed]
    isolated = [rule.id for rule in settings.isolated]
    recipe = repr((commands, groups, isolated, settings.env, settings.gpu, settings.source_only))
    scratch = os.path.dirname(job.root)  # each run unpacks the source into a new folder
    installed = supply.by_name.items() if supply else ()
    return {
        'packages': digest_of(sorted((name, same[0].version) for name, same in installed if same[0].version)),
        'recipe': digest_of(recipe.replace(scratch, '')),
        'variables': digest_of(_chosen(variables).replace(scratch, '')),
        'gpus': digest_of(sorted(gpu.name for gpu in hardware.gpus.devices)),
    }


def _rules(settings: Settings) -> tuple[RuleResult, ...]:
    """Rules have no effect on a shell string."""
    if not settings.composed:
        return ()
    sources = {'deselected_tests': settings.deselected, 'isolated_tests': settings.isolated}
    return tuple(RuleResult(source, rule.id, rule.reason) for source, rules in sources.items() for rule in rules)
