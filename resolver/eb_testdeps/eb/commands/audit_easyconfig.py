"""Audit one easyconfig: first by itself, and then, where that can tell anything, against its dependencies."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace

from eb_testdeps.audit.defects import command_defects
from eb_testdeps.audit.model import EasyconfigState
from eb_testdeps.check.installing.cpu_builds import cpu_build_findings
from eb_testdeps.check.shadowing import shadow_findings
from eb_testdeps.check.supply.easyconfigs import Closure, supply_from_easyconfigs
from eb_testdeps.check.supply.recipe import EasyblockKind
from eb_testdeps.eb.commands.check_easyconfig import check_target, merge_findings
from eb_testdeps.eb.commands.check_installation import InstallationCheck
from eb_testdeps.eb.easyconfig.model import DependencyLookup, Easyconfig
from eb_testdeps.eb.easyconfig.own_packages import SourceReader
from eb_testdeps.eb.easyconfig.parameters import PARTS_OF_MAKE_COMMAND
from eb_testdeps.eb.easyconfig.sources import source_name
from eb_testdeps.eb.easyconfig.targets import Target
from eb_testdeps.model.findings import ERROR, WARNING, Code, Finding, undecided
from eb_testdeps.run.as_command import unused_parameter_findings
from eb_testdeps.shell.reader import as_written
from eb_testdeps.shell.syntax import with_templates_unknown
from eb_testdeps.support.errors import InputError, errors_prefixed_with, internal_error_message

_PYTHON_KINDS = (EasyblockKind.PACKAGE, EasyblockKind.BUNDLE)


@dataclass(frozen=True)
class FileAudit:
    """The audit of one easyconfig."""

    path: str
    #: The software's name; for an unreadable file, a guess from the file name.
    name: str
    toolchain: tuple[str, str] | None
    state: EasyconfigState
    findings: tuple[Finding, ...]
    #: The source of a Python package is not in the source path.
    lacks_source: bool = False
    #: The source of a Python package is in the source path, so that its requirements can be checked.
    has_source: bool = False

    @property
    def has_command(self) -> bool:
        """Whether the easyconfig names a test command, whose requirements can be checked."""
        return self.state in (EasyconfigState.PYTEST, EasyconfigState.ANOTHER_COMMAND, EasyconfigState.ONLY_SEEMINGLY)


@dataclass(frozen=True)
class _StepAudit:
    """The audit of one test step: that of the software itself, or of an extension."""

    state: EasyconfigState
    findings: tuple[Finding, ...] = ()


def audit_file(path: str) -> FileAudit:
    """Audit an easyconfig without looking at its dependencies."""
    name = os.path.basename(path).partition('-')[0]
    toolchain = None
    try:
        easyconfig = Easyconfig.read(path)
        toolchain = easyconfig.recipe.toolchain
        name = easyconfig.name
        with errors_prefixed_with(path):
            steps = _audit_test_steps(easyconfig)
        catalogue = easyconfig.catalogue(easyconfig.recipe.python)
        findings = list(cpu_build_findings(easyconfig.runtime_dependencies, catalogue))
        sources = [easyconfig.finder.source_of(target) for target in easyconfig.python_targets if source_name(target)]
    except Exception as error:  # one file must not end the audit of thousands
        return FileAudit(path, name, toolchain, EasyconfigState.UNREADABLE, findings=(_finding_for_exception(error),))

    states = []
    for step in steps:
        states.append(step.state)
        findings += step.findings
    best_state = min(states, key=lambda state: state.rank, default=EasyconfigState.NOT_PYTHON)
    return FileAudit(path, name, toolchain, best_state, tuple(findings), not all(sources), any(sources))


def add_dependency_findings(audit: FileAudit, lookup: DependencyLookup) -> FileAudit:
    """Add to an audit what the packages and their tests lack, and which packages of the dependencies hide others."""
    try:
        findings = _dependency_findings(audit, lookup)
    except Exception as error:  # one file must not end the audit of thousands
        # A `runtest` of the wrong type raises InputError here, and has its finding already.
        has_bad_runtest = any(finding.code == Code.RUNTEST_IGNORED for finding in audit.findings)
        if isinstance(error, InputError) and has_bad_runtest:
            return audit
        findings = [_finding_for_exception(error)]
    return replace(audit, findings=(*audit.findings, *findings))


def _finding_for_exception(error: Exception) -> Finding:
    """Only an InputError is the easyconfig's fault. Any other exception is ours."""
    if isinstance(error, InputError):
        return Finding(Code.BAD_EASYCONFIG, ERROR, str(error))
    return undecided(internal_error_message(error))


def _dependency_findings(audit: FileAudit, lookup: DependencyLookup) -> list[Finding]:
    easyconfig = Easyconfig.read(audit.path)
    closure = easyconfig.closure(lookup)
    of_tests = []
    of_installation = []
    with errors_prefixed_with(audit.path):
        if audit.has_command:
            of_tests = _test_findings(easyconfig, closure)
        if audit.has_source:
            of_installation = InstallationCheck(easyconfig, lookup, SourceReader()).findings()
    return [*closure.findings, *merge_findings(of_tests, of_installation)]


