"""The whole check: gather the needs, look at the supply, judge."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from eb_testdeps.check import evidence
from eb_testdeps.check.collect import Stage
from eb_testdeps.check.compare import compare_needs
from eb_testdeps.check.confirm import confirmed, confirmed_by_whole_collection, convicted
from eb_testdeps.check.error_fixes import ErrorFixes
from eb_testdeps.check.fixes import Catalogue
from eb_testdeps.check.needs.discovery import PACKAGE_FOLDERS
from eb_testdeps.check.needs.gather import Suite, gather_needs
from eb_testdeps.check.needs.imports.conditions import Interpreter
from eb_testdeps.check.needs.model import Needs
from eb_testdeps.check.supply import live
from eb_testdeps.check.supply.model import Package, Supply
from eb_testdeps.check.supply.stdlib import standard_library
from eb_testdeps.check.waivers import waive
from eb_testdeps.model.findings import ERROR, Code, Finding
from eb_testdeps.model.names import canonical
from eb_testdeps.support.text import one_line


@dataclass(frozen=True)
class Checked:
    """The findings of a check, and what it has learnt on the way."""

    findings: tuple[Finding, ...]
    #: The packages that the tests use or the project declares.
    packages: tuple[Package, ...] = ()
    needs: Needs = Needs()
    #: None if Python could not be asked.
    supply: Supply | None = None


def check_from_easyconfigs(suite: Suite, supply: Supply, catalogue: Catalogue, waivers: Mapping[str, str]) -> Checked:
    """Against what easyconfigs promise. Only positive evidence gives an error."""
    needs = _gather(suite, supply, lambda name, is_declared: evidence.is_known(name, is_declared, catalogue))
    return _judged(evidence.with_doubts(needs, supply, catalogue), supply, catalogue, waivers)


def check_before_build(
    suite: Suite,
    python: str,
    catalogue: Catalogue,
    waivers: Mapping[str, str],
    listed: Sequence[Package] = (),
    promised: Sequence[Package] = (),
    try_imports: bool = True,
) -> Checked:
    """Against a real Python, but without pytest. Only positive evidence gives an error.

    `listed` should be there by now, and `promised` will be by the time the tests run. Without `try_imports`, no code
    of the project or of any package runs.
    """
    env = _probe_environment(suite)
    supply = _look(python, env, listed)
    supply = replace(supply, packages=(*reversed(promised), *supply.packages))
    needs = _gather(suite, supply, lambda name, is_declared: evidence.is_known(name, is_declared, catalogue))
    supply = live.with_names(supply, env, _names(needs))
    if try_imports:
        supply = _with_imports_tried(supply, env, needs, remember=False)
        supply = replace(supply, failures=tuple(f for f in supply.failures if evidence.is_proven(f, supply)))
    return _judged(evidence.with_doubts(needs, supply, catalogue), supply, catalogue, waivers)


def check_live(
    suite: Suite,
    python: str,
    catalogue: Catalogue,
    waivers: Mapping[str, str],
    listed: Sequence[Package] = (),
    pinned: str | None = None,
    is_built: bool = True,
    try_imports: bool = True,
) -> Checked:
    """Against a real Python, where the tests could start now. Only what pytest confirms gives an error.

    `pinned` is the software's import name, if the tests will be made to import its build. Unless the project
    `is_built`, its source stands in for that, pytest collects everything, and imports that have worked before are not
    tried again. Without `try_imports`, a package that is there but broken is left for the run to show.
    """
    env = _probe_environment(suite)
    needs, supply = survey(suite, _look(python, env, listed))
    if try_imports:
        supply = _with_imports_tried(supply, env, needs, remember=not is_built)
    root = suite.root or '/'
    stage = Stage(
        python,
        root,
        suite.env,
        built=supply.built(suite.name, pinned, suite.env) if pinned else (),
        unbuilt=() if is_built else [os.path.join(root, folder) for folder in PACKAGE_FOLDERS],
    )
    if is_built:
        needs, supply = confirmed(needs, supply, stage)
    else:
        fix_for = ErrorFixes(catalogue, supply, needs.declared).for_error
        needs, supply = confirmed_by_whole_collection(needs, supply, stage, fix_for)
    return _judged(needs, supply, catalogue, waivers)


def after_real_collection(
    checked: Checked, errors: Mapping[str, str], catalogue: Catalogue, waivers: Mapping[str, str]
) -> Checked:
    """The check once more, now that the real command has failed with these errors. They are as for `convicted`."""
    if checked.supply is None:
        return checked
    needs = convicted(checked.needs, checked.supply, errors)
    return checked if needs == checked.needs else _judged(needs, checked.supply, catalogue, waivers)


def own_import_findings(package: str, suite: Suite, checked: Checked, catalogue: Catalogue) -> list[Finding]:
    """An error if an installed package cannot be imported. Its tests may all skip for that, and others pass."""
    supply = checked.supply
    if supply is None:
        return []
    failures = live.try_imports(supply.python or 'python', _probe_environment(suite), [package], ())
    findings = []
    for failure in failures:
        fix = ErrorFixes(catalogue, supply, checked.needs.declared).for_error(failure.error)
        if not fix or failure.missing == package:
            fix = 'build the module again'
        message = f'the module is installed, but import {package} fails: {one_line(failure.error, 300)}'
        findings.append(Finding(Code.BROKEN_IMPORT, ERROR, message, suite.name, fix=fix))
    return findings


def survey(suite: Suite, supply: Supply) -> tuple[Needs, Supply]:
    """What a suite needs; and the supply of a real Python, with those of the needs that it finds. Judges nothing."""
    needs = _gather(suite, supply, lambda name, is_declared: True)
    return needs, live.with_names(supply, _probe_environment(suite), _names(needs))


def _probe_environment(suite: Suite) -> dict[str, str]:
    """That of the first pytest call."""
    env = {name: value for name, value in {**suite.env, **suite.command.first_env}.items() if value is not None}
    # A command that changes these leaves the decision to the run, and may name folders that it has yet to make.
    env.update({name: suite.env[name] for name in ('PATH', 'PYTHONPATH', 'PYTHONHOME') if name in suite.env})
    cwd = next((call.cwd for call in suite.command.calls if os.path.isdir(call.cwd)), '')
    folders = filter(None, env.get('PYTHONPATH', '').split(':'))
    return {**env, 'PYTHONPATH': ':'.join(os.path.join(cwd, folder) for folder in folders)}


def _look(python: str, env: Mapping[str, str], listed: Sequence[Package]) -> Supply:
    supply = live.probe_packages(python, env, ())
    return replace(supply, listed=(*listed, *supply.listed))


def _gather(suite: Suite, supply: Supply, is_evidence: Callable[[str, bool], bool]) -> Needs:
    """`is_evidence` says whether it means anything that nothing brings a name."""
    version = supply.markers['python_full_version']
    standard = standard_library(version)

    def lacks(name: str, is_declared: bool) -> bool:
        is_there = name in standard or supply.provider(name) is not None or supply.can_import(name)
        return not is_there and is_evidence(name, is_declared)

    return gather_needs(suite, Interpreter(version, supply.pytest_major, lacks))


def _names(needs: Needs) -> set[str]:
    declared = {canonical(entry.requirement.name).replace('-', '_') for entry in needs.declared}
    return declared | {need.name for need in needs.imports}


def _with_imports_tried(supply: Supply, env: Mapping[str, str], needs: Needs, remember: bool) -> Supply:
    """Import what collection requires, apart from what is only promised."""
    promised = [package for package in supply.packages if not package.location]
    required = [need for need in needs.imports if need.required and not any(p.brings(need.name) for p in promised)]
    # What seems absent is tried last all the same, because an earlier import may have extended the path.
    required.sort(key=lambda need: need.name not in supply.importable)
    modules = [module for need in required for module in need.modules]
    failures = live.try_imports(supply.python or 'python', env, modules, needs.paths, remember)
    failed = {failure.module.partition('.')[0] for failure in failures}
    found = {need.name for need in required if need.modules and need.name not in failed}
    present = tuple(failure for failure in failures if failure.module.partition('.')[0] in supply.importable)
    return replace(supply, failures=present, importable=supply.importable | found)


def _judged(needs: Needs, supply: Supply, catalogue: Catalogue, waivers: Mapping[str, str]) -> Checked:
    judgement = compare_needs(needs, supply, catalogue)
    return Checked(tuple(waive(judgement.findings, waivers, needs.complete)), judgement.packages, needs, supply)
