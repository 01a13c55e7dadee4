"""`audit --installed`: audit a site's installed modules, several at a time."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from eb_testdeps.audit.model import Audit, Filter
from eb_testdeps.audit.modules import audit_module, clean_environment
from eb_testdeps.audit.records import how_tested, later_runs
from eb_testdeps.check.supply.recipe import Recipe
from eb_testdeps.check.supply.site import SiteModule, site_modules
from eb_testdeps.eb.config import module_folders, modules_tool_command
from eb_testdeps.eb.easyconfig.robot import read_recipe
from eb_testdeps.model.findings import Finding, bad_input
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.progress import ProgressCounter


@dataclass(frozen=True)
class _InstalledModule:
    module: SiteModule
    #: The summary of the easyconfig in the installation; None if there is no readable one.
    recipe: Recipe | None = None
    #: Why that easyconfig cannot be read.
    problems: tuple[Finding, ...] = ()

    @classmethod
    def read(cls, module: SiteModule) -> _InstalledModule:
        try:
            if module.easyconfig:
                return cls(module, read_recipe(module.easyconfig))
        except InputError as error:
            return cls(module, problems=(bad_input(str(error)),))
        return cls(module)

    def matches(self, wanted: Filter) -> bool:
        if self.recipe:
            return wanted.wants(self.recipe.name, self.recipe.toolchain)
        software = self.module.chain[-1].partition('/')[0]
        return wanted.wants(software, None)


def audit_site(wanted: Filter, env: Mapping[str, str], load_timeout: float, folders: Sequence[Path] = ()) -> Audit:
    """Load each module in a clean process, and read the records of its tests.

    `folders` hold the records of further runs of `eb-testdeps test`.
    """
    tool = modules_tool_command()
    clean_env = clean_environment({**env, 'MODULEPATH': env.get('MODULEPATH', '')})
    modules = _select_modules(wanted, env)

    def load_and_check(installed: _InstalledModule) -> list[Finding]:
        packages = installed.recipe.packages if installed.recipe else []
        return [*audit_module(installed.module, packages, tool, clean_env, load_timeout), *installed.problems]

    audit = Audit('module')
    runs_by_module = later_runs(folders, lambda problem: audit.findings.append(bad_input(problem)))
    cores = len(os.sched_getaffinity(0))
    with ThreadPoolExecutor(cores) as pool, ProgressCounter(sys.stderr, 'loading modules') as progress:
        for installed, load_findings in zip(modules, pool.map(load_and_check, modules)):
            name = installed.module.name
            state, record_findings = how_tested(installed.module, runs_by_module.get(name, ()))
            audit.tested[name] = state
            for finding in (*load_findings, *record_findings):
                audit.findings.append(replace(finding, easyconfig=name))
            progress(len(audit.tested), len(modules))
    return audit


def _select_modules(wanted: Filter, env: Mapping[str, str]) -> list[_InstalledModule]:
    """The modules that match the filter. Of several with the same name, only the first is taken."""
    by_name: dict[str, _InstalledModule] = {}
    for module in site_modules(module_folders(env), env):
        installed = _InstalledModule.read(module)
        if installed.matches(wanted):
            by_name.setdefault(module.name, installed)
    return list(by_name.values())
