"""What a record says about a run before its tests start: the machine, the software and the rules."""

from __future__ import annotations

import datetime
import os
import platform
import re
import socket
from collections.abc import Mapping
from dataclasses import replace

from eb_testdeps.check.checks import CheckResult
from eb_testdeps.check.supply.model import Package, Supply
from eb_testdeps.check.supply.modules import LoadedModules
from eb_testdeps.inside.protocol import Variables, digest_of
from eb_testdeps.model.cpu import microarchitecture
from eb_testdeps.model.profile import Profile
from eb_testdeps.model.settings import Settings
from eb_testdeps.record.model import Record, RuleResult
from eb_testdeps.record.parts import Environment, FoundPackage, GpuFacts
from eb_testdeps.run.environment import RECORDED
from eb_testdeps.run.job import Job
from eb_testdeps.run.machine.gpus import driver_version
from eb_testdeps.run.machine.hardware import Hardware, plan_hardware
from eb_testdeps.shell.mentions import assigned_variables

#: The recorded variables that only hand out GPUs and cores. The scheduler or we set them, and they change no test.
RESOURCE_VARIABLE = re.compile(r'\w+_(VISIBLE_DEVICES|NUM_THREADS)')


def record_at_start(job: Job, hardware: Hardware, checked: CheckResult, variables: Mapping[str, str]) -> Record:
    """The job's record with all that is known before a test runs. `variables` are those to write into it."""
    settings = job.settings
    environment: Environment = {
        **_machine_facts(job.profile, hardware),
        **_software_facts(job.runtime.env, checked.supply),
        'variables': variables,
        'digests': _digests(job, hardware, checked.supply, variables),
    }
    return replace(
        job.record,
        started=datetime.datetime.now(datetime.timezone.utc).isoformat(timespec='milliseconds'),
        max_failed_tests=settings.max_failed,
        min_passed_tests=settings.min_passed,
        environment=environment,
        packages=tuple(_package_facts(package) for package in checked.packages),
        rules=_rules(settings),
    )


def stamp_of(job: Job) -> str:
    """A digest of all that a job's verdict depends on, as far as that is known before anything is imported."""
    env = job.runtime.env
    record = job.record
    modules = LoadedModules(env)
    variables = recorded_variables(job).pick(job.suite.env)
    machine = (platform.machine(), microarchitecture(), driver_version())
    hardware = plan_hardware(job.settings, job.profile, job.suite.command, env)
    settings = replace(job.settings, workers=None)
    tests = (record.version, record.build, record.selection, settings, _variables_text(variables))
    text = repr((tests, modules.names, modules.builds(), modules.file_stamps(), machine, _gpu_names(hardware)))
    return _digest_without_scratch(text, job)


def recorded_variables(job: Job) -> Variables:
    """Which variables a record keeps: those that matter to any tests, and those that the easyconfig sets."""
    set_by_easyconfig = set(job.settings.env)
    for group in job.settings.groups:
        set_by_easyconfig.update(group.env)
    set_by_easyconfig |= assigned_variables(job.suite.command.text) - {'PATH', 'PYTHONPATH'}
    patterns = [*RECORDED, *job.profile.recorded_variables, *job.profile.cpu_only, *sorted(set_by_easyconfig)]
    return Variables('|'.join(patterns), job.runtime.secrets)


def _machine_facts(profile: Profile, hardware: Hardware) -> Environment:
    gpus = [GpuFacts(id=gpu.token, name=gpu.name, memory=gpu.memory) for gpu in hardware.gpus.devices]
    facts = Environment(host=socket.gethostname(), arch=platform.machine(), on_gpu=hardware.on_gpu, gpus=gpus)
    if cpu := microarchitecture():
        facts['cpu'] = cpu
    if profile.platform:
        facts['gpu_build'] = profile.platform
    if driver := driver_version():
        facts['driver'] = driver
    if hardware.gpus.reason:
        facts['gpu_note'] = hardware.gpus.reason
    return facts


def _software_facts(env: Mapping[str, str], supply: Supply | None) -> Environment:
    modules = LoadedModules(env)
    facts = Environment(modules=modules.names, builds=modules.builds())
    if supply:
        facts['python'] = supply.markers['python_full_version']
        pytest = supply.named('pytest')
        if pytest and pytest.version:
            facts['pytest'] = pytest.version
    return facts


def _package_facts(package: Package) -> FoundPackage:
    return FoundPackage(name=package.name, version=package.version, module=package.owner, location=package.location)


def _rules(settings: Settings) -> tuple[RuleResult, ...]:
    """The entries of `deselected_tests` and `isolated_tests`. They have no effect on `runtest`."""
    if not settings.composed:
        return ()
    results = []
    for rule in settings.deselected:
        results.append(RuleResult('deselected_tests', rule.id, rule.reason))
    for rule in settings.isolated:
        results.append(RuleResult('isolated_tests', rule.id, rule.reason))
    return tuple(results)


def _digests(job: Job, hardware: Hardware, supply: Supply | None, variables: Mapping[str, str]) -> dict[str, str]:
    """Digests of all that a test's pass depends on, besides the build and the source."""
    return {
        'packages': digest_of(_package_versions(supply)),
        'recipe': _digest_without_scratch(_settings_text(job.settings), job),
        'variables': _digest_without_scratch(_variables_text(variables), job),
        'gpus': digest_of(_gpu_names(hardware)),
    }


def _digest_without_scratch(text: str, job: Job) -> str:
    """A digest that ignores the folder above the source, because each run unpacks the source into a new one."""
    return digest_of(text.replace(os.path.dirname(job.root), ''))


def _package_versions(supply: Supply | None) -> list[tuple[str, str]]:
    if not supply:
        return []
    versions = []
    for name, packages in supply.by_name.items():
        if packages[0].version:
            versions.append((name, packages[0].version))
    return sorted(versions)


def _settings_text(settings: Settings) -> str:
    commands = (settings.shell_string, settings.pretestopts, settings.testopts)
    groups = [replace(group, workers=None) for group in settings.composed]
    isolated = [rule.id for rule in settings.isolated]
    return repr((commands, groups, isolated, settings.env, settings.gpu, settings.source_only))


def _variables_text(variables: Mapping[str, str]) -> str:
    relevant = [(name, value) for name, value in variables.items() if not RESOURCE_VARIABLE.fullmatch(name)]
    return repr(sorted(relevant))


def _gpu_names(hardware: Hardware) -> list[str]:
    return sorted(gpu.name for gpu in hardware.gpus.devices)
