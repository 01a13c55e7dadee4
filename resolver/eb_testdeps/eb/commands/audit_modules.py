"""Audit a site's installed modules, several at a time."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from eb_testdeps.audit.model import Audit, Filter
from eb_testdeps.audit.modules import audit_module, clean_environment
from eb_testdeps.audit.records import how_tested, later_runs
from eb_testdeps.check.supply.recipe import Recipe
from eb_testdeps.check.supply.site import SiteModule, site_modules
from eb_testdeps.eb.config import module_folders, module_tool
from eb_testdeps.eb.easyconfig.robot import read_recipe
from eb_testdeps.model.findings import Finding, bad_input
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.progress import Counting


@dataclass(frozen=True)
class _Candidate:
    module: SiteModule
    #: From the easyconfig in its installation; or why that cannot be read.
    recipe: Recipe | None = None
    problems: tuple[Finding, ...] = ()

    def is_wanted(self, wanted: Filter) -> bool:
        if self.recipe:
            return wanted.wants(self.recipe.name, self.recipe.toolchain)
        return wanted.wants(self.module.chain[-1].partition('/')[0], None)


def audit_site(wanted: Filter, env: Mapping[str, str], load_timeout: float, folders: Sequence[Path] = ()) -> Audit:
    """Load each module in a clean process, and read the records of its tests, with those in these `folders`."""
    tool, clean = module_tool(), clean_environment({**env, 'MODULEPATH': env.get('MODULEPATH', '')})
    chosen: dict[str, _Candidate] = {}
    for candidate in _candidates(env):
        if candidate.is_wanted(wanted):
            chosen.setdefault(candidate.module.name, candidate)

    def load(candidate: _Candidate) -> list[Finding]:
        promised = candidate.recipe.packages if candidate.recipe else []
        return [*audit_module(candidate.module, promised, tool, clean, load_timeout), *candidate.problems]

    audit = Audit('module')
    runs = later_runs(folders, lambda problem: audit.findings.append(bad_input(problem)))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool, Counting(sys.stderr, 'loading modules') as progress:
        for name, findings in zip(chosen, pool.map(load, chosen.values())):
            audit.tested[name], of_records = how_tested(chosen[name].module, runs.get(name, ()))
            audit.findings += [replace(finding, easyconfig=name) for finding in (*findings, *of_records)]
            progress(len(audit.tested), len(chosen))
    return audit


def _candidates(env: Mapping[str, str]) -> Iterator[_Candidate]:
    for module in site_modules(module_folders(env), env):
        try:
            yield _Candidate(module, read_recipe(module.easyconfig) if module.easyconfig else None)
        except InputError as error:
            yield _Candidate(module, problems=(bad_input(str(error)),))
