"""`waived_requirements`: findings that the easyconfig's author has accepted, with a reason."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from eb_testdeps.model.findings import NOTE, WARNING, Code, Finding, ranked
from eb_testdeps.model.names import canonical, spellings


def waive(findings: Iterable[Finding], waivers: Mapping[str, str], complete: bool = True) -> list[Finding]:
    """The findings, with a note in place of each that is waived.

    A waiver is called stale only if the check was `complete`.
    """
    kept, unused = [], dict(waivers)
    for finding in findings:
        name = next((name for name in waivers if finding.package and _covers(name, finding.package)), None)
        if name is None:
            kept.append(finding)
        else:
            unused.pop(name, None)
            message = f'{finding.package} is waived: {waivers[name]}'
            kept.append(Finding(Code.WAIVED, NOTE, message, finding.package, evidence=(finding.message,)))
    for name in unused if complete else ():
        message = f'the waiver for {name} no longer applies (it says: {waivers[name]})'
        kept.append(Finding(Code.STALE_WAIVER, WARNING, message, name, fix='remove it from waived_requirements'))
    return ranked(kept)


def is_waived(package: str, waivers: Mapping[str, str]) -> bool:
    """Whether a finding about that distribution or import name would be."""
    return any(_covers(name, package) for name in waivers)


def _covers(waived: str, package: str) -> bool:
    return canonical(waived) in spellings(package) or canonical(package) in spellings(waived)
