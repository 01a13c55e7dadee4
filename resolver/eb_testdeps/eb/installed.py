"""An installed module as a job for the test step."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from easybuild.tools.config import build_option, install_path
from easybuild.tools.modules import modules_tool

from eb_testdeps.eb.catalogue import catalogue_for
from eb_testdeps.eb.closure import locate_easyconfig, parse, recipe_of
from eb_testdeps.eb.paper import main_target, tested
from eb_testdeps.eb.recipes import well_formed
from eb_testdeps.eb.secrets import site_secrets
from eb_testdeps.eb.sources import Finder, prepare, source_name
from eb_testdeps.eb.targets import Target, parameters_of, targets_of
from eb_testdeps.errors import InputError
from eb_testdeps.names import canonical, import_name
from eb_testdeps.profiles import profile_of
from eb_testdeps.record.model import Record
from eb_testdeps.run.job import Job
from eb_testdeps.supply import site
from eb_testdeps.supply.site import SiteModule
from eb_testdeps.words import did_you_mean


def module_folders(env: Mapping[str, str]) -> list[str]:
    own = os.path.join(install_path('mod'), build_option('suffix_modules_path'))
    return [own, *filter(None, env.get('MODULEPATH', '').split(':'))]


def module_tool() -> str:
    return str(modules_tool().cmd)


@dataclass(frozen=True)
class Installed:
    module: SiteModule
    easyconfig: Any
    target: Target
    source: str
    #: The source is not the easyconfig's own.
    foreign: bool


def find_installed(name: str, env: Mapping[str, str], source: str | None, extension: str | None) -> Installed:
    """`name` is an easyconfig or a module."""
    modules = site.site_modules(module_folders(env))
    easyconfig = parse(locate_easyconfig(name)) if name.endswith('.eb') else None
    wanted = easyconfig.full_mod_name if easyconfig else name
    matches = [m for m in modules if m.name == wanted] or [
        m for m in modules if wanted in (m.chain[-1], m.chain[-1].rpartition('/')[0])
    ]
    if not matches:
        raise InputError(
            f'{name}: the module {wanted} is not installed{did_you_mean(wanted, (m.name for m in modules))}'
        )
    if len({module.name for module in matches}) > 1:
        raise InputError(f'{name}: name one of {", ".join(module.name for module in matches)}')
    module = matches[0]
    if easyconfig is None:
        if module.easyconfig is None:
            raise InputError(f'{name}: its installation holds no easyconfig; name one in place of the module')
        easyconfig = parse(module.easyconfig)
    with well_formed(easyconfig.path):
        templates = {**easyconfig.template_values, 'installdir': module.root, 'parallel': parallel(env)}
        targets = targets_of(parameters_of(easyconfig), recipe_of(easyconfig), templates)
    if extension:
        targets = [target for target in targets if canonical(target.name) == canonical(extension)]
    if not targets:
        raise InputError(f'{easyconfig.path}: it installs no Python package {extension or ""}'.strip())
    target = main_target(tested(targets) or targets, easyconfig['name'])
    file = source_name(target)
    path = source or file and Finder(easyconfig.path, easyconfig['name']).find(file)
    if not path or not os.path.exists(path):
        raise InputError(
            f'{source or file or target.name}: the source is not found; run `eb --fetch`, or pass --source'
        )
    return Installed(module, easyconfig, target, os.path.abspath(path), foreign=bool(source))


def parallel(env: Mapping[str, str]) -> int:
    granted = env.get('SLURM_CPUS_PER_TASK') or env.get('SLURM_CPUS_ON_NODE', '')
    cores = int(granted) if granted.isdigit() else len(os.sched_getaffinity(0))
    return int(build_option('parallel') or cores)


def first_record(installed: Installed) -> Record:
    """The build is known by its logs, whose names hold its time, and the source by its content."""
    digest = hashlib.sha256()
    logs = Path(installed.module.root or '/').glob('easybuild/easybuild-*.log*')
    digest.update(repr(sorted(log.name.partition('.log')[0] for log in logs)).encode())
    source = Path(installed.source)
    for path in sorted(source.rglob('*.py')) if source.is_dir() else [source]:
        digest.update(path.read_bytes() if path.is_file() else b'')
    target, file = installed.target, os.path.basename(installed.easyconfig.path)
    return Record(target.name, target.version, installed.module.name, file, build=digest.hexdigest()[:16])


def make_job(installed: Installed, first: Record, env: Mapping[str, str], scratch: str) -> Job:
    target, easyconfig = installed.target, installed.easyconfig
    # As in a build, the caller's own Python settings are not the tests'.
    base = {name: value for name, value in env.items() if not name.startswith('PYTHON') and name != 'VIRTUAL_ENV'}
    extras = [dependency['short_mod_name'] for dependency in easyconfig.builddependencies()]
    try:
        loaded = site.load(module_tool(), installed.module, base, extras)
    except InputError as error:
        raise InputError(f'{installed.module.name}: {error}') from error
    if 'EBROOTPYTHON' not in loaded:
        raise InputError(f'{installed.module.name}: it loads no Python module')
    loaded.update(PYTHONNOUSERSITE='1', PYTHONDONTWRITEBYTECODE='1')  # nothing may change in the installation
    python = os.path.join(loaded['EBROOTPYTHON'], 'bin', 'python')
    finder = Finder(easyconfig.path, easyconfig['name'])
    prepared = prepare(target, installed.source, finder, scratch, copy=True, foreign=installed.foreign)
    target = replace(target, templates={**target.templates, 'python': python, 'builddir': scratch})
    names = [package.name for package in target.promised]
    stated = target.options.get('modulename', (target.options.get('options') or {}).get('modulename'))
    return Job(
        replace(first, findings=prepared.findings),
        target.settings(prepared.root),
        python,
        prepared.root,
        loaded,
        import_name(target.name, stated),
        parallel(env),
        profile_of(target.easyblock, loaded, names),
        catalogue_for(easyconfig, loaded.get('EBVERSIONPYTHON')),
        target.promised,
        installed=True,
        secrets=site_secrets(),
    )