def _test_findings(easyconfig: Easyconfig, closure: Closure) -> list[Finding]:
    findings = []
    for target in filter(_runs_pytest, easyconfig.targets):
        for finding in check_target(easyconfig, target, closure):
            if finding.code != Code.SHADOWED:  # reported below, for all packages at once
                findings.append(finding)

    supply = supply_from_easyconfigs(closure.recipes, easyconfig.recipe.packages)
    visible_packages = [packages[0] for packages in supply.by_name.values()]
    findings += shadow_findings(visible_packages, supply)
    return findings


def _runs_pytest(target: Target) -> bool:
    has_command = target.is_ours or isinstance(target.options.get('runtest'), (str, tuple))
    if not has_command or target.is_skipped:
        return False
    return bool(target.suite(None).command.calls)


def _audit_test_steps(easyconfig: Easyconfig) -> list[_StepAudit]:
    if easyconfig.uses_our_easyblocks:
        easyconfig.refuse_misplaced_parameters()
    steps = [_audit_target(target, easyconfig) for target in easyconfig.targets]
    if not steps or easyconfig.kind not in _PYTHON_KINDS:
        make_step = _audit_make_command(easyconfig)
        if make_step:
            steps.append(make_step)
    return steps


def _audit_target(target: Target, easyconfig: Easyconfig) -> _StepAudit:
    runtest = target.options.get('runtest')
    if target.is_skipped:
        return _StepAudit(EasyconfigState.UNTESTED)
    if target.has_own_tests and not isinstance(runtest, str):
        return _StepAudit(EasyconfigState.ITS_EASYBLOCK)

    findings = []
    runtest_finding = _ineffective_runtest(target, easyconfig)
    if runtest_finding:
        findings.append(runtest_finding)
        # A command with a stray comma after it is a tuple of one string, and can still be audited.
        has_stray_comma = isinstance(runtest, tuple) and len(runtest) == 1
        if not has_stray_comma:
            return _StepAudit(EasyconfigState.ONLY_SEEMINGLY, tuple(findings))

    settings = target.settings()
    if not settings.has_tests:
        return _StepAudit(EasyconfigState.UNTESTED, tuple(findings))
    command = target.suite(None).command
    if settings.shell_string:
        findings += command_defects(command)
    findings += [finding for finding in unused_parameter_findings(settings) if finding.code != Code.RUNTEST_IGNORED]

    # Our easyblocks count the tests themselves, so they fail even where the command's exit status cannot.
    cannot_fail = any(finding.code in (Code.STATUS_IGNORED, Code.NO_TEST_COMMAND) for finding in findings)
    if settings.runtest_was_tuple or (cannot_fail and not target.is_ours):
        state = EasyconfigState.ONLY_SEEMINGLY
    elif command.calls:
        state = EasyconfigState.PYTEST
    else:
        state = EasyconfigState.ANOTHER_COMMAND
    return _StepAudit(state, tuple(findings))


def _ineffective_runtest(target: Target, easyconfig: Easyconfig) -> Finding | None:
    """The finding for a `runtest` that is set, but with which EasyBuild runs nothing."""
    options = target.options
    if target.is_ours and (options.get('test_paths') is not None or options.get('test_groups')):
        return None

    runtest = options.get('runtest')
    if runtest is True:
        # At the top of a CMake easyconfig, say, runtest = True is for that easyblock, although extensions inherit it.
        if easyconfig.parameters.get('runtest') is True and easyconfig.kind not in _PYTHON_KINDS:
            return None
        message = 'runtest = True is the default and names no command, so no test runs'
        return Finding(Code.NO_TEST_COMMAND, WARNING, message, fix="give the command, such as 'pytest'")

    if runtest and not isinstance(runtest, str):
        message = f'runtest is a {type(runtest).__name__}, which EasyBuild skips without a word'
        fix = 'make it a string'
        if isinstance(runtest, tuple):
            fix += '; remove the comma at the end of its value'
        return Finding(Code.RUNTEST_IGNORED, ERROR, message, fix=fix)
    return None


def _audit_make_command(easyconfig: Easyconfig) -> _StepAudit | None:
    """Audit the test command of software that is built with make or CMake; None unless that command runs pytest."""
    parameters = easyconfig.parameters
    if not parameters.get('runtest') and not parameters.get('test_cmd'):
        return None
    parts = [parameters[key] for key in PARTS_OF_MAKE_COMMAND if isinstance(parameters.get(key), str)]
    text = ' '.join(parts).replace('%(python)s', 'python')
    command = as_written(with_templates_unknown(text))
    if not command.calls:
        return None
    return _StepAudit(EasyconfigState.PYTEST, tuple(command_defects(command)))
