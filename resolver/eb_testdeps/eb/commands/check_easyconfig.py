"""`check EASYCONFIG`: check its requirements against the easyconfigs of its dependencies. Nothing need be installed."""

from __future__ import annotations

import functools
import os
import shlex
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from eb_testdeps.check.checks import check_from_easyconfigs
from eb_testdeps.check.missing_paths import missing_path_findings
from eb_testdeps.check.needs.declared.changes import changed_requirements
from eb_testdeps.check.needs.declared.lookup import read_declared
from eb_testdeps.check.needs.model import DeclaredRequirement
from eb_testdeps.check.needs.search import tests_in_source
from eb_testdeps.check.pip_check import pip_check_findings
from eb_testdeps.check.supply.easyconfigs import Closure, supply_from_easyconfigs
from eb_testdeps.check.supply.recipe import stated_modulename
from eb_testdeps.eb.easyconfig.lookups import ExactLookup
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.eb.easyconfig.sources import PreparedSource, prepare_source, source_name
from eb_testdeps.eb.easyconfig.targets import BUILD_COMMANDS, Target
from eb_testdeps.model.findings import NOTE, WARNING, Code, Finding, ranked, undecided
from eb_testdeps.model.names import canonical, import_name
from eb_testdeps.run.as_command import unused_parameter_findings
from eb_testdeps.support.errors import InputError, errors_prefixed_with
from eb_testdeps.support.text import count, some

_MISSING_PACKAGE_CODES = (Code.MISSING_REQUIRED, Code.MISSING_OPTIONAL, Code.UNDECIDED)
_FIX_FOR_MISSING_SOURCE = 'run `eb --fetch`, or `eb-testdeps check` with --source'


def check_easyconfig(path: str, source: str | None = None) -> list[Finding]:
    """The findings for all Python packages of an easyconfig. `source` replaces the source of the main package."""
    easyconfig = Easyconfig.parse(path)
    with errors_prefixed_with(path):
        easyconfig.refuse_misplaced_parameters()
        tested_targets = [target for target in easyconfig.targets if target.is_tested()]

    if tested_targets:
        findings = _check_tested_targets(easyconfig, tested_targets, source)
    elif easyconfig.targets:
        findings = _UntestedCheck(easyconfig).run(source)
    else:
        findings = [Finding(Code.UNTESTED, NOTE, 'it installs no Python package, so there is nothing to check')]
    return [replace(finding, easyconfig=easyconfig.file_name) for finding in ranked(findings)]


def check_target(easyconfig: Easyconfig, target: Target, closure: Closure, source: str | None = None) -> list[Finding]:
    """What the tests of one package lack, given the dependencies in `closure`. `source` replaces the package's own."""
    supply = supply_from_easyconfigs(closure.recipes, target.promised, closure.gaps)
    catalogue = easyconfig.catalogue(closure.python)
    waivers = target.settings().waivers
    source_path = source or easyconfig.finder.source_of(target)

    reason = 'the source is not in the source path'
    if source_path:
        try:
            with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as scratch:
                prepared = prepare_source(target, source_path, easyconfig.finder, scratch)
                suite = target.suite(prepared.root, prepared.edits)
                checked = check_from_easyconfigs(suite, supply, catalogue, waivers)
                missing_files = missing_path_findings(suite, target.settings(prepared.root))
                return [*checked.findings, *missing_files, *prepared.findings]
        except InputError as error:
            if source:
                raise
            reason = str(error)

    # Without the source, the command itself still shows some requirements, such as the plugins behind its options.
    checked = check_from_easyconfigs(target.suite(None), supply, catalogue, waivers)
    return [_imports_not_checked(target, reason), *checked.findings]


def _imports_not_checked(target: Target, reason: str) -> Finding:
    evidence: tuple[str, ...] = ()
    file_name = source_name(target)
    if file_name:
        evidence = (file_name,)
    message = f"the tests' imports are not checked: {reason}"
    return Finding(Code.UNDECIDED, WARNING, message, evidence=evidence, fix=_FIX_FOR_MISSING_SOURCE)


def _check_tested_targets(easyconfig: Easyconfig, targets: Sequence[Target], source: str | None) -> list[Finding]:
    closure = easyconfig.closure(ExactLookup())
    main_target = easyconfig.main_target(targets)
    findings = closure.findings
    for target in targets:
        target_findings = list(unused_parameter_findings(target.settings()))
        if source and target is main_target:
            target_findings += check_target(easyconfig, target, closure, source)
            target_findings += _requirement_changes(easyconfig, target, source)
        else:
            target_findings += check_target(easyconfig, target, closure)
        if len(targets) > 1:
            target_findings = _prefix_with_name(target, target_findings)
        findings += target_findings
    return findings


def _requirement_changes(easyconfig: Easyconfig, target: Target, new_source: str) -> list[Finding]:
    """Notes on the requirements that differ between the easyconfig's own source and another, if both can be read."""
    old_source = easyconfig.finder.source_of(target)
    if not old_source or os.path.samefile(old_source, new_source):
        return []
    try:
        old_requirements = _declared_requirements(easyconfig, target, old_source)
        new_requirements = _declared_requirements(easyconfig, target, new_source)
        return list(changed_requirements(old_requirements, new_requirements, target.version))
    except InputError:
        return []


def _declared_requirements(easyconfig: Easyconfig, target: Target, source: str) -> Sequence[DeclaredRequirement]:
    with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as scratch:
        prepared = prepare_source(target, source, easyconfig.finder, scratch)
        return read_declared(prepared.root, target.settings().requirements).declared


