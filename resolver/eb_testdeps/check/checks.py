"""The three kinds of check. Each gathers what the tests need, finds out what is available, and compares the two."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from eb_testdeps.check import evidence
from eb_testdeps.check.collect import PytestSetup
from eb_testdeps.check.compare import compare_needs
from eb_testdeps.check.confirm import apply_collection_errors, confirm_suspects
from eb_testdeps.check.error_fixes import ErrorFixes
from eb_testdeps.check.fixes import Catalogue
from eb_testdeps.check.full_collection import confirm_by_full_collection
from eb_testdeps.check.needs.discovery import PACKAGE_FOLDERS
from eb_testdeps.check.needs.gather import Suite, gather_needs
from eb_testdeps.check.needs.imports.conditions import Interpreter
from eb_testdeps.check.needs.model import Need, Needs
from eb_testdeps.check.supply import live
from eb_testdeps.check.supply.model import Package, Supply
from eb_testdeps.check.supply.stdlib import standard_library
from eb_testdeps.check.waivers import waive
from eb_testdeps.model.findings import ERROR, Code, Finding
from eb_testdeps.model.names import canonical
from eb_testdeps.support.text import one_line


@dataclass(frozen=True)
class CheckResult:
    """The findings of a check, with the data that they rest on."""

    findings: tuple[Finding, ...]
    #: The available packages that the tests use or the project declares.
    packages: tuple[Package, ...] = ()
    needs: Needs = Needs()
    #: None if the tests' Python could not be asked for its packages.
    supply: Supply | None = None


def check_from_easyconfigs(
    suite: Suite, supply: Supply, catalogue: Catalogue, waivers: Mapping[str, str]
) -> CheckResult:
    """Check a suite against the packages that easyconfigs list. Only positive evidence gives an error."""
    needs = _gather_needs(suite, supply, functools.partial(evidence.is_third_party, catalogue=catalogue))
    needs = evidence.doubt_unproven(needs, supply, catalogue)
    return _compare(needs, supply, catalogue, waivers)


def check_before_build(
    suite: Suite,
    python: str,
    catalogue: Catalogue,
    waivers: Mapping[str, str],
    listed: Sequence[Package] = (),
    promised: Sequence[Package] = (),
    try_imports: bool = True,
) -> CheckResult:
    """Check a suite against a real Python, without starting pytest. Only positive evidence gives an error.

    :param listed: The packages that should be installed by now, according to the easyconfig.
    :param promised: The packages that the build will install before the tests run.
    :param try_imports: If false, no code of the project or of any package runs.
    """
    env = _probe_environment(suite)
    supply = _probe_supply(python, env, listed, promised)
    needs = _gather_needs(suite, supply, functools.partial(evidence.is_third_party, catalogue=catalogue))
    supply = live.locate_names(supply, env, _import_names(needs))
    if try_imports:
        supply = _try_required_imports(supply, env, needs, remember=False)
        supply = evidence.drop_unproven_failures(supply)
    needs = evidence.doubt_unproven(needs, supply, catalogue)
    return _compare(needs, supply, catalogue, waivers)


def check_live(
    suite: Suite,
    python: str,
    catalogue: Catalogue,
    waivers: Mapping[str, str],
    listed: Sequence[Package] = (),
    pinned: str | None = None,
    is_built: bool = True,
    try_imports: bool = True,
) -> CheckResult:
    """Check a suite against a real Python in which the tests could start now. Only what pytest confirms is an error.

    :param listed: The packages that should be installed by now, according to the easyconfig.
    :param pinned: The software's import name, if the tests will be made to import it from the installation.
    :param is_built: If false, the source stands in for the installation, pytest collects all tests, and imports that
        have worked in an earlier check are not tried again.
    :param try_imports: If false, a package that is installed but broken is left for the test run to reveal.
    """
    env = _probe_environment(suite)
    needs, supply = survey(suite, _probe_supply(python, env, listed))
    if try_imports:
        supply = _try_required_imports(supply, env, needs, remember=not is_built)

    root = suite.root or '/'
    built_packages = []
    if pinned:
        built_packages = supply.built_import_names(suite.name, pinned, suite.env)

    if is_built:
        setup = PytestSetup(python, root, suite.env, built_packages)
        needs, supply = confirm_suspects(needs, supply, setup)
    else:
        source_folders = [os.path.join(root, folder) for folder in PACKAGE_FOLDERS]
        setup = PytestSetup(python, root, suite.env, built_packages, source_folders)
        error_fixes = ErrorFixes(catalogue, supply, needs.declared)
        needs, supply = confirm_by_full_collection(needs, supply, setup, error_fixes)
    return _compare(needs, supply, catalogue, waivers)


def with_fixes_from(catalogue: Catalogue, checked: CheckResult, waivers: Mapping[str, str]) -> CheckResult:
    """The result that `check_live` would have had with this catalogue."""
    if checked.supply is None:
        return checked
    return _compare(checked.needs, checked.supply, catalogue, waivers)


def after_real_collection(
    checked: CheckResult, errors: Mapping[str, str], catalogue: Catalogue, waivers: Mapping[str, str]
) -> CheckResult:
    """Revise a check after the real test command has failed to collect.

    `errors` has the error text for each file that pytest could not collect, and under '' why pytest could not start.
    """
    if checked.supply is None:
        return checked
    needs = apply_collection_errors(checked.needs, checked.supply, errors)
    if needs == checked.needs:
        return checked
    return _compare(needs, checked.supply, catalogue, waivers)


def software_import_findings(package: str, suite: Suite, checked: CheckResult, catalogue: Catalogue) -> list[Finding]:
    """An error if the installed software itself cannot be imported.

    The test run might not show this: the tests that import the software may all skip, and the others pass.
    """
    supply = checked.supply
    if supply is None:
        return []
    error_fixes = ErrorFixes(catalogue, supply, checked.needs.declared)
    findings = []
    for failure in live.try_imports(supply.python or 'python', _probe_environment(suite), [package], paths=()):
        fix = error_fixes.for_error(failure.error)
        if not fix or failure.missing == package:
            fix = 'build the module again'
        message = f'the module is installed, but import {package} fails: {one_line(failure.error, 300)}'
        findings.append(Finding(Code.BROKEN_IMPORT, ERROR, message, suite.name, fix=fix))
    return findings


def survey(suite: Suite, supply: Supply) -> tuple[Needs, Supply]:
    """Gather a suite's needs, and extend the supply of a real Python by the needed names that this Python finds."""
    # Unlike before the build, any name that Python does not have counts as absent.
    needs = _gather_needs(suite, supply, is_third_party=lambda name, is_declared: True)
    supply = live.locate_names(supply, _probe_environment(suite), _import_names(needs))
    return needs, supply


