"""Audit one easyconfig: first by itself, and then, if it is tested, against its dependencies."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace

from eb_testdeps.audit.defects import command_defects
from eb_testdeps.audit.model import EasyconfigState
from eb_testdeps.check.shadowing import shadow_findings
from eb_testdeps.check.supply.easyconfigs import supply_from_easyconfigs
from eb_testdeps.check.supply.recipe import Kind
from eb_testdeps.eb.easyconfig.model import Easyconfig, Lookup
from eb_testdeps.eb.easyconfig.parameters import PARTS_OF_MAKE_COMMAND
from eb_testdeps.eb.easyconfig.targets import Target
from eb_testdeps.model.findings import ERROR, WARNING, Code, Finding, undecided
from eb_testdeps.run.as_command import idle_settings
from eb_testdeps.shell.reader import as_written
from eb_testdeps.shell.syntax import with_templates_unknown
from eb_testdeps.support.errors import InputError, about, as_own_fault


@dataclass(frozen=True)
class Audited:
    """What is known of one easyconfig."""

    path: str
    name: str
    toolchain: tuple[str, str] | None = None
    state: EasyconfigState = EasyconfigState.UNREADABLE
    findings: tuple[Finding, ...] = ()
    #: It runs pytest, and its source is not in the source path.
    lacks_source: bool = False

    @property
    def has_command(self) -> bool:
        """Whether it names a test command, whose needs can be checked."""
        return self.state in (EasyconfigState.PYTEST, EasyconfigState.ANOTHER_COMMAND, EasyconfigState.ONLY_SEEMINGLY)


@dataclass(frozen=True)
class _Part:
    """How one part of an easyconfig is tested."""

    state: EasyconfigState
    findings: tuple[Finding, ...] = ()
    lacks_source: bool = False


def audit_file(path: str) -> Audited:
    """What the file alone tells."""
    audited = Audited(path, name=os.path.basename(path).partition('-')[0])
    try:
        easyconfig = Easyconfig.read(path)
        audited = replace(audited, name=easyconfig.name, toolchain=easyconfig.recipe.toolchain)
        with about(path):
            parts = _parts(easyconfig)
    except Exception as error:
        return replace(audited, findings=(_could_not_audit(error),))
    return replace(
        audited,
        state=min((part.state for part in parts), key=lambda state: state.rank, default=EasyconfigState.NOT_PYTHON),
        findings=tuple(finding for part in parts for finding in part.findings),
        lacks_source=any(part.lacks_source for part in parts),
    )


def against_dependencies(audited: Audited, lookup: Lookup) -> Audited:
    """Add what its tests lack, and which of its dependencies' packages hide others."""
    try:
        easyconfig = Easyconfig.read(audited.path)
        closure = easyconfig.closure(lookup)
        findings = closure.findings
        with about(audited.path):
            for target in filter(_runs_pytest, easyconfig.targets):
                findings += [each for each in easyconfig.check(target, closure) if each.code != Code.SHADOWED]
        supply = supply_from_easyconfigs(closure.recipes, easyconfig.recipe.packages)
        findings += shadow_findings((same[0] for same in supply.by_name.values()), supply)
    except Exception as error:
        is_told = isinstance(error, InputError) and any(each.code == Code.RUNTEST_IGNORED for each in audited.findings)
        findings = [] if is_told else [_could_not_audit(error)]
    return replace(audited, findings=(*audited.findings, *findings))


def _could_not_audit(error: Exception) -> Finding:
    """One file must not end the audit of thousands. Only an InputError is the file's fault."""
    if isinstance(error, InputError):
        return Finding(Code.BAD_EASYCONFIG, ERROR, str(error))
    return undecided(as_own_fault(error))


def _runs_pytest(target: Target) -> bool:
    has_command = target.is_ours or isinstance(target.options.get('runtest'), (str, tuple))
    return has_command and not target.is_skipped and bool(target.suite(None).command.calls)


def _parts(easyconfig: Easyconfig) -> list[_Part]:
    if easyconfig.uses_our_easyblocks:
        easyconfig.refuse_misplaced_parameters()
    parts = [_of_target(target, easyconfig) for target in easyconfig.targets]
    if not parts or easyconfig.kind not in (Kind.PACKAGE, Kind.BUNDLE):
        parts += _of_other_easyblock(easyconfig)
    return parts


def _of_target(target: Target, easyconfig: Easyconfig) -> _Part:
    runtest = target.options.get('runtest')
    if target.is_skipped:
        return _Part(EasyconfigState.UNTESTED)
    if target.own_tests and not isinstance(runtest, str):
        return _Part(EasyconfigState.ITS_EASYBLOCK)
    findings = _of_odd_runtest(target, easyconfig)
    if findings and not (isinstance(runtest, tuple) and len(runtest) == 1):  # one string in a tuple can still be read
        return _Part(EasyconfigState.ONLY_SEEMINGLY, tuple(findings))
    settings = target.settings()
    if not settings.has_tests:
        return _Part(EasyconfigState.UNTESTED, tuple(findings))
    command = target.suite(None).command
    if settings.shell_string:
        findings += command_defects(command)
    findings += [finding for finding in idle_settings(settings) if finding.code != Code.RUNTEST_IGNORED]
    cannot_fail = any(finding.code in (Code.STATUS_IGNORED, Code.NO_TEST_COMMAND) for finding in findings)
    if settings.runtest_was_tuple or cannot_fail and not target.is_ours:
        state = EasyconfigState.ONLY_SEEMINGLY
    elif command.calls:
        state = EasyconfigState.PYTEST
    else:
        state = EasyconfigState.ANOTHER_COMMAND
    return _Part(state, tuple(findings), lacks_source=bool(command.calls) and not easyconfig.finder.source_of(target))


def _of_odd_runtest(target: Target, easyconfig: Easyconfig) -> list[Finding]:
    """A `runtest` that is set, and with which EasyBuild runs nothing."""
    options, runtest = target.options, target.options.get('runtest')
    if target.is_ours and (options.get('test_paths') is not None or options.get('test_groups')):
        return []
    # At the top of a CMake easyconfig, say, runtest = True is for that easyblock, although it reaches the extensions.
    is_for_another = easyconfig.parameters.get('runtest') is True and easyconfig.kind not in (Kind.PACKAGE, Kind.BUNDLE)
    if runtest is True and not is_for_another:
        message = 'runtest = True is the default and names no command, so no test runs'
        return [Finding(Code.NO_TEST_COMMAND, WARNING, message, fix="give the command, such as 'pytest'")]
    if runtest and not isinstance(runtest, (str, bool)):
        message = f'runtest is a {type(runtest).__name__}, which EasyBuild skips without a word'
        fix = 'make it a string'
        if isinstance(runtest, tuple):
            fix += '; remove the comma at the end of its value'
        return [Finding(Code.RUNTEST_IGNORED, ERROR, message, fix=fix)]
    return []


def _of_other_easyblock(easyconfig: Easyconfig) -> list[_Part]:
    """Software that is built with make or CMake may be tested with pytest all the same."""
    parameters = easyconfig.parameters
    if not parameters.get('runtest') and not parameters.get('test_cmd'):
        return []
    pieces = (parameters.get(key) for key in PARTS_OF_MAKE_COMMAND)
    text = ' '.join(piece for piece in pieces if isinstance(piece, str))
    command = as_written(with_templates_unknown(text.replace('%(python)s', 'python')))
    return [_Part(EasyconfigState.PYTEST, tuple(command_defects(command)))] if command.calls else []
