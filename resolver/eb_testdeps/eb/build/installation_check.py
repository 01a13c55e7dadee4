"""Check what installing the build's Python packages needs, against the loaded modules, before anything is built."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from typing import Any

from easybuild.tools.build_log import EasyBuildError, print_warning
from easybuild.tools.config import build_option

from eb_testdeps.check.installing.build_findings import build_problems
from eb_testdeps.check.installing.cpu_builds import cpu_build_findings
from eb_testdeps.check.installing.model import once_for_each_package
from eb_testdeps.check.installing.pip_check import pip_check_problems
from eb_testdeps.check.supply import live
from eb_testdeps.check.supply.model import Supply
from eb_testdeps.check.supply.modules import LoadedModules
from eb_testdeps.eb.build.base_step import current_mode
from eb_testdeps.eb.build.console import encodable
from eb_testdeps.eb.build.site_hooks import later_hooks_mention
from eb_testdeps.eb.build.test_reports import report_problem
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.eb.easyconfig.own_packages import SourceReader
from eb_testdeps.eb.easyconfig.sources import source_name
from eb_testdeps.eb.easyconfig.targets import Target
from eb_testdeps.model.findings import ERROR, Finding
from eb_testdeps.model.names import without_version
from eb_testdeps.model.settings import ENFORCE
from eb_testdeps.report.text import finding_lines, warning_line
from eb_testdeps.support.text import count, joined

#: With one of these, some of the easyconfig's packages are not installed in this build.
_OPTIONS_THAT_SKIP_PACKAGES = ('extended_dry_run', 'module_only', 'sanity_check_only', 'skip', 'skip_extensions')
#: The parameters and variables through which a site's hook would change how any package is installed.
_INSTALLATION_SETTINGS = r'installopts|exts_list|sanity_pip_check|use_pip|skipsteps|PYTHONPATH|EBPYTHONPREFIXES'
_MAX_ERRORS_SHOWN = 10


def check_installation(master: Any, easyconfig: Easyconfig) -> None:
    """Stop a build that is sure to fail for a Python package. Whatever is not sure is left for `eb-testdeps check`."""
    if not easyconfig.python_targets or not _installs_all_packages(master):
        return
    try:
        catalogue = easyconfig.catalogue(os.environ.get('EBVERSIONPYTHON'))
        for finding in cpu_build_findings(easyconfig.runtime_dependencies, catalogue):
            print_warning('eb-testdeps: %s', warning_line(finding).removeprefix('warning: '), log=master.log)
        error_findings = _errors(master, easyconfig)
    except Exception as error:  # a fault of ours must not stop a build
        master.log.warning('eb-testdeps cannot check what the installation needs: %r', error)
        return
    if error_findings:
        _stop_or_warn(master, easyconfig, error_findings)


def _installs_all_packages(master: Any) -> bool:
    if any(build_option(name) for name in _OPTIONS_THAT_SKIP_PACKAGES) or master.cfg['stop']:
        return False
    return not {'install', 'extensions'}.intersection(master.cfg['skipsteps'])


def _errors(master: Any, easyconfig: Easyconfig) -> list[Finding]:
    env = dict(os.environ)
    supply = live.probe_packages(getattr(master, 'python_cmd', None) or 'python', env, names=())
    sources = {source['name']: source['path'] for source in master.src}

    def source_of(target: Target) -> str | None:
        if target.index is not None:
            path: str | None = master.exts[target.index].get('src')
            return path
        return sources.get(source_name(target))

    own = SourceReader().own_packages(easyconfig, supply.markers, source_of)
    supply = live.locate_names(supply, env, own.imports_for_building())
    build_only = _build_only_modules(master, LoadedModules(env))
    installation = own.installation(supply, _without_modules(supply, build_only))
    if build_option('skip_sanity_check'):
        installation = replace(installation, runs_pip_check=False)

    catalogue = easyconfig.catalogue(os.environ.get('EBVERSIONPYTHON'))
    build_only_names = set(map(without_version, build_only))
    present = {name: version for name, version in catalogue.present.items() if name not in build_only_names}
    problems = [
        *pip_check_problems(installation, replace(catalogue, present=present)),
        *build_problems(installation, catalogue),
    ]
    return once_for_each_package(problem.with_fix() for problem in problems if problem.finding.severity == ERROR)


def _build_only_modules(master: Any, loaded: LoadedModules) -> set[str]:
    """The modules that are loaded now, and will not be in the sanity check."""
    if master.cfg['multi_deps']:  # those count as build dependencies, but are loaded then too
        return set()
    for_building = []
    for_running = [master.toolchain.mod_short_name or '']
    for dependency in master.cfg.dependencies():
        if dependency['build_only']:
            for_building.append(dependency['short_mod_name'])
        else:
            for_running.append(dependency['short_mod_name'])
    return loaded.loaded_by(for_building) - loaded.loaded_by(for_running)


def _without_modules(supply: Supply, modules: set[str]) -> Supply:
    packages = tuple(package for package in supply.packages if package.owner not in modules)
    supply = replace(supply, packages=packages)
    if 'Python' in map(without_version, modules):
        return replace(supply, unknown_providers=('the sanity check has another Python',))
    return supply


def _stop_or_warn(master: Any, easyconfig: Easyconfig, findings: list[Finding]) -> None:
    lines = []
    for finding in findings[:_MAX_ERRORS_SHOWN]:
        lines += finding_lines(replace(finding, package=None), first=finding.message)
    if len(findings) > _MAX_ERRORS_SHOWN:
        lines.append(
            f'and {count(len(findings) - _MAX_ERRORS_SHOWN, "more error")}; `eb-testdeps check` lists them all'
        )
    message = encodable('\n'.join(lines))

    names = [easyconfig.name, *(target.name for target in easyconfig.python_targets)]
    quoted_names = '|'.join(map(re.escape, names))
    if later_hooks_mention(master, rf"""{_INSTALLATION_SETTINGS}|['"]({quoted_names})['"]"""):
        print_warning("eb-testdeps would stop here, but the site's hooks may fix this: %s", message, log=master.log)
    elif current_mode() != ENFORCE:
        print_warning('eb-testdeps would stop here: %s', message, log=master.log)
    else:
        report_problem(master, joined('; fix: ', findings[0].message, findings[0].fix))
        raise EasyBuildError('%s', message)