def _probe_environment(suite: Suite) -> dict[str, str]:
    """The environment in which to look for packages: that of the test command's first pytest call."""
    variables = {**suite.env, **suite.command.first_env}
    env = {name: value for name, value in variables.items() if value is not None}

    # Ignore the command's changes to these. They may name folders that it has yet to make, so only the run can tell.
    for name in ('PATH', 'PYTHONPATH', 'PYTHONHOME'):
        if name in suite.env:
            env[name] = suite.env[name]

    # The probe runs in another folder than pytest will, so it needs absolute paths.
    cwd = _first_existing_cwd(suite)
    folders = [os.path.join(cwd, folder) for folder in env.get('PYTHONPATH', '').split(':') if folder]
    env['PYTHONPATH'] = ':'.join(folders)
    return env


def _first_existing_cwd(suite: Suite) -> str:
    for call in suite.command.calls:
        if os.path.isdir(call.cwd):
            return call.cwd
    return ''


def _probe_supply(
    python: str, env: Mapping[str, str], listed: Sequence[Package], promised: Sequence[Package] = ()
) -> Supply:
    """The packages that a Python has, preceded by those that the build will install."""
    supply = live.probe_packages(python, env, names=())
    return replace(supply, packages=(*reversed(promised), *supply.packages), listed=(*listed, *supply.listed))


def _gather_needs(suite: Suite, supply: Supply, is_third_party: Callable[[str, bool], bool]) -> Needs:
    """Gather a suite's needs, deciding the conditions around its imports from the supply.

    `is_third_party` takes a name and whether the project declares it. Only a name for which it is true can count as
    absent, since the build may generate any other.
    """
    version = supply.markers['python_full_version']
    standard_modules = standard_library(version)

    def is_absent(name: str, is_declared: bool) -> bool:
        if name in standard_modules or supply.provider(name) is not None or supply.can_import(name):
            return False
        return is_third_party(name, is_declared)

    return gather_needs(suite, Interpreter(version, supply.pytest_major, is_absent))


def _import_names(needs: Needs) -> set[str]:
    """The names that the tests import, and the likely import names of the declared requirements."""
    names = {need.name for need in needs.imports}
    for declaration in needs.declared:
        names.add(canonical(declaration.requirement.name).replace('-', '_'))
    return names


def _try_required_imports(supply: Supply, env: Mapping[str, str], needs: Needs, remember: bool) -> Supply:
    """Import what pytest's collection requires, and record in the supply which imports work and which fail."""
    required = _required_now(needs, supply)
    # What seems absent is tried too, but last, because an earlier import may extend sys.path.
    required.sort(key=lambda need: need.name not in supply.importable)
    modules: list[str] = []
    for need in required:
        modules += need.modules

    failures = live.try_imports(supply.python or 'python', env, modules, needs.paths, remember)
    failed_names = {failure.top_level_name for failure in failures}
    imported_names = {need.name for need in required if need.modules and need.name not in failed_names}
    # A name that Python does not even find is missing, not broken.
    broken = tuple(failure for failure in failures if failure.top_level_name in supply.importable)
    return replace(supply, failures=broken, importable=supply.importable | imported_names)


def _required_now(needs: Needs, supply: Supply) -> list[Need]:
    """The required imports, less those of packages that the build has yet to install."""
    future_packages = [package for package in supply.packages if not package.is_installed]
    required = []
    for need in needs.imports:
        if need.required and not any(package.brings(need.name) for package in future_packages):
            required.append(need)
    return required


def _compare(needs: Needs, supply: Supply, catalogue: Catalogue, waivers: Mapping[str, str]) -> CheckResult:
    comparison = compare_needs(needs, supply, catalogue)
    findings = waive(comparison.findings, waivers, report_unused=needs.complete)
    return CheckResult(tuple(findings), comparison.packages, needs, supply)
