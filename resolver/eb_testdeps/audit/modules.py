"""Audit one installed module, loaded in a clean process."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from eb_testdeps.errors import InputError
from eb_testdeps.files import is_within
from eb_testdeps.findings import ERROR, WARNING, Code, Finding, bad_input, undecided
from eb_testdeps.record.model import UNTESTED, Record
from eb_testdeps.report.summary import verdict_line
from eb_testdeps.retest.runs import open_record
from eb_testdeps.supply import live, site
from eb_testdeps.supply.model import Package
from eb_testdeps.supply.site import SiteModule
from eb_testdeps.verdict.transitive import shadow_findings, with_requirements

#: From the worst; a bundle has the worst of its records.
TESTED = ('failures ignored', 'skipped', 'CPU only', 'passed', 'unknown')
_KEPT = ('HOME', 'USER', 'LANG', 'LC_', 'LMOD_', 'MODULES', 'MODULEPATH', 'TMPDIR')


def clean_environment(env: Mapping[str, str]) -> dict[str, str]:
    """What a new login has, with the site's settings for its module tool."""
    return {
        'PATH': '/usr/local/bin:/usr/bin:/bin',
        **{name: value for name, value in env.items() if name.startswith(_KEPT)},
    }


def audit_module(
    module: SiteModule, promised: Sequence[Package], tool: str, env: Mapping[str, str], timeout: float
) -> list[Finding]:
    try:
        loaded = site.load(tool, module, env, timeout=timeout)
    except InputError as error:
        return [Finding(Code.LOAD_FAILED, ERROR, str(error), fix='repair or remove the module')]
    if (
        'EBROOTPYTHON' not in loaded
        or not module.root
        or not promised
        and not any(Path(module.root).glob('lib*/python*'))
    ):
        return []
    names = {name for package in promised for name in package.modules}
    try:
        supply = live.look(
            os.path.join(loaded['EBROOTPYTHON'], 'bin', 'python'), {**loaded, 'PYTHONDONTWRITEBYTECODE': '1'}, names
        )
    except InputError as error:
        return [undecided(str(error))]
    root = os.path.realpath(module.root)
    own = [package for package in supply.packages if is_within(os.path.realpath(package.location or '/'), root)]
    closure, unmet = with_requirements(own, {}, supply)
    findings = []
    for package in promised:
        # Without a modulename, the import name is only EasyBuild's guess, which an easyblock may know better.
        if package.modules and supply.importable.isdisjoint(package.modules) and not supply.named(package.name):
            message = (
                f'its easyconfig promises {package.name} {package.version}, but Python cannot find {package.modules[0]}'
            )
            findings.append(Finding(Code.PROMISE_BROKEN, ERROR, message, package.name, fix='rebuild the module'))
    for entry in unmet:
        code, severity = (Code.VERSION_MISMATCH, WARNING) if entry.found else (Code.MISSING_REQUIRED, ERROR)
        fix = (
            f'give the module that brings {entry.parent.name} a dependency that provides {entry.name}{entry.specifier}'
        )
        findings.append(Finding(code, severity, str(entry), entry.name, fix=fix))
    return [*findings, *shadow_findings(closure, supply)]


def _state(record: Record) -> str:
    if record.verdict == UNTESTED:
        return 'skipped'
    if not record.is_green:
        return 'failures ignored'
    return 'CPU only' if record.lacked_gpu else 'passed'


def how_tested(module: SiteModule) -> tuple[str, list[Finding]]:
    states, findings = ['unknown'], []
    for path in sorted(Path(module.root).glob('easybuild/testdeps-report*.json')) if module.root else ():
        try:
            record = open_record(path)
        except InputError as error:
            findings.append(bad_input(str(error)))
        else:
            states.append(_state(record))
            findings += _of_state(states[-1], record)
    return min(states, key=TESTED.index), findings


def _of_state(state: str, record: Record) -> Iterator[Finding]:
    if state == 'failures ignored':
        yield Finding(
            Code.FAILURES_IGNORED,
            WARNING,
            f'installed although {verdict_line(record)}',
            fix='run `eb-testdeps test` on it',
        )
    elif state == 'CPU only':
        yield Finding(
            Code.CPU_ONLY,
            WARNING,
            'a GPU build that was tested without a GPU',
            fix='run `eb-testdeps test` on it, on a GPU node',
        )
    elif state == 'skipped' and any(finding.code == Code.SKIPPED for finding in record.findings):
        yield Finding(
            Code.TESTS_SKIPPED, WARNING, 'installed with its test step skipped', fix='run `eb-testdeps test` on it'
        )