def _prefix_with_name(target: Target, findings: Iterable[Finding]) -> list[Finding]:
    return [replace(finding, message=f'{target.name}: {finding.message}') for finding in findings]


class _UntestedCheck:
    """The check of an easyconfig that installs Python packages, but runs no tests.

    It reports what `pip check` would refuse, and what the tests in the sources would need.
    """

    def __init__(self, easyconfig: Easyconfig) -> None:
        self._easyconfig = easyconfig
        lookup = ExactLookup()
        self._build_closure = easyconfig.closure(lookup)
        self._runtime_closure = easyconfig.closure(lookup, with_build=False)
        self._catalogue = easyconfig.catalogue(self._build_closure.python)

    def run(self, source: str | None) -> list[Finding]:
        """The findings for all packages. `source` replaces the source of the main package."""
        targets = self._easyconfig.targets
        main_target = self._easyconfig.main_target(targets)
        findings = [Finding(Code.UNTESTED, NOTE, 'it runs no Python tests')]
        missing_sources = []
        for target in targets:
            given_source = source if target is main_target else None
            source_path = given_source or self._easyconfig.finder.source_of(target)
            if not source_path:
                file_name = source_name(target)
                if file_name:
                    missing_sources.append(file_name)
                continue

            try:
                target_findings = self._check_source(target, source_path)
            except InputError as error:
                if given_source:
                    raise
                target_findings = [undecided(f'its requirements are not checked: {error}')]
            if len(targets) > 1:
                target_findings = _prefix_with_name(target, target_findings)
            findings += target_findings

        if missing_sources:
            message = f'requirements are not checked, for want of the source {some(missing_sources)}'
            findings.append(Finding(Code.UNDECIDED, WARNING, message, fix=_FIX_FOR_MISSING_SOURCE))
        return findings

    def _check_source(self, target: Target, source: str) -> list[Finding]:
        with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as scratch:
            prepared = prepare_source(target, source, self._easyconfig.finder, scratch)
            findings = self._check_runtime_requirements(target, prepared)
            reported_packages = {canonical(finding.package) for finding in findings if finding.package}
            for note in self._notes_on_tests(target, prepared):
                if canonical(note.package or '') not in reported_packages:
                    findings.append(note)
            return [*findings, *prepared.findings]

    def _check_runtime_requirements(self, target: Target, prepared: PreparedSource) -> list[Finding]:
        """What `pip check` would say in the sanity check, which sees all extensions but no build dependency."""
        easyconfig = self._easyconfig
        closure = self._runtime_closure
        declarations = read_declared(prepared.root, ())
        supply = supply_from_easyconfigs(closure.recipes, easyconfig.recipe.packages, closure.gaps)
        # An extension can turn `sanity_pip_check` on for the whole bundle, but not off.
        runs_pip_check = bool(easyconfig.parameters.get('sanity_pip_check') or target.options.get('sanity_pip_check'))
        runtime_versions = {recipe.name: recipe.version for recipe in closure.recipes}
        catalogue = replace(self._catalogue, present=runtime_versions)
        why_uncertain = functools.partial(self._why_uncertain, target, prepared)
        findings = pip_check_findings(declarations.declared, supply, catalogue, why_uncertain, runs_pip_check)
        return [*declarations.problems, *findings]

    def _why_uncertain(self, target: Target, prepared: PreparedSource, requirement: DeclaredRequirement) -> str | None:
        """Why the installed package may not have a requirement after all. Easyconfigs often edit those away."""
        for key in (*BUILD_COMMANDS, 'postinstallcmds'):
            if target.options.get(key):
                return f'{key} may change that'
        if self._easyconfig.parameters.get('postinstallcmds'):
            return 'postinstallcmds may change that'
        # A patch that did not apply may change anything. One that did apply leaves the generated PKG-INFO out of date.
        if prepared.findings or (target.options.get('patches') and requirement.where.startswith('PKG-INFO')):
            return 'a patch may change that'
        if target.easyblock_name.startswith('EB_'):
            return f'{target.easyblock_name} may change that'
        return None

    def _notes_on_tests(self, target: Target, prepared: PreparedSource) -> Iterator[Finding]:
        """Say which tests the source has, and what they would need. None of that can stop the build."""
        module_name = import_name(target.name, stated_modulename(target.options))
        test_paths = tests_in_source(prepared.root, [module_name])
        if not test_paths:
            yield Finding(Code.UNTESTED, NOTE, 'its source has no tests')
            return

        runtest = shlex.join(['pytest', *test_paths]).replace('%', '%%')
        options = {**target.options, 'runtest': runtest, 'pretestopts': '', 'testopts': ''}
        suite = replace(target, options=options).suite(prepared.root, prepared.edits)
        supply = supply_from_easyconfigs(self._build_closure.recipes, target.promised, self._build_closure.gaps)
        checked = check_from_easyconfigs(suite, supply, self._catalogue, {})

        message = f'its source has {count(len(checked.needs.test_files), "test file")}, in {some(test_paths, 6)}'
        fix = 'run them with `eb-testdeps test`; `eb-testdeps update` then writes that into the easyconfig'
        yield Finding(Code.SUITE_FOUND, NOTE, message, fix=fix)
        for finding in checked.findings:
            if finding.code in _MISSING_PACKAGE_CODES and finding.package:
                yield replace(finding, code=Code.WOULD_NEED, severity=NOTE, message=f'for testing, {finding.message}')
