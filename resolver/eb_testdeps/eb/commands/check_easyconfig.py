"""`check EASYCONFIG`: check its requirements against the easyconfigs of its dependencies. Nothing need be installed."""

from __future__ import annotations

import os
import shlex
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from eb_testdeps.check.checks import check_from_easyconfigs
from eb_testdeps.check.missing_paths import missing_path_findings
from eb_testdeps.check.needs.declared.changes import changed_requirements
from eb_testdeps.check.needs.declared.lookup import read_declared
from eb_testdeps.check.needs.model import DeclaredRequirement
from eb_testdeps.check.needs.search import tests_in_source
from eb_testdeps.check.supply.easyconfigs import Closure, supply_from_easyconfigs
from eb_testdeps.check.supply.recipe import stated_modulename
from eb_testdeps.eb.commands.check_installation import FIX_FOR_MISSING_SOURCE, InstallationCheck
from eb_testdeps.eb.easyconfig.lookups import ExactLookup
from eb_testdeps.eb.easyconfig.model import DependencyLookup, Easyconfig
from eb_testdeps.eb.easyconfig.own_packages import SourceReader
from eb_testdeps.eb.easyconfig.sources import prepare_source, source_name
from eb_testdeps.eb.easyconfig.targets import Target
from eb_testdeps.model.findings import NOTE, WARNING, Code, Finding, ranked
from eb_testdeps.model.names import canonical, import_name
from eb_testdeps.run.as_command import unused_parameter_findings
from eb_testdeps.support.errors import InputError, errors_prefixed_with
from eb_testdeps.support.text import count, some

_MISSING_PACKAGE_CODES = (Code.MISSING_REQUIRED, Code.MISSING_OPTIONAL, Code.UNDECIDED)


def check_easyconfig(path: str, source: str | None = None) -> list[Finding]:
    """The findings for all Python packages of an easyconfig. `source` replaces the source of the main package."""
    check = EasyconfigCheck(Easyconfig.parse(path), ExactLookup(), SourceReader(), source)
    return check.findings(with_unrun_tests=True)


class EasyconfigCheck:
    """What an easyconfig's packages need for being installed, and for their tests."""

    def __init__(
        self, easyconfig: Easyconfig, lookup: DependencyLookup, reader: SourceReader, source: str | None = None
    ) -> None:
        self._easyconfig = easyconfig
        self._source = source
        with errors_prefixed_with(easyconfig.path):
            easyconfig.refuse_misplaced_parameters()
            self._tested_targets = [target for target in easyconfig.targets if target.is_tested()]
        self._lookup = lookup
        self._reader = reader

    @cached_property
    def installation_check(self) -> InstallationCheck:
        return InstallationCheck(self._easyconfig, self._lookup, self._reader, self._source_of)

    def findings(self, with_unrun_tests: bool = False) -> list[Finding]:
        """`with_unrun_tests` adds notes on the tests in the sources, if the easyconfig runs none."""
        easyconfig = self._easyconfig
        if not easyconfig.python_targets:
            message = 'it installs no Python package, so there is nothing to check'
            return [Finding(Code.UNTESTED, NOTE, message, easyconfig=easyconfig.file_name)]

        closure = easyconfig.closure(self._lookup)
        of_tests: list[Finding] = []
        for target in self._tested_targets:
            of_tests += self._check_tests(target, closure)
        if with_unrun_tests and not self._tested_targets:
            of_tests += self._notes_on_unrun_tests(closure)

        findings = [*closure.findings, *merge_findings(of_tests, self.installation_check.findings())]
        if not any(finding.fix == FIX_FOR_MISSING_SOURCE for finding in findings):
            findings += self.installation_check.missing_source_findings()
        return [replace(finding, easyconfig=easyconfig.file_name) for finding in ranked(findings)]

    def _given_source(self, target: Target) -> str | None:
        easyconfig = self._easyconfig
        if self._source and target is easyconfig.main_target(self._tested_targets or easyconfig.python_targets):
            return self._source
        return None

    def _source_of(self, target: Target) -> str | None:
        return self._given_source(target) or self._easyconfig.finder.source_of(target)

    def _check_tests(self, target: Target, closure: Closure) -> list[Finding]:
        source = self._given_source(target)
        findings = list(unused_parameter_findings(target.settings()))
        findings += check_target(self._easyconfig, target, closure, source)
        if source:
            findings += _requirement_changes(self._easyconfig, target, source)
        if len(self._tested_targets) > 1:
            return _prefix_with_name(target, findings)
        return findings

    def _notes_on_unrun_tests(self, closure: Closure) -> list[Finding]:
        easyconfig = self._easyconfig
        findings = [Finding(Code.UNTESTED, NOTE, 'it runs no Python tests')]
        for target in easyconfig.targets:
            source = self._source_of(target)
            if source is None:
                continue
            try:
                notes = _notes_on_tests(easyconfig, target, closure, source)
            except InputError:
                if self._given_source(target):
                    raise
                continue  # the check of the installation says so
            if len(easyconfig.targets) > 1:
                notes = _prefix_with_name(target, notes)
            findings += notes
        return findings


def merge_findings(of_tests: Sequence[Finding], of_installation: Sequence[Finding]) -> list[Finding]:
    """The findings of both checks. Where both have one fix for one package, only the graver finding stays."""
    findings: dict[object, Finding] = {}
    for finding in ranked([*of_tests, *of_installation]):
        key: object = finding
        if finding.package and finding.parameter:
            key = (canonical(finding.package), finding.parameter)
        findings.setdefault(key, finding)
    return list(findings.values())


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
    return Finding(Code.UNDECIDED, WARNING, message, evidence=evidence, fix=FIX_FOR_MISSING_SOURCE)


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


def _notes_on_tests(easyconfig: Easyconfig, target: Target, closure: Closure, source: str) -> list[Finding]:
    """Say which tests a source has, and what they would need. None of that can stop the build."""
    with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as scratch:
        prepared = prepare_source(target, source, easyconfig.finder, scratch)
        module_name = import_name(target.name, stated_modulename(target.options))
        test_paths = tests_in_source(prepared.root, [module_name])
        if not test_paths:
            return [Finding(Code.UNTESTED, NOTE, 'its source has no tests')]

        runtest = shlex.join(['pytest', *test_paths]).replace('%', '%%')
        options = {**target.options, 'runtest': runtest, 'pretestopts': '', 'testopts': ''}
        suite = replace(target, options=options).suite(prepared.root, prepared.edits)
        supply = supply_from_easyconfigs(closure.recipes, target.promised, closure.gaps)
        checked = check_from_easyconfigs(suite, supply, easyconfig.catalogue(closure.python), {})

    message = f'its source has {count(len(checked.needs.test_files), "test file")}, in {some(test_paths, 6)}'
    fix = 'run them with `eb-testdeps test`; `eb-testdeps update` then writes that into the easyconfig'
    notes = [Finding(Code.SUITE_FOUND, NOTE, message, fix=fix)]
    for finding in checked.findings:
        if finding.code in _MISSING_PACKAGE_CODES and finding.package:
            message = f'for testing, {finding.message}'
            notes.append(replace(finding, code=Code.WOULD_NEED, severity=NOTE, message=message))
    return notes
